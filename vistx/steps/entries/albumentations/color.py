"""Entries for the steps of albumentations that change values, and its containers.

Each `Entry` describes one transform: its `params` are the constructor's arguments as the pipeline
editor shows them, and its `effect` says what it does to an image's size and padding. A `default`
is what the editor starts a new step with, and need not be the library's.
"""

from dataclasses import replace

from vistx.records.sample import Normalization
from vistx.steps.effects import ContainerEffect, NormalizeEffect, Transform, ValuesOnlyEffect
from vistx.steps.entries.albumentations.shared import (
    CHANCE_DEFAULT_1,
    symmetric_range,
)
from vistx.steps.entries.common import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    MIN_MAX,
    NOT_NEGATIVE,
    PLUS_MINUS,
    POSITIVE_DIVISOR,
    amount,
    chance,
    min_max,
    one_of,
)
from vistx.steps.entry import Entry
from vistx.steps.params import (
    BoolParam,
    Bounds,
    NumberParam,
    PerChannelParam,
    Slider,
    StepsParam,
)


class _ScaleAndNormalizeEffect(NormalizeEffect):
    """The step divides by `max_pixel_value` first. Only its "standard" mode uses a given mean.

    The editor has no control for the mode, but a user's own object may have any.
    """

    def normalizations(self, step: Transform) -> tuple[Normalization, ...]:
        if step.normalization == "standard":
            return super().normalizations(step)
        return ()

    def divisor(self, step: Transform) -> float:
        return step.max_pixel_value or 1


_HSV_SHIFT = symmetric_range(limit=20, slider_high=180, step=0.5)
_RGB_SHIFT = symmetric_range(limit=20, slider_high=255, step=0.5)
# Each of the `forms` is one way to write the argument, as the labels of its numbers.
_JITTER = NumberParam(
    default=(0.8, 1.2),
    forms=[PLUS_MINUS, MIN_MAX],
    slider=Slider(low=0, high=2, step=0.05),
    bounds=NOT_NEGATIVE,
)
_BLUR_LIMIT = NumberParam(
    default=(3, 7),
    forms=[("max",), MIN_MAX],
    slider=Slider(low=3, high=31, step=2),
    bounds=Bounds(low=0, high=99),
)
_CHANNEL_FORMS = [("all",), ("R", "G", "B")]
_CHANNEL_SLIDER = Slider(low=0, high=1, step=0.001)
_STEPS = StepsParam(default=({"transform": "A.HorizontalFlip"}, {"transform": "A.VerticalFlip"}))

ENTRIES = [
    Entry(
        "RandomBrightnessContrast",
        summary="Vary brightness and contrast",
        effect=ValuesOnlyEffect(),
        params={
            "brightness_limit": symmetric_range(limit=0.2, slider_high=1),
            "contrast_limit": symmetric_range(limit=0.2, slider_high=1),
            "p": chance(),
        },
    ),
    Entry(
        "HueSaturationValue",
        summary="Shift hue, saturation and value",
        effect=ValuesOnlyEffect(),
        params={
            "hue_shift_limit": _HSV_SHIFT,
            "sat_shift_limit": _HSV_SHIFT,
            "val_shift_limit": _HSV_SHIFT,
            "p": chance(),
        },
    ),
    Entry(
        "RGBShift",
        summary="Shift each channel",
        effect=ValuesOnlyEffect(),
        params={
            "r_shift_limit": _RGB_SHIFT,
            "g_shift_limit": _RGB_SHIFT,
            "b_shift_limit": _RGB_SHIFT,
            "p": chance(),
        },
    ),
    Entry(
        "ColorJitter",
        summary="Vary brightness, contrast and colour",
        effect=ValuesOnlyEffect(),
        params={
            "brightness": _JITTER,
            "contrast": _JITTER,
            "saturation": _JITTER,
            "hue": symmetric_range(limit=0.1, slider_high=0.5),
            "p": chance(),
        },
    ),
    Entry(
        "RandomGamma",
        summary="Vary gamma",
        effect=ValuesOnlyEffect(),
        params={"gamma_limit": min_max(default=(80, 120), slider_high=300), "p": chance()},
    ),
    Entry(
        "ToGray",
        summary="Remove colour",
        effect=ValuesOnlyEffect(),
        params={"num_output_channels": replace(one_of(1, 3), default=3), "p": chance()},
    ),
    Entry(
        "CLAHE",
        summary="Local contrast",
        effect=ValuesOnlyEffect(),
        params={
            "clip_limit": NumberParam(
                default=(3, 7),
                forms=[("max",), MIN_MAX],
                slider=Slider(low=1, high=16, step=0.5),
                bounds=Bounds(low=0, high=99),
            ),
            "p": chance(),
        },
    ),
    Entry(
        "Blur",
        summary="Blur with a box",
        effect=ValuesOnlyEffect(),
        params={"blur_limit": _BLUR_LIMIT, "p": chance()},
    ),
    Entry(
        "MedianBlur",
        summary="Blur with the median",
        effect=ValuesOnlyEffect(),
        params={"blur_limit": _BLUR_LIMIT, "p": chance()},
    ),
    Entry(
        "MotionBlur",
        summary="Blur along a line",
        effect=ValuesOnlyEffect(),
        params={"blur_limit": _BLUR_LIMIT, "p": chance()},
    ),
    Entry(
        "GaussianBlur",
        summary="Blur",
        effect=ValuesOnlyEffect(),
        params={"blur_limit": _BLUR_LIMIT, "p": chance()},
    ),
    Entry(
        "GaussNoise",
        summary="Add noise",
        effect=ValuesOnlyEffect(),
        params={"std_range": min_max(default=(0.05, 0.1), slider_high=1), "p": chance()},
    ),
    Entry(
        "Normalize",
        summary="Scale, subtract the mean, divide by the std",
        effect=_ScaleAndNormalizeEffect(),
        params={
            "mean": PerChannelParam(
                default=IMAGENET_MEAN, forms=_CHANNEL_FORMS, slider=_CHANNEL_SLIDER
            ),
            "std": PerChannelParam(
                default=IMAGENET_STD,
                forms=_CHANNEL_FORMS,
                slider=_CHANNEL_SLIDER,
                bounds=POSITIVE_DIVISOR,
            ),
            "max_pixel_value": amount(
                default=255.0, slider_high=255, step=0.5, bounds=POSITIVE_DIVISOR
            ),
            "p": CHANCE_DEFAULT_1,
        },
    ),
    Entry(
        "ToTensorV2",
        summary="To a (C, H, W) tensor",
        effect=ValuesOnlyEffect(),
        params={"transpose_mask": BoolParam(default=False), "p": CHANCE_DEFAULT_1},
    ),
    Entry(
        "OneOf",
        summary="Run one of these",
        effect=ContainerEffect(),
        params={"transforms": _STEPS, "p": chance()},
    ),
    Entry(
        "Sequential",
        summary="Run these by chance",
        effect=ContainerEffect(),
        params={"transforms": _STEPS, "p": chance()},
    ),
    Entry(
        "Compose",
        summary="Run these in order",
        effect=ContainerEffect(),
        params={"transforms": _STEPS, "p": chance(default=1.0)},
    ),
]
