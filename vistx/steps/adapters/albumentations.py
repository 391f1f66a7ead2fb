"""albumentations and its successor. Their objects are recognised without importing either."""

import copy
import importlib
import inspect
import os
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import groupby

import numpy as np
import PIL.Image

from vistx.data.outputs.sample import named_targets
from vistx.data.outputs.targets import has_spatial
from vistx.data.randomness.generators import Generator, OwnStates, seed_generator
from vistx.data.randomness.global_state import step_seed
from vistx.errors import VistxError, warnings_ignored
from vistx.records.layout import Image
from vistx.records.schema import BOX_FORMATS
from vistx.steps.adapters.base import Adapter
from vistx.steps.adapters.keywords import Keywords
from vistx.steps.effects import Draws, Effect, Pointwise, Spatial, Transform

_BLACK = {"fill": 0, "border_mode": 0, "pad_mode": 0}
_BLENDS = ("Mosaic", "OverlayElements", "Morphological", "ChannelDropout")


class Albumentations(Adapter):
    name, alias, import_line = "A", "A", "import albumentations as A"
    modules = tuple(f"albumentations{x}" for x in ("", ".pytorch", ".pytorch.transforms"))
    draws_from_torch_alone = offers_all_arguments = False
    remembers_draws = has_channels_last = True

    @property
    def is_installed(self) -> bool:
        return find_spec("albumentations") is not None

    def find(self, title: str) -> type:
        if not self.is_installed:
            raise VistxError(f"A.{title} needs albumentations, which is not installed")
        os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it goes online
        return getattr(importlib.import_module("albumentations"), title)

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
        is_sequence = type(transform).__name__ in ("Compose", "Sequential")
        return transform.transforms if is_sequence and getattr(transform, "p", 1) == 1 else None

    def effect_of(self, cls: type) -> Effect | None:
        kinds = {base.__name__ for base in cls.__mro__}
        if not cls.__module__.startswith("albumentations.") or cls.__name__ in _BLENDS:
            return None
        if "ImageOnlyTransform" in kinds:
            return Pointwise()
        return Spatial(size=None) if "DualTransform" in kinds else None

    def build(self, cls: type, arguments: Mapping[str, object]) -> Transform:
        with warnings_ignored():  # its advice, at every edit
            return cls(**arguments)

    def argument(self, transform: Transform, name: str) -> object:
        state = self.state(transform)
        match state.get(f"{name}_x") or state.get(name, getattr(transform, name, None)):
            case {"x": x, "y": y} if x == y:
                return x
            case value:
                return value

    def state(self, transform: Transform) -> Mapping[str, object]:
        if hasattr(transform, "transforms"):
            return {"p": transform.p}
        return transform.get_transform_init_args() | {"p": transform.p}

    def generators(self, step: Transform) -> Sequence[Generator]:
        """Since version 2 it has its own, which no global seed reaches."""
        held = getattr(step, "transforms", None)
        inner = map(self.generators, held if isinstance(held, list | tuple) else ())
        return [*super().generators(step), *(each for found in inner for each in found)]

    def alone(self, step: Transform) -> Transform:
        return _ByKeyword(step, {})

    def target_for(self, step: Transform, target: object, named: Mapping[str, object]) -> object:
        is_given = target is not None and not isinstance(self.effect_of(type(step)), Pointwise)
        return named if is_given and type(step).__name__ != "ToTensorV2" else None

    def box_format(self, step: Transform) -> str:
        """Between its steps, a Compose keeps boxes in a format of its own."""
        if not (processor := getattr(step, "processors", {}).get("bboxes")):
            return ""
        is_outermost = type(step).__name__.endswith("Compose") and step.main_compose
        name = processor.params.format if is_outermost else "albumentations"
        return name if name in BOX_FORMATS else ""

    def recording(self, step: Transform, draws: Draws) -> Transform:
        return _ByKeyword(step, draws)

    def drawn_by(self, step: Transform) -> Draws:
        params = getattr(step, "params", {})
        return {"params": params} | ({"applied": bool(params)} if getattr(step, "p", 1) < 1 else {})

    def replays(self, step: Transform, draws: Draws) -> Sequence[Callable[[Image], object]]:
        black = copy.copy(step)
        vars(black).update(_BLACK)
        params = {key: _BLACK.get(key, value) for key, value in draws["params"].items()}
        return [lambda probe: black.apply(np.asarray(probe), **params)] if params else []

    def run_among(self, container: Transform, run: Callable[[Transform], object]) -> None:
        seed = random.getrandbits(32)
        members = _members(container)
        places: Sequence[int] = range(len(members))
        with OwnStates(self.generators(container)):
            _seed(container, seed)
            if not (places and container.py_random.random() < container.p):
                return
            if _is_one_of(container):
                places = [container.random_generator.choice(len(places), p=container.transforms_ps)]

        for place in places:
            for step, own_seed in _seeds_within(members[place], step_seed(seed, place)):
                random.seed(own_seed)
                run(step)

    def composed(self, steps: Sequence[Transform], like: Transform = None) -> Transform:
        """With the box and keypoint formats of `like`. Its steps are left as they are."""
        found = getattr(like, "processors", {})
        formats = [found[key].params if key in found else None for key in ("bboxes", "keypoints")]
        more = getattr(like, "additional_targets", None)
        checks = getattr(like, "is_check_shapes", True)
        compose = partial(self.find("Compose"), additional_targets=more, is_check_shapes=checks)
        parts: list[Transform] = []
        for is_own, group in groupby(steps, lambda step: self.owns(type(step))):
            run = list(group)
            with warnings_ignored():
                parts += [compose(copy.deepcopy(run), *formats)] if is_own else run
        return parts[0] if len(parts) == 1 and self.owns(type(parts[0])) else _Mixed(parts)

    def obstacle(self, transform: Transform) -> str:
        needs = set(getattr(transform, "targets_as_params", ())) - {"image"}
        name = type(transform).__name__
        needs |= {"boxes"} if "BBox" in name else {"a label mask"} if "MaskIf" in name else set()
        return f"it needs {min(needs)}, and here vistx has the image alone" if needs else ""


