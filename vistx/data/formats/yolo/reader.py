"""YOLO text files, as Ultralytics and Darknet have them: boxes, polygons and poses."""

from collections.abc import Container, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from vistx.data.folders import File
from vistx.data.formats.common.class_lists import listed_classes
from vistx.data.formats.common.names import folded, folder_of, parts_of, stem_of
from vistx.data.formats.common.objects import Object, bounds, target_of
from vistx.data.formats.common.pairing import Reference, Unpaired
from vistx.data.formats.common.reading import Reading, Record, Target, Unlisted, background_images
from vistx.data.formats.common.splits import Splits, listed_splits
from vistx.data.formats.common.tree import Tree
from vistx.data.formats.yolo import lines as yolo_lines
from vistx.data.formats.yolo.config import MAX_CLASSES, Config, config_of, describing_file
from vistx.data.formats.yolo.lines import BOX_LENGTH, PoseShape, Row
from vistx.data.sampling import spread
from vistx.errors import VistxError
from vistx.records.schema import Schema
from vistx.transforms._sizes import Size
from vistx.wording import counted

# So many files with text in them tell labels from captions and transcripts.
_SNIFFED_FILES = 32


class _LabelFile(NamedTuple):
    """A label file, before it is known whether its long lines are poses or polygons."""

    file: File
    image: File
    rows: dict[int, Row]  # by the numbers of their lines
    faults: dict[int, str]


