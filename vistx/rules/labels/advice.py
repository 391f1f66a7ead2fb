"""Word a fix for the library that the user's steps come from."""

from enum import Enum, auto

from vistx.records.item import Role
from vistx.rules.labels.labelled import LabelledImage
from vistx.steps.adapters import adapter_of

_KEYWORDS = {
    Role.LABEL_MASK: "mask=mask",
    Role.BOXES: "bboxes=boxes",
    Role.KEYPOINTS: "keypoints=points",
}
_WRAPPERS = {Role.LABEL_MASK: "Mask", Role.BOXES: "BoundingBoxes", Role.KEYPOINTS: "KeyPoints"}


class Library(Enum):
    """A library of transforms, for which a fix can name the right argument or type."""

    ALBUMENTATIONS = auto()  # takes labels as keyword arguments
    TORCHVISION = auto()  # v2 and vistx's own transforms, which take labels as tv_tensors
    OTHER = auto()  # any other library, or the user's own code


def library_of(image: LabelledImage) -> Library:
    """Return the library whose steps move this image's labels."""
    adapters = {adapter_of(type(run.stage.step)).name for run in image.traced.runs}
    # albumentations checks the boxes before it runs any step.
    is_refused = image.box_error and image.box_error.package == "albumentations"
    if "A" in adapters or is_refused:
        return Library.ALBUMENTATIONS
    if adapters & {"v2", "vistx"}:
        return Library.TORCHVISION
    return Library.OTHER


def advise_moving_together(image: LabelledImage, role: Role = Role.LABEL_MASK) -> str:
    """Return the fix for labels that did not go through a step with their image."""
    library = library_of(image)
    if library is Library.ALBUMENTATIONS:
        call = f"transform(image=image, {_KEYWORDS[role]})"
        return f"Pass both in one call, {call}, and use both results."
    if library is Library.TORCHVISION:
        wrapper = f"tv_tensors.{_WRAPPERS[role]}"
        return f"Wrap the {role} in {wrapper}, and call transform(image, target) once."
    return f"Do the same to the {role} there. If it is random, take one random choice for both."
