"""Refuse a step that would take too much memory or time, before it runs."""

import math

import numpy as np
import torch
from torchvision.tv_tensors import Mask

from vistx._compat import tree_leaves
from vistx.errors import VistxError
from vistx.limits import Limits
from vistx.records.layout import is_image, shape_of
from vistx.records.stage import Stage
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import Effect, Shape, Transform

# The limits count pixels of up to this many channels. A pixel with more counts several times.
_CHANNELS_PER_PIXEL = 4

# An image that is over the limit for a step may still be padded to this many times its pixels.
_MAX_GROWTH_OF_LARGE_IMAGE = 2


def check_growth(
    step: Transform, effect: Effect, before: Stage, limits: Limits, gets_labels: bool = False
) -> None:
    """Raise a VistxError if a known step would exceed a limit.

    Args:
        step: The step that is about to run.
        effect: What the step is known to do.
        before: The stage that holds the step's input.
        limits: The limits to hold the step to.
        gets_labels: Whether the step will also transform the stage's instance masks.
    """
    shape = _shape_in_pixels(before, adapter_of(type(step)).has_channels_last)
    if len(shape) < 2:
        return
    pixels = math.prod(shape)
    peak_shape = effect.peak_shape(step, shape)

    _check_kernel(step, effect, pixels, limits)
    if gets_labels:
        _check_instance_masks(before, peak_shape, limits)
    _check_pixels(pixels, peak_shape, limits)


def check_bytes(held: int, limits: Limits) -> None:
    """Raise a VistxError if the bytes that a trace holds so far exceed the limit."""
    if held > limits.trace_bytes:
        raise VistxError(
            f"the steps up to here take {held:,} bytes to show, over the limit of "
            f"{limits.trace_bytes:,}; shrink the image earlier"
        )


def _check_kernel(step: Transform, effect: Effect, pixels: int, limits: Limits) -> None:
    if effect.kernel_size is None:
        return
    sides = effect.kernel_size(step)
    work = math.prod(sides) * pixels
    if work > limits.blur_work:
        raise VistxError(
            f"a kernel of {sides[0]:,.0f}×{sides[1]:,.0f} on {pixels:,} pixels takes {work:.2g} "
            f"products, over the limit of {limits.blur_work:.2g}; blur less, or resize first"
        )


def _check_instance_masks(before: Stage, peak_shape: Shape, limits: Limits) -> None:
    mask_count = 0
    for target in before.targets.values():
        if isinstance(target, Mask) and target.ndim > 2:
            mask_count += len(target)
    mask_pixels = mask_count * math.prod(peak_shape[-2:])
    if mask_pixels > limits.instance_pixels:
        raise VistxError(
            f"this step needs {mask_pixels:,} pixels for {mask_count:,} instance "
            f"masks, over the limit of {limits.instance_pixels:,}; choose a smaller size"
        )


def _check_pixels(input_pixels: int, peak_shape: Shape, limits: Limits) -> None:
    # An image that is large already may stay so, and may be padded.
    padded_pixels = min(_MAX_GROWTH_OF_LARGE_IMAGE * input_pixels, limits.image_pixels)
    allowed = max(limits.step_pixels, padded_pixels, input_pixels)
    needed = math.prod(peak_shape)
    if needed > allowed:
        raise VistxError(
            f"this step needs {needed:,} pixels (height {peak_shape[-2]:,}, width "
            f"{peak_shape[-1]:,}), over the limit of {allowed:,}; choose a smaller size"
        )


def _shape_in_pixels(stage: Stage, has_channels_last: bool) -> Shape:
    """Return a shape that ends in (H, W), and whose product is the stage's number of pixels.

    A (3, 48, 64) tensor gives (1, 48, 64). Several images count as so many of the largest, so five
    such tensors give (5, 1, 48, 64).
    """
    output = stage.output
    if has_channels_last and isinstance(output, np.ndarray | torch.Tensor):
        height, width, *channels = output.shape  # the step takes it so, whatever its axes are
        return math.ceil(math.prod(channels) / _CHANNELS_PER_PIXEL), height, width

    leaves = [output] if is_image(output) else tree_leaves(output)
    shapes = [shape for shape in map(shape_of, leaves) if len(shape) > 1]
    largest = list(max(shapes, key=math.prod, default=()))

    # Channels in the last two places are resized and padded like any other length.
    leading_axes = (stage.axes or "CHW")[:-2]
    if len(largest) > 2 and "C" in leading_axes:
        channel_axis = leading_axes.index("C")
        largest[channel_axis] = math.ceil(largest[channel_axis] / _CHANNELS_PER_PIXEL)

    if len(shapes) > 1:
        return len(shapes), *largest
    return tuple(largest)
