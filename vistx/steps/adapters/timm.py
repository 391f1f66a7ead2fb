"""The adapter for timm's own classes, which `create_transform` mixes with torchvision's.

An `Effect` says what a transform is known to do to an image's size and padding.
"""

from vistx.steps.adapters.base import Adapter
from vistx.steps.effects import Effect, SpatialEffect, Transform, ValuesOnlyEffect
from vistx.transforms._sizes import Size


def _crop_size(step: Transform, size: Size) -> Size:
    return step.size


_EFFECTS: dict[str, Effect] = {
    "RandomResizedCropAndInterpolation": SpatialEffect(
        output_size=_crop_size, has_fixed_size=True, may_pad=False
    ),
    "MaybeToTensor": ValuesOnlyEffect(may_be_random=False),
    "MaybePILToTensor": ValuesOnlyEffect(may_be_random=False),
}


class TimmAdapter(Adapter):
    """An adapter that recognises timm's transforms by name, and so never imports timm."""

    draws_from_torch_alone = False  # timm also takes random numbers from Python's `random`

    def owns(self, cls: type) -> bool:
        return cls.__module__.startswith("timm.")

    def effect_of(self, cls: type) -> Effect | None:
        """Return None for any other class, such as RandAugment: only running shows what it does."""
        return _EFFECTS.get(cls.__name__)
