"""Parse one line of a YOLO label file, and say what is wrong with a bad one.

A line is a class id and then numbers that are fractions of the image's width and height::

    0  0.5 0.5 0.2 0.4                        a box: centre x, centre y, width, height
    0  0.1 0.1  0.9 0.1  0.5 0.8              a polygon: x and y of each corner
    0  0.5 0.5 0.2 0.4  0.5 0.4 2  0.5 0.6 1  a pose: a box, then x, y and perhaps the visibility
                                              of each keypoint

A model's predictions have one more number at the end, the confidence.
"""

import re
from array import array
from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

from vistx.errors import VistxError

Row = Sequence[float]
"""The numbers of one line, with the class id first."""

# The lengths of rows include the class id.
BOX_ROW_LENGTH = 5
SCORED_BOX_ROW_LENGTH = BOX_ROW_LENGTH + 1
MIN_POLYGON_ROW_LENGTH = 7  # three corners

# A text counts as labels if one of this many first lines is a row. This keeps long texts cheap.
_SNIFFED_LINES = 40
# A message quotes at most this many characters of a bad line.
_QUOTED_LETTERS = 60
# A number with a decimal point or a decimal comma.
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?")


class PoseShape(NamedTuple):
    """The layout of the keypoints in a row, which a data.yaml calls `kpt_shape`.

    Attributes:
        keypoint_count: The number of keypoints of each object.
        numbers_per_point: 2 for x and y, or 3 if the visibility follows them.
    """

    keypoint_count: int
    numbers_per_point: int

    @property
    def row_length(self) -> int:
        """The length of a row with the class id, the box and these keypoints."""
        return BOX_ROW_LENGTH + self.keypoint_count * self.numbers_per_point


def parse_row(line: str) -> Row:
    """Return the numbers on a line. Raise `VistxError` if it has anything but finite numbers."""
    try:
        row = array("d", map(float, line.split()))  # an array takes less memory than a list
    except ValueError:
        raise VistxError(f"{_explain_bad_line(line)}, got {_quote(line)}") from None
    if not isfinite(sum(row)):
        raise VistxError(f"a line must be finite numbers, got {_quote(line)}")
    return row


def looks_like_labels(text: str) -> bool:
    """Return whether a text starts as a label file does, and not as a caption does."""
    first_lines = text.split("\n", maxsplit=_SNIFFED_LINES)[:_SNIFFED_LINES]
    for line in first_lines:
        try:
            row = parse_row(line)
        except VistxError:
            continue
        if len(row) >= BOX_ROW_LENGTH and row[0].is_integer():
            return True
    return False


def check_row(row: Row, pose_shape: PoseShape | None, *, is_file_scored: bool) -> Row:
    """Check that a row is a box, a polygon or a pose, and return it without any confidence.

    Args:
        row: The numbers of a line.
        pose_shape: The layout of the dataset's keypoints, or None if its long rows are polygons.
        is_file_scored: Whether every line of the file has one extra number. Only then is a
            polygon's odd number out taken for a confidence, and not for half a corner.

    Raises:
        VistxError: If the row is none of the three.
    """
    length = len(row)
    if length == BOX_ROW_LENGTH:
        return row
    may_end_in_confidence = 0 <= row[-1] <= 1
    if length == SCORED_BOX_ROW_LENGTH and may_end_in_confidence:
        return row[:-1]

    if pose_shape is not None:
        if length == pose_shape.row_length:
            return row
        if length == pose_shape.row_length + 1 and may_end_in_confidence:
            return row[:-1]
        raise VistxError(
            f"a pose has {pose_shape.row_length} numbers, the class first, got {length}"
        )

    if length < MIN_POLYGON_ROW_LENGTH:
        raise VistxError(
            "a box has 5 numbers, the class first, and at most a confidence from 0 to 1 after "
            f"them, got {length}"
        )
    # An object tracker appends a whole-number id, which stands out among coordinates in 0..1.
    # A box with a confidence and an id has 7 numbers, so it gets here too.
    ends_in_track_id = row[-1] > 1 and row[-1].is_integer() and max(row[1:-1]) <= 1
    if ends_in_track_id:
        raise VistxError(f"it ends in a track id, which a label does not have, got {row[-1]:g}")

    coordinate_count = length - 1
    if coordinate_count % 2 == 0:
        return row
    if is_file_scored and may_end_in_confidence:
        return row[:-1]
    raise VistxError(f"a polygon has an x and a y for each corner, got {coordinate_count} numbers")


def _explain_bad_line(line: str) -> str:
    """Return the rule that a line breaks, given that float() refuses one of its words."""
    first_word, *other_words = line.split()
    if not other_words or not all(_NUMBER.fullmatch(word) for word in other_words):
        return "a line must be numbers with only spaces between them"
    if _NUMBER.fullmatch(first_word):
        return "a number must have a decimal point, and not a comma"
    return "a line must start with the class's number, and not its name"


def _quote(line: str) -> str:
    return repr(line.strip()[:_QUOTED_LETTERS])
