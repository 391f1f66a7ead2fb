"""Detect what each field of a sample is: an image, a label mask, or data per object.

A *field* is one element of a sample's tuple or dict, and a `Column` lists its values in all samples
of a batch. A *picture* has brightness values, and a *label mask* has class ids. *Views* are a tuple
of images in one field, such as two crops.

One field is the *main image*, and the others are judged by comparing them with it:

    "image"    (3, 480, 640) float32    the main image
    "depth"    (1, 480, 640) float32    a further image: floats of the main image's size
    "mask"     (480, 640) int64         a label mask: one plane of whole numbers
    "boxes"    (5, 4) float32           the objects, one in each row
    "labels"   (5,) int64               data per object: a vector beside the boxes

A role follows from types, keys and shapes and never from values, so that a field usually keeps its
role from batch to batch. The exception is a (1, H, W) mask under a key that says nothing, which may
be a label mask or the instance mask of one object. In a plain tuple the keys are only positions.
"""

import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

from vistx.batching.collating.fields import Column
from vistx.data.outputs.names import IMAGE_KEYS, LABEL_KEYS, MASKS, NOT_CLASS_IDS
from vistx.data.outputs.targets import is_coordinates
from vistx.errors import VistxError
from vistx.records.layout import shape_of

TYPED_IMAGES = (tv_tensors.Image, tv_tensors.Video)
# Three patterns of keys speak for a label mask, from the surest to the least sure:
#   MASKS            "mask" and "seg" outweigh even the channels of an RGB picture.
#   LABEL_MASK_KEYS  These, "label" and "annot" decide for a single plane.
#   LABEL_KEYS       "target", "gt" and the like mark a target, which may be a clean picture too.
# NOT_CLASS_IDS speaks against one, as "depth" and "pixel_mask" do.
LABEL_MASK_KEYS = re.compile("mask|seg|label|annot", re.IGNORECASE)
# Keys of a stack with one mask for each object, such as torchvision's "masks".
INSTANCE_MASK_KEYS = re.compile("masks$|mask_labels|instance")
# This matches the names of the integer and bool dtypes of both torch and NumPy.
WHOLE_NUMBER_DTYPES = re.compile("int|bool")
# These PIL modes have one whole number for each pixel, so a label mask may have any of them.
PLANE_MODES = ("1", "P", "L", "I", "I;16")
# The axes before (H, W) in a grey, an RGB and an RGBA picture.
PICTURE_CHANNELS = ((1,), (3,), (4,))
# The last axis of a table of keypoints holds x, y and perhaps a visibility.
MAX_KEYPOINT_COLUMNS = 3
BOX_COLUMNS = 4


class ChannelsAndDtype(NamedTuple):
    """What all images of one batch have in common.

    Attributes:
        channels: The lengths of the axes before (H, W).
        dtype: The type of the values.
    """

    channels: tuple[int, ...]
    dtype: torch.dtype


def find_main_image_key(columns: Mapping[Hashable, Column], *, is_tuple: bool) -> Hashable:
    """Return the key of the main image: a tuple's first field, or the likeliest by key and type."""
    candidates = [key for key, column in columns.items() if _may_be_image_or_views(column[0])]
    if not candidates:
        found = ", ".join(type(column[0]).__name__ for column in columns.values())
        raise VistxError(
            f"a sample must hold a PIL image or a (C, H, W) tensor, got {found or 'nothing'}"
        )
    first_key = next(iter(columns))
    if is_tuple and candidates[0] == first_key:
        return first_key
    return min(candidates, key=lambda key: _reasons_against_main_image(str(key), columns[key][0]))


def _may_be_image_or_views(value: object) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and all(map(_may_be_image_or_views, value))
    return isinstance(value, PIL.Image.Image) or getattr(value, "ndim", 0) > 1


def _reasons_against_main_image(name: str, value: object) -> tuple[bool, ...]:
    """Return a sort key by which the likeliest main image comes first. Strong reasons go first."""
    is_target = is_coordinates(name, value) or isinstance(value, tv_tensors.Mask)
    lacks_image_key = name not in IMAGE_KEYS
    has_label_key = bool(LABEL_KEYS.search(name))
    lacks_channels = getattr(value, "ndim", 3) < 3 or getattr(value, "mode", "") in PLANE_MODES
    is_numpy = isinstance(value, np.ndarray)
    return is_target, lacks_image_key, has_label_key, lacks_channels, is_numpy


