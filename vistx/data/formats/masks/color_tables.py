"""Read the table that gives each class of a dataset's label masks its colour.

Three kinds of table are read. Each of these lines says that the sky is (200, 10, 30)::

    sky,200,10,30       a CSV file, such as class_dict.csv
    sky:200,10,30::     CVAT's labelmap.txt
    200 10 30 sky       CamVid's label_colors.txt

A class's id is the position of its row, unless a CSV file has a column for the ids.
"""

import csv
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vistx.data.folders import File
from vistx.data.formats.common.names import normalize_class_name
from vistx.data.formats.common.reading import ReadingLog
from vistx.data.formats.common.tree import FileTree, read_ends
from vistx.data.formats.masks.encoding import ClassByColor
from vistx.errors import VistxError

# The characters that may separate the cells of a CSV file.
_DELIMITERS = ",;\t|"
# A row has at least a name, red, green and blue.
_MIN_COLUMNS = 4
# This many bytes are read to see whether a CSV file with a vague name has a header with r, g and b.
_HEADER_BYTES = 256
_MAX_CHANNEL = 255
# This is the highest id that a 16-bit label mask can hold.
_MAX_CLASS_ID = 2**16 - 1

# A regex of the titles that a header may give each field of `_ColumnPositions`.
_COLUMN_TITLES = {
    "red": "r|red",
    "green": "g|green",
    "blue": "b|blue",
    "name": "(class|label|category)?_?names?|class(es)?|labels?|category",
    "class_id": "(class|label|category)?_?(id|index|idx)",
}


class ColorTable(NamedTuple):
    """The classes of a table: their names in the order of their ids, and their colours."""

    class_names: list[str]
    class_by_color: ClassByColor


class _ColumnPositions(NamedTuple):
    """The position of each value in a row of a table."""

    name: int
    red: int
    green: int
    blue: int
    class_id: int | None = None


_NAME_FIRST = _ColumnPositions(name=0, red=1, green=2, blue=3)
_NAME_LAST = _ColumnPositions(red=0, green=1, blue=2, name=3)


class _ColorRow(NamedTuple):
    """A row of a table, which gives one class its colour, as 0xRRGGBB."""

    line_number: int
    name: str
    color: int
    class_id: int | None


_TableParser = Callable[[list[str]], list[_ColorRow]]
"""A function from the lines of a file to its rows."""


def read_color_table(tree: FileTree, log: ReadingLog) -> ColorTable:
    """Return the dataset's table of colours, which is empty if the dataset has none.

    Raises:
        Ambiguous: If the table cannot be read, since the classes would get other ids without it.
            `is_essential` turns any `VistxError` into this.
    """
    found = next(_find_tables(tree), None)
    if found is None:
        return ColorTable(class_names=[], class_by_color={})

    file, parse = found
    with log.reading(file, is_essential=True, purpose="numbers the colours"):
        lines = tree.read_text(file).splitlines(keepends=True)
        return _build_table(parse(lines))


def _find_tables(tree: FileTree) -> Iterator[tuple[File, _TableParser]]:
    """Yield the files that are tables of colours, each with its parser, the most reliable first."""
    for file in tree.find_files("labelmap", ".txt"):
        yield file, _parse_cvat_table
    for file in tree.find_files("[^/]*class_?dict[^/]*", ".csv"):
        yield file, _parse_csv_table
    for file in tree.find_files("label_colou?rs", ".txt"):
        yield file, _parse_camvid_table
    for file in tree.find_files("[^/]*(class|colou?r|label|palette)[^/]*", ".csv"):
        if _starts_with_color_header(file):
            yield file, _parse_csv_table


def _starts_with_color_header(file: File) -> bool:
    text = read_ends(file, _HEADER_BYTES).decode("ascii", errors="ignore")
    first_line = text.partition("\n")[0]
    cells = re.split(f"[{_DELIMITERS}]", first_line)
    return _parse_header(cells) is not None


def _build_table(rows: list[_ColorRow]) -> ColorTable:
    """Number the rows. Several colours may have one id, but a colour may not have two."""
    if not rows:
        raise VistxError("it lists no class")

    names_by_id: dict[int, str] = {}
    class_by_color: ClassByColor = {}
    for position, row in enumerate(rows):
        class_id = position if row.class_id is None else row.class_id
        names_by_id.setdefault(class_id, row.name or str(class_id))
        first_id = class_by_color.setdefault(row.color, class_id)
        if first_id != class_id:
            raise VistxError(
                f"line {row.line_number}: {row.name!r} has the colour of "
                f"{names_by_id[first_id]!r}; give each class its own"
            )

    all_ids = range(max(names_by_id) + 1)
    class_names = [names_by_id.get(class_id, str(class_id)) for class_id in all_ids]
    return ColorTable(class_names, class_by_color)


