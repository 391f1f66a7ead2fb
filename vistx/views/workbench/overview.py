"""Each image's input, result, mask and model output, beside the batches that it is in."""

from vistx.session.session import Session
from vistx.views.batches import batch_columns
from vistx.views.grids import overview_grid
from vistx.views.html import render
from vistx.views.workbench import batches, model


def draw(session: Session) -> str:
    rows, shown = model.rows_with_shapes(session, [0, -1]), session.page.indices
    if not (layout := batches.obstacle(session)):
        numbers = {number for i in shown if (number := session.batches.batch_of(i)) is not None}
        drawn = batches.drawn_batches(session, None, sorted(numbers), marked=shown)
        about = f"{session.settings.strategy}; this page's images are outlined"
        layout = batch_columns({("Batches, to scale", about): drawn})
    grid = overview_grid(rows, session.model.untrained.probe.name, session.model.weights)
    return render("overview_tab.html", grid=grid, layout=layout)
