"""What a DataLoader would ask of its dataset."""

import copy
import math
from collections.abc import Sequence, Sized
from itertools import accumulate, islice, pairwise
from typing import Any

import numpy as np
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from vistx.data.randomness.generators import OwnStates, generators_near
from vistx.data.randomness.global_state import random_state


def epoch_of(loader: DataLoader[Any], seed: int, most: int | None = None) -> list[list[Any]]:
    """The keys of each batch, or of the first `most`. The sampler stays as it was."""
    batches: Any = loader.batch_sampler
    # Copies, since a sampler may count its epochs.
    sampler = copy.copy(BatchSampler(loader.sampler, 1, False) if batches is None else batches)
    if type(sampler) is BatchSampler:
        sampler.sampler = copy.copy(sampler.sampler)
    length = len(loader.dataset)  # type: ignore[arg-type]
    epoch, room = (
        [],
        math.inf if isinstance(getattr(sampler, "sampler", sampler), Sized) else length,
    )
    with random_state(seed), OwnStates(generators_near(sampler)):
        for batch in islice(sampler, most or length):  # some never end
            epoch.append(list(batch))
            if (room := room - len(epoch[-1])) <= 0:
                break
    return epoch


def draws_indices(loader: DataLoader[Any]) -> bool:
    if not isinstance(loader.dataset, Sized):
        return True
    keys = (key for batch in epoch_of(loader, 0, most=1) for key in batch)
    return all(hasattr(key, "__index__") and not np.ndim(key) for key in keys)


def draws_a_fixed_part(loader: DataLoader[Any] | None) -> bool:
    return loader is not None and isinstance(loader.sampler, SubsetRandomSampler | Sequence)


def shuffles(loader: DataLoader[Any] | None) -> bool:
    """Return whether it draws from the whole dataset in a random order, as training does."""
    if loader is None:
        return False
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    if isinstance(sampler, DistributedSampler):
        return sampler.shuffle
    return isinstance(sampler, RandomSampler | WeightedRandomSampler)


def fetches_in_batches(loader: DataLoader[Any]) -> bool:
    """By a `__getitems__` of the user's own, which may give other items than `__getitem__`."""
    method = getattr(loader.dataset, "__getitems__", None)
    return bool(method) and not str(method.__module__).startswith(("torch.", "datasets."))


class Keyed:
    """The first epoch's items, for a sampler that gives more than indices, as (index, size)."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        epoch = epoch_of(loader, 0)
        self.dataset, self.keys = loader.dataset, [key for batch in epoch for key in batch]
        self.batches = [list(range(*ends)) for ends in pairwise([0, *accumulate(map(len, epoch))])]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> object:
        return self.dataset[self.keys[index]]
