"""This module holds the outcome of an alignment check, and picks the step to blame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from vistx.data.outputs.labels import Labels
from vistx.records.item import Role
from vistx.rules.labels.masks.state import MaskState
from vistx.rules.labels.routes import RouteStep
from vistx.rules.traced import ImageRun

# Coordinates that missed an elastic warp are misplaced if it moves them by more pixels than this.
NOTICEABLE_BEND = 3


@dataclass(frozen=True)
class Misalignment:
    """A description of labels that are not where their image has gone.

    Attributes:
        role: The kind of the labels.
        run: The step that moved the image without the labels, or None if only the labels moved.
        how: The end of the sentence "the step moves the image, and the labels ...".
        expected: The labels where they should be.
        weight: How far off the labels are, from 0 to about 1.
        fix: The advice, if it is not simply to give the labels to the step along with the image.
        lone_flip: The label mask after a flip that the image did not go through, if that flip is
            all that is wrong.
    """

    role: Role
    run: ImageRun | None
    how: str
    expected: Labels | None
    weight: float
    fix: str = ""
    lone_flip: MaskState | None = None


class AlignmentOutcome(NamedTuple):
    """The outcome of checking one kind of label: `IN_PLACE`, `UNKNOWN` or misaligned.

    Attributes:
        is_followed: Whether there was enough evidence to tell where the labels should be.
        misalignment: What is wrong with the labels, or None if nothing is known to be.
    """

    is_followed: bool
    misalignment: Misalignment | None = None

    @classmethod
    def misaligned(cls, misalignment: Misalignment) -> Self:
        """Return the outcome for labels that were followed, and are in the wrong place."""
        return cls(is_followed=True, misalignment=misalignment)


IN_PLACE = AlignmentOutcome(is_followed=True)
UNKNOWN = AlignmentOutcome(is_followed=False)


def find_missed_step(
    moves: Sequence[RouteStep], are_right_without: Callable[[ImageRun], bool]
) -> ImageRun | None:
    """Return the first step without which the labels would be right, if there is one."""
    for run, _ in moves:
        if are_right_without(run):
            return run
    return None


def pick_step_to_blame(moves: Sequence[RouteStep]) -> ImageRun | None:
    """Return the likeliest culprit, for when no single step explains a misalignment.

    That is the first mirror, or else the first step that mixes images, or else the first random
    step, or else the first step of all.
    """
    mirrors = [run for run, layer in moves if layer.mirrors]
    joins = [run for run, _ in moves if run.stage.joined]
    random = [run for run, _ in moves if run.stage.is_random]
    suspects = mirrors or joins or random or [run for run, _ in moves]
    return suspects[0] if suspects else None
