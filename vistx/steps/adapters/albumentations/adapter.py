"""How vistx recognises, builds, calls and repeats the transforms of albumentations.

A *step* is one transform, and its *draws* are the random parameters of one call. Its `Effect` says
what it is known to do to an image's size and padding. `Adapter` documents each method.
"""

import copy
import importlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from itertools import groupby

import numpy as np

from vistx.data.randomness.global_state import Generator
from vistx.errors import VistxError, warnings_ignored
from vistx.records.layout import Image
from vistx.records.schema import BOX_FORMATS
from vistx.steps.adapters.albumentations import seeding
from vistx.steps.adapters.albumentations.calling import (
    MixedSequence,
    PositionalStep,
    is_called_by_keyword,
    remembered_draws,
)
from vistx.steps.adapters.base import Adapter, Moves
from vistx.steps.effects import (
    UNKNOWN_SIZE,
    Draws,
    Effect,
    SpatialEffect,
    Transform,
    ValuesOnlyEffect,
)

# The settings that make a step pad with black. Mode 0 is OpenCV's BORDER_CONSTANT.
_BLACK_FILL = {"fill": 0, "border_mode": 0, "pad_mode": 0}
# These steps do more than their base class suggests, such as blend images, so they get no effect,
# and vistx runs them on a synthetic image to see what they do.
_PROBED = ("Mosaic", "OverlayElements", "Morphological", "ChannelDropout")


class AlbumentationsAdapter(Adapter):
    """The adapter for every class that is called as `transform(image=array)`."""

    name = "A"  # as in the catalog's "A.Blur"
    modules = ("albumentations", "albumentations.pytorch", "albumentations.pytorch.transforms")
    alias = "A"  # as in exported code
    import_line = "import albumentations as A"
    draws_from_torch_alone = False  # its random numbers come from NumPy and `random`
    remembers_draws = True
    has_channels_last = True
    offers_all_arguments = False  # the editor has controls only for the common ones

    @property
    def is_installed(self) -> bool:
        return find_spec("albumentations") is not None

    def owns(self, cls: type) -> bool:
        return is_called_by_keyword(cls)

    def find_class(self, title: str) -> type:
        if not self.is_installed:
            raise VistxError(f"A.{title} needs albumentations, which is not installed")
        os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it goes online
        return getattr(importlib.import_module("albumentations"), title)

    def effect_of(self, cls: type) -> Effect | None:
        """Return the effect that the base class of one of the library's own steps implies."""
        if not cls.__module__.startswith("albumentations.") or cls.__name__ in _PROBED:
            return None
        base_names = {base.__name__ for base in cls.__mro__}
        if "ImageOnlyTransform" in base_names:
            return ValuesOnlyEffect()
        if "DualTransform" in base_names:
            return SpatialEffect(output_size=UNKNOWN_SIZE)
        return None

    def build(self, cls: type, arguments: Mapping[str, object]) -> Transform:
        with warnings_ignored():  # it would repeat its advice at every edit
            return cls(**arguments)

    def argument_of(self, transform: Transform, name: str) -> object:
        state = self.state(transform)
        # Some steps store one argument for each axis, as `name_x` and `name_y` or in a dict.
        # If the axes differ, the step that is rebuilt from this is unequal, and is discarded.
        stored = state.get(f"{name}_x") or state.get(name, getattr(transform, name, None))
        match stored:
            case {"x": along_x, "y": along_y} if along_x == along_y:
                return along_x
        return stored

    def state(self, transform: Transform) -> Mapping[str, object]:
        if hasattr(transform, "transforms"):
            return {"p": transform.p}
        return transform.get_transform_init_args() | {"p": transform.p}

    def unpack(self, transform: Transform) -> Iterable[Transform] | None:
        return seeding.unpack_sequence(transform)

    def compose(self, steps: Sequence[Transform], like: Transform = None) -> Transform:
        """Return a sequence of the steps that has the box and key point formats of `like`.

        Consecutive albumentations steps share one Compose. The steps given are not changed.
        """
        compose_class = self.find_class("Compose")
        options = _compose_options(like)

        parts: list[Transform] = []
        for is_own, group in groupby(steps, key=lambda step: self.owns(type(step))):
            if is_own:
                with warnings_ignored():
                    parts.append(compose_class(copy.deepcopy(list(group)), **options))
            else:
                parts.extend(group)

        if len(parts) == 1 and self.owns(type(parts[0])):
            return parts[0]
        return MixedSequence(parts)

    def run_container(self, container: Transform, run: Callable[[Transform], object]) -> None:
        seeding.run_container(container, run)

    def as_image_callable(self, step: Transform) -> Transform:
        return PositionalStep(step, draws={})

    def target_for(self, step: Transform, target: object, named: Mapping[str, object]) -> object:
        """Return the targets by name for a step that may move them, or None for any other."""
        if target is None:
            return None
        is_image_only = isinstance(self.effect_of(type(step)), ValuesOnlyEffect)
        if is_image_only or type(step).__name__ == "ToTensorV2":
            return None
        return named

    def box_format(self, step: Transform) -> str:
        processor = getattr(step, "processors", {}).get("bboxes")
        if not processor:
            return ""
        # Only the outermost Compose takes the user's format. Inner steps use the internal one.
        is_outermost = type(step).__name__.endswith("Compose") and step.main_compose
        name = processor.params.format if is_outermost else "albumentations"
        return name if name in BOX_FORMATS else ""

    def generators(self, step: Transform) -> Sequence[Generator]:
        return seeding.generators_within(step)

    def with_recording(self, step: Transform, draws: Draws) -> Transform:
        return PositionalStep(step, draws)

    def last_draws(self, step: Transform) -> Draws:
        return remembered_draws(step)

    def replay_moves(self, step: Transform, draws: Draws) -> Moves:
        """Return a function that repeats the step with a black fill, to show where it pads."""
        black_filling_step = copy.copy(step)
        vars(black_filling_step).update(_BLACK_FILL)
        params = {name: _BLACK_FILL.get(name, value) for name, value in draws["params"].items()}
        if not params:  # the step was skipped
            return []

        def move(image: Image) -> object:
            return black_filling_step.apply(np.asarray(image), **params)

        return [move]

    def explain_missing_targets(self, transform: Transform) -> str:
        needed = set(getattr(transform, "targets_as_params", ())) - {"image"}
        class_name = type(transform).__name__
        if "BBox" in class_name:
            needed.add("boxes")
        elif "MaskIf" in class_name:
            needed.add("a label mask")
        if not needed:
            return ""
        first_need = min(needed)  # one is reason enough
        return f"it needs {first_need}, and here vistx has the image alone"


def _compose_options(like: Transform) -> dict[str, object]:
    """Return the arguments of a Compose that treats targets as `like` does."""
    processors = getattr(like, "processors", {})
    return {
        "bbox_params": processors["bboxes"].params if "bboxes" in processors else None,
        "keypoint_params": processors["keypoints"].params if "keypoints" in processors else None,
        "additional_targets": getattr(like, "additional_targets", None),
        "is_check_shapes": getattr(like, "is_check_shapes", True),
    }
