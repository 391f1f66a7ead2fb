"""What a set's class ids and keypoints stand for."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from vistx.records.item import Pairing, Role

IGNORE = 255
_BACKGROUND = re.compile(r"_*(back_?ground|bg|void|unlabell?ed|0)_*", re.IGNORECASE)
_SIDE = re.compile(r"(left|right)|(?:^|[_\W])([lr])(?:[_\W]|$)", re.IGNORECASE)


BOX_FORMATS = {
    "pascal_voc": ("XYXY", False),
    "coco": ("XYWH", False),
    "centres": ("CXCYWH", False),
    "albumentations": ("XYXY", True),
    "yolo": ("CXCYWH", True),
}
"""By their usual names: torchvision's format, and whether the image is one unit wide and high."""


class Skeleton(NamedTuple):
    names: Sequence[str] = ()
    limbs: Sequence[tuple[int, int]] = ()

    def side(self, point: int) -> str:
        """ "left", "right", or nothing if its name does not say."""
        found = _SIDE.search(self.names[point]) if point < len(self.names) else None
        return {"l": "left", "r": "right"}[(found[1] or found[2])[0].lower()] if found else ""


_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_HEAD = (0, 1), (0, 2), (1, 2), (1, 3), (2, 4), (3, 5), (4, 6)
_TRUNK = (5, 6), (5, 11), (6, 12), (11, 12)
PERSON = Skeleton(
    ("nose", *(f"{side}_{part}" for part in _PAIRED for side in ("left", "right"))),
    (*_HEAD, *_TRUNK, *((joint, joint + 2) for joint in (5, 6, 7, 8, 11, 12, 13, 14))),
)
"""COCO's 17 points."""


class TableLayout(NamedTuple):
    """How a plain table holds its boxes.

    Attributes:
        width: Its number of columns.
        columns: What the first of them are, such as ("class", "box"). The box takes four.
        box_format: By its name in BOX_FORMATS, or else as the user has declared it.
    """

    width: int
    columns: tuple[str, ...]
    box_format: str


class TargetRole(NamedTuple):
    """What a target is known to be."""

    role: "Role"
    box_format: str = ""  # as the user names it
    is_declared: bool = False  # whether it holds whatever the target's name and values say
    pairing: "Pairing | None" = None
    holds_measurements: bool = False  # whether it is declared as depth, flow or the like
    layout: TableLayout | None = None  # of a plain table of boxes, as the dataset returns it
    guess: str = ""  # its description, if that is a guess


class Schema(NamedTuple):
    classes: Sequence[str] = ()
    skeleton: Skeleton | None = None
    has_ignore: bool | None = None
    """Whether 255 in a label mask is the ignore index and not a class; None if that is unknown."""
    keeps_rows: bool = False  # whether its dataset drops keypoints along with their boxes
    box_format: str = ""  # in which boxes came that are XYXY now, by its name in BOX_FORMATS
    is_format_assumed: bool = False
    roles: Mapping[str, TargetRole] = {}  # by the names of the targets

    def name(self, index: int) -> str:
        name = self.classes[index] if 0 <= index < len(self.classes) else str(index)
        return f"class {index}" if name == str(index) else name

    @property
    def assumed_format(self) -> str:
        name, is_unit = BOX_FORMATS[self.box_format] if self.is_format_assumed else ("", False)
        return f"{name} in 0..1" if is_unit else name

    @property
    def has_background(self) -> bool:
        """Whether class 0 of a label mask is."""
        return not self.classes or bool(_BACKGROUND.fullmatch(self.classes[0]))
