"""One COCO annotation: checking it, and making an object of it."""

import re
from math import isfinite
from typing import Any

from vistx.data.formats.common.objects import MIN_POLYGON_NUMBERS, Object, bounds
from vistx.errors import VistxError
from vistx.transforms._sizes import Size

Json = dict[str, Any]

_MAX_KEYPOINT_NUMBERS = 10_000
_MAX_RUN_PIXELS = 2**32  # pycocotools counts them in 32 bits
_PACKED_RUNS = re.compile("(?:[P-o]{0,6}[0-O])+")


def normalize(annotation: Json, size: Size | None) -> None:
    """Check an annotation, and rewrite in place what tools spell otherwise than COCO does."""
    outline = annotation.get("segmentation")
    if outline:
        outline = annotation["segmentation"] = _checked_outline(outline, size)

    points = annotation.get("keypoints")
    if points:
        if type(points[0]) is list:
            points = _flattened(points, 3)
        points = annotation["keypoints"] = _as_numbers(points)
        if len(points) % 3 or len(points) > _MAX_KEYPOINT_NUMBERS or not _are_numbers(points):
            raise VistxError("keypoints must be a list of x, y and visibility")

    box = annotation.get("bbox")
    if not box and (outline or points):
        _corners(annotation)  # to raise now, if it ever will
        return
    if box:
        box = annotation["bbox"] = _as_numbers(box)
    if not box or len(box) != 4 or not _are_numbers(box):
        raise VistxError(f"bbox must be four numbers, got {box!r:.60}")


def covers_nothing(annotation: Json) -> bool:
    """Return whether an annotation has polygons, of which none has three corners."""
    outline = annotation["segmentation"]
    return type(outline) is list and max(map(len, outline)) < MIN_POLYGON_NUMBERS


def is_crowd(annotation: Json) -> bool:
    return annotation.get("iscrowd") in (1, "1", "true", "True")


def object_of(annotation: Json, label: int) -> Object:
    outline = annotation.get("segmentation") or []
    return Object(label, _corners(annotation), outline, annotation.get("keypoints") or [])


def _checked_outline(outline: Any, size: Size | None) -> Any:
    """Return run lengths, or polygons that are each a flat list of x and y."""
    if type(outline) is dict:
        if not outline.get("counts"):
            return []
        _check_runs(outline, size)
        return outline

    is_one_polygon = type(outline[0]) is not list or _are_pairs(outline)
    polygons = []
    for polygon in [outline] if is_one_polygon else outline:
        if not polygon:
            continue
        if type(polygon[0]) is list:
            polygon = _flattened(polygon, 2)
        polygon = _as_numbers(polygon)
        if len(polygon) % 2 or not _are_numbers(polygon):
            raise VistxError("a polygon must be a list of x and y")
        polygons.append(polygon)
    return polygons


def _are_pairs(outline: list[Any]) -> bool:
    return all(len(each) == 2 and type(each[0]) is not list for each in outline)


def _flattened(groups: list[Any], length: int) -> list[Any]:
    if any(len(group) != length for group in groups):
        raise VistxError(f"each point of a list must have {length} numbers")
    return [number for group in groups for number in group]


def _as_numbers(values: Any) -> Any:
    """Read numbers that are written as text, as a converted CSV has them."""
    if type(values[0]) is str:
        return [float(value) for value in values]
    return values


def _are_numbers(values: Any) -> bool:
    try:
        return isfinite(sum(values))
    except TypeError:
        return False


def _check_runs(runs: Json, size: Size | None) -> None:
    height, width = runs["size"]
    counts = runs["counts"]
    if size and all(size) and (height, width) != size:
        raise VistxError(f"its run lengths are for {height}×{width}, and not the image's size")
    if isinstance(counts, str):
        is_whole = bool(_PACKED_RUNS.fullmatch(counts))
    else:
        is_whole = sum(counts) == height * width and min(counts) >= 0
    if not (is_whole and height > 0 and 0 < height * width < _MAX_RUN_PIXELS):
        raise VistxError("its run lengths do not add up to its size")


def _corners(annotation: Json) -> tuple[float, ...]:
    """Return the box as XYXY. With no bbox, it is the one around the outline or the keypoints."""
    if annotation.get("bbox"):
        x, y, width, height = annotation["bbox"]
        return x, y, x + width, y + height
    points = annotation.get("keypoints") or []
    labelled = [points[at : at + 2] for at in range(0, len(points), 3) if points[at + 2]]
    return tuple(bounds(annotation.get("segmentation") or labelled or [[0, 0]]))
