"""What a plan costs, and which batches and images are to blame."""

from collections.abc import Hashable, Sequence
from itertools import chain

import numpy as np

from vistx._compat import cached_property
from vistx.batching.plan import BatchPlan
from vistx.batching.problem import Floats, Groups, Ints


class Analysis:
    def __init__(
        self, plan: BatchPlan, sizes: Sequence[tuple[int, int]], multiple: int = 1
    ) -> None:
        self.plan = plan
        self._multiple = multiple
        self._sizes: Ints = np.array(sizes, dtype=np.int64).reshape(-1, 2).T
        members = np.fromiter(chain.from_iterable(plan.batches), np.int64)
        self._groups = Groups(members, np.array([len(batch) for batch in plan.batches], np.int64))

    @cached_property
    def pixels(self) -> Ints:
        """Of each padded batch."""
        return np.prod(self.plan.shapes, axis=1) * self._groups.counts

    @cached_property
    def padding(self) -> Ints:
        """The pixels of padding in each batch."""
        areas = self._sizes.prod(axis=0)[self._groups.members]
        return self.pixels - np.add.reduceat(areas, self._groups.starts)

    @property
    def wastes(self) -> Floats:
        return self.padding / self.pixels

    @cached_property
    def batch_of(self) -> Ints:
        """For each image, the position of its batch, or -1 if a user's sampler leaves it out."""
        positions = np.full(self._sizes.shape[1], -1)
        positions[self._groups.members] = self._groups.labels
        return positions

    def worst_batches(self, count: int) -> list[int]:
        """Those with the most pixels of padding."""
        order = np.argsort(-self.padding, kind="stable")[:count]
        return order[self.padding[order] > 0].tolist()

    def outliers(self, count: int) -> list[tuple[int, float]]:
        """(image, share of all padding) for those that force the most padding on their batch."""
        groups, group = self._groups, self._groups.labels
        sizes = -(-self._sizes[:, groups.members] // self._multiple) * self._multiple
        is_last = np.zeros(len(groups.members), bool)
        is_last[groups.starts + groups.counts - 1] = True
        without = []  # for each member and side, its batch's length if it were gone
        for lengths in sizes:
            ranked = lengths[np.lexsort((lengths, group))]
            longest, next_longest = ranked[is_last], np.roll(ranked, 1)[is_last]
            is_longest = lengths == longest[group]
            without.append(np.where(is_longest, next_longest[group], longest[group]))
        box = (self.pixels // groups.counts)[group]
        forced = (box - without[0] * without[1]) * (groups.counts - 1)[group]
        order = np.argsort(-forced, kind="stable")[:count]
        total = self.padding.sum()
        return [(int(groups.members[i]), float(forced[i] / total)) for i in order if forced[i] > 0]

    def label_mix(self, labels: Sequence[Hashable]) -> tuple[float, float]:
        """The mean number of classes in a batch, and the share of batches that have only one.

        A batch of one image could not be mixed, so it does not count as a one-class batch.
        """
        classes = np.array([len({labels[i] for i in batch}) for batch in self.plan.batches])
        return float(classes.mean()), float(((classes == 1) & (self._groups.counts > 1)).mean())
