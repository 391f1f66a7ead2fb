"""Put the stages of a pipeline that was run directly into an item's graph."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from torchvision.tv_tensors import Mask

from vistx.analysis.pixels.likeness import likeliest_map
from vistx.analysis.pixels.matching import match
from vistx.analysis.roles import NO_ROLES, Roles, outputs_of
from vistx.records.item import Certainty, ItemRecord, Output, Role
from vistx.records.layout import Image, guess_axes, is_image, shape_of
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
        stages: From the input on.
        roles: Those that the user has declared.
        label_files: Where the item's label mask was read from.
    """
    first, *steps = stages
    files = (*first.sample.files, *label_files) if first.sample else ()
    if stages[-1].sample is None:
        value = None if stages[-1].failure else item
        return Trace(first, steps, ItemRecord(value, files=files))

    outputs = outputs_of(item, roles, partial(_as_read, stages, label_files))
    with_stages = {}
    for output in outputs:
        own = _stages_of(output, stages, label_files, is_main=output is outputs[0])
        output = _as_guessed(output, stages[-1])
        with_stages[output.path] = replace(output, stages=own) if own else output
    record = ItemRecord(item, with_stages, files)
    return Trace(first, steps, record, outputs[0].path if outputs else "")


def _as_guessed(output: Output, last: Stage) -> Output:
    """Keep a guess a guess, though the target was given torchvision's type for the steps."""
    roles = last.sample.schema.roles if last.sample else {}
    known = roles.get(_name_of(output.value, last) or output.name) if roles else None
    if known and known.guess and known.role is output.role:
        return replace(output, description=known.guess, certainty=Certainty.GUESSED)
    return output


def _stages_of(
    output: Output, stages: Sequence[Stage], label_files: tuple[str, ...], *, is_main: bool
) -> Ancestry:
    if output.role not in (Role.IMAGE, Role.LABEL_MASK):
        return ()
    result = stages[-1].sample
    assert result
    if isinstance(result.views, Crops):
        for place, part in enumerate(result.views):
            if part.image is output.value:
                return tuple(_of_part(stage, place, len(result.views)) for stage in stages)
    if is_main:
        return tuple(stages)
    files = label_files if output.role is Role.LABEL_MASK else ()
    name = _name_of(output.value, stages[-1])
    history = tuple(target_stages(stages, name, files, with_maps=output.role is Role.IMAGE))
    if history or not is_image(output.value):
        return history
    return (Stage("input", output.value, picture_sample(output.value, files)),)


def _of_part(stage: Stage, place: int, count: int) -> Stage:
    """Return the stage as it is for one of the `count` views that the last stage holds."""
    sample = stage.sample
    if sample is None or not isinstance(sample.views, Crops) or len(sample.views) != count:
        return stage
    if stage.branches:
        return stage.branches[place]
    part = sample.views[place]
    own = replace(
        sample, image=part.image, axes=part.axes, padding_mask=part.padding_mask, views=None
    )
    inner = tuple(_of_part(each, place, count) for each in stage.inner)
    return replace(stage, output=part.image, sample=own, inner=inner)


def _name_of(value: object, stage: Stage) -> str | None:
    return next((name for name, target in stage.targets.items() if target is value), None)


def _as_read(
    stages: Sequence[Stage], label_files: tuple[str, ...], picture: Image
) -> Sample | None:
    name = _name_of(picture, stages[-1])
    if name is not None:
        first = stages[0].targets.get(name)
        return picture_sample(first, label_files) if is_image(first) else None
    result = stages[-1].sample
    is_result = result is not None and any(part.image is picture for part in result.parts)
    return stages[0].sample if is_result else None


def target_stages(
    stages: Sequence[Stage],
    name: str | None,
    files: tuple[str, ...] = (),
    *,
    with_maps: bool = False,
) -> Iterator[Stage]:
    """Yield a stage for each step that has changed a picture among the targets."""
    last = None
    for stage in _leaves(stages) if name is not None else ():
        picture = stage.targets.get(str(name))
        if is_image(picture) and 0 not in shape_of(picture):
            if last and picture is last.image:
                continue
            sample = picture_sample(picture, files)
            source_map = _map_of_target(stage, last, sample) if last and with_maps else None
            last = sample
            yield replace(stage, output=picture, sample=sample, source_map=source_map)


def _map_of_target(stage: Stage, old: Sample, new: Sample) -> SourceMap | None:
    """Return where a step has put a second image, if that was wanted of the first."""
    own = stage.source_map.only_layer if stage.source_map else None
    if own is None:
        return None
    # A library's step does the same to all its images, and a custom step need not.
    if stage.effect and (own.input_size, own.size) == (old.size, new.size):
        return stage.source_map
    matched = match(old, new, full_trace=False)
    return matched.source_map if matched else likeliest_map(old, new)


def _leaves(stages: Sequence[Stage]) -> Iterator[Stage]:
    for stage in stages:
        if stage.inner:
            yield from _leaves(stage.inner)
        else:
            yield stage


def picture_sample(picture: Image, files: tuple[str, ...] = ()) -> Sample:
    """Return a label mask or a second image as a sample. A stack of masks has its planes first."""
    is_stack = isinstance(picture, Mask) and picture.ndim == 3
    return Sample(picture, "CHW" if is_stack else guess_axes(picture), files=files)


def with_unknown_padding(stages: Ancestry) -> Ancestry:
    """Claim nothing of an image that comes ready-made, from no file and through no step."""
    sample = stages[0].sample
    if len(stages) > 1 or sample is None or sample.files:
        return stages
    return (replace(stages[0], sample=replace(sample, padding_mask=None, views=None)),)


def continued(trace: Trace, item: object, stages: Sequence[Stage], roles: Roles) -> Trace:
    """Return a watched trace with more steps after it. `stages` begin with its last.

    Args:
        trace: Of the item that the dataset returned.
        item: The same item, around the result of the further steps.
        stages: The trace's last stage, and one for each further step.
        roles: Those that the user has declared.
    """
    later = trace_of_item(item, stages, roles)
    outputs = {}
    for path, output in later.record.outputs.items():
        # Views that the further steps have made of the main image share its past.
        earlier = trace.record.outputs.get(path) or trace.record.outputs.get(trace.path)
        if earlier and earlier.value is output.value and path != later.path:
            output = earlier
        elif earlier and earlier.stages and output.stages:
            output = replace(output, stages=(*earlier.stages, *output.stages[1:]))
        outputs[path] = output
    record = replace(trace.record, value=item, outputs=outputs)
    return Trace(trace.input, [*trace.steps, *later.steps], record, later.path)
