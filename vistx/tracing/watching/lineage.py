"""From the image that a dataset returned back to its file, and then forward as stages."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby, takewhile
from operator import is_not

from vistx.data.layout import Image, guess_axes, shape_of
from vistx.data.randomness import random_state
from vistx.data.sample import Sample
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import Call, Container, Draws, Effect, Policy, Recolor, Spatial
from vistx.tracing.advance import copied, readable, replayed, with_effect
from vistx.tracing.probes import Zoom, probe_step, rerun
from vistx.tracing.relate import relate
from vistx.tracing.stage import Stage
from vistx.tracing.watching.history import Observed, Version

YOUR_CODE = "your code"

Numbers = Mapping[int, Sequence[int]]
"""The places in the editable pipeline of each of its objects, by id."""


def lineage(version: Version) -> list[Version]:
    """From the image that was read to this one."""
    line = [version]
    while line[-1].sources:
        line.append(_likeliest_source(line[-1]))
    return line[::-1]


def _likeliest_source(version: Version) -> Version:
    if len(version.sources) == 1:
        return version.sources[0]
    made = bare(version)

    def likeness(source: Version) -> tuple[bool, ...]:
        old = bare(source)
        relation = relate(old, made, is_thorough=False)
        is_same, has_file = bool(relation and relation.is_same), bool(source.file)
        is_alike = old.channels == made.channels
        return is_same, bool(relation), has_file, is_alike, old.size == made.size

    return max(version.sources, key=likeness)


def bare(version: Version) -> Sample:
    return Sample(version.image, guess_axes(version.image))


class Stages:
    """Unless thorough, no step is probed."""

    def __init__(self, line: Sequence[Version], numbers: Numbers, *, is_thorough: bool) -> None:
        self._numbers, self._is_thorough, self._number = numbers, is_thorough, 0
        root = line[0]
        files = (root.file,) if root.file else ()
        sample = replace(bare(root), files=files, is_bgr=root.is_bgr).all_real()
        self.input = Stage("input", root.image, sample, where=root.where)
        self.starts: list[int] = []  # when each step made its first version
        self.calls: list[Sequence[Observed]] = []  # that each step ran in, and then its own
        self.steps = list(self._stages(sample, line[1:], 0))

    def number_of(self, calls: Sequence[Observed | None]) -> int | None:
        places = next((self._numbers[x.key] for x in calls if x and x.key in self._numbers), None)
        if not places:
            return None
        self._number = next((each for each in places if each > self._number), places[-1])
        return self._number

    def _stages(self, before: Sample, line: Sequence[Version], depth: int) -> Iterator[Stage]:
        def holder(version: Version) -> Observed | Version:
            steps = [call for call in version.inside if not call.is_sequence]
            return steps[depth] if depth < len(steps) else version

        for call, group in groupby(line, holder):
            versions = list(group)
            if isinstance(call, Observed):
                stage: Stage | None = self._holding(before, call, versions, depth)
            else:
                stage = self._single(before, call)
            if stage and (after := stage.sample):
                if not depth:
                    self.starts.append(call.start if isinstance(call, Observed) else call.order)
                    own = call if isinstance(call, Observed) else call.call
                    outer = takewhile(partial(is_not, own), versions[0].inside)
                    self.calls.append([*outer, *filter(None, [own])])
                    # What runs inside a container of the user's own is no step of the editor.
                    around = (
                        x
                        for x in versions[0].inside
                        if not x.is_sequence or hasattr(x.step, "lambd")
                    )
                    number = self.number_of([*around, versions[0].call])
                    stage = replace(stage, number=number)
                yield stage
                before = after

    def _holding(self, before: Sample, call: Observed, line: list[Version], depth: int) -> Stage:
        inner = tuple(self._stages(before, line, depth + 1))
        image = line[-1].image
        axes = before.axes if type(image) is type(before.image) else guess_axes(image)
        after = (inner and inner[-1].sample) or replace(before, image=image, axes=axes)
        effect: Effect | None = call.effect or Container()
        zoom = None
        if inner and after.padding_mask is None:
            probed, zoom = self._probed(before, after, call)
            if probed.padding_mask is not None:  # it is understood as a whole, and not in parts
                after, effect, inner = probed, None, ()
        after = replace(after, targets={**after.targets, **call.targets})
        draws = {"ran": [stage.name for stage in inner]} if call.effect else {}
        stage = Stage(call.name, after.image, after, None, call.step, effect, draws, inner, zoom)
        return replace(
            stage,
            is_random=call.is_random or bool(call.effect),
            where=call.where,
            replay=None if inner else _replay(call, {}),
        )

    def _single(self, before: Sample, version: Version) -> Stage | None:
        """None for statements that have changed nothing."""
        call, image, zoom = version.call, version.image, None
        effect, draws = (call.effect, dict(call.draws)) if call else (None, {})
        is_alike = type(image) is type(before.image) and shape_of(image) == before.shape
        axes = effect.axes(call.step, before, image) if call and effect else guess_axes(image)
        after = Sample(image, before.axes if is_alike else axes, None, before.targets, before.files)
        if call and effect:
            after, zoom = self._known(before, after, call, draws)
        if not effect or isinstance(effect, Recolor):
            may_move = not effect and (self._is_thorough or not (call and call.is_object))
            relation = relate(before, after, is_thorough=self._is_thorough, may_move=may_move)
            if relation and relation.is_same and not call and _has_same_form(before, after):
                return None
            if relation and not effect:
                after, zoom = relation.sample, (1, 1)
            elif effect:
                seen = relation.sample if relation else Sample(image, axes)
                after = replace(after, normalizations=seen.normalizations, is_bgr=seen.is_bgr)
            elif call:
                after, zoom = self._probed(before, after, call)
        if not call:
            stage = Stage(YOUR_CODE, image, after, zoom=zoom, where=version.where)
            return replace(stage, is_random=version.is_random and before.size != after.size)
        after = replace(after, targets={**after.targets, **call.targets})
        stage = Stage(call.name, image, after, None, call.step, effect, readable(draws), zoom=zoom)
        return replace(
            stage, is_random=call.is_random, where=call.where, replay=_replay(call, draws)
        )

    def _known(
        self, before: Sample, after: Sample, call: Observed, draws: dict[str, object]
    ) -> tuple[Sample, Zoom]:
        step, effect, adapter = call.step, call.effect, adapter_of(type(call.step))
        assert effect
        seeded = partial(random_state, call.state or 0, torch_only=adapter.draws_from_torch_alone)
        is_applied = after.image is not before.image
        if self._is_thorough and call.state and effect.draws and is_applied and not draws:
            with suppress(Exception), seeded():  # only another run tells what it drew
                adapter.recording(step, draws)(copied(before.image))
        if isinstance(effect, Policy) and is_applied and "operations" not in draws:
            return replace(after, normalizations=before.normalizations, is_bgr=before.is_bgr), None
        if call.is_object and hasattr(step, "p") and not draws:
            draws["applied"] = is_applied
        replays = partial(adapter.replays, step, draws)
        mask = before.padding_mask
        is_replayed = (
            isinstance(effect, Spatial)
            and mask is not None
            and (effect.pads or not mask.numpy().all())
        )
        with seeded() if call.state and is_applied and is_replayed else nullcontext():
            return with_effect(Call(step, before, after, draws, replays), effect)

    def _probed(self, before: Sample, after: Sample, call: Observed) -> tuple[Sample, Zoom]:
        if not (call.rerun and call.state and call.own):
            return after, None
        return probe_step(call.rerun, call.state, before, after, call.own)


def _replay(call: Observed, draws: Draws) -> Callable[[Image], object] | None:
    adapter = adapter_of(type(call.step))
    if isinstance(call.effect, Spatial):
        seeded = partial(random_state, call.state or 0, torch_only=adapter.draws_from_torch_alone)
        return partial(replayed, partial(adapter.replays, call.step, draws), seeded)
    return (
        partial(rerun, call.rerun, call.state, call.own)
        if call.rerun and call.state and call.own
        else None
    )


def _has_same_form(one: Sample, other: Sample) -> bool:
    dtypes = [getattr(each.image, "dtype", None) for each in (one, other)]
    return one.shape == other.shape and str(dtypes[0]) == str(dtypes[1])
