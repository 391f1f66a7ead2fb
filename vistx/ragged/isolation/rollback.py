"""Run a model, and undo what it and its hooks have changed, inside the model and outside it.

A hook that collects features must not collect those of a run that the user never asked for:

    >>> def collect(features, layer, args, output):
    ...     features.append(output)
    >>> features = []
    >>> model = nn.ReLU()
    >>> _ = model.register_forward_hook(partial(collect, features))
    >>> with rolled_back(model):
    ...     _ = model(torch.ones(2))
    ...     len(features)
    1
    >>> features
    []

Before the run, `vistx.data.reachable` finds the objects that the layers and hooks lead to. Each
container among them is saved by a shallow copy, and each small array by its values.
"""

import inspect
import operator
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Protocol, TypeGuard, get_args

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

# A larger array is assumed to be data that a run does not change, unless it is a model's buffer.
_MAX_SAVED_VALUES = 2**20
# The search stops at this many objects besides the layers and their attributes. It visits the
# nearest objects first, and the limit keeps it from going through a whole program.
_MAX_OBJECTS = 20_000


@contextmanager
def rolled_back(model: nn.Module) -> Iterator[None]:
    """On exit, restore the containers, variables and arrays that the model can reach.

    These are not restored: the values of parameters, the insides of scripted and lazy layers, large
    arrays other than buffers, and expanded tensors. `disposable_model` protects the first two.
    """
    objects = _objects_reached_from(model)
    saved: list[_SavedState] = []
    for value in objects:
        saved += _save_containers(value)
    saved += _save_arrays(objects, model)
    try:
        yield
    finally:
        for state in saved:
            state.restore()


@contextmanager
def disposable_model(model: nn.Module) -> Iterator[nn.Module]:
    """Yield a version of the model that needs no gradients, and that may be changed in any way.

    It is usually a copy. But a hook or a replaced `forward` may be a closure or a bound method that
    still refers to the original. The model itself is then yielded, with copies in place of its
    tensors, unless it is scripted or lazy, since that could not be undone.
    """
    layers = list(model.modules())
    has_hooks = any(map(is_user_hook, forward_hooks(layers)))
    has_replaced_forward = any("forward" in vars(layer) for layer in layers)
    leads_to_original = has_hooks or has_replaced_forward
    with rolled_back(model):
        if leads_to_original and not _is_scripted_or_lazy(model):
            _swap_in_copies(layers)  # the rollback puts the originals back
            yield model
        else:
            yield copy_model(model)


def generators_of(model: nn.Module) -> list[Generator]:
    """Return the random generators that the model's code leads to, apart from the global ones."""
    return [value for value in _objects_reached_from(model) if is_own_generator(value)]


def _swap_in_copies(layers: list[nn.Module]) -> None:
    """Replace each tensor and each scripted or lazy layer inside these layers by a copy."""
    copies_by_id: dict[int, object] = {}  # so that tied weights stay tied
    for layer in layers:
        if _is_scripted_or_lazy(layer):
            continue
        attributes = vars(layer)
        # Parameters, buffers and submodules are in dicts among the attributes.
        inner_dicts = [value for value in attributes.values() if isinstance(value, dict)]
        for holder in [attributes, *inner_dicts]:
            _swap_values(holder, copies_by_id)


def _swap_values(holder: dict[str, object], copies_by_id: dict[int, object]) -> None:
    for name, value in list(holder.items()):
        if id(value) not in copies_by_id:
            if _is_scripted_or_lazy(value):
                copies_by_id[id(value)] = copy_model(value)
            elif _is_plain_tensor(value) or isinstance(value, nn.Parameter):
                copies_by_id[id(value)] = copy_tensor(value)
            else:
                continue
        holder[name] = copies_by_id[id(value)]


def _is_scripted_or_lazy(value: object) -> TypeGuard[nn.Module]:
    """Return whether a value is a layer whose changes cannot be undone from its attributes."""
    return isinstance(value, torch.jit.ScriptModule | LazyModuleMixin)


def _is_plain_tensor(value: object) -> TypeGuard[Tensor]:
    """Return whether a value is a dense tensor, and not a parameter or another subclass."""
    return type(value) is Tensor and value.layout == torch.strided and not value.is_nested


def _objects_reached_from(model: nn.Module) -> list[object]:
    """Return the layers, the user's hooks on them, and the objects that these lead to."""
    layers = list(model.modules())
    hooks = list(filter(is_user_hook, forward_hooks(layers)))
    hook_owners = [getattr(hook, "__self__", hook) for hook in hooks]

    # The libraries that the model and its hooks come from may keep state in their own objects.
    packages = {_package_of(owner) for owner in [*layers, *hook_owners]}
    packages -= {"torch", "vistx", "builtins"}

    attribute_count = sum(len(vars(layer)) for layer in layers)
    return reachable(
        [*layers, *hooks],
        should_visit=partial(_is_searched, packages=packages),
        leaf_types=(Tensor, np.ndarray, set, deque, *get_args(Generator)),
        limit=_MAX_OBJECTS + len(layers) + attribute_count,
    )


