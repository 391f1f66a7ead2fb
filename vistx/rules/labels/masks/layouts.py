"""Recognise the two layouts in which a label mask has another size than its image on purpose."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from vistx.analysis.pixels.matching import match_values
from vistx.records.sample import Sample
from vistx.records.stage import Stage
from vistx.rules.image.padding.seams import border_pixels
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.masks.history import MaskHistory
from vistx.rules.scales import on_unit_scale
from vistx.steps.effects import SpatialEffect
from vistx.transforms._sizes import Size

# The rounding of a resize may put an image's edge this many pixels outside its result.
_SLACK = 1.5
# Values within this share of white are the same, which allows for a change of type.
_SAME_VALUE = 0.005


def is_kept_whole(image: LabelledImage, history: MaskHistory) -> bool:
    """Return whether the mask stays as it was read, while all of the image is resized or padded.

    Any augmentation shows that the item is for training, where a loss needs one size.
    """
    start = image.start
    if not (start and image.result) or start.size == image.result.size:
        return False
    for mask in history:
        if mask.size != start.size or isinstance(mask.stage.effect, SpatialEffect):
            return False
    if any(_is_augmentation(run.stage) for run in image.traced.runs):
        return False
    corners = image.placement.input_corners()
    if corners is None or not image.placement.is_upright():
        return False
    beyond = np.maximum(-corners, corners - image.result.size[::-1])
    return bool(beyond.max() <= _SLACK)


def is_middle(image: LabelledImage, history: MaskHistory) -> bool:
    """Return whether the image has the mask's scale, and an even margin of context around it."""
    if not (image.start and image.result):
        return False
    extra_height, extra_width = np.subtract(image.result.size, history.last.size)
    if extra_height != extra_width or extra_height <= 0:
        return False
    images = [image.start, *(run.after for run in image.traced.image_runs)]
    masks = [mask.sample for mask in history]
    shared_sizes = {sample.size for sample in images} & {sample.size for sample in masks}
    if not shared_sizes:
        return False
    return _keeps_scale(images, shared_sizes) and _keeps_scale(masks, shared_sizes)


def _is_augmentation(stage: Stage) -> bool:
    chance = getattr(stage.step, "p", None)
    return stage.is_random or (isinstance(chance, float) and 0 < chance < 1)


def _keeps_scale(samples: Sequence[Sample], shared_sizes: set[Size]) -> bool:
    """Return whether there are only crops and pads since image and mask last had one size."""
    for after, before in pairwise(reversed(samples)):
        if after.size in shared_sizes:
            break
        if before.size != after.size and not _is_cut_or_extended(before, after):
            return False
    return True


def _is_cut_or_extended(before: Sample, after: Sample) -> bool:
    """Return whether a step crops, or pads evenly and continues the picture as a mirror does."""
    if not match_values(before, after, full_trace=False):
        return False
    added = np.subtract(after.size, before.size)
    if added.max() <= 0:
        return True
    if added.min() < 0 or before.channels != after.channels:
        return False
    top, left = added // 2
    height, width = before.size
    middle = on_unit_scale(after)[:, top : top + height, left : left + width]
    if not np.allclose(middle, on_unit_scale(before), atol=_SAME_VALUE):
        return False
    border = border_pixels(after.values())
    fill = border[:, :1]
    is_constant = (border == fill).all()
    return bool(not is_constant or (border_pixels(before.values()) == fill).all())
