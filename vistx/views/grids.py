"""The grids that have one row for each image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vistx.models.shapes import Shapes
from vistx.views.cells import Cell, legend
from vistx.views.html import render
from vistx.views.outputs import Output


class Extent(NamedTuple):
    """The largest height and width among some pictures. The stylesheet makes a scale of it."""

    height: float
    width: float

    @classmethod
    def of(cls, sizes: Iterable[tuple[float, float]]) -> "Extent":
        heights, widths = zip((1, 1), *sizes, strict=True)
        return cls(max(heights), max(widths))


class ModelCell(NamedTuple):
    """What the model makes of one image."""

    shapes: Shapes | None = None
    error: str | None = None
    output: Output | None = None  # None until the model has run


@dataclass(frozen=True)
class Row:
    index: int | None  # None where there is no server to open a picture
    name: str
    cells: dict[int, Cell]  # by the number of the stage, of which the input is 0
    model: ModelCell | None = None
    titles: Sequence[str] = ()  # if its steps are not those of the other rows

    @property
    def result(self) -> tuple[int, Cell]:
        return max(self.cells.items(), key=lambda item: item[0])


class Scale:
    """One scale for a grid, but for stages so much larger than the last that they would dwarf it.

    Those, such as a 12-megapixel photo before its resize, are drawn `shrink` times smaller.
    """

    def __init__(self, rows: Sequence[Row]) -> None:
        longest: dict[int, float] = {}
        for row in rows:
            for stage, size in _sizes(row):
                longest[stage] = max(longest.get(stage, 1), *size)
        last = longest[max(longest)] if longest else 1
        self.shrink = {stage: round(n / last) for stage, n in longest.items() if n > 2.5 * last}
        self.rows = [
            Extent.of((h / (by := self.shrink.get(n, 1)), w / by) for n, (h, w) in _sizes(row))
            for row in rows
        ]
        self.page = Extent.of(self.rows)


def _sizes(row: Row) -> list[tuple[int, tuple[float, float]]]:
    firsts = ((stage, cell.pathways[0][0]) for stage, cell in row.cells.items() if cell.pathways)
    return [(stage, picture.extent) for stage, picture in firsts]


class Origin(NamedTuple):
    """Where a column's pictures are from, if its number is not their stage."""

    stage: int | None  # None for pictures that are of no stage, and cannot be opened
    changes: dict[str, str]  # to the settings


def steps_grid(rows: Sequence[Row], titles: Sequence[str], origins: Sequence[Origin] = ()) -> str:
    return grid("steps.html", rows, titles=titles, origins=origins)


def grid(template: str, rows: Sequence[Row], **values: object) -> str:
    clips = any("T" in row.cells[0].axes for row in rows)
    values.setdefault("legend", legend(each for row in rows for each in row.cells.values()))
    return render(template, rows=rows, clips=clips, scale=Scale(rows), **values)
