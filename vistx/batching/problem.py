"""What a strategy is given, and the arithmetic that all strategies share."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


class Groups(NamedTuple):
    """Image indices, cut into consecutive runs of the given lengths."""

    members: Ints
    counts: Ints

    @property
    def starts(self) -> Ints:
        return np.cumsum(self.counts) - self.counts

    @property
    def labels(self) -> Ints:
        """For each member, the position of its group."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def select(self, which: Ints) -> "Groups":
        """The groups at these positions, in this order."""
        counts = self.counts[which]
        shifts = self.starts[which] - (np.cumsum(counts) - counts)
        return Groups(self.members[np.repeat(shifts, counts) + np.arange(counts.sum())], counts)

    def lists(self) -> list[list[int]]:
        members = self.members.tolist()
        spans = zip(self.starts.tolist(), self.counts.tolist(), strict=True)
        return [members[start : start + count] for start, count in spans]


def join(groups: list[Groups]) -> Groups:
    members, counts = zip(*groups, strict=True)
    return Groups(np.concatenate(members), np.concatenate(counts))


@dataclass(frozen=True)
class Problem:
    sizes: Ints  # (2, n): the heights and the widths, already rounded up to the batches' multiple
    keys: Floats
    """(2, n): the logarithms of the sizes, to sort by. Noise here shuffles without misleading."""
    batch_size: int
    max_pixels: int | None

    def __len__(self) -> int:
        return self.sizes.shape[1]

    def subset(self, members: Ints) -> Self:
        return replace(self, sizes=self.sizes[:, members], keys=self.keys[:, members])

    def boxes(self, groups: Groups) -> Ints:
        """(2, groups): the height and width to which each group is padded."""
        return np.maximum.reduceat(self.sizes.take(groups.members, axis=1), groups.starts, axis=1)

    def costs(self, groups: Groups) -> Floats:
        """The pixels of each padded group."""
        return self.boxes(groups).prod(axis=0, dtype=float) * groups.counts

    def pack(self, order: Ints) -> Groups:
        """Fill one batch after another, taking the images in `order`."""
        if self.max_pixels is None:
            full, rest = divmod(len(order), self.batch_size)
            return Groups(order, np.array([self.batch_size] * full + [rest] * (rest > 0)))
        counts, count, box_height, box_width = [], 0, 0, 0
        for height, width in zip(*self.sizes[:, order].tolist(), strict=True):
            box_height = height if height > box_height else box_height
            box_width = width if width > box_width else box_width
            is_over = (count + 1) * box_height * box_width > self.max_pixels
            if count and (is_over or count == self.batch_size):
                counts.append(count)
                count, box_height, box_width = 0, height, width
            count += 1
        return Groups(order, np.array([*counts, count]))
