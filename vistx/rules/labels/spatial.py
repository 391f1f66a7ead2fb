"""Find what in an item refers to places in its image: coordinates, maps and further images.

`data.targets` recognises only what is sure enough to be drawn. This takes all that may be spatial,
since an edit that leaves one of them behind spoils a training run without any error.
"""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import PIL.Image

from vistx.data.outputs import names
from vistx.data.outputs.sample import split_item
from vistx.data.outputs.targets import SPATIAL, as_numbers, is_whole
from vistx.transforms._sizes import Size

_WIDEST_ROW = 9  # a rotated box's four corners and its class
_LONGEST_VECTOR = 212  # 106 facial landmarks, the largest usual set; an embedding is longer
_LARGEST_CATEGORY = 9  # whole numbers that all stay this small are categories, and no pixels
_LARGEST_SHARE = 1.5  # coordinates that reach further are in pixels, and no shares of a side
_SAME_ASPECT = 0.1


class SpatialTarget(NamedTuple):
    """Enough of a target to tell whether an edit has changed it."""

    checksum: int
    is_in_pixels: bool  # whether it stays right when the canvas grows to the right or downwards


def spatial_targets(item: object, input_size: Size, size: Size) -> dict[str, SpatialTarget | None]:
    """Return an item's targets by name, with None for those that need not move with the image.

    Args:
        item: What a dataset returned.
        input_size: The height and width of its image as it was read.
        size: Those of the image that it returned.
    """
    targets = split_item(item)[1]
    if isinstance(item, tuple):  # as in `return image, x, y`
        targets["floats"] = [part for part in item if isinstance(part, float)]
    found: dict[str, SpatialTarget | None] = {}
    for name, value, array in _arrays(targets, ""):
        if _is_map(value, array, input_size, size):
            is_in_pixels = False
            if array.min() == array.max():
                continue  # it looks the same wherever it is moved
        elif isinstance(value, SPATIAL) or _are_coordinates(name, array, input_size, size):
            is_in_pixels = bool(array.max() > _LARGEST_SHARE)
        else:
            found[name] = None
            continue
        checksum = zlib.crc32(array.tobytes(), hash(array.shape))
        found[name] = SpatialTarget(checksum, is_in_pixels)
    return found


def _arrays(value: object, name: str) -> Iterator[tuple[str, object, np.ndarray]]:
    """Yield each group of numbers in a structure: its dotted name, itself, and it as an array."""
    if is_dataclass(value) and hasattr(value, "__dict__"):
        value = vars(value)
    if isinstance(value, str) and value.isdecimal():  # as VOCDetection gives its boxes
        value = float(value)
    array = as_numbers([value] if isinstance(value, int | float) else value)
    if array is not None:
        if array.size:
            yield name, value, array
    elif isinstance(value, Mapping):
        for key, part in value.items():
            yield from _arrays(part, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _arrays(part, name)


def _is_map(value: object, array: np.ndarray, input_size: Size, size: Size) -> bool:
    """Return whether it is a picture or a grid over the image, at any resolution."""
    if isinstance(value, PIL.Image.Image):
        return True
    for height, width in pairwise(array.shape):
        if array.ndim > 2 and min(height, width) > _WIDEST_ROW:
            return True
        for image_height, image_width in (input_size, size):
            stretch = (height / width) / (image_height / image_width)
            if min(height, width) > 4 and abs(stretch - 1) < _SAME_ASPECT:
                return True
    return False


def _are_coordinates(name: str, array: np.ndarray, input_size: Size, size: Size) -> bool:
    """Go by the name where it tells, and else by the shape and the values."""
    key = name.rpartition(".")[2]
    is_table = array.ndim > 1 and 2 <= array.shape[-1] <= _WIDEST_ROW
    are_class_ids = "label" in key and not is_table and is_whole(array)
    if are_class_ids or names.NOT_COORDINATES.search(key):
        return False
    if names.MAYBE_COORDINATES.search(key):
        return True
    if is_whole(array) and np.abs(array).max() <= _LARGEST_CATEGORY:
        return False
    if array.min() >= 0 and np.allclose(array.sum(-1), 1):  # a soft label
        return False
    if is_table:
        return True
    values = array.ravel()
    if tuple(values) in (input_size, input_size[::-1], size, size[::-1]):
        return False
    is_on_the_image = values.min() >= -1 and values.max() <= max(*input_size, *size)
    return bool(is_on_the_image) and _has_length_of_points(values)


def _has_length_of_points(values: np.ndarray) -> bool:
    """Return whether a vector may be x and y in turn, a box and its class, or COCO's keypoints."""
    if len(values) > _LONGEST_VECTOR:
        return False
    if len(values) == 5:
        return is_whole(values[:1]) or is_whole(values[4:])
    has_visibility = len(values) > 3 and len(values) % 3 == 0 and set(values[2::3]) <= {0, 1, 2}
    return len(values) % 2 == 0 or has_visibility
