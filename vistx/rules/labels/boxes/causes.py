"""Decide which step box-invalid and box-outside blame, and whether clipping is good advice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from vistx.records.finding import Level
from vistx.rules.checked_set import CheckedSet
from vistx.rules.labels.advice import Library, library_of
from vistx.rules.labels.boxes.history import BoxHistory, have_moved_along
from vistx.rules.labels.boxes.wording import FIND_THE_CAUSE
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.state import State
from vistx.rules.violation import Occurrences, Violation


class BoxCause(Enum):
    """The cases of box-invalid and box-outside, which say how the boxes went wrong."""

    AS_SEEN = auto()  # the boxes were read that way, or a step that was given them made them so
    BY_HAND = auto()  # the step to blame was never given the boxes
    LEFT_BEHIND = auto()  # the image changed its size, and the boxes still fit the old size
    SIDES_SWAPPED = auto()  # x was scaled by the height, and y by the width


@dataclass
class ForeignCounts(State):
    """The number of images whose boxes never belonged to them, as `foreign.py` finds them."""

    images: int = 0


def library_of_boxes(image: LabelledImage) -> Library:
    """Return the library to word a fix for. An annotated folder gives torchvision's types."""
    library = library_of(image)
    if library is Library.OTHER and image.traced.item.target:
        return Library.TORCHVISION
    return library


def blame_unseen_crop(history: BoxHistory, violation: Violation) -> Violation:
    """Blame a crop that came before the boxes were first seen, if nothing else is to blame."""
    crops = history.unseen_crops
    if violation.position is not None or not crops:
        return violation
    # An unknown step that keeps the size may be no crop at all, so it is not named.
    sure_crops = [run for run in crops if run.stage.effect or run.before.size != run.after.size]
    position = sure_crops[-1].position if sure_crops else None
    violation = replace(violation, position=position, case=BoxCause.BY_HAND)
    image = history.image
    if image.traced.is_fully_traced and have_moved_along(image, [history.last.corners]):
        return violation
    fix = f"Draw the boxes, to see whether they lie on their objects. If they do: {violation.fix}"
    return replace(violation, fix=fix, edit=None)


def level_if_refused(history: BoxHistory) -> Level | None:
    """Return `Level.ERROR` if a step raised on the boxes, or None for the rule's usual level."""
    return Level.ERROR if history.image.box_error else None


def confirm_causes(seen: Sequence[Occurrences], checked: CheckedSet) -> Iterator[Occurrences]:
    """Yield a rule's violations, without the advice to clip if the set points to another cause."""
    if not checked.state(ForeignCounts).images:
        yield from seen
        return

    # Whatever puts some boxes far off puts others a little off.
    is_all_by_hand = all(found.violation.case is BoxCause.BY_HAND for found in seen)
    for found in seen:
        is_by_hand = found.violation.case is BoxCause.BY_HAND
        is_as_read = found.violation.case is BoxCause.AS_SEEN and not found.violation.position
        if is_by_hand and not is_all_by_hand:
            continue  # the boxes that were wrong from the start are the likelier cause
        if is_by_hand or is_as_read:
            yield found.reworded(fix=FIND_THE_CAUSE, edit=None)
        else:
            yield found
