"""The analyser: work out what one step has done to an image.

A pipeline that vistx runs and a dataset that it watches both come here, one call at a time. A step
that vistx knows is judged by its effect. Any other is judged by evidence: by what it makes of
probes, if it can be run again, and by the values that went in and came out.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import torch

from vistx.analysis.channels import stack_of
from vistx.analysis.pixels.composites import match_composite
from vistx.analysis.pixels.explanation import Explanation
from vistx.analysis.pixels.known import known_map, padding_masks
from vistx.analysis.pixels.likeness import likeliest_map
from vistx.analysis.pixels.matching import match
from vistx.analysis.pixels.probing import probe, probe_several
from vistx.capture.replay import CustomReplay, Replay
from vistx.data.outputs.sample import interpret
from vistx.data.outputs.targets import recognized
from vistx.records.call import StepCall
from vistx.records.layout import Image, guess_axes, shape_of, torchvision_axes
from vistx.records.sample import Sample
from vistx.records.source_map import SourceMap
from vistx.records.stage import Ancestry, Stage
from vistx.steps.effects import (
    AppliedStep,
    ContainerEffect,
    Draws,
    Effect,
    PolicyEffect,
    RecolorEffect,
)

# These random parameters are too long to show, or say nothing to a reader.
_HIDDEN_DRAWS = {
    "_",
    "coefficients",
    "displacement",
    "fn_idx",
    "is_within_crop_area",
    "needs_crop",
    "needs_pad",
    "params",
    "v",
}
_DRAW_NAMES = {"i": "top", "j": "left", "h": "height", "w": "width"}


class _Found(NamedTuple):
    """A step's result with its padding and its tone, and its map, as far as they were found."""

    sample: Sample
    source_map: SourceMap | None = None

    @classmethod
    def of(cls, explanation: Explanation | None, unexplained: Sample) -> Self:
        if explanation is None:
            return cls(unexplained)
        return cls(explanation.sample, explanation.source_map)


def analyse(
    call: StepCall,
    before: Stage,
    replay: Replay | None = None,
    joined: Sequence[Ancestry] = (),
    *,
    full_trace: bool,
    needs_map: bool = False,
) -> Stage:
    """Return the stage that a call has made.

    Args:
        call: What was seen of the step.
        before: The stage that it was given.
        replay: Runs it again, if it can be.
        joined: The other images that went into its result.
        full_trace: Whether a custom step may be run again on probes, and all values are compared.
        needs_map: Whether a full trace also finds the source maps that padding can do without.
    """
    old = before.sample
    new = _read_result(call, before)
    draws = dict(call.draws)
    if call.effect and call.is_transform and hasattr(call.step, "p") and not draws:
        draws["applied"] = _is_applied(call, before, new)

    source_map = None
    needs_map = needs_map and full_trace
    if old and new:
        is_bare = before.output is old.image and call.output is new.image
        prober = replay if isinstance(replay, CustomReplay) and is_bare and full_trace else None
        if joined:
            new, source_map = _of_several(old, joined, new, prober, full_trace)
        elif call.effect:
            known = AppliedStep(call.step, old, new, draws)
            new, source_map = _by_effect(call.effect, known, replay, full_trace, needs_map)
        else:
            new, source_map = _by_evidence(call, old, new, prober, full_trace, needs_map)
        if source_map is None and needs_map and not joined:
            source_map = likeliest_map(old, new)
        if joined or old.stacked:
            new = replace(new, stacked=stack_of([old, *_last_samples(joined)], new))
        if call.labels is not None:
            new = recognized(replace(new, targets=call.labels), like=old)
    return Stage(
        call.name,
        call.output,
        new,
        step=call.step,
        effect=call.effect,
        draws=_readable(draws),
        joined=tuple(joined),
        source_map=source_map,
        is_random=call.is_random,
        where=call.where,
        number=call.number,
        kept=call.kept,
        leaves_targets=before.leaves_targets,
    )


def analyse_group(
    call: StepCall,
    before: Stage,
    inner: Sequence[Stage],
    replay: Replay | None = None,
    *,
    needs_map: bool = False,
) -> Stage:
    """Return the stage of a container or a custom step, from those of the calls that it made."""
    last = inner[-1] if inner else before
    failure = last.failure
    if failure:
        failure = replace(failure, text=f"{last.name}: {failure.text}")
    stage = Stage(
        call.name,
        last.output,
        last.sample,
        failure,
        call.step,
        call.effect or ContainerEffect(),
        draws={"ran": [each.name for each in inner]} if call.effect else {},
        inner=tuple(inner),
        joined=tuple(other for each in inner for other in each.joined),
        source_map=_map_of_group(before, inner),
        is_random=call.is_random or call.effect is not None,
        where=call.where,
        number=call.number,
        kept=last.kept if len(inner) == 1 else None,
        leaves_targets=last.leaves_targets,
    )
    if not (before.sample and last.sample and inner and isinstance(replay, CustomReplay)):
        return stage
    lacks_padding = last.sample.padding_mask is None
    lacks_map = needs_map and stage.source_map is None
    if stage.joined or not (lacks_padding or lacks_map):
        return stage

    # A step that is not understood in its parts may be understood as a whole.
    whole = probe(replay, before.sample, last.sample, needs_map=needs_map)
    if whole is None:
        return stage
    if not lacks_padding or whole.sample.padding_mask is None:
        return replace(stage, source_map=stage.source_map or whole.source_map)
    return replace(
        stage,
        sample=whole.sample,
        source_map=whole.source_map,
        effect=None,
        inner=(),
    )


