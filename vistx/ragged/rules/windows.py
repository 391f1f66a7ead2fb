"""The rules of `vistx.exact` for convolutions, and the `SlidingWindow` that pooling shares.

A rule runs `func` once for images of different sizes, which it gets as a `Packed`. A `Grid` lists
the pixels of all images in one order, and `x.to_table(grid)` gives their values as (pixels, C).
`x.indices` caches whatever depends only on the sizes. If a `require` fails, `exact` runs the call
in a slower way.

If all images have one size, torch's own kernel runs on them as an ordinary batch. Otherwise it runs
on *tiles*: overlapping patches of one size, which are cut from all images and stacked into a batch.
See `vistx.ragged.packing.tiles`.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation
from vistx.ragged.packing.grids import Grid, ceil_divide
from vistx.ragged.packing.numbers import Side, apply_per_image
from vistx.ragged.packing.packed import Packed
from vistx.ragged.packing.tiles import Tiles, Window, choose_tile_sides
from vistx.ragged.rules.table import (
    Ints,
    apply_to_batch,
    expand_setting,
    has_one_size,
    require,
    require_maps,
    require_nonempty,
    rule,
)

TileOperation = Callable[[Tensor, Tiles], Tensor]
"""A function of (tiles, C, ...) maps and of the Tiles that gathered them. It adds no padding."""

# For choosing the size of a tile: copying one value takes about as long as this many
# multiplications.
_MULTIPLICATIONS_PER_COPY = 40

# Looking up one row takes about as long as copying this many values.
_COPIES_PER_ROW_LOOKUP = 8


class SlidingWindow:
    """A window operation that runs on (N, C, ...) maps of different sizes, through tiles.

    Args:
        x: The maps.
        window: The window's settings.
        channels: The number of channels of the result.
        sides: The spatial sides of the result.
    """

    def __init__(self, x: Packed, window: Window, channels: int, sides: Sequence[Side]) -> None:
        require_nonempty(sides)
        self._x = x
        self._window = window
        self._source = x.pixel_grid()
        self._target = self._source.with_shape([x.shape[0], channels, *sides])

    def apply(
        self, operation: TileOperation, *, multiplications: int = 0, fill: float = 0
    ) -> Packed:
        """Run a convolution or a pooling.

        Args:
            operation: Computes the tiles' outputs from their inputs.
            multiplications: How many multiplications one position of the window needs. This only
                estimates the cost, by which the size of the tiles is chosen.
            fill: The value of the padding.
        """
        tiles = self._tiles(self._source, self._target, multiplications)
        maps = tiles.gather_inputs(self._x.to_table(self._source), self._fill_row(fill))
        table = tiles.collect_outputs(operation(maps, tiles))
        return Packed.from_table(table, self._target, self._x.indices)

    def apply_transposed(self, operation: TileOperation, *, multiplications: int) -> Packed:
        """Run a transposed convolution, whose window slides over the result.

        Tiles names things as the forward convolution does, so its "outputs" are this call's input.
        """
        tiles = self._tiles(self._target, self._source, multiplications)
        maps = tiles.gather_outputs(self._x.to_table(self._source), self._fill_row(0))
        table = tiles.add_to_inputs(operation(maps, tiles))
        return Packed.from_table(table, self._target, self._x.indices)

    def _tiles(self, inputs: Grid, outputs: Grid, multiplications: int) -> Tiles:
        """Return the cheapest tiles. Layers with the same window and sizes share their indices."""
        window = self._window
        device = self._x.data.device
        cache = self._x.indices

        # Both costs are for one position, and are counted in copies of a value.
        compute_cost = multiplications / _MULTIPLICATIONS_PER_COPY
        output_cost = compute_cost + outputs.shape[1] + _COPIES_PER_ROW_LOOKUP
        input_cost = inputs.shape[1] + _COPIES_PER_ROW_LOOKUP
        ratio = output_cost / input_cost  # the higher, the more it costs to overhang an image

        # The choice of sides depends on the layer's cost, but the tiles depend only on the sides.
        input_key = (inputs.dims, inputs.lengths.tobytes())
        output_key = (outputs.dims, outputs.lengths.tobytes())
        key = (window, device, input_key, output_key)
        tile_sides = cache.cached(
            (key, ratio), lambda: choose_tile_sides(window, outputs, ratio, device)
        )
        return cache.cached(
            (key, tile_sides), lambda: Tiles(window, inputs, outputs, tile_sides, device)
        )

    def _fill_row(self, fill: float) -> Tensor:
        """Return a cached (1, C) row that holds the padding's value."""
        data = self._x.data
        shape = (1, self._x.shape[1])
        key = (fill, shape, data.dtype, data.device)
        return self._x.indices.cached(key, lambda: data.new_full(shape, fill))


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
    """Convolve (N, C, ...) maps with a weight that all images share."""
    require_maps(x, weight.ndim - 2)
    if has_one_size(x):
        options = (stride, padding, dilation, groups)
        return apply_to_batch(x, lambda maps: func(maps, weight, bias, *options))

    explicit_padding = 0 if isinstance(padding, str) else padding
    window = make_window(x, weight.shape[2:], stride, explicit_padding, dilation)
    if padding == "same":
        require(set(window.stride) == {1}, otherwise="it has a stride with padding='same'")
        # A kernel of 4 needs 3 pixels of padding: 1 before the image, and 2 after it. A Window
        # holds only the first number, since the second follows from the output's size.
        padding_before = tuple((extent - 1) // 2 for extent in window.extent)
        window = window._replace(padding=padding_before)
        sides = list(x.shape[2:])
    else:
        sides = output_sides(x, window)
    is_pointwise = set(window.kernel + window.stride) == {1} and not any(window.padding)
    if is_pointwise and groups == 1:
        return _mix_channels(x, weight.flatten(1), bias)

    def convolve(maps: Tensor, tiles: Tiles) -> Tensor:
        if not tiles.has_one_output or groups > 1:
            # `tiles.dilation` is the window's, or 1 where the tiles were gathered without its gaps.
            no_padding = 0
            return func(maps, weight, bias, stride, no_padding, tiles.dilation, groups)
        # One window for each tile is a matrix product. The maps have their channels last in memory
        # and the weight has them first, so whichever is smaller is copied into the other's order.
        if len(maps) < len(weight):  # fewer tiles than output channels
            return F.linear(maps.flatten(1), weight.flatten(1), bias)
        return F.linear(maps.movedim(1, -1).flatten(1), weight.movedim(1, -1).flatten(1), bias)

    sliding = SlidingWindow(x, window, len(weight), sides)
    return sliding.apply(convolve, multiplications=weight.numel())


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
    """Run a transposed convolution, whose weight is (C in, C out / groups, *kernel)."""
    require_maps(x, weight.ndim - 2)
    if has_one_size(x):
        options = (stride, padding, output_padding, groups, dilation)
        return apply_to_batch(x, lambda maps: func(maps, weight, bias, *options))

    if groups == 1:
        x, weight = _multiply_first_if_cheaper(x, weight)

    def convolve(maps: Tensor, tiles: Tiles) -> Tensor:
        if not tiles.has_one_output or groups > 1:
            return func(maps, weight, stride=stride, groups=groups, dilation=tiles.dilation)
        # Each tile is one pixel of `x`, from which a matrix product gives a whole kernel of values.
        kernels = weight.movedim(1, -1)  # (C in, *kernel, C out)
        products = maps.flatten(1) @ kernels.flatten(1)
        return products.unflatten(1, kernels.shape[1:]).movedim(-1, 1)

    window = make_window(x, weight.shape[2:], stride, padding, dilation)
    extra = expand_setting(output_padding, len(x.shape) - 2)
    sides = []
    for settings in zip(x.shape[2:], *window, extra, strict=True):
        sides.append(apply_per_image(_transposed_output_length, *settings))
    sliding = SlidingWindow(x, window, weight.shape[1] * groups, sides)
    result = sliding.apply_transposed(convolve, multiplications=weight.numel())
    if bias is None:
        return result

    # Overlapping tiles are summed, so the bias can only be added afterwards.
    spatial_ones = [1] * (weight.ndim - 2)
    return result.with_data(result.data + bias.to(result.data.dtype).view(-1, *spatial_ones))


def _multiply_first_if_cheaper(x: Packed, weight: Tensor) -> tuple[Packed, Tensor]:
    """Return an input and a weight that give the same transposed convolution with less copying.

    Each input pixel gives `C out * kernel` values. If that is less than half of `C in`, these
    values are computed first. The new weight is an identity, so the window only shifts and adds
    them.
    """
    values_per_pixel = weight[0].numel()
    if 2 * values_per_pixel >= len(weight):
        return x, weight
    x = _mix_channels(x, weight.flatten(1).T)
    identity = torch.eye(values_per_pixel, dtype=weight.dtype, device=weight.device)
    return x, identity.view(values_per_pixel, *weight.shape[1:])


def _mix_channels(x: Packed, weight: Tensor, bias: Tensor | None = None) -> Packed:
    """Apply a (C out, C in) weight to each pixel, as a 1x1 convolution does."""
    grid = x.pixel_grid()
    table = F.linear(x.to_table(grid), weight, bias)
    shape = (x.shape[0], len(weight), *x.shape[2:])
    return Packed.from_table(table, grid.with_shape(shape), x.indices)


def make_window(x: Packed, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Window:
    """Return the settings as a Window, with a value for each spatial dimension of `x`."""
    spatial_count = len(x.shape) - 2
    return Window(
        kernel=expand_setting(kernel, spatial_count),
        stride=expand_setting(stride, spatial_count),
        padding=expand_setting(padding, spatial_count),
        dilation=expand_setting(dilation, spatial_count),
    )


def output_sides(x: Packed, window: Window, *, ceil_mode: bool = False) -> list[Side]:
    """Return the spatial sides of the result of sliding a window over `x`."""
    sides = []
    for settings in zip(x.shape[2:], *window, strict=True):
        sides.append(apply_per_image(_output_length, *settings, ceil_mode))
    return sides


def _output_length(
    side: int, kernel: int, stride: int, padding: int, dilation: int, ceil_mode: bool
) -> int:
    """Return the number of window positions along one side, by torch's formula."""
    room = side + 2 * padding - dilation * (kernel - 1) - 1
    if not ceil_mode:
        return room // stride + 1
    count = ceil_divide(room, stride) + 1
    last_starts_past_image = (count - 1) * stride >= side + padding
    if last_starts_past_image:
        return count - 1
    return count


def _transposed_output_length(
    side: int, kernel: int, stride: int, padding: int, dilation: int, output_padding: int
) -> int:
    return (side - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1
