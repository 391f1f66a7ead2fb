"""Which items a check of the whole set takes, and in what groups."""

from typing import NamedTuple

import numpy as np

from vistx.data.items import Items


class Chunk(NamedTuple):
    indices: list[int]
    is_batch: bool = False  # whether the user's DataLoader would collate these


def chunks_of(items: Items, seed: int, size: int, limit: int | None = None) -> list[Chunk]:
    """A DataLoader's own batches first, then all that they leave out. `limit` takes a sample."""
    batches, rng = items.batches(seed) or [], np.random.default_rng(seed)
    left = np.setdiff1d(np.arange(len(items)), [index for batch in batches for index in batch])
    if limit is not None and limit < len(items):
        taken, room = [], limit
        for number in rng.permutation(len(batches)):
            taken += [batches[number][:room]] * (room > 0)
            room = max(0, room - len(batches[number]))
        batches, left = taken, np.sort(rng.permutation(left)[:room])
    rest = [Chunk(left[start : start + size].tolist()) for start in range(0, len(left), size)]
    return [*(Chunk(batch, True) for batch in batches if batch), *rest]


def probing_stride(count: int) -> int:
    """Custom steps are probed on all of a small set, and on about 64 items of a large one."""
    return max(1, count // 64)
