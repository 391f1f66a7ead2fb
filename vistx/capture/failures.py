"""Turn an exception from the user's code into a record."""

import os
import re
import traceback

from vistx.errors import VistxError
from vistx.limits import Limits
from vistx.records.failure import Failure, FailureKind

_FOLDERS = re.compile(r"(?<![\w.])(?:[A-Za-z]:\\|/)(?!\s)[^'\"\n]*[/\\]")
# The word by itself: no part of Letterbox or BoxBlur, and no folder in a path.
_BOXES = re.compile(r"(?<![a-z/\\])(b|bounding)?box(es)?(?![a-z/\\])", re.IGNORECASE)


def failure_of(
    error: BaseException, limits: Limits, kind: FailureKind = FailureKind.RAISED
) -> Failure:
    """Describe an error. Where a library has no type for it, its text is read, and only here."""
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
    text = str(error) if isinstance(error, VistxError) else f"{type(error).__name__}: {error}"
    if limits.server_paths:
        return text
    if isinstance(error, OSError) and isinstance(error.filename, str | os.PathLike):
        text = text.replace(str(error.filename), os.path.basename(error.filename))  # also relative
    return _FOLDERS.sub("", text)


def _raising_package(error: BaseException) -> str:
    module = ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
    return module.partition(".")[0]


def _is_about_boxes(error: BaseException, package: str) -> bool:
    if isinstance(error, OSError | LookupError):
        return False
    if package == "PIL":  # whose box is a region of the image
        return False
    return bool(_BOXES.search(str(error)))
