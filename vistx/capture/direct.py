"""Call one step of a pipeline directly, and record the call.

Each step starts from a `Checkpoint`, which includes the random state. So after an edit, a pipeline
can go on from the checkpoint before the edited step, and still draws what a whole run would draw.
"""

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
from vistx.capture.running import copy_images, name_of
from vistx.data.outputs.rows import fix_rows
from vistx.data.outputs.sample import named_targets
from vistx.data.randomness.generators import OwnStates, generators_near
from vistx.data.randomness.global_state import RandomState, random_state
from vistx.records.call import StepCall
from vistx.records.layout import Image
from vistx.records.stage import Stage
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import Draws, Effect, Transform

# The running value of a CRC-32 must lie below this.
_CRC_RANGE = 2**32


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """This holds all that the next step of a pipeline starts from.

    Attributes:
        stage: The latest stage.
        random_state: The global generators' state after that stage.
        seed: The item's seed. A step of albumentations is seeded from this and from its position.
        target: A step's second argument, or None if a step gets the image alone.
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
        """Return the targets in the form in which a dataset would return them."""
        if self.target is None:
            return dict(self.stage.targets)
        return self.target


class Captured(NamedTuple):
    """A recorded call, with the state in which it leaves the pipeline.

    Attributes:
        call: The record of the call.
        replay: The means to run the step again on a probe.
        random_state: The global generators' state after the call.
        target: The target that the step returned, or None unless it took one and returned it.
    """

    call: StepCall
    replay: Replay | None
    random_state: RandomState
    target: object


class _StepResult(NamedTuple):
    """What a step returned, split into the image and the target.

    Attributes:
        output: The transformed image.
        target: The transformed target, if the step returned one.
        kept: The indices of the input boxes that the step kept, if the step reports them.
    """

    output: object
    target: object = None
    kept: Sequence[int] | None = None


def call_step(start: Checkpoint, step: Transform, effect: Effect | None) -> Captured:
    """Run a step that is not a container, and record the call. Its exceptions are not caught.

    `effect` is what the step is known to do, or None for a custom step.
    """
    target = adapter_of(type(step)).target_for(step, start.target, start.stage.targets)
    if effect is None:
        return _call_custom(start, step, target)
    return _call_known(start, step, effect, target)


def _call_known(start: Checkpoint, step: Transform, effect: Effect, target: object) -> Captured:
    """Run a step that vistx knows, and note what it draws.

    Only one thread at a time may use the global generators. A step that draws nothing, or whose
    draws can be made ahead, works on its pixels outside that lock, so images run in parallel.
    """
    adapter = adapter_of(type(step))
    image = start.stage.output
    if getattr(step, "inplace", False):
        image = copy_images(image)
    draws: Draws = {}
    state_before = start.random_state
    state_after = start.random_state

    deterministic_step = None  # a form of the step that needs no generator, if there is one
    if effect.may_be_random:
        torch_only = adapter.draws_from_torch_alone
        with random_state(state_before, torch_only=torch_only) as capture_state:
            if not torch_only:
                state_before = capture_state()
            if isinstance(image, PIL.Image.Image | torch.Tensor):
                deterministic_step = adapter.draw_ahead(step, image, target, draws)
            if deterministic_step is None:
                result = _apply(adapter.with_recording(step, draws), image, target)
            state_after = capture_state()
    else:
        deterministic_step = step

    if deterministic_step is None:
        replay = KnownReplay(step, draws, start.random_state)
    else:
        result = _apply(deterministic_step, image, target)
        replay = KnownReplay(deterministic_step, draws)

    result = _keep_rows_aligned(result, start, step, target)
    call = _as_step_call(step, effect, result, draws, is_random=not state_after.is_at(state_before))
    return Captured(call, replay, state_after, result.target)


def _call_custom(start: Checkpoint, step: Transform, target: object) -> Captured:
    """Run a step that vistx does not know. It gets copies, since it may write in place."""
    runnable = adapter_of(type(step)).as_image_callable(step)
    # Replays use a copy from before the call, so they neither see nor change what the step counts.
    step_to_replay = runnable
    with suppress(Exception):
        step_to_replay = copy.copy(runnable)

    generators = OwnStates(generators_near(runnable))
    with random_state(start.random_state) as capture_state, generators:
        own_states = generators.seeded(_seed_for_own_generators(start))
        state_before = capture_state()
        result = _apply(runnable, copy_images(start.stage.output), copy_images(target))
        state_after = capture_state()
        is_random = not state_after.is_at(state_before) or own_states.has_moved()

    if target is not None:
        step_to_replay = partial(_with_target, step_to_replay, target)
    replay = CustomReplay(step_to_replay, start.random_state, own_states)
    result = _keep_rows_aligned(result, start, step, target)
    call = _as_step_call(step, effect=None, result=result, draws={}, is_random=is_random)
    return Captured(call, replay, state_after, result.target)


def _seed_for_own_generators(start: Checkpoint) -> int:
    """Return a seed for a step's own generators, without drawing from the global generators."""
    torch_state = start.random_state.cpu.numpy().tobytes()
    # The byte count grows with each step, so two steps get different seeds from one state.
    return zlib.crc32(torch_state, start.earlier_bytes % _CRC_RANGE)


def _apply(step: Transform, image: object, target: object) -> _StepResult:
    """Call a step on an image, and also on the target if there is one."""
    if target is None:
        return _StepResult(step(image))
    returned = step(image, target)
    if isinstance(returned, tuple | list) and len(returned) == 2:
        return _StepResult(returned[0], returned[1], kept=getattr(step, "kept", None))
    return _StepResult(returned)


def _with_target(step: Transform, target: object, image: Image) -> object:
    """Call a copy of a step with a copy of its target, and return only the image."""
    return _apply(copy.copy(step), image, copy_images(target)).output


def _keep_rows_aligned(
    result: _StepResult, start: Checkpoint, step: Transform, given_target: object
) -> _StepResult:
    """Keep each object's keypoints in line with its box, if the dataset itself would."""
    sample = start.stage.sample
    if result.target is None or sample is None or not sample.schema.keeps_rows:
        return result
    return result._replace(target=fix_rows(step, given_target, result.target))


def _as_step_call(
    step: Transform, effect: Effect | None, result: _StepResult, draws: Draws, *, is_random: bool
) -> StepCall:
    labels = None
    if result.target is not None:
        labels = named_targets(result.target)
    return StepCall(
        name_of(step),
        result.output,
        step,
        effect,
        draws=draws,
        is_random=is_random,
        labels=labels,
        kept=result.kept,
    )
