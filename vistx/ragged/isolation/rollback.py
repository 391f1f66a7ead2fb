"""Run a model, and undo what it and its hooks have changed, inside the model and outside it."""

import inspect
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from operator import is_
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from vistx._compat import forward_hooks
from vistx.data.randomness.generators import is_own_generator
from vistx.data.randomness.global_state import Generator
from vistx.data.reachable import reachable
from vistx.data.user_code import is_users_definition
from vistx.ragged.dispatch.callers import is_user_hook
from vistx.ragged.isolation.copies import copy_model, copy_tensor

_CONTAINERS = (dict, list, set, deque)

# A larger array outside a model's buffers is data, and no running sum.
_LARGEST_SAVED = 2**20
# Beside the layers. The search goes from near to far, and this keeps it out of a whole program.
_MOST_OBJECTS = 20_000


@contextmanager
def rolled_back(model: nn.Module) -> Iterator[None]:
    """Put back the containers, attributes, variables and arrays that the model's code leads to."""
    found = _reachable(model)
    tables = [(table, _contents(table)) for value in found for table in _tables_of(value)]
    arrays = {id(value): value for value in found if _is_small_array(value)}
    arrays |= {id(buffer): buffer for buffer in model.buffers() if _is_plain(buffer)}
    saved = [(array, _values_of(array)) for array in arrays.values()]
    try:
        yield
    finally:
        for table, contents in tables:
            _refill(table, contents)
        for array, values in saved:
            _rewrite(array, values)


@contextmanager
def disposable(model: nn.Module) -> Iterator[nn.Module]:
    """Give a model that needs no gradients, and that may be changed in any way.

    It is a copy, unless a hook or a replaced `forward` would lead from that to the original. The
    model itself then runs, on copies of its tensors.
    """
    layers = list(model.modules())
    has_hooks = any(map(is_user_hook, forward_hooks(layers)))
    is_patched = any("forward" in vars(layer) for layer in layers)
    with rolled_back(model):
        if _is_opaque(model) or not (has_hooks or is_patched):
            yield copy_model(model)
        else:
            _swap_in_copies(layers)
            yield model


def generators_of(model: nn.Module) -> list[Generator]:
    """Return the random generators that the model's code leads to, apart from the global ones."""
    return [value for value in _reachable(model) if is_own_generator(value)]


def _swap_in_copies(layers: list[nn.Module]) -> None:
    copies: dict[int, object] = {}  # tied weights stay tied
    for layer in layers:
        if _is_opaque(layer):
            continue
        inner = [value for value in vars(layer).values() if isinstance(value, dict)]
        for table in vars(layer), *inner:
            for name, value in list(table.items()):
                if id(value) in copies:
                    table[name] = copies[id(value)]
                elif _is_opaque(value):
                    table[name] = copies[id(value)] = copy_model(value)
                elif _is_plain(value) or isinstance(value, nn.Parameter):
                    table[name] = copies[id(value)] = copy_tensor(value)


def _is_opaque(value: object) -> bool:
    """Return whether it is a layer whose changes cannot be undone from its attributes."""
    return isinstance(value, torch.jit.ScriptModule | LazyModuleMixin)


def _reachable(model: nn.Module) -> list[Any]:
    layers = list(model.modules())
    hooks = list(filter(is_user_hook, forward_hooks(layers)))
    owners = [getattr(hook, "__self__", hook) for hook in hooks]
    packages = {_package_of(each) for each in (*layers, *owners)} - {"torch", "vistx", "builtins"}

    return reachable(
        [*layers, *hooks],
        is_open=partial(_is_open, packages=packages),
        leaf_types=(Tensor, np.ndarray, set, deque, *get_args(Generator)),
        limit=_MOST_OBJECTS + sum(1 + len(vars(layer)) for layer in layers),
    )


def _is_open(value: object, packages: set[str]) -> bool:
    """Return whether to look inside. Other libraries' objects, such as a trainer, stay closed."""
    if isinstance(value, ModuleType | str | int | float | None) or _is_opaque(value):
        return False
    if isinstance(value, dict | list | tuple | nn.Module | SimpleNamespace | partial | type):
        return True
    if inspect.isroutine(value):
        return True
    return _package_of(value) in packages or is_users_definition(type(value))


def _package_of(value: object) -> str:
    return str(type(value).__module__).partition(".")[0]


def _tables_of(value: Any) -> list[Any]:
    """Return the containers and closure cells in which an object keeps its state."""
    if isinstance(value, _CONTAINERS):
        return [value]
    if isinstance(value, FunctionType):
        if not is_users_definition(value):
            return []
        return [*(value.__closure__ or ()), value.__globals__]
    attributes = getattr(value, "__dict__", None)
    return [attributes] if isinstance(attributes, dict) else []


def _contents(table: Any) -> list[Any]:
    if isinstance(table, CellType):
        return [] if table == CellType() else [table.cell_contents]
    if isinstance(table, dict):
        return [*table, *table.values()]
    return list(table)


def _refill(table: Any, contents: list[Any]) -> None:
    """Leave a table alone unless it has changed, since another thread may be reading it."""
    present = _contents(table)
    if len(present) == len(contents) and all(map(is_, present, contents)):
        return
    if isinstance(table, CellType):
        if contents:
            table.cell_contents = contents[0]
    elif isinstance(table, dict):
        half = len(contents) // 2
        before = dict(zip(contents[:half], contents[half:], strict=True))
        for key in table.keys() - before.keys():
            del table[key]
        for key, value in before.items():
            table[key] = value
    elif isinstance(table, set):
        table.clear()
        table.update(contents)
    else:
        table.clear()
        table.extend(contents)


def _is_plain(value: Any) -> bool:
    return type(value) is Tensor and value.layout == torch.strided and not value.is_nested


def _is_small_array(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.flags.writeable and value.size <= _LARGEST_SAVED
    return isinstance(value, Tensor) and _is_plain(value) and value.numel() <= _LARGEST_SAVED


def _values_of(array: Any) -> Any:
    return array.copy() if isinstance(array, np.ndarray) else array.detach().clone()


def _rewrite(array: Any, values: Any) -> None:
    if isinstance(array, np.ndarray):
        array[...] = values
    elif array.shape != values.shape:
        array.data = values
    elif not array.is_meta and not torch.equal(array, values) and 0 not in array.stride():
        with torch.inference_mode(array.is_inference()):
            array.data.copy_(values)
