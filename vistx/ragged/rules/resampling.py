"""The rules of `vistx.exact` for resizing: `interpolate` and adaptive pooling.

A rule runs `func` once for images of different sizes. It gets them as a `Packed`, a table with a
*row* for each pixel, whose shape has a length for each image where they differ. A *line* is a row
or a column of an image. If a `require` fails, `exact` runs the call in a slower way.

These rules resample one dimension after another. Along a dimension, each new position reads a few
old positions, its taps, and picks one of them, blends them or takes their maximum. Here two images
of one line each are stretched to twice their width, by picking old position `i // 2`:

    >>> from vistx.ragged.packing.grids import IndexCache
    >>> x = Packed.pack([torch.tensor([1, 2]), torch.tensor([5, 6, 7])], IndexCache(image_count=2))
    >>> resampled = ResampledDim(x, dim=0, new_side=x.shape[0] * 2)
    >>> resampled.positions.ravel().tolist()
    [0, 1, 2, 3, 0, 1, 2, 3, 4, 5]
    >>> resampled.pick(resampled.positions // 2).pieces()
    [tensor([1, 1, 2, 2]), tensor([5, 5, 6, 6, 7, 7])]
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation
from vistx.ragged.packing import filters
from vistx.ragged.packing.grids import FloatArray, Grid, IntArray, concatenated_ranges, to_device
from vistx.ragged.packing.numbers import Side, apply_per_image, is_same, is_varying
from vistx.ragged.packing.packed import Packed
from vistx.ragged.rules.reductions import reduce_mean
from vistx.ragged.rules.table import (
    Ints,
    MayVary,
    apply_to_batch,
    expand_setting,
    has_one_size,
    require,
    require_maps,
    require_nonempty,
    rule,
    spatial_count_of,
)

_OutputSize = int | Sequence[int | None]
"""The number of bins of adaptive pooling, where None keeps a side as it is."""


class ResampledDim:
    """One dimension of a Packed that is being resampled to a new length.

    The attributes are (new positions, 1) arrays, which list the new positions of every image.
    Compute a (new positions, taps) array of old positions from them, and pass it to `pick`, `blend`
    or `maximum`.

    Attributes:
        positions: Each new position, counted within its own image.
        old_lengths: The old side of that image.
        new_lengths: The new side of that image.
    """

    def __init__(self, x: Packed, dim: int, new_side: Side) -> None:
        self._x = x
        self._dim = dim
        self._source = x.grid(dim)
        self._target = self._source.with_shape([*x.shape[:dim], new_side, *x.shape[dim + 1 :]])
        # This grid has one line of each image, since all lines of an image have the same taps.
        self._line = Grid(self._target.shape, [dim], self._source.image_count)
        self.positions = concatenated_ranges(self._line.row_counts)[:, None]
        self.old_lengths = self.as_column(x.shape[dim])
        self.new_lengths = self.as_column(new_side)

    def as_column(self, number: Side) -> IntArray:
        """Return each image's value of a number, repeated for each of its new positions."""
        return self._line.as_array(number).T.repeat(self._line.row_counts, axis=0)

    def pick(self, taps: IntArray) -> Packed:
        """Return the tensor in which each new position has the value of its one tap."""
        return self._pack(self._gather(taps).squeeze(0))

    def blend(self, taps: IntArray, weights: FloatArray) -> Packed:
        """Return the tensor in which each new position is the weighted sum of its taps."""
        values = self._gather(taps)
        precise_dtype = torch.promote_types(values.dtype, torch.float32)
        row_weights = self._spread_over_rows(weights, precise_dtype)
        new_axes = [None] * (values.ndim - 2)
        blended = (values * row_weights[(..., *new_axes)]).sum(0)
        return self._pack(blended.to(values.dtype))

    def maximum(self, taps: IntArray) -> Packed:
        """Return the tensor in which each new position is the largest of its taps."""
        return self._pack(self._gather(taps).max(0).values)

    def _gather(self, taps: IntArray) -> Tensor:
        """Return the values at the taps, as (taps, rows of the result, ...)."""
        # An old row is `line start + tap * stride`. Take a 2x3 image in the rows 0 to 5. Along its
        # width, the lines start at 0 and 3, with a stride of 1. Along its height, they start at 0,
        # 1 and 2, with a stride of 3. A step of 0 gives each new row the start of its line.
        line_starts = self._x.index_of(self._source.rows_for(self._target, steps={self._dim: 0}))
        strides = self._source.stride(self._dim).repeat(self._line.row_counts)[:, None]
        rows = self._spread_over_rows(taps * strides) + line_starts
        table = self._x.to_table(self._source)
        return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)

    def _spread_over_rows(
        self, values: IntArray | FloatArray, dtype: torch.dtype | None = None
    ) -> Tensor:
        """Repeat (new positions, taps) for every line, as (taps, rows of the result)."""
        position_of_row = self._x.index_of(self._line.rows_for(self._target))
        return to_device(values, self._x.data.device, dtype).index_select(0, position_of_row).T

    def _pack(self, table: Tensor) -> Packed:
        return Packed.from_table(table, self._target, self._x.indices)


