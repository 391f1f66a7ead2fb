"""Tell an argument that belongs to the images from one that is as long as the batch by chance.

A time step for each image must be as long as the batch, and a mean for each channel must not. So
trials on a batch of another size settle most arguments. The rest are settled by what the model
does with them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice
from typing import NamedTuple

import numpy as np
from torch import Tensor

from vistx.errors import VistxError
from vistx.ragged.arguments import Arguments, Split
from vistx.ragged.probing.rounding import is_close
from vistx.ragged.probing.trials import NoiseBatch, Trials, tensors_in
from vistx.ragged.trees import leaves

# Every choice among five arguments. Models seldom have more that are in doubt at once.
_MOST_CHOICES = 32


class ArgumentRoles(NamedTuple):
    """How a model reads its arguments. Each is given by its position in `Arguments.splits`."""

    shared: Sequence[int] = ()
    either: Sequence[int] = ()  # it runs with these whole or split, so their values had to decide
    is_for_one_image: bool = False  # it reads only the first of the images' entries


def read_arguments(arguments: Arguments, trials: Trials) -> ArgumentRoles:
    """Find the arguments whose length is that of the batch by chance."""
    if trials.count == 1 and all(split.is_certain for split in arguments.splits):
        return ArgumentRoles()
    read = _Reader(arguments, trials).read
    question = "arguments", trials.count, tuple(map(_kind, arguments.splits))
    reading = trials.recall(question, read)
    # Entries that are all equal show nothing of those that differ.
    uniform = tuple(at for at in reading.either if arguments.splits[at].is_uniform())
    if uniform == trials.recall((question, "uniform"), lambda: uniform):
        return reading
    return trials.recall((question, uniform), read)


class _Reader:
    def __init__(self, arguments: Arguments, trials: Trials) -> None:
        self._arguments = arguments
        self._trials = trials
        self._rows = trials.other_rows()

    def read(self) -> ArgumentRoles:
        splits = self._arguments.splits
        doubtful = [split for split in splits if not split.is_certain]
        needed = self._fewest_shared(doubtful, self._rows)
        if needed is None:
            return self._read_without_batch(doubtful)
        # Some can only be whole together, as token ids and their attention mask.
        others = [split for split in doubtful if split not in needed]
        choices = _choices(others, range(len(others), 0, -1))
        running = [choice for choice in choices if self._output(self._rows, needed + choice)]
        either = [split for split in others if any(split in choice for choice in running)]

        certain = [split for split in splits if split.is_certain]
        first_only = [split for split in certain + either if self._reads_only_first(split, needed)]
        for split in first_only:
            self._check_unambiguous(split, "reads only its first entry")

        shared = needed
        for choice in running:
            if set(choice).isdisjoint(first_only) and self._is_unpaired(needed + choice):
                shared = self._without_needless(needed + choice, choice)
                break
        return ArgumentRoles(
            shared=[splits.index(split) for split in shared],
            either=[splits.index(split) for split in either],
            is_for_one_image=bool(first_only),
        )

    def _read_without_batch(self, doubtful: list[Split]) -> ArgumentRoles:
        """Read the arguments of a model that takes only a batch of one."""
        rows = [self._trials.smallest]
        needed = self._fewest_shared(doubtful, rows) or []
        owns = self._output(rows, needed)
        for split in doubtful:
            wholes = self._output(rows, [*needed, split])
            makes_a_batch = any(
                own.shape[:1] == (1,) and whole.shape[:1] == (self._trials.count,)
                for own, whole in zip(owns, wholes, strict=False)
            )
            if wholes and not makes_a_batch and not _are_close(owns, wholes):
                self._check_unambiguous(split, "takes one image at a time, with it whole or split")
        return ArgumentRoles([self._arguments.splits.index(split) for split in needed])

    def _fewest_shared(self, doubtful: list[Split], rows: list[int]) -> list[Split] | None:
        """Return those that must stay whole for the model to run on these rows."""
        for shared in _choices(doubtful, range(len(doubtful) + 1)):
            if self._output(rows, shared):
                return shared
        return None

    def _reads_only_first(self, split: Split, shared: list[Split]) -> bool:
        def given(first: int, others: int) -> list[Tensor]:
            entries = [first] + [others] * last
            return self._output(range(self._trials.count), shared, {split: entries})

        last = self._trials.count - 1
        of_first = given(0, 0)
        if not _are_close(given(0, last), of_first):
            return False
        of_last = given(last, last)
        return _are_close(given(last, 0), of_last) and not _are_close(of_first, of_last)

    def _check_unambiguous(self, split: Split, doubt: str) -> None:
        """Raise for numbers, of which `weights[0]` is as likely as `steps[0]`."""
        is_numbers = all(
            isinstance(leaf, Tensor | np.ndarray | int | float) for leaf in leaves(split.whole)
        )
        if is_numbers and not split.is_certain:
            raise VistxError(
                f"exact cannot tell whether {split.name!r} has an entry for each of the "
                f"{self._trials.count} images or belongs to all, since the model {doubt}. "
                f"Pass split=[{split.name!r}] or shared=[{split.name!r}]"
            )

    def _is_unpaired(self, shared: list[Split]) -> bool:
        """Return whether the model does not pair the entries of these with the images in turn.

        With them whole, putting the images in another order then only moves the output's values.
        """
        rows = list(range(self._trials.count))
        in_order = self._output(rows, shared)
        rotated = self._output(rows[1:] + rows[:1], shared)
        return _are_close(_sorted_values(rotated), _sorted_values(in_order))

    def _without_needless(self, shared: list[Split], optional: list[Split]) -> list[Split]:
        """Split those that the model ignores, or for which it only returns a row for each entry."""
        wholes = self._output(self._rows, shared)
        groups = [optional] + [[split] for split in optional if len(optional) > 1]
        for group in groups:
            rest = [split for split in shared if split not in group]
            ends = 0, self._trials.count - 1
            if rest != shared and all(self._suffices(at, group, rest, wholes) for at in ends):
                shared = rest
        return shared

    def _suffices(
        self, entry: int, group: list[Split], shared: list[Split], wholes: list[Tensor]
    ) -> bool:
        """Return whether one entry of each in `group` gives the outputs that the whole ones do."""
        entries = [entry] * len(self._rows)
        owns = self._output(self._rows, shared, dict.fromkeys(group, entries))
        if len(owns) != len(wholes):
            return False
        for own, whole in zip(owns, wholes, strict=True):
            is_by_entry = whole.shape[:1] == (self._trials.count,)
            if not (is_close(own, whole) or (is_by_entry and is_close(own, whole[entries]))):
                return False
        return True

    def _output(
        self,
        rows: Sequence[int],
        shared: list[Split],
        entries: Mapping[Split, Sequence[int]] | None = None,
    ) -> list[Tensor]:
        """Return the tensors that the model returns, or none if it fails."""
        outcome = self._trials.run(NoiseBatch(rows, self._arguments.sharing(shared), entries or {}))
        return [] if outcome is None else tensors_in(outcome.output)


def _choices(splits: list[Split], sizes: Iterable[int]) -> Iterator[list[Split]]:
    every = chain.from_iterable(combinations(splits, size) for size in sizes)
    return map(list, islice(every, _MOST_CHOICES))


def _are_close(first: list[Tensor], second: list[Tensor]) -> bool:
    return bool(first) and len(first) == len(second) and all(map(is_close, first, second))


def _sorted_values(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor.real.flatten().sort().values for tensor in tensors]


def _kind(split: Split) -> tuple[object, ...]:
    entry = split.entries[0]
    content = (entry.ndim, entry.dtype) if isinstance(entry, Tensor) else type(entry[0])
    return split.name, split.is_certain, type(split.whole), content
