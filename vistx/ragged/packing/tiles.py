"""Run a sliding window over images of any sizes as one call, on a batch of tiles of one size.

`vistx.exact` stores images of different sizes in one *table*: a tensor with a row for each pixel of
each image, and no padding. A `Grid` says which row holds which pixel.

Each image's outputs are cut into tiles. A tile's input is gathered from the table with all that its
windows see, the padding included, so the operation itself pads nothing. With one output in a tile,
this is `unfold`.

Take two images of one line, 3 and 5 pixels wide, whose pixels are rows 0 to 2 and 3 to 7 of the
table. The window is 3 wide with a padding of 1, and a tile has 2 outputs, so it reads 4 inputs.
Row 8 is added to the table, and holds the fill value:

    image    input rows    output rows
      0       8 0 1 2         0 1
      0       1 2 8 8         2 -
      1       8 3 4 5         3 4
      1       4 5 6 7         5 6
      1       6 7 8 8         7 -

The outputs marked "-" overhang their image, and are dropped. Here the window adds up ones:

    >>> from vistx.ragged.packing.numbers import merge_values
    >>> shape = (1, 1, merge_values([3, 5]))  # (N, C, W), where W has a value for each image
    >>> grid = Grid(shape, dims=(2, 0), image_count=2)  # rows run through W and N, and not C
    >>> window = Window(kernel=(3,), stride=(1,), padding=(1,), dilation=(1,))
    >>> tiles = Tiles(window, grid, grid, sides=(2,), device=torch.device("cpu"))
    >>> maps = tiles.gather_inputs(torch.ones(8, 1), fill=torch.zeros(1, 1))
    >>> maps.shape
    torch.Size([5, 1, 4])
    >>> sums = torch.conv1d(maps, torch.ones(1, 1, 3))
    >>> tiles.collect_outputs(sums).flatten()
    tensor([2., 3., 2., 2., 3., 3., 3., 2.])
"""

import itertools
import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vistx._compat import cached_property
from vistx.ragged.packing.grids import Grid, IntArray, ceil_divide, to_device
from vistx.ragged.packing.numbers import is_varying

# The sides that a tile may have on an accelerator. They are few, because cuDNN may benchmark its
# kernels on each new shape.
_TILE_SIDES = (1, 2, 4, 8, 16, 32)

# For the same reason, the number of tiles is rounded up to one of this many values between two
# powers of two.
_COUNTS_PER_OCTAVE = 8

# A convolution is slow along a tile's edges. That is counted as this many more outputs on a side.
_EDGE_COST = 0.5

# An index of up to this many entries costs less to copy to the device whole than to finish there.
_MAX_HOST_ENTRIES = 100_000

_CPU = torch.device("cpu")


class Window(NamedTuple):
    """The settings of a sliding window, each with a value for every spatial dimension.

    `padding` is the padding before the image. The padding after it follows from the output's size.
    """

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    @property
    def extent(self) -> list[int]:
        """Return how many inputs one window spans, with the gaps that dilation leaves."""
        pairs = zip(self.kernel, self.dilation, strict=True)
        return [dilation * (kernel - 1) + 1 for kernel, dilation in pairs]


def choose_tile_sides(
    window: Window, outputs: Grid, output_cost: float, device: torch.device
) -> tuple[int, ...]:
    """Return the sides of a tile, in outputs, for which the estimated time is least.

    Large tiles overhang the images more. Small tiles overlap more, and a convolution is slow along
    their edges. Tiles of a single output have no such edges, since they take a matrix product.

    Args:
        window: The sliding window.
        outputs: The grid of the (N, C, ...) outputs.
        output_cost: The time to compute one output position, divided by the time to copy one input.
        device: The device on which the operation runs.
    """
    lengths = outputs.as_array(*outputs.shape[2:])  # (dims, images)
    choices: list[tuple[int, ...]] = []
    for output_side, longest in zip(outputs.shape[2:], lengths.max(axis=1), strict=True):
        if is_varying(output_side) and device.type != "cpu":
            choices.append(_TILE_SIDES)
        else:
            # A tile may also span the longest image, which suits images of like size. A CPU can
            # afford any shape, and a side that all images have adds only one.
            choices.append((*_TILE_SIDES, longest))
    candidates = np.array(list(itertools.product(*choices)))  # (candidates, dims)

    tiles_per_side = ceil_divide(lengths, candidates[:, :, None])  # (candidates, dims, images)
    tile_counts = tiles_per_side.prod(axis=1).sum(axis=1)

    # Along a side of one output, a tile reads only the kernel, without the gaps of a dilation.
    is_long = candidates > 1
    input_sides = np.where(is_long, (candidates - 1) * window.stride + window.extent, window.kernel)
    edges = _EDGE_COST * is_long.any(axis=1, keepdims=True)
    compute_costs = (candidates + edges).prod(axis=1) * output_cost
    copy_costs = input_sides.prod(axis=1)
    costs = tile_counts * (compute_costs + copy_costs)
    return tuple(candidates[costs.argmin()].tolist())


