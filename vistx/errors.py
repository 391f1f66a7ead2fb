"""The one error type of vistx, the argument checks that raise it, and words for messages."""

import threading
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, TypeVar

T = TypeVar("T")

_FILTERS = threading.RLock()


class VistxError(ValueError):
    """Bad input. The message says what was wrong, where, and what to do."""

    __module__ = "vistx"

    def __str__(self) -> str:
        return "\n".join(map(visible, super().__str__().split("\n")))


def check_int(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise VistxError(f"{name} must be a whole number of at least {minimum}, got {value!r}")
    return int(value)


def check_size(name: str, value: Any) -> tuple[int, int]:
    """A (height, width) pair, for which one int may stand."""
    value = value.tolist() if hasattr(value, "tolist") else value
    pair = value if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2:
        raise VistxError(f"{name} must be an int or (height, width), got {value!r}")
    return check_int(name, pair[0]), check_int(name, pair[1])


def check_choice(name: str, value: Any, choices: Collection[T]) -> T:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise VistxError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def check_keys(what: str, data: object, keys: Collection[str]) -> dict[str, object]:
    """An unknown key is refused, since passing over a misspelt one would lose its value."""
    if not isinstance(data, dict):
        raise VistxError(f"{what} must be a JSON object, got {type(data).__name__}")
    for key in data:
        if key not in keys:
            raise VistxError(f"{what} may hold {', '.join(keys) or 'nothing'}, got {key!r}")
    return data


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an error type for it; the CPU and MPS say so in a RuntimeError."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or any(phrase in str(error).lower() for phrase in phrases)


@contextmanager
def quietly() -> Iterator[None]:
    """Two threads inside `catch_warnings` at once would leave one's filter in place for good."""
    with _FILTERS, warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def raising(message: str) -> Iterator[None]:
    """A warning that starts so is an error inside."""
    with _FILTERS, warnings.catch_warnings():
        warnings.filterwarnings("error", message)
        yield


def brief(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def on_one_line(text: str) -> str:
    """With a space for each line break and control character."""
    return "".join(each if each.isprintable() else " " for each in text)


def visible(text: str) -> str:
    """Spell out control characters, since a file's name could otherwise drive the terminal."""
    shown = []
    for character in text:
        is_harmless = character.isprintable() or unicodedata.category(character) == "Zs"  # a space
        shown.append(character if is_harmless else ascii(character)[1:-1])
    return "".join(shown)


def dims(shape: Iterable[object]) -> str:
    return "×".join(map(str, shape))


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
