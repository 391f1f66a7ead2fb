"""Where each image's positions lie among the rows of a table. Found on the host, from sizes."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from vistx.ragged.packing.numbers import Side, same, values_of, varies

Array = NDArray[Any]
T = TypeVar("T")

_FEW = 8192  # up to here, an index costs less to send whole than to unroll on the device


def count_up(lengths: Array) -> Array:
    """0 to n - 1 for each length, one after another."""
    return np.arange(lengths.sum()) - starts_of(lengths).repeat(lengths)


def starts_of(lengths: Array) -> Array:
    return lengths.cumsum() - lengths


class Walk(NamedTuple):
    """An `as_strided` for each image: the rows that it visits, with the last axis quickest."""

    lengths: Array  # (axes, images)
    starts: Array  # (images,)
    strides: Array  # (axes, images)

    def rows(self, axes: int | None = None) -> tuple[Array, Array]:
        """The rows along the first so many axes, and the image that each belongs to."""
        rows, images = self.starts, np.arange(len(self.starts))
        for lengths, strides in zip(self.lengths[:axes], self.strides[:axes], strict=True):
            counts = lengths[images]
            images = images.repeat(counts)
            rows = rows.repeat(counts) + count_up(counts) * strides[images]
        return rows, images

    def runs(self) -> Array:
        """(3, runs): the first row, the step and the length of each stretch along the last axis."""
        last = max(np.flatnonzero(self.lengths.max(axis=1) > 1), default=0)
        firsts, images = self.rows(int(last))
        return np.stack([firsts, self.strides[last, images], self.lengths[last, images]])


def strides_of(lengths: Array) -> Array:
    """Of contiguous arrays with these lengths."""
    return lengths[::-1].cumprod(axis=0)[::-1] // lengths


class Grid:
    """A table's rows: image by image, and in an image through `dims`, with the last quickest."""

    def __init__(self, shape: Sequence[Side], dims: Iterable[int], count: int) -> None:
        self.shape, self.dims, self.count = tuple(shape), tuple(dims), count
        self.lengths = self.by_image(*(shape[dim] for dim in self.dims))
        self.counts: Array = self.lengths.prod(axis=0)
        self.total = int(self.counts.sum())

    def by_image(self, *numbers: Side) -> Array:
        """(numbers, images)"""
        rows = [values_of(n) if varies(n) else (n,) * self.count for n in numbers]
        return np.array(rows, dtype=np.int64).reshape(len(rows), self.count)

    def stride(self, dim: int) -> Array:
        """Zero for a dimension that it broadcasts along."""
        if dim not in self.dims or same(self.shape[dim], 1):
            return np.zeros(self.count, dtype=np.int64)
        return self.lengths[self.dims.index(dim) + 1 :].prod(axis=0)

    def walk(
        self,
        part: "Grid",
        starts: Mapping[int, Side] | None = None,
        steps: Mapping[int, int] | None = None,
    ) -> Walk:
        """Its rows at `start + step * position`, for each of the positions of `part`."""
        first = starts_of(self.counts)
        for dim, start in (starts or {}).items():
            first = first + self.stride(dim) * self.by_image(start)[0]
        strides = [self.stride(dim) * (steps or {}).get(dim, 1) for dim in part.dims]
        return Walk(part.lengths, first, np.array(strides).reshape(part.lengths.shape))

    def laid_out(self, starts: Array, strides: Mapping[int, Array | int]) -> Walk:
        """Where its positions go in another table, which has these strides by dimension."""
        rows = [np.broadcast_to(strides.get(dim, 0), self.count) for dim in self.dims]
        return Walk(self.lengths, starts, np.array(rows).reshape(self.lengths.shape))

    def resized(self, shape: Sequence[Side]) -> "Grid":
        return Grid(shape, varying_first(shape, self.dims), self.count)


def varying_first(shape: Sequence[Side], dims: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted(dict.fromkeys(dims), key=lambda dim: not varies(shape[dim])))


class Indices:
    """The index tensors of one batch. Each is made once, and nothing is read back from a device."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._kept: dict[Hashable, Any] = {}

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def of(self, walk: Walk, device: torch.device) -> torch.Tensor:
        key = device, *(part.tobytes() for part in walk)
        return self.kept(key, lambda: unroll([walk], device)[0])


def unroll(walks: Sequence[Walk], device: torch.device) -> Sequence[torch.Tensor]:
    """Each walk's rows, for one copy to the device."""
    totals = [int(walk.lengths.prod(axis=0).sum()) for walk in walks]
    if sum(totals) <= _FEW or not all(len(walk.lengths) for walk in walks):
        return send(np.concatenate([walk.rows()[0] for walk in walks]), device).split(totals)
    runs = np.concatenate([walk.runs() for walk in walks], axis=1)
    runs[0] -= runs[1] * starts_of(runs[2])  # so that one count serves all runs
    sent = send(runs.T, device)
    firsts, steps = sent[:, :2].repeat_interleave(sent[:, 2], 0, output_size=sum(totals)).unbind(1)
    return firsts.addcmul(steps, torch.arange(sum(totals), device=device)).split(totals)


def send(array: Array, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(array)).to(dtype=dtype)
    if device.type == "cuda":  # only from pinned memory does a copy not wait for the device
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
