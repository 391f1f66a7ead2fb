"""A param describes one argument of a transform: its valid values, and its *control*.

The control is the widget for the argument in the web app's pipeline editor.

    The argument takes                              Its param
    True or False                                   BoolParam
    one of a few words, codes, enums or dtypes      ChoiceParam, InterpolationParam
    one number, or a fixed few such as (min, max)   NumberParam
    a number for each channel, as a mean does       PerChannelParam
    a list of any length                            NumberListParam, LengthsParam
    a colour to pad with                            FillParam
    the steps inside a container                    StepsParam

A param converts between the *argument* that a constructor takes, such as
`InterpolationMode.BILINEAR`, and the JSON *value* that a pipeline stores, such as "bilinear".

The checks do not use pydantic. Its strict numbers still accept tensors, NumPy scalars and enums,
and turn `np.int64(3)` into 3.0, while a value here must come back from JSON exactly as it went in.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, NamedTuple, TypeGuard

import torch
from torchvision.tv_tensors import Mask

from vistx.errors import T, VistxError, check_choice

ParamValue = None | bool | int | float | str | tuple[Any, ...]
"""A checked JSON value. A list is held as a tuple, so that a step is immutable."""

Form = tuple[str, ...]
"""One way to write an argument, as the names of its numbers, such as `("height", "width")`."""

# No number is accepted beyond this. It is above any real setting, and excludes infinity and NaN.
_LARGEST_NUMBER = 10**9
# A fill has at most a number for each channel of RGBA or CMYK.
_MOST_FILL_CHANNELS = 4
# torchvision takes Pillow's resampling constants in place of an InterpolationMode.
_PILLOW_MODES = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}


@dataclass(frozen=True, kw_only=True)
class Param:
    """The base of all kinds of param.

    Attributes:
        control: The macro in ui/templates/controls.html that draws this kind.
        default: The value with which the editor adds a new step. It need not be the constructor's.
    """

    control: ClassVar[str]

    default: ParamValue

    def check(self, name: str, value: object) -> ParamValue:
        """Return a JSON value in its immutable form, or raise a VistxError that names `name`."""
        raise NotImplementedError

    def to_argument(self, value: ParamValue) -> object:
        """Return what the transform's constructor takes for a checked value."""
        return value

    def from_argument(self, argument: object) -> object:
        """Return the JSON value, still unchecked, for what a constructor was given."""
        return to_json_value(argument)


class BoolParam(Param):
    """The argument is True or False. Its control is a checkbox."""

    control = "flag"

    def check(self, name: str, value: object) -> ParamValue:
        if not isinstance(value, bool):
            raise VistxError(f"{name} must be true or false, got {value!r}")
        return value

    def from_argument(self, argument: object) -> object:
        if argument in (None, 0, 1):
            return bool(argument)
        return argument


@dataclass(frozen=True, kw_only=True)
class ChoiceParam(Param):
    """The argument is one of a few options. Its control is a menu.

    Attributes:
        options: The constructor's argument for each JSON value, as in `{"uint8": torch.uint8}`.
        legend: A line under the menu, for options that are bare codes.
    """

    control = "choice"

    options: Mapping[ParamValue, object]
    legend: str = ""

    def check(self, name: str, value: object) -> ParamValue:
        return check_choice(name, value, self.options)

    def to_argument(self, value: ParamValue) -> object:
        return self.options[value]


class InterpolationParam(ChoiceParam):
    """The argument is an `InterpolationMode`, which a script may give as a constant of Pillow's."""

    def from_argument(self, argument: object) -> object:
        value = to_json_value(argument)
        if isinstance(value, int):
            return _PILLOW_MODES.get(value, value)
        return value


class Slider(NamedTuple):
    """A slider offers the numbers from `low` to `high`. A typed number may be outside them."""

    low: float
    high: float
    step: float

    @property
    def is_integer(self) -> bool:
        """Whether the argument takes only whole numbers: true of `step=1`, not of `step=1.0`."""
        return isinstance(self.step, int)


