"""Quick measures of an image's values, and of what its normalisations have done to them."""

import numpy as np

from vistx.records.sample import Sample
from vistx.rules.scales import real_values
from vistx.rules.traced import ImageRun

# A grid of this many pixels a side tells an image's scale, at a cost that is the same for any size.
_GRID = 16

# Rounding may leave one grey level a little above 1 / 255.
ONE_LEVEL = 1.01 / 255
# An 8-bit image that is nowhere brighter than this may be faint by nature.
DARK = 16
# A normalisation centres the values if it shifts them by this share of the way from black to white.
# A smaller shift leaves black about where it was.
MIN_SHIFT = 0.05


def grid_values(sample: Sample) -> np.ndarray:
    """Return (C, N) values of real pixels on a coarse grid. Padding has rules of its own."""
    return real_values(sample, stride=max(1, min(sample.size) // _GRID))


def quantile(sample: Sample, share: float) -> float:
    """Return the value below which this share of the real pixels on a coarse grid lies."""
    values = np.sort(grid_values(sample), None)
    return values[int(share * (len(values) - 1))]


def format_range(values: np.ndarray) -> str:
    """Return a range for a message, such as "0 to 255"."""
    return f"{values.min():.4g} to {values.max():.4g}"


def subtracted_mean(run: ImageRun) -> float | None:
    """Return what the step subtracts on average, or None if it does not normalise."""
    if run.stage.joined:  # a blend shifts the values too
        return None
    if len(run.after.normalizations) <= len(run.before.normalizations):
        return None
    mean, _ = run.after.normalizations[-1]
    return sum(mean) / len(mean)


def is_centred(sample: Sample) -> bool:
    """Return whether the normalisations so far have put black below zero."""
    black = 0.0
    black_to_white = 1.0
    for means, stds in sample.normalizations:
        mean = sum(means) / len(means)
        std = sum(stds) / len(stds)
        black = (black - mean) / std
        black_to_white /= std
    return black / black_to_white < -MIN_SHIFT
