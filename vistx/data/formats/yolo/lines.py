"""The lines of a YOLO label file: what their numbers are, and what is wrong with a bad one.

A line is a class and then a box (4 numbers), a polygon (2 for each corner) or a pose (a box, and 2
or 3 for each keypoint). A model's predictions have one more at the end, the confidence.
"""

import re
from array import array
from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

import numpy as np

from vistx.data.formats.common.reading import Ambiguous
from vistx.errors import VistxError

Row = Sequence[float]
"""The class, and the numbers after it."""

BOX_LENGTH = 5
_MIN_POLYGON_LENGTH = 7
# Labelling tools let a point or a box stray by a few hundredths of the image.
_SLACK = 0.05
# Predicted keypoints stray further, so a pose needs only most of them inside its box.
_MIN_SHARE_INSIDE = 0.9
# One order of the columns is clearly right if this share more of the boxes fit their images.
_CLEAR_GAIN = 0.1
_NUMBER = r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?"


class PoseShape(NamedTuple):
    points: int
    numbers: int  # for each point: x and y, and perhaps its visibility

    @property
    def length(self) -> int:
        return BOX_LENGTH + self.points * self.numbers


def row_of(line: str) -> Row:
    try:
        row = array("d", map(float, line.split()))
    except ValueError:
        raise VistxError(f"{_why_no_numbers(line)}, got {line.strip()[:60]!r}") from None
    if not isfinite(sum(row)):
        raise VistxError(f"a line must be finite numbers, got {line.strip()[:60]!r}")
    return row


def has_a_row(text: str) -> bool:
    """Return whether a text starts as a label file does, and not as a caption."""
    for line in text.split("\n", 40)[:40]:
        try:
            row = row_of(line)
        except VistxError:
            continue
        if len(row) >= BOX_LENGTH and row[0] % 1 == 0:
            return True
    return False


def _why_no_numbers(line: str) -> str:
    first, *rest = line.split()
    are_numbers = all(re.fullmatch(_NUMBER, word) for word in rest)
    if rest and are_numbers and re.fullmatch(_NUMBER, first):
        return "a number must have a decimal point, and not a comma"
    if rest and are_numbers:
        return "a line must start with the class's number, and not its name"
    return "a line must be numbers with only spaces between them"


def without_confidence(row: Row, pose: PoseShape | None, is_file_scored: bool) -> Row:
    """Return the row of a box, a polygon or a pose, or raise if it is none of them.

    Args:
        is_file_scored: Whether every line of the file has a number to spare. If only one polygon
            has, it has rather lost a number.
    """
    ends_in_share = 0 <= row[-1] <= 1
    if len(row) == BOX_LENGTH or (pose and len(row) == pose.length):
        return row
    if ends_in_share and (len(row) == BOX_LENGTH + 1 or (pose and len(row) == pose.length + 1)):
        return row[:-1]
    if pose:
        raise VistxError(f"a pose has {pose.length} numbers, the class first, got {len(row)}")
    if len(row) < _MIN_POLYGON_LENGTH:
        raise VistxError(
            f"a box has 5 numbers, the class first, and at most a confidence from 0 to 1 after "
            f"them, got {len(row)}"
        )
    if row[-1] > 1 and row[-1] % 1 == 0 and max(row[1:-1]) <= 1:
        raise VistxError(f"it ends in a track id, which a label does not have, got {row[-1]:g}")
    if len(row) % 2:
        return row
    if is_file_scored and ends_in_share:
        return row[:-1]
    raise VistxError(f"a polygon has an x and a y for each corner, got {len(row) - 1} numbers")


def check_confidence_is_last(rows: Sequence[Row]) -> None:
    """Refuse boxes as tools for mAP take them, with the confidence after the class."""
    scored = [row for row in rows if len(row) == BOX_LENGTH + 1]
    if not scored:
        return
    table = np.array(scored)
    share_if_last = _fit_image(table[:, 1:5]).mean()
    share_if_second = _fit_image(table[:, 2:]).mean()
    if share_if_second - share_if_last > _CLEAR_GAIN:
        raise Ambiguous(
            "lines of 6 numbers fit their images better with the confidence second, and YOLO has "
            "it last; move it there, or delete it"
        )


def pose_shape(rows: Sequence[Row], *, are_poses: bool) -> PoseShape | None:
    """Tell boxes with keypoints from polygons by their numbers, where no data.yaml does.

    Args:
        are_poses: Whether the user has said that they are.
    """
    long_rows = [row for row in rows if len(row) >= _MIN_POLYGON_LENGTH]
    if len({len(row) for row in long_rows}) != 1:
        return None
    table = np.array(long_rows)
    shapes = _shapes_for(table.shape[1])

    for shape in shapes:
        if shape.numbers == 3 and np.isin(_points(table, shape)[..., 2], (0, 1, 2)).all():
            return shape
    fitting = [shape for shape in shapes if _lie_in_their_boxes(table, shape)]
    if are_poses:
        return (fitting or shapes)[0]
    is_one_polygon = len(table) == 1 and table.shape[1] % 2 == 1
    if fitting and not is_one_polygon:
        raise Ambiguous(
            f"lines of {table.shape[1]} numbers fit both polygons and boxes with keypoints; "
            'choose with format="yolo-polygons" or "yolo-poses" (--format), or give a '
            "data.yaml with kpt_shape"
        )
    return None


def _shapes_for(length: int) -> list[PoseShape]:
    """Return the poses that a line of this length may hold, those with no confidence first."""
    shapes = []
    for spare in (0, 1):
        for numbers in (2, 3):
            points, rest = divmod(length - BOX_LENGTH - spare, numbers)
            if points and not rest:
                shapes.append(PoseShape(points, numbers))
    return shapes


def _points(table: np.ndarray, shape: PoseShape) -> np.ndarray:
    return table[:, BOX_LENGTH : shape.length].reshape(len(table), *shape)


def _lie_in_their_boxes(table: np.ndarray, shape: PoseShape) -> bool:
    boxes = table[:, None, 1:BOX_LENGTH]
    points = _points(table, shape)[..., :2]
    is_inside = abs(points - boxes[..., :2]) <= boxes[..., 2:] / 2 + _SLACK
    is_placed = (is_inside | (points <= 0)).all(2)
    return bool(_fit_image(boxes).all() and is_placed.mean() >= _MIN_SHARE_INSIDE)


def _fit_image(boxes: np.ndarray) -> np.ndarray:
    reach = abs(boxes[..., :2] - 0.5) + boxes[..., 2:] / 2
    return (reach <= 0.5 + _SLACK).all(-1)
