"""Define `Packed`, in which `vistx.exact` stores images of different sizes with no padding.

A *side* is the length of a dimension. It is *varying* if it differs between the images, and is then
a `PerImage`, which prints as `2|1`. Otherwise it is *uniform*. A *piece* is one image's own tensor.

Here are a 2x2 image and a 1x3 image, each as the (1, C, H, W) tensor that it would be alone:

    >>> from vistx.ragged.packing.grids import IndexCache
    >>> first = torch.tensor([[[[1, 2], [3, 4]]]])
    >>> second = torch.tensor([[[[5, 6, 7]]]])
    >>> x = Packed.pack([first, second], IndexCache(image_count=2))
    >>> x.shape
    (1, 1, 2|1, 2|3)
    >>> x.varying  # the dimensions of the height and the width
    (2, 3)

`data` has a row for each of the 7 pixels. A row has all four dimensions, with 1 for the height and
the width:

    >>> x.data.shape
    torch.Size([7, 1, 1, 1, 1])
    >>> x.data.flatten()
    tensor([1, 2, 3, 4, 5, 6, 7])

So dimension `d` of an image is dimension `d + 1` of `data`, and broadcasting works as usual. An
operation that treats all pixels alike is one call on `data`:

    >>> x.with_data(x.data * 10).pieces()[1]
    tensor([[[[50, 60, 70]]]])

An operation that moves pixels gathers rows. This is `x[..., 1:]`:

    >>> x.take((1, 1, x.shape[2], x.shape[3] - 1), starts={3: 1}).data.flatten()
    tensor([2, 4, 6, 7])

A *table* is the same values in another form. A `Grid` names the dimensions that its rows run
through, which may be uniform ones too, and only the others remain. This one is (pixels, C):

    >>> grid = x.pixel_grid()
    >>> grid.dims, x.to_table(grid).shape
    ((2, 3, 0), torch.Size([7, 1]))

`a.rows_for(b)` gives, for each row of the grid `b`, the row of `a` that has the same position.
"""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from vistx._compat import reshaped
from vistx.ragged.packing.grids import (
    FloatArray,
    Grid,
    IndexCache,
    IntArray,
    StridedRows,
    to_device,
    varying_first,
)
from vistx.ragged.packing.numbers import Side, is_same, is_varying, merge_values


