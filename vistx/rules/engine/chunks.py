"""Which items a check of the whole set takes, and in what groups."""

from typing import NamedTuple

import numpy as np

from vistx.data.items import Items
from vistx.data.loaders import draws_a_fixed_part

# In a larger set, only about so many items are followed through every step.
_FULLY_TRACED = 64


class Chunk(NamedTuple):
    """Some items that are checked together, and whether the user's loader would collate them."""

    indices: list[int]
    is_batch: bool = False


def chunks_of(items: Items, seed: int, size: int, limit: int | None = None) -> list[Chunk]:
    """Return a DataLoader's batches, then what another epoch may draw. `limit` takes a sample."""
    batches = items.batches(seed) or []
    rng = np.random.default_rng(seed)
    room = len(items) if limit is None else limit
    is_sample = room < len(items)
    if is_sample:
        batches = [batches[number] for number in rng.permutation(len(batches))]

    chunks = []
    seen = set[int]()
    for batch in batches:
        if is_sample:
            batch = batch[: room - len(seen)]
        if not seen.issuperset(batch):
            chunks.append(Chunk(batch, is_batch=True))
            seen.update(batch)
    if chunks and draws_a_fixed_part(items.loader):  # as one half of a split does
        return chunks

    left = np.setdiff1d(np.arange(len(items)), list(seen))
    left = np.sort(rng.permutation(left)[: room - len(seen)])
    for start in range(0, len(left), size):
        chunks.append(Chunk(left[start : start + size].tolist()))
    return chunks


def probing_stride(count: int) -> int:
    """Return one in how many items is followed through every step."""
    return max(1, count // _FULLY_TRACED)
