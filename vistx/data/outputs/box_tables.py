"""Interpret a plain array of boxes: find its box and class columns, and the boxes' format.

A dataset often returns its boxes as a *table*, an (N, 4 to 7) array with no names for its columns:

    >>> array = np.array([[2, 0.5, 0.5, 0.25, 0.5], [0, 0, 0, 0, 0]])
    >>> table = read_table(array, size=(100, 200))
    >>> table.columns, table.box_format
    (('class', 'box'), 'yolo')
    >>> to_pixel_xyxy(table.boxes, table.box_format, (100, 200)).tolist()
    [[75.0, 25.0, 125.0, 75.0]]

1. Rows of 0 or -1 at the end only pad the table to a fixed length. The second row is dropped.
2. Each known order of columns is kept if the numbers allow it. A class is a whole number, so here
   it can only be the first column.
3. For each order, the format is guessed (see `box_formats`). These numbers are small, so they are
   in 0..1. They are not corners, since x2 = 0.25 would be left of x1 = 0.5.
4. An order with its format is one *reading* (a `BoxTable`). The first whose boxes fit is chosen.

One table may allow several readings. `vistx.analysis.roles.table_layouts` therefore finds the
*layout* (number of columns, their order and the format) that most tables of a dataset agree on.
Sizes are (height, width).

The entry points are `are_boxes` and `read_table`. From the loosest test to the strictest:
`is_table` looks at the shape, `may_be_boxes` rules out other things of that shape, `are_boxes` asks
for evidence, and `BoxTable.fits` allows no faulty box.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vistx.data.outputs import names
from vistx.data.outputs.box_formats import (
    MAX_UNIT_VALUE,
    UNITLESS_FORMATS,
    boxes_fit,
    guess_format,
    is_unit_format,
    resolve_unit,
    to_pixel_xyxy,
)
from vistx.records.schema import BOX_FORMATS, TableLayout
from vistx.transforms._sizes import Size

ColumnOrder = tuple[str, ...]
"""The order of a table's "box" (four columns), "class", "score" and "index" (of the image)."""

_BOX_WIDTH = 4
# The widest known order of columns. A wider table is not recognised from its numbers alone.
_MAX_GUESSED_WIDTH = 6
# A table whose key or role says that it is boxes may have a further column, which is ignored.
_MAX_WIDTH = 7
# Most datasets have at most this many classes. Larger whole numbers are more likely pixels.
_USUAL_MAX_CLASS = 100
# An array is not boxes if more than this share of its last two columns is negative. A few negative
# numbers are allowed, or faulty boxes would never be checked.
_MAX_NEGATIVE_SHARE = 0.2
# Some coordinate must reach this share of the image's longer side. Counts and ratings stay below.
_MIN_REACH = 1 / 16
# At least this share of the boxes has an area, even in a table that has faults.
_MIN_SHARE_WITH_AREA = 0.5
# A matrix is a rotation if it is orthonormal to within this, which allows for rounded numbers.
_ROTATION_TOLERANCE = 0.01


class BoxTable(NamedTuple):
    """A table of boxes, read in one order of columns and one format.

    Attributes:
        boxes: (N, 4), in `box_format`.
        box_format: A key of `BOX_FORMATS`.
        classes: (N,), or None if the table has no such column.
        columns: What the columns are, such as ("class", "box").
    """

    boxes: np.ndarray
    box_format: str
    classes: np.ndarray | None
    columns: ColumnOrder

    def fits(self, size: Size) -> bool:
        """Return whether every box has an area and is in an image of this size."""
        return boxes_fit(self.boxes, self.box_format, size)


# Recognising a table


def is_table(array: np.ndarray) -> bool:
    """Return whether an array has the shape of a table of boxes. An empty list counts as one."""
    if array.shape == (0,):
        return True
    return array.ndim == 2 and _BOX_WIDTH <= array.shape[1] <= _MAX_WIDTH


