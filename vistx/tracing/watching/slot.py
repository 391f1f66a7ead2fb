"""The transform that a dataset holds in an attribute. In a copy, another can take its place."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from torch import nn

from vistx.data.generators import all_seeded, generators_near
from vistx.data.items import Items, fetcher
from vistx.data.sample import Sample, pictures_in, split_item
from vistx.data.user_code import FAILURES
from vistx.errors import VistxError
from vistx.pipelines.live import as_pipeline, as_pipelines
from vistx.pipelines.parsing.roles import purpose_by_name
from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.step import BadStep, CustomStep, walk
from vistx.steps.adapters import adapter_of, composed, flatten
from vistx.steps.effects import Transform
from vistx.tracing.advance import copied
from vistx.tracing.trace import Trace
from vistx.tracing.watching.history import Version
from vistx.tracing.watching.lineage import Numbers, lineage
from vistx.tracing.watching.recorder import record
from vistx.tracing.watching.run import Run

_TRIED_ITEMS = 8
_DEEPEST = 6
_LARGEST_DICT = 16  # a larger one holds data, and no transform for each split


class _Held(NamedTuple):
    name: str
    value: Transform
    is_in_a_part: bool  # of a ConcatDataset
    is_pipeline: bool


@dataclass(frozen=True)
class Slot:
    name: str
    transforms: Sequence[Transform]  # the first, and its like in a ConcatDataset's other parts
    pipeline: Pipeline
    unused: Mapping[str, Pipeline]
    """The dataset's other pipelines for images, which did not run, such as that for validation."""

    def filled(self, dataset: object, pipeline: Pipeline) -> tuple[object, Numbers]:
        """The dataset itself, if the pipeline is still its own."""
        if pipeline.steps == self.pipeline.steps:
            return dataset, _numbers(list(flatten(self.transforms[0])))
        steps = [step.build() for step in pipeline.enabled_steps]
        may_write = not adapter_of(type(self.transforms[0])).has_channels_last and any(
            isinstance(x, CustomStep) or dict(x.args).get("inplace")
            for x in walk(pipeline.steps)
            if not isinstance(x, BadStep)
        )
        new = composed([_copy, *steps] if may_write else steps, self.transforms[0])
        placed = new.transforms[may_write:] if len(new.transforms) == len(steps) + may_write else []
        return _swapped(dataset, self.transforms, new), _numbers(placed)


def _copy(*items: object) -> object:
    """For a step that writes in place, which must not reach what the dataset keeps."""
    return copied(items if len(items) > 1 else items[0])


class _Found(NamedTuple):
    slot: Slot | None = None
    used: Sequence[Transform] = ()  # all that the dataset holds, and an image went through


_FOUND: WeakKeyDictionary[Items, _Found] = WeakKeyDictionary()


def slot_of(items: Items) -> Slot | None:
    return _found(items).slot


def _found(items: Items) -> _Found:
    if items not in _FOUND:
        _FOUND[items] = _find(items) if items.is_watched and not items.is_stream else _Found()
    return _FOUND[items]


def renewed(items: Items) -> Items:
    """With nothing cached for it, but the same slot, whose steps a page has in hand."""
    _FOUND[fresh := copy.copy(items)] = _found(items)
    return fresh


def holds_transform(items: Items) -> bool:
    held = _held(items.dataset.dataset if items.is_stream else items.dataset, False, _DEEPEST)
    return any(each.name in ("transform", "transforms") for each in held)


def pipeline_result(trace: Trace) -> Sample | None:
    """Return the image as the pipeline left it, before any later code of a watched dataset."""
    if trace.stages[-1].error:
        return None
    numbered = [stage for stage in trace.steps if stage.number]
    return (numbered or trace.stages)[-1].sample


def pipelines_for(items: Items, transform: Transform) -> dict[str, Pipeline]:
    """Of the transform that is given, or else of the dataset's own."""
    if not items.is_watched:
        return as_pipelines(
            items.transform if transform is None else transform, has_targets=items.has_targets
        )
    slot, used = _found(items)
    if transform is None or any(transform is each for each in used):
        return {"": slot.pipeline if slot else Pipeline()}
    return as_pipelines(transform, has_targets=bool(slot))


