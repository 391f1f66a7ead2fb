"""Tell whether an error is a complaint about bounding boxes."""

import re
import traceback
from typing import NamedTuple

_BOXES = re.compile(r"(?<![a-z/\\])(b|bounding)?box(es)?(?![a-z/\\])", re.IGNORECASE)
"""The word by itself: no part of Letterbox or BoxBlur, and no folder in a path."""


class BoxError(NamedTuple):
    """A step has raised because of the boxes that it was given."""

    package: str  # whose code raised, such as "albumentations"


def box_error(error: BaseException | None) -> BoxError | None:
    """No library has a type for such an error, so its text is read, here and nowhere else."""
    if error is None or isinstance(error, OSError | LookupError) or not _BOXES.search(str(error)):
        return None
    package = ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
    if package == "PIL":  # whose box is a region of the image
        return None
    return BoxError(package)