class Bounds(NamedTuple):
    """The least and the greatest number that an argument accepts, both included."""

    low: float = -_LARGEST_NUMBER
    high: float = _LARGEST_NUMBER


UNBOUNDED = Bounds()


@dataclass(frozen=True, kw_only=True)
class NumberParam(Param):
    """The argument is one number or a few. Its control is a text box with a slider for each number.

    Example:
        >>> size = NumberParam(
        ...     default=224,
        ...     forms=[("side",), ("height", "width")],
        ...     slider=Slider(low=8, high=1024, step=1),
        ...     bounds=Bounds(low=1),
        ... )
        >>> size.check("size", [48, 64.0])
        (48, 64)
        >>> size.usage
        'side or (height, width)'
    """

    control = "numbers"

    forms: Sequence[Form]
    """The ways to write the argument, each of a different length. A number whose name ends in "max"
    must not be less than the number before it. The slider of a number named "±" starts at 0."""
    slider: Slider
    """The range of each of its sliders."""
    bounds: Bounds = UNBOUNDED
    """The range outside which a number is refused."""
    shown_when_none: ParamValue = None
    """What the sliders show while the argument is None ("off"). Giving this allows None."""
    always_float: bool = False
    """Whether the constructor refuses 1 in place of 1.0, which JSON does not tell apart."""

    @property
    def allows_none(self) -> bool:
        """Whether the argument may be None, which it may if the sliders have a place for that."""
        return self.shown_when_none is not None

    @property
    def usage(self) -> str:
        """The forms as the editor and the error messages show them."""
        return " or ".join(map(_describe_form, self.forms))

    def check(self, name: str, value: object) -> ParamValue:
        if value is None and self.allows_none:
            return None

        parts = _as_tuple(value)
        form = self._form_of_length(len(parts))
        if form is None or not _are_numbers(parts):
            received = "nothing" if value is None else repr(value)
            raise VistxError(f"{name} takes {self.usage} in numbers, got {received}")

        numbers = parts
        if self.slider.is_integer:
            numbers = tuple(map(int, parts))
            if numbers != parts:
                raise VistxError(f"{name} takes whole numbers, got {value!r}")
        elif self.always_float:
            numbers = tuple(map(float, parts))

        if min(numbers) < self.bounds.low or max(numbers) > self.bounds.high:
            raise VistxError(f"{name} must be {_describe_bounds(self.bounds)}, got {value!r}")
        for index in range(1, len(form)):
            if form[index].endswith("max") and numbers[index - 1] > numbers[index]:
                raise VistxError(f"{name} needs its min before its max, got {value!r}")
        return numbers if len(numbers) > 1 else numbers[0]

    def _form_of_length(self, length: int) -> Form | None:
        for form in self.forms:
            if len(form) == length:
                return form
        return None


def _describe_form(form: Form) -> str:
    if len(form) == 1:
        return form[0]
    return f"({', '.join(form)})"


def _describe_bounds(bounds: Bounds) -> str:
    if bounds.high == _LARGEST_NUMBER:
        return f"at least {bounds.low:g}"
    return f"from {bounds.low:g} to {bounds.high:g}"


class PerChannelParam(NumberParam):
    """The argument is a list with a number for each channel, even if there is only one.

    It may have any length, though only the lengths in `forms` have sliders.
    """

    def check(self, name: str, value: object) -> ParamValue:
        return _as_tuple(super().check(name, value))

    def _form_of_length(self, length: int) -> Form | None:
        if length == 0:
            return None
        return ("channel",) * length


class NumberListParam(Param):
    """The argument is None, or any count of numbers that are not negative. It is typed as text."""

    control = "text"

    def check(self, name: str, value: object) -> ParamValue:
        if value is None:
            return None
        parts = _as_tuple(value)
        if not all(_is_number(part) and part >= 0 for part in parts):
            raise VistxError(f"{name} takes numbers that are not negative, got {value!r}")
        return parts


