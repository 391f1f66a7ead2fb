"""Trace the items of a folder or a dataset, each under a seed of its own."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from vistx._compat import cached_property
from vistx.analysis.dataset.editing import TransformAttribute, holds_transform, transform_attribute
from vistx.analysis.dataset.schema import schema_of
from vistx.analysis.dataset.stages import Numbers
from vistx.analysis.dataset.watch import image_file, watch_item
from vistx.analysis.direct import forwarding_labels, read_item, run_steps
from vistx.analysis.outputs import continued, trace_of_item, with_unknown_padding
from vistx.analysis.roles import Roles, outputs_of, with_roles
from vistx.analysis.roles.table_layouts import MOST_ITEMS, agreed_layouts, has_plain_table
from vistx.capture.dataset.run import Recording
from vistx.capture.direct import Checkpoint
from vistx.capture.growth import check_bytes, check_growth
from vistx.data.items import Item, Items
from vistx.data.outputs.sample import interpret, with_image
from vistx.data.outputs.targets import SPATIAL, recognized
from vistx.data.randomness.generators import generators_near
from vistx.data.randomness.global_state import Generator, item_seed
from vistx.data.sampling import spread
from vistx.images.depth import Scaling
from vistx.images.files import reading_under
from vistx.limits import LOCAL, Limits
from vistx.pipelines.live import for_images_alone
from vistx.pipelines.pipeline import Pipeline
from vistx.records.item import Output
from vistx.records.layout import Image
from vistx.records.schema import Schema
from vistx.records.stage import Stage
from vistx.records.trace import Trace
from vistx.steps.catalog import effect_of
from vistx.steps.effects import Transform


@dataclass(frozen=True)
class Tracer:
    """All that decides the traces, so it is also the key of what is computed from them.

    This is where the two ways of capture part. Files that vistx can read itself go through the
    pipeline directly, and any other dataset is watched. The traces are of one kind.
    """

    items: Items
    pipeline: Pipeline
    seed: int = 0
    value_range: Scaling | None = None
    limits: Limits = LOCAL
    stride: int = 1  # one item in so many is traced in full

    def __post_init__(self) -> None:
        if not (self.items.has_targets or self.items.is_watched):
            object.__setattr__(self, "pipeline", for_images_alone(self.pipeline))

    @cached_property
    def steps(self) -> list[Transform]:
        return [step.build() for step in self.pipeline.enabled_steps]

    @cached_property
    def attribute(self) -> TransformAttribute | None:
        """Where a watched dataset holds the pipeline, if it holds one."""
        return transform_attribute(self.items)

    @property
    def follows_dataset(self) -> bool:
        """Whether the pipeline is given what a watched dataset returns."""
        return self.items.is_watched and self.attribute is None

    def item(self, index: int) -> Item:
        if self.items.is_watched:
            return Item(self.items.name(index), lambda: None)
        return self.items.opened(index, self.pipeline.input, self.value_range)

    def seed_of(self, index: int) -> int:
        return item_seed(self.seed, index)

    def trace(self, index: int, *, full_trace: bool = True, needs_maps: bool = False) -> Trace:
        """Return the trace of an item's main image. Its `.item` is what a loader would get.

        A full trace has every source map if the item has labels to follow or several images.
        `needs_maps` asks for such a trace of any item.
        """
        full_trace = needs_maps or (full_trace and index % self.stride == 0)
        if self.items.is_watched:
            return self._watch(index, full_trace, needs_maps)
        start = self._read(index)
        if needs_maps:
            start = replace(start, needs_maps=True)
        checkpoints = run_steps(start, self.steps, self.limits, full_trace=full_trace)
        return self._as_trace(self.item(index), checkpoints)

    def _read(self, index: int) -> Checkpoint:
        """Return the checkpoint before the first step, for an item that is not watched."""
        item = self.item(index)
        if not item.path:
            outputs = self._outputs_as_given(index)
            if self._learns_layouts(outputs):
                outputs = self._outputs_as_given(index)
            # What has one of torchvision's types goes through the steps as that, whatever its role.
            plain = [each for each in outputs if not isinstance(each.value, SPATIAL)]
            for main in outputs[:1]:
                item = item._replace(schema=with_roles(item.schema, plain, main.path))
        return read_item(item, self.seed_of(index), self.limits)

    @property
    def _roles(self) -> Roles:
        if not self.items.roles_with_layouts:
            return self.items.roles
        return self.items.roles_with_layouts.get(self.pipeline.enabled_steps, self.items.roles)

    def _learns_layouts(self, outputs: Iterable[Output]) -> bool:
        """At the first plain table of boxes, look at more items to learn how the set writes it.

        Returns:
            Whether that was now, so that these outputs must be read again.
        """
        known = self.items.roles_with_layouts
        if (known and self.pipeline.enabled_steps in known) or not has_plain_table(outputs):
            return False
        indices = range(len(self.items))
        # A stream has to make all the items before the one that it is asked for.
        some = indices[:MOST_ITEMS] if self.items.is_stream else spread(indices, MOST_ITEMS)
        layouts = agreed_layouts(map(replace(self, seed=0)._outputs_as_given, some))
        roles = replace(self.items.roles, layouts=tuple(layouts.items()))
        known[self.pipeline.enabled_steps] = roles
        return True

    def _outputs_as_given(self, index: int) -> list[Output]:
        """Return the outputs of an item as its dataset gives it, unless vistx reads its file."""
        if self.items.is_watched:
            trace, _ = self._run(index, full_trace=False)
            return list(trace.record.outputs.values())
        item = self.item(index)
        return [] if item.path else outputs_of(item.load(), self._roles)

    def _as_trace(self, item: Item, checkpoints: Sequence[Checkpoint]) -> Trace:
        stages = with_unknown_padding(tuple(each.stage for each in checkpoints))
        last = checkpoints[-1]
        returned = None
        if not last.stage.failure:
            returned = item.around(last.stage.output, last.labels)
        return trace_of_item(returned, stages, self.items.roles, item.label_files)

    def _run(
        self, index: int, full_trace: bool, needs_maps: bool = False
    ) -> tuple[Trace, Recording]:
        dataset, numbers = self._edited
        run = Recording(
            self.seed_of(index),
            full_trace=full_trace,
            needs_maps=needs_maps,
            generators=self._generators,
        )
        if dataset is not self.items.dataset:
            run.guard = self._guard
        run.is_continued = self.follows_dataset and bool(self.steps)
        with reading_under(self.limits), self._after_earlier_items(index):
            trace = watch_item(run, dataset, index, self._schema, numbers, self.limits, self._roles)
        return trace, run

    def _watch(self, index: int, full_trace: bool, needs_maps: bool) -> Trace:
        trace, run = self._run(index, full_trace, needs_maps)
        if self._learns_layouts(trace.record.outputs.values()):
            trace, run = self._run(index, full_trace, needs_maps)

        file = image_file(trace)
        if file:
            self.items.names[index] = self.items.name_of(file)
        why = self._why_unseen(trace, run)
        if why and not trace.record.unseen:
            trace = replace(trace, record=replace(trace.record, unseen=why))
        if run.is_continued and trace.stages[-1].sample:
            return self._followed_by_pipeline(trace, run)
        return trace

    def _why_unseen(self, trace: Trace, run: Recording) -> str:
        """Say why the dataset's transform was not seen to run, if it should have been."""
        has_no_step = all(stage.step is None for stage in trace.steps)
        if not (trace.stages[-1].sample and has_no_step and self._holds_transform):
            return ""
        if run.has_waited:
            return "its transform did not run here: it works in another thread or process"
        if not trace.steps and not image_file(trace):
            return "its transform did not run here: it keeps results, or works in another thread"
        return ""

    def _followed_by_pipeline(self, trace: Trace, run: Recording) -> Trace:
        assert run.end
        returned = trace.stages[-1]
        if returned.sample and not run.full_trace:  # its plain targets have no types yet
            returned = replace(returned, sample=recognized(returned.sample))
        start = forwarding_labels(Checkpoint(returned, run.end, run.seed))
        checkpoints = run_steps(start, self.steps, self.limits, full_trace=run.full_trace)
        last = checkpoints[-1]
        item = None
        if not last.stage.failure:
            item = with_image(trace.item, last.stage.output, last.labels)
        return continued(trace, item, [each.stage for each in checkpoints], self.items.roles)

    @cached_property
    def _schema(self) -> Schema:
        return schema_of(self.items.dataset)

    @cached_property
    def _holds_transform(self) -> bool:
        return holds_transform(self.items)

    @cached_property
    def _edited(self) -> tuple[object, Numbers]:
        if self.attribute is None:
            return self.items.dataset, {}
        return self.attribute.filled(self.items.dataset, self.pipeline)

    @cached_property
    def _generators(self) -> list[Generator]:
        return generators_near(self._edited[0])

    def _after_earlier_items(self, index: int) -> AbstractContextManager[object]:
        if self.items.is_stream:
            return self.items.dataset.at(index, self.seed_of)
        return nullcontext()

    def _guard(self, step: Transform, image: Image, held_bytes: int) -> None:
        """Hold an edited pipeline to the limits, since it may be a visitor's."""
        check_bytes(held_bytes, self.limits)
        effect = effect_of(step)
        if effect:
            check_growth(step, effect, Stage("", image, interpret(image)), self.limits)
