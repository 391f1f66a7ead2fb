"""The check of a label mask's size, with the two layouts in which it differs on purpose."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from vistx.checks.finding import Mistake
from vistx.checks.labelled import LabelledImage, MaskState
from vistx.checks.masks import together
from vistx.checks.padding import ring
from vistx.data.sample import Sample
from vistx.errors import dims
from vistx.steps.effects import Spatial
from vistx.tracing.moves import moved_boxes
from vistx.tracing.relate import relate

_SLACK = 1.5
"""In pixels, by which the rounding of a resize may put an image's edge outside its result."""


def label_size(image: LabelledImage, history: Sequence[MaskState]) -> Iterator[Mistake]:
    assert image.result
    size = image.result.size
    own = history[-1].size
    stride = max(round(size[0] / own[0]), 1) / max(round(own[0] / size[0]), 1)
    if size == own or (stride != 1 and np.abs(np.divide(size, stride) - own).max() <= 1):
        return
    what = f"The label mask is {dims(own)}, and its image {dims(size)}."
    fix = "Give the label mask the size of its image, by the nearest pixel."
    position = None
    resizing = [run for run in image.traced.image_runs if run.before.size != run.after.size]
    if resizing and history[0].size == own == resizing[0].before.size:
        what += f" {resizing[0].name} changes the image alone."
        fix = together(image)
        position = resizing[0].position

    if is_kept_whole(image, history):
        use = "That suits validation, if each prediction is brought back to the mask's size."
    elif is_middle(image, history):
        use = "That suits a model that predicts only the middle, as the original U-Net does."
    else:
        yield Mistake("label-size", position, what, fix, weight=1)
        return
    yield Mistake("label-size", position, what, f"{use} If not: {fix}", severity="note")


def is_kept_whole(image: LabelledImage, history: Sequence[MaskState]) -> bool:
    """Return whether the mask stays as it was read, while all of the image is resized or padded.

    Any augmentation shows that the item is for training, where a loss needs one size.
    """
    start = image.traced.trace.input.sample
    if not (start and image.result) or image.moves is None or start.size == image.result.size:
        return False
    if any(mask.size != start.size or isinstance(mask.stage.effect, Spatial) for mask in history):
        return False
    if any(run.stage.is_random for run in image.traced.runs):
        return False
    move = image.move_from()
    is_upright = move[0, 0] > 0 and move[1, 1] > 0 and abs(move[0, 1]) < 0.01 * move[0, 0]
    (corners,) = moved_boxes(move, np.array([[0, 0, *start.size[::-1]]]))
    beyond = np.hstack([-corners[:2], corners[2:] - image.result.size[::-1]])
    return bool(is_upright and beyond.max() <= _SLACK)


def is_middle(image: LabelledImage, history: Sequence[MaskState]) -> bool:
    """Return whether the image has the mask's scale, and an even margin of context around it."""
    assert image.result
    down, across = np.subtract(image.result.size, history[-1].size)
    start = image.traced.trace.input.sample
    if not start or down != across or down <= 0:
        return False
    images = [start, *(run.after for run in image.traced.image_runs)]
    masks = [mask.sample for mask in history]
    shared = {each.size for each in images} & {each.size for each in masks}
    if not shared:
        return False
    for samples in (images, masks):
        for after, before in pairwise(reversed(samples)):
            if after.size in shared:
                break
            if before.size != after.size and not _is_cut_or_extended(before, after):
                return False
    return True


def _is_cut_or_extended(before: Sample, after: Sample) -> bool:
    """Return whether it is a crop, or a pad that carries the picture on as a mirror does."""
    if not relate(before, after, is_thorough=False):
        return False
    if after.size[0] <= before.size[0] and after.size[1] <= before.size[1]:
        return True
    outermost = ring(after.values())
    fill = outermost[:, :1]
    return bool((outermost != fill).any() or (ring(before.values()) == fill).all())
