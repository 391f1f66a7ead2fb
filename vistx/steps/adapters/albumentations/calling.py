"""Wrappers that convert between the two ways to call a step, which is one transform.

torchvision's way is `image = step(image)`. albumentations' is `data = step(image=array)`, where
`data` is a dict with the key "image".
"""

import inspect
import random
from collections.abc import Mapping, Sequence

import numpy as np
import PIL.Image

from vistx.data.outputs.sample import named_targets
from vistx.data.outputs.targets import has_spatial
from vistx.data.randomness.generators import OwnStates
from vistx.steps.adapters.albumentations.seeding import SEED_BITS, generators_within, seed_step
from vistx.steps.adapters.albumentations.targets import StepWithTargets
from vistx.steps.effects import Draws, Transform


def is_called_by_keyword(cls: type) -> bool:
    """Return whether a class is called as `transform(image=array)`, and never with a bare image."""
    if not inspect.isfunction(cls.__call__):
        return False
    parameters = inspect.signature(cls.__call__).parameters
    if "force_apply" in parameters:  # the library's own steps and containers all take it
        return True
    image = parameters.get("image")
    if image and image.kind is image.KEYWORD_ONLY:
        return True
    # The remaining case is `def __call__(self, **data)`.
    after_self = list(parameters.values())[1:]
    return len(after_self) == 1 and after_self[0].kind is inspect.Parameter.VAR_KEYWORD


def remembered_draws(step: Transform) -> Draws:
    """Return the random "params" of a step's last call and, if p < 1, whether it "applied"."""
    params = getattr(step, "params", {})
    draws: Draws = {"params": params}
    if getattr(step, "p", 1) < 1:
        draws["applied"] = bool(params)
    return draws


class PositionalStep:
    """A wrapper that lets a step of albumentations be called as torchvision's steps are.

    Call it as `step(image)` or `step(image, target)`, where `target` may be a dict of several.
    Only these forms move targets: with more arguments, all after the image come back unchanged.

    The step's own generators are seeded from the global `random` for each call, and then restored.

    Args:
        step: The step to wrap.
        draws: A dict into which each call writes the step's random parameters.

    Attributes:
        transforms: A list of the one step, so that `vistx.watch` sees the wrapper as a container.
        kept: The indices of the boxes that the last call with targets kept, or None.
    """

    def __init__(self, step: Transform, draws: Draws) -> None:
        self.__name__ = type(step).__name__
        self.transforms = [step]
        self.kept: list[int] | None = None
        self._draws = draws

    def __call__(self, image: object, *targets: object) -> object:
        (step,) = self.transforms
        state_before = random.getstate()
        pixels = np.array(image) if isinstance(image, PIL.Image.Image) else image

        named = named_targets(targets) if len(targets) == 1 else {}
        with_targets = None
        if has_spatial(named):
            with_targets = StepWithTargets(step, named)
            step = with_targets.step

        with OwnStates(generators_within(step)) as original_states:  # restored on exit
            seed_step(step, random.getrandbits(SEED_BITS))
            states_after_seeding = OwnStates(original_states.generators)
            if with_targets:
                output, new_targets, self.kept = with_targets(pixels)
                targets = (_in_form_of(targets[0], new_targets),)
            else:
                output = step(image=pixels)["image"]
            # vistx takes a step for random if it advances `random`, which seeding it has done.
            has_drawn = states_after_seeding.has_moved()
            if not has_drawn:
                random.setstate(state_before)

        self._draws.update(remembered_draws(step))
        if targets:
            return output, *targets
        return output


def _in_form_of(given: object, moved: dict[str, object]) -> object:
    """Return the moved targets as a dict if a dict was given, and else the one target by itself."""
    if isinstance(given, Mapping):
        return moved
    _, target = moved.popitem()
    return target


class MixedSequence:
    """A sequence of steps from any library, which is called like albumentations' Compose.

    A step of another library is given the image alone.
    """

    def __init__(self, steps: Sequence[Transform]) -> None:
        self.transforms = steps

    def __call__(self, **data: object) -> Mapping[str, object]:
        for step in self.transforms:
            if is_called_by_keyword(type(step)):
                data = step(**data)
            else:
                data = data | {"image": step(data["image"])}
        return data
