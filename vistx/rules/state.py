"""States let a rule record facts about each item, and judge the whole set by their totals.

A rule declares a dataclass, and updates it in `check_image` through `image.state(Darkness)`. The
engine adds up the states of all items, and `confirm` or `check_set` reads the total through
`checked.state(Darkness)`. This is what the engine does for two items:

>>> @dataclass
... class Darkness(State):
...     dark_images: int = 0
>>> total = States()
>>> for dark_images in (1, 2):
...     item = States()
...     item.get(Darkness).dark_images += dark_images
...     total.add(item)
>>> total.get(Darkness)
Darkness(dark_images=3)
"""

from dataclasses import dataclass
from typing import Self, TypeVar, cast


@dataclass
class State:
    """The base class of states. A subclass is a dataclass whose fields all have defaults.

    Each item starts with an empty state, which all its images share. A state must be picklable,
    must hold no pixels, and may grow by at most a few numbers for each item. Override `add` if a
    field is not a number, a list or a set.
    """

    def add(self, other: Self) -> None:
        """Add another item's state: unite the sets, and add every other field with `+=`."""
        for name, value in vars(other).items():
            total = getattr(self, name)
            if isinstance(total, set):
                total |= value
            else:
                total += value
            setattr(self, name, total)


S = TypeVar("S", bound=State)


class States:
    """This holds the states of one item, or of a whole set, with one for each class."""

    def __init__(self) -> None:
        self._states: dict[type[State], State] = {}

    def get(self, kind: type[S]) -> S:
        """Return the state of this class, and create an empty one on first use."""
        if kind not in self._states:
            self._states[kind] = kind()
        return cast(S, self._states[kind])

    def add(self, other: "States") -> None:
        """Add each of another item's states to the state of the same class."""
        for kind, state in other._states.items():
            self.get(kind).add(state)


@dataclass
class LabelCoverage(State):
    """This counts the items that the label rules could check, for `Coverage` to report.

    Attributes:
        followed: The number of items whose labels were traced through every step.
        not_followed: The number of those items with a label that could not be compared with its
            image.
    """

    followed: int = 0
    not_followed: int = 0

    def add(self, other: Self) -> None:
        """Count an item once, however many of its images have labels."""
        self.followed += min(other.followed, 1)
        self.not_followed += min(other.not_followed, 1)
