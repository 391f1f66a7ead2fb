"""An image after one step: a node of an item's graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import PIL.Image
import torch

from vistx._compat import cached_property, tree_leaves
from vistx.records.failure import Failure
from vistx.records.sample import Normalization, Sample
from vistx.records.source_map import SourceMap
from vistx.wording import escape_controls

if TYPE_CHECKING:
    from vistx.steps.effects import Draws, Effect, Transform

YOUR_CODE = "your code"
"""The name of a stage that a statement has made, and no call."""


@dataclass(frozen=True, eq=False)
class Stage:
    """What one step has made of an image.

    Attributes:
        name: Of the step.
        output: As the step returned it, or None if it failed.
        sample: The image in that, with all that is known of it. None if it holds no image.
        failure: Why it failed, if it did.
        step: The object that was called, or None for a statement.
        effect: What such a step is known to do, or None for a custom step.
        draws: What a random step of torchvision or vistx drew, such as {"angle": 3.2}.
        inner: The stages of the calls that it made, as a container such as RandomChoice does.
        joined: The other images that went into it besides the stage before, as a mosaic's tiles.
        branches: If a custom step has made several views, its own stage for each of them.
        source_map: Where each of its pixels came from, or None if that is not known.
        is_random: Whether the step drew random numbers.
        where: In a watched dataset, the file and line that made the call.
        number: Which step of the editable pipeline it is, from 1, if it is one of those.
        kept: Which of the boxes before it these are, if the step says.
        leaves_targets: Whether it, or a step before it, has moved the image without its labels.
    """

    name: str
    output: Any = None
    sample: Sample | None = None
    failure: Failure | None = None
    step: Transform = None
    effect: Effect | None = None
    draws: Draws = field(default_factory=dict)
    inner: tuple[Stage, ...] = ()
    joined: tuple[Ancestry, ...] = ()
    branches: tuple[Stage, ...] = ()
    source_map: SourceMap | None = None
    is_random: bool = False
    where: str = ""
    number: int | None = None
    kept: Sequence[int] | None = None
    leaves_targets: bool = False

    @property
    def error(self) -> str | None:
        """What went wrong, or None if the step ran."""
        return self.failure.text if self.failure else None

    @property
    def targets(self) -> Mapping[str, Any]:
        return self.sample.targets if self.sample else {}

    @property
    def mask(self) -> torch.Tensor | list[torch.Tensor] | None:
        """The padding mask, or a list with one for each pathway or crop. None if it is unknown."""
        parts = self.sample.parts if self.sample else ()
        masks = [part.padding_mask for part in parts if part.padding_mask is not None]
        return masks if masks[1:] else next(iter(masks), None)

    @cached_property
    def zoom(self) -> tuple[float, float] | None:
        """How much it enlarged the height and the width, if it only scaled, padded and cropped."""
        if self.source_map is None or (self.effect and not self.effect.only_scales_and_shifts):
            return None
        return self.source_map.zoom

    @property
    def axes(self) -> str:
        return self.sample.axes if self.sample else ""

    @property
    def normalizations(self) -> tuple[Normalization, ...]:
        return self.sample.normalizations if self.sample else ()

    @cached_property
    def nbytes(self) -> int:
        total = 0
        parts = [self.output, self.mask, *self.targets.values()]
        if not all(map(_is_flat, parts)):  # which is rare, and slow to take apart
            parts = tree_leaves(parts)
        for part in parts:
            if isinstance(part, PIL.Image.Image):
                total += 4 * part.width * part.height  # Pillow keeps RGB in four bytes
            elif isinstance(part, torch.Tensor):
                total += part.untyped_storage().nbytes()
            elif isinstance(part, np.ndarray):
                total += part.nbytes
        return total

    def __getstate__(self) -> dict[str, object]:
        """Leave the code behind, which may be a lambda. What it has done crosses processes."""
        return vars(self) | {"step": None, "effect": None}

    def __repr__(self) -> str:
        shapes = (str(part.shape) for part in self.sample.parts) if self.sample else ["no image"]
        return escape_controls(f"<{self.name}: {self.error or ' + '.join(shapes)}>")


def _is_flat(value: object) -> bool:
    return not isinstance(value, list | tuple | Mapping)


Ancestry = tuple[Stage, ...]
"""The stages of one image in their order, from the one that was read."""


def every_stage(stages: Iterable[Stage]) -> Iterator[Stage]:
    """Yield these stages, those inside them, and those of the images that joined them."""
    for stage in stages:
        yield stage
        yield from every_stage([*stage.inner, *stage.branches])
        if not stage.inner:  # or else its inner stages have them
            for other in stage.joined:
                yield from every_stage(other)
