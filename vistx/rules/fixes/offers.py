"""Offer the edit that fixes a finding, if a trial shows that it works."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from vistx.analysis.tracer import Tracer
from vistx.data.sampling import spread
from vistx.models.runner import Runner
from vistx.pipelines.pipeline import Pipeline
from vistx.records.finding import Finding
from vistx.rules.edits import with_edits
from vistx.rules.fixes.trial import Outcome, Trial
from vistx.rules.splits.pairs import twins

# An edit is tried on a few images of each finding, and on some from all through the set.
_EXAMPLES = 4
TRIED_ITEMS = 16


@dataclass(frozen=True)
class _Fix:
    """The goal that a finding is gone from its pipeline, and from the twins that share it."""

    finding: Finding

    def edited(self, name: str, pipeline: Pipeline, before: Outcome) -> Pipeline:
        finding = self._finding_of(name, before)
        return with_edits(pipeline, finding.edits) if finding else pipeline

    def shortfall(self, name: str, before: Outcome, after: Outcome) -> str:
        finding = self._finding_of(name, before)
        assert finding, "only a pipeline with the finding is edited"
        # Another step may have a finding of the same code, which needs a fix of its own.
        old = _times_found(finding.code, before)
        new = _times_found(finding.code, after)
        unmended = {index for index in finding.indices if new[index] >= max(old[index], 1)}
        for remaining in after.findings:
            if remaining.code == finding.code and unmended.intersection(remaining.indices):
                return f"would still have {finding.code}. {remaining.message}"
        return ""

    def _finding_of(self, name: str, before: Outcome) -> Finding | None:
        """Return the finding itself, or its like in a twin: at the same step, if there is one."""
        if name == self.finding.pipeline:
            return self.finding
        alike = [each for each in before.findings if each.code == self.finding.code and each.edits]
        return max(alike, key=lambda each: each.step == self.finding.step, default=None)


def _times_found(code: str, outcome: Outcome) -> Counter[int]:
    times = Counter[int]()
    for finding in outcome.findings:
        if finding.code == code:
            times.update(finding.indices)
    return times


def with_fixes(
    findings: Sequence[Finding],
    tracer: Tracer,
    pipelines: Mapping[str, Pipeline],
    runner: Runner | None,
    checked: Sequence[int],
) -> list[Finding]:
    """Try the edits of a check's findings on some of the `checked` items."""
    indices = [*examples_of(findings), *spread(checked, TRIED_ITEMS)]
    trial = Trial(tracer, pipelines, twins(pipelines), runner, indices)
    return [tried(finding, trial) for finding in findings]


def examples_of(findings: Iterable[Finding]) -> list[int]:
    """Return a few items of each finding: those that an edit must mend, or must not make worse."""
    return [index for finding in findings for index in finding.indices[:_EXAMPLES]]


def tried(finding: Finding, trial: Trial) -> Finding:
    """Return the finding with its fixed pipelines, or with the reason why it has none."""
    if not finding.edits:
        return finding
    offer = trial.offer(finding.pipeline, _Fix(finding))
    twins = dict(offer.pipelines)
    fixed = twins.pop(finding.pipeline, None)
    if fixed is None:
        return replace(finding, why_not_fixed=offer.refusal)
    return replace(finding, fixed=fixed, also_fixed=twins)
