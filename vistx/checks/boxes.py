"""Checks of boxes by their numbers. Whether a format is wrong is decided over the whole set."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from vistx.checks.annotated_numbers import are_annotated
from vistx.checks.finding import Mistake
from vistx.checks.labelled import LabelledImage, Seen
from vistx.data.labels import Labels
from vistx.data.schema import BOX_FORMATS
from vistx.data.targets import as_written, in_pixels, per_object_counts
from vistx.errors import counted
from vistx.tracing.moves import moved_boxes
from vistx.transforms._sizes import Size

FORMAT_WORDS = {
    "pascal_voc": "corners in pixels",
    "coco": "x, y, width and height in pixels",
    "centres": "centre and size in pixels",
    "albumentations": "corners in 0..1",
    "yolo": "centre and size in 0..1",
}
ROUNDING = 0.001
"""Of a side. A box that ends no further past the edge is inside but for rounding."""
_LOOSE = 0.03  # of a side, by which a careless hand passes the edge
_SMALLEST = 2


def box_mistakes(image: LabelledImage) -> Iterator[Mistake]:
    seen = image.seen_boxes
    if not seen:
        return
    first, last = seen[0], seen[-1]
    if not np.isfinite(as_corners(last.labels)).all():  # which is a finding of its own
        return
    yield from _format(
        image, next((x for x in seen if not x.labels.schema.is_format_assumed), first)
    )
    if image.result and image.final is last.labels:
        yield from _counts(image, last)
        yield from _lost(image, first, last)


def as_corners(labels: Labels) -> np.ndarray:
    """Plain boxes in pixels are taken for corners, unless the whole set says otherwise."""
    assert labels.boxes is not None
    if not (labels.schema.is_format_assumed and labels.box_format == "coco"):
        return labels.boxes
    return as_written(labels.boxes, "coco", labels.size)


def overhang(boxes: np.ndarray, size: Size) -> np.ndarray:
    """How far each is past the edge, as a share of that side."""
    shares = boxes / np.tile(size[::-1], 2)
    return np.nan_to_num(np.maximum(-shares, shares - 1)).max(1, initial=0)


def fits(boxes: np.ndarray, size: Size) -> bool:
    sides = boxes[:, 2:] - boxes[:, :2]
    return bool(
        (overhang(boxes, size) <= _LOOSE).all() and (sides >= 0).all() and sides.max() > 1.01
    )


def have_moved_along(image: LabelledImage, readings: Iterable[np.ndarray]) -> bool:
    """Return whether the returned boxes, in any reading, are the annotated ones after all moves."""
    start = image.traced.trace.input.sample
    if not start or image.moves is None:
        return False
    back = np.linalg.inv(image.move_from())
    return any(are_annotated(moved_boxes(back, x), image.numbers, start.size) for x in readings)


def _format(image: LabelledImage, first: Seen) -> Iterator[Mistake]:
    """A candidate for each other format, if this image's boxes fit that and not their own."""
    labels = first.labels
    if labels.boxes is None or not np.any(labels.boxes):
        return
    written = as_written(labels.boxes, labels.box_format, labels.size)
    declared = "pascal_voc" if labels.schema.is_format_assumed else labels.box_format
    readings = {name: in_pixels(written, name, labels.size) for name in BOX_FORMATS}
    fitting = [name for name, boxes in readings.items() if fits(boxes, labels.size)]
    image.facts.update(["formats tried", *(f"fits {name}" for name in fitting)])
    y_first = written[:, [1, 0, 3, 2]]
    if labels.schema.is_format_assumed and fits(y_first, labels.size):
        is_better = overhang(y_first, labels.size).max() < overhang(written, labels.size).max()
        image.facts["fits with y first"] += 1
        image.facts["fits better with y first"] += bool(is_better)
    image.facts["formats assumed"] += labels.schema.is_format_assumed
    position = first.position
    if position and image.box_error:  # the step before the refusal never had the boxes
        position = len(image.traced.trace.steps)
    for name in () if declared in fitting else fitting:
        numbers = quoted(written[overhang(readings[declared], labels.size).argmax()])
        what = f"The boxes are declared as {FORMAT_WORDS[declared]}, but only fit their images as "
        what += (
            f"{FORMAT_WORDS[name]}: one is {numbers}, in an image {sides_in_words(labels.size)}."
        )
        fix = _format_fix(image, name, declared)
        right = replace(labels, boxes=readings[name])
        yield Mistake("box-format", position, what, fix, cause=name, right=right)


def _format_fix(image: LabelledImage, true: str, declared: str) -> str:
    name, is_unit = BOX_FORMATS[true]
    if image.traced.item.target:
        return f"Write them into the files as {FORMAT_WORDS[declared]}, which that format has."
    if image.library == "A" and true == "centres":  # for which it has no format
        return 'Divide them by the width and the height, and declare A.BboxParams(format="yolo").'
    if image.library == "A":
        return f'Declare A.BboxParams(format="{true}").'
    scale = "Multiply them by the width and the height, and declare" if is_unit else "Declare"
    return f'{scale} tv_tensors.BoundingBoxes(..., format="{name}").'


def _counts(image: LabelledImage, last: Seen) -> Iterator[Mistake]:
    assert image.result
    assert last.labels.boxes is not None
    count = len(last.labels.boxes)
    for name, own in per_object_counts(image.result.targets):
        if own != count:
            what = f"There are {counted(count, 'box', 'boxes')} and {own:,} rows of {name!r}, so "
            what += "they no longer belong together."
            fix = f"Where boxes are dropped, drop the same rows of {name!r}."
            fix = (
                "Name it in label_fields, and take it from the result."
                if image.library == "A"
                else fix
            )
            yield Mistake("box-invalid", None, what, fix, cause=f"rows of {name}")
            return
        image.facts[f"rows of {name}"] += count > 1


def _lost(image: LabelledImage, first: Seen, last: Seen) -> Iterator[Mistake]:
    """It counts only if over a quarter of the set's objects are."""

    def visible(each: Seen) -> int:
        boxes = as_corners(each.labels)
        return int((boxes[:, 2:] - boxes[:, :2] >= _SMALLEST).all(1).sum())

    image.facts["objects"] += (count := visible(first))
    if (lost := count - visible(last)) > 0:
        image.facts["lost"] += lost
        place = next(n for n, each in enumerate(image.seen_boxes) if visible(each) < count)
        what = f"objects are cropped away, or shrunk to under {_SMALLEST} pixels."
        fix = "If that is more than you meant, crop less or keep the images larger."
        yield Mistake("labels-lost", image.origin_of(place), what, fix, weight=lost)


def sides_in_words(size: Size) -> str:
    return f"{size[1]} wide and {size[0]} high"


def quoted(box: np.ndarray) -> str:
    return f"[{', '.join(f'{value:.4g}' for value in box)}]"
