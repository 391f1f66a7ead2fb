"""Read a table of boxes: which columns are the box, in which format, and which is the class."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vistx.data.outputs import names
from vistx.records.schema import BOX_FORMATS, TableLayout
from vistx.transforms._sizes import Size

LAYOUTS = {
    "xyxy": ("pascal_voc", "albumentations"),
    "xywh": ("coco", ""),
    "cxcywh": ("centres", "yolo"),
}
"""The formats that leave the unit open, each with its name in pixels and in 0..1."""

_LARGEST_SHARE = 1.5  # of a side; a table with a larger number is in pixels
_LOOSE = 0.03  # of a side, by which a box that fits may pass the edge
_ROUNDING = 0.001  # of a side
_MOST_COLUMNS = 7
_COMMON_CLASSES = 100  # a column of larger whole numbers is more likely one of pixels
_SMALLEST_REACH = 1 / 16  # of the longer side; counts and ratings all stay below it


class BoxTable(NamedTuple):
    """A table as it was understood, without the rows that only pad it.

    Attributes:
        boxes: (N, 4), as they are written.
        box_format: Their format, by its name in BOX_FORMATS.
        classes: (N,), or None if there is no such column.
        columns: What the columns are, such as ("class", "box").
    """

    boxes: np.ndarray
    box_format: str
    classes: np.ndarray | None
    columns: tuple[str, ...]


def is_table(array: np.ndarray) -> bool:
    """Return whether it has the shape of a table of boxes."""
    return array.shape == (0,) or (array.ndim == 2 and 4 <= array.shape[1] <= _MOST_COLUMNS)


def is_table_of_a_batch(array: np.ndarray, count: int) -> bool:
    """Return whether it is (image, class, box) rows for `count` images, as YOLO's loaders make."""
    if array.ndim != 2 or array.shape[1] != 6:
        return False
    images = array[:, 0]
    is_in_order = np.isin(images, range(count)).all() and (np.diff(images) >= 0).all()
    has_classes = (array[:, 1] == array[:, 1].round()).all()
    are_flags = len(array) > 0 and np.isin(array, (0, 1)).all()
    return bool(is_in_order and has_classes and (array[:, 4:] > 0).all() and not are_flags)


def are_boxes(name: str, array: np.ndarray, size: Size) -> bool:
    """Return whether its name or its numbers say that an array is a table of boxes."""
    if names.names_boxes(name):
        return is_table(array)
    if not may_be_boxes(name, array, size):
        return False
    is_annotation = bool(names.ANNOTATIONS.search(name))
    rows = _without_padding(array)
    if not len(rows):
        return is_annotation
    if array.shape[1] > 4:
        return any(_is_plausible(table, size) for table in _readings(rows, size))
    if (rows[:, 2:] < 0).mean() > 0.2:  # as features are; faulty boxes must still count
        return False
    if names.UNNAMED.fullmatch(name):
        return True
    return is_annotation and any(_fits(table, size) for table in _readings(rows, size))


def may_be_boxes(name: str, array: np.ndarray, size: Size) -> bool:
    """Return whether it is a table of four to six columns that is not plainly something else."""
    if array.ndim != 2 or not 4 <= array.shape[1] <= 6 or array.shape == size:
        return False
    if names.NOT_BOXES.search(name) or names.POINTS.search(name):
        return False
    if not array.any():  # empty, or all padding
        return array.shape[1] > 4 or not len(array)
    is_one_hot = ((array == 0) | (array == 1)).all()
    return not is_one_hot and not _is_camera_matrix(array)


def _is_camera_matrix(array: np.ndarray) -> bool:
    if array.shape == (4, 4):
        return array[3].tolist() == [0, 0, 0, 1]
    if array.shape != (3, 4):
        return False
    left = array[:, :3].astype(float)
    is_rotation = np.allclose(left @ left.T, np.eye(3), atol=0.01)
    return bool(is_rotation) or left[2].tolist() == [0, 0, 1]


def read_table(array: np.ndarray, size: Size, box_format: str = "") -> BoxTable:
    """Return the likeliest reading of a table.

    Args:
        array: For which `is_table` holds.
        size: Of its image.
        box_format: A key of BOX_FORMATS or LAYOUTS, if it is known.
    """
    readings = all_readings(array, size, box_format)
    return next((table for table in readings if _fits(table, size)), readings[0])


def has_boxes(array: np.ndarray) -> bool:
    """Return whether a table has any row that is no padding."""
    return len(_without_padding(_as_rows(array))) > 0


def has_width(array: np.ndarray, layout: TableLayout) -> bool:
    return array.ndim == 2 and array.shape[1] == layout.width


