"""Call one step of a pipeline directly, and record the call."""

import copy
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import PIL.Image
import torch

from vistx.capture.replay import CustomReplay, KnownReplay, Replay
from vistx.capture.running import copied, name_of
from vistx.data.outputs.rows import with_rows_kept
from vistx.data.outputs.sample import named_targets
from vistx.data.randomness.generators import OwnStates, generators_near
from vistx.data.randomness.global_state import RandomState, random_state
from vistx.records.call import StepCall
from vistx.records.layout import Image
from vistx.records.stage import Stage
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import Draws, Effect, Transform


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """All that the next step of a pipeline starts from.

    Attributes:
        stage: The last one so far.
        random_state: Where the global generators have got to.
        seed: The item's. With its place, that gives the seed of a step of albumentations.
        target: What a step is given after the image, or None if it gets the image alone.
        earlier_bytes: The size of the stages before this one, which a trace keeps.
        needs_maps: Whether every step's source map is wanted, as it is to follow labels.
    """

    stage: Stage
    random_state: RandomState
    seed: int
    target: object = None
    earlier_bytes: int = 0
    needs_maps: bool = False

    @classmethod
    def seeded(cls, stage: Stage, seed: int) -> Self:
        """Return the checkpoint before an item's first step."""
        return cls(stage, RandomState.seeded(seed), seed)

    @property
    def labels(self) -> Any:
        """The targets as a dataset would return them."""
        return dict(self.stage.targets) if self.target is None else self.target


class Captured(NamedTuple):
    """A call, and the state in which it leaves the pipeline."""

    call: StepCall
    replay: Replay | None
    random_state: RandomState
    target: object  # None unless the step has taken the target and returned it


class _Result(NamedTuple):
    """What a step returned, taken apart."""

    output: object
    target: object = None
    kept: Sequence[int] | None = None


def call_step(start: Checkpoint, step: Transform, effect: Effect | None) -> Captured:
    """Run a step that is no container. Whatever it raises is passed on."""
    target = adapter_of(type(step)).target_for(step, start.target, start.stage.targets)
    if effect is None:
        return _call_custom(start, step, target)
    return _call_known(start, step, effect, target)


def _call_known(start: Checkpoint, step: Transform, effect: Effect, target: object) -> Captured:
    adapter = adapter_of(type(step))
    image = start.stage.output
    if getattr(step, "inplace", False):
        image = copied(image)
    draws: Draws = {}
    before = after = start.random_state

    # One thread at a time may use the global generators. A step that needs none, or whose draws
    # are made ahead, works on its pixels outside, so that several images go side by side.
    settled = None if effect.may_draw else step
    if effect.may_draw:
        with random_state(before, torch_only=adapter.draws_from_torch_alone) as capture:
            if not adapter.draws_from_torch_alone:
                before = capture()
            if isinstance(image, PIL.Image.Image | torch.Tensor):
                settled = adapter.draw_ahead(step, image, target, draws)
            if settled is None:
                result = _apply(adapter.with_recording(step, draws), image, target)
            after = capture()
    if settled is None:
        replay = KnownReplay(step, draws, start.random_state)
    else:
        result = _apply(settled, image, target)
        replay = KnownReplay(settled, draws)

    result = _with_rows_kept(result, start, step, target)
    call = _as_call(step, effect, result, draws, is_random=not after.is_at(before))
    return Captured(call, replay, after, result.target)


def _call_custom(start: Checkpoint, step: Transform, target: object) -> Captured:
    runnable = adapter_of(type(step)).as_image_callable(step)
    unused = runnable
    with suppress(Exception):  # so that replays neither see nor change what it counts
        unused = copy.copy(runnable)

    generators = OwnStates(generators_near(runnable))
    with random_state(start.random_state) as capture, generators:
        own = generators.seeded(_own_seed(start))
        before = capture()
        result = _apply(runnable, copied(start.stage.output), copied(target))
        after = capture()
        is_random = not after.is_at(before) or own.has_moved()

    on_image = unused if target is None else partial(_with_target, unused, target)
    replay = CustomReplay(on_image, start.random_state, own)
    result = _with_rows_kept(result, start, step, target)
    call = _as_call(step, None, result, {}, is_random=is_random)
    return Captured(call, replay, after, result.target)


def _own_seed(start: Checkpoint) -> int:
    """Return a seed for a step's own generators, without drawing from the global ones."""
    place = start.earlier_bytes  # which grows with each step, so that two do not draw alike
    return zlib.crc32(start.random_state.cpu.numpy().tobytes(), place % 2**32)


def _apply(step: Transform, image: object, target: object) -> _Result:
    if target is None:
        return _Result(step(image))
    returned = step(image, target)
    if isinstance(returned, tuple | list) and len(returned) == 2:
        return _Result(returned[0], returned[1], getattr(step, "kept", None))
    return _Result(returned)


def _with_target(step: Transform, target: object, image: Image) -> object:
    return _apply(copy.copy(step), image, copied(target)).output


def _with_rows_kept(result: _Result, start: Checkpoint, step: Transform, given: object) -> _Result:
    sample = start.stage.sample
    if result.target is None or not (sample and sample.schema.keeps_rows):
        return result
    return result._replace(target=with_rows_kept(step, given, result.target))


def _as_call(
    step: Transform, effect: Effect | None, result: _Result, draws: Draws, *, is_random: bool
) -> StepCall:
    return StepCall(
        name_of(step),
        result.output,
        step,
        effect,
        draws=draws,
        is_random=is_random,
        labels=None if result.target is None else named_targets(result.target),
        kept=result.kept,
    )
