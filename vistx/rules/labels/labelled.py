"""One traced image as the rules of labels see it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torchvision.tv_tensors import BoundingBoxes

from vistx._compat import cached_property
from vistx.data.outputs.labels import Labels
from vistx.data.outputs.sample import split_item
from vistx.data.outputs.targets import SPATIAL_ROLES, first_of, recognized
from vistx.records.failure import Failure
from vistx.records.item import Certainty, Output, Role
from vistx.records.sample import Sample
from vistx.records.trace import Trace
from vistx.rules.labels.boxes.annotated_numbers import numbers_of
from vistx.rules.labels.masks.history import MaskHistory, can_be_followed
from vistx.rules.labels.masks.state import MaskState
from vistx.rules.labels.placement import Placement
from vistx.rules.labels.sightings import Sighting, sighting_of
from vistx.rules.traced import ImageRun, TracedImage
from vistx.rules.violation import Violation
from vistx.steps.adapters.functions import FunctionStep
from vistx.wording import capitalize_first

OTHER_SEEDS = 3
"""So many more runs of an item are enough to see another random choice."""


class LabelledImage:
    """An image with the labels that belong to it. Rules get it as `image.shared(LabelledImage)`."""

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
        if self._set_aside:
            kept = {name: x for name, x in sample.targets.items() if name not in self._set_aside}
            sample = replace(sample, targets=kept)
        return sample if self.traced.is_fully_traced else recognized(sample)

    @cached_property
    def _set_aside(self) -> set[str]:
        """The names of the targets that the user has declared to be no labels."""
        declared = [each for each in self.outputs if each.certainty is Certainty.DECLARED]
        return {each.name for each in declared if each.role not in (*SPATIAL_ROLES, Role.CLASS)}

    @cached_property
    def final(self) -> Labels | None:
        """The labels that are returned."""
        if self.sightings and self.sightings[-1].position == len(self.traced.trace.steps):
            return self.sightings[-1].labels
        return self._returned

    @cached_property
    def _returned(self) -> Labels | None:
        return Labels.of(self.result) if self.result else None

    @cached_property
    def sightings(self) -> list[Sighting]:
        """The labels at each stage that has boxes or keypoints."""
        if self._set_aside and not (self._returned and _has_coordinates(self._returned)):
            return []  # whatever the steps were given has become one of those targets
        stages = self.traced.trace.stages
        sightings: list[Sighting] = []
        for position, stage in enumerate(stages):
            labels = None
            if stage is stages[-1]:
                labels = self._returned
            elif stage.sample:
                labels = Labels.of(stage.sample)
            if labels and _has_coordinates(labels):
                sightings.append(
                    sighting_of(position, labels, self._may_be_padded(labels, sightings))
                )
        return sightings

    def _may_be_padded(self, labels: Labels, earlier: list[Sighting]) -> bool:
        """Return whether the table of boxes has grown, or else is a plain one from the start."""
        if labels.boxes is None:
            return False
        for sighting in reversed(earlier):
            if sighting.labels.boxes is not None:
                return len(labels.boxes) > len(sighting.labels.boxes)
        item = self.traced.trace.item
        return item is not None and first_of(BoundingBoxes, split_item(item)[1]) is None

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
        # One that is cut from the image's own file has no place of its own to start from.
        first = mask.stages[0]
        if first.output is self.traced.trace.input.output:
            return False
        return first.sample is not None and first.sample.files != (self.traced.item.path,)

    @cached_property
    def placement(self) -> Placement:
        """Where the steps have put the image."""
        return Placement(self.traced)

    @cached_property
    def numbers(self) -> np.ndarray:
        """The numbers in the item's annotation, in their order."""
        traced = self.traced
        return np.array(numbers_of(traced.tracer.items.dataset, traced.index, traced.trace.files))

    @property
    def names_many_classes(self) -> bool:
        """Whether its set names over two classes, so that 255 cannot be the only foreground."""
        return self.start is not None and len(self.start.schema.classes) > 2

    @property
    def box_error(self) -> Failure | None:
        """The complaint about the boxes with which a step has stopped the item, if one has."""
        failure = self.traced.trace.stages[-1].failure
        return failure if failure and failure.is_about_boxes else None

    @cached_property
    def unlabelled_views(self) -> list["LabelledImage"]:
        """The item's other images of the same picture that have no labels of their own.

        This image's labels may be meant for one of those.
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
        """Yield the same image under a few other random draws, unless its item is of a stream."""
        if self.traced.tracer.items.is_stream:
            return
        for offset in range(1, 1 + OTHER_SEEDS):
            yield LabelledImage(self.traced.under_seed(offset))

    def name_of(self, run: ImageRun) -> str:
        """Return a step's name, to begin a sentence. A function goes by the step that called it."""
        if isinstance(run.stage.step, FunctionStep):
            return capitalize_first(self.traced.trace.stages[run.position].name)
        return capitalize_first(run.name)

    def at_step_of(self, mask: MaskState, violation: Violation) -> Violation:
        """Blame the step that made a state of a label mask.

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
    if one.input.output is other.input.output:
        return True
    return bool(one.source_files) and one.source_files == other.source_files


def _has_coordinates(labels: Labels) -> bool:
    return labels.boxes is not None or labels.points is not None
