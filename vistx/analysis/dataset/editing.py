"""Find the pipeline that a dataset holds in an attribute, so that an edit can take its place.

A dataset may hold several transforms, such as `train_tf`, `val_tf` and `target_transform`, and
their names do not say which of them the image goes through. So vistx watches the first items, and
takes the transform that was called on the way to the main image. An edited pipeline then runs in a
shallow copy of the dataset, and the user's own object is never changed.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from vistx.analysis.dataset.attributes import (
    TRANSFORM_NAMES,
    HeldCallable,
    find_callables,
    swap_transforms,
)
from vistx.analysis.dataset.parents import Genealogy
from vistx.analysis.dataset.stages import StepNumbers
from vistx.analysis.roles import outputs_of
from vistx.capture.dataset.history import ImageSnapshot, RecordedCall
from vistx.capture.dataset.recorder import record
from vistx.capture.dataset.recording import Recording
from vistx.capture.running import copy_images
from vistx.data.items import Items, prepare_fetch
from vistx.data.outputs.sample import pictures_in
from vistx.data.randomness.generators import all_seeded, generators_near
from vistx.data.user_code import FAILURES
from vistx.errors import VistxError
from vistx.pipelines.live import as_pipeline, as_pipelines
from vistx.pipelines.parsing.roles import purpose_by_name
from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.step import BadStep, CustomStep, walk_steps
from vistx.records.item import Role
from vistx.records.sample import Sample
from vistx.records.trace import Trace
from vistx.steps.adapters import adapter_of, compose_like, flatten
from vistx.steps.effects import Transform

# Up to this many items are watched, since the first may fail or may skip the transform.
_MAX_TRIED_ITEMS = 8


@dataclass(frozen=True)
class TransformAttribute:
    """The attribute of a dataset that holds the pipeline of its main image.

    Attributes:
        name: The attribute's name.
        transforms: The transform in the attribute. For a ConcatDataset, the transforms that its
            parts hold under that name follow.
        pipeline: That transform as a `Pipeline`.
        unused: The dataset's other pipelines for images, by attribute name. They did not run, as
            the pipeline for validation does not in a training set.
    """

    name: str
    transforms: Sequence[Transform]
    pipeline: Pipeline
    unused: Mapping[str, Pipeline]

    def with_pipeline(self, dataset: object, pipeline: Pipeline) -> tuple[object, StepNumbers]:
        """Return a dataset that runs `pipeline` in this attribute, and the numbers of its steps.

        The dataset is a shallow copy, unless `pipeline` is what the dataset runs already.
        """
        original = self.transforms[0]
        if pipeline.steps == self.pipeline.steps:
            return dataset, _number_steps(list(flatten(original)))

        steps = [step.build() for step in pipeline.enabled_steps]
        prefix = []
        if _may_write_in_place(pipeline) and not adapter_of(type(original)).has_channels_last:
            prefix.append(_copy)
        edited = compose_like([*prefix, *steps], original)

        # Steps of several libraries may have been regrouped, and then they have no numbers.
        numbers: StepNumbers = {}
        if len(edited.transforms) == len(prefix) + len(steps):
            numbers = _number_steps(edited.transforms[len(prefix) :])
        return swap_transforms(dataset, self.transforms, edited), numbers


def _may_write_in_place(pipeline: Pipeline) -> bool:
    for step in walk_steps(pipeline.steps):
        if isinstance(step, BadStep):
            continue
        if isinstance(step, CustomStep) or dict(step.args).get("inplace"):
            return True
    return False


# The watcher ignores a function with a private name, so this does not show as a step.
def _copy(*inputs: object) -> object:
    """Copy a pipeline's inputs, so that a write in place cannot reach what the dataset keeps."""
    if len(inputs) > 1:
        return copy_images(inputs)
    return copy_images(inputs[0])


def _number_steps(steps: Sequence[Transform]) -> StepNumbers:
    numbers: dict[int, list[int]] = {}
    for number, step in enumerate(steps, start=1):
        key = id(getattr(step, "__code__", step))  # as in `RecordedCall.key`
        numbers.setdefault(key, []).append(number)
    return numbers


class _TransformSearch(NamedTuple):
    """The result of looking for a dataset's pipeline.

    Attributes:
        attribute: The attribute that holds the pipeline, or None if there is none.
        used: All the callables that the dataset holds and that its main image went through.
    """

    attribute: TransformAttribute | None = None
    used: Sequence[Transform] = ()


# A search runs the dataset, so its result is cached for as long as the items live.
_SEARCHES: WeakKeyDictionary[Items, _TransformSearch] = WeakKeyDictionary()


def transform_attribute(items: Items) -> TransformAttribute | None:
    """Return the attribute that holds a watched dataset's pipeline, or None if there is none."""
    return _cached_search(items).attribute


def copy_without_caches(items: Items) -> Items:
    """Return a copy of the items for which nothing is cached, apart from the transform attribute.

    That attribute stays the same, since an open page refers to its steps.
    """
    duplicate = copy.copy(items)
    _SEARCHES[duplicate] = _cached_search(items)
    return duplicate


def holds_transform(items: Items) -> bool:
    """Return whether the dataset has a callable in an attribute such as `transform`."""
    dataset = items.dataset
    if items.is_stream:  # the user's IterableDataset is inside vistx's wrapper
        dataset = dataset.dataset
    return any(held.name in TRANSFORM_NAMES for held in find_callables(dataset))


