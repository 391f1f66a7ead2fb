"""Run one step on a stage, and work out what the next stage is."""

import copy
import os
import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
import torch

from vistx._compat import tree_map
from vistx.data.generators import OwnStates, generators_near
from vistx.data.layout import Image, guess_axes, shape_of, torchvision_axes
from vistx.data.randomness import RandomState, random_state
from vistx.data.sample import Sample, interpret
from vistx.data.targets import recognized
from vistx.data.user_code import FAILURES
from vistx.errors import T, VistxError
from vistx.limits import LOCAL, Limits
from vistx.steps.adapters import adapter_of, flatten
from vistx.steps.catalog import effect_of
from vistx.steps.effects import Call, Container, Draws, Effect, Spatial, Transform
from vistx.tracing.box_errors import box_error
from vistx.tracing.carry import Carrier
from vistx.tracing.growth import check_bytes, check_growth
from vistx.tracing.probes import Zoom, probe_step, rerun
from vistx.tracing.relate import relate
from vistx.tracing.stage import Stage

_FOLDERS = re.compile(r"(?<![\w.])(?:[A-Za-z]:\\|/)(?!\s)[^'\"\n]*[/\\]")
_UNTOLD = {"_", "fn_idx", "v", "displacement", "coefficients", "needs_crop", "needs_pad", "params"}
_UNTOLD |= {"is_within_crop_area"}
_RENAMED = {"i": "top", "j": "left", "h": "height", "w": "width"}


def next_stage(
    before: Stage, step: Transform, limits: Limits = LOCAL, *, probe: bool = True
) -> Stage:
    """Without `probe`, a custom step runs only once, and is judged by its values."""
    state = before.random_state
    assert state, "a failed stage has no next"
    name, effect = name_of(step), effect_of(step)
    try:
        if effect is None:
            stage = _run_custom(before, state, step, probe)
        elif isinstance(effect, Container):
            stage = _run_container(before, state, step, limits, probe)
        else:
            check_growth(step, effect, before, limits)
            stage = _run_known(before, state, step, effect)
        if stage.sample and 0 in stage.sample.size:
            raise VistxError(f"it leaves no pixels, got size {stage.sample.size}")
        earlier = max(before.earlier_bytes + before.nbytes, stage.earlier_bytes)
        check_bytes(earlier + stage.nbytes, limits)
    except FAILURES as error:  # any step may raise anything, and showing it is the job
        text = describe_error(error, limits)
        return Stage(name, error=text, step=step, effect=effect, box_error=box_error(error))
    return replace(stage, name=name, step=step, effect=effect, earlier_bytes=earlier)


def name_of(step: Transform) -> str:
    return getattr(step, "__name__", type(step).__name__)


def _run_known(before: Stage, state: RandomState, step: Transform, effect: Effect) -> Stage:
    adapter, draws, old = adapter_of(type(step)), Draws(), before.sample
    given = copied(before.output) if getattr(step, "inplace", False) else before.output
    carrier = Carrier(step, before)
    seeded = partial(random_state, state, torch_only=adapter.draws_from_torch_alone)
    # One thread at a time may use the global generators. A step that needs none, or whose draws
    # are made ahead, works on its pixels outside, so that several images go side by side.
    settled, start, after = None if effect.draws else step, state, state
    if effect.draws:
        with seeded() as capture:
            start = state if adapter.draws_from_torch_alone else capture()
            if isinstance(given, PIL.Image.Image | torch.Tensor):
                settled = adapter.drawn_ahead(step, given, carrier.given, draws)
            if not settled:
                output = carrier.call(adapter.recording(step, draws), given, carrier.given)
            after = capture()
    if settled:
        output = carrier.call(settled, given, carrier.given)

    sample = _sample_after(before, output, partial(effect.axes, step, old) if old else None)
    is_applied = not (sample.image is old.image if sample and old else output is given)
    if hasattr(step, "p") and not draws:
        draws["applied"] = is_applied
    zoom = replay = None
    if sample and old:
        call = Call(step, old, sample, draws, partial(adapter.replays, settled or step, draws))
        draws_again = is_applied and not settled and isinstance(effect, Spatial)
        with seeded() if draws_again else nullcontext():
            sample, zoom = with_effect(call, effect)
        replay = partial(replayed, call.replays, seeded if draws_again else nullcontext)
    stage = Stage("", output, sample, draws=readable(draws), zoom=zoom, random_state=after)
    return carrier.onto(replace(stage, is_random=not after.is_at(start), replay=replay), effect)


def replayed(
    moves: Callable[[], Sequence[Callable[[Image], object]]],
    seeded: Callable[[], AbstractContextManager[object]],
    image: Any,
) -> object:
    with seeded():
        for move in moves():
            image = move(image)
    return image


