"""Recognise a *store*: an array that holds many items, such as `self.data` or a memory map.

The watcher copies each image that it sees, but it must not copy a store, of which one item uses
only a small part. In `image = self.data[index]`, that part is where the item's trace begins.

    >>> data = np.zeros((50_000, 32, 32, 3), np.uint8)
    >>> may_be_store(data), may_be_store(data[7])
    (True, False)
    >>> is_entry_of(data[7], data), is_view_of(data[7], data)
    (True, True)
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from vistx.records.layout import MAX_CHANNELS, shape_of

# Up to this many values, a copy for each item takes about a millisecond.
_MAX_COPIED_VALUES = 1_000_000
# A single image may be larger, so that the crop of an ordinary photo is seen as a step.
_MAX_COPIED_PIXELS = 4_000_000
# No image has this many objects, so a longer list belongs to the whole dataset.
_MAX_COPIED_ENTRIES = 10_000
# If an item uses this share of an array or more, a copy of the whole array is in proportion.
_MIN_SHARE_OF_WHOLE = 1 / 8


def may_be_store(value: object) -> bool:
    """Return whether a value is an array that is too large to copy for each item."""
    if not isinstance(value, np.ndarray | torch.Tensor):
        return False
    sides = _without_channels(value.shape)
    is_stack_of_images = len(sides) > 2
    if is_stack_of_images:
        return math.prod(sides) > _MAX_COPIED_VALUES
    return math.prod(sides) > _MAX_COPIED_PIXELS


def is_entry_of(value: object, array: object) -> bool:
    """Return whether `value` has the shape of `array[i]`, or is such an entry reshaped."""
    entry_count, *entry_shape = shape_of(array)
    if entry_count <= MAX_CHANNELS:  # `array[i]` is then a channel of an image
        return False
    shape = shape_of(value)
    has_same_sides = _without_channels(shape) == _without_channels(entry_shape)
    return has_same_sides or math.prod(shape) == math.prod(entry_shape)


def _without_channels(shape: Sequence[int]) -> list[int]:
    """Leave channels out, so that images and their masks are judged alike."""
    return [side for side in shape if side > MAX_CHANNELS]


def is_part_of(value: object, store: object) -> bool:
    """Return whether `value` is as small as one entry of a store, or as a patch of it."""
    part_shape = shape_of(value)
    store_shape = shape_of(store)
    share = math.prod(part_shape) / math.prod(store_shape)
    has_fewer_axes = len(part_shape) < len(store_shape)
    return share < _MIN_SHARE_OF_WHOLE or (has_fewer_axes and share < 1)


def is_view_of(value: object, store: object) -> bool:
    """Return whether two arrays or tensors lie in the same memory, without reading it."""
    start, end = _memory_range(value)
    store_start, store_end = _memory_range(store)
    return start < store_end and store_start < end


def _memory_range(value: object) -> tuple[int, int]:
    """Return the (start, end) addresses of an array's memory, or of what it is a view of."""
    if isinstance(value, torch.Tensor):
        storage = value.untyped_storage()
        return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    if not isinstance(value, np.ndarray):
        return 0, 0
    if isinstance(value.base, np.ndarray | torch.Tensor):
        return _memory_range(value.base)
    return value.ctypes.data, value.ctypes.data + value.nbytes


def is_bulky(value: object) -> bool:
    """Return whether an argument of a call is too large to belong to one item."""
    return _count_values(value) > _MAX_COPIED_VALUES


def _count_values(value: object) -> float:
    """Estimate how many numbers a structure holds, from the first entry of each container."""
    if isinstance(value, np.ndarray | torch.Tensor):
        return math.prod(value.shape)
    if not isinstance(value, list | tuple | Mapping) or not value:
        return 1
    if len(value) > _MAX_COPIED_ENTRIES:
        return math.inf
    entries = value.values() if isinstance(value, Mapping) else value
    first_entry = next(iter(entries))
    return len(value) * _count_values(first_entry)
