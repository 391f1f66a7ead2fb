"""The first items of an IterableDataset, by index."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from vistx.data.randomness.generators import all_seeded, generators_near
from vistx.data.user_code import FAILURES
from vistx.errors import VistxError


class Stream:
    """It goes on from where it is, and starts anew only to go back."""

    def __init__(self, dataset: Iterable[object], most: int) -> None:
        self.dataset, self._count, self.is_whole = dataset, 0, False
        self._iterator: Iterator[object] | None = None
        self._next, self._first_seed = 0, 0
        self._generators = generators_near(dataset)
        with all_seeded(0, self._generators):
            try:
                for _ in islice(dataset, most):
                    self._count += 1
            except FAILURES:  # that item is the last, and shows the error when it is watched
                self._count += 1
                return
            self.is_whole = self._count < most
            if self._count and not list(islice(dataset, 1)):
                raise VistxError(
                    "this IterableDataset can be read only once; start anew in __iter__"
                )

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> object:
        with self.at(index, int):
            return self.fetcher(index)()

    @contextmanager
    def at(self, index: int, seed_of: Callable[[int], int]) -> Iterator[None]:
        """Each item before it is made under its own seed, so that any way to it finds the same."""
        with all_seeded(seed_of(index), self._generators):  # which also keeps other threads out
            if index < self._next or seed_of(0) != self._first_seed:
                self._iterator, self._next, self._first_seed = None, 0, seed_of(0)
            while self._next < index:
                with all_seeded(seed_of(self._next), self._generators), suppress(*FAILURES):
                    self._advance()
            yield

    def fetcher(self, index: int) -> Callable[[], object]:
        """Skips to the item now, so that only its own making is watched."""
        if index < self._next:
            self._iterator, self._next = None, 0
        while self._next < index:
            with suppress(*FAILURES):
                self._advance()
        return self._advance

    def _advance(self) -> object:
        self._next += 1
        if self._iterator is None:
            self._iterator = iter(self.dataset)
        return next(self._iterator)
