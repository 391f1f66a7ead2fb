"""The check for a result whose values are on no usual scale, whatever steps made it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vistx.checks.finding import Mistake
from vistx.checks.scales import black_and_white, real_values
from vistx.checks.traced import ImageRun, TracedImage
from vistx.data.sample import Sample
from vistx.errors import capital
from vistx.steps.effects import Color, Erase, Spatial

_NARROW = 0.025
"""From black to white. Dividing by 255 twice leaves 0.004, and 0.02 after a deviation of 0.2."""
_WIDE = 450
"""Unscaled 8-bit values span 255, and 510 after a deviation of 0.5 that is meant for 0..1."""
_SCALING = 50
"""A step that shrinks the contrast by more changes the scale, and is no change of brightness."""
_ONE_LEVEL = 1.01 / 255
_DARK = 16
"""Of 255. An image that is nowhere brighter may be faint by nature."""
_WHITES = (255, 1023, 4095, 16383, 65535)
"""Of 8, 10, 12, 14 and 16 bits."""
_EXACT = 2e-5
"""The relative error of a divisor that is measured on float32 values."""
_SUMMED = 1e-3
"""The error of a sum over a whole image in float32."""
_MULTIPLES = (1, 10, 100, 1000)
"""A density may be given in these parts, as in per cent."""
_SCALE_ONCE = "Scale once: ToTensor and ToDtype(scale=True) already divide by 255."


class _Scaling(NamedTuple):
    """A step that changes only the values, and by how much it divides their contrast."""

    run: ImageRun
    divisor: float


def returned_range(traced: TracedImage) -> Iterator[Mistake]:
    result = traced.result
    if not (result and result.is_float):
        return
    some = real_values(result, stride=max(1, min(result.size) // 16))
    if _NARROW <= np.ptp(some, axis=1).max() <= 255 or not np.isfinite(some).all():
        return
    scalings = _scalings(traced)
    if _is_density(traced, result, scalings):
        return
    mistake = _rescaled(traced, result, scalings) or _faint(traced, result)
    if mistake:
        yield mistake


def _contrast(sample: Sample) -> float:
    """Return the range of its widest channel, which subtracting a mean leaves as it is."""
    return float(np.ptp(real_values(sample).astype(float), axis=1).max())


def _span(sample: Sample) -> str:
    values = real_values(sample)
    return f"{values.min():.4g} to {values.max():.4g}"


def _scalings(traced: TracedImage) -> list[_Scaling]:
    """Return none if the image is flat at any of them, since no divisor shows then."""
    scalings = []
    for run in traced.image_runs:
        changes_content = isinstance(run.stage.effect, Spatial | Erase | Color)
        if run.before.size == run.after.size and not changes_content:
            before = _contrast(run.before)
            after = _contrast(run.after)
            if not (before and after):
                return []
            scalings.append(_Scaling(run, before / after))
    return scalings


def _totals(sample: Sample) -> np.ndarray:
    """Return the sum and the Euclidean norm of its values, in each channel and in all."""
    values = sample.values().reshape(sample.channels, -1).astype(float)
    sums = values.sum(1)
    norms = np.linalg.norm(values, axis=1)
    return np.array([*sums, sums.sum(), *norms, np.linalg.norm(norms)])


def _is_density(traced: TracedImage, result: Sample, scalings: list[_Scaling]) -> bool:
    """Return whether the image is divided by a total of its own, which leaves any value small."""
    if np.isclose(_totals(result), 1, atol=_SUMMED).any():
        return True
    shrinking = [each for each in scalings if each.divisor > _SCALING]
    if not shrinking:
        return False
    totals = np.hstack([_totals(run.before) for run in traced.image_runs])
    divisors = np.multiply(shrinking[-1].divisor, _MULTIPLES)
    return bool(np.isclose(totals[:, None], divisors, rtol=_SUMMED).any())


def _rescaled(traced: TracedImage, result: Sample, scalings: list[_Scaling]) -> Mistake | None:
    """Follow the distance from black to white through the steps that change only the values."""
    if not scalings:
        return None
    loaded = traced.image_runs[0].before
    shrinking = [each for each in scalings if each.divisor > _SCALING]
    black, white = black_and_white(loaded)
    if shrinking and white > 255:
        white = _sensor_white(shrinking[0].divisor) or white
    distance = (white - black) / math.prod(each.divisor for each in scalings)

    if distance < _NARROW and shrinking and _keeps_levels(shrinking[-1].run):
        run = shrinking[-1].run
        how, fix = _why_narrow(traced, shrinking, white)
    elif distance > _WIDE and _contrast(result) > 255 and loaded.values().dtype == np.uint8:
        run = min(scalings, key=lambda each: each.divisor).run
        how = "as if values up to 255 were taken to lie from 0 to 1"
        fix = "Divide by 255 first."
    else:
        return None
    what = f"{capital(run.name)} makes {_span(run.after)} of {_span(run.before)}, {how}."
    return Mistake("value-range", run.position, what, fix)


def _sensor_white(divisor: float) -> int | None:
    """Return the white of 10 to 14 bits in a 16-bit file, if the first division shows it."""
    for white in _WHITES[1:-1]:
        if np.isclose(divisor, [white, white + 1, 255 * white], rtol=_EXACT).any():
            return white
    return None


def _why_narrow(traced: TracedImage, shrinking: list[_Scaling], white: float) -> tuple[str, str]:
    """Return what the divisions amount to, and the fix."""
    if is_taken_for_16_bits(traced):
        how = "as if the image had 16 bits, though it was read with 8"
        fix = "Read a 16-bit file with cv2.IMREAD_UNCHANGED, or divide an 8-bit one by 255."
        return how, fix
    total = math.prod(each.divisor for each in shrinking)
    if math.isclose(total, 255 * 255, rel_tol=0.001):
        return "as if divided by 255 twice", _SCALE_ONCE
    divisors = " and then by ".join(f"{each.divisor:,.6g}" for each in shrinking)
    how = f"so that the image is divided by {divisors}"
    if white == 255:
        return how, _SCALE_ONCE
    return how, "Divide once, by the value that stands for white."


def is_taken_for_16_bits(traced: TracedImage) -> bool:
    """Return whether an image that was read with 8 bits is divided by the white of 16."""
    if traced.image_runs[0].before.values().dtype != np.uint8:
        return False
    return any(math.isclose(x.divisor, 65535, rel_tol=_EXACT) for x in _scalings(traced))


def _keeps_levels(run: ImageRun) -> bool:
    """Return whether the picture is still there, which it is not if an object was blanked out."""
    before = len(np.unique(real_values(run.before)))
    after = len(np.unique(real_values(run.after)))
    return after >= min(before, 64) / 2


def _faint(traced: TracedImage, result: Sample) -> Mistake | None:
    """Return a candidate. It counts if nearly all results are so, since one crop may be dark."""

    def is_faint(sample: Sample) -> bool:
        values = real_values(sample)
        return bool(values.min() >= 0 and 0 < values.max() <= _ONE_LEVEL)

    loaded = traced.trace.input.sample
    if not (loaded and is_faint(result)):
        return None
    if not loaded.is_float and (loaded.values().dtype != np.uint8 or loaded.values().max() < _DARK):
        return None  # depth-clipped speaks for the deeper ones
    dimming = [run.position for run in traced.image_runs if not is_faint(run.before)]
    what = f"The result holds {_span(result)}, which is at most one grey level of 255."
    return Mistake("value-range", max(dimming, default=0), what, _SCALE_ONCE, cause="faint")
