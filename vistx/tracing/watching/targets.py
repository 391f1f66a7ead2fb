"""The targets of a watched item at each of its stages, as far as they were seen there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from torchvision.tv_tensors import BoundingBoxes, Mask

from vistx.data.layout import guess_axes
from vistx.data.sample import Sample, pictures_in, split_item
from vistx.data.schema import PERSON, Schema, Skeleton
from vistx.data.targets import classes_of, first_of, is_coordinates, recognized
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import Pointwise
from vistx.tracing.relate import relate
from vistx.tracing.stage import Stage
from vistx.tracing.watching.history import Observed, Version
from vistx.tracing.watching.lineage import YOUR_CODE, Stages, bare, lineage
from vistx.tracing.watching.run import Run

Targets = Mapping[str, object]
Lines = Mapping[str, Sequence[Version]]


def with_targets(
    stages: list[Stage], made: Stages, run: Run, lines: Lines, item: object
) -> list[Stage]:
    final = split_item(item)[1]
    if not run.is_thorough and (last := stages[-1]).sample:
        return [
            *stages[:-1],
            replace(last, sample=replace(last.sample, targets=final, schema=run.schema)),
        ]
    masks = _label_masks(stages, made.starts, lines)
    samples: list[Sample] = []
    for stage, own, (seen, declared) in zip(stages, masks, _seen(made, final), strict=True):
        assert stage.sample
        others = {k: x for k, x in stage.targets.items() if not is_coordinates(k, x)}
        targets = final if stage is stages[-1] else {**(seen or others), **own}
        sample = replace(stage.sample, targets=targets, schema=run.schema)
        samples.append(recognized(sample, declared, samples[-1] if samples else None))
    samples = _without_codes(_spread(stages, samples))
    return [replace(stage, sample=x) for stage, x in zip(stages, samples, strict=True)]


def picture_lines(run: Run, line: Sequence[Version], item: object) -> Lines:
    """Of each picture among the targets, the versions that are its own."""
    own, found = set(line), {}
    for name, value in split_item(item)[1].items() if run.is_thorough else ():
        if [id(each) for each in pictures_in(value)] == [id(value)] and not is_coordinates(
            name, value
        ):
            found[name] = [x for x in lineage(run.current(pictures_in(value)[0])) if x not in own]
    return found


def as_stage(version: Version) -> Stage:
    image, call = version.image, version.call
    axes = "CHW" if isinstance(image, Mask) and image.ndim == 3 else guess_axes(image)
    sample = Sample(image, axes, files=(version.file,) if version.file else ())
    if not call:
        return Stage(YOUR_CODE, image, sample, where=version.where)
    return Stage(call.name, image, sample, step=call.step, effect=call.effect, where=call.where)


def _label_masks(stages: list[Stage], starts: list[int], lines: Lines) -> list[dict[str, object]]:
    """Each as it was when the image went on to its next step."""
    found = [dict[str, object]() for _ in stages]
    for name, versions in lines.items():
        for stage, end, masks in zip(stages, [*starts, None], found, strict=True):
            assert stage.sample
            earlier = [each for each in versions if end is None or each.order < end]
            # By its size, for code that turns to the label mask first.
            fitting = [x for x in earlier if bare(x).size == stage.sample.size]
            # And for code that turns to it only when the image is done.
            fitting = fitting or [x for x in versions if bare(x).size == stage.sample.size][:1]
            for version in (fitting or earlier or versions[:1])[-1:]:
                masks[name] = version.image
    return found


def with_given(stage: Stage, calls: Sequence[Observed], schema: Schema) -> Stage:
    """The last stage before a failure, with the coordinates that the failing call was given."""
    for call in calls:
        if stage.sample and any(is_coordinates(name, x) for name, x in call.given.items()):
            declared = adapter_of(type(call.step)).box_format(call.step)
            sample = replace(stage.sample, targets=call.given, schema=schema)
            return replace(stage, sample=recognized(sample, declared))
    return stage


def _seen(made: Stages, final: Targets) -> list[tuple[Targets, str]]:
    """The coordinates that the next call was given, or else the last returned, with the format."""

    def of(call: Observed | None, targets: Targets) -> tuple[Targets, str]:
        if not call or not any(is_coordinates(name, x) for name, x in targets.items()):
            return {}, ""
        return targets, adapter_of(type(call.step)).box_format(call.step)

    seen = []
    for before, after in pairwise([(), *made.calls]):
        given = (of(call, call.given) for call in after if call not in before)
        returned = (of(call, call.targets) for call in reversed(before) if call not in after)
        found = [each for each in (*given, *returned) if each[0]]
        sure = (x for x in found if x[1] or first_of(BoundingBoxes, x[0]) is not None)
        seen.append(next(sure, None) or next(iter(found), ({}, "")))
    return [*seen, (final, "")]


def _spread(stages: Sequence[Stage], samples: list[Sample]) -> list[Sample]:
    """Coordinates hold on both sides of a step that moves no pixel."""
    forward = [(n - 1, n) for n in range(1, len(samples) - 1)]
    for source, place in [*forward, *((n, n - 1) for n in range(len(samples) - 1, 0, -1))]:
        if _has_coordinates(samples[source]) and not _has_coordinates(samples[place]):
            step = max(source, place)
            pair = samples[step - 1], samples[step]
            if pair[0].size != pair[1].size:
                continue
            is_still = isinstance(stages[step].effect, Pointwise) or relate(
                *pair, is_thorough=False, may_move=False
            )
            if is_still:
                targets = {**samples[source].targets, **samples[place].targets}
                samples[place] = replace(
                    pair[place == step], targets=targets, schema=samples[source].schema
                )
    return samples


def _has_coordinates(sample: Sample) -> bool:
    return any(is_coordinates(name, each) for name, each in sample.targets.items())


def _without_codes(samples: list[Sample]) -> list[Sample]:
    """Between its steps, albumentations holds numbers of its own for classes that are words."""
    boxes = first_of(BoundingBoxes, samples[0].targets)
    first = None if boxes is None else classes_of(samples[0].targets, len(boxes))
    if not (first and isinstance(first[0], str)):
        return samples
    return [
        replace(x, targets={k: v for k, v in x.targets.items() if k != "bboxes labels"})
        for x in samples
    ]


def schema_of(dataset: object) -> Schema:
    """From its lists of classes and of keypoints, or those of a dataset that it wraps."""
    for _ in range(4):
        own: dict[str, object] = {}
        for holder in (*reversed(type(dataset).__mro__), dataset):
            own.update(getattr(holder, "__dict__", {}))
        if isinstance(schema := own.get("schema"), Schema):
            return schema._replace(box_format="")
        lists = {
            k.lower(): x
            for k, x in own.items()
            if isinstance(x, list | tuple) and x and isinstance(x[0], str)
        }
        classes = lists.get("classes") or lists.get("class_names") or ()
        points = (
            x for name, x in lists.items() if is_coordinates(name, None) and "box" not in name
        )
        skeleton = next((Skeleton(x) for x in points if len(x) < 200 and "/" not in x[0]), None)
        if classes or skeleton:
            return Schema(
                classes, PERSON if skeleton and tuple(skeleton.names) == PERSON.names else skeleton
            )
        dataset = own.get("dataset")
    return Schema()