def _is_searched(value: object, packages: set[str]) -> bool:
    """Return whether to search inside a value. Of libraries, only `packages` are searched."""
    if isinstance(value, ModuleType | str | int | float | None) or _is_scripted_or_lazy(value):
        return False
    if isinstance(value, dict | list | tuple | nn.Module | SimpleNamespace | partial | type):
        return True
    if inspect.isroutine(value):
        return True
    return _package_of(value) in packages or is_users_definition(type(value))


def _package_of(value: object) -> str:
    return str(type(value).__module__).partition(".")[0]


class _SavedState(Protocol):
    """One object, with the contents that it had when it was saved."""

    def restore(self) -> None:
        """Put back what the object held.

        A container that has not changed is left alone, since another thread may be reading it.
        """


def _save_containers(value: object) -> list[_SavedState]:
    """Save the containers and closure cells in which an object keeps its state."""
    if isinstance(value, dict):
        return [_SavedDict(value)]
    if isinstance(value, list | set | deque):
        return [_SavedItems(value)]
    if isinstance(value, FunctionType):
        if not is_users_definition(value):
            return []
        cells = [_SavedCell(cell) for cell in value.__closure__ or ()]
        return [*cells, _SavedDict(value.__globals__)]

    attributes = getattr(value, "__dict__", None)
    if isinstance(attributes, dict):
        return [_SavedDict(attributes)]
    return []


def _save_arrays(objects: list[object], model: nn.Module) -> list[_SavedState]:
    """Save the small arrays and tensors among the objects, and the model's buffers of any size."""
    saved_by_id: dict[int, _SavedState] = {}
    for value in objects:
        if isinstance(value, np.ndarray):
            if value.flags.writeable and value.size <= _MAX_SAVED_VALUES:
                saved_by_id[id(value)] = _SavedArray(value)
        elif _is_plain_tensor(value) and value.numel() <= _MAX_SAVED_VALUES:
            saved_by_id[id(value)] = _SavedTensor(value)
    for buffer in model.buffers():
        if _is_plain_tensor(buffer) and id(buffer) not in saved_by_id:
            saved_by_id[id(buffer)] = _SavedTensor(buffer)
    return list(saved_by_id.values())


def are_same_objects(first: Collection[object], second: Collection[object]) -> bool:
    """Return whether two collections contain identical objects, in the same order."""
    return len(first) == len(second) and all(map(operator.is_, first, second))


class _SavedDict:
    """A saved dict, which may be an object's attributes or a module's globals."""

    def __init__(self, target: dict[str, object]) -> None:
        self._target = target
        self._keys = list(target)
        self._values = list(target.values())

    def restore(self) -> None:
        target = self._target
        has_same_keys = are_same_objects(list(target), self._keys)
        if has_same_keys and are_same_objects(list(target.values()), self._values):
            return
        # The dict is never cleared, since running code may need its globals meanwhile.
        before = dict(zip(self._keys, self._values, strict=True))
        for key in target.keys() - before.keys():
            del target[key]
        for key, value in before.items():
            target[key] = value


class _SavedItems:
    """A saved list, set or deque."""

    def __init__(self, target: list[object] | set[object] | deque[object]) -> None:
        self._target = target
        self._items = list(target)

    def restore(self) -> None:
        if are_same_objects(list(self._target), self._items):
            return
        self._target.clear()
        if isinstance(self._target, set):
            self._target.update(self._items)
        else:
            self._target.extend(self._items)


class _SavedCell:
    """A saved variable of a closure. A variable that has no value yet is left alone."""

    def __init__(self, cell: CellType) -> None:
        self._cell = cell
        self._had_value = cell != CellType()  # which is an empty cell
        if self._had_value:
            self._value = cell.cell_contents

    def restore(self) -> None:
        if self._had_value:
            self._cell.cell_contents = self._value


class _SavedArray:
    """The saved values of a NumPy array."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array
        self._values = array.copy()

    def restore(self) -> None:
        self._array[...] = self._values


class _SavedTensor:
    """The saved shape and values of a tensor."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self._values = tensor.detach().clone()

    def restore(self) -> None:
        tensor = self._tensor
        if tensor.shape != self._values.shape:
            tensor.data = self._values
            return
        if tensor.is_meta or torch.equal(tensor, self._values):
            return
        is_expanded = 0 in tensor.stride()  # torch refuses to write to such a view
        if not is_expanded:
            with torch.inference_mode(tensor.is_inference()):
                tensor.data.copy_(self._values)
