"""Trace the items of a folder or a dataset, each under a seed of its own."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from vistx._compat import cached_property
from vistx.data.generators import Generator, generators_near
from vistx.data.items import Item, Items
from vistx.data.layout import Image
from vistx.data.randomness import image_seed
from vistx.data.sample import interpret, with_image
from vistx.images.depth import Scaling
from vistx.images.files import reading_under
from vistx.limits import LOCAL, Limits
from vistx.pipelines.live import for_images_alone
from vistx.pipelines.pipeline import Pipeline
from vistx.steps.catalog import effect_of
from vistx.steps.effects import Transform
from vistx.tracing.growth import check_bytes, check_growth
from vistx.tracing.stage import Stage
from vistx.tracing.trace import Trace, carrying, input_stage, trace_from
from vistx.tracing.watching.lineage import Numbers
from vistx.tracing.watching.run import Run
from vistx.tracing.watching.slot import Slot, holds_transform, slot_of
from vistx.tracing.watching.watch import image_file, watched, without_claim


@dataclass(frozen=True)
class Tracer:
    """All that decides the traces, so it is also the key of what is computed from them."""

    items: Items
    pipeline: Pipeline
    seed: int = 0
    value_range: Scaling | None = None
    limits: Limits = LOCAL
    stride: int = 1  # custom steps are probed on one item in so many

    def __post_init__(self) -> None:
        if not (self.items.has_targets or self.items.is_watched):
            object.__setattr__(self, "pipeline", for_images_alone(self.pipeline))

    @cached_property
    def steps(self) -> list[Transform]:
        return [step.build() for step in self.pipeline.enabled_steps]

    @cached_property
    def slot(self) -> Slot | None:
        return slot_of(self.items)

    @cached_property
    def _holds_transform(self) -> bool:
        return holds_transform(self.items)

    @cached_property
    def _edited(self) -> tuple[object, Numbers]:
        dataset = self.items.dataset
        return self.slot.filled(dataset, self.pipeline) if self.slot else (dataset, {})

    @cached_property
    def _generators(self) -> list[Generator]:
        return generators_near(self._edited[0])

    def item(self, index: int) -> Item:
        if self.items.is_watched:
            return Item(f"item {index}", lambda: None)
        return self.items.opened(index, self.pipeline.input, self.value_range)

    def trace(self, index: int, *, probe: bool = True) -> Trace:
        probe = probe and index % self.stride == 0
        if self.items.is_watched:
            return without_claim(self._watch(index, probe))
        first = input_stage(self.item(index), self.seed, self.limits)
        return without_claim(trace_from(first, self.steps, self.limits, probe=probe))

    def returned(self, index: int, trace: Trace) -> object:
        """What the dataset gives a collate function."""
        if self.items.is_watched:
            return trace.item
        last = trace.stages[-1]
        return self.item(index).around(trace.output, last.target or dict(last.targets))

    def _watch(self, index: int, probe: bool) -> Trace:
        """Without a slot in the dataset, the pipeline follows what that returns."""
        dataset, numbers = self._edited
        run = Run(self._seed_of(index), is_thorough=probe, generators=self._generators)
        run.guard = None if dataset is self.items.dataset else self._guard
        with reading_under(self.limits), self._before(index):
            trace = watched(run, dataset, index, numbers, self.limits)
        if file := image_file(trace):
            self.items.names[index] = self.items.name_of(file)
        elif not trace.steps and trace.input.sample and self._holds_transform:
            why = "its transform did not run here: it keeps results, or works in another thread"
            trace = replace(trace, unseen=trace.unseen or why)
        if self.slot or not self.steps or not trace.stages[-1].sample:
            return trace
        more = trace_from(carrying(trace.stages[-1]), self.steps, self.limits, probe=probe)
        steps = [*trace.steps, *(replace(x, number=n) for n, x in enumerate(more.steps, 1))]
        return replace(
            trace, steps=steps, item=with_image(trace.item, more.output, more.stages[-1].target)
        )

    def _seed_of(self, index: int) -> int:
        return image_seed(self.seed, f"item {index}")

    def _before(self, index: int) -> AbstractContextManager[object]:
        if not self.items.is_stream:
            return nullcontext()
        return self.items.dataset.at(index, self._seed_of)

    def _guard(self, step: Transform, image: Image, held: int) -> None:
        """An edited pipeline may be a visitor's, and is held to the limits."""
        check_bytes(held, self.limits)
        if effect := effect_of(step):
            check_growth(step, effect, Stage("", image, interpret(image)), self.limits)
