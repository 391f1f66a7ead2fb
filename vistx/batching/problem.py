"""The input of a batching strategy, its output, and the cost of that output.

A strategy takes a `Problem`, which is the image sizes and the limits on a batch, and returns
`Groups`, which say which images go together. Take these six images:

    index      0    1    2    3    4    5
    height   300  400  200  400  100  300
    width    400  300  400  200  100  300

The batches [0, 2], [1, 3, 5] and [4] are stored as two flat arrays, so that NumPy can work on
all batches in one call:

    groups.members                [0, 2, 1, 3, 5, 4]
    groups.counts                 [2, 3, 1]
    groups.starts                 [0, 2, 5]
    groups.group_ids              [0, 0, 1, 1, 1, 2]

Each batch is padded to its tallest and its widest image. Its cost is its number of pixels, padding
included, and a strategy tries to make the sum of the costs small:

    problem.padded_sizes(groups)  [[300, 400, 100],             the heights
                                   [400, 300, 100]]             the widths
    problem.costs(groups)         [240_000, 360_000, 10_000]    2×300×400, 3×400×300, 1×100×100
"""

from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]


class Groups(NamedTuple):
    """Lists of image indices, stored end to end in one array.

    A group is usually a batch. The `tight` strategy also uses larger groups, which it cuts up.

    Attributes:
        members: (N,) the image indices of the first group, then of the second, and so on.
        counts: (G,) the number of images in each group.
    """

    members: Ints
    counts: Ints

    @classmethod
    def single(cls, members: Ints) -> "Groups":
        """Return one group of all `members`, or no group if there are none."""
        counts = [len(members)] if len(members) else []
        return cls(members, np.array(counts, dtype=np.int64))

    @property
    def num_groups(self) -> int:
        return len(self.counts)

    @property
    def starts(self) -> Ints:
        """Return the (G,) positions in `members` at which the groups begin."""
        return np.cumsum(self.counts) - self.counts

    @property
    def group_ids(self) -> Ints:
        """Return the (N,) number of the group that each member belongs to."""
        return np.repeat(np.arange(self.num_groups), self.counts)

    def select(self, chosen: Ints) -> "Groups":
        """Return the groups with the given numbers, in the given order."""
        counts = self.counts[chosen]
        new_starts = np.cumsum(counts) - counts
        # All members of a group move by the same distance.
        shifts = self.starts[chosen] - new_starts
        old_positions = np.repeat(shifts, counts) + np.arange(counts.sum())
        return Groups(self.members[old_positions], counts)

    @classmethod
    def from_lists(cls, lists: list[list[int]]) -> Self:
        """Return a group for each list of image indices."""
        members = np.fromiter(chain.from_iterable(lists), np.int64)
        return cls(members, np.array([len(group) for group in lists], np.int64))

    def to_lists(self) -> list[list[int]]:
        """Return a plain list of image indices for each group."""
        members = self.members.tolist()
        spans = zip(self.starts.tolist(), self.counts.tolist(), strict=True)
        return [members[start : start + count] for start, count in spans]


def concatenate_groups(parts: list[Groups]) -> Groups:
    """Return the groups of all parts, one part after another."""
    members = np.concatenate([part.members for part in parts])
    counts = np.concatenate([part.counts for part in parts])
    return Groups(members, counts)


def round_up_sizes(sizes: Ints, multiple: int) -> Ints:
    """Round each height and width up to a multiple of `multiple`."""
    return -(-sizes // multiple) * multiple


@dataclass(frozen=True)
class Problem:
    """The sizes of N images, and the limits on each batch.

    Attributes:
        sizes: (2, N) the heights and the widths, by image index. They are already rounded up to
            the `multiple` of `plan_batches`.
        keys: (2, N) the logarithms of the heights and the widths, to which a Planner adds noise
            if it shuffles. The noise is thus relative to the size. Strategies sort by `keys` and
            compute costs from `sizes`, so it mixes similar images without making any cost wrong.
        batch_size: The most images in a batch.
        max_pixels: The most pixels in a padded batch, or None for no pixel budget.
    """

    sizes: Ints
    keys: Floats
    batch_size: int
    max_pixels: int | None

    def __len__(self) -> int:
        return self.sizes.shape[1]

    def subset(self, members: Ints) -> Self:
        """Return the problem for a copy of the given images, which are numbered from 0 in it."""
        return replace(self, sizes=self.sizes[:, members], keys=self.keys[:, members])

    def padded_sizes(self, groups: Groups) -> Ints:
        """Return the (2, G) heights and widths to which the groups are padded."""
        member_sizes = self.sizes.take(groups.members, axis=1)  # (2, N)
        return np.maximum.reduceat(member_sizes, groups.starts, axis=1)

    def costs(self, groups: Groups) -> Floats:
        """Return the (G,) number of pixels in each group once it is padded."""
        padded_areas = self.padded_sizes(groups).prod(axis=0, dtype=float)
        return padded_areas * groups.counts

    def fill_batches(self, order: Ints) -> Groups:
        """Take one or more images in `order`, and start a batch whenever the next does not fit."""
        if self.max_pixels is not None:
            return Groups(order, self._counts_within_budget(order, self.max_pixels))
        num_full, remainder = divmod(len(order), self.batch_size)
        counts = [self.batch_size] * num_full
        if remainder:
            counts.append(remainder)
        return Groups(order, np.array(counts))

    def _counts_within_budget(self, order: Ints, max_pixels: int) -> Ints:
        """Return the length of each batch. An image over the budget gets a batch of its own."""
        heights, widths = self.sizes[:, order].tolist()
        counts = []
        count = batch_height = batch_width = 0
        for height, width in zip(heights, widths, strict=True):
            # This loop runs for every image, and two comparisons are faster than two max() calls.
            if height > batch_height:
                batch_height = height
            if width > batch_width:
                batch_width = width
            is_over_budget = (count + 1) * batch_height * batch_width > max_pixels
            if count > 0 and (is_over_budget or count == self.batch_size):
                counts.append(count)
                count = 0
                batch_height = height
                batch_width = width
            count += 1
        counts.append(count)
        return np.array(counts)
