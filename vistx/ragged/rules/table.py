"""The table of rules, and the checks that many of them make."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from vistx.ragged.numbers import varies
from vistx.ragged.operations import Operation
from vistx.ragged.padded import Padded

Ints = int | Sequence[int]
Function = TypeVar("Function", bound=Operation)


class NotBatched(Exception):
    """The rule does not cover this call, which then runs image by image. The text says why."""


class Rule(NamedTuple):
    function: Operation
    """Takes the torch function and its arguments, with a Padded for each ragged tensor."""
    is_variadic: bool
    """Whether it copes with arguments after the first that differ between the images."""
    is_view: bool


RULES: dict[Operation, Rule] = {}


def rule(
    *funcs: Operation, is_variadic: bool = False, is_view: bool = False
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(funcs, Rule(function, is_variadic, is_view)))
        return function

    return register


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise NotBatched(otherwise)


def inner_dims(dims: int | Iterable[int] | None, ndim: int) -> list[int]:
    """These dimensions, counted from the front. The batch's must not be among them."""
    given = [dims] if isinstance(dims, int) else list(dims or [0])
    is_inner = all(type(dim) is int and 0 < abs(dim) < ndim for dim in given)
    require(is_inner, "it works along the batch dimension")
    return [dim % ndim for dim in given]


def even_dims(x: Padded, dims: int | Iterable[int] | None) -> list[int]:
    """As `inner_dims`, for an operation that must not see padding."""
    inner = inner_dims(dims, len(x.shape))
    require(not any(varies(x.shape[dim]) for dim in inner), "it works along height or width")
    return inner


def require_maps(x: Padded, spatial: int | None = None) -> None:
    """That `x` is (N, C, ...) with the same channels for all, and this many more dimensions."""
    fits = len(x.shape) >= 2 if spatial is None else len(x.shape) == spatial + 2
    require(fits and not varies(x.shape[1]), "its input is not laid out as (N, C, ...)")


def spread(value: Ints, count: int) -> list[int]:
    """One value for each spatial dimension."""
    values = [value] if isinstance(value, int) else list(value)
    return values * count if len(values) == 1 else values
