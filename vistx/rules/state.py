"""What rules note down in each item, to judge the whole set by afterwards."""

from dataclasses import dataclass
from typing import Self, TypeVar, cast


@dataclass
class State:
    """The base of a rule's notes: a picklable dataclass whose fields all have defaults.

    Each item gets an empty one, and the engine adds them up. It must hold no pixels, and may grow
    by at most a few numbers for each item.
    """

    def add(self, other: Self) -> None:
        """Add another item's notes: sets are united, and every other field is added with `+=`."""
        for name, value in vars(other).items():
            total = getattr(self, name)
            if isinstance(total, set):
                total |= value
            else:
                total += value
            setattr(self, name, total)


S = TypeVar("S", bound=State)


class States:
    """The states of one item, or of a whole set, by their classes."""

    def __init__(self) -> None:
        self._states: dict[type[State], State] = {}

    def get(self, kind: type[S]) -> S:
        """Return the state of this class, which is empty until something is noted in it."""
        if kind not in self._states:
            self._states[kind] = kind()
        return cast(S, self._states[kind])

    def add(self, other: "States") -> None:
        for kind, state in other._states.items():
            self.get(kind).add(state)


@dataclass
class LabelCoverage(State):
    """How far the rules of labels got, which `Coverage` reports.

    Attributes:
        followed: The items whose labels were looked into at every step.
        not_followed: Those of them in which some label could not be held against its image.
    """

    followed: int = 0
    not_followed: int = 0

    def add(self, other: Self) -> None:
        """Count an item once, however many of its images have labels."""
        self.followed += min(other.followed, 1)
        self.not_followed += min(other.not_followed, 1)
