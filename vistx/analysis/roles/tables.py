"""Decide the role of a value that is no picture: boxes, keypoints, a class, or something else."""

import numpy as np
import torch
from torchvision.tv_tensors import BoundingBoxes, KeyPoints, Mask

from vistx.analysis.roles.verdict import CLASS, LABEL_MASK, OTHER, RoleVerdict, guessed_other
from vistx.data.outputs import box_tables, names
from vistx.data.outputs.arrays import are_keypoints, are_whole_numbers, as_numbers, as_table
from vistx.data.outputs.fields import MAX_LIST_LENGTH, are_coco_annotations
from vistx.records.item import Certainty, Role
from vistx.records.schema import BOX_FORMATS, TableLayout
from vistx.transforms._sizes import Size

_MAYBE_BOXES = guessed_other("may be boxes, but was not understood")
_MAYBE_KEYPOINTS = guessed_other("may be keypoints")
# Probabilities may miss a sum of 1 by this much.
_ROUNDING = 1e-3
# Two smaller numbers are more likely classes than a height and a width.
_MIN_SIDE = 100
# A longer list is not converted to an array just to see what it is.
_MAX_ROWS = 10_000


def table_verdict(key: str, value: object, size: Size) -> RoleVerdict:
    """Return the role of a value that is no picture.

    Args:
        key: The value's key in the item, which is "" in a tuple.
        value: The value to judge.
        size: The height and the width of the main image.
    """
    if isinstance(value, int | np.integer):
        return CLASS if _may_name_class(key) else OTHER
    if isinstance(value, BoundingBoxes):
        return RoleVerdict(Role.BOXES, remark=value.format.name.lower())
    if isinstance(value, KeyPoints):
        return RoleVerdict(Role.KEYPOINTS)
    if isinstance(value, Mask):
        return LABEL_MASK
    if are_coco_annotations(value):
        has_boxes = "bbox" in value[0]  # type: ignore[index]
        if has_boxes:
            return RoleVerdict(Role.BOXES, remark="COCO records")
        return OTHER
    is_long = isinstance(value, list | tuple) and len(value) > _MAX_ROWS
    array = None if is_long else as_numbers(value)
    if array is None:
        if names.is_boxes_key(key) and isinstance(value, list | tuple):
            return _MAYBE_BOXES
        return CLASS if names.CLASSES.search(key) else OTHER
    is_array = isinstance(value, torch.Tensor | np.ndarray)
    return _array_verdict(key, array, size, is_array=is_array)


def _array_verdict(key: str, array: np.ndarray, size: Size, *, is_array: bool) -> RoleVerdict:
    """Return the role of plain numbers. `is_array` is False if the item holds them otherwise."""
    name = key or "target"
    if box_tables.are_boxes(name, array, size):
        return boxes_verdict(array, size)
    if names.is_keypoints_key(key):
        if are_keypoints(array) or not array.size:
            return RoleVerdict(Role.KEYPOINTS)
        return _MAYBE_KEYPOINTS
    if names.is_boxes_key(key) or box_tables.may_be_boxes(name, array, size):
        return _MAYBE_BOXES
    if array.ndim == 3 and not len(array) and array.shape[1:] == size:
        return LABEL_MASK  # the instance masks of an image with no objects
    if array.shape[1:] == (1,) and names.CLASSES.search(key):  # a column, as Ultralytics has
        return CLASS
    if array.ndim > 1:
        is_table_of_points = not key and array.shape[-1] == 2 and array.shape[-2] > 2
        return _MAYBE_KEYPOINTS if is_table_of_points else OTHER
    return _vector_verdict(key, array, is_array=is_array)


def _vector_verdict(key: str, array: np.ndarray, *, is_array: bool) -> RoleVerdict:
    """Return the role of a single number or a flat list of numbers."""
    if names.CLASSES.search(key):
        return CLASS
    if not _may_name_class(key) or not array.size:
        return OTHER
    if _is_soft_label(array):
        return CLASS
    if _may_be_one_box(array):
        return _MAYBE_BOXES
    if not is_array and (len(array) > MAX_LIST_LENGTH or _may_be_a_size(array)):
        return OTHER
    return CLASS if are_whole_numbers(array) else OTHER


def _is_soft_label(array: np.ndarray) -> bool:
    """Return whether the numbers are probabilities that sum to 1."""
    return array.size > 1 and array.min() >= 0 and abs(array.sum() - 1) < _ROUNDING


def _may_be_one_box(array: np.ndarray) -> bool:
    """Return whether these are four floats that could be a box, and are not just 0 and 1."""
    if array.shape != (4,) or array.dtype.kind != "f" or np.isin(array, (0, 1)).all():
        return False
    return bool(array.min() >= 0 and array[2:].all())


def _may_be_a_size(array: np.ndarray) -> bool:
    return array.shape == (2,) and array.min() >= _MIN_SIDE


def _may_name_class(key: str) -> bool:
    return key in ("", "y", "target", "targets") or bool(names.CLASSES.search(key))


def boxes_verdict(
    value: object, size: Size, declared_format: str = "", layout: TableLayout | None = None
) -> RoleVerdict:
    """Return the verdict for a value that is known to be boxes, with the layout of its table.

    Args:
        value: The table, with one box in each row.
        size: The height and the width of the image.
        declared_format: The format that the user has declared, or "".
        layout: The layout that the dataset's other items agree on, if it is known.
    """
    certainty = Certainty.DECLARED if declared_format else Certainty.GUESSED
    array = as_numbers(value)
    if array is None or not box_tables.is_table(as_table(array)):
        return guessed_other("said to be boxes, but no table of them")
    array = as_table(array)
    if layout and box_tables.has_width(array, layout):
        table = box_tables.read_in_layout(array, size, layout)
    elif box_tables.has_boxes(array) or declared_format:
        table = box_tables.read_table(array, size, declared_format)
        layout = TableLayout(array.shape[-1], table.columns, declared_format or table.box_format)
    else:
        return RoleVerdict(Role.BOXES)
    torchvision_name, is_unit = BOX_FORMATS[table.box_format]
    format_name = torchvision_name.lower()
    if is_unit:
        format_name += " in 0..1"
    columns = [format_name if column == "box" else column for column in table.columns]
    remark = " + ".join(columns)
    return RoleVerdict(Role.BOXES, certainty, remark, box_format=declared_format, layout=layout)
