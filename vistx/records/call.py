"""One call of a step, as it is told to the analyser."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vistx.steps.effects import Draws, Effect, Transform


@dataclass(frozen=True, eq=False)
class StepCall:
    """What was seen of one step, whether vistx ran it or watched a dataset run it.

    Attributes:
        name: Of the step's class or function.
        output: What it returned for the image.
        step: The object that was called, or None for a statement.
        effect: What such a step is known to do, or None for a custom step.
        is_transform: Whether it is a transform, and not a library's function or a statement.
        draws: Its random parameters, by the library's own names.
        is_random: Whether it drew random numbers.
        where: The file and line of the call, in a watched dataset.
        number: Its place in the editable pipeline, from 1, if it is a step of that.
        labels: What it returned beside the image, if it was given labels to move.
        kept: Which of the boxes that it was given these labels are, if it says.
    """

    name: str
    output: object
    step: Transform = None
    effect: Effect | None = None
    is_transform: bool = True
    draws: Draws = field(default_factory=dict)
    is_random: bool = False
    where: str = ""
    number: int | None = None
    labels: Mapping[str, object] | None = None
    kept: Sequence[int] | None = None
