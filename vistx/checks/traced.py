"""One traced image as the checks see it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from vistx._compat import cached_property
from vistx.data.items import Item
from vistx.data.sample import Sample
from vistx.steps.adapters.base import NotRun
from vistx.steps.adapters.functions import Called
from vistx.steps.effects import Color, Container, Spatial
from vistx.tracing.stage import Stage
from vistx.tracing.trace import Trace
from vistx.tracing.watching.lineage import YOUR_CODE


@dataclass(frozen=True)
class StepRun:
    """A step that ran, perhaps inside a container."""

    position: int
    name: str
    stage: Stage
    before: Sample | None
    after: Sample | None


@dataclass(frozen=True)
class ImageRun(StepRun):
    """One that made an image of an image."""

    before: Sample
    after: Sample

    @property
    def is_skipped(self) -> bool:
        return self.after.image is self.before.image


@dataclass(frozen=True)
class TracedImage:
    item: Item
    trace: Trace
    is_bare_file: bool = False  # whether vistx read it for want of the user's own loader
    loader_handles: tuple[str, ...] = ()  # what that loader sees to, by its script

    @cached_property
    def runs(self) -> list[StepRun]:
        """Up to the first step that is only text, since the values after it are not the user's."""
        runs: list[StepRun] = []
        for position, pair in enumerate(pairwise(self.trace.stages), 1):
            for before, stage in _leaves(*pair):
                if type(stage.step) is NotRun:
                    return runs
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
            is_own = stage.name == YOUR_CODE or isinstance(stage.step, Called)
            if not (is_own and sample and stage.sample) or stage.normalizations:
                break
            if sorted(stage.sample.size) != sorted(sample.size) or isinstance(stage.effect, Color):
                break
            if isinstance(stage.effect, Spatial) and stage.name != "exif_transpose":
                break
            sample = stage.sample
        return sample

    @cached_property
    def result(self) -> Sample | None:
        """If every step ran, and gave an image."""
        leaves = (after for pair in pairwise(self.trace.stages) for _, after in _leaves(*pair))
        is_whole = not any(type(stage.step) is NotRun for stage in leaves)
        return self.trace.stages[-1].sample if is_whole else None


def _leaves(before: Stage, after: Stage) -> Iterator[tuple[Stage, Stage]]:
    if not isinstance(after.effect, Container):
        yield before, after
    for pair in pairwise([before, *after.inner]):
        yield from _leaves(*pair)
