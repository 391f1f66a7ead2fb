"""Tell what each field of a sample is: an image, a label mask, or something of each object.

A role follows from types, keys and shapes and never from values, so that a field keeps its role
from batch to batch.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

from vistx.batching.collating.fields import Column
from vistx.data.outputs.names import IMAGE_KEYS, LABEL_KEYS, MASKS, NOT_MASKS
from vistx.data.outputs.targets import is_coordinates
from vistx.errors import VistxError
from vistx.records.layout import shape_of

_TYPED_IMAGES = (tv_tensors.Image, tv_tensors.Video)
# Unlike "target" and "gt", these words name no picture.
_LABEL_MASK_KEYS = re.compile("mask|seg|label|annot", re.IGNORECASE)
_INSTANCE_KEYS = re.compile("masks$|mask_labels|instance")
_PLANE_MODES = ("1", "P", "L", "I", "I;16")
_PICTURE_CHANNELS = ((1,), (3,), (4,))
# The last side of a table of keypoints holds x, y and perhaps a visibility.
_KEYPOINT_COLUMNS = 3


def main_key(columns: Mapping[Any, Column], *, is_tuple: bool) -> Any:
    """Return the key of the image: a tuple's first field, or the likeliest by name and type."""
    keys = [key for key, column in columns.items() if _may_be_images(column[0])]
    if not keys:
        found = ", ".join(type(column[0]).__name__ for column in columns.values())
        raise VistxError(
            f"a sample must hold a PIL image or a (C, H, W) tensor, got {found or 'nothing'}"
        )
    if is_tuple and keys[0] == next(iter(columns)):
        return keys[0]
    return min(keys, key=lambda key: _doubts(str(key), columns[key][0]))


