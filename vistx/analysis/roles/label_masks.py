"""Tell a label mask from a photo, a matte or a drawing by its pixels."""

import numpy as np
from torchvision.tv_tensors import Mask

from vistx.data.outputs import names
from vistx.data.outputs.arrays import MAX_MASK_CLASSES
from vistx.images.label_masks import distinct_values
from vistx.records.sample import Sample

JPEG_NOISE = 48
"""JPEG compression takes hardly any pixel of a flat area further from its value, out of 255."""
MIN_FLAT_SHARE = 0.5
"""At least this share of a label mask's pixels equal their neighbour. In a photo, fewer do."""

# A picture under a key such as "mask" may have this many classes. A grey photo has more values.
_MAX_NAMED_CLASSES = 199
# Fewer values than this are classes, wherever in the picture they lie.
_MIN_SOFT_VALUES = 12

# In a label mask that was saved as a JPEG, each class is a peak of the histogram. There are at most
# this many peaks, each holds more than this share of the pixels, and together they hold this share.
_MAX_JPEG_PEAKS = 24
_MIN_JPEG_PEAK = 0.004
_FLAT_JPEG_SHARE = 0.7
# In a matte, at least this share of the pixels that are off the peaks are far from every peak.
_MATTE_SHARE = 0.15

# A drawing's paper is at least this bright, out of 255. Darker greys are class ids.
_PAPER = 230
# Pixels darker than this are ink, and a drawing has less than this share of them.
_INK = 128
_MAX_INK_SHARE = 0.3
# Ink that reaches this many pixels to each side is an area, and not a line. Less than this share of
# a drawing's ink lies in areas.
_STROKE = 3
_MAX_THICK_SHARE = 0.2

# These weights pack the 8-bit channels of a colour into one number.
_CHANNEL_WEIGHTS = (65536.0, 256.0, 1.0)


def is_label_mask(name: str, picture: Sample) -> bool:
    """Return whether a picture, as it was read, holds classes.

    Soft mattes, depth maps and photos have too many values, or are nowhere flat.
    """
    if not set(picture.axes) <= set("CHW"):
        return False
    if isinstance(picture.image, Mask) and not picture.is_float:
        return True
    channels = picture.values()
    if flat_share(channels[0]) < MIN_FLAT_SHARE:
        return False
    plane = class_plane(channels)
    values = distinct_values(plane)
    if not np.isfinite(values).all() or (values % 1).any():
        return False
    if is_jpeg(picture) and len(jpeg_levels(channels[0])):
        return True
    max_classes = _MAX_NAMED_CLASSES if names.MAYBE_MASKS.search(name) else MAX_MASK_CLASSES
    return len(values) <= max_classes and not _is_soft(plane, values)


def flat_share(plane: np.ndarray) -> float:
    """Return the share of the pixels that equal their left neighbour, in every third row."""
    rows = plane[::3]
    if rows.shape[1] <= 1:
        return 1.0
    return float((rows[:, 1:] == rows[:, :-1]).mean())


def class_plane(channels: np.ndarray) -> np.ndarray:
    """Turn (C, H, W) into (H, W), with one number for each class, colour or instance."""
    is_grey = len(channels) == 3 and (channels[1:] == channels[0]).all()
    if len(channels) == 1 or is_grey:
        if channels.dtype == bool:
            return channels[0].astype(np.uint8)
        return channels[0]
    if is_binary(channels[:, ::4, ::4]):  # one plane for each class or instance
        return np.where(channels.any(0), channels.argmax(0) + 1, 0)
    return np.tensordot(_CHANNEL_WEIGHTS[: len(channels)], channels[:3], 1)


def is_binary(values: np.ndarray) -> bool:
    """Return whether every value is 0 or 1."""
    return values.dtype == bool or bool(((values == 0) | (values == 1)).all())


def is_jpeg(picture: Sample) -> bool:
    """Return whether the picture was read from a JPEG file, by the file's name."""
    return bool(picture.files) and picture.files[0].lower().endswith((".jpg", ".jpeg"))


def jpeg_levels(plane: np.ndarray) -> np.ndarray:
    """Return the grey level of each class in a JPEG, or an empty array if it is no label mask."""
    no_levels = np.zeros(0, int)
    counts = np.bincount(plane.astype(np.uint8).ravel(), minlength=256)
    padded = np.pad(counts, 1)
    is_peak = counts >= np.maximum(padded[:-2], padded[2:])
    peaks = np.flatnonzero(is_peak & (counts > _MIN_JPEG_PEAK * plane.size))
    if len(peaks) > _MAX_JPEG_PEAKS or counts[peaks].sum() < _FLAT_JPEG_SHARE * plane.size:
        return no_levels

    peaks = np.union1d(peaks, [0, 255])
    distances = np.abs(np.arange(256)[:, None] - peaks).min(1)
    if counts[distances > JPEG_NOISE].sum() >= _MATTE_SHARE * counts[distances > 0].sum():
        return no_levels
    levels: list[int] = []
    for peak in peaks[np.argsort(-counts[peaks])]:  # the noise has peaks too
        if all(abs(peak - level) > JPEG_NOISE / 2 for level in levels):
            levels.append(peak)
    return np.sort(levels)


def _is_soft(plane: np.ndarray, values: np.ndarray) -> bool:
    """Return whether most values only occur in the gradients between areas, as in a matte."""
    if len(values) < _MIN_SOFT_VALUES:
        return False
    steps = np.abs(np.diff(plane[::4].astype(float), axis=1))
    if steps.any() and np.median(steps[steps > 0]) <= np.median(np.diff(values)):
        return True
    inner = plane[1:-1, 1:-1]
    is_inside = (inner == plane[:-2, :-2]) & (inner == plane[2:, 2:])
    is_inside &= (inner == plane[:-2, 2:]) & (inner == plane[2:, :-2])
    return len(np.unique(inner[is_inside])) < len(values) / 2


def is_line_drawing(picture: Sample) -> bool:
    """Return whether a picture is thin dark lines on white. A label mask's background is dark."""
    plane = picture.values()[0]
    if plane.dtype != np.uint8 or getattr(picture.image, "mode", "") == "P":
        return False
    is_ink = plane < _INK
    if not 0 < is_ink.mean() < _MAX_INK_SHARE or np.median(plane[::4, ::4]) < _PAPER:
        return False
    reach = 2 * _STROKE
    is_thick = is_ink[reach:, reach:] & is_ink[:-reach, :-reach]
    is_thick &= is_ink[reach:, :-reach] & is_ink[:-reach, reach:]
    return bool(is_thick.sum() < _MAX_THICK_SHARE * is_ink.sum())
