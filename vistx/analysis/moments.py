"""Measure each channel's mean and variance over the real pixels of many images."""

from typing import NamedTuple

import numpy as np

from vistx.records.layout import MAX_UNIT_VALUE
from vistx.records.sample import Sample

# Noise and sharp kernels take values past black and white, by up to this share of the range.
_OVERSHOOT = 0.5


class Moments(NamedTuple):
    """The statistics of some pixels, which can be joined with those of others.

    Attributes:
        pixels: The number of pixels.
        mean: The mean of each channel.
        variance: The variance of each channel.
        low: The least value in any channel.
        high: The greatest value in any channel.
    """

    pixels: int
    mean: np.ndarray
    variance: np.ndarray
    low: float
    high: float

    @classmethod
    def of(cls, sample: Sample) -> "Moments | None":
        """Measure an image, or a clip's middle frame. Return None if it is all padding.

        A Normalize is undone, and unsigned integers are scaled to 0..1.
        """
        values = sample.values()
        channels = values.reshape(len(values), -1)
        is_real = sample.is_real()
        if is_real is not None and not is_real.all():
            channels = channels[:, is_real.ravel()]
        if not channels.size:
            return None

        figures = []
        with np.errstate(invalid="ignore"):  # infinite values give NaN, which the caller reports
            for channel in channels:
                mean = channel.mean(dtype=float)
                figures.append((mean, channel.var(dtype=float), channel.min(), channel.max()))
        means, variances, lows, highs = np.array(figures, float).T

        shift, scale = _to_unit_range(sample, channels)
        return cls(
            pixels=channels.shape[1],
            mean=shift + scale * means,
            variance=scale**2 * variances,
            low=(shift + scale * lows).min(),
            high=(shift + scale * highs).max(),
        )

    def joined(self, other: "Moments") -> "Moments":
        """Return the statistics of both sets of pixels. Grey counts for each channel of colour."""
        pixels = self.pixels + other.pixels
        share = other.pixels / pixels
        gap = other.mean - self.mean
        variance = (1 - share) * self.variance + share * (other.variance + (1 - share) * gap**2)
        return Moments(
            pixels=pixels,
            mean=self.mean + share * gap,
            variance=variance,
            low=min(self.low, other.low),
            high=max(self.high, other.high),
        )

    @property
    def white(self) -> int:
        """The value of white, 1 or 255. Floats carry no range, so only their values tell it."""
        return 255 if MAX_UNIT_VALUE < self.high <= 255 * (1 + _OVERSHOOT) else 1

    @property
    def is_in_range(self) -> bool:
        """Whether the values lie between black and white, or not far beyond."""
        return self.low >= -_OVERSHOOT * self.white and self.high <= (1 + _OVERSHOOT) * self.white

    @property
    def unit_mean(self) -> tuple[float, ...]:
        """The mean of each channel, on the scale of 0..1."""
        return tuple((self.mean / self.white).tolist())

    @property
    def unit_std(self) -> tuple[float, ...]:
        """The standard deviation of each channel, on the scale of 0..1."""
        return tuple((np.sqrt(self.variance) / self.white).tolist())


def _to_unit_range(
    sample: Sample, channels: np.ndarray
) -> tuple[np.ndarray | float, np.ndarray | float]:
    """Return the shift and the scale that undo a Normalize, or take unsigned integers to 0..1."""
    if not sample.is_float:
        is_unsigned = channels.dtype.kind == "u"
        return 0, 1 / np.iinfo(channels.dtype).max if is_unsigned else 1
    # A later step may have changed the number of channels.
    shift, scale = (x if len(x) == len(channels) else x.mean() for x in sample.statistics)
    return shift, scale