def _may_be_images(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and all(map(_may_be_images, value))
    return isinstance(value, PIL.Image.Image) or getattr(value, "ndim", 0) > 1


def _doubts(name: str, value: Any) -> tuple[bool, ...]:
    """Return the reasons why a field may not be the image, the weightiest first."""
    return (
        is_coordinates(name, value) or isinstance(value, tv_tensors.Mask),
        name not in IMAGE_KEYS,
        bool(LABEL_KEYS.search(name)),
        getattr(value, "ndim", 3) < 3 or getattr(value, "mode", "") in _PLANE_MODES,
        isinstance(value, np.ndarray),
    )


class Roles:
    """Tell the roles of the other fields by comparing them with the main image."""

    def __init__(self, columns: Mapping[Any, Column], images: Column, *, is_tuple: bool) -> None:
        self._image = images[0]
        self._sizes = [size_of(image) for image in images]
        self._is_tuple = is_tuple
        self._objects = self._find_objects(columns)

    def is_listed(self, name: str, column: Column) -> bool:
        """Return whether a field belongs to objects, even if the images happen to have as many."""
        if self._are_instance_masks(name, column):
            return True
        if self._objects is None:
            return False
        is_per_object = _is_per_object(column, self._objects)
        if self._is_tuple:
            return is_per_object and not isinstance(column[0], _TYPED_IMAGES)
        if self.is_image(name, column) and not MASKS.search(name):
            return False
        # With one object in each image, a (1, H, W) label mask has a row for each object too.
        has_one_object = all(len(objects) == 1 for objects in self._objects)
        return getattr(column[0], "ndim", None) == 1 or (is_per_object and not has_one_object)

    def is_image(self, name: str, column: Column) -> bool:
        """Return whether a field holds a further image, or several views."""
        first = column[0]
        if isinstance(first, tuple | list):
            return not self._is_tuple and self._are_views(name, column)
        if format_of(first) is None or len(set(map(format_of, column))) > 1:
            return False
        if isinstance(first, _TYPED_IMAGES) or self.is_grey_pair(name, column):
            return True
        if isinstance(first, PIL.Image.Image):
            return self._is_pil_picture(name, first)
        return type(first) is Tensor and self._are_tensor_pictures(name, column)

    def is_grey_pair(self, name: str, column: Column) -> bool:
        """Return whether a field that could be a label mask is stored just as its grey image is."""
        first = column[0]
        if is_declared_mask(name, first) or NOT_MASKS.search(name):
            return False
        if isinstance(first, PIL.Image.Image):
            may_be_target = self._is_tuple or bool(LABEL_KEYS.search(name))
            return may_be_target and first.mode in _PLANE_MODES and self._has_image_mode(first)
        is_alike = type(first) is type(self._image) and format_of(first) == format_of(self._image)
        return is_alike and may_be_label_mask(first) and self._has_image_sizes(column)

    def _are_views(self, name: str, column: Column) -> bool:
        count = len(column[0])
        if not all(isinstance(views, tuple | list) and len(views) == count for views in column):
            return False
        return count > 0 and all(self.is_image(name, view) for view in zip(*column, strict=True))

    def _is_pil_picture(self, name: str, image: PIL.Image.Image) -> bool:
        if MASKS.search(name):
            return False
        if image.mode not in _PLANE_MODES:
            return True
        if self._is_tuple:
            return False
        if image.mode == "I;16":  # mostly a depth map
            return True
        is_alike = self._has_image_mode(image) or (image.mode == "L" and is_plane(self._image))
        return is_alike and not (LABEL_KEYS.search(name) or is_declared_mask(name, image))

    def _has_image_mode(self, image: PIL.Image.Image) -> bool:
        return isinstance(self._image, PIL.Image.Image) and image.mode == self._image.mode

    def _are_tensor_pictures(self, name: str, column: Column) -> bool:
        first = column[0]
        has_image_sizes = self._has_image_sizes(column)
        if has_image_sizes and first.is_floating_point():
            return True
        channels = first.shape[:-2]
        if first.ndim < 3 or channels not in (*_PICTURE_CHANNELS, shape_of(self._image)[:-2]):
            return False
        is_narrow = max(value.shape[-1] for value in column) <= _KEYPOINT_COLUMNS
        if not has_image_sizes and (is_narrow or is_coordinates(name, first)):
            return False
        is_label_mask = MASKS.search(name) or (channels == (1,) and has_image_sizes)
        return first.is_floating_point() or (first.dtype == torch.uint8 and not is_label_mask)

    def _has_image_sizes(self, column: Column) -> bool:
        return [size_of(value) for value in column] == self._sizes

    def _are_instance_masks(self, name: str, column: Column) -> bool:
        """Return whether each sample has a stack of masks, (K, H, W)."""
        if not all(getattr(value, "ndim", None) == 3 for value in column):
            return False
        if _INSTANCE_KEYS.search(name):
            return True
        is_clip = len(shape_of(self._image)) > 3  # whose label mask has a plane for each frame
        has_one_plane = all(len(value) == 1 for value in column)
        if is_clip or has_one_plane:
            return False
        if isinstance(column[0], tv_tensors.Mask):
            # Floats are a plane for each class, as a Dice or binary loss takes them.
            return not column[0].is_floating_point()
        return self._has_image_sizes(column) and not self.is_image(name, column)

    def _find_objects(self, columns: Mapping[Any, Column]) -> Column | None:
        """Return a field that has one row for each object: boxes, or else instance masks."""
        for key, column in columns.items():
            if _are_boxes(str(key), column, self._sizes[0]):
                return column
        for key, column in columns.items():
            if self._are_instance_masks(str(key), column):
                return column
        for column in columns.values():
            # One plane is an instance mask only if a vector, such as of classes, is as long.
            if self._is_tuple and isinstance(column[0], tv_tensors.Mask) and column[0].ndim == 3:
                vectors = (x for x in columns.values() if getattr(x[0], "ndim", None) == 1)
                if any(_is_per_object(vector, column) for vector in vectors):
                    return column
        return None


def is_declared_mask(name: str, value: object) -> bool:
    """Return whether its type or its key says that a field is a mask."""
    return isinstance(value, tv_tensors.Mask) or bool(_LABEL_MASK_KEYS.search(name))


def may_be_label_mask(value: Any) -> bool:
    if isinstance(value, tv_tensors.Mask | PIL.Image.Image):
        return True
    # Without a type to go by, it is one plane of whole numbers.
    if type(value) not in (Tensor, np.ndarray) or value.ndim < 2:
        return False
    return is_plane(value) and re.search("int|bool", str(value.dtype)) is not None


def is_plane(value: object) -> bool:
    return shape_of(value)[:-2] in ((), (1,))


def size_of(value: object) -> tuple[int, ...]:
    return shape_of(value)[-2:]


def format_of(image: object) -> tuple[tuple[int, ...], torch.dtype] | None:
    """Return the channels and the dtype, which the images of one batch have in common."""
    if isinstance(image, PIL.Image.Image):
        image = F.pil_to_tensor(image.crop((0, 0, 1, 1)))
    if not isinstance(image, Tensor) or image.ndim < 2:
        return None
    return tuple(image.shape[:-2]), image.dtype


def _are_boxes(name: str, column: Column, image_size: tuple[int, ...]) -> bool:
    if not all(isinstance(value, list) or getattr(value, "ndim", 0) for value in column):
        return False
    shape = shape_of(column[0])
    is_table = shape[1:] == (4,) and shape != image_size
    return is_table or name.endswith("boxes") or isinstance(column[0], tv_tensors.BoundingBoxes)


def _is_per_object(column: Column, objects: Column) -> bool:
    for value, own in zip(column, objects, strict=True):
        if getattr(value, "ndim", None) not in (1, 3) or len(value) != len(own):
            return False
    return True
