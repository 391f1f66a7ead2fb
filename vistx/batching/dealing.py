"""One epoch's batches, dealt out to the ranks step by step."""

import heapq
from typing import NamedTuple

import numpy as np

from vistx.batching.plan import Planner
from vistx.batching.problem import Groups, Ints

_TRIES = 4


class Dealer(NamedTuple):
    """Every rank makes the same deal. Batch `step * ranks + rank` is its own."""

    planner: Planner
    ranks: int
    seed: int
    shuffle: bool
    drop_last: bool

    def deal(self, epoch: int) -> Groups:
        rng = np.random.default_rng([self.seed, epoch])
        return self._in_steps(self._group(rng), rng)

    def deal_like(self, epoch: int, model: Groups) -> Groups:
        """In as many steps as `model`, where a budget of pixels would let their number vary."""
        rng, count = np.random.default_rng([self.seed, epoch]), len(model.counts)
        for _ in range(_TRIES):
            if len((batches := self._split(self._group(rng), count)).counts) == count:
                return self._in_steps(batches, rng)
        return self._in_steps(model, rng)

    def _group(self, rng: np.random.Generator) -> Groups:
        planner = self.planner
        members = np.arange(len(planner.problem))
        if self.drop_last and planner.batch_size and not planner.max_pixels:
            kept = len(members) - len(members) % (planner.batch_size * self.ranks)
            members = np.sort(rng.permutation(members)[:kept])
        seed = int(rng.integers(2**62)) if self.shuffle else self.seed
        return planner.group(seed, members=members, shuffle=self.shuffle)

    def _in_steps(self, batches: Groups, rng: np.random.Generator) -> Groups:
        order = np.arange(count := len(batches.counts))
        if self.ranks > 1:
            batches = self._split(batches, count + -count % self.ranks)
            # Ranks wait for one another at each step, so a step takes batches of like cost.
            order = np.argsort(-self.planner.problem.costs(batches), kind="stable")
            order = self._fit_to_ranks(order, rng)
        steps = order.reshape(-1, self.ranks)
        if self.shuffle:
            steps = rng.permuted(rng.permutation(steps), axis=1)
        return batches.select(steps.flatten())

    def _fit_to_ranks(self, order: Ints, rng: np.random.Generator) -> Ints:
        """With too few images to go round, drop some batches or repeat the cheapest."""
        if self.drop_last:
            return np.delete(order, rng.permutation(len(order))[: len(order) % self.ranks])
        return np.append(order, np.resize(order[::-1], -len(order) % self.ranks))

    def _split(self, batches: Groups, count: int) -> Groups:
        """Halve the costliest batches until there are `count`, or all are single images."""
        if len(batches.counts) >= count:
            return batches
        heights, widths = self.planner.problem.sizes

        def entry(batch: list[int]) -> tuple[bool, int, list[int]]:
            cost = len(batch) * int(heights[batch].max() * widths[batch].max())
            return len(batch) == 1, -cost, batch

        heap = sorted(map(entry, batches.lists()))
        while len(heap) < count and len(heap[0][-1]) > 1:
            batch = sorted(heapq.heappop(heap)[-1], key=lambda i: heights[i] * widths[i])
            for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
                heapq.heappush(heap, entry(half))
        lists = [batch for *_, batch in heap]
        return Groups(np.concatenate(lists), np.array([len(batch) for batch in lists]))
