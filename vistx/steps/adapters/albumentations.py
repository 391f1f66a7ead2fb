"""albumentations, whose transforms are recognised without importing it."""

import copy
import inspect
import random
from collections.abc import Iterable

import numpy as np
import PIL.Image

from vistx.steps.adapters.base import Adapter
from vistx.steps.effects import Transform


class Albumentations(Adapter):
    def owns(self, cls: type) -> bool:
        """By its way of being called: `transform(image=array)`, and never with a bare image."""
        if not inspect.isfunction(cls.__call__):
            return False
        parameters = inspect.signature(cls.__call__).parameters
        image = parameters.get("image")
        if "force_apply" in parameters or (image and image.kind is image.KEYWORD_ONLY):
            return True
        return [each.kind for each in parameters.values()][1:] == [inspect.Parameter.VAR_KEYWORD]

    def unpack(self, transform: Transform) -> Iterable[Transform] | None:
        is_sequence = type(transform).__name__ == "Compose" and getattr(transform, "p", 1) == 1
        return transform.transforms if is_sequence else [_ByKeyword(transform)]


class _ByKeyword:
    def __init__(self, transform: Transform) -> None:
        self.__name__ = type(transform).__name__
        self.transform = copy.deepcopy(transform)  # since calling it reseeds it

    def __call__(self, image: object) -> object:
        # In version 2 each transform has generators of its own, which no seed would reach.
        if reseed := getattr(self.transform, "set_random_seed", None):
            reseed(random.getrandbits(32))
        pixels = np.array(image) if isinstance(image, PIL.Image.Image) else image
        return self.transform(image=pixels)["image"]
