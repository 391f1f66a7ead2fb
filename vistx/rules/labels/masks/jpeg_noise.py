"""Find the noise of a JPEG label mask in what the steps make of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional as F

from vistx.analysis.roles.label_masks import JPEG_NOISE
from vistx.rules.labels.masks.state import MaskState
from vistx.rules.scales import white_of_floats

_HARMLESS = 0.02
"""The share of the foreground that a threshold may misread."""
_FEW_VALUES = 4
"""A mask with no more values, or with this many times fewer than its file, is rid of the noise."""
_FULL_CONTRAST = 0.9
"""As a share of white. A mask that spans less was cropped to the noise within one class."""
_REACH = 3
"""In pixels, how far a resize spreads the noise."""


@dataclass(frozen=True, eq=False)
class StrayValues:
    """The noise is returned as it is, as if each of its greys were a class."""


@dataclass(frozen=True, eq=False)
class Misread:
    """A threshold lies within the noise.

    Attributes:
        result: The mask after it.
        share: The pixels that it misreads, as a share of the foreground.
    """

    result: MaskState
    share: float


JpegNoise = StrayValues | Misread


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
            return Misread(after, share) if share > _HARMLESS else None
    return None


def without_noise(mask: MaskState) -> np.ndarray:
    """Return a JPEG's classes, with -1 wherever a threshold may have taken noise for an object."""
    stored = mask.channels[0].astype(np.uint8)
    classes = _nearest_levels(mask)[stored]
    is_noise = torch.from_numpy(classes != stored)[None].float()
    is_near = F.max_pool2d(is_noise, 2 * _REACH + 1, stride=1, padding=_REACH)[0].numpy()
    return np.where(is_near, -1, classes)


def _nearest_levels(mask: MaskState) -> np.ndarray:
    """Return for each of a JPEG's 256 greys that of the class which it stands for."""
    distances = np.abs(np.arange(256)[:, None] - mask.jpeg_levels)
    return mask.jpeg_levels[distances.argmin(axis=1)]


def _misread_share(stored: MaskState, before: MaskState, after: MaskState) -> float:
    """Apply the threshold between two states to the file, so that no resize is held against it."""
    class_of_grey = _threshold_between(before, after)
    if class_of_grey is None:
        return 0
    level_of_grey = _nearest_levels(stored)
    is_noise = np.abs(np.arange(256) - level_of_grey) <= JPEG_NOISE
    is_misread = is_noise & (class_of_grey != class_of_grey[level_of_grey])
    counts = np.bincount(stored.channels[0].astype(np.uint8).ravel(), minlength=256)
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
    nearest = np.interp(np.arange(256), on_255, range(len(values))).round().astype(int)
    return classes[nearest]
