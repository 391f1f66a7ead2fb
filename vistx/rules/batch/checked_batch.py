"""A batch of the user's DataLoader as the rules see it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import PIL.Image

from vistx._compat import cached_property
from vistx.analysis.tracer import Tracer
from vistx.records.sample import Sample
from vistx.records.stage import Stage
from vistx.records.trace import Trace
from vistx.rules.batch.collating import Collated, collate, collate_name, has_own_collate, in_batch
from vistx.rules.traced import TracedImage
from vistx.rules.violation import Occurrences, Violation


class Member(NamedTuple):
    """An item that goes into a batch, without the stages that made it.

    Attributes:
        index: Its place in the dataset.
        value: What the dataset returned.
        path: Where that holds the main image.
        result: The main image.
        shapes: The shape of each of its images, with None for a PIL image.
        is_judged: Whether what the collate function does to its main image is looked at.
    """

    index: int  # type: ignore[assignment]
    value: object
    path: str
    result: Sample
    shapes: tuple[tuple[int, ...] | None, ...]
    is_judged: bool


@dataclass(frozen=True)
class CheckedBatch:
    """The items of one batch that got through the pipeline, and what is collated of them."""

    tracer: Tracer
    members: Sequence[Member]

    @staticmethod
    def member(images: Sequence[TracedImage]) -> Member:
        """Return what a batch needs of the item that these images are of."""
        main = images[0]
        assert main.result
        shapes = []
        for result in filter(None, (image.result for image in images)):
            shapes.append(None if isinstance(result.image, PIL.Image.Image) else result.shape)
        is_judged = main.is_fully_traced and not main.holds_measurements
        return Member(main.index, main.trace.item, main.path, main.result, tuple(shapes), is_judged)

    @cached_property
    def collated(self) -> Collated:
        return collate(self.tracer, [member.value for member in self.members])

    def made_by_collating(
        self, check: Callable[[TracedImage], Iterable[Violation]]
    ) -> Iterator[Occurrences]:
        """Yield what a check finds if it takes the user's collate function for one more step."""
        for image in self._as_steps:
            for violation in check(image):
                if violation.position:
                    name = image.trace.steps[0].name
                    outputs = (image.path,)
                    blamed = replace(
                        violation, position=None, edit=None, step=name, outputs=outputs
                    )
                    yield Occurrences(blamed, [image.index])

    @cached_property
    def _as_steps(self) -> list[TracedImage]:
        """The main image of each member, on its way from the dataset into the batch."""
        if not has_own_collate(self.tracer) or self.collated.error:
            return []
        images = []
        for place, member in enumerate(self.members):
            after = (
                in_batch(member.result, place, self.collated.batch) if member.is_judged else None
            )
            if after:
                given = Stage("input", member.result.image, member.result)
                made = Stage(collate_name(self.tracer), after.image, after)
                trace = Trace(given, [made], path=member.path)
                item = self.tracer.item(member.index)
                images.append(TracedImage(self.tracer, member.index, item, trace))
        return images
