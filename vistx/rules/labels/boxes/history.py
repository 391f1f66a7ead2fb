"""The way of an image's boxes through its steps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from vistx.rules.labels.boxes.annotated_numbers import are_annotated
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.sightings import Sighting
from vistx.rules.traced import ImageRun, TracedImage
from vistx.rules.violation import LOADING
from vistx.steps.effects import EraseEffect, PointwiseEffect, ResizeEffect, SpatialEffect


@dataclass(frozen=True, eq=False)
class BoxHistory:
    """An image, and its boxes at each stage at which they were seen."""

    image: LabelledImage
    sightings: Sequence[Sighting]

    @property
    def first(self) -> Sighting:
        return self.sightings[0]

    @property
    def last(self) -> Sighting:
        return self.sightings[-1]

    @property
    def first_declared(self) -> Sighting:
        """The first sighting in which the boxes have a declared format, or else the first."""
        for sighting in self.sightings:
            if not sighting.is_format_assumed:
                return sighting
        return self.first

    @property
    def is_returned(self) -> bool:
        """Whether the last sighting is what the item returns."""
        return self.image.final is self.last.labels

    @property
    def unseen_crops(self) -> list[ImageRun]:
        """The steps that may have cropped the image before its boxes were first seen."""
        return self.crops_between(LOADING, self.first.position)

    def crops_between(self, start: int, end: int) -> list[ImageRun]:
        """Return the steps after one stage, up to another, that may cut off part of the image."""
        runs = self.image.traced.image_runs
        return [run for run in runs if start < run.position <= end and _may_crop(run)]

    def origin_of(self, sighting: Sighting) -> int | None:
        """Return the stage to blame for what is new in a sighting, if that can be told."""
        if sighting is self.first:
            return LOADING if sighting.position == LOADING else None
        previous = self.sightings[self.sightings.index(sighting) - 1]
        crops = self.crops_between(previous.position, sighting.position)
        return crops[-1].position if crops else sighting.position


def box_history(traced: TracedImage) -> BoxHistory | None:
    """Return the history of an image's boxes, if it has some and they end up finite."""
    image = traced.shared(LabelledImage)
    sightings = [each for each in image.sightings if each.labels.boxes is not None]
    if not sightings or not np.isfinite(sightings[-1].corners).all():
        return None
    return BoxHistory(image, sightings)


def have_moved_along(image: LabelledImage, readings: Iterable[np.ndarray]) -> bool:
    """Return whether the returned boxes, in any reading, are the annotated ones after all moves."""
    if not image.start:
        return False
    for boxes in readings:
        as_read = image.placement.boxes_in_input(boxes)
        if as_read is not None and are_annotated(as_read, image.numbers, image.start.size):
            return True
    return False


def _may_crop(run: ImageRun) -> bool:
    effect = run.stage.effect
    if run.is_skipped or isinstance(effect, PointwiseEffect | EraseEffect | ResizeEffect):
        return False
    if not run.stage.zoom:
        return True
    zoomed = np.multiply(run.before.size, run.stage.zoom)
    is_smaller = bool(np.any(run.after.size < zoomed - 1))
    pads_and_then_crops = (
        isinstance(effect, SpatialEffect) and effect.may_pad and run.stage.is_random
    )
    return is_smaller or pads_and_then_crops
