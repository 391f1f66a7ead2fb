"""Find the numbers in one item's annotation, wherever its dataset keeps that.

If a dataset moves its boxes by hand, no step is given them, and only the annotation tells where
they began. vistx does not know its format, so it collects every number from two places: the text
files that the item opened, and the *records* that the dataset holds for the item in its lists,
dicts and tables. The line "dog1.jpg 48,240,195,371,11" in a list gives [48, 240, 195, 371, 11].
"""

import inspect
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from numbers import Real
from types import SimpleNamespace
from typing import Any, TypeGuard

import numpy as np
import torch
from torch.utils.data import Subset

from vistx.data.folders import suffix_of
from vistx.data.outputs.fields import members_of
from vistx.images.files import SUFFIXES
from vistx.rules.labels.boxes.geometry import centres_of
from vistx.transforms._sizes import Size

_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
# This matches one value in a line of text, of CSV, of JSON or of XML.
_FIELD = re.compile(r"""[^\s,;:|=()\[\]{}<>"']+""")
_NUMERIC_FIELD = re.compile(f"-?{_NUMBER}(?:e-?[0-9]+)?")
_TEXT_SUFFIXES = (".txt", ".xml", ".json", ".csv")
# A file of this many bytes labels many images, and holds almost any number by chance.
_LONGEST_TEXT = 50_000
# The search of an item's records opens no more containers once it has found this many values.
_MAX_VALUES = 5000
# This many boxes are enough to tell whether all are annotated.
_MAX_CHECKED_BOXES = 32
# A coordinate that was rounded on its way differs by fewer pixels than this.
_SAME_PIXELS = 0.3
# A corner within this many pixels of the top or the left edge may have been clipped.
_AT_THE_EDGE = 1.5
# A row of a dataset's list names its file among this many first values, if at all.
_MAX_NAME_FIELDS = 4


def numbers_of(
    dataset: Any, index: int, files: Sequence[str], has_keypoints: bool = False
) -> list[float]:
    """Return the numbers in the text files that an item opened, and then those in its records."""
    dataset, index = _unwrapped(dataset, index)
    return _numbers(dataset, index, files, has_keypoints)


def numbers_of_images(
    dataset: Any, index: int, files: Sequence[str], images: Sequence[str], has_keypoints: bool
) -> list[list[float]]:
    """Return the numbers of each image of an item, such as the tiles of a mosaic.

    Args:
        dataset: The dataset that holds the item.
        index: The item's index.
        files: All the files that the item opened.
        images: The file of each image, or "" for an image that came from no file.
        has_keypoints: Whether to take the numbers that records hold as keypoints too.
    """
    if len(images) == 1:
        return [numbers_of(dataset, index, files, has_keypoints)]
    dataset, index = _unwrapped(dataset, index)
    indices = _indices_by_stem(dataset, {_stem(image) for image in images if image})
    texts = [file for file in files if suffix_of(file) in _TEXT_SUFFIXES]
    numbers = []
    for image in images:
        own_texts = [file for file in texts if _stem(file) == _stem(image)] or texts
        own_index = indices.get(_stem(image), index)
        numbers.append(_numbers(dataset, own_index, [image, *own_texts], has_keypoints))
    return numbers


def _unwrapped(dataset: Any, index: int) -> tuple[Any, int]:
    """Return the dataset inside any `Subset`, and the item's index in that dataset."""
    while type(dataset) is Subset:
        index = int(dataset.indices[index])
        dataset = dataset.dataset
    return dataset, index


def _numbers(dataset: Any, index: int, files: Sequence[str], has_keypoints: bool) -> list[float]:
    numbers = []
    for path in files:
        if suffix_of(path) in _TEXT_SUFFIXES:
            numbers += _numbers_in_file(path)
    skipped_keys = ("segmentation",) if has_keypoints else ("segmentation", "keypoints")
    return numbers + _numbers_in_records(list(_records(dataset, index, files)), skipped_keys)


