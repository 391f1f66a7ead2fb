"""YOLO text files, as Ultralytics and Darknet have them: boxes, polygons and poses."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from math import isfinite

import numpy as np

from vistx.data.folders import File
from vistx.data.formats.objects import Object, bounds, target_of
from vistx.data.formats.reading import Ambiguous, BadRecord, Reading, Record, Target
from vistx.data.formats.tree import Tree, partner, stem_of
from vistx.data.formats.yolo_config import MOST_CLASSES, Config, config_of
from vistx.data.schema import Schema
from vistx.errors import VistxError
from vistx.transforms._sizes import Size

Row = Sequence[float]
"""The class, and the numbers after it."""
Rows = dict[int, Row]
"""By the numbers of their lines."""

_SNIFFED_FILES, _SLACK = 200, 0.05


class Yolo(Reading):
    title, box_format = "YOLO", "yolo"
    long_rows = ""  # "poses" or "polygons", if the caller says what rows longer than a box are

    @classmethod
    def sign(cls, tree: Tree) -> str:
        """Text beside an image may as well be its caption."""
        files = tree.annotations(".txt")
        for file in files[:: len(files) // _SNIFFED_FILES + 1]:
            if stem_of(file.name) in tree.by_stem and _has_a_row(tree, file):
                return file.name
        config = config_of(tree, Reading(None))  # of a set that has only background images
        is_described = config.names and any(config.splits.values())
        return config.source if is_described and not tree.is_chosen else ""

    def read(self, tree: Tree) -> None:
        config = config_of(tree, self)
        names = config.names or dict(enumerate(self.listed_classes(tree)))
        paired, labelled = set[File](), list[tuple[File, str, Rows]]()
        for file in tree.annotations(".txt"):
            images = tree.by_stem.get(stem_of(file.name), ())
            if not images and not _has_a_row(tree, file):
                continue
            with self.skipping(file):
                paired.add(image := partner(images, file.name))
                labelled.append((image, file.name, self._rows(tree, file, names, config)))
        rows = [row for _, _, own in labelled for row in own.values()]
        self._shape = config.keypoints or self._pose_shape(rows)
        self._has_masks = not self._shape and any(len(row) > 5 for row in rows)
        count = max(names) + 1 if names else int(max((row[0] for row in rows), default=-1)) + 1
        self.schema = Schema([names.get(x, str(x)) for x in range(count)], config.skeleton)
        labelled += [(image, "", {}) for image in self.unlabelled(tree, paired)]
        for image, source, own in labelled:
            kept = self._without_half_corners(source, own) if self._has_masks else own.values()
            splits = config.splits_of(image.name)
            self.add(Record(image, source, list(kept), None, splits))

    def target(self, record: Record, size: Size) -> Target:
        objects = [self._object(row, np.array(size[::-1])) for row in record.data]
        points = self._shape[0] if self._shape else 0
        return target_of(objects, size, has_masks=self._has_masks, points=points)

    def _object(self, row: Row, scale: np.ndarray) -> Object:
        label, numbers = int(row[0]), np.array(row[1:])
        if len(numbers) > 4 and not self._shape:
            polygon = (numbers.reshape(-1, 2) * scale).ravel().tolist()
            return Object(label, bounds([polygon]), [polygon])
        centre, sides = numbers[:4].reshape(2, 2) * scale
        box = [*(centre - sides / 2), *(centre + sides / 2)]
        if not self._shape:
            return Object(label, box)
        points = numbers[4:].reshape(-1, self._shape[1])
        shown = points[:, 2:] if self._shape[1] == 3 else 2 * (points > 0).any(1, keepdims=True)
        return Object(label, box, (), np.hstack([points[:, :2] * scale, shown]).ravel().tolist())

    def _rows(self, tree: Tree, file: File, names: dict[int, str], config: Config) -> Rows:
        text, rows = tree.text(file), Rows()
        tree.take(file, objects=len(lines := text.splitlines()), vertices=text.count(".") // 2)
        posed = config.keypoints and 5 + config.keypoints[0] * config.keypoints[1]
        for number, line in enumerate(lines, 1):
            try:
                row: Row = array("d", map(float, line.split()))
            except ValueError:
                row = [np.nan]
            if not row:
                continue
            if not isfinite(sum(row)):
                fault = f"a line must be numbers with spaces between them, got {line[:60]!r}"
            elif len(row) != 5 and (len(row) != posed if posed else len(row) < 7):
                wanted = f"a pose has {posed}" if posed else "a box has 5"
                fault = f"{wanted} numbers, the class first, got {len(row)}"
            elif row[0] not in names if names else row[0] % 1 or not 0 <= row[0] < MOST_CLASSES:
                fault = f"there is no class {row[0]:g}"
            else:
                rows[number] = row
                continue
            self.problems.append(BadRecord(file.name, f"line {number}: {fault}"))
        return rows

    def _without_half_corners(self, source: str, rows: Rows) -> Iterator[Row]:
        for number, row in rows.items():
            if len(row) % 2 == 0:
                reason = f"a polygon has an x and a y for each corner, got {len(row) - 1} numbers"
                self.problems.append(BadRecord(source, f"line {number}: {reason}"))
            else:
                yield row

    def _pose_shape(self, rows: list[Row]) -> tuple[int, int] | None:
        """Without a data.yaml, only their numbers tell a box with keypoints from a polygon."""
        long = [row for row in rows if len(row) > 5]
        if self.long_rows == "polygons" or len({len(row) for row in long}) != 1:
            return None
        table = np.array(long)[:, 1:]
        boxes, rest = table[:, None, :4], table[:, 4:]
        if rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all():
            return rest.shape[1] // 3, 3
        if rest.shape[1] % 2:
            return None
        points = rest.reshape(len(rest), -1, 2)
        is_inside = abs(points - boxes[..., :2]) <= boxes[..., 2:] / 2 + _SLACK
        fits_image = (abs(boxes[..., :2] - 0.5) + boxes[..., 2:] / 2 <= 0.5 + _SLACK).all()
        if self.long_rows == "poses":
            return points.shape[1], 2
        if fits_image and (is_inside | (points == 0)).all() and len(long) > 1:
            raise Ambiguous(
                f"lines of {len(long[0])} numbers fit both polygons and boxes with keypoints; "
                'choose with format="yolo-polygons" or "yolo-poses" (--format), or give a '
                "data.yaml with kpt_shape"
            )
        return None


class YoloPoses(Yolo):
    long_rows = "poses"


class YoloPolygons(Yolo):
    long_rows = "polygons"


def _has_a_row(tree: Tree, file: File) -> bool:
    try:
        lines = tree.text(file).splitlines()
    except VistxError:
        return False
    for words in islice(filter(None, map(str.split, lines)), 10):
        with suppress(ValueError):
            label, *numbers = map(float, words)
            if label % 1 == 0 and len(numbers) >= 4:
                return True
    return False
