"""Find out whether the noise of a label mask that is saved as a JPEG reaches the result.

JPEG compression turns a mask of 0 and 255 into greys such as 0, 3, 250 and 255 near its borders.
The two true values are its *levels*. `mask > 127` removes the noise, but `mask > 0` takes the 3 for
foreground, and a mask with no threshold at all has a class for each grey.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional as F

from vistx.analysis.roles.label_masks import JPEG_NOISE
from vistx.rules.labels.masks.state import MaskState
from vistx.rules.scales import white_of_floats

# A threshold may misread this share of the foreground without a finding.
_MAX_HARMLESS_SHARE = 0.02
# A mask is rid of the noise if it has at most this many values, or this many times fewer than its
# file.
_FEW_VALUES = 4
# A mask that spans less than this share of white was cropped to the noise within one class.
_FULL_CONTRAST = 0.9
# A resize spreads the noise by this many pixels.
_REACH = 3
# This is the number of greys in a JPEG.
_GREY_COUNT = 256


@dataclass(frozen=True, eq=False)
class StrayValues:
    """The noise is returned as it is, as if each of its greys were a class."""


@dataclass(frozen=True, eq=False)
class ThresholdInNoise:
    """A threshold lies within the noise.

    Attributes:
        result: The mask after it.
        share: The pixels that it misreads, as a share of the foreground.
    """

    result: MaskState
    share: float


JpegNoise = StrayValues | ThresholdInNoise


def jpeg_noise(states: Sequence[MaskState]) -> JpegNoise | None:
    """Return how the noise of a JPEG reaches the result, if it does."""
    stored = states[0]
    if not stored.is_compressed:
        return None
    if len(states[-1].values) > max(_FEW_VALUES, len(stored.values) / _FEW_VALUES):
        return StrayValues()
    for before, after in pairwise(states):
        if len(after.values) <= len(stored.jpeg_levels) < len(before.values):
            share = _misread_share(stored, before, after)
            return ThresholdInNoise(after, share) if share > _MAX_HARMLESS_SHARE else None
    return None


def without_noise(mask: MaskState) -> np.ndarray:
    """Return a JPEG's classes, with -1 wherever a threshold may have taken noise for an object."""
    stored = mask.channels[0].astype(np.uint8)
    classes = _nearest_levels(mask)[stored]
    is_noise = torch.from_numpy(classes != stored)[None].float()
    is_near = F.max_pool2d(is_noise, 2 * _REACH + 1, stride=1, padding=_REACH)[0].numpy()
    return np.where(is_near, -1, classes)


def _nearest_levels(mask: MaskState) -> np.ndarray:
    """Return for each of a JPEG's 256 greys the level that it stands for."""
    distances = np.abs(np.arange(_GREY_COUNT)[:, None] - mask.jpeg_levels)
    return mask.jpeg_levels[distances.argmin(axis=1)]


def _misread_share(stored: MaskState, before: MaskState, after: MaskState) -> float:
    """Return the pixels that a threshold misreads, as a share of the foreground.

    The threshold between the two states is applied to the stored file, so that the blur of a resize
    does not count as noise.
    """
    class_of_grey = _threshold_between(before, after)
    if class_of_grey is None:
        return 0
    level_of_grey = _nearest_levels(stored)
    is_noise = np.abs(np.arange(_GREY_COUNT) - level_of_grey) <= JPEG_NOISE
    is_misread = is_noise & (class_of_grey != class_of_grey[level_of_grey])
    counts = np.bincount(stored.channels[0].astype(np.uint8).ravel(), minlength=_GREY_COUNT)
    background = np.bincount(level_of_grey, counts).max()
    return float(counts[is_misread].sum() / max(counts.sum() - background, 1))


def _threshold_between(before: MaskState, after: MaskState) -> np.ndarray | None:
    """Return the class that a step gives each of the 256 greys, if it goes by the grey alone."""
    if before.size != after.size:
        return None
    greys = before.channels[0].ravel().astype(float)
    values, first_pixels, inverse = np.unique(greys, return_index=True, return_inverse=True)
    classes = after.plane.ravel()[first_pixels]
    if not np.array_equal(classes[inverse], after.plane.ravel()):
        return None
    if np.ptp(values) < _FULL_CONTRAST * white_of_floats(values):
        return None
    on_255 = (values - values[0]) / np.ptp(values) * 255
    nearest = np.interp(np.arange(_GREY_COUNT), on_255, range(len(values))).round().astype(int)
    return classes[nearest]
