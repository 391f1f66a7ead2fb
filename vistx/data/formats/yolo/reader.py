"""Read YOLO datasets as Ultralytics and Darknet write them: a text file for each image.

A *row* is the numbers on one line: a class id, and then a box, a polygon or a *pose* (a box with
keypoints). A model's predictions add a confidence at the end.

The files are read in two passes. The first only parses the numbers. All rows together then show
whether the long rows are polygons or poses, and the second pass checks each row.
"""

from collections.abc import Container, Sequence

import numpy as np

from vistx.data.folders import File
from vistx.data.formats.common.backgrounds import find_background_images
from vistx.data.formats.common.base import AnnotatedImage, FormatReader
from vistx.data.formats.common.class_lists import read_class_list
from vistx.data.formats.common.names import folded_parts, stem_of
from vistx.data.formats.common.objects import AnnotatedObject, Target, objects_to_target
from vistx.data.formats.common.outlines import bounding_box
from vistx.data.formats.common.splits import SplitMembership, read_split_lists
from vistx.data.formats.common.tree import FileTree
from vistx.data.formats.yolo.columns import check_confidence_is_last, infer_pose_shape
from vistx.data.formats.yolo.data_yaml import DataYaml, detect_data_yaml, read_data_yaml
from vistx.data.formats.yolo.label_files import (
    ParsedLabelFile,
    detect_label_file,
    pair_label_files,
    parse_label_file,
)
from vistx.data.formats.yolo.lines import BOX_ROW_LENGTH, PoseShape, Row, check_row
from vistx.data.formats.yolo.yaml_fields import MAX_CLASSES
from vistx.errors import VistxError
from vistx.records.schema import Schema
from vistx.transforms._sizes import Size
from vistx.wording import counted

YoloImage = AnnotatedImage[list[Row]]

# The visibility of a keypoint that is labelled and not hidden.
_VISIBLE = 2


class YoloReader(FormatReader[list[Row]]):
    """The reader of YOLO's boxes, polygons and poses."""

    name = "yolo"
    title = "YOLO"
    file_kind = "YOLO text"
    box_format = "yolo"

    def __init__(self, split: str | None = None, *, keeps_crowds: bool = True) -> None:
        super().__init__(split, keeps_crowds=keeps_crowds)
        # These describe the whole dataset, so that all of its targets have the same keys.
        self._pose_shape: PoseShape | None = None
        self._has_masks = False

    @classmethod
    def detect(cls, tree: FileTree) -> str | None:
        text_files = tree.annotation_files(".txt")
        files_with_images = [file for file in text_files if stem_of(file.name) in tree.index]
        label_file = detect_label_file(tree, files_with_images)
        if label_file:
            return label_file

        # With no good label file, a data.yaml may still show the format.
        if tree.has_chosen_labels and not tree.has_chosen_yaml:  # `annotations=` points elsewhere
            return None
        # A classification dataset may have a data.yaml too, but it has no folder named `images`.
        if files_with_images or any("images" in folded_parts(image.name) for image in tree.images):
            return detect_data_yaml(tree)
        return None

    def read(self, tree: FileTree) -> None:
        data_yaml = read_data_yaml(tree, self.log)
        splits = self._read_splits(tree, data_yaml)
        class_names = data_yaml.class_names
        if not class_names:
            class_names = dict(enumerate(read_class_list(tree, self.log)))

        pairs = pair_label_files(tree, self.log)
        label_files = self._parse_files(tree, pairs)
        self._pose_shape = self._find_pose_shape(data_yaml, label_files)
        # Either the keys of the dict, or a range.
        class_ids = class_names or range(data_yaml.class_count or MAX_CLASSES)
        images = self._check_files(label_files, class_ids)
        self._build_schema(images, class_names, data_yaml)

        # An image whose file could not be read must not count as background (having no objects).
        labelled = {annotated.image for annotated in images}
        self.log.left_out |= set(pairs.values()) - labelled
        images += self._find_backgrounds(tree, pairs, splits)

        if tree.has_chosen_yaml and self.split is None:
            images = self._keep_listed_images(images, data_yaml)
        self.add_with_backgrounds(
            [annotated._replace(splits=splits.splits_of(annotated.image)) for annotated in images]
        )

    def make_target(self, annotated: YoloImage, size: Size) -> Target:
        height, width = size
        scale = np.array([width, height])
        objects = [_row_to_object(row, scale, self._pose_shape) for row in annotated.labels]
        keypoint_count = self._pose_shape.keypoint_count if self._pose_shape else 0
        return objects_to_target(
            objects, size, has_masks=self._has_masks, keypoint_count=keypoint_count
        )

    def _read_splits(self, tree: FileTree, data_yaml: DataYaml) -> SplitMembership:
        """Return the splits of the data.yaml, or else those of lists such as train.txt."""
        if data_yaml.splits.images_by_split:
            self.log.listed_splits.update(data_yaml.splits.images_by_split)
            return data_yaml.splits
        return read_split_lists(tree, self.log, tree.index)

    def _parse_files(self, tree: FileTree, pairs: dict[File, File]) -> list[ParsedLabelFile]:
        label_files = []
        for file, image in pairs.items():
            with self.log.reading(file):
                label_files.append(parse_label_file(tree, file, image))
        return label_files

    def _find_pose_shape(
        self, data_yaml: DataYaml, label_files: Sequence[ParsedLabelFile]
    ) -> PoseShape | None:
        """Return the layout of the dataset's keypoints, or None if its long rows are polygons."""
        rows: list[Row] = []
        for label_file in label_files:
            rows.extend(label_file.rows.values())
        check_confidence_is_last(rows)
        return data_yaml.pose_shape or self._infer_pose_shape(rows)

    def _infer_pose_shape(self, rows: Sequence[Row]) -> PoseShape | None:
        """Distinguish poses from polygons without a data.yaml. The subclasses override this."""
        return infer_pose_shape(rows, are_known_poses=False)

    def _check_files(
        self, label_files: Sequence[ParsedLabelFile], class_ids: Container[int]
    ) -> list[YoloImage]:
        """Return each image with its good rows. If all are bad, the log catches that error."""
        images = []
        for label_file in label_files:
            with self.log.reading(label_file.file):
                rows = self._check_rows(label_file, class_ids)
                images.append(AnnotatedImage(label_file.image, label_file.file.name, rows))
        return images

    def _check_rows(self, label_file: ParsedLabelFile, class_ids: Container[int]) -> list[Row]:
        """Return a file's good rows without their confidences, and report its bad lines."""
        # A polygon has an odd number of values with its class. An even number means a confidence.
        is_file_scored = all(len(row) % 2 == 0 for row in label_file.rows.values())
        errors = dict(label_file.errors)
        good_rows = []
        for line_number, row in label_file.rows.items():
            try:
                row = check_row(row, self._pose_shape, is_file_scored=is_file_scored)
                class_id = row[0]
                if not class_id.is_integer() or int(class_id) not in class_ids:
                    raise VistxError(f"there is no class {class_id:g}")
                good_rows.append(row)
            except VistxError as error:
                errors[line_number] = str(error)

        reasons = [f"line {number}: {reason}" for number, reason in sorted(errors.items())]
        self.log.report_bad_objects(label_file.file, reasons, good_objects=len(good_rows))
        return good_rows

    def _build_schema(
        self, images: Sequence[YoloImage], class_names: dict[int, str], data_yaml: DataYaml
    ) -> None:
        """Set the schema, and note whether the dataset has polygons."""
        rows: list[Row] = []
        for annotated in images:
            rows.extend(annotated.labels)
        if self._pose_shape is None:
            self._has_masks = any(len(row) > BOX_ROW_LENGTH for row in rows)

        if class_names:
            class_count = max(class_names) + 1
        elif data_yaml.class_count:
            class_count = data_yaml.class_count
        else:
            highest_id = max((row[0] for row in rows), default=-1)
            class_count = int(highest_id) + 1
        classes = [class_names.get(class_id, str(class_id)) for class_id in range(class_count)]
        self.schema = Schema(classes, data_yaml.skeleton)

    def _find_backgrounds(
        self, tree: FileTree, pairs: dict[File, File], splits: SplitMembership
    ) -> list[YoloImage]:
        """Return the images without a label file that are among the others or in a split's list."""
        candidates = set(find_background_images(tree, pairs)) | splits.listed_images()
        backgrounds = candidates - set(pairs.values()) - self.log.left_out
        return [AnnotatedImage(image, source="", labels=[]) for image in sorted(backgrounds)]

    def _keep_listed_images(self, images: list[YoloImage], data_yaml: DataYaml) -> list[YoloImage]:
        """Keep only the images in the splits of a data.yaml, which may describe just one fold."""
        listed = data_yaml.splits.listed_images()
        unlisted = [annotated.image for annotated in images if annotated.image not in listed]
        if not listed or not unlisted:
            return images

        self.log.left_out.update(unlisted)
        count = counted(len(unlisted), "image")
        reason = f"its splits leave out {count}, such as {unlisted[0].name!r}"
        self.log.report_note(data_yaml.source, reason)
        return [annotated for annotated in images if annotated.image in listed]


