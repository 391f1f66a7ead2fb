"""The rules of `vistx.exact` for BatchNorm, GroupNorm, InstanceNorm and LayerNorm.

A norm's *rule* runs torch's own kernel once for images of different sizes. It gets them as a
`Packed`, a table with a row for each pixel. If one of its `require` calls fails, the *composite*
spells out the mean and the variance. That is torch code for one image, but its tensors are really
`Ragged` ones, which represent all images, and their sizes hold a number for each. If that declines
too, or there is none, as for RMSNorm, the norm runs in a slower way.

Only BatchNorm in training mode takes statistics across the images.

BatchNorm runs directly on the table. For images of 4 and 3 pixels the table is (7, C), which torch
treats as a batch of 7 samples. So the statistics are those of the real pixels, and each pixel
counts equally. GroupNorm needs a mean for each image, of rows 0 to 3 and of rows 4 to 6. No kernel
of torch does that, so GroupNorm's composite calls `mean`, which has a rule.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation
from vistx.ragged.packing.numbers import values_of
from vistx.ragged.packing.packed import Packed
from vistx.ragged.rules.table import (
    MayVary,
    apply_to_batch,
    composite,
    has_one_size,
    require,
    require_maps,
    require_uniform,
    rule,
)


class _Standardized(NamedTuple):
    """Values scaled to mean 0 and variance 1, with the statistics that they had before."""

    values: Tensor
    mean: Tensor
    variance: Tensor


@rule(F.batch_norm)
def batch_norm(func: Operation, x: Packed, *args: object, **kwargs: object) -> Packed:
    """Run torch's own kernel on the (pixels, C) table of the real pixels of all images."""
    require_maps(x)
    if has_one_size(x):
        return apply_to_batch(x, lambda maps: func(maps, *args, **kwargs))
    grid = x.pixel_grid()
    table = func(x.to_table(grid), *args, **kwargs)
    return Packed.from_table(table, grid, x.indices)


@composite(F.batch_norm)
def batch_norm_per_image(
    func: Operation,
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    *,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """Normalise each image with its own statistics, for an instance norm in disguise.

    The run chooses this over the rule for `F.batch_norm` of `x.view(1, N * C, H, W)`.
    """
    # Outside training, the call gets here because the rule takes no weights for each image.
    require(training, otherwise="its arguments differ between the images")
    require(running_mean is None, otherwise="it updates running statistics from each image")
    values = _standardize(x, [0, *range(2, x.ndim)], eps).values
    return _affine_by_channel(values, weight, bias).to(x.dtype)


@rule(F.group_norm, F.instance_norm)
def norm_by_kernel(func: Operation, x: Packed, *args: object, **kwargs: object) -> Packed:
    """Run torch's own kernel, if the maps have one size or the statistics are running ones."""
    require_maps(x)
    uses_running_statistics = kwargs.get("use_input_stats") is False
    require(has_one_size(x) or uses_running_statistics, otherwise="its maps differ in size")
    return apply_to_batch(x, lambda maps: func(maps, *args, **kwargs))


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
    """Normalise each group of channels over its channels and the image's pixels."""
    grouped = x.unflatten(1, (groups, -1))  # (N, groups, C / groups, ...)
    values = _standardize(grouped, range(2, grouped.ndim), eps).values
    return _affine_by_channel(values.flatten(1, 2), weight, bias).to(_output_dtype(x))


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
    """Normalise each channel over the image's pixels, and update any running statistics."""
    # With running statistics, the call gets here because the rule takes no weights for each image.
    require(use_input_stats, otherwise="its arguments differ between the images")
    values, mean, variance = _standardize(x, range(2, x.ndim), eps)
    if running_mean is not None and running_var is not None:
        pixel_count = math.prod(x.shape[2:])
        unbiased_variance = variance * pixel_count / (pixel_count - 1)
        _update_running(running_mean, mean, momentum)
        _update_running(running_var, unbiased_variance, momentum)
    return _affine_by_channel(values, weight, bias).to(x.dtype)


def _update_running(running: Tensor, statistic: Tensor, momentum: float) -> None:
    """Move a shared (C,) statistic towards the mean of the images' own (N, C, 1, ...) ones."""
    per_image = statistic.detach().mean(0).flatten()  # over each image's own N
    # The Packed inside this Ragged has the data (images, C).
    batch_mean = per_image.packed().data.mean(0)  # type: ignore[attr-defined]
    running.lerp_(batch_mean.to(running.dtype), momentum)


@rule(F.layer_norm, F.rms_norm, may_vary=MayVary.INPUT_AND_NUMBERS)
def norm_of_uniform_sides(
    func: Operation, x: Packed, shape: Sequence[int], **kwargs: object
) -> Packed:
    """Run torch's own kernel, if the normalised dimensions are all uniform."""
    require_uniform(x, range(-len(shape), 0))
    return x.with_data(func(x.data, shape, **kwargs))


@composite(F.layer_norm)
def layer_norm(
    func: Operation,
    x: Tensor,
    shape: Sequence[int],
    *,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    """Normalise over the last dimensions, whose sides may differ between the images."""
    require(x.shape[-len(shape) :] == tuple(shape), otherwise="its shape is not that of its input")
    values = _standardize(x, range(-len(shape), 0), eps).values
    return _affine(values, weight, bias).to(_output_dtype(x))


def _standardize(x: Tensor, dims: Sequence[int], eps: float) -> _Standardized:
    """Bring `x` to mean 0 and variance 1 along these dimensions, in at least single precision."""
    count = math.prod(x.shape[dim] for dim in dims)
    require(min(values_of(count)) > 1, otherwise="an image has a single value to normalise")
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = x.mean(list(dims), keepdim=True)
    centred = x - mean
    variance = centred.square().mean(list(dims), keepdim=True)
    return _Standardized(centred * (variance + eps).rsqrt(), mean, variance)


def _affine_by_channel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """Scale and shift (N, C, ...) maps by a (C,) weight and bias."""
    shape = [-1] + [1] * (x.ndim - 2)
    if weight is not None:
        weight = weight.reshape(shape)
    if bias is not None:
        bias = bias.reshape(shape)
    return _affine(x, weight, bias)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None:
        x = x * weight
    if bias is not None:
        x = x + bias
    return x


def _output_dtype(x: Tensor) -> torch.dtype:
    """Return the dtype of GroupNorm or LayerNorm of `x`, by trying one.

    Autocast runs both in float32 on some devices. It leaves BatchNorm and InstanceNorm alone.
    """
    sample = torch.zeros(1, 2, 2, dtype=x.dtype, device=x.device)
    return F.group_norm(sample, 1).dtype
