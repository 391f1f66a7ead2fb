"""Find foreign boxes, which never belonged to their image.

Clipping or dropping fixes a box that a crop or a careless annotator has left outside. For a box in
another format, or of another image, it would only hide the cause.
"""

from dataclasses import dataclass

import numpy as np

from vistx.data.outputs.box_formats import from_pixel_xyxy
from vistx.rules.labels.boxes.annotated_numbers import have_annotated_centres
from vistx.rules.labels.boxes.faults import BoxFaults, box_faults
from vistx.rules.labels.boxes.formats import fitting_formats
from vistx.rules.labels.boxes.geometry import ROUNDING, furthest_out, overhang, sides_of
from vistx.rules.labels.boxes.history import BoxHistory, box_history, have_moved_along
from vistx.rules.labels.boxes.wording import FORMAT_WORDS, describe_size, format_box
from vistx.rules.labels.snapshots import LabelSnapshot
from vistx.rules.traced import ImageRun, TracedImage

# No slip of an annotator's hand passes the edge by more than this share of a side.
_FAR_OUTSIDE = 0.1
# Not even the whole of a partly seen object is over this many times the image's side.
_OVERSIZED = 4


@dataclass(frozen=True, eq=False)
class SidesSwapped:
    """Boxes in 0..1 whose x was multiplied by the height, and whose y by the width."""

    weight: float


@dataclass(frozen=True, eq=False)
class LeftBehind:
    """Boxes that fit the image as it was read, and no longer after this step."""

    run: ImageRun
    weight: float


@dataclass(frozen=True, eq=False)
class Misfits:
    """Boxes that do not fit their image when they are first seen, for no reason that is known.

    Attributes:
        snapshot: The first snapshot of the boxes.
        boxes: The boxes that do not fit, as (N, 4) corners.
        end_empty: Whether the item's boxes end up with no area, and not only outside.
    """

    snapshot: LabelSnapshot
    boxes: np.ndarray
    end_empty: bool

    @property
    def weight(self) -> float:
        """The weight of the violation, which exceeds that of any number of empty boxes."""
        return len(self.snapshot.corners) + float(overhang(self.boxes, self.snapshot.size).max())

    def description(self) -> str:
        """Return a message that quotes the worst box, and the formats in which it would fit."""
        size = self.snapshot.size
        declared = self.snapshot.box_format
        written = from_pixel_xyxy(self.boxes, declared, size)
        example = format_box(written[furthest_out(self.boxes, size)])
        text = (
            f"The box {example}, read as {FORMAT_WORDS[declared]}, does not fit its image, which "
            f"is {describe_size(size)}."
        )
        fitting = [FORMAT_WORDS[name] for name in fitting_formats(written, size)]
        if fitting:
            text += f" It would as {', or as '.join(fitting)}."
        return text


Foreign = SidesSwapped | LeftBehind | Misfits


def foreign_boxes(traced: TracedImage) -> Foreign | None:
    """Return the boxes that did not belong to their image from the start, if that did any harm."""
    history = traced.shared(box_history)
    faults = traced.shared(box_faults)
    if not history or faults.swapping_flip:
        return None
    first = history.first
    is_oversized = np.any(sides_of(first.corners) > _OVERSIZED * np.array(first.size[::-1]), axis=1)
    has_faults = bool(faults.empty or faults.outside_since)
    # A plain table that is not returned may be no boxes at all.
    if not has_faults and (first.is_format_assumed or not is_oversized.any()):
        return None

    frame = _frame(history)
    if frame is None:
        # Without a frame, only a box's size can show that it is foreign.
        return _misfits(
            history, faults, is_oversized, is_far=is_oversized, is_wholly_outside=is_oversized
        )
    width, height = frame[2:] - frame[:2]
    past = overhang(first.corners - np.tile(frame[:2], 2), (height, width))
    if has_faults and past.max(initial=0) > ROUNDING:
        weight = len(first.corners) + float(past.max())
        if _are_scaled_by_swapped_sides(history):
            return SidesSwapped(weight)
        run = _step_that_left_them(history)
        if run:
            return LeftBehind(run, weight)
    is_far = past > _FAR_OUTSIDE
    misses_frame = (first.corners[:, 2:] <= frame[:2]) | (first.corners[:, :2] >= frame[2:])
    is_wholly_outside = is_far & misses_frame.any(axis=1)
    return _misfits(history, faults, is_oversized, is_far, is_wholly_outside)


def _misfits(
    history: BoxHistory,
    faults: BoxFaults,
    is_oversized: np.ndarray,
    is_far: np.ndarray,
    is_wholly_outside: np.ndarray,
) -> Misfits | None:
    """Return the first snapshot's boxes that explain the faults. The arrays flag each box."""
    first = history.first
    is_hopeless = _is_inverted(history) | is_wholly_outside | is_oversized
    if faults.empty and is_hopeless.any():
        return Misfits(first, first.corners[is_hopeless], end_empty=True)
    if is_oversized.any() or (faults.outside_since and is_far.any()):
        return Misfits(first, first.corners[is_far | is_oversized], end_empty=False)
    return None


def _is_inverted(history: BoxHistory) -> np.ndarray:
    """Return for each box whether its corners are swapped when it is first seen."""
    boxes = history.first.corners
    is_inverted = sides_of(boxes) < 0
    if history.unseen_crops:
        # Clipping one corner alone to a crop may put it past the other, but only at the edge.
        last_pixel = np.array(history.first.size[::-1]) - 1
        is_inverted &= (boxes[:, :2] > 0) & (boxes[:, 2:] < last_pixel)
    return np.any(is_inverted, axis=1)


def _frame(history: BoxHistory) -> np.ndarray | None:
    """Return the corners of all that the boxes may cover when they are first seen, if known.

    That is more than their image, if they were first seen after it was cropped.
    """
    height, width = history.first.size
    if not history.unseen_crops:
        return np.array([0, 0, width, height])
    image = history.image
    if not image.traced.is_fully_traced:
        return None
    corners = image.placement.input_corners(history.first.position)
    if corners is None:
        return None
    corners = np.vstack([corners, [0, 0], [width, height]])
    return np.hstack([corners.min(axis=0), corners.max(axis=0)])


def _are_scaled_by_swapped_sides(history: BoxHistory) -> bool:
    """Return whether the boxes match their annotation only with width and height swapped."""
    first = history.first
    numbers = history.image.numbers
    if have_annotated_centres(first.corners, numbers, first.size):
        return False
    return have_annotated_centres(first.corners, numbers, first.size[::-1])


def _step_that_left_them(history: BoxHistory) -> ImageRun | None:
    """Return the first change of the image's size, if the boxes still fit the size before it."""
    image = history.image
    first = history.first
    resizing = [run for run in image.traced.image_runs if run.before.size != run.after.size]
    if not (image.start and resizing) or resizing[0].position > first.position:
        return None
    if first.is_empty.any() or overhang(first.corners, image.start.size).max() > ROUNDING:
        return None
    if have_moved_along(image, [history.last.corners]):
        return None
    return resizing[0]
