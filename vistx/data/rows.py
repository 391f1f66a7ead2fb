"""Keep each object's keypoints with its box, which torchvision's filter of boxes does not."""

from collections.abc import Mapping
from typing import Any

from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F


def transformed(transform: Any, image: Any, target: Any) -> Any:
    """`transform(image, target)`, in which no row of keypoints outlives its box."""
    has_points = isinstance(target, Mapping) and "keypoints" in target
    if not (has_points and _filters(transform)):
        return transform(image, target)
    if type(transform) is v2.Compose:
        for step in transform.transforms:
            image, target = transformed(step, image, target)
        return image, target
    image, after = transform(image, target)
    return image, with_rows_kept(transform, target, after)


def with_rows_kept(step: Any, before: Any, after: Any) -> Any:
    if type(step) is not v2.SanitizeBoundingBoxes or "keypoints" not in after:
        return after
    _, is_kept = F.sanitize_bounding_boxes(
        before["boxes"], None, None, step.min_size, step.min_area
    )
    if len(points := before["keypoints"]) != len(is_kept):
        return after
    rows = {"keypoints": tv_tensors.wrap(points[is_kept], like=points)}
    return after | rows | {key: before[key][is_kept] for key in before.keys() & {"visibility"}}


def _filters(transform: Any) -> bool:
    if type(transform) is v2.Compose:
        return any(map(_filters, transform.transforms))
    return type(transform) is v2.SanitizeBoundingBoxes
