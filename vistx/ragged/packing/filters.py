"""Compute the positions and weights with which torch's kernels resize one side of an image.

`vistx.exact` uses them to resize images of different sizes in one call. Each new position is a
weighted sum of a few old positions, its *taps*. With P new positions in all images together,
arguments are (P, 1) and results are (P, taps). Here one image goes from 2 pixels to 4, and another
from 3 pixels to 2:

    >>> resize = ResizeFilter(
    ...     positions=np.array([[0], [1], [2], [3], [0], [1]]),
    ...     old_lengths=np.array([[2], [2], [2], [2], [3], [3]]),
    ...     new_lengths=np.array([[4], [4], [4], [4], [2], [2]]),
    ...     factor=None,
    ...     is_double=False,
    ... )
    >>> resize.nearest("nearest").ravel().tolist()
    [0, 0, 1, 1, 0, 1]
    >>> taps, weights = resize.interpolated("bilinear", align_corners=False)
    >>> taps.tolist()
    [[0, 0], [0, 1], [0, 1], [1, 1], [0, 1], [1, 2]]
    >>> weights[5].tolist()
    [0.25, 0.75]

So the second image's last pixel is a quarter of its old pixel 1 and three quarters of its pixel 2.

Pixel `i` covers the range from `i` to `i + 1`, so its centre is at `i + 0.5`. The casts between
single and double precision follow torch's kernels, because rounding decides which pixel is taken.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vistx.ragged.packing.grids import FloatArray, IntArray, ceil_divide

MODES = ("nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic")
"""The modes of `F.interpolate` that a ResizeFilter computes."""

# The parameter `a` of Keys' cubic filter, as torch sets it without and with antialiasing.
_CUBIC_A = -0.75
_ANTIALIASED_CUBIC_A = -0.5


class ResizeFilter(NamedTuple):
    """The filter of `F.interpolate` along one dimension, for all images at once.

    Attributes:
        positions: (P, 1). Each new position, counted within its own image.
        old_lengths: (P, 1). The side of that image before resizing.
        new_lengths: (P, 1). The side of that image after resizing.
        factor: The scale factor, if torch is to use it in place of the ratio of the sides.
        is_double: Whether the images are float64, so that torch computes positions in float64.
    """

    positions: IntArray
    old_lengths: IntArray
    new_lengths: IntArray
    factor: float | None
    is_double: bool

    def kernels_agree(self, mode: str) -> bool:
        """Return whether all of torch's kernels give the same result.

        Torch has several implementations, and chooses one by the size and the memory format. Where
        they differ, there is no one result to reproduce, and the caller resizes image by image.
        """
        # Some kernels take a short cut for an unchanged or doubled side, whatever the factor.
        short_cut_ratios = (1, 2) if mode == "nearest" else (1,)
        for ratio in short_cut_ratios:
            has_other_factor = self.factor not in (None, ratio)
            if has_other_factor and (self.new_lengths == ratio * self.old_lengths).any():
                return False
        if "nearest" not in mode:
            return True

        # Some kernels work in single precision even for doubles.
        expected = self.nearest(mode)
        in_single_precision = self._replace(is_double=False).nearest(mode)
        if not np.array_equal(expected, in_single_precision):
            return False
        if mode != "nearest-exact":
            return True

        # Some kernels compute `floor(float32(x - 0.5) + 0.5)`, with only the sum in float64.
        rounded_early = self._as_float(self._step * (self.positions + 0.5) - 0.5)
        return np.array_equal(expected, self._pixel_at(rounded_early + np.float64(0.5)))

    def nearest(self, mode: str) -> IntArray:
        """Return the one tap of each new position, for "nearest" or "nearest-exact"."""
        offset = 0.5 if mode == "nearest-exact" else 0.0
        return self._pixel_at(self._step * self._as_float(self.positions + offset))

    def interpolated(self, mode: str, *, align_corners: bool) -> tuple[IntArray, FloatArray]:
        """Return the taps and weights without antialiasing: two taps, or four for "bicubic".

        A tap outside the image reads the pixel at the edge.
        """
        if align_corners:
            old_span = self._as_float(self.old_lengths - 1)
            new_span = self._as_float(np.maximum(self.new_lengths - 1, 1))
            source = old_span / new_span * self._as_float(self.positions)
        else:
            source = self._step * self._as_float(self.positions + 0.5) - 0.5
        offsets = np.arange(-1, 3) if mode == "bicubic" else np.arange(2)
        taps = np.floor(source).astype(np.int64) + offsets
        weights = _filter_weights(mode, source - taps, _CUBIC_A)
        return taps.clip(0, self.old_lengths - 1), weights

    def antialiased(self, mode: str) -> tuple[IntArray, FloatArray]:
        """Return the taps and weights with antialiasing, which widens the filter as a side shrinks.

        The filter is cut off at the image's edge, and the remaining weights are scaled to sum to 1.
        """
        widening = np.maximum(self._step, 1)
        radius = widening * (2 if mode == "bicubic" else 1)
        centre = self._step * self._as_float(self.positions + 0.5)
        starts = (centre - radius + 0.5).astype(np.int64).clip(min=0)
        ends = np.minimum(centre + radius + 0.5, self.old_lengths).astype(np.int64)
        taps, is_real = _taps_between(starts, ends)

        distances = (taps - centre + 0.5) / widening
        weights = _filter_weights(mode, distances, _ANTIALIASED_CUBIC_A) * is_real
        return taps, weights / weights.sum(axis=1, keepdims=True)

    @property
    def _step(self) -> FloatArray:
        """Return the width of a new pixel, in old pixels."""
        if self.factor:
            return self._as_float(np.full(self.positions.shape, 1 / self.factor))
        return self._as_float(self.old_lengths) / self._as_float(self.new_lengths)

    def _pixel_at(self, coordinates: FloatArray) -> IntArray:
        """Return the old pixel that covers each coordinate.

        Even a coordinate that was computed in float64 is cast to float32 first, as in torch.
        """
        pixels = coordinates.astype(np.float32).astype(np.int64)
        return np.minimum(pixels, self.old_lengths - 1)

    def _as_float(self, values: IntArray | FloatArray) -> FloatArray:
        return values.astype(np.float64 if self.is_double else np.float32)


def adaptive_bins(
    positions: IntArray, old_lengths: IntArray, new_lengths: IntArray
) -> tuple[IntArray, FloatArray]:
    """Return the taps of each bin of adaptive pooling, and the weights that average them.

    The arguments are columns, as those of ResizeFilter are.
    """
    starts = positions * old_lengths // new_lengths
    ends = ceil_divide((positions + 1) * old_lengths, new_lengths)
    taps, is_real = _taps_between(starts, ends)
    return taps, is_real / is_real.sum(axis=1, keepdims=True)


def _taps_between(starts: IntArray, ends: IntArray) -> tuple[IntArray, NDArray[np.bool_]]:
    """Return the positions from each start up to its end, and which of them are real.

    All rows have as many taps as the longest range. A shorter range repeats its last position.
    """
    taps = starts + np.arange((ends - starts).max())
    return np.minimum(taps, ends - 1), taps < ends


def _filter_weights(mode: str, distances: FloatArray, a: float) -> FloatArray:
    """Evaluate Keys' cubic filter with the parameter `a` for "bicubic", and else a triangle."""
    d = abs(distances)
    if mode != "bicubic":
        return (1 - d).clip(min=0)
    within_one = ((a + 2) * d - (a + 3)) * d * d + 1
    within_two = (((d - 5) * d + 8) * d - 4) * a
    return np.where(d < 1, within_one, within_two * (d < 2))
