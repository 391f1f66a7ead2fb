"""Each channel's mean and standard deviation over the real pixels of many images."""

from typing import NamedTuple

import numpy as np

from vistx.records.sample import Sample

_OVERSHOOT = 0.5  # of noise and sharp kernels, past 0..1


class Moments(NamedTuple):
    pixels: int
    mean: np.ndarray
    variance: np.ndarray
    low: float
    high: float

    @classmethod
    def of(cls, sample: Sample) -> "Moments | None":
        """Un-normalised, with 8 and 16 bits scaled to 0..1. Of a clip, the middle frame."""
        values, is_real = sample.values(), sample.is_real()
        rows = values.reshape(len(values), -1)
        rows = rows if is_real is None or is_real.all() else rows[:, is_real.ravel()]
        if not rows.size:
            return None
        with np.errstate(invalid="ignore"):
            found = [(x.mean(dtype=float), x.var(dtype=float), x.min(), x.max()) for x in rows]
        mean, variance, *ends = np.array(found, float).T
        shift, scale = (x if len(x) == len(mean) else x.mean() for x in sample.statistics)
        if not sample.is_float:
            shift, scale = 0, 1 / np.iinfo(rows.dtype).max if rows.dtype.kind == "u" else 1
        low, high = (shift + scale * each for each in ends)
        return cls(rows.shape[1], shift + scale * mean, scale**2 * variance, low.min(), high.max())

    def joined(self, other: "Moments") -> "Moments":
        """Grey counts for each channel of colour, as it does once it is converted."""
        pixels, gap = self.pixels + other.pixels, other.mean - self.mean
        share = other.pixels / pixels
        variance = (1 - share) * self.variance + share * (other.variance + (1 - share) * gap**2)
        ends = min(self.low, other.low), max(self.high, other.high)
        return Moments(pixels, self.mean + share * gap, variance, *ends)

    @property
    def white(self) -> int:
        """Floats and wide integers carry no range, so the values of a whole set tell it."""
        return 255 if 8 < self.high <= 255 * (1 + _OVERSHOOT) else 1

    @property
    def is_in_range(self) -> bool:
        return self.low >= -_OVERSHOOT * self.white and self.high <= (1 + _OVERSHOOT) * self.white

    @property
    def unit_mean(self) -> tuple[float, ...]:
        return tuple((self.mean / self.white).tolist())

    @property
    def unit_std(self) -> tuple[float, ...]:
        return tuple((np.sqrt(self.variance) / self.white).tolist())
