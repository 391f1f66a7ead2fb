"""Give torchvision's types to the boxes, keypoints and label masks among an image's targets.

Most datasets return plain arrays. vistx converts them, so that the code which draws, moves and
checks labels needs to know only `BoundingBoxes`, `KeyPoints` and `Mask`:

    >>> plain = {"bboxes": [[10, 20, 50, 60, 3]], "seg": np.zeros((100, 200), int), "id": 7}
    >>> sample = with_typed_targets(Sample(torch.rand(3, 100, 200), "CHW", targets=plain))
    >>> {name: type(value).__name__ for name, value in sample.targets.items()}
    {'bboxes': 'BoundingBoxes', 'seg': 'Mask', 'id': 'int', 'bboxes labels': 'Tensor'}
    >>> classes_of(sample.targets, count=1)
    [3]
    >>> sample.schema.box_format, sample.schema.is_format_assumed
    ('pascal_voc', True)

The table's column of classes has become a target of its own. Converted boxes are always XYXY in
pixels. `sample.schema` records their original format, and whether that is a guess.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torchvision.transforms.v2 import functional as F
from torchvision.tv_tensors import BoundingBoxes, KeyPoints, Mask

from vistx.data.outputs import box_tables, names
from vistx.data.outputs.arrays import (
    are_keypoints,
    are_whole_numbers,
    as_label_mask,
    as_numbers,
    as_table,
)
from vistx.data.outputs.box_formats import as_corners, to_pixel_xyxy
from vistx.data.outputs.box_tables import BoxTable
from vistx.data.outputs.fields import are_coco_annotations
from vistx.records.item import Role
from vistx.records.layout import shape_of
from vistx.records.sample import Sample
from vistx.records.schema import BOX_FORMATS, Schema, TargetRole
from vistx.transforms._sizes import Size

SPATIAL = (Mask, BoundingBoxes, KeyPoints)
"""The types of the targets that must move when their image moves."""
SPATIAL_ROLES = (Role.LABEL_MASK, Role.BOXES, Role.KEYPOINTS)
"""The roles of those targets."""

# A row of a table of boxes is the box, and perhaps a class and a score or an index.
_BOX_ROW_SHAPES = ((4,), (5,), (6,))
# A label mask keeps one of these dtypes. Any other becomes int64.
_MASK_DTYPES = (np.uint8, np.int32, np.int64, bool)
# COCO's flags for a keypoint: not labelled, hidden and visible.
_VISIBILITY_FLAGS = (0, 1, 2)
# Boxes that differ by at most this many pixels are the same boxes, perhaps rounded.
_SAME_BOX_TOLERANCE = 1

_T = TypeVar("_T")


def first_of_type(kind: type[_T], targets: Mapping[str, object]) -> _T | None:
    """Return the first target that is an instance of `kind`, or None."""
    for target in targets.values():
        if isinstance(target, kind):
            return target
    return None


def has_spatial(targets: Mapping[str, object]) -> bool:
    """Return whether any target is typed as boxes, keypoints or a label mask."""
    return any(isinstance(target, SPATIAL) for target in targets.values())


def is_coordinates(name: str, value: object) -> bool:
    """Return whether a target may be boxes or keypoints, by its type, name and shape alone."""
    if isinstance(value, BoundingBoxes | KeyPoints):
        return True
    if names.BOXES.search(name) or names.POINTS.search(name):
        return True
    return shape_of(value)[1:] in _BOX_ROW_SHAPES


def xyxy_array(boxes: BoundingBoxes) -> np.ndarray:
    """Return typed boxes as an (N, 4) XYXY array. A rotated box gives the upright one around it."""
    values = boxes.as_subclass(torch.Tensor).detach().cpu().float()
    is_rotated = values.shape[-1] > 4
    if not is_rotated:
        return as_corners(values.numpy().reshape(-1, 4), boxes.format.name)
    polygons = F.convert_bounding_box_format(values, boxes.format.name, "XYXYXYXY")
    points = polygons.reshape(-1, 4, 2)
    return torch.cat([points.amin(dim=1), points.amax(dim=1)], dim=1).numpy()


def classes_of(targets: Mapping[str, object], count: int) -> list[int] | list[str] | None:
    """Return the class id or class name of each of `count` objects, if a target lists them.

    A target with a key such as "labels" is preferred to an element of a tuple, called "target".
    """
    for pattern in (names.CLASSES, names.UNNAMED):
        for name, value in targets.items():
            if not pattern.search(name):
                continue
            classes = _as_class_list(value, count)
            if classes is not None:
                return classes
    return None


def _as_class_list(value: object, count: int) -> list[int] | list[str] | None:
    """Return the classes in a list or an (N,) or (N, 1) array, or None unless it has `count`."""
    if shape_of(value)[1:] not in ((), (1,)):
        return None
    if isinstance(value, torch.Tensor | np.ndarray):
        column = value[:, 0] if value.ndim == 2 else value
        value = column.tolist()
    if not isinstance(value, list | tuple) or len(value) != count:
        return None

    if all(isinstance(member, str) for member in value):
        return list(value)
    ids = as_numbers(value)
    if ids is not None and ids.ndim == 1 and are_whole_numbers(ids):
        return ids.astype(np.int64).tolist()
    return None


def per_object_counts(targets: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    """Yield the name and the length of each target that should have a row for each box."""
    for name, value in targets.items():
        # "masks" has a plane for each object, whereas the planes of a "mask" are channels.
        is_stack = isinstance(value, Mask | KeyPoints) and value.ndim == 3 and name.endswith("s")
        is_flat = isinstance(value, list) or len(shape_of(value)) == 1
        if is_stack or (is_flat and names.CLASSES.search(name)):
            yield name, len(value)


def with_typed_targets(
    sample: Sample, step_format: str = "", like: Sample | None = None, *, is_returned: bool = True
) -> Sample:
    """Return a copy of a sample whose plain boxes, keypoints and label masks are typed.

    `sample.schema.roles` may say what a target is. A target with a role that is not spatial, such
    as "class", is left plain or made so. A plain target takes a spatial role only if the user has
    declared that, as in `diagnose(..., roles={"rects": "boxes"})`. Otherwise its role is guessed.

    Args:
        sample: An image with its targets as the user's code has them.
        step_format: The box format that a transform declares, as albumentations' Compose does.
        like: The same image one transform earlier, with typed targets. Without a `step_format`,
            plain boxes are read in the format that makes them equal to its boxes. If no format
            does, it is guessed, and the schema says so.
        is_returned: Whether these are the targets that the dataset returns. A format in `roles=`
            describes the returned boxes, and mid-pipeline they may be in another.
    """
    size = sample.size
    schema = sample.schema
    targets = _unpack_nested_boxes(sample.targets, size, schema)
    for name, value in list(targets.items()):
        known = schema.roles.get(name)
        if known is not None and known.role not in SPATIAL_ROLES:
            if isinstance(value, SPATIAL):  # the role overrules the type
                targets[name] = value.as_subclass(torch.Tensor)
            continue
        if isinstance(value, SPATIAL):
            continue
        array = as_numbers(value)
        if array is None:
            continue

        declared_role = known.role if known is not None and known.is_declared else None
        role = declared_role or _guess_role(name, array, size)
        if role is Role.BOXES:
            array = as_table(array)
            if not box_tables.is_table(array):
                continue
            table, is_assumed = _read_boxes(
                array, size, known, step_format, earlier=like, is_returned=is_returned
            )
            _put_boxes(targets, name, table, size)
            schema = schema._replace(box_format=table.box_format, is_format_assumed=is_assumed)
        elif role is Role.KEYPOINTS:
            _put_keypoints(targets, name, array, size)
        else:
            is_declared = declared_role is Role.LABEL_MASK
            # A label mask is still a label mask if a transform resizes only the image.
            was_mask = like is not None and isinstance(like.targets.get(name), Mask)
            ids = as_label_mask(name, array, size, is_declared=is_declared, may_differ=was_mask)
            if ids is not None:
                targets[name] = _copy_as_mask(ids)
    return replace(sample, targets=targets, schema=schema)


def _guess_role(name: str, array: np.ndarray, size: Size) -> Role:
    """Guess an array's role. LABEL_MASK is the fallback, which `as_label_mask` must confirm."""
    if box_tables.are_boxes(name, array, size):
        return Role.BOXES
    if names.is_keypoints_key(name):
        return Role.KEYPOINTS
    return Role.LABEL_MASK


