"""A whole set's output sizes, and the batches that training would see in its first epoch."""

import copy
import math
import threading
import time
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import chain

import numpy as np
from cachetools import LRUCache

from vistx.analysis.sizes import Sizer
from vistx.analysis.tracer import Tracer
from vistx.batching.analysis import Analysis
from vistx.batching.plan import BatchPlan, Planner
from vistx.batching.problem import Groups
from vistx.batching.sampler import BucketBatchSampler
from vistx.data.randomness.global_state import item_seed
from vistx.errors import VistxError
from vistx.transforms._sizes import Size

OWN_LOADER = "your loader"
"""In place of a strategy: the batches that the user's DataLoader makes."""


@dataclass(frozen=True)
class Batching:
    """The arguments of a BucketBatchSampler."""

    batch_size: int | None
    max_pixels: int | None
    strategy: str
    multiple: int
    shuffle: bool
    seed: int


class Plans:
    """It measures in slices of time, so that it can be stopped."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._sizer = tracer, Sizer(tracer.steps)
        self.total, self.decodes = len(tracer.items), self._sizer.decodes(tracer.item(0))
        self.sizes: list[Size | None] = []  # of the images so far; None where the pipeline fails
        self.failures: dict[int, str] = {}
        self._measuring, self._keeping = threading.Lock(), threading.Lock()
        self._begin(None)

    def _begin(self, selected: bytes | None) -> None:
        self._selected, self.within = selected, lru_cache(4)(self._within)
        self.waste = lru_cache(maxsize=1024)(lambda batching: self._plan(batching).plan.waste)
        self._analyses: LRUCache[Batching, Analysis] = LRUCache(24)

    def _within(self, selected: bytes) -> "Plans":
        """Of the images whose byte is set. It shares what is measured."""
        part = copy.copy(self)
        part._begin(selected)
        return part

    @property
    def is_measured(self) -> bool:
        return len(self.sizes) == self.total

    @property
    def indices(self) -> list[int]:
        """The image at each place of a plan. Those on which the pipeline fails are in none."""
        measured = (index for index, size in enumerate(self.sizes) if size)
        return [index for index in measured if self._selected is None or self._selected[index]]

    @property
    def planned_sizes(self) -> list[Size]:
        return [size for index in self.indices if (size := self.sizes[index])]

    def measure(self, seconds: float = math.inf) -> None:
        with self._measuring:
            end = time.monotonic() + seconds
            while (index := len(self.sizes)) < self.total and time.monotonic() < end:
                try:
                    size = self._measure(index)
                except VistxError as error:
                    size, self.failures[index] = None, str(error)
                self.sizes.append(size)

    def _measure(self, index: int) -> Size:
        if not (tracer := self._tracer).items.is_watched:
            return self._sizer.measure(
                tracer.item(index), item_seed(tracer.seed, index), tracer.limits
            )
        last = tracer.trace(index, full_trace=False).stages[-1]
        if not last.sample:
            raise VistxError(last.error or f"it holds no image, got {type(last.output).__name__}")
        return last.sample.size

    def has(self, batching: Batching) -> bool:
        return batching in self._analyses

    def analysis(self, batching: Batching) -> Analysis:
        with self._keeping:
            analysis = self._analyses.get(batching)
        analysis = analysis or self._plan(batching)
        with self._keeping:
            return self._analyses.setdefault(batching, analysis)

    def _plan(self, batching: Batching) -> Analysis:
        self.measure()
        sizes = self.planned_sizes
        if batching.strategy == OWN_LOADER:
            return Analysis(self._loaders_plan(batching.seed), sizes)
        sampler = BucketBatchSampler(sizes, **asdict(batching), num_replicas=1)
        return Analysis(sampler.plan, sizes, batching.multiple)

    def _loaders_plan(self, seed: int) -> BatchPlan:
        places = {index: place for place, index in enumerate(self.indices)}
        epoch = self._tracer.items.batches(seed) or [[index] for index in places]
        drawn = [[places[index] for index in batch if index in places] for batch in epoch]
        members = np.fromiter(chain.from_iterable(drawn), np.int64)
        groups = Groups(members, np.array([len(batch) for batch in drawn if batch], np.int64))
        return Planner(self.planned_sizes, 1, None, "sequential", 1).describe(groups)