def read_as(array: np.ndarray, size: Size, layout: TableLayout) -> BoxTable:
    """Read a table that has the layout's width, whether or not its boxes fit."""
    rows = _as_rows(array)
    if layout.width > 4:
        rows = _without_padding(rows)
    return _table(rows, layout.columns, size, layout.box_format, False)


def read_preferring(array: np.ndarray, size: Size, layout: TableLayout | None) -> BoxTable:
    """Read a table that a later step may convert, in the layout that it ends in if that fits."""
    if layout and has_width(array, layout):
        table = read_as(array, size, layout)
        if _fits(table, size):
            return table
    return read_table(array, size)


def fitting_layouts(array: np.ndarray, size: Size, box_format: str = "") -> list[TableLayout]:
    """Return each layout in which all the boxes fit their image, of the given format or of any."""
    rows = _without_padding(_as_rows(array))
    layouts = []
    for table in all_readings(array, size):
        candidates = list(BOX_FORMATS)
        if BOX_FORMATS[table.box_format][1]:
            candidates.append("xywh")  # which in 0..1 has no name of its own
        for name in [box_format] if box_format else candidates:
            if _fits(_table(rows, table.columns, size, name, False), size):
                layouts.append(TableLayout(rows.shape[1], table.columns, name))
    return layouts


def without_evidence(layout: TableLayout) -> TableLayout:
    """Undo a guess of x, y, width and height, since swapped corners lead to the same guess."""
    return layout._replace(box_format="pascal_voc") if layout.box_format == "coco" else layout


def all_readings(array: np.ndarray, size: Size, box_format: str = "") -> list[BoxTable]:
    """Return a reading for each place where the box may stand, the commonest first."""
    rows = _as_rows(array)
    if rows.shape[1] > 4:
        rows = _without_padding(rows)
    is_padded = len(rows) < len(array)
    readings = list(_readings(rows, size, box_format, is_padded))
    return readings or [box_first(rows, size, box_format)]


def box_first(array: np.ndarray, size: Size, box_format: str = "") -> BoxTable:
    """Read a table as albumentations does: the box, and then its class."""
    rows = _as_rows(array)
    columns = ("box", "class") if rows.shape[1] > 4 else ("box",)
    return _table(rows, columns, size, box_format, False)


def _as_rows(array: np.ndarray) -> np.ndarray:
    return (array.reshape(0, 4) if array.ndim == 1 else array).astype(np.float32)


def _without_padding(rows: np.ndarray) -> np.ndarray:
    """Drop the rows of 0 or -1 at the end, which bring a table to a fixed length."""
    is_padding = ((rows == 0) | (rows == -1)).all(1)
    real = np.flatnonzero(~is_padding)
    return rows[: real[-1] + 1] if len(real) else rows[:0]


def _readings(
    rows: np.ndarray, size: Size, box_format: str = "", is_padded: bool = False
) -> Iterator[BoxTable]:
    for columns in _column_orders(rows, is_padded):
        yield _table(rows, columns, size, box_format, is_padded)


def _column_orders(rows: np.ndarray, is_padded: bool) -> list[tuple[str, ...]]:
    """Return the known orders of columns that the numbers allow, the likeliest first."""
    width = rows.shape[1]
    if width == 4:
        return [("box",)]
    is_id = ((rows == rows.round()) & (rows >= -1)).all(0)
    is_score = np.asarray(((rows >= 0) & (rows <= 1)).all(0))
    allowed: dict[tuple[str, ...], bool] = {}
    if width == 5:
        allowed["box", "class"] = is_id[4]
        allowed["class", "box"] = is_id[0]
        allowed["box", "score"] = is_score[4] and not is_id[4] and rows.max() > _LARGEST_SHARE
    elif width == 6:
        is_one_image = is_id[0] and (rows[:, 0] == rows[:1, 0]).all()
        allowed["box", "score", "class"] = is_score[4] and is_id[5] and bool(rows[:, 4].all())
        allowed["box", "class", "score"] = is_id[4] and is_score[5]
        allowed["index", "class", "box"] = is_one_image and is_id[1]
        allowed["class", "box", "score"] = is_id[0] and is_score[5]
        allowed["box", "class", "index"] = is_id[4] and is_id[5]
    orders = [columns for columns, is_allowed in allowed.items() if is_allowed]

    # Whole pixels pass for classes too, but are larger.
    def largest_class(columns: tuple[str, ...]) -> float:
        classes = _column(rows, columns, "class")
        largest = np.inf if classes is None else float(classes.max(initial=0))
        return largest if is_padded and width == 5 else max(largest, _COMMON_CLASSES)

    return sorted(orders, key=largest_class)


