"""Keep a model that draws random numbers in eval mode from moving the caller's random state."""

from collections.abc import Iterator
from contextlib import contextmanager

from vistx.data.randomness.global_state import random_state


class RandomGuard:
    """A RandomGuard lets each run of one model draw from a seed of its own.

    Seeding takes the lock on the random state, and every edit in the workbench waits for that lock.
    So once a whole run has drawn nothing, as with most models, later runs go unguarded.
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
        with random_state(0) as capture_state:
            start = capture_state()
            try:
                yield
            finally:
                if not capture_state().is_at(start):
                    self._has_drawn = True

    def note_completed_run(self) -> None:
        """Record that the model has run to its end. One that failed may not have got to a draw."""
        self._has_completed_run = True
