"""By how much each step has divided an image's values, as measured on the values themselves."""

import math
from typing import NamedTuple

import numpy as np

from vistx.records.sample import Sample
from vistx.rules.scales import real_values
from vistx.rules.traced import ImageRun, TracedImage
from vistx.steps.effects import ColorEffect, EraseEffect, SpatialEffect

# A step that shrinks the contrast by more changes the scale, and is no change of brightness.
_MIN_DIVISOR = 50
# The relative error of a divisor that is measured on float32 values.
_DIVISOR_ERROR = 2e-5
# The error of a sum over a whole image in float32.
_SUM_ERROR = 1e-3
# A density may be given in these parts, as in per cent.
_DENSITY_UNITS = (1, 10, 100, 1000)
# Of 10, 12 and 14 bits.
_SENSOR_WHITES = (1023, 4095, 16383)
# An image that keeps half of this many levels is still a picture.
_ENOUGH_LEVELS = 64


class Scaling(NamedTuple):
    """A step that changes only the values, and by how much it divides their contrast."""

    run: ImageRun
    divisor: float

    @property
    def is_shrinking(self) -> bool:
        return self.divisor > _MIN_DIVISOR

    @property
    def keeps_levels(self) -> bool:
        """Whether the picture is still there, which it is not if an object was blanked out."""
        before = len(np.unique(real_values(self.run.before)))
        after = len(np.unique(real_values(self.run.after)))
        return after >= min(before, _ENOUGH_LEVELS) / 2

    @property
    def sensor_white(self) -> int | None:
        """The white of 10 to 14 bits in a 16-bit file, if this division shows it."""
        for white in _SENSOR_WHITES:
            if np.isclose(self.divisor, [white, white + 1, 255 * white], rtol=_DIVISOR_ERROR).any():
                return white
        return None


def contrast(sample: Sample) -> float:
    """Return the range of the widest channel, which subtracting a mean leaves as it is."""
    return float(np.ptp(real_values(sample).astype(float), axis=1).max())


def scalings_of(image: TracedImage) -> list[Scaling]:
    """Return the steps that change only values, or none if the image is flat at any of them."""
    scalings = []
    for run in image.image_runs:
        changes_content = isinstance(run.stage.effect, SpatialEffect | EraseEffect | ColorEffect)
        if changes_content or run.stage.joined or run.before.size != run.after.size:
            continue
        before = contrast(run.before)
        after = contrast(run.after)
        if not (before and after):
            return []
        scalings.append(Scaling(run, before / after))
    return scalings


def is_taken_for_16_bits(image: TracedImage) -> bool:
    """Return whether an image that was read with 8 bits is divided by the white of 16."""
    if image.image_runs[0].before.values().dtype != np.uint8:
        return False
    divisors = (scaling.divisor for scaling in image.shared(scalings_of))
    return any(math.isclose(divisor, 65535, rel_tol=_DIVISOR_ERROR) for divisor in divisors)


def is_density(image: TracedImage, result: Sample) -> bool:
    """Return whether the image is divided by a total of its own, which leaves any value small."""
    if np.isclose(_totals(result), 1, atol=_SUM_ERROR).any():
        return True
    shrinking = [scaling for scaling in image.shared(scalings_of) if scaling.is_shrinking]
    if not shrinking:
        return False
    totals = np.hstack([_totals(run.before) for run in image.image_runs])
    divisors = np.multiply(shrinking[-1].divisor, _DENSITY_UNITS)
    return bool(np.isclose(totals[:, None], divisors, rtol=_SUM_ERROR).any())


def _totals(sample: Sample) -> np.ndarray:
    """Return the sum and the Euclidean norm of the values, in each channel and in all."""
    values = sample.values().reshape(sample.channels, -1).astype(float)
    sums = values.sum(1)
    norms = np.linalg.norm(values, axis=1)
    return np.array([*sums, sums.sum(), *norms, np.linalg.norm(norms)])
