"""One HTML file that stands alone, for a pull request or a colleague."""

from collections.abc import Sequence
from contextlib import suppress

from vistx.checks.finding import Finding
from vistx.errors import VistxError
from vistx.session.session import Session
from vistx.views.batches import batch_columns
from vistx.views.grids import grid
from vistx.views.html import render, styles
from vistx.views.script import loader_script
from vistx.views.workbench import batches, model, steps


def report_html(session: Session, findings: Sequence[Finding], checked: int) -> str:
    """Of the session's page and its whole set's batches. `findings` are of `checked` images."""
    for index in session.model.inputs:
        model.output(session, index)
    session.batches.plans.measure()
    rows, parts = model.rows_with_shapes(session), {}
    if session.batches.planned and session.batches.formats:
        parts["table"] = render("comparison.html", session=session)
        parts["columns"] = batch_columns(batches.columns(session, is_patient=True))
        with suppress(VistxError):
            parts["scatter"] = batches.scatter(session)
    return render(
        "report.html",
        session=session,
        styles=styles("report.css"),
        plan=session.batches.analysis().plan if parts else None,
        findings=findings,
        checked=checked,
        overview=grid("overview.html", rows, model=session.model),
        steps=steps.draw(session),
        rows=rows,
        batches=parts,
        code=loader_script(session, is_sent=True),
    )
