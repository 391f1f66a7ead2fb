"""The first items of an IterableDataset, by index."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from vistx.data.randomness import random_state


class Stream:
    """It goes on from where it is, and starts anew only to go back."""

    def __init__(self, dataset: Iterable[object], most: int) -> None:
        self.dataset, self._count = dataset, 0
        self._iterator: Iterator[object] | None = None
        self._next = 0
        with random_state(0):
            try:
                for _ in islice(dataset, most):
                    self._count += 1
                self.is_whole = self._count < most
            except Exception:  # that item is the last, and shows the error when it is watched
                self._count, self.is_whole = self._count + 1, False

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> object:
        with random_state(0):
            return self.fetcher(index)()

    def fetcher(self, index: int) -> Callable[[], object]:
        """Skips to the item now, so that only its own making is watched."""
        if self._iterator is None or index < self._next:
            self._iterator, self._next = None, 0
        if self._iterator is None and not index:
            return self._first
        iterator = self._iterator = self._iterator or iter(self.dataset)
        with suppress(Exception):
            for _ in islice(iterator, index - self._next):
                pass
        self._next = index + 1
        return iterator.__next__

    def _first(self) -> object:
        self._iterator, self._next = iter(self.dataset), 1
        return next(self._iterator)