class FieldClassifier:
    """A classifier of a batch's fields, which compares them with the main image.

    Its methods take a field's `name`, which is its key as a string, and its `column` of values.

    Args:
        columns: All fields except the main image.
        main_images: The main image of each sample.
        is_tuple: Whether the samples are tuples or lists, and not dicts or dataclasses.
    """

    def __init__(
        self, columns: Mapping[Hashable, Column], main_images: Column, *, is_tuple: bool
    ) -> None:
        self._main_image = main_images[0]
        self._main_sizes = [size_of(image) for image in main_images]
        self._is_tuple = is_tuple
        self._objects = self._find_objects(columns)

    def is_per_object(self, name: str, column: Column) -> bool:
        """Return whether a field belongs to objects, so that its length may vary between samples.

        Such a field stays a list, even in a batch whose images have equally many objects.
        """
        if self._are_instance_masks(name, column):
            return True
        if self._objects is None:
            return False
        has_row_per_object = _has_row_per_object(column, self._objects)
        if self._is_tuple:  # with no keys to go by, the lengths decide
            return has_row_per_object and not isinstance(column[0], TYPED_IMAGES)

        if self.is_image(name, column) and not MASKS.search(name):
            return False
        # Any vector beside the objects is listed, whatever its length: "labels", but also "size".
        if _ndim(column[0]) == 1:
            return True
        # With one object in each image, a (1, H, W) label mask has a row for each object too.
        has_single_objects = all(len(objects) == 1 for objects in self._objects)
        return has_row_per_object and not has_single_objects

    def is_image(self, name: str, column: Column) -> bool:
        """Return whether a field holds a further image, or several views."""
        first = column[0]
        if isinstance(first, tuple | list):
            return not self._is_tuple and self._are_views(name, column)
        if channels_and_dtype(first) is None or len(set(map(channels_and_dtype, column))) > 1:
            return False  # these values could not be stacked
        if isinstance(first, TYPED_IMAGES) or self.is_stored_like_grey_image(name, column):
            return True
        if isinstance(first, PIL.Image.Image):
            return self._is_pil_picture(name, first)
        return type(first) is Tensor and self._are_tensor_pictures(name, column)

    def is_stored_like_grey_image(self, name: str, column: Column) -> bool:
        """Return whether a field could be a label mask, but is stored just as the main image is.

        In a pair of grey PIL images, for example, the second may be a label mask or a clean copy of
        the first. Types and shapes cannot distinguish the two. `is_image` counts it as an image.
        """
        first = column[0]
        if is_declared_mask(name, first) or NOT_CLASS_IDS.search(name):
            return False
        if isinstance(first, PIL.Image.Image):
            may_be_target = self._is_tuple or bool(LABEL_KEYS.search(name))
            return may_be_target and first.mode in PLANE_MODES and self._has_main_mode(first)
        if type(first) is not type(self._main_image):
            return False
        if channels_and_dtype(first) != channels_and_dtype(self._main_image):
            return False
        return may_be_label_mask(first) and self._have_main_sizes(column)

    def _are_views(self, name: str, column: Column) -> bool:
        """Return whether each sample holds equally many images in a tuple or a list."""
        num_views = len(column[0])
        if num_views == 0:
            return False
        for views in column:
            if not isinstance(views, tuple | list) or len(views) != num_views:
                return False
        view_columns = zip(*column, strict=True)
        return all(self.is_image(name, view_column) for view_column in view_columns)

    def _is_pil_picture(self, name: str, image: PIL.Image.Image) -> bool:
        """Return whether a PIL image is a picture, and not a label mask.

        `is_image` has already accepted a plane that `is_stored_like_grey_image`.
        """
        if MASKS.search(name):
            return False
        if image.mode not in PLANE_MODES:  # such as RGB
            return True
        if self._is_tuple:  # a plane unlike the main image, as in (RGB photo, "L" mask)
            return False
        if image.mode == "I;16":  # usually a depth map
            return True
        if LABEL_KEYS.search(name) or is_declared_mask(name, image):
            return False
        # Under a key such as "right", it is a picture if it is like the main image.
        are_both_grey = image.mode == "L" and is_single_plane(self._main_image)
        return self._has_main_mode(image) or are_both_grey

    def _are_tensor_pictures(self, name: str, column: Column) -> bool:
        """Return whether plain tensors are pictures or float maps, and not masks or tables."""
        first = column[0]
        have_main_sizes = self._have_main_sizes(column)
        if have_main_sizes and first.is_floating_point():
            return True

        channels = first.shape[:-2]
        main_channels = shape_of(self._main_image)[:-2]
        has_picture_channels = channels in PICTURE_CHANNELS or channels == main_channels
        if first.ndim < 3 or not has_picture_channels:
            return False

        # The keypoints of three objects, (3, K, 2), have the axes of an RGB picture too.
        is_narrow = max(value.shape[-1] for value in column) <= MAX_KEYPOINT_COLUMNS
        if not have_main_sizes and (is_narrow or is_coordinates(name, first)):
            return False

        if first.is_floating_point():
            return True
        is_label_mask = MASKS.search(name) or (channels == (1,) and have_main_sizes)
        return first.dtype == torch.uint8 and not is_label_mask

    def _has_main_mode(self, image: PIL.Image.Image) -> bool:
        return isinstance(self._main_image, PIL.Image.Image) and image.mode == self._main_image.mode

    def _have_main_sizes(self, column: Column) -> bool:
        return [size_of(value) for value in column] == self._main_sizes

    def _are_instance_masks(self, name: str, column: Column) -> bool:
        """Return whether each sample has a stack of masks, (K, H, W), with one for each object."""
        if not all(_ndim(value) == 3 for value in column):
            return False
        if INSTANCE_MASK_KEYS.search(name):
            return True
        # A clip's label mask is a stack too, with a plane for each frame.
        is_clip = len(shape_of(self._main_image)) > 3
        are_single_planes = all(len(value) == 1 for value in column)
        if is_clip or are_single_planes:
            return False
        if isinstance(column[0], tv_tensors.Mask):
            # A float Mask has a plane for each class, as a Dice or binary loss takes it.
            return not column[0].is_floating_point()
        return self._have_main_sizes(column) and not self.is_image(name, column)

    def _find_objects(self, columns: Mapping[Hashable, Column]) -> Column | None:
        """Return a field that has one row for each object: boxes, or else instance masks."""
        for key, column in columns.items():
            if _are_boxes(str(key), column, self._main_sizes[0]):
                return column
        for key, column in columns.items():
            if self._are_instance_masks(str(key), column):
                return column
        if self._is_tuple:
            return _find_masks_beside_vector(columns)
        return None


