"""The whole set in batches: the strategies compared, and what costs the most."""

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from vistx._compat import cached_property
from vistx.analysis.sizes import Sizer, size_rule
from vistx.analysis.tracer import Tracer
from vistx.batching.analysis import Analysis
from vistx.batching.classes import SameClass, size_goes_with_class
from vistx.batching.strategies import STRATEGIES
from vistx.data.items import Items
from vistx.errors import VistxError
from vistx.pipelines.pipeline import Pipeline
from vistx.records.sample import Sample
from vistx.session.data import Data
from vistx.session.page import PAGE_SIZE, Page
from vistx.session.plans import OWN_LOADER, Plans
from vistx.session.settings import Settings
from vistx.steps.effects import same_size

# Work up to this size is done before the page is drawn; more would hold up an edit.
_QUICK_IMAGES = 300
_QUICK_PIXELS = 4_000_000
_GUESSED_PIXELS = 100_000


class PixelFormat(NamedTuple):
    """What an image has besides its size, and must share with the others of its batch."""

    leading: tuple[int, ...]
    itemsize: int

    @property
    def float_bytes(self) -> int:
        """Of a pixel, as a model gets it."""
        return math.prod(self.leading) * 4

    @classmethod
    def of(cls, sample: Sample) -> "PixelFormat":
        lengths = (n for n, axis in zip(sample.shape, sample.axes, strict=True) if axis not in "HW")
        return cls(tuple(lengths), getattr(sample.image, "itemsize", 1))


class StrategyCost(NamedTuple):
    strategy: str
    waste: float
    batches: int
    largest_pixels: int
    oversized: int
    label_mix: tuple[float, float] | None


def strategies_for(items: Items) -> dict[str, str]:
    own = {} if items.loader is None else {OWN_LOADER: "as your DataLoader makes them"}
    return own | STRATEGIES


class Batches:
    """Where a method takes a strategy, None is the chosen one."""

    def __init__(
        self, page: Page, settings: Settings, plans_of: Callable[[Tracer], Plans], data: Data
    ) -> None:
        self._data = data
        self._page, self._settings, self._plans_of = page, settings, plans_of
        self._items = page.tracer.items
        self.strategies = strategies_for(self._items)
        if settings.shuffle:
            self.strategies["sequential"] = "arrival order, which shuffling makes random"
        if OWN_LOADER in self.strategies and data.is_filtered:
            self.strategies[OWN_LOADER] += ", without the images that are not selected"
        if settings.strategy not in self.strategies:
            raise VistxError("These images have no DataLoader; choose another strategy")
        wanted = {*settings.drawn, *[settings.strategy] * bool(settings.find.strip())}
        self.drawn = [x for x in self.strategies if x in wanted] or [settings.strategy]

    @cached_property
    def sizer(self) -> Sizer:
        return Sizer(self._page.tracer.steps)

    @cached_property
    def plans(self) -> Plans:
        tracer, everything = self._page.tracer.uncached(), range(len(self._items))
        if not (decodes := self.sizer.decodes(tracer.item(0))):
            # Keyed by no more than decides the sizes, so that most edits keep their plans.
            pairs = zip(tracer.pipeline.enabled_steps, self._page.tracer.steps, strict=True)
            sizing = tuple(step for step, built in pairs if size_rule(built) is not same_size)
            tracer = replace(tracer, pipeline=Pipeline(sizing), seed=0, value_range=None)
        plans = self._plans_of(tracer)
        if len(everything) <= _QUICK_IMAGES and (not decodes or self.is_quick(everything)):
            plans.measure(0.25)
        return plans if self._data.selected is None else plans.within(self._data.selected)

    @cached_property
    def planned(self) -> list[int]:
        return self.plans.indices

    @cached_property
    def formats(self) -> list[PixelFormat]:
        """Of this page's results, after that of the set's first, which stands for all."""
        firsts = range(len(self._items))[:PAGE_SIZE]
        leading = (self._page.trace(index).stages[-1].sample for index in firsts)
        samples = [*islice(filter(None, leading), 1), *self._page.results]
        return list(dict.fromkeys(map(PixelFormat.of, samples)))

    def is_quick(self, indices: Iterable[int]) -> bool:
        """Whether these images are small enough to decode while an edit waits."""
        sizes = (self._items[index].size for index in indices if index not in self._page.indices)
        with suppress(VistxError):  # that a header cannot be read
            return sum(math.prod(x()) if x else _GUESSED_PIXELS for x in sizes) <= _QUICK_PIXELS
        return False

    def is_planned(self, strategies: Iterable[str] = ()) -> bool:
        """Whether the chosen strategy's plan, and those of these, can be had at once."""
        wanted = map(self._settings.batching, [None, *strategies])
        is_small = len(self._items) <= _QUICK_IMAGES
        return self.plans.is_measured and (is_small or all(map(self.plans.has, wanted)))

    def analysis(self, strategy: str | None = None) -> Analysis:
        return self.plans.analysis(self._settings.batching(strategy))

    def members(self, number: int, strategy: str | None = None) -> list[int]:
        return [self.planned[place] for place in self.analysis(strategy).plan.batches[number]]

    def batch_of(self, index: int, strategy: str | None = None) -> int | None:
        place = bisect_left(self.planned, index)
        if self.planned[place : place + 1] != [index]:
            return None
        return None if (number := int(self.analysis(strategy).batch_of[place])) < 0 else number

    def costs(self) -> list[StrategyCost]:
        self.plans.measure()
        labels = self._labels

        def cost(strategy: str) -> StrategyCost:
            plan = (analysis := self.analysis(strategy)).plan
            mix = analysis.label_mix(labels) if len(set(labels)) > 1 else None
            largest, oversized = int(analysis.pixels.max()), len(plan.oversized)
            return StrategyCost(strategy, plan.waste, len(plan), largest, oversized, mix)

        return list(map(cost, self.strategies))

    def same_class(self) -> SameClass | None:
        """If size goes with class: how much."""
        self.plans.measure()
        return size_goes_with_class(self.plans.planned_sizes, self._labels)

    @cached_property
    def _labels(self) -> list[Hashable]:
        every = self._items.labels
        return [every[index] for index in self.planned]

    def waste_curves(self) -> tuple[list[int], dict[str, list[float]]]:
        """Some batch sizes, and each strategy's waste at them."""
        sizes = [size for size in (1, 2, 4, 8, 16, 32, 64, 128) if size < 2 * len(self.planned)]
        batchings = (replace(self._settings.batching(x), max_pixels=None) for x in STRATEGIES)
        waste = self.plans.waste
        curves = {x.strategy: [waste(replace(x, batch_size=n)) for n in sizes] for x in batchings}
        return sizes, curves

    @cached_property
    def found(self) -> list[int]:
        """The images whose name holds the text to find, a whole name or file name first."""
        if not (text := self._settings.find.strip().casefold()):
            return []
        names = [name.casefold() for name in self._items.names]
        holding = (index for index, name in enumerate(names) if text in name)

        def distance(index: int) -> tuple[bool, bool, bool]:
            file = names[index].rpartition("/")[2]
            return names[index] != text, file != text, file.rpartition(".")[0] != text

        return sorted(holding, key=distance)
