"""The findings below the tabs, their evidence, and the check of the whole folder."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from vistx.checks.checker import check_image
from vistx.checks.finding import SEVERITIES, Finding
from vistx.checks.pairs import partners, train_val_mismatch
from vistx.checks.tally import Tally, in_order
from vistx.errors import VistxError
from vistx.ui.audits import SORTS, finding_id
from vistx.ui.columns import Column, side_by_side
from vistx.ui.scene import Scene
from vistx.ui.settings import SNAPSHOTS
from vistx.ui.widgets import render
from vistx.views import html
from vistx.views.grids import Row

_EXAMPLES = 4


def findings_of(scene: Scene) -> list[Finding]:
    """Of the whole folder if it has been checked with these settings, and else of the page."""
    if scene.last_check and scene.is_checked:
        found = scene.last_check.found
    else:
        audit = Tally(scene.tracer)
        audit.add(check_image(scene.tracer, index) for index in scene.traces)
        found = audit.findings(scene.judged_model)
    if partner := partner_of(scene):
        settings = scene.settings
        pair = {partner: settings.named(partner), settings.current: settings.pipeline}
        with suppress(VistxError):
            return in_order([*found, *train_val_mismatch(scene.tracer, pair)])
    return found


def partner_of(scene: Scene) -> str | None:
    """The validation pipeline of a training one, or the other way round."""
    names = [name for name in scene.settings.pipelines if name not in SNAPSHOTS]
    pairs = (pair for pair in partners(names) if scene.settings.current in pair)
    return next((name for pair in pairs for name in pair if name != scene.settings.current), None)


def dock(scene: Scene, request: dict[str, Any]) -> str:
    found = findings_of(scene)
    counts = {level: sum(each.severity == level for each in found) for level in SEVERITIES}
    filters = scene.last_check.found if scene.last_check else []
    return render(
        "dock.html",
        scene=scene,
        findings=[(finding_id(each), each) for each in found],
        counts=counts,
        filters=[(finding_id(each), each) for each in filters if each.indices],
        sorts=SORTS,
    )


def check_all(scene: Scene, request: dict[str, Any]) -> str:
    """One more slice. The page asks until it is done, or cancelled."""
    folder = scene.workbench.audits.start(scene.audit_key, scene.tracer.uncached())
    folder.advance(0.4, scene.workbench.background, scene.judged_model)
    return render("checking.html", folder=folder)


def evidence(scene: Scene, request: dict[str, Any]) -> str:
    same = (each for each in findings_of(scene) if finding_id(each) == request["finding"])
    if not (finding := next(same, None)):
        raise VistxError("this finding is no longer there")
    columns = _columns(scene, finding)
    rows = [
        Row(index, scene.images.names[index], {})
        for index in finding.indices[: 1 if finding.code == "train-val-mismatch" else _EXAMPLES]
    ]
    return render(
        "evidence.html",
        finding=finding,
        id=finding_id(finding),
        told=html.render("findings.html", findings=[replace(finding, pipeline="")]),
        grid=side_by_side(scene, rows, columns) if rows else "",
        can_filter=scene.is_checked and bool(finding.indices),
    )


def _columns(scene: Scene, finding: Finding) -> list[Column]:
    first = finding.positions[0] if finding.positions else 1
    stages = dict.fromkeys([0, first - 1, *finding.positions])
    columns: list[Column] = [(scene.titles[stage], stage, None) for stage in stages]
    if max(stages) < len(scene.titles) - 1:
        columns.append(("Result", -1, None))
    if finding.fixed:
        columns.append(("Result with the fix", -1, finding.fixed))
    if finding.code == "train-val-mismatch" and (partner := partner_of(scene)):
        columns.append((f"Result of {partner}", -1, scene.settings.named(partner)))
    return columns
