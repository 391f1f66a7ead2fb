"""Turn the ancestry of a watched image into one `Stage` for each step.

An ancestry has a snapshot for every call and statement, but a trace shows steps. So the snapshots
that were made inside one step are grouped, and become that step's `inner` stages. Take a user's
step `PadAndCrop` that calls two of torchvision's functions, in a Compose with `ToTensor`:

    snapshot's call   outer calls            stage
    pad               Compose, PadAndCrop    PadAndCrop, as inner[0]
    crop              Compose, PadAndCrop    PadAndCrop, as inner[1]
    ToTensor          Compose                ToTensor

The Compose is transparent, and gets no stage. Each step becomes a `StepCall`, which
`analysis/step.py` treats exactly like the call of a step that vistx has run itself.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from vistx.analysis.dataset.parents import Genealogy, as_sample
from vistx.analysis.roles.item_picture import picture_sample
from vistx.analysis.step import analyse, analyse_group
from vistx.capture.dataset.history import ImageSnapshot, RecordedCall, Snapshots
from vistx.capture.replay import KnownReplay, Replay
from vistx.capture.running import copy_images
from vistx.data.randomness.global_state import random_state
from vistx.records.call import StepCall
from vistx.records.sample import Sample
from vistx.records.schema import Schema
from vistx.records.source_map import SourceMap
from vistx.records.stage import YOUR_CODE, Ancestry, Stage
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import Draws

StepNumbers = Mapping[int, Sequence[int]]
"""The positions of each step in the editable pipeline, from 1, by the step's `RecordedCall.key`.

