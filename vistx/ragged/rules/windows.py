"""Operations that look at neighbours. Where they reach past an image's edge, they must find there
what they would pad it with."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.numbers import Side, each, values_of
from vistx.ragged.operations import Operation
from vistx.ragged.padded import Padded
from vistx.ragged.rules.table import Ints, require, require_maps, rule, spread


@rule(F.conv1d, F.conv2d, F.conv3d)
def convolution(
    func: Operation,
    x: Padded,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Padded:
    kernel = weight.shape[2:]
    require_maps(x, len(kernel))
    if padding == "same":
        sides, looks_out = list(x.shape[2:]), max(kernel) > 1
    else:
        margins = spread(0 if isinstance(padding, str) else padding, len(kernel))
        sides, looks_out = _sides(x, _slide, kernel, stride, margins, dilation), any(margins)
    data = x.zeroed() if looks_out else x.data
    data = func(data, weight, bias, stride, padding, dilation, groups)
    return _maps(x, data, sides)


@rule(F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)
def transposed_convolution(
    func: Operation,
    x: Padded,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Padded:
    require_maps(x, weight.ndim - 2)
    sides = _sides(x, _unslide, weight.shape[2:], stride, padding, dilation, output_padding)
    data = func(x.zeroed(), weight, bias, stride, padding, output_padding, groups, dilation)
    return _maps(x, data, sides)


@rule(F.max_pool2d, torch.max_pool2d)
def max_pool(
    func: Operation,
    x: Padded,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Padded:
    require_maps(x, 2)
    require(x.data.is_floating_point() and not return_indices, "it pools integers or gives indices")
    window = kernel_size, stride or kernel_size, padding, dilation
    sides = _sides(x, partial(_slide, ceil_mode=ceil_mode), *window)
    if not ceil_mode and not any(spread(padding, 2)):
        return _maps(x, func(x.data, *window), sides)
    with x.lowest() as data:
        result = _maps(x, func(data, *window, ceil_mode), sides)
    return result.like(result.zeroed())


@rule(F.avg_pool2d)
def average_pool(
    func: Operation,
    x: Padded,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Padded:
    require_maps(x, 2)
    require(x.data.is_floating_point(), "it pools integers")
    window = [spread(value, 2) for value in (kernel_size, stride or kernel_size, padding)]
    sides = _sides(x, partial(_slide, ceil_mode=ceil_mode), *window, 1)
    if not ceil_mode and not any(window[2]):
        return _maps(x, func(x.data, *window, divisor_override=divisor_override), sides)
    area = window[0][0] * window[0][1]
    data = func(x.zeroed(), *window, ceil_mode, divisor_override=divisor_override or area)
    if not divisor_override and (ceil_mode or not count_include_pad):
        rows, columns = (
            _window_lengths(count_include_pad, *axis)
            for axis in zip(x.shape[2:], data.shape[2:], *window, strict=True)
        )
        counts = (rows[:, None, :, None] * columns[:, None, None, :]).to(data)
        data = data * area / counts
    return _maps(x, data, sides)


def _window_lengths(
    count_padding: bool, side: Side, outputs: int, kernel: int, stride: int, padding: int
) -> Tensor:
    """(images, outputs): how many positions each window averages, along one dimension."""
    margin = padding if count_padding else 0
    starts = torch.arange(outputs) * stride - padding
    ends = torch.minimum(starts + kernel, torch.tensor(values_of(side))[:, None] + margin)
    return (ends - starts.clamp(min=-margin)).clamp(min=1)


@rule(F.pad)
def pad(
    func: Operation,
    x: Padded,
    pad: Sequence[int],
    mode: str = "constant",
    value: float | None = None,
) -> Padded:
    added = [sum(pad[i : i + 2]) for i in range(0, len(pad), 2)][::-1]
    kept = len(x.shape) - len(added)
    require(kept > 0 and min(pad, default=0) >= 0, "it crops, or pads the batch dimension")
    require(mode == "constant" or not x.varying, f"it pads in {mode} mode")
    require(mode == "constant" or kept == 2, "its input is not laid out as (N, C, ...)")
    sides = [side + more for side, more in zip(x.shape[kept:], added, strict=True)]  # type: ignore[operator]
    data = func(x.filled(value) if value else x.zeroed(), pad, mode, value)
    result = x.like(data, [*x.shape[:kept], *sides])
    return result.like(result.filled(0)) if value else result


@rule(F.interpolate)
def interpolate(
    func: Operation,
    x: Padded,
    *,
    scale_factor: float | Sequence[float],
    mode: str,
    **kwargs: object,
) -> Padded:
    require_maps(x)
    if not x.varying:
        return x.like(func(x.data, scale_factor=scale_factor, mode=mode, **kwargs))
    factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor]
    # Only for these is a source pixel found without rounding, whatever the size.
    is_exact = mode.startswith("nearest") and all(f in (1, 2, 4, 8, 16, 32) for f in factors)
    require(is_exact, "each image is resampled on its own grid")
    sides = _sides(x, lambda side, factor: side * factor, [int(factor) for factor in factors])
    return _maps(x, func(x.data, scale_factor=scale_factor, mode=mode, **kwargs), sides)


@rule(F.pixel_shuffle)
def pixel_shuffle(func: Operation, x: Padded, upscale_factor: int) -> Padded:
    require_maps(x, 2)
    sides = _sides(x, lambda side, factor: side * factor, upscale_factor)
    return _maps(x, func(x.data, upscale_factor), sides)


def _slide(
    side: int, kernel: int, stride: int, padding: int, dilation: int, ceil_mode: bool = False
) -> int:
    """How many places a window takes along a side."""
    room = side + 2 * padding - dilation * (kernel - 1) - 1
    if not ceil_mode:
        return room // stride + 1
    count = -(-room // stride) + 1
    return count - ((count - 1) * stride >= side + padding)  # none starts past the image


def _unslide(side: int, kernel: int, stride: int, padding: int, dilation: int, extra: int) -> int:
    return (side - 1) * stride - 2 * padding + dilation * (kernel - 1) + extra + 1


def _sides(x: Padded, formula: Callable[..., int], *settings: Ints) -> list[Side]:
    """The spatial sides of the result, by `formula(side, *settings)` for each dimension."""
    count = len(x.shape) - 2
    axes = zip(x.shape[2:], *(spread(setting, count) for setting in settings), strict=True)
    sides = [each(formula, *axis) for axis in axes]
    require(all(min(values_of(side)) > 0 for side in sides), "an image is too small for it")
    return sides


def _maps(x: Padded, data: Tensor, sides: Sequence[Side]) -> Padded:
    return x.like(data, [1, data.shape[1], *sides])
