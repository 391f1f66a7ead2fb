"""Operations that give each image its own grid: resizing and adaptive pooling, side by side."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation
from vistx.ragged.packing import filters
from vistx.ragged.packing.grids import Array, Grid, count_up, send
from vistx.ragged.packing.numbers import Side, each, same, varies
from vistx.ragged.packing.packed import Packed
from vistx.ragged.rules.reductions import mean
from vistx.ragged.rules.table import (
    Takes,
    as_batch,
    has_one_size,
    require,
    require_filled,
    require_maps,
    rule,
    spread,
)


class Axis:
    """One dimension of `x` at a new length. Arrays are columns, with a row for each new position
    of each image."""

    def __init__(self, x: Packed, dim: int, length: Side) -> None:
        self.x, self.dim, self.source = x, dim, x.grid(dim)
        self.target = self.source.resized([*x.shape[:dim], length, *x.shape[dim + 1 :]])
        self._line = Grid(self.target.shape, [dim], self.source.count)
        self.at = count_up(self._line.counts)[:, None]
        self.inputs, self.outputs = self.of_image(x.shape[dim]), self.of_image(length)

    def of_image(self, number: Side) -> Array:
        return self._line.by_image(number).T.repeat(self._line.counts, axis=0)

    def by_row(self, values: Array, dtype: torch.dtype | None = None) -> Tensor:
        """(taps, rows of the result), from (new positions, taps)."""
        places = self.x.index(self._line.walk(self.target))
        return send(values, self.x.data.device, dtype).index_select(0, places).T

    def taps(self, positions: Array) -> Tensor:
        """(taps, rows of the result, ...): the values at these old positions."""
        lines = self.x.index(self.source.walk(self.target, steps={self.dim: 0}))
        stride = self.source.stride(self.dim).repeat(self._line.counts)[:, None]
        rows = self.by_row(positions * stride) + lines
        return self.x.table(self.source).index_select(0, rows.flatten()).unflatten(0, rows.shape)

    def result(self, table: Tensor) -> Packed:
        return Packed.of(table, self.target, self.x.indices)


def pick(axis: Axis, positions: Array) -> Packed:
    return axis.result(axis.taps(positions).squeeze(0))


def blend(axis: Axis, positions: Array, weights: Array) -> Packed:
    taps = axis.taps(positions)
    shares = axis.by_row(weights, torch.promote_types(taps.dtype, torch.float32))
    shares = shares[(..., *[None] * (taps.ndim - 2))]
    return axis.result((taps * shares).sum(0).to(taps.dtype))


@rule(F.interpolate, takes=Takes.NUMBERS)
def interpolate(
    func: Operation,
    x: Packed,
    *,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> Packed:
    require_maps(x)
    spatial = len(x.shape) - 2
    sides, factors = spread(size, spatial), spread(scale_factor, spatial)
    require(not any(map(torch.is_tensor, sides + factors)), "it takes its size from a tensor")
    options = mode, align_corners, recompute_scale_factor, antialias
    if has_one_size(x) and not any(map(varies, sides + factors)):
        return as_batch(x, lambda maps: func(maps, size, scale_factor, *options))

    require(not any(map(varies, factors)), "its factor differs between the images")
    require(x.data.is_floating_point() or "nearest" in mode, "it blends integers")
    # On one pixel, torch checks the other arguments, and says which dtype autocast makes.
    one = x.data.new_zeros([1] * len(x.shape))
    dtype = func(one, size and 1, scale_factor and 1.0, *options).dtype
    if size is None:
        pairs = zip(x.shape[2:], factors, strict=True)
        sides = tuple(each(math.floor, side * float(factor)) for side, factor in pairs)
    require_filled(sides)
    x = x.like(x.data.to(dtype))
    if mode == "area":
        return adaptive_average(func, x, sides)
    require(mode in filters.MODES, f"it resizes in {mode} mode")
    for dim in reversed(range(2, len(x.shape))):
        axis = Axis(x, dim, sides[dim - 2])
        factor = None if recompute_scale_factor else factors[dim - 2]
        scale = filters.Scale(axis.at, axis.inputs, axis.outputs, factor, dtype == torch.float64)
        require(scale.is_settled(mode), "torch's kernels round this scale in different ways")
        if "nearest" in mode:
            x = pick(axis, scale.nearest(mode))
        else:
            require(not (antialias and align_corners), "it aligns corners with antialias")
            taps = scale.smooth(mode) if antialias else scale.sharp(mode, bool(align_corners))
            x = blend(axis, *taps)
    return x


_AVERAGES = F.adaptive_avg_pool1d, F.adaptive_avg_pool2d, F.adaptive_avg_pool3d
_MAXIMA = F.adaptive_max_pool1d, F.adaptive_max_pool2d, F.adaptive_max_pool3d


@rule(*_AVERAGES, takes=Takes.NUMBERS)
def adaptive_average(func: Operation, x: Packed, output_size: Any) -> Packed:
    sides = _bin_counts(func, x, output_size)
    if has_one_size(x) and not any(map(varies, sides)):
        return as_batch(x, lambda maps: func(maps, output_size))
    if all(same(side, 1) for side in sides):
        return mean(torch.mean, x, range(2, len(x.shape)), keepdim=True)
    for dim in reversed(range(2, len(x.shape))):
        axis = Axis(x, dim, sides[dim - 2])
        x = blend(axis, *filters.bins(axis.at, axis.inputs, axis.outputs))
    return x


@rule(*_MAXIMA, takes=Takes.NUMBERS)
def adaptive_maximum(
    func: Operation, x: Packed, output_size: Any, return_indices: bool = False
) -> Packed:
    sides = _bin_counts(func, x, output_size)
    if has_one_size(x) and not any(map(varies, sides)):
        return as_batch(x, lambda maps: func(maps, output_size))
    # The last side first, so that the first of equal values gets the gradient, as in torch.
    for dim in reversed(range(2, len(x.shape))):
        axis = Axis(x, dim, sides[dim - 2])
        positions, _ = filters.bins(axis.at, axis.inputs, axis.outputs)
        x = axis.result(axis.taps(positions).max(0).values)
    return x


def _bin_counts(func: Operation, x: Packed, output_size: Any) -> Sequence[Side]:
    require_maps(x, None if func is F.interpolate else int(func.__name__[-2]))
    require(x.data.is_floating_point(), "it pools integers")
    given = zip(spread(output_size, len(x.shape) - 2), x.shape[2:], strict=True)
    sides = [own if side is None else side for side, own in given]
    require(all(isinstance(side, int) for side in sides), "it takes its size from a tensor")
    require_filled(sides)
    return sides