def _parse_cvat_table(lines: list[str]) -> list[_ColorRow]:
    """Parse lines of the form `name:r,g,b:parts:actions`."""
    rows = []
    for line_number, line in _content_lines(lines):
        name, _, rest = line.partition(":")
        channels = rest.partition(":")[0].split(",")
        rows.append(_parse_row(line_number, [name, *channels], _NAME_FIRST))
    return rows


def _parse_camvid_table(lines: list[str]) -> list[_ColorRow]:
    """Parse lines of the form `r g b name`. The name may have spaces."""
    rows = []
    for line_number, line in _content_lines(lines):
        rows.append(_parse_row(line_number, line.split(maxsplit=3), _NAME_LAST))
    return rows


def _content_lines(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank or a comment, with its line number."""
    for line_number, line in enumerate(lines, start=1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield line_number, line


def _parse_csv_table(lines: list[str]) -> list[_ColorRow]:
    """Parse a CSV file by its header, or else as the columns name, r, g and b."""
    cells_by_line = _split_csv(lines)

    # A caption may come before the header, so every line is tried.
    for header_line, header_cells in cells_by_line.items():
        columns = _parse_header(header_cells)
        if columns is not None:
            below = [number for number in cells_by_line if number > header_line]
            return [_parse_row(number, cells_by_line[number], columns) for number in below]

    rows = []
    for line_number, cells in cells_by_line.items():
        if _has_text(cells[_MIN_COLUMNS:]):
            raise VistxError(
                f"line {line_number}: more than four columns need a header with r, g and b"
            )
        rows.append(_parse_row(line_number, cells, _NAME_FIRST))
    return rows


def _split_csv(lines: list[str]) -> dict[int, list[str]]:
    """Return the cells of each row that is not blank or a comment, by its line number."""

    def count_full_rows(delimiter: str) -> int:
        return sum(line.count(delimiter) + 1 >= _MIN_COLUMNS for line in lines)

    delimiter = max(_DELIMITERS, key=count_full_rows)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    cells_by_line = {}
    try:
        for cells in reader:
            # A comment needs the space, since "#" alone may be the title of a column.
            if _has_text(cells) and not cells[0].startswith("# "):
                cells_by_line[reader.line_num] = cells
    except csv.Error as error:
        raise VistxError(str(error)) from error
    return cells_by_line


def _has_text(cells: list[str]) -> bool:
    return any(cell.strip() for cell in cells)


def _parse_header(cells: list[str]) -> _ColumnPositions | None:
    """Return the columns that a header names, or None if it lacks red, green or blue."""
    titles = [re.sub(r"\W+", "_", cell.strip().lower()) for cell in cells]
    positions: dict[str, int] = {}
    for position, title in enumerate(titles):
        for column, pattern in _COLUMN_TITLES.items():
            if re.fullmatch(pattern, title):
                positions.setdefault(column, position)

    if not {"red", "green", "blue"} <= positions.keys():
        return None
    if "name" not in positions:
        positions["name"] = _guess_name_column(titles, positions)
    return _ColumnPositions(**positions)


def _guess_name_column(titles: list[str], positions: dict[str, int]) -> int:
    """Return the first column with an unknown title, or else that of the ids, or else the first."""
    for position, title in enumerate(titles):
        if title and position not in positions.values():
            return position
    return positions.get("class_id", 0)


def _parse_row(line_number: int, cells: list[str], columns: _ColumnPositions) -> _ColorRow:
    try:
        red = _parse_whole_number(cells[columns.red], _MAX_CHANNEL)
        green = _parse_whole_number(cells[columns.green], _MAX_CHANNEL)
        blue = _parse_whole_number(cells[columns.blue], _MAX_CHANNEL)
        class_id = None
        if columns.class_id is not None:
            class_id = _parse_whole_number(cells[columns.class_id], _MAX_CLASS_ID)
        name = normalize_class_name(cells[columns.name])
    except (ValueError, IndexError):
        raise VistxError(
            f"line {line_number}: a class must have a name, and red, green and blue from 0 to 255, "
            f"got {', '.join(cells)!r:.60}"
        ) from None
    color = int.from_bytes(bytes([red, green, blue]), "big")
    return _ColorRow(line_number, name, color, class_id)


def _parse_whole_number(cell: str, highest: int) -> int:
    """Return a number from 0 to `highest`, which may be written as "200.0", or raise ValueError."""
    value = float(cell)
    if not (value.is_integer() and 0 <= value <= highest):
        raise ValueError(cell)
    return int(value)