def is_declared_mask(name: str, value: object) -> bool:
    """Return whether a field's type or its key says that it is a mask."""
    return isinstance(value, tv_tensors.Mask) or bool(LABEL_MASK_KEYS.search(name))


def may_be_label_mask(value: object) -> bool:
    """Return whether a value is a Mask, a PIL image, or a plain array with a plane of integers."""
    if isinstance(value, tv_tensors.Mask | PIL.Image.Image):
        return True
    # A subclass, such as BoundingBoxes, declares a different role.
    if not isinstance(value, Tensor | np.ndarray) or type(value) not in (Tensor, np.ndarray):
        return False
    if value.ndim < 2 or not is_single_plane(value):
        return False
    return WHOLE_NUMBER_DTYPES.search(str(value.dtype)) is not None


def is_single_plane(image: object) -> bool:
    """Return whether an image's shape is (H, W) or (1, H, W)."""
    return shape_of(image)[:-2] in ((), (1,))


def size_of(image: object) -> tuple[int, ...]:
    """Return the (height, width) of a PIL image, or the last two axes of an array."""
    return shape_of(image)[-2:]


def channels_and_dtype(image: object) -> ChannelsAndDtype | None:
    """Return what a PIL image or a tensor must share with others to be stacked, or else None."""
    if isinstance(image, PIL.Image.Image):
        image = F.pil_to_tensor(image.crop((0, 0, 1, 1)))  # one pixel shows both
    if not isinstance(image, Tensor) or image.ndim < 2:
        return None
    return ChannelsAndDtype(tuple(image.shape[:-2]), image.dtype)


def _ndim(value: object) -> int | None:
    """Return the number of axes of an array, or None for any other value."""
    return getattr(value, "ndim", None)


def _are_boxes(name: str, column: Column, image_size: tuple[int, ...]) -> bool:
    """Return whether a field's shape, key or type says that it holds boxes."""
    if not all(isinstance(value, list) or _ndim(value) for value in column):
        return False
    shape = shape_of(column[0])
    # The label mask of an image that is four pixels wide is (K, 4) too.
    is_table = shape[1:] == (BOX_COLUMNS,) and shape != image_size
    return is_table or name.endswith("boxes") or isinstance(column[0], tv_tensors.BoundingBoxes)


def _find_masks_beside_vector(columns: Mapping[Hashable, Column]) -> Column | None:
    """Return a field of (K, H, W) Masks beside which there is a (K,) vector, such as of classes.

    Only such a vector distinguishes the instance mask of a single object from a label mask.
    """
    vectors = [column for column in columns.values() if _ndim(column[0]) == 1]
    for column in columns.values():
        is_stack = isinstance(column[0], tv_tensors.Mask) and column[0].ndim == 3
        if is_stack and any(_has_row_per_object(vector, column) for vector in vectors):
            return column
    return None


def _has_row_per_object(column: Column, objects: Column) -> bool:
    """Return whether each value is (K,) or (K, H, W), where its sample has K objects."""
    for value, sample_objects in zip(column, objects, strict=True):
        if _ndim(value) not in (1, 3) or len(value) != len(sample_objects):
            return False
    return True
