"""The findings of a page, and checks of the whole set."""

import threading
import time
import zlib
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial

import numpy as np

from vistx._compat import cached_property
from vistx.checks.checker import check_image
from vistx.checks.diagnose import Progress, check_all
from vistx.checks.finding import SEVERITIES, Finding
from vistx.checks.pairs import train_val_mismatch
from vistx.checks.tally import Tally, in_order
from vistx.errors import VistxError
from vistx.models.runner import Runner
from vistx.pipelines.pipeline import Pipeline
from vistx.session.models import ModelRuns
from vistx.session.page import Page
from vistx.session.settings import Settings, Sort
from vistx.tracing.tracer import Tracer

_AT_ONCE = 4


def finding_id(finding: Finding) -> str:
    return f"{finding.code}:{zlib.crc32(ascii((finding.positions, finding.message)).encode())}"


class WholeCheck:
    """It goes in slices of time, so that it can be stopped, and outlives the edits that follow."""

    def __init__(self, tracer: Tracer, model: str | None, threads: Executor) -> None:
        self.tracer, self.model, self._threads = tracer, model, threads
        self.tally, self.total = Tally(tracer), len(tracer.items)
        self.is_done = False
        self.findings: list[Finding] = []
        self._lock = threading.Lock()

    def advance(self, seconds: float, runner: Runner | None) -> None:
        with self._lock:
            end = time.monotonic() + seconds
            while self.tally.count < self.total and time.monotonic() < end:
                indices = range(self.total)[self.tally.count :][:_AT_ONCE]
                self.tally.add(self._threads.map(partial(check_image, self.tracer), indices))
            if self.tally.count == self.total and not self.is_done:
                self.findings, self.is_done = self.tally.findings(runner), True

    def order(self, show: str, sort: Sort) -> list[int]:
        """The images that have the finding `show`, or all, sorted."""
        shown = [x.indices for x in self.findings if finding_id(x) == show and x.indices]
        indices = np.unique(shown[0]) if shown else np.arange(self.total)
        areas = self.tally.shapes[:, 1:].prod(1, dtype=np.int64)
        gravity = np.zeros(self.total)
        for finding in self.findings:
            gravity[finding.indices] += 0.01 ** SEVERITIES.index(finding.severity)
        paddings = self.tally.paddings
        keys = {"findings": -gravity, "padding": -paddings, "largest": -areas, "smallest": areas}
        return indices[np.argsort(keys[sort][indices], kind="stable") if sort else ...].tolist()


class Checks:
    def __init__(
        self, page: Page, settings: Settings, model: ModelRuns, whole: WholeCheck | None
    ) -> None:
        self._page, self._settings, self._model = page, settings, model
        self.last = whole if whole and whole.is_done else None
        is_same = whole and (whole.tracer, whole.model) == (page.tracer.uncached(), settings.model)
        self.is_whole = bool(self.last and is_same)
        """Whether `findings` are of the whole set, and not of the page."""
        self.running = whole if is_same and not self.last else None

    @cached_property
    def findings(self) -> list[Finding]:
        if self.last and self.is_whole:
            return in_order([*self.last.findings, *self.mismatch])
        tally = Tally(self._page.tracer)
        tally.add(check_image(self._page.tracer, index) for index in self._page.traces)
        return in_order([*tally.findings(self._model.judged), *self.mismatch])

    @property
    def mismatch(self) -> list[Finding]:
        settings = self._settings
        with suppress(VistxError):
            if settings.partner and settings.partner.name != settings.name:
                pair = dict([settings.partner, (settings.name, settings.pipeline)])
                return train_val_mismatch(self._page.tracer, pair)
        return []

    def advance(self, seconds: float) -> None:
        if self.running:
            self.running.advance(seconds, self._model.judged)

    def run_all(
        self, pipelines: Mapping[str, Pipeline], workers: int, progress: Progress | None = None
    ) -> list[Finding]:
        """Every image through each of these, in one go."""
        tracer = self._page.tracer.uncached()
        return check_all(tracer, pipelines, self._model.judged, workers, progress)
