"""Word confirmed violations as findings: what happened, at which step, and in which images."""

from collections.abc import Iterable, Sequence

from vistx.pipelines.pipeline import Pipeline, step_numbers
from vistx.records.coverage import Coverage, listed
from vistx.records.finding import SEVERITIES, Finding, Findings, PlacedEdit
from vistx.rules.checked_set import CheckedSet
from vistx.rules.edits import placed_edits
from vistx.rules.engine.outputs import OutputCounts
from vistx.rules.registry import RULES
from vistx.rules.splits.pairs import Splits
from vistx.rules.violation import LOADING, Occurrences, Violation
from vistx.wording import capitalize_first


def in_order(findings: Iterable[Finding], coverage: Coverage | None = None) -> Findings:
    """Return the findings with the gravest first."""
    codes = list(RULES)

    def rank(finding: Finding) -> tuple[int, int]:
        return SEVERITIES.index(finding.severity), codes.index(finding.code)

    ordered = Findings(sorted(findings, key=rank))
    ordered.coverage = coverage
    return ordered


def finding_of(group: Sequence[Occurrences], checked: CheckedSet, counts: OutputCounts) -> Finding:
    """Make one finding of some occurrences of a rule. The worst of them is its example."""
    group = sorted(group, key=lambda each: (-each.violation.weight, each.violation.position or 0))
    violations = [each.violation for each in group]
    worst = violations[0]
    pipeline = checked.tracer.pipeline
    named = _named_items(group, checked)
    names = list(named.values())
    for each in group:
        names += each.files
    paths = _paths_of(group)
    labels = _labels_of(group)
    # An item that fails has no outputs, and its one trace has no path.
    outputs = labels or tuple(filter(None, paths))
    needs_naming = len(counts.image_paths) > 1 or any(map(counts.has_several_alike, labels))
    named_outputs = outputs if needs_naming else ()

    message = worst.message
    if not group[0].is_message_whole:
        total = max(_judged_count(worst, checked), len(names))
        parts = [
            _place(pipeline, violations),
            _subject(worst, named_outputs),
            _images(names, total),
        ]
        message += f" {capitalize_first(', '.join(filter(None, parts)))}."

    # A stage is a place in one output's trace.
    of_example = [each for each in violations if each.outputs[:1] == worst.outputs[:1]]
    return Finding(
        code=worst.rule.code,
        severity=worst.severity.value,
        step=_step_name(pipeline, worst),
        images=names,
        message=message,
        fix=" ".join(dict.fromkeys(each.fix for each in violations)),
        positions=_numbers_of(violations),
        indices=list(named),
        where=worst.where,
        stages=tuple(dict.fromkeys(each.position for each in of_example if each.position)),
        outputs=labels or named_outputs,
        edits=_edits(violations, set(paths), checked, counts),
    )


def findings_between(splits: Splits) -> list[Finding]:
    """Return the findings of a training and a validation pipeline. They are put on the second."""
    findings = []
    for rule in RULES.values():
        for each in rule.check_splits(splits):
            violation = each.violation
            finding = Finding(
                code=rule.code,
                severity=violation.severity.value,
                step=None,
                images=[splits.tracer.items.names[index] for index in each.indices],
                message=violation.message,
                fix=violation.fix,
                indices=list(each.indices),
                pipeline=list(splits.pipelines)[1],
            )
            findings.append(finding)
    return findings


def _edits(
    violations: Sequence[Violation], paths: set[str], checked: CheckedSet, counts: OutputCounts
) -> tuple[PlacedEdit, ...]:
    """Return the edits, unless one would reach an image that does not have the mistake."""
    tracer = checked.tracer
    if tracer.follows_dataset and not tracer.pipeline.enabled_steps:
        return ()  # there is no pipeline to edit
    for violation in violations:
        if violation.number:
            reached = counts.paths_through(violation.number)
        else:
            reached = set(counts.image_paths[:1])
        if len(counts.image_paths) > 1 and not reached <= paths:
            return ()
    return placed_edits(tracer.pipeline, violations)


