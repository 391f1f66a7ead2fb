"""What a Trace, a BatchPlan and findings look like in a notebook."""

from collections.abc import Sequence

from vistx.batching.analysis import Analysis
from vistx.batching.plan import BatchPlan
from vistx.checks.finding import Finding
from vistx.tracing.trace import Trace
from vistx.views.batches import MOST_SLOTS, DrawnBatch, Slot, batch_columns
from vistx.views.cells import Cell, cell
from vistx.views.changes import with_changes
from vistx.views.grids import Row, steps_grid
from vistx.views.html import render, styles

_BATCHES = 12


def trace_html(trace: Trace) -> str:
    row = Row(None, "", with_changes(dict(enumerate(map(cell, trace.stages))), trace.stages))
    titles = ["Input", *(f"{n} {stage.name}" for n, stage in enumerate(trace.steps, 1))]
    return _framed(steps_grid([row], titles))


def plan_html(plan: BatchPlan) -> str:
    """Some batches, evenly spaced through the plan."""
    if plan._sizes is None or not len(plan):
        return _framed(render("hint.html", text=repr(plan)))
    sizes = [(height, width) for height, width in plan._sizes.T.tolist()]
    wastes = Analysis(plan, sizes).wastes
    drawn = []
    for number in range(0, len(plan), -(-len(plan) // _BATCHES)):
        shape = len(batch := plan.batches[number]), *plan.shapes[number]
        slots = [Slot(None, f"#{i}", sizes[i], Cell()) for i in batch[:MOST_SLOTS]]
        drawn.append(DrawnBatch(number + 1, shape, float(wastes[number]), slots))
    title = f"{len(plan):,} batches, {plan.waste:.1%} padding"
    return _framed(batch_columns({(title, f"{len(drawn)} of them to scale, as N×H×W"): drawn}))


def findings_html(findings: Sequence[Finding]) -> str:
    return _framed(render("findings.html", findings=findings))


def _framed(body: str) -> str:
    return render("notebook.html", styles=styles(), body=body)