def pipeline_result(trace: Trace) -> Sample | None:
    """Return the image as the pipeline left it, before any later code of a watched dataset."""
    if trace.stages[-1].failure:
        return None
    for stage in reversed(trace.steps):
        if stage.number:
            return stage.sample
    return trace.stages[-1].sample


def pipelines_for(items: Items, transform: Transform) -> dict[str, Pipeline]:
    """Return `transform` as pipelines by name, or the dataset's own pipeline if it is None."""
    if not items.is_watched:
        if transform is None:
            transform = items.transform
        return as_pipelines(transform, has_targets=items.has_targets)

    attribute, used = _cached_search(items)
    is_datasets_own = transform is None or any(transform is held for held in used)
    if not is_datasets_own:
        return as_pipelines(transform, has_targets=attribute is not None)
    if attribute is None:
        return {"": Pipeline()}
    return {"": attribute.pipeline}


def _cached_search(items: Items) -> _TransformSearch:
    if items not in _SEARCHES:
        if items.is_watched and not items.is_stream:
            _SEARCHES[items] = _search(items)
        else:
            _SEARCHES[items] = _TransformSearch()
    return _SEARCHES[items]


def _search(items: Items) -> _TransformSearch:
    """Watch the first items, to see which of the dataset's callables its main image takes."""
    callables = list(find_callables(items.dataset))
    if not callables:
        return _TransformSearch()
    # The items are made by a copy, so that they do not fill a cache of the user's dataset.
    pipelines = [held.value for held in callables if held.is_pipeline]
    dataset = swap_transforms(items.dataset, pipelines, new=None)
    generators = generators_near(dataset)

    fallback = _TransformSearch()
    for index in range(min(len(items), _MAX_TRIED_ITEMS)):
        recording = Recording(seed=0, full_trace=False)
        image = None
        with suppress(*FAILURES), all_seeded(0, generators):
            item = record(recording, prepare_fetch(dataset, index))
            image = _find_main_image(recording, item, items)

        search = _search_recording(recording, image, callables)
        if search is None:
            continue
        if image:
            return search
        # An item that fails does not show which of its images is the main one, so try the next.
        if fallback.attribute is None:
            fallback = search
    return fallback


def _find_main_image(recording: Recording, item: object, items: Items) -> ImageSnapshot | None:
    outputs = outputs_of(item, items.roles)
    if not outputs:
        return None
    pictures = pictures_in(outputs[0].value)
    if outputs[0].role is Role.IMAGE and pictures:
        return recording.current(pictures[-1])
    return None


def _search_recording(
    recording: Recording, image: ImageSnapshot | None, callables: Sequence[HeldCallable]
) -> _TransformSearch | None:
    """Return what one item shows, or None if its image went through none of the callables.

    If the main `image` is unknown, every callable that was called counts as used.
    """
    calls = _calls_that_made(recording.history.snapshots)
    if recording.failed_call:
        calls += [recording.failed_call.call, *recording.failed_call.outer_calls]
    called = _select_called(callables, calls)

    used = called
    if image:
        used = _select_called(callables, _calls_that_made(Genealogy().ancestry(image)))
    if not used:
        return None

    called_ids = {id(held.value) for held in called}
    unused = [held for held in callables if id(held.value) not in called_ids]
    attribute = _choose_attribute(callables, used, unused)
    return _TransformSearch(attribute, [held.value for held in used])


def _calls_that_made(snapshots: Iterable[ImageSnapshot]) -> list[RecordedCall]:
    calls: list[RecordedCall] = []
    for snapshot in snapshots:
        calls += snapshot.outer_calls
        if snapshot.call:
            calls.append(snapshot.call)
    return calls


def _select_called(
    callables: Sequence[HeldCallable], calls: Sequence[RecordedCall]
) -> list[HeldCallable]:
    """Return the callables that one of these calls has run."""
    keys = {call.key for call in calls}
    called = []
    for held in callables:
        code = getattr(held.value, "__code__", None)  # a function is known by its code
        if id(held.value) in keys or id(code) in keys:
            called.append(held)
    return called


def _choose_attribute(
    callables: Sequence[HeldCallable], used: Sequence[HeldCallable], unused: Sequence[HeldCallable]
) -> TransformAttribute | None:
    """Choose among the used pipelines. Return None if there is none, or it has too many steps."""
    pipelines = [held for held in used if held.is_pipeline]
    if not pipelines:
        return None
    best = max(pipelines, key=_rank_pipeline)

    transforms = [best.value]
    if best.is_in_concat:
        for held in callables:
            if held.is_in_concat and held.name == best.name:
                transforms.append(held.value)

    unused_pipelines = {}
    for held in unused:
        if held.is_sequence and _is_named_for_images(held) and held.name != best.name:
            with suppress(VistxError):  # it has too many steps
                unused_pipelines[held.name] = as_pipeline(held.value, has_targets=True)

    try:
        pipeline = as_pipeline(best.value, has_targets=True)
    except VistxError:
        return None
    return TransformAttribute(best.name, transforms, pipeline, unused_pipelines)


def _rank_pipeline(held: HeldCallable) -> tuple[bool, int, bool]:
    """Return a sort key that prefers a name for images, then more steps, then "transform"."""
    step_count = len(list(flatten(held.value)))
    return _is_named_for_images(held), step_count, held.name == "transform"


def _is_named_for_images(held: HeldCallable) -> bool:
    return purpose_by_name(str(held.name)) == "images"
