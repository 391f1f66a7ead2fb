"""A `StepCall` is what capture hands to analysis for each call of a step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vistx.steps.effects import Draws, Effect, Transform


@dataclass(frozen=True, eq=False)
class StepCall:
    """One call of a step, whether vistx ran the step or watched a dataset run it.

    Attributes:
        name: The name of the step's class or function.
        output: What the step returned for the image.
        step: The object that was called, or None for a statement.
        effect: What this kind of step is known to do, or None for a custom step.
        is_transform: Whether the step is a transform, and not a library's function or a statement.
        draws: The random parameters that the step drew, by the library's own names.
        is_random: Whether the step drew random numbers.
        where: The file and line of the call, in a watched dataset.
        number: The step's position in the editable pipeline, from 1, or None if it is not in it.
        labels: The labels that the step returned beside the image, if it was given labels to move.
        kept: The indices of the input boxes that the step kept, if the step reports them.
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