class Tiles:
    """The indices that move values between a (pixels, C) table and (tiles, C, ...) tiles.

    A convolution or a pooling runs between `gather_inputs` and `collect_outputs`. A transposed
    convolution goes the other way, and runs between `gather_outputs` and `add_to_inputs`. Each
    index is built when it is first needed.

    Args:
        window: The sliding window.
        inputs: The pixel grid of the feature maps that the window slides over.
        outputs: The pixel grid of the result.
        sides: The sides of a tile, in outputs.
        device: The device of the tables.

    Attributes:
        has_one_output: Whether a tile is a single window.
        dilation: The dilation with which to run the operation on the tiles.
    """

    def __init__(
        self,
        window: Window,
        inputs: Grid,
        outputs: Grid,
        sides: Sequence[int],
        device: torch.device,
    ) -> None:
        self._window = window
        self._inputs = inputs
        self._outputs = outputs
        self._sides = sides
        self._device = device
        self.has_one_output = math.prod(sides) == 1

        self.dilation: list[int] = []
        self._input_offsets: list[IntArray] = []  # from a tile's corner, for each dimension
        for side, kernel, stride, padding, dilation in zip(sides, *window, strict=True):
            if side == 1:
                # Only the inputs that the one window touches are gathered, so no gaps are left.
                offsets = np.arange(kernel) * dilation
                self.dilation.append(1)
            else:
                offsets = np.arange((side - 1) * stride + (kernel - 1) * dilation + 1)
                self.dilation.append(dilation)
            self._input_offsets.append(offsets - padding)

        tile_shape = list(outputs.shape[:2])
        for length, side in zip(outputs.shape[2:], sides, strict=True):
            tile_shape.append(ceil_divide(length, side))
        self._tile_grid = Grid(tile_shape, outputs.dims, outputs.image_count)  # a row is a tile

    def gather_inputs(self, table: Tensor, fill: Tensor) -> Tensor:
        """Return the tiles' inputs as (tiles, C, ...), with the channels last in memory.

        Args:
            table: (input pixels, C).
            fill: (1, C). The value of the padding.
        """
        if not self._sees_padding:
            # Positions outside an image then affect only outputs that are dropped. Any row can
            # be read for them, which saves a copy of the table.
            return _gather_tiles(table, self._input_index_without_fill)
        return _gather_tiles(torch.cat([table, fill]), self._input_index)

    def collect_outputs(self, tiles: Tensor) -> Tensor:
        """Return the (output pixels, C) table of the tiles' outputs, without the overhang."""
        table = _flatten_tiles(tiles)
        if self.has_one_output:
            return table
        return table.index_select(0, self._inverse_output_index)

    def gather_outputs(self, table: Tensor, fill: Tensor) -> Tensor:
        """Cut an (output pixels, C) table into tiles, with the row `fill` where they overhang."""
        if self.has_one_output:
            return table.reshape(*table.shape, *self._sides)
        return _gather_tiles(torch.cat([table, fill]), self._output_index)

    def add_to_inputs(self, tiles: Tensor) -> Tensor:
        """Return the (input pixels, C) table of the tiles' values, summed where tiles overlap."""
        # One more row takes whatever falls outside the images.
        table = tiles.new_zeros(self._inputs.total_rows + 1, tiles.shape[1])
        table.index_add_(0, self._input_index.flatten(), _flatten_tiles(tiles))
        return table[:-1]

    @cached_property
    def _sees_padding(self) -> bool:
        """Return whether the window of any real output reaches outside its image."""
        if any(self._window.padding):
            return True
        input_lengths = self._inputs.as_array(*self._inputs.shape[2:]).T
        output_lengths = self._outputs.as_array(*self._outputs.shape[2:]).T
        window_ends = (output_lengths - 1) * self._window.stride + self._window.extent
        return bool((window_ends > input_lengths).any())

    @cached_property
    def _input_index(self) -> Tensor:
        """Return each tile's input rows, with the fill row for a position outside the image."""
        return self._build_index(self._input_terms(), last_row=self._inputs.total_rows)

    @cached_property
    def _input_index_without_fill(self) -> Tensor:
        """Return each tile's input rows, with the last real row for a position outside."""
        return self._build_index(self._input_terms(), last_row=self._inputs.total_rows - 1)

    @cached_property
    def _output_index(self) -> Tensor:
        """Return each tile's output rows, with the fill row for a position that overhangs."""
        return self._build_index(self._output_terms(), last_row=self._outputs.total_rows)

    @cached_property
    def _inverse_output_index(self) -> Tensor:
        """Return, for each output row, its place among the flattened outputs of all tiles."""
        total_rows = self._outputs.total_rows
        device = self._device if total_rows > _MAX_HOST_ENTRIES else _CPU
        rows = _add_terms(self._output_terms(), total_rows, device).flatten()
        # Outputs that overhang all write to one more entry, which is dropped.
        places = rows.new_empty(total_rows + 1)
        places.scatter_(0, rows, torch.arange(len(rows), device=device))
        places = places[:-1]
        if device == self._device:
            return places
        return to_device(places.numpy(), self._device)

    def _input_terms(self) -> list[IntArray]:
        tile_steps = np.multiply(self._sides, self._window.stride).tolist()
        return self._index_terms(self._inputs, tile_steps, self._input_offsets)

    def _output_terms(self) -> list[IntArray]:
        offsets = [np.arange(side) for side in self._sides]
        return self._index_terms(self._outputs, self._sides, offsets)

    def _index_terms(
        self, grid: Grid, tile_steps: Sequence[int], offsets: Sequence[IntArray]
    ) -> list[IntArray]:
        """Return one (tiles, offsets) term for each spatial dimension, which add up to an index.

        The row at (y, x) of tile `t` is `terms[0][t, y] + terms[1][t, x]`. For a position outside
        the image, that sum is past the grid's last row. The terms are much smaller than the index.

        Args:
            grid: The grid whose rows are indexed.
            tile_steps: For each spatial dimension, the distance from one tile to the next.
            offsets: For each spatial dimension, the positions in a tile, counted from its corner.
        """
        spatial_dims = range(2, len(grid.shape))
        # With steps of 0, every tile gets the row at which its image starts. For the inputs of the
        # module's example, `map_starts` is 0 0 3 3 3, `images` is 0 0 1 1 1, and `corners` below is
        # 0 2 0 2 4.
        map_rows = grid.rows_for(self._tile_grid, steps=dict.fromkeys(spatial_dims, 0))
        map_starts, images = map_rows.expand()

        terms = []
        for dim, tile_step, dim_offsets in zip(spatial_dims, tile_steps, offsets, strict=True):
            zeros = np.zeros(grid.image_count, dtype=np.int64)
            corners, _ = self._tile_grid.strided_offsets(zeros, strides={dim: tile_step}).expand()
            positions = corners[:, None] + dim_offsets
            [image_lengths] = grid.as_array(grid.shape[dim])
            lengths = image_lengths[images, None]  # of each tile's image
            is_inside = (positions >= 0) & (positions < lengths)
            rows = positions * grid.stride(dim)[images, None]
            terms.append(np.where(is_inside, rows, grid.total_rows))
        terms[0] += map_starts[:, None]

        if self.has_one_output:  # `collect_outputs` takes every tile then, so none may be spare
            return terms
        # Spare tiles, which are outside every image, round the count up.
        tile_count = len(map_starts)
        spare_count = _round_tile_count(tile_count, self._device) - tile_count
        padded_terms = []
        for term in terms:
            spare_tiles = np.full((spare_count, term.shape[1]), grid.total_rows)
            padded_terms.append(np.concatenate([term, spare_tiles]))
        return padded_terms

    def _build_index(self, terms: Sequence[IntArray], last_row: int) -> Tensor:
        """Add the terms up, on the device if the index is large and otherwise on the host."""
        tile_count = len(terms[0])
        entries_per_tile = math.prod(term.shape[1] for term in terms)
        if tile_count * entries_per_tile > _MAX_HOST_ENTRIES:
            return _add_terms(terms, last_row, self._device)
        return to_device(_add_terms(terms, last_row, _CPU).numpy(), self._device)


