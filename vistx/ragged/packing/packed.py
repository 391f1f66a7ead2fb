"""What the rules compute with: the real values of all images in one tensor, with no padding."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from vistx._compat import reshaped
from vistx.ragged.packing.grids import Array, Grid, Indices, Walk, send, varying_first
from vistx.ragged.packing.numbers import Side, gather, same, varies


class Packed:
    """`data` has one more dimension than `shape`, in front: a row for each position along the sides
    that differ between the images. Those sides are 1 in it, and the others stay where they are.

    So (1, C, H, W) maps of P pixels in all are (P, 1, C, 1, 1), and (N, 1, C, H, W) if the N images
    have one size. What treats positions alike is then one call on `data`.
    """

    __slots__ = ("data", "indices", "shape", "varying")

    def __init__(
        self, data: Tensor, shape: Iterable[Side], varying: Iterable[int], indices: Indices
    ) -> None:
        self.data = data
        self.shape = tuple(shape)  # what each image would see alone
        self.varying = tuple(varying)  # the dimensions that the rows run through, slowest first
        self.indices = indices

    @staticmethod
    def can_pack(pieces: Sequence[Tensor]) -> bool:
        kinds = {(piece.dtype, piece.device, piece.layout) for piece in pieces}
        return (
            len(kinds) == 1 and pieces[0].layout == torch.strided and all(map(torch.numel, pieces))
        )

    @classmethod
    def pack(cls, pieces: Sequence[Tensor], indices: Indices) -> "Packed":
        """A copy of each image's own tensor."""
        shape = shape_of(pieces)
        dims = varying_in(shape)
        front = list(range(1, len(dims) + 1))
        tables = [p[None].movedim([dim + 1 for dim in dims], front) for p in pieces]
        table = torch.cat([each.flatten(0, len(dims)) for each in tables])
        return cls.of(table, Grid(shape, dims, len(pieces)), indices)

    @classmethod
    def shared(cls, tensor: Tensor, indices: Indices) -> "Packed":
        """A tensor that all images have in common, as a view."""
        return cls(tensor.expand(indices.count, *tensor.shape), tensor.shape, (), indices)

    @classmethod
    def of(cls, table: Tensor, grid: Grid, indices: Indices) -> "Packed":
        """The inverse of `table`."""
        shape, own = grid.shape, grid.resized(grid.shape)
        if _long_dims(own) != _long_dims(grid):
            table = table.index_select(0, indices.of(grid.walk(own), table.device))
        sides = local(shape)
        dims = [*own.dims, *(dim for dim in range(len(shape)) if dim not in own.dims)]
        if (long := [dim for dim in dims if sides[dim] > 1]) == sorted(long):
            data = reshaped(table, (-1, *sides))
        else:
            data = table.reshape(-1, *(sides[dim] for dim in dims))
            data = data.movedim(list(range(1, data.ndim)), [dim + 1 for dim in dims])
        return cls(data, shape, (dim for dim in own.dims if varies(shape[dim])), indices)

    def grid(self, *more: int) -> Grid:
        """Through the varying dimensions and these, in the order that needs no rows moved."""
        return Grid(self.shape, varying_first(self.shape, self.varying + more), self.indices.count)

    def table(self, grid: Grid) -> Tensor:
        """The rows of the grid, then the other dimensions. The grid has all that vary."""
        own = self.grid(*grid.dims)
        front = list(range(1, len(own.dims) + 1))
        table = self.data.movedim([dim + 1 for dim in own.dims], front).flatten(0, len(front))
        if _long_dims(own) == _long_dims(grid):
            return table
        return table.index_select(0, self.index(own.walk(grid)))

    def index(self, walk: Walk) -> Tensor:
        return self.indices.of(walk, self.data.device)

    def pieces(self) -> list[Tensor]:
        """Each image's own tensor, as a view."""
        grid, front = self.grid(), list(range(len(self.varying)))
        parts = zip(self.table(grid).split(grid.counts.tolist()), grid.lengths.T, strict=True)
        return [
            part.view((*sides, *part.shape[1:])).movedim(front, list(self.varying))
            for part, sides in parts
        ]

    def like(self, data: Tensor) -> "Packed":
        """With the same rows, and the same dimensions, of any length where they do not vary."""
        sides = zip(self.shape, data.shape[1:], strict=True)
        shape = (old if varies(old) else new for old, new in sides)
        return Packed(data, shape, self.varying, self.indices)

    def moved(self, data: Tensor, dims: Sequence[int | None]) -> "Packed":
        """With the same rows, where each dimension of `data` is that one of this, or a new one."""
        sides = zip(dims, data.shape[1:], strict=True)
        shape = (self.shape[dim] if dim in self.varying else new for dim, new in sides)
        return Packed(data, shape, map(dims.index, self.varying), self.indices)

    def take(
        self,
        shape: Sequence[Side],
        starts: Mapping[int, Side] | None = None,
        steps: Mapping[int, int] | None = None,
        order: Sequence[int] = (),
    ) -> "Packed":
        """A tensor of `shape`, from `start + step * position`. It broadcasts where a side is 1."""
        touched = (*order, *self.varying, *varying_in(shape), *(starts or ()), *(steps or ()))
        source = self.grid(*touched)
        target = Grid(shape, varying_first(shape, touched), source.count)
        index = self.index(source.walk(target, starts, steps))
        return Packed.of(self.table(source).index_select(0, index), target, self.indices)

    def beside(self, values: Array, dim: int | None = None) -> "Packed":
        """Numbers that broadcast over it: one for each image, or for each position along `dim`."""
        shape = [side if d == dim else 1 for d, side in enumerate(self.shape)]
        grid = Grid(shape, () if dim is None else [dim], self.indices.count)
        return Packed.of(send(values, self.data.device, self.data.dtype), grid, self.indices)


def paste(
    shape: Sequence[Side], parts: Sequence[tuple[Packed, Mapping[int, Side]]], fill: float
) -> Packed:
    """A tensor of `shape` that holds each part, at its starts by dimension."""
    first, starts = parts[0]
    dims = varying_first(shape, (*first.varying, *varying_in(shape), *starts))
    target = Grid(shape, dims, first.indices.count)
    rest = (side for dim, side in enumerate(shape) if dim not in dims)
    table = first.data.new_full((target.total, *rest), fill)
    for part, starts in parts:
        grid = part.grid(*dims)
        table.index_copy_(0, part.index(target.walk(grid, starts)), part.table(grid))
    return Packed.of(table, target, first.indices)


def shape_of(pieces: Sequence[Tensor]) -> tuple[Side, ...]:
    return tuple(map(gather, zip(*(piece.shape for piece in pieces), strict=True)))


def varying_in(shape: Sequence[Side]) -> list[int]:
    return [dim for dim, side in enumerate(shape) if varies(side)]


def local(shape: Iterable[Side]) -> list[int]:
    """The shape of one row."""
    return [1 if varies(side) else side for side in shape]


def _long_dims(grid: Grid) -> list[int]:
    return [dim for dim in grid.dims if not same(grid.shape[dim], 1)]


def shares_storage(first: Tensor, second: Tensor) -> bool:
    is_dense = first.layout == second.layout == torch.strided
    return is_dense and first.untyped_storage() is second.untyped_storage()
