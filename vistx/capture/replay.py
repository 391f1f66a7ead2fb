"""Run a step again on another image, with the same random draws.

A replay is a capability that capture hands to analysis along with a call. No record keeps one.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from vistx.data.randomness.generators import OwnStates
from vistx.data.randomness.global_state import RandomState, random_state
from vistx.records.layout import Image
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import Draws, Transform

Move = Callable[[Image], object]


@dataclass(frozen=True)
class KnownReplay:
    """The moves of a step that vistx knows, with black in place of whatever it pads with.

    Attributes:
        step: As it was called.
        draws: What it is known to have drawn.
        state: Where the global generators were before it, if it has to draw again.
    """

    step: Transform
    draws: Draws
    state: RandomState | None = None

    def moves(self) -> Sequence[Move]:
        """Return its moves in their order. A policy such as RandAugment has several."""
        moves = adapter_of(type(self.step)).replay_moves(self.step, self.draws)
        return [partial(self._with_same_draws, move) for move in moves]

    def __call__(self, image: Any) -> object:
        for move in self.moves():
            image = move(image)
        return image

    def _with_same_draws(self, move: Move, image: Image) -> object:
        if self.state is None:
            return move(image)
        torch_only = adapter_of(type(self.step)).draws_from_torch_alone
        with random_state(self.state, torch_only=torch_only):
            return move(image)


@dataclass(frozen=True)
class CustomReplay:
    """A whole step that vistx does not know, run as a shallow copy.

    Attributes:
        step: A callable that takes the image alone.
        state: Where the global generators were before it.
        own: Where the step's own generators were.
        others: For each further image that it used, the replay that takes a probe in its place.
    """

    step: Transform
    state: RandomState
    own: OwnStates
    others: tuple["CustomReplay", ...] = ()

    def moves(self) -> Sequence[Move]:
        return [self]

    def __call__(self, image: Image) -> Any:
        with self.rewound():
            return copy.copy(self.step)(image)

    @contextmanager
    def rewound(self) -> Iterator[None]:
        """Put all generators where they were before the step, and afterwards back."""
        with random_state(self.state), OwnStates(self.own.generators):
            self.own.restore()
            yield


Replay = KnownReplay | CustomReplay