def _paths_of(group: Sequence[Occurrences]) -> list[str]:
    """Return the example's output, and then the others."""
    paths = list(group[0].violation.outputs[:1])
    for each in group:
        paths += each.outputs
    return list(dict.fromkeys(paths))


def _labels_of(group: Sequence[Occurrences]) -> tuple[str, ...]:
    """Return the example's label, and then the others. A mistake in an image has none."""
    paths = list(group[0].violation.labels)
    for each in group:
        paths += each.labels
    return tuple(dict.fromkeys(paths))


def _named_items(group: Sequence[Occurrences], checked: CheckedSet) -> dict[int, str]:
    """Return the names of the items by index. One that loads another file wrongly goes by that.

    Many items may load the same file, as the mosaics of a set do, and it is listed once.
    """
    other_files: dict[int, str] = {}
    for each in reversed(group):
        other_files |= each.other_files
    borrowed = set(other_files.values())
    listed_files = set()
    named = {}
    for index in _indices_of(group):
        name = other_files.get(index) or checked.tracer.items.name(index)
        if name not in listed_files:
            named[index] = name
        if name in borrowed:
            listed_files.add(name)
    return named


def _indices_of(group: Sequence[Occurrences]) -> list[int]:
    """Return the example, and then the other items in their order."""
    indices = set[int]()
    for each in group:
        indices.update(each.indices)
    example = list(group[0].indices[:1])
    return [*example, *sorted(indices.difference(example))]


def _judged_count(violation: Violation, checked: CheckedSet) -> int:
    rule = RULES[violation.rule.code]
    count = rule.judged_count(violation, checked)
    if violation.position == LOADING and not rule.needs_full_trace:
        count += len(checked.unopened)
    return count


def _numbers_of(violations: Sequence[Violation]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(each.number for each in violations if each.number))


def _step_name(pipeline: Pipeline, violation: Violation) -> str | None:
    if violation.number:
        return pipeline.enabled_steps[violation.number - 1].title
    if violation.position == LOADING:
        return None
    return violation.step or None


def _place(pipeline: Pipeline, violations: Sequence[Violation]) -> str:
    """Return the start of a sentence, such as "At step 2 (Resize)", or else nothing."""
    worst = violations[0]
    if worst.position == LOADING:
        return f"When loading ({worst.where})" if worst.where else "When loading"
    if worst.number:
        return _place_in_pipeline(pipeline, violations)
    if worst.where:
        lines = [worst.where]
        lines += [each.where for each in violations if each.outputs != worst.outputs]
        return f"At {listed(list(dict.fromkeys(filter(None, lines))))}"
    return f"At {worst.step}" if worst.position else ""


def _place_in_pipeline(pipeline: Pipeline, violations: Sequence[Violation]) -> str:
    shown_numbers = step_numbers(pipeline)
    steps = []
    for number in _numbers_of(violations):
        title = pipeline.enabled_steps[number - 1].title
        steps.append(f"{shown_numbers[number - 1]} ({title})")
    noun = "steps" if len(steps) > 1 else "step"
    place = f"At {noun} {' and '.join(steps)}"
    lines = dict.fromkeys(
        each.where for each in violations if each.where and _is_listed(each, violations[0])
    )
    if lines:
        place += f", from {' and '.join(lines)}"
    return place


def _is_listed(violation: Violation, worst: Violation) -> bool:
    """Return whether a violation's line belongs with the steps of the pipeline that are named."""
    return bool(violation.number) or violation.outputs != worst.outputs


def _subject(worst: Violation, outputs: Sequence[str]) -> str:
    """Return which output of an item is meant, or nothing if that is clear."""
    noun = "outputs" if len(outputs) > 1 else "output"
    named = f"{noun} {listed(outputs)}" if outputs else ""
    if worst.is_joined:
        return f"for an image that is mixed into {named or 'the result'}"
    return f"for {named}" if named else ""


def _images(names: Sequence[str], total: int) -> str:
    if len(names) > 1:
        return f"in {len(names):,} of {total:,} images, such as {names[0]}"
    if total > 1:
        return f"in {names[0]}, 1 of {total:,} images"
    return f"in {names[0]}"
