"""The registry of the rules of `vistx.exact`, and the checks that many rules make.

`exact` runs a model once for images of different sizes. A *rule* runs the torch operation `func`
for them all, or declines the call with `require`. A *composite* is tried next. It rewrites the
operation in simpler ones, as ordinary torch code for one image. Then come `torch.vmap` and a loop.

A rule gets the images as a `Packed`. Its `data` has a row for each position along the *varying*
sides, whose lengths differ between the images. These sides stay as 1 within a row, so that
dimension `d` is always `d + 1` of `data`. The other sides are *uniform*. For two images:

    each image's own tensor             data
    (1, C, 2, 2) and (1, C, 1, 3)       (7, 1, C, 1, 1)
    (1, C, 2, 2) and (1, C, 2, 2)       (2, 1, C, 2, 2)
"""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from torch import Tensor

from vistx._compat import reshaped
from vistx.ragged.dispatch.operations import Operation
from vistx.ragged.packing.grids import IndexCache
from vistx.ragged.packing.numbers import Side, is_varying, values_of
from vistx.ragged.packing.packed import Packed

Ints = int | Sequence[int]
"""One number, or a number for each of several dimensions, as in `stride=2` or `stride=(2, 1)`."""

Dims = int | Iterable[int] | None
"""The `dim` argument of a reduction, where None means all dimensions."""

_Function = TypeVar("_Function", bound=Operation)
_Setting = TypeVar("_Setting")


class NotBatched(Exception):
    """A rule does not cover this call, so the next way of running it is tried.

    The message is a reason such as "it crops", where "it" is the operation. It is shown to the user
    if the call ends up running image by image.

    Attributes:
        is_harmless: Whether an earlier loop has left each image's tensor stored separately. Running
            image by image then loses nothing, and is not reported as a fallback.
    """

    def __init__(self, *reason: str, is_harmless: bool = False) -> None:
        super().__init__(*reason)
        self.is_harmless = is_harmless


class MayVary(Enum):
    """Which arguments of a rule may differ between the images.

    Attributes:
        INPUT: Only the first argument, a tensor. The rule gets a Packed for it.
        INPUT_AND_NUMBERS: The first argument, and any number, such as a size. The rule gets a
            Packed for the first argument even if all images share that tensor.
        ANYTHING: Any argument. The rule gets a Packed for each tensor that differs, of which there
            is at least one, and a plain tensor for each that is shared.
    """

    INPUT = auto()
    INPUT_AND_NUMBERS = auto()
    ANYTHING = auto()


class RaggedRule(NamedTuple):
    """One entry of `RULES`.

    Attributes:
        function: The rule. It takes the torch operation and then that operation's arguments, with a
            Packed for each tensor that differs between the images.
        may_vary: Which arguments may differ between the images.
        is_view: Whether plain torch may return a view, even where the rule returns a copy. The run
            then detects a write that the copy would miss.
    """

    function: Operation
    may_vary: MayVary
    is_view: bool


RULES: dict[Operation, RaggedRule] = {}
"""The rule for each torch operation that has one."""

COMPOSITES: dict[Operation, Operation] = {}
"""For some torch operations, a function that rewrites the operation in simpler ones."""


def rule(
    *funcs: Operation, may_vary: MayVary = MayVary.INPUT, is_view: bool = False
) -> Callable[[_Function], _Function]:
    """Register the decorated function as the rule for these operations. See RaggedRule."""

    def register(function: _Function) -> _Function:
        for func in funcs:
            RULES[func] = RaggedRule(function, may_vary, is_view)
        return function

    return register


def composite(*funcs: Operation) -> Callable[[_Function], _Function]:
    """Register the decorated function as the composite for these operations."""

    def register(function: _Function) -> _Function:
        for func in funcs:
            COMPOSITES[func] = function
        return function

    return register


def require(condition: object, *, otherwise: str) -> None:
    """Decline the call if the condition is false: raise NotBatched with the reason `otherwise`."""
    if not condition:
        raise NotBatched(otherwise)


def require_nonempty(sides: Iterable[Side]) -> None:
    """Decline the call unless each side is at least 1 in every image."""
    for side in sides:
        if min(values_of(side)) <= 0:
            raise NotBatched("an image is too small for it")


def require_maps(x: Packed, spatial_count: int | None = None) -> None:
    """Decline the call unless `x` is (N, C, ...) feature maps, with the same C in every image.

    With `spatial_count`, exactly that many dimensions must follow C.
    """
    ndim = len(x.shape)
    has_right_ndim = ndim >= 2 if spatial_count is None else ndim == spatial_count + 2
    if not has_right_ndim or is_varying(x.shape[1]):
        raise NotBatched("its input is not laid out as (N, C, ...)")


def resolve_dims(dims: Dims, ndim: int) -> list[int]:
    """Return the dimensions counted from the front. None or an empty list gives all of them."""
    given = [dims] if isinstance(dims, int) else list(dims or range(ndim))
    is_valid = all(type(dim) is int and -ndim <= dim < ndim for dim in given)
    require(given and is_valid, otherwise="it names a dimension that its input lacks")
    return [dim % ndim for dim in given]


def require_uniform(x: Packed, dims: Dims) -> list[int]:
    """Return the dimensions counted from the front, and decline the call if any of them varies."""
    resolved = resolve_dims(dims, len(x.shape))
    is_uniform = set(resolved).isdisjoint(x.varying)
    require(is_uniform, otherwise="it works along a side that differs between images")
    return resolved


def has_one_size(x: Packed) -> bool:
    """Return whether (N, C, ...) maps have one size in all images. Only N may vary.

    N is an image's own first side. It varies if the model has cut each image into windows, say.
    """
    return x.varying in ((), (0,))


def apply_to_batch(x: Packed, function: Callable[[Tensor], Tensor]) -> Packed:
    """Call a function of ordinary (N, C, ...) maps on all images at once.

    If the maps have one size, it gets them as (images * N, C, H, W). Otherwise it gets
    (pixels * N, C, 1, 1), which is right only for a function that treats each pixel by itself.
    """
    result = function(x.data.flatten(0, 1))
    return x.with_data(reshaped(result, (*x.data.shape[:2], *result.shape[1:])))


def index_cache_of(operands: Iterable[object]) -> IndexCache:
    """Return the batch's cache of index tensors, from the first operand that is a Packed."""
    return next(operand.indices for operand in operands if isinstance(operand, Packed))


def as_packed(x: Packed | Tensor, indices: IndexCache) -> Packed:
    """Return a Packed as it is, and a plain tensor as a Packed that all images share."""
    if isinstance(x, Packed):
        return x
    return Packed.from_shared(x, indices)


def expand_setting(setting: _Setting | Sequence[_Setting], count: int) -> tuple[_Setting, ...]:
    """Return one value for each of `count` dimensions: for 2, both 3 and [3] give (3, 3)."""
    values = tuple(setting) if isinstance(setting, Sequence) else (setting,)
    if len(values) == 1:
        return values * count
    return values


def spatial_count_of(func: Operation) -> int:
    """Return the number of spatial dimensions in an operation's name: 2 for `max_pool2d`."""
    return int(func.__name__[-2])
