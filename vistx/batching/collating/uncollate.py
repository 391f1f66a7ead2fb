"""Take one item out of a batch again, whichever collate function has made it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from vistx.batching.padded import PaddedBatch
from vistx.data.outputs.box_tables import is_table_of_a_batch
from vistx.data.outputs.targets import as_numbers
from vistx.records.layout import shape_of


def item_in(batch: object, place: int, count: int) -> object:
    """Return one of the `count` items of a batch, with None for what is of the batch as a whole."""
    if isinstance(batch, tuple | list):
        return tuple(_share(part, place, count) for part in batch)
    return _share(batch, place, count)


def _share(part: Any, place: int, count: int) -> object:
    if isinstance(part, PaddedBatch):
        return part.data[place]
    if isinstance(part, Mapping):
        return {key: _share(member, place, count) for key, member in part.items()}
    if isinstance(part, tuple | list):
        if part and all(_is_batch_of_images(member, count) for member in part):  # several views
            return [_share(member, place, count) for member in part]
        return part[place] if len(part) == count else None
    if not isinstance(part, torch.Tensor | np.ndarray) or not part.ndim:
        return None
    table = as_numbers(part) if part.ndim == 2 else None
    if table is not None and is_table_of_a_batch(table, count):
        return part[part[:, 0] == place]
    return part[place] if len(part) == count else None


def _is_batch_of_images(value: object, count: int) -> bool:
    if isinstance(value, PaddedBatch):
        return True
    shape = shape_of(value)
    return len(shape) > 3 and shape[0] == count
