"""The effects of steps that change the order of the axes, or the frames of a clip.

An `Effect` says what a transform is known to do. A padding mask is a bool tensor that is True at
real pixels, and has the image's axes without C.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from vistx.records.layout import Image
from vistx.records.sample import Sample
from vistx.steps.effects.base import AppliedStep, Effect, PaddingMasks, Shape, Transform


class ReorderEffect(Effect):
    """The step permutes the axes from `step.source`, such as "HWC", to `step.target`."""

    def output_axes(self, step: Transform, before: Sample, image: Image) -> str:
        # The input's true axes are permuted, which need not be the ones that the step expects.
        return "".join(before.axes[step.source.index(axis)] for axis in step.target)

    def move_mask(self, applied: AppliedStep, mask: torch.Tensor) -> PaddingMasks:
        old_axes = applied.before.axes.replace("C", "")
        new_axes = applied.after.axes.replace("C", "")
        order = [old_axes.index(axis) for axis in new_axes]
        return [mask.permute(order)]


@dataclass(frozen=True, kw_only=True)
class TemporalEffect(Effect):
    """The step adds, drops or picks frames.

    Attributes:
        frame_masks: A function from the applied step and its input's padding mask, which is
            (T, H, W) for a clip, to the padding masks of the result.
        largest_shape: A function from the step and its input's shape to the largest shape that it
            makes. Leave it out if the step never makes a clip larger.
        expected_axes: The axes that the step needs, such as "CTHW". Leave it out if any will do.
    """

    frame_masks: Callable[[AppliedStep, torch.Tensor], PaddingMasks]
    largest_shape: Callable[[Transform, Shape], Shape] | None = None
    expected_axes: str = ""

    def peak_shape(self, step: Transform, shape: Shape) -> Shape:
        if self.largest_shape is None:
            return shape
        return self.largest_shape(step, shape)

    def move_mask(self, applied: AppliedStep, mask: torch.Tensor) -> PaddingMasks:
        if self.expected_axes and applied.before.axes != self.expected_axes:
            return []
        return self.frame_masks(applied, mask)
