"""Which old positions each new one is made of, and in what shares, as torch's kernels have it.

Arguments are columns with a row for each new position. Results are (new positions, taps).
"""

from typing import NamedTuple

import numpy as np

from vistx.ragged.packing.grids import Array

MODES = "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic"


class Scale(NamedTuple):
    at: Array
    inputs: Array
    outputs: Array
    factor: float | None  # if it was given in place of a size
    is_double: bool

    def is_settled(self, mode: str) -> bool:
        """Whether the result is the same whichever kernel the size and memory format choose."""
        # Some take a short cut for sides that stay or double, whatever the factor.
        for ratio in (1, 2) if mode == "nearest" else (1,):
            if self.factor not in (None, ratio) and (self.outputs == ratio * self.inputs).any():
                return False
        if "nearest" not in mode:
            return True
        # Some work in single precision even for doubles, and some round half a pixel sooner.
        others = [self._replace(is_double=False).nearest(mode)]
        if mode == "nearest-exact":
            others.append(
                self._whole(self._real(self._step * (self.at + 0.5) - 0.5) + np.float64(0.5))
            )
        return all(np.array_equal(self.nearest(mode), other) for other in others)

    def nearest(self, mode: str) -> Array:
        return self._whole(self._step * self._real(self.at + 0.5 * (mode == "nearest-exact")))

    def sharp(self, mode: str, align_corners: bool) -> tuple[Array, Array]:
        """Without antialiasing: two or four taps, which stop at the edge."""
        if align_corners:
            step = self._real(self.inputs - 1) / self._real(np.maximum(self.outputs - 1, 1))
            source = step * self._real(self.at)
        else:
            source = self._step * self._real(self.at + 0.5) - 0.5
        offsets = np.arange(-1, 3) if mode == "bicubic" else np.arange(2)
        positions = np.floor(source).astype(np.int64) + offsets
        return positions.clip(0, self.inputs - 1), _weights(mode, source - positions, -0.75)

    def smooth(self, mode: str) -> tuple[Array, Array]:
        """With antialiasing: the filter widens as the side shrinks, and is cut off at the edge."""
        width = np.maximum(self._step, 1)
        centre = self._step * self._real(self.at + 0.5)
        support = width * (2 if mode == "bicubic" else 1)
        first = (centre - support + 0.5).astype(np.int64).clip(min=0)
        positions, is_inside = _spans(first, np.minimum(centre + support + 0.5, self.inputs))
        weights = _weights(mode, (positions - centre + 0.5) / width, -0.5) * is_inside
        return positions, weights / weights.sum(axis=1, keepdims=True)

    @property
    def _step(self) -> Array:
        if self.factor:
            return self._real(np.full(self.at.shape, 1 / self.factor))
        return self._real(self.inputs) / self._real(self.outputs)

    def _whole(self, source: Array) -> Array:
        return np.minimum(source.astype(np.float32).astype(np.int64), self.inputs - 1)

    def _real(self, values: Array) -> Array:
        return values.astype(np.float64 if self.is_double else np.float32)


def bins(at: Array, inputs: Array, outputs: Array) -> tuple[Array, Array]:
    """Of adaptive pooling."""
    positions, is_inside = _spans(at * inputs // outputs, -(-(at + 1) * inputs // outputs))
    return positions, is_inside / is_inside.sum(axis=1, keepdims=True)


def _spans(first: Array, end: Array) -> tuple[Array, Array]:
    """A short span repeats its last position, and says so."""
    end = end.astype(np.int64)
    positions = first + np.arange((end - first).max())
    return np.minimum(positions, end - 1), positions < end


def _weights(mode: str, distance: Array, a: float) -> Array:
    """A triangle, or Keys' cubic with the parameter `a`."""
    d = abs(distance)
    if mode != "bicubic":
        return (1 - d).clip(min=0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return np.where(d < 1, near, far * (d < 2))
