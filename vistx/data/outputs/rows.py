"""Keep a target's keypoints consistent with its boxes and its image, where torchvision does not.

A target is a dict such as {"boxes": (N, 4), "keypoints": (N, K, 2), "visibility": (N, K)}, with one
*row* for each of N objects. A visibility of 0 means no keypoint. Two kinds of transform (*step*)
leave it inconsistent:

- `SanitizeBoundingBoxes` drops a box with its label, but keeps its keypoints and its `iscrowd`.
- A crop moves a keypoint off the image, but leaves it marked as visible.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

# The entries of a target that this module fixes.
_ROW_KEYS = ("keypoints", "visibility", "iscrowd")
_CONTAINERS = (v2.Compose, v2.RandomApply, v2.RandomChoice, v2.RandomOrder)


def add_row_fixes(transform: Callable[..., object], example: Mapping[str, object]) -> Any:
    """Return a transform that does the same, and fixes the target's rows after each step.

    The given transform is not changed. It is returned itself if targets with the keys of `example`
    have no rows to fix.
    """
    if example.keys().isdisjoint(_ROW_KEYS):
        return transform
    return _wrap_each_step(transform)


def fix_rows(step: object, before: object, after: object) -> Any:
    """Return the target that a step has returned, with its rows fixed.

    Args:
        step: The step that has run.
        before: The target that it was given.
        after: The target that it returned. This is not changed.
    """
    if not (isinstance(before, Mapping) and isinstance(after, dict)):
        return after
    if type(step) is v2.SanitizeBoundingBoxes:
        return after | _rows_of_kept_boxes(step, before, after)
    return after | _updated_visibility(before, after)


class _RowFixingStep(nn.Module):
    """A wrapper that runs one step, and then fixes the rows of the target."""

    def __init__(self, step: Callable[..., object]) -> None:
        super().__init__()
        # Named as in a Compose, so that a trace lists the step inside and not this wrapper.
        self.transforms = [step]

    def forward(self, *inputs: Any) -> object:
        (step,) = self.transforms
        result: Any = step(*inputs)
        # A container may pass the image and the target on as one tuple.
        given = inputs[0] if len(inputs) == 1 else inputs
        if not (_is_pair(given) and _is_pair(result)):
            return result
        _, old_target = given
        image, new_target = result
        return image, fix_rows(step, old_target, new_target)


def _wrap_each_step(transform: Any) -> nn.Module:
    """Wrap a step, or return a copy of a container in which every step is wrapped."""
    if type(transform) not in _CONTAINERS:
        return _RowFixingStep(transform)
    container = copy.copy(transform)
    # nn.Module's __setattr__ would refuse a list if the user's `transforms` is a ModuleList.
    vars(container)["transforms"] = [_wrap_each_step(step) for step in transform.transforms]
    return container


def _is_pair(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2


def _rows_of_kept_boxes(
    step: v2.SanitizeBoundingBoxes, before: Mapping[str, object], after: Mapping[str, object]
) -> dict[str, torch.Tensor]:
    """Return the keypoints, visibility and `iscrowd` of the boxes that a step has kept."""
    keys = [key for key in _ROW_KEYS if key in before and key in after]
    if not keys or "boxes" not in before:
        return {}
    # The step does not report which boxes it has kept, so that is computed again.
    _, is_kept = F.sanitize_bounding_boxes(
        before["boxes"], min_size=step.min_size, min_area=step.min_area
    )

    kept_rows = {}
    for key in keys:
        rows = before[key]
        if not isinstance(rows, torch.Tensor) or len(rows) != len(is_kept):
            continue
        kept = rows[is_kept]
        if isinstance(rows, tv_tensors.TVTensor):  # indexing gives a plain tensor
            kept = tv_tensors.wrap(kept, like=rows)
        kept_rows[key] = kept
    return kept_rows


def _updated_visibility(
    before: Mapping[str, object], after: Mapping[str, object]
) -> dict[str, torch.Tensor]:
    """Return "visibility" with 0 for each keypoint off the image, if a step has moved them."""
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