def _find(items: Items) -> _Found:
    """Run the first items, and see which of the dataset's transforms the returned image takes."""
    held = list(_held(items.dataset, False, _DEEPEST))
    if not held:
        return _Found()
    trial = _swapped(items.dataset, [each.value for each in held if each.is_pipeline], None)
    generators = generators_near(trial)
    guess = _Found()
    for index in range(min(len(items), _TRIED_ITEMS)):
        run = Run(0, is_thorough=False)
        returned = None
        with suppress(*FAILURES), all_seeded(0, generators):
            pictures = pictures_in(split_item(record(run, fetcher(trial, index)))[0])
            returned = run.current(pictures[-1]) if pictures else None
        called = _called(held, run.history.versions, run)
        used = _called(held, lineage(returned)) if returned else called
        if not used:
            continue
        unused = [each for each in held if all(each.value is not x.value for x in called)]
        found = _Found(_best_slot(used, held, unused), [each.value for each in used])
        if returned:
            return found
        # An item that fails does not show which of its pictures is the image.
        guess = guess if guess.slot else found
    return guess


def _called(
    held: Sequence[_Held], versions: Iterable[Version], run: Run | None = None
) -> list[_Held]:
    """Return the transforms that made any of these versions, or in which the run failed."""
    calls = [call for version in versions for call in (*version.inside, version.call)]
    if run and run.failure:
        calls += [run.failure.call, *run.failure.inside]
    keys = {call.key for call in calls if call}
    return [x for x in held if {id(x.value), id(getattr(x.value, "__code__", None))} & keys]


def _best_slot(
    used: Sequence[_Held], held: Sequence[_Held], unused: Sequence[_Held]
) -> Slot | None:
    """Choose the pipeline with the most steps, and one that is named for labels last of all."""

    def rank(each: _Held) -> tuple[bool, int, bool]:
        return _is_for_images(each), len([*flatten(each.value)]), each.name == "transform"

    pipelines = [each for each in used if each.is_pipeline]
    if not pipelines:
        return None
    best = max(pipelines, key=rank)
    alike = (x.value for x in held if x.is_in_a_part and best.is_in_a_part and x.name == best.name)
    others = {}
    for each in unused:
        if _is_sequence(each.value) and _is_for_images(each) and each.name != best.name:
            with suppress(VistxError):  # that it has too many steps
                others[each.name] = as_pipeline(each.value, has_targets=True)
    with suppress(VistxError):
        pipeline = as_pipeline(best.value, has_targets=True)
        return Slot(best.name, [best.value, *alike], pipeline, others)
    return None


def _is_for_images(held: _Held) -> bool:
    return purpose_by_name(str(held.name)) == "images"


def _attributes(holder: object) -> dict[str, object]:
    """Return those of a dataset or of an object around a transform, or a small dict's items."""
    if type(holder) is dict:
        return holder if len(holder) <= _LARGEST_DICT else {}
    is_open = (hasattr(holder, "__getitem__") or callable(holder)) and not hasattr(holder, "shape")
    is_closed = isinstance(holder, nn.Module | type) or hasattr(holder, "__code__")
    return getattr(holder, "__dict__", {}) if is_open and not is_closed else {}


def _held(holder: object, is_in_a_part: bool, depth: int) -> Iterator[_Held]:
    for name, value in _attributes(holder).items() if depth else ():
        is_sequence = _is_sequence(value)
        if callable(value):
            yield _Held(
                name, value, is_in_a_part, is_sequence or name in ("transform", "transforms")
            )
        parts = value if name == "datasets" and isinstance(value, list) else [value]
        for part in () if is_sequence else parts:
            for each in _held(part, is_in_a_part or parts is value, depth - 1):
                is_item = type(part) is dict
                yield each._replace(name=f"{name}[{each.name!r}]") if is_item else each


def _is_sequence(value: object) -> bool:
    return callable(value) and next(flatten(value), None) is not value


def _swapped(
    holder: object, olds: Sequence[Transform], new: Transform, depth: int = _DEEPEST
) -> object:
    """With shallow copies of all that leads to one of `olds`, which stay if `new` is None."""
    if any(holder is old for old in olds):
        return holder if new is None else new
    changed = {}
    for name, value in _attributes(holder).items() if depth else ():
        parts = value if name == "datasets" and isinstance(value, list) else [value]
        swapped = [_swapped(part, olds, new, depth - 1) for part in parts]
        if any(
            a is not b or any(a is old for old in olds) for a, b in zip(parts, swapped, strict=True)
        ):
            changed[name] = swapped if parts is value else swapped[0]
    if changed and type(holder) is dict:
        return holder | changed
    if changed:
        # Its tables too, since it may keep its results in one.
        tables = {k: x.copy() for k, x in vars(holder).items() if type(x) in (dict, list)}
        vars(holder := copy.copy(holder)).update(tables | changed)
    return holder


def _numbers(steps: Sequence[Transform]) -> Numbers:
    numbers: dict[int, list[int]] = {}
    for number, step in enumerate(steps, 1):
        numbers.setdefault(id(getattr(step, "__code__", step)), []).append(number)
    return numbers
