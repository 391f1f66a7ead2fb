"""Find an image of 0..255 beside one of 0..1, where both should be on one scale."""

from enum import Enum, auto
from itertools import combinations

import numpy as np
import PIL.Image

from vistx.records.item import inputs_of
from vistx.records.layout import MAX_UNIT_VALUE
from vistx.records.sample import Sample, channel_ranges
from vistx.rules.image.values.measures import is_centred
from vistx.rules.traced import TracedImage

# Images are compared on a grid of this many pixels a side, whatever their sizes.
_GRID = 16
# Noise and sharp kernels overshoot a scale by less than this share of it.
_OVERSHOOT = 0.5
# Two grey images show the same picture if they correlate this well. An image and its restored
# version do, but a matte or a saliency map does not.
_MIN_CORRELATION = 0.8


class _ValueScale(Enum):
    """The two scales that an 8-bit image is usually on."""

    UNIT = auto()  # 0..1
    BYTES = auto()  # 0..255


def scaled_partner(image: TracedImage) -> str | None:
    """Return the path of an output of 0..1, if this one is of 0..255 and may be paired with it."""
    outputs = image.notes.outputs
    if len(outputs) < 2 or not _is_uncentred_8_bit_picture(image, image.path):
        return None
    assert image.result
    own = _on_grid(image.result)
    if _scale_of(own) is not _ValueScale.BYTES:
        return None
    main, *others = outputs
    # The main image may be paired with any other, and the others only with the main image.
    candidates = others if image.is_main else [main]
    for path in candidates:
        other = outputs[path].stages[-1].sample
        if not other or not _is_uncentred_8_bit_picture(image, path):
            continue
        if _are_unlike(own, _on_grid(other)):
            return path
    return None


def unlike_channels(image: TracedImage) -> tuple[range, range] | None:
    """Return (channels on 0..1, channels on 0..255), if the result stacks two such images."""
    result = image.result
    if not (result and result.stacked and result.is_float) or is_centred(result):
        return None
    inputs = [stage.sample for stage in inputs_of(tuple(image.trace.stages))]
    if sum(map(_has_8_bits, inputs)) < 2:
        return None
    values = _on_grid(result)
    for one, other in combinations(channel_ranges(result.stacked), 2):
        if not _are_unlike(values[one], values[other]):
            continue
        if _scale_of(values[one]) is _ValueScale.UNIT:
            return one, other
        return other, one
    return None


def _is_uncentred_8_bit_picture(image: TracedImage, path: str) -> bool:
    """Return whether an output was read with 8 bits, and has not been centred since."""
    trace = image.notes.outputs[path]
    output = trace.record.outputs.get(path)
    result = trace.stages[-1].sample
    if output is None or output.holds_measurements or result is None or 0 in result.shape:
        return False
    return _has_8_bits(trace.input.sample) and not is_centred(result)


def _has_8_bits(sample: Sample | None) -> bool:
    if sample is None:
        return False
    if isinstance(sample.image, PIL.Image.Image):
        return sample.image.mode in ("L", "RGB", "RGBA", "P")
    return bool(sample.values().dtype == np.uint8)


def _on_grid(sample: Sample) -> np.ndarray:
    """Return (C, N) values from the same places of any image."""
    height, width = sample.size
    rows = np.linspace(0, height - 1, _GRID).astype(int)
    columns = np.linspace(0, width - 1, _GRID).astype(int)
    values = sample.values()[:, rows[:, None], columns]
    return values.reshape(len(values), -1)


def _scale_of(values: np.ndarray) -> _ValueScale | None:
    low = float(values.min())
    high = float(values.max())
    if values.dtype.kind == "f" and low > -_OVERSHOOT and 0 < high < 1 + _OVERSHOOT:
        return _ValueScale.UNIT
    if low > -_OVERSHOOT * high and MAX_UNIT_VALUE < high < 255 * (1 + _OVERSHOOT):
        return _ValueScale.BYTES
    return None


def _are_unlike(one: np.ndarray, other: np.ndarray) -> bool:
    """Return whether two images' (C, N) values are on different scales, but should not be.

    Colour images should always share a scale. Grey ones should only if they show the same picture.
    """
    if len(one) != len(other) or {_scale_of(one), _scale_of(other)} != set(_ValueScale):
        return False
    if len(one) > 1:
        return True
    if not (np.ptp(one) and np.ptp(other)):
        return False
    return bool(np.corrcoef(one[0], other[0])[0, 1] >= _MIN_CORRELATION)
