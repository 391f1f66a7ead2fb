"""Arrays that hold many items, as a dataset's `self.data` or a memory map does.

The watcher copies each image that it sees. It must not copy a *store*, of which one item uses
only a small part. That part is the item's input.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from vistx.records.layout import shape_of

MAX_CHANNELS = 4
# Up to here, a copy for each item takes about a millisecond.
MAX_COPIED_VALUES = 1_000_000
# A single picture may be larger, so that the crop of an ordinary photo is seen as a step.
MAX_COPIED_PIXELS = 4_000_000
# No image has so many objects, so a longer list is the whole dataset's.
MAX_COPIED_ENTRIES = 10_000
# From this share on, an item uses so much of an array that a copy is in proportion.
MIN_SHARE_OF_WHOLE = 1 / 8


def may_be_store(value: object) -> bool:
    """Return whether a value is an array that is too large to copy for each item."""
    if not isinstance(value, np.ndarray | torch.Tensor):
        return False
    sides = _without_channels(value.shape)
    is_stack = len(sides) > 2
    return math.prod(sides) > (MAX_COPIED_VALUES if is_stack else MAX_COPIED_PIXELS)


def is_entry_of(value: object, array: object) -> bool:
    """Return whether `value` is like `array[i]`, which may be a row that has to be reshaped."""
    count, *entry = shape_of(array)
    shape = shape_of(value)
    has_its_sides = _without_channels(shape) == _without_channels(entry)
    return count > MAX_CHANNELS and (has_its_sides or math.prod(shape) == math.prod(entry))


def _without_channels(shape: Sequence[int]) -> list[int]:
    """Leave channels out, so that images and their masks are judged alike."""
    return [side for side in shape if side > MAX_CHANNELS]


def is_part_of(value: object, store: object) -> bool:
    """Return whether `value` is as small as one entry of a store, or as a patch of it."""
    part, whole = shape_of(value), shape_of(store)
    share = math.prod(part) / math.prod(whole)
    return share < MIN_SHARE_OF_WHOLE or (len(part) < len(whole) and share < 1)


def is_view_of(value: object, store: object) -> bool:
    """Return whether two arrays or tensors lie in the same memory, without reading it."""
    start, end = _memory_of(value)
    store_start, store_end = _memory_of(store)
    return start < store_end and store_start < end


def _memory_of(value: object) -> tuple[int, int]:
    """Return the addresses between which all views of the same memory lie."""
    if isinstance(value, torch.Tensor):
        storage = value.untyped_storage()
        return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    if not isinstance(value, np.ndarray):
        return 0, 0
    if isinstance(value.base, np.ndarray | torch.Tensor):
        return _memory_of(value.base)
    return value.ctypes.data, value.ctypes.data + value.nbytes


def is_bulky(value: Any) -> bool:
    """Return whether an argument of a call is too large to be one item's own."""
    return _count_values(value) > MAX_COPIED_VALUES


def _count_values(value: Any) -> float:
    """Estimate how many numbers a structure holds. A long one is judged by its first entry."""
    if isinstance(value, np.ndarray | torch.Tensor):
        return math.prod(value.shape)
    if not isinstance(value, list | tuple | Mapping) or not value:
        return 1
    if len(value) > MAX_COPIED_ENTRIES:
        return math.inf
    first = next(iter(value.values() if isinstance(value, Mapping) else value))
    return len(value) * _count_values(first)