class YoloPoseReader(YoloReader):
    """The reader of a YOLO dataset whose long rows the user has declared to be poses."""

    name = "yolo-poses"
    is_auto_detected = False

    def _infer_pose_shape(self, rows: Sequence[Row]) -> PoseShape | None:
        return infer_pose_shape(rows, are_known_poses=True)


class YoloPolygonReader(YoloReader):
    """The reader of a YOLO dataset whose long rows the user has declared to be polygons.

    This only replaces the guess. A `kpt_shape` in the data.yaml still makes them poses.
    """

    name = "yolo-polygons"
    is_auto_detected = False

    def _infer_pose_shape(self, rows: Sequence[Row]) -> PoseShape | None:
        return None


def _row_to_object(row: Row, scale: np.ndarray, pose_shape: PoseShape | None) -> AnnotatedObject:
    """Return the object of a checked row, in pixels. `scale` is the image's [width, height]."""
    label = int(row[0])
    numbers = np.array(row[1:])
    if pose_shape is None and len(row) > BOX_ROW_LENGTH:
        corners = numbers.reshape(-1, 2) * scale
        outline = [corners.ravel().tolist()]
        return AnnotatedObject(label, bounding_box(outline), outline)

    centre, sides = numbers[:4].reshape(2, 2) * scale
    top_left = centre - sides / 2
    bottom_right = centre + sides / 2
    box = [*top_left, *bottom_right]
    if pose_shape is None:
        return AnnotatedObject(label, box)

    points = numbers[4:].reshape(-1, pose_shape.numbers_per_point)
    keypoints = np.hstack([points[:, :2] * scale, _visibility_of(points)])
    return AnnotatedObject(label, box, keypoints=keypoints.ravel().tolist())


def _visibility_of(points: np.ndarray) -> np.ndarray:
    """Return the (K, 1) visibility of keypoints that are given as (K, 3), or as (K, 2) without."""
    if points.shape[1] == 3:
        return points[:, 2:]
    # A point that is not labelled is at (0, 0), or is negative.
    x, y = np.hsplit(points, 2)
    is_labelled = (x >= 0) & (y >= 0) & (x + y > 0)
    return np.where(is_labelled, _VISIBLE, 0)
