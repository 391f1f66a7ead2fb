"""Entries for the steps that pad an image and scale nothing.

Each `Entry` describes one transform: its `params` are the constructor's arguments as the pipeline
editor shows them, and its `effect` says what it does to an image's size and padding.
"""

import numpy as np
from torchvision.transforms import v2

from vistx import transforms
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import UNKNOWN_SIZE, SpatialEffect
from vistx.steps.entries.common import (
    FILL,
    PADDING_MODE,
    PADDING_PARAMS,
    X_Y,
    chance,
    image_size,
    min_max,
    positive_int,
    resize_and_pad_effect,
    scale_size,
)
from vistx.steps.entry import Entry
from vistx.steps.params import NumberParam, Slider
from vistx.transforms._sizes import Size

# A padding is one, two or four numbers, with these labels.
PADDING_FORMS = [("all",), X_Y, ("left", "top", "right", "bottom")]
PADDING_SLIDER = Slider(low=0, high=128, step=1)


def padded_size(step: v2.Pad | v2.RandomCrop, size: Size) -> Size:
    """Return the size of an image after the step's `padding`, in any of its forms."""
    padding = adapter_of(type(step)).argument_of(step, "padding") or 0
    sides = np.atleast_1d(np.array(padding)).tolist()
    # Repeating one number, or (x, y), gives all four sides in torchvision's order.
    left, top, right, bottom = sides * (4 // len(sides))
    return top + size[0] + bottom, left + size[1] + right


def _largest_zoom_out(step: v2.RandomZoomOut, size: Size) -> Size:
    return scale_size(size, step.side_range[1])


# vistx's padding transforms are `ResizeAndPad`s that never resize.
ENTRIES = [
    Entry(
        transforms.PadToSize,
        summary="Pad to at least a size",
        effect=resize_and_pad_effect(has_fixed_size=False),
        params={"size": image_size(default=256), **PADDING_PARAMS},
    ),
    Entry(
        transforms.PadToSquare,
        summary="Pad the shorter side",
        effect=resize_and_pad_effect(has_fixed_size=False),
        params=PADDING_PARAMS,
    ),
    Entry(
        transforms.PadToMultiple,
        summary="Pad each side to a multiple",
        effect=resize_and_pad_effect(has_fixed_size=False),
        params={
            "multiple": positive_int(label="pixels", default=32, slider_high=128),
            **PADDING_PARAMS,
        },
    ),
    Entry(
        v2.Pad,
        summary="Pad by a number of pixels",
        effect=SpatialEffect(
            may_be_random=False, output_size=padded_size, only_pads_and_crops=True
        ),
        params={
            "padding": NumberParam(default=16, forms=PADDING_FORMS, slider=PADDING_SLIDER),
            "fill": FILL,
            "padding_mode": PADDING_MODE,
        },
    ),
    Entry(
        v2.RandomZoomOut,
        summary="Put on a larger canvas by chance",
        effect=SpatialEffect(output_size=UNKNOWN_SIZE, peak_size=_largest_zoom_out),
        params={
            "side_range": min_max(default=(1.0, 4.0), slider_high=4),
            "fill": FILL,
            "p": chance(),
        },
    ),
]
