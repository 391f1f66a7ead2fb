"""The kinds of parameter that a step has. A kind checks a JSON value and names its control."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Any, ClassVar, TypeGuard

import torch
from torchvision.tv_tensors import Mask

from vistx.errors import VistxError, check_choice

Value = None | bool | int | float | str | tuple[Any, ...]

_LARGEST = 10**9


@dataclass(frozen=True)
class Param:
    control: ClassVar[str]  # the macro in the editor's template that draws it

    default: Value

    def check(self, name: str, value: object) -> Value:
        """`value` in immutable form, or a VistxError."""
        raise NotImplementedError

    def argument(self, value: object) -> object:
        """What the transform's constructor takes for a checked value."""
        return value

    def from_argument(self, argument: object) -> object:
        """The reverse: the value, still unchecked, for what a constructor was given."""
        return plain(argument)


class Flag(Param):
    control = "flag"

    def check(self, name: str, value: object) -> Value:
        if not isinstance(value, bool):
            raise VistxError(f"{name} must be true or false, got {value!r}")
        return value

    def from_argument(self, argument: object) -> object:
        return bool(argument) if argument in (None, 0, 1) else argument


@dataclass(frozen=True)
class Choice(Param):
    control = "choice"

    options: Mapping[Value, object]  # from the JSON value to the constructor's argument
    legend: str = ""  # for options that are only codes

    def check(self, name: str, value: object) -> Value:
        return check_choice(name, value, self.options)

    def argument(self, value: object) -> object:
        return self.options[plain(value)]


class Interpolation(Choice):
    def from_argument(self, argument: object) -> object:
        by_pillow = dict(enumerate(["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]))
        value = plain(argument)
        return by_pillow.get(value, value) if isinstance(value, int) else value


@dataclass(frozen=True)
class Numbers(Param):
    """One number or several, as torchvision takes most arguments."""

    control = "numbers"

    forms: tuple[tuple[str, ...], ...]
    """Each way to write it, as the names of its parts: (("side",), ("height", "width"))."""
    slider: tuple[float, float, float]
    """The (low, high, step) of its sliders, which a typed value may pass. An int step: ints."""
    _: KW_ONLY
    bounds: tuple[float, float] = (-_LARGEST, _LARGEST)
    optional: Value = None  # if it may be left off: the value at which its sliders then rest
    always_float: bool = False
    """For a constructor that refuses 1 in place of 1.0, which JSON does not tell apart."""

    @property
    def usage(self) -> str:
        forms = [form[0] if len(form) == 1 else f"({', '.join(form)})" for form in self.forms]
        return " or ".join(forms)

    def check(self, name: str, value: object) -> Value:
        if value is None and self.optional is not None:
            return None
        parts = tuple(value) if isinstance(value, list | tuple) else (value,)
        form = self._form(len(parts))
        if form is None or not all(map(is_number, parts)):
            got = "nothing" if value is None else repr(value)
            raise VistxError(f"{name} takes {self.usage} in numbers, got {got}")
        if isinstance(self.slider[2], int):
            if any(part != int(part) for part in parts):
                raise VistxError(f"{name} takes whole numbers, got {value!r}")
            parts = tuple(map(int, parts))
        elif self.always_float:
            parts = tuple(map(float, parts))
        low, high = self.bounds
        if min(parts) < low or max(parts) > high:
            allowed = f"at least {low:g}" if high == _LARGEST else f"from {low:g} to {high:g}"
            raise VistxError(f"{name} must be {allowed}, got {value!r}")
        if any(part.endswith("max") and parts[i - 1] > parts[i] for i, part in enumerate(form)):
            raise VistxError(f"{name} needs its min before its max, got {value!r}")
        return parts if len(parts) > 1 else parts[0]

    def _form(self, count: int) -> tuple[str, ...] | None:
        return next((form for form in self.forms if len(form) == count), None)


class PerChannel(Numbers):
    """Always a list, and of any length, though only its forms have sliders."""

    def check(self, name: str, value: object) -> Value:
        checked = super().check(name, value)
        return checked if isinstance(checked, tuple) else (checked,)

    def _form(self, count: int) -> tuple[str, ...] | None:
        return ("channel",) * count or None


@dataclass(frozen=True)
class Fill(Param):
    """A colour. After it may come "mask" and the class that a label mask is padded with."""

    control = "fill"

    word: str | None = None  # what the step takes besides numbers, such as "border"

    def check(self, name: str, value: object) -> Value:
        color, label = split_fill(value)
        if label is not None:
            return joined_fill(self.check(name, split_fill(color)[0]), label)
        if value is None or is_number(value) or value == self.word:
            return value
        if isinstance(value, list | tuple) and 1 <= len(value) <= 4 and all(map(is_number, value)):
            return tuple(value)
        word = f', or "{self.word}"' if self.word else ""
        raise VistxError(f"{name} takes a number or one for each channel{word}, got {value!r}")

    def argument(self, value: object) -> object:
        color, label = split_fill(value)
        return value if label is None else {Mask: label, "others": color}

    def from_argument(self, argument: object) -> object:
        if not isinstance(argument, dict) or Mask not in argument:
            return plain(argument)
        colors = {plain(color) for kind, color in argument.items() if kind is not Mask} or {0}
        is_for_all = "others" in argument or colors == {0}
        return (
            joined_fill(colors.pop(), argument[Mask])
            if is_for_all and len(colors) == 1
            else argument
        )


def split_fill(value: object) -> tuple[object, int | None]:
    match value:
        case [first, *rest, "mask", int(label)] if abs(label) <= _LARGEST:
            return (first, *rest) if rest else first, label
    return value, None


def joined_fill(color: object, label: int | None) -> Any:
    parts = color if isinstance(color, tuple | list) else (color,)
    return color if label is None else (*parts, "mask", label)


class Series(Param):
    """Any count of numbers that are not negative, or None."""

    control = "text"

    def check(self, name: str, value: object) -> Value:
        parts = tuple(value) if isinstance(value, list | tuple) else (value,)
        if value is not None and not all(is_number(part) and part >= 0 for part in parts):
            raise VistxError(f"{name} takes numbers that are not negative, got {value!r}")
        return None if value is None else parts


class Steps(Param):
    """The steps inside a container. `Step` reads, builds and writes them."""

    control = "steps"


class Lengths(Param):
    """A whole number, or None, for each dimension of a tensor."""

    control = "text"

    def check(self, name: str, value: object) -> Value:
        if isinstance(value, list | tuple) and all(
            part is None or (type(part) is int and 0 <= part <= _LARGEST) for part in value
        ):
            return tuple(value)
        raise VistxError(f"{name} takes a whole number or None for each dimension, got {value!r}")


def plain(value: Any) -> Any:
    """Enums and dtypes as their names, and arrays and lists as tuples."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    return value.value if isinstance(value, Enum) else value


def is_number(value: object) -> TypeGuard[float]:
    return (type(value) is int or type(value) is float) and abs(value) <= _LARGEST


def at_least(low: float) -> tuple[float, float]:
    return low, _LARGEST
