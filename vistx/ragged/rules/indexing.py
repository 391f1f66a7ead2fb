"""The rules of `vistx.exact` for indexing: `x[key]`, `x[key] = value`, `flip` and `roll`.

A *rule* indexes all images at once, and gets them as a `Packed`. Images of (1, C, 2, 2) and
(1, C, 1, 3) have the `data` (7, 1, C, 1, 1): the *varying* sides, which differ, become rows, and
dimension `d` becomes `d + 1`. The other sides are *uniform*. A *composite* is plain torch code for
one image. If a `require` fails, `exact` runs the call in a slower way.

A slice of a uniform side, such as the channels, is a view of the packed data. A slice of a varying
side gathers rows, and so is a copy. Each image counts from its own end:

    >>> from vistx.ragged.packing.grids import IndexCache
    >>> x = Packed.pack([torch.tensor([1, 2]), torch.tensor([5, 6, 7])], IndexCache(image_count=2))
    >>> get_item(Tensor.__getitem__, x, slice(-2, None)).pieces()
    [tensor([1, 2]), tensor([6, 7])]

In `x[:, 0]`, the *key* is the tuple `(slice(None), 0)`, and its *items* are the slice and the 0.
"""

from collections.abc import Sequence
from types import EllipsisType

import torch
from torch import Tensor

from vistx.ragged.dispatch.operations import Operation, operations_named
from vistx.ragged.packing.numbers import Side, apply_per_image, is_same, is_varying, values_of
from vistx.ragged.packing.packed import Packed, shares_storage
from vistx.ragged.rules.layout import squeeze, unsqueeze
from vistx.ragged.rules.pointwise import elementwise
from vistx.ragged.rules.resampling import ResampledDim
from vistx.ragged.rules.table import (
    Ints,
    MayVary,
    NotBatched,
    composite,
    require,
    require_nonempty,
    require_uniform,
    resolve_dims,
    rule,
)
from vistx.ragged.trees import leaves

_BasicIndex = int | slice | EllipsisType | None
_Index = _BasicIndex | Tensor | list[int]
_Key = _Index | tuple[_Index, ...]

_ALL = slice(None)


# `is_view` describes plain torch. The run uses it to detect a write that a copy would miss.
@rule(Tensor.__getitem__, may_vary=MayVary.INPUT_AND_NUMBERS, is_view=True)
def get_item(func: Operation, x: Packed, key: _Key) -> Packed:
    """Index with ints, slices, `...` and None, or with slices and one list of positions."""
    items = list(key) if isinstance(key, tuple) else [key]

    # A list of positions is applied first, which leaves a full slice in its place.
    list_dim = _dim_of_position_list(items)
    if list_dim is not None:
        [dim] = require_uniform(x, list_dim)
        slices_before = [_ALL] * (dim + 1)
        x = x.with_data(x.data[(*slices_before, items[dim])])
        items[dim] = _ALL
    basic_items = _expand_ellipsis(_require_basic(items), len(x.shape))

    # An int first cuts its side to a length of 1, and that side is then dropped.
    dim_items = [item for item in basic_items if item is not None]
    slices = []
    dropped_dims = []
    for dim, (item, side) in enumerate(zip(dim_items, x.shape, strict=True)):
        if isinstance(item, slice):
            slices.append(item)
        else:
            slices.append(_slice_of_one(item, side))
            dropped_dims.append(dim)
    x = _slice(x, slices)
    if dropped_dims:
        x = squeeze(torch.squeeze, x, dropped_dims)

    # Each None then adds a side of 1, at its place among the dimensions that are left.
    remaining_items = [item for item in basic_items if not _is_int(item)]
    for dim, remaining_item in enumerate(remaining_items):
        if remaining_item is None:
            x = unsqueeze(torch.unsqueeze, x, dim)
    return x


def _dim_of_position_list(items: Sequence[_Index]) -> int | None:
    """Return where a key has its one list of positions, if all its other items are slices."""
    dims = [dim for dim, item in enumerate(items) if _is_position_list(item)]
    if len(dims) != 1:
        return None
    positions = items[dims[0]]
    if all(item is positions or isinstance(item, slice) for item in items):
        return dims[0]
    return None


def _is_position_list(item: object) -> bool:
    if isinstance(item, Tensor):
        return item.ndim == 1 and len(item) > 0 and item.dtype == torch.int64
    return isinstance(item, list) and set(map(type, item)) == {int}


def _is_int(item: object) -> bool:
    return isinstance(item, int) and not isinstance(item, bool)


def _require_basic(items: Sequence[_Index]) -> list[_BasicIndex]:
    """Return the items of a key, or decline the call if it holds a tensor, a list or a bool."""
    basic_items: list[_BasicIndex] = []
    for item in items:
        if isinstance(item, bool) or not isinstance(item, _BasicIndex):
            raise NotBatched("it indexes with a tensor or a list")
        basic_items.append(item)
    require(not any(map(torch.is_tensor, leaves(items))), otherwise="it slices by a tensor")
    return basic_items


