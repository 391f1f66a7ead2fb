"""The rules of `vistx.exact` for operations along whole dimensions: sums, extremes and softmax.

A *rule* runs `func` once for all images, which it gets as a `Packed`. Images of (1, C, 2, 2) and
(1, C, 1, 3) have the `data` (7, 1, C, 1, 1): the *varying* sides, which differ, become rows, and
dimension `d` becomes `d + 1`. The other sides are *uniform*. If the rule declines a call, the
*composite* is tried, which is plain torch code for one image, and then a slower way.

Along uniform sides, each operation is one call on the packed data. Along a varying side, a sum adds
up rows with `index_add_`: for images of 4 and 3 pixels, the index is 0 0 0 0 1 1 1. The other
operations run on *blocks*, which are ordinary padded batches of images of similar size.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation, operations_named
from vistx.ragged.packing.blocks import BlockInput, run_in_blocks
from vistx.ragged.packing.grids import IntArray, StridedRows, ceil_divide
from vistx.ragged.packing.numbers import values_of
from vistx.ragged.packing.packed import Packed
from vistx.ragged.rules.layout import squeeze
from vistx.ragged.rules.pointwise import elementwise
from vistx.ragged.rules.table import Dims, Ints, NotBatched, composite, require, resolve_dims, rule
from vistx.ragged.trees import map_leaves

_Result = TypeVar("_Result")

# The value with which each operation's input can be padded, at no change to its result. `glu` has
# none, since it pairs the two halves of a side.
_NEUTRAL_FILLS = {
    **dict.fromkeys(["amax", "max", "argmax", "logsumexp", "softmax", "log_softmax"], -math.inf),
    **dict.fromkeys(["amin", "min", "argmin", "softmin"], math.inf),
    "any": 0,
    "all": 1,
    "cumsum": 0,
}

# These return positions, which torch counts along a single dimension.
_RETURN_POSITIONS = ("max", "min", "argmax", "argmin")

# `index_add_` adds values one by one, and each adds to the rounding error. So a sum over a whole
# image is taken in chunks of this many rows, and the chunks' sums are then added.
_SUM_CHUNK_ROWS = 1024


def _apply_along(
    x: Packed,
    dims: Sequence[int],
    function: Callable[[Tensor], object],
    fill: float | None,
    *,
    reduces: bool,
) -> Any:
    """Call a function that works along whole dimensions, on the data or on padded blocks.

    Args:
        x: The input.
        dims: The dimensions that the function works along, counted in an image's own shape.
        function: Takes a tensor with one more dimension in front, and keeps all dimensions.
        fill: A value to pad with that does not change the result, or None if there is none.
        reduces: Whether the function reduces these dimensions to a length of 1.

    Returns:
        What `function` returns, such as a tensor or a tuple, with a Packed for each tensor.
    """
    if set(dims).isdisjoint(x.varying):
        return map_leaves(x.with_data, function(x.data))
    if fill is None:
        raise NotBatched("it works along a side that differs between images")
    require(x.data.is_floating_point() or math.isfinite(fill), otherwise="it works on integers")
    shape = _reduced_shape(x, dims) if reduces else x.shape
    return run_in_blocks(function, [BlockInput(x, fill)], shape)


def _reduced_shape(x: Packed, dims: Sequence[int]) -> list[int]:
    shape = list(x.shape)
    for dim in dims:
        shape[dim] = 1
    return shape


def _apply_keepdim(result: _Result, dims: Sequence[int], keepdim: bool) -> _Result:
    """Drop the reduced dimensions from each Packed of a result, unless `keepdim` is set."""
    if keepdim:
        return result
    return map_leaves(lambda leaf: squeeze(torch.squeeze, leaf, dims), result)


def _data_dims(dims: Sequence[int]) -> list[int]:
    """Return where an image's dimensions are in the packed data, or in a block."""
    return [dim + 1 for dim in dims]


@rule(*operations_named("softmax log_softmax softmin cumsum glu"))
def along_one_dim(func: Operation, x: Packed, dim: int | None = None, **kwargs: object) -> Packed:
    """Run an operation that needs one whole dimension, and keeps it."""
    require(dim is not None, otherwise="it is given no dimension")
    [dim] = resolve_dims(dim, len(x.shape))
    fill = _NEUTRAL_FILLS.get(func.__name__)
    return _apply_along(x, [dim], lambda data: func(data, dim + 1, **kwargs), fill, reduces=False)


