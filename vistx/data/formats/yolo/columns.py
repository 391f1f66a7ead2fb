"""Infer what the columns of YOLO label files mean, from the rows of all files together.

One row is ambiguous. `0 .5 .5 .4 .4 .4 .4 .6 .5` is a class and a polygon with four corners, or a
*pose*: a class, a box and two keypoints. Over many rows the difference shows: all poses have the
same length, their boxes fit the image, and their keypoints are inside their boxes.
"""

from collections.abc import Sequence

import numpy as np

from vistx.data.formats.common.reading import Ambiguous
from vistx.data.formats.yolo.lines import (
    BOX_ROW_LENGTH,
    MIN_POLYGON_ROW_LENGTH,
    SCORED_BOX_ROW_LENGTH,
    PoseShape,
    Row,
)

# Labelling tools let a point or a box stray by a few hundredths of the image.
_SLACK = 0.05
# Predicted keypoints stray further, so only this share of them must be inside their boxes.
_MIN_SHARE_INSIDE = 0.9
# One order of the columns is clearly right if it raises the share of boxes that fit their images
# by more than this.
_CLEAR_GAIN = 0.1
# YOLO's flags for a keypoint: not labelled, hidden and visible.
_VISIBILITIES = (0, 1, 2)


def check_confidence_is_last(rows: Sequence[Row]) -> None:
    """Raise if the rows are (class, confidence, box), the order that some mAP tools use."""
    scored_rows = [row for row in rows if len(row) == SCORED_BOX_ROW_LENGTH]
    if not scored_rows:
        return
    table = np.array(scored_rows)
    fitting_if_last = _fit_in_image(table[:, 1:-1]).mean()
    fitting_if_second = _fit_in_image(table[:, 2:]).mean()
    if fitting_if_second - fitting_if_last > _CLEAR_GAIN:
        raise Ambiguous(
            "lines of 6 numbers fit their images better with the confidence second, and YOLO has "
            "it last; move it there, or delete it"
        )


def infer_pose_shape(rows: Sequence[Row], *, are_known_poses: bool) -> PoseShape | None:
    """Return the layout of the rows' keypoints, or None if the rows are boxes or polygons.

    Args:
        rows: All rows of a dataset whose data.yaml does not give the layout, as `kpt_shape`.
        are_known_poses: Whether the user has said that the long rows are poses. Even then, rows of
            several lengths give None, since no one layout fits them.

    Raises:
        Ambiguous: If the rows fit both polygons and poses, and the user has not chosen.
    """
    long_rows = [row for row in rows if len(row) >= MIN_POLYGON_ROW_LENGTH]
    lengths = {len(row) for row in long_rows}
    if len(lengths) != 1:
        return None
    (length,) = lengths
    table = np.array(long_rows)
    shapes = _possible_shapes(length)

    for shape in shapes:
        if _has_visibility_column(table, shape):
            return shape

    fitting_shapes = [shape for shape in shapes if _keypoints_lie_in_boxes(table, shape)]
    if are_known_poses:
        return fitting_shapes[0] if fitting_shapes else shapes[0]

    # One row alone is taken for a polygon, as it may look like a pose by chance. A polygon's length
    # is odd: the class and pairs of x and y. An even length may be a polygon with a confidence.
    is_single_polygon = len(table) == 1 and length % 2 == 1
    if fitting_shapes and not is_single_polygon:
        raise Ambiguous(
            f"lines of {length} numbers fit both polygons and boxes with keypoints; "
            'choose with format="yolo-polygons" or "yolo-poses" (--format), or give a '
            "data.yaml with kpt_shape"
        )
    return None


def _possible_shapes(row_length: int) -> list[PoseShape]:
    """Return the poses that a row of this length may hold, those with no confidence first."""
    shapes = []
    for confidence_columns in (0, 1):
        keypoint_columns = row_length - BOX_ROW_LENGTH - confidence_columns
        for numbers_per_point in (2, 3):
            keypoint_count, remainder = divmod(keypoint_columns, numbers_per_point)
            if keypoint_count > 0 and remainder == 0:
                shapes.append(PoseShape(keypoint_count, numbers_per_point))
    return shapes


def _keypoints_in(table: np.ndarray, shape: PoseShape) -> np.ndarray:
    """Return the (N, K, 2 or 3) keypoints in a table of N rows."""
    columns = table[:, BOX_ROW_LENGTH : shape.row_length]
    return columns.reshape(len(table), shape.keypoint_count, shape.numbers_per_point)


def _has_visibility_column(table: np.ndarray, shape: PoseShape) -> bool:
    """Return whether every keypoint's third number is 0, 1 or 2, which is the mark of a pose."""
    if shape.numbers_per_point != 3:
        return False
    third_numbers = _keypoints_in(table, shape)[..., 2]
    return bool(np.isin(third_numbers, _VISIBILITIES).all())


def _keypoints_lie_in_boxes(table: np.ndarray, shape: PoseShape) -> bool:
    """Return whether the rows make sense as poses of this shape."""
    boxes = table[:, None, 1:BOX_ROW_LENGTH]  # (N, 1, 4)
    centres = boxes[..., :2]
    half_sides = boxes[..., 2:] / 2
    points = _keypoints_in(table, shape)[..., :2]  # (N, K, 2)

    is_inside = abs(points - centres) <= half_sides + _SLACK
    is_unlabelled = points <= 0  # a missing point is written as (0, 0), or is negative
    is_plausible = (is_inside | is_unlabelled).all(axis=2)
    return bool(_fit_in_image(boxes).all() and is_plausible.mean() >= _MIN_SHARE_INSIDE)


def _fit_in_image(boxes: np.ndarray) -> np.ndarray:
    """Return for each of (..., 4) boxes, as centre and size in 0..1, whether it is in the image."""
    reach_from_middle = abs(boxes[..., :2] - 0.5) + boxes[..., 2:] / 2
    return (reach_from_middle <= 0.5 + _SLACK).all(axis=-1)
