"""vistx check: the findings for a dataset or a folder."""

import json
from argparse import Namespace
from collections import Counter

from vistx.commands.inputs import model_of, opened, seed_of
from vistx.commands.terminal import reporting, wrapped
from vistx.data.items import FIRST_ITEMS
from vistx.errors import check_int
from vistx.records.finding import SEVERITIES, Finding
from vistx.rules.diagnose import Effort
from vistx.session.session import Resources, Session
from vistx.session.settings import Settings
from vistx.wording import counted, escape_controls

_LISTED = 5
_FIELDS = (
    "code",
    "severity",
    "pipeline",
    "step",
    "positions",
    "message",
    "fix",
    "images",
    "where",
    "outputs",
)


def run(options: Namespace) -> int:
    first = FIRST_ITEMS if options.limit is None else check_int("--limit", options.limit)
    source, pipelines = opened(options, first)
    source = source if source.items.is_files else source.unless_empty()
    resources = Resources(model=model_of(options))
    settings = Settings.of(seed=seed_of(options, *pipelines.values()), model=resources.models.first)
    session = Session(source, settings, resources)
    with reporting() as progress:
        findings = session.checks.run_all(
            pipelines, Effort(options.workers, options.limit, progress)
        )
    assert findings.coverage
    kept = [finding for finding in findings if finding.code not in options.ignore]
    not_run = [step.code for each in pipelines.values() for step in each.not_run]
    counts = Counter(finding.severity for finding in kept)
    if options.json:
        listed = [{key: getattr(finding, key) for key in _FIELDS} for finding in kept]
        coverage = findings.coverage._asdict()
        coverage["outputs"] = [output._asdict() for output in findings.coverage.outputs]
        print(json.dumps({"findings": listed, "not_run": not_run, "coverage": coverage}, indent=2))
    else:
        for finding in kept:
            print(_paragraph(finding), end="\n\n")
        print(repr(findings.coverage))
        print(", ".join(counted(counts[severity], severity) for severity in SEVERITIES))
    return int(bool(counts["error"] or (options.strict and counts["warning"])))


def _paragraph(finding: Finding) -> str:
    title = f"{finding.severity}: {finding.code}"
    if finding.pipeline:
        title += f" in {finding.pipeline}"
    lines = [finding.message, f"Fix: {finding.fix}"]
    if 1 < len(finding.images) <= _LISTED:
        lines.append(f"Files: {', '.join(finding.images)}")
    return "\n".join([escape_controls(title), *map(wrapped, lines)])
