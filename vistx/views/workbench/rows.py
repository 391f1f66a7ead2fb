"""A page's traces as the rows of a grid."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from vistx.pipelines.pipeline import Pipeline
from vistx.session.session import Session
from vistx.views.cells import Cell, cell
from vistx.views.changes import with_changes
from vistx.views.grids import Origin, Row, steps_grid

Column = tuple[str, int, Pipeline | None]
"""A title, a stage, and the pipeline if it is not the session's."""


def page_rows(session: Session, stages: Iterable[int] | None = None) -> list[Row]:
    """With cells for these stages (-1 is the result), or for all."""

    def row(index: int) -> Row:
        every = session.page.traces[index].stages
        numbers = range(len(every)) if stages is None else [n % len(every) for n in stages]
        cells = with_changes({n: cell(every[n]) for n in numbers}, every)
        return Row(index, session.items.names[index], cells)

    return session.page.map(row, session.page.traces)


def step_rows(session: Session) -> tuple[list[Row], list[str]]:
    """And the titles of the columns."""
    rows, every = page_rows(session), list(map(session.page.titles, session.page.indices))
    titles = max(every, key=len, default=["Input"])
    if any(own != titles[: len(own)] for own in every):  # a dataset's items may take different ways
        rows = [replace(row, titles=own) for row, own in zip(rows, every, strict=True)]
    return rows, titles


def side_by_side(
    session: Session, indices: Sequence[int], columns: list[Column], right: Mapping[int, Cell] = {}
) -> str:
    """`right` has a further cell for some images, with their labels where they should be."""

    def row(index: int) -> Row:
        cells = {}
        for place, (_, stage, pipeline) in enumerate(columns):
            stages = session.page.trace(index, pipeline).stages
            last = min(stage, len(stages) - 1) % len(stages)
            cells[place] = with_changes({n: cell(stages[n]) for n in (0, last)}, stages)[last]
        cells |= {len(columns): right[index]} if index in right else {}
        return Row(index, session.items.names[index], cells)

    origins = [Origin(stage, {"pipeline": x.to_json()} if x else {}) for _, stage, x in columns]
    titles = [title for title, _, _ in columns] + ["Where the labels should be"] * bool(right)
    origins.append(Origin(None, {}))
    return steps_grid(session.page.map(row, indices), titles, origins)
