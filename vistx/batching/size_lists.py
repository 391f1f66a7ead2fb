"""Read image sizes from a CSV file with `height` and `width` columns.

The columns are found by name, since sizes in the wrong order would give wrong batches. Other
columns, and any lines above the header, are ignored:

    # exported from a spreadsheet
    file;width;height
    a.jpg;640;480.0

This file gives [(480, 640)].
"""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from vistx.errors import VistxError
from vistx.limits import SIZE_LIST_LINE

DELIMITERS = (",", ";", "\t")
# A row with one of these cells is a spreadsheet's summary of the rows above it.
SUMMARY_WORDS = frozenset({"total", "sum", "mean", "average"})
# A positive number of up to eight digits, to which spreadsheets and pandas may add ".0".
# "1.000" does not match, since it means a thousand in half the world.
WHOLE_NUMBER = re.compile(r"0*(?P<digits>[1-9][0-9]{0,7})(?:[.,]0{1,2})?")
# A number in the same range, as numpy.savetxt writes it, such as "4.800000000000000000e+02".
SCIENTIFIC_NUMBER = re.compile(r"[1-9](?:\.[0-9]+)?e\+?0?[0-7]", re.IGNORECASE)


def read_size_list(path: Path) -> list[tuple[int, int]]:
    """Return the (height, width) in each row of a CSV file, or raise if it has no such rows."""
    # Other columns, such as file names, may be in any encoding, and are not needed.
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        try:
            sizes = _parse_table(_read_lines(file))
        except (VistxError, csv.Error) as error:
            raise VistxError(f"{path}: {error}") from error
    if not sizes:
        raise VistxError(
            f'{path} must be UTF-8 text with a "height,width" header and a row for each image'
        )
    return sizes


def _read_lines(file: TextIO) -> Iterator[str]:
    """Yield the lines of a file, and refuse an overlong line without reading all of it."""
    while True:
        line = file.readline(SIZE_LIST_LINE + 1)
        if not line:
            return
        if len(line) > SIZE_LIST_LINE:
            raise VistxError(f"a line has at most {SIZE_LIST_LINE:,} characters, got more")
        yield line


def _parse_table(lines: Iterator[str]) -> list[tuple[int, int]]:
    """Skip to the header, and return the sizes below it. Without a header there are none."""
    for line_number, line in enumerate(lines, start=1):
        for delimiter in DELIMITERS:
            # A name may be in quotes, and numpy.savetxt puts "# " before its header.
            header = [name.strip(' "#').lower() for name in line.rstrip().split(delimiter)]
            if header.count("height") == 1 and header.count("width") == 1:
                return _parse_rows(lines, delimiter, header, header_line_number=line_number)
    return []


def _parse_rows(
    lines: Iterator[str], delimiter: str, header: list[str], header_line_number: int
) -> list[tuple[int, int]]:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    sizes = []
    for row in rows:
        if _has_text(row):
            sizes.append(_parse_size(header, row, header_line_number + rows.line_num))
    return sizes


def _parse_size(header: list[str], row: list[str], line_number: int) -> tuple[int, int]:
    if _has_text(row[len(header) :]):
        raise VistxError(
            f"line {line_number} must have {len(header)} columns, like the header, got {row}"
        )
    cells = dict(zip(header, map(str.strip, row), strict=False))
    if SUMMARY_WORDS & {cell.lower() for cell in cells.values()}:
        raise VistxError(
            f"line {line_number} looks like a summary, not an image; remove it, got {row}"
        )
    height = _parse_whole_number(cells.get("height", ""))
    width = _parse_whole_number(cells.get("width", ""))
    if height is None or width is None:
        raise VistxError(
            f"line {line_number} needs height and width as plain whole numbers, got {row}"
        )
    return height, width


def _has_text(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _parse_whole_number(cell: str) -> int | None:
    """Return the positive whole number in a cell, or None if the cell has anything else."""
    if SCIENTIFIC_NUMBER.fullmatch(cell) and float(cell).is_integer():
        return int(float(cell))
    match = WHOLE_NUMBER.fullmatch(cell)
    return int(match["digits"]) if match else None
