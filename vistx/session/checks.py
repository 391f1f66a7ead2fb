"""The findings of a page, and checks of the whole set."""

import threading
import time
import zlib
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from vistx._compat import cached_property
from vistx.analysis.tracer import Tracer
from vistx.data.sampling import spread
from vistx.errors import VistxError
from vistx.models.runner import Runner
from vistx.pipelines.pipeline import Pipeline
from vistx.records.finding import SEVERITIES, Finding, Findings
from vistx.rules.diagnose import Effort, check_all
from vistx.rules.engine.aggregator import Aggregator
from vistx.rules.engine.checker import check_chunk, check_item
from vistx.rules.engine.chunks import Chunk, chunks_of
from vistx.rules.engine.findings import findings_between, in_order
from vistx.rules.fixes.offers import TRIED_ITEMS, examples_of, tried
from vistx.rules.fixes.trial import Trial
from vistx.rules.splits.pairs import Splits
from vistx.session.knowledge import Key, Knowledge
from vistx.session.models import ModelRuns
from vistx.session.page import Page
from vistx.session.settings import Settings

_AT_ONCE = 4  # items that the threads check side by side


def finding_id(finding: Finding) -> str:
    """Return a name by which the page can ask for a finding again."""
    return f"{finding.code}:{zlib.crc32(ascii((finding.positions, finding.message)).encode())}"


class WholeCheck:
    """A check of every item, with its labels.

    It goes in slices of time, so that it can be stopped, and outlives the edits that follow.
    """

    def __init__(self, tracer: Tracer, model: str | None, threads: Executor) -> None:
        self.tracer = tracer
        self.model = model
        self.total = len(tracer.items)
        self._threads = threads
        self._chunks = deque(chunks_of(tracer.items, tracer.seed, 1))
        self.aggregator = Aggregator(tracer)
        self.is_done = False
        self.findings = Findings()
        self._lock = threading.Lock()

    def advance(self, seconds: float, runner: Runner | None) -> None:
        with self._lock:
            end = time.monotonic() + seconds
            while self._chunks and time.monotonic() < end:
                count = 1 if self._chunks[0].is_batch else min(_AT_ONCE, len(self._chunks))
                some = [self._chunks.popleft() for _ in range(count)]
                for images in self._threads.map(partial(check_chunk, self.aggregator.tracer), some):
                    self.aggregator.add(images)
            if not self._chunks and not self.is_done:
                self.findings = self.aggregator.findings(runner)
                self.is_done = True

    def images_with(self, finding: str) -> list[int]:
        return next((x.indices for x in self.findings if finding_id(x) == finding), [])

    def gravity(self) -> np.ndarray:
        """Return how grave each item's findings are. One error outweighs many warnings."""
        gravity = np.zeros(self.total)
        for finding in self.findings:
            gravity[finding.indices] += 0.01 ** SEVERITIES.index(finding.severity)
        return gravity


class Checks:
    """The findings that the page shows: of the whole set once that is checked, else of the page."""

    def __init__(
        self,
        page: Page,
        settings: Settings,
        model: ModelRuns,
        whole: WholeCheck | None,
        shared: Knowledge,
    ) -> None:
        self._page = page
        self._settings = settings
        self._model = model
        self._shared = shared
        self.last = whole if whole and whole.is_done else None
        is_same = whole and (whole.tracer, whole.model) == (page.tracer.uncached(), settings.model)
        self.is_whole = bool(self.last and is_same)
        """Whether `findings` are of the whole set, and not of the page."""
        self.running = whole if is_same and not self.last else None

    @cached_property
    def untried(self) -> Findings:
        """Return the findings without their fixes, which take longer."""
        found = self.last.findings if self.last and self.is_whole else self._of_the_page()
        return in_order([*found, *self.mismatch], found.coverage)

    @cached_property
    def findings(self) -> Findings:
        """Return the findings, each with its fix if that has passed a trial."""

        def with_fixes() -> Findings:
            trial = self.trial(examples_of(self.untried))
            named = (replace(each, pipeline=self._settings.name) for each in self.untried)
            return in_order([tried(each, trial) for each in named], self.untried.coverage)

        scope = self.last if self.is_whole else tuple(self._page.indices)
        return self._shared.get("fixes", (*self.trial_key, scope), with_fixes)

    @property
    def without_result(self) -> list[int] | None:
        """Return the items that the pipeline fails on, or None unless every item was checked."""
        if not self.last or not self.is_whole or self.last.aggregator.count < self.last.total:
            return None
        return np.flatnonzero(self.last.aggregator.shapes[:, 0] == 0).tolist()

    def _of_the_page(self) -> Findings:
        """Check the images in view, and a DataLoader's first batch."""
        tracer = self._page.tracer
        aggregator = Aggregator(tracer)
        for batch in (tracer.items.batches(tracer.seed) or ())[:1]:
            aggregator.add(check_chunk(tracer, Chunk(batch, True)))
        aggregator.add(check_item(tracer, index) for index in self._page.traces)
        return aggregator.findings(self._model.judged)

    @property
    def mismatch(self) -> list[Finding]:
        settings = self._settings
        if not settings.partner or settings.partner.name == settings.name:
            return []
        pair = dict([settings.partner, (settings.name, settings.pipeline)])
        find = partial(findings_between, Splits(self._page.tracer.uncached(), pair))
        with suppress(VistxError):
            return self._shared.get("mismatch", self.trial_key, find)
        return []

    def trial(self, examples: Iterable[int] = ()) -> Trial:
        """Prepare to run edits on these items, and on some from all through the set."""
        tracer = self._page.tracer.uncached()
        name = self._settings.name
        family = self._settings.family
        pairs = [(twin, name) for twin in family if twin != name]
        indices = [*examples, *spread(range(len(tracer.items)), TRIED_ITEMS)]
        return Trial(tracer, family, pairs, self._model.judged, indices)

    @property
    def trial_key(self) -> Key:
        """Return all that a trial depends on, but for its examples."""
        tracer = self._page.tracer.uncached()
        return tracer.items, tracer, tuple(self._settings.family.items()), self._settings.model

    def advance(self, seconds: float) -> None:
        if self.running:
            self.running.advance(seconds, self._model.judged)

    def run_all(self, pipelines: Mapping[str, Pipeline], effort: Effort) -> Findings:
        """Check every item through each of these pipelines, in one go."""
        return check_all(self._page.tracer.uncached(), pipelines, self._model.judged, effort)