@rule(F.interpolate, may_vary=MayVary.INPUT_AND_NUMBERS)
def interpolate(
    func: Operation,
    x: Packed,
    *,
    size: Ints | None,
    scale_factor: float | Sequence[float] | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> Packed:
    """Resize (N, C, ...) maps, by a factor or to a size that may differ between the images."""
    require_maps(x)
    spatial_count = len(x.shape) - 2
    sides: Sequence[Side] = () if size is None else expand_setting(size, spatial_count)
    factors: Sequence[float] = ()
    if scale_factor is not None:
        factors = expand_setting(scale_factor, spatial_count)
    numbers = (*sides, *factors)
    require(not any(map(torch.is_tensor, numbers)), otherwise="it takes its size from a tensor")
    options = (mode, align_corners, recompute_scale_factor, antialias)
    if has_one_size(x) and not any(map(is_varying, numbers)):
        return apply_to_batch(x, lambda maps: func(maps, size, scale_factor, *options))

    require(not any(map(is_varying, factors)), otherwise="its factor differs between the images")
    require(x.data.is_floating_point() or "nearest" in mode, otherwise="it blends integers")
    # A call on one pixel lets torch check the other arguments, and shows what autocast does.
    pixel = x.data.new_zeros([1] * len(x.shape))
    # A size or factor that is missing or 0 is passed on as it is, for torch to judge.
    pixel_size = 1 if size else size
    pixel_factor = 1.0 if scale_factor else scale_factor
    dtype = func(pixel, pixel_size, pixel_factor, *options).dtype

    if size is None:
        sides = _scale_sides(x.shape[2:], factors)
    require_nonempty(sides)
    x = x.with_data(x.data.to(dtype))
    if mode == "area":
        return _average_bins(x, _bin_counts(x, sides, spatial_count))
    require(mode in filters.MODES, otherwise=f"it resizes in {mode} mode")

    uses_factors = scale_factor is not None and not recompute_scale_factor
    for dim in reversed(range(2, len(x.shape))):
        resampled = ResampledDim(x, dim, sides[dim - 2])
        resize = filters.ResizeFilter(
            resampled.positions,
            resampled.old_lengths,
            resampled.new_lengths,
            factor=factors[dim - 2] if uses_factors else None,
            is_double=dtype == torch.float64,
        )
        require(
            resize.kernels_agree(mode),
            otherwise="torch's kernels round this scale in different ways",
        )
        if "nearest" in mode:
            x = resampled.pick(resize.nearest(mode))
        elif antialias:
            require(not align_corners, otherwise="it aligns corners with antialias")
            x = resampled.blend(*resize.antialiased(mode))
        else:
            x = resampled.blend(*resize.interpolated(mode, align_corners=bool(align_corners)))
    return x


def _scale_sides(sides: Sequence[Side], factors: Sequence[float]) -> list[Side]:
    """Multiply each side by its factor and round down, as torch does."""
    scaled = []
    for side, factor in zip(sides, factors, strict=True):
        scaled.append(apply_per_image(math.floor, side * float(factor)))
    return scaled


@rule(
    F.adaptive_avg_pool1d,
    F.adaptive_avg_pool2d,
    F.adaptive_avg_pool3d,
    may_vary=MayVary.INPUT_AND_NUMBERS,
)
def adaptive_average_pool(func: Operation, x: Packed, output_size: _OutputSize) -> Packed:
    """Average each bin."""
    sides = _bin_counts(x, output_size, spatial_count_of(func))
    if has_one_size(x) and not any(map(is_varying, sides)):
        return apply_to_batch(x, lambda maps: func(maps, output_size))
    return _average_bins(x, sides)


def _average_bins(x: Packed, sides: Sequence[Side]) -> Packed:
    """Average (N, C, ...) maps into this many bins along each spatial dimension."""
    spatial_dims = range(2, len(x.shape))
    if all(is_same(side, 1) for side in sides):
        return reduce_mean(torch.mean, x, spatial_dims, keepdim=True)
    for dim in reversed(spatial_dims):
        resampled = ResampledDim(x, dim, sides[dim - 2])
        taps, weights = _bins_of(resampled)
        x = resampled.blend(taps, weights)
    return x


@rule(
    F.adaptive_max_pool1d,
    F.adaptive_max_pool2d,
    F.adaptive_max_pool3d,
    may_vary=MayVary.INPUT_AND_NUMBERS,
)
def adaptive_max_pool(
    func: Operation, x: Packed, output_size: _OutputSize, return_indices: bool = False
) -> Packed:
    """Take the maximum of each bin.

    `return_indices` is always False here, since torch otherwise calls a `*_with_indices` function.
    """
    sides = _bin_counts(x, output_size, spatial_count_of(func))
    if has_one_size(x) and not any(map(is_varying, sides)):
        return apply_to_batch(x, lambda maps: func(maps, output_size))
    # The last side goes first, so that the first of equal values gets the gradient, as in torch.
    for dim in reversed(range(2, len(x.shape))):
        resampled = ResampledDim(x, dim, sides[dim - 2])
        taps, _ = _bins_of(resampled)
        x = resampled.maximum(taps)
    return x


def _bins_of(resampled: ResampledDim) -> tuple[IntArray, FloatArray]:
    return filters.adaptive_bins(resampled.positions, resampled.old_lengths, resampled.new_lengths)


def _bin_counts(x: Packed, output_size: _OutputSize, spatial_count: int) -> list[Side]:
    """Check a call of adaptive pooling, and return its number of bins along each spatial side."""
    require_maps(x, spatial_count)
    require(x.data.is_floating_point(), otherwise="it pools integers")
    per_dim = output_size if isinstance(output_size, Sequence) else [output_size]
    requested: Sequence[int | None] = expand_setting(per_dim, len(x.shape) - 2)
    counts = []
    for count, old_side in zip(requested, x.shape[2:], strict=True):
        counts.append(old_side if count is None else count)
    require(
        all(isinstance(count, int) for count in counts), otherwise="it takes its size from a tensor"
    )
    require_nonempty(counts)
    return counts
