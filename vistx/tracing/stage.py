"""What one step made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import PIL.Image
import torch

from vistx._compat import cached_property, tree_leaves
from vistx.data.randomness import RandomState
from vistx.data.sample import Normalization, Sample
from vistx.errors import visible
from vistx.steps.effects import Draws, Effect, Transform
from vistx.tracing.box_errors import BoxError


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    output: Any = None  # as the step returned it; None if it failed
    sample: Sample | None = None  # the same, understood; None if it holds no image
    error: str | None = None
    step: Transform = None
    effect: Effect | None = field(default=None, repr=False)  # None for a custom step
    draws: Draws = field(default_factory=dict)
    """What a random step of torchvision or vistx drew, such as {"angle": 3.2}."""
    inner: tuple["Stage", ...] = ()
    """Of a container such as RandomChoice, the steps that ran inside it."""
    zoom: tuple[float, float] | None = None
    """How much the step enlarged the height and the width, if it did no more than pad or crop."""
    is_random: bool = False  # whether the step drew from a global generator
    random_state: RandomState | None = field(default=None, repr=False)
    """For the next step to resume from."""
    earlier_bytes: int = field(default=0, repr=False)
    """Of the stages before it, which a trace keeps."""
    where: str = ""  # in a watched dataset, the file and line that made the call
    number: int | None = field(default=None, repr=False)
    """In a watched dataset, which step of the editable pipeline it is, from 1."""
    target: Any = field(default=None, repr=False)
    """What the next step is given after the image; None if it gets the image alone."""
    kept: Sequence[int] | None = field(default=None, repr=False)
    """Which of the boxes before it these are, if the step says."""
    replay: Callable[[Any], object] | None = field(default=None, repr=False)
    """The same moves, with the same draws, on another image."""
    leaves_targets: bool = False  # whether it, or a step before it, moved the image alone
    box_error: BoxError | None = field(default=None, repr=False)
    """Set if `error` is a complaint about the boxes."""

    @property
    def targets(self) -> Mapping[str, Any]:
        return self.sample.targets if self.sample else {}

    @property
    def mask(self) -> torch.Tensor | list[torch.Tensor] | None:
        """The padding mask, or a list with one for each pathway or crop. None if it is unknown."""
        parts = self.sample.parts if self.sample else ()
        masks = [part.padding_mask for part in parts if part.padding_mask is not None]
        return masks if masks[1:] else next(iter(masks), None)

    @property
    def axes(self) -> str:
        return self.sample.axes if self.sample else ""

    @property
    def normalizations(self) -> tuple[Normalization, ...]:
        return self.sample.normalizations if self.sample else ()

    @cached_property
    def nbytes(self) -> int:
        total = 0
        for part in tree_leaves([self.output, self.mask, self.targets]):
            if isinstance(part, PIL.Image.Image):
                total += 4 * part.width * part.height  # Pillow keeps RGB in four bytes
            elif isinstance(part, torch.Tensor):
                total += part.untyped_storage().nbytes()
            elif isinstance(part, np.ndarray):
                total += part.nbytes
        return total

    def __repr__(self) -> str:
        shapes = (str(part.shape) for part in self.sample.parts) if self.sample else ["no image"]
        return visible(f"<{self.name}: {self.error or ' + '.join(shapes)}>")
