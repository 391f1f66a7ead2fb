"""Add up the mistakes of many images to findings."""

from array import array
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from vistx.checks import failures, sets
from vistx.checks.checker import CheckedImage, is_mended
from vistx.checks.finding import CODES, SEVERITIES, Finding, Findings, Mistake
from vistx.models.runner import Runner
from vistx.pipelines.pipeline import Pipeline, step_numbers
from vistx.tracing.tracer import Tracer

# One finding, though several steps make the mistake.
_ACROSS_STEPS = ("fill-seam",)

_Seen = tuple[Mistake, Sequence[int]]
"""A mistake as it first showed, and the indices of all its images."""


class Tally:
    """It keeps a few numbers for each image, and no pixels."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.count = tracer, 0
        self.shapes = np.zeros((len(tracer.items), 3), np.int32)
        self.paddings = np.full(len(tracer.items), np.nan, np.float32)
        self._seen: dict[Hashable, tuple[Mistake, array[int]]] = {}

    def add(self, images: Iterable[CheckedImage]) -> None:
        for index, mistakes, shape, share in images:
            self.shapes[index], self.paddings[index] = shape, share
            for each in mistakes:
                key = each.code, each.position, each.cause
                self._seen.setdefault(key, (each, array("q")))[1].append(index)
            self.count += 1

    def findings(self, runner: Runner | None = None) -> Findings:
        """The gravest first."""
        groups: dict[Hashable, list[_Seen]] = {}
        for key, (mistake, indices) in self._seen.items():
            group = mistake.code if mistake.code in _ACROSS_STEPS else key
            groups.setdefault(group, []).append((mistake, indices))
        of_the_set: list[list[_Seen]] = [[(x, y.tolist())] for x, y in self._of_the_set(runner)]
        return in_order([*map(self._finding, [*groups.values(), *of_the_set]), *self._unopened()])

    def _of_the_set(self, runner: Runner | None) -> sets.Found:
        if not len(indices := np.flatnonzero(self.shapes[:, 0])):
            return
        shapes, loader = self.shapes[indices], self.tracer.items.loader
        results = sets.Results(indices, shapes[:, 0], shapes[:, 1:], self.tracer)
        yield from sets.mixed_channels(results)
        yield from sets.uncollated(results, loader)
        yield from sets.sizes_differ(results, loader)
        if runner and self.tracer.pipeline.input != "clip":
            yield from sets.model_fit(results, runner)
            yield from sets.padding_leak(results, runner, loader)

    @property
    def _skipped(self) -> Sequence[tuple[str, str]]:
        """The files whose headers cannot be read, which count once all the others are checked."""
        items = self.tracer.items
        return items.skipped if items.is_files and self.count == len(items) else []

    def _unopened(self) -> Iterable[Finding]:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self._skipped:
            by_reason.setdefault(reason, []).append(name)
        for reason, names in by_reason.items():
            mistake = failures.unreadable(reason)
            scope = _scope(names, self.count + len(self._skipped), "When loading")
            message = f"{mistake.what} {scope}"
            yield Finding(mistake.code, "error", None, names, message, mistake.fix)

    def _finding(self, group: list[_Seen]) -> Finding:
        group = sorted(group, key=lambda seen: seen[0].position or 0)
        mistakes, pipeline = [mistake for mistake, _ in group], self.tracer.pipeline
        first, steps = mistakes[0], pipeline.enabled_steps
        indices = list(dict.fromkeys([group[0][1][0], *sorted(chain(*(x for _, x in group)))]))
        names = [self.tracer.items[index].name for index in indices]
        positions = tuple(dict.fromkeys(each.position for each in mistakes if each.position))
        told = (f"{step_numbers(pipeline)[n - 1]} ({steps[n - 1].title})" for n in positions)
        where = f"At step{'s' * (len(positions) > 1)} {' and '.join(told)}" if positions else ""
        where = "When loading" if first.position == 0 else where
        total = self.count + len(self._skipped) * (first.position == 0)
        fixed = _fixed(pipeline, mistakes)
        is_fixed = fixed and is_mended(self.tracer, fixed, indices[0], first.code)
        return Finding(
            first.code,
            first.severity or CODES[first.code],
            steps[positions[0] - 1].title if positions else None,
            names,
            f"{first.what} {_scope(names, total, where)}",
            " ".join(dict.fromkeys(each.fix for each in mistakes)),
            positions,
            indices,
            fixed=fixed if is_fixed else None,
        )


def in_order(findings: Iterable[Finding]) -> Findings:
    def rank(finding: Finding) -> tuple[int, int]:
        return SEVERITIES.index(finding.severity), list(CODES).index(finding.code)

    return Findings(sorted(findings, key=rank))


def _scope(names: list[str], total: int, where: str) -> str:
    which = f"{len(names):,} of {total:,} images, such as {names[0]}"
    which = which if len(names) > 1 else names[0] + f", 1 of {total:,} images" * (total > 1)
    return f"{where}, in {which}." if where else f"In {which}."


def _fixed(pipeline: Pipeline, mistakes: list[Mistake]) -> Pipeline | None:
    steps, numbers = list(pipeline.steps), step_numbers(pipeline)
    done = [
        each.edit(steps, numbers[each.position - 1] - 1 if each.position else len(steps))
        for each in reversed(mistakes)  # from the end, since an edit may insert a step
        if each.edit
    ]
    return replace(pipeline, steps=tuple(steps)) if any(done) else None