One object may be in several positions.
"""

# Two images are first compared on a grid with this spacing, which tells most of them apart at once.
_QUICK_STRIDE = 16


class WatchedStep(NamedTuple):
    """A stage, with the point in the recording at which its step ran.

    Attributes:
        stage: What the step made.
        first_order: The `order` of the first snapshot that the step could make.
        calls: The calls around the step with the outermost first, and then the step's own call.
    """

    stage: Stage
    first_order: int
    calls: Sequence[RecordedCall] = ()


class _StepSnapshots(NamedTuple):
    """The consecutive snapshots of an ancestry that one step has made.

    Attributes:
        opened_call: The step's call, if the watcher has looked inside it. Otherwise it is None,
            and there is one snapshot, from a library's call or from a statement.
        snapshots: The snapshots in order.
    """

    opened_call: RecordedCall | None
    snapshots: list[ImageSnapshot]


class StageBuilder:
    """This makes the stages of one item. Each step is analysed once, whichever outputs share it.

    Args:
        numbers: The positions of the steps in the editable pipeline.
        schema: The dataset's schema, which each input gets.
        full_trace: Whether steps may be run again, and all their pixels compared.

    Attributes:
        genealogy: The parents of the item's snapshots.
        needs_maps: Whether every step's source map is wanted, as it is to follow labels.
    """

    def __init__(self, numbers: StepNumbers, schema: Schema, *, full_trace: bool) -> None:
        self.genealogy = Genealogy()
        self.schema = schema
        self.needs_maps = False
        self._numbers = numbers
        self._full_trace = full_trace
        self._inputs: dict[ImageSnapshot, WatchedStep] = {}
        # The key is a step's last snapshot. None stands for a statement that changed nothing.
        self._steps: dict[ImageSnapshot, WatchedStep | None] = {}

    def start_at(self, root: ImageSnapshot, stage: Stage) -> None:
        """Use an existing stage as the input stage of every ancestry that begins at `root`."""
        self._inputs[root] = WatchedStep(stage, root.order)

    def steps_to(self, snapshot: ImageSnapshot) -> list[WatchedStep]:
        """Return the input of an image, followed by each step from there to this snapshot."""
        root, *descendants = self.genealogy.ancestry(snapshot)
        steps = [self._input_step(root)]
        last_number = 0
        for group in _group_by_step(descendants, depth=0):
            last = group.snapshots[-1]
            if last not in self._steps:
                self._steps[last] = self._make_step(group, steps[-1].stage, last_number)
            step = self._steps[last]
            if step:
                steps.append(step)
                last_number = step.stage.number or last_number
        return steps

    def label_stages(self, snapshot: ImageSnapshot) -> Ancestry:
        """Return a stage for each snapshot of a label mask's ancestry, without any analysis."""
        stages = []
        for ancestor in self.genealogy.ancestry(snapshot):
            joined: tuple[Ancestry, ...] = ()
            if ancestor.sources:
                joined = tuple(map(self.label_stages, self.genealogy.parents(ancestor).others))
            stages.append(_make_label_stage(ancestor, joined))
        return tuple(stages)

    def _input_step(self, root: ImageSnapshot) -> WatchedStep:
        """Return the stage of an image as it was read, in which every pixel is real."""
        if root not in self._inputs:
            sample = replace(
                as_sample(root), files=files_of(root), is_bgr=root.is_bgr, schema=self.schema
            )
            stage = Stage("input", root.image, sample.all_real(), where=root.where)
            self._inputs[root] = WatchedStep(stage, root.order)
        return self._inputs[root]

    def _make_step(
        self, group: _StepSnapshots, before: Stage, last_number: int
    ) -> WatchedStep | None:
        """Return a step of the trace itself, or None for a statement that changed nothing."""
        first = group.snapshots[0]
        number = self._find_number(first, last_number)
        stage = self._make_stage(group, before, depth=0, number=number)
        if stage is None:
            return None

        own_call = group.opened_call or first.call
        calls = []
        for call in first.outer_calls:
            if call is own_call:
                break
            calls.append(call)
        if own_call:
            calls.append(own_call)

        if group.opened_call:
            return WatchedStep(stage, group.opened_call.first_order, calls)
        return WatchedStep(stage, first.order, calls)

    def _find_number(self, snapshot: ImageSnapshot, last_number: int) -> int | None:
        """Return the position in the editable pipeline of the step that has made a snapshot."""
        calls = []
        for call in snapshot.outer_calls:
            # A transparent call has no stage to number. But the editor shows a Lambda as a step.
            if not call.is_transparent or hasattr(call.step, "lambd"):
                calls.append(call)
        if snapshot.call:
            calls.append(snapshot.call)

        for call in calls:
            if call.key in self._numbers:
                numbers = self._numbers[call.key]
                # If one object is in several positions, this is the next that has not run.
                return next((number for number in numbers if number > last_number), numbers[-1])
        return None

    def _make_stage(
        self, group: _StepSnapshots, before: Stage, depth: int, number: int | None = None
    ) -> Stage | None:
        """Return the stage of a step inside `depth` others, or None if a statement did nothing."""
        opened_call = group.opened_call
        if opened_call is None:
            return self._make_leaf_stage(group.snapshots[0], before, number)

        inner: list[Stage] = []
        previous = before
        for inner_group in _group_by_step(group.snapshots, depth + 1):
            stage = self._make_stage(inner_group, previous, depth + 1)
            if stage:
                inner.append(stage)
                previous = stage

        call = _as_step_call(opened_call, group.snapshots[-1], draws={}, number=number)
        replay = None
        # A step that is given several images can be probed only for the first of them.
        if opened_call.probed in self.genealogy.ancestry(group.snapshots[0]):
            replay = _replay_of(opened_call, draws={})
        return analyse_group(call, before, inner, replay, needs_map=self.needs_maps)

    def _make_leaf_stage(
        self, snapshot: ImageSnapshot, before: Stage, number: int | None
    ) -> Stage | None:
        """Return the stage of a library's call or a statement, or None if that did nothing."""
        assert before.sample
        if snapshot.call:
            draws = self._find_draws(snapshot.call, snapshot, before.sample)
            call = _as_step_call(snapshot.call, snapshot, draws, number)
            replay = _replay_of(snapshot.call, draws)
        elif _is_unchanged(before.sample, as_sample(snapshot)):
            return None
        else:
            call = _statement_as_step_call(snapshot, before.sample, number)
            replay = None

        parents = self.genealogy.parents(snapshot)
        joined = []
        for other in parents.others:
            joined.append(tuple(step.stage for step in self.steps_to(other)))
        stage = analyse(
            call, before, replay, joined, full_trace=self._full_trace, needs_map=self.needs_maps
        )

        is_update = parents.main is snapshot.before_update and not joined
        if stage.source_map is None and is_update:
            # `flow += offsets` moves no pixel, though the values may not show that.
            return replace(stage, source_map=SourceMap.identity(before.sample.size))
        return stage

    def _find_draws(self, call: RecordedCall, snapshot: ImageSnapshot, before: Sample) -> Draws:
        """Return what a step drew. If the watcher did not see that, a full trace runs it again."""
        draws = dict(call.draws)
        if draws or not self._full_trace or not call.random_state:
            return draws
        may_be_random = call.effect is not None and call.effect.may_be_random
        was_applied = snapshot.image is not before.image
        if may_be_random and was_applied:
            adapter = adapter_of(type(call.step))
            same_state = random_state(call.random_state, torch_only=adapter.draws_from_torch_alone)
            with suppress(Exception), same_state:
                recording_step = adapter.with_recording(call.step, draws)
                recording_step(copy_images(before.image))
        return draws


