"""Give torchvision's types to the boxes, keypoints and label masks among an image's targets."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import PIL.Image
import torch
from torchvision.transforms.v2 import functional as F
from torchvision.tv_tensors import BoundingBoxes, KeyPoints, Mask

from vistx.data.outputs import box_tables, names
from vistx.data.outputs.box_tables import BoxTable
from vistx.data.outputs.fields import WIDEST_TABLE, are_coco_records
from vistx.records.item import Role
from vistx.records.layout import shape_of
from vistx.records.sample import Sample
from vistx.records.schema import BOX_FORMATS, Schema, TargetRole
from vistx.transforms._sizes import Size

SPATIAL = (Mask, BoundingBoxes, KeyPoints)
SPATIAL_ROLES = (Role.LABEL_MASK, Role.BOXES, Role.KEYPOINTS)
MOST_CLASSES = 64
"""The most values in an array that nothing but its values says to be a label mask."""
_MOST_POINT_COLUMNS = 7  # albumentations adds an angle, a scale and labels to x and y
_MASK_DTYPES = (np.uint8, np.int32, np.int64, bool)
_Kind = TypeVar("_Kind")


def first_of(kind: type[_Kind], targets: Mapping[str, object]) -> _Kind | None:
    return next((each for each in targets.values() if isinstance(each, kind)), None)


def has_spatial(targets: Mapping[str, object]) -> bool:
    return any(isinstance(each, SPATIAL) for each in targets.values())


def is_coordinates(name: str, value: object) -> bool:
    """Return whether a target may be boxes or keypoints, by its type, name and shape alone."""
    if isinstance(value, BoundingBoxes | KeyPoints):
        return True
    if names.BOXES.search(name) or names.POINTS.search(name):
        return True
    return shape_of(value)[1:] in ((4,), (5,), (6,))


def corners(boxes: BoundingBoxes) -> np.ndarray:
    """Return (N, 4) XYXY. For a rotated box, that is the upright one around it."""
    values = boxes.as_subclass(torch.Tensor).detach().cpu().float()
    layout = boxes.format.name
    if values.shape[-1] > 4:
        points = F.convert_bounding_box_format(values, layout, "XYXYXYXY").reshape(-1, 4, 2)
        return torch.cat([points.amin(1), points.amax(1)], 1).numpy()
    return box_tables.as_corners(values.numpy().reshape(-1, 4), layout)


def classes_of(targets: Mapping[str, object], count: int) -> list[Any] | None:
    """Return the id or the name of each of `count` objects, if a target lists them."""
    for pattern in (names.CLASSES, names.UNNAMED):
        for name, value in targets.items():
            if not pattern.search(name) or shape_of(value)[1:] not in ((), (1,)):
                continue
            listed = value
            if isinstance(value, torch.Tensor | np.ndarray):
                listed = (value[:, 0] if value.ndim == 2 else value).tolist()
            if not isinstance(listed, list | tuple) or len(listed) != count:
                continue
            if all(isinstance(each, str) for each in listed):
                return list(listed)
            ids = as_numbers(listed)
            if ids is not None and ids.ndim == 1 and is_whole(ids):
                return ids.astype(np.int64).tolist()
    return None


def per_object_counts(targets: Mapping[str, object]) -> Iterator[tuple[str, int]]:
    """Yield the name and the length of each target that would have a row for each box."""
    for name, value in targets.items():
        is_stack = isinstance(value, Mask | KeyPoints) and value.ndim == 3 and name.endswith("s")
        is_listed = isinstance(value, list) or len(shape_of(value)) == 1
        if is_stack or (is_listed and names.CLASSES.search(name)):
            yield name, len(value)  # type: ignore[arg-type]


def as_numbers(value: object) -> np.ndarray | None:
    with suppress(ValueError, TypeError, RuntimeError):  # that it is sparse, or ragged
        if isinstance(value, torch.Tensor):
            return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        if isinstance(value, np.ndarray | PIL.Image.Image | list | tuple):
            array = np.asarray(value)
            return array if array.dtype.kind in "biuf" else None
    return None


def is_whole(array: np.ndarray) -> bool:
    return array.dtype.kind != "f" or bool((np.isfinite(array) & (array == array.round())).all())


def recognized(
    sample: Sample, declared: str = "", like: Sample | None = None, *, is_returned: bool = True
) -> Sample:
    """Return the sample with torchvision's types for its plain boxes, keypoints and label masks.

    A target that has a role in `sample.schema.roles` is taken for that, and for nothing else.

    Args:
        sample: With its targets as the user's code holds them.
        declared: The format that a step declares for plain boxes.
        like: The same image a step earlier. Without a declared format, plain boxes have the one
            that makes them its boxes. Failing that it is a guess, which the schema then names.
        is_returned: Whether the dataset returns these targets. The format in a role is that of the
            returned boxes, and an earlier step may hold them in another.
    """
    size = sample.size
    schema = sample.schema
    targets = dict(_unpacked(sample.targets, size, schema))
    for name, value in list(targets.items()):
        known = schema.roles.get(name)
        if known and known.role not in SPATIAL_ROLES:
            if isinstance(value, SPATIAL):
                targets[name] = value.as_subclass(torch.Tensor)
            continue
        array = None if isinstance(value, SPATIAL) else as_numbers(value)
        if array is None:
            continue
        role = known.role if known and known.is_declared else _likely_role(name, array, size)
        if role is Role.BOXES:
            array = as_table(array)
            if box_tables.is_table(array):
                table, is_assumed = _read_boxes(array, size, known, declared, like, is_returned)
                _add_boxes(targets, name, table, size)
                schema = schema._replace(box_format=table.box_format, is_format_assumed=is_assumed)
        elif role is Role.KEYPOINTS:
            _add_keypoints(targets, name, array, size)
        else:
            is_sure = bool(known and known.role is Role.LABEL_MASK and known.is_declared)
            was_mask = like is not None and isinstance(like.targets.get(name), Mask)
            ids = label_ids(name, array, size, is_sure=is_sure, may_differ=was_mask)
            if ids is not None:
                dtype = ids.dtype if ids.dtype in _MASK_DTYPES else np.int64
                targets[name] = Mask(torch.from_numpy(np.array(ids, dtype, order="C")))
    return replace(sample, targets=targets, schema=schema)


def _likely_role(name: str, array: np.ndarray, size: Size) -> Role:
    if box_tables.are_boxes(name, array, size):
        return Role.BOXES
    return Role.KEYPOINTS if names.names_keypoints(name) else Role.LABEL_MASK


def _unpacked(
    targets: Mapping[str, Any], size: Size, schema: Schema
) -> Iterator[tuple[str, object]]:
    """Yield the targets, with the boxes of COCO's own records and of a nested dict.

    torchvision's CocoDetection returns the first, and Hugging Face's detectors take the second.
    """
    for name, value in targets.items():
        known = schema.roles.get(name)
        if "boxes" in targets or (known and known.role is not Role.BOXES):
            yield name, value
            continue
        nested = value[0] if isinstance(value, list) and len(value) == 1 else value
        if isinstance(nested, Mapping) and "boxes" in nested:
            yield from ((str(key), each) for key, each in nested.items())
            continue
        yield name, value
        if are_coco_records(value):
            with suppress(KeyError, TypeError, ValueError):
                table = torch.tensor([each["bbox"] for each in value], dtype=torch.float32)
                labels = [each["category_id"] for each in value]
                yield "boxes", BoundingBoxes(table, format="XYWH", canvas_size=size)
                yield "labels", labels


def as_table(array: np.ndarray) -> np.ndarray:
    """Return one box, or a batch of one table, as a table. Anything else stays."""
    if array.ndim == 1 and len(array):
        return array[None]
    return array[0] if array.ndim == 3 and len(array) == 1 else array


def _read_boxes(
    array: np.ndarray,
    size: Size,
    known: TargetRole | None,
    declared: str,
    like: Sample | None,
    is_returned: bool,
) -> tuple[BoxTable, bool]:
    """Return a plain table as it is best understood, and whether its format is only assumed."""
    if declared:
        return box_tables.box_first(array, size, declared), False
    users_format = known.box_format if known and is_returned else ""
    layout = known.layout if known else None
    is_laid_out = is_returned and layout is not None and box_tables.has_width(array, layout)
    if like and not users_format:
        is_guess = like.schema.is_format_assumed
        matching = None if is_guess and is_laid_out else _table_like(array, like, size)
        if matching:
            return matching, is_guess
    if layout and is_laid_out:
        return box_tables.read_as(array, size, layout), not users_format
    if users_format:
        return box_tables.read_table(array, size, users_format), False
    return box_tables.read_preferring(array, size, layout), True


def _add_boxes(targets: dict[str, object], name: str, table: BoxTable, size: Size) -> None:
    """Put typed boxes, and their classes, among the targets."""
    pixels = torch.from_numpy(box_tables.in_pixels(table.boxes, table.box_format, size))
    targets[name] = BoundingBoxes(pixels, format="XYXY", canvas_size=size)
    # The table's own column counts for more than a list with no name, which may be a size.
    named = {key: value for key, value in targets.items() if names.CLASSES.search(key)}
    if table.classes is not None and classes_of(named, len(pixels)) is None:
        targets[f"{name} labels"] = torch.from_numpy(table.classes.copy())


def _table_like(array: np.ndarray, like: Sample, size: Size) -> BoxTable | None:
    """Return the reading of a table that gives the boxes of `like`, to within a pixel."""
    typed = first_of(BoundingBoxes, like.targets)
    if typed is None:
        return None
    expected = corners(typed)
    for table in box_tables.all_readings(array, size):
        if len(table.boxes) != len(expected):
            continue
        for box_format in BOX_FORMATS:
            if np.allclose(box_tables.in_pixels(table.boxes, box_format, size), expected, 0, 1):
                return table._replace(box_format=box_format)
    return None


def are_keypoints(array: np.ndarray) -> bool:
    """Return whether it has the shape of keypoints: (K, 2) or (N, K, 2), or with more columns."""
    return array.ndim in (2, 3) and 1 < array.shape[-1] <= _MOST_POINT_COLUMNS


def _add_keypoints(targets: dict[str, object], name: str, array: np.ndarray, size: Size) -> None:
    if not are_keypoints(array):
        return
    table = torch.from_numpy(array.astype(np.float32))
    points = table[..., :2]
    if points.numel() and points.nan_to_num().abs().max() <= 1:
        points = points * torch.tensor(size[::-1])
    targets[name] = KeyPoints(points.contiguous(), canvas_size=size)
    if array.shape[-1] == 3 and np.isin(array[..., 2], (0, 1, 2)).all():
        targets.setdefault("visibility", table[..., 2].long())


def label_ids(
    name: str, array: np.ndarray, size: Size, *, is_sure: bool = False, may_differ: bool = False
) -> np.ndarray | None:
    """Return an array as a label mask, or None if it does not read as one.

    Args:
        name: Its key.
        array: In any order of axes.
        size: Of its image.
        is_sure: Whether it is declared as a label mask.
        may_differ: Whether it may have another size than its image.

    Returns:
        (H, W) of classes, or (N, H, W) with one plane for each object or class.
    """
    is_named = is_sure or bool(names.MASKS.search(name))
    if array.ndim == 3 and array.shape[:2] == size != array.shape[1:]:
        array = array.transpose(2, 0, 1)
    if array.ndim not in (2, 3) or min(array.shape[-2:]) < 2:
        return None
    if names.NOT_MASKS.search(name) and not is_sure:
        return None
    may_have_own_size = (is_named or may_differ) and min(array.shape[-2:]) > WIDEST_TABLE
    if not (array.shape[-2:] == size or may_have_own_size) or not is_whole(array):
        return None
    if array.ndim == 3 and len(array) == 1 and not name.endswith("s"):
        array = array[0]
    if array.ndim == 2:
        has_few_values = is_named or len(np.unique(array[::2, ::2])) <= MOST_CLASSES
        return array if has_few_values else None
    if array.min(initial=0) >= 0 and array.max(initial=0) <= 1:
        return array if is_named or len(array) != 3 else None
    if is_sure and len(array) == 3:  # one colour for each class
        colors = np.tensordot([65536, 256, 1], array.astype(np.int64), 1)
        return np.searchsorted(np.union1d(colors, [0]), colors)
    return None
