"""Give each stage of a watched image its labels, as far as they were seen there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from torchvision.tv_tensors import BoundingBoxes

from vistx.analysis.dataset.parents import bare
from vistx.analysis.dataset.stages import WatchedStep
from vistx.analysis.pixels.matching import match
from vistx.capture.dataset.history import ImageSnapshot, RecordedCall
from vistx.data.outputs.targets import classes_of, first_of, is_coordinates, recognized
from vistx.records.sample import Sample
from vistx.records.schema import Schema
from vistx.records.stage import Stage
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import PointwiseEffect

Targets = Mapping[str, object]
MaskHistories = Mapping[str, Sequence[ImageSnapshot]]


class _Coordinates(NamedTuple):
    """Targets among which there are boxes or keypoints, and the box format that a call declares."""

    targets: Targets
    box_format: str = ""


def with_labels(
    steps: Sequence[WatchedStep], final: Targets, masks: MaskHistories, schema: Schema
) -> list[Stage]:
    """Return the stages of one image, each with the labels that it had.

    Args:
        steps: From its reading on.
        final: Its targets, as the item holds them.
        masks: The snapshots of each of its label masks, by name.
        schema: Of the dataset, with the roles of those targets.
    """
    samples: list[Sample] = []
    others: dict[str, object] = {}  # such as classes, which stay until a call returns new ones
    for step, following in zip_longest(steps, steps[1:]):
        sample = step.stage.sample
        assert sample
        seen = _Coordinates(final)
        targets = final
        if following:
            for call in step.calls[-1:]:
                others |= {k: x for k, x in call.returned.items() if not is_coordinates(k, x)}
            seen = _coordinates_between(step.calls, following.calls)
            targets = {**(seen.targets or others), **_masks_at(sample, following.start, masks)}
        sample = replace(sample, targets=targets, schema=schema)
        previous = samples[-1] if samples else None
        samples.append(recognized(sample, seen.box_format, previous, is_returned=not following))

    stages = [step.stage for step in steps]
    _spread_coordinates(stages, samples)
    samples = _without_class_codes(samples)
    for place, sample in enumerate(samples):
        if sample.targets:  # or else the stage stays the one that other outputs share
            stages[place] = replace(stages[place], sample=sample)
    return stages


def with_given_coordinates(stage: Stage, calls: Sequence[RecordedCall], schema: Schema) -> Stage:
    """Return the last stage before a failure, with the coordinates that the failing call got."""
    for call in calls:
        given = _coordinates_in(call, call.given)
        if stage.sample and given.targets:
            sample = replace(stage.sample, targets=given.targets, schema=schema)
            return replace(stage, sample=recognized(sample, given.box_format))
    return stage


def _masks_at(sample: Sample, next_start: int, masks: MaskHistories) -> dict[str, object]:
    """Return each label mask as it was when the image went on to its next step."""
    found: dict[str, object] = {}
    for name, snapshots in masks.items():
        earlier = [each for each in snapshots if each.order < next_start]
        # Code may turn to the label mask first, or only when the image is done. Its size tells.
        fitting = [each for each in snapshots if bare(each).size == sample.size]
        fitting_earlier = [each for each in fitting if each.order < next_start]
        candidates = fitting_earlier or fitting[:1] or earlier or snapshots[:1]
        if candidates:
            found[name] = candidates[-1].image
    return found


def _coordinates_between(
    before: Sequence[RecordedCall], after: Sequence[RecordedCall]
) -> _Coordinates:
    """Return the coordinates that the next call was given, or else that the last returned."""
    given = [_coordinates_in(call, call.given) for call in after if call not in before]
    returned = [_coordinates_in(call, call.returned) for call in before if call not in after]
    found = [each for each in (*given, *reversed(returned)) if each.targets]
    for each in found:
        if each.box_format or first_of(BoundingBoxes, each.targets) is not None:
            return each
    return found[0] if found else _Coordinates({})


def _coordinates_in(call: RecordedCall, targets: Targets) -> _Coordinates:
    if not _has_coordinates(targets):
        return _Coordinates({})
    return _Coordinates(targets, adapter_of(type(call.step)).box_format(call.step))


def _has_coordinates(targets: Targets) -> bool:
    return any(is_coordinates(name, value) for name, value in targets.items())


def _spread_coordinates(stages: Sequence[Stage], samples: list[Sample]) -> None:
    """Copy coordinates across each step that moves no pixel, to the side that lacks them."""
    last = len(samples) - 1
    forward = [(place - 1, place) for place in range(1, last)]
    backward = [(place, place - 1) for place in range(last, 0, -1)]
    for source, place in [*forward, *backward]:
        known = samples[source]
        lacking = samples[place]
        if not _has_coordinates(known.targets) or _has_coordinates(lacking.targets):
            continue
        step = max(source, place)
        if _moves_no_pixel(stages[step], samples[step - 1], samples[step]):
            targets = {**known.targets, **lacking.targets}
            samples[place] = replace(lacking, targets=targets, schema=known.schema)


def _moves_no_pixel(stage: Stage, before: Sample, after: Sample) -> bool:
    if before.size != after.size:
        return False
    if isinstance(stage.effect, PointwiseEffect):
        return True
    return match(before, after, full_trace=False, may_move=False) is not None


def _without_class_codes(samples: list[Sample]) -> list[Sample]:
    """Between its steps, albumentations holds numbers of its own for classes that are words."""
    boxes = first_of(BoundingBoxes, samples[0].targets)
    classes = None if boxes is None else classes_of(samples[0].targets, len(boxes))
    if not (classes and isinstance(classes[0], str)):
        return samples
    cleaned = []
    for sample in samples:
        targets = {name: x for name, x in sample.targets.items() if name != "bboxes labels"}
        cleaned.append(replace(sample, targets=targets))
    return cleaned
