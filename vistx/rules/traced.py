"""The images of one item as the rules see them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, TypeVar, cast

from vistx._compat import cached_property
from vistx.analysis.dataset.watch import image_file
from vistx.analysis.tracer import Tracer
from vistx.data.items import Item
from vistx.records.item import Output, Role
from vistx.records.sample import Sample
from vistx.records.stage import YOUR_CODE, Stage
from vistx.records.trace import Trace
from vistx.rules.state import S, States
from vistx.steps.adapters.base import NotRun
from vistx.steps.adapters.functions import FunctionStep
from vistx.steps.effects import ColorEffect, ContainerEffect, SpatialEffect
from vistx.wording import capitalize_first

T = TypeVar("T")


@dataclass(frozen=True)
class StepRun:
    """A step that ran, perhaps inside a container.

    Attributes:
        position: That of the step, or of its container, in `Trace.stages`.
        name: Of the step itself.
        stage: What it made.
        before: The image that it was given, if it was given one.
        after: The image that it made, if it made one.
    """

    position: int
    name: str
    stage: Stage
    before: Sample | None
    after: Sample | None

    @property
    def subject(self) -> str:
        """Its name, to begin a sentence with. That of a function keeps its spelling."""
        return capitalize_first(self.name) if self.name == YOUR_CODE else self.name


@dataclass(frozen=True)
class ImageRun(StepRun):
    """A step that made an image of an image."""

    before: Sample
    after: Sample

    @property
    def is_skipped(self) -> bool:
        return self.after.image is self.before.image

    @property
    def identity(self) -> Hashable:
        """A value that is equal for all the images of an item that share this call."""
        return self.position, self.name, id(self.before.image), id(self.after.image)


class Join(NamedTuple):
    """Where an image goes into an output, as a tile goes into a mosaic."""

    output: TracedImage
    position: int


@dataclass(eq=False)
class ItemNotes:
    """What all the images of one item share while it is checked.

    Attributes:
        states: What the rules note down about the item.
        outputs: The traces of the images that it returns, by path.
        results: What has been computed for one image, and holds for others.
    """

    states: States = field(default_factory=States)
    outputs: dict[str, Trace] = field(default_factory=dict)
    results: dict[Hashable, object] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class TracedImage:
    """One image of an item, with all that a rule may ask about it.

    Attributes:
        tracer: The one that traced it.
        index: The item's place in the dataset.
        item: The item's name, the image's file, and what reads that.
        trace: The stages of this image. Its `record` is the whole item.
        notes: What it shares with the item's other images.
        join: Where it goes into an output, if it is not returned itself.
    """

    tracer: Tracer
    index: int
    item: Item
    trace: Trace
    notes: ItemNotes = field(default_factory=ItemNotes)
    join: Join | None = None
    _shared: dict[object, object] = field(default_factory=dict, init=False)

    @property
    def path(self) -> str:
        """Where the item holds the image, or the output that it joins."""
        return self.trace.path

    @property
    def is_main(self) -> bool:
        """Whether it is the item's first image, which speaks for the item as a whole."""
        return self.join is None and self.path == next(iter(self.notes.outputs), self.path)

    @property
    def holds_measurements(self) -> bool:
        """Whether it is depth, flow or the like, and no picture of light."""
        output = self.trace.record.outputs.get(self.path)
        return output is not None and output.holds_measurements

    @property
    def labels(self) -> list[Output]:
        """The item's outputs that belong to this image."""
        return [x for x in self.trace.record.outputs.values() if x.image_path == self.path]

    def first_label(self, role: Role | None) -> tuple[str, ...]:
        """Return the path of its first label of a kind, or nothing if it has none."""
        return tuple(label.path for label in self.labels if label.role is role)[:1]

    def state(self, kind: type[S]) -> S:
        """Return the item's state of this class, for a rule to note something down in."""
        return self.notes.states.get(kind)

    def shared(self, analysis: Callable[[TracedImage], T]) -> T:
        """Return `analysis(self)`, which is computed once for all the rules that ask for it."""
        if analysis not in self._shared:
            self._shared[analysis] = analysis(self)
        return cast(T, self._shared[analysis])

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, which runs once for all the item's images that give this key."""
        if key not in self.notes.results:
            self.notes.results[key] = compute()
        return cast(T, self.notes.results[key])

    def forget(self) -> None:
        """Drop what was computed. It refers back to the image, whose pixels would stay alive."""
        self._shared.clear()
        self.notes.results.clear()

    def under_seed(self, offset: int) -> TracedImage:
        """Trace the same output again with other random draws. A stream's items cannot be."""
        tracer = self.tracer
        other = Tracer(tracer.items, tracer.pipeline, tracer.seed + offset, None, tracer.limits)
        outputs = outputs_of(other, self.index, other.trace(self.index))
        return next((each for each in outputs if each.path == self.path), outputs[0])

    @property
    def is_fully_traced(self) -> bool:
        """Whether the item is among those whose every step is followed."""
        return self.index % self.tracer.stride == 0

    @property
    def is_bare_file(self) -> bool:
        """Whether vistx read the file, for want of the user's own loader."""
        return self.tracer.items.is_files

    @property
    def loader_handles(self) -> tuple[str, ...]:
        """What the user's loader sees to, according to the script that it was read from."""
        return self.tracer.pipeline.loader_handles if self.is_bare_file else ()

    @cached_property
    def _calls(self) -> list[tuple[int, Stage, Stage]]:
        return list(calls_in(self.trace))

    @cached_property
    def runs(self) -> list[StepRun]:
        """The steps up to the first that is only text, after which no value is the user's."""
        runs: list[StepRun] = []
        for position, before, stage in self._calls:
            if type(stage.step) is NotRun:
                break
            kind: type[StepRun] = ImageRun if before.sample and stage.sample else StepRun
            runs.append(kind(position, stage.name, stage, before.sample, stage.sample))
        return runs

    @cached_property
    def image_runs(self) -> list[ImageRun]:
        return [run for run in self.runs if isinstance(run, ImageRun)]

    @cached_property
    def loaded(self) -> Sample | None:
        """The input, after the conversions with which a dataset's own code finishes reading it."""
        sample = self.trace.input.sample
        for stage in self.trace.steps:
            is_own = stage.name == YOUR_CODE or isinstance(stage.step, FunctionStep)
            if not (is_own and sample and stage.sample) or stage.normalizations or stage.joined:
                break
            is_resized = sorted(stage.sample.size) != sorted(sample.size)
            if is_resized or isinstance(stage.effect, ColorEffect):
                break
            if isinstance(stage.effect, SpatialEffect) and stage.name != "exif_transpose":
                break
            sample = stage.sample
        return sample

    @cached_property
    def result(self) -> Sample | None:
        """The image as the item returns it, if it does and every step ran."""
        if self.join or len(self.runs) < len(self._calls):
            return None
        return self.trace.stages[-1].sample


