"""Work out what one step has done to an image: its padding, its source map and its normalisations.

A pipeline that vistx runs and a dataset that it watches both come here, one call at a time. A step
that vistx knows is judged by its effect. Any other step is judged by evidence: by its results for
probes, if it can be replayed, and by the values that went in and came out. The methods themselves
are in `pixels`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import torch

from vistx.analysis.pixels.composites import match_composite
from vistx.analysis.pixels.explanation import Explanation
from vistx.analysis.pixels.known import known_map, padding_masks
from vistx.analysis.pixels.likeness import likeliest_map
from vistx.analysis.pixels.matching import match_values
from vistx.analysis.pixels.probing import probe, probe_several
from vistx.analysis.stacks import stacked_channels
from vistx.capture.replay import CustomReplay, Replay
from vistx.data.outputs.sample import sample_from_item
from vistx.data.outputs.targets import with_typed_targets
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
# These are torchvision's short names for the parameters of a crop.
_DRAW_NAMES = {"i": "top", "j": "left", "h": "height", "w": "width"}


class _AnalysedResult(NamedTuple):
    """An analysed result holds a step's sample and source map, as far as they were found."""

    sample: Sample
    source_map: SourceMap | None = None

    @classmethod
    def of(cls, explanation: Explanation | None, unexplained: Sample) -> Self:
        """Return what the explanation says, or the bare result if there is no explanation."""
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
    """Return the stage that one call has made.

    Args:
        call: What was recorded of the step.
        before: The stage that the step was given.
        replay: Runs the step again with the same draws, if that is possible.
        joined: The histories of the other images that went into the result.
        full_trace: Whether a custom step may be replayed on probes, and all values are compared.
        needs_map: Whether a full trace also finds source maps that are not needed for the padding.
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
        # A probe can only take the place of an image that is passed and returned on its own.
        custom_replay = None
        if full_trace and is_bare and isinstance(replay, CustomReplay):
            custom_replay = replay

        if joined:
            new, source_map = _analyse_composite(
                old, joined, new, custom_replay, full_trace=full_trace
            )
        elif call.effect:
            applied = AppliedStep(call.step, old, new, draws)
            new, source_map = _analyse_known(
                call.effect, applied, replay, full_trace=full_trace, needs_map=needs_map
            )
        else:
            new, source_map = _analyse_custom(
                call, old, new, custom_replay, full_trace=full_trace, needs_map=needs_map
            )

        if source_map is None and needs_map and not joined:
            source_map = likeliest_map(old, new)
        if joined or old.stacked:
            inputs = [old, *_last_samples(joined)]
            new = replace(new, stacked=stacked_channels(inputs, new))
        if call.labels is not None:
            new = with_typed_targets(replace(new, targets=call.labels), like=old)
    return Stage(
        call.name,
        call.output,
        new,
        step=call.step,
        effect=call.effect,
        draws=_readable_draws(draws),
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
    """Return the stage of a container or a custom step, from the stages of the calls that it made.

    Args:
        call: What was recorded of the outer step.
        before: The stage that the outer step was given.
        inner: The stages of its calls, in order.
        replay: Runs the outer step again. It is used if the inner stages leave something unknown.
        needs_map: Whether a missing source map is worth that replay.
    """
    last = inner[-1] if inner else before
    failure = last.failure
    if failure:
        failure = replace(failure, text=f"{last.name}: {failure.text}")
    draws: Draws = {}
    if call.effect:
        draws = {"ran": [child.name for child in inner]}
    joined: list[Ancestry] = []
    for child in inner:
        joined += child.joined

    stage = Stage(
        call.name,
        last.output,
        last.sample,
        failure,
        call.step,
        call.effect or ContainerEffect(),
        draws=draws,
        inner=tuple(inner),
        joined=tuple(joined),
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
    return replace(stage, sample=whole.sample, source_map=whole.source_map, effect=None, inner=())


def _map_of_group(before: Stage, inner: Sequence[Stage]) -> SourceMap | None:
    """Compose the inner maps into one, whose inputs are `before` and all the joined images."""
    if before.sample is None:
        return None
    whole = SourceMap.identity(before.sample.size)
    for stage in inner:
        if stage.source_map is None:
            return None
        others = [SourceMap.identity(sample.size) for sample in _last_samples(stage.joined)]
        whole = stage.source_map.after([whole, *others])
    return whole


def _last_samples(joined: Sequence[Ancestry]) -> list[Sample]:
    return [stages[-1].sample for stages in joined if stages[-1].sample]


def _read_result(call: StepCall, before: Stage) -> Sample | None:
    """Return the sample in a step's output. Targets that were not given to the step are kept."""
    old = before.sample
    if old is None:
        return sample_from_item(call.output, torchvision_axes if call.effect else guess_axes)
    if call.effect:
        axes_of = partial(call.effect.output_axes, call.step, old)
    else:
        axes_of = partial(_axes_after_custom_step, old)
    was_bare = before.output is old.image or bool(old.views)
    new = sample_from_item(call.output, axes_of, is_bare=was_bare)
    if new is None:
        return None
    new = replace(new, files=old.files, schema=old.schema)
    if new.targets:
        new = with_typed_targets(new, like=old)
    return replace(new, targets={**old.targets, **new.targets})


