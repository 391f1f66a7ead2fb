"""Find boxes that were made of the noise in a JPEG label mask, which need not be returned."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vistx.analysis.roles.label_masks import JPEG_NOISE
from vistx.data.folders import suffix_of
from vistx.rules.labels.boxes.geometry import sides_of
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.masks.state import MaskState, read_picture

# JPEG compresses squares with a side of this many pixels, so a speck of noise is no larger.
_BLOCK = 8
# Fewer boxes than this may lie on noise by chance.
_MIN_SPECKS = 3


@dataclass(frozen=True)
class Specks:
    """The boxes of one image that hold nothing but the noise of a JPEG label mask.

    Attributes:
        file: The path of the label mask.
        count: The number of such boxes.
        total: The number of all the image's boxes.
    """

    file: str
    count: int
    total: int


def find_boxes_around_noise(image: LabelledImage) -> Iterator[Specks]:
    """Yield the specks for each JPEG label mask that the item reads and does not return."""
    start = image.start
    if not (start and image.final) or image.final.boxes is None:
        return
    returned = {*start.files, *(history.first.file for history in image.masks)}
    jpegs = [file for file in image.traced.trace.files if suffix_of(file) in (".jpg", ".jpeg")]
    files = [file for file in jpegs if file not in returned]
    if not files:
        return
    boxes = image.placement.boxes_in_input(image.final.boxes)
    if boxes is None:
        return
    sides = sides_of(boxes)
    tiny_boxes = boxes[((sides >= 0) & (sides <= _BLOCK)).all(axis=1)]
    if len(tiny_boxes) < _MIN_SPECKS:
        return
    for file in files:
        mask = read_picture(file)
        if mask and mask.size == start.size and mask.is_compressed:
            count = _count_on_noise(tiny_boxes, mask)
            if count >= _MIN_SPECKS:
                yield Specks(file, count, len(boxes))


def _count_on_noise(boxes: np.ndarray, mask: MaskState) -> int:
    """Return the number of boxes whose brightest pixel is above 0, but within the noise."""
    count = 0
    for left, top, right, bottom in boxes.round().clip(0).astype(int):
        inside = mask.channels[0, top : bottom + 1, left : right + 1]
        if 0 < inside.max(initial=0) <= JPEG_NOISE:
            count += 1
    return count
