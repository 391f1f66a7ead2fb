"""Build the trace of an item from the stages of a pipeline that was run directly.

The stages describe the main image. This module gives each of the item's outputs a history of its
own: a view has its part of each stage, and a label mask has the stages that changed it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from vistx.analysis.pixels.likeness import likeliest_map
from vistx.analysis.pixels.matching import match_values
from vistx.analysis.roles import NO_ROLES, Roles, outputs_of
from vistx.analysis.roles.item_picture import picture_sample
from vistx.records.item import Certainty, ItemRecord, Output, Role
from vistx.records.layout import Image, is_image, shape_of
from vistx.records.sample import Crops, Sample
from vistx.records.source_map import SourceMap
from vistx.records.stage import Ancestry, Stage
from vistx.records.trace import Trace


def trace_of_item(
    item: object,
    stages: Sequence[Stage],
    roles: Roles = NO_ROLES,
    label_files: tuple[str, ...] = (),
) -> Trace:
    """Return the trace of these stages, with the record of the item that they have made.

    Args:
        item: The last stage's output, with whatever a dataset would return beside it.
        stages: The input, and then one stage for each step.
        roles: The roles that the user has declared.
        label_files: The files that the item's label mask was read from.
    """
    first, *steps = stages
    files = (*first.sample.files, *label_files) if first.sample else ()
    if stages[-1].sample is None:
        value = None if stages[-1].failure else item
        return Trace(first, steps, ItemRecord(value, files=files))

    outputs = outputs_of(item, roles, partial(_picture_as_read, stages, label_files))
    outputs_by_path = {}
    for output in outputs:
        history = _stages_of_output(output, stages, label_files, is_main=output is outputs[0])
        output = _keep_guessed_role(output, stages[-1])
        if history:
            output = replace(output, stages=history)
        outputs_by_path[output.path] = output
    record = ItemRecord(item, outputs_by_path, files)
    main_path = outputs[0].path if outputs else ""
    return Trace(first, steps, record, main_path)


def _keep_guessed_role(output: Output, last: Stage) -> Output:
    """Return the output marked as guessed, if its role was a guess before the steps.

    A plain target is wrapped in a torchvision type for the steps, which makes its role look sure.
    """
    if not (last.sample and last.sample.schema.roles):
        return output
    name = _target_name(output.value, last) or output.name
    earlier = last.sample.schema.roles.get(name)
    if earlier and earlier.guess and earlier.role is output.role:
        return replace(output, description=earlier.guess, certainty=Certainty.GUESSED)
    return output


def _stages_of_output(
    output: Output, stages: Sequence[Stage], label_files: tuple[str, ...], *, is_main: bool
) -> Ancestry:
    """Return the history of one output, which is empty unless it is an image or a label mask."""
    if output.role not in (Role.IMAGE, Role.LABEL_MASK):
        return ()
    result = stages[-1].sample
    assert result
    if isinstance(result.views, Crops):
        for index, part in enumerate(result.views):
            if part.image is output.value:
                count = len(result.views)
                return tuple(_stage_of_view(stage, index, count) for stage in stages)
    if is_main:
        return tuple(stages)
    files = label_files if output.role is Role.LABEL_MASK else ()
    name = _target_name(output.value, stages[-1])
    history: Ancestry = ()
    if name is not None:
        history = tuple(_target_stages(stages, name, files, with_maps=output.role is Role.IMAGE))
    if history or not is_image(output.value):
        return history
    return (Stage("input", output.value, picture_sample(output.value, files)),)


def _stage_of_view(stage: Stage, index: int, count: int) -> Stage:
    """Return the stage as it is for the view at `index`, of the last stage's `count` views."""
    sample = stage.sample
    if sample is None or not isinstance(sample.views, Crops) or len(sample.views) != count:
        return stage
    if stage.branches:
        return stage.branches[index]
    part = sample.views[index]
    own = replace(
        sample, image=part.image, axes=part.axes, padding_mask=part.padding_mask, views=None
    )
    inner = tuple(_stage_of_view(child, index, count) for child in stage.inner)
    return replace(stage, output=part.image, sample=own, inner=inner)


def _target_name(value: object, stage: Stage) -> str | None:
    """Return the name under which a stage holds this very object as a target, or None."""
    for name, target in stage.targets.items():
        if target is value:
            return name
    return None


def _picture_as_read(
    stages: Sequence[Stage], label_files: tuple[str, ...], picture: Image
) -> Sample | None:
    """Return a picture of the result as it was before the first step, or None if unknown."""
    name = _target_name(picture, stages[-1])
    if name is not None:
        first = stages[0].targets.get(name)
        if not is_image(first):
            return None
        return picture_sample(first, label_files)
    result = stages[-1].sample
    if result is not None and any(part.image is picture for part in result.parts):
        return stages[0].sample
    return None


def _target_stages(
    stages: Sequence[Stage], name: str, files: tuple[str, ...], *, with_maps: bool
) -> Iterator[Stage]:
    """Yield the history of a picture among the targets: a stage for each step that changed it."""
    previous = None
    for stage in _leaf_stages(stages):
        picture = stage.targets.get(str(name))
        if not is_image(picture) or 0 in shape_of(picture):
            continue
        if previous and picture is previous.image:
            continue
        sample = picture_sample(picture, files)
        source_map = None
        if previous and with_maps:
            source_map = _map_of_target(stage, previous, sample)
        previous = sample
        yield replace(stage, output=picture, sample=sample, source_map=source_map)


def _map_of_target(stage: Stage, old: Sample, new: Sample) -> SourceMap | None:
    """Return a step's source map for a second image, if the step has one for the main image."""
    own = stage.source_map.only_layer if stage.source_map else None
    if own is None:
        return None
    # A library's step does the same to all its images, and a custom step need not.
    if stage.effect and (own.input_size, own.size) == (old.size, new.size):
        return stage.source_map
    matched = match_values(old, new, full_trace=False)
    return matched.source_map if matched else likeliest_map(old, new)


def _leaf_stages(stages: Sequence[Stage]) -> Iterator[Stage]:
    """Yield the stages in order, with each container replaced by the steps that it ran."""
    for stage in stages:
        if stage.inner:
            yield from _leaf_stages(stage.inner)
        else:
            yield stage


def with_unknown_padding(stages: Ancestry) -> Ancestry:
    """Mark the padding as unknown if the image comes from no file and has gone through no step.

    Such an image is ready-made, and may have been padded before vistx saw it.
    """
    sample = stages[0].sample
    if len(stages) > 1 or sample is None or sample.files:
        return stages
    return (replace(stages[0], sample=replace(sample, padding_mask=None, views=None)),)


def extend_trace(trace: Trace, item: object, stages: Sequence[Stage], roles: Roles) -> Trace:
    """Return a watched trace with further steps appended.

    Args:
        trace: The trace of the item that the dataset returned.
        item: The same item, with the result of the further steps as its image.
        stages: The trace's last stage, and then one stage for each further step.
        roles: The roles that the user has declared.
    """
    later = trace_of_item(item, stages, roles)
    outputs = {}
    for path, output in later.record.outputs.items():
        # Views that the further steps have made of the main image share its history.
        earlier = trace.record.outputs.get(path) or trace.record.outputs.get(trace.path)
        if earlier and earlier.value is output.value and path != later.path:
            output = earlier
        elif earlier and earlier.stages and output.stages:
            output = replace(output, stages=(*earlier.stages, *output.stages[1:]))
        outputs[path] = output
    record = replace(trace.record, value=item, outputs=outputs)
    return Trace(trace.input, [*trace.steps, *later.steps], record, later.path)
