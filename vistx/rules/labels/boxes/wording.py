"""The words that the rules of boxes share."""

import numpy as np

from vistx.data.outputs.box_tables import as_written
from vistx.rules.labels.sightings import Sighting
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


def sides_in_words(size: Size) -> str:
    height, width = size
    return f"{width} wide and {height} high"


def quoted(box: np.ndarray) -> str:
    numbers = ", ".join(f"{value:.4g}" for value in box)
    return f"[{numbers}]"


def quoted_corners(box: np.ndarray, sighting: Sighting) -> str:
    """Quote a box's corners, and how its table has it if that is in a guessed format."""
    if not sighting.is_format_assumed or sighting.box_format == "pascal_voc":
        return quoted(box)
    written = as_written(box[None], sighting.box_format, sighting.size)[0]
    return f"{quoted(box)}, if {quoted(written)} is {FORMAT_WORDS[sighting.box_format]}"
