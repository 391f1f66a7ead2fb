"""The few images that are in view, traced."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import TypeVar

from vistx._compat import cached_property
from vistx.errors import VistxError, check_int
from vistx.pipelines.pipeline import Pipeline, step_numbers
from vistx.records.sample import Sample, padding_share
from vistx.records.stage import Stage
from vistx.records.trace import Trace
from vistx.session.cache import CachedTracer

PAGE_SIZE = 8

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Page:
    def __init__(self, tracer: CachedTracer, indices: Sequence[int], threads: Executor) -> None:
        self.tracer, self.indices, self._threads = tracer, indices, threads

    def map(self, function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """A few at a time, so that one visitor's large images leave threads for the others."""
        free, futures = threading.Semaphore(self.tracer.limits.images_at_once), []
        for item in items:
            free.acquire()
            futures.append(self._threads.submit(function, item))
            futures[-1].add_done_callback(lambda _: free.release())
        return [future.result() for future in futures]

    def trace(self, index: int, pipeline: Pipeline | None = None) -> Trace:
        """Of any image, through this pipeline or another."""
        if check_int("image", index, minimum=0) >= (count := len(self.tracer.items)):
            raise VistxError(f"image must be below {count}, got {index}")
        return (replace(self.tracer, pipeline=pipeline) if pipeline else self.tracer).trace(index)

    def result(self, index: int) -> Sample:
        last = (self.traces[index] if index in self.indices else self.trace(index)).stages[-1]
        if not last.sample:
            raise VistxError(
                last.error or f"the result, a {type(last.output).__name__}, is no image"
            )
        return last.sample

    @cached_property
    def traces(self) -> dict[int, Trace]:
        return dict(zip(self.indices, self.map(self.trace, self.indices), strict=True))

    @cached_property
    def results(self) -> list[Sample]:
        """Of the images that get through the pipeline."""
        return [sample for trace in self.traces.values() if (sample := trace.stages[-1].sample)]

    @cached_property
    def noun(self) -> str:
        """What to count the set in: "item" if its items hold several images, or else "image"."""
        if not (self.tracer.items.is_watched and self.indices):
            return "image"
        trace = self.trace(self.indices[0])
        result = trace.stages[-1].sample
        return "item" if len(trace.outputs) > 1 or (result and result.stacked) else "image"

    @cached_property
    def padding(self) -> float | None:
        return padding_share(self.results)

    @cached_property
    def editable_titles(self) -> list[str]:
        return stage_titles(self.tracer.pipeline)

    def titles(self, stages: Sequence[Stage]) -> list[str]:
        """Return a title for each stage. The editor's steps have numbers, and others lines."""
        numbers = [stage.number for stage in stages]
        titles = ["Input"]
        for stage in stages[1:]:
            if not stage.number:
                titles.append(f"{stage.name} · {stage.where}" if stage.where else stage.name)
            elif numbers.count(stage.number) == 1:
                titles.append(self.editable_titles[stage.number])
            else:  # a function that is one step of the editor, and was seen to make several calls
                number = self.editable_titles[stage.number].split()[0]
                titles.append(f"{number} {stage.name}")
        return titles

    def under_seeds(self, index: int, seeds: range) -> dict[int, Trace]:
        traces = self.map(partial(self.tracer.under_seed, index), seeds)
        return dict(zip(seeds, traces, strict=True))


def stage_titles(pipeline: Pipeline) -> list[str]:
    numbered = zip(step_numbers(pipeline), pipeline.enabled_steps, strict=True)
    titles = (f"{n} {x.title}{' (not run)' * (x in pipeline.not_run)}" for n, x in numbered)
    return ["Input", *titles]
