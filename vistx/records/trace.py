"""The way through an item's graph to one of its images."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import torch

from vistx.records.item import ItemRecord, Role, source_files
from vistx.records.stage import Stage


@dataclass(frozen=True)
class Trace:
    """What each step made of one image. In a notebook it draws itself.

    Attributes:
        input: The stage before the first step.
        steps: A stage for each step that ran; one that failed is the last. A stage has `.name`,
            `.output`, `.mask`, `.targets`, `.axes` (such as "CHW"), `.draws` and `.error`, and if
            it was watched, `.where`: the file and line of its call.
        record: The whole item that the image belongs to.
        path: Where the item holds the image, such as `[0]` or `["B"]`.
    """

    input: Stage
    steps: list[Stage]
    record: ItemRecord = field(default_factory=ItemRecord, repr=False)
    path: str = field(default="", repr=False)

    @classmethod
    def of(cls, record: ItemRecord, path: str) -> Self:
        first, *steps = record.outputs[path].stages
        return cls(first, steps, record, path)

    @property
    def outputs(self) -> dict[str, Self]:
        """A trace for each image of the item, by its path."""
        images = [each for each in self.record.with_role(Role.IMAGE) if each.stages]
        if not images:
            return {self.path: self}
        return {image.path: self.of(self.record, image.path) for image in images}

    @property
    def item(self) -> Any:
        """What a watched dataset returned, or None if it raised."""
        return self.record.value

    @property
    def files(self) -> list[str]:
        """The files that a watched dataset opened for the item."""
        return list(self.record.files)

    @property
    def source_files(self) -> list[str]:
        """The files whose pixels went into this image."""
        return source_files(tuple(self.stages))

    @property
    def targets(self) -> Mapping[str, Any]:
        return self.stages[-1].targets

    @property
    def stages(self) -> list[Stage]:
        return [self.input, *self.steps]

    @property
    def output(self) -> Any:
        """The transform's result, or None if a step failed."""
        return self.stages[-1].output

    @property
    def mask(self) -> torch.Tensor | list[torch.Tensor] | None:
        """(H, W) or (T, H, W) bool, True at the result's real pixels. None if that is unknown."""
        return self.stages[-1].mask

    def _repr_html_(self) -> str:
        from vistx.views.notebook import trace_html

        return trace_html(self)
