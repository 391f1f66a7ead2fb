"""Take an item apart into its values, each with the keys that lead to it."""

import json
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors

from vistx.data.outputs.names import IMAGE_KEYS, IMAGES, LABEL_KEYS, NOT_MASKS, NOT_PICTURES
from vistx.records.layout import is_image
from vistx.records.sample import are_pathways

Keys = tuple[Hashable, ...]

WIDEST_TABLE = 6
"""A 2-D array of at most so many columns is a table, and no picture."""
MOST_PARTS = 32
"""A longer list is judged by its first members, and is taken apart only if they are pictures."""
_DEEPEST = 6  # which also ends a structure that holds itself
_COORDINATES = (tv_tensors.BoundingBoxes, tv_tensors.KeyPoints)
_ARRAYS = (torch.Tensor, np.ndarray, PIL.Image.Image)
_SCALARS = (int, float, str, bytes, type(None))
_BUILT_IN = (tuple, list, *_ARRAYS, *_SCALARS)


class Field(NamedTuple):
    """One value of an item. Its `path` is its `keys` as Python, such as `[1]["boxes"]`."""

    path: str
    keys: Keys
    value: Any

    @property
    def key(self) -> str:
        """The last of its keys that is a word, or "" if it has none."""
        for key in reversed(self.keys):
            if isinstance(key, str):
                return key
        return ""


def fields_of(item: object) -> list[Field]:
    """Return the values of an item in their order.

    A list of numbers, strings or records is one value, and so are SlowFast's two pathways.
    """
    return list(_flatten(Field("", (), item)))


def _flatten(field: Field) -> Iterator[Field]:
    if not _is_taken_apart(field.value, len(field.keys)):
        yield field
        return
    has_attributes = is_record(field.value) and not isinstance(field.value, Mapping)
    for key, member in members_of(field.value):
        step = f".{key}" if has_attributes else index_text(key)
        yield from _flatten(Field(field.path + step, (*field.keys, key), member))


def index_text(key: Hashable) -> str:
    if isinstance(key, str):
        return f"[{json.dumps(key, ensure_ascii=False)}]"
    return f"[{key!r}]"


def members_of(value: Any) -> Iterable[tuple[Hashable, object]]:
    """Return the keys and members of a tuple, list, mapping or record. Others have none."""
    if isinstance(value, tuple | list):
        return enumerate(value)
    if isinstance(value, Mapping):
        return value.items()
    if not is_record(value):
        return ()
    if is_dataclass(value):
        return [(each.name, getattr(value, each.name, None)) for each in fields(value)]
    return _public_attributes(value).items()


def is_record(value: object) -> bool:
    """Return whether it is a dataclass, or a plain object with a picture as a public attribute."""
    if isinstance(value, _BUILT_IN):
        return False
    if is_dataclass(value):
        return not isinstance(value, type)
    # A transform, a model or a dataset holds pictures that are no part of the item.
    if callable(value) or hasattr(type(value), "__getitem__"):
        return False
    return any(map(is_picture, _public_attributes(value).values()))


def _public_attributes(value: object) -> dict[str, object]:
    attributes = getattr(value, "__dict__", {})
    return {name: member for name, member in attributes.items() if not name.startswith("_")}


def hides_picture(value: object, depth: int = 3) -> bool:
    """Return whether there is a picture anywhere in a value that is not taken apart."""
    if isinstance(value, _SCALARS + _ARRAYS):
        return is_picture(value)
    if not depth or callable(value):
        return False
    members = members_of(value) or getattr(value, "__dict__", {}).items()
    return any(hides_picture(member, depth - 1) for _, member in islice(members, MOST_PARTS))


def _is_taken_apart(value: Any, depth: int) -> bool:
    if isinstance(value, _SCALARS + _ARRAYS) or depth == _DEEPEST:
        return False
    is_sequence = isinstance(value, tuple | list)
    if not (is_sequence or isinstance(value, Mapping) or is_record(value)):
        return False
    if is_sequence and (are_pathways(value) or are_coco_records(value)):
        return False
    if is_sequence and len(value) > MOST_PARTS:
        return any(map(is_picture, _first_leaves(value)))
    if depth == 0 or (depth == 1 and not is_sequence):
        return True
    return _holds_arrays(value, _DEEPEST - depth)


def _holds_arrays(value: object, depth: int) -> bool:
    """Return whether there is a picture or a table in it, or boxes that are plain lists."""
    if isinstance(value, _ARRAYS):
        return is_image(value)
    if isinstance(value, _SCALARS) or not depth:
        return False
    if isinstance(value, Mapping) and ("boxes" in value or "bboxes" in value):
        return True
    members = islice(members_of(value), MOST_PARTS)
    return any(_holds_arrays(member, depth - 1) for _, member in members)


def _first_leaves(value: object, depth: int = 4) -> Iterator[object]:
    if isinstance(value, _ARRAYS):
        yield value
    elif depth and not isinstance(value, _SCALARS):
        is_long = isinstance(value, tuple | list) and len(value) > MOST_PARTS
        for _, member in islice(members_of(value), 2 if is_long else 8 * MOST_PARTS):
            yield from _first_leaves(member, depth - 1)


def are_coco_records(value: object) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return isinstance(value[0], dict) and "category_id" in value[0]


def is_picture(value: object) -> bool:
    """Return whether it has the shape of an image, a clip or a label mask."""
    if isinstance(value, PIL.Image.Image):
        return True
    if not isinstance(value, np.ndarray | torch.Tensor) or isinstance(value, _COORDINATES):
        return False
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biuf":
        return False
    shape = value.shape
    is_table = len(shape) == 2 and shape[1] <= WIDEST_TABLE
    return 1 < len(shape) < 5 and 0 not in shape and not is_table


def holds_image(value: object) -> bool:
    """Return whether there is a picture in it that is not declared as a label mask."""
    leaves = _first_leaves(value)
    return any(is_picture(leaf) and not isinstance(leaf, tv_tensors.Mask) for leaf in leaves)


def image_key(item: Mapping[Any, object]) -> Hashable:
    """Return the key that holds the main image, or None if there is no image."""
    for key in IMAGE_KEYS:
        if key in item and holds_image(item[key]):
            return key
    holding = [key for key, value in item.items() if holds_image(value)]
    return min(holding, key=_doubts, default=None)


def _doubts(key: Hashable) -> tuple[bool, ...]:
    """Return what speaks against a key as that of the main image, the strongest first."""
    name = str(key)
    is_map = NOT_MASKS.search(name) and not IMAGES.search(name)  # as "padded_image" is none
    return bool(NOT_PICTURES.search(name)), bool(is_map), bool(LABEL_KEYS.search(name))


def image_index(item: Sequence[object]) -> int:
    """Return the place that holds the main image, or 0 if there is no image."""
    if is_image(item[0]):
        return 0
    for index, member in enumerate(islice(item, MOST_PARTS)):
        if holds_image(member):
            return index
    return 0


def main_keys(item: Any) -> Keys:
    """Return the keys that lead to the main image. Of a list of views, that is the first."""
    keys: list[Hashable] = []
    while len(keys) < _DEEPEST and not isinstance(item, _ARRAYS) and not are_pathways(item):
        members = item
        if isinstance(item, tuple | list):
            key: Hashable = image_index(item) if item else None
        else:
            members = dict(members_of(item))
            key = image_key(members)
        if key is None:
            break
        keys.append(key)
        item = members[key]
    return tuple(keys)
