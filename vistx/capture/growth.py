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

# The limits are in pixels, each of which may have up to so many channels.
_CHANNELS_IN_A_PIXEL = 4


def check_growth(
    step: Transform, effect: Effect, before: Stage, limits: Limits, gets_labels: bool = False
) -> None:
    """Raise if a known step would pass a limit on this stage's image, or on its label masks."""
    shape = _pixel_shape(before, adapter_of(type(step)).has_channels_last)
    if len(shape) < 2:
        return
    pixels = math.prod(shape)
    peak = effect.peak_shape(step, shape)

    sides = effect.kernel_size(step) if effect.kernel_size else (0, 0)
    work = math.prod(sides) * pixels
    if work > limits.blur_work:
        raise VistxError(
            f"a kernel of {sides[0]:,.0f}×{sides[1]:,.0f} on {pixels:,} pixels takes {work:.2g} "
            f"products, over the limit of {limits.blur_work:.2g}; blur less, or resize first"
        )

    planes = sum(len(x) for x in before.targets.values() if isinstance(x, Mask) and x.ndim > 2)
    mask_pixels = planes * math.prod(peak[-2:])
    if gets_labels and mask_pixels > limits.instance_pixels:
        raise VistxError(
            f"this step needs {mask_pixels:,} pixels for {planes:,} instance "
            f"masks, over the limit of {limits.instance_pixels:,}; choose a smaller size"
        )

    # An image that is large already may stay so, and may be padded to twice its pixels.
    allowed = max(limits.step_pixels, min(2 * pixels, limits.image_pixels), pixels)
    if math.prod(peak) > allowed:
        raise VistxError(
            f"this step needs {math.prod(peak):,} pixels (height {peak[-2]:,}, width "
            f"{peak[-1]:,}), over the limit of {allowed:,}; choose a smaller size"
        )


def check_bytes(held: int, limits: Limits) -> None:
    if held > limits.trace_bytes:
        raise VistxError(
            f"the steps up to here take {held:,} bytes to show, over the limit of "
            f"{limits.trace_bytes:,}; shrink the image earlier"
        )


def _pixel_shape(stage: Stage, has_channels_last: bool) -> Shape:
    """Return the shape of the largest image in pixels, after their number if there are several."""
    if has_channels_last and isinstance(stage.output, np.ndarray | torch.Tensor):
        height, width, *channels = stage.output.shape  # whatever its axes really are
        return math.ceil(math.prod(channels) / _CHANNELS_IN_A_PIXEL), height, width
    leaves = [stage.output] if is_image(stage.output) else tree_leaves(stage.output)
    shapes = [shape for shape in map(shape_of, leaves) if len(shape) > 1]
    shape = list(max(shapes, key=math.prod, default=()))
    # Channels in the last two places are resized and padded like any other length.
    channel = (stage.axes or "CHW")[:-2].find("C")
    if len(shape) > 2 and channel >= 0:
        shape[channel] = math.ceil(shape[channel] / _CHANNELS_IN_A_PIXEL)
    return (len(shapes), *shape) if len(shapes) > 1 else tuple(shape)