def _unpack_nested_boxes(
    targets: Mapping[str, object], size: Size, schema: Schema
) -> dict[str, object]:
    """Return the targets in a new dict, with nested boxes moved to the top level.

    Hugging Face's detectors take a nested dict with "boxes". It is replaced by its entries.
    torchvision's CocoDetection returns a list of COCO annotations. "boxes" and "labels" are added.
    """
    if "boxes" in targets:
        return dict(targets)

    unpacked = {}
    for name, value in targets.items():
        known = schema.roles.get(name)
        if known is not None and known.role is not Role.BOXES:
            unpacked[name] = value
            continue
        # A processor returns a batch of one.
        nested = value[0] if isinstance(value, list) and len(value) == 1 else value
        if isinstance(nested, Mapping) and "boxes" in nested:
            for key, member in nested.items():
                unpacked[str(key)] = member
            continue
        unpacked[name] = value
        if are_coco_annotations(value):
            unpacked.update(_targets_of_coco_records(value, size))
    return unpacked


def _targets_of_coco_records(records: Any, size: Size) -> dict[str, object]:
    """Return the "boxes" and "labels" of COCO's records, or nothing if they cannot be read."""
    try:
        table = torch.tensor([record["bbox"] for record in records], dtype=torch.float32)
        labels = [record["category_id"] for record in records]
        boxes = BoundingBoxes(table, format="XYWH", canvas_size=size)
    except (KeyError, TypeError, ValueError):
        return {}
    if boxes.numel() > 0 and boxes.shape[-1] != 4:  # detectron2's rotated boxes have an angle too
        return {}
    return {"boxes": boxes, "labels": labels}


