"""Measure a whole dataset's output sizes, and plan the batches of training's first epoch.

A `Tracer` runs the dataset's items through one pipeline. A *plan* says which images share a batch,
and a `PlanAnalysis` adds how much padding each batch needs. The web app's threads share these
objects, and each request measures a few more images.
"""

import math
import threading
import time
from dataclasses import asdict, dataclass
from functools import lru_cache

from cachetools import LRUCache

from vistx.analysis.sizes import Sizer
from vistx.analysis.tracer import Tracer
from vistx.batching.analysis import PlanAnalysis
from vistx.batching.plan import BatchPlan, Planner
from vistx.batching.problem import Groups
from vistx.batching.sampler import BucketBatchSampler
from vistx.errors import VistxError
from vistx.transforms._sizes import Size

OWN_LOADER = "your loader"
"""The strategy name for the batches that the user's own DataLoader makes."""

# An analysis grows with the dataset. This many cover every strategy under the last few settings.
_CACHED_ANALYSES = 24
# Each selection of images by a filter has analyses of its own.
_CACHED_SELECTIONS = 4
# The share of padding is one number, so the points of many charts can be cached.
_CACHED_WASTES = 1024


@dataclass(frozen=True)
class SamplerArguments:
    """The arguments of a BucketBatchSampler, which with the sizes decide a plan."""

    batch_size: int | None
    max_pixels: int | None
    strategy: str
    multiple: int
    shuffle: bool
    seed: int


class OutputSizes:
    """The size of each image after the pipeline, measured in slices of time.

    Attributes:
        total: The number of images.
        needs_decoding: Whether the images must be decoded and transformed to find their sizes.
            Otherwise their headers and the steps' size rules are enough, which is much quicker.
        sizes: The sizes of the first images, as far as they are measured. None marks an image
            on which the pipeline fails.
        failures: The error of each such image, by its index.
    """

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self._sizer = Sizer(tracer.steps)
        self.total = len(tracer.items)
        self.needs_decoding = self._sizer.decodes(tracer.item(0))
        self.sizes: list[Size | None] = []
        self.failures: dict[int, str] = {}
        self._lock = threading.Lock()

    @property
    def is_done(self) -> bool:
        return len(self.sizes) == self.total

    def measure(self, seconds: float = math.inf) -> None:
        """Measure further images, until all are done or the time is up."""
        with self._lock:
            deadline = time.monotonic() + seconds
            while not self.is_done and time.monotonic() < deadline:
                index = len(self.sizes)
                try:
                    size = self._size_of(index)
                except VistxError as error:
                    size = None
                    self.failures[index] = str(error)
                self.sizes.append(size)

    def _size_of(self, index: int) -> Size:
        tracer = self.tracer
        if tracer.items.is_watched:
            return self._size_from_getitem(index)
        return self._sizer.measure(tracer.item(index), tracer.seed_of(index), tracer.limits)

    def _size_from_getitem(self, index: int) -> Size:
        """Run the dataset's own __getitem__, and return the size of the image after all steps."""
        last = self.tracer.trace(index, full_trace=False).stages[-1]
        if not last.sample:
            raise VistxError(last.error or f"it holds no image, got {type(last.output).__name__}")
        return last.sample.size


class Plans:
    """The batch plans of a dataset, or of a selection from it.

    A plan numbers only the images that it contains. `indices` maps such a *place* to an index in
    the dataset: if image 1 of four fails, then `indices` is [0, 2, 3], and place 1 means image 2.

    Args:
        output_sizes: The sizes of the whole dataset.
        selected: A byte for each image, which is 0 if the image is left out. None selects all.

    Attributes:
        within: A cached function from a `selected` value to the Plans of that selection.
        waste: A function from SamplerArguments to the share of padding in their plan.
    """

    def __init__(self, output_sizes: OutputSizes, selected: bytes | None = None) -> None:
        self.output_sizes = output_sizes
        self._selected = selected
        self.within = lru_cache(_CACHED_SELECTIONS)(self._within)
        self.waste = lru_cache(_CACHED_WASTES)(self._waste)
        self._analyses: LRUCache[SamplerArguments, PlanAnalysis] = LRUCache(_CACHED_ANALYSES)
        self._lock = threading.Lock()

    @property
    def indices(self) -> list[int]:
        """The indices of the selected images that have been measured, and have not failed."""
        measured = [index for index, size in enumerate(self.output_sizes.sizes) if size]
        if self._selected is None:
            return measured
        return [index for index in measured if self._selected[index]]

    @property
    def planned_sizes(self) -> list[Size]:
        """The sizes of the images in `indices`."""
        sizes = (self.output_sizes.sizes[index] for index in self.indices)
        return [size for size in sizes if size]

    def is_cached(self, arguments: SamplerArguments) -> bool:
        return arguments in self._analyses

    def analysis(self, arguments: SamplerArguments) -> PlanAnalysis:
        """Return the plan for these arguments with its costs. Measure any missing sizes first."""
        with self._lock:
            analysis = self._analyses.get(arguments)
        if analysis is None:
            analysis = self._analyse(arguments)  # outside the lock, since it may take seconds
        with self._lock:
            return self._analyses.setdefault(arguments, analysis)

    def _within(self, selected: bytes) -> "Plans":
        return Plans(self.output_sizes, selected)

    def _waste(self, arguments: SamplerArguments) -> float:
        # A chart has dozens of points, whose analyses would evict the others from `analysis`.
        self.output_sizes.measure()
        return self._plan(arguments, self.planned_sizes).waste

    def _analyse(self, arguments: SamplerArguments) -> PlanAnalysis:
        self.output_sizes.measure()
        sizes = self.planned_sizes
        # The shapes of the user's own loader are not rounded up to a multiple.
        multiple = 1 if arguments.strategy == OWN_LOADER else arguments.multiple
        return PlanAnalysis(self._plan(arguments, sizes), sizes, multiple)

    def _plan(self, arguments: SamplerArguments, sizes: list[Size]) -> BatchPlan:
        if arguments.strategy == OWN_LOADER:
            return self._plan_of_own_loader(arguments.seed)
        return BucketBatchSampler(sizes, **asdict(arguments), num_replicas=1).plan

    def _plan_of_own_loader(self, seed: int) -> BatchPlan:
        """Return the first epoch of the user's DataLoader, without the images that are left out."""
        places = {index: place for place, index in enumerate(self.indices)}
        epoch = self.output_sizes.tracer.items.batches(seed)
        if not epoch:  # the loader does not batch
            epoch = [[index] for index in places]

        batches = []
        for batch in epoch:
            kept = [places[index] for index in batch if index in places]
            if kept:
                batches.append(kept)
        # The batches are given, so the planner only describes them, with no rounding.
        planner = Planner(
            self.planned_sizes, batch_size=1, max_pixels=None, strategy="sequential", multiple=1
        )
        return planner.describe(Groups.from_lists(batches))
