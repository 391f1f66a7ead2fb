"""Compute which rows of a table hold which positions of each image, from the sizes alone.

`vistx.exact` stores images of different sizes in one *table*: a tensor with a row for each pixel of
each image, and no padding. One shape describes all the images, since a `Side`, the length of a
dimension, may be one int or an int for each image. It is then *varying*, and `merge_values` makes
it.

A `Grid` describes the rows of a table. A 2x2 image and a 1x3 image make a (7, C) table. Here each
pixel shows the number of its row in that table:

    0 1      4 5 6
    2 3

    >>> from vistx.ragged.packing.numbers import merge_values
    >>> height = merge_values([2, 1])
    >>> width = merge_values([2, 3])
    >>> whole = Grid((height, width), dims=(0, 1), image_count=2)
    >>> whole.row_counts.tolist(), whole.total_rows
    ([4, 3], 7)

Cropping, flipping, transposing and broadcasting all read rows at regular strides, as `as_strided`
does, but with other strides in each image. `StridedRows` holds these strides. To drop the first
column, as `x[:, 1:]` does:

    >>> crop = Grid((height, width - 1), dims=(0, 1), image_count=2)
    >>> rows = whole.rows_for(crop, starts={1: 1})  # dimension 1 starts at 1
    >>> IndexCache(image_count=2).index_of(rows, torch.device("cpu"))
    tensor([1, 3, 5, 6])

The crop of all images is then one `index_select` with that index.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vistx.ragged.packing.numbers import Side, is_same, is_varying, values_of

IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float32 | np.float64]

_Value = TypeVar("_Value")
_Count = TypeVar("_Count", int, IntArray)

# An index of up to this many rows costs less to copy to the device whole than to expand there.
_MAX_HOST_ROWS = 8192


def ceil_divide(dividend: _Count, divisor: _Count | int) -> _Count:
    """Divide whole numbers, and round up."""
    return -(-dividend // divisor)


def starts_of(lengths: IntArray) -> IntArray:
    """Return where segments start if they are placed end to end: [2, 3, 1] gives [0, 2, 5]."""
    return lengths.cumsum() - lengths


def concatenated_ranges(lengths: IntArray) -> IntArray:
    """Return `range(n)` for each length, end to end: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - starts_of(lengths).repeat(lengths)


def contiguous_strides(lengths: IntArray) -> IntArray:
    """Return the strides of contiguous arrays with these lengths. Both are (axes, images)."""
    sizes_from_axis_on = lengths[::-1].cumprod(axis=0)[::-1]
    return sizes_from_axis_on // lengths


class StridedRows(NamedTuple):
    """The arguments of one `as_strided` for each image, which select rows of a table.

    The rows are listed image by image, and within an image the last axis changes fastest. There is
    an *axis* for each of a grid's `dims`.

    Attributes:
        lengths: (axes, images). The length of each axis.
        starts: (images,). The first row of each image.
        strides: (axes, images). The number of rows from one position along an axis to the next.
    """

    lengths: IntArray
    starts: IntArray
    strides: IntArray

    def expand(self, axis_count: int | None = None) -> tuple[IntArray, IntArray]:
        """Return the selected rows, and the image that each of them belongs to.

        With `axis_count`, only that many leading axes are stepped through.
        """
        rows = self.starts
        images = np.arange(len(self.starts))
        axes = zip(self.lengths[:axis_count], self.strides[:axis_count], strict=True)
        for lengths, strides in axes:
            counts = lengths[images]
            images = images.repeat(counts)
            rows = rows.repeat(counts) + concatenated_ranges(counts) * strides[images]
        return rows, images

    def segments(self) -> IntArray:
        """Return the first row, stride and length of each evenly spaced run, as (3, runs).

        The runs go along the last axis that is longer than 1. In a crop, each is a line of pixels.
        """
        long_axes = np.flatnonzero(self.lengths.max(axis=1) > 1)
        axis = int(max(long_axes, default=0))
        first_rows, images = self.expand(axis)
        return np.stack([first_rows, self.strides[axis, images], self.lengths[axis, images]])


