"""The check of a label mask's size, with the two layouts in which it differs on purpose."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from vistx.checks.finding import Mistake
from vistx.checks.labelled import LabelledImage, MaskState
from vistx.checks.masks import together
from vistx.checks.padding import ring
from vistx.checks.scales import on_unit_scale
from vistx.data.sample import Sample
from vistx.errors import dims
from vistx.steps.effects import Spatial
from vistx.tracing.moves import moved_boxes
from vistx.tracing.relate import relate
from vistx.tracing.stage import Stage

_SLACK = 1.5
"""In pixels, by which the rounding of a resize may put an image's edge outside its result."""

KEPT_WHOLE = "kept whole"
"""The cause of a note that only the whole set and its loader can confirm."""
SUITS_VALIDATION = "That suits validation, if each prediction is brought back to the mask's size."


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
    resizing = [run for run in image.traced.image_runs if run.before.size == own != run.after.size]
    if resizing:
        what += f" {resizing[-1].name} changes the image alone."
        fix = together(image)
        position = resizing[-1].position

    if is_middle(image, history):
        use = "That suits a model that predicts only the middle, as the original U-Net does."
        yield Mistake("label-size", position, what, f"{use} If not: {fix}", severity="note")
    elif is_kept_whole(image, history):
        zooms = np.diag(image.move_from())[:2]
        image.facts["resized alone"] += not np.allclose(zooms, 1, atol=0.002)
        yield Mistake("label-size", position, what, fix, severity="note", cause=KEPT_WHOLE)
    else:
        yield Mistake("label-size", position, what, fix, weight=1)


def is_kept_whole(image: LabelledImage, history: Sequence[MaskState]) -> bool:
    """Return whether the mask stays as it was read, while all of the image is resized or padded.

    Any augmentation shows that the item is for training, where a loss needs one size.
    """
    start = image.traced.trace.input.sample
    if not (start and image.result) or image.moves is None or start.size == image.result.size:
        return False
    if any(mask.size != start.size or isinstance(mask.stage.effect, Spatial) for mask in history):
        return False
    if any(_is_augmentation(run.stage) for run in image.traced.runs):
        return False
    move = image.move_from()
    is_upright = move[0, 0] > 0 and move[1, 1] > 0 and abs(move[0, 1]) < 0.01 * move[0, 0]
    (corners,) = moved_boxes(move, np.array([[0, 0, *start.size[::-1]]]))
    beyond = np.hstack([-corners[:2], corners[2:] - image.result.size[::-1]])
    return bool(is_upright and beyond.max() <= _SLACK)


def _is_augmentation(stage: Stage) -> bool:
    chance = getattr(stage.step, "p", None)
    return stage.is_random or (isinstance(chance, float) and 0 < chance < 1)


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
    """Return whether it is a crop, or an even pad that carries the picture on as a mirror does."""
    if not relate(before, after, is_thorough=False):
        return False
    down, across = np.subtract(after.size, before.size)
    if max(down, across) <= 0:
        return True
    if min(down, across) < 0 or before.channels != after.channels:
        return False
    top = down // 2
    left = across // 2
    middle = np.s_[:, top : top + before.size[0], left : left + before.size[1]]
    if not np.allclose(on_unit_scale(after)[middle], on_unit_scale(before), atol=0.005):
        return False
    outermost = ring(after.values())
    fill = outermost[:, :1]
    return bool((outermost != fill).any() or (ring(before.values()) == fill).all())
