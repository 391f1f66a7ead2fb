"""Tell a label mask from a photo, a matte or a drawing by its pixels."""

import numpy as np
from torchvision.tv_tensors import Mask

from vistx.data.outputs import names
from vistx.data.outputs.targets import MOST_CLASSES
from vistx.images.label_masks import distinct_values
from vistx.records.sample import Sample

JPEG_NOISE = 48
"""Of 255. Compression takes hardly a pixel of a flat area further from its value."""
_MOST_NAMED_CLASSES = 199  # under a name such as "mask"; a grey photo has more
_FEWEST_SOFT_VALUES = 12  # fewer are classes, wherever they lie
_MOST_JPEG_PEAKS = 24
_SMALLEST_JPEG_PEAK = 0.004  # of the pixels
_FLAT_JPEG_SHARE = 0.7  # of the pixels, which lie on a peak
_MATTE_SHARE = 0.15  # of the pixels off a peak, which in a matte are far from any
_PAPER = 230  # of 255; darker greys are class ids
_STROKE = 3  # pixels to each side; a line of a drawing is thinner


def is_label_mask(name: str, picture: Sample) -> bool:
    """Return whether a picture, as it was read, holds classes.

    Soft mattes, depth maps and photos have too many values, or are nowhere flat.
    """
    if not set(picture.axes) <= set("CHW"):
        return False
    if isinstance(picture.image, Mask) and not picture.is_float:
        return True
    channels = picture.values()
    if flat_share(channels[0]) < 0.5:
        return False
    plane = class_plane(channels)
    values = distinct_values(plane)
    if not np.isfinite(values).all() or (values % 1).any():
        return False
    if is_jpeg(picture) and len(jpeg_levels(channels[0])):
        return True
    most = _MOST_NAMED_CLASSES if names.MAYBE_MASKS.search(name) else MOST_CLASSES
    return len(values) <= most and not _is_soft(plane, values)


def flat_share(plane: np.ndarray) -> float:
    """Return the share of the pixels that equal their left neighbour."""
    rows = plane[::3]
    return float((rows[:, 1:] == rows[:, :-1]).mean()) if rows.shape[1] > 1 else 1.0


def class_plane(channels: np.ndarray) -> np.ndarray:
    """Turn (C, H, W) into (H, W), with one number for each class, colour or instance."""
    is_grey = len(channels) == 3 and (channels[1:] == channels[0]).all()
    if len(channels) == 1 or is_grey:
        return channels[0].astype(np.uint8) if channels.dtype == bool else channels[0]
    if is_binary(channels[:, ::4, ::4]):
        return np.where(channels.any(0), channels.argmax(0) + 1, 0)
    return np.tensordot([65536.0, 256.0, 1.0][: len(channels)], channels[:3], 1)


def is_binary(values: np.ndarray) -> bool:
    return values.dtype == bool or bool(((values == 0) | (values == 1)).all())


def is_jpeg(picture: Sample) -> bool:
    return bool(picture.files) and picture.files[0].lower().endswith((".jpg", ".jpeg"))


def jpeg_levels(plane: np.ndarray) -> np.ndarray:
    """Return the greys of a JPEG's classes if it has flat areas with hard edges, or else none."""
    none = np.zeros(0, int)
    counts = np.bincount(plane.astype(np.uint8).ravel(), minlength=256)
    beside = np.pad(counts, 1)
    is_peak = counts >= np.maximum(beside[:-2], beside[2:])
    peaks = np.flatnonzero(is_peak & (counts > _SMALLEST_JPEG_PEAK * plane.size))
    if len(peaks) > _MOST_JPEG_PEAKS or counts[peaks].sum() < _FLAT_JPEG_SHARE * plane.size:
        return none
    peaks = np.union1d(peaks, [0, 255])
    distances = np.abs(np.arange(256)[:, None] - peaks).min(1)
    if counts[distances > JPEG_NOISE].sum() >= _MATTE_SHARE * counts[distances > 0].sum():
        return none
    levels: list[int] = []
    for peak in peaks[np.argsort(-counts[peaks])]:  # the noise has peaks too
        if all(abs(peak - level) > JPEG_NOISE / 2 for level in levels):
            levels.append(peak)
    return np.sort(levels)


def _is_soft(plane: np.ndarray, values: np.ndarray) -> bool:
    """Return whether most of its values are only found on the way from one to another."""
    if len(values) < _FEWEST_SOFT_VALUES:
        return False
    steps = np.abs(np.diff(plane[::4].astype(float), axis=1))
    if steps.any() and np.median(steps[steps > 0]) <= np.median(np.diff(values)):
        return True
    inner = plane[1:-1, 1:-1]
    is_inside = (inner == plane[:-2, :-2]) & (inner == plane[2:, 2:])
    is_inside &= (inner == plane[:-2, 2:]) & (inner == plane[2:, :-2])
    return len(np.unique(inner[is_inside])) < len(values) / 2


def is_line_drawing(picture: Sample) -> bool:
    """Return whether it is thin dark lines on white. A label mask's background is dark."""
    plane = picture.values()[0]
    if plane.dtype != np.uint8 or getattr(picture.image, "mode", "") == "P":
        return False
    is_ink = plane < 128
    if not 0 < is_ink.mean() < 0.3 or np.median(plane[::4, ::4]) < _PAPER:
        return False
    reach = 2 * _STROKE
    is_thick = is_ink[reach:, reach:] & is_ink[:-reach, :-reach]
    is_thick &= is_ink[reach:, :-reach] & is_ink[:-reach, reach:]
    return bool(is_thick.sum() < 0.2 * is_ink.sum())
