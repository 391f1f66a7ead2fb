"""Make sure that every rank of a process group takes its share of a pass.

A sampler that has found its rank by itself cannot know whether the other ranks run it too. If one
rank evaluates alone, its share would pass for the whole set. So the ranks count their passes in
the group's key-value store, which unlike a collective call needs no rank to be at the same point.
"""

import time
from collections.abc import Iterator
from contextlib import suppress

import torch.distributed as dist

from vistx._compat import group_store
from vistx.batching.progress import Pass
from vistx.batching.readers import World
from vistx.errors import VistxError

# How long rank 0 at the end of its pass waits for the others to begin theirs.
WAIT_SECONDS = 20.0
# Before a pass, rank 0 may validate or save by itself. This is NCCL's own timeout.
WAIT_FOR_RANK_0_SECONDS = 600.0
POLL_SECONDS = 0.05


class Attendance:
    """The record that one rank keeps of the passes over one deal of batches.

    Args:
        setup: Stands for the sampler's sizes and options.
        deal: Stands for its seed and epoch. Ranks that differ in them would miss images too.
    """

    def __init__(self, setup: int, deal: str, world: World) -> None:
        self._world = world
        self._store = group_store(f"vistx/{setup}/{deal}")
        self._is_signed_in = False

    def checked(self, batches: Iterator[list[int]], now: Pass) -> Iterator[list[int]]:
        """Yield the batches of a pass, but raise near its end if a rank has not begun it."""
        is_checked = False
        for batch in batches:
            if now.taken > 0 and now.drawn > 1:  # one rank alone may peek
                self._sign_in()
            # A loop that counts its steps never asks for a batch after the last.
            if now.drawn > 1 and now.first + now.drawn == now.steps:
                self._check()
                is_checked = True
            yield batch
        if not is_checked:
            self._check()

    def _sign_in(self) -> None:
        if not self._is_signed_in:
            number = self._store.add(f"begun by {self._world.rank}", 1)
            self._store.add(f"ranks in pass {number}", 1)
            self._is_signed_in = True

    def _check(self) -> None:
        self._sign_in()
        # Rank 0 may hold the store, and have ended after its own check.
        with suppress(dist.DistError):
            ended = f"ended by {self._world.rank}"
            seconds = WAIT_SECONDS if self._world.rank == 0 else WAIT_FOR_RANK_0_SECONDS
            self._wait_for_all(self._store.add(ended, 0) + 1, seconds)
            self._store.add(ended, 1)

    def _wait_for_all(self, number: int, seconds: float) -> None:
        ranks, rank = self._world
        deadline = time.monotonic() + seconds
        while self._store.add(f"ranks in pass {number}", 0) < ranks:
            if time.monotonic() > deadline:
                raise VistxError(
                    f"BucketBatchSampler shares its images among the {ranks} ranks of the process "
                    f"group, but after {seconds:g} s not all have begun this pass with the same "
                    f"sizes, seed and epoch, so rank {rank} has seen only a part. To give one rank "
                    "all images, write BucketBatchSampler(..., num_replicas=1). If the others "
                    f"come later, write num_replicas={ranks}, rank=torch.distributed.get_rank(). "
                    "If one rank has made an extra pass, call set_epoch on all"
                )
            time.sleep(POLL_SECONDS)
