"""Try an edit on some items, and decide whether to offer it.

Every edit that vistx offers goes through `Trial.offer`. It is made in the pipeline and in its
twins, which are the training or validation pipelines that are paired with it. It is refused if it:

- changes the type of a label,
- moves the image but not the labels,
- misses its `Goal`,
- causes a new finding, or
- makes a training and a validation pipeline disagree.

For example, `Letterbox` in place of a `Resize` stops a long strip from being squashed. But the
result is then "mostly-padding", so that edit is refused.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
from torchvision.tv_tensors import Mask

from vistx._compat import cached_property, tree_leaves
from vistx.analysis.tracer import Tracer
from vistx.data.outputs.sample import split_item
from vistx.models.runner import ModelRunner
from vistx.pipelines.pipeline import Pipeline
from vistx.records.finding import Finding, Findings, Level
from vistx.records.layout import is_image, shape_of
from vistx.rules.engine.aggregator import Aggregator
from vistx.rules.engine.checker import check_chunk
from vistx.rules.engine.chunks import Chunk
from vistx.rules.engine.findings import findings_between
from vistx.rules.image.channel_mismatch import ChannelMismatch
from vistx.rules.labels.left_behind import Arrangement, find_targets_left_behind
from vistx.rules.model.model_rejects import ModelRejects
from vistx.rules.model.size_multiple import SizeMultiple
from vistx.rules.model.too_small import TooSmall
from vistx.rules.splits.pairs import SplitPair

# What an edit does to the type of the labels shows in any item, so a few are enough.
_ITEMS_FOR_LABELS = 3
# With one of these findings, no batch is run through the model.
_CODES_THAT_SKIP_THE_MODEL = (TooSmall.code, SizeMultiple.code, ChannelMismatch.code)

CHANGES_LABELS = (
    "would change the labels too, since they go through it as an image does. Wrap a label mask in "
    "tv_tensors.Mask, and call transform(image, mask) once."
)


@dataclass(frozen=True)
class Offer:
    """An offer holds the pipelines that an edit changes, or the reason why there are none.

    Attributes:
        pipelines: The edited pipelines, by name.
        refusal: The sentences that say why the edit failed its trial, or "".
        fix_first: A finding that must be fixed before the edit makes sense.
    """

    pipelines: Mapping[str, Pipeline] = field(default_factory=dict)
    refusal: str = ""
    fix_first: Finding | None = None


class Outcome:
    """An outcome is what one pipeline makes of a trial's items. It is computed on demand.

    The items run in the real dataset, with their labels.

    Attributes:
        tracer: Runs the pipeline.
        indices: The items' indices in the dataset.
        arrangements: For each item, where its image and its labels end up.
    """

    def __init__(self, tracer: Tracer, indices: Sequence[int], runner: ModelRunner | None) -> None:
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
        """Return the findings on the trial's items."""
        return self._aggregator.findings(self._runner)

    @property
    def result_count(self) -> int:
        """Return the number of items that get through the pipeline."""
        return int(np.count_nonzero(self._aggregator.shapes[:, 0]))

    @cached_property
    def labels(self) -> dict[int, dict[str, object]]:
        """Return the targets of the first few items, by index and then by name."""
        labels = {}
        for index in self.indices[:_ITEMS_FOR_LABELS]:
            trace = self.tracer.trace(index, full_trace=False)
            if trace.stages[-1].sample:
                labels[index] = _labels_in(trace.item)
        return labels

    def _chunks(self) -> list[Chunk]:
        """Group the items as their DataLoader would, so that its collate function runs too."""
        unbatched = dict.fromkeys(self.indices)  # a set that keeps its order
        chunks = []
        for batch in self.tracer.items.batches(self.tracer.seed) or ():
            members = [index for index in batch if index in unbatched]
            if members:
                chunks.append(Chunk(members, is_batch=True))
            for index in members:
                unbatched.pop(index, None)
        chunks.append(Chunk(list(unbatched)))
        return chunks


class Goal(Protocol):
    """A goal knows how to edit a pipeline, and how to tell whether the edit worked.

    Both methods are called for the pipeline and for each of its twins. `name` says which pipeline
    that is, and `before` and `after` are its outcomes without and with the edit.
    """

    def edited(self, name: str, pipeline: Pipeline, before: Outcome) -> Pipeline:
        """Return the pipeline with the edit made, or as it is if it needs none."""

    def shortfall(self, name: str, before: Outcome, after: Outcome) -> str:
        """Return how the edit misses the goal, as in "would still have ...", or "" if it works."""


