"""Give each stage of a watched image the labels that the image had at that point.

The watcher follows only images and label masks, so the labels between two steps are pieced together
from three sources:

- A label mask has snapshots of its own, and the right one is chosen by its order and its size.
- *Coordinates*, which are boxes and keypoints, are seen only when a call takes or returns them.
- A step that moves no pixel has the same coordinates on both sides, which fills the gaps.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from torchvision.tv_tensors import BoundingBoxes

from vistx.analysis.dataset.parents import as_sample
from vistx.analysis.dataset.stages import WatchedStep
from vistx.analysis.pixels.matching import match_values
from vistx.capture.dataset.history import RecordedCall, Snapshots
from vistx.data.outputs.targets import classes_of, first_of_type, is_coordinates, with_typed_targets
from vistx.records.sample import Sample
from vistx.records.schema import Schema
from vistx.records.stage import Stage
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import ValuesOnlyEffect

Targets = Mapping[str, object]
"""An image's labels by name."""
MaskHistories = Mapping[str, Snapshots]
"""The snapshots of each label mask of an image, the oldest first, by the mask's name."""

# `with_typed_targets` gives this name to the column of classes in albumentations' table "bboxes".
_CLASS_COLUMN = "bboxes labels"


class _Coordinates(NamedTuple):
    """The targets that a call took or returned, if they include boxes or keypoints.

    Attributes:
        targets: All those targets, or none if there are no coordinates among them.
        box_format: The format of the boxes, if the call's step declares it.
    """

    targets: Targets
    box_format: str = ""


def with_labels(
    steps: Sequence[WatchedStep], final_targets: Targets, masks: MaskHistories, schema: Schema
) -> list[Stage]:
    """Return the stages of one image, each with the labels that the image had there.

    Args:
        steps: The image's input, and then its steps.
        final_targets: The image's targets as the item holds them.
        masks: The snapshots of each of the image's label masks.
        schema: The dataset's schema, with the roles of those targets.
    """
    stages = [step.stage for step in steps]
    samples = _label_samples(steps, final_targets, masks, schema)
    _fill_in_coordinates(stages, samples)
    samples = _without_class_codes(samples)
    for index, sample in enumerate(samples):
        if sample.targets:  # otherwise the stage stays the object that other outputs share
            stages[index] = replace(stages[index], sample=sample)
    return stages


def with_given_coordinates(stage: Stage, calls: Sequence[RecordedCall], schema: Schema) -> Stage:
    """Return the last stage before a failure, with the coordinates that the failing calls got."""
    for call in calls:
        given = _coordinates_in(call, call.given_labels)
        if stage.sample and given.targets:
            sample = replace(stage.sample, targets=given.targets, schema=schema)
            return replace(stage, sample=with_typed_targets(sample, given.box_format))
    return stage


def _label_samples(
    steps: Sequence[WatchedStep], final_targets: Targets, masks: MaskHistories, schema: Schema
) -> list[Sample]:
    """Return the sample of each step, with the labels that were seen right after that step."""
    samples = []
    previous = None
    lasting_labels: dict[str, object] = {}  # such as classes, which hold until a call returns more
    for step, next_step in pairwise(steps):
        sample = step.stage.sample
        assert sample
        if step.calls:
            for name, label in step.calls[-1].returned_labels.items():
                if not is_coordinates(name, label):
                    lasting_labels[name] = label
        coordinates = _coordinates_between(step.calls, next_step.calls)
        targets = dict(coordinates.targets or lasting_labels)
        targets.update(_masks_at(sample, next_step.first_order, masks))
        sample = replace(sample, targets=targets, schema=schema)
        previous = with_typed_targets(
            sample, coordinates.box_format, like=previous, is_returned=False
        )
        samples.append(previous)

    result = steps[-1].stage.sample
    assert result
    result = replace(result, targets=final_targets, schema=schema)
    samples.append(with_typed_targets(result, like=previous, is_returned=True))
    return samples


def _masks_at(sample: Sample, next_order: int, masks: MaskHistories) -> dict[str, object]:
    """Return each label mask as it was when the image went on to the snapshot `next_order`.

    Code may transform the mask before the image, or only once the image is done. So a snapshot of
    the image's size counts for more than a snapshot from the right time.
    """
    chosen: dict[str, object] = {}
    for name, snapshots in masks.items():
        same_size = [mask for mask in snapshots if as_sample(mask).size == sample.size]
        candidates = same_size or snapshots
        if not candidates:
            continue
        earlier = [mask for mask in candidates if mask.order < next_order]
        if earlier:
            chosen[name] = earlier[-1].image
        else:
            chosen[name] = candidates[0].image
    return chosen


def _coordinates_between(
    calls_before: Sequence[RecordedCall], calls_after: Sequence[RecordedCall]
) -> _Coordinates:
    """Return the coordinates between two steps, given each step's calls with the outermost first.

    They are what a call that begins there was given, or else what a call that ends there returned.
    """
    candidates = []
    for call in calls_after:
        if call not in calls_before:
            candidates.append(_coordinates_in(call, call.given_labels))
    for call in reversed(calls_before):
        if call not in calls_after:
            candidates.append(_coordinates_in(call, call.returned_labels))
    candidates = [candidate for candidate in candidates if candidate.targets]

    for candidate in candidates:
        has_known_format = (
            candidate.box_format or first_of_type(BoundingBoxes, candidate.targets) is not None
        )
        if has_known_format:
            return candidate
    if candidates:
        return candidates[0]
    return _Coordinates({})


def _coordinates_in(call: RecordedCall, targets: Targets) -> _Coordinates:
    if not _has_coordinates(targets):
        return _Coordinates({})
    return _Coordinates(targets, adapter_of(type(call.step)).box_format(call.step))


def _has_coordinates(targets: Targets) -> bool:
    return any(is_coordinates(name, value) for name, value in targets.items())


def _fill_in_coordinates(stages: Sequence[Stage], samples: list[Sample]) -> None:
    """Copy coordinates across each step that moves no pixel, to the sample that lacks them."""

    def fill(index: int, neighbour: int) -> None:
        known = samples[neighbour]
        lacking = samples[index]
        if not _has_coordinates(known.targets) or _has_coordinates(lacking.targets):
            return
        later = max(index, neighbour)
        if _moves_no_pixel(stages[later], samples[later - 1], samples[later]):
            targets = {**known.targets, **lacking.targets}
            samples[index] = replace(lacking, targets=targets, schema=known.schema)

    # The last sample is never filled, since it has exactly what the item holds.
    last = len(samples) - 1
    for index in range(1, last):
        fill(index, neighbour=index - 1)
    for index in reversed(range(last)):
        fill(index, neighbour=index + 1)


def _moves_no_pixel(stage: Stage, before: Sample, after: Sample) -> bool:
    if before.size != after.size:
        return False
    if isinstance(stage.effect, ValuesOnlyEffect):
        return True
    return match_values(before, after, full_trace=False, may_move=False) is not None


def _without_class_codes(samples: list[Sample]) -> list[Sample]:
    """Drop the numbers that albumentations uses between its steps for classes that are words."""
    input_targets = samples[0].targets
    boxes = first_of_type(BoundingBoxes, input_targets)
    if boxes is None:
        return samples
    classes = classes_of(input_targets, len(boxes))
    if not classes or not isinstance(classes[0], str):
        return samples

    cleaned = []
    for sample in samples:
        targets = dict(sample.targets)
        targets.pop(_CLASS_COLUMN, None)
        cleaned.append(replace(sample, targets=targets))
    return cleaned
