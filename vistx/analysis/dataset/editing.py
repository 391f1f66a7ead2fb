"""Find the pipeline that a dataset holds in an attribute, so that another can take its place."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from vistx.analysis.dataset.attributes import TRANSFORM_NAMES, HeldCallable, held_callables, swapped
from vistx.analysis.dataset.parents import Genealogy
from vistx.analysis.dataset.stages import Numbers
from vistx.analysis.roles import outputs_of
from vistx.capture.dataset.history import ImageSnapshot, RecordedCall
from vistx.capture.dataset.recorder import record
from vistx.capture.dataset.run import Recording
from vistx.capture.running import copied
from vistx.data.items import Items, fetcher
from vistx.data.outputs.sample import pictures_in
from vistx.data.randomness.generators import all_seeded, generators_near
from vistx.data.user_code import FAILURES
from vistx.errors import VistxError
from vistx.pipelines.live import as_pipeline, as_pipelines
from vistx.pipelines.parsing.roles import purpose_by_name
from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.step import BadStep, CustomStep, walk
from vistx.records.item import Role
from vistx.records.sample import Sample
from vistx.records.trace import Trace
from vistx.steps.adapters import adapter_of, compose_like, flatten
from vistx.steps.effects import Transform

# The first items may fail, or pass the transform over.
_TRIED_ITEMS = 8


@dataclass(frozen=True)
class TransformAttribute:
    """The attribute of a dataset that holds the pipeline of its main image.

    Attributes:
        name: Of the attribute.
        transforms: What it holds, and its like in a ConcatDataset's other parts.
        pipeline: The same, as data.
        unused: The dataset's other pipelines for images, which did not run, such as that for
            validation.
    """

    name: str
    transforms: Sequence[Transform]
    pipeline: Pipeline
    unused: Mapping[str, Pipeline]

    def filled(self, dataset: object, pipeline: Pipeline) -> tuple[object, Numbers]:
        """Return a copy of the dataset that runs `pipeline`, or itself if that is its own."""
        own = self.transforms[0]
        if pipeline.steps == self.pipeline.steps:
            return dataset, _numbers(list(flatten(own)))
        steps = [step.build() for step in pipeline.enabled_steps]
        first = []
        if _may_write_in_place(pipeline) and not adapter_of(type(own)).has_channels_last:
            first = [_copy]
        new = compose_like([*first, *steps], own)
        # Steps of several libraries may have been regrouped, and then have no numbers.
        is_flat = len(new.transforms) == len(first) + len(steps)
        numbers = _numbers(new.transforms[len(first) :]) if is_flat else {}
        return swapped(dataset, self.transforms, new), numbers


def _may_write_in_place(pipeline: Pipeline) -> bool:
    steps = [step for step in walk(pipeline.steps) if not isinstance(step, BadStep)]
    return any(isinstance(step, CustomStep) or dict(step.args).get("inplace") for step in steps)


def _copy(*items: object) -> object:
    """Stand before a step that writes in place, which must not reach what the dataset keeps."""
    return copied(items if len(items) > 1 else items[0])


def _numbers(steps: Sequence[Transform]) -> Numbers:
    numbers: dict[int, list[int]] = {}
    for number, step in enumerate(steps, 1):
        numbers.setdefault(id(getattr(step, "__code__", step)), []).append(number)
    return numbers


class _Found(NamedTuple):
    attribute: TransformAttribute | None = None
    used: Sequence[Transform] = ()  # all that the dataset holds, and its main image went through


_FOUND: WeakKeyDictionary[Items, _Found] = WeakKeyDictionary()


def transform_attribute(items: Items) -> TransformAttribute | None:
    return _found(items).attribute


def _found(items: Items) -> _Found:
    if items not in _FOUND:
        _FOUND[items] = _find(items) if items.is_watched and not items.is_stream else _Found()
    return _FOUND[items]


def renewed(items: Items) -> Items:
    """Return the items with nothing cached, but the same attribute, whose steps a page holds."""
    fresh = copy.copy(items)
    _FOUND[fresh] = _found(items)
    return fresh


def holds_transform(items: Items) -> bool:
    dataset = items.dataset.dataset if items.is_stream else items.dataset
    return any(each.name in TRANSFORM_NAMES for each in held_callables(dataset))


def pipeline_result(trace: Trace) -> Sample | None:
    """Return the image as the pipeline left it, before any later code of a watched dataset."""
    if trace.stages[-1].failure:
        return None
    numbered = [stage for stage in trace.steps if stage.number]
    return (numbered or trace.stages)[-1].sample


def pipelines_for(items: Items, transform: Transform) -> dict[str, Pipeline]:
    """Return those of the transform that is given, or else of the dataset's own."""
    if not items.is_watched:
        chosen = items.transform if transform is None else transform
        return as_pipelines(chosen, has_targets=items.has_targets)
    attribute, used = _found(items)
    if transform is None or any(transform is each for each in used):
        return {"": attribute.pipeline if attribute else Pipeline()}
    return as_pipelines(transform, has_targets=attribute is not None)


