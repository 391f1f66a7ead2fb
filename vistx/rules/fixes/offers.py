"""Offer the edit that fixes a finding, if a trial shows that it works."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from vistx.analysis.tracer import Tracer
from vistx.data.sampling import pick_evenly
from vistx.models.runner import ModelRunner
from vistx.pipelines.pipeline import Pipeline
from vistx.records.finding import Finding
from vistx.rules.edits import with_edits
from vistx.rules.fixes.trial import Outcome, Trial
from vistx.rules.splits.pairs import twins

# An edit is tried on this many items of each finding, and on this many from all through the set.
# More items would catch rarer harm, but each edit checks them all again.
_EXAMPLES_PER_FINDING = 4
TRIED_ITEMS = 16


@dataclass(frozen=True)
class _FindingGone:
    """This `Goal` is that a finding is gone from its pipeline, and from the twins that share it."""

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
        unfixed = {index for index in finding.indices if new[index] >= max(old[index], 1)}
        for remaining in after.findings:
            if remaining.code == finding.code and unfixed.intersection(remaining.indices):
                return f"would still have {finding.code}. {remaining.message}"
        return ""

    def _finding_of(self, name: str, before: Outcome) -> Finding | None:
        """Return the finding, or for a twin its finding of that code, at best at the same step."""
        if name == self.finding.pipeline:
            return self.finding
        candidates = [
            other for other in before.findings if other.code == self.finding.code and other.edits
        ]
        return max(candidates, key=lambda other: other.step == self.finding.step, default=None)


def _times_found(code: str, outcome: Outcome) -> Counter[int]:
    """Return how many findings of this code each item has, by index."""
    times = Counter[int]()
    for finding in outcome.findings:
        if finding.code == code:
            times.update(finding.indices)
    return times


def with_fixes(
    findings: Sequence[Finding],
    tracer: Tracer,
    pipelines: Mapping[str, Pipeline],
    runner: ModelRunner | None,
    checked: Sequence[int],
) -> list[Finding]:
    """Return the findings, each with the result of trying its edits on some `checked` items."""
    indices = [*examples_of(findings), *pick_evenly(checked, TRIED_ITEMS)]
    trial = Trial(tracer, pipelines, twins(pipelines), runner, indices)
    return [try_fix(finding, trial) for finding in findings]


def examples_of(findings: Iterable[Finding]) -> list[int]:
    """Return a few items of each finding, which an edit must fix or at least not make worse."""
    indices: list[int] = []
    for finding in findings:
        indices += finding.indices[:_EXAMPLES_PER_FINDING]
    return indices


def try_fix(finding: Finding, trial: Trial) -> Finding:
    """Return the finding with its fixed pipelines, or with the reason why it has none."""
    if not finding.edits:
        return finding
    offer = trial.offer(finding.pipeline, _FindingGone(finding))
    edited = dict(offer.pipelines)
    fixed = edited.pop(finding.pipeline, None)
    if fixed is None:
        return replace(finding, why_not_fixed=offer.refusal)
    return replace(finding, fixed=fixed, also_fixed=edited)
