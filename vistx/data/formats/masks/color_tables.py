"""The table that gives each class of a label mask its colour, such as class_dict.csv."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from vistx.data.folders import File
from vistx.data.formats.common.names import class_name
from vistx.data.formats.common.reading import Reading
from vistx.data.formats.common.tree import Tree, ends_of
from vistx.errors import VistxError

Colors = dict[int, int]
"""The class of each colour, which is written as 0xRRGGBB."""

_DELIMITERS = ",;\t|"
_SNIFFED_BYTES = 256
_MAX_ID = 2**16 - 1
_COLUMN_NAMES = {
    "red": "r|red",
    "green": "g|green",
    "blue": "b|blue",
    "name": "(class|label|category)?_?names?|class(es)?|labels?|category",
    "id": "(class|label|category)?_?(id|index|idx)",
}


class ColorTable(NamedTuple):
    names: list[str]
    colors: Colors


class _Columns(NamedTuple):
    """Where each value stands in a row."""

    name: int = 0
    red: int = 1
    green: int = 2
    blue: int = 3
    id: int | None = None


class _Entry(NamedTuple):
    line: int
    name: str
    color: int
    id: int | None


def color_table(tree: Tree, reading: Reading) -> ColorTable:
    """Read the set's table, which is empty if it has none.

    One that cannot be read ends the opening, since the classes would get other ids without it.
    """
    for file, entries_in in _tables(tree):
        with reading.skipping(file, unless_it="numbers the colours"):
            lines = tree.text(file).splitlines(keepends=True)
            try:
                return _table(list(entries_in(lines)))
            except csv.Error as error:
                raise VistxError(str(error)) from error
    return ColorTable([], {})


def _tables(tree: Tree) -> Iterator[tuple[File, Callable[[list[str]], Iterator[_Entry]]]]:
    """Yield the files that are tables of colours, each with its reader, the surest first."""
    for file in tree.named("labelmap", ".txt"):
        yield file, _labelmap_entries
    for file in tree.named("[^/]*class_?dict[^/]*", ".csv"):
        yield file, _csv_entries
    for file in tree.named("label_colou?rs", ".txt"):
        yield file, _camvid_entries
    for file in tree.named("[^/]*(class|colou?r|label|palette)[^/]*", ".csv"):
        header = ends_of(file, _SNIFFED_BYTES).decode("ascii", "ignore").partition("\n")[0]
        if _header(re.split(f"[{_DELIMITERS}]", header)):
            yield file, _csv_entries


def _table(entries: list[_Entry]) -> ColorTable:
    if not entries:
        raise VistxError("it lists no class")
    names: dict[int, str] = {}
    colors: Colors = {}
    for row, entry in enumerate(entries):
        index = row if entry.id is None else entry.id
        names.setdefault(index, entry.name or str(index))
        other = colors.setdefault(entry.color, index)
        if other != index:
            raise VistxError(
                f"line {entry.line}: {entry.name!r} has the colour of {names[other]!r}; give each "
                "class its own"
            )
    return ColorTable([names.get(index, str(index)) for index in range(max(names) + 1)], colors)


def _labelmap_entries(lines: list[str]) -> Iterator[_Entry]:
    """Read CVAT's lines, `name:r,g,b:parts:actions`."""
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.lstrip().startswith("#"):
            name, _, rest = line.partition(":")
            color = rest.partition(":")[0].split(",")
            yield _entry(number, [name, *color], _Columns())


def _camvid_entries(lines: list[str]) -> Iterator[_Entry]:
    """Read CamVid's lines, `r g b name`."""
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield _entry(number, line.split(maxsplit=3), _Columns(red=0, green=1, blue=2, name=3))


def _csv_entries(lines: list[str]) -> Iterator[_Entry]:
    """Read a table by its header, or else as the columns name, r, g and b."""
    delimiter = max(_DELIMITERS, key=lambda each: sum(line.count(each) >= 3 for line in lines))
    rows = {}
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        is_comment = bool(cells) and cells[0].startswith("# ")
        if any(map(str.strip, cells)) and not is_comment:
            rows[reader.line_num] = cells

    header_line = next((number for number, cells in rows.items() if _header(cells)), 0)
    columns = _header(rows[header_line]) if header_line else None
    for number, cells in rows.items():
        if number <= header_line:  # a title, or the header
            continue
        if not columns and any(map(str.strip, cells[4:])):
            raise VistxError(f"line {number}: more than four columns need a header with r, g and b")
        yield _entry(number, cells, columns or _Columns())


def _header(cells: list[str]) -> _Columns | None:
    titles = [re.sub(r"\W+", "_", cell.strip().lower()) for cell in cells]
    places: dict[str, int] = {}
    for place, title in enumerate(titles):
        for column, pattern in _COLUMN_NAMES.items():
            if re.fullmatch(pattern, title):
                places.setdefault(column, place)
    if not places.keys() >= {"red", "green", "blue"}:
        return None
    others = [place for place, title in enumerate(titles) if title and place not in places.values()]
    places.setdefault("name", others[0] if others else places.get("id", 0))
    return _Columns(**places)


def _entry(line: int, cells: list[str], columns: _Columns) -> _Entry:
    with suppress(ValueError, IndexError):
        channels = [
            _whole(cells[place], 255) for place in (columns.red, columns.green, columns.blue)
        ]
        index = None if columns.id is None else _whole(cells[columns.id], _MAX_ID)
        name = class_name(cells[columns.name])
        return _Entry(line, name, int.from_bytes(bytes(channels)), index)
    raise VistxError(
        f"line {line}: a class must have a name, and red, green and blue from 0 to 255, got "
        f"{', '.join(cells)!r:.60}"
    )


def _whole(cell: str, highest: int) -> int:
    value = float(cell)
    if not (value.is_integer() and 0 <= value <= highest):
        raise ValueError(cell)
    return int(value)