def _expand_ellipsis(items: Sequence[_BasicIndex], ndim: int) -> list[int | slice | None]:
    """Return a key with a full slice for each dimension that `...`, or the key's end, skips."""
    require(sum(item is ... for item in items) <= 1, otherwise="it has several ellipses")
    indexed_count = sum(item is not None and item is not ... for item in items)
    require(indexed_count <= ndim, otherwise="it has too many indices")
    skipped = [_ALL] * (ndim - indexed_count)

    expanded: list[int | slice | None] = []
    for item in items:
        if isinstance(item, EllipsisType):
            expanded += skipped
            skipped = []
        else:
            expanded.append(item)
    return [*expanded, *skipped]  # without an ellipsis, the last dimensions are skipped


def _slice_of_one(position: Side, side: Side) -> slice:
    """Return the slice that holds just this position, which may count from the end."""
    start = _resolve_position(position, side)
    return slice(start, start + 1)


def _resolve_position(position: Side, side: Side) -> Side:
    """Return a position counted from the start, or decline the call if it is outside an image."""
    is_inside = apply_per_image(lambda at, length: -length <= at < length, position, side)
    require(all(values_of(is_inside)), otherwise="an index is too large")
    return position % side


def _slice(x: Packed, slices: Sequence[slice]) -> Packed:
    """Apply one slice to each dimension. Their bounds may differ between the images."""
    shape = []
    data_slices = [_ALL] * len(slices)  # what is the same for all images is sliced as a view
    starts = {}
    steps = {}
    for dim, (part, side) in enumerate(zip(slices, x.shape, strict=True)):
        has_one_positive_step = not is_varying(part.step) and (part.step is None or part.step > 0)
        require(has_one_positive_step, otherwise="its step is odd")
        bounds = (part.start, part.stop, part.step)
        length = apply_per_image(_length_of_slice, side, *bounds)
        shape.append(length)
        if is_same(length, side):
            continue
        if any(map(is_varying, (side, *bounds))):
            starts[dim] = apply_per_image(_start_of_slice, side, part.start)
            steps[dim] = part.step or 1
        else:
            data_slices[dim] = part
    require_nonempty(shape)

    x = x.with_data(x.data[(_ALL, *data_slices)])
    if not starts:
        return x
    return x.take(shape, starts, steps)


def _length_of_slice(side: int, start: int | None, stop: int | None, step: int | None) -> int:
    return len(range(side)[start:stop:step])


def _start_of_slice(side: int, start: int | None) -> int:
    return range(side)[start:].start


@rule(Tensor.__setitem__, may_vary=MayVary.ANYTHING)
def set_item(func: Operation, x: Packed, key: _Key, value: object) -> None:
    """Write to a part of `x` that is a view of the packed data, such as some channels."""
    part = get_item(Tensor.__getitem__, x, key)
    require(shares_storage(part.data, x.data), otherwise="it writes to a part of height or width")
    if isinstance(value, Packed | Tensor):
        require(len(value.shape) <= len(part.shape), otherwise="the value has more dimensions")
        elementwise(Tensor.copy_, part, value)
    else:
        require(isinstance(value, int | float), otherwise="the value is no tensor or number")
        elementwise(Tensor.fill_, part, value)


@composite(*operations_named("narrow"))
def narrow(func: Operation, x: Tensor, dim: int, start: Side, length: Side) -> Tensor:
    """Rewrite `narrow` as a slice."""
    start = _resolve_position(start, x.shape[dim])
    require_nonempty([length])
    fits = start + length <= x.shape[dim]
    require(all(values_of(fits)), otherwise="an image is too small for it")
    return _index_along(x, dim, slice(start, start + length))


@composite(*operations_named("select"))
def select(func: Operation, x: Tensor, dim: int, index: int) -> Tensor:
    """Rewrite `select` as an index."""
    return _index_along(x, dim, index)


def _index_along(x: Tensor, dim: int, index: int | slice) -> Tensor:
    [dim] = resolve_dims(dim, x.ndim)
    slices_before: list[int | slice] = [_ALL] * dim
    return x[(*slices_before, index)]


@rule(*operations_named("index_select"))
def index_select(func: Operation, x: Packed, dim: int, index: Tensor) -> Packed:
    """Select the same positions of a uniform side in every row."""
    [dim] = require_uniform(x, dim)
    require_nonempty([index.numel()])
    return x.with_data(func(x.data, dim + 1, index))


@rule(*operations_named("flip"))
def flip(func: Operation, x: Packed, *positional_dims: Ints, dims: Ints = ()) -> Packed:
    """Read each flipped dimension from its last position, with a step of -1."""
    given_dims = leaves(positional_dims, dims)
    require(given_dims, otherwise="it flips nothing")
    flipped_dims = resolve_dims(given_dims, len(x.shape))
    starts = {dim: x.shape[dim] - 1 for dim in flipped_dims}
    steps = dict.fromkeys(flipped_dims, -1)
    return x.take(x.shape, starts, steps)


@rule(*operations_named("roll"), may_vary=MayVary.INPUT_AND_NUMBERS)
def roll(func: Operation, x: Packed, shifts: Ints, dims: Ints | None = None) -> Packed:
    """Shift one dimension after another, wrapping round at each image's own edge."""
    require(dims is not None, otherwise="it rolls a flattened tensor")
    for dim, shift in zip(resolve_dims(dims, len(x.shape)), leaves(shifts), strict=True):
        resampled = ResampledDim(x, dim, new_side=x.shape[dim])
        # For a side of 3 and a shift of 1, the positions 0 1 2 pick the old positions 2 0 1.
        old_positions = resampled.positions - resampled.as_column(shift)
        x = resampled.pick(old_positions % resampled.old_lengths)
    return x
