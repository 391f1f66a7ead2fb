"""The effects of steps that may change values, but move no pixel.

An `Effect` says what a transform is known to do. A padding mask is a bool tensor that is True at
real pixels.
"""

from dataclasses import dataclass

import numpy as np

from vistx.records.sample import Normalization
from vistx.steps.effects.base import (
    UNKNOWN_MASKS,
    AppliedStep,
    Effect,
    PaddingMasks,
    Transform,
    same_size,
)


@dataclass(frozen=True, kw_only=True)
class ValuesOnlyEffect(Effect):
    """The step moves no pixel, so the padding mask stays. It may blur, or convert the type."""

    @property
    def only_resizes_pads_or_crops(self) -> bool:
        """True unless the size changes, as in Hugging Face's processors, which also resize."""
        return self.output_size is same_size

    def padding_masks(self, applied: AppliedStep) -> PaddingMasks:
        """Return the mask of each input image: there are several after a step like FiveCrop."""
        return [part.padding_mask for part in applied.before.parts]


class IdentityEffect(ValuesOnlyEffect):
    """The image is passed on as it is. The step may still change the targets."""


class ColorEffect(ValuesOnlyEffect):
    """The step changes colours and needs any floats in 0..1, so it goes before Normalize."""


class RecolorEffect(ValuesOnlyEffect):
    """The step may reorder or rescale the channels, and only its result shows which it did.

    `cv2.cvtColor` is an example.
    """


class NormalizeEffect(ValuesOnlyEffect):
    """The step computes `(image / divisor - mean) / std` for each channel."""

    def normalizations(self, step: Transform) -> tuple[Normalization, ...]:
        """Return the one (mean, std) of this step. They apply after `divisor`."""
        mean, std = self.mean_and_std(step)
        normalization = (_as_floats(mean), _as_floats(std))
        return (normalization,)

    def mean_and_std(self, step: Transform) -> tuple[object, object]:
        """Return the mean and the std in the form in which the step stores them."""
        return step.mean, step.std

    def divisor(self, step: Transform) -> float:
        """Return what the step divides by before it subtracts the mean, such as 255."""
        return 1


def _as_floats(numbers: object) -> tuple[float, ...]:
    return tuple(np.asarray(numbers, float).ravel().tolist())


class EraseEffect(Effect):
    """The step overwrites a box, as torchvision's RandomErasing does.

    The box shows nothing of the image, so the padding mask counts it as padding.
    """

    def padding_masks(self, applied: AppliedStep) -> PaddingMasks:
        before = applied.before
        mask = before.padding_mask
        has_several_images = bool(before.views)
        if mask is None or has_several_images or not before.axes.endswith("HW"):
            return UNKNOWN_MASKS

        # torchvision calls the box's top, left, height and width i, j, h and w, and its value v.
        # If it finds no box that fits, v2 draws no value, and v1 names the whole image as the box.
        draws = applied.draws
        if draws.get("v") is None or (draws["h"], draws["w"]) == mask.shape[-2:]:
            return [mask]
        rows = slice(draws["i"], draws["i"] + draws["h"])
        columns = slice(draws["j"], draws["j"] + draws["w"])
        erased = mask.clone()
        erased[..., rows, columns] = False
        return [erased]
