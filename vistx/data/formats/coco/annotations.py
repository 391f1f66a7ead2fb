"""Check one COCO annotation, and turn it into an `AnnotatedObject`.

The checks run for each of perhaps a million annotations while a dataset is opened. So they work in
place on the parsed JSON, and do not test each value's type. A malformed value simply raises, and
`CocoReader` catches the error (see `RECORD_ERRORS` in `files.py`).
"""

import re
from collections.abc import Sequence
from math import isfinite
from typing import Any

from vistx.data.formats.coco.files import JsonObject
from vistx.data.formats.common.objects import AnnotatedObject
from vistx.data.formats.common.outlines import (
    MIN_POLYGON_NUMBERS,
    Outline,
    RunLengths,
    bounding_box,
)
from vistx.errors import VistxError
from vistx.transforms._sizes import Size

# Every object of a dataset gets room for as many keypoints as the longest list has, so one huge
# list would make all targets huge.
_MAX_KEYPOINT_NUMBERS = 10_000
# pycocotools counts a mask's pixels in 32 bits.
_MAX_MASK_PIXELS = 2**32
# COCO packs each run length as up to six characters from "P" to "o", and a last from "0" to "O".
_PACKED_COUNTS = re.compile("(?:[P-o]{0,6}[0-O])+")


def check_and_repair_annotation(annotation: JsonObject, image_size: Size | None) -> None:
    """Check an annotation, and rewrite in place what tools spell differently from COCO.

    Args:
        annotation: A record of the list "annotations".
        image_size: The (height, width) that the file states for the annotation's image, if any.

    Raises:
        One of `RECORD_ERRORS`, if the annotation is bad.
    """
    outline = annotation.get("segmentation")
    if outline:
        outline = _normalize_outline(outline, image_size)
        annotation["segmentation"] = outline

    keypoints = annotation.get("keypoints")
    if keypoints:
        keypoints = _normalize_keypoints(keypoints)
        annotation["keypoints"] = keypoints

    box = annotation.get("bbox")
    if not box and (outline or keypoints):
        # The box is derived again when the item is loaded. This call only raises early if the
        # outline is unusable. Keypoints of which none is labelled give an empty box, and no error.
        _box_of(annotation)
        return
    if box:
        box = _parse_numbers(box)
        annotation["bbox"] = box
    if not box or len(box) != 4 or not _are_finite_numbers(box):
        raise VistxError(f"bbox must be four numbers, got {box!r:.60}")


def has_only_empty_polygons(annotation: JsonObject) -> bool:
    """Return whether an outline, which must not be empty, is only polygons of under 3 corners."""
    outline = annotation["segmentation"]
    return type(outline) is list and max(map(len, outline)) < MIN_POLYGON_NUMBERS


def is_crowd(annotation: JsonObject) -> bool:
    """Return whether an annotation marks a region that holds many objects."""
    return annotation.get("iscrowd") in (1, "1", "true", "True")


def annotation_to_object(annotation: JsonObject, label: int) -> AnnotatedObject:
    """Return the object that a normalized annotation describes."""
    outline = annotation.get("segmentation") or []
    keypoints = annotation.get("keypoints") or []
    return AnnotatedObject(label, _box_of(annotation), outline, keypoints)


def _normalize_outline(outline: Any, image_size: Size | None) -> Outline:
    """Return checked run lengths, or polygons that are each a flat list of x and y.

    COCO's polygons are `[[x, y, x, y, ...], ...]`. Tools also leave out the outer list, or write
    each corner as a pair `[x, y]`, or do both.
    """
    if isinstance(outline, dict):
        return _normalize_run_lengths(outline, image_size)

    lacks_outer_list = type(outline[0]) is not list or _are_pairs(outline)
    if lacks_outer_list:
        outline = [outline]

    polygons = []
    for polygon in outline:
        if not polygon:
            continue
        if type(polygon[0]) is list:
            polygon = _flatten_points(polygon, numbers_per_point=2)
        polygon = _parse_numbers(polygon)
        if len(polygon) % 2 != 0 or not _are_finite_numbers(polygon):
            raise VistxError("a polygon must be a list of x and y")
        polygons.append(polygon)
    return polygons


def _normalize_run_lengths(runs: Any, image_size: Size | None) -> Outline:
    """Return run lengths after checking them, or no outline if they have no counts."""
    if not runs.get("counts"):
        return []
    _check_run_lengths(runs, image_size)
    return runs


def _check_run_lengths(runs: RunLengths, image_size: Size | None) -> None:
    height, width = runs["size"]
    # Some tools write a size of 0 for an image that they have not measured.
    is_size_known = image_size is not None and 0 not in image_size
    if is_size_known and (height, width) != image_size:
        raise VistxError(f"its run lengths are for {height}×{width}, and not the image's size")

    counts = runs["counts"]
    if isinstance(counts, str):
        # Packed counts are added up only when they are painted.
        are_counts_valid = bool(_PACKED_COUNTS.fullmatch(counts))
    else:
        are_counts_valid = sum(counts) == height * width and min(counts) >= 0
    if not (are_counts_valid and height > 0 and 0 < height * width < _MAX_MASK_PIXELS):
        raise VistxError("its run lengths do not add up to its size")


def _normalize_keypoints(keypoints: Any) -> list[float]:
    """Return keypoints as a flat list of x, y and visibility. Some tools write a list for each."""
    if type(keypoints[0]) is list:
        keypoints = _flatten_points(keypoints, numbers_per_point=3)
    numbers = _parse_numbers(keypoints)
    is_length_valid = len(numbers) % 3 == 0 and len(numbers) <= _MAX_KEYPOINT_NUMBERS
    if not is_length_valid or not _are_finite_numbers(numbers):
        raise VistxError("keypoints must be a list of x, y and visibility")
    return numbers


def _are_pairs(items: list[list[object]]) -> bool:
    """Return whether each item is one corner, `[x, y]`."""
    return all(len(item) == 2 and type(item[0]) is not list for item in items)


def _flatten_points(points: list[list[float]], numbers_per_point: int) -> list[float]:
    numbers = []
    for point in points:
        if len(point) != numbers_per_point:
            raise VistxError(f"each point of a list must have {numbers_per_point} numbers")
        numbers.extend(point)
    return numbers


def _parse_numbers(values: list[Any]) -> list[float]:
    """Convert numbers that are written as text, as they are in a file made from a CSV."""
    if type(values[0]) is str:
        return [float(value) for value in values]
    return values


def _are_finite_numbers(values: list[float]) -> bool:
    # One sum is much faster than a test of each value, and it fails or is not finite if any is bad.
    try:
        return isfinite(sum(values))
    except TypeError:
        return False


def _box_of(annotation: JsonObject) -> Sequence[float]:
    """Return the box as XYXY. With no bbox, it is the box around the outline or the keypoints."""
    if annotation.get("bbox"):
        left, top, width, height = annotation["bbox"]
        return left, top, left + width, top + height
    if annotation.get("segmentation"):
        return bounding_box(annotation["segmentation"])

    keypoints = annotation.get("keypoints") or []
    labelled_points = []
    for start in range(0, len(keypoints), 3):
        x, y, visibility = keypoints[start : start + 3]
        if visibility:
            labelled_points.append([x, y])
    if not labelled_points:
        return 0, 0, 0, 0
    return bounding_box(labelled_points)
