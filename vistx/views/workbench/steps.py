"""Images down, steps across."""

from dataclasses import replace

from vistx.session.page import stage_titles
from vistx.session.session import Session
from vistx.tracing.trace import Trace
from vistx.views.cells import Cell, cell, describe_draws, draft_cell
from vistx.views.changes import with_changes
from vistx.views.grids import Extent, steps_grid
from vistx.views.html import macro, render
from vistx.views.workbench.rows import step_rows

_SEEDS = 16


def draw(session: Session) -> str:
    rows, titles = step_rows(session)
    if not session.items.is_watched:
        return steps_grid(rows, titles)
    return render("watched.html", slot=session.page.tracer.slot, grid=steps_grid(rows, titles))


def seeds(session: Session, image: int) -> str:
    """One image's result under the seed in use and those after it, with all that was drawn."""

    def result(trace: Trace) -> Cell:
        draws = (f"{x.name}: {said}" for x in trace.steps if (said := describe_draws(x)))
        return replace(cell(trace.stages[-1]), draws="; ".join(draws))

    first = session.settings.seed
    traces = session.page.under_seeds(image, range(first, first + _SEEDS))
    results = dict(zip(traces, session.page.map(result, traces.values()), strict=True))
    pictures = (each.pathways[0][0] for each in results.values() if each.pathways)
    extent = Extent.of(picture.extent for picture in pictures)
    name = session.items.names[image]
    return render("seeds.html", name=name, image=image, results=results, extent=extent)


def preview(session: Session, images: list[int]) -> list[tuple[int, int, str]]:
    """(image, stage, cell) for each that differs from the `other` pipeline's, which is on show.

    There are none if the edit changes the grid itself.
    """
    assert session.settings.other
    before, after = session.settings.other.pipeline, session.settings.pipeline
    titles, is_alike = stage_titles(after), before.input == after.input
    if titles != stage_titles(before) or not is_alike or session.items.is_watched:
        return []
    pairs = enumerate(zip(before.enabled_steps, after.enabled_steps, strict=True), 1)
    first = next((stage for stage, (old, new) in pairs if old != new), len(titles))

    def row(image: int) -> list[tuple[int, int, str]]:
        stages = session.page.trace(image).stages
        cells = with_changes(
            dict(enumerate(map(draft_cell, stages[first - 1 :]), first - 1)), stages
        )
        return [
            (image, n, macro("step", each, image, n)) for n, each in cells.items() if n >= first
        ]

    rows = session.page.map(row, [image for image in session.page.indices if image in images])
    # A step that fails ends its row, and the cells after it would be left standing.
    is_whole = all(len(cells) == len(titles) - first for cells in rows)
    return [each for cells in rows for each in cells] if is_whole else []
