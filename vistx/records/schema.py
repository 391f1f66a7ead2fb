"""A `Schema` says how to read a dataset's labels: its classes, keypoints and box format."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from vistx.records.item import Pairing, Role

IGNORE = 255
"""The usual value in a label mask for pixels that the loss should ignore."""

BOX_FORMATS = {
    "pascal_voc": ("XYXY", False),
    "coco": ("XYWH", False),
    "centres": ("CXCYWH", False),
    "albumentations": ("XYXY", True),
    "yolo": ("CXCYWH", True),
}
"""For each usual name: torchvision's format, and whether the values are in 0..1 and not pixels."""

_BACKGROUND_NAME = re.compile(r"_*(back_?ground|bg|void|unlabell?ed|0)_*", re.IGNORECASE)
# This finds the word anywhere, as in "LeftEye", or its first letter alone, as in "l_eye".
_SIDE_IN_NAME = re.compile(r"(?P<word>left|right)|(?:^|[_\W])(?P<letter>[lr])(?:[_\W]|$)", re.I)


class Skeleton(NamedTuple):
    """This names the keypoints of an object, and says which of them are joined.

    Attributes:
        names: The name of each keypoint.
        limbs: The pairs of keypoints to draw a line between, by their indices.
    """

    names: Sequence[str] = ()
    limbs: Sequence[tuple[int, int]] = ()

    def side(self, point: int) -> str:
        """Return "left" or "right" for a keypoint's index, or "" if its name says neither."""
        if point >= len(self.names):
            return ""
        match = _SIDE_IN_NAME.search(self.names[point])
        if match is None:
            return ""
        side = match["word"] or match["letter"]
        return "left" if side[0].lower() == "l" else "right"


_PERSON_NAMES = (
    "nose",
    "left_eye",
    "right_eye",
    "left_ear",
    "right_ear",
    "left_shoulder",
    "right_shoulder",
    "left_elbow",
    "right_elbow",
    "left_wrist",
    "right_wrist",
    "left_hip",
    "right_hip",
    "left_knee",
    "right_knee",
    "left_ankle",
    "right_ankle",
)
_HEAD = ((0, 1), (0, 2), (1, 2), (1, 3), (2, 4), (3, 5), (4, 6))
_TRUNK = ((5, 6), (5, 11), (6, 12), (11, 12))
_ARMS = ((5, 7), (6, 8), (7, 9), (8, 10))
_LEGS = ((11, 13), (12, 14), (13, 15), (14, 16))

PERSON = Skeleton(_PERSON_NAMES, _HEAD + _TRUNK + _ARMS + _LEGS)
"""COCO's 17 keypoints of a person."""


class TableLayout(NamedTuple):
    """This says how a plain array holds its boxes, one to a row.

    Attributes:
        width: The number of columns.
        columns: What the leading columns are, such as ("class", "box"). "box" takes four columns.
        box_format: A key of `BOX_FORMATS`, or else the format as the user has declared it.
    """

    width: int
    columns: tuple[str, ...]
    box_format: str


class TargetRole(NamedTuple):
    """What is known about the meaning of one target.

    Attributes:
        role: What the target is, such as boxes or a label mask.
        box_format: The format of boxes, as the user names it.
        is_declared: Whether the role holds whatever the target's name and values suggest.
        pairing: How a target that is an image relates to the main image.
        holds_measurements: Whether the target is declared as depth, flow or the like.
        layout: The columns of a plain table of boxes, as the dataset returns it.
        guess: The role in words if it is a guess, and otherwise "".
    """

    role: "Role"
    box_format: str = ""
    is_declared: bool = False
    pairing: "Pairing | None" = None
    holds_measurements: bool = False
    layout: TableLayout | None = None
    guess: str = ""


class Schema(NamedTuple):
    """This says how to read the labels of a dataset.

    Attributes:
        classes: The name of each class, by its id.
        skeleton: The names and limbs of the keypoints, if they are known.
        has_ignore: Whether 255 in a label mask is the ignore index and not a class, or None if
            that is unknown.
        keeps_rows: Whether the dataset drops an object's keypoints when its box is dropped.
        box_format: The key of `BOX_FORMATS` that the boxes came in, before they became XYXY.
        is_format_assumed: Whether `box_format` is a guess.
        roles: The known role of each target, by the target's name.
    """

    classes: Sequence[str] = ()
    skeleton: Skeleton | None = None
    has_ignore: bool | None = None
    keeps_rows: bool = False
    box_format: str = ""
    is_format_assumed: bool = False
    roles: Mapping[str, TargetRole] = {}

    def name(self, index: int) -> str:
        """Return the name of a class, or "class 7" if it has no name other than its id."""
        if 0 <= index < len(self.classes) and self.classes[index] != str(index):
            return self.classes[index]
        return f"class {index}"

    @property
    def assumed_format(self) -> str:
        """Return the guessed box format, such as "CXCYWH in 0..1", or "" if none was guessed."""
        if not self.is_format_assumed:
            return ""
        name, is_normalized = BOX_FORMATS[self.box_format]
        return f"{name} in 0..1" if is_normalized else name

    @property
    def has_background(self) -> bool:
        """Return whether class 0 of a label mask is the background, as it is assumed by default."""
        return not self.classes or bool(_BACKGROUND_NAME.fullmatch(self.classes[0]))
