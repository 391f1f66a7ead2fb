"""The one path of every edit that vistx offers: make it, run it, and judge what comes out."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
from torchvision.tv_tensors import Mask

from vistx._compat import cached_property, tree_leaves
from vistx.analysis.tracer import Tracer
from vistx.data.outputs.sample import split_item
from vistx.models.runner import Runner
from vistx.pipelines.pipeline import Pipeline
from vistx.records.finding import Finding, Findings, Level
from vistx.records.layout import is_image, shape_of
from vistx.rules.engine.aggregator import Aggregator
from vistx.rules.engine.checker import check_chunk
from vistx.rules.engine.chunks import Chunk
from vistx.rules.engine.findings import findings_between
from vistx.rules.image.channel_mismatch import ChannelMismatch
from vistx.rules.labels.left_behind import Arrangement, left_behind
from vistx.rules.model.model_rejects import ModelRejects
from vistx.rules.model.size_multiple import SizeMultiple
from vistx.rules.model.too_small import TooSmall
from vistx.rules.splits.pairs import Splits

# What an edit does to the type of the labels shows in any item, so a few are enough.
_ITEMS_FOR_LABELS = 3
# With one of these findings, no batch is run through the model.
_STOP_THE_MODEL = (TooSmall.code, SizeMultiple.code, ChannelMismatch.code)

CHANGES_LABELS = (
    "would change the labels too, since they go through it as an image does. Wrap a label mask in "
    "tv_tensors.Mask, and call transform(image, mask) once."
)


@dataclass(frozen=True)
class Offer:
    """The pipelines that an edit changes, by name, or else why the edit is not offered."""

    pipelines: Mapping[str, Pipeline] = field(default_factory=dict)
    refusal: str = ""
    mend_first: Finding | None = None  # the finding that makes the edit pointless as yet


class Outcome:
    """What one pipeline makes of a trial's items, with their labels, in the real dataset."""

    def __init__(self, tracer: Tracer, indices: Sequence[int], runner: Runner | None) -> None:
        self.tracer = tracer
        self.indices = indices
        self.arrangements = [Arrangement(tracer, index) for index in indices]
        self._runner = runner

    @cached_property
    def _aggregator(self) -> Aggregator:
        aggregator = Aggregator(self.tracer)
        for chunk in self._chunks():
            aggregator.add(check_chunk(self.tracer, chunk))
        return aggregator

    @cached_property
    def findings(self) -> Findings:
        return self._aggregator.findings(self._runner)

    @property
    def result_count(self) -> int:
        """Return how many of the items get through the pipeline."""
        return int(np.count_nonzero(self._aggregator.shapes[:, 0]))

    @cached_property
    def labels(self) -> dict[int, dict[str, object]]:
        """Return the targets that the first few items come with, by index and name."""
        labels = {}
        for index in self.indices[:_ITEMS_FOR_LABELS]:
            trace = self.tracer.trace(index, full_trace=False)
            if trace.stages[-1].sample:
                labels[index] = _labels_in(trace.item)
        return labels

    def _chunks(self) -> list[Chunk]:
        """Group the items as their DataLoader would, so that its collate function runs too."""
        left = dict.fromkeys(self.indices)
        chunks = []
        for batch in self.tracer.items.batches(self.tracer.seed) or ():
            members = [index for index in batch if index in left]
            if members:
                chunks.append(Chunk(members, is_batch=True))
            for index in members:
                left.pop(index, None)
        return [*chunks, Chunk(list(left))]


class Goal(Protocol):
    """What an edit is for."""

    def edited(self, name: str, pipeline: Pipeline, before: Outcome) -> Pipeline:
        """Return the pipeline with the edit made, or as it is if it needs none."""

    def shortfall(self, name: str, before: Outcome, after: Outcome) -> str:
        """Return how the edited pipeline misses the goal, to follow its name, or else ""."""