def is_table_of_a_batch(array: np.ndarray, count: int) -> bool:
    """Return whether an array is (image, class, box) rows for `count` images, as YOLO collates."""
    if array.ndim != 2 or array.shape[1] != 2 + _BOX_WIDTH:
        return False
    image_indices = array[:, 0]
    classes = array[:, 1]
    box_sides = array[:, 4:]
    is_by_image = np.isin(image_indices, range(count)).all() and (np.diff(image_indices) >= 0).all()
    has_whole_classes = (classes == classes.round()).all()
    is_only_flags = len(array) > 0 and np.isin(array, (0, 1)).all()
    return bool(is_by_image and has_whole_classes and (box_sides > 0).all() and not is_only_flags)


def are_boxes(name: str, array: np.ndarray, size: Size) -> bool:
    """Return whether an array's key, `name`, or its numbers show it to be a table of boxes."""
    if names.is_boxes_key(name):
        return is_table(array)
    if not may_be_boxes(name, array, size):
        return False

    is_annotation = bool(names.ANNOTATIONS.search(name))
    rows = _without_padding(array)
    if len(rows) == 0:
        return is_annotation
    if array.shape[1] > _BOX_WIDTH:
        return any(_is_plausible(table, size) for table in _readings(rows, size))

    # Four columns have no class to confirm them, so the name decides. The second value of
    # (image, array) is taken for boxes, even faulty ones. Under a key such as "labels", they must
    # fit. Under any other key, they are not boxes.
    if (rows[:, 2:] < 0).mean() > _MAX_NEGATIVE_SHARE:
        return False
    if names.UNNAMED.fullmatch(name):
        return True
    return is_annotation and any(table.fits(size) for table in _readings(rows, size))


def may_be_boxes(name: str, array: np.ndarray, size: Size) -> bool:
    """Return whether an array has four to six columns and is not plainly something else."""
    if array.ndim != 2 or not _BOX_WIDTH <= array.shape[1] <= _MAX_GUESSED_WIDTH:
        return False
    if array.shape == size:  # the label mask of a very narrow image
        return False
    if names.NOT_BOXES.search(name) or names.POINTS.search(name):
        return False
    if not array.any():  # it is empty, or all padding
        return array.shape[1] > _BOX_WIDTH or len(array) == 0
    is_one_hot = ((array == 0) | (array == 1)).all()
    return not is_one_hot and not _is_camera_matrix(array)


def _is_camera_matrix(array: np.ndarray) -> bool:
    """Return whether an array is a 4x4 pose, or a 3x4 matrix of extrinsics or of a projection."""
    if array.shape == (4, 4):
        return array[3].tolist() == [0, 0, 0, 1]
    if array.shape != (3, 4):
        return False
    square = array[:, :3].astype(float)
    is_rotation = np.allclose(square @ square.T, np.eye(3), atol=_ROTATION_TOLERANCE)
    return bool(is_rotation) or square[2].tolist() == [0, 0, 1]


def _is_plausible(table: BoxTable, size: Size) -> bool:
    """Return whether a reading gives boxes, though perhaps faulty ones that do not fit."""
    corners = to_pixel_xyxy(table.boxes, table.box_format, size)
    has_area = (corners[:, 2:] > corners[:, :2]).all(axis=1)
    if has_area.mean() < _MIN_SHARE_WITH_AREA or np.nanmax(corners) < _MIN_REACH * max(size):
        return False
    # Pixel corners in the right order are evidence enough. But any positive numbers are a valid
    # position and size, and numbers in 0..1 may be scores. So the other formats need a class
    # column, and either fractional boxes or boxes that fit.
    if table.box_format == "pascal_voc":
        return True
    if table.classes is None:
        return False
    has_fractions = bool((table.boxes != table.boxes.round()).any())
    return has_fractions or table.fits(size)


def has_boxes(array: np.ndarray) -> bool:
    """Return whether a table has any row that is not padding."""
    return len(_without_padding(_as_rows(array))) > 0


def has_width(array: np.ndarray, layout: TableLayout) -> bool:
    """Return whether an array has as many columns as a layout."""
    return array.ndim == 2 and array.shape[1] == layout.width