@rule(*operations_named("amax amin logsumexp any all max min argmax argmin"))
def extreme(
    func: Operation, x: Packed, dim: Ints | Tensor | None = None, keepdim: bool = False
) -> Packed | tuple[Packed, Packed]:
    """Reduce to a maximum, a minimum or the like. `max` and `min` may add the positions."""
    if isinstance(dim, Tensor):
        raise NotBatched("it compares with another tensor")
    name = func.__name__
    dims = resolve_dims(dim, len(x.shape))
    dim_argument: Ints = _data_dims(dims)
    if name in ("max", "min") and dim is None:
        func = torch.amax if name == "max" else torch.amin
    elif name in _RETURN_POSITIONS:
        require(len(dims) == 1, otherwise="it counts positions through several dimensions")
        dim_argument = dims[0] + 1

    def reduce(data: Tensor) -> object:
        return func(data, dim_argument, keepdim=True)

    result = _apply_along(x, dims, reduce, _NEUTRAL_FILLS[name], reduces=True)
    return _apply_keepdim(result, dims, keepdim)


@composite(*operations_named("max min"))
def extreme_of_two(func: Operation, x: Tensor, other: Tensor) -> Tensor:
    """Rewrite `max(x, other)` as `maximum(x, other)`, and `min` likewise."""
    # `max(x, dim)` also gets here if `extreme` has declined it, as it does for integers. The user
    # is shown the last reason, so this one repeats it.
    require(isinstance(other, Tensor), otherwise="it works on integers")
    if func.__name__ == "max":
        return torch.maximum(x, other)
    return torch.minimum(x, other)


@rule(torch.linalg.vector_norm)
def vector_norm(
    func: Operation,
    x: Packed,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    **kwargs: object,
) -> Packed:
    """Reduce to a norm. Zeros do not change it, unless its order is negative."""
    dims = resolve_dims(dim, len(x.shape))
    fill = 0 if ord >= 0 else None

    def reduce(data: Tensor) -> Tensor:
        return func(data, ord, _data_dims(dims), keepdim=True, **kwargs)

    result = _apply_along(x, dims, reduce, fill, reduces=True)
    return _apply_keepdim(result, dims, keepdim)


@composite(*operations_named("norm"))
def norm(
    func: Operation,
    x: Tensor,
    p: float | str | None = "fro",
    dim: Ints | None = None,
    keepdim: bool = False,
    **kwargs: object,
) -> Tensor:
    """Rewrite `norm` as `vector_norm`."""
    require(p != "nuc", otherwise="it takes the norm of a matrix")
    order = 2 if p in ("fro", None) else p
    return torch.linalg.vector_norm(x, order, dim, keepdim, dtype=kwargs.get("dtype"))


@composite(torch.linalg.norm)
def linalg_norm(
    func: Operation,
    x: Tensor,
    ord: float | str | None = None,
    dim: Ints | None = None,
    keepdim: bool = False,
) -> Tensor:
    """Rewrite `linalg.norm` as `vector_norm`, unless it is given an order for a matrix."""
    require(
        ord is None or len(resolve_dims(dim, x.ndim)) == 1,
        otherwise="it takes the norm of a matrix",
    )
    return norm(func, x, ord, dim, keepdim)


@composite(F.normalize)
def normalize(func: Operation, x: Tensor, *, p: float, dim: Ints, eps: float, out: None) -> Tensor:
    """Divide by the norm."""
    return x / x.norm(p, dim, keepdim=True).clamp_min(eps)


