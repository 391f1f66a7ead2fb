"""Take one item out of a batch again, guessing the batch's layout from types and lengths.

The guess covers stacked arrays, lists with a value for each item, PaddedBatch and YOLO's table of
boxes, inside tuples, lists and dicts. Any other object gives None.
"""

from collections.abc import Mapping

import numpy as np
import torch

from vistx.batching.padded import PaddedBatch
from vistx.data.outputs.arrays import as_numbers
from vistx.data.outputs.box_tables import is_table_of_a_batch
from vistx.records.layout import shape_of


def extract_item(batch: object, index: int, batch_size: int) -> object:
    """Return one item of a batch, with the structure of the batch.

    Item 1 of `(images, {"label": tensor([3, 7]), "epoch": 5})` is
    `(images[1], {"label": tensor(7), "epoch": None})`. A value that belongs to the batch as a whole
    becomes None. An image of a PaddedBatch keeps its padding.

    Args:
        batch: What a collate function returned.
        index: The position of the item in the batch.
        batch_size: The number of items in the batch.
    """
    # At the top, a tuple or a list has fields, as in (images, labels). Further in, it usually has
    # one value for each item.
    if isinstance(batch, tuple | list):
        return tuple(_item_of_field(field, index, batch_size) for field in batch)
    return _item_of_field(batch, index, batch_size)


def _item_of_field(field: object, index: int, batch_size: int) -> object:
    """Return one item's part of a collated field, or None if the field has no part for it."""
    if isinstance(field, PaddedBatch):
        return field.data[index]
    if isinstance(field, Mapping):
        return {key: _item_of_field(value, index, batch_size) for key, value in field.items()}

    if isinstance(field, tuple | list):
        # Augmented views, such as two crops of each image, are several batches of the same items.
        are_views = field and all(_is_batch_of_images(view, batch_size) for view in field)
        if are_views:
            return [_item_of_field(view, index, batch_size) for view in field]
        # A list with as many entries as the batch has items is taken to have one for each. That is
        # wrong for default_collate's [heights, widths] in a batch of two.
        return field[index] if len(field) == batch_size else None

    if not isinstance(field, torch.Tensor | np.ndarray) or field.ndim == 0:
        return None
    if _is_joined_box_table(field, batch_size):
        image_numbers = field[:, 0]
        return field[image_numbers == index]
    return field[index] if len(field) == batch_size else None


def _is_batch_of_images(value: object, batch_size: int) -> bool:
    """Return whether a value is a PaddedBatch, or has the shape (N, ..., C, H, W)."""
    if isinstance(value, PaddedBatch):
        return True
    shape = shape_of(value)
    return len(shape) > 3 and shape[0] == batch_size


def _is_joined_box_table(array: torch.Tensor | np.ndarray, batch_size: int) -> bool:
    """Return whether an array has YOLO's (image, class, box) rows for the whole batch."""
    if array.ndim != 2:
        return False
    table = as_numbers(array)  # a NumPy array, or None for a sparse tensor and the like
    return table is not None and is_table_of_a_batch(table, batch_size)
