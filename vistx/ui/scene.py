"""The results that follow from one visitor's settings, each computed when it is first asked for."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from vistx._compat import cached_property
from vistx.batching.analysis import Analysis
from vistx.batching.strategies import STRATEGIES
from vistx.data.sample import Sample
from vistx.errors import VistxError, check_int
from vistx.models.runner import Runner
from vistx.models.trial import Trial
from vistx.pipelines.pipeline import Pipeline
from vistx.session.cache import CachedTracer
from vistx.session.plans import OWN_LOADER, Plans
from vistx.steps.effects import same_size
from vistx.tracing.sizes import Sizer, size_rule
from vistx.tracing.stage import Stage
from vistx.tracing.trace import Trace
from vistx.tracing.tracer import Tracer
from vistx.ui.settings import Settings
from vistx.ui.workbench import Workbench
from vistx.views.cells import cell
from vistx.views.grids import Row

PAGE_SIZE = 8

# Work up to this size is done before the page is drawn; more would hold up an edit.
_QUICK_IMAGES = 300
_QUICK_PIXELS = 4_000_000
_GUESSED_PIXELS = 100_000


class Layout(NamedTuple):
    leading: tuple[int, ...]
    itemsize: int

    @classmethod
    def of(cls, sample: Sample) -> "Layout":
        lengths = (n for n, axis in zip(sample.shape, sample.axes, strict=True) if axis not in "HW")
        return cls(tuple(lengths), getattr(sample.image, "itemsize", 1))


def image_of(trace: Trace) -> Sample:
    if not (sample := trace.stages[-1].sample):
        raise VistxError("the result is no image")
    return sample


class Scene:
    def __init__(self, workbench: Workbench, raw_settings: Any) -> None:
        settings = Settings.parse(raw_settings, workbench.live)
        self.workbench, self.settings = workbench, settings
        self.collection = workbench.library.get(settings.images)
        self.images = self.collection.images
        self.strategies = STRATEGIES
        if self.images.loader is not None:
            self.strategies = {OWN_LOADER: "as your DataLoader makes them"} | STRATEGIES
        elif settings.batching.strategy == OWN_LOADER:
            raise VistxError("These images have no DataLoader; choose another strategy")
        self.weights = workbench.shelf.weights(settings.model, settings.pretrained)
        self.classes = workbench.shelf.classes(settings.model, settings.pretrained)
        self.model_key = settings.model, self.weights, settings.device

        self.tracer = CachedTracer(
            self.images,
            settings.pipeline,
            settings.seed,
            settings.value_range,
            cache=workbench.traces,
        )
        traced = self.collection, settings.pipeline, settings.seed, settings.value_range
        self.audit_key = traced, settings.model, self.numbers
        check = workbench.audits.done(settings.check_token)
        self.last_check = check if check and check.audit.tracer.items is self.images else None
        self.is_checked = bool(self.last_check and self.last_check.key == self.audit_key)
        self.order: Sequence[int] = range(len(self.images))
        if self.last_check and (settings.show or settings.sort):
            self.order = self.last_check.order(settings.show, settings.sort)
        self.pages = -(-len(self.order) // PAGE_SIZE)
        self.page_number = min(settings.page, self.pages - 1)
        self.page = self.order[self.page_number * PAGE_SIZE :][:PAGE_SIZE]

    @property
    def judged_model(self) -> Runner | None:
        """The FCN is only an example, so it is no mistake to have other channels than it takes."""
        is_rgb = all(stage.channels == 3 for stage in self.results)
        return self.untrained if is_rgb or self.settings.model != "FCN" else None

    def trace(self, index: Any, pipeline: Pipeline | None = None) -> Trace:
        if check_int("image", index, minimum=0) >= len(self.images):
            raise VistxError(f"image must be below {len(self.images)}, got {index}")
        return replace(self.tracer, pipeline=pipeline or self.settings.pipeline).trace(index)

    @cached_property
    def traces(self) -> dict[int, Trace]:
        """Of the images on the page."""
        return dict(zip(self.page, self.workbench.map(self.trace, self.page), strict=True))

    def rows(self, stages: Iterable[int] | None = None) -> list[Row]:
        """The page, with cells for these stages (-1 is the result), or for all."""

        def row(index: int) -> Row:
            every = self.traces[index].stages
            numbers = range(len(every)) if stages is None else [n % len(every) for n in stages]
            return Row(index, self.images.names[index], {n: cell(every[n]) for n in numbers})

        return self.workbench.map(row, self.traces)

    @cached_property
    def numbers(self) -> tuple[int, ...]:
        """Of the steps that run, as in the editor, where some may be off or bad."""
        steps, problems = self.settings.pipeline.steps, self.settings.problems
        places = [place for place in range(len(steps) + len(problems)) if place not in problems]
        return tuple(n + 1 for n, step in zip(places, steps, strict=True) if step.enabled)

    @cached_property
    def titles(self) -> list[str]:
        """Of the stages."""
        pipeline = self.settings.pipeline
        numbered = zip(self.numbers, pipeline.enabled_steps, strict=True)
        steps = (f"{n} {x.title}{' (not run)' * (x in pipeline.not_run)}" for n, x in numbered)
        return ["Input", *steps]

    @cached_property
    def results(self) -> list[Sample]:
        """The last stage of each image on the page that got through the pipeline."""
        return [x for trace in self.traces.values() if (x := trace.stages[-1].sample)]

    @cached_property
    def layouts(self) -> list[Layout]:
        """Of this page's results, after that of the folder's first, which stands for all."""
        leading = (self.trace(index).stages[-1] for index in range(len(self.images))[:PAGE_SIZE])
        first = islice((x.sample for x in leading if x.sample), 1)
        return list(dict.fromkeys(Layout.of(stage) for stage in [*first, *self.results]))

    def is_quick(self, indices: Iterable[int]) -> bool:
        """Whether these images are small enough to decode while an edit waits."""
        sizes = (self.images[index].size for index in indices if index not in self.page)
        return (
            sum(math.prod(size()) if size else _GUESSED_PIXELS for size in sizes) <= _QUICK_PIXELS
        )

    @cached_property
    def survey(self) -> Plans:
        tracer = self.tracer.uncached()
        if sizing := not Sizer(tracer.steps).decodes(tracer.item(0)):
            steps = (
                x for x in tracer.pipeline.enabled_steps if size_rule(x.build()) is not same_size
            )
            tracer = Tracer(self.images, Pipeline(tuple(steps)))
        survey = self.workbench.survey(tracer)
        everything = range(len(self.images))
        if len(everything) <= _QUICK_IMAGES and (sizing or self.is_quick(everything)):
            survey.measure(0.25)
        return survey

    def is_planned(self, strategies: Iterable[str] = ()) -> bool:
        """Whether the chosen strategy's plan, and those of these, can be had at once."""
        batching = self.settings.batching
        wanted = [batching, *(replace(batching, strategy=name) for name in strategies)]
        is_small = len(self.images) <= _QUICK_IMAGES
        return self.survey.is_measured and (is_small or all(map(self.survey.has, wanted)))

    def analysis(self, strategy: str | None = None) -> Analysis:
        batching = self.settings.batching
        return self.survey.analysis(replace(batching, strategy=strategy or batching.strategy))

    @cached_property
    def planned(self) -> list[int]:
        """The image at each place of a plan. Those on which the pipeline fails are in none."""
        return self.survey.indices

    def batch_of(self, index: int, strategy: str | None = None) -> int | None:
        place = bisect_left(self.planned, index)
        if self.planned[place : place + 1] != [index]:
            return None
        return None if (number := int(self.analysis(strategy).batch_of[place])) < 0 else number

    @property
    def untrained(self) -> Runner:
        """For shapes, which must not wait for a download."""
        return self.workbench.shelf.runner(self.settings.model)

    @property
    def runner(self) -> Runner:
        return self.workbench.shelf.runner(self.settings.model, self.settings.pretrained)

    @cached_property
    def model_inputs(self) -> dict[int, Stage]:
        """The results on the page that the model takes, and has the memory for."""
        taken = {}
        for index, trace in self.traces.items():
            with suppress(VistxError):  # its row says why
                self.untrained.check_memory(self.untrained.shapes(image_of(trace)))
                taken[index] = trace.stages[-1]
        return taken

    @property
    def trial(self) -> Trial:
        if not (stages := tuple(self.model_inputs.values())):
            raise VistxError("the model takes no image of this page")
        settings = self.settings
        return self.workbench.trial(
            self.runner, stages, settings.batching.multiple, settings.device
        )
