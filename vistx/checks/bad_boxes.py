"""Checks for boxes that have no area or lie outside their image, and for where they went wrong.

Clipping or dropping mends a box that a crop or a careless annotator has left so. For a box that
never belonged to its image, as one in another format, it would only hide the cause.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vistx.checks import edits
from vistx.checks.annotated_numbers import have_annotated_centres
from vistx.checks.boxes import (
    FORMAT_WORDS,
    ROUNDING,
    as_corners,
    fits,
    have_moved_along,
    overhang,
    quoted,
    sides_in_words,
)
from vistx.checks.finding import Mistake
from vistx.checks.labelled import LabelledImage, Seen
from vistx.data.labels import Labels
from vistx.data.targets import as_written, in_pixels
from vistx.tracing.moves import moved_boxes

_FAR = 0.1
"""Of a side. No slip of an annotator's hand goes this far past the edge."""
_OVERSIZED = 4
"""Times the image's side. Not even the whole of a partly seen object is this large."""

FIND_THE_CAUSE = (
    "Draw the boxes on their image, and look for numbers in another format or order, for another "
    "image's labels, or for an image that was resized after it was labelled."
)
SIDES_SWAPPED = "sides swapped"
"""The cause of boxes that are outside since the width was taken for the height."""
BY_HAND = "by hand"
"""The cause of a fault that is put down to a step which was never given the boxes."""
_DRAW_FIRST = "Draw the boxes, to see whether they lie on their objects. If they do:"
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
    found = []
    if image.final is seen[-1].labels or image.box_error:
        swapped = _swapped_by_a_flip(image)
        if swapped:
            yield swapped
            return
        found = [*_without_area(image), *_outside(image)]
    foreign = _foreign(image, found)
    if foreign:
        image.facts["foreign boxes"] += 1
        if foreign.code == "box-outside":  # then a crop's empty boxes are no consequence of it
            found = [foreign, *(each for each in found if each.code == "box-invalid")]
        else:
            found = [foreign]
    for mistake in found:
        yield mistake._replace(severity="error") if image.box_error else mistake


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


def _swapped_by_a_flip(image: LabelledImage) -> Mistake | None:
    """Return a flip, if all boxes have their corners swapped along its axis and no other."""
    last = image.seen_boxes[-1].labels
    boxes = as_corners(last)[~_is_filler(last)]
    is_swapped = boxes[:, 2:] < boxes[:, :2]
    if not (is_swapped.any() and (is_swapped == is_swapped[0]).all()):
        return None
    is_mirrored = np.diag(image.move_from())[:2] < 0
    if not np.array_equal(is_swapped[0], is_mirrored):
        return None
    flips = [run for run, move in image.moves or () if np.diag(move).min() < 0]
    if not flips:
        return None
    for earlier in image.seen_boxes:
        if earlier.position < flips[-1].position and _is_empty(earlier.labels).any():
            return None
    what = f"{image.name_of(flips[-1])} mirrors the image, and every box is left with its corners "
    what += f"swapped, as {quoted(boxes[0])} is."
    fix = "Mirror each box as x1, x2 = width - x2, width - x1, or likewise in y."
    return Mistake("box-invalid", flips[-1].position, what, fix, cause=BY_HAND)


def _at_unseen_crop(image: LabelledImage, mistake: Mistake) -> Mistake:
    """Blame a crop that came before the boxes were first seen, if there is one."""
    crops = image.crops_between(0, image.seen_boxes[0].position)
    if mistake.position is not None or not crops:
        return mistake
    sure = [run for run in crops if run.stage.effect or run.before.size != run.after.size]
    mistake = mistake._replace(position=sure[-1].position if sure else None, cause=BY_HAND)
    if image.is_followed and have_moved_along(image, [as_corners(image.seen_boxes[-1].labels)]):
        return mistake
    return mistake._replace(fix=f"{_DRAW_FIRST} {mistake.fix}", edit=None)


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
        ends = np.tile(seen[place].labels.size[::-1], 2)
        if ((box <= 0) | (box >= ends - 1)).any():  # where clipping would have put it
            mistake = _at_unseen_crop(image, mistake)
        yield mistake._replace(weight=is_new.sum())