class LengthsParam(Param):
    """The argument has a whole number, or None, for each dimension of a tensor."""

    control = "text"

    def check(self, name: str, value: object) -> ParamValue:
        if isinstance(value, list | tuple) and all(map(_is_length_or_none, value)):
            return tuple(value)
        raise VistxError(f"{name} takes a whole number or None for each dimension, got {value!r}")


class StepsParam(Param):
    """The argument is the list of steps inside a container, and must be named "transforms".

    `vistx.pipelines.step.Step` checks, builds and writes those steps itself, and never calls this
    param's `check`.
    """

    control = "steps"


@dataclass(frozen=True, kw_only=True)
class FillParam(Param):
    """The argument is a colour to pad with: None, a number, or a number for each channel.

    JSON cannot hold torchvision's dict of fills by type. So a label mask's own fill is written
    after the colour and the word "mask": the value `(114, "mask", 255)` represents the
    argument `{tv_tensors.Mask: 255, "others": 114}`.

    Attributes:
        word: A word that the step takes in place of a colour, such as "border".
    """

    control = "fill"

    word: str | None = None

    def check(self, name: str, value: object) -> ParamValue:
        color, label = split_fill(value)
        if label is not None:
            # Of two labels the later counts: (114, "mask", 1, "mask", 255) is (114, "mask", 255).
            color, _ = split_fill(color)
            return join_fill(self.check(name, color), label)

        if value is None or _is_number(value) or value == self.word:
            return value
        parts = _as_tuple(value)
        if 1 <= len(parts) <= _MOST_FILL_CHANNELS and _are_numbers(parts):
            return parts
        or_word = f', or "{self.word}"' if self.word else ""
        raise VistxError(f"{name} takes a number or one for each channel{or_word}, got {value!r}")

    def to_argument(self, value: ParamValue) -> object:
        color, label = split_fill(value)
        if label is None:
            return value
        return {Mask: label, "others": color}

    def from_argument(self, argument: object) -> object:
        if not isinstance(argument, dict) or Mask not in argument:
            return to_json_value(argument)

        # A value has one colour for all types but Mask. A type that the dict omits gets 0.
        colors = {to_json_value(color) for key, color in argument.items() if key is not Mask}
        if not colors:
            colors = {0}
        covers_all_types = "others" in argument or colors == {0}
        if covers_all_types and len(colors) == 1:
            return join_fill(colors.pop(), argument[Mask])
        return argument  # which `check` refuses


def split_fill(value: object) -> tuple[object, int | None]:
    """Split the value of a fill into the image's colour and the label mask's fill, or None."""
    match value:
        case [first, *rest, "mask", int(label)] if abs(label) <= _LARGEST_NUMBER:
            color = (first, *rest) if rest else first
            return color, label
    return value, None


def join_fill(color: T, label: int | None) -> T | tuple[object, ...]:
    """Return the value of a fill with this colour and this label. It undoes `split_fill`."""
    if label is None:
        return color
    return (*_as_tuple(color), "mask", label)


def to_json_value(argument: object) -> object:
    """Return an argument with enums and dtypes as their names, and lists and arrays as tuples.

    Anything else is returned as it is, even if JSON cannot hold it.
    """
    if hasattr(argument, "tolist"):
        argument = argument.tolist()
    if isinstance(argument, list | tuple):
        return tuple(map(to_json_value, argument))
    if isinstance(argument, torch.dtype):
        return str(argument).removeprefix("torch.")
    if isinstance(argument, Enum):
        return argument.value
    return argument


def _as_tuple(value: object) -> tuple[object, ...]:
    if isinstance(value, list | tuple):
        return tuple(value)
    return (value,)


def _is_number(value: object) -> TypeGuard[float]:
    """Return whether this is a plain int or float of a sensible size. A bool does not count."""
    return (type(value) is int or type(value) is float) and abs(value) <= _LARGEST_NUMBER


def _are_numbers(values: tuple[object, ...]) -> TypeGuard[tuple[float, ...]]:
    return all(map(_is_number, values))


def _is_length_or_none(value: object) -> bool:
    return value is None or (type(value) is int and 0 <= value <= _LARGEST_NUMBER)
