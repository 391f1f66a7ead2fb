"""Refuse a step that would take too much memory or time, before it runs."""

import math

import numpy as np
import torch
from torchvision.tv_tensors import Mask

from vistx._compat import tree_leaves
from vistx.data.layout import shape_of
from vistx.errors import VistxError
from vistx.limits import Limits
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import Effect, Shape, Transform
from vistx.tracing.stage import Stage


def check_growth(step: Transform, effect: Effect, before: Stage, limits: Limits) -> None:
    if len(shape := _pixel_shape(before, adapter_of(type(step)).has_channels_last)) < 2:
        return
    pixels, peak = math.prod(shape), effect.peak_shape(step, shape)
    sides = effect.kernel(step) if effect.kernel else (0, 0)
    if (work := math.prod(sides) * pixels) > limits.blur_work:
        raise VistxError(
            f"a kernel of {sides[0]:,.0f}×{sides[1]:,.0f} on {pixels:,} pixels takes {work:.2g} "
            f"products, over the limit of {limits.blur_work:.2g}; blur less, or resize first"
        )
    planes = sum(len(x) for x in before.targets.values() if isinstance(x, Mask) and x.ndim > 2)
    if before.target is not None and planes * math.prod(peak[-2:]) > limits.instance_pixels:
        raise VistxError(
            f"this step needs {planes * math.prod(peak[-2:]):,} pixels for {planes:,} instance "
            f"masks, over the limit of {limits.instance_pixels:,}; choose a smaller size"
        )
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
    """Of the largest image, with four channels as one, after how many there are if several."""
    if has_channels_last and isinstance(stage.output, np.ndarray | torch.Tensor):
        height, width, *channels = stage.output.shape  # whatever its axes really are
        return -(-math.prod(channels) // 4), height, width
    shapes = [shape for shape in map(shape_of, tree_leaves(stage.output)) if len(shape) > 1]
    shape = list(max(shapes, key=math.prod, default=()))
    # Channels in the last two places are resized and padded like any other length.
    if len(shape) > 2 and (channel := (stage.axes or "CHW")[:-2].find("C")) >= 0:
        shape[channel] = -(-shape[channel] // 4)
    return (len(shapes), *shape) if len(shapes) > 1 else tuple(shape)
