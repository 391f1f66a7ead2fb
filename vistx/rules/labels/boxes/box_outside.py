"""The rule box-outside reports a box that ends past the edge of its image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from vistx.records.finding import Level
from vistx.records.item import Role
from vistx.rules import edits
from vistx.rules.checked_set import CheckedSet
from vistx.rules.image.step_failed import FailureCase
from vistx.rules.labels.advice import Library
from vistx.rules.labels.boxes.causes import (
    BoxCause,
    ForeignCounts,
    blame_unseen_crop,
    confirm_causes,
    level_if_refused,
    library_of_boxes,
)
from vistx.rules.labels.boxes.faults import box_faults
from vistx.rules.labels.boxes.foreign import (
    Foreign,
    LeftBehind,
    Misfits,
    SidesSwapped,
    foreign_boxes,
)
from vistx.rules.labels.boxes.geometry import fits, furthest_out, limits_of, overhang
from vistx.rules.labels.boxes.history import BoxHistory, box_history
from vistx.rules.labels.boxes.wording import (
    FIND_THE_CAUSE,
    describe_size,
    format_box,
    format_corners,
)
from vistx.rules.labels.examples import WITH_BOXES
from vistx.rules.labels.snapshots import LabelSnapshot
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.state import State
from vistx.rules.traced import TracedImage
from vistx.rules.violation import Occurrences, Violation

_CLIP = {
    Library.ALBUMENTATIONS: "Set clip=True in A.BboxParams.",
    Library.TORCHVISION: "Put v2.ClampBoundingBoxes() last, or clip them as they are read.",
    Library.OTHER: "Clip them to the image, as torchvision.ops.clip_boxes_to_image does.",
}
_MAY_BE_Y_FIRST = (
    "All fit with y first, as EfficientDet takes them. If yours have x first, look for a width and "
    "a height that are swapped, or for a move that the boxes have missed."
)


@dataclass
class YFirstCounts(State):
    """The evidence that a set's boxes are in the order y1, x1, y2, x2.

    Attributes:
        images: The number of images that have boxes.
        fitting: The number of those whose boxes fit with y first.
        fitting_better: The number of those whose boxes pass the edge by less with y first.
    """

    images: int = 0
    fitting: int = 0
    fitting_better: int = 0

    @property
    def is_likely(self) -> bool:
        """True if there are several images, all fit with y first, and some fit better that way."""
        return self.images > 1 and self.fitting == self.images and self.fitting_better > 0


class BoxOutside(Rule):
    """Measure how far the boxes pass the edge at each stage, and look for the cause."""

    code = "box-outside"
    level = Level.WARNING
    scope = Scope.ITEM
    label_role = Role.BOXES
    supersedes = (FailureCase.BOXES,)
    docs = Docs(
        summary="A box ends past the edge of its image.",
        finds="""
            A returned box ends over 0.1% past the edge, or a box is read over four times as large
            as its image. It is an error if a step raises on it, and a note if all boxes fit with y
            first.

            Clipping is advised where a crop has left the boxes outside, or where they are read at
            most 10% past the edge. Otherwise it would hide the cause, which the finding names if
            it can: another format, a resize or a crop that the boxes have missed, or a width that
            was taken for the height.
        """,
        why="""
            albumentations raises on such a box, and a detector learns to predict what it cannot
            see. A box that is far outside is a sign that all are read wrongly.
        """,
        example=WITH_BOXES
        + """
            def prepare(image):
                size = (image.height, image.width)
                rows = [[20, 30, image.width + 3, 80]]
                boxes = tv_tensors.BoundingBoxes(rows, format="XYXY", canvas_size=size)
                return transform(image, boxes)

            transform = v2.Compose([v2.ToImage()])
            findings = vistx.diagnose(Parks())
        """,
        fix="""
            transform = v2.Compose([v2.ToImage(), v2.ClampBoundingBoxes()])
            findings = vistx.diagnose(Parks())
        """,
        leaves_alone="Boxes that a later step clamps, such as the whole of a partly seen object.",
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        history = image.shared(box_history)
        if not history:
            return
        _count_y_first(history.first_declared, image.state(YFirstCounts))

        faults = image.shared(box_faults)
        foreign = image.shared(foreign_boxes)
        if isinstance(foreign, Misfits) and foreign.end_empty:
            return  # box-invalid reports these boxes
        if foreign:
            image.state(ForeignCounts).images += 1
            violation = _foreign_violation(history, foreign)
        elif faults.outside_since:
            violation = _past_the_edge_violation(history, faults.outside_since)
        else:
            return
        yield replace(violation, level=level_if_refused(history))

    def confirm(self, seen: Sequence[Occurrences], checked: CheckedSet) -> Iterator[Occurrences]:
        swapped = [found for found in seen if found.violation.case is BoxCause.SIDES_SWAPPED]
        if swapped:
            yield from confirm_causes(swapped, checked)
            return
        may_be_y_first = checked.state(YFirstCounts).is_likely
        for found in confirm_causes(seen, checked):
            if may_be_y_first:
                yield found.reworded(fix=_MAY_BE_Y_FIRST, edit=None, level=Level.NOTE)
            else:
                yield found


def _count_y_first(snapshot: LabelSnapshot, counts: YFirstCounts) -> None:
    """Count whether one image's boxes would fit if they had y first."""
    if not snapshot.corners.any():
        return
    counts.images += 1
    size = snapshot.size
    y_first = snapshot.written[:, [1, 0, 3, 2]]
    if snapshot.is_format_assumed and snapshot.box_format == "pascal_voc" and fits(y_first, size):
        counts.fitting += 1
        if overhang(y_first, size).max() < overhang(snapshot.written, size).max():
            counts.fitting_better += 1


