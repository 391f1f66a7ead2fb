"""The findings below the tabs, their evidence, and the check of the whole set."""

from dataclasses import replace

from vistx.checks.checker import right_labels
from vistx.checks.finding import SEVERITIES, Finding
from vistx.errors import VistxError
from vistx.session.checks import finding_id
from vistx.session.session import Session
from vistx.views.cells import Cell, cell, with_labels
from vistx.views.html import render
from vistx.views.workbench.rows import Column, side_by_side

_EXAMPLES = 4


def findings(session: Session) -> str:
    found = session.checks.untried
    counts = {level: sum(each.severity == level for each in found) for level in SEVERITIES}
    parts = {"counts": counts, "progress": _progress(session), "finding_id": finding_id}
    return render("findings_panel.html", session=session, **parts)


def check_all(session: Session) -> str:
    """One more slice. The page asks until it is done, or cancelled."""
    session.checks.advance(0.4)
    return _progress(session)


def _progress(session: Session) -> str:
    if not (check := session.checks.running) or check.is_done:
        return render("progress.html", part=None)
    done, total = check.tally.count, check.total
    return render("progress.html", part="check_all", label="", done=done, total=total)


def fix(session: Session, finding: str) -> str:
    """Try a finding's edit, and draw its button or the way to the reason why it has none."""
    return render("fix.html", finding=_by_id(session, finding), id=finding)


def _by_id(session: Session, finding: str) -> Finding:
    """Return a finding, without waiting for the trials of edits if it has none."""
    for found in session.checks.untried:
        if finding_id(found) == finding and not found.edits:
            return found
    for found in session.checks.findings:
        if finding_id(found) == finding:
            return found
    raise VistxError("this finding is no longer there")


def evidence(session: Session, finding: str) -> str:
    found = _by_id(session, finding)
    indices = found.indices[: 1 if found.code == "train-val-mismatch" else _EXAMPLES]
    indices = [x for x in indices if session.page.titles(x) == session.page.titles(indices[0])]
    return render(
        "evidence.html",
        finding=found,
        id=finding,
        findings=[replace(found, pipeline="")],
        grid=side_by_side(
            session, indices, _columns(session, found), _right(session, found, indices)
        )
        if indices
        else "",
        can_filter=session.checks.is_whole and bool(indices),
    )


def _right(session: Session, finding: Finding, indices: list[int]) -> dict[int, Cell]:
    """Of each image, a cell with its labels where they should be."""
    cells = {}
    for index in indices:
        if found := right_labels(session.page.tracer, index, finding.code):
            cells[index] = with_labels(cell(session.page.trace(index).stages[found[0]]), found[1])
    return cells


def _columns(session: Session, finding: Finding) -> list[Column]:
    titles, partner = session.page.titles(finding.indices[0]), session.settings.partner
    blamed = [stage for stage in finding.stages if stage < len(titles)]
    stages = dict.fromkeys([0, blamed[0] - 1 if blamed else 0, *blamed])
    columns: list[Column] = [(titles[stage], stage, None) for stage in stages]
    if max(stages) < len(titles) - 1 and finding.code != "box-format":  # which is of the input
        columns.append(("Result", -1, None))
    if finding.fixed:
        columns.append(("Result with the fix", -1, finding.fixed))
    if finding.code == "train-val-mismatch" and partner:
        columns.append((f"Result of {partner.name}", -1, partner.pipeline))
    return columns
