"""Hugging Face's image processors, each of which resizes, scales and normalises in one call."""

import copy
from collections.abc import Mapping

from vistx.records.layout import Image, guess_axes
from vistx.records.sample import Normalization, Sample
from vistx.steps.adapters.base import Adapter
from vistx.steps.effects import Call, Effect, Masks, Normalize, Transform


class _Processes(Normalize):
    def axes(self, step: Transform, before: Sample, image: Image) -> str:
        return guess_axes(image)

    def normalizations(self, step: Transform) -> tuple[Normalization, ...]:
        return super().normalizations(step) if getattr(step, "do_normalize", False) else ()

    def statistics(self, step: Transform) -> tuple[object, object]:
        return step.image_mean, step.image_std

    def white(self, step: Transform) -> float:
        return 1 / step.rescale_factor if getattr(step, "do_rescale", False) else 1

    def padding_masks(self, call: Call) -> Masks:
        mask, step = call.before.padding_mask, call.step
        crops_small = getattr(step, "do_center_crop", False) and not step.do_resize
        if mask is None or not mask.numpy().all() or getattr(step, "do_pad", False) or crops_small:
            return []
        return [part.padding_mask for part in call.after.all_real().parts]


class Transformers(Adapter):
    def owns(self, cls: type) -> bool:
        return any(base.__name__ == "BaseImageProcessor" for base in cls.__mro__)

    def effect_of(self, cls: type) -> Effect | None:
        return _Processes(draws=False, size=None)

    def as_called(self, step: Transform, keywords: Mapping[str, object]) -> Transform:
        step = copy.copy(step)
        step.__dict__.update({k: x for k, x in keywords.items() if k.startswith(("do_", "image_"))})
        return step
