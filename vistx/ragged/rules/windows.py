"""Operations that look at neighbours: convolutions and pooling."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation
from vistx.ragged.packing.grids import Grid
from vistx.ragged.packing.numbers import Side, each, same, values_of, varies
from vistx.ragged.packing.packed import Packed
from vistx.ragged.packing.tiles import Tiles, Window, cheapest
from vistx.ragged.rules.pointwise import elementwise
from vistx.ragged.rules.reductions import mean
from vistx.ragged.rules.resampling import Axis, adaptive_maximum
from vistx.ragged.rules.table import (
    Ints,
    Takes,
    as_batch,
    has_one_size,
    require,
    require_filled,
    require_maps,
    rule,
    spread,
)

Tiled = Callable[[Tensor, Tiles], Tensor]

_COPY = 40  # to copy a value takes about as long as so many multiplications
_ROW = 8  # and to find a row, as to copy so many values


class Slide:
    """A window's way from the maps `x` to maps of these channels and sides."""

    def __init__(self, x: Packed, window: Window, channels: int, sides: Sequence[Side]) -> None:
        require_filled(sides)
        self._x, self._window = x, window
        self._source = x.grid(0, *range(2, len(x.shape)))
        self._target = self._source.resized([x.shape[0], channels, *sides])

    def forwards(self, operation: Tiled, products: int, fill: float = 0) -> Packed:
        """`products` is how many multiplications an output position takes."""
        tiles = self._tiles(self._source, self._target, products)
        maps = tiles.of_inputs(self._x.table(self._source), self._row_of(fill))
        return self._result(tiles.to_outputs(operation(maps, tiles)))

    def backwards(self, operation: Tiled, products: int) -> Packed:
        tiles = self._tiles(self._target, self._source, products)
        maps = tiles.of_outputs(self._x.table(self._source), self._row_of(0))
        return self._result(tiles.to_inputs(operation(maps, tiles)))

    def _tiles(self, inputs: Grid, outputs: Grid, products: int) -> Tiles:
        window, device, kept = self._window, self._x.data.device, self._x.indices.kept
        key = window, device, *((x.dims, x.lengths.tobytes()) for x in (inputs, outputs))
        work = (products / _COPY + outputs.shape[1] + _ROW) / (inputs.shape[1] + _ROW)
        sides = kept((key, work), lambda: cheapest(window, outputs, work, device))
        return kept((key, sides), lambda: Tiles(window, inputs, outputs, sides, device))

    def _row_of(self, fill: float) -> Tensor:
        data, shape = self._x.data, (1, self._x.shape[1])
        key = fill, shape, data.dtype, data.device
        return self._x.indices.kept(key, lambda: data.new_full(shape, fill))

    def _result(self, table: Tensor) -> Packed:
        return Packed.of(table, self._target, self._x.indices)


