"""The check for a result whose values are on no usual scale, whatever steps made it."""

import math
from collections.abc import Iterator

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
_SCALE_ONCE = "Scale once: ToTensor and ToDtype(scale=True) already divide by 255."


def returned_range(traced: TracedImage) -> Iterator[Mistake]:
    result = traced.result
    if not (result and result.is_float):
        return
    some = real_values(result, stride=max(1, min(result.size) // 16))
    if _NARROW <= np.ptp(some, axis=1).max() <= 255 or not np.isfinite(some).all():
        return
    mistake = _rescaled(traced, result) or _faint(traced, result)
    if mistake:
        yield mistake


def _contrast(sample: Sample) -> float:
    """Return the range of its widest channel, which subtracting a mean leaves as it is."""
    return float(np.ptp(real_values(sample).astype(float), axis=1).max())


def _span(sample: Sample) -> str:
    values = real_values(sample)
    return f"{values.min():.4g} to {values.max():.4g}"


def _rescaled(traced: TracedImage, result: Sample) -> Mistake | None:
    """Follow the distance from black to white through the steps that change only the values."""
    gains: list[tuple[ImageRun, float]] = []
    for run in traced.image_runs:
        changes_content = isinstance(run.stage.effect, Spatial | Erase | Color)
        if run.before.size == run.after.size and not changes_content:
            before = _contrast(run.before)
            if not before:
                return None
            gains.append((run, _contrast(run.after) / before))
    if not gains:
        return None
    loaded = traced.image_runs[0].before
    black, white = black_and_white(loaded)
    distance = (white - black) * math.prod(gain for _, gain in gains)

    shrinking = [run for run, gain in gains if gain < 1 / _SCALING]
    if 0 < distance < _NARROW and shrinking and _keeps_levels(shrinking[-1]):
        run, how, fix = shrinking[-1], "as if divided by 255 twice", _SCALE_ONCE
    elif distance > _WIDE and _contrast(result) > 255 and loaded.values().dtype == np.uint8:
        run, _ = max(gains, key=lambda each: each[1])
        how = "as if values up to 255 were taken to lie from 0 to 1"
        fix = "Divide by 255 first."
    else:
        return None
    what = f"{capital(run.name)} makes {_span(run.after)} of {_span(run.before)}, {how}."
    return Mistake("value-range", run.position, what, fix)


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
    what = f"The result holds {_span(result)}, as if divided by 255 twice."
    return Mistake("value-range", max(dimming, default=0), what, _SCALE_ONCE, cause="faint")
