"""The adapter for Hugging Face's image processors.

A processor resizes, scales and normalises in one call, so to vistx it is one step. Its `Effect`
says what the step is known to do. A padding mask is a bool tensor that is True at real pixels.
"""

import copy
from collections.abc import Mapping

from vistx.records.layout import Image, guess_axes
from vistx.records.sample import Normalization, Sample
from vistx.steps.adapters.base import Adapter
from vistx.steps.effects import (
    UNKNOWN_MASKS,
    UNKNOWN_SIZE,
    AppliedStep,
    Effect,
    NormalizeEffect,
    PaddingMasks,
    Transform,
)

# A call's keyword with one of these prefixes, such as `do_resize`, overrides an attribute.
_SETTING_PREFIXES = ("do_", "image_", "rescale_")


class _ProcessorEffect(NormalizeEffect):
    """What an image processor does. Its `do_...` attributes say which of its parts run."""

    def output_axes(self, step: Transform, before: Sample, image: Image) -> str:
        return guess_axes(image)

    def normalizations(self, step: Transform) -> tuple[Normalization, ...]:
        """Return the step's (mean, std) in a tuple, which is empty if it does not normalise."""
        if getattr(step, "do_normalize", False):
            return super().normalizations(step)
        return ()

    def mean_and_std(self, step: Transform) -> tuple[object, object]:
        return step.image_mean, step.image_std

    def divisor(self, step: Transform) -> float:
        """Return what the step divides by before it subtracts the mean, usually 255."""
        if getattr(step, "do_rescale", False):
            return 1 / step.rescale_factor
        return 1

    def padding_masks(self, applied: AppliedStep) -> PaddingMasks:
        """Return an all-True mask for each image made, if neither input nor step has padding."""
        step = applied.step
        # A centre crop pads an image that is smaller than the crop.
        crops_unresized = getattr(step, "do_center_crop", False) and not step.do_resize
        may_pad = getattr(step, "do_pad", False) or crops_unresized

        mask = applied.before.padding_mask
        if mask is None or not mask.numpy().all() or may_pad:
            return UNKNOWN_MASKS
        unpadded_result = applied.after.all_real()
        return [image.padding_mask for image in unpadded_result.parts]


class TransformersAdapter(Adapter):
    """An adapter that recognises an image processor by the name of its base class."""

    def owns(self, cls: type) -> bool:
        return any(base.__name__ == "BaseImageProcessor" for base in cls.__mro__)

    def effect_of(self, cls: type) -> Effect | None:
        return _ProcessorEffect(may_be_random=False, output_size=UNKNOWN_SIZE)

    def with_call_keywords(self, step: Transform, keywords: Mapping[str, object]) -> Transform:
        """Return a copy to inspect, with the settings that one call overrides."""
        step = copy.copy(step)
        for name, value in keywords.items():
            if name.startswith(_SETTING_PREFIXES):
                step.__dict__[name] = value
        return step
