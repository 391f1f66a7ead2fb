"""Keep a model that draws in eval mode from moving the caller's random state."""

from collections.abc import Iterator
from contextlib import contextmanager

from vistx.data.randomness.global_state import random_state


class RandomGuard:
    """A context for each run of one model, in which it draws from a seed of its own.

    Every edit in the workbench waits while the random state is held. So once a run has drawn
    nothing, as with most models, the later ones go unguarded.
    """

    def __init__(self) -> None:
        self.has_run = False  # to its end, which whoever runs it says
        self._has_drawn = False

    @contextmanager
    def run(self) -> Iterator[None]:
        if self.has_run and not self._has_drawn:
            yield
            return
        with random_state(0) as capture:
            start = capture()
            try:
                yield
            finally:
                self._has_drawn |= not capture().is_at(start)
