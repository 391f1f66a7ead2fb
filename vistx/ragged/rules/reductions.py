"""Operations along whole dimensions: sums, extremes, norms and softmax."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation, spellings
from vistx.ragged.packing.blocks import in_blocks
from vistx.ragged.packing.grids import Array, Walk
from vistx.ragged.packing.numbers import Side, values_of
from vistx.ragged.packing.packed import Packed
from vistx.ragged.rules.layout import squeeze
from vistx.ragged.rules.pointwise import elementwise
from vistx.ragged.rules.table import composite, dims_of, require, rule
from vistx.ragged.trees import map_leaves

Dims = int | Iterable[int] | None

# What each can be padded with, at no change to its result.
_NEUTRAL = {
    **dict.fromkeys(["amax", "max", "argmax", "logsumexp", "softmax", "log_softmax"], -math.inf),
    **dict.fromkeys(["amin", "min", "argmin", "softmin"], math.inf),
    **{"any": 0, "all": 1, "cumsum": 0},
}
_RUN = 1024  # the most values that are added one by one, since each adds to the rounding error


def _along(
    x: Packed, dims: Sequence[int], call: Callable[[Tensor], Any], fill: Any, length: Side | None
) -> Any:
    """`call` of the data, which makes these dimensions `length` long, or for None leaves them."""
    if set(dims).isdisjoint(x.varying):
        return map_leaves(x.like, call(x.data))
    require(fill is not None, "it works along a side that differs between images")
    require(x.data.is_floating_point() or fill in (0, 1), "it works on integers")
    shape = [length or side if dim in dims else side for dim, side in enumerate(x.shape)]
    return in_blocks(call, [(x, fill)], shape)


def _reduced(result: Any, dims: Sequence[int], keepdim: bool) -> Any:
    return result if keepdim else map_leaves(lambda x: squeeze(torch.squeeze, x, dims), result)


def _inner(dims: Sequence[int]) -> list[int]:
    return [dim + 1 for dim in dims]


@rule(*spellings("softmax log_softmax softmin cumsum glu"))
def scan(func: Operation, x: Packed, dim: int | None = None, **kwargs: object) -> Packed:
    require(dim is not None, "it is given no dimension")
    [dim] = dims_of(dim, len(x.shape))
    fill = _NEUTRAL.get(func.__name__)
    return _along(x, [dim], lambda data: func(data, dim + 1, **kwargs), fill, None)


@rule(*spellings("amax amin logsumexp any all max min argmax argmin"))
def extreme(func: Operation, x: Packed, dim: Any = None, keepdim: bool = False) -> object:
    require(not isinstance(dim, Tensor), "it compares with another tensor")
    name, dims = func.__name__, dims_of(dim, len(x.shape))
    inner: Any = _inner(dims)
    if name in ("max", "min") and dim is None:
        func = getattr(torch, f"a{name}")
    elif name.endswith(("max", "min")) and name not in ("amax", "amin"):
        require(len(dims) == 1, "it counts positions through several dimensions")
        [inner] = inner
    result = _along(x, dims, lambda data: func(data, inner, True), _NEUTRAL[name], 1)
    return _reduced(result, dims, keepdim)


@composite(*spellings("max min"))
def extreme_of_two(func: Operation, x: Tensor, other: Tensor) -> Tensor:
    require(isinstance(other, Tensor), "it works on integers")
    return getattr(torch, f"{func.__name__}imum")(x, other)


@rule(torch.linalg.vector_norm)
def vector_norm(
    func: Operation, x: Packed, ord: float = 2, dim: Dims = None, keepdim: bool = False, **kw: Any
) -> Packed:
    dims = dims_of(dim, len(x.shape))
    fill = 0 if ord >= 0 else None
    result = _along(x, dims, lambda data: func(data, ord, _inner(dims), True, **kw), fill, 1)
    return _reduced(result, dims, keepdim)


@composite(*spellings("norm"))
def norm(
    func: Operation, x: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, **kw: Any
) -> Tensor:
    require(p != "nuc", "it takes the norm of a matrix")
    order = 2 if p in ("fro", None) else p
    return torch.linalg.vector_norm(x, order, dim, keepdim, dtype=kw.get("dtype"))


@composite(torch.linalg.norm)
def linalg_norm(
    func: Operation, x: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False
) -> Tensor:
    require(ord is None or len(dims_of(dim, x.ndim)) == 1, "it takes the norm of a matrix")
    return norm(func, x, ord, dim, keepdim)


@composite(F.normalize)
def normalize(func: Operation, x: Tensor, *, p: float, dim: Any, eps: float, out: None) -> Tensor:
    return x / x.norm(p, dim, keepdim=True).clamp_min(eps)


@rule(*spellings("sum"))
def total(
    func: Operation, x: Packed, dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Packed:
    dims = dims_of(dim, len(x.shape))
    if set(dims).isdisjoint(x.varying):
        return _reduced(x.like(func(x.data, _inner(dims), True, dtype=dtype)), dims, keepdim)
    dtype = func(x.data[:0], 1, dtype=dtype).dtype  # integers grow, and autocast has a say
    sums = _sums(x, dims, dtype)
    return _reduced(sums.like(sums.data.to(dtype)), dims, keepdim)


@rule(*spellings("mean"))
def mean(
    func: Operation, x: Packed, dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Packed:
    dims = dims_of(dim, len(x.shape))
    if set(dims).isdisjoint(x.varying):
        return _reduced(x.like(func(x.data, _inner(dims), True, dtype=dtype)), dims, keepdim)
    dtype = dtype or x.data.dtype
    require(dtype.is_floating_point, "it works on integers")
    sums = _sums(x, dims, dtype)
    counts = x.grid().by_image(math.prod(x.shape[dim] for dim in dims))[0]
    key = counts.tobytes(), len(x.shape), sums.data.dtype, sums.data.device
    means = elementwise(torch.div, sums, x.indices.kept(key, lambda: sums.beside(counts)))
    return _reduced(means.like(means.data.to(dtype)), dims, keepdim)


def _sums(x: Packed, dims: Sequence[int], dtype: torch.dtype) -> Packed:
    """With the dimensions kept, and in at least single precision."""
    data = x.data.to(
        torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype
    )
    if even := [dim for dim in dims if dim not in x.varying]:
        data = data.sum(_inner(even), keepdim=True)
    x = x.like(data)
    source = x.grid()
    target = source.resized([1 if dim in dims else side for dim, side in enumerate(x.shape)])
    table, walk = x.table(source), target.walk(source)
    if target.total == source.count and source.counts.max() > _RUN:
        runs = -(-source.counts // _RUN)
        lengths = np.full(runs.sum(), _RUN)
        lengths[runs.cumsum() - 1] -= runs * _RUN - source.counts
        table = _add_rows(table, x.index(_repeats(lengths)), len(lengths))
        walk = _repeats(runs)
    return Packed.of(_add_rows(table, x.index(walk), target.total), target, x.indices)


def _repeats(lengths: Array) -> Walk:
    """0, 1, 2, ..., each so many times."""
    return Walk(lengths[None], np.arange(len(lengths)), np.zeros_like(lengths)[None])


def _add_rows(table: Tensor, index: Tensor, count: int) -> Tensor:
    return table.new_zeros(count, *table.shape[1:]).index_add_(0, index, table)


@composite(*spellings("var std var_mean std_mean"))
def spread(
    func: Operation,
    x: Tensor,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    dims = dims_of(dim, x.ndim)
    lost = int(unbiased) if correction is None else correction
    freedom = math.prod(x.shape[d] for d in dims) - lost
    require(min(values_of(freedom)) > 0 and x.is_floating_point(), "it has too few values")
    precise = x.to(torch.promote_types(x.dtype, torch.float32))
    centre = precise.mean(dims, keepdim=True)
    if func.__name__.startswith("std"):  # as a norm, whose slope at zero is zero
        result = torch.linalg.vector_norm(precise - centre, 2, dims, keepdim) / freedom**0.5
    else:
        result = (precise - centre).square().sum(dims, keepdim) / freedom
    if not func.__name__.endswith("_mean"):
        return result.to(x.dtype)
    return result.to(x.dtype), centre.reshape(result.shape).to(x.dtype)
