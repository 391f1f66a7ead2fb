"""Numbers that differ from image to image, such as the height in `x.shape`.

A model computes with its input's size, as in `F.interpolate(y, x.shape[2] * 2)`. When `vistx.exact`
runs images that are 4 and 6 pixels high, the model sees what looks like a batch of one. Its
`x.shape[2]` is a `PerImage`, and arithmetic on that is done for each image. A result on which all
images agree becomes a plain number again:

    >>> height = merge_values([4, 6])
    >>> height * 2
    8|12
    >>> height % 2
    0
    >>> height > 3
    True

`if height > 5` and `range(height)` have no single answer, so they raise `CannotFollow`, and `exact`
then runs the model on each image alone.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from numbers import Number
from typing import Any, NoReturn, SupportsIndex, TypeVar, cast, overload

import torch

from vistx.ragged.interruptions import CannotFollow

_Value = TypeVar("_Value")

Side = int
"""The length of any dimension. It may be a PerImage, which counts as an int, also for mypy."""

BINARY_OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"),
    *("and", "or", "xor", "lshift", "rshift"),
)
"""The operators that also have a reflected form, such as `__radd__`."""

_OTHER_OPERATORS = ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs")


class PerImage:
    """One number for each image, where the numbers are not all equal.

    It counts as the type of its numbers, in `isinstance` and in this package's annotations. Make
    one with `merge_values`. Its operators are added at the end of this module.
    """

    __slots__ = ("values",)

    def __init__(self, values: tuple[Any, ...]) -> None:
        self.values = values

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # This makes `isinstance(height, int)` true. A real subclass of int would not do, because
        # C code would read one value from it without asking.
        return type(self.values[0])

    def __bool__(self) -> bool:
        if all(self.values) != any(self.values):
            raise CannotFollow("it branches on a size or value that differs between the images")
        return all(self.values)

    def _refuse(self) -> NoReturn:
        raise CannotFollow("it needs a plain number where the images' numbers differ")

    __index__ = __int__ = __float__ = __hash__ = _refuse

    def __repr__(self) -> str:
        return "|".join(map(str, self.values))

    @classmethod
    def __torch_function__(cls, *_: object, **__: object) -> object:
        # Because this method exists, torch's argument parser accepts a PerImage, and passes the
        # call on. The run's TorchFunctionMode gets it first, so this body runs only outside a run.
        return NotImplemented


class BatchOfOne(int):
    """The 1 that a model gets from `x.shape[0]`.

    Its type marks a tensor that is made with this length, as by `torch.zeros(x.shape[0], 4)`, as
    belonging to one image. `torch.zeros(1, 4)` is shared by all images.
    """


class PerImageSize(tuple[Side, ...]):
    """A tuple that behaves like a torch.Size, which cannot itself contain a PerImage."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return torch.Size

    @overload
    def __getitem__(self, index: SupportsIndex) -> Side: ...
    @overload
    def __getitem__(self, index: slice) -> "Shape": ...
    def __getitem__(self, index: SupportsIndex | slice) -> "Side | Shape":
        if isinstance(index, slice):
            return as_size(tuple(self)[index])
        return tuple(self)[index]

    def numel(self) -> Side:
        return math.prod(self)


Shape = torch.Size | PerImageSize
"""What a model gets from `x.shape`."""


def as_size(sides: Sequence[Side]) -> Shape:
    """Return the sides as a torch.Size, or as a PerImageSize if any of them varies."""
    if any(map(is_varying, sides)):
        return PerImageSize(sides)
    return torch.Size(sides)


def merge_values(values: Iterable[_Value]) -> _Value:
    """Return the value that all images have, or a PerImage if their values differ."""
    values = tuple(values)
    if values.count(values[0]) == len(values):
        return values[0]
    return cast("_Value", PerImage(values))


def apply_per_image(function: Callable[..., _Value], *numbers: object) -> _Value:
    """Call `function` with each image's own numbers, and merge the results."""
    if not any(map(is_varying, numbers)):
        return function(*numbers)
    columns = [number.values if type(number) is PerImage else repeat(number) for number in numbers]
    return merge_values(map(function, *columns))


def is_varying(number: object) -> bool:
    """Return whether a number differs between the images."""
    return type(number) is PerImage


def values_of(number: _Value | PerImage) -> tuple[_Value, ...]:
    """Return each image's value of a PerImage, or a plain number in a tuple of one."""
    if isinstance(number, PerImage):  # true despite `__class__`, and it narrows the type
        return number.values
    return (number,)


def is_same(first: object, second: object) -> bool:
    """Return whether two numbers are equal in every image, where `==` may give a PerImage."""
    return values_of(first) == values_of(second)


def _as_method(function: Callable[..., object]) -> Callable[..., object]:
    """Return a method of PerImage that applies an operator to each image's number."""

    def method(self: PerImage, *others: object) -> object:
        for other in others:
            if not isinstance(other, Number):
                return NotImplemented  # Python then asks the other operand, such as a tensor
        return apply_per_image(function, self, *others)

    return method


def _reflect(function: Callable[[object, object], object]) -> Callable[[object, object], object]:
    return lambda right, left: function(left, right)


def _add_operators() -> None:
    for name in BINARY_OPERATORS:
        function = getattr(operator, f"__{name}__")
        setattr(PerImage, f"__{name}__", _as_method(function))
        setattr(PerImage, f"__r{name}__", _as_method(_reflect(function)))
    for name in _OTHER_OPERATORS:
        setattr(PerImage, f"__{name}__", _as_method(getattr(operator, name)))
    for function in (round, math.ceil, math.floor):
        setattr(PerImage, f"__{function.__name__}__", _as_method(function))


_add_operators()