def _find(items: Items) -> _Found:
    """Run the first items, and see which of the dataset's transforms the main image takes."""
    held = list(held_callables(items.dataset))
    if not held:
        return _Found()
    trial = swapped(items.dataset, [each.value for each in held if each.is_pipeline], None)
    generators = generators_near(trial)
    guess = _Found()
    for index in range(min(len(items), _TRIED_ITEMS)):
        run = Recording(0, full_trace=False)
        image = None
        with suppress(*FAILURES), all_seeded(0, generators):
            image = _main_image(run, record(run, fetcher(trial, index)), items)

        calls = _calls_behind(run.history.snapshots)
        if run.failed_call:
            calls += [run.failed_call.call, *run.failed_call.inside]
        called = _among(held, calls)
        used = _among(held, _calls_behind(Genealogy().ancestry(image))) if image else called
        if not used:
            continue
        unused = [each for each in held if all(each.value is not x.value for x in called)]
        found = _Found(_best_attribute(used, held, unused), [each.value for each in used])
        if image:
            return found
        # An item that fails does not show which of its pictures is the image.
        if guess.attribute is None:
            guess = found
    return guess


def _main_image(run: Recording, item: object, items: Items) -> ImageSnapshot | None:
    for main in outputs_of(item, items.roles)[:1]:
        pictures = pictures_in(main.value)
        if main.role is Role.IMAGE and pictures:
            return run.current(pictures[-1])
    return None


def _calls_behind(snapshots: Iterable[ImageSnapshot]) -> list[RecordedCall]:
    calls: list[RecordedCall] = []
    for snapshot in snapshots:
        calls += snapshot.inside
        if snapshot.call:
            calls.append(snapshot.call)
    return calls


def _among(held: Sequence[HeldCallable], calls: Sequence[RecordedCall]) -> list[HeldCallable]:
    keys = {call.key for call in calls}
    return [x for x in held if {id(x.value), id(getattr(x.value, "__code__", None))} & keys]


def _best_attribute(
    used: Sequence[HeldCallable], held: Sequence[HeldCallable], unused: Sequence[HeldCallable]
) -> TransformAttribute | None:
    """Choose the pipeline with the most steps, and one that is named for labels last of all."""

    def rank(each: HeldCallable) -> tuple[bool, int, bool]:
        return _is_for_images(each), len(list(flatten(each.value))), each.name == "transform"

    pipelines = [each for each in used if each.is_pipeline]
    if not pipelines:
        return None
    best = max(pipelines, key=rank)
    transforms = [best.value]
    if best.is_in_a_part:
        transforms += [each.value for each in held if each.is_in_a_part and each.name == best.name]

    others = {}
    for each in unused:
        if each.is_sequence and _is_for_images(each) and each.name != best.name:
            with suppress(VistxError):  # that it has too many steps
                others[each.name] = as_pipeline(each.value, has_targets=True)
    with suppress(VistxError):
        pipeline = as_pipeline(best.value, has_targets=True)
        return TransformAttribute(best.name, transforms, pipeline, others)
    return None


def _is_for_images(held: HeldCallable) -> bool:
    return purpose_by_name(str(held.name)) == "images"
