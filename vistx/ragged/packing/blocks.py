"""For operations that need a whole side at once: a few padded blocks of images of like size."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vistx.ragged.packing.grids import Array, Grid, Walk, starts_of, strides_of
from vistx.ragged.packing.numbers import Side
from vistx.ragged.packing.packed import Packed, varying_in
from vistx.ragged.trees import leaves, map_leaves

# A block may have this many rows for each real one, and so many more as cost less than a call.
_GROWTH, _SPARE = 1.4, 256


def in_blocks(
    function: Callable[..., Any], operands: Sequence[tuple[Packed, float]], shape: Sequence[Side]
) -> Any:
    """`function` of each operand as (images, *longest sides), padded with the value beside it.

    Every tensor that it returns must hold, in each image's first corner, a result of `shape`.
    """
    first = operands[0][0]
    target = Grid(shape, varying_in(shape), first.indices.count)
    groups = _groups([target, *(x.grid() for x, _ in operands)])
    results = list(map(function, *(_pad(x, fill, groups) for x, fill in operands)))
    columns = zip(*map(leaves, results), strict=True)
    return map_leaves(lambda _: _unpad(next(columns), target, groups, first), results[0])


def _groups(grids: Sequence[Grid]) -> list[Array]:
    real = np.sum([grid.counts for grid in grids], axis=0)
    left, groups = np.argsort(-real, kind="stable"), []
    while len(left):
        longest = (np.maximum.accumulate(grid.lengths[:, left], axis=1) for grid in grids)
        padded = sum(sides.prod(axis=0) for sides in longest) * np.arange(1, len(left) + 1)
        count = np.flatnonzero(padded <= _GROWTH * real[left].cumsum() + _SPARE)[-1] + 1
        groups.append(left[:count])
        left = left[count:]
    return groups


def _places(grid: Grid, groups: Sequence[Array]) -> tuple[Walk, list[list[int]]]:
    """Where the grid's rows lie in the blocks, laid end to end, and each block's sides."""
    longest, shapes = grid.lengths.copy(), []
    for group in groups:
        longest[:, group] = longest[:, group].max(axis=1, keepdims=True)
        shapes.append([len(group), *longest[:, group[0]].tolist()])
    order = np.concatenate(groups)
    starts = starts_of(longest.prod(axis=0)[order])[order.argsort()]
    return Walk(grid.lengths, starts, strides_of(longest)), shapes


def _pad(x: Packed, fill: float, groups: Sequence[Array]) -> list[Tensor]:
    grid = x.grid()
    (walk, shapes), table = _places(grid, groups), x.table(grid)
    counts = np.prod(shapes, axis=1).tolist()
    rows = table.new_full((sum(counts), *table.shape[1:]), fill).index_copy_(
        0, x.index(walk), table
    )
    blocks = map(Tensor.unflatten, rows.split(counts), [0] * len(counts), shapes)
    return [block.movedim(*_front_and_own(grid)) for block in blocks]


def _unpad(blocks: Sequence[Tensor], grid: Grid, groups: Sequence[Array], x: Packed) -> Packed:
    front, own = _front_and_own(grid)
    rows = torch.cat([block.movedim(own, front).flatten(0, len(front)) for block in blocks])
    return Packed.of(rows.index_select(0, x.index(_places(grid, groups)[0])), grid, x.indices)


def _front_and_own(grid: Grid) -> tuple[list[int], list[int]]:
    return list(range(1, len(grid.dims) + 1)), [dim + 1 for dim in grid.dims]