class Packed:
    """One tensor for each image, stored together although their shapes may differ.

    Attributes:
        data: The values, with one more dimension than `shape`, in front. That dimension has a row
            for each position along the varying sides, and those sides are 1 within a row. So
            (1, C, H, W) maps of P pixels in all are (P, 1, C, 1, 1). If the N images have one
            size, nothing varies, and the maps are (N, 1, C, H, W).
        shape: The shape that each image would see alone, with a PerImage for a varying side.
        varying: The varying dimensions, in the order in which the rows run through them, slowest
            first. A transpose changes only this order, and moves no rows.
        indices: The batch's cache of index tensors.
    """

    __slots__ = ("data", "indices", "shape", "varying")

    def __init__(
        self, data: Tensor, shape: Iterable[Side], varying: Iterable[int], indices: IndexCache
    ) -> None:
        self.data = data
        self.shape = tuple(shape)
        self.varying = tuple(varying)
        self.indices = indices

    @staticmethod
    def can_pack(pieces: Sequence[Tensor]) -> bool:
        """Return whether the pieces are dense, not empty, and of one dtype and device."""
        kinds = {(piece.dtype, piece.device, piece.layout) for piece in pieces}
        if len(kinds) != 1 or pieces[0].layout != torch.strided:
            return False
        return all(map(torch.numel, pieces))

    @classmethod
    def pack(cls, pieces: Sequence[Tensor], indices: IndexCache) -> "Packed":
        """Copy each image's own tensor into one Packed."""
        shape = shape_of(pieces)
        dims = varying_dims(shape)
        own_places, front_places = places_in_data(dims)
        moved = [piece[None].movedim(own_places, front_places) for piece in pieces]
        table = torch.cat([piece.flatten(0, len(dims)) for piece in moved])
        return cls.from_table(table, Grid(shape, dims, len(pieces)), indices)

    @classmethod
    def from_stacked(cls, data: Tensor, indices: IndexCache) -> "Packed":
        """Return the Packed in which image `i` has `data[i]`, so that no side varies."""
        return cls(data, shape=data.shape[1:], varying=(), indices=indices)

    @classmethod
    def from_shared(cls, tensor: Tensor, indices: IndexCache) -> "Packed":
        """Return a view in which every image has the same plain tensor."""
        data = tensor.expand(indices.image_count, *tensor.shape)
        return cls(data, tensor.shape, (), indices)

    @classmethod
    def from_table(cls, table: Tensor, grid: Grid, indices: IndexCache) -> "Packed":
        """Return the Packed whose rows, in the order of `grid`, are `table`. See `to_table`."""
        shape = grid.shape
        # In `data`, the varying dimensions change slowest, since the others are within a row.
        stored = Grid(shape, varying_first(shape, grid.dims), grid.image_count)
        if _long_dims(stored) != _long_dims(grid):
            table = table.index_select(0, indices.index_of(grid.rows_for(stored), table.device))

        # The grid's uniform dimensions go back from the rows to their places within a row.
        sides = row_shape(shape)
        other_dims = [dim for dim in range(len(shape)) if dim not in stored.dims]
        table_order = [*stored.dims, *other_dims]
        long_dims = [dim for dim in table_order if sides[dim] > 1]
        if long_dims == sorted(long_dims):  # only sides of 1 would move, so a reshape does it
            data = reshaped(table, (-1, *sides))
        else:
            own_places, table_places = places_in_data(table_order)
            data = table.reshape(-1, *[sides[dim] for dim in table_order])
            data = data.movedim(table_places, own_places)
        varying = [dim for dim in stored.dims if is_varying(shape[dim])]
        return cls(data, shape, varying, indices)

    def grid(self, *more_dims: int) -> Grid:
        """Return the grid through the varying dimensions and then these, as `data` stores it."""
        dims = varying_first(self.shape, self.varying + more_dims)
        return Grid(self.shape, dims, self.indices.image_count)

    def pixel_grid(self) -> Grid:
        """Return the grid of (N, C, ...) maps whose table is (pixels, C)."""
        return self.grid(0, *range(2, len(self.shape)))

    def to_table(self, grid: Grid) -> Tensor:
        """Return the values as (rows of the grid, *sides of the other dimensions).

        The grid must run through all varying dimensions.
        """
        stored = self.grid(*grid.dims)
        own_places, front_places = places_in_data(stored.dims)
        table = self.data.movedim(own_places, front_places).flatten(0, len(stored.dims))
        if _long_dims(stored) == _long_dims(grid):
            return table
        return table.index_select(0, self.index_of(stored.rows_for(grid)))

    def index_of(self, rows: StridedRows) -> Tensor:
        """Return the rows as a cached 1-D index on the device of `data`."""
        return self.indices.index_of(rows, self.data.device)

    def pieces(self) -> list[Tensor]:
        """Return each image's own tensor, as a view of `data`."""
        grid = self.grid()
        front_dims = list(range(len(self.varying)))
        # This is the order in which `data` is stored, so `to_table` copies nothing.
        tables = self.to_table(grid).split(grid.row_counts.tolist())
        pieces = []
        for table, sides in zip(tables, grid.lengths.T, strict=True):  # each image's varying sides
            unflattened = table.view((*sides, *table.shape[1:]))
            pieces.append(unflattened.movedim(front_dims, list(self.varying)))
        return pieces

    def with_data(self, data: Tensor) -> "Packed":
        """Return a Packed of new data with the same rows and dimensions.

        The uniform sides are read from `data`, so the number of channels may change.
        """
        sides = zip(self.shape, data.shape[1:], strict=True)
        shape = [old if is_varying(old) else new for old, new in sides]
        return Packed(data, shape, self.varying, self.indices)

    def with_dims(self, data: Tensor, old_dims: Sequence[int | None]) -> "Packed":
        """Return a Packed of new data with the same rows, but moved, added or dropped dimensions.

        Args:
            data: The new data.
            old_dims: For each new dimension, which dimension it was here, or None if it is added.
        """
        shape = []
        for old_dim, side in zip(old_dims, data.shape[1:], strict=True):
            if old_dim is not None and old_dim in self.varying:
                shape.append(self.shape[old_dim])
            else:
                shape.append(side)
        return Packed(data, shape, map(old_dims.index, self.varying), self.indices)

    def take(
        self,
        shape: Sequence[Side],
        starts: Mapping[int, Side] | None = None,
        steps: Mapping[int, int] | None = None,
        order: Sequence[int] = (),
    ) -> "Packed":
        """Return a strided copy, whose position `i` holds the value at `start + step * i`.

        Args:
            shape: The shape of the copy. A side of 1 is broadcast to a varying side.
            starts: The start for each dimension where it is not 0.
            steps: The step for each dimension where it is not 1.
            order: The order of the copy's varying dimensions, if it matters.
        """
        starts = starts or {}
        steps = steps or {}
        # The rows run through every dimension that varies or moves. A grid drops the repeats.
        dims = (*order, *self.varying, *varying_dims(shape), *starts.keys(), *steps.keys())
        source = self.grid(*dims)
        target = Grid(shape, varying_first(shape, dims), source.image_count)
        index = self.index_of(source.rows_for(target, starts, steps))
        table = self.to_table(source).index_select(0, index)
        return Packed.from_table(table, target, self.indices)

    def new_operand(self, values: IntArray | FloatArray, dim: int | None = None) -> "Packed":
        """Return numbers as a Packed that broadcasts with this one, and has its dtype and device.

        Args:
            values: One number for each image, or for each position along `dim` of each image.
            dim: The dimension along which the numbers change within an image, if any.
        """
        shape = [1] * len(self.shape)
        dims = []
        if dim is not None:
            shape[dim] = self.shape[dim]
            dims.append(dim)
        grid = Grid(shape, dims, self.indices.image_count)
        table = to_device(values, self.data.device, self.data.dtype)
        return Packed.from_table(table, grid, self.indices)


