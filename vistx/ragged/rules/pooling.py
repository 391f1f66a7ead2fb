"""The rules of `vistx.exact` for max and average pooling with a sliding window.

A rule runs `func` once for images of different sizes, which it gets as a `Packed`. Its shape is
that of a batch of one, such as (1, C, 20|31, 30|17), where a *side* may hold a length for each
image. So may the kernel and the stride. If a `require` fails, `exact` runs the call in a slower
way, and `otherwise` tells the user why.

Each pooling rule has three cases:

- A window that differs between the images, as in `F.avg_pool2d(x, x.shape[2:])`, is covered only if
  it is each image's own size. That is global pooling, and needs no window.
- If all images have one size, torch's own kernel runs on them as an ordinary batch.
- Otherwise it runs on *tiles*, overlapping patches of one size that are cut from all images. Their
  padding is -inf for a maximum and 0 for a mean, which is then corrected at each image's edges.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation
from vistx.ragged.packing.numbers import is_same, is_varying, values_of
from vistx.ragged.packing.packed import Packed
from vistx.ragged.packing.tiles import Tiles, Window
from vistx.ragged.rules.pointwise import elementwise
from vistx.ragged.rules.reductions import reduce_mean
from vistx.ragged.rules.resampling import ResampledDim, adaptive_max_pool
from vistx.ragged.rules.table import (
    Ints,
    MayVary,
    apply_to_batch,
    has_one_size,
    require,
    require_maps,
    rule,
    spatial_count_of,
)
from vistx.ragged.rules.windows import SlidingWindow, make_window, output_sides


@rule(F.max_pool1d, F.max_pool2d, F.max_pool3d, may_vary=MayVary.INPUT_AND_NUMBERS)
@rule(torch.max_pool1d, torch.max_pool2d, torch.max_pool3d, may_vary=MayVary.INPUT_AND_NUMBERS)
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
    """Take the maximum of each window of (N, C, ...) maps."""
    require(not return_indices, otherwise="it gives indices")
    window = _pooling_window(func, x, kernel_size, stride, padding, dilation)
    if _is_varying_window(window):
        _require_whole_image(x, window)
        adaptive_func = getattr(F, f"adaptive_{func.__name__}")
        return adaptive_max_pool(adaptive_func, x, output_size=1)
    if has_one_size(x):
        return apply_to_batch(x, lambda maps: func(maps, *window, ceil_mode))

    def pool(maps: Tensor, tiles: Tiles) -> Tensor:
        # `tiles.dilation` is the window's, or 1 where the tiles were gathered without its gaps.
        return func(maps, window.kernel, window.stride, padding=0, dilation=tiles.dilation)

    sides = output_sides(x, window, ceil_mode=ceil_mode)
    sliding = SlidingWindow(x, window, channels=x.shape[1], sides=sides)
    return sliding.apply(pool, fill=-math.inf)


@rule(F.avg_pool1d, F.avg_pool2d, F.avg_pool3d, may_vary=MayVary.INPUT_AND_NUMBERS)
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
    """Take the mean of each window of (N, C, ...) maps."""
    window = _pooling_window(func, x, kernel_size, stride, padding, dilation=1)
    if _is_varying_window(window):
        _require_whole_image(x, window)
        require(not divisor_override, otherwise="it has a divisor of its own")
        return reduce_mean(torch.mean, x, range(2, len(x.shape)), keepdim=True)

    divisor_option = {}  # `avg_pool1d` does not take this argument
    if divisor_override:
        divisor_option["divisor_override"] = divisor_override
    if has_one_size(x):
        options = (window.kernel, window.stride, window.padding, ceil_mode, count_include_pad)
        return apply_to_batch(x, lambda maps: func(maps, *options, **divisor_option))

    def pool(maps: Tensor, tiles: Tiles) -> Tensor:
        return func(maps, window.kernel, window.stride, **divisor_option)

    sides = output_sides(x, window, ceil_mode=ceil_mode)
    sliding = SlidingWindow(x, window, channels=x.shape[1], sides=sides)
    result = sliding.apply(pool)
    if divisor_override:
        return result
    for dim in range(2, len(x.shape)):
        result = _rescale_edges(result, x, window, dim, count_include_pad=count_include_pad)
    return result


def _rescale_edges(
    result: Packed, x: Packed, window: Window, dim: int, *, count_include_pad: bool
) -> Packed:
    """Correct the means of the windows that reach outside `x` along one dimension.

    In a tile, every sum is divided by the whole kernel. Torch counts only the positions inside the
    image, or inside its padding with `count_include_pad`. So if a window of 3 has 2 positions that
    count, its mean is multiplied by 3 / 2.
    """
    kernel = window.kernel[dim - 2]
    stride = window.stride[dim - 2]
    padding = window.padding[dim - 2]
    counted_padding = padding if count_include_pad else 0

    # Each array has a row for every output position of every image, along this dimension.
    along_dim = ResampledDim(x, dim, new_side=result.shape[dim])
    input_lengths = along_dim.old_lengths
    starts = along_dim.positions * stride - padding
    counted_starts = starts.clip(min=-counted_padding)
    counted_ends = np.minimum(starts + kernel, input_lengths + counted_padding)
    counts = counted_ends - counted_starts
    if not (counts < kernel).any():
        return result
    factors = result.new_operand(kernel / counts, dim)  # a Packed that broadcasts with `result`
    return elementwise(torch.mul, result, factors)


def _pooling_window(
    func: Operation, x: Packed, kernel: Ints, stride: Ints | None, padding: Ints, dilation: Ints
) -> Window:
    """Check a call of pooling, and return its window. The stride defaults to the kernel."""
    require_maps(x, spatial_count_of(func))
    require(x.data.is_floating_point(), otherwise="it pools integers")
    window = make_window(x, kernel, stride or kernel, padding, dilation)
    for pad_width, kernel_side in zip(window.padding, window.kernel, strict=True):
        fits_in_each_image = values_of(2 * pad_width <= kernel_side)  # these may be PerImage
        require(all(fits_in_each_image), otherwise="it pads by over half its window")
    return window


def _is_varying_window(window: Window) -> bool:
    """Return whether any setting differs between the images."""
    return any(map(is_varying, window.kernel + window.stride + window.padding + window.dilation))


def _require_whole_image(x: Packed, window: Window) -> None:
    """Decline the call unless the window is each image's own size, as in global pooling."""
    is_unpadded = all(is_same(padding, 0) for padding in window.padding)
    is_plain = is_unpadded and set(window.dilation) == {1}
    require(
        is_plain and all(map(is_same, window.kernel, x.shape[2:])), otherwise="its window varies"
    )
