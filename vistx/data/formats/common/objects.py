"""Turn the objects of one image into a target of torchvision's types."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torchvision import tv_tensors

from vistx.data.formats.common.outlines import Outline, paint_outline
from vistx.errors import VistxError
from vistx.images.files import current_limits
from vistx.transforms._sizes import Size
from vistx.wording import format_shape

Target = dict[str, torch.Tensor]
"""The labels of one image, under keys such as "boxes" and "labels"."""


class AnnotatedObject(NamedTuple):
    """A labelled object in an image. All coordinates are in pixels, from the top left corner.

    Attributes:
        label: The index of its class.
        box: Its left, top, right and bottom (XYXY).
        outline: Its polygons or run lengths, if it has any.
        keypoints: The x, y and visibility of each of its keypoints, in one flat list.
    """

    label: int
    box: Sequence[float]
    outline: Outline = ()
    keypoints: Sequence[float] = ()


def objects_to_target(
    objects: Sequence[AnnotatedObject],
    size: Size,
    *,
    has_masks: bool = False,
    keypoint_count: int = 0,
) -> Target:
    """Return the target of an image with N objects.

    All images of a dataset must get the same keys, so `has_masks` and `keypoint_count` describe the
    whole dataset. An object that lacks an outline or keypoints gets zeros.

    Args:
        objects: The image's objects.
        size: The image's (height, width).
        has_masks: Whether any object of the dataset has an outline.
        keypoint_count: K, the highest number of keypoints that an object of the dataset has.

    Returns:
        "boxes" (N, 4) and "labels" (N,). With `has_masks`, also "masks" (N, H, W). With a
        `keypoint_count`, also "keypoints" (N, K, 2) and "visibility" (N, K).
    """
    boxes = torch.tensor([obj.box for obj in objects], dtype=torch.float32).reshape(-1, 4)
    target = {
        "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size),
        "labels": torch.tensor([obj.label for obj in objects], dtype=torch.int64),
    }
    if has_masks:
        target["masks"] = tv_tensors.Mask(_instance_masks(objects, size))
    if keypoint_count:
        keypoints = _keypoint_table(objects, keypoint_count)
        target["keypoints"] = tv_tensors.KeyPoints(keypoints[..., :2].clone(), canvas_size=size)
        # A file of predictions has a confidence in 0..1 in place of COCO's flag of 0, 1 or 2.
        # Rounding up keeps the flags, and makes any confidence above 0 count as labelled.
        target["visibility"] = keypoints[..., 2].ceil().long()
    return target


def _instance_masks(objects: Sequence[AnnotatedObject], size: Size) -> torch.Tensor:
    """Return the (N, H, W) uint8 masks of the objects' outlines."""
    height, width = size
    limit = current_limits().instance_pixels
    if len(objects) * height * width > limit:
        got = f"{len(objects):,} of {format_shape(size)}"
        raise VistxError(f"an image's instance masks have at most {limit:,} pixels, got {got}")

    masks = np.zeros((len(objects), height, width), np.uint8)
    for mask, obj in zip(masks, objects, strict=True):
        paint_outline(mask, obj.outline)
    return torch.from_numpy(masks)


def _keypoint_table(objects: Sequence[AnnotatedObject], keypoint_count: int) -> torch.Tensor:
    """Return the (N, K, 3) x, y and visibility of the objects' keypoints."""
    total = len(objects) * keypoint_count
    limit = current_limits().vertices  # keypoints share the limit on the corners of polygons
    if total > limit:
        raise VistxError(f"an image has at most {limit:,} keypoints, got {total:,}")

    table = np.zeros((len(objects), 3 * keypoint_count), np.float32)
    for row, obj in zip(table, objects, strict=True):
        row[: len(obj.keypoints)] = obj.keypoints
    return torch.from_numpy(table).reshape(-1, keypoint_count, 3)
