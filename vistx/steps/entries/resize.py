"""Entries for the steps that resize the whole image.

Each `Entry` describes one transform: its `params` are the constructor's arguments as the pipeline
editor shows them, and its `effect` says what it does to an image's size and padding.
"""

import math

from torchvision.transforms import v2

from vistx import transforms
from vistx.steps.effects import UNKNOWN_SIZE, ResizeEffect
from vistx.steps.entries.common import (
    PADDING_PARAMS,
    RESAMPLING_PARAMS,
    RESIZE_INTERPOLATION,
    SIZE_SLIDER,
    WIDTH_HEIGHT,
    image_size,
    min_max,
    positive_int,
    resize_and_pad_effect,
    scale_size,
)
from vistx.steps.entry import Entry
from vistx.steps.params import BoolParam, Bounds, NumberListParam, NumberParam
from vistx.transforms._fit import ResizeAndPad
from vistx.transforms._sizes import Size


def _resize_size(step: v2.Resize, size: Size) -> Size:
    """Return the size that Resize gives, with torchvision's own rounding."""
    requested = [step.size] if isinstance(step.size, int) else step.size
    if requested and len(requested) == 2:
        return requested[0], requested[1]

    # One number sets the shorter side. `max_size` caps the longer side, or sets it if given alone.
    short, long = sorted(size)
    if requested:
        long = int(requested[0] * long / short)
        short = requested[0]
    if step.max_size and (not requested or long > step.max_size):
        short = int(step.max_size * short / long)
        long = step.max_size

    height, width = size
    if width <= height:
        return long, short
    return short, long


# A step's peak is the largest size that it can give. It is checked against the memory limit.


def _peak_of_random_resize(step: v2.RandomResize, size: Size) -> Size:
    return scale_size(size, step.max_size / min(size))


def _peak_of_random_shortest_size(step: v2.RandomShortestSize, size: Size) -> Size:
    by_shorter_side = max(step.min_size) / min(size)
    by_longer_side = (step.max_size or math.inf) / max(size)
    return scale_size(size, min(by_shorter_side, by_longer_side))


def _peak_of_scale_jitter(step: v2.ScaleJitter, size: Size) -> Size:
    target_width, target_height = step.target_size  # ScaleJitter alone reads the width first
    fitting_factor = min(target_height / size[0], target_width / size[1])
    return scale_size(size, step.scale_range[1] * fitting_factor)


_MAX_SIZE = positive_int(label="longer side", default=None, slider_high=2048, shown_when_none=1024)

ENTRIES = [
    Entry(
        transforms.SmartResizePad,
        summary="Pad what fits, resize what is larger",
        effect=resize_and_pad_effect(has_fixed_size=True),
        params={
            "size": image_size(default=256),
            "keep_aspect": BoolParam(default=False),
            **PADDING_PARAMS,
            "interpolation": RESIZE_INTERPOLATION,
        },
    ),
    Entry(
        transforms.Letterbox,
        summary="Scale up or down to fit, then pad",
        effect=resize_and_pad_effect(has_fixed_size=True),
        params={
            "size": image_size(default=256),
            **PADDING_PARAMS,
            "interpolation": RESIZE_INTERPOLATION,
        },
    ),
    Entry(
        transforms.ResizeToFit,
        summary="Shrink only what is too large",
        effect=ResizeEffect(may_be_random=False, output_size=ResizeAndPad.output_size),
        params={"size": image_size(default=256), "interpolation": RESIZE_INTERPOLATION},
    ),
    Entry(
        v2.Resize,
        summary="Resize the shorter side, or both",
        effect=ResizeEffect(may_be_random=False, output_size=_resize_size),
        params={
            "size": image_size(default=256, one_number="shorter side"),
            "interpolation": RESIZE_INTERPOLATION,
            "max_size": _MAX_SIZE,
            "antialias": BoolParam(default=True),
        },
    ),
    Entry(
        v2.RandomResize,
        summary="Resize the shorter side by chance",
        effect=ResizeEffect(output_size=UNKNOWN_SIZE, peak_size=_peak_of_random_resize),
        params={
            "min_size": positive_int(label="shorter side", default=192, slider_high=1024),
            "max_size": positive_int(label="shorter side", default=320, slider_high=1024),
            **RESAMPLING_PARAMS,
        },
    ),
    Entry(
        v2.RandomShortestSize,
        summary="Resize the shorter side to one of a list",
        effect=ResizeEffect(output_size=UNKNOWN_SIZE, peak_size=_peak_of_random_shortest_size),
        params={
            "min_size": NumberListParam(default=(192, 256, 320)),
            "max_size": _MAX_SIZE,
            **RESAMPLING_PARAMS,
        },
    ),
    Entry(
        v2.ScaleJitter,
        summary="Scale by chance around a size",
        effect=ResizeEffect(output_size=UNKNOWN_SIZE, peak_size=_peak_of_scale_jitter),
        params={
            "target_size": NumberParam(
                default=(256, 256), forms=[WIDTH_HEIGHT], slider=SIZE_SLIDER, bounds=Bounds(low=1)
            ),
            "scale_range": min_max(default=(0.1, 2.0), slider_high=4),
            **RESAMPLING_PARAMS,
        },
    ),
]