class Trial:
    """Run edits on some items of a dataset.

    Args:
        tracer: Gives the items, the seed and the limits.
        pipelines: All that an edit may change, by name.
        pairs: The names of those that must treat images alike, as training and validation do.
        runner: The model that the results are held against, if there is one.
        indices: The items to run, with those that matter most first.
    """

    def __init__(
        self,
        tracer: Tracer,
        pipelines: Mapping[str, Pipeline],
        pairs: Collection[tuple[str, str]],
        runner: Runner | None,
        indices: Iterable[int],
    ) -> None:
        self._tracer = tracer
        self._pipelines = pipelines
        self._pairs = pairs
        self._runner = runner
        self._indices = list(dict.fromkeys(indices))
        self._outcomes: dict[Pipeline, Outcome] = {}

    def offer(self, name: str, goal: Goal) -> Offer:
        """Edit a pipeline and its twins, and offer that if it meets the goal and does no harm."""
        family = self._with_twins(name)
        limit = self._tracer.limits.twins
        if len(family) - 1 > limit:
            return Offer(refusal=f"An edit is tried on at most {limit} twins, and this has more.")

        changed = {}
        for member in family:
            pipeline = self._pipelines[member]
            before = self.outcome(pipeline)
            edited = goal.edited(member, pipeline, before)
            if edited == pipeline:
                continue
            after = self.outcome(edited)
            problem = (
                _harm_to_labels(before, after)
                or _misalignment(before, after)
                or goal.shortfall(member, before, after)
                or _new_finding(before, after)
            )
            if problem:
                subject = "the pipeline" if member == name else f"its twin {member}"
                return Offer(refusal=f"With the edit, {subject} {problem}")
            changed[member] = edited
        if mismatch := self._new_mismatch(changed):
            return Offer(refusal=f"The edit would bring {mismatch.code}. {mismatch.message}")
        return Offer(changed)

    def outcome(self, pipeline: Pipeline) -> Outcome:
        if pipeline not in self._outcomes:
            tracer = replace(self._tracer, pipeline=pipeline, stride=1)
            self._outcomes[pipeline] = Outcome(tracer, self._indices, self._runner)
        return self._outcomes[pipeline]

    def _with_twins(self, name: str) -> list[str]:
        """Return the name and all that are paired with it, directly or through another."""
        family = [name]
        for member in family:
            for pair in self._pairs:
                if member in pair:
                    family += [other for other in pair if other not in family]
        return family

    def _new_mismatch(self, changed: Mapping[str, Pipeline]) -> Finding | None:
        for pair in self._pairs:
            before = {name: self._pipelines[name] for name in pair}
            after = {name: changed.get(name, before[name]) for name in pair}
            if after == before:
                continue
            found = findings_between(Splits(self._tracer, after))
            if found and not findings_between(Splits(self._tracer, before)):
                return found[0]
        return None


def _labels_in(item: object) -> dict[str, object]:
    """Return an item's targets, but for any second colour view of its image."""
    image, targets = split_item(item)
    is_colour = len(shape_of(image)) > 2 and min(shape_of(image)) > 1
    labels = {}
    for name, target in targets.items():
        is_alike = is_image(target) and shape_of(target) == shape_of(image)
        if isinstance(target, Mask) or not (is_colour and is_alike):
            labels[name] = target
    return labels


def _harm_to_labels(before: Outcome, after: Outcome) -> str:
    """Find a label that comes out as another kind of thing, in which no check would know it."""
    for index in before.labels.keys() & after.labels.keys():
        for name, old in before.labels[index].items():
            if _kinds(old) != _kinds(after.labels[index].get(name)):
                return CHANGES_LABELS
    return ""


def _misalignment(before: Outcome, after: Outcome) -> str:
    """Find boxes, points or maps that the dataset works out apart from the pipeline."""
    names = left_behind(zip(before.arrangements, after.arrangements, strict=True))
    if not names:
        return ""
    listed = ", ".join(f"“{name}”" for name in names)
    return (
        f"would move the image, and leave as it was what the dataset returns beside it: {listed}. "
        "Boxes, points, a map or a second image would then no longer match. Pass them through the "
        "transform with the image, or move them likewise in your code."
    )


def _kinds(target: object) -> set[tuple[object, int]]:
    """Return the dtype and the number of dimensions of each array or picture in a target."""
    kinds = set()
    for leaf in tree_leaves(target):
        if is_image(leaf) and np.prod(shape_of(leaf)):
            kinds.add((getattr(leaf, "dtype", None), len(shape_of(leaf))))
    return kinds


def _new_finding(before: Outcome, after: Outcome) -> str:
    """Find a code that was not there before, or an error that has spread to more images."""
    known = {finding.code for finding in before.findings}
    more_errors = _images_with_errors(after) - _images_with_errors(before)
    for finding in after.findings:
        is_new = finding.code not in known or finding.code in more_errors
        if is_new and not _was_hidden(finding, before, after):
            return f"would get {finding.code}. {finding.message}"
    return ""


def _was_hidden(finding: Finding, before: Outcome, after: Outcome) -> bool:
    """Return whether an error had stopped the run before this could be looked for."""
    if finding.code == ModelRejects.code:
        return any(each.code in _STOP_THE_MODEL for each in before.findings)
    return finding.severity == Level.NOTE and after.result_count > before.result_count


def _images_with_errors(outcome: Outcome) -> Counter[str]:
    counts = Counter[str]()
    for finding in outcome.findings:
        if finding.severity == Level.ERROR:
            counts[finding.code] += len(finding.indices)
    return counts
