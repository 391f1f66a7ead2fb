"""Which items a check of the whole set takes, and in what groups."""

from typing import NamedTuple

import numpy as np

from vistx.data.items import Items
from vistx.data.loaders import draws_a_fixed_part


class Chunk(NamedTuple):
    indices: list[int]
    is_batch: bool = False  # whether the user's DataLoader would collate these


def chunks_of(items: Items, seed: int, size: int, limit: int | None = None) -> list[Chunk]:
    """A DataLoader's batches first, then what another epoch may draw. `limit` takes a sample."""
    batches, rng = items.batches(seed) or [], np.random.default_rng(seed)
    room = len(items) if limit is None else limit
    if is_sample := room < len(items):
        batches = [batches[number] for number in rng.permutation(len(batches))]
    taken, seen = [], set[int]()
    for batch in batches:
        batch = batch[: room - len(seen)] if is_sample else batch
        if fresh := set(batch) - seen:
            taken.append(batch)
            seen |= fresh
    left = np.setdiff1d(np.arange(len(items)), list(seen))
    left = np.sort(rng.permutation(left)[: room - len(seen)])
    if taken and draws_a_fixed_part(items.loader):  # as one half of a split does
        left = left[:0]
    rest = [Chunk(left[start : start + size].tolist()) for start in range(0, len(left), size)]
    return [*(Chunk(batch, True) for batch in taken), *rest]


def probing_stride(count: int) -> int:
    """Custom steps are probed on all of a small set, and on about 64 items of a large one."""
    return max(1, count // 64)
