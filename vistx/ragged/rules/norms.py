"""Normalisation. Only BatchNorm in training mode joins the images."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation
from vistx.ragged.packing.numbers import values_of
from vistx.ragged.packing.packed import Packed
from vistx.ragged.rules.table import (
    Takes,
    as_batch,
    composite,
    even_dims,
    has_one_size,
    require,
    require_maps,
    rule,
)


@rule(F.batch_norm)
def batch_norm(func: Operation, x: Packed, *args: object, **kwargs: object) -> Packed:
    """Torch's own kernel, on the table of all real pixels."""
    require_maps(x)
    if has_one_size(x):
        return as_batch(x, lambda maps: func(maps, *args, **kwargs))
    grid = x.grid(0, *range(2, len(x.shape)))
    return Packed.of(func(x.table(grid), *args, **kwargs), grid, x.indices)


@composite(F.batch_norm)
def batch_norm_alone(
    func: Operation, x: Tensor, running_mean: Tensor | None, running_var: object, **kwargs: Any
) -> Tensor:
    """With each image's own statistics."""
    require(kwargs["training"], "its arguments differ between the images")
    require(running_mean is None, "it updates running statistics from each image")
    normal, _, _ = _standardize(x, [0, *range(2, x.ndim)], kwargs["eps"])
    return _by_channel(normal, kwargs["weight"], kwargs["bias"]).to(x.dtype)


@rule(F.group_norm, F.instance_norm)
def of_one_size(func: Operation, x: Packed, *args: object, **kwargs: object) -> Packed:
    require_maps(x)
    require(has_one_size(x) or kwargs.get("use_input_stats") is False, "its maps differ in size")
    return as_batch(x, lambda maps: func(maps, *args, **kwargs))


@composite(F.group_norm)
def group_norm(
    func: Operation,
    x: Tensor,
    groups: int,
    *,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    normal, _, _ = _standardize(x.unflatten(1, (groups, -1)), range(2, x.ndim + 1), eps)
    return _by_channel(normal.flatten(1, 2), weight, bias).to(_norm_dtype(x))


@composite(F.instance_norm)
def instance_norm(
    func: Operation,
    x: Tensor,
    *,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    require(use_input_stats, "its arguments differ between the images")
    normal, mean, variance = _standardize(x, range(2, x.ndim), eps)
    if running_mean is not None and running_var is not None:
        count = math.prod(x.shape[2:])
        for running, own in (running_mean, mean), (running_var, variance * count / (count - 1)):
            of_all = own.detach().mean(0).flatten().packed().data.mean(0)  # type: ignore[attr-defined]
            running.lerp_(of_all.to(running.dtype), momentum)
    return _by_channel(normal, weight, bias).to(x.dtype)


@rule(F.layer_norm, F.rms_norm, takes=Takes.NUMBERS)
def of_last_sides(func: Operation, x: Packed, shape: Sequence[int], **kwargs: object) -> Packed:
    even_dims(x, range(-len(shape), 0))
    return x.like(func(x.data, shape, **kwargs))


@composite(F.layer_norm)
def layer_norm(
    func: Operation, x: Tensor, shape: Sequence[int], *, weight: Any, bias: Any, eps: float
) -> Tensor:
    require(x.shape[-len(shape) :] == tuple(shape), "its shape is not that of its input")
    normal, _, _ = _standardize(x, range(-len(shape), 0), eps)
    return _affine(normal, weight, bias).to(_norm_dtype(x))


def _standardize(x: Tensor, dims: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """At mean 0 and variance 1 along these dimensions; then the mean and variance that it had."""
    count = math.prod(x.shape[dim] for dim in dims)
    require(min(values_of(count)) > 1, "an image has a single value to normalise")
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = x.mean(list(dims), keepdim=True)
    centred = x - mean
    variance = centred.square().mean(list(dims), keepdim=True)
    return centred * (variance + eps).rsqrt(), mean, variance


def _by_channel(x: Tensor, *parameters: Tensor | None) -> Tensor:
    shape = [-1] + [1] * (x.ndim - 2)
    return _affine(x, *(each if each is None else each.reshape(shape) for each in parameters))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _norm_dtype(x: Tensor) -> torch.dtype:
    """It depends on autocast and the device, so ask."""
    return F.group_norm(torch.zeros(1, 2, 2, dtype=x.dtype, device=x.device), 1).dtype
