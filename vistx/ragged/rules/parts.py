"""Operations that cut tensors, join them or add a border."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation, spellings
from vistx.ragged.packing.numbers import Side, each, same, values_of, varies
from vistx.ragged.packing.packed import Packed, paste, shares_storage
from vistx.ragged.rules.layout import squeeze, unsqueeze
from vistx.ragged.rules.pointwise import aligned, elementwise
from vistx.ragged.rules.resampling import Axis, pick
from vistx.ragged.rules.table import (
    Ints,
    Takes,
    composite,
    dims_of,
    even_dims,
    require,
    require_filled,
    rule,
)
from vistx.ragged.trees import leaves

_ALL = slice(None)


@rule(Tensor.__getitem__, takes=Takes.NUMBERS, is_view=True)
def index(func: Operation, x: Packed, key: Any) -> Packed:
    items = list(key) if isinstance(key, tuple) else [key]
    lists = [at for at, item in enumerate(items) if _lists_positions(item)]
    if len(lists) == 1 and all(isinstance(i, slice) for i in items if i is not items[lists[0]]):
        [dim] = even_dims(x, lists)
        chosen, items[dim] = items[dim], _ALL
        x = x.like(x.data[(*[_ALL] * (dim + 1), chosen)])
    is_basic = all(i is None or i is ... or isinstance(i, slice) or _is_int(i) for i in items)
    require(is_basic, "it indexes with a tensor or a list")
    require(not any(map(torch.is_tensor, leaves(items))), "it slices by a tensor")
    require(sum(item is ... for item in items) <= 1, "it has several ellipses")
    at = next((place for place, item in enumerate(items) if item is ...), len(items))
    skipped = len(x.shape) - sum(item is not None and item is not ... for item in items)
    require(skipped >= 0, "it has too many indices")
    items[at : at + 1] = [_ALL] * skipped

    given = [item for item in items if item is not None]
    x = _cut(x, [_as_slice(item, side) for item, side in zip(given, x.shape, strict=True)])
    if dropped := [dim for dim, item in enumerate(given) if _is_int(item)]:
        x = squeeze(func, x, dropped)
    for dim, item in enumerate(item for item in items if not _is_int(item)):
        x = unsqueeze(func, x, dim) if item is None else x
    return x


def _lists_positions(item: object) -> bool:
    if isinstance(item, Tensor):
        return item.ndim == 1 and len(item) > 0 and item.dtype == torch.int64
    return isinstance(item, list) and {type(position) for position in item} == {int}


def _is_int(item: object) -> bool:
    return isinstance(item, int) and not isinstance(item, bool)


def _as_slice(item: Any, side: Any) -> slice:
    if isinstance(item, slice):
        return item
    require(all(values_of(each(lambda i, n: -n <= i < n, item, side))), "an index is too large")
    return slice(item % side, item % side + 1)


def _cut(x: Packed, parts: Sequence[slice]) -> Packed:
    plain, shape, starts, steps = list(parts), list(x.shape), {}, {}
    for dim, (part, side) in enumerate(zip(parts, x.shape, strict=True)):
        bounds = part.start, part.stop, part.step
        require(not varies(part.step) and (part.step is None or part.step > 0), "its step is odd")
        shape[dim] = each(lambda n, *bounds: len(range(n)[slice(*bounds)]), side, *bounds)
        if same(shape[dim], side):
            plain[dim] = _ALL
        elif any(map(varies, (side, *bounds))):
            plain[dim], steps[dim] = _ALL, part.step or 1
            starts[dim] = each(lambda n, start: slice(start, None).indices(n)[0], side, part.start)
    require_filled(shape)
    x = x.like(x.data[(_ALL, *plain)])
    return x.take(shape, starts, steps) if starts else x


@rule(Tensor.__setitem__, takes=Takes.ANY)
def assign(func: Operation, x: Packed, key: Any, value: Any) -> None:
    part = index(func, x, key)
    require(shares_storage(part.data, x.data), "it writes to a part of height or width")
    is_tensor = isinstance(value, Packed | Tensor)
    require(not is_tensor or len(value.shape) <= len(part.shape), "the value has more dimensions")
    require(is_tensor or isinstance(value, int | float), "the value is no tensor or number")
    elementwise(Tensor.copy_ if is_tensor else Tensor.fill_, part, value)


@composite(*spellings("narrow"))
def narrow(func: Operation, x: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    start = start % x.shape[dim]
    require(all(values_of(start + length <= x.shape[dim])), "an image is too small for it")
    return _at(x, dim, slice(start, start + length))


@composite(*spellings("select"))
def select(func: Operation, x: Tensor, dim: int, index: int) -> Tensor:
    return _at(x, dim, index)


def _at(x: Tensor, dim: int, part: int | slice) -> Tensor:
    key: list[int | slice] = [_ALL] * (dim % x.ndim)
    return x[(*key, part)]


@rule(*spellings("chunk split split_with_sizes tensor_split"), is_view=True)
def split(func: Operation, x: Packed, parts: Ints, dim: int = 0) -> tuple[Packed, ...]:
    [dim] = even_dims(x, dim)
    results = func(x.data, parts, dim + 1)
    require_filled(part.numel() for part in results)
    return tuple(map(x.like, results))


@composite(*spellings("split split_with_sizes"))
def split_a_side(func: Operation, x: Tensor, parts: Any, dim: int = 0) -> tuple[Tensor, ...]:
    is_whole = isinstance(parts, Sequence) and same(sum(parts), x.shape[dim])
    require(is_whole, "the number of its parts may differ between the images")
    starts = accumulate(parts, initial=0)
    return tuple(x.narrow(dim, next(starts), length) for length in parts)


@rule(*spellings("unbind"), is_view=True)
def unbind(func: Operation, x: Packed, dim: int = 0) -> tuple[Packed, ...]:
    [dim] = even_dims(x, dim)
    kept = [d for d in range(len(x.shape)) if d != dim]
    return tuple(x.moved(part, kept) for part in x.data.unbind(dim + 1))


@rule(*spellings("index_select"))
def choose(func: Operation, x: Packed, dim: int, index: Tensor) -> Packed:
    [dim] = even_dims(x, dim)
    require_filled([index.numel()])
    return x.like(func(x.data, dim + 1, index))


@rule(*spellings("flip"))
def flip(func: Operation, x: Packed, *given: Ints, dims: Ints = ()) -> Packed:
    require(leaves(given, dims), "it flips nothing")
    found = dims_of(leaves(given, dims), len(x.shape))
    return x.take(x.shape, {dim: x.shape[dim] - 1 for dim in found}, dict.fromkeys(found, -1))


@rule(*spellings("roll"), takes=Takes.NUMBERS)
def roll(func: Operation, x: Packed, shifts: Any, dims: Ints | None = None) -> Packed:
    require(dims is not None, "it rolls a flattened tensor")
    for dim, shift in zip(dims_of(dims, len(x.shape)), leaves(shifts), strict=True):
        axis = Axis(x, dim, x.shape[dim])
        x = pick(axis, (axis.at - axis.of_image(shift)) % axis.inputs)
    return x


@rule(*spellings("cat concat concatenate"), takes=Takes.ANY)
def concatenate(func: Operation, tensors: Sequence[Packed | Tensor], dim: int = 0) -> Packed:
    parts = _all_packed(tensors)
    first = parts[0]
    [dim] = dims_of(dim, len(first.shape))
    others = {tuple(values_of(s) for d, s in enumerate(x.shape) if d != dim) for x in parts}
    require(len(others) == len({len(x.shape) for x in parts}) == 1, "its operands' sizes differ")
    if not any(dim in x.varying for x in parts):
        return first.like(torch.cat([aligned(x, x.shape, first.varying) for x in parts], dim + 1))

    require(len({x.data.dtype for x in parts}) == 1, "it joins tensors of several dtypes")
    *starts, length = accumulate((x.shape[dim] for x in parts), initial=0)
    shape = [*first.shape[:dim], length, *first.shape[dim + 1 :]]
    return paste(shape, [(x, {dim: start}) for x, start in zip(parts, starts, strict=True)], 0)


@rule(torch.stack, takes=Takes.ANY)
def stack(func: Operation, tensors: Sequence[Packed | Tensor], dim: int = 0) -> Packed:
    return concatenate(func, [unsqueeze(func, x, dim) for x in _all_packed(tensors)], dim)


def _all_packed(tensors: Sequence[Packed | Tensor]) -> list[Packed]:
    require(isinstance(tensors, Sequence), "it takes no list")
    require_filled(side for x in tensors for side in x.shape)
    indices = next(x.indices for x in tensors if isinstance(x, Packed))
    return [x if isinstance(x, Packed) else Packed.shared(x, indices) for x in tensors]


@rule(F.pad, takes=Takes.NUMBERS)
def pad(
    func: Operation, x: Packed, pad: Sequence[Side], mode: str = "constant", value: Any = None
) -> Packed:
    require(0 < len(pad) <= 2 * len(x.shape) and not varies(value), "it pads too many sides")
    require(all(isinstance(width, int) for width in pad), "it pads by a tensor")
    require(min(min(values_of(width)) for width in pad) >= 0, "it crops")
    borders = dict(
        zip(reversed(range(len(x.shape))), zip(pad[::2], pad[1::2], strict=True), strict=False)
    )
    if mode != "constant":
        require(len(x.shape) - len(borders) in (1, 2), "its input is not laid out as (N, C, ...)")
        for dim, (before, after) in borders.items():
            x = _continue(x, dim, before, after, mode)
        return x
    if not any(map(varies, (*pad, *(x.shape[dim] for dim in borders)))):
        return x.like(func(x.data, pad, mode, value))
    shape = [side + sum(borders.get(dim, ())) for dim, side in enumerate(x.shape)]
    return paste(shape, [(x, {dim: before for dim, (before, _) in borders.items()})], value or 0)


def _continue(x: Packed, dim: int, before: Side, after: Side, mode: str) -> Packed:
    """Pad one side with the image's own values."""
    axis = Axis(x, dim, before + x.shape[dim] + after)
    at, last = axis.at - axis.of_image(before), axis.inputs - 1
    if mode == "replicate":
        return pick(axis, at.clip(0, last))
    require(mode in ("reflect", "circular"), f"it pads in {mode} mode")
    beyond = np.maximum(-at, at - last)
    require((beyond <= last + (mode == "circular")).all(), "an image is too small for it")
    return pick(axis, last - abs(last - abs(at)) if mode == "reflect" else at % axis.inputs)
