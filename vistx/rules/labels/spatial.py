"""Find what in an item refers to places in its image: coordinates, maps and further images.

`data.outputs` recognises only what is sure enough to be drawn. This module takes all that may be
spatial, since an edit that leaves such a target behind spoils a training run without any error.
"""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import PIL.Image

from vistx.data.outputs import names
from vistx.data.outputs.arrays import are_whole_numbers, as_numbers
from vistx.data.outputs.sample import split_item
from vistx.data.outputs.targets import SPATIAL
from vistx.transforms._sizes import Size

# The widest table of coordinates holds a rotated box's four corners and its class.
_WIDEST_ROW = 9
# The largest usual set of points is 106 facial landmarks. An embedding is longer.
_LONGEST_VECTOR = 212
# Whole numbers that all stay this small are categories, and not pixels.
_LARGEST_CATEGORY = 9
# Coordinates that reach further are in pixels, and not shares of a side.
_LARGEST_SHARE = 1.5
# A grid lies over the image if their aspect ratios differ by less than this share.
_SAME_ASPECT = 0.1
# An array with a side this short is more likely a table than a grid, whatever its aspect ratio.
_LONGEST_TABLE_SIDE = 4
_BOX_AND_CLASS_LENGTH = 5


class SpatialTarget(NamedTuple):
    """A fingerprint of a target, which tells whether an edit has changed it.

    Attributes:
        checksum: A checksum of its shape and its values.
        is_in_pixels: Whether it holds coordinates in pixels. These stay right when the canvas grows
            to the right or downwards.
    """

    checksum: int
    is_in_pixels: bool


def spatial_targets(item: object, input_size: Size, size: Size) -> dict[str, SpatialTarget | None]:
    """Return an item's targets by name, with None for those that need not move with the image.

    Args:
        item: What a dataset returned.
        input_size: The height and width of its image as it was read.
        size: The height and width of the image that it returned.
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
    """Yield the dotted name, the value and an array for each group of numbers in a structure."""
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
    """Return whether a value is a picture or a grid over the image, at any resolution."""
    if isinstance(value, PIL.Image.Image):
        return True
    for height, width in pairwise(array.shape):
        if array.ndim > 2 and min(height, width) > _WIDEST_ROW:
            return True
        for image_height, image_width in (input_size, size):
            stretch = (height / width) / (image_height / image_width)
            if min(height, width) > _LONGEST_TABLE_SIDE and abs(stretch - 1) < _SAME_ASPECT:
                return True
    return False


def _are_coordinates(name: str, array: np.ndarray, input_size: Size, size: Size) -> bool:
    """Return whether an array may hold coordinates, by its name or else by shape and values."""
    key = name.rpartition(".")[2]
    is_table = array.ndim > 1 and 2 <= array.shape[-1] <= _WIDEST_ROW
    are_class_ids = "label" in key and not is_table and are_whole_numbers(array)
    if are_class_ids or names.NOT_COORDINATES.search(key):
        return False
    if names.MAYBE_COORDINATES.search(key):
        return True
    if are_whole_numbers(array) and np.abs(array).max() <= _LARGEST_CATEGORY:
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
    if len(values) == _BOX_AND_CLASS_LENGTH:
        return are_whole_numbers(values[:1]) or are_whole_numbers(values[4:])
    has_visibility = len(values) > 3 and len(values) % 3 == 0 and set(values[2::3]) <= {0, 1, 2}
    return len(values) % 2 == 0 or has_visibility