@rule(F.conv1d, F.conv2d, F.conv3d)
def convolution(
    func: Operation,
    x: Packed,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Packed:
    require_maps(x, weight.ndim - 2)
    if has_one_size(x):
        return as_batch(x, lambda maps: func(maps, weight, bias, stride, padding, dilation, groups))
    window = _window(
        x, weight.shape[2:], stride, 0 if isinstance(padding, str) else padding, dilation
    )
    sides = _sides(x, _slide, *window)
    if padding == "same":
        window = window._replace(padding=tuple((reach - 1) // 2 for reach in window.reach))
        sides = list(x.shape[2:])
    if set(window.kernel + window.stride) == {1} and not any(window.padding) and groups == 1:
        return _mix_channels(x, weight.flatten(1), bias)

    def convolve(maps: Tensor, tiles: Tiles) -> Tensor:
        if not tiles.is_single or groups > 1:
            return func(maps, weight, bias, stride, 0, tiles.dilation, groups)
        if len(maps) < len(weight):  # transpose whichever is smaller
            return F.linear(maps.flatten(1), weight.flatten(1), bias)
        return F.linear(maps.movedim(1, -1).flatten(1), weight.movedim(1, -1).flatten(1), bias)

    return Slide(x, window, len(weight), sides).forwards(convolve, weight.numel())


@rule(F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)
def transposed_convolution(
    func: Operation,
    x: Packed,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Packed:
    def convolve(maps: Tensor, tiles: Tiles) -> Tensor:
        if not tiles.is_single or groups > 1:
            return func(maps, weight, None, stride, 0, 0, groups, tiles.dilation)
        taps = weight.movedim(1, -1)
        return (maps.flatten(1) @ taps.flatten(1)).unflatten(1, taps.shape[1:]).movedim(-1, 1)

    require_maps(x, weight.ndim - 2)
    if has_one_size(x):
        options = stride, padding, output_padding, groups, dilation
        return as_batch(x, lambda maps: func(maps, weight, bias, *options))
    if groups == 1 and 2 * (count := weight[0].numel()) < len(weight):
        # Multiplying first leaves fewer channels to copy. The window then only shifts and adds.
        x = _mix_channels(x, weight.flatten(1).T)
        weight = torch.eye(count, dtype=weight.dtype, device=weight.device).view(
            count, *weight.shape[1:]
        )
    window = _window(x, weight.shape[2:], stride, padding, dilation)
    slide = Slide(x, window, weight.shape[1] * groups, _sides(x, _unslide, *window, output_padding))
    result = slide.backwards(convolve, weight.numel())
    if bias is None:
        return result
    return result.like(result.data + bias.to(result.data.dtype).view(-1, *[1] * (weight.ndim - 2)))


@rule(F.max_pool1d, F.max_pool2d, F.max_pool3d, takes=Takes.NUMBERS)
@rule(torch.max_pool1d, torch.max_pool2d, torch.max_pool3d, takes=Takes.NUMBERS)
def max_pool(
    func: Operation,
    x: Packed,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Packed:
    require(not return_indices, "it gives indices")
    window = _pool(func, x, kernel_size, stride, padding, dilation)
    if _is_global(x, window):
        return adaptive_maximum(getattr(F, f"adaptive_{func.__name__}"), x, 1)
    if has_one_size(x):
        return as_batch(x, lambda maps: func(maps, *window, ceil_mode))
    slide = Slide(x, window, x.shape[1], _sides(x, partial(_slide, ceil_mode=ceil_mode), *window))
    return slide.forwards(
        lambda maps, tiles: func(maps, *window[:2], 0, tiles.dilation), 0, -math.inf
    )


@rule(F.avg_pool1d, F.avg_pool2d, F.avg_pool3d, takes=Takes.NUMBERS)
def average_pool(
    func: Operation,
    x: Packed,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Packed:
    window = _pool(func, x, kernel_size, stride, padding, 1)
    divisor = {"divisor_override": divisor_override} if divisor_override else {}
    if _is_global(x, window):
        require(not divisor, "it has a divisor of its own")
        return mean(torch.mean, x, range(2, len(x.shape)), keepdim=True)
    if has_one_size(x):
        return as_batch(x, lambda m: func(m, *window[:3], ceil_mode, count_include_pad, **divisor))
    slide = Slide(x, window, x.shape[1], _sides(x, partial(_slide, ceil_mode=ceil_mode), *window))
    result = slide.forwards(lambda maps, _: func(maps, *window[:2], **divisor), 0)

    # In a tile every window is whole, where one at an edge may count fewer positions.
    for dim, (kernel, step, before, _) in enumerate(zip(*window, strict=True), start=2):
        axis, margin = Axis(x, dim, result.shape[dim]), before * count_include_pad
        starts = axis.at * step - before
        counts = np.minimum(starts + kernel, axis.inputs + margin) - starts.clip(min=-margin)
        if not divisor and (counts < kernel).any():
            result = elementwise(torch.mul, result, result.beside(kernel / counts, dim))
    return result


def _mix_channels(x: Packed, weight: Tensor, bias: Tensor | None = None) -> Packed:
    grid = x.grid(0, *range(2, len(x.shape)))
    shape = x.shape[0], len(weight), *x.shape[2:]
    return Packed.of(F.linear(x.table(grid), weight, bias), grid.resized(shape), x.indices)


def _window(x: Packed, *settings: Ints) -> Window:
    return Window(*(spread(setting, len(x.shape) - 2) for setting in settings))


def _pool(func: Operation, x: Packed, kernel: Ints, stride: Ints | None, *others: Ints) -> Window:
    require_maps(x, int(func.__name__[-2]))
    require(x.data.is_floating_point(), "it pools integers")
    window = _window(x, kernel, stride or kernel, *others)
    pairs = zip(window.padding, window.kernel, strict=True)
    require(all(all(values_of(2 * p <= k)) for p, k in pairs), "it pads by over half its window")
    return window


def _is_global(x: Packed, window: Window) -> bool:
    """Whether the window is each image's own size. No other window may vary."""
    if not any(varies(value) for setting in window for value in setting):
        return False
    is_plain = all(same(value, 0) for value in window.padding) and set(window.dilation) == {1}
    require(is_plain and all(map(same, window.kernel, x.shape[2:])), "its window varies")
    return True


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


def _sides(x: Packed, formula: Callable[..., int], *settings: Ints) -> list[Side]:
    """The spatial sides of the result, by `formula(side, *settings)` for each dimension."""
    axes = zip(x.shape[2:], *(spread(each, len(x.shape) - 2) for each in settings), strict=True)
    return [each(formula, *axis) for axis in axes]
