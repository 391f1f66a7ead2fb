"""From a list of objects to torchvision's targets."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torchvision import tv_tensors

from vistx.data.formats.common.reading import Target
from vistx.errors import VistxError, warnings_ignored
from vistx.images.files import current_limits
from vistx.transforms._sizes import Size
from vistx.wording import format_shape

Outline = Sequence[Sequence[float]] | Mapping[str, Any]
"""Polygons as x, y, x, y and so on, or COCO's run lengths."""

# Fewer than three corners cover nothing, and pycocotools would take two for a box.
MIN_POLYGON_NUMBERS = 6
# pycocotools takes 80 bytes for each pixel of an outline, inside the image or not.
_LONGEST_OUTLINE = 2_000_000


class Object(NamedTuple):
    label: int
    box: Sequence[float]  # XYXY, in pixels
    outline: Outline = ()
    keypoints: Sequence[float] = ()  # x, y, visibility, x, y and so on


def target_of(
    objects: Sequence[Object], size: Size, *, has_masks: bool = False, points: int = 0
) -> Target:
    """Every image of a set has the same keys, so the set says whether it has masks and points."""
    boxes = torch.tensor([each.box for each in objects], dtype=torch.float32).reshape(-1, 4)
    target = {
        "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size),
        "labels": torch.tensor([each.label for each in objects], dtype=torch.int64),
    }
    if has_masks:
        if len(objects) * size[0] * size[1] > (most := current_limits().instance_pixels):
            got = f"{len(objects):,} of {format_shape(size)}"
            raise VistxError(f"an image's instance masks have at most {most:,} pixels, got {got}")
        masks = np.zeros((len(objects), *size), np.uint8)
        for mask, each in zip(masks, objects, strict=True):
            _paint(mask, each.outline)
        target["masks"] = tv_tensors.Mask(torch.from_numpy(masks))
    if points:
        if len(objects) * points > (most := current_limits().vertices):
            raise VistxError(
                f"an image has at most {most:,} keypoints, got {len(objects) * points:,}"
            )
        table = np.zeros((len(objects), 3 * points), np.float32)
        for row, each in zip(table, objects, strict=True):
            row[: len(each.keypoints)] = each.keypoints
        triples = torch.from_numpy(table).reshape(-1, points, 3)
        target["keypoints"] = tv_tensors.KeyPoints(triples[..., :2].clone(), canvas_size=size)
        target["visibility"] = triples[..., 2].ceil().long()
    return target


def bounds(outline: Outline) -> Sequence[float]:
    """XYXY."""
    if isinstance(outline, Mapping):
        x, y, width, height = _masks().toBbox(_encoded(outline, outline["size"])).tolist()
        return x, y, x + width, y + height
    xs, ys = ([value for polygon in outline for value in polygon[axis::2]] for axis in (0, 1))
    return min(xs), min(ys), max(xs), max(ys)


def _paint(mask: np.ndarray, outline: Outline) -> None:
    if (runs := _encoded(outline, mask.shape)) is None:
        return
    try:
        with warnings_ignored():  # of how it calls NumPy
            painted = _masks().decode(runs)
        if np.count_nonzero(painted) != _masks().area(runs):
            raise ValueError("they end early")
    except ValueError as error:
        raise VistxError("an object's run lengths do not add up to its image") from error
    mask[:] = painted


def _encoded(outline: Outline, size: Sequence[int]) -> object:
    if isinstance(outline, Mapping):
        if list(outline["size"]) != list(size):
            got = format_shape(outline["size"])
            raise VistxError(
                f"run lengths must be of the image's size, {format_shape(size)}, got {got}"
            )
        is_packed = isinstance(outline["counts"], str)
        return dict(outline) if is_packed else _masks().frPyObjects(dict(outline), *size)
    polygons = [list(each) for each in outline if len(each) >= MIN_POLYGON_NUMBERS]
    corners = (np.reshape([0, 0, *each, 0, 0], (-1, 2)) for each in polygons)
    if sum(np.abs(np.diff(each, axis=0)).sum() for each in corners) > _LONGEST_OUTLINE:
        raise VistxError(
            f"an outline is at most {_LONGEST_OUTLINE:,} pixels long, got a longer one"
        )
    return _masks().merge(_masks().frPyObjects(polygons, *size)) if polygons else None


def _masks() -> Any:
    """Imported late, so that the rest of vistx runs on a machine that has only torch."""
    from pycocotools import mask

    return mask
