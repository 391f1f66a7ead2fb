"""Turn the categories of one or more COCO files into one list of classes."""

from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass

from vistx.data.folders import File, to_valid_utf8
from vistx.data.formats.coco.files import RECORD_ERRORS, JsonObject, explain_record_error
from vistx.data.formats.coco.ids import IdTable, id_as_number
from vistx.data.formats.common.names import normalize_class_name
from vistx.data.formats.common.reading import ReadingLog
from vistx.errors import VistxError
from vistx.records.schema import PERSON, Schema, Skeleton


@dataclass
class CocoClass:
    """A class of the dataset. It represents the categories with this name in all COCO files.

    Attributes:
        name: The category's name.
        first_id: Its id in the first file that has it. The classes are sorted by this. An id
            that is not a number is infinity, and so comes last.
        label: Its index among the classes. That is known only when all files are read.
    """

    name: str
    first_id: float
    label: int = 0


class CategoryCollector:
    """The classes of all COCO files. They are matched by name, since their ids may differ."""

    def __init__(self) -> None:
        # Roboflow repeats a category's name within a file, so a key is (name, 1), (name, 2), ...
        # Those stay separate classes of one name. Only across files are equal keys merged.
        self._classes: dict[tuple[str, int], CocoClass] = {}
        self._skeleton: Skeleton | None = None

    def add_file(self, file: File, document: JsonObject, log: ReadingLog) -> IdTable[CocoClass]:
        """Add a file's categories, and return the class of each category id in that file."""
        names = self._read_categories(file, document, log)
        if not names:
            names = _names_from_annotations(document["annotations"])

        classes = IdTable[CocoClass]()
        occurrences = Counter[str]()
        for category_id in sorted(names, key=id_as_number):
            name = names[category_id]
            occurrences[name] += 1
            key = (name, occurrences[name])
            if key not in self._classes:
                self._classes[key] = CocoClass(name, id_as_number(category_id))
            classes[category_id] = self._classes[key]
        return classes

    def number_classes(self) -> Schema:
        """Set each class's label, in the order of the ids and without gaps. Return the schema."""
        ordered = sorted(self._classes.values(), key=lambda coco_class: coco_class.first_id)
        for label, coco_class in enumerate(ordered):
            coco_class.label = label
        return Schema([coco_class.name for coco_class in ordered], self._skeleton)

    def _read_categories(
        self, file: File, document: JsonObject, log: ReadingLog
    ) -> dict[Hashable, str]:
        """Return the name of each category by its id, and keep the dataset's first skeleton."""
        names: dict[Hashable, str] = {}
        for position, category in enumerate(document.get("categories") or ()):
            try:
                category_id = category["id"]
                if category_id in names:
                    raise VistxError(f"the id {category_id!r:.40} is repeated")
                names[category_id] = normalize_class_name(category.get("name") or category_id)
                has_skeleton = category.get("keypoints") or category.get("skeleton")
                if has_skeleton and self._skeleton is None:
                    self._skeleton = _read_skeleton(category)
            except RECORD_ERRORS as error:
                reason = f"categories[{position}]: {explain_record_error(error)}"
                log.report_bad_record(file.name, reason)
        return names


def _names_from_annotations(annotations: list[JsonObject]) -> dict[Hashable, str]:
    """Name each category by its id, for a file that lists no categories."""
    names: dict[Hashable, str] = {}
    for annotation in annotations:
        with suppress(*RECORD_ERRORS):  # a bad annotation is reported when it is read
            category_id = annotation["category_id"]
            names[category_id] = normalize_class_name(category_id)
    return names


def _read_skeleton(category: JsonObject) -> Skeleton:
    """Return a category's keypoint names, and its limbs as pairs of indices from 0."""
    names = [to_valid_utf8(str(name)) for name in category.get("keypoints") or ()]
    limbs = [(int(start), int(end)) for start, end in category.get("skeleton") or ()]
    if not limbs:
        if tuple(names) == PERSON.names:
            return PERSON
        return Skeleton(names, [])

    # COCO counts keypoints from 1, and some tools count from 0. The guess is 1 unless a limb has 0.
    lowest_index = min(min(limb) for limb in limbs)
    first_index = min(1, lowest_index)
    return Skeleton(names, [(start - first_index, end - first_index) for start, end in limbs])
