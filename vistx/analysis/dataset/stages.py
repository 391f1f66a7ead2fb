"""Turn a watched image's ancestry into step calls, and so into one stage for each transform."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from vistx.analysis.dataset.parents import Genealogy, bare
from vistx.analysis.outputs import picture_sample
from vistx.analysis.step import analyse, analyse_group
from vistx.capture.dataset.history import ImageSnapshot, RecordedCall
from vistx.capture.replay import KnownReplay, Replay
from vistx.capture.running import copied
from vistx.data.randomness.global_state import random_state
from vistx.records.call import StepCall
from vistx.records.sample import Sample
from vistx.records.schema import Schema
from vistx.records.source_map import SourceMap
from vistx.records.stage import YOUR_CODE, Ancestry, Stage
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import Draws

Numbers = Mapping[int, Sequence[int]]
"""The places in the editable pipeline of each of its objects, by id."""

# Two images are compared on so sparse a grid first, which tells most apart at once.
_QUICK_STRIDE = 16


class WatchedStep(NamedTuple):
    """A stage, and where it stands in the run.

    Attributes:
        stage: What the step made.
        start: The order of the first snapshot that it could make.
        calls: Those that were running when it began, the outermost first, and then its own.
    """

    stage: Stage
    start: int
    calls: Sequence[RecordedCall] = ()


class _Group(NamedTuple):
    """The snapshots of one step: several if `holder` has made calls of its own."""

    holder: RecordedCall | None
    snapshots: list[ImageSnapshot]


class StageBuilder:
    """Analyses each step of a run once, however many outputs have gone through it.

    Attributes:
        needs_maps: Whether every step's source map is wanted, as it is to follow labels.
    """

    def __init__(self, numbers: Numbers, schema: Schema, *, full_trace: bool) -> None:
        self.genealogy = Genealogy()
        self._numbers = numbers
        self.schema = schema
        self.needs_maps = False
        self._full_trace = full_trace
        self._steps: dict[ImageSnapshot, WatchedStep | None] = {}  # by their last snapshots
        self._inputs: dict[ImageSnapshot, WatchedStep] = {}

    def start_at(self, root: ImageSnapshot, stage: Stage) -> None:
        """Take a snapshot for a stage that is known already."""
        self._inputs[root] = WatchedStep(stage, root.order)

    def steps_to(self, snapshot: ImageSnapshot) -> list[WatchedStep]:
        """Return the reading of an image, and each step from there to this snapshot."""
        root, *later = self.genealogy.ancestry(snapshot)
        steps = [self._input(root)]
        number = 0
        for group in _groups(later, depth=0):
            last = group.snapshots[-1]
            if last not in self._steps:
                self._steps[last] = self._step(group, steps[-1].stage, number)
            step = self._steps[last]
            if step:
                steps.append(step)
                number = step.stage.number or number
        return steps

    def label_stages(self, snapshot: ImageSnapshot) -> Ancestry:
        """Return a stage for each call that a label mask went through, with no analysis."""
        stages = []
        for each in self.genealogy.ancestry(snapshot):
            others = self.genealogy.parents(each).others if each.sources else ()
            stages.append(_label_stage(each, tuple(map(self.label_stages, others))))
        return tuple(stages)

    def _input(self, root: ImageSnapshot) -> WatchedStep:
        if root not in self._inputs:
            files = (root.file,) if root.file else ()
            sample = replace(bare(root), files=files, is_bgr=root.is_bgr, schema=self.schema)
            stage = Stage("input", root.image, sample.all_real(), where=root.where)
            self._inputs[root] = WatchedStep(stage, root.order)
        return self._inputs[root]

    def _step(self, group: _Group, before: Stage, last_number: int) -> WatchedStep | None:
        first = group.snapshots[0]
        stage = self._stage(group, before, 0, self._number(first, last_number))
        if stage is None:
            return None
        own = group.holder or first.call
        calls = list(first.inside)
        if own in calls:
            del calls[calls.index(own) :]
        if own:
            calls.append(own)
        return WatchedStep(stage, group.holder.start if group.holder else first.order, calls)

    def _number(self, snapshot: ImageSnapshot, last_number: int) -> int | None:
        """Return the place in the editable pipeline of the step that has made a snapshot."""
        # What runs inside a container of the user's own is no step of the editor.
        calls = [x for x in snapshot.inside if not x.is_sequence or hasattr(x.step, "lambd")]
        for call in [*calls, snapshot.call]:
            if call and call.key in self._numbers:
                places = self._numbers[call.key]  # one object may stand in several places
                return next((each for each in places if each > last_number), places[-1])
        return None

    def _stage(
        self, group: _Group, before: Stage, depth: int, number: int | None = None
    ) -> Stage | None:
        """Return None for a statement that has changed nothing."""
        if group.holder is None:
            return self._single(group.snapshots[0], before, number)
        inner: list[Stage] = []
        for each in _groups(group.snapshots, depth + 1):
            stage = self._stage(each, inner[-1] if inner else before, depth + 1)
            if stage:
                inner.append(stage)
        call = _as_step_call(group.holder, group.snapshots[-1], {}, number)
        replay = None
        # A step that is given several images can be probed only for the first of them.
        if group.holder.probed in self.genealogy.ancestry(group.snapshots[0]):
            replay = _replay_of(group.holder, {})
        return analyse_group(call, before, inner, replay, needs_map=self.needs_maps)

    def _single(self, snapshot: ImageSnapshot, before: Stage, number: int | None) -> Stage | None:
        assert before.sample
        recorded = snapshot.call
        if recorded:
            draws = self._draws(recorded, snapshot, before.sample)
            call = _as_step_call(recorded, snapshot, draws, number)
            replay = _replay_of(recorded, draws)
        elif _is_unchanged(before.sample, bare(snapshot)):
            return None
        else:
            call = _as_statement(snapshot, before.sample, number)
            replay = None
        parents = self.genealogy.parents(snapshot)
        joined = []
        for other in parents.others:
            joined.append(tuple(step.stage for step in self.steps_to(other)))
        stage = analyse(
            call, before, replay, joined, full_trace=self._full_trace, needs_map=self.needs_maps
        )
        if stage.source_map is None and parents.main is snapshot.updated and not joined:
            # The values may not show it, as when a field of offsets is added to a flow.
            return replace(stage, source_map=SourceMap.identity(before.sample.size))
        return stage

    def _draws(self, call: RecordedCall, snapshot: ImageSnapshot, before: Sample) -> Draws:
        """Return what a step drew. If that was not overheard, only another run tells."""
        draws = dict(call.draws)
        is_applied = snapshot.image is not before.image
        may_have_drawn = call.effect is not None and call.effect.may_draw and is_applied
        if self._full_trace and may_have_drawn and call.state and not draws:
            adapter = adapter_of(type(call.step))
            same_draws = random_state(call.state, torch_only=adapter.draws_from_torch_alone)
            with suppress(Exception), same_draws:
                adapter.with_recording(call.step, draws)(copied(before.image))
        return draws


def _groups(snapshots: Sequence[ImageSnapshot], depth: int) -> Iterator[_Group]:
    """Group snapshots by the step, so many deep, inside which they were made."""

    def maker(snapshot: ImageSnapshot) -> RecordedCall | ImageSnapshot:
        steps = [call for call in snapshot.inside if not call.is_sequence]
        return steps[depth] if depth < len(steps) else snapshot

    for key, members in groupby(snapshots, maker):
        yield _Group(key if isinstance(key, RecordedCall) else None, list(members))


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


def _as_statement(snapshot: ImageSnapshot, before: Sample, number: int | None) -> StepCall:
    # A statement's draws are not seen, so a crop counts as random if anything was drawn before it.
    is_random = snapshot.is_random and before.size != bare(snapshot).size
    return StepCall(
        YOUR_CODE,
        snapshot.image,
        is_transform=False,
        is_random=is_random,
        where=snapshot.where,
        number=number,
    )


def _replay_of(call: RecordedCall, draws: Draws) -> Replay | None:
    return KnownReplay(call.step, draws, call.state) if call.effect else call.replay


def _is_unchanged(old: Sample, new: Sample) -> bool:
    """Return whether two images have the same values in the same form."""
    dtypes = {str(getattr(each.image, "dtype", None)) for each in (old, new)}
    if old.shape != new.shape or len(dtypes) > 1 or len(old.axes) > 3:
        return False
    before = old.values()
    after = replace(new, axes=old.axes).values()
    sparse = np.s_[:, ::_QUICK_STRIDE, ::_QUICK_STRIDE]
    return np.array_equal(before[sparse], after[sparse]) and np.array_equal(before, after)


def _label_stage(snapshot: ImageSnapshot, joined: tuple[Ancestry, ...]) -> Stage:
    mask = snapshot.image
    sample = picture_sample(mask, (snapshot.file,) if snapshot.file else ())
    call = snapshot.call
    if call is None:
        return Stage(YOUR_CODE, mask, sample, joined=joined, where=snapshot.where)
    return Stage(
        call.name, mask, sample, step=call.step, effect=call.effect, joined=joined, where=call.where
    )
