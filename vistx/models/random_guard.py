"""Keep a model that draws random numbers in eval mode from changing the caller's random state."""

from collections.abc import Iterator
from contextlib import contextmanager

from vistx.data.randomness.global_state import random_state

_SEED = 0


class RandomGuard:
    """A guard that seeds each run of one model, and restores the random state afterwards.

    Seeding holds a lock on the global random state, which blocks the other threads of vistx's app.
    So once a whole run has drawn nothing, as with most models, later runs go unguarded. A model
    that draws only for some inputs may therefore be missed.
    """

    def __init__(self) -> None:
        self._has_completed_run = False
        self._has_drawn = False

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Seed the global generators for one run of the model, and put them back afterwards."""
        if self._has_completed_run and not self._has_drawn:
            yield
            return
        with random_state(start=_SEED) as capture_state:  # a function that takes a snapshot
            start = capture_state()
            try:
                yield
            finally:
                if not capture_state().is_at(start):
                    self._has_drawn = True

    def note_completed_run(self) -> None:
        """Call this after a `guarding` block in which the model has run to its end.

        `guarding` cannot tell: a block may catch the model's error, or not run the model at all.
        """
        self._has_completed_run = True
