"""This module holds the phrases that the messages about boxes share."""

import numpy as np

from vistx.data.outputs.box_formats import from_pixel_xyxy
from vistx.rules.labels.snapshots import LabelSnapshot
from vistx.transforms._sizes import Size

FORMAT_WORDS = {
    "pascal_voc": "corners in pixels",
    "coco": "x, y, width and height in pixels",
    "centres": "centre and size in pixels",
    "albumentations": "corners in 0..1",
    "yolo": "centre and size in 0..1",
}
FIND_THE_CAUSE = (
    "Draw the boxes on their image, and look for numbers in another format or order, for another "
    "image's labels, or for an image that was resized after it was labelled."
)


def describe_size(size: Size) -> str:
    """Return a (height, width) in words, such as "640 wide and 480 high"."""
    height, width = size
    return f"{width} wide and {height} high"


def format_box(box: np.ndarray) -> str:
    """Return a box's four numbers as text, such as "[10, 20, 30.5, 40]"."""
    numbers = ", ".join(f"{value:.4g}" for value in box)
    return f"[{numbers}]"


def format_corners(box: np.ndarray, snapshot: LabelSnapshot) -> str:
    """Return a box's corners as text, with its numbers as written if their format is a guess."""
    if not snapshot.is_format_assumed or snapshot.box_format == "pascal_voc":
        return format_box(box)
    written = from_pixel_xyxy(box[None], snapshot.box_format, snapshot.size)[0]
    return f"{format_box(box)}, if {format_box(written)} is {FORMAT_WORDS[snapshot.box_format]}"
