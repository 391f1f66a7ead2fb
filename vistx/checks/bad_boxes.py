"""Checks for boxes that have no area or lie outside their image, and for where they went wrong.

Clipping or dropping mends a box that a crop or a careless annotator has left so. For a box that
never belonged to its image, as one in another format, it would only hide the cause.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vistx.checks import edits
from vistx.checks.boxes import FORMAT_WORDS, as_corners, fits, overhang, quoted, sides_in_words
from vistx.checks.finding import Mistake
from vistx.checks.labelled import LabelledImage, Seen
from vistx.data.labels import Labels
from vistx.data.targets import as_written, in_pixels
from vistx.tracing.moves import moved_boxes

_ROUNDING = 0.001
"""Of a side. A box that ends no further past the edge is inside but for rounding."""
_FAR = 0.1
"""Of a side. No slip of an annotator's hand goes this far past the edge."""
_OVERSIZED = 4
"""Times the image's side. Not even the whole of a partly seen object is this large."""

FIND_THE_CAUSE = (
    "Draw the boxes on their image, and look for numbers in another format or order, for another "
    "image's labels, or for an image that was resized after it was labelled."
)
_CLIP = {
    "A": "Set clip=True in A.BboxParams.",
    "v2": "Put v2.ClampBoundingBoxes() last, or clip them as they are read.",
    "": "Clip them to the image, as torchvision.ops.clip_boxes_to_image does.",
}
_DROP = {
    "A": "Set filter_invalid_bboxes=True in A.BboxParams.",
    "v2": "End with v2.SanitizeBoundingBoxes(), which drops their labels too.",
    "": "Keep only those with x2 > x1 and y2 > y1, and their labels.",
}


def bad_boxes(image: LabelledImage) -> Iterator[Mistake]:
    """Find box-invalid and box-outside. They are errors where a step raises on them."""
    seen = image.seen_boxes
    if not seen or not np.isfinite(as_corners(seen[-1].labels)).all():  # which is not-finite
        return
    failure = image.traced.trace.stages[-1].error or ""
    found = []
    if image.final is seen[-1].labels or "box" in failure.lower():
        found = [*_without_area(image), *_outside(image)]
    foreign = _foreign(image, found)
    if foreign:
        image.facts["foreign boxes"] += 1
        if foreign.code == "box-outside":  # then a crop's empty boxes are no consequence of it
            found = [foreign, *(each for each in found if each.code == "box-invalid")]
        else:
            found = [foreign]
    for mistake in found:
        yield mistake._replace(severity="error") if "box" in failure.lower() else mistake


def _is_filler(labels: Labels) -> np.ndarray:
    """Return which rows only pad a table of fixed length."""
    boxes = as_corners(labels)
    is_zero = ~boxes.any(1) & labels.schema.is_format_assumed
    return is_zero | (boxes == -1).all(1)


def _is_empty(labels: Labels) -> np.ndarray:
    boxes = as_corners(labels)
    return (boxes[:, 2:] <= boxes[:, :2]).any(1) & ~_is_filler(labels)


def _library(image: LabelledImage) -> str:
    if image.traced.item.target and not image.library:
        return "v2"  # whose types an annotated set gives
    return image.library


def _lasting(seen: list[Seen], is_wrong: list[bool]) -> range:
    """Return the places in `seen` from which a fault lasts to the end."""
    start = len(seen)
    while start and is_wrong[start - 1]:
        start -= 1
    return range(start, len(seen))


def _without_area(image: LabelledImage) -> Iterator[Mistake]:
    """Yield a mistake for each stage that adds such boxes, which quotes one of its own."""
    seen = image.seen_boxes
    are_empty = [_is_empty(each.labels) for each in seen]
    edit = None if image.library == "A" else edits.append("v2.SanitizeBoundingBoxes")
    for place in _lasting(seen, [bool(each.any()) for each in are_empty]):
        is_new = are_empty[place]
        if place and len(are_empty[place - 1]) == len(is_new):
            is_new = is_new & ~are_empty[place - 1]
        elif place and are_empty[place - 1].sum() >= is_new.sum():
            continue
        if not is_new.any():
            continue
        box = as_corners(seen[place].labels)[is_new][0]
        what = f"A box has no area: {quoted(box)}. torchvision's detectors and albumentations "
        what += "refuse such a box."
        fix = _DROP[_library(image)]
        mistake = Mistake("box-invalid", image.origin_of(place), what, fix, edit, cause="empty")
        yield mistake._replace(weight=is_new.sum())