def _indices_by_stem(dataset: Any, stems: set[str]) -> dict[str, int]:
    """Return the indices of the items whose image files have these stems.

    The dataset's lists may name the files, or hold COCO ids that stand for them.
    """
    reachable: list[Any] = _reachable_from(dataset)
    coco_images: Mapping[object, object] = next(
        (value.imgs for value in reachable if _is_coco(value)), {}
    )
    indices: dict[str, int] = {}
    for rows in _rows_among(reachable, dataset):
        if not _stem_in(rows[0], coco_images):
            continue
        for index, row in enumerate(rows):
            if isinstance(row, str) and not any(map(row.__contains__, stems)):
                continue  # this test is far quicker than parsing the line
            stem = _stem_in(row, coco_images)
            if stem in stems:
                indices.setdefault(stem, index)
        if len(indices) == len(stems):
            break
    return indices


def _stem_in(row: object, coco_images: Mapping[object, object]) -> str:
    """Return the stem of the first name in a row of a dataset's list, or "" if it has none."""
    if isinstance(row, int):
        row = coco_images.get(row)
    parts = [row]
    if isinstance(row, Mapping):
        parts = [row["file_name"]] if "file_name" in row else list(row.values())
    elif isinstance(row, list | tuple | np.ndarray):
        parts = list(row[:_MAX_NAME_FIELDS])
    elif not isinstance(row, str | os.PathLike):
        parts = list(_attributes_of(row).values())
    for part in parts:
        if isinstance(part, str | os.PathLike):
            return _stem(_file_in(os.fspath(part)))
    return ""


def _file_in(text: str) -> str:
    """Return the image's file if the text is a line of annotation, and otherwise all of it."""
    if suffix_of(text) not in SUFFIXES:
        for field in _FIELD.finditer(text):
            if suffix_of(field[0]) in SUFFIXES:
                return field[0]
    return text


def _stem(path: str) -> str:
    """Return a file's name without its suffix, for paths with either kind of slash."""
    name = path[max(path.rfind("/"), path.rfind("\\")) + 1 :]
    return name.rpartition(".")[0] or name


def are_annotated(boxes: np.ndarray, numbers: np.ndarray, size: Size) -> bool:
    """Return whether the numbers hold each box's first corner in pixels, or its centre in 0..1."""
    is_unclipped = boxes[:, :2].min(axis=1) > _AT_THE_EDGE
    # The order may be x1, y1, x2, y2, or else x1, x2, y1, y2.
    pairs = np.vstack([_pairs(numbers, gap=1), _pairs(numbers, gap=2)])
    if _are_among(boxes[is_unclipped, :2], pairs):
        return True
    return have_annotated_centres(boxes, numbers, size)


def have_annotated_centres(boxes: np.ndarray, numbers: np.ndarray, size: Size) -> bool:
    """Return whether the numbers hold each box's centre as shares of `size`, as YOLO has it."""
    centres = centres_of(boxes)
    return _are_among(centres, _pairs(numbers, gap=1) * size[::-1])


def _pairs(numbers: np.ndarray, gap: int) -> np.ndarray:
    """Return (N, 2) pairs of each number and the number `gap` places after it."""
    return np.column_stack([numbers[:-gap], numbers[gap:]])


def _are_among(points: np.ndarray, pairs: np.ndarray) -> bool:
    """Return whether there are (N, 2) points, and each is about equal to one of the pairs."""
    distances = np.abs(points[:_MAX_CHECKED_BOXES, None] - pairs).max(axis=2)
    return bool(len(points) and (distances < _SAME_PIXELS).any(axis=1).all())


def _numbers_in_file(path: str) -> list[float]:
    try:
        with open(path, "rb") as file:
            text = file.read(_LONGEST_TEXT)
    except OSError:
        return []
    if len(text) == _LONGEST_TEXT:
        return []
    return [float(number) for number in re.findall(_NUMBER.encode(), text)]


def _numbers_in_records(records: list[object], skipped_keys: Sequence[str]) -> list[float]:
    """Return the numbers in nested records, breadth first."""
    numbers = []
    queue = list(records)
    for value in queue:
        if isinstance(value, Real):
            numbers.append(float(value))
        elif isinstance(value, str):
            numbers += _numbers_in_line(value)
        elif len(queue) < _MAX_VALUES:
            queue += _parts_of(value, skipped_keys)
    return numbers


def _numbers_in_line(line: str) -> list[float]:
    """Return the fields that are numbers, as in "dog1.jpg 48,240,195,371,11"."""
    if len(line) >= _LONGEST_TEXT:
        return []
    return [float(field) for field in _FIELD.findall(line) if _NUMERIC_FIELD.fullmatch(field)]


