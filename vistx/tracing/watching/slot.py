"""The transform that a dataset holds in an attribute. In a copy, another can take its place."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from torch import nn

from vistx.data.items import Items, fetcher
from vistx.data.randomness import random_state
from vistx.errors import VistxError
from vistx.pipelines.live import as_pipeline, as_pipelines
from vistx.pipelines.pipeline import Pipeline
from vistx.steps.adapters import composed, flatten
from vistx.steps.effects import Transform
from vistx.tracing.watching.lineage import Numbers
from vistx.tracing.watching.recorder import record
from vistx.tracing.watching.run import Run

_TRIED_ITEMS, _DEEPEST = 8, 6


class _Held(NamedTuple):
    name: str
    value: Transform
    is_in_a_part: bool  # of a ConcatDataset


@dataclass(frozen=True)
class Slot:
    name: str
    transforms: Sequence[Transform]  # the first, and its like in a ConcatDataset's other parts
    pipeline: Pipeline

    def filled(self, dataset: object, pipeline: Pipeline) -> tuple[object, Numbers]:
        """The dataset itself, if the pipeline is still its own."""
        if pipeline.steps == self.pipeline.steps:
            return dataset, _numbers(list(flatten(self.transforms[0])))
        steps = [step.build() for step in pipeline.enabled_steps]
        new = composed(steps, self.transforms[0])
        placed = new.transforms if len(new.transforms) == len(steps) else []
        return _swapped(dataset, self.transforms, new), _numbers(placed)


_SLOTS: WeakKeyDictionary[Items, Slot | None] = WeakKeyDictionary()


def slot_of(items: Items) -> Slot | None:
    if items not in _SLOTS:
        _SLOTS[items] = _find(items) if items.is_watched and not items.is_stream else None
    return _SLOTS[items]


def renewed(items: Items) -> Items:
    """With nothing cached for it, but the same slot, whose steps a page has in hand."""
    _SLOTS[fresh := copy.copy(items)] = slot_of(items)
    return fresh


def pipelines_for(items: Items, transform: Transform) -> dict[str, Pipeline]:
    """Of the transform that is given, or else of the dataset's own."""
    if not items.is_watched:
        return as_pipelines(items.transform if transform is None else transform)
    slot = slot_of(items)
    own = (each.value for each in _held(items.dataset, False, _DEEPEST))
    if transform is None or any(transform is each for each in own):
        return {"": slot.pipeline if slot else Pipeline()}
    return as_pipelines(transform, has_targets=bool(slot))


def _find(items: Items) -> Slot | None:
    """Of those that an image really went through, the one with the most steps."""
    if not (held := list(_held(items.dataset, False, _DEEPEST))):
        return None
    for index in range(min(len(items), _TRIED_ITEMS)):
        run = Run(0, is_thorough=False)
        with suppress(Exception), random_state(0):
            record(run, fetcher(items.dataset, index))
        versions = run.history.versions
        first = next((each.file for each in versions), None)
        calls = [x for each in versions if each.file == first for x in (*each.inside, each.call)]
        calls += [run.failure.call, *run.failure.inside] if run.failure else []
        keys = {call.key for call in calls if call}
        used = [x for x in held if {id(x.value), id(getattr(x.value, "__code__", None))} & keys]
        with suppress(VistxError):  # it has too many steps
            if used:
                best = max(used, key=lambda x: (len([*flatten(x.value)]), x.name == "transform"))
                others = [x.value for x in held if x.is_in_a_part and x.name == best.name]
                every = [best.value, *(others if best.is_in_a_part else ())]
                return Slot(best.name, every, as_pipeline(best.value, has_targets=True))
    return None


def _attributes(holder: object) -> dict[str, object]:
    """Of a dataset, or of an object around a transform."""
    is_open = (hasattr(holder, "__getitem__") or callable(holder)) and not hasattr(holder, "shape")
    is_closed = isinstance(holder, nn.Module | type) or hasattr(holder, "__code__")
    return getattr(holder, "__dict__", {}) if is_open and not is_closed else {}


def _held(holder: object, is_in_a_part: bool, depth: int) -> Iterator[_Held]:
    for name, value in _attributes(holder).items() if depth else ():
        is_sequence = callable(value) and next(flatten(value), None) is not value
        if is_sequence or (callable(value) and name in ("transform", "transforms")):
            yield _Held(name, value, is_in_a_part)
        parts = value if name == "datasets" and isinstance(value, list) else [value]
        for part in () if is_sequence else parts:
            yield from _held(part, is_in_a_part or parts is value, depth - 1)


def _swapped(
    holder: object, olds: Sequence[Transform], new: Transform, depth: int = _DEEPEST
) -> object:
    """With shallow copies of all that leads to one of `olds`."""
    if any(holder is old for old in olds):
        return new
    changed = {}
    for name, value in _attributes(holder).items() if depth else ():
        parts = value if name == "datasets" and isinstance(value, list) else [value]
        swapped = [_swapped(part, olds, new, depth - 1) for part in parts]
        if any(a is not b for a, b in zip(parts, swapped, strict=True)):
            changed[name] = swapped if parts is value else swapped[0]
    if changed:
        vars(holder := copy.copy(holder)).update(changed)
    return holder


def _numbers(steps: Sequence[Transform]) -> Numbers:
    numbers: dict[int, list[int]] = {}
    for number, step in enumerate(steps, 1):
        numbers.setdefault(id(getattr(step, "__code__", step)), []).append(number)
    return numbers