def with_effect(call: Call, effect: Effect) -> tuple[Sample, Zoom]:
    """The result of a known step, with its padding mask and its normalisations."""
    old, sample = call.before, call.after
    with suppress(Exception):  # a step that ran may still refuse a probe
        sample = sample.with_masks(effect.padding_masks(call))
    added = effect.normalizations(call.step) if call.draws.get("applied", True) else ()
    is_bgr = old.is_bgr if sample.channels == 3 else None
    sample = replace(sample, normalizations=old.normalizations + added, is_bgr=is_bgr)
    return sample, effect.zoom(call) if old.is_as_steps_expect else None


def _run_container(
    before: Stage, state: RandomState, container: Transform, limits: Limits, probe: bool
) -> Stage:
    """It makes its own choices, and the steps that it picks are traced."""
    stages = [before]

    def run(child: Transform) -> None:
        for step in flatten(child):
            if not stages[-1].error:
                resumed = replace(stages[-1], random_state=RandomState.capture())
                stages.append(next_stage(resumed, step, limits, probe=probe))
                (stages[-1].random_state or state).restore()

    with random_state(state) as capture:
        adapter_of(type(container)).run_among(container, run)
        after = capture()
    last, inner = stages[-1], tuple(stages[1:])
    error, draws = last.error and f"{last.name}: {last.error}", {"ran": [x.name for x in inner]}
    stage = replace(last, error=error, draws=draws, inner=inner)
    stage = replace(stage, kept=last.kept if len(inner) == 1 else None)
    return replace(stage, zoom=None, is_random=True, random_state=after)


def _run_custom(before: Stage, state: RandomState, step: Transform, probe: bool) -> Stage:
    carrier, step = Carrier(step, before), adapter_of(type(step)).alone(step)
    unused, old, zoom = step, before.sample, None
    with random_state(state) as capture, OwnStates(generators_near(step)) as callers:
        own = callers.seeded(_own_seed(before, state))
        with suppress(Exception):  # so that probes neither see nor change what it counts
            unused = copy.copy(step)
        start = capture()
        output = carrier.call(step, copied(before.output), copied(carrier.given))
        after = capture()
        is_random = not after.is_at(start) or own.has_moved()
    if output is None:
        raise VistxError("it returned None")

    def axes_of(image: Image) -> str:
        is_alike = old and type(image) is type(old.image) and shape_of(image) == old.shape
        return old.axes if old and is_alike else guess_axes(image)

    def with_target(image: Image) -> object:
        return copy.copy(carrier).call(copy.copy(unused), image, copied(carrier.given))

    alone = unused if carrier.given is None else with_target
    sample = _sample_after(before, output, axes_of)
    if sample and old:
        sample = replace(sample, normalizations=())
        if probe and output is sample.image and before.output is old.image:
            sample, zoom = probe_step(alone, state, old, sample, own)
        elif relation := relate(old, sample, is_thorough=probe, may_move=probe):
            sample, zoom = relation.sample, (1, 1)
    stage = Stage("", output, sample, zoom=zoom, is_random=is_random, random_state=after)
    return carrier.onto(replace(stage, replay=partial(rerun, alone, state, own)), None)


def _own_seed(before: Stage, state: RandomState) -> int:
    """Return a seed for a step's own generators, without drawing from the global ones."""
    place = before.earlier_bytes  # which grows with each step, so that two do not draw alike
    return zlib.crc32(state.cpu.numpy().tobytes(), place % 2**32)


def _sample_after(
    before: Stage, output: object, axes_of: Callable[[Image], str] | None
) -> Sample | None:
    """Its padding is still unknown. Targets that did not pass through the step stay."""
    old = before.sample
    is_bare = old is not None and (before.output is old.image or bool(old.several))
    sample = interpret(output, axes_of or torchvision_axes, is_bare=is_bare)
    if not (sample and old):
        return sample
    sample = replace(sample, files=old.files, normalizations=old.normalizations, schema=old.schema)
    sample = recognized(sample, like=old) if sample.targets else sample
    return replace(sample, targets={**old.targets, **sample.targets})


def copied(item: T) -> T:
    """For a step that may write into its input, which is also an earlier stage's output."""

    def copy_of(leaf: object) -> object:
        if isinstance(leaf, torch.Tensor):
            return leaf.clone()
        return leaf.copy() if isinstance(leaf, PIL.Image.Image | np.ndarray) else leaf

    return tree_map(copy_of, item)


def readable(draws: Draws) -> Draws:
    told = ((key, x) for key, x in draws.items() if key not in _UNTOLD and x is not None)
    listed = ((key, x.tolist() if isinstance(x, torch.Tensor) else x) for key, x in told)
    return {_RENAMED.get(key, key.removesuffix("_factor")): x for key, x in listed}


def describe_error(error: BaseException, limits: Limits) -> str:
    text = str(error) if isinstance(error, VistxError) else f"{type(error).__name__}: {error}"
    if limits.server_paths:
        return text
    if isinstance(error, OSError) and isinstance(error.filename, str | os.PathLike):
        text = text.replace(str(error.filename), os.path.basename(error.filename))  # also relative
    return _FOLDERS.sub("", text)
