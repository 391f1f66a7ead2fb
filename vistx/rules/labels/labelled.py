"""This module gathers the labels of one traced image, for all the rules of labels to share."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torchvision.tv_tensors import BoundingBoxes

from vistx._compat import cached_property
from vistx.data.outputs.labels import Labels
from vistx.data.outputs.sample import split_item
from vistx.data.outputs.targets import SPATIAL_ROLES, first_of_type, with_typed_targets
from vistx.records.failure import Failure
from vistx.records.item import Certainty, Output, Role
from vistx.records.sample import Sample
from vistx.records.trace import Trace
from vistx.rules.labels.boxes.annotated_numbers import numbers_of
from vistx.rules.labels.masks.history import MaskHistory, can_be_followed
from vistx.rules.labels.masks.state import MaskState
from vistx.rules.labels.placement import ImagePlacement
from vistx.rules.labels.snapshots import LabelSnapshot, take_snapshot
from vistx.rules.traced import ImageRun, TracedImage
from vistx.rules.violation import Violation
from vistx.steps.adapters.functions import FunctionStep
from vistx.wording import capitalize_first

# This many more runs of an item are enough to see another random choice.
OTHER_SEEDS = 3


class LabelledImage:
    """A traced image and its labels, with the evidence about them computed on demand.

    Rules get it as `image.shared(LabelledImage)`, so that each property is computed once.
    """

    def __init__(self, traced: TracedImage) -> None:
        self.traced = traced

    @property
    def start(self) -> Sample | None:
        """The image as it was read."""
        return self.traced.trace.input.sample

    @cached_property
    def result(self) -> Sample | None:
        """The returned image, with its targets in torchvision's types."""
        sample = self.traced.result
        if not sample:
            return None
        if self._non_label_names:
            kept = {}
            for name, target in sample.targets.items():
                if name not in self._non_label_names:
                    kept[name] = target
            sample = replace(sample, targets=kept)
        return sample if self.traced.is_fully_traced else with_typed_targets(sample)

    @cached_property
    def _non_label_names(self) -> set[str]:
        """The names of the targets that the user has declared to be no labels."""
        names = set()
        for output in self.outputs:
            is_label = output.role in SPATIAL_ROLES or output.role is Role.CLASS
            if output.certainty is Certainty.DECLARED and not is_label:
                names.add(output.name)
        return names

    @cached_property
    def final(self) -> Labels | None:
        """The labels that the item returns, without any rows that only pad its boxes."""
        if self.snapshots and self.snapshots[-1].position == len(self.traced.trace.steps):
            return self.snapshots[-1].labels
        return self._returned

    @cached_property
    def _returned(self) -> Labels | None:
        return Labels.of(self.result) if self.result else None

    @cached_property
    def snapshots(self) -> list[LabelSnapshot]:
        """The labels at each stage that has boxes or keypoints."""
        if self._non_label_names and not (self._returned and _has_coordinates(self._returned)):
            return []  # whatever the steps were given has become a target that is no label
        stages = self.traced.trace.stages
        snapshots: list[LabelSnapshot] = []
        for position, stage in enumerate(stages):
            labels = None
            if stage is stages[-1]:
                labels = self._returned
            elif stage.sample:
                labels = Labels.of(stage.sample)
            if labels and _has_coordinates(labels):
                may_be_padded = self._may_be_padded(labels, snapshots)
                snapshots.append(take_snapshot(position, labels, may_be_padded))
        return snapshots

    def _may_be_padded(self, labels: Labels, earlier: list[LabelSnapshot]) -> bool:
        """Return whether rows of zeros at the end of the boxes may be padding.

        They may if the table has grown since the last snapshot. The first table that is seen may be
        padded if the item returns no `BoundingBoxes`.
        """
        if labels.boxes is None:
            return False
        for snapshot in reversed(earlier):
            if snapshot.labels.boxes is not None:
                return len(labels.boxes) > len(snapshot.labels.boxes)
        item = self.traced.trace.item
        return item is not None and first_of_type(BoundingBoxes, split_item(item)[1]) is None

    @cached_property
    def outputs(self) -> list[Output]:
        """The item's outputs that belong to this image."""
        return self.traced.labels

    @cached_property
    def masks(self) -> list[MaskHistory]:
        """The history of each of its label masks that could be followed."""
        if not self.result:
            return []
        histories = []
        for output in self.outputs:
            if output.role is Role.LABEL_MASK and self._can_follow(output):
                histories.append(MaskHistory.of(output))
        return histories

    def _can_follow(self, mask: Output) -> bool:
        if not can_be_followed(mask.stages):
            return False
        # A mask that is cut from the image's own file has no separate input to start from.
        first = mask.stages[0]
        if first.output is self.traced.trace.input.output:
            return False
        return first.sample is not None and first.sample.files != (self.traced.item.path,)

    @cached_property
    def placement(self) -> ImagePlacement:
        """The record of where the steps have put the image's pixels."""
        return ImagePlacement(self.traced)

    @cached_property
    def numbers(self) -> np.ndarray:
        """The numbers in the item's annotation, in their order."""
        traced = self.traced
        return np.array(numbers_of(traced.tracer.items.dataset, traced.index, traced.trace.files))

    @property
    def names_many_classes(self) -> bool:
        """True if the set names over two classes, so that 255 cannot be the only foreground."""
        return self.start is not None and len(self.start.schema.classes) > 2

    @property
    def box_error(self) -> Failure | None:
        """The failure of a step that raised an error about the boxes, if there is one."""
        failure = self.traced.trace.stages[-1].failure
        return failure if failure and failure.is_about_boxes else None

    @cached_property
    def unlabelled_views(self) -> list["LabelledImage"]:
        """The item's other images of the same picture that have no labels of their own.

        This image's labels may be meant for one of those views.
        """
        views = []
        for path, trace in self.traced.notes.outputs.items():
            if path == self.traced.path or not _start_alike(trace, self.traced.trace):
                continue
            view = replace(self.traced, trace=trace)
            if not any(label.role in SPATIAL_ROLES for label in view.labels):
                views.append(LabelledImage(view))
        return views

    def under_other_seeds(self) -> Iterator["LabelledImage"]:
        """Yield the same image under a few other seeds. A stream's item cannot be run again."""
        if self.traced.tracer.items.is_stream:
            return
        for offset in range(1, 1 + OTHER_SEEDS):
            yield LabelledImage(self.traced.under_seed(offset))

    def name_of(self, run: ImageRun) -> str:
        """Return a step's name, to begin a sentence.

        A function is named after the step that called it.
        """
        if isinstance(run.stage.step, FunctionStep):
            return capitalize_first(self.traced.trace.stages[run.position].name)
        return capitalize_first(run.name)

    def blame_step_of(self, mask: MaskState, violation: Violation) -> Violation:
        """Return the violation, blamed on the step that produced a state of a label mask.

        The violation has a position only if the image went through the same call.
        """
        stage = mask.stage
        violation = replace(violation, position=None, step=stage.name, where=stage.where)
        if stage.step is None:
            return violation
        for run in self.traced.runs:
            if run.stage.step is stage.step and run.stage.where == stage.where:
                return replace(violation, position=run.position)
        return violation


def _start_alike(one: Trace, other: Trace) -> bool:
    """Return whether two traces start from the same object or from the same files."""
    if one.input.output is other.input.output:
        return True
    return bool(one.source_files) and one.source_files == other.source_files


def _has_coordinates(labels: Labels) -> bool:
    return labels.boxes is not None or labels.points is not None