class Yolo(Reading):
    """The reader of YOLO sets."""

    title = "YOLO"
    box_format = "yolo"
    long_rows = ""  # "poses" or "polygons", if the user says what rows longer than a box are

    @classmethod
    def sign(cls, tree: Tree) -> str:
        files = [file for file in tree.annotations(".txt") if stem_of(file.name) in tree.index]
        texts = {}
        # Where objects are rare, the spread sample may hold only empty files.
        for file in (*spread(files, _SNIFFED_FILES), *files):
            text = _text_or_nothing(tree, file)
            if text.strip():
                texts[file.name] = text
            if len(texts) == _SNIFFED_FILES:
                break
        with_rows = [name for name, text in texts.items() if yolo_lines.has_a_row(text)]
        in_label_folders = [name for name in with_rows if "labels" in parts_of(name)]
        if with_rows and (in_label_folders or 2 * len(with_rows) >= len(texts)):
            return with_rows[0]

        # Class folders may have a data.yaml too, and they have no folder named images.
        has_layout = files or any("images" in parts_of(image.name) for image in tree.images)
        if has_layout and (tree.is_yaml_chosen or not tree.is_chosen):
            return describing_file(tree)
        return ""

    def read(self, tree: Tree) -> None:
        config = config_of(tree, self)
        splits = config.splits
        self.listed_splits.update(splits.members)
        if not splits.members:
            splits = listed_splits(tree, self, tree.index)
        names = config.names or dict(enumerate(listed_classes(tree, self)))
        known_classes = names or range(config.class_count or MAX_CLASSES)

        pairs = self._pairs(tree)
        label_files = []
        for file, image in pairs:
            with self.skipping(file):
                label_files.append(_parsed(tree, file, image))
        self._pose = self._pose_of(config, label_files)

        records = []
        for each in label_files:
            with self.skipping(each.file):
                rows = self._good_rows(each, known_classes)
                records.append(Record(each.image, each.file.name, rows))
        self._describe(records, names, config)

        self.left_out |= {image for _, image in pairs} - {record.image for record in records}
        records += self._backgrounds(tree, pairs, splits)
        if tree.is_yaml_chosen and self.split is None:
            records = self._only_listed(records, config)
        self.add_with_backgrounds(
            [record._replace(splits=splits.of(record.image)) for record in records]
        )

    def target(self, record: Record, size: Size) -> Target:
        scale = np.array(size[::-1])
        objects = [self._object(row, scale) for row in record.data]
        points = self._pose.points if self._pose else 0
        return target_of(objects, size, has_masks=self._has_masks, points=points)

    def _pairs(self, tree: Tree) -> list[tuple[File, File]]:
        """Return each label file with its image."""
        files = []
        for file in tree.annotations(".txt"):
            if file in self.opened:  # it lists images or classes
                continue
            has_image = stem_of(file.name) in tree.index
            if has_image or yolo_lines.has_a_row(_text_or_nothing(tree, file)):
                files.append(file)

        pairs = []
        images = tree.index.pair([Reference.to_namesake(file) for file in files])
        for file, image in zip(files, images, strict=True):
            if isinstance(image, Unpaired):
                self.report_unpaired(file, image)
            else:
                pairs.append((file, image))
        return self._without_rivals(pairs)

    def _without_rivals(self, pairs: list[tuple[File, File]]) -> list[tuple[File, File]]:
        """Leave out copies, such as labels_old, of a folder in which Ultralytics would look."""
        folders = {(folder_of(file.name), folder_of(image.name)) for file, image in pairs}
        usual = {images: labels for labels, images in folders if _is_usual(labels, images)}
        kept = []
        for file, image in pairs:
            folder = usual.get(folder_of(image.name), folder_of(file.name))
            if folder == folder_of(file.name):
                kept.append((file, image))
            else:
                self.opened.add(file)
                reason = f"it is not read, since its image's labels are in {folder!r}"
                self.problems.append(Unlisted(file.name, reason))
        return kept

    def _pose_of(self, config: Config, label_files: Sequence[_LabelFile]) -> PoseShape | None:
        rows = [row for each in label_files for row in each.rows.values()]
        yolo_lines.check_confidence_is_last(rows)
        if config.keypoints:
            return PoseShape(*config.keypoints)
        if self.long_rows == "polygons":
            return None
        return yolo_lines.pose_shape(rows, are_poses=self.long_rows == "poses")

    def _good_rows(self, label_file: _LabelFile, known_classes: Container[float]) -> list[Row]:
        is_scored = all(len(row) % 2 == 0 for row in label_file.rows.values())
        faults = label_file.faults
        rows = []
        for number, row in label_file.rows.items():
            try:
                row = yolo_lines.without_confidence(row, self._pose, is_scored)
                if row[0] % 1 or int(row[0]) not in known_classes:
                    raise VistxError(f"there is no class {row[0]:g}")
                rows.append(row)
            except VistxError as error:
                faults[number] = str(error)
        reasons = [f"line {number}: {faults[number]}" for number in sorted(faults)]
        self.report_bad_objects(label_file.file, reasons, len(rows))
        return rows

    def _describe(self, records: Sequence[Record], names: dict[int, str], config: Config) -> None:
        rows = [row for record in records for row in record.data]
        self._has_masks = not self._pose and any(len(row) > BOX_LENGTH for row in rows)
        if names:
            count = max(names) + 1
        else:
            count = config.class_count or int(max((row[0] for row in rows), default=-1)) + 1
        classes = [names.get(index, str(index)) for index in range(count)]
        self.schema = Schema(classes, config.skeleton)

    def _backgrounds(
        self, tree: Tree, pairs: Sequence[tuple[File, File]], splits: Splits
    ) -> list[Record]:
        images = set(background_images(tree, pairs)).union(*splits.members.values())
        images -= {image for _, image in pairs} | self.left_out
        return [Record(image, "", []) for image in sorted(images)]

    def _only_listed(self, records: list[Record], config: Config) -> list[Record]:
        """Keep to the splits of a data.yaml that the user has named, such as that of one fold."""
        listed = set().union(*config.splits.members.values())
        others = [record.image for record in records if record.image not in listed]
        if not listed or not others:
            return records
        self.left_out.update(others)
        reason = f"its splits leave out {counted(len(others), 'image')}, such as {others[0].name!r}"
        self.problems.append(Unlisted(config.source, reason))
        return [record for record in records if record.image in listed]

    def _object(self, row: Row, scale: np.ndarray) -> Object:
        label = int(row[0])
        numbers = np.array(row[1:])
        if len(row) > BOX_LENGTH and not self._pose:
            polygon = (numbers.reshape(-1, 2) * scale).ravel().tolist()
            return Object(label, bounds([polygon]), [polygon])

        centre, sides = numbers[:4].reshape(2, 2) * scale
        box = [*(centre - sides / 2), *(centre + sides / 2)]
        if not self._pose:
            return Object(label, box)

        points = numbers[4:].reshape(-1, self._pose.numbers)
        visibility = points[:, 2:]
        if self._pose.numbers == 2:  # a point that is not labelled is at (0, 0), or negative
            x, y = np.hsplit(points, 2)
            visibility = 2 * ((x >= 0) & (y >= 0) & (x + y > 0))
        keypoints = np.hstack([points[:, :2] * scale, visibility])
        return Object(label, box, keypoints=keypoints.ravel().tolist())


class YoloPoses(Yolo):
    long_rows = "poses"


class YoloPolygons(Yolo):
    long_rows = "polygons"


def _parsed(tree: Tree, file: File, image: File) -> _LabelFile:
    text = tree.text(file)
    lines = text.splitlines()
    tree.count_against_limits(file, objects=len(lines), vertices=text.count(".") // 2)
    parsed = _LabelFile(file, image, {}, {})
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            parsed.rows[number] = yolo_lines.row_of(line)
        except VistxError as error:
            parsed.faults[number] = str(error)
    return parsed


def _is_usual(label_folder: str, image_folder: str) -> bool:
    """Return whether the labels are where Ultralytics looks: the last `images` is `labels`."""
    above, images, below = f"/{folded(image_folder)}/".rpartition("/images/")
    return bool(images) and f"/{folded(label_folder)}/" == f"{above}/labels/{below}"


def _text_or_nothing(tree: Tree, file: File) -> str:
    with suppress(VistxError):
        return tree.text(file)
    return ""