def seed_by_place(pipeline: Transform, seed: int) -> None:
    """Have each step of a pipeline draw as it would if vistx ran the steps one at a time."""
    for step, own_seed in _seeds_within(pipeline, seed):
        _seed(step, random.Random(own_seed).getrandbits(32))


def _seeds_within(pipeline: Transform, seed: int) -> list[tuple[Transform, int]]:
    return [(step, step_seed(seed, n)) for n, step in enumerate(_flattened(pipeline), 1)]


def _flattened(step: Transform) -> list[Transform]:
    members = Albumentations().unpack(step)
    if members is None:
        return [step]
    return [each for member in members for each in _flattened(member)]


def _members(container: Transform) -> list[Transform]:
    """Return the steps that it holds, as they run once it has picked them."""
    members = list(getattr(container, "transforms", None) or ())
    if _is_one_of(container):
        members = list(map(copy.copy, members))
        for member in members:
            member.p = 1  # its own chance was its weight
    return members


def _is_one_of(container: Transform) -> bool:
    return type(container).__name__ == "OneOf"


def _seed(step: Transform, seed: int) -> None:
    for number, generator in enumerate(Adapter.generators(Albumentations(), step)):
        seed_generator(generator, seed, number)
    for place, member in enumerate(_members(step)):
        seed_by_place(member, step_seed(seed, place))


class _ByKeyword:
    """Called as torchvision's steps are, and drawing from the global seed."""

    def __init__(self, step: Transform, draws: Draws) -> None:
        self.__name__, self.transforms, self._draws = type(step).__name__, [step], draws
        self.kept: list[int] | None = None  # the boxes that its last call left

    def __call__(self, image: object, *targets: object) -> object:
        (step,), adapter, start = self.transforms, Albumentations(), random.getstate()
        pixels = np.array(image) if isinstance(image, PIL.Image.Image) else image
        named = named_targets(targets) if len(targets) == 1 else {}
        keywords = Keywords(step, named) if has_spatial(named) else None
        if keywords:
            step = keywords.compose.transforms[0]
        with OwnStates(adapter.generators(step)) as own:
            _seed(step, random.getrandbits(32))
            seeded = OwnStates(own.generators)
            if keywords:
                output, moved, self.kept = keywords(pixels)
                targets = (moved if isinstance(targets[0], Mapping) else moved.popitem()[1],)
            else:
                output = step(image=pixels)["image"]
            if not seeded.has_moved():
                random.setstate(start)
        self._draws.update(adapter.drawn_by(step))
        return (output, *targets) if targets else output


class _Mixed:
    """Called as albumentations is, with other libraries' steps among its own."""

    def __init__(self, steps: Sequence[Transform]) -> None:
        self.transforms = steps

    def __call__(self, **data: object) -> Mapping[str, object]:
        for step in self.transforms:
            is_own = Albumentations().owns(type(step))
            data = step(**data) if is_own else data | {"image": step(data["image"])}
        return data
