"""Each channel's mean and standard deviation over the real pixels of many images."""

from typing import NamedTuple

import numpy as np

from vistx.data.sample import Sample


class Moments(NamedTuple):
    pixels: int
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, sample: Sample) -> "Moments | None":
        """Un-normalised, with whole numbers scaled to 0..1. Of a clip, the middle frame."""
        values, is_real = sample.values(), sample.is_real()
        rows = values.reshape(len(values), -1)
        rows = rows if is_real is None or is_real.all() else rows[:, is_real.ravel()]
        if not rows.size:
            return None
        mean, variance = np.array([(x.mean(dtype=float), x.var(dtype=float)) for x in rows]).T
        if rows.dtype.kind in "iu":
            white = np.iinfo(rows.dtype).max
            mean, variance = mean / white, variance / white**2
        elif sample.normalizations:
            shift, scale = (x if len(x) == len(mean) else x.mean() for x in sample.statistics)
            mean, variance = shift + scale * mean, scale**2 * variance
        return cls(rows.shape[1], mean, variance) if np.isfinite(variance).all() else None

    def joined(self, other: "Moments") -> "Moments":
        """Grey counts for each channel of colour, as it does once it is converted."""
        pixels, gap = self.pixels + other.pixels, other.mean - self.mean
        share = other.pixels / pixels
        variance = (1 - share) * self.variance + share * (other.variance + (1 - share) * gap**2)
        return Moments(pixels, self.mean + share * gap, variance)

    @property
    def white(self) -> int:
        """Floats carry no range, so those of a whole set tell it."""
        return 255 if 2 < self.mean.max() <= 255 else 1

    @property
    def unit_mean(self) -> tuple[float, ...]:
        return tuple((self.mean / self.white).tolist())

    @property
    def unit_std(self) -> tuple[float, ...]:
        return tuple((np.sqrt(self.variance) / self.white).tolist())
