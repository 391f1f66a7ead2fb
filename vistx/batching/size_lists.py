"""Read sizes from a table with `height` and `width` columns."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from vistx.errors import VistxError
from vistx.limits import SIZE_LIST_LINE

# Spreadsheets and pandas may add ".0". "1.000" is not taken: it is a thousand in half the world.
_WHOLE = re.compile(r"0*([1-9][0-9]{0,7})(?:[.,]0{1,2})?")
_SCIENTIFIC = re.compile(r"[1-9](?:\.[0-9]+)?e\+?0?[0-7]", re.IGNORECASE)  # as numpy.savetxt writes
_COLUMNS = ("height", "width")


def read_size_list(path: Path) -> list[tuple[int, int]]:
    """The columns are found by name, since a size in the wrong order would plan other batches."""
    # Other columns, such as file names, may be in any encoding, and are not needed.
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        try:
            sizes = list(_sizes(_lines(file)))
        except (VistxError, csv.Error) as error:
            raise VistxError(f"{path}: {error}") from error
    if not sizes:
        raise VistxError(
            f'{path} must be UTF-8 text with a "height,width" header and a row for each image'
        )
    return sizes


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(SIZE_LIST_LINE + 1):
        if len(line) > SIZE_LIST_LINE:
            raise VistxError(f"a line has at most {SIZE_LIST_LINE:,} characters, got more")
        yield line


def _sizes(lines: Iterator[str]) -> Iterator[tuple[int, int]]:
    for above, line in enumerate(lines, 1):
        for delimiter in ",;\t":
            header = [name.strip(' "#').lower() for name in line.rstrip().split(delimiter)]
            if all(header.count(name) == 1 for name in _COLUMNS):
                rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
                for row in rows:
                    if any(map(str.strip, row)):
                        yield _size(header, row, above + rows.line_num)
                return


def _size(header: list[str], row: list[str], line: int) -> tuple[int, int]:
    if any(map(str.strip, row[len(header) :])):
        raise VistxError(f"line {line} must have {len(header)} columns, like the header, got {row}")
    cells = dict(zip(header, map(str.strip, row), strict=False))
    if {"total", "sum", "mean", "average"} & {cell.lower() for cell in cells.values()}:
        raise VistxError(f"line {line} looks like a summary, not an image; remove it, got {row}")
    height, width = (_whole(cells.get(name, "")) for name in _COLUMNS)
    if not height or not width:
        raise VistxError(f"line {line} needs height and width as plain whole numbers, got {row}")
    return height, width


def _whole(cell: str) -> int | None:
    if _SCIENTIFIC.fullmatch(cell) and float(cell).is_integer():
        return int(float(cell))
    match = _WHOLE.fullmatch(cell)
    return int(match[1]) if match else None