def _past_the_edge_violation(history: BoxHistory, since: LabelSnapshot) -> Violation:
    """Return the violation for boxes that clipping would fix."""
    last = history.last
    furthest = float(last.overhangs.max())
    message = (
        f"A box ends {furthest:.1%} past the edge of an image {describe_size(last.size)}: "
        f"{format_corners(last.corners[last.overhangs.argmax()], last)}."
    )
    library = library_of_boxes(history.image)
    edit = None
    if library is Library.TORCHVISION:
        edit = edits.append("v2.ClampBoundingBoxes")
    violation = Violation(
        BoxOutside,
        history.origin_of(since),
        message,
        _CLIP[library],
        edit=edit,
        case=BoxCause.AS_SEEN,
        weight=round(furthest, 3),
        expected_labels=replace(last.labels, boxes=last.corners.clip(0, limits_of(last.size))),
    )
    return blame_unseen_crop(history, violation)


def _foreign_violation(history: BoxHistory, foreign: Foreign) -> Violation:
    """Return the violation for boxes that never belonged to their image."""
    first = history.first
    box = first.corners[furthest_out(first.corners, first.size)]
    message = (
        f"The box {format_box(box)} does not fit its image, which is {describe_size(first.size)}."
    )
    if isinstance(foreign, SidesSwapped):
        position = None
        case = BoxCause.SIDES_SWAPPED
        message += f" It was scaled to one {describe_size(first.size[::-1])}."
        fix = (
            "Swap the width and the height. An array's shape is (height, width), and PIL's size is "
            "(width, height)."
        )
    elif isinstance(foreign, LeftBehind):
        run = foreign.run
        position = run.position
        case = BoxCause.LEFT_BEHIND
        message += (
            f" All fit the image before {run.name}, which was {describe_size(run.before.size)}."
        )
        fix = "Draw the boxes on the result, and see that they are moved wherever the image is."
    else:
        position = history.origin_of(first)
        case = BoxCause.AS_SEEN
        message = foreign.description()
        fix = FIND_THE_CAUSE
    return Violation(BoxOutside, position, message, fix, case=case, weight=foreign.weight)
