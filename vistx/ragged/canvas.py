"""A sliding window over all images at once: on one canvas, or on each output's own neighbours."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vistx.ragged.grids import Array, Grid, starts_of, strides_of, unroll


class Window(NamedTuple):
    """Each has a value for every spatial dimension."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]  # before the image; what follows it is implied by the output's size
    dilation: tuple[int, ...]

    @property
    def reach(self) -> list[int]:
        return [d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation, strict=True)]


class Sheet(NamedTuple):
    """The input or the output of an operation on the canvas."""

    size: list[int]
    rows: Tensor  # where each row of the images' table lies on it

    def paint(self, table: Tensor, fill: float) -> Tensor:
        """(1, C, *size), with the channels last in memory."""
        sheet = table.new_full((math.prod(self.size), table.shape[1]), fill)
        return sheet.index_copy_(0, self.rows, table).view(1, *self.size, -1).movedim(-1, 1)

    def read(self, maps: Tensor) -> Tensor:
        return maps.movedim(1, -1).flatten(0, -2).contiguous().index_select(0, self.rows)


class Canvas(NamedTuple):
    """Each image has a cell that starts at a multiple of the stride, with the padding in front of
    the image. So a neighbour's padding also serves behind it, and the operation pads nothing.
    """

    inputs: Sheet
    outputs: Sheet

    @classmethod
    def of(cls, window: Window, inputs: Grid, outputs: Grid, device: torch.device) -> "Canvas":
        corners, cells = arrange(cell_sizes(window, inputs, outputs))
        stride, padding = np.array(window.stride), np.array(window.padding)
        size = cells * stride + np.maximum(window.reach - stride, 0)
        walks = []
        for grid, sides, at in (
            (inputs, size, corners * stride + padding),
            (outputs, cells, corners),
        ):
            strides = strides_of(sides)
            walks.append(grid.laid_out(at @ strides, dict(enumerate(strides, start=2))))
        return cls(*map(Sheet, (size.tolist(), cells.tolist()), unroll(walks, device)))

    def slide(self, operation: Callable[[Tensor], Tensor], table: Tensor, fill: float) -> Tensor:
        return self.outputs.read(operation(self.inputs.paint(table, fill)))


def cell_sizes(window: Window, inputs: Grid, outputs: Grid) -> Array:
    """(images, spatial dimensions), in strides."""
    sides, counts = (grid.by_image(*grid.shape[2:]).T for grid in (inputs, outputs))
    stride, padding = np.array(window.stride), np.array(window.padding)
    needed = np.maximum(padding + sides, (counts - 1) * stride + window.reach - padding)
    return np.maximum(-(-needed // stride), counts)


def arrange(cells: Array) -> tuple[Array, Array]:
    """A corner for each cell, so that none overlap, and the size of a canvas that holds them."""
    corners, size = np.zeros_like(cells), cells.max(axis=0)
    varying = np.flatnonzero(cells.min(axis=0) < size)
    if len(varying) == 2:
        flat = cells[:, varying].tolist()
        narrowest = _usual(max(size[varying[1]], math.isqrt(sum(map(math.prod, flat))) // 2), 2)
        widths = narrowest, _usual(narrowest + 1, 2), 2 * narrowest
        tries = ((*_shelve(flat, width), width) for width in widths)
        corners[:, varying], *size[varying] = min(tries, key=lambda each: each[1] * each[2])
    else:
        along = max(varying, default=0)
        corners[:, along] = starts_of(cells[:, along])
        size[along] = _usual(cells[:, along].sum(), 8)
    return corners, size


def _usual(length: int, choices: int) -> int:
    """Rounded up to one of so many choices in each octave, since cuDNN tunes for every new size."""
    step = max((1 << (int(length) - 1).bit_length()) // (2 * choices), 1)
    return -(-int(length) // step) * step


def _shelve(cells: Sequence[list[int]], width: int) -> tuple[list[tuple[int, int]], int]:
    """Tallest first, each into the first gap that holds it. Gives the corners and the height."""
    corners, bottom = [(0, 0)] * len(cells), 0
    lowest, narrowest = map(min, zip(*cells, strict=True))
    gaps: list[tuple[int, int, int, int]] = []
    for index in sorted(range(len(cells)), key=lambda index: cells[index], reverse=True):
        h, w = cells[index]
        if found := next((gap for gap in gaps if gap[2] >= h and gap[3] >= w), None):
            gaps.remove(found)
        else:
            found, bottom = (bottom, 0, h, width), bottom + h
        top, left, room_h, room_w = found
        corners[index] = top, left
        rest = (top + h, left, room_h - h, w), (top, left + w, room_h, room_w - w)
        gaps += [gap for gap in rest if gap[2] >= lowest and gap[3] >= narrowest]
    return corners, _usual(bottom, 8)


def neighbours(window: Window, inputs: Grid, outputs: Grid) -> Array:
    """(outputs, window): the input rows in each window. Padding is one row past the last."""
    rows, images = inputs.walk(outputs, steps=dict.fromkeys(outputs.dims, 0)).rows()
    rows = rows[:, None]
    for dim, (kernel, stride, padding, dilation) in enumerate(zip(*window, strict=True), start=2):
        corners, _ = outputs.laid_out(np.full(outputs.count, -padding), {dim: stride}).rows()
        at = corners[:, None] + np.arange(kernel) * dilation
        is_real = (at >= 0) & (at < inputs.by_image(inputs.shape[dim])[0, images, None])
        offsets = np.where(is_real, at * inputs.stride(dim)[images, None], inputs.total)
        rows = (rows[:, :, None] + offsets[:, None]).reshape(len(rows), -1)
    return np.minimum(rows, inputs.total)