class Grid:
    """The order of a table's rows: image by image, and within an image through `dims`.

    Attributes:
        shape: The shape of one image's tensor.
        dims: The dimensions that the rows run through, of which the last changes fastest. The
            other dimensions are within a row.
        image_count: The number of images.
        lengths: (dims, images). The side of each of `dims` in each image.
        row_counts: (images,). The number of rows of each image.
        total_rows: The number of rows of the table.
    """

    def __init__(self, shape: Sequence[Side], dims: Iterable[int], image_count: int) -> None:
        self.shape = tuple(shape)
        self.dims = tuple(dims)
        self.image_count = image_count
        self.lengths = self.as_array(*[shape[dim] for dim in self.dims])
        self.row_counts: IntArray = self.lengths.prod(axis=0)
        self.total_rows = int(self.row_counts.sum())

    def as_array(self, *numbers: Side) -> IntArray:
        """Return a (numbers, images) array: the sides 2|1 and 3 give [[2, 1], [3, 3]]."""
        by_number = []
        for number in numbers:
            if is_varying(number):
                by_number.append(values_of(number))
            else:
                by_number.append((number,) * self.image_count)
        return np.array(by_number, dtype=np.int64).reshape(len(by_number), self.image_count)

    def stride(self, dim: int) -> IntArray:
        """Return, for each image, the number of rows between neighbours along a dimension.

        The stride is 0 if the side is 1 or the rows do not run through it, so that it broadcasts.
        """
        if dim not in self.dims or is_same(self.shape[dim], 1):
            return np.zeros(self.image_count, dtype=np.int64)
        faster_lengths = self.lengths[self.dims.index(dim) + 1 :]
        return faster_lengths.prod(axis=0)

    def rows_for(
        self,
        part: "Grid",
        starts: Mapping[int, Side] | None = None,
        steps: Mapping[int, int] | None = None,
    ) -> StridedRows:
        """Return the row of this grid that corresponds to each position of another grid.

        Position `i` of `part` corresponds to position `start + step * i` of this grid.

        Args:
            part: The grid whose positions are looked up, in the order of its own rows.
            starts: The start for each dimension where it is not 0.
            steps: The step for each dimension where it is not 1.
        """
        starts = starts or {}
        steps = steps or {}
        first_rows = starts_of(self.row_counts)
        for dim, start in starts.items():
            first_rows = first_rows + self.stride(dim) * self.as_array(start)[0]
        strides = [self.stride(dim) * steps.get(dim, 1) for dim in part.dims]
        return StridedRows(part.lengths, first_rows, np.array(strides).reshape(part.lengths.shape))

    def strided_offsets(
        self, starts: IntArray, strides: Mapping[int, IntArray | int]
    ) -> StridedRows:
        """Return `start + sum(stride * position)` for each of this grid's rows.

        That finds the pixels in memory that has another layout. In a batch that is padded to 2x3,
        the images above have `starts=[0, 6]` and `strides={0: 3, 1: 1}`, and are at 0 1 3 4 6 7 8.

        Args:
            starts: (images,). The offset of each image's first position.
            strides: The stride for each dimension where it is not 0.
        """
        by_dim = [np.broadcast_to(strides.get(dim, 0), self.image_count) for dim in self.dims]
        return StridedRows(self.lengths, starts, np.array(by_dim).reshape(self.lengths.shape))

    def with_shape(self, shape: Sequence[Side]) -> "Grid":
        """Return a grid through the same dimensions of another shape.

        The varying dimensions move to the front, since a `Packed` stores its rows in that order.
        """
        return Grid(shape, varying_first(shape, self.dims), self.image_count)


def varying_first(shape: Sequence[Side], dims: Iterable[int]) -> tuple[int, ...]:
    """Return the dimensions without repeats, the varying ones first and otherwise in order."""
    unique = dict.fromkeys(dims)
    return tuple(sorted(unique, key=lambda dim: not is_varying(shape[dim])))


class IndexCache:
    """A cache of one batch's index tensors, and of other values that depend only on its sizes.

    Many layers of a model see maps of the same sizes, so each index is built, and copied to the
    device, only once. It also keeps the number of images, for whoever has only a `Packed`.
    """

    def __init__(self, image_count: int) -> None:
        self.image_count = image_count
        self._values: dict[Hashable, Any] = {}  # each key has its own type of value

    def cached(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        """Return the value for a key, and call `make` for it the first time."""
        if key not in self._values:
            self._values[key] = make()
        return self._values[key]

    def index_of(self, rows: StridedRows, device: torch.device) -> Tensor:
        """Return the rows as a 1-D index on a device."""
        key = (device, rows.lengths.tobytes(), rows.starts.tobytes(), rows.strides.tobytes())
        return self.cached(key, lambda: _build_index(rows, device))


def _build_index(rows: StridedRows, device: torch.device) -> Tensor:
    """Expand the rows into an index, with a single copy to the device."""
    total = int(rows.lengths.prod(axis=0).sum())
    has_axes = len(rows.lengths) > 0
    if total <= _MAX_HOST_ROWS or not has_axes:
        index, _ = rows.expand()
        return to_device(index.copy(), device)  # with no axes, `index` is `rows.starts` itself

    # Only three numbers are copied for each line. Each line's first row is shifted back, so that
    # entry `i` of the whole index is `offset + stride * i`, and one `arange` serves all lines.
    first_rows, strides, lengths = rows.segments()
    offsets = first_rows - strides * starts_of(lengths)
    lines = to_device(np.stack([offsets, strides, lengths], axis=1), device)
    entries = lines[:, :2].repeat_interleave(lines[:, 2], 0, output_size=total)
    entry_offsets, entry_strides = entries.unbind(1)
    return entry_offsets.addcmul(entry_strides, torch.arange(total, device=device))


def to_device(
    array: IntArray | FloatArray, device: torch.device, dtype: torch.dtype | None = None
) -> Tensor:
    """Return a NumPy array as a tensor on a device, without waiting for a GPU's queued work."""
    tensor = torch.from_numpy(np.ascontiguousarray(array)).to(dtype=dtype)
    if device.type == "cuda":
        # Only a copy from pinned memory does not wait for the device.
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