class _ReadBoxes(NamedTuple):
    """The chosen interpretation of a plain table, and whether its format is only a guess."""

    table: BoxTable
    is_assumed: bool


def _read_boxes(
    array: np.ndarray,
    size: Size,
    known: TargetRole | None,
    step_format: str,
    *,
    earlier: Sample | None,
    is_returned: bool,
) -> _ReadBoxes:
    """Interpret a plain table of boxes, using the first of these sources that is available.

    1. `step_format`, which a transform declares.
    2. The format in the user's `roles=`.
    3. The format in which the table equals the boxes of `earlier`, unless those were a guess too
       and 4 is available.
    4. The layout (columns and format) that most tables of the dataset agree on.
    5. A guess from this table alone.
    """
    if step_format:  # albumentations declares it, so the columns are in its order
        return _ReadBoxes(
            box_tables.read_as_albumentations(array, size, step_format), is_assumed=False
        )

    # The user's format and the dataset's layout are sure to hold only for the returned table.
    dataset_layout = known.layout if known is not None else None
    user_format = known.box_format if known is not None and is_returned else ""
    layout = None
    if is_returned and dataset_layout is not None and box_tables.has_width(array, dataset_layout):
        layout = dataset_layout

    if user_format:
        if layout is None:
            table = box_tables.read_table(array, size, user_format)
        else:  # the layout was inferred with the user's format, and adds the order of the columns
            table = box_tables.read_in_layout(array, size, layout)
        return _ReadBoxes(table, is_assumed=False)

    if earlier is not None:
        was_assumed = earlier.schema.is_format_assumed
        # The dataset's layout is a better guess than one that was made from a single table.
        if not was_assumed or layout is None:
            matching = _reading_that_matches(array, earlier, size)
            if matching is not None:
                return _ReadBoxes(matching, is_assumed=was_assumed)

    if layout is not None:
        return _ReadBoxes(box_tables.read_in_layout(array, size, layout), is_assumed=True)
    return _ReadBoxes(
        box_tables.read_in_layout_if_it_fits(array, size, dataset_layout), is_assumed=True
    )


def _reading_that_matches(array: np.ndarray, earlier: Sample, size: Size) -> BoxTable | None:
    """Return a table in the columns and format that give an earlier sample's boxes, or None."""
    earlier_boxes = first_of_type(BoundingBoxes, earlier.targets)
    if earlier_boxes is None:
        return None
    expected = xyxy_array(earlier_boxes)
    for table in box_tables.all_readings(array, size):
        if len(table.boxes) != len(expected):
            continue
        for box_format in BOX_FORMATS:
            pixels = to_pixel_xyxy(table.boxes, box_format, size)
            if np.allclose(pixels, expected, rtol=0, atol=_SAME_BOX_TOLERANCE):
                return table._replace(box_format=box_format)
    return None


def _put_boxes(targets: dict[str, object], name: str, table: BoxTable, size: Size) -> None:
    """Put a table's boxes among the targets, and its classes unless a target names them already."""
    pixels = torch.from_numpy(to_pixel_xyxy(table.boxes, table.box_format, size))
    targets[name] = BoundingBoxes(pixels, format="XYXY", canvas_size=size)
    if table.classes is None:
        return
    # Only a key such as "labels" overrules the table's column. A tuple's element may be a size.
    named = {key: value for key, value in targets.items() if names.CLASSES.search(key)}
    if classes_of(named, len(pixels)) is None:
        targets[f"{name} labels"] = torch.from_numpy(table.classes.copy())


def _put_keypoints(targets: dict[str, object], name: str, array: np.ndarray, size: Size) -> None:
    """Put an array's keypoints among the targets in pixels, and its flags as "visibility"."""
    if not are_keypoints(array):
        return
    table = torch.from_numpy(array.astype(np.float32))
    points = table[..., :2]
    are_in_units = points.numel() > 0 and points.nan_to_num().abs().max() <= 1
    if are_in_units:
        height, width = size
        points = points * torch.tensor([width, height])
    targets[name] = KeyPoints(points.contiguous(), canvas_size=size)

    has_flags = array.shape[-1] == 3 and np.isin(array[..., 2], _VISIBILITY_FLAGS).all()
    if has_flags:
        targets.setdefault("visibility", table[..., 2].long())


def _copy_as_mask(ids: np.ndarray) -> Mask:
    dtype = ids.dtype if ids.dtype in _MASK_DTYPES else np.int64
    return Mask(torch.from_numpy(np.array(ids, dtype, order="C")))