def _add_terms(terms: Sequence[IntArray], last_row: int, device: torch.device) -> Tensor:
    """Return the (tiles, *offsets) index that the terms add up to, clamped to `last_row`."""
    widths = [term.shape[1] for term in terms]
    joined = to_device(np.concatenate(terms, axis=1), device)  # one copy for all the terms
    broadcastable = []
    for axis, term in enumerate(joined.split(widths, 1)):
        shape = [1] * len(terms)
        shape[axis] = -1
        broadcastable.append(term.reshape(len(term), *shape))
    return reduce(operator.add, broadcastable).clamp_max_(last_row)


def _round_tile_count(count: int, device: torch.device) -> int:
    """Round a count up to one of few values, except on a CPU: 65 to 72 tiles all give 72."""
    if device.type == "cpu":
        return count
    next_power_of_two = 1 << (count - 1).bit_length()
    octave_length = next_power_of_two // 2
    step = max(octave_length // _COUNTS_PER_OCTAVE, 1)
    return ceil_divide(count, step) * step


def _gather_tiles(table: Tensor, index: Tensor) -> Tensor:
    """Return (tiles, C, ...) maps from a (pixels, C) table and a (tiles, ...) index."""
    rows = table.index_select(0, index.flatten())
    return rows.unflatten(0, index.shape).movedim(-1, 1)


def _flatten_tiles(tiles: Tensor) -> Tensor:
    """Return (tiles, C, ...) tiles as a contiguous (positions, C) table."""
    return tiles.movedim(1, -1).flatten(0, -2).contiguous()
