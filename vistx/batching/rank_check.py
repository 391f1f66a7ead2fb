"""Check that every rank of a process group takes its share of a *pass*, or loop over a sampler.

A sampler that has found its rank by itself cannot know whether the other ranks run it too. If one
rank evaluates alone, its share would be mistaken for the whole dataset. So the ranks count their
passes in the group's key-value store. Unlike a collective call, that does not need the ranks to be
at the same point. The store has three kinds of counter:

    "begun by 0"       the number of passes that rank 0 has begun
    "ended by 0"       the number of passes in which rank 0 has completed the check
    "ranks in pass 1"  the number of ranks that have begun their first pass

Before the last batch of its n-th checked pass, a rank waits until "ranks in pass n" has reached the
number of ranks, and raises an error if that takes too long.
"""

import time
from collections.abc import Iterator
from contextlib import suppress

import torch.distributed as dist

from vistx._compat import group_store
from vistx.batching.progress import Pass
from vistx.batching.readers import World
from vistx.errors import VistxError

# At the end of its pass, rank 0 waits this long for the others to begin theirs.
WAIT_SECONDS = 20.0
# The others wait longer, since rank 0 may first validate or save alone. This is NCCL's own timeout.
WAIT_FOR_RANK_0_SECONDS = 600.0
# A shorter interval would end the wait sooner, and put more load on the store.
POLL_SECONDS = 0.05


class RankCheck:
    """A RankCheck records that this rank makes a pass, and checks that all other ranks do.

    Only ranks that agree on `fingerprint`, `seed` and `epoch` see one another's counters. A rank
    that differs in them counts as missing, since its share would not complete those of the others.

    Args:
        world: The number of ranks, and this rank.
        fingerprint: A checksum of the sampler's sizes and options.
        seed: The sampler's seed.
        epoch: The epoch whose batches the pass yields.
    """

    def __init__(self, world: World, fingerprint: int, seed: int, epoch: int) -> None:
        self._world = world
        self._store = group_store(f"vistx/{fingerprint}/{seed}/{epoch}")
        self._is_recorded = False

    def guard(self, batches: Iterator[list[int]], current_pass: Pass) -> Iterator[list[int]]:
        """Yield the batches of a pass, but raise near its end if another rank has not begun it.

        Args:
            batches: This rank's batches.
            current_pass: The live counts of the pass. Its `drawn` includes the batch in hand.
        """
        is_checked = False
        for batch in batches:
            # One rank alone may peek at the first batch, so the pass counts from the second on.
            # Workers draw ahead, even for a loop that has taken nothing.
            is_past_first_batch = current_pass.drawn > 1
            if is_past_first_batch and current_pass.taken > 0:
                self._record_start()
            # The check comes before the last batch: a loop that counts its steps asks for no more.
            is_last_batch = current_pass.first + current_pass.drawn == current_pass.steps
            if is_past_first_batch and is_last_batch:
                self._check_other_ranks()
                is_checked = True
            yield batch
        if not is_checked:
            self._check_other_ranks()

    def _record_start(self) -> None:
        """Count this rank as having begun the pass, unless it has been counted."""
        if not self._is_recorded:
            pass_number = self._store.add(f"begun by {self._world.rank}", 1)
            self._store.add(f"ranks in pass {pass_number}", 1)
            self._is_recorded = True

    def _check_other_ranks(self) -> None:
        self._record_start()
        rank = self._world.rank
        timeout = WAIT_SECONDS if rank == 0 else WAIT_FOR_RANK_0_SECONDS
        # The store may be gone: rank 0 may host it, and may have exited after its own check.
        with suppress(dist.DistError):
            pass_number = self._read_counter(f"ended by {rank}") + 1
            self._wait_for_all_ranks(pass_number, timeout)
            self._store.add(f"ended by {rank}", 1)

    def _wait_for_all_ranks(self, pass_number: int, timeout: float) -> None:
        """Wait until every rank has begun the given pass, or raise after `timeout` seconds."""
        num_ranks, rank = self._world
        deadline = time.monotonic() + timeout
        while self._read_counter(f"ranks in pass {pass_number}") < num_ranks:
            if time.monotonic() > deadline:
                raise VistxError(
                    f"BucketBatchSampler shares its images among the {num_ranks} ranks of the "
                    f"process group, but after {timeout:g} s not all have begun this pass with the "
                    f"same sizes, seed and epoch, so rank {rank} has seen only a part. To give one "
                    "rank all images, write BucketBatchSampler(..., num_replicas=1). If the others "
                    f"come later, write num_replicas={num_ranks}, "
                    "rank=torch.distributed.get_rank(). "
                    "If one rank has made an extra pass, call set_epoch on all"
                )
            time.sleep(POLL_SECONDS)

    def _read_counter(self, key: str) -> int:
        # `get` would block on a key that is not yet set, whereas adding 0 returns at once.
        return self._store.add(key, 0)
