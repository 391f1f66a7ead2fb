"""Measure and paint an object's outline, with pycocotools so that the pixels are COCO's own."""

from collections.abc import Sequence
from types import ModuleType
from typing import TypedDict

import numpy as np

from vistx.errors import VistxError, warnings_ignored
from vistx.wording import format_shape


class RunLengths(TypedDict):
    """A mask in COCO's run-length encoding.

    Attributes:
        size: The mask's [height, width].
        counts: The lengths of its runs of 0 and of 1 in turn, going down each column. They are
            either a list, or packed into a string.
    """

    size: Sequence[int]
    counts: Sequence[int] | str


Polygon = Sequence[float]
"""The corners of a polygon in pixels, as x, y, x, y and so on."""

Outline = Sequence[Polygon] | RunLengths
"""The shape of one object: the polygons of its parts, or run lengths."""

# Fewer than three corners cover nothing, and pycocotools would take two for a box.
MIN_POLYGON_NUMBERS = 6
# pycocotools allocates 80 bytes for each pixel along an outline, even outside the image.
_MAX_OUTLINE_LENGTH = 2_000_000


def bounding_box(outline: Outline) -> Sequence[float]:
    """Return the XYXY box around all of an outline's corners. Raise ValueError if it has none."""
    if isinstance(outline, dict):
        encoded = _encode_run_lengths(outline, outline["size"])
        left, top, width, height = _coco_masks().toBbox(encoded).tolist()
        return left, top, left + width, top + height

    xs: list[float] = []
    ys: list[float] = []
    for polygon in outline:
        xs += polygon[0::2]
        ys += polygon[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def paint_outline(mask: np.ndarray, outline: Outline) -> None:
    """Set the pixels inside an outline to 1, in an (H, W) mask of zeros."""
    if isinstance(outline, dict):
        encoded = _encode_run_lengths(outline, mask.shape)
    else:
        polygons = [list(polygon) for polygon in outline if len(polygon) >= MIN_POLYGON_NUMBERS]
        if not polygons:
            return
        encoded = _encode_polygons(polygons, mask.shape)

    try:
        with warnings_ignored():  # NumPy warns of how pycocotools calls it
            painted = _coco_masks().decode(encoded)
        # pycocotools raises for runs that are too long, but not for runs that are too short. It
        # leaves the rest of the mask uninitialised, so they are noticed only if that is not zero.
        if np.count_nonzero(painted) != _coco_masks().area(encoded):
            raise ValueError("they end early")
    except ValueError as error:
        raise VistxError("an object's run lengths do not add up to its image") from error
    mask[:] = painted


def _encode_run_lengths(runs: RunLengths, size: Sequence[int]) -> object:
    """Return run lengths in the packed form that pycocotools decodes."""
    if list(runs["size"]) != list(size):
        got = format_shape(runs["size"])
        raise VistxError(
            f"run lengths must be of the image's size, {format_shape(size)}, got {got}"
        )
    is_packed = isinstance(runs["counts"], str)
    if is_packed:
        return dict(runs)
    return _coco_masks().frPyObjects(dict(runs), *size)


def _encode_polygons(polygons: Sequence[Polygon], size: Sequence[int]) -> object:
    """Return the union of some polygons in the packed form that pycocotools decodes."""
    if sum(_walk_length(polygon) for polygon in polygons) > _MAX_OUTLINE_LENGTH:
        raise VistxError(
            f"an outline is at most {_MAX_OUTLINE_LENGTH:,} pixels long, got a longer one"
        )
    parts = _coco_masks().frPyObjects(polygons, *size)
    return _coco_masks().merge(parts)


def _walk_length(polygon: Polygon) -> float:
    """Return the length, as |dx| + |dy|, of the path from the origin along all corners and back.

    That is at least the polygon's perimeter, and is also large for a small polygon far away.
    """
    corners = np.reshape([0, 0, *polygon, 0, 0], (-1, 2))
    return np.abs(np.diff(corners, axis=0)).sum()


def _coco_masks() -> ModuleType:
    """Import pycocotools late, so that the rest of vistx runs on a machine that has only torch."""
    from pycocotools import mask

    return mask
