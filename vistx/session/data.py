"""The whole set in the Data tab: what is known, what is selected, and what is left to read."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vistx._compat import cached_property
from vistx.analysis.dataset_stats import DatasetStats
from vistx.analysis.tracer import Tracer
from vistx.data.scans import IncrementalScan
from vistx.errors import T
from vistx.images.files import reading_under
from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.step import AnyStep, Step
from vistx.records.trace import Trace
from vistx.session.checks import WholeCheck, finding_id
from vistx.session.knowledge import Knowledge
from vistx.session.selection import Catalog, Columns
from vistx.session.settings import Settings

SAMPLE, _SAMPLE_SECONDS = 256, 4
_RESCALERS = "Normalize", "ToDtype", "ToImage", "ToTensor", "ToTensorV2"


class Task(NamedTuple):
    label: str
    sweep: IncrementalScan
    total: int


class Data:
    def __init__(
        self, tracer: Tracer, settings: Settings, shared: Knowledge, check: WholeCheck | None
    ) -> None:
        self._tracer, self._settings, self._shared, self._check = tracer, settings, shared, check
        self.is_filtered = settings.filter.is_set or bool(check and settings.show)

    @cached_property
    def _surveyed(self) -> Tracer:
        """Without a last Normalize, which changes no figure, so that setting it keeps a scan."""
        if self._tracer.items.is_watched:
            return self._tracer
        steps = list(self._tracer.pipeline.enabled_steps)
        while steps and _only_rescales(steps[-1]):
            steps.pop()
        return replace(self._tracer, pipeline=replace(self._tracer.pipeline, steps=tuple(steps)))

    @cached_property
    def key(self) -> str:
        """Names the survey of these settings."""
        tracer = self._surveyed
        subject = tracer.pipeline.to_json(), tracer.seed, tracer.value_range
        return str(zlib.crc32(repr(subject).encode()))

    @cached_property
    def current(self) -> Columns:
        items, get = self._tracer.items, self._shared.get
        catalog = get("catalog", (items,), lambda: Catalog(self._tracer))
        survey = get("survey", (items, self.key), lambda: DatasetStats(self._surveyed))
        is_of_these = self._check and self._check.tracer == self._tracer
        return Columns(catalog, survey, self._check if is_of_these else None)

    @cached_property
    def selecting(self) -> tuple[str, Columns]:
        """An earlier survey's key, with what it knows: a selection stays through edits."""
        key, current = self._settings.survey, self.current._replace(check=self._check)
        earlier = self._shared.get("survey", (self._tracer.items, key))
        is_selecting = self.is_filtered or self._settings.sort
        if (
            earlier
            and is_selecting
            and (self._settings.tab != "data" or earlier.count > current.survey.count)
        ):
            return key, current._replace(survey=earlier)
        return self.key, current

    @cached_property
    def order(self) -> Sequence[int]:
        settings, items = self._settings, self._tracer.items
        if not (self.is_filtered or settings.sort):
            return range(len(items))
        known, wanted = self.selecting[1], (settings.filter, settings.show, settings.sort)
        if settings.tab != "data" and len(items) <= SAMPLE and self.unjudged:
            known.survey.advance(0.5)
            known.catalog.headers.advance(0.5)
            if settings.filter.name_part.strip():
                known.catalog.file_names.advance(0.5)

        def find() -> Sequence[int]:
            return known.order(*wanted).data  # whose items are ints, with no list to build

        if items.is_watched:  # whose names may have become known
            return find()
        return self._shared.get("order", (items, known.version, wanted), find)

    @cached_property
    def selected(self) -> bytes | None:
        """A byte for each image. None if all are selected, or none."""
        if not 0 < len(self.order) < len(self._tracer.items):
            return None
        is_selected = np.zeros(len(self._tracer.items), bool)
        is_selected[np.asarray(self.order)] = True
        return is_selected.tobytes()

    @property
    def conditions(self) -> list[str]:
        """Return in words what selects the images."""
        findings = self._check.findings if self._check else []
        shown = [each.code for each in findings if finding_id(each) == self._settings.show]
        return [*self._settings.filter.conditions, *shown]

    def name_selection(self, seconds: float = math.inf) -> Task | None:
        """Learn the file names that the selection lacks, and return what is left of that work."""
        file_names = self.current.catalog.file_names
        if not np.isin(file_names.unknown(), self.order).any():
            return None
        file_names.advance(seconds)
        return Task("finding file names", file_names, file_names.total)

    def kept(self, kind: str, make: Callable[[], T]) -> T:
        """Made once for what is now known."""
        return self._shared.get(kind, (self._tracer.items, self.current.version), make)

    @property
    def unjudged(self) -> int:
        return self.selecting[1].unjudged(self._settings.filter, self._settings.sort)

    @property
    def task(self) -> Task | None:
        """A sample comes first, then the headers or names, and then, if asked for, every image."""
        survey, headers = self.current.survey, self.current.catalog.headers
        if survey.count < min(SAMPLE, survey.total) and survey.seconds < _SAMPLE_SECONDS:
            return Task("sampling", survey, min(SAMPLE, survey.total))
        if not headers.is_done:
            return Task("reading headers", headers, headers.total)
        file_names = self.current.catalog.file_names
        if self._settings.filter.name_part.strip() and not file_names.is_done:
            return Task("finding file names", file_names, file_names.total)
        if self._settings.is_scanning and not survey.is_done:
            return Task("scanning", survey, survey.total)
        return None

    @property
    def is_surveying(self) -> bool:
        """Return whether the figures of the pipeline's results are still changing."""
        task = self.task
        return task is not None and task.sweep is self.current.survey

    def advance(self, seconds: float) -> None:
        if task := self.task:
            with reading_under(self._tracer.limits):
                task.sweep.advance(seconds, task.total)

    @cached_property
    def sheet_tracer(self) -> Tracer:
        """The tracer of what the sheet shows. An input needs no step that can be left out."""
        if self._settings.filter.stage == "after" or self._tracer.attribute:
            return self._tracer
        return replace(self._tracer, pipeline=Pipeline(input=self._tracer.pipeline.input))

    def sheet_trace(self, index: int) -> Trace:
        return self.sheet_tracer.trace(index, full_trace=self._settings.filter.stage == "after")


def _only_rescales(step: AnyStep) -> bool:
    is_scaled = isinstance(step, Step) and dict(step.args).get("scale", True)
    return bool(is_scaled) and step.title in _RESCALERS
