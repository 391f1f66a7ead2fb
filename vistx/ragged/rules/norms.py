"""Normalisation, with statistics from real pixels only."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.callers import calling_layer
from vistx.ragged.numbers import values_of
from vistx.ragged.operations import Operation
from vistx.ragged.padded import Padded
from vistx.ragged.rules.reductions import true_mean
from vistx.ragged.rules.table import even_dims, require, require_maps, rule


@rule(F.batch_norm)
def batch_norm(
    func: Operation,
    x: Padded,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    **kwargs: Any,
) -> Padded:
    require_maps(x)
    layer = calling_layer() if kwargs["training"] else None
    if layer is not None and not layer.training:
        # In eval, a layer without running statistics takes them from its input: one image.
        require(running_mean is None, "it updates running statistics in eval mode")
        normal, _, _ = _standardize(x, x.data.shape[1], kwargs["eps"])
        return _affine(x, normal, kwargs["weight"], kwargs["bias"], x.data.dtype)
    if not (kwargs["training"] and x.varying):
        return x.like(func(x.data, running_mean, running_var, **kwargs))

    # The one place where images meet: torch's own kernel, on a table of all real pixels.
    places = list(range(1, len(x.varying) + 1))
    moved = x.data.movedim(x.varying, places)
    table, real = moved.flatten(0, len(places)), x.places.real
    normal = func(table.index_select(0, real), running_mean, running_var, **kwargs)
    spread = normal.new_zeros(table.shape).index_copy_(0, real, normal)
    # Not a view, on which autograd makes an in-place activation copy the whole gradient.
    return x.like(spread.view(moved.shape).movedim(places, x.varying).clone())


@rule(F.group_norm)
def group_norm(
    func: Operation,
    x: Padded,
    num_groups: int,
    *,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Padded:
    require_maps(x)
    # Which dtype comes out depends on autocast and the device, so ask.
    dtype = func(x.data.new_zeros(1, x.data.shape[1], 2), num_groups, weight, bias).dtype
    return _affine(x, _standardize(x, num_groups, eps)[0], weight, bias, dtype)


@rule(F.instance_norm)
def instance_norm(
    func: Operation,
    x: Padded,
    *,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Padded:
    require_maps(x)
    if not use_input_stats:
        return x.like(func(x.data, running_mean, running_var, weight, bias, False, momentum, eps))
    normal, mean, variance = _standardize(x, x.data.shape[1], eps)
    if running_mean is not None and running_var is not None:
        count = x.counts(range(2, x.data.ndim))
        unbiased = variance * count / (count - 1)
        for running, value in (running_mean, mean), (running_var, unbiased):
            running.lerp_(value.detach().mean(0).flatten().to(running.dtype), momentum)
    return _affine(x, normal, weight, bias, x.data.dtype)


@rule(F.layer_norm, F.rms_norm)
def layer_norm(
    func: Operation, x: Padded, normalized_shape: Sequence[int], **kwargs: object
) -> Padded:
    even_dims(x, range(-len(normalized_shape), 0))
    require(kwargs["eps"] != 0, "with no eps, padding would be divided by zero")
    return x.like(func(x.data, normalized_shape, **kwargs))


@rule(F.local_response_norm)
def local_response_norm(func: Operation, x: Padded, size: int, **kwargs: object) -> Padded:
    require_maps(x)
    return x.like(func(x.filled(1), size, **kwargs))


def _standardize(x: Padded, groups: int, eps: float) -> tuple[Tensor, ...]:
    """Each image's groups of channels at mean 0 and variance 1; then that mean and variance."""
    spatial = list(range(2, x.data.ndim))
    size = x.data.shape[1] // groups
    is_enough = size > 1 or (spatial and min(values_of(math.prod(x.shape[2:]))) > 1)
    require(is_enough, "an image has a single value to normalise")

    def group_mean(zeroed: Tensor) -> Tensor:
        means = true_mean(x, zeroed, spatial) if spatial else zeroed
        return means.unflatten(1, (groups, size)).mean(2).repeat_interleave(size, dim=1)

    data = x.zeroed().to(torch.promote_types(x.data.dtype, torch.float32))
    mean = group_mean(data)
    centred = x.like(data - mean).zeroed()
    variance = group_mean(centred.square())
    return centred * (variance + eps).rsqrt(), mean, variance


def _affine(
    x: Padded, data: Tensor, weight: Tensor | None, bias: Tensor | None, dtype: torch.dtype
) -> Padded:
    by_channel = [-1] + [1] * (data.ndim - 2)
    if weight is not None:
        data = data * weight.view(by_channel)
    if bias is not None:
        data = data + bias.view(by_channel)
    return x.like(data.to(dtype))
