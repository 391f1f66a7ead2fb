"""Find the boxes that have no area or lie outside their image, and the stage where that began."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from vistx.rules.labels.boxes.geometry import ROUNDING, sides_of
from vistx.rules.labels.boxes.history import BoxHistory, box_history
from vistx.rules.labels.snapshots import LabelSnapshot
from vistx.rules.traced import ImageRun, TracedImage


@dataclass(frozen=True, eq=False)
class EmptyBoxes:
    """A snapshot, and the (N, 4) boxes that have no area for the first time in it."""

    snapshot: LabelSnapshot
    boxes: np.ndarray


@dataclass(frozen=True, eq=False)
class BoxFaults:
    """The faults of the boxes that an item returns, or that a step refuses.

    Attributes:
        swapping_flip: The flip that left the corners of all boxes swapped. If there is one, no
            other fault is looked for.
        empty: The boxes with no area, for each stage that adds some.
        outside_since: The snapshot from which on some boxes lie outside the image.
    """

    swapping_flip: ImageRun | None = None
    empty: list[EmptyBoxes] = field(default_factory=list)
    outside_since: LabelSnapshot | None = None


def box_faults(traced: TracedImage) -> BoxFaults:
    """Return the faults of an image's boxes. Rules get them as `image.shared(box_faults)`."""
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
    for snapshot in history.snapshots:
        if snapshot.position < flips[-1].position and snapshot.is_empty.any():
            return None
    return flips[-1]


def _empty_boxes(history: BoxHistory) -> Iterator[EmptyBoxes]:
    """Yield the boxes that lose their area at each stage, unless a later step fixes all."""
    was_empty = np.zeros(0, bool)
    for snapshot in _unfixed_snapshots(history, lambda snapshot: bool(snapshot.is_empty.any())):
        is_empty = snapshot.is_empty
        if len(was_empty) == len(is_empty):
            is_new = is_empty & ~was_empty
        else:  # rows were dropped or added, so only their number tells
            is_new = is_empty & (is_empty.sum() > was_empty.sum())
        if is_new.any():
            yield EmptyBoxes(snapshot, snapshot.corners[is_new])
        was_empty = is_empty


def _outside_since(history: BoxHistory) -> LabelSnapshot | None:
    """Return the snapshot from which on boxes lie outside the image, if they do in the end."""
    has_failed = history.image.traced.trace.stages[-1].error
    # A step that raises may do so for the smallest overhang.
    allowed = 0 if has_failed else ROUNDING
    lasting = _unfixed_snapshots(
        history, lambda snapshot: bool(snapshot.overhangs.max(initial=0) > allowed)
    )
    return lasting[0] if lasting else None


def _unfixed_snapshots(
    history: BoxHistory, has_fault: Callable[[LabelSnapshot], bool]
) -> list[LabelSnapshot]:
    """Return the unbroken run of snapshots at the end of the history that have a fault."""
    lasting = []
    for snapshot in reversed(history.snapshots):
        if not has_fault(snapshot):
            break
        lasting.append(snapshot)
    return lasting[::-1]
