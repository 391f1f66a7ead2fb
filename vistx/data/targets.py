"""Tell boxes, keypoints and label masks among whatever a dataset returns beside its image."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import PIL.Image
import torch
from torchvision.transforms.v2 import functional as F
from torchvision.tv_tensors import BoundingBoxes, KeyPoints, Mask

from vistx.data.layout import shape_of
from vistx.data.sample import Sample
from vistx.data.schema import BOX_FORMATS
from vistx.transforms._sizes import Size

SPATIAL = (Mask, BoundingBoxes, KeyPoints)
_Kind = TypeVar("_Kind")

_BOXES = re.compile("box", re.IGNORECASE)
_POINTS = re.compile("key_?point|landmark|joint|kpt|kps", re.IGNORECASE)
_OF_POINTS = re.compile("heat|vis|weight|score|map", re.IGNORECASE)
MASKS = re.compile("mask|seg", re.IGNORECASE)
NOT_MASKS = re.compile("depth|heat|weight|matte|alpha|flow|pad|pixel_mask|attention|valid", re.I)
_CLASSES = re.compile("label|class|categor|cls", re.IGNORECASE)
_UNNAMED = re.compile(r"target( \d+)?")
_MOST_CLASSES = 64  # in an array that nothing but its values says to be a label mask


def first_of(kind: type[_Kind], targets: Mapping[str, object]) -> _Kind | None:
    return next((each for each in targets.values() if isinstance(each, kind)), None)


def has_spatial(targets: Mapping[str, object]) -> bool:
    return any(isinstance(each, SPATIAL) for each in targets.values())


def is_coordinates(name: str, value: object) -> bool:
    is_named = bool(_BOXES.search(name) or _POINTS.search(name))
    is_table = shape_of(value)[1:] == (4,)
    return isinstance(value, BoundingBoxes | KeyPoints) or is_named or is_table


def corners(boxes: BoundingBoxes) -> np.ndarray:
    """(N, 4) XYXY. Of a rotated box, the upright one around it."""
    values, name = boxes.as_subclass(torch.Tensor).detach().cpu(), boxes.format.name
    if values.shape[-1] > 4:
        points = F.convert_bounding_box_format(values.float(), name, "XYXYXYXY").reshape(-1, 4, 2)
        return torch.cat([points.amin(1), points.amax(1)], 1).numpy()
    return _as_corners(values.float().numpy().reshape(-1, 4), name)


def classes_of(targets: Mapping[str, object], count: int) -> list[Any] | None:
    """The id or the name of each of `count` objects."""
    for pattern in (_CLASSES, _UNNAMED):
        for value in (each for name, each in targets.items() if pattern.search(name)):
            listed = value.tolist() if isinstance(value, torch.Tensor | np.ndarray) else value
            if isinstance(listed, list | tuple) and len(listed) == count:
                if all(isinstance(x, str) for x in listed):
                    return list(listed)
                if (ids := as_numbers(listed)) is not None and ids.ndim == 1 and is_whole(ids):
                    return ids.astype(np.int64).tolist()
    return None


def recognized(sample: Sample, declared: str = "", like: Sample | None = None) -> Sample:
    """With torchvision's types for the plain targets that are sure to be spatial.

    The format of plain boxes is `declared`, or the one that makes them those of `like`. Failing
    both it is a guess, which the schema then names.
    """
    targets, schema = dict(_unpacked(sample.targets, sample.size)), sample.schema
    known = like and first_of(BoundingBoxes, like.targets)
    for name, value in list(targets.items()):
        if isinstance(value, SPATIAL) or (array := as_numbers(value)) is None:
            continue
        if _are_boxes(name, array, sample.size):
            table = array.reshape(len(array), -1 if len(array) else 4).astype(np.float32)
            form, is_assumed = declared or _format_like(table, known, sample.size), False
            if not form:
                table, form = _guessed(table) if len(table) else (table, "pascal_voc")
                is_assumed = True
            elif like and not declared:
                is_assumed = like.schema.is_format_assumed
            schema = schema._replace(box_format=form, is_format_assumed=is_assumed)
            pixels = torch.from_numpy(in_pixels(table, form, sample.size))
            targets[name] = BoundingBoxes(pixels, format="XYXY", canvas_size=sample.size)
            if table.shape[1] > 4 and classes_of(targets, len(table)) is None:
                targets[f"{name} labels"] = torch.from_numpy(table[:, 4].copy())
        elif _POINTS.search(name) and not _OF_POINTS.search(name):
            if array.ndim not in (2, 3) or not 1 < array.shape[-1] <= 7:
                continue
            points = torch.from_numpy(array.astype(np.float32))
            is_unit = points.numel() and points[..., :2].nan_to_num().abs().max() <= 1
            scale = torch.tensor(sample.size[::-1]) if is_unit else 1
            targets[name] = KeyPoints(points[..., :2] * scale, canvas_size=sample.size)
            if array.shape[-1] == 3 and np.isin(array[..., 2], (0, 1, 2)).all():
                targets.setdefault("visibility", points[..., 2].long())
        elif (ids := _label_mask(name, array, sample.size, like)) is not None:
            targets[name] = Mask(torch.from_numpy(ids))
    return replace(sample, targets=targets, schema=schema)


def _unpacked(targets: Mapping[str, object], size: Size) -> Iterator[tuple[str, object]]:
    """Yield the targets, with the boxes of COCO's own records and of a nested dict.

    torchvision's CocoDetection returns the first, and Hugging Face's detectors take the second.
    """
    for name, value in targets.items():
        nested = value[0] if isinstance(value, list) and len(value) == 1 else value
        if isinstance(nested, Mapping) and "boxes" in nested and "boxes" not in targets:
            yield from ((str(key), each) for key, each in nested.items())
            continue
        yield name, value
        is_listed = isinstance(value, list) and value and "boxes" not in targets
        if is_listed and all(isinstance(x, dict) and "category_id" in x for x in value):  # type: ignore[attr-defined]
            records: Any = value
            with suppress(KeyError, TypeError, ValueError):
                table = torch.tensor([each["bbox"] for each in records], dtype=torch.float32)
                yield "boxes", BoundingBoxes(table, format="XYWH", canvas_size=size)
                yield "labels", [each["category_id"] for each in records]


def as_numbers(value: object) -> np.ndarray | None:
    with suppress(ValueError, TypeError, RuntimeError):  # that it is sparse, or ragged
        if isinstance(value, torch.Tensor):
            return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        if isinstance(value, np.ndarray | PIL.Image.Image | list | tuple):
            return array if (array := np.asarray(value)).dtype.kind in "biuf" else None
    return None


def is_whole(array: np.ndarray) -> bool:
    return array.dtype.kind != "f" or bool((np.isfinite(array) & (array == array.round())).all())


def _are_boxes(name: str, array: np.ndarray, size: Size) -> bool:
    if _BOXES.search(name) and not _CLASSES.search(name):
        return array.shape == (0,) or (array.ndim == 2 and 4 <= array.shape[1] <= 7)
    is_table = array.ndim == 2 and array.shape[1] == 4 and array.shape != size
    return is_table and bool(_UNNAMED.fullmatch(name)) and not np.isin(array, (0, 1)).all()


def _as_corners(table: np.ndarray, name: str) -> np.ndarray:
    if name == "XYXY":
        return table
    start = table[:, :2] - table[:, 2:] / 2 * (name == "CXCYWH")
    return np.hstack([start, start + table[:, 2:]])


def in_pixels(table: np.ndarray, form: str, size: Size) -> np.ndarray:
    """(N, 4) XYXY."""
    name, is_unit = BOX_FORMATS[form]
    return (_as_corners(table[:, :4], name) * np.tile(size[::-1] if is_unit else (1, 1), 2)).astype(
        np.float32
    )


def as_written(boxes: np.ndarray, form: str, size: Size) -> np.ndarray:
    """The reverse of `in_pixels`."""
    name, is_unit = BOX_FORMATS[form]
    boxes = boxes / np.tile(size[::-1] if is_unit else (1, 1), 2)
    start, sides = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    return boxes if name == "XYXY" else np.hstack([start + sides / 2 * (name == "CXCYWH"), sides])


def per_object_counts(targets: Mapping[str, object]) -> Iterator[tuple[str, int]]:
    """Of the targets that would have a row for each box."""
    for name, value in targets.items():
        is_stack = isinstance(value, Mask | KeyPoints) and value.ndim == 3 and name.endswith("s")
        is_listed = isinstance(value, list) or len(shape_of(value)) == 1
        if is_stack or (is_listed and _CLASSES.search(name)):
            yield name, len(value)  # type: ignore[arg-type]


def _format_like(table: np.ndarray, known: BoundingBoxes | None, size: Size) -> str:
    if known is None or len(known) != len(table):
        return ""
    fitting = (
        x for x in BOX_FORMATS if np.allclose(in_pixels(table, x, size), corners(known), 0, 1)
    )
    return next(fitting, "")


def _guessed(table: np.ndarray) -> tuple[np.ndarray, str]:
    """With the class last, if YOLO's rows have it first."""
    if table.shape[1] == 5 and is_whole(table[:, 0]) and not is_whole(table[:, 4]):
        table = np.roll(table, -1, 1)
    are_corners = (table[:, 2:4] >= table[:, :2]).all()
    if np.abs(table[:, :4]).max() > 1.5:
        return table, "pascal_voc" if are_corners else "coco"
    fits_as_yolo = (abs(table[:, :2] - 0.5) + table[:, 2:4] / 2 <= 0.501).all()
    return table, "albumentations" if are_corners and not fits_as_yolo else "yolo"


