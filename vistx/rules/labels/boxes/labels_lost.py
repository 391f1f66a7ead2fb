"""The rule labels-lost reports steps that crop away or shrink many of the set's objects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vistx.records.finding import Level
from vistx.records.item import Role
from vistx.rules.checked_set import CheckedSet
from vistx.rules.labels.boxes.geometry import sides_of
from vistx.rules.labels.boxes.history import box_history
from vistx.rules.labels.snapshots import LabelSnapshot
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.state import State
from vistx.rules.traced import TracedImage
from vistx.rules.violation import Occurrences, Violation

# No model learns anything of an object with a side of fewer pixels than this.
_SMALLEST_SIDE = 2
# This share of the objects may be lost. Every random crop loses some.
_MAX_LOST_SHARE = 0.25


@dataclass
class ObjectCounts(State):
    """The number of boxes that the items begin with, and the number of those that they lose."""

    total: int = 0
    lost: int = 0


class LabelsLost(Rule):
    """Count the visible boxes in each image's first and last snapshot, and sum over the set."""

    code = "labels-lost"
    level = Level.NOTE
    scope = Scope.SET
    label_role = Role.BOXES
    merges_steps = True
    docs = Docs(
        summary="Over a quarter of the set's boxes are cropped away or shrunk to nothing.",
        finds="Over a quarter of the set's boxes are cropped away, or shrunk to under 2 pixels.",
        why="""
            The model sees fewer objects than were labelled, and hardly any of those that are small
            or near the edge.
        """,
        example="""
            import vistx
            from torchvision.transforms import v2
            from vistx.data.bundled import BOXES, SAMPLE_SETS

            transform = v2.Compose([v2.CenterCrop(80), v2.SanitizeBoundingBoxes()])
            findings = vistx.diagnose(transform, SAMPLE_SETS[BOXES])
        """,
        fix="""
            transform = v2.Compose([v2.Resize(160), v2.SanitizeBoundingBoxes()])
            findings = vistx.diagnose(transform, SAMPLE_SETS[BOXES])
        """,
        leaves_alone="Crops that lose a smaller share, and boxes that a crop only cuts.",
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        history = image.shared(box_history)
        if not history or not history.is_returned:
            return
        counts = image.state(ObjectCounts)
        total = _visible_count(history.first)
        counts.total += total
        lost = total - _visible_count(history.last)
        if lost <= 0:
            return
        counts.lost += lost
        first_loss = next(
            snapshot for snapshot in history.snapshots if _visible_count(snapshot) < total
        )
        fix = "If that is more than you meant, crop less or keep the images larger."
        position = history.origin_of(first_loss)
        yield Violation(LabelsLost, position, _message(lost, total), fix, weight=lost)

    def confirm(self, seen: Sequence[Occurrences], checked: CheckedSet) -> list[Occurrences]:
        counts = checked.state(ObjectCounts)
        if counts.lost <= _MAX_LOST_SHARE * counts.total:
            return []
        message = _message(counts.lost, counts.total)
        return [found.reworded(message=message) for found in seen]


def _visible_count(snapshot: LabelSnapshot) -> int:
    return int((sides_of(snapshot.corners) >= _SMALLEST_SIDE).all(axis=1).sum())


def _message(lost: int, total: int) -> str:
    return (
        f"{lost:,} of {total:,} objects are cropped away, or shrunk to under {_SMALLEST_SIDE} "
        "pixels."
    )