def _axes_after_custom_step(old: Sample, image: Image) -> str:
    """Return the input's axes if the type and the shape are unchanged, or else a guess."""
    is_alike = type(image) is type(old.image) and shape_of(image) == old.shape
    return old.axes if is_alike else guess_axes(image)


def _is_applied(call: StepCall, before: Stage, new: Sample | None) -> bool:
    """Return whether a step with a probability `p` has acted. If not, it returns its input."""
    if new and before.sample:
        return new.image is not before.sample.image
    return call.output is not before.output


def _analyse_known(
    effect: Effect, call: AppliedStep, replay: Replay | None, *, full_trace: bool, needs_map: bool
) -> _AnalysedResult:
    """Analyse a library's step by its effect and its replay."""
    step, old, new, draws = call
    normalizations = old.normalizations
    if draws.get("applied", True):
        normalizations += effect.normalizations(step)
    is_bgr = old.is_bgr if new.channels == 3 else None
    new = replace(new, normalizations=normalizations, is_bgr=is_bgr)
    if isinstance(effect, RecolorEffect):
        new = _with_observed_colors(old, new, full_trace=full_trace)
    is_changed_by_policy = isinstance(effect, PolicyEffect) and new.image is not old.image
    if is_changed_by_policy and "operations" not in draws:  # so it cannot be replayed
        return _AnalysedResult(new)

    source_map = known_map(effect, call, replay, needs_map=needs_map)
    with suppress(Exception):  # a step that ran may still refuse a probe
        new = new.with_masks(padding_masks(effect, call, replay, source_map))
    return _AnalysedResult(new, source_map)


def _with_observed_colors(old: Sample, new: Sample, *, full_trace: bool) -> Sample:
    """Return the result with the normalisations and the channel order that its values show."""
    unknown = replace(new, normalizations=(), is_bgr=None)
    matched = match_values(old, unknown, full_trace=full_trace, may_move=False)
    if matched is None:
        return unknown
    return replace(new, normalizations=matched.sample.normalizations, is_bgr=matched.sample.is_bgr)


def _analyse_custom(
    call: StepCall,
    old: Sample,
    new: Sample,
    replay: CustomReplay | None,
    *,
    full_trace: bool,
    needs_map: bool,
) -> _AnalysedResult:
    """Analyse an unknown step by probes and by its values.

    A transform is probed first, since probes tell more. For a function the values are matched
    first, since that is far quicker and tells enough about most functions.
    """
    explanation = None
    if replay and call.is_transform:
        explanation = probe(replay, old, new, needs_map=needs_map)
    if explanation is None:
        may_move = full_trace or not call.is_transform
        explanation = match_values(old, new, full_trace=full_trace, may_move=may_move)
    if explanation is None and replay and not call.is_transform:
        explanation = probe(replay, old, new, needs_map=needs_map)
    if explanation is None and full_trace and old.size != new.size and not call.is_transform:
        explanation = match_composite([old], new)  # a part may have been pasted on a canvas
    return _AnalysedResult.of(explanation, new)


def _analyse_composite(
    old: Sample,
    joined: Sequence[Ancestry],
    new: Sample,
    replay: CustomReplay | None,
    *,
    full_trace: bool,
) -> _AnalysedResult:
    """Analyse a result into which other images have gone, such as a mosaic or a blend."""
    inputs = [old, *_last_samples(joined)]
    explanation = None
    if full_trace:
        explanation = match_composite(inputs, new)
    if explanation is None and replay and len(replay.others) == len(joined):
        explanation = probe_several([replay, *replay.others], inputs, new)
    return _AnalysedResult.of(explanation, new)


def _readable_draws(draws: Draws) -> Draws:
    """Return the draws that are worth showing, with plain names and values."""
    readable = {}
    for key, value in draws.items():
        if key in _HIDDEN_DRAWS or value is None:
            continue
        name = _DRAW_NAMES.get(key, key.removesuffix("_factor"))
        readable[name] = value.tolist() if isinstance(value, torch.Tensor) else value
    return readable