def _label_mask(name: str, array: np.ndarray, size: Size, like: Sample | None) -> np.ndarray | None:
    """(H, W) of classes, or (N, H, W) with one plane for each object or class."""
    is_named = bool(MASKS.search(name))
    may_differ = is_named or (like and isinstance(like.targets.get(name), Mask))  # in size
    if array.ndim == 3 and array.shape[:2] == size != array.shape[1:]:
        array = array.transpose(2, 0, 1)
    if array.ndim not in (2, 3) or NOT_MASKS.search(name) or min(array.shape[-2:]) < 2:
        return None
    if not (array.shape[-2:] == size or (may_differ and min(array.shape[-2:]) > 6)):
        return None
    if not is_whole(array):
        return None
    if array.ndim == 3 and len(array) == 1 and not name.endswith("s"):
        array = array[0]
    if array.ndim == 3:
        is_binary = array.min(initial=0) >= 0 and array.max(initial=0) <= 1
        is_sure = is_binary and (is_named or len(array) != 3)
    else:
        is_sure = is_named or len(np.unique(array[::2, ::2])) <= _MOST_CLASSES
    dtype = array.dtype if array.dtype in (np.uint8, np.int32, np.int64, bool) else np.int64
    return np.array(array, dtype, order="C") if is_sure else None