def _outside(image: LabelledImage) -> Iterator[Mistake]:
    def overhangs(labels: Labels) -> np.ndarray:
        is_judged = ~_is_empty(labels) & ~_is_filler(labels)
        return overhang(as_corners(labels), labels.size) * is_judged

    seen = image.seen_boxes
    last = seen[-1].labels
    past = overhangs(last)
    allowed = 0 if image.traced.trace.stages[-1].error else _ROUNDING
    if past.max(initial=0) <= allowed:
        return
    is_outside = [overhangs(each.labels).max(initial=0) > allowed for each in seen]
    position = image.origin_of(_lasting(seen, is_outside).start)
    boxes = as_corners(last)
    what = f"A box ends {past.max():.1%} past the edge of an image {sides_in_words(last.size)}: "
    what += f"{quoted(boxes[past.argmax()])}."
    library = _library(image)
    edit = edits.append("v2.ClampBoundingBoxes") if library == "v2" else None
    right = replace(last, boxes=boxes.clip(0, np.tile(last.size[::-1], 2)))
    weight = round(past.max(), 3)
    yield Mistake("box-outside", position, what, _CLIP[library], edit, weight=weight, right=right)


def _frame(image: LabelledImage, first: Seen) -> np.ndarray | None:
    """Return the corners of all that the boxes may cover when they are first seen, if known.

    That is more than their image, if they were first seen after it was cropped.
    """
    height, width = first.labels.size
    if not image.crops_between(0, first.position):
        return np.array([0, 0, width, height])
    start = image.traced.trace.input.sample
    if not (start and image.is_followed) or image.moves is None or image.is_mixed:
        return None
    move = np.linalg.inv(image.move_from(first.position)) @ image.move_from()
    (whole,) = moved_boxes(move, np.array([[0, 0, *start.size[::-1]]]))
    return np.hstack([np.minimum(whole[:2], 0), np.maximum(whole[2:], (width, height))])


def _foreign(image: LabelledImage, found: list[Mistake]) -> Mistake | None:
    """Return the box that did not belong to its image from the start, if that did any harm."""
    first = image.seen_boxes[0]
    labels = first.labels
    boxes = as_corners(labels)
    sides = boxes[:, 2:] - boxes[:, :2]
    is_oversized = (sides > _OVERSIZED * np.array(labels.size[::-1])).any(1)
    # A plain table that is not returned may be no boxes at all.
    if not found and (labels.schema.is_format_assumed or not is_oversized.any()):
        return None

    is_inverted = np.zeros(len(boxes), bool)
    is_beyond = is_far = is_oversized
    frame = _frame(image, first)
    if frame is not None:
        width, height = frame[2:] - frame[:2]
        is_far = overhang(boxes - np.tile(frame[:2], 2), (height, width)) > _FAR
        is_beyond = is_far & ((boxes[:, 2:] <= frame[:2]) | (boxes[:, :2] >= frame[2:])).any(1)
        # After a crop, clipping may have put one corner past the other.
        if np.allclose((height, width), labels.size, atol=2):
            is_inverted = (sides < 0).any(1)

    codes = {mistake.code for mistake in found}
    is_hopeless = (is_inverted | is_beyond | is_oversized) & ~_is_filler(labels)
    if "box-invalid" in codes and is_hopeless.any():
        mistake = _foreign_box(image, first, is_hopeless)
        what = f"{mistake.what} It is left with no area, and detectors refuse such a box."
        return mistake._replace(code="box-invalid", what=what, cause="empty")
    if is_oversized.any() or ("box-outside" in codes and is_far.any()):
        return _foreign_box(image, first, is_far)
    return None


def _foreign_box(image: LabelledImage, first: Seen, is_foreign: np.ndarray) -> Mistake:
    labels = first.labels
    declared = "pascal_voc" if labels.schema.is_format_assumed else labels.box_format
    boxes = as_corners(labels)[is_foreign]
    written = as_written(boxes, declared, labels.size)
    past = overhang(boxes, labels.size)
    what = f"The box {quoted(written[past.argmax()])}, read as {FORMAT_WORDS[declared]}, does not "
    what += f"fit its image, which is {sides_in_words(labels.size)}."
    fitting = []
    for name, words in FORMAT_WORDS.items():
        if fits(in_pixels(written, name, labels.size), labels.size):
            fitting.append(words)
    if fitting:
        what += f" It would as {', or as '.join(fitting)}."
    weight = len(labels.box_classes) + past.max()  # graver than any number of empty boxes
    return Mistake("box-outside", image.origin_of(0), what, FIND_THE_CAUSE, weight=weight)
