"""Find the image and the step that a finding blames, in an item that holds several images."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from vistx.records.finding import Finding, Level
from vistx.rules.engine.checker import check_item
from vistx.rules.violation import LOADING, Violation
from vistx.session.session import Session
from vistx.views.html import render
from vistx.views.items.lineages import Lineage, lineages_of


class Blame(NamedTuple):
    """One image of one item that a finding is about.

    Attributes:
        finding: What is wrong.
        item: Its index.
        lineage: The image.
        stage: The number of the stage at which it went wrong, or None for the result as a whole.
    """

    finding: Finding
    item: int
    lineage: Lineage
    stage: int | None


def blames_in(session: Session, index: int, findings: Sequence[Finding]) -> list[Blame]:
    """Return what these findings blame in one item. An item of one image needs no telling."""
    own = [finding for finding in findings if index in finding.indices]
    if not own:
        return []
    trace = session.page.trace(index)
    lineages = lineages_of(trace)
    if len(lineages) == 1:
        return []
    # A finding is of many items, and which view has the mistake may differ among them.
    violations = check_item(session.page.tracer, index, trace).violations
    blames = []
    for finding in own:
        for violation in violations:
            if violation.rule.code != finding.code:
                continue
            for lineage, stage in _places(violation, lineages):
                paths = {lineage.path, *violation.labels}
                if not finding.outputs or paths.intersection(finding.outputs):
                    blames.append(Blame(finding, index, lineage, stage))
    return blames


def _places(
    violation: Violation, lineages: Sequence[Lineage]
) -> Iterator[tuple[Lineage, int | None]]:
    if violation.is_joined and violation.position == LOADING:
        name = PurePath(violation.file).name
        for lineage in lineages:
            if lineage.joins and lineage.files and PurePath(lineage.files[0]).name == name:
                yield lineage, LOADING
        return
    outputs = {lineage.path: lineage for lineage in lineages if not lineage.joins}
    for path in violation.outputs:
        if path in outputs:
            yield outputs[path], _stage(violation, outputs[path])


def _stage(violation: Violation, lineage: Lineage) -> int | None:
    """Return the stage to blame. Its position is that in the first of the violation's outputs."""
    if violation.position is None or violation.position == LOADING:
        return violation.position
    if lineage.path == violation.outputs[0]:
        return lineage.number_at(violation.position)
    for number, stage in enumerate(lineage.stages):
        if violation.number and stage.number == violation.number:
            return number
        if stage.name == violation.step and stage.where == violation.where:
            return number
    return None


def marks(blames: Iterable[Blame]) -> str:
    """Return a stylesheet that marks these stages and results, wherever the page draws them."""
    selected: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding, index, lineage, stage in blames:
        word = lineage.mark(index)
        selected["result", word].append(finding)
        selected["mark", f"{word}-{lineage.last if stage is None else stage}"].append(finding)
    return render("marks.html", selected=selected) if selected else ""


def page_marks(session: Session, findings: Sequence[Finding]) -> str:
    """Mark the errors and warnings of the items in view. A note is often of what is meant so."""
    grave = [finding for finding in findings if finding.severity != Level.NOTE]
    page = session.page
    blames = page.map(lambda index: blames_in(session, index, grave), page.indices)
    return marks(blame for own in blames for blame in own)
