"""The numbers in one item's annotation, wherever its dataset keeps that."""

import inspect
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from vistx.data.folders import suffix_of
from vistx.images.files import SUFFIXES
from vistx.transforms._sizes import Size

_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_TEXT, _LONGEST_TEXT, _MOST_NUMBERS = (".txt", ".xml", ".json", ".csv"), 50_000, 5000
_MOST_POINTS = 32
_SAME = 0.3
"""In pixels. A coordinate that was rounded on its way differs by less."""


def numbers_of(dataset: Any, index: int, files: Sequence[str]) -> list[float]:
    """In their order: from the small text files that it opened, and from its records."""
    found: list[float] = []
    for path in (each for each in files if suffix_of(each) in _TEXT):
        with suppress(OSError), open(path, "rb") as file:
            if len(text := file.read(_LONGEST_TEXT)) < _LONGEST_TEXT:
                found += map(float, re.findall(_NUMBER.encode(), text))
    while type(dataset) is Subset:
        dataset, index = dataset.dataset, int(dataset.indices[index])
    values = list(_records(dataset, index, files))
    for value in values:  # which grows
        if isinstance(value, Real) or (isinstance(value, str) and re.fullmatch(_NUMBER, value)):
            found.append(float(value))
        elif len(values) < _MOST_NUMBERS:
            values += _parts(value)
    return found


def are_annotated(boxes: np.ndarray, numbers: np.ndarray, size: Size) -> bool:
    """Return whether the numbers hold each box's first corner in pixels, or its centre in 0..1."""
    corners = boxes[boxes[:, :2].min(1) > 1.5, :2]
    pairs = np.vstack([np.c_[numbers[:-gap], numbers[gap:]] for gap in (1, 2)])
    return _are_among(corners, pairs) or have_annotated_centres(boxes, numbers, size)


def have_annotated_centres(boxes: np.ndarray, numbers: np.ndarray, size: Size) -> bool:
    """Return whether the numbers hold each box's centre as shares of `size`, as YOLO has it."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return _are_among(centres, np.c_[numbers[:-1], numbers[1:]] * size[::-1])


def _are_among(points: np.ndarray, pairs: np.ndarray) -> bool:
    distances = np.abs(points[:_MOST_POINTS, None] - pairs).max(2)
    return bool(len(points) and (distances < _SAME).any(1).all())


def _records(dataset: Any, index: int, files: Sequence[str]) -> Iterator[object]:
    """What the lists and dicts that it can reach have under its index, its id or its file."""
    held = [*getattr(dataset, "__dict__", {}).values()]
    for function in filter(inspect.isfunction, [type(dataset).__getitem__, *held]):
        with suppress(ValueError):  # that a cell is empty
            names = inspect.getclosurevars(function)
            held += [*names.globals.values(), *names.nonlocals.values()]
    held += [each.imgToAnns for each in held if "imgToAnns" in getattr(each, "__dict__", ())]
    rows = [x[index] for x in held if isinstance(x, list | tuple) and len(x) == len(dataset)]
    images = [os.path.basename(each) for each in files if suffix_of(each) in SUFFIXES]
    ids = [x.get("id") if isinstance(x, dict) else x for x in rows]
    keys = [x for x in ids if isinstance(x, int | str)] or [index]
    keys += [*images, *(os.path.splitext(name)[0] for name in images)]
    yield from rows
    yield from (x[key] for x in held if isinstance(x, Mapping) for key in keys if key in x)


def _parts(value: object) -> list[object]:
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.flatten().tolist() if np.prod(value.shape) < _MOST_NUMBERS else []
    if isinstance(value, Mapping):
        return [x for key, x in value.items() if key not in ("segmentation", "keypoints")]
    return list(value) if isinstance(value, list | tuple) else []
