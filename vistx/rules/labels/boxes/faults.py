"""Find the boxes that have no area or lie outside their image, and where they came to be so."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from vistx.rules.labels.boxes.geometry import ROUNDING, sides_of
from vistx.rules.labels.boxes.history import BoxHistory, box_history
from vistx.rules.labels.sightings import Sighting
from vistx.rules.traced import ImageRun, TracedImage


@dataclass(frozen=True, eq=False)
class EmptyBoxes:
    """The (N, 4) boxes that first have no area in this sighting."""

    sighting: Sighting
    boxes: np.ndarray


@dataclass(frozen=True, eq=False)
class BoxFaults:
    """What is wrong with the boxes that an item returns, or that a step refuses.

    Attributes:
        swapping_flip: The flip that left all their corners swapped. Nothing else is then sought.
        empty: Those with no area, for each stage that adds some.
        outside_since: The sighting from which on some lie outside the image.
    """

    swapping_flip: ImageRun | None = None
    empty: list[EmptyBoxes] = field(default_factory=list)
    outside_since: Sighting | None = None


def box_faults(traced: TracedImage) -> BoxFaults:
    history = traced.shared(box_history)
    if not history or not (history.is_returned or history.image.box_error):
        return BoxFaults()
    flip = _swapping_flip(history)
    if flip:
        return BoxFaults(swapping_flip=flip)
    return BoxFaults(empty=list(_empty_boxes(history)), outside_since=_outside_since(history))


def _swapping_flip(history: BoxHistory) -> ImageRun | None:
    """Return a flip, if all boxes have their corners swapped along its axis and no other."""
    is_swapped = sides_of(history.last.corners) < 0
    if not (is_swapped.any() and (is_swapped == is_swapped[0]).all()):
        return None
    placement = history.image.placement
    flips = placement.flips()
    if not flips or not np.array_equal(is_swapped[0], placement.mirrored_axes()):
        return None
    for sighting in history.sightings:
        if sighting.position < flips[-1].position and sighting.is_empty.any():
            return None
    return flips[-1]


def _empty_boxes(history: BoxHistory) -> Iterator[EmptyBoxes]:
    was_empty = np.zeros(0, bool)
    for sighting in _lasting(history, lambda each: bool(each.is_empty.any())):
        is_empty = sighting.is_empty
        if len(was_empty) == len(is_empty):
            is_new = is_empty & ~was_empty
        else:  # rows were dropped or added, so only their number tells
            is_new = is_empty & (is_empty.sum() > was_empty.sum())
        if is_new.any():
            yield EmptyBoxes(sighting, sighting.corners[is_new])
        was_empty = is_empty


def _outside_since(history: BoxHistory) -> Sighting | None:
    has_failed = history.image.traced.trace.stages[-1].error
    allowed = 0 if has_failed else ROUNDING
    lasting = _lasting(history, lambda each: bool(each.overhangs.max(initial=0) > allowed))
    return lasting[0] if lasting else None


def _lasting(history: BoxHistory, has_fault: Callable[[Sighting], bool]) -> list[Sighting]:
    """Return the sightings from the one on after which a fault is never mended."""
    lasting = []
    for sighting in reversed(history.sightings):
        if not has_fault(sighting):
            break
        lasting.append(sighting)
    return lasting[::-1]
