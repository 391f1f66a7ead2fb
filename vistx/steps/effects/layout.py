"""The effects of steps that change the order of the axes, or the frames of a clip.

An `Effect` says what a transform is known to do. A padding mask is a bool tensor that is True at
real pixels, and has the image's axes without C.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from vistx.records.layout import Image
from vistx.records.sample import Sample
from vistx.steps.effects.base import (
    UNKNOWN_MASKS,
    AppliedStep,
    Effect,
    PaddingMasks,
    Shape,
    Transform,
)


class ReorderEffect(Effect):
    """The step permutes the axes from `step.source`, such as "HWC", to `step.target`."""

    def output_axes(self, step: Transform, before: Sample, image: Image) -> str:
        """Return the axes of the result `image`. An HWC-to-CHW step on a CHW image gives "WCH"."""
        return "".join(before.axes[step.source.index(axis)] for axis in step.target)

    def move_mask(self, applied: AppliedStep, mask: torch.Tensor) -> PaddingMasks:
        """Return the mask of the step's one result, permuted as the image was."""
        old_axes = applied.before.axes.replace("C", "")
        new_axes = applied.after.axes.replace("C", "")
        order = [old_axes.index(axis) for axis in new_axes]
        return [mask.permute(order)]


@dataclass(frozen=True, kw_only=True)
class TemporalEffect(Effect):
    """The step adds, drops or picks frames.

    Attributes:
        frame_masks: A function from a step that has run, and its input's padding mask, which is
            (T, H, W) for a clip, to a padding mask for each clip that the step returned.
        peak_shape_rule: A function from the step and its input's shape to the largest shape that
            it makes, for the memory limit. Leave it out if the step never makes a clip larger.
        expected_axes: The axes that the step needs, such as "CTHW". Leave it out if any will do.
    """

    frame_masks: Callable[[AppliedStep, torch.Tensor], PaddingMasks]
    peak_shape_rule: Callable[[Transform, Shape], Shape] | None = None
    expected_axes: str = ""

    def peak_shape(self, step: Transform, shape: Shape) -> Shape:
        if self.peak_shape_rule is None:
            return shape
        return self.peak_shape_rule(step, shape)

    def move_mask(self, applied: AppliedStep, mask: torch.Tensor) -> PaddingMasks:
        if self.expected_axes and applied.before.axes != self.expected_axes:
            return UNKNOWN_MASKS
        return self.frame_masks(applied, mask)
