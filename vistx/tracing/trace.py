"""Run a transform one step at a time."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from vistx.data.items import Item
from vistx.data.layout import Image, guess_axes
from vistx.data.randomness import RandomState, image_seed
from vistx.data.sample import Sample, interpret, named_targets
from vistx.data.targets import has_spatial, recognized
from vistx.data.user_code import FAILURES
from vistx.errors import VistxError, check_int
from vistx.images.files import UnreadableError, reading_under
from vistx.limits import LOCAL, Limits
from vistx.steps.adapters import adapter_of, flatten
from vistx.steps.catalog import effect_of
from vistx.steps.effects import Reorder, Temporal, Transform
from vistx.tracing.advance import describe_error, next_stage
from vistx.tracing.stage import Stage


@dataclass(frozen=True)
class Trace:
    """What each step made of one image. In a notebook it draws itself.

    Attributes:
        input: The stage before the first step.
        steps: A stage for each step that ran; one that failed is the last. A stage has `.name`,
            `.output`, `.mask`, `.targets`, `.axes` (such as "CHW"), `.draws` and `.error`, and if
            it was watched, `.where`: the file and line of its call.
        item: What a watched dataset returned, or None if it raised.
        files: Those that it opened.
        unseen: Why its steps could not be followed, if they could not.
        histories: Of each picture among its targets, such as a label mask, its own stages, if it
            was read apart from the image.
        caught: The error that the dataset caught before it returned another image, if any.
    """

    input: Stage
    steps: list[Stage]
    item: Any = field(default=None, repr=False)
    files: list[str] = field(default_factory=list, repr=False)
    unseen: str = field(default="", repr=False)
    histories: Mapping[str, Sequence[Stage]] = field(default_factory=dict, repr=False)
    caught: str = field(default="", repr=False)

    @property
    def targets(self) -> Mapping[str, Any]:
        return self.stages[-1].targets

    @property
    def stages(self) -> list[Stage]:
        return [self.input, *self.steps]

    @property
    def output(self) -> Any:
        """The transform's result, or None if a step failed."""
        return self.stages[-1].output

    @property
    def mask(self) -> torch.Tensor | list[torch.Tensor] | None:
        """(H, W) or (T, H, W) bool, True at the result's real pixels. None if that is unknown."""
        return self.stages[-1].mask

    def _repr_html_(self) -> str:
        from vistx.views.notebook import trace_html

        return trace_html(self)


def trace(transform: Callable[..., Any], image: Any, seed: int = 0, *, target: Any = None) -> Trace:
    """Run `transform` step by step, and find the padding after each.

    Args:
        transform: Any callable. A `Compose` or an `nn.Sequential` is taken apart.
        image: A PIL image, a (C, H, W) tensor, an (H, W, C) array or a clip.
        seed: `.output` equals `torch.manual_seed(seed); transform(image)`. It also fixes the
            generators that a step or its module owns.
        target: Boxes, keypoints or a label mask, or a dict of them. Each step that takes it is
            called as `step(image, target)`. `.output` stays the image, and `.targets` has the rest.

    Returns:
        A Trace. A step that raises ends it, with the message in its `.error`.
    """
    if not callable(transform):
        hint = "; call its .build()" if hasattr(transform, "build") else ""
        raise VistxError(f"transform must be callable{hint}, got {type(transform).__name__}")
    if isinstance(image, str | os.PathLike):
        raise VistxError(f"read the file first, with vistx.read_image, got the path {image}")
    steps = list(flatten(transform))
    sample = interpret(image, lambda each: _input_axes(each, steps))
    if sample and target is not None:
        sample = replace(sample, targets={**sample.targets, **named_targets(target)})
    sample = sample and recognized(sample, adapter_of(type(transform)).box_format(transform))
    first = first_stage(image, sample, check_int("seed", seed, minimum=0))
    return trace_from(replace(first, target=target), steps)


def trace_from(
    first: Stage, steps: Iterable[Transform], limits: Limits = LOCAL, *, probe: bool = True
) -> Trace:
    stages = [first]
    for step in steps:
        if stages[-1].error:
            break
        stages.append(next_stage(stages[-1], step, limits, probe=probe))
    return Trace(first, stages[1:])


def first_stage(output: object, sample: Sample | None, seed: int) -> Stage:
    state = RandomState.seeded(seed)
    return Stage("input", output, sample and sample.all_real(), random_state=state)


def carrying(stage: Stage) -> Stage:
    """So that the steps after it are given its targets, if there are any to move."""
    return replace(stage, target=dict(stage.targets)) if has_spatial(stage.targets) else stage


def _input_axes(image: Image, steps: Sequence[Transform]) -> str:
    """Nothing in a tensor says what its axes are, but the first step that needs to know does."""
    for step in steps:
        effect = effect_of(step)
        axes = step.source if isinstance(effect, Reorder) else ""
        axes = effect.source if isinstance(effect, Temporal) else axes
        if isinstance(image, torch.Tensor) and image.ndim == len(axes):
            return axes
    return guess_axes(image)


def input_stage(item: Item, seed: int, limits: Limits) -> Stage:
    seed = image_seed(seed, item.name)
    try:
        with reading_under(limits):
            return carrying(first_stage(*item.read(seed), seed))
    except UnreadableError as error:
        reason = error.reason
    except FAILURES as error:  # a dataset may raise anything
        reason = describe_error(error, limits)
    return Stage("input", error=f"cannot read {item.name}: {reason}")
