"""COCO JSON: boxes, polygons, run lengths and keypoints."""

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from math import isfinite
from typing import Any

from vistx.data.folders import File, printable
from vistx.data.formats.objects import Object, bounds, target_of
from vistx.data.formats.reading import BadRecord, Reading, Record, Target
from vistx.data.formats.tree import Tree, split_in
from vistx.data.schema import PERSON, Schema, Skeleton
from vistx.errors import VistxError
from vistx.transforms._sizes import Size

Json = dict[str, Any]

_SNIFFED_BYTES, _SNIFFED_FILES, _MOST_POINTS = 2**15, 200, 10_000
_LISTS = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')
_FIELDS = re.compile(rb'"(file_name|category_id|categories)"')
_PACKED_RUNS = re.compile("(?:[P-o]{0,6}[0-O])+")
_FAULTS = (VistxError, KeyError, TypeError, ValueError, AttributeError, OverflowError)


class Coco(Reading):
    title, box_format = "COCO", "coco"
    _has_masks, _points = False, 0

    @classmethod
    def sign(cls, tree: Tree) -> str:
        return next((file.name for file in _files(tree)), "")

    def read(self, tree: Tree) -> None:
        self._classes: dict[tuple[str, int], int] = {}
        for file in _files(tree):
            with self.skipping(file):
                self._read_file(tree, file)
        skeleton = self.schema.skeleton
        self.schema = Schema([name for name, _ in self._classes], skeleton)

    def target(self, record: Record, size: Size) -> Target:
        annotations, labels = record.data
        objects = [
            Object(labels[x["category_id"]], _box(x), _outline(x), _points(x))
            for x in annotations
            if self.crowds or x.get("iscrowd") not in (1, "1")
        ]
        return target_of(objects, size, has_masks=self._has_masks, points=self._points)

    def _read_file(self, tree: Tree, file: File) -> None:
        document = _parsed(tree, file)
        labels, images = self._categories(file, document), self._images(tree, file, document)
        unplaced, seen = Counter[Hashable](), set[Hashable]()
        repeated = []
        for place, each in enumerate(document.get("annotations") or ()):
            try:
                if each["category_id"] not in labels:
                    raise VistxError(f"there is no category {each['category_id']!r:.40}")
                if (image := images.get(each["image_id"])) is None:
                    unplaced[each["image_id"]] += 1
                    continue
                self._check(each, image[1])
                if (key := each.get("id")) in seen and key is not None:
                    repeated.append((place, key))
                seen.add(key)
                image[2].append(each)
            except _FAULTS as error:
                self._report(file, "annotations", place, error)
        for key, count in unplaced.items():
            reason = f"there is no image with the id {key!r:.40}, which {count:,} annotations name"
            self.problems.append(BadRecord(file.name, reason))
        for place, key in repeated:
            reason = f"annotations[{place}]: the id {key!r:.40} is repeated; the object is kept"
            self.problems.append(BadRecord(file.name, reason))
        splits = [*filter(None, [split_in(file.name)])]
        for found, size, annotations in images.values():
            if found:
                self.add(Record(found, file.name, (annotations, labels), size, splits))

    def _categories(self, file: File, document: Json) -> dict[Hashable, int]:
        """Each id's index. Files share a class by its name, since their ids may differ."""
        named: dict[Any, str] = {}
        for place, each in enumerate(document.get("categories") or ()):
            try:
                if each["id"] in named:
                    raise VistxError(f"the id {each['id']!r:.40} is repeated")
                named[each["id"]] = printable(str(each.get("name", each["id"])))
                if not self.schema.skeleton and (each.get("keypoints") or each.get("skeleton")):
                    self.schema = Schema(skeleton=_skeleton(each))
            except _FAULTS as error:
                self._report(file, "categories", place, error)
        if not named:
            with suppress(*_FAULTS):
                named = {x["category_id"]: str(x["category_id"]) for x in document["annotations"]}
        labels, uses = {}, Counter[str]()
        for key in sorted(named, key=lambda x: (0, x) if isinstance(x, int | float) else (1, 0)):
            uses[name := named[key]] += 1
            labels[key] = self._classes.setdefault((name, uses[name]), len(self._classes))
        # Some tools write an id as a number in one place, and as text in another.
        return {str(key): index for key, index in labels.items()} | labels

    def _images(
        self, tree: Tree, file: File, document: Json
    ) -> dict[Hashable, tuple[File | None, Size | None, list[Json]]]:
        images: dict[Hashable, tuple[File | None, Size | None, list[Json]]] = {}
        before, taken = len(self.problems), set[File]()
        for place, each in enumerate(document["images"]):
            try:
                if (key := each["id"]) in images:
                    images[key] = None, None, []  # nothing says which of the two is labelled
                    raise VistxError(f"the id {key!r:.40} is repeated; both images are left out")
                images[key] = None, None, []
                found = tree.image_at(each.get("file_name") or each["coco_url"], file.name)
                if found in taken:
                    raise VistxError(f"{found.name!r} is listed twice")
                taken.add(found)
                images[key] = found, _size(each), []
            except _FAULTS as error:
                self._report(file, "images", place, error)
        if len(self.problems) > before + 1 and not taken:
            first = self.problems[before].reason
            reason = f"none of its {len(document['images']):,} images was found ({first})"
            self.problems[before:] = [BadRecord(file.name, reason)]
        return images

    def _check(self, annotation: Json, size: Size | None) -> None:
        outline, points = annotation.get("segmentation"), annotation.get("keypoints")
        if (outline := outline and _outline(annotation)) and type(outline) is dict:
            _check_runs(outline, size)
        elif outline:
            for polygon in outline:
                if len(polygon) % 2 or not _are_numbers(polygon):
                    raise VistxError("a polygon must be a list of x and y")
        if points and (len(points) % 3 or len(points) > _MOST_POINTS or not _are_numbers(points)):
            raise VistxError("keypoints must be a list of x, y and visibility")
        if (box := annotation.get("bbox")) and type(box[0]) is str:  # as a converted CSV has them
            annotation["bbox"] = box = [float(value) for value in box]
        if (len(box) != 4 or not _are_numbers(box)) if box else not (outline or points):
            raise VistxError(f"bbox must be four numbers, got {box!r:.60}")
        if not box:
            _box(annotation)
        self._has_masks = self._has_masks or bool(outline and outline != [[]])
        self._points = max(self._points, len(points) // 3) if points else self._points

    def _report(self, file: File, table: str, place: int, error: Exception) -> None:
        reason = str(error) if isinstance(error, VistxError) else "it is not as COCO has it"
        reason = f"it has no {error}" if isinstance(error, KeyError) else reason
        self.problems.append(BadRecord(file.name, f"{table}[{place}]: {reason}"))


def _files(tree: Tree) -> Iterator[File]:
    """By their two ends, since a folder may hold a JSON file for each image, or captions."""
    files = sorted(tree.annotations(".json"), key=lambda file: file.name.count("/"))
    if tree.is_chosen and len(files) == 1:
        yield from files
        return
    for file in files[:_SNIFFED_FILES]:
        with suppress(OSError), open(file.path, "rb") as opened:
            head = opened.read(_SNIFFED_BYTES)
            opened.seek(max(len(head), opened.seek(0, 2) - _SNIFFED_BYTES))
            ends = (head + opened.read()).replace(b"\0", b"")  # which UTF-16 has between letters
            is_captions = b'"caption"' in ends and b'"category_id"' not in ends
            if _LISTS.search(ends) and _FIELDS.search(ends) and not is_captions:
                yield file


def _parsed(tree: Tree, file: File) -> Json:
    text = tree.text(file)
    tree.take(file, objects=text.count('"category_id"'), vertices=text.count(",") // 2)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise VistxError(f"it is not valid JSON: {error}") from error
    match document:
        case {"images": list(), "annotations": list()} | {"images": list(), "categories": list()}:
            if all(isinstance(document.get(x) or [], list) for x in ("annotations", "categories")):
                return document
    raise VistxError('COCO JSON is an object with the lists "images" and "annotations"')


def _are_numbers(values: Any) -> bool:
    try:
        return isfinite(sum(values))
    except TypeError:
        return False


def _check_runs(runs: Json, size: Size | None) -> None:
    (height, width), counts = runs["size"], runs["counts"]
    if size and all(size) and (height, width) != size:
        raise VistxError(f"its run lengths are for {height}×{width}, and not the image's size")
    if isinstance(counts, str):
        is_whole = bool(_PACKED_RUNS.fullmatch(counts))
    else:
        is_whole = sum(counts) == height * width and min(counts) >= 0
    if not (is_whole and height > 0 and 0 < height * width < 2**32):
        raise VistxError("its run lengths do not add up to its size")


def _size(image: Json) -> Size | None:
    with suppress(*_FAULTS):
        return int(image["height"]), int(image["width"])
    return None


def _outline(annotation: Json) -> Any:
    """Some tools leave out the list around a single polygon."""
    value = annotation.get("segmentation") or []
    if type(value) is dict and not value.get("counts"):
        return []
    return [value] if type(value) is list and value and type(value[0]) is not list else value


def _points(annotation: Json) -> list[float]:
    return annotation.get("keypoints") or []


def _box(annotation: Json) -> tuple[float, ...]:
    if box := annotation.get("bbox"):
        return box[0], box[1], box[0] + box[2], box[1] + box[3]
    points = _points(annotation)
    marked = [points[at : at + 2] for at in range(0, len(points), 3) if points[at + 2]]
    return tuple(bounds(_outline(annotation) or marked or [[0, 0]]))


def _skeleton(category: Json) -> Skeleton:
    names = [printable(str(name)) for name in category.get("keypoints") or ()]
    limbs = [(int(a), int(b)) for a, b in category.get("skeleton") or ()]
    first = min(1, *map(min, limbs)) if limbs else 1  # COCO counts from 1, and some tools from 0
    if not limbs and tuple(names) == PERSON.names:
        return PERSON
    return Skeleton(names, [(a - first, b - first) for a, b in limbs])