@rule(*operations_named("sum"))
def reduce_sum(
    func: Operation,
    x: Packed,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Packed:
    """Sum each image along these dimensions."""
    dims = resolve_dims(dim, len(x.shape))
    if set(dims).isdisjoint(x.varying):
        data = func(x.data, _data_dims(dims), keepdim=True, dtype=dtype)
        return _apply_keepdim(x.with_data(data), dims, keepdim)

    # Torch widens integers and autocast may change floats, so sum zero rows to learn the dtype.
    result_dtype = func(x.data[:0], 1, dtype=dtype).dtype
    sums = _sum_varying(x, dims, result_dtype)
    return _apply_keepdim(sums.with_data(sums.data.to(result_dtype)), dims, keepdim)


@rule(*operations_named("mean"))
def reduce_mean(
    func: Operation,
    x: Packed,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Packed:
    """Average each image along these dimensions."""
    dims = resolve_dims(dim, len(x.shape))
    if set(dims).isdisjoint(x.varying):
        data = func(x.data, _data_dims(dims), keepdim=True, dtype=dtype)
        return _apply_keepdim(x.with_data(data), dims, keepdim)

    dtype = dtype or x.data.dtype
    require(dtype.is_floating_point, otherwise="it works on integers")
    sums = _sum_varying(x, dims, dtype)
    # Each image is divided by its own count. The divisors are cached, since many layers need the
    # same ones, and each copy to a GPU has a cost.
    count = math.prod(x.shape[d] for d in dims)
    [counts] = x.grid().as_array(count)  # (images,)
    key = (counts.tobytes(), len(x.shape), sums.data.dtype, sums.data.device)
    divisors = x.indices.cached(key, lambda: sums.new_operand(counts))
    means = elementwise(torch.div, sums, divisors)
    return _apply_keepdim(means.with_data(means.data.to(dtype)), dims, keepdim)


def _sum_varying(x: Packed, dims: Sequence[int], dtype: torch.dtype) -> Packed:
    """Sum along dimensions of which some vary, and keep them. Floats get at least float32."""
    if dtype.is_floating_point:
        dtype = torch.promote_types(dtype, torch.float32)
    data = x.data.to(dtype)
    # The uniform dimensions are within a row, and are summed first, which leaves less to add up.
    dims_in_row = [dim for dim in dims if dim not in x.varying]
    if dims_in_row:
        data = data.sum(_data_dims(dims_in_row), keepdim=True)
    x = x.with_data(data)

    # A grid gives the order of a table's rows: `source` before the sum, and `target` after it.
    source = x.grid()
    target = source.with_shape(_reduced_shape(x, dims))
    table = x.to_table(source)
    # The target row of each source row, such as 0 0 0 0 1 1 1.
    target_rows = target.rows_for(source)

    sums_whole_images = target.total_rows == source.image_count
    if sums_whole_images and source.row_counts.max() > _SUM_CHUNK_ROWS:
        chunk_counts, chunk_lengths = _cut_into_chunks(source.row_counts)
        chunk_of_row = x.index_of(_repeat_each(chunk_lengths))
        table = _add_rows(table, chunk_of_row, len(chunk_lengths))
        target_rows = _repeat_each(chunk_counts)
    sums = _add_rows(table, x.index_of(target_rows), target.total_rows)
    return Packed.from_table(sums, target, x.indices)


def _cut_into_chunks(row_counts: IntArray) -> tuple[IntArray, IntArray]:
    """Return the number of chunks of each image, and the length of every chunk.

    Images of 2,500 and 100 rows have [3, 1] chunks, with the lengths [1024, 1024, 452, 100].
    """
    chunk_counts = ceil_divide(row_counts, _SUM_CHUNK_ROWS)
    chunk_lengths = np.full(chunk_counts.sum(), _SUM_CHUNK_ROWS)
    last_chunks = chunk_counts.cumsum() - 1
    chunk_lengths[last_chunks] -= chunk_counts * _SUM_CHUNK_ROWS - row_counts
    return chunk_counts, chunk_lengths


def _repeat_each(counts: IntArray) -> StridedRows:
    """Return the rows 0, 1, 2, ..., each repeated by its count: [2, 3] gives 0 0 1 1 1."""
    # Each entry is one axis with a stride of 0. In this form, the index is cached on the device.
    starts = np.arange(len(counts))
    return StridedRows(lengths=counts[None], starts=starts, strides=np.zeros_like(counts)[None])


def _add_rows(table: Tensor, index: Tensor, row_count: int) -> Tensor:
    """Return a table of `row_count` rows, to which each given row is added at its index."""
    return table.new_zeros(row_count, *table.shape[1:]).index_add_(0, index, table)


@composite(*operations_named("var std var_mean std_mean"))
def variance(
    func: Operation,
    x: Tensor,
    dim: Ints | bool | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Spell out the variance or the standard deviation, in at least single precision."""
    if isinstance(dim, bool):  # the form `x.var(unbiased)`
        unbiased = dim
        dim = None
    if correction is None:
        correction = int(unbiased)
    dims = resolve_dims(dim, x.ndim)
    degrees_of_freedom = math.prod(x.shape[d] for d in dims) - correction
    has_enough_values = min(values_of(degrees_of_freedom)) > 0
    require(has_enough_values, otherwise="it has too few values")
    require(x.is_floating_point(), otherwise="its values are not floats")

    precise = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = precise.mean(dims, keepdim=True)
    if func.__name__.startswith("std"):
        # A norm has a gradient of zero at zero, where that of a square root is infinite.
        length = torch.linalg.vector_norm(precise - mean, 2, dims, keepdim)
        result = length / degrees_of_freedom**0.5
    else:
        result = (precise - mean).square().sum(dims, keepdim) / degrees_of_freedom
    if func.__name__.endswith("_mean"):
        return result.to(x.dtype), mean.reshape(result.shape).to(x.dtype)
    return result.to(x.dtype)