# Reading a table


def read_table(array: np.ndarray, size: Size, box_format: str = "") -> BoxTable:
    """Return the first reading of a table that fits its image, or else the likeliest.

    Args:
        array: An array for which `is_table` holds.
        size: The (height, width) of its image.
        box_format: A key of `BOX_FORMATS` or `UNITLESS_FORMATS`, or "" to have it guessed.
    """
    readings = all_readings(array, size, box_format)
    for table in readings:
        if table.fits(size):
            return table
    return readings[0]


def read_in_layout(array: np.ndarray, size: Size, layout: TableLayout) -> BoxTable:
    """Read a table in a layout of the same width, whether or not its boxes then fit."""
    return _read_columns(_real_rows(array), layout.columns, size, layout.box_format)


def read_in_layout_if_it_fits(
    array: np.ndarray, size: Size, layout: TableLayout | None
) -> BoxTable:
    """Read a table in a layout if its boxes then fit, and otherwise as `read_table` does.

    This is for a table in mid-pipeline, which may not yet have the layout that the dataset returns.
    """
    if layout is not None and has_width(array, layout):
        table = read_in_layout(array, size, layout)
        if table.fits(size):
            return table
    return read_table(array, size)


def read_as_albumentations(array: np.ndarray, size: Size, box_format: str = "") -> BoxTable:
    """Read a table as albumentations does: the box, and then its class. No row is dropped."""
    rows = _as_rows(array)
    columns = ("box", "class") if rows.shape[1] > _BOX_WIDTH else ("box",)
    return _read_columns(rows, columns, size, box_format)


def all_readings(array: np.ndarray, size: Size, box_format: str = "") -> list[BoxTable]:
    """Return a reading for each order of columns that is possible, the likeliest first.

    If no known order is possible, the one reading is that of `read_as_albumentations`.
    """
    rows = _real_rows(array)
    is_padded = len(rows) < len(array)
    readings = list(_readings(rows, size, box_format, is_padded=is_padded))
    return readings or [read_as_albumentations(rows, size, box_format)]


def fitting_layouts(array: np.ndarray, size: Size, box_format: str = "") -> list[TableLayout]:
    """Return each layout in which all the boxes fit their image, in the given format or in any."""
    rows = _without_padding(_as_rows(array))
    layouts = []
    for reading in all_readings(array, size):
        if box_format:
            candidates = [box_format]
        elif is_unit_format(reading.box_format):
            candidates = [*BOX_FORMATS, "xywh"]  # XYWH in 0..1 has no name of its own
        else:
            candidates = list(BOX_FORMATS)
        for candidate in candidates:
            if _read_columns(rows, reading.columns, size, candidate).fits(size):
                layouts.append(TableLayout(rows.shape[1], reading.columns, candidate))
    return layouts


def fallback_layout(layout: TableLayout) -> TableLayout:
    """Return the layout to assume when a guessed one does not make the boxes fit.

    "coco" is guessed whenever the numbers are not ordered corners. If the boxes do not fit in that
    format either, they are more likely corners that have been swapped.
    """
    if layout.box_format == "coco":
        return layout._replace(box_format="pascal_voc")
    return layout


def _as_rows(array: np.ndarray) -> np.ndarray:
    """Return a table as a 2-D array of float32. An empty list becomes (0, 4)."""
    if array.ndim == 1:
        array = array.reshape(0, _BOX_WIDTH)
    return array.astype(np.float32)


def _real_rows(array: np.ndarray) -> np.ndarray:
    """Return a table's rows without the padding rows at its end.

    A table of four columns keeps all its rows, to stay in step with a separate list of classes.
    """
    rows = _as_rows(array)
    if rows.shape[1] > _BOX_WIDTH:
        return _without_padding(rows)
    return rows


