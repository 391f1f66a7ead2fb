"""What visitors share: threads, models, and caches whose contents follow from their keys."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import TypeVar
from weakref import WeakKeyDictionary

from torch import nn

from vistx import limits
from vistx.batching.strategies import STRATEGIES
from vistx.errors import VistxError
from vistx.images.depth import misfit_range
from vistx.models.runner import Runner
from vistx.models.trial import Trial
from vistx.pipelines.step import Live
from vistx.session.cache import StageCache
from vistx.session.plans import OWN_LOADER, Plans
from vistx.tracing.stage import Stage
from vistx.ui.audits import Audits
from vistx.ui.library import Collection, Library
from vistx.ui.shelf import Shelf
from vistx.ui.uploads import Uploads
from vistx.views.outputs import Output

_WAIT_SECONDS = 120
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Workbench:
    """It keeps the limits, local or public, under which it is made."""

    def __init__(
        self, first: Collection, model: nn.Module | str | None = None, live: Live | None = None
    ) -> None:
        self.is_public, self.live = limits.is_public(), live or {}
        self.strategies = [OWN_LOADER] * (first.images.loader is not None) + list(STRATEGIES)
        self.traces, self.audits, self.shelf = (
            StageCache(limits.CACHE_BYTES),
            Audits(),
            Shelf(model),
        )
        self.library = Library(first, 256 if self.is_public else 16, self.traces.forget)
        self.uploads = Uploads()
        pool = partial(
            ThreadPoolExecutor, initializer=limits.set_public, initargs=(self.is_public,)
        )
        # Enough for all the edits and parts that public mode runs at once.
        self._threads, self._abreast = pool(12), 2 if self.is_public else 4
        self.background = pool(2)
        """For whole folders, so that they never stand before an edit's work."""
        self._turns = {kind: threading.Semaphore(limits.REQUESTS) for kind in ("edits", "parts")}
        self.outputs: WeakKeyDictionary[Stage, dict[Hashable, Output]] = WeakKeyDictionary()
        self.trial = lru_cache(maxsize=4 if self.is_public else 2)(self._trial)
        self.survey = lru_cache(maxsize=64)(Plans)
        self.misfit = lru_cache(maxsize=256)(misfit_range)

    @contextmanager
    def turn(self, kind: str) -> Iterator[None]:
        """Bounds the memory of requests. Edits and slow parts each have a queue of their own."""
        if not self._turns[kind].acquire(timeout=_WAIT_SECONDS):
            raise VistxError("The server is busy; try again in a moment")
        try:
            yield
        finally:
            self._turns[kind].release()

    def map(self, function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """A few at a time, so that one visitor's large images leave threads for the others."""
        free, futures = threading.Semaphore(self._abreast), []
        for item in items:
            free.acquire()
            futures.append(self._threads.submit(function, item))
            futures[-1].add_done_callback(lambda _: free.release())
        return [future.result() for future in futures]

    @staticmethod
    def _trial(runner: Runner, stages: tuple[Stage, ...], multiple: int, device: str) -> Trial:
        return Trial(runner, [x.sample for x in stages if x.sample], multiple, device)
