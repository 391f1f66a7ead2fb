"""What comes of holding one kind of label against its image, and which step is to blame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vistx.data.outputs.labels import Labels
from vistx.records.item import Role
from vistx.rules.labels.masks.state import MaskState
from vistx.rules.labels.routes import Move
from vistx.rules.traced import ImageRun

NOTICEABLE_BEND = 3
"""In pixels. Coordinates that have missed an elastic warp are off if it moves them more."""


@dataclass(frozen=True)
class Misalignment:
    """Labels that are not where their image has gone.

    Attributes:
        role: Which labels they are.
        run: The step that has moved the image without them, or None if only they have moved.
        how: What they do instead, to end the sentence "the step moves the image, and the labels".
        expected: Where they should be.
        weight: How far off they are, about from 0 to 1.
        fix: What to do, if that is not to give them to the step along with the image.
        lone_flip: The label mask after a flip that the image did not go through, if that is all.
    """

    role: Role
    run: ImageRun | None
    how: str
    expected: Labels | None
    weight: float
    fix: str = ""
    lone_flip: MaskState | None = None


class Verdict(NamedTuple):
    """Whether some labels could be followed to the result, and what is wrong with them there."""

    is_followed: bool
    misalignment: Misalignment | None = None


IN_PLACE = Verdict(is_followed=True)
UNKNOWN = Verdict(is_followed=False)


def missed_step(
    moves: Sequence[Move], are_right_without: Callable[[ImageRun], bool]
) -> ImageRun | None:
    """Return the first step without which the labels would be right, if there is one."""
    for run, _ in moves:
        if are_right_without(run):
            return run
    return None


def likeliest_step(moves: Sequence[Move]) -> ImageRun | None:
    """Return the step to blame if none accounts for it alone: a mirror, or else a random one."""
    mirrors = [run for run, layer in moves if layer.mirrors]
    random = [run for run, _ in moves if run.stage.is_random]
    joins = [run for run, _ in moves if run.stage.joined]
    return next(iter([*mirrors, *joins, *random, *(run for run, _ in moves)]), None)
