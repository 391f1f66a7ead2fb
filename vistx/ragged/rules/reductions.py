"""Sums, means and extremes, over channels or over each image's true area."""

import math
from collections.abc import Sequence

import torch
from torch.nn import functional as F

from vistx.ragged.numbers import varies
from vistx.ragged.operations import Operation, spellings
from vistx.ragged.padded import Padded
from vistx.ragged.rules.table import Ints, even_dims, inner_dims, require, require_maps, rule
from vistx.ragged.trees import leaves, map_leaves


@rule(*spellings("sum"))
def total(
    func: Operation, x: Padded, dim: Ints | None = None, keepdim: bool = False, **kwargs: object
) -> Padded:
    dims = inner_dims(dim, len(x.shape))
    data = x.zeroed() if _meets_padding(x, dims) else x.data
    return _reduced(x, func(data, dims, keepdim, **kwargs), dims, keepdim)


@rule(*spellings("mean"))
def mean(func: Operation, x: Padded, dim: Ints | None = None, keepdim: bool = False) -> Padded:
    dims = inner_dims(dim, len(x.shape))
    if not _meets_padding(x, dims):
        return _reduced(x, func(x.data, dims, keepdim), dims, keepdim)
    data = true_mean(x, x.zeroed(), dims)
    return _reduced(x, data if keepdim else data.squeeze(dims), dims, keepdim)


def true_mean(x: Padded, zeroed: torch.Tensor, dims: Sequence[int]) -> torch.Tensor:
    """Of the real values of `zeroed`, which is shaped as `x`. It keeps the dimensions."""
    # From a mean, not a sum, which would overflow in half precision.
    padded_count = math.prod(zeroed.shape[dim] for dim in dims)
    precise = torch.promote_types(zeroed.dtype, torch.float32)
    means = zeroed.mean(list(dims), keepdim=True).to(precise)
    return (means * padded_count / x.counts(dims)).to(zeroed.dtype)


@rule(*spellings("amax amin max min"))
def extreme(func: Operation, x: Padded, dim: Ints | None = None, keepdim: bool = False) -> object:
    require(not isinstance(dim, torch.Tensor), "it compares with another tensor")
    dims = inner_dims(dim, len(x.shape))
    require(x.data.is_floating_point(), "it works on integers")
    # A copy even over channels: the backward pass looks for the extreme in it again.
    data = x.filled(-math.inf if "max" in func.__name__ else math.inf)

    def finite(part: torch.Tensor) -> Padded:
        result = _reduced(x, part, dims, keepdim)
        return result.like(result.filled(0))

    return map_leaves(finite, func(data, dim, keepdim))


@rule(*spellings("var std"))
def spread(func: Operation, x: Padded, dim: Ints | None = None, **kwargs: object) -> Padded:
    dims = even_dims(x, dim)
    data = func(x.filled(1), dims, **kwargs)
    return _reduced(x, data, dims, keepdim=data.ndim == x.data.ndim)


@rule(F.adaptive_avg_pool2d)
def global_average(func: Operation, x: Padded, output_size: Ints) -> Padded:
    _require_one_grid(x, output_size)
    if not x.varying:
        return x.like(func(x.data, output_size))
    return mean(torch.mean, x, (2, 3), keepdim=True)


@rule(F.adaptive_max_pool2d)
def global_maximum(
    func: Operation, x: Padded, output_size: Ints, return_indices: bool = False
) -> Padded:
    _require_one_grid(x, output_size)
    with x.lowest() as data:
        pooled = func(data, output_size)
    return x.like(pooled, [1, *pooled.shape[1:]])


def _require_one_grid(x: Padded, output_size: Ints) -> None:
    require_maps(x, 2)
    is_global = set(leaves(output_size)) == {1}
    require(is_global or not x.varying, "each image is divided into its own bins")


def _meets_padding(x: Padded, dims: Sequence[int]) -> bool:
    return any(varies(x.shape[dim]) for dim in dims)


def _reduced(x: Padded, data: torch.Tensor, dims: Sequence[int], keepdim: bool) -> Padded:
    sides = enumerate(x.shape)
    return x.like(data, [1 if d in dims else s for d, s in sides if keepdim or d not in dims])
