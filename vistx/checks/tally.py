"""Add up the mistakes of many images to findings."""

import re
from array import array
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from vistx.checks import advice, annotations, failures, frames, labels, model, sets
from vistx.checks.checker import CheckedImage
from vistx.checks.edits import placed_edits
from vistx.checks.finding import CODES, SEVERITIES, Coverage, Finding, Findings, Mistake
from vistx.checks.labels import Seen
from vistx.data.items import Items
from vistx.data.loaders import fetches_in_batches, shuffles
from vistx.models.runner import Runner
from vistx.pipelines.pipeline import Pipeline, step_numbers
from vistx.tracing.tracer import Tracer

# One finding, though several steps make the mistake.
_ACROSS_STEPS = (
    "fill-seam",
    "blank-result",
    "label-misaligned",
    "mask-fill",
    "labels-lost",
    "label-size",
    "keypoints-not-swapped",
)
_BLANK_SHARE = 0.1


class Tally:
    """It keeps a few numbers for each image, and no pixels."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.count, self._steps = tracer, 0, 0
        self._is_added = np.zeros(len(tracer.items), bool)
        self.shapes = np.zeros((len(tracer.items), 3), np.int32)
        self.paddings = np.full(len(tracer.items), np.nan, np.float32)
        self._facts, self._highest = Counter[str](), dict[str, np.ndarray]()
        self._frames: set[frames.Frame] = set()
        self._seen: dict[Hashable, tuple[Mistake, array[int]]] = {}

    def add(self, images: Iterable[CheckedImage]) -> None:
        for index, name, steps, mistakes, facts, highest, shape, share, frame in images:
            if self._is_added[index]:  # a sampler may draw one twice
                continue
            if self.tracer.items.is_watched:  # a worker process has learned it
                self.tracer.items.names[index] = name
            self._is_added[index], self._steps = True, max(self._steps, steps)
            self.shapes[index], self.paddings[index] = shape, share
            for each in mistakes:
                # Not by position: in a dataset, a step's place depends on the branches taken.
                key = each.code, each.number or (each.step, each.where), each.cause
                worst, indices = self._seen.setdefault(key, (each, array("q")))
                indices.append(index)
                if each.weight > worst.weight:  # its image goes first, as the example
                    indices[0], indices[-1] = index, indices[0]
                    self._seen[key] = each, indices
            self._facts.update(facts)
            if frame:
                self._frames.add(frame)
            for kind, value in highest.items():
                if kind not in self._highest:
                    self._highest[kind] = np.full(len(self.shapes), -1, np.int64)
                self._highest[kind][index] = min(value, 2**62)
            self.count += 1

    def findings(self, runner: Runner | None = None) -> Findings:
        """The gravest first."""
        groups: dict[Hashable, list[Seen]] = {}
        is_shuffled = shuffles(self.tracer.items.loader)
        settled = labels.settled([*self._seen.values()], self._facts, is_shuffled=is_shuffled)
        for place, (mistake, indices) in enumerate(settled):
            is_one = mistake.code in _ACROSS_STEPS
            group = (
                (mistake.code, mistake.cause * mistake.code.startswith(("box", "label")))
                if is_one
                else place
            )
            groups.setdefault(group, []).append((mistake, indices))
        of_the_set: list[list[Seen]] = [[(x, y.tolist())] for x, y in self._of_the_set(runner)]
        if (
            sum(len(x) for _, x in groups.get(("blank-result", ""), ()))
            <= _BLANK_SHARE * self.count
        ):
            groups.pop(("blank-result", ""), None)
        found = [*map(self._finding, [*groups.values(), *of_the_set]), *self._unopened()]
        found = list(_as_the_loader_would(found, self.tracer.items, bool(self.shapes.any())))
        items, not_run = self.tracer.items, self.tracer.pipeline.not_run
        left_out = len(not_run) + sum(each.code == "not-checked" for each in found)
        total = len(items) + len(items.skipped) * items.is_files
        total_known = None if items.is_stream and not items.dataset.is_whole else total
        checked, known = self.count + len(self._skipped), int(np.isfinite(self.paddings).sum())
        known += checked - int(np.count_nonzero(self.shapes[:, 0]))  # these have no result
        coverage = Coverage(
            checked,
            total_known,
            self._steps,
            left_out,
            known,
            self._facts["followed"],
            self._facts["moves unknown"],
        )
        return in_order(
            [*found, *annotations.bad_records(items.bad_records), *self._not_run()], coverage
        )

    def _not_run(self) -> Iterable[Finding]:
        for step in self.tracer.pipeline.not_run[:1]:
            what = f"{step.code} is not run: {step.note or 'it is only text'}. "
            fix = "Give vistx the object itself, or the Dataset that holds it, with --dataset."
            message = f"{what}Nothing from there on is checked."
            yield Finding("not-checked", "warning", step.title, [], message, fix)

    def _of_the_set(self, runner: Runner | None) -> sets.Found:
        if not len(indices := np.flatnonzero(self.shapes[:, 0])):
            return
        shapes, loader = self.shapes[indices], self.tracer.items.loader
        results = sets.Results(indices, shapes[:, 0], shapes[:, 1:], self.tracer)
        yield from sets.mixed_channels(results)
        yield from sets.uncollated(results, loader)
        yield from sets.sizes_differ(results, loader)
        if runner and self.tracer.pipeline.input != "clip":
            yield from (misfits := list(sets.model_fit(results, runner)))
            if not misfits and not runner.is_example:
                yield from model.model_rejects(results, runner)
            yield from model.class_range(results, self._highest, runner)
            yield from model.normalization_mismatch(results, runner)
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

    def _finding(self, group: list[Seen]) -> Finding:
        group = sorted(group, key=lambda seen: (-seen[0].weight, seen[0].position or 0))
        mistakes, pipeline = [mistake for mistake, _ in group], self.tracer.pipeline
        first, steps = mistakes[0], pipeline.enabled_steps
        if first.code == "fill-seam":
            first = frames.with_harm(first, self._frames, int(np.isfinite(self.paddings).sum()))
        indices = list(dict.fromkeys([group[0][1][0], *sorted(chain(*(x for _, x in group)))]))
        names = [self.tracer.items.name(index) for index in indices]
        positions = tuple(dict.fromkeys(each.number for each in mistakes if each.number))
        step = steps[first.number - 1].title if first.number else first.step * (first.position != 0)
        total = self.count + len(self._skipped) * (first.position == 0)
        if first.code.startswith(labels.FOLLOWED):
            total = max(self._facts["followed"], len(names))
        is_editable = bool(self.tracer.slot or not self.tracer.items.is_watched or steps)
        fix = " ".join(dict.fromkeys(each.fix for each in mistakes))
        if advice.names_a_step(fix):
            fix, may_edit = advice.fitted(fix, self.tracer.trace(indices[0]))
            is_editable = is_editable and may_edit
        return Finding(
            first.code,
            first.severity or CODES[first.code],
            step or None,
            names,
            f"{first.what} {_scope(names, total, _place(pipeline, mistakes))}",
            fix,
            positions,
            indices,
            where=first.where,
            stages=tuple(dict.fromkeys(each.position for each in mistakes if each.position)),
            edits=placed_edits(pipeline, mistakes) if is_editable else (),
        )


def _as_the_loader_would(
    found: list[Finding], items: Items, has_results: bool
) -> Iterable[Finding]:
    """vistx calls `__getitem__`, and outside the loader's own workers."""
    loader = items.loader
    needs_workers = (
        loader is not None and loader.num_workers and (loader.worker_init_fn or items.is_stream)
    )
    for each in found:
        if needs_workers and not has_results and re.search("AttributeError|NoneType", each.message):
            fix = "If only a worker sets that up, do so on first use, so that it runs anywhere."
            message = f"Outside its DataLoader's workers, no item could be made. {each.message}"
            each = replace(each, code="not-checked", severity="warning", message=message, fix=fix)
        yield each
    if loader is not None and fetches_in_batches(loader):
        message = "The DataLoader takes its items from __getitems__, which was not run."
        yield Finding("not-checked", "warning", None, [], message, "Only __getitem__ was checked.")


