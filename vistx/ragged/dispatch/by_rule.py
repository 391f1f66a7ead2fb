"""The ways to run one operation on all images at once. Each raises NotBatched if it cannot."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from vistx.errors import is_out_of_memory, warning_as_error
from vistx.ragged.dispatch import operations
from vistx.ragged.dispatch.operations import Keywords, Operation
from vistx.ragged.dispatch.tensor import Memory, Ragged
from vistx.ragged.packing.packed import Packed, shares_storage
from vistx.ragged.rules import COMPOSITES, RULES, NotBatched, Takes
from vistx.ragged.trees import leaves, map_leaves

if TYPE_CHECKING:
    from vistx.ragged.dispatch.run import Run

_ALIASES = {"axis": "dim", "keepdims": "keepdim"}  # NumPy's, which torch takes too


def run_by_rule(
    run: "Run", func: Operation, args: Any, kwargs: Keywords, operands: list[Any], target: Any
) -> Any:
    if (rule := RULES.get(func)) is None:
        raise NotBatched
    tensors = [operand for operand in operands if type(operand) is Ragged]
    first = args[0] if args else None
    fits = {
        Takes.FIRST: len(operands) == 1 and operands[0] is first and bool(tensors),
        Takes.NUMBERS: isinstance(first, torch.Tensor) and len(tensors) == (type(first) is Ragged),
        Takes.ANY: bool(tensors),
    }
    if not fits[rule.takes]:
        raise NotBatched("its arguments differ between the images")
    source = tensors[0] if tensors else None
    if source is not None and not source.is_packed and (rule.is_view or target is not None):
        raise NotBatched(is_harmless=True)

    packed = {id(x): x.packed() for x in tensors} or {id(first): _shared(first, run)}
    if rule.takes is Takes.ANY:
        args, kwargs = map_leaves(lambda leaf: packed.get(id(leaf), leaf), (args, kwargs))
    else:
        args = packed[id(first)], *args[1:]
    result = _apply(rule.function, func, args, kwargs)
    if target is not None:
        return None if result is None else target
    return _wrap(run, result, source, next(iter(packed.values())), func, kwargs, rule.is_view)


def run_composite(
    run: "Run", func: Operation, args: Any, kwargs: Keywords, operands: list[Any], target: Any
) -> Any:
    if func not in COMPOSITES:
        raise NotBatched
    with run:
        return _apply(COMPOSITES[func], func, args, kwargs)


def run_by_vmap(
    run: "Run", func: Operation, args: Any, kwargs: Keywords, operands: list[Any], target: Any
) -> Any:
    """Torch's own batching rules, which serve where every image's tensor has the same shape."""
    if target is not None or not all(type(x) is Ragged and x.has_one_shape for x in operands):
        raise NotBatched
    if func in operations.CONVERSIONS or not all(x.is_packed for x in operands):
        raise NotBatched
    packed = [x.packed() for x in operands]

    def call(*rows: torch.Tensor) -> Any:
        own = dict(zip(map(id, operands), rows, strict=True))
        own_args, own_kwargs = map_leaves(lambda leaf: own.get(id(leaf), leaf), (args, kwargs))
        return func(*own_args, **own_kwargs)

    def as_packed(data: torch.Tensor) -> Packed:
        is_one_for_all = data.stride(0) == 0
        return Packed(data.clone() if is_one_for_all else data, data.shape[1:], (), run.indices)

    try:
        with warning_as_error("There is a performance drop"):  # which says that vmap would loop
            result = torch.vmap(call, randomness="different")(*(x.data for x in packed))
    except (RuntimeError, ValueError, TypeError, Warning) as error:
        if is_out_of_memory(error):
            raise
        raise NotBatched from error
    if not all(leaf.numel() for leaf in leaves(result)):
        raise NotBatched
    return _wrap(run, map_leaves(as_packed, result), operands[0], packed[0], func, kwargs, False)


def _shared(tensor: Any, run: "Run") -> Packed:
    if not tensor.numel():
        raise NotBatched("its input is empty")
    return Packed.shared(tensor, run.indices)


def _apply(function: Callable[..., Any], func: Operation, args: Any, kwargs: Keywords) -> Any:
    try:
        return function(func, *args, **{_ALIASES.get(k, k): v for k, v in kwargs.items()})
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # from inside: a fault
            raise
        raise NotBatched("its rule does not take these arguments") from error


def _wrap(
    run: "Run",
    result: object,
    source: Ragged | None,
    packed: Packed,
    func: Operation,
    kwargs: Keywords,
    is_view: bool,
) -> Any:
    """`source` is the first ragged operand, if there is one, and `packed` what the rule got."""

    def memory(data: torch.Tensor) -> Memory:
        is_shared = shares_storage(data, packed.data)
        if source is None:
            return Memory(is_shared=is_view or is_shared)
        if is_shared and source.is_packed and not operations.may_copy(func, kwargs):
            return source.memory
        return source.memory.alias() if is_view or is_shared else Memory()

    return map_leaves(lambda x: Ragged(x, memory(x.data), run) if type(x) is Packed else x, result)
