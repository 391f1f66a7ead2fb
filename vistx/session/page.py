"""The few images that are in view, traced."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import TypeVar

from vistx._compat import cached_property
from vistx.data.randomness import RandomState, image_seed
from vistx.data.sample import Sample, padding_share
from vistx.errors import VistxError, check_int
from vistx.pipelines.pipeline import Pipeline, step_numbers
from vistx.session.cache import CachedTracer
from vistx.tracing.trace import Trace, trace_from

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
    def padding(self) -> float | None:
        return padding_share(self.results)

    def titles(self, index: int) -> list[str]:
        """Of an image's stages. The steps of the editor have its numbers."""
        editable = stage_titles(self.tracer.pipeline)
        if not self.tracer.items.is_watched:
            return editable
        steps = self.trace(index).steps
        own = (f"{x.name} · {x.where}" if x.where else x.name for x in steps)
        named = (
            f"{editable[x.number].split()[0]} {x.name}" if x.number else y
            for x, y in zip(steps, own, strict=True)
        )
        return ["Input", *named]

    def under_seeds(self, index: int, seeds: range) -> dict[int, Trace]:
        first, tracer = self.trace(index).input, self.tracer

        def under(seed: int) -> Trace:
            if tracer.items.is_watched:
                return replace(tracer.uncached(), seed=seed).trace(index)
            state = RandomState.seeded(image_seed(seed, tracer.items.names[index]))
            return trace_from(replace(first, random_state=state), tracer.steps, tracer.limits)

        return dict(zip(seeds, self.map(under, seeds), strict=True))


def stage_titles(pipeline: Pipeline) -> list[str]:
    numbered = zip(step_numbers(pipeline), pipeline.enabled_steps, strict=True)
    titles = (f"{n} {x.title}{' (not run)' * (x in pipeline.not_run)}" for n, x in numbered)
    return ["Input", *titles]
