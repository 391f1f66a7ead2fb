"""The tables of rules, and the checks that many of them make."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import NamedTuple, TypeVar

from torch import Tensor

from vistx._compat import reshaped
from vistx.ragged.dispatch.operations import Operation
from vistx.ragged.packing.numbers import Side, values_of, varies
from vistx.ragged.packing.packed import Packed

Ints = int | Sequence[int]
Function = TypeVar("Function", bound=Operation)


class NotBatched(Exception):
    """The rule does not cover this call, which then runs image by image. The text says why."""

    def __init__(self, *reason: str, is_harmless: bool = False) -> None:
        super().__init__(*reason)
        self.is_harmless = is_harmless  # the images' tensors lie apart already, so nothing is lost


class Takes(Enum):
    """Which arguments may differ between the images."""

    FIRST = "the first, a tensor"
    NUMBERS = "the first, which is always given as a Packed, and any number"
    ANY = "any"


class RaggedRule(NamedTuple):
    function: Operation
    """Takes the torch function and its arguments, with a Packed for each ragged tensor."""
    takes: Takes
    is_view: bool  # whether torch may give a view, even where the rule gives a copy


RULES: dict[Operation, RaggedRule] = {}
COMPOSITES: dict[Operation, Operation] = {}
"""Functions written in simpler ones, as a model would be. One serves where no rule does."""


def rule(
    *funcs: Operation, takes: Takes = Takes.FIRST, is_view: bool = False
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(funcs, RaggedRule(function, takes, is_view)))
        return function

    return register


def composite(*funcs: Operation) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        COMPOSITES.update(dict.fromkeys(funcs, function))
        return function

    return register


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise NotBatched(otherwise)


def require_filled(sides: Iterable[Side]) -> None:
    require(all(min(values_of(side)) > 0 for side in sides), "an image is too small for it")


def dims_of(dims: int | Iterable[int] | None, ndim: int) -> list[int]:
    """Counted from the front. None is all of them."""
    given = [dims] if isinstance(dims, int) else list(dims or range(ndim))
    is_valid = all(type(dim) is int and -ndim <= dim < ndim for dim in given)
    require(given and is_valid, "it names a dimension that its input lacks")
    return [dim % ndim for dim in given]


def even_dims(x: Packed, dims: int | Iterable[int] | None) -> list[int]:
    """As `dims_of`, for an operation that needs them equally long in all images."""
    found = dims_of(dims, len(x.shape))
    require(set(found).isdisjoint(x.varying), "it works along a side that differs between images")
    return found


def require_maps(x: Packed, spatial: int | None = None) -> None:
    """That `x` is (N, C, ...) with the same channels for all, and this many more dimensions."""
    fits = len(x.shape) >= 2 if spatial is None else len(x.shape) == spatial + 2
    require(fits and not varies(x.shape[1]), "its input is not laid out as (N, C, ...)")


def has_one_size(x: Packed) -> bool:
    """Whether all its maps are alike, however many each image has."""
    return x.varying in ((), (0,))


def as_batch(x: Packed, function: Callable[[Tensor], Tensor]) -> Packed:
    """`function` of an (N, C, ...) batch in which every row counts as an image."""
    result = function(x.data.flatten(0, 1))
    return x.like(reshaped(result, (*x.data.shape[:2], *result.shape[1:])))


def spread(value: Ints, count: int) -> tuple[int, ...]:
    """One value for each spatial dimension."""
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    return values * count if len(values) == 1 else values
