"""The classes that timm's `create_transform` puts among torchvision's, known by their names."""

from vistx.steps.adapters.base import Adapter
from vistx.steps.effects import Effect, Pointwise, Spatial, Transform
from vistx.transforms._sizes import Size


def _given_size(step: Transform, size: Size) -> Size:
    return step.size


_CROPS = Spatial(size=_given_size, fixes_size=True, pads=False)
_EFFECTS: dict[str, Effect] = {"RandomResizedCropAndInterpolation": _CROPS}
_EFFECTS |= dict.fromkeys(["MaybeToTensor", "MaybePILToTensor"], Pointwise(draws=False))


class Timm(Adapter):
    draws_from_torch_alone = False

    def owns(self, cls: type) -> bool:
        return cls.__module__.startswith("timm.")

    def effect_of(self, cls: type) -> Effect | None:
        return _EFFECTS.get(cls.__name__)
