"""How a run is given up, even by a model that catches everything."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from traceback import walk_tb

from vistx.wording import summarize_error

_RAISED: ContextVar[list[BaseException]] = ContextVar("raised")


class CannotFollow(BaseException):
    """The images cannot go on together. Not an Exception, so that few models catch it."""

    def __init__(self, *reason: str) -> None:
        super().__init__(*reason)
        note(self)


def note(error: BaseException) -> None:
    """Of an error that the images alone might not meet, or not all of them."""
    _RAISED.get([]).append(error)


@contextmanager
def uncaught() -> Iterator[None]:
    """At its end, raises for the first noted error that the code inside has swallowed."""
    raised: list[BaseException] = []
    token = _RAISED.set(raised)
    try:
        yield
    except (CannotFollow, Exception) as last:
        _raise_if_caught([error for error in raised if error is not last])
        raise
    finally:
        _RAISED.reset(token)
    _raise_if_caught(raised)


def _raise_if_caught(errors: list[BaseException]) -> None:
    for error in errors:
        # Torch's argument parser tries a number as a plain one, and goes on if it is refused.
        homes = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
        if any(home.partition(".")[0] not in ("vistx", "torch") for home in homes):
            if isinstance(error, CannotFollow):
                raise error
            raise CannotFollow(f"it catches {summarize_error(error)}") from error
