"""Trace a transform by running it one step at a time.

Each step leads from one `Checkpoint` to the next. A checkpoint holds the stage together with the
random state and the targets, so a pipeline can be resumed after any of its steps.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from vistx.analysis.outputs import trace_of_item
from vistx.analysis.pixels.likeness import likeliest_map
from vistx.analysis.step import analyse, analyse_group
from vistx.analysis.views import with_branches
from vistx.capture.direct import Checkpoint, call_step
from vistx.capture.failures import failure_of
from vistx.capture.growth import check_bytes, check_growth
from vistx.capture.replay import CustomReplay
from vistx.capture.running import name_of
from vistx.data.loading import Item
from vistx.data.outputs.sample import named_targets, pictures_in, sample_from_item
from vistx.data.outputs.targets import has_spatial, with_typed_targets
from vistx.data.randomness.global_state import RandomState, random_state, step_seed
from vistx.data.user_code import FAILURES
from vistx.errors import VistxError, check_int
from vistx.images.files import UnreadableError, use_limits
from vistx.limits import LOCAL, Limits
from vistx.records.call import StepCall
from vistx.records.failure import RETURNED_NONE, FailureKind
from vistx.records.layout import Image, guess_axes
from vistx.records.sample import Sample
from vistx.records.stage import Stage
from vistx.records.trace import Trace
from vistx.steps.adapters import adapter_of, flatten
from vistx.steps.catalog import effect_of
from vistx.steps.effects import (
    ContainerEffect,
    Effect,
    ReorderEffect,
    SpatialEffect,
    TemporalEffect,
    Transform,
)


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
    seed = check_int("seed", seed, minimum=0)
    steps = list(flatten(transform))

    sample = sample_from_item(image, partial(_input_axes, steps=steps))
    if sample:
        if target is not None:
            sample = replace(sample, targets={**sample.targets, **named_targets(target)})
        sample = with_typed_targets(sample, adapter_of(type(transform)).box_format(transform))
    start = replace(first_checkpoint(image, sample, seed), target=target, needs_maps=True)

    checkpoints = run_steps(start, steps)
    last = checkpoints[-1]
    item = last.stage.output
    if target is not None:
        item = (item, last.labels)
    return trace_of_item(item, [checkpoint.stage for checkpoint in checkpoints])


def _input_axes(image: Image, steps: Sequence[Transform]) -> str:
    """Return the axes of the input, such as "CHW" or "TCHW".

    A tensor does not say what its axes are, so the first step that expects certain axes decides.
    """
    if not isinstance(image, torch.Tensor):
        return guess_axes(image)
    for step in steps:
        effect = effect_of(step)
        if isinstance(effect, ReorderEffect) and len(step.source) == image.ndim:
            return step.source
        if isinstance(effect, TemporalEffect) and len(effect.expected_axes) == image.ndim:
            return effect.expected_axes
    return guess_axes(image)


def first_checkpoint(image: object, sample: Sample | None, seed: int) -> Checkpoint:
    """Return the checkpoint before the first step, at which all pixels are real."""
    stage = Stage("input", image, sample and sample.all_real())
    return Checkpoint.seeded(stage, seed)


def read_item(item: Item, seed: int, limits: Limits) -> Checkpoint:
    """Load an item, and return the checkpoint before its first step.

    If the item cannot be read, the checkpoint's stage holds the failure.
    """
    try:
        with use_limits(limits):
            image, sample = item.read(seed)
        return with_forwarded_targets(first_checkpoint(image, sample, seed))
    except UnreadableError as error:
        failure = failure_of(error, limits, FailureKind.UNREADABLE_FILE)
        failure = replace(failure, text=error.reason)
    except FAILURES as error:  # a dataset may raise anything
        failure = failure_of(error, limits)
    failure = replace(failure, text=f"cannot read {item.name}: {failure.text}", cause=failure.text)
    return Checkpoint.seeded(Stage("input", failure=failure), seed)


def with_forwarded_targets(checkpoint: Checkpoint) -> Checkpoint:
    """Return the checkpoint set up so that the next steps are given the stage's spatial targets.

    Source maps are also asked for if there are such targets, or further images, to follow.
    """
    targets = checkpoint.stage.targets
    if has_spatial(targets):
        return replace(checkpoint, target=dict(targets), needs_maps=True)
    if pictures_in(dict(targets)):
        return replace(checkpoint, needs_maps=True)
    return checkpoint


def run_steps(
    start: Checkpoint,
    steps: Iterable[Transform],
    limits: Limits = LOCAL,
    *,
    full_trace: bool = True,
) -> list[Checkpoint]:
    """Return `start` and the checkpoint after each step, up to the first that fails."""
    checkpoints = [start]
    for number, step in enumerate(steps, 1):
        if checkpoints[-1].stage.failure:
            break
        checkpoints.append(advance(checkpoints[-1], step, limits, number, full_trace=full_trace))
    return checkpoints


def advance(
    start: Checkpoint,
    step: Transform,
    limits: Limits = LOCAL,
    number: int | None = None,
    *,
    full_trace: bool = True,
) -> Checkpoint:
    """Run one step, and return the next checkpoint. If the step fails, its stage holds the failure.

    Args:
        start: The checkpoint before the step.
        step: The transform to run.
        limits: How much work and memory the step may take.
        number: The step's position in the pipeline, from 1, or None inside a container.
        full_trace: Whether a custom step may be replayed on probes, and all values are compared.
    """
    effect = effect_of(step)
    if number and adapter_of(type(step)).remembers_draws:
        # Such a step has generators of its own, which are seeded by its position in the pipeline.
        state = replace(start.random_state, others=step_seed(start.seed, number))
        start = replace(start, random_state=state)
    try:
        if isinstance(effect, ContainerEffect):
            end = _run_container(start, step, effect, limits, number, full_trace=full_trace)
        else:
            end = _run_step(start, step, effect, limits, number, full_trace=full_trace)
        sample = end.stage.sample
        if sample and 0 in sample.size:
            raise VistxError(f"it leaves no pixels, got size {sample.size}")
        check_bytes(end.earlier_bytes + end.stage.nbytes, limits)
    except FAILURES as error:  # any step may raise anything, and showing it is the job
        failure = failure_of(error, limits)
        failed = Stage(name_of(step), failure=failure, step=step, effect=effect, number=number)
        return replace(start, stage=failed)
    return end


def _run_step(
    start: Checkpoint,
    step: Transform,
    effect: Effect | None,
    limits: Limits,
    number: int | None,
    *,
    full_trace: bool,
) -> Checkpoint:
    """Call and analyse a step that is no container."""
    before = start.stage
    if effect:
        check_growth(step, effect, before, limits, start.target is not None)
    call, replay, state, target = call_step(start, step, effect)
    if call.output is None:
        failed = Stage(call.name, failure=RETURNED_NONE, step=step, number=number)
        return replace(start, stage=failed)

    call = replace(call, number=number)
    stage = analyse(call, before, replay, full_trace=full_trace, needs_map=start.needs_maps)
    if full_trace and isinstance(replay, CustomReplay):
        stage = with_branches(stage, call, before, replay)
    if target is None and start.target is not None and before.sample and stage.sample:
        if _moves_pixels(effect, before.sample, stage.sample):
            # The step took no targets. They are dropped, since later steps would refuse targets
            # that no longer fit the image.
            stage = replace(stage, leaves_targets=True)
        else:
            target = start.target
    earlier_bytes = start.earlier_bytes + before.nbytes
    return replace(
        start, stage=stage, random_state=state, target=target, earlier_bytes=earlier_bytes
    )


def _moves_pixels(effect: Effect | None, old: Sample, new: Sample) -> bool:
    """Return whether a step has moved the pixels, so that the old targets no longer fit."""
    if new.size != old.size:
        return True
    if effect:
        return isinstance(effect, SpatialEffect) and new.image is not old.image
    source_map = likeliest_map(old, new)
    return source_map is not None and not source_map.is_identity


def _run_container(
    start: Checkpoint,
    container: Transform,
    effect: ContainerEffect,
    limits: Limits,
    number: int | None,
    *,
    full_trace: bool,
) -> Checkpoint:
    """Let a container such as RandomApply make its own choices, and trace the steps it picks."""
    checkpoints = [start]

    def run(child: Transform) -> None:
        for step in flatten(child):
            if checkpoints[-1].stage.failure:
                return
            resumed = replace(checkpoints[-1], random_state=RandomState.capture())
            checkpoints.append(advance(resumed, step, limits, full_trace=full_trace))
            checkpoints[-1].random_state.restore()

    with random_state(start.random_state) as capture:
        adapter_of(type(container)).run_container(container, run)
        state = capture()

    last = checkpoints[-1]
    call = StepCall(name_of(container), last.stage.output, container, effect, number=number)
    inner = [checkpoint.stage for checkpoint in checkpoints[1:]]
    stage = analyse_group(call, start.stage, inner)
    earlier_bytes = max(last.earlier_bytes, start.earlier_bytes + start.stage.nbytes)
    return replace(last, stage=stage, random_state=state, earlier_bytes=earlier_bytes)
