"""The batch sampler that takes a plan into training."""

import heapq
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch.distributed as dist
from torch.utils.data import Sampler

from vistx.batching.plan import BatchPlan, Planner
from vistx.batching.problem import Groups, Ints
from vistx.errors import VistxError, check_int


class BucketBatchSampler(Sampler[list[int]]):
    """A `batch_sampler` for DataLoader that batches images of like size, and still shuffles.

    Args:
        sizes, batch_size, max_pixels, strategy, multiple: As for `plan_batches`.
        shuffle, seed: The batches follow from the seed and the epoch, so call `set_epoch`.
        drop_last: Leaves out images rather than make a short batch, or repeat one for a rank.
        num_replicas, rank: By default torch.distributed's. Every rank gets as many batches.
    """

    def __init__(
        self,
        sizes: Any,
        batch_size: int | None = None,
        *,
        max_pixels: int | None = None,
        strategy: str = "tight",
        multiple: int = 1,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        num_replicas: int | None = None,
        rank: int | None = None,
    ) -> None:
        self._planner = Planner(sizes, batch_size, max_pixels, strategy, multiple)
        self.num_replicas, self.rank = _find_rank(num_replicas, rank)
        self.shuffle, self.drop_last = shuffle, drop_last
        self.seed = check_int("seed", seed, minimum=0)
        self.epoch = 0
        self._planned: tuple[tuple[int, int], BatchPlan] | None = None
        self._first = self._done = 0
        self._is_resuming = False
        self._is_epoch_set = False

    def set_epoch(self, epoch: int) -> None:
        epoch = check_int("epoch", epoch, minimum=0)
        # A resumed loop sets the epoch that it stopped in, and must not lose its place by that.
        if epoch != self.epoch or not self._is_resuming:
            self.epoch, self._first, self._done, self._is_resuming = epoch, 0, 0, False
        self._is_epoch_set = True

    @property
    def plan(self) -> BatchPlan:
        """This rank's batches for the current epoch."""
        key = self.seed, self.epoch
        if self._planned is None or self._planned[0] != key:
            self._planned = key, self._planner.describe(self._deal())
        return self._planned[1]

    def __len__(self) -> int:
        """The batches of a whole epoch. With `max_pixels` they may vary a little between epochs."""
        return len(self.plan)

    def __iter__(self) -> Iterator[list[int]]:
        if self._done and self.shuffle and not self._is_epoch_set and not self._is_resuming:
            message = "BucketBatchSampler repeats its batches; call set_epoch(epoch) each epoch"
            warnings.warn(message, stacklevel=2)
        if not self._is_resuming:
            self._first = self._done = 0
        return self._batches(self.plan.batches[self._done :])

    def _batches(self, remaining: list[list[int]]) -> Iterator[list[int]]:
        # Not before the first batch is drawn: a DataLoader with workers calls iter() twice.
        self._is_resuming = False
        for batch in remaining:
            self._done += 1
            yield list(batch)

    def state_dict(self, batches_done: int | None = None) -> dict[str, int]:
        """The place in the current epoch, which is the same for every rank.

        DataLoader workers fetch ahead of the training loop. With them, pass how many batches the
        loop has finished since it started or resumed, or the ones fetched ahead would be lost.
        """
        done = self._done
        if batches_done is not None:
            done = self._first + check_int("batches_done", batches_done, minimum=0)
            if done > len(self):
                raise VistxError(
                    f"batches_done counts within this pass, which has {len(self) - self._first} "
                    f"batches, got {batches_done}"
                )
        place = {"seed": self.seed, "epoch": self.epoch, "batches_done": done}
        return place | {"setup": self._setup()}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """The next pass goes on from the saved place."""
        if not isinstance(state, dict) or state.get("setup") != self._setup():
            raise VistxError(
                "this state is not from a sampler with the same sizes, options and number of "
                "ranks, so its place means nothing here; use set_epoch to start its epoch anew"
            )
        self.seed, self.epoch, self._done = (
            check_int(key, state.get(key), minimum=0) for key in ("seed", "epoch", "batches_done")
        )
        self._first, self._is_resuming = self._done, True

    def _setup(self) -> int:
        planner = self._planner
        options = planner.batch_size, planner.max_pixels, planner.strategy, planner.multiple
        flags = bool(self.shuffle), bool(self.drop_last), self.num_replicas
        return zlib.crc32(repr((options, flags)).encode(), zlib.crc32(planner.sizes.tobytes()))

    def _deal(self) -> Groups:
        """Every rank makes the same plan, and takes its own share of it."""
        planner, ranks = self._planner, self.num_replicas
        rng = np.random.default_rng([self.seed, self.epoch])
        members = np.arange(len(planner.problem))
        if self.drop_last and planner.batch_size and not planner.max_pixels:
            kept = len(members) - len(members) % (planner.batch_size * ranks)
            members = np.sort(rng.permutation(members)[:kept])
        seed = int(rng.integers(2**62)) if self.shuffle else self.seed
        batches = planner.group(seed, members=members, shuffle=self.shuffle)

        order = np.arange(len(batches.counts))
        if ranks > 1:
            batches = _split_evenly(batches, planner, ranks)
            # Ranks wait for one another at each step, so a step takes batches of like cost.
            order = np.argsort(-planner.problem.costs(batches), kind="stable")
            order = self._fit_to_ranks(order, rng)
        steps = order.reshape(-1, ranks)
        if self.shuffle:
            steps = rng.permuted(rng.permutation(steps), axis=1)
        return batches.select(steps[:, self.rank])

    def _fit_to_ranks(self, order: Ints, rng: np.random.Generator) -> Ints:
        """With too few images to go round, drop some batches or repeat the cheapest."""
        if self.drop_last:
            return np.delete(order, rng.permutation(len(order))[: len(order) % self.num_replicas])
        return np.append(order, np.resize(order[::-1], -len(order) % self.num_replicas))


def _split_evenly(batches: Groups, planner: Planner, ranks: int) -> Groups:
    """Halve the costliest batches until every rank can have as many."""
    if len(batches.counts) % ranks == 0:
        return batches
    heights, widths = planner.problem.sizes

    def entry(batch: list[int]) -> tuple[bool, int, list[int]]:
        return len(batch) == 1, -len(batch) * int(heights[batch].max() * widths[batch].max()), batch

    heap = sorted(map(entry, batches.lists()))
    while len(heap) % ranks and len(heap[0][-1]) > 1:
        batch = sorted(heapq.heappop(heap)[-1], key=lambda index: heights[index] * widths[index])
        for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
            heapq.heappush(heap, entry(half))
    lists = [batch for *_, batch in heap]
    return Groups(np.concatenate(lists), np.array([len(batch) for batch in lists]))


def _find_rank(num_replicas: int | None, rank: int | None) -> tuple[int, int]:
    if dist.is_available() and dist.is_initialized():
        num_replicas = dist.get_world_size() if num_replicas is None else num_replicas
        rank = dist.get_rank() if rank is None and num_replicas != 1 else rank
    num_replicas = check_int("num_replicas", 1 if num_replicas is None else num_replicas)
    if rank is None and num_replicas > 1:
        raise VistxError(
            f"outside a process group, num_replicas={num_replicas} needs a rank, got none"
        )
    rank = check_int("rank", rank or 0, minimum=0)
    if rank >= num_replicas:
        raise VistxError(f"rank must be below num_replicas={num_replicas}, got {rank}")
    return num_replicas, rank
