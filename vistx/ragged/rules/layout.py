"""Operations that give the same values another shape."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation, spellings
from vistx.ragged.packing.grids import Grid
from vistx.ragged.packing.numbers import Side, same, values_of, varies
from vistx.ragged.packing.packed import Packed, local, varying_in
from vistx.ragged.rules.pointwise import with_ndim
from vistx.ragged.rules.table import Ints, Takes, composite, dims_of, require, require_filled, rule
from vistx.ragged.trees import leaves


@rule(*spellings("permute"), is_view=True)
def permute(func: Operation, x: Packed, *given: Ints, dims: Ints = ()) -> Packed:
    order = dims_of(leaves(given, dims), len(x.shape))
    return x.moved(x.data.permute(0, *(dim + 1 for dim in order)), order)


@rule(*spellings("transpose swapaxes swapdims movedim moveaxis t"), is_view=True)
@rule(Tensor.mT.__get__, Tensor.T.__get__, is_view=True)  # type: ignore[attr-defined]
def reorder(func: Operation, x: Packed, *args: Ints, **kwargs: Ints) -> Packed:
    """It is tried on a tensor whose sides number its dimensions."""
    numbered = torch.empty(tuple(range(len(x.shape))), device="cpu")
    return permute(func, x, tuple(func(numbered, *args, **kwargs).shape))


@rule(*spellings("unsqueeze"), is_view=True)
def unsqueeze(func: Operation, x: Packed, dim: int) -> Packed:
    [dim] = dims_of(dim, len(x.shape) + 1)
    return x.moved(x.data.unsqueeze(dim + 1), [*range(dim), None, *range(dim, len(x.shape))])


@rule(*spellings("squeeze"), is_view=True)
def squeeze(func: Operation, x: Packed, dim: Ints | None = None) -> Packed:
    dims = [d for d in dims_of(dim, len(x.shape)) if 1 in values_of(x.shape[d])]
    require(set(dims).isdisjoint(x.varying), "a side is 1 in only some of the images")
    kept = [d for d in range(len(x.shape)) if d not in dims]
    return x.moved(x.data.squeeze([d + 1 for d in dims]), kept)


@rule(Tensor.contiguous, is_view=True)
def contiguous(func: Operation, x: Packed, memory_format: object = None) -> Packed:
    return x


@rule(*spellings("view reshape"), takes=Takes.NUMBERS, is_view=True)
def reshape(func: Operation, x: Packed, *sides: object, shape: object = ()) -> Packed:
    new, total = leaves(sides, shape), math.prod(x.shape)
    require(all(isinstance(side, int) for side in new), "it takes no shape")
    require_filled(known := [side for side in new if not same(side, -1)])
    new = [total // math.prod(known) if same(side, -1) else side for side in new]
    require(same(math.prod(new), total), "the shape does not fit every image")
    if not (ends := [_ends(each) for each in (x.shape, new) if varying_in(each)]):
        return Packed(x.data.reshape(len(x.data), *new), new, (), x.indices)

    # What both shapes have before and after their varying sides stays in the columns.
    before, after = (math.gcd(*sides) for sides in zip(*ends, strict=True))
    old_grid, new_grid = (_middle(each, before, after, x.indices.count) for each in (x.shape, new))
    table = _regrouped(x, old_grid.shape).table(old_grid)
    return _regrouped(Packed.of(table, new_grid, x.indices), new)


def _ends(shape: Sequence[Side]) -> tuple[int, int]:
    dims = varying_in(shape)
    return math.prod(shape[: dims[0]]), math.prod(shape[dims[-1] + 1 :])


def _middle(shape: Sequence[Side], before: int, after: int, count: int) -> Grid:
    """The shape as (before, ..., after), with rows for all that lies between."""
    if dims := varying_in(shape):
        own_before, own_after = _ends(shape)
        between = [own_before // before, *shape[dims[0] : dims[-1] + 1], own_after // after]
    else:
        between = [math.prod(shape) // (before * after)]
    return Grid([before, *between, after], range(1, len(between) + 1), count)


def _regrouped(x: Packed, shape: Sequence[Side]) -> Packed:
    """For a shape that differs only outside the span of the varying sides."""
    places = dict(zip(varying_in(x.shape), varying_in(shape), strict=True))
    data = x.data.reshape(len(x.data), *local(shape))
    return Packed(data, shape, (places[dim] for dim in x.varying), x.indices)


@rule(*spellings("flatten"), is_view=True)
def flatten(func: Operation, x: Packed, start_dim: int = 0, end_dim: int = -1) -> Packed:
    start, end = dims_of((start_dim, end_dim), len(x.shape))
    return reshape(func, x, x.shape[:start], -1, x.shape[end + 1 :])


@rule(*spellings("unflatten"), takes=Takes.NUMBERS, is_view=True)
def unflatten(func: Operation, x: Packed, dim: int, sizes: Sequence[Side]) -> Packed:
    [dim] = dims_of(dim, len(x.shape))
    return reshape(func, x, x.shape[:dim], sizes, x.shape[dim + 1 :])


@rule(Tensor.expand, torch.broadcast_to, takes=Takes.NUMBERS, is_view=True)
def expand(func: Operation, x: Packed, *sides: object) -> Packed:
    new = leaves(sides)
    require(len(new) >= len(x.shape), "the shape does not fit")
    x = with_ndim(x, len(new))
    new = [old if same(side, -1) else side for old, side in zip(x.shape, new, strict=True)]
    fits = all(same(old, 1) or same(old, side) for old, side in zip(x.shape, new, strict=True))
    require(fits, "the shape does not fit every image")
    require_filled(new)
    if len(varying_in(new)) > len(x.varying):
        x = x.take([side if varies(side) else old for old, side in zip(x.shape, new, strict=True)])
    return x.like(x.data.expand(-1, *local(new)))


@composite(Tensor.view_as, Tensor.reshape_as, Tensor.expand_as)
def as_other(func: Operation, x: Tensor, other: Tensor) -> Tensor:
    return getattr(x, func.__name__.removesuffix("_as"))(other.shape)


@composite(Tensor.repeat)
def repeat(func: Operation, x: Tensor, *repeats: Any) -> Tensor:
    counts = leaves(repeats)
    sides = [1] * (len(counts) - x.ndim) + list(x.shape)
    pairs = list(zip(counts, sides, strict=True))
    copies = x.reshape(leaves([(1, side) for side in sides])).expand(leaves(pairs))
    return copies.reshape([count * side for count, side in pairs]).clone()


@composite(torch.meshgrid)
def meshgrid(func: Operation, *tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    axes = leaves(tensors)
    dims = list(range(len(axes)))
    if indexing == "xy":
        dims[:2] = dims[1::-1]
    shape = [axes[dim].numel() for dim in dims]
    views = ([-1 if d == dim else 1 for d in range(len(axes))] for dim in dims)
    return tuple(axis.reshape(view).expand(shape) for axis, view in zip(axes, views, strict=True))


@composite(F.pixel_shuffle)
def pixel_shuffle(func: Operation, x: Tensor, upscale_factor: int) -> Tensor:
    *others, _, height, width = x.shape
    cells = x.unflatten(-3, (-1, upscale_factor, upscale_factor)).movedim((-4, -3), (-3, -1))
    return cells.reshape(*others, -1, height * upscale_factor, width * upscale_factor).clone()


@composite(F.pixel_unshuffle)
def pixel_unshuffle(func: Operation, x: Tensor, downscale_factor: int) -> Tensor:
    cells = x.unflatten(-2, (-1, downscale_factor)).unflatten(-1, (-1, downscale_factor))
    return cells.movedim((-3, -1), (-4, -3)).flatten(-5, -3).clone()
