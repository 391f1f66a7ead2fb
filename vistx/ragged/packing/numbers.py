"""Numbers that differ from image to image, such as the height in `x.shape`."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from numbers import Number
from typing import Any, NoReturn

import torch

from vistx.ragged.interruptions import CannotFollow


class PerImage:
    """One number for each image, not all equal. Arithmetic works; a single value is refused."""

    __slots__ = ("values",)

    def __init__(self, values: tuple[Any, ...]) -> None:
        self.values = values

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # isinstance(height, int) holds, but C code cannot read it as it would a subclass of int.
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
        # With this, torch's argument parser passes the call on, to the Run that is active.
        return NotImplemented


class BatchOfOne(int):
    """The 1 in `x.shape[0]`. A tensor that is made with this length belongs to one image."""


Side = int
"""Or a PerImage, which passes for one."""


class Size(tuple[Side, ...]):
    """A torch.Size with per-image numbers in it."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return torch.Size

    def __getitem__(self, index: Any) -> Any:
        item = tuple(self)[index]
        return as_size(item) if isinstance(index, slice) else item

    def numel(self) -> Any:
        return math.prod(self)


def as_size(sides: Sequence[Any]) -> Any:
    return Size(sides) if any(map(varies, sides)) else torch.Size(sides)


def gather(values: Iterable[object]) -> Any:
    """The images' common value, or else a PerImage."""
    values = tuple(values)
    return values[0] if values.count(values[0]) == len(values) else PerImage(values)


def each(function: Callable[..., object], *numbers: Any) -> Any:
    """`function` of each image's own numbers."""
    if not any(map(varies, numbers)):
        return function(*numbers)
    return gather(map(function, *(n.values if varies(n) else repeat(n) for n in numbers)))


def varies(number: object) -> bool:
    return type(number) is PerImage


def values_of(number: Any) -> tuple[Any, ...]:
    return number.values if varies(number) else (number,)


def same(first: object, second: object) -> bool:
    return values_of(first) == values_of(second)


def _method(function: Callable[..., object]) -> Callable[..., object]:
    def method(self: PerImage, *others: object) -> object:
        is_arithmetic = all(isinstance(other, Number) for other in others)
        return each(function, self, *others) if is_arithmetic else NotImplemented

    return method


OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
for _name in OPERATORS.split():
    _function = getattr(operator, f"__{_name}__")
    setattr(PerImage, f"__{_name}__", _method(_function))
    setattr(PerImage, f"__r{_name}__", _method(lambda a, b, f=_function: f(b, a)))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs"):
    setattr(PerImage, f"__{_name}__", _method(getattr(operator, _name)))
for _function in (round, math.ceil, math.floor):
    setattr(PerImage, f"__{_function.__name__}__", _method(_function))