def _parts_of(value: object, skipped_keys: Sequence[str]) -> list[object]:
    """Return the values in an array, a container or a record, but for the skipped keys."""
    if isinstance(value, np.ndarray | torch.Tensor):
        is_small = np.prod(value.shape) < _MAX_VALUES
        return value.flatten().tolist() if is_small else []
    if isinstance(value, Mapping):
        return [part for key, part in value.items() if key not in skipped_keys]
    if isinstance(value, list | tuple):
        return list(value)
    return [part for key, part in _attributes_of(value).items() if key not in skipped_keys]


def _attributes_of(record: object) -> Mapping[Any, object]:
    """Return the fields of a dataclass or of a namespace. Anything else has none."""
    if isinstance(record, SimpleNamespace):
        return vars(record)
    return dict(members_of(record)) if is_dataclass(record) else {}


def _records(dataset: Any, index: int, files: Sequence[str]) -> Iterator[object]:
    """Yield what the dataset's lists and dicts hold under the item's index, its id or its file."""
    reachable = _reachable_from(dataset)
    rows = [entries[index] for entries in _rows_among(reachable, dataset)]
    yield from rows

    keys = _keys_of(rows, index, files)
    for value in reachable:
        if isinstance(value, Mapping):
            yield from (value[key] for key in keys if key in value)
        elif _is_data_frame(value):
            names = [key for key in (*keys, *files) if isinstance(key, str)]
            yield _rows_that_name(value, names, index, len(dataset))


def _is_data_frame(value: object) -> bool:
    return hasattr(type(value), "iloc") and hasattr(type(value), "select_dtypes")


def _rows_that_name(
    frame: Any, names: Sequence[str], index: int, item_count: int
) -> np.ndarray | None:
    """Return the rows of a pandas table that hold one of the names, as for a CSV file of boxes."""
    # A table with one row for each item need not be searched.
    parts = [frame]
    if len(frame) == item_count:
        parts.insert(0, frame.iloc[index : index + 1])
    for part in parts:
        with suppress(TypeError):  # a cell may hold what cannot be compared
            is_named = part.select_dtypes(exclude="number").isin(names).any(axis=1)
            if is_named.any():
                return part[is_named].to_numpy(object)
    return None


def _rows_among(values: Sequence[object], dataset: Any) -> list[Sequence[object]]:
    """Return the lists that have an entry for each item."""
    return [value for value in values if _is_list(value) and len(value) == len(dataset)]


def _is_list(value: object) -> TypeGuard[Sequence[object]]:
    """Return whether a value is a list, a tuple, or an array of strings or objects.

    Datasets keep their lines in such arrays because DataLoader workers share those better.
    """
    if isinstance(value, np.ndarray):
        return value.ndim > 0 and value.dtype.kind in "UO"
    return isinstance(value, list | tuple)


def _is_coco(value: object) -> bool:
    """Return whether a value looks like the `COCO` index of pycocotools."""
    return {"imgToAnns", "imgs"} <= getattr(value, "__dict__", {}).keys()


def _reachable_from(dataset: Any) -> list[object]:
    """Return a dataset's attributes, the variables that its functions use, and COCO's index."""
    values = list(getattr(dataset, "__dict__", {}).values())
    for function in filter(inspect.isfunction, [type(dataset).__getitem__, *values]):
        with suppress(ValueError):  # a cell of its closure is empty
            variables = inspect.getclosurevars(function)
            values += [*variables.globals.values(), *variables.nonlocals.values()]
    for value in list(values):
        if "imgToAnns" in getattr(value, "__dict__", ()):
            values.append(value.imgToAnns)
    return values


def _keys_of(rows: list[object], index: int, files: Sequence[str]) -> list[int | str]:
    """Return the keys under which a dict may hold the item: its id or index, and its file names."""
    keys: list[int | str] = []
    for row in rows:
        key = row.get("id") if isinstance(row, dict) else row
        if isinstance(key, int | str):
            keys.append(key)
    if not keys:
        keys.append(index)
    names = [os.path.basename(file) for file in files if suffix_of(file) in SUFFIXES]
    stems = [os.path.splitext(name)[0] for name in names]
    return [*keys, *names, *stems]