def _outside(image: LabelledImage) -> Iterator[Mistake]:
    def overhangs(labels: Labels) -> np.ndarray:
        is_judged = ~_is_empty(labels) & ~_is_filler(labels)
        return overhang(as_corners(labels), labels.size) * is_judged

    seen = image.seen_boxes
    last = seen[-1].labels
    past = overhangs(last)
    allowed = 0 if image.traced.trace.stages[-1].error else ROUNDING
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
    fix = _CLIP[library]
    mistake = Mistake("box-outside", position, what, fix, edit, weight=weight, right=right)
    yield _at_unseen_crop(image, mistake)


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

    # Clipping one corner alone to a crop may put it past the other, but only at the edge.
    is_inverted = sides < 0
    if image.crops_between(0, first.position):
        is_inverted &= (boxes[:, :2] > 0) & (boxes[:, 2:] < np.array(labels.size[::-1]) - 1)
    is_inverted = is_inverted.any(1)
    is_beyond = is_far = is_oversized
    frame = _frame(image, first)
    if frame is not None:
        width, height = frame[2:] - frame[:2]
        past = overhang(boxes - np.tile(frame[:2], 2), (height, width))
        is_far = past > _FAR
        is_beyond = is_far & ((boxes[:, 2:] <= frame[:2]) | (boxes[:, :2] >= frame[2:])).any(1)
        if found and past.max(initial=0) > ROUNDING:
            explained = _scaled_by_swapped_sides(image, first) or _left_behind(image, first)
            if explained:
                return explained._replace(weight=len(boxes) + past.max())

    codes = {mistake.code for mistake in found}
    is_hopeless = (is_inverted | is_beyond | is_oversized) & ~_is_filler(labels)
    if "box-invalid" in codes and is_hopeless.any():
        mistake = _foreign_box(image, first, is_hopeless)
        what = f"{mistake.what} It is left with no area, and detectors refuse such a box."
        return mistake._replace(code="box-invalid", what=what, cause="empty")
    if is_oversized.any() or ("box-outside" in codes and is_far.any()):
        return _foreign_box(image, first, is_far)
    return None


def _scaled_by_swapped_sides(image: LabelledImage, first: Seen) -> Mistake | None:
    """Return boxes in 0..1 whose x was multiplied by the height, and whose y by the width."""
    size = first.labels.size
    boxes = as_corners(first.labels)
    if not have_annotated_centres(boxes, image.numbers, size[::-1]):
        return None
    if have_annotated_centres(boxes, image.numbers, size):
        return None
    image.facts[SIDES_SWAPPED] += 1
    box = boxes[overhang(boxes, size).argmax()]
    what = f"The box {quoted(box)} does not fit its image, which is {sides_in_words(size)}. It was "
    what += f"scaled to one {sides_in_words(size[::-1])}."
    fix = "Swap the width and the height. An array's shape is (height, width), and PIL's size is "
    fix += "(width, height)."
    return Mistake("box-outside", None, what, fix, cause=SIDES_SWAPPED)


def _left_behind(image: LabelledImage, first: Seen) -> Mistake | None:
    """Return boxes that fit the image as it was read, and not as it is when they are first seen."""
    start = image.traced.trace.input.sample
    runs = [run for run in image.traced.image_runs if run.before.size != run.after.size]
    boxes = as_corners(first.labels)
    if not (start and runs) or runs[0].position > first.position or _is_empty(first.labels).any():
        return None
    if overhang(boxes, start.size).max() > ROUNDING:
        return None
    if have_moved_along(image, [as_corners(image.seen_boxes[-1].labels)]):
        return None
    size = first.labels.size
    box = boxes[overhang(boxes, size).argmax()]
    what = f"The box {quoted(box)} does not fit its image, which is {sides_in_words(size)}. All "
    what += f"fit the image before {runs[0].name}, which was {sides_in_words(start.size)}."
    fix = "Draw the boxes on the result, and see that they are moved wherever the image is."
    return Mistake("box-outside", runs[0].position, what, fix, cause="left behind")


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