def files_of(snapshot: ImageSnapshot) -> tuple[str, ...]:
    """Return a snapshot's file in the form of `Sample.files`, which is empty if it has none."""
    if snapshot.file:
        return (snapshot.file,)
    return ()


def _group_by_step(snapshots: Snapshots, depth: int) -> Iterator[_StepSnapshots]:
    """Group consecutive snapshots by the step that made them, among the steps `depth` deep."""

    def group_key(snapshot: ImageSnapshot) -> RecordedCall | ImageSnapshot:
        steps = [call for call in snapshot.outer_calls if not call.is_transparent]
        if depth < len(steps):
            return steps[depth]
        return snapshot  # it is in no such step, so it makes a group by itself

    for key, members in groupby(snapshots, group_key):
        opened_call = key if isinstance(key, RecordedCall) else None
        yield _StepSnapshots(opened_call, list(members))


def _as_step_call(
    call: RecordedCall, result: ImageSnapshot, draws: Draws, number: int | None
) -> StepCall:
    return StepCall(
        call.name,
        result.image,
        call.step,
        call.effect,
        is_transform=call.is_transform,
        draws=draws,
        is_random=call.is_random,
        where=call.where,
        number=number,
    )


def _statement_as_step_call(
    snapshot: ImageSnapshot, before: Sample, number: int | None
) -> StepCall:
    # A statement's draws are not seen, so a crop counts as random if anything was drawn before it.
    is_random = snapshot.is_random and before.size != as_sample(snapshot).size
    return StepCall(
        YOUR_CODE,
        snapshot.image,
        is_transform=False,
        is_random=is_random,
        where=snapshot.where,
        number=number,
    )


def _replay_of(call: RecordedCall, draws: Draws) -> Replay | None:
    """Return the means to run a call again. A custom step has that only in a full trace."""
    if call.effect:
        return KnownReplay(call.step, draws, call.random_state)
    return call.replay


def _is_unchanged(old: Sample, new: Sample) -> bool:
    """Return whether two images have the same shape, dtype and values."""
    old_dtype = str(getattr(old.image, "dtype", None))
    new_dtype = str(getattr(new.image, "dtype", None))
    if old.shape != new.shape or old_dtype != new_dtype:
        return False
    if len(old.axes) > 3:  # `values` would show only one frame of a clip
        return False
    old_values = old.values()
    new_values = replace(new, axes=old.axes).values()
    grid = np.s_[:, ::_QUICK_STRIDE, ::_QUICK_STRIDE]
    if not np.array_equal(old_values[grid], new_values[grid]):
        return False
    return np.array_equal(old_values, new_values)


def _make_label_stage(snapshot: ImageSnapshot, joined: tuple[Ancestry, ...]) -> Stage:
    mask = snapshot.image
    sample = picture_sample(mask, files_of(snapshot))
    call = snapshot.call
    if call is None:
        return Stage(YOUR_CODE, mask, sample, joined=joined, where=snapshot.where)
    return Stage(
        call.name, mask, sample, step=call.step, effect=call.effect, joined=joined, where=call.where
    )