def _without_padding(rows: np.ndarray) -> np.ndarray:
    """Drop the rows of 0 or -1 at the end, which bring a table to a fixed length."""
    is_padding = ((rows == 0) | (rows == -1)).all(axis=1)
    real_indices = np.flatnonzero(~is_padding)
    if len(real_indices) == 0:
        return rows[:0]
    return rows[: real_indices[-1] + 1]


def _readings(
    rows: np.ndarray, size: Size, box_format: str = "", *, is_padded: bool = False
) -> Iterator[BoxTable]:
    for columns in _column_orders(rows, is_padded=is_padded):
        yield _read_columns(rows, columns, size, box_format, is_padded=is_padded)


def _read_columns(
    rows: np.ndarray, columns: ColumnOrder, size: Size, box_format: str, *, is_padded: bool = False
) -> BoxTable:
    """Read rows in one order of columns. The format is guessed if `box_format` is ""."""
    box_start = columns.index("box")
    boxes = rows[:, box_start : box_start + _BOX_WIDTH]
    if not box_format:
        box_format = guess_format(boxes, size, is_class_first=box_start > 0, is_padded=is_padded)
    elif box_format in UNITLESS_FORMATS:
        boxes, box_format = resolve_unit(boxes, box_format, size)
    return BoxTable(boxes, box_format, _class_column(rows, columns), columns)


def _class_column(rows: np.ndarray, columns: ColumnOrder) -> np.ndarray | None:
    if "class" not in columns:
        return None
    position = columns.index("class")
    if position > columns.index("box"):
        position += _BOX_WIDTH - 1
    return rows[:, position]


def _column_orders(rows: np.ndarray, *, is_padded: bool) -> list[ColumnOrder]:
    """Return the known orders of columns that the numbers allow, the likeliest first."""
    width = rows.shape[1]
    if width == _BOX_WIDTH:
        return [("box",)]

    # Whole pixel coordinates look like class ids too, but are larger. So the order with the smaller
    # class ids comes first: [3, 10, 20, 150, 200] has the class 3, and not 200. Ids up to
    # _USUAL_MAX_CLASS tie, so [3, 10, 20, 50, 60] keeps the commoner order, with the class 60.
    # YOLOX pads a table of five columns and has the class first, so there 3 beats 60 too.
    is_like_yolox = is_padded and width == _BOX_WIDTH + 1

    def unlikeliness(columns: ColumnOrder) -> float:
        classes = _class_column(rows, columns)
        if classes is None:
            return np.inf
        largest = float(classes.max(initial=0))
        return largest if is_like_yolox else max(largest, _USUAL_MAX_CLASS)

    return sorted(_possible_orders(rows), key=unlikeliness)


def _possible_orders(rows: np.ndarray) -> list[ColumnOrder]:
    """Return the orders that a table of over four columns may have, the commonest first."""
    width = rows.shape[1]
    # For each column: whether it may be a class id or an image index, and whether a score.
    is_id = ((rows == rows.round()) & (rows >= -1)).all(axis=0)
    is_score = np.asarray(((rows >= 0) & (rows <= 1)).all(axis=0))

    orders: list[ColumnOrder] = []
    if width == _BOX_WIDTH + 1:
        if is_id[4]:
            orders.append(("box", "class"))
        if is_id[0]:
            orders.append(("class", "box"))
        # Any column of a box in 0..1 looks like a score, so this box must be in pixels.
        if is_score[4] and not is_id[4] and rows.max() > MAX_UNIT_VALUE:
            orders.append(("box", "score"))
    elif width == _BOX_WIDTH + 2:
        is_one_image = is_id[0] and (rows[:, 0] == rows[:1, 0]).all()
        if is_score[4] and is_id[-1] and rows[:, 4].all():  # no prediction has a score of 0
            orders.append(("box", "score", "class"))
        if is_id[4] and is_score[-1]:
            orders.append(("box", "class", "score"))
        if is_one_image and is_id[1]:
            orders.append(("index", "class", "box"))
        if is_id[0] and is_score[-1]:
            orders.append(("class", "box", "score"))
        if is_id[4] and is_id[-1]:
            orders.append(("box", "class", "index"))
    return orders
