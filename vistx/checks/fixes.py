"""Make the edit that fixes a finding, and keep it only if a trial run shows that it works."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from vistx.checks.checker import check_image
from vistx.checks.edits import with_edits
from vistx.checks.finding import CODES, Finding
from vistx.models.runner import Runner
from vistx.pipelines.pipeline import Pipeline
from vistx.tracing.tracer import Tracer


def with_fixes(
    findings: Iterable[Finding],
    tracer: Tracer,
    pipelines: Mapping[str, Pipeline],
    runner: Runner | None,
    checked: Sequence[int],
) -> list[Finding]:
    """Return the findings, with `fixed` set on those whose edit works."""
    tried = []
    for finding in findings:
        pipeline = pipelines[finding.pipeline]
        fixed = with_edits(pipeline, finding.edits)
        if fixed != pipeline and _is_mended(replace(tracer, pipeline=pipeline), fixed, finding):
            finding = replace(finding, fixed=fixed)
        tried.append(finding)
    return tried


def _is_mended(tracer: Tracer, fixed: Pipeline, finding: Finding) -> bool:
    before, after = (
        [mistake.code for mistake in check_image(each, finding.indices[0]).mistakes]
        for each in (replace(tracer, stride=1), replace(tracer, pipeline=fixed, stride=1))
    )
    is_rarer = after.count(finding.code) < before.count(finding.code) or finding.code not in before
    return is_rarer and all(CODES[each] != "error" for each in after)
