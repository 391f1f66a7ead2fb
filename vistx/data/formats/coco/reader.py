"""COCO JSON: boxes, polygons, run lengths and keypoints."""

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any, TypeVar

import torch

from vistx.data.folders import File, printable
from vistx.data.formats.coco import records as coco_records
from vistx.data.formats.coco.records import Json
from vistx.data.formats.common.names import base_name, class_name, split_of_file
from vistx.data.formats.common.objects import target_of
from vistx.data.formats.common.pairing import Reference, Unpaired
from vistx.data.formats.common.reading import BadRecord, Reading, Record, Target, Unlisted
from vistx.data.formats.common.splits import Splits, listed_splits
from vistx.data.formats.common.tree import Tree, ends_of
from vistx.errors import VistxError
from vistx.records.schema import PERSON, Schema, Skeleton
from vistx.transforms._sizes import Size
from vistx.wording import counted

_Value = TypeVar("_Value")

_SNIFFED_BYTES = 2**15
# Past so many JSON files of another kind, a folder is taken to have one for each image.
_MAX_OTHER_FILES = 200
_KEYS = re.compile(rb'"(\w+)"\s*:')
_LISTS = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')
_FAULTS = (VistxError, LookupError, TypeError, ValueError, AttributeError, OverflowError)


@dataclass
class _Class:
    """A class of the set. Files share it by its name, since their ids may differ."""

    name: str
    rank: float  # its id in the first file that has it
    index: int = 0  # set when all files are read


@dataclass(slots=True)
class _Image:
    """An entry of "images". It has no file if it is left out."""

    file: File | None = None
    size: Size | None = None
    annotations: list[Json] = field(default_factory=list)
    has_bad_annotation: bool = False


class _ById(dict[Hashable, _Value]):
    """A table in which 1, "1" and 1.0 find each other, since tools mix them."""

    _by_number: dict[float, _Value] | None = None

    def __missing__(self, key: Hashable) -> _Value | None:
        if self._by_number is None:
            self._by_number = {_number(each): value for each, value in self.items()}
            self._by_number.pop(inf, None)
        return self._by_number.get(_number(key))