def _column(rows: np.ndarray, columns: tuple[str, ...], name: str) -> np.ndarray | None:
    if name not in columns:
        return None
    place = columns.index(name)
    return rows[:, place + 3 if place > columns.index("box") else place]


def _table(
    rows: np.ndarray, columns: tuple[str, ...], size: Size, box_format: str, is_padded: bool
) -> BoxTable:
    start = columns.index("box")
    boxes = rows[:, start : start + 4]
    is_unit = len(boxes) > 0 and not (np.abs(boxes) > _LARGEST_SHARE).any()
    if box_format in LAYOUTS:
        pixel_format, unit_format = LAYOUTS[box_format]
        if is_unit and not unit_format:
            boxes = boxes * _sides(size)
        box_format = unit_format if is_unit and unit_format else pixel_format
    elif not box_format and is_unit:
        box_format = _unit_format(boxes, is_class_first=start > 0)
    elif not box_format:
        box_format = _pixel_format(boxes, size, start > 0, is_padded)
    return BoxTable(boxes, box_format, _column(rows, columns, "class"), columns)


def _are_corners(boxes: np.ndarray) -> bool:
    return bool((boxes[:, 2:] >= boxes[:, :2]).all())


def _unit_format(boxes: np.ndarray, is_class_first: bool) -> str:
    reach = np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2
    fits_as_yolo = (reach <= 0.5 + (_LOOSE if is_class_first else _ROUNDING)).all()
    return "albumentations" if _are_corners(boxes) and not fits_as_yolo else "yolo"


def _pixel_format(boxes: np.ndarray, size: Size, is_class_first: bool, is_padded: bool) -> str:
    """Tables that begin with the class are YOLO's, whose boxes are centres."""
    are_corners = _are_corners(boxes)
    if not is_class_first:
        return "pascal_voc" if are_corners else "coco"
    if are_corners and not is_padded:
        return "pascal_voc"
    for box_format in ("centres", "pascal_voc", "coco"):
        if _fits(BoxTable(boxes, box_format, None, ()), size):
            return box_format
    return "centres"


def _fits(table: BoxTable, size: Size) -> bool:
    """Return whether each box has an area and lies in the image."""
    corners = in_pixels(table.boxes, table.box_format, size)
    is_in_pixels = not BOX_FORMATS[table.box_format][1]
    if is_in_pixels and len(corners) and table.boxes[:, 2:].max() <= _LARGEST_SHARE:
        return False  # these numbers are in 0..1
    shares = corners / _sides(size)
    is_inside = ((shares >= -_LOOSE) & (shares <= 1 + _LOOSE)).all()
    return bool(is_inside and (shares[:, 2:] > shares[:, :2]).all())


def _is_plausible(table: BoxTable, size: Size) -> bool:
    """Return whether these are boxes, though perhaps faulty ones that do not fit the image."""
    corners = in_pixels(table.boxes, table.box_format, size)
    has_area = (corners[:, 2:] > corners[:, :2]).all(1)
    if has_area.mean() < 0.5 or np.nanmax(corners) < _SMALLEST_REACH * max(size):
        return False
    are_corners = table.box_format == "pascal_voc"
    if table.classes is None:
        return are_corners
    has_fractions = bool((table.boxes != table.boxes.round()).any())
    return are_corners or has_fractions or _fits(table, size)


def _sides(size: Size) -> np.ndarray:
    height, width = size
    return np.array([width, height, width, height])


@np.errstate(invalid="ignore")  # an infinite number is a finding, and needs no warning
def as_corners(boxes: np.ndarray, layout: str) -> np.ndarray:
    """Convert (N, 4) boxes from one of torchvision's formats to XYXY."""
    if layout == "XYXY":
        return boxes
    start = boxes[:, :2] - boxes[:, 2:] / 2 if layout == "CXCYWH" else boxes[:, :2]
    return np.hstack([start, start + boxes[:, 2:]])


def in_pixels(table: np.ndarray, box_format: str, size: Size) -> np.ndarray:
    """Return the first four columns as (N, 4) XYXY in pixels."""
    layout, is_unit = BOX_FORMATS[box_format]
    corners = as_corners(table[:, :4], layout)
    return (corners * _sides(size) if is_unit else corners).astype(np.float32)


@np.errstate(invalid="ignore")
def as_written(boxes: np.ndarray, box_format: str, size: Size) -> np.ndarray:
    """Undo `in_pixels`."""
    layout, is_unit = BOX_FORMATS[box_format]
    boxes = boxes / (_sides(size) if is_unit else np.ones(4))
    if layout == "XYXY":
        return boxes
    start = boxes[:, :2]
    sides = boxes[:, 2:] - start
    return np.hstack([start + sides / 2 if layout == "CXCYWH" else start, sides])
