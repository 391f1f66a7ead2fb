"""Decide whether `vistx.exact` splits an argument between the images, or gives it whole to each.

An argument that is as long as the batch may have an *entry* for each image, or may have that length
by chance. Trials decide which. A *trial* is a run of the model on noise images, with its side
effects undone. A *stack* is an ordinary (N, C, H, W) batch, and a *row* is one image of a stack.

This model is given three images with three channels, so both its arguments are as long as the
batch. `steps` must be split between the images, and `mean` must go whole to each:

    >>> import torch, vistx
    >>> class Shift(torch.nn.Module):
    ...     def forward(self, x, steps, mean):
    ...         return x + steps.view(-1, 1, 1, 1) - mean.view(1, -1, 1, 1)
    >>> images = [torch.zeros(3, 1, width) for width in (1, 2, 3)]
    >>> steps, mean = torch.tensor([10, 20, 30]), torch.tensor([1, 2, 3])
    >>> vistx.exact(Shift())(images, steps, mean)[1][:, 0, 0]
    tensor([19., 18., 17.])

Trials on a batch of four rows show that. A split argument then has four entries, and a whole one
still has three:

    kept whole    result
    neither       fails, with 4 means for 3 channels
    steps         fails, with 3 steps for 4 rows
    mean          runs

That decides most arguments. An argument with which the model runs both split and whole is
**ambiguous**. Its role depends on what the model does with its values:

- If only its first entry counts, as in `targets[0]`, the model was written for one image. For an
  argument of numbers that is too uncertain, and the user is asked to name its role.
- If the model pairs its entries with the rows, as in `gains[torch.arange(len(x))]`, it is split.
- If the model ignores it, or only returns a row for each entry, it is split too.
- Otherwise it is shared, as in `x * gains.mean()`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice
from typing import NamedTuple

import numpy as np
from torch import Tensor

from vistx.errors import VistxError
from vistx.ragged.arguments import FurtherArguments, SplitArgument
from vistx.ragged.probing.rounding import is_close
from vistx.ragged.probing.trial_modes import tensors_in
from vistx.ragged.probing.trials import NoiseBatch, Trials
from vistx.ragged.trees import leaves

# Each subset costs a trial. This covers all subsets of five arguments, and models seldom have more
# that are in doubt at once.
_MAX_SUBSETS = 32


class ArgumentRoles(NamedTuple):
    """How a model uses its arguments, which are given as positions in `FurtherArguments.splits`.

    Attributes:
        shared: The arguments that go whole to every image.
        ambiguous: The arguments with which the model runs either way, so that values had to decide.
        is_for_one_image: Whether the model reads only the first entry of some split argument.
    """

    shared: Sequence[int] = ()
    ambiguous: Sequence[int] = ()
    is_for_one_image: bool = False


def find_argument_roles(arguments: FurtherArguments, trials: Trials) -> ArgumentRoles:
    """Find the arguments whose length is that of the batch by chance."""
    candidates = arguments.splits
    if trials.image_count == 1 and all(candidate.is_certain for candidate in candidates):
        return ArgumentRoles()

    finder = _RoleFinder(arguments, trials)
    question = ("arguments", trials.image_count, tuple(map(_signature, candidates)))
    roles = trials.cached(question, finder.find_roles)

    # Trials use the call's real entries, and `steps=[5, 5, 5]` says nothing about `[4, 0, 7]`. So
    # the first call records which ambiguous arguments had equal entries, and a call in which other
    # ones have them gets roles of its own.
    equal_now = tuple(
        position for position in roles.ambiguous if candidates[position].has_equal_entries()
    )
    equal_at_first = trials.cached((question, "equal entries"), lambda: equal_now)
    if equal_now == equal_at_first:
        return roles
    return trials.cached((question, equal_now), finder.find_roles)


class _RoleFinder:
    """The trials that find the roles of one call's arguments.

    Each argument that is as long as the batch is a *candidate*. One that is listed in `split=`, or
    is a list of dicts, is *certain* to be split, and the others are *doubtful*. In the methods,
    `shared` lists the candidates that a trial keeps whole. The trial splits the others.
    """

    def __init__(self, arguments: FurtherArguments, trials: Trials) -> None:
        self._arguments = arguments
        self._trials = trials
        self._image_count = trials.image_count
        self._larger_batch = trials.rows_of_larger_batch()

    def find_roles(self) -> ArgumentRoles:
        candidates = self._arguments.splits
        certain = [candidate for candidate in candidates if candidate.is_certain]
        doubtful = [candidate for candidate in candidates if not candidate.is_certain]

        # Those with which the model fails unless they are whole, as `mean` in the module's example.
        must_share = self._fewest_shared(doubtful, self._larger_batch)
        if must_share is None:
            return self._find_roles_without_batch(doubtful)

        # Those with which it runs either way.
        undecided = [candidate for candidate in doubtful if candidate not in must_share]
        may_share = self._subsets_that_may_be_shared(undecided, must_share)
        in_some_subset = set(chain.from_iterable(may_share))
        ambiguous = [candidate for candidate in undecided if candidate in in_some_subset]

        # Those that it reads as `targets[0]`.
        first_entry_only = []
        for candidate in certain + ambiguous:
            if self._reads_only_first_entry(candidate, must_share):
                first_entry_only.append(candidate)
        for candidate in first_entry_only:
            self._refuse_if_numbers(candidate, doubt="reads only its first entry")

        # The largest set that it does not pair with its rows is shared, except for any it ignores.
        shared = must_share
        for subset in may_share:
            if set(subset).isdisjoint(first_entry_only) and self._is_unpaired(must_share + subset):
                shared = self._drop_ignored(must_share + subset, optional=subset)
                break
        return ArgumentRoles(
            shared=self._positions(shared),
            ambiguous=self._positions(ambiguous),
            is_for_one_image=bool(first_entry_only),
        )

    def _find_roles_without_batch(self, doubtful: list[SplitArgument]) -> ArgumentRoles:
        """Find the roles for a model that takes only a batch of one."""
        one_row = [self._trials.smallest]  # the smallest image, whose size the noise has
        must_share = self._fewest_shared(doubtful, one_row) or []
        when_split = self._outputs(one_row, must_share)
        for candidate in doubtful:
            when_whole = self._outputs(one_row, [*must_share, candidate])
            if not when_whole or self._broadcasts_to_batch(when_split, when_whole):
                continue  # it is clearly not meant to be whole
            if not _are_close(when_split, when_whole):
                doubt = "takes one image at a time, with it whole or split"
                self._refuse_if_numbers(candidate, doubt)
        return ArgumentRoles(shared=self._positions(must_share))

    def _broadcasts_to_batch(self, when_split: list[Tensor], when_whole: list[Tensor]) -> bool:
        """Return whether a whole argument turns an output of one row into a row for each image."""
        for split_output, whole_output in zip(when_split, when_whole, strict=False):
            if split_output.shape[:1] == (1,) and whole_output.shape[:1] == (self._image_count,):
                return True
        return False

    def _fewest_shared(
        self, doubtful: list[SplitArgument], rows: list[int]
    ) -> list[SplitArgument] | None:
        """Return the fewest arguments to keep whole so that the model runs, or None if it fails."""
        smallest_first = range(len(doubtful) + 1)
        for shared in _subsets(doubtful, smallest_first):
            if self._outputs(rows, shared):
                return shared
        return None

    def _subsets_that_may_be_shared(
        self, undecided: list[SplitArgument], must_share: list[SplitArgument]
    ) -> list[list[SplitArgument]]:
        """Return the subsets that can be kept whole too, the largest first.

        Some arguments can be whole only together, such as token ids and their attention mask.
        """
        largest_first = range(len(undecided), 0, -1)
        subsets = []
        for subset in _subsets(undecided, largest_first):
            if self._outputs(self._larger_batch, must_share + subset):
                subsets.append(subset)
        return subsets

    def _reads_only_first_entry(
        self, candidate: SplitArgument, shared: list[SplitArgument]
    ) -> bool:
        """Return whether the output changes with the first row's entry, and with no other's."""

        def outputs_with(first_entry: int, other_entries: int) -> list[Tensor]:
            entries = [first_entry] + [other_entries] * (self._image_count - 1)
            return self._outputs(range(self._image_count), shared, {candidate: entries})

        last = self._image_count - 1
        all_first = outputs_with(first_entry=0, other_entries=0)
        if not _are_close(outputs_with(first_entry=0, other_entries=last), all_first):
            return False
        all_last = outputs_with(first_entry=last, other_entries=last)
        if not _are_close(outputs_with(first_entry=last, other_entries=0), all_last):
            return False
        return not _are_close(all_first, all_last)

    def _refuse_if_numbers(self, candidate: SplitArgument, doubt: str) -> None:
        """Raise for a doubtful argument of numbers, whose role the trials cannot tell.

        In `x * values[0]`, that may be the only image's own value, or the first of a shared list.
        """
        numeric_types = (Tensor, np.ndarray, int, float)
        holds_numbers = all(isinstance(leaf, numeric_types) for leaf in leaves(candidate.whole))
        if holds_numbers and not candidate.is_certain:
            raise VistxError(
                f"exact cannot tell whether {candidate.name!r} has an entry for each of the "
                f"{self._image_count} images or belongs to all, since the model {doubt}. "
                f"Pass split=[{candidate.name!r}] or shared=[{candidate.name!r}]"
            )

    def _is_unpaired(self, shared: list[SplitArgument]) -> bool:
        """Return whether the model does not pair the entries of these arguments with its rows.

        If so, putting the images in another order only moves the output's values around. The split
        arguments move with their images, and the shared ones stay.
        """
        rows = list(range(self._image_count))
        in_order = self._outputs(rows, shared)
        rotated = self._outputs(rows[1:] + rows[:1], shared)
        return _are_close(_sorted_values(rotated), _sorted_values(in_order))

    def _drop_ignored(
        self, shared: list[SplitArgument], optional: list[SplitArgument]
    ) -> list[SplitArgument]:
        """Return `shared` without the optional arguments of which one entry is enough.

        These are the arguments that the model ignores, or for which it only returns a row for each
        entry. They are tried all together, and then one by one.
        """
        when_whole = self._outputs(self._larger_batch, shared)
        attempts = [optional]
        if len(optional) > 1:
            attempts += [[candidate] for candidate in optional]

        first_and_last = (0, self._image_count - 1)
        for attempt in attempts:
            rest = [candidate for candidate in shared if candidate not in attempt]
            if rest == shared:
                continue
            if all(
                self._one_entry_suffices(index, attempt, rest, when_whole)
                for index in first_and_last
            ):
                shared = rest
        return shared

    def _one_entry_suffices(
        self,
        index: int,
        candidates: list[SplitArgument],
        shared: list[SplitArgument],
        when_whole: list[Tensor],
    ) -> bool:
        """Return whether one image's entries of these give the same outputs as all entries."""
        entries = [index] * len(self._larger_batch)
        when_split = self._outputs(self._larger_batch, shared, dict.fromkeys(candidates, entries))
        if len(when_split) != len(when_whole):
            return False
        for split_output, whole_output in zip(when_split, when_whole, strict=True):
            if is_close(split_output, whole_output):
                continue
            has_row_per_entry = whole_output.shape[:1] == (self._image_count,)
            if not (has_row_per_entry and is_close(split_output, whole_output[entries])):
                return False
        return True

    def _outputs(
        self,
        rows: Sequence[int],
        shared: list[SplitArgument],
        entries: Mapping[SplitArgument, Sequence[int]] | None = None,
    ) -> list[Tensor]:
        """Run a trial, and return the tensors that the model returns, or none if it fails.

        Args:
            rows: For each row, the index of the image whose noise and entries it takes.
            shared: The candidates to keep whole.
            entries: For some candidates, the images whose entries the rows take instead.
        """
        batch = NoiseBatch(rows, self._arguments.with_shared(shared), entries or {})
        result = self._trials.run(batch)
        if result is None:
            return []
        return tensors_in(result.output)

    def _positions(self, candidates: list[SplitArgument]) -> list[int]:
        return [self._arguments.splits.index(candidate) for candidate in candidates]


def _subsets(
    candidates: list[SplitArgument], sizes: Iterable[int]
) -> Iterator[list[SplitArgument]]:
    """Yield the subsets of each size in turn, up to a limit."""
    subsets = chain.from_iterable(combinations(candidates, size) for size in sizes)
    for subset in islice(subsets, _MAX_SUBSETS):
        yield list(subset)


def _are_close(first: list[Tensor], second: list[Tensor]) -> bool:
    """Return whether two trials have both run, and have given the same outputs."""
    if not first or len(first) != len(second):
        return False
    return all(map(is_close, first, second))


def _sorted_values(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor.real.flatten().sort().values for tensor in tensors]


def _signature(candidate: SplitArgument) -> tuple[object, ...]:
    """Return what must be the same about an argument for its cached role to apply."""
    entry = candidate.entries[0]
    signature = (candidate.name, candidate.is_certain, type(candidate.whole))
    if isinstance(entry, Tensor):
        return (*signature, entry.ndim, entry.dtype)
    return (*signature, type(entry[0]))
