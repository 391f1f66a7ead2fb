"""Keep the stages of traced files, so that an edit reruns only the steps from there on."""

import math
import threading
from collections import Counter, OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from vistx.data.items import Items
from vistx.data.randomness import RandomState, image_seed
from vistx.tracing.advance import next_stage
from vistx.tracing.stage import Stage
from vistx.tracing.trace import Trace, input_stage
from vistx.tracing.tracer import Tracer
from vistx.tracing.watching.watch import without_claim

# The random state, and the thumbnails that live as long as the stage.
_OVERHEAD_BYTES = 100_000
# Of one file's stage. More would let a dragged slider fill the memory with pictures gone by.
_VERSIONS = 3

Kept = TypeVar("Kept", Stage, Trace)


class _Place(NamedTuple):
    items: Items
    image: int
    reading: Hashable
    steps_in: int


class StageCache:
    """A key is a place, and the version of the stage there: all that was done to get to it."""

    def __init__(self, capacity: int, for_one_set: float = math.inf) -> None:
        self._capacity, self._for_one_set = capacity, min(for_one_set, capacity)
        self._places = OrderedDict[_Place, dict[Hashable, Any]]()  # the last is the most recent
        self._sizes, self._totals = dict[_Place, int](), Counter[Items]()
        self._lock = threading.Lock()

    def get(self, place: _Place, version: Hashable) -> Any:
        with self._lock:
            versions = self._places.get(place, {})
            if stage := versions.pop(version, None):
                versions[version] = stage
                self._places.move_to_end(place)
            return stage

    def put(self, place: _Place, version: Hashable, stage: Kept) -> Kept:
        with self._lock:
            versions = dict([*(self._drop(place) | {version: stage}).items()][-_VERSIONS:])
            if (size := _bytes(versions)) <= self._for_one_set:
                self._places[place], self._sizes[place] = versions, size
                self._totals[place.items] += size
            # A set's own go first, so that one visitor's large photos leave the others' in place.
            while self._totals[place.items] > self._for_one_set:
                self._drop(next(each for each in self._places if each.items is place.items))
            while self._totals.total() > self._capacity:
                self._drop(next(iter(self._places)))
        return stage

    def forget(self, items: Items) -> None:
        with self._lock:
            for place in [place for place in self._places if place.items is items]:
                self._drop(place)

    def _drop(self, place: _Place) -> dict[Hashable, Any]:
        self._totals -= Counter({place.items: self._sizes.pop(place, 0)})
        return self._places.pop(place, {})


@dataclass(frozen=True)
class CachedTracer(Tracer):
    cache: StageCache = field(kw_only=True)

    def trace(self, index: int, *, probe: bool = True) -> Trace:
        if self.items.is_watched:  # a dataset runs as a whole
            key = self._keys(index)[-1]
            return self.cache.get(*key) or self.cache.put(*key, super().trace(index))
        (file, *keys), item = self._keys(index), self.item(index)
        first = self.cache.get(*file)
        stages = [first or self.cache.put(*file, input_stage(item, self.seed, self.limits))]
        for key, step in zip(keys, self.steps, strict=True):
            if (before := stages[-1]).error:
                break
            if not (stage := self.cache.get(*key)):
                if len(stages) == 1:  # a file is kept once, for all seeds
                    state = RandomState.seeded(image_seed(self.seed, item.name))
                    before = replace(before, random_state=state)
                stage = self.cache.put(*key, next_stage(before, step, self.limits))
            stages.append(stage)
        return without_claim(Trace(stages[0], stages[1:]))

    def has(self, index: int) -> bool:
        """Whether tracing would run nothing."""
        return all(self.cache.get(*key) for key in self._keys(index))

    def uncached(self) -> Tracer:
        """For a whole folder, which would push out everything else."""
        return Tracer(self.items, self.pipeline, self.seed, self.value_range, self.limits)

    def _keys(self, index: int) -> list[tuple[_Place, Hashable]]:
        """One for each stage. A step's holds all before it, which decide its input and draws."""
        if self.items.is_watched:
            return [(_Place(self.items, index, None, 0), (self.seed, self.pipeline.enabled_steps))]
        reading, steps = (self.pipeline.input, self.value_range), self.pipeline.enabled_steps
        versions: list[Hashable] = [None if self.items[index].path else self.seed]
        versions += [(self.seed, steps[:count]) for count in range(1, len(steps) + 1)]
        return [(_Place(self.items, index, reading, n), each) for n, each in enumerate(versions)]


def _bytes(versions: dict[Hashable, Stage | Trace]) -> int:
    kept = (x for each in versions.values() for x in getattr(each, "stages", [each]))
    stages = (each for stage in kept for each in (stage, *stage.inner[:-1]))
    return _OVERHEAD_BYTES * len(versions) + sum(stage.nbytes for stage in stages)
