"""The one path from settings to results, for the workbench and the commands alike."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache

from cachetools import LRUCache
from torch import nn

from vistx.analysis.tracer import Tracer
from vistx.data.items import Items
from vistx.errors import VistxError
from vistx.images.depth import Range, misfit_range
from vistx.images.read import read_clip, read_image
from vistx.limits import LOCAL, Limits
from vistx.pipelines.pipeline import problems_of
from vistx.session.batches import Batches
from vistx.session.cache import CachedTracer, StageCache
from vistx.session.checks import Checks, WholeCheck
from vistx.session.data import Data
from vistx.session.held import left_unedited
from vistx.session.knowledge import Knowledge
from vistx.session.models import ModelRuns, Models
from vistx.session.normalizing import NormalizeEdit
from vistx.session.page import PAGE_SIZE, Page
from vistx.session.plans import Plans
from vistx.session.settings import Settings
from vistx.session.source import Source


class Resources:
    """What sessions share: limits, threads, models, and caches whose contents follow from keys."""

    def __init__(self, limits: Limits = LOCAL, model: nn.Module | str | None = None) -> None:
        self.limits, self.models = limits, Models(model, limits)
        self.stages = StageCache(limits.cache_bytes, limits.set_cache_bytes)
        self.plans = lru_cache(64)(Plans)
        self.misfit = lru_cache(256)(lambda opened_at, path, values: misfit_range(path, values))
        # Enough for all that public mode runs at once. Whole sets never stand before an edit.
        self.threads, self._background = ThreadPoolExecutor(12), ThreadPoolExecutor(2)
        self.checks: LRUCache[str, WholeCheck] = LRUCache(32)
        self.knowledge = Knowledge(limits.open_sources)
        self._lock = threading.Lock()

    def forget(self, items: Items) -> None:
        self.stages.forget(items)
        self.knowledge.forget(items)

    def whole_check(self, tracer: Tracer, settings: Settings) -> WholeCheck | None:
        with self._lock:
            check = self.checks.get(settings.check)
            if check and check.tracer.items is tracer.items:
                return check
            if not settings.is_checking:
                return None
            self.checks[settings.check] = WholeCheck(tracer, settings.model, self._background)
            return self.checks[settings.check]


class Session:
    """Making one costs nothing: each result is computed when it is first asked for."""

    def __init__(
        self, source: Source, settings: Settings, resources: Resources, shown: Sequence[int] = ()
    ) -> None:
        """`shown` are the images to have in view, in place of a page."""
        self.source, self.settings, self._resources = source, settings, resources
        self.items, self.limits = source.items, resources.limits
        self.problems = problems_of(settings.pipeline)
        traced = self.items, settings.pipeline, settings.seed, settings.value_range, self.limits
        tracer = CachedTracer(*traced, cache=resources.stages)
        whole = resources.whole_check(tracer.uncached(), settings)

        done = whole if whole and whole.is_done else None
        self.data = Data(tracer.uncached(), settings, resources.knowledge, done)
        self.order = self.data.order or range(len(self.items))
        self.pages = -(-len(self.order) // PAGE_SIZE)
        shown = shown or self.order[min(settings.page, self.pages - 1) * PAGE_SIZE :][:PAGE_SIZE]

        self.page = Page(tracer, list(shown), resources.threads)
        self.batches = Batches(self.page, settings, resources.plans, self.data)
        self.model = ModelRuns(self.page, settings, resources.models)
        self.checks = Checks(self.page, settings, self.model, whole, resources.knowledge)
        self.normalizing = NormalizeEdit(self.data, self.checks, settings, resources.knowledge)

    @property
    def left_unedited(self) -> list[str]:
        return left_unedited(self.page.tracer.attribute, self.settings)

    def misfits(self) -> dict[int, Range]:
        """The range of each deep file on the page whose values are clipped or collapsed."""
        found, opened_at = {}, self.source.opened_at
        for index, trace in self.page.traces.items():
            item = self.page.tracer.item(index)
            with suppress(VistxError):  # its row says why
                if trace.input.sample and item.reader in (read_image, read_clip):
                    found[index] = self._resources.misfit(opened_at, item.path, item.value_range)
        return {index: values for index, values in found.items() if values}
