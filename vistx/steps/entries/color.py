"""Entries for the steps that change the colours of an image.

Each `Entry` describes one transform: its `params` are the constructor's arguments as the pipeline
editor shows them, and its `effect` says what it does to an image's size and padding. Here that is
`ColorEffect` if the step needs any floats to be in 0..1, and so belongs before Normalize.
"""

from torchvision.transforms import v2

from vistx import transforms
from vistx.steps.effects import ColorEffect, ValuesOnlyEffect
from vistx.steps.entries.common import (
    MIN_MAX,
    NOT_NEGATIVE,
    PLUS_MINUS,
    amount,
    chance,
    int_in_range,
    min_max,
    one_of,
)
from vistx.steps.entry import Entry
from vistx.steps.params import Bounds, NumberParam, Slider

# One number x means (1 - x, 1 + x). None switches the jitter off, and the slider then shows 0.
_JITTER = NumberParam(
    default=0.2,
    forms=[PLUS_MINUS, MIN_MAX],
    slider=Slider(low=0, high=2, step=0.05),
    bounds=NOT_NEGATIVE,
    shown_when_none=0,
)
# A hue is shifted by a fraction of the colour wheel, so 0.5 each way reaches every hue.
_HUE_SLIDER = Slider(low=-0.5, high=0.5, step=0.01)
_HUE_BOUNDS = Bounds(low=-0.5, high=0.5)

ENTRIES = [
    Entry(
        transforms.Invert,
        summary="Swap dark and light",
        effect=ColorEffect(may_be_random=False),
    ),
    Entry(
        v2.RandomInvert,
        summary="Swap dark and light by chance",
        effect=ColorEffect(),
        params={"p": chance()},
    ),
    Entry(
        v2.Grayscale,
        summary="Remove colour",
        effect=ValuesOnlyEffect(may_be_random=False),
        params={"num_output_channels": one_of(1, 3)},
    ),
    Entry(
        v2.ColorJitter,
        summary="Vary brightness, contrast and colour",
        effect=ColorEffect(),
        params={
            "brightness": _JITTER,
            "contrast": _JITTER,
            "saturation": _JITTER,
            "hue": NumberParam(
                default=None,
                forms=[PLUS_MINUS, MIN_MAX],
                slider=_HUE_SLIDER,
                bounds=_HUE_BOUNDS,
                shown_when_none=0,
            ),
        },
    ),
    Entry(
        v2.RandomPhotometricDistort,
        summary="ColorJitter and swapped channels, by chance",
        effect=ColorEffect(),
        params={
            "brightness": min_max(default=(0.875, 1.125), slider_high=2),
            "contrast": min_max(default=(0.5, 1.5), slider_high=2),
            "saturation": min_max(default=(0.5, 1.5), slider_high=2),
            "hue": NumberParam(
                default=(-0.05, 0.05), forms=[MIN_MAX], slider=_HUE_SLIDER, bounds=_HUE_BOUNDS
            ),
            "p": chance(),
        },
    ),
    Entry(
        v2.RandomGrayscale,
        summary="Remove colour by chance",
        effect=ValuesOnlyEffect(),
        params={"p": chance(default=0.1)},
    ),
    Entry(
        v2.RGB,
        summary="Grey to three channels",
        effect=ValuesOnlyEffect(may_be_random=False),
    ),
    Entry(
        v2.RandomChannelPermutation,
        summary="Swap the channels",
        effect=ValuesOnlyEffect(),
    ),
    Entry(
        v2.RandomAutocontrast,
        summary="Stretch the contrast by chance",
        effect=ColorEffect(),
        params={"p": chance()},
    ),
    Entry(
        v2.RandomEqualize,
        summary="Flatten the histogram by chance",
        effect=ColorEffect(),
        params={"p": chance()},
    ),
    Entry(
        v2.RandomPosterize,
        summary="Keep fewer bits by chance",
        effect=ColorEffect(),
        params={"bits": int_in_range(default=4, low=0, high=8), "p": chance()},
    ),
    Entry(
        v2.RandomSolarize,
        summary="Invert the light values by chance",
        effect=ColorEffect(),
        # The threshold is in the image's own units: up to 255 for uint8, and up to 1 for floats.
        params={"threshold": amount(default=128, slider_high=255, step=0.5), "p": chance()},
    ),
]
