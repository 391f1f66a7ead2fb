"""Give a length and indices to the first items of an IterableDataset."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from vistx.data.randomness.generators import all_seeded, generators_near
from vistx.data.user_code import FAILURES
from vistx.errors import VistxError


class Stream:
    """The first items of an IterableDataset, with indices from 0 to `len(stream) - 1`.

    No item is stored. One iterator stays open: to get item 7 after item 4, it makes and drops
    items 5 and 6. To get item 2 after that, the dataset is iterated again from its start.

    Args:
        dataset: The IterableDataset. It is iterated here, to count its items. Its `__iter__` must
            start anew at each call.
        max_items: The most items to take.

    Attributes:
        has_all_items: Whether the dataset was seen to end, so that these are all of its items.
    """

    def __init__(self, dataset: Iterable[object], max_items: int) -> None:
        self.dataset = dataset
        self._length = 0
        self.has_all_items = False
        self._iterator: Iterator[object] | None = None
        self._next_index = 0
        self._first_seed = 0  # the seed of item 0 when the open iterator made it
        self._rngs = generators_near(dataset)  # such as `dataset.rng`
        with all_seeded(0, self._rngs):
            self._count_items(max_items)

    def _count_items(self, max_items: int) -> None:
        """Set the length, and raise if counting has used the dataset up."""
        try:
            for _ in islice(self.dataset, max_items):
                self._length += 1
        except FAILURES:
            # The failing item counts as the last, so that its error is shown when it is loaded.
            self._length += 1
            return
        self.has_all_items = self._length < max_items
        if self._length and not list(islice(self.dataset, 1)):
            raise VistxError("this IterableDataset can be read only once; start anew in __iter__")

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> object:
        with self.seeded_at(index, seed_of=lambda item_index: item_index):
            return self._make_next()

    @contextmanager
    def seeded_at(self, index: int, seed_of: Callable[[int], int]) -> Iterator[None]:
        """Skip to an item, and run the block under that item's seed.

        Each skipped item is made under its own seed. An item is therefore the same whichever items
        were asked for before it, even if the dataset shuffles through a buffer.

        Args:
            index: The item that the iterator is to make next.
            seed_of: Returns the seed for the item with a given index.
        """
        # Seeding holds a lock, which also keeps other threads away from the iterator.
        with all_seeded(seed_of(index), self._rngs):
            # Another seed for item 0 means another `seed_of`, under which all items may differ.
            first_seed = seed_of(0)
            if index < self._next_index or first_seed != self._first_seed:
                self._restart()
                self._first_seed = first_seed
            while self._next_index < index:
                seed = seed_of(self._next_index)
                with all_seeded(seed, self._rngs), suppress(*FAILURES):
                    self._make_next()
            yield

    def seek(self, index: int) -> Callable[[], object]:
        """Skip to an item without seeding, and return a function that makes the item.

        This is for a caller that seeds by itself. It can watch what the returned function does, and
        sees nothing of the skipped items.
        """
        if index < self._next_index:
            self._restart()
        while self._next_index < index:
            with suppress(*FAILURES):
                self._make_next()
        return self._make_next

    def _restart(self) -> None:
        self._iterator = None
        self._next_index = 0

    def _make_next(self) -> object:
        self._next_index += 1  # first, so that an item that raises is counted too
        if self._iterator is None:
            self._iterator = iter(self.dataset)
        return next(self._iterator)