def _map_of_group(before: Stage, inner: Sequence[Stage]) -> SourceMap | None:
    """Compose the maps of a group's stages. Its inputs are `before`, and all that join them."""
    if before.sample is None:
        return None
    whole = SourceMap.identity(before.sample.size)
    for stage in inner:
        if stage.source_map is None:
            return None
        others = [SourceMap.identity(each.size) for each in _last_samples(stage.joined)]
        whole = stage.source_map.after([whole, *others])
    return whole


def _last_samples(joined: Sequence[Ancestry]) -> list[Sample]:
    return [stages[-1].sample for stages in joined if stages[-1].sample]


def _read_result(call: StepCall, before: Stage) -> Sample | None:
    """Return the image in a step's output. Targets that did not pass through the step stay."""
    old = before.sample
    if old is None:
        return interpret(call.output, torchvision_axes if call.effect else guess_axes)
    if call.effect:
        axes_of = partial(call.effect.output_axes, call.step, old)
    else:
        axes_of = partial(_axes_after_custom_step, old)
    was_bare = before.output is old.image or bool(old.views)
    new = interpret(call.output, axes_of, is_bare=was_bare)
    if new is None:
        return None
    new = replace(new, files=old.files, schema=old.schema)
    if new.targets:
        new = recognized(new, like=old)
    return replace(new, targets={**old.targets, **new.targets})


def _axes_after_custom_step(old: Sample, image: Image) -> str:
    is_alike = type(image) is type(old.image) and shape_of(image) == old.shape
    return old.axes if is_alike else guess_axes(image)


def _is_applied(call: StepCall, before: Stage, new: Sample | None) -> bool:
    if new and before.sample:
        return new.image is not before.sample.image
    return call.output is not before.output


def _by_effect(
    effect: Effect, call: AppliedStep, replay: Replay | None, full_trace: bool, needs_map: bool
) -> _Found:
    step, old, new, draws = call
    normalizations = old.normalizations
    if draws.get("applied", True):
        normalizations += effect.normalizations(step)
    is_bgr = old.is_bgr if new.channels == 3 else None
    new = replace(new, normalizations=normalizations, is_bgr=is_bgr)
    if isinstance(effect, RecolorEffect):
        new = _with_observed_tone(old, new, full_trace)
    if (
        isinstance(effect, PolicyEffect)
        and new.image is not old.image
        and "operations" not in draws
    ):
        return _Found(new)

    source_map = known_map(effect, call, replay, needs_map=needs_map)
    with suppress(Exception):  # a step that ran may still refuse a probe
        new = new.with_masks(padding_masks(effect, call, replay, source_map))
    return _Found(new, source_map)


def _with_observed_tone(old: Sample, new: Sample, full_trace: bool) -> Sample:
    unknown = replace(new, normalizations=(), is_bgr=None)
    matched = match(old, unknown, full_trace=full_trace, may_move=False)
    if matched is None:
        return unknown
    return replace(new, normalizations=matched.sample.normalizations, is_bgr=matched.sample.is_bgr)


def _by_evidence(
    call: StepCall,
    old: Sample,
    new: Sample,
    replay: CustomReplay | None,
    full_trace: bool,
    needs_map: bool,
) -> _Found:
    """Probes tell more of a transform. Values tell enough of most functions, and far sooner."""
    found = None
    if replay and call.is_transform:
        found = probe(replay, old, new, needs_map=needs_map)
    if found is None:
        may_move = full_trace or not call.is_transform
        found = match(old, new, full_trace=full_trace, may_move=may_move)
    if found is None and replay and not call.is_transform:
        found = probe(replay, old, new, needs_map=needs_map)
    if found is None and full_trace and old.size != new.size and not call.is_transform:
        found = match_composite([old], new)  # a part of it may have been pasted on a canvas
    return _Found.of(found, new)


def _of_several(
    old: Sample,
    joined: Sequence[Ancestry],
    new: Sample,
    replay: CustomReplay | None,
    full_trace: bool,
) -> _Found:
    """Explain a result into which other images have gone, such as a mosaic or a blend."""
    inputs = [old, *_last_samples(joined)]
    found = match_composite(inputs, new) if full_trace else None
    if found is None and replay and len(replay.others) == len(joined):
        found = probe_several([replay, *replay.others], inputs, new)
    return _Found.of(found, new)


def _readable(draws: Draws) -> Draws:
    readable = {}
    for key, value in draws.items():
        if key in _HIDDEN_DRAWS or value is None:
            continue
        name = _DRAW_NAMES.get(key, key.removesuffix("_factor"))
        readable[name] = value.tolist() if isinstance(value, torch.Tensor) else value
    return readable
