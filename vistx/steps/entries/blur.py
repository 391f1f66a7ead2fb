"""Entries for the steps that blur an image, add noise to it or erase a part of it.

Each `Entry` describes one transform: its `params` are the constructor's arguments as the pipeline
editor shows them, and its `effect` says what it does to an image's size and padding.
"""

from operator import attrgetter

from torchvision.transforms import v2

from vistx.steps.effects import ColorEffect, EraseEffect, ValuesOnlyEffect
from vistx.steps.entries.common import (
    FILL_OR_RANDOM,
    FIXED,
    MIN_MAX,
    NOT_NEGATIVE,
    WIDTH_HEIGHT,
    amount,
    chance,
    min_max,
)
from vistx.steps.entry import Entry
from vistx.steps.params import BoolParam, Bounds, NumberParam, Slider

# Each of the `forms` is one way to write the argument, as the labels of its numbers.
ENTRIES = [
    Entry(
        v2.GaussianBlur,
        summary="Blur",
        # The size of the kernel is given so that a blur that would take too long is refused.
        effect=ValuesOnlyEffect(kernel_size=attrgetter("kernel_size")),
        params={
            "kernel_size": NumberParam(
                default=5,
                forms=[("side",), WIDTH_HEIGHT],
                slider=Slider(low=1, high=51, step=2),
                bounds=Bounds(low=1),
            ),
            "sigma": NumberParam(
                default=(0.1, 2.0),
                forms=[FIXED, MIN_MAX],
                slider=Slider(low=0.1, high=8, step=0.1),
                bounds=NOT_NEGATIVE,
            ),
        },
    ),
    Entry(
        v2.RandomAdjustSharpness,
        summary="Sharpen or soften by chance",
        effect=ColorEffect(),  # unlike a blur, it clamps floats to 0..1
        params={"sharpness_factor": amount(default=2, slider_high=8), "p": chance()},
    ),
    Entry(
        v2.GaussianNoise,
        summary="Add noise to a tensor",
        effect=ValuesOnlyEffect(),
        params={
            "sigma": amount(default=0.1, slider_high=1),
            "mean": NumberParam(
                default=0.0, forms=[("amount",)], slider=Slider(low=-1, high=1, step=0.01)
            ),
            "clip": BoolParam(default=True),
        },
    ),
    Entry(
        v2.JPEG,
        summary="Compress and decode",
        effect=ValuesOnlyEffect(),
        params={
            "quality": NumberParam(
                default=(30, 90),
                forms=[FIXED, MIN_MAX],
                slider=Slider(low=1, high=100, step=1),
                bounds=Bounds(low=1, high=100),
            )
        },
    ),
    Entry(
        v2.RandomErasing,
        summary="Blank a box of a tensor by chance",
        effect=EraseEffect(),
        params={
            "p": chance(),
            "scale": min_max(default=(0.02, 0.33), slider_high=1),
            "ratio": min_max(default=(0.3, 3.3), slider_high=4),
            "value": FILL_OR_RANDOM,
            "inplace": BoolParam(default=False),
        },
    ),
]