class Trial:
    """A trial runs edits on some items of a dataset, and caches each pipeline's outcome.

    Args:
        tracer: Gives the items, the seed and the limits.
        pipelines: All the pipelines that an edit may change, by name.
        pairs: The names of the pipelines that must treat images alike, as training and validation
            do.
        runner: The model to compare the results with, if there is one.
        indices: The items to run, with the most important first.
    """

    def __init__(
        self,
        tracer: Tracer,
        pipelines: Mapping[str, Pipeline],
        pairs: Collection[tuple[str, str]],
        runner: ModelRunner | None,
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
        mismatch = self._new_mismatch(changed)
        if mismatch:
            return Offer(refusal=f"The edit would bring {mismatch.code}. {mismatch.message}")
        return Offer(changed)

    def outcome(self, pipeline: Pipeline) -> Outcome:
        """Return what a pipeline makes of the items, each of which is traced in full."""
        if pipeline not in self._outcomes:
            tracer = replace(self._tracer, pipeline=pipeline, stride=1)
            self._outcomes[pipeline] = Outcome(tracer, self._indices, self._runner)
        return self._outcomes[pipeline]

    def _with_twins(self, name: str) -> list[str]:
        """Return this name and those of all pipelines paired with it, directly or indirectly."""
        family = [name]
        for member in family:  # the list grows during the loop
            for pair in self._pairs:
                if member in pair:
                    family += [other for other in pair if other not in family]
        return family

    def _new_mismatch(self, changed: Mapping[str, Pipeline]) -> Finding | None:
        """Return a finding between two twins that agreed before the edit, if there is one."""
        for pair in self._pairs:
            before = {name: self._pipelines[name] for name in pair}
            after = {name: changed.get(name, before[name]) for name in pair}
            if after == before:
                continue
            found = findings_between(SplitPair(self._tracer, after))
            if found and not findings_between(SplitPair(self._tracer, before)):
                return found[0]
        return None


def _labels_in(item: object) -> dict[str, object]:
    """Return an item's targets by name, without any second colour view of its image."""
    image, targets = split_item(item)
    is_color = len(shape_of(image)) > 2 and min(shape_of(image)) > 1
    labels = {}
    for name, target in targets.items():
        is_alike = is_image(target) and shape_of(target) == shape_of(image)
        if isinstance(target, Mask) or not (is_color and is_alike):
            labels[name] = target
    return labels


def _harm_to_labels(before: Outcome, after: Outcome) -> str:
    """Return a refusal if the edit changes a label's dtype or dimensions, or else "".

    No rule would notice that harm, because the value would no longer be recognised as a label.
    """
    for index in before.labels.keys() & after.labels.keys():
        for name, old in before.labels[index].items():
            if _array_kinds(old) != _array_kinds(after.labels[index].get(name)):
                return CHANGES_LABELS
    return ""


def _misalignment(before: Outcome, after: Outcome) -> str:
    """Return a refusal if the edit moves the image but not what belongs to it, or else "".

    That happens where a dataset computes boxes, points or maps outside the pipeline.
    """
    names = find_targets_left_behind(zip(before.arrangements, after.arrangements, strict=True))
    if not names:
        return ""
    listed = ", ".join(f"“{name}”" for name in names)
    return (
        f"would move the image, and leave as it was what the dataset returns beside it: {listed}. "
        "Boxes, points, a map or a second image would then no longer match. Pass them through the "
        "transform with the image, or move them likewise in your code."
    )


def _array_kinds(target: object) -> set[tuple[object, int]]:
    """Return the dtype and the number of dimensions of each array or picture in a target."""
    kinds = set()
    for leaf in tree_leaves(target):
        if is_image(leaf) and np.prod(shape_of(leaf)):
            kinds.add((getattr(leaf, "dtype", None), len(shape_of(leaf))))
    return kinds


def _new_finding(before: Outcome, after: Outcome) -> str:
    """Return a refusal if the edit brings a new code or spreads an error, or else ""."""
    old_codes = {finding.code for finding in before.findings}
    for finding in after.findings:
        has_spread = _error_count(after, finding.code) > _error_count(before, finding.code)
        is_new = finding.code not in old_codes or has_spread
        if is_new and not _was_hidden(finding, before, after):
            return f"would get {finding.code}. {finding.message}"
    return ""


def _was_hidden(finding: Finding, before: Outcome, after: Outcome) -> bool:
    """Return whether a finding is new only because an error had stopped the check before it."""
    if finding.code == ModelRejects.code:
        return any(earlier.code in _CODES_THAT_SKIP_THE_MODEL for earlier in before.findings)
    return finding.severity == Level.NOTE and after.result_count > before.result_count


def _error_count(outcome: Outcome, code: str) -> int:
    """Return the number of items in the errors of this code, added up."""
    count = 0
    for finding in outcome.findings:
        if finding.code == code and finding.severity == Level.ERROR:
            count += len(finding.indices)
    return count
