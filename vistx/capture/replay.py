"""Run a step again on another image, with the same random draws.

Analysis replays a step on a probe, such as an image of its own coordinates, to learn where the step
put each pixel. Capture hands a replay over beside the `StepCall`. No record keeps a replay, since
it holds the user's code.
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
"""A function that repeats one geometric operation of a step on another image."""


@dataclass(frozen=True)
class KnownReplay:
    """This repeats the moves of a step that vistx knows, with black as the fill for any padding.

    Attributes:
        step: The step, as it was called.
        draws: The random parameters that the step is known to have drawn.
        state: The global generators' state before the step, if the step has to draw again.
    """

    step: Transform
    draws: Draws
    state: RandomState | None = None

    def moves(self) -> Sequence[Move]:
        """Return the step's moves in order. A policy such as RandAugment has several."""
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
    """This repeats a whole step that vistx does not know, each time on a shallow copy of the step.

    Attributes:
        step: A callable that takes the image alone.
        state: The global generators' state before the step.
        own: The state of the step's own generators before the step.
        others: For each further image that the step used, a replay that takes the probe in that
            image's place.
    """

    step: Transform
    state: RandomState
    own: OwnStates
    others: tuple["CustomReplay", ...] = ()

    def moves(self) -> Sequence[Move]:
        """Return the whole step as one move, since its parts are unknown."""
        return [self]

    def __call__(self, image: Image) -> Any:
        with self.rewound():
            return copy.copy(self.step)(image)

    @contextmanager
    def rewound(self) -> Iterator[None]:
        """Set all generators to their state before the step, until the block ends."""
        with random_state(self.state), OwnStates(self.own.generators):
            self.own.restore()
            yield


Replay = KnownReplay | CustomReplay
"""Either kind of replay. Both can be called on an image, and both have `moves`."""
