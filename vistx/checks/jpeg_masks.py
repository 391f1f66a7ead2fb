"""Checks of label masks that are stored as JPEG, which puts noise around every border."""

import os
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional as F

from vistx.checks.boxes import as_corners
from vistx.checks.finding import Mistake
from vistx.checks.labelled import JPEG_NOISE, LabelledImage, MaskState, read_picture
from vistx.checks.scales import white_of_floats
from vistx.data.folders import suffix_of
from vistx.tracing.moves import moved_boxes

_MISREAD = 0.02
"""Of the foreground. A threshold that misreads less of it does no harm."""
_REACH = 3
"""In pixels, by which a resize spreads the noise."""
_BLOCK = 8
"""In pixels. JPEG compresses squares of this side, so a speck of noise is no larger."""
_MIN_SPECKS = 3
"""Fewer boxes may lie on noise by chance."""
_FIX = "Save label masks as PNG. For two classes, mask > 127 undoes it."


def jpeg_noise(image: LabelledImage, history: Sequence[MaskState]) -> Iterator[Mistake]:
    first = history[0]
    if not first.is_compressed:
        return
    if len(history[-1].values) > max(4, len(first.values) / 4):
        what = f"The label mask is a JPEG, whose compression has made {len(first.values):,} "
        what += "values of its few classes."
        yield Mistake("mask-values", None, what, _FIX, cause="jpeg", where=first.stage.where)
        return
    for before, after in pairwise(history):
        if len(after.values) <= len(first.jpeg_levels) < len(before.values):
            share = _misread_share(first, before, after)
            if share > _MISREAD:
                what = "The label mask is a JPEG, and is split into classes within the noise of "
                what += f"its compression. The pixels misread come to {share:.0%} of its objects."
                mistake = Mistake("mask-values", None, what, _FIX, cause="jpeg", weight=share)
                yield mistake._replace(where=after.stage.where)
            return


def boxes_around_noise(image: LabelledImage) -> Iterator[Mistake]:
    """Find boxes that were made of the noise in a JPEG label mask, which need not be returned."""
    start = image.traced.trace.input.sample
    if not (start and image.final) or image.final.boxes is None or image.moves is None:
        return
    boxes = moved_boxes(np.linalg.inv(image.move_from()), as_corners(image.final))
    sides = boxes[:, 2:] - boxes[:, :2]
    specks = boxes[((sides >= 0) & (sides <= _BLOCK)).all(1)].round().clip(0).astype(int)
    if len(specks) < _MIN_SPECKS:
        return
    returned = {history[0].file for history in image.masks}
    for file in image.traced.trace.files:
        if file in returned or file in start.files or suffix_of(file) not in (".jpg", ".jpeg"):
            continue
        mask = read_picture(file)
        if not (mask and mask.size == start.size and mask.is_compressed):
            continue
        count = 0
        for left, top, right, bottom in specks:
            inside = mask.channels[0, top : bottom + 1, left : right + 1]
            count += 0 < inside.max(initial=0) <= JPEG_NOISE
        if count >= _MIN_SPECKS:
            what = f"{os.path.basename(file)} is a JPEG label mask, and {count:,} of "
            what += f"{len(boxes):,} boxes hold nothing but the noise of its compression."
            yield Mistake("mask-values", 0, what, _FIX, cause="specks", weight=count)


def without_noise(mask: MaskState) -> np.ndarray:
    """Return a JPEG's classes, with -1 wherever a threshold may have taken noise for an object."""
    stored = mask.channels[0].astype(np.uint8)
    classes = mask.nearest_levels[stored]
    is_noise = torch.from_numpy(classes != stored)[None].float()
    is_near = F.max_pool2d(is_noise, 2 * _REACH + 1, stride=1, padding=_REACH)[0].numpy()
    return np.where(is_near, -1, classes)


def _misread_share(stored: MaskState, before: MaskState, after: MaskState) -> float:
    """Apply the threshold between two states to the file, so that no resize is held against it."""
    if before.size != after.size:
        return 0
    values, firsts, inverse = np.unique(
        before.channels[0].ravel().astype(float), return_index=True, return_inverse=True
    )
    classes = after.plane.ravel()[firsts]
    is_threshold = np.array_equal(classes[inverse], after.plane.ravel())
    is_cropped_to_one_class = np.ptp(values) < 0.9 * white_of_floats(values)
    if not is_threshold or is_cropped_to_one_class:
        return 0

    greys = np.arange(256)
    on_255 = (values - values[0]) / np.ptp(values) * 255
    class_of = classes[np.interp(greys, on_255, range(len(values))).round().astype(int)]
    level_of = stored.nearest_levels
    is_misread = (class_of != class_of[level_of]) & (np.abs(greys - level_of) <= JPEG_NOISE)
    counts = np.bincount(stored.channels[0].astype(np.uint8).ravel(), minlength=256)
    foreground = counts.sum() - np.bincount(level_of, counts).max()
    return float(counts[is_misread].sum() / max(foreground, 1))