def in_order(findings: Iterable[Finding], coverage: Coverage | None = None) -> Findings:
    def rank(finding: Finding) -> tuple[int, int]:
        return SEVERITIES.index(finding.severity), list(CODES).index(finding.code)

    ordered = Findings(sorted(findings, key=rank))
    ordered.coverage = coverage
    return ordered


def _place(pipeline: Pipeline, mistakes: list[Mistake]) -> str:
    first, steps, numbers = mistakes[0], pipeline.enabled_steps, step_numbers(pipeline)
    positions = dict.fromkeys(each.number for each in mistakes if each.number)
    line = f" ({first.where})" * bool(first.where)
    if first.position == 0:
        return f"When loading{line}"
    if not first.number:
        return f"At {first.where}" if first.where else f"At {first.step}" * bool(first.position)
    told = (f"{numbers[n - 1]} ({steps[n - 1].title})" for n in positions)
    place = f"At step{'s' * (len(positions) > 1)} {' and '.join(told)}"
    lines = dict.fromkeys(each.where for each in mistakes if each.number and each.where)
    return f"{place}, from {' and '.join(lines)}" if lines else place


def _scope(names: list[str], total: int, where: str) -> str:
    which = f"{len(names):,} of {total:,} images, such as {names[0]}"
    which = which if len(names) > 1 else names[0] + f", 1 of {total:,} images" * (total > 1)
    return f"{where}, in {which}." if where else f"In {which}."
