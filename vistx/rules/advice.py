"""Fit the advice to add one of vistx's steps to the code that it is for."""

from dataclasses import replace
from enum import Enum

from torchvision.tv_tensors import Mask

from vistx.records.item import Output, Role, source_files
from vistx.records.trace import Trace
from vistx.rules.violation import Violation
from vistx.steps.adapters import adapter_of

_MASK_GOES_APART = (
    "The label mask goes its own way, so pass it through that step with the image, as a "
    "tv_tensors.Mask, in place of its own resizing."
)


class FittingStep(Enum):
    """A step of vistx that gives an image another size, by its name."""

    LETTERBOX = "Letterbox"
    RESIZE_TO_FIT = "ResizeToFit"
    PAD_TO_SIZE = "PadToSize"
    PAD_TO_MULTIPLE = "PadToMultiple"


_IN_ALBUMENTATIONS = {
    FittingStep.LETTERBOX: "A.LongestMaxSize and then A.PadIfNeeded",
    FittingStep.RESIZE_TO_FIT: "A.LongestMaxSize",
    FittingStep.PAD_TO_SIZE: "A.PadIfNeeded",
    FittingStep.PAD_TO_MULTIPLE: "A.PadIfNeeded",
}


class Advice:
    """Word a fix that adds a fitting step, for the steps that made one image."""

    def __init__(self, trace: Trace) -> None:
        libraries = {adapter_of(type(stage.step)).name for stage in trace.steps}
        self._is_albumentations = "A" in libraries
        self._has_own_mask = any(map(_goes_its_own_way, trace.record.with_role(Role.LABEL_MASK)))

    def name(self, step: FittingStep, prefix: str = "") -> str:
        """Return the step's name after `prefix`, or its like in the library that is in use."""
        if self._is_albumentations:
            return _IN_ALBUMENTATIONS[step]
        return prefix + step.value

    def call(self, step: FittingStep, argument: object) -> str:
        """Return the step with its size or its multiple."""
        if not self._is_albumentations:
            return f"vistx.transforms.{step.value}({argument})"
        if step is FittingStep.PAD_TO_MULTIPLE:
            divisors = f"pad_height_divisor={argument}, pad_width_divisor={argument}"
            return f"A.PadIfNeeded(None, None, {divisors})"
        return f"{_IN_ALBUMENTATIONS[step]} to {argument}"

    def worded(self, fix: str) -> str:
        """Return the fix, with what to do about a label mask that the step would not reach."""
        if self._has_own_mask and not self._is_albumentations:
            return f"{fix} {_MASK_GOES_APART}"
        return fix

    def fitted(self, violation: Violation) -> Violation:
        """Return the violation without its edit, if adding vistx's step would be wrong here."""
        if self._is_albumentations or self._has_own_mask:
            return replace(violation, fix=self.worded(violation.fix), edit=None)
        return violation


def _goes_its_own_way(mask: Output) -> bool:
    """Return whether a label mask is read from a file, and no step of v2 could know it for one."""
    if not mask.stages or not source_files(mask.stages):
        return False
    return not any(isinstance(stage.output, Mask) for stage in mask.stages)
