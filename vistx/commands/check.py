"""`vistx check`, which prints the findings (the mistakes found) for a dataset or a folder."""

import json
from argparse import Namespace
from collections import Counter
from collections.abc import Mapping, Sequence

from vistx.commands.flags import choose_seed, load_model, open_source
from vistx.commands.terminal import progress_bar, wrapped
from vistx.data.items import DEFAULT_STREAM_LIMIT
from vistx.errors import check_int
from vistx.pipelines.pipeline import Pipeline
from vistx.records.coverage import Coverage
from vistx.records.finding import SEVERITIES, Finding
from vistx.rules.diagnose import CheckOptions
from vistx.session.session import Resources, Session
from vistx.session.settings import Settings
from vistx.wording import counted, escape_controls

# A finding's message names one file. A longer list than this is left to --json.
_MAX_LISTED_FILES = 5
_JSON_FIELDS = (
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
    """Print the findings. Return the exit status: 1 for an error, or a warning with --strict.

    --limit checks a sample of so many items, which for an IterableDataset are its first. With
    --model, the items are also checked against what the model takes.
    """
    stream_items = (
        DEFAULT_STREAM_LIMIT if options.limit is None else check_int("--limit", options.limit)
    )
    source, pipelines = open_source(options, stream_items)
    if not source.items.is_files:  # unreadable files are reported as findings instead
        source.require_images()
    resources = Resources(model=load_model(options))
    seed = choose_seed(options, *pipelines.values())
    model_name = resources.models.first  # None without --model
    session = Session(source, Settings.of(seed=seed, model=model_name), resources)
    with progress_bar() as progress:
        check_options = CheckOptions(
            workers=options.workers, limit=options.limit, progress=progress
        )
        findings = session.checks.run_all(pipelines, check_options)
    assert findings.coverage  # it says how much of the dataset was checked

    reported = [finding for finding in findings if finding.code not in options.ignore]
    if options.json:
        _print_json(reported, findings.coverage, pipelines)
    else:
        _print_text(reported, findings.coverage)

    failing = ("error", "warning") if options.strict else ("error",)
    return int(any(finding.severity in failing for finding in reported))


def _print_json(
    findings: Sequence[Finding], coverage: Coverage, pipelines: Mapping[str, Pipeline]
) -> None:
    listed = []
    for finding in findings:
        listed.append({name: getattr(finding, name) for name in _JSON_FIELDS})
    not_run = []  # the source text of each step that vistx has read but cannot run
    for pipeline in pipelines.values():
        not_run += [step.code for step in pipeline.not_run]
    covered = coverage._asdict()
    covered["outputs"] = [output._asdict() for output in coverage.outputs]
    print(json.dumps({"findings": listed, "not_run": not_run, "coverage": covered}, indent=2))


def _print_text(findings: Sequence[Finding], coverage: Coverage) -> None:
    for finding in findings:
        print(_paragraph(finding), end="\n\n")
    print(repr(coverage))
    counts = Counter(finding.severity for finding in findings)
    print(", ".join(counted(counts[severity], severity) for severity in SEVERITIES))


def _paragraph(finding: Finding) -> str:
    title = f"{finding.severity}: {finding.code}"
    if finding.pipeline:
        title += f" in {finding.pipeline}"
    lines = [escape_controls(title), wrapped(finding.message), wrapped(f"Fix: {finding.fix}")]
    if 1 < len(finding.images) <= _MAX_LISTED_FILES:
        lines.append(wrapped(f"Files: {', '.join(finding.images)}"))
    return "\n".join(lines)
