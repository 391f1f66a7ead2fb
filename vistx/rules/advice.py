"""Adapt the advice to add one of vistx's steps to the user's code.

"Add Letterbox" is wrong in two cases. A pipeline of albumentations needs that library's own step.
And a label mask that the dataset resizes separately would no longer match its image.
"""

from dataclasses import replace
from enum import Enum

from torchvision.tv_tensors import Mask

from vistx.records.item import Output, Role, source_files
from vistx.records.trace import Trace
from vistx.rules.violation import Violation
from vistx.steps.adapters import adapter_of

_SEPARATE_MASK_ADVICE = (
    "The label mask goes its own way, so pass it through that step with the image, as a "
    "tv_tensors.Mask, in place of its own resizing."
)


class FittingStep(Enum):
    """The steps of vistx that change an image's size. Each value is the class's name."""

    LETTERBOX = "Letterbox"  # resizes to fit a size, and pads the rest
    RESIZE_TO_FIT = "ResizeToFit"  # resizes to fit a size, without padding
    PAD_TO_SIZE = "PadToSize"  # pads an image that is smaller than a size
    PAD_TO_MULTIPLE = "PadToMultiple"  # pads each side to a multiple of a number


_IN_ALBUMENTATIONS = {
    FittingStep.LETTERBOX: "A.LongestMaxSize and then A.PadIfNeeded",
    FittingStep.RESIZE_TO_FIT: "A.LongestMaxSize",
    FittingStep.PAD_TO_SIZE: "A.PadIfNeeded",
    FittingStep.PAD_TO_MULTIPLE: "A.PadIfNeeded",
}


class Advice:
    """This words a fix that adds a `FittingStep`, to suit the steps that made one image."""

    def __init__(self, trace: Trace) -> None:
        libraries = {adapter_of(type(stage.step)).name for stage in trace.steps}
        self._is_albumentations = "A" in libraries
        masks = trace.record.with_role(Role.LABEL_MASK)
        self._has_separate_mask = any(_is_transformed_separately(mask) for mask in masks)

    def name(self, step: FittingStep, prefix: str = "") -> str:
        """Return the step's name after `prefix`, or its equivalent in albumentations."""
        if self._is_albumentations:
            return _IN_ALBUMENTATIONS[step]
        return prefix + step.value

    def call(self, step: FittingStep, argument: object) -> str:
        """Return the step as code, with its size or its multiple as the argument."""
        if not self._is_albumentations:
            return f"vistx.transforms.{step.value}({argument})"
        if step is FittingStep.PAD_TO_MULTIPLE:
            divisors = f"pad_height_divisor={argument}, pad_width_divisor={argument}"
            return f"A.PadIfNeeded(None, None, {divisors})"
        return f"{_IN_ALBUMENTATIONS[step]} to {argument}"

    def with_mask_advice(self, fix: str) -> str:
        """Return the fix, with what to do about a label mask that the step would not reach."""
        if self._has_separate_mask and not self._is_albumentations:
            return f"{fix} {_SEPARATE_MASK_ADVICE}"
        return fix

    def adapt(self, violation: Violation) -> Violation:
        """Return the violation, reworded and without its edit if vistx's step would be wrong."""
        if self._is_albumentations or self._has_separate_mask:
            return replace(violation, fix=self.with_mask_advice(violation.fix), edit=None)
        return violation


def _is_transformed_separately(mask: Output) -> bool:
    """Return whether a label mask is read from a file, and is never a `tv_tensors.Mask`."""
    if not mask.stages or not source_files(mask.stages):
        return False
    return not any(isinstance(stage.output, Mask) for stage in mask.stages)