def paste(
    shape: Sequence[Side], parts: Sequence[tuple[Packed, Mapping[int, Side]]], fill: float
) -> Packed:
    """Return a new Packed with the parts copied into it, as padding and concatenation need.

    Args:
        shape: The shape of the result.
        parts: Each part, with the position at which it starts. All parts must name the same
            dimensions there, and fill the other dimensions whole.
        fill: The value wherever there is no part.
    """
    first, first_starts = parts[0]
    dims = varying_first(shape, (*first.varying, *varying_dims(shape), *first_starts))
    target = Grid(shape, dims, first.indices.image_count)
    other_sides = [side for dim, side in enumerate(shape) if dim not in dims]
    table = first.data.new_full((target.total_rows, *other_sides), fill)
    for part, starts in parts:
        grid = part.grid(*dims)
        index = part.index_of(target.rows_for(grid, starts))
        table.index_copy_(0, index, part.to_table(grid))
    return Packed.from_table(table, target, first.indices)


def shape_of(pieces: Sequence[Tensor]) -> tuple[Side, ...]:
    """Return the pieces' shape, with a PerImage for each side in which they differ."""
    shapes = [piece.shape for piece in pieces]
    return tuple(map(merge_values, zip(*shapes, strict=True)))


def varying_dims(shape: Sequence[Side]) -> list[int]:
    """Return the dimensions whose sides differ between the images, in ascending order."""
    return [dim for dim, side in enumerate(shape) if is_varying(side)]


def row_shape(shape: Iterable[Side]) -> list[int]:
    """Return the shape of one row of `Packed.data`, in which each varying side is 1."""
    return [1 if is_varying(side) else side for side in shape]


def places_in_data(dims: Sequence[int]) -> tuple[list[int], list[int]]:
    """Return the arguments of the `movedim` that puts these dimensions right after the rows.

    For (2, 3) they are [3, 4] and [1, 2], which turn (rows, N, C, H, W) into (rows, H, W, N, C).
    """
    own_places = [dim + 1 for dim in dims]
    front_places = list(range(1, len(dims) + 1))
    return own_places, front_places


def shares_storage(first: Tensor, second: Tensor) -> bool:
    """Return whether two plain tensors are views of the same memory."""
    is_dense = first.layout == second.layout == torch.strided
    return is_dense and first.untyped_storage() is second.untyped_storage()


def _long_dims(grid: Grid) -> list[int]:
    """Return the grid's dimensions that are longer than 1. Only these decide the rows' order."""
    return [dim for dim in grid.dims if not is_same(grid.shape[dim], 1)]
