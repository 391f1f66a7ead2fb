"""Keep a target's rows true to its boxes and its canvas, where torchvision's steps do not.

`SanitizeBoundingBoxes` drops a box with its label, and leaves its keypoints and its `iscrowd`. A
crop moves a keypoint off the image, and leaves it visible.
"""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

_ROW_KEYS = ("keypoints", "visibility", "iscrowd")
_CONTAINERS = (v2.Compose, v2.RandomApply, v2.RandomChoice, v2.RandomOrder)


def keeping_rows(transform: Any, target: Mapping[str, Any]) -> Any:
    """Return a transform that does the same, and mends this target's rows after each step."""
    if target.keys().isdisjoint(_ROW_KEYS):
        return transform
    return _following(transform)


def with_rows_kept(step: Any, before: Any, after: Any) -> Any:
    """Return the target that one step gave, with its rows mended."""
    if not (isinstance(before, Mapping) and isinstance(after, dict)):
        return after
    if type(step) is v2.SanitizeBoundingBoxes:
        return after | _rows_of_kept_boxes(step, before, after)
    return after | _lost_points(before, after)


class _Followed(nn.Module):
    """One step, after which the target's rows are mended."""

    def __init__(self, step: Any) -> None:
        super().__init__()
        self.transforms = [step]  # as a container has them, so that a watcher looks inside

    def forward(self, *inputs: Any) -> Any:
        (step,) = self.transforms
        result = step(*inputs)
        # A container may hand on the image and the target as one tuple.
        before = inputs[0] if len(inputs) == 1 else inputs
        if not (_is_pair(before) and _is_pair(result)):
            return result
        return result[0], with_rows_kept(step, before[1], result[1])


def _following(transform: Any) -> Any:
    """Return a copy of the containers in which each step is followed."""
    if type(transform) not in _CONTAINERS:
        return _Followed(transform)
    container = copy.copy(transform)
    vars(container)["transforms"] = [_following(step) for step in transform.transforms]
    return container


def _is_pair(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2


def _rows_of_kept_boxes(
    step: v2.SanitizeBoundingBoxes, before: Mapping[str, Any], after: Mapping[str, Any]
) -> dict[str, torch.Tensor]:
    keys = [key for key in _ROW_KEYS if key in before and key in after]
    if not keys or "boxes" not in before:
        return {}
    _, is_kept = F.sanitize_bounding_boxes(
        before["boxes"], None, None, step.min_size, step.min_area
    )
    rows = {}
    for key in keys:
        old = before[key]
        if isinstance(old, tv_tensors.TVTensor) and len(old) == len(is_kept):
            rows[key] = tv_tensors.wrap(old[is_kept], like=old)
        elif isinstance(old, torch.Tensor) and len(old) == len(is_kept):
            rows[key] = old[is_kept]
    return rows


def _lost_points(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """Return the visibility, with 0 for each keypoint that the step has moved off the image."""
    points = after.get("keypoints")
    visibility = after.get("visibility")
    if not isinstance(points, tv_tensors.KeyPoints) or points is before.get("keypoints"):
        return {}
    if not isinstance(visibility, torch.Tensor) or visibility.shape != points.shape[:-1]:
        return {}
    height, width = points.canvas_size
    x, y = points.as_subclass(torch.Tensor).unbind(-1)
    # A flip takes x to width - 1 - x, so a point in the last pixel may end just below 0.
    is_inside = (x > -1) & (x <= width) & (y > -1) & (y <= height)
    return {"visibility": visibility * is_inside}
