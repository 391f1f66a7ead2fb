"""Compare a label mask with the edges in its image, which works even if no step was seen.

The borders between classes usually lie where the image's brightness changes steeply. If it changes
far more steeply along the borders of the mirrored mask, one of the two was probably flipped alone.
"""

import numpy as np

from vistx.analysis.pixels.likeness import shrunk_grey
from vistx.data.outputs.arrays import MAX_MASK_CLASSES
from vistx.records.sample import Sample
from vistx.records.schema import IGNORE
from vistx.records.source_map import Layer
from vistx.rules.labels.masks.state import MaskState

# The image is shrunk to this many pixels, which trades fine edges for speed.
_LONGER_SIDE = 96
# A smaller image, or a mask with no more border pixels than this, gives too noisy an average.
_MIN_SIDE = 32
_MIN_BORDER_PIXELS = 60
# The image must be this many times steeper along the mirrored borders. By chance it rarely is.
_FAR_STEEPER = 1.4


def mirror_advantage(image: Sample, mask: MaskState) -> float | None:
    """Return how many times better the mirrored mask fits the image's edges than the mask.

    The result is 0 unless it fits far better, and None if the mask has too few borders to tell.
    """
    size = image.size
    if mask.size != size or not 1 < len(mask.values) <= MAX_MASK_CLASSES or min(size) < _MIN_SIDE:
        return None
    grey = shrunk_grey(image, min(1, _LONGER_SIDE / max(size)))
    unmoved = Layer.of_matrix(size, size, np.eye(3))
    classes = unmoved.pull(mask.plane, size=grey.shape)
    if len(mask.values) > 2:
        classes[classes == IGNORE] = np.nan
    slopes = np.hypot(*np.gradient(grey))
    is_real = image.is_real()
    if is_real is not None:
        slopes[unmoved.pull(is_real, size=grey.shape) == 0] = np.nan

    own = _slope_at_borders(slopes, classes)
    if not np.isfinite(own):
        return None
    across = _slope_at_borders(slopes, classes[:, ::-1])
    down = _slope_at_borders(slopes, classes[::-1])
    mirrored = np.fmax(across, down)
    usual = max(own, np.nanmean(slopes))
    return float(mirrored / usual) if mirrored > _FAR_STEEPER * usual else 0.0


def _slope_at_borders(slopes: np.ndarray, classes: np.ndarray) -> float:
    """Return the image's mean slope where the class changes, or NaN if that is too rare."""
    is_border = np.hypot(*np.gradient(classes)) > 0
    at_borders = slopes[is_border & ~np.isnan(slopes)]
    return float(at_borders.mean()) if len(at_borders) > _MIN_BORDER_PIXELS else np.nan
