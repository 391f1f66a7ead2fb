"""Run an operation that needs a whole dimension at once, such as softmax, on a few padded batches.

`vistx.exact` stores images of different sizes in one *table*: a tensor with a row for each pixel of
each image, and no padding. A `Packed` holds these values with their shape, and `to_table` gives
them in the order of a `Grid`, whose `lengths` are the sides that differ, as (dims, images).

A block is an ordinary padded batch of images of similar size. It is padded with a value that does
not change the result, such as -inf for a maximum. Two sequences of 2 and 3 values make one block:

    table            block           cumsum        table
    1 2 5 6 7   ->   1 2 0     ->    1  3  3   ->  1 3 5 11 18
                     5 6 7           5 11 18

    >>> from vistx.ragged.packing.grids import IndexCache
    >>> x = Packed.pack([torch.tensor([1, 2]), torch.tensor([5, 6, 7])], IndexCache(image_count=2))
    >>> run_in_blocks(lambda block: block.cumsum(1), [BlockInput(x, fill=0)], x.shape).pieces()
    [tensor([1, 3]), tensor([ 5, 11, 18])]

With lengths of 1,000, 900, 20 and 10, one block would be half padding. So the two long sequences
share one block, and the two short ones share another.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vistx.ragged.packing.grids import Grid, IntArray, StridedRows, contiguous_strides, starts_of
from vistx.ragged.packing.numbers import Side
from vistx.ragged.packing.packed import Packed, places_in_data, varying_dims
from vistx.ragged.trees import leaves, with_leaves

# A block may have this many rows for each real row. More wastes work, and less takes more calls.
_MAX_GROWTH = 1.4

# A block may have this many more rows on top, since they cost less than another call would.
_FREE_ROWS = 256


class BlockInput(NamedTuple):
    """An operand of `run_in_blocks`, with the value to pad it with."""

    operand: Packed
    fill: float


def run_in_blocks(
    function: Callable[..., object], operands: Sequence[BlockInput], shape: Sequence[Side]
) -> Any:
    """Call a function on padded blocks of the operands, and pack its results.

    Args:
        function: Called once for each block, with a tensor for each operand. Images of (1, C, 4, 7)
            and (1, C, 6, 5) make a block of (2, 1, C, 6, 7). Each tensor that it returns has each
            image's result at the start of every dimension, before the padding.
        operands: Each operand, with the value to pad it with.
        shape: The shape of one image's result.

    Returns:
        What `function` returns, such as a tensor or a tuple, with a Packed for each tensor.
    """
    first, _ = operands[0]
    target = Grid(shape, varying_dims(shape), first.indices.image_count)
    operand_grids = [operand.grid() for operand, _ in operands]
    groups = _group_images([target, *operand_grids])

    # The padded operands are temporary, and are freed before the results are packed.
    blocks_by_operand = [_pad(operand, fill, groups) for operand, fill in operands]
    results = list(map(function, *blocks_by_operand))
    del blocks_by_operand

    # Every block's result has one structure, such as (values, positions), which the first gives.
    packed_leaves = []
    for blocks in zip(*map(leaves, results), strict=True):
        packed_leaves.append(_unpad(blocks, target, groups, first))
    return with_leaves(results[0], packed_leaves)


def _group_images(grids: Sequence[Grid]) -> list[IntArray]:
    """Return each block's image indices. Blocks are filled greedily, largest images first."""
    row_counts = np.sum([grid.row_counts for grid in grids], axis=0)
    remaining = np.argsort(-row_counts, kind="stable")
    groups = []
    while len(remaining):
        # Entry `i` of these arrays is for a block of the first `i + 1` remaining images.
        rows_per_image = np.zeros(len(remaining), dtype=np.int64)
        for grid in grids:
            longest_sides = np.maximum.accumulate(grid.lengths[:, remaining], axis=1)
            rows_per_image += longest_sides.prod(axis=0)
        block_row_counts = rows_per_image * np.arange(1, len(remaining) + 1)
        allowed_rows = _MAX_GROWTH * row_counts[remaining].cumsum() + _FREE_ROWS

        count = np.flatnonzero(block_row_counts <= allowed_rows)[-1] + 1
        groups.append(remaining[:count])
        remaining = remaining[count:]
    return groups


def _lay_out_blocks(grid: Grid, groups: Sequence[IntArray]) -> tuple[StridedRows, list[list[int]]]:
    """Return where the grid's rows are if the blocks are laid end to end, and each block's shape.

    A block's shape is its number of images, and then its side along each of the grid's dimensions.
    """
    padded_lengths = grid.lengths.copy()
    block_shapes = []
    for group in groups:
        longest_sides = grid.lengths[:, group].max(axis=1)
        padded_lengths[:, group] = longest_sides[:, None]
        block_shapes.append([len(group), *longest_sides.tolist()])

    block_order = np.concatenate(groups)
    padded_row_counts = padded_lengths.prod(axis=0)
    starts_in_block_order = starts_of(padded_row_counts[block_order])
    starts = starts_in_block_order[block_order.argsort()]
    return StridedRows(grid.lengths, starts, contiguous_strides(padded_lengths)), block_shapes


def _pad(x: Packed, fill: float, groups: Sequence[IntArray]) -> list[Tensor]:
    """Return one padded block for each group of images."""
    grid = x.grid()
    real_positions, block_shapes = _lay_out_blocks(grid, groups)
    table = x.to_table(grid)
    row_counts = np.prod(block_shapes, axis=1).tolist()
    padded = table.new_full((sum(row_counts), *table.shape[1:]), fill)
    padded.index_copy_(0, x.index_of(real_positions), table)

    # Each block goes from (images * H * W, 1, C) by (images, H, W, 1, C) to (images, 1, C, H, W).
    own_places, front_places = places_in_data(grid.dims)
    blocks = []
    for rows, block_shape in zip(padded.split(row_counts), block_shapes, strict=True):
        blocks.append(rows.unflatten(0, block_shape).movedim(front_places, own_places))
    return blocks


def _unpad(
    blocks: Sequence[Tensor], grid: Grid, groups: Sequence[IntArray], operand: Packed
) -> Packed:
    """Pack the real values of the blocks. `operand` gives the device and the cache of indices."""
    # Each block goes from (images, 1, C, H, W) by (images, H, W, 1, C) to (images * H * W, 1, C).
    own_places, front_places = places_in_data(grid.dims)
    padded = torch.cat(
        [block.movedim(own_places, front_places).flatten(0, len(grid.dims)) for block in blocks]
    )
    real_positions, _ = _lay_out_blocks(grid, groups)
    table = padded.index_select(0, operand.index_of(real_positions))
    return Packed.from_table(table, grid, operand.indices)
