"""Operations that look at neighbours: convolutions and pooling."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.canvas import Canvas, Window, cell_sizes, neighbours
from vistx.ragged.grids import Grid, send
from vistx.ragged.numbers import Side, each, same, values_of, varies
from vistx.ragged.operations import Operation
from vistx.ragged.packed import Packed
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


class Slide:
    """A window's way from the maps `x` to maps of these channels and sides."""

    def __init__(self, x: Packed, window: Window, channels: int, sides: Sequence[Side]) -> None:
        require(same(x.shape[0], 1), "each image is a batch of several")
        require(len(x.varying) < 3, "its input varies in three dimensions")
        require_filled(sides)
        self.x, self.window = x, window
        self.inputs = x.grid(0, *range(2, len(x.shape)))
        self.outputs = self.inputs.resized([1, channels, *sides])

    def on_canvas(self, operation: Callable[[Tensor], Tensor], fill: float = 0) -> Packed:
        canvas = self._kept(Canvas.of, self.inputs, self.outputs)
        return self.result(canvas.slide(operation, self.x.table(self.inputs), fill))

    def backwards_on_canvas(self, operation: Callable[[Tensor], Tensor]) -> Packed:
        canvas = Canvas(*reversed(self._kept(Canvas.of, self.outputs, self.inputs)))
        return self.result(canvas.slide(operation, self.x.table(self.inputs), 0))

    def gathered(self) -> Tensor:
        """(outputs, window, C)"""
        rows = self._kept(_sent_neighbours, self.inputs, self.outputs)
        table = F.pad(self.x.table(self.inputs), (0, 0, 0, 1))
        return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)

    @property
    def overhead(self) -> float:
        """The outputs that a canvas would have, gutters included, for each real one."""
        cells = cell_sizes(self.window, self.inputs, self.outputs)
        return cells.prod(axis=1).sum() / self.outputs.total

    def result(self, table: Tensor) -> Packed:
        return Packed.of(table, self.outputs, self.x.indices)

    def _kept(self, make: Callable[..., Any], *grids: Grid) -> Any:
        arguments = self.window, *grids, self.x.data.device
        key = make, self.window, arguments[-1], *((g.dims, g.lengths.tobytes()) for g in grids)
        return self.x.indices.kept(key, partial(make, *arguments))


def _sent_neighbours(window: Window, inputs: Grid, outputs: Grid, device: torch.device) -> Tensor:
    return send(neighbours(window, inputs, outputs), device)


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
    slide, taps = Slide(x, window, len(weight), sides), math.prod(window.kernel)

    if taps == 1 and not any(window.padding) and groups == 1:
        if max(window.stride) > 1:
            x = x.take([*x.shape[:2], *sides], steps=dict(enumerate(window.stride, start=2)))
        return slide.result(F.linear(x.table(slide.outputs), weight.flatten(1), bias))
    # Small maps would be mostly gutter, and so would those under a wide dilation.
    if (groups == 1 and x.shape[1] >= 128 and slide.overhead > 1.15) or slide.overhead > taps + 1:
        return slide.result(_mix(slide.gathered(), weight, bias, groups))
    return slide.on_canvas(lambda maps: func(maps, weight, bias, stride, 0, dilation, groups))


def _mix(windows: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> Tensor:
    """A convolution's outputs from (outputs, window, C)."""
    if groups > 1:
        return F.conv1d(windows.mT, weight.flatten(2), bias, groups=groups).squeeze(2)
    if len(windows) < len(weight):  # transpose whichever is smaller
        return F.linear(windows.mT.flatten(1), weight.flatten(1), bias)
    return F.linear(windows.flatten(1), weight.movedim(1, -1).flatten(1), bias)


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
    def call(maps: Tensor, padding: Ints, extra: Ints) -> Tensor:
        return func(maps, weight, bias, stride, padding, extra, groups, dilation)

    require_maps(x, weight.ndim - 2)
    if has_one_size(x):
        return as_batch(x, lambda maps: call(maps, padding, output_padding))
    window = _window(x, weight.shape[2:], stride, padding, dilation)
    sides = _sides(x, _unslide, *window, output_padding)
    extra = [max(step - reach, 0) for step, reach in zip(window.stride, window.reach, strict=True)]
    slide = Slide(x, window, weight.shape[1] * groups, sides)
    return slide.backwards_on_canvas(lambda maps: call(maps, 0, extra))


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
    return slide.on_canvas(lambda maps: func(maps, *window._replace(padding=(0,))), -math.inf)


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
    result = slide.on_canvas(lambda maps: func(maps, window.kernel, window.stride, **divisor))

    # On the canvas every window is whole, where one at an edge may count fewer positions.
    for dim, (kernel, step, before, _) in enumerate(zip(*window, strict=True), start=2):
        axis, margin = Axis(x, dim, result.shape[dim]), before * count_include_pad
        starts = axis.at * step - before
        counts = np.minimum(starts + kernel, axis.inputs + margin) - starts.clip(min=-margin)
        if not divisor and (counts < kernel).any():
            result = elementwise(torch.mul, result, result.beside(kernel / counts, dim))
    return result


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
