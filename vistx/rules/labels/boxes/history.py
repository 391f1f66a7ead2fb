"""Follow an image's boxes through its steps, to tell at which step they changed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from vistx.rules.labels.boxes.annotated_numbers import are_annotated
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.snapshots import LabelSnapshot
from vistx.rules.traced import ImageRun, TracedImage
from vistx.rules.violation import LOADING
from vistx.steps.effects import EraseEffect, ResizeEffect, SpatialEffect, ValuesOnlyEffect


@dataclass(frozen=True, eq=False)
class BoxHistory:
    """An image, and the snapshots of the stages that have boxes. There is at least one."""

    image: LabelledImage
    snapshots: Sequence[LabelSnapshot]

    @property
    def first(self) -> LabelSnapshot:
        return self.snapshots[0]

    @property
    def last(self) -> LabelSnapshot:
        return self.snapshots[-1]

    @property
    def first_declared(self) -> LabelSnapshot:
        """The first snapshot in which the boxes have a declared format, or else the first."""
        for snapshot in self.snapshots:
            if not snapshot.is_format_assumed:
                return snapshot
        return self.first

    @property
    def is_returned(self) -> bool:
        """True if the last snapshot holds the boxes that the item returns."""
        return self.image.final is self.last.labels

    @property
    def unseen_crops(self) -> list[ImageRun]:
        """The steps that may have cropped the image before its boxes were first seen."""
        return self.crops_between(LOADING, self.first.position)

    def crops_between(self, start: int, end: int) -> list[ImageRun]:
        """Return the steps after one stage, up to another, that may cut off part of the image."""
        runs = self.image.traced.image_runs
        return [run for run in runs if start < run.position <= end and _may_crop(run)]

    def origin_of(self, snapshot: LabelSnapshot) -> int | None:
        """Return the position to blame for what is new in a snapshot, or None if it is unknown."""
        if snapshot is self.first:
            return LOADING if snapshot.position == LOADING else None
        previous = self.snapshots[self.snapshots.index(snapshot) - 1]
        crops = self.crops_between(previous.position, snapshot.position)
        return crops[-1].position if crops else snapshot.position


def box_history(traced: TracedImage) -> BoxHistory | None:
    """Return the history of an image's boxes, if it has some and they end up finite."""
    image = traced.shared(LabelledImage)
    snapshots = [snapshot for snapshot in image.snapshots if snapshot.labels.boxes is not None]
    if not snapshots or not np.isfinite(snapshots[-1].corners).all():
        return None
    return BoxHistory(image, snapshots)


def have_moved_along(image: LabelledImage, interpretations: Iterable[np.ndarray]) -> bool:
    """Return whether the returned boxes are the annotated boxes, moved as the image was.

    Args:
        image: The image that the boxes belong to.
        interpretations: The (N, 4) corners that the boxes may stand for. One match is enough.
    """
    if not image.start:
        return False
    for boxes in interpretations:
        as_read = image.placement.boxes_in_input(boxes)
        if as_read is not None and are_annotated(as_read, image.numbers, image.start.size):
            return True
    return False


def _may_crop(run: ImageRun) -> bool:
    """Return whether a step may have cut off a part of the image."""
    effect = run.stage.effect
    if run.is_skipped or isinstance(effect, ValuesOnlyEffect | EraseEffect | ResizeEffect):
        return False
    if not run.stage.zoom:
        return True
    zoomed = np.multiply(run.before.size, run.stage.zoom)
    is_smaller = bool(np.any(run.after.size < zoomed - 1))
    pads_and_then_crops = (
        isinstance(effect, SpatialEffect) and effect.may_pad and run.stage.is_random
    )
    return is_smaller or pads_and_then_crops
