"""Convert boxes between their formats, and guess which format some boxes are in.

A *box format* is a key of `BOX_FORMATS`. It says what the four numbers are, and whether they are
in pixels or in 0..1. This is one box in an image of height 100 and width 200, in each format:

                pixels                           0..1
    XYXY        pascal_voc  20, 10, 120, 60      albumentations  0.1, 0.1, 0.6, 0.6
    XYWH        coco        20, 10, 100, 50
    CXCYWH      centres     70, 35, 100, 50      yolo            0.35, 0.35, 0.5, 0.5

Boxes are (N, 4) arrays. A size is (height, width), and the image reaches from (0, 0) to
(width, height).
"""

from typing import NamedTuple

import numpy as np

from vistx.records.schema import BOX_FORMATS
from vistx.transforms._sizes import Size

MAX_UNIT_VALUE = 1.5
"""Boxes with a larger number are in pixels. It is over 1, since a box may pass the image's edge."""

# A box still fits its image if it passes the edge by this share of the image's side.
_FIT_TOLERANCE = 0.03
# Rounding alone takes a box past the edge by no more than this share of the image's side.
_ROUNDING_TOLERANCE = 0.001


class FormatsByUnit(NamedTuple):
    """The two box formats, in pixels and in 0..1, that a name such as "xyxy" may mean."""

    pixel_format: str
    normalized_format: str | None


UNITLESS_FORMATS = {
    "xyxy": FormatsByUnit("pascal_voc", "albumentations"),
    "xywh": FormatsByUnit("coco", None),
    "cxcywh": FormatsByUnit("centres", "yolo"),
}
"""Names that a user may give, and that leave open whether the boxes are in pixels or in 0..1."""


def is_unit_format(box_format: str) -> bool:
    """Return whether a box format is in 0..1, and not in pixels."""
    _, is_unit = BOX_FORMATS[box_format]
    return is_unit


def _sides(size: Size) -> np.ndarray:
    """Return the factor from 0..1 to pixels for each of a box's four numbers."""
    height, width = size
    return np.array([width, height, width, height])


@np.errstate(invalid="ignore")  # vistx's rules report infinite boxes, so NumPy need not warn
def as_corners(boxes: np.ndarray, torchvision_format: str) -> np.ndarray:
    """Convert boxes from "XYXY", "XYWH" or "CXCYWH" to XYXY, in the same unit."""
    if torchvision_format == "XYXY":
        return boxes
    top_left = boxes[:, :2]
    box_sides = boxes[:, 2:]
    if torchvision_format == "CXCYWH":
        top_left = boxes[:, :2] - box_sides / 2
    return np.hstack([top_left, top_left + box_sides])


def to_pixel_xyxy(table: np.ndarray, box_format: str, size: Size) -> np.ndarray:
    """Convert the first four columns of a table from a box format to float32 XYXY in pixels."""
    torchvision_format, is_unit = BOX_FORMATS[box_format]
    corners = as_corners(table[:, :4], torchvision_format)
    if is_unit:
        corners = corners * _sides(size)
    return corners.astype(np.float32)


@np.errstate(invalid="ignore")
def from_pixel_xyxy(boxes: np.ndarray, box_format: str, size: Size) -> np.ndarray:
    """Convert XYXY boxes in pixels to a box format, as float64. This undoes `to_pixel_xyxy`."""
    torchvision_format, is_unit = BOX_FORMATS[box_format]
    scale = _sides(size) if is_unit else np.ones(4)
    corners = boxes / scale
    if torchvision_format == "XYXY":
        return corners
    top_left = corners[:, :2]
    box_sides = corners[:, 2:] - top_left
    if torchvision_format == "CXCYWH":
        return np.hstack([top_left + box_sides / 2, box_sides])
    return np.hstack([top_left, box_sides])


def boxes_fit(boxes: np.ndarray, box_format: str, size: Size) -> bool:
    """Return whether, read in this format, every box has an area and is in the image.

    No format in pixels fits if the last two numbers of every box are as small as 0..1.
    """
    corners = to_pixel_xyxy(boxes, box_format, size)
    is_pixel_format = not is_unit_format(box_format)
    if is_pixel_format and len(boxes) > 0 and boxes[:, 2:].max() <= MAX_UNIT_VALUE:
        return False
    shares = corners / _sides(size)
    is_inside = (shares >= -_FIT_TOLERANCE) & (shares <= 1 + _FIT_TOLERANCE)
    return bool(is_inside.all() and (shares[:, 2:] > shares[:, :2]).all())


def _are_normalized(boxes: np.ndarray) -> bool:
    return len(boxes) > 0 and not (np.abs(boxes) > MAX_UNIT_VALUE).any()


def resolve_unit(boxes: np.ndarray, unitless_format: str, size: Size) -> tuple[np.ndarray, str]:
    """Return the boxes and their box format, given a key of `UNITLESS_FORMATS`.

    XYWH in 0..1 has no box format, so such boxes are scaled to pixels. Others are unchanged.
    """
    formats = UNITLESS_FORMATS[unitless_format]
    if not _are_normalized(boxes):
        return boxes, formats.pixel_format
    if formats.normalized_format is None:
        return boxes * _sides(size), formats.pixel_format
    return boxes, formats.normalized_format


def guess_format(boxes: np.ndarray, size: Size, *, is_class_first: bool, is_padded: bool) -> str:
    """Return the likeliest box format for some boxes.

    Args:
        boxes: (N, 4), without any rows of padding.
        size: The (height, width) of their image.
        is_class_first: Whether their table has the class before the box. YOLO's tables do, and
            their boxes are a centre and a size.
        is_padded: Whether their table was padded to a fixed number of rows. YOLOX pads its tables,
            which have the class and then a centre and a size in pixels.
    """
    may_be_corners = bool((boxes[:, 2:] >= boxes[:, :2]).all())

    if _are_normalized(boxes):
        # Do the boxes stay inside the image as a centre and a size? With the class first, that
        # format is likely, so they may pass the edge further.
        tolerance = _FIT_TOLERANCE if is_class_first else _ROUNDING_TOLERANCE
        reach_from_middle = np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2
        fits_as_yolo = (reach_from_middle <= 0.5 + tolerance).all()
        if may_be_corners and not fits_as_yolo:
            return "albumentations"
        return "yolo"

    if not is_class_first:
        return "pascal_voc" if may_be_corners else "coco"
    if may_be_corners and not is_padded:
        return "pascal_voc"
    for box_format in ("centres", "pascal_voc", "coco"):
        if boxes_fit(boxes, box_format, size):
            return box_format
    return "centres"
