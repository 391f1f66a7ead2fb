"""Turn an exception from the user's code into a `Failure` record."""

import os
import re
import traceback

from vistx.errors import VistxError
from vistx.limits import Limits
from vistx.records.failure import Failure, FailureKind

# This matches the folders of an absolute path, such as "/srv/data/" or "C:\data\".
_FOLDERS = re.compile(r"(?<![\w.])(?:[A-Za-z]:\\|/)(?!\s)[^'\"\n]*[/\\]")
# This matches "box" or "bboxes" by itself, but not Letterbox, BoxBlur or a folder in a path.
_BOXES = re.compile(r"(?<![a-z/\\])(b|bounding)?box(es)?(?![a-z/\\])", re.IGNORECASE)


def failure_of(
    error: BaseException, limits: Limits, kind: FailureKind = FailureKind.RAISED
) -> Failure:
    """Convert an exception to a `Failure`.

    Libraries have no exception types for some causes, so the message is searched for those. Doing
    that here means that no rule has to read a message.
    """
    package = _raising_package(error)
    text = str(error)
    return Failure(
        describe_error(error, limits),
        kind,
        type_name=type(error).__name__,
        package=package,
        is_about_boxes=_is_about_boxes(error, package),
        refuses_labels="tv_tensors." in text and "not supported" in text,
        is_missing_object=isinstance(error, AttributeError) or "NoneType" in text,
    )


def describe_error(error: BaseException, limits: Limits) -> str:
    """Return the error's type and message, without any folder that a visitor must not see."""
    text = str(error)
    if not isinstance(error, VistxError):
        text = f"{type(error).__name__}: {error}"
    if limits.server_paths:
        return text
    if isinstance(error, OSError) and isinstance(error.filename, str | os.PathLike):
        # The path may be relative, which the pattern below would miss.
        text = text.replace(str(error.filename), os.path.basename(error.filename))
    return _FOLDERS.sub("", text)


def _raising_package(error: BaseException) -> str:
    """Return the top-level package of the innermost frame in the error's traceback."""
    module = ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
    return module.partition(".")[0]


def _is_about_boxes(error: BaseException, package: str) -> bool:
    """Return whether an error complains about bounding boxes."""
    if isinstance(error, OSError | LookupError):  # "boxes" is then the name of a file or a key
        return False
    if package == "PIL":  # to Pillow, a box is a region of the image
        return False
    return bool(_BOXES.search(str(error)))
