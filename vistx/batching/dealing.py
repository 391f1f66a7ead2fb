"""Make the batches of one epoch, and deal them out to the ranks, or training processes.

A *deal* is the list of all ranks' batches for an epoch, in the order in which they are used. Every
rank computes the same deal from the seed and the epoch, so the ranks need not communicate. They
then take batches in turn, as players take cards. With two ranks:

    batch in the deal   0  1  2  3  4  5
    step                0  0  1  1  2  2
    rank                0  1  0  1  0  1

Every rank needs a batch at every step. If the planner makes five batches for two ranks, the
costliest is halved to give six. A batch's *cost* is its number of pixels, padding included.

Batches are `Groups`, which store image indices end to end: the batches [0, 2] and [1, 3, 5] are
`members` [0, 2, 1, 3, 5] with `counts` [2, 3].
"""

import heapq
from typing import NamedTuple

import numpy as np

from vistx.batching.plan import Planner
from vistx.batching.problem import Groups, Ints

# To match the length of another epoch, at most this many plans are made. Each takes time.
MAX_TRIES = 4
# The seed of each shuffled plan is drawn below this bound, which fits an int64.
SEED_BOUND = 2**62


class Dealer(NamedTuple):
    """A Dealer makes the deal of any epoch, from the options of a BucketBatchSampler.

    It is a tuple so that it can be part of a cache key. Pickled samplers contain it, so its name
    and the order of its fields must not change.
    """

    planner: Planner
    num_ranks: int
    seed: int
    shuffle: bool
    drop_last: bool

    def deal(self, epoch: int) -> Groups:
        """Return an epoch's batches. Batch `step * num_ranks + rank` belongs to `rank`."""
        rng = np.random.default_rng([self.seed, epoch])
        return self._arrange_in_steps(self._plan_batches(rng), rng)

    def deal_to_match(self, epoch: int, reference: Groups) -> Groups:
        """Return a deal for `epoch` that has as many batches as the deal `reference`.

        Some trainers ask for `len(loader)` only once, but with `max_pixels` the number of batches
        varies from plan to plan. A plan with too few is split further, and one with too many is
        discarded. As a last resort, the batches of `reference` are used again.
        """
        rng = np.random.default_rng([self.seed, epoch])
        for _ in range(MAX_TRIES):
            batches = self._split_until(self._plan_batches(rng), reference.num_groups)
            if batches.num_groups == reference.num_groups:
                return self._arrange_in_steps(batches, rng)
        return self._arrange_in_steps(reference, rng)

    def _plan_batches(self, rng: np.random.Generator) -> Groups:
        """Put the images in batches.

        With `drop_last`, each epoch first drops another random remainder, even without `shuffle`.
        With `max_pixels` there is no remainder, since the batches vary in length.
        """
        planner = self.planner
        num_images = len(planner.problem)
        members = np.arange(num_images)
        if self.drop_last and planner.batch_size and not planner.max_pixels:
            images_per_step = planner.batch_size * self.num_ranks
            num_kept = num_images // images_per_step * images_per_step
            members = np.sort(rng.permutation(members)[:num_kept])
        seed = int(rng.integers(SEED_BOUND)) if self.shuffle else self.seed
        return planner.make_batches(seed, members=members, shuffle=self.shuffle)

    def _arrange_in_steps(self, batches: Groups, rng: np.random.Generator) -> Groups:
        """Order the batches so that each run of `num_ranks` batches is one step."""
        order = np.arange(batches.num_groups)
        if self.num_ranks > 1:
            num_missing = self._num_missing_in_last_step(batches.num_groups)
            batches = self._split_until(batches, batches.num_groups + num_missing)
            # Ranks wait for one another at each step, so a step takes batches of similar cost.
            order = np.argsort(-self.planner.problem.costs(batches), kind="stable")
            order = self._drop_or_repeat(order, rng)

        steps = order.reshape(-1, self.num_ranks)  # (steps, ranks)
        if self.shuffle:
            steps = rng.permutation(steps)
            steps = rng.permuted(steps, axis=1)  # so that no rank always gets the costliest batch
        return batches.select(steps.flatten())

    def _num_missing_in_last_step(self, num_batches: int) -> int:
        return -num_batches % self.num_ranks

    def _drop_or_repeat(self, order: Ints, rng: np.random.Generator) -> Ints:
        """Make whole steps by dropping random batches, or by repeating the cheapest.

        That is needed only if there were too few images to make whole steps by splitting.

        Args:
            order: The numbers of the batches, the costliest first.
            rng: The epoch's random generator.
        """
        if self.drop_last:
            num_surplus = len(order) % self.num_ranks
            dropped = rng.permutation(len(order))[:num_surplus]
            return np.delete(order, dropped)
        cheapest_first = order[::-1]
        repeated = np.resize(cheapest_first, self._num_missing_in_last_step(len(order)))
        return np.append(order, repeated)

    def _split_until(self, batches: Groups, num_batches: int) -> Groups:
        """Halve the costliest batches until there are `num_batches`, or all are single images."""
        if batches.num_groups >= num_batches:
            return batches
        heights, widths = self.planner.problem.sizes

        def to_heap_entry(members: list[int]) -> _SplitCandidate:
            cost = len(members) * int(heights[members].max() * widths[members].max())
            return _SplitCandidate(len(members) == 1, -cost, members)

        heap = sorted(map(to_heap_entry, batches.to_lists()))  # a sorted list is a heap
        while len(heap) < num_batches and not heap[0].is_single_image:
            costliest = heapq.heappop(heap)
            by_area = sorted(costliest.members, key=lambda index: heights[index] * widths[index])
            middle = len(by_area) // 2
            heapq.heappush(heap, to_heap_entry(by_area[:middle]))
            heapq.heappush(heap, to_heap_entry(by_area[middle:]))

        members = np.concatenate([entry.members for entry in heap])
        counts = np.array([len(entry.members) for entry in heap])
        return Groups(members, counts)


class DealKey(NamedTuple):
    """Everything that a deal depends on, so that a sampler can cache its deals.

    Attributes:
        dealer: The sampler's options.
        epoch: The epoch, or 0 if all epochs have the same batches.
        must_match_first_epoch: Whether the deal is made to have as many batches as epoch 0.
    """

    dealer: Dealer
    epoch: int
    must_match_first_epoch: bool


class _SplitCandidate(NamedTuple):
    """A heap entry that sorts the costliest batch first, and batches that cannot be split last."""

    is_single_image: bool
    negated_cost: int
    members: list[int]
