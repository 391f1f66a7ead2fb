"""The one error type of vistx, the argument checks that raise it, and the handling of warnings."""

import threading
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, TypeVar

from vistx.wording import escape_controls

T = TypeVar("T")

# Two threads inside `catch_warnings` at once would leave one's filter in place for good.
_WARNING_FILTERS_LOCK = threading.RLock()
# Only CUDA has an out-of-memory error type. The CPU and MPS raise a RuntimeError with such text.
_OUT_OF_MEMORY_PHRASES = ("out of memory", "can't allocate memory", "not enough memory")


class VistxError(ValueError):
    """The input was bad. The message says what was wrong, where, and what to do."""

    __module__ = "vistx"  # so that a traceback shows the public name, vistx.VistxError

    def __str__(self) -> str:
        lines = super().__str__().split("\n")
        return "\n".join(map(escape_controls, lines))


def check_int(name: str, value: object, minimum: int = 1) -> int:
    """Return the argument called `name` as an int, or raise. NumPy's integers are accepted."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise VistxError(f"{name} must be a whole number of at least {minimum}, got {value!r}")
    return int(value)


def check_size(name: str, value: object) -> tuple[int, int]:
    """Return the argument called `name` as (height, width), or raise. One int means a square."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, tuple | list):
        value = (value, value)
    if len(value) != 2:
        raise VistxError(f"{name} must be an int or (height, width), got {value!r}")
    return check_int(name, value[0]), check_int(name, value[1])


def check_choice(name: str, value: Any, choices: Collection[T]) -> T:
    """Return the argument called `name` if it is one of the choices, or raise. True is not 1."""
    for choice in choices:
        if type(value) is type(choice) and value == choice:
            return value
    raise VistxError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error means that the host or a device has run out of memory."""
    if isinstance(error, MemoryError):
        return True
    message = str(error).lower()
    return any(phrase in message for phrase in _OUT_OF_MEMORY_PHRASES)


@contextmanager
def warnings_ignored() -> Iterator[None]:
    """Silence every warning inside the block."""
    with _WARNING_FILTERS_LOCK, warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def warning_as_error(message: str) -> Iterator[None]:
    """Raise each warning inside the block that starts with `message`."""
    with _WARNING_FILTERS_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("error", message)
        yield
