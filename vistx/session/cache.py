"""Keep the stages of traced files, so that an edit reruns only the steps from there on."""

import math
import threading
from collections import Counter, OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from vistx.analysis.direct import advance, run_steps
from vistx.analysis.tracer import Tracer
from vistx.capture.direct import Checkpoint
from vistx.data.items import Items
from vistx.data.randomness.global_state import RandomState, item_seed
from vistx.records.stage import Stage, every_stage
from vistx.records.trace import Trace

# The random state, and the thumbnails that live as long as the stage.
_OVERHEAD_BYTES = 100_000
# Of one file's stage. More would let a dragged slider fill the memory with pictures gone by.
_VERSIONS = 3

Kept = TypeVar("Kept", Checkpoint, Trace)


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

    def trace(self, index: int, *, full_trace: bool = True, needs_maps: bool = False) -> Trace:
        if needs_maps:  # which the stages that are kept may lack
            return self.uncached().trace(index, needs_maps=True)
        keys = self._keys(index)
        if self.items.is_watched:  # a dataset runs as a whole
            return self.cache.get(*keys[0]) or self.cache.put(*keys[0], super().trace(index))
        checkpoints = [self._start(index, self.seed)]
        for number, step in enumerate(self.steps, 1):
            if checkpoints[-1].stage.failure:
                break
            checkpoint = self.cache.get(*keys[number])
            if checkpoint is None:
                checkpoint = advance(checkpoints[-1], step, self.limits, number)
                self.cache.put(*keys[number], checkpoint)
            checkpoints.append(checkpoint)
        return self._as_trace(self.item(index), checkpoints)

    def under_seed(self, index: int, seed: int) -> Trace:
        """Trace an item under another seed, and keep none of that."""
        if self.items.is_watched:
            return replace(self.uncached(), seed=seed).trace(index)
        checkpoints = run_steps(self._start(index, seed), self.steps, self.limits)
        return self._as_trace(self.item(index), checkpoints)

    def _start(self, index: int, seed: int) -> Checkpoint:
        """Return the checkpoint before the first step. A file is kept once, for all seeds."""
        key = self._keys(index)[0]
        start = self.cache.get(*key)
        if start is None:
            start = self._read(index)
            self.cache.put(*key, start)
        own_seed = item_seed(seed, index)
        return replace(start, random_state=RandomState.seeded(own_seed), seed=own_seed)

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


def _bytes(versions: dict[Hashable, Checkpoint | Trace]) -> int:
    stages: list[Stage] = []
    for kept in versions.values():
        if isinstance(kept, Checkpoint):
            stages.append(kept.stage)
        else:
            stages += kept.stages
            stages += [x for output in kept.record.outputs.values() for x in output.stages]
    # Stages that hold the same image hold one copy of it.
    sizes = {id(stage.output): stage.nbytes for stage in every_stage(stages)}
    return _OVERHEAD_BYTES * len(versions) + sum(sizes.values())