class Coco(Reading):
    """The reader of COCO sets, which may have a file for each split."""

    title = "COCO"
    box_format = "coco"

    @classmethod
    def sign(cls, tree: Tree) -> str:
        return next((file.name for file in _files(tree)), "")

    def read(self, tree: Tree) -> None:
        self._classes: dict[tuple[str, int], _Class] = {}
        self._skeleton: Skeleton | None = None
        self._has_masks = False
        self._points = 0
        files = list(_files(tree))
        self._splits = Splits()
        if not all(split_of_file(file.name) for file in files):
            self._splits = listed_splits(tree, self, tree.index)
        for file in files:
            with self.skipping(file):
                self._read_file(tree, file)

        ordered = sorted(self._classes.values(), key=lambda each: each.rank)
        for index, each in enumerate(ordered):
            each.index = index
        self.schema = Schema([each.name for each in ordered], self._skeleton)

    def target(self, record: Record, size: Size) -> Target:
        annotations, classes = record.data
        objects = []
        crowds = []
        for each in annotations:
            is_crowd = coco_records.is_crowd(each)
            if self.crowds or not is_crowd:
                objects.append(coco_records.object_of(each, classes[each["category_id"]].index))
                crowds.append(is_crowd)
        target = target_of(objects, size, has_masks=self._has_masks, points=self._points)
        target["iscrowd"] = torch.tensor(crowds, dtype=torch.int64)
        return target

    def _read_file(self, tree: Tree, file: File) -> None:
        document = _parsed(tree, file)
        images = self._images(tree, file, document["images"])
        if _has_no_labels(file, document):
            self.left_out.update(image.file for image in images.values() if image.file)
            reason = f"it has {counted(len(images), 'image')} and no annotations, so it is left out"
            self.problems.append(Unlisted(file.name, reason))
            return

        classes = self._categories(file, document)
        self._place_annotations(file, document["annotations"], images, classes)
        split = split_of_file(file.name)
        for image in images.values():
            if not image.file:
                continue
            if image.has_bad_annotation and not image.annotations:
                self.left_out.add(image.file)
                reason = f"{image.file.name!r} has only bad annotations, and is left out"
                self.problems.append(BadRecord(file.name, reason))
                continue
            splits = [split] if split else self._splits.of(image.file)
            self.add(
                Record(image.file, file.name, (image.annotations, classes), image.size, splits)
            )

    def _place_annotations(
        self, file: File, annotations: list[Json], images: _ById[_Image], classes: _ById[_Class]
    ) -> None:
        unplaced = Counter[Hashable]()
        seen = set[Hashable]()
        for place, each in enumerate(annotations):
            image = None
            try:
                image = images[each["image_id"]]
                if classes[each["category_id"]] is None:
                    raise VistxError(f"there is no category {each['category_id']!r:.40}")
                if image is None:
                    unplaced[each["image_id"]] += 1
                    continue
                coco_records.normalize(each, image.size)
                key = each.get("id")
                if key in seen and key is not None:
                    reason = f"the id {key!r:.40} is repeated; the object is kept"
                    self._report(file, "annotations", place, VistxError(reason))
                seen.add(key)
            except _FAULTS as error:
                self._report(file, "annotations", place, error)
                if image:
                    image.has_bad_annotation = True
                continue

            image.annotations.append(each)
            if each.get("keypoints"):
                self._points = max(self._points, len(each["keypoints"]) // 3)
            if each.get("segmentation"):
                self._has_masks = True
                if coco_records.covers_nothing(each):
                    reason = "its polygon has fewer than three corners, so its mask is empty"
                    self._report(file, "annotations", place, VistxError(reason))

        for key, count in unplaced.items():
            reason = f"there is no image with the id {key!r:.40}, which {count:,} annotations name"
            self.problems.append(BadRecord(file.name, reason))

    def _categories(self, file: File, document: Json) -> _ById[_Class]:
        names: dict[Hashable, str] = {}
        for place, each in enumerate(document.get("categories") or ()):
            try:
                if each["id"] in names:
                    raise VistxError(f"the id {each['id']!r:.40} is repeated")
                names[each["id"]] = class_name(each.get("name") or each["id"])
                if not self._skeleton and (each.get("keypoints") or each.get("skeleton")):
                    self._skeleton = _skeleton(each)
            except _FAULTS as error:
                self._report(file, "categories", place, error)
        if not names:
            for each in document["annotations"]:
                with suppress(*_FAULTS):
                    names[each["category_id"]] = class_name(each["category_id"])

        classes = _ById[_Class]()
        uses = Counter[str]()  # Roboflow gives two categories one name
        for key in sorted(names, key=_number):
            name = names[key]
            uses[name] += 1
            classes[key] = self._classes.setdefault((name, uses[name]), _Class(name, _number(key)))
        return classes

    def _images(self, tree: Tree, file: File, entries: list[Json]) -> _ById[_Image]:
        images = _ById[_Image]()
        references: dict[int, Reference] = {}
        faults: dict[int, Exception] = {}
        repeated = set()
        split = split_of_file(file.name)
        for place, each in enumerate(entries):
            try:
                if each["id"] in images:
                    repeated.add(each["id"])  # nothing says which of the two is labelled
                    raise VistxError(
                        f"the id {each['id']!r:.40} is repeated; both images are left out"
                    )
                images[each["id"]] = _Image(size=_size(each))
                written = each.get("file_name") or each.get("coco_url")
                if not written:
                    raise VistxError("it has no file_name")
                references[place] = Reference.to_path(written.strip(), file.name, split)
            except _FAULTS as error:
                faults[place] = error

        taken = set()
        results = tree.index.pair(list(references.values()))
        for place, found in zip(references, results, strict=True):
            if isinstance(found, Unpaired):
                faults[place] = found
            elif found in taken:
                faults[place] = VistxError(f"{found.name!r} is listed twice")
            elif entries[place]["id"] not in repeated:
                taken.add(found)
                images[entries[place]["id"]].file = found

        if len(faults) > 1 and not taken:
            first = f"images[{min(faults)}]: {_reason(faults[min(faults)])}"
            reason = f"none of its {len(entries):,} images was found ({first})"
            self.problems.append(BadRecord(file.name, reason))
        else:
            for place in sorted(faults):
                self._report(file, "images", place, faults[place])
        return images

    def _report(self, file: File, table: str, place: int, error: Exception) -> None:
        self.problems.append(BadRecord(file.name, f"{table}[{place}]: {_reason(error)}"))


def _files(tree: Tree) -> Iterator[File]:
    """Yield the COCO files, told by their two ends from captions and other JSON."""
    files = sorted(tree.annotations(".json"), key=lambda file: file.name.count("/"))
    if tree.is_chosen and len(files) == 1:
        yield from files
        return
    others = 0
    for file in files:
        if _looks_like_coco(ends_of(file, _SNIFFED_BYTES)):
            yield file
            continue
        others += 1
        if others == _MAX_OTHER_FILES:
            return


def _looks_like_coco(ends: bytes) -> bool:
    """Return False also for captions and for classes of whole images, which share COCO's layout."""
    lists = set(_LISTS.findall(ends))
    keys = set(_KEYS.findall(ends))
    if keys & {b"caption", b"category_id"} and not keys & {b"bbox", b"segmentation", b"keypoints"}:
        return False
    has_records = bool(keys & {b"file_name", b"category_id"})
    return bool(lists) and (has_records or lists > {b"categories"})


def _parsed(tree: Tree, file: File) -> Json:
    text = tree.text(file)
    tree.count_against_limits(file, text.count('"category_id"'), vertices=text.count(",") // 2)
    document = parsed_json(text)
    match document:
        case {"images": list(), "annotations": list()} | {"images": list(), "categories": list()}:
            tables = (document.get("annotations") or [], document.get("categories") or [])
            if all(isinstance(table, list) for table in tables):
                return document
    raise VistxError('COCO JSON is an object with the lists "images" and "annotations"')


def parsed_json(text: str) -> Any:
    if not text.strip():
        raise VistxError("the file is empty")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise VistxError(f"it is not valid JSON: {error}") from error


def _has_no_labels(file: File, document: Json) -> bool:
    """Return whether a file only lists images, as one of a test set does.

    Elsewhere, an empty list of annotations says that the images are background.
    """
    if not isinstance(document.get("annotations"), list):
        return True
    is_withheld = split_of_file(file.name) == "test" or "image_info" in base_name(file.name)
    return is_withheld and not document["annotations"]


def _reason(error: Exception) -> str:
    if isinstance(error, VistxError):
        return str(error)
    if isinstance(error, KeyError):
        return f"it has no {error}"
    return "it is not as COCO has it"


def _number(key: Any) -> float:
    """Return the number that an id spells, or infinity."""
    for kind in (int, float):  # as a float, a long id would lose its last digits
        with suppress(TypeError, ValueError):
            number: float = kind(str(key))
            return number
    return inf


def _size(image: Json) -> Size | None:
    try:
        return int(image["height"]), int(image["width"])
    except _FAULTS:
        return None


def _skeleton(category: Json) -> Skeleton:
    names = [printable(str(name)) for name in category.get("keypoints") or ()]
    limbs = [(int(start), int(end)) for start, end in category.get("skeleton") or ()]
    if not limbs:
        return PERSON if tuple(names) == PERSON.names else Skeleton(names, [])
    first = min(1, *map(min, limbs))  # COCO counts from 1, and some tools from 0
    return Skeleton(names, [(start - first, end - first) for start, end in limbs])