def outputs_of(tracer: Tracer, index: int, trace: Trace) -> list[TracedImage]:
    """Return each image that an item returns, the main one first. One that fails has one."""
    notes = ItemNotes(outputs={trace.path: trace} | trace.outputs)
    item = tracer.item(index)
    images = []
    for path, own in notes.outputs.items():
        file = image_file(own)
        if path == trace.path:
            file = file or item.path
        images.append(TracedImage(tracer, index, item._replace(path=file), own, notes))
    return images


def joined_images(output: TracedImage) -> list[TracedImage]:
    """Return the other images that have gone into an output, each up to where it does."""
    joined = []
    seen = set()
    pending = list(enumerate(output.trace.stages))
    for position, stage in pending:
        for first, *steps in stage.joined:
            last = steps[-1] if steps else first
            if last in seen:
                continue
            seen.add(last)
            trace = Trace(first, steps, output.trace.record, output.path)
            item = output.item._replace(path=image_file(trace) if first.sample else None)
            join = Join(output, position)
            joined.append(TracedImage(output.tracer, output.index, item, trace, output.notes, join))
            pending += [(position, step) for step in steps]
    return joined


def calls_in(trace: Trace) -> Iterator[tuple[int, Stage, Stage]]:
    """Yield the position of each step that is no container, with the stages before and after."""
    for position, (before, after) in enumerate(pairwise(trace.stages), 1):
        for given, made in _leaves(before, after):
            yield position, given, made


def _leaves(before: Stage, after: Stage) -> Iterator[tuple[Stage, Stage]]:
    if not isinstance(after.effect, ContainerEffect):
        yield before, after
    for given, made in pairwise([before, *after.inner]):
        yield from _leaves(given, made)
