"""Read COCO JSON: boxes, polygons, run lengths and keypoints.

A COCO file has three lists. Each record of "annotations" is one object, and refers by id to a
record of "images" and to one of "categories". A dataset may have a file for each split.
"""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import torch

from vistx.data.folders import File
from vistx.data.formats.coco.annotations import (
    annotation_to_object,
    check_and_repair_annotation,
    has_only_empty_polygons,
    is_crowd,
)
from vistx.data.formats.coco.categories import CategoryCollector, CocoClass
from vistx.data.formats.coco.files import (
    RECORD_ERRORS,
    JsonObject,
    explain_record_error,
    find_coco_files,
    parse_coco_file,
)
from vistx.data.formats.coco.ids import IdTable
from vistx.data.formats.coco.images import CocoImage, read_images
from vistx.data.formats.common.base import AnnotatedImage, FormatReader
from vistx.data.formats.common.names import base_name, split_of_file
from vistx.data.formats.common.objects import Target, objects_to_target
from vistx.data.formats.common.splits import SplitMembership, read_split_lists
from vistx.data.formats.common.tree import FileTree
from vistx.errors import VistxError
from vistx.transforms._sizes import Size
from vistx.wording import counted


class CocoLabels(NamedTuple):
    """The annotations of one image, and the class of each category id in their file."""

    annotations: list[JsonObject]
    classes: IdTable[CocoClass]


class CocoReader(FormatReader[CocoLabels]):
    """The reader of COCO datasets."""

    name = "coco"
    title = "COCO"
    file_kind = "COCO JSON"
    box_format = "coco"  # in the files; a target's boxes are XYXY

    def __init__(self, split: str | None = None, *, keeps_crowds: bool = True) -> None:
        super().__init__(split, keeps_crowds=keeps_crowds)
        # These describe the whole dataset, so that all of its targets have the same keys.
        self._has_masks = False
        self._keypoint_count = 0

    @classmethod
    def detect(cls, tree: FileTree) -> str | None:
        first = next(find_coco_files(tree), None)
        return first.name if first else None

    def read(self, tree: FileTree) -> None:
        files = list(find_coco_files(tree))
        if all(split_of_file(file.name) for file in files):
            splits = SplitMembership()  # the files' names give the splits, so train.txt is not read
        else:
            splits = read_split_lists(tree, self.log, tree.index)

        categories = CategoryCollector()
        for file in files:
            with self.log.reading(file):
                self._read_file(tree, file, categories, splits)
        self.schema = categories.number_classes()

    def make_target(self, annotated: AnnotatedImage[CocoLabels], size: Size) -> Target:
        annotations, classes = annotated.labels
        objects = []
        crowd_flags = []
        for annotation in annotations:
            crowd_flag = is_crowd(annotation)
            if crowd_flag and not self.keeps_crowds:
                continue
            label = classes[annotation["category_id"]].label
            objects.append(annotation_to_object(annotation, label))
            crowd_flags.append(crowd_flag)

        target = objects_to_target(
            objects, size, has_masks=self._has_masks, keypoint_count=self._keypoint_count
        )
        target["iscrowd"] = torch.tensor(crowd_flags, dtype=torch.int64)
        return target

    def _read_file(
        self, tree: FileTree, file: File, categories: CategoryCollector, splits: SplitMembership
    ) -> None:
        document = parse_coco_file(tree, file)
        images = read_images(file, document["images"], tree.index, self.log)
        if _only_lists_images(file, document):
            self.log.left_out.update(image.file for image in images.values() if image.file)
            reason = f"it has {counted(len(images), 'image')} and no annotations, so it is left out"
            self.log.report_note(file.name, reason)
            return

        classes = categories.add_file(file, document, self.log)
        self._assign_annotations(file, document["annotations"], images, classes)
        self._add_images(file, images, classes, splits)

    def _assign_annotations(
        self,
        file: File,
        annotations: list[JsonObject],
        images: IdTable[CocoImage],
        classes: IdTable[CocoClass],
    ) -> None:
        """Check each annotation and append it to its image, or else report it."""
        unknown_image_ids = Counter[Hashable]()
        seen_ids: set[Hashable] = set()
        for position, annotation in enumerate(annotations):
            image = None
            try:
                # An IdTable gives None for an unknown id. A KeyError is a missing field.
                image = images[annotation["image_id"]]
                if classes[annotation["category_id"]] is None:
                    raise VistxError(f"there is no category {annotation['category_id']!r:.40}")
                if image is None:
                    unknown_image_ids[annotation["image_id"]] += 1
                    continue
                check_and_repair_annotation(annotation, image.stated_size)

                annotation_id = annotation.get("id")
                if annotation_id is not None and annotation_id in seen_ids:
                    reason = f"the id {annotation_id!r:.40} is repeated; the object is kept"
                    self._report_annotation(file, position, reason)
                seen_ids.add(annotation_id)
            except RECORD_ERRORS as error:
                self._report_annotation(file, position, explain_record_error(error))
                if image is not None:
                    image.has_bad_annotation = True
                continue

            image.annotations.append(annotation)
            if annotation.get("keypoints"):
                keypoint_count = len(annotation["keypoints"]) // 3
                self._keypoint_count = max(self._keypoint_count, keypoint_count)
            if annotation.get("segmentation"):
                self._has_masks = True
                if has_only_empty_polygons(annotation):
                    reason = "its polygon has fewer than three corners, so its mask is empty"
                    self._report_annotation(file, position, reason)

        for image_id, count in unknown_image_ids.items():
            self.log.report_bad_record(
                file.name,
                f"there is no image with the id {image_id!r:.40}, which {count:,} annotations name",
            )

    def _add_images(
        self,
        file: File,
        images: IdTable[CocoImage],
        classes: IdTable[CocoClass],
        splits: SplitMembership,
    ) -> None:
        """Add the images of a file, except any that would look empty as all its labels are bad."""
        file_split = split_of_file(file.name)
        for image in images.values():
            if image.file is None:
                continue
            if image.has_bad_annotation and not image.annotations:
                self.log.left_out.add(image.file)
                reason = f"{image.file.name!r} has only bad annotations, and is left out"
                self.log.report_bad_record(file.name, reason)
                continue

            labels = CocoLabels(image.annotations, classes)
            image_splits = [file_split] if file_split else splits.splits_of(image.file)
            self.add(AnnotatedImage(image.file, file.name, labels, image.stated_size, image_splits))

    def _report_annotation(self, file: File, position: int, reason: str) -> None:
        self.log.report_bad_record(file.name, f"annotations[{position}]: {reason}")


def _only_lists_images(file: File, document: JsonObject) -> bool:
    """Return whether a file withholds its labels, as that of a test set does.

    In any other file, an empty list of annotations says that the images are background.
    """
    if not isinstance(document.get("annotations"), list):
        return True
    is_test_set = split_of_file(file.name) == "test" or "image_info" in base_name(file.name)
    return is_test_set and not document["annotations"]
