"""A sliding window over images of any sizes, as one call on a batch of tiles of one size.

Each image's outputs are cut into tiles. A tile's input is all that its windows see, the padding
included, so the operation pads nothing. With one output in a tile, that is `unfold`.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import add
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vistx._compat import cached_property
from vistx.ragged.packing.grids import Array, Grid, send
from vistx.ragged.packing.numbers import varies

# Few sizes, since cuDNN may time its kernels on each one that it meets. A CPU can afford any
# count, and a tile of just the longest side, which suits images of like size.
_SIDES = 1, 2, 4, 8, 16, 32
_COUNTS_IN_AN_OCTAVE = 8
_SENT_WHOLE = 100_000  # up to here, an index costs less to send whole than to finish on the device


class Window(NamedTuple):
    """Each has a value for every spatial dimension."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]  # before the image; what follows it is implied by the output's size
    dilation: tuple[int, ...]

    @property
    def reach(self) -> list[int]:
        return [d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation, strict=True)]


def cheapest(window: Window, outputs: Grid, work: float, device: torch.device) -> tuple[int, ...]:
    """The sides of a tile, where an output costs as much as copying `work` inputs.

    Large tiles overhang the images more. Small ones overlap more, and a convolution is slow along
    their edges, which a matrix product over single outputs does not have.
    """
    lengths = outputs.by_image(*outputs.shape[2:])
    choices = (
        _SIDES if varies(side) and device.type != "cpu" else (*_SIDES, longest)
        for side, longest in zip(outputs.shape[2:], lengths.max(axis=1), strict=True)
    )
    sides = np.array(list(product(*choices)))
    counts = (-(-lengths // sides[:, :, None])).prod(axis=1).sum(axis=1)
    spans = np.where(sides > 1, (sides - 1) * window.stride + window.reach, window.kernel)
    edges = 0.5 * (sides > 1).any(axis=1, keepdims=True)
    costs = counts * ((sides + edges).prod(axis=1) * work + spans.prod(axis=1))
    return tuple(sides[costs.argmin()].tolist())


class Tiles:
    """Of these sides, in outputs. Tables have a row for each position, and the channels in it."""

    def __init__(
        self, window: Window, inputs: Grid, outputs: Grid, sides: Sequence[int], device: Any
    ) -> None:
        self._window, self._inputs, self._outputs, self._device = window, inputs, outputs, device
        self.sides, self.is_single = sides, math.prod(sides) == 1
        # Along a side of one output, only what the window touches is taken.
        self.dilation = [1 if n == 1 else d for n, d in zip(sides, window.dilation, strict=True)]
        self._offsets = [
            np.arange(k) * d if n == 1 else np.arange((n - 1) * s + (k - 1) * d + 1)
            for n, k, s, _, d in zip(sides, *window, strict=True)
        ]
        counts = (-(-length // n) for length, n in zip(outputs.shape[2:], sides, strict=True))
        self._grid = Grid([*outputs.shape[:2], *counts], outputs.dims, outputs.count)

    def of_inputs(self, table: Tensor, fill: Tensor) -> Tensor:
        """(tiles, C, *span), with the channels last in memory. `fill` is one more row."""
        if not self._is_padded:  # what lies outside then only reaches outputs that are dropped
            return _take(table, self._real_sources)
        return _take(torch.cat([table, fill]), self._sources)

    def to_outputs(self, maps: Tensor) -> Tensor:
        table = _rows(maps)
        return table if self.is_single else table.index_select(0, self._places)

    def of_outputs(self, table: Tensor, fill: Tensor) -> Tensor:
        """For a transposed window, as is `to_inputs`."""
        if self.is_single:
            return table.reshape(*table.shape, *self.sides)
        return _take(torch.cat([table, fill]), self._targets)

    def to_inputs(self, maps: Tensor) -> Tensor:
        """Where tiles overlap, they are added."""
        table = maps.new_zeros(self._inputs.total + 1, maps.shape[1])
        return table.index_add_(0, self._sources.flatten(), _rows(maps))[:-1]

    @cached_property
    def _is_padded(self) -> bool:
        inputs, outputs = (x.by_image(*x.shape[2:]).T for x in (self._inputs, self._outputs))
        ends = (outputs - 1) * self._window.stride + self._window.reach
        return any(self._window.padding) or (ends > inputs).any()

    @cached_property
    def _sources(self) -> Tensor:
        return self._index(self._source_parts(), self._inputs.total)

    @cached_property
    def _real_sources(self) -> Tensor:
        return self._index(self._source_parts(), self._inputs.total - 1)

    @cached_property
    def _targets(self) -> Tensor:
        return self._index(self._target_parts(), self._outputs.total)

    @cached_property
    def _places(self) -> Tensor:
        """The inverse of `_targets`."""
        total, parts = self._outputs.total, self._target_parts()
        where = self._device if total > _SENT_WHOLE else torch.device("cpu")
        targets = _joined(parts, total, where).flatten()
        places = targets.new_empty(total + 1)
        places = places.scatter_(0, targets, torch.arange(len(targets), device=where))[:-1]
        return places if where == self._device else send(places.numpy(), self._device)

    def _source_parts(self) -> list[Array]:
        steps = np.multiply(self.sides, self._window.stride)
        offsets = map(np.subtract, self._offsets, self._window.padding)
        return self._parts(self._inputs, steps.tolist(), list(offsets))

    def _target_parts(self) -> list[Array]:
        return self._parts(self._outputs, self.sides, [np.arange(n) for n in self.sides])

    def _parts(self, grid: Grid, steps: Sequence[int], offsets: Sequence[Array]) -> list[Array]:
        """For each dimension (tiles, offsets), whose sum is a row of the grid or past its end."""
        spatial = range(2, len(grid.shape))
        firsts, images = grid.walk(self._grid, steps=dict.fromkeys(spatial, 0)).rows()
        parts = []
        for dim, step, offset in zip(spatial, steps, offsets, strict=True):
            corners, _ = self._grid.laid_out(np.zeros(grid.count, int), {dim: step}).rows()
            at, length = corners[:, None] + offset, grid.by_image(grid.shape[dim])[0, images, None]
            rows = at * grid.stride(dim)[images, None]
            parts.append(np.where((at >= 0) & (at < length), rows, grid.total))
        parts[0] += firsts[:, None]
        spare = 0 if self.is_single else _rounded_count(len(firsts), self._device) - len(firsts)
        return [np.concatenate([x, np.full((spare, x.shape[1]), grid.total)]) for x in parts]

    def _index(self, parts: Sequence[Array], last: int) -> Tensor:
        if len(parts[0]) * math.prod(part.shape[1] for part in parts) > _SENT_WHOLE:
            return _joined(parts, last, self._device)
        return send(_joined(parts, last, torch.device("cpu")).numpy(), self._device)


def _joined(parts: Sequence[Array], last: int, device: torch.device) -> Tensor:
    sent = send(np.concatenate(parts, axis=1), device).split([x.shape[1] for x in parts], 1)
    shapes = np.eye(len(parts), dtype=int) * -2 + 1
    axes = (x.reshape(len(x), *shape) for x, shape in zip(sent, shapes.tolist(), strict=True))
    return reduce(add, axes).clamp_max_(last)


def _rounded_count(count: int, device: torch.device) -> int:
    if device.type == "cpu":
        return count
    step = max((1 << (count - 1).bit_length()) // (2 * _COUNTS_IN_AN_OCTAVE), 1)
    return -(-count // step) * step


def _take(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.flatten()).unflatten(0, rows.shape).movedim(-1, 1)


def _rows(maps: Tensor) -> Tensor:
    return maps.movedim(1, -1).flatten(0, -2).contiguous()
