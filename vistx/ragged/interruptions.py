"""Stop a batched run of `vistx.exact`, even if the model catches the exception.

`exact` calls the model once for images of different sizes. The model may contain code such as this:

    try:
        return F.max_pool2d(x, 9)
    except RuntimeError:
        return x

If one image is too small for the pooling, the whole batch takes the second branch, which is wrong
for the other images. So `BatchRun` records the error of each operation, and a CannotFollow records
itself. `reraise_swallowed` stops the run if the model has caught one, and the caller then runs the
model on each image alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from traceback import walk_tb

from vistx.wording import summarize_error

_RECORDED_ERRORS: ContextVar[list[BaseException]] = ContextVar("recorded_errors")


class CannotFollow(BaseException):
    """The model does something that cannot be done for all images together.

    The message is a reason such as "it calls stride", where "it" is the model. This class is not
    an Exception, so that few models catch it.
    """

    def __init__(self, *reason: str) -> None:
        super().__init__(*reason)
        record_error(self)


def record_error(error: BaseException) -> None:
    """Record an error that the batch has met, but that some image might not meet alone."""
    recorded = _RECORDED_ERRORS.get(None)
    if recorded is not None:  # it is None outside `reraise_swallowed`
        recorded.append(error)


@contextmanager
def reraise_swallowed() -> Iterator[None]:
    """Raise CannotFollow at the end of the block if the model has caught a recorded error."""
    recorded: list[BaseException] = []
    token = _RECORDED_ERRORS.set(recorded)
    try:
        yield
    except (CannotFollow, Exception) as escaped:
        _raise_if_swallowed([error for error in recorded if error is not escaped])
        raise
    finally:
        _RECORDED_ERRORS.reset(token)
    _raise_if_swallowed(recorded)


def _raise_if_swallowed(errors: list[BaseException]) -> None:
    for error in errors:
        # An error that torch itself catches is harmless. Its argument parser calls `int` on a width
        # that differs between the images, and goes on when that raises CannotFollow.
        if not _reached_user_code(error):
            continue
        if isinstance(error, CannotFollow):
            raise error
        raise CannotFollow(f"it catches {summarize_error(error)}") from error


def _reached_user_code(error: BaseException) -> bool:
    """Return whether the user's code is among the frames between the raise and the catch."""
    for frame, _ in walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        if package not in ("vistx", "torch"):
            return True
    return False
