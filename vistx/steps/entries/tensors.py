"""Entries for the steps that convert types, normalise values or tidy boxes.

Each `Entry` describes one transform: its `params` are the constructor's arguments as the pipeline
editor shows them, and its `effect` says what it does to an image's size and padding. A `default`
is what the editor starts a new step with, and need not be the library's.
"""

import torch
from torchvision.transforms import v2

from vistx.steps.effects import IdentityEffect, NormalizeEffect, ValuesOnlyEffect
from vistx.steps.entries.common import IMAGENET_MEAN, IMAGENET_STD, POSITIVE_DIVISOR, amount, one_of
from vistx.steps.entry import Entry
from vistx.steps.params import BoolParam, Bounds, ChoiceParam, PerChannelParam, Slider

_FLOAT_DTYPES = ("float32", "float16", "bfloat16", "float64")
_INTEGER_DTYPES = ("uint8", "uint16", "int16", "int32", "int64")
_DTYPE = ChoiceParam(
    default="float32",
    options={name: getattr(torch, name) for name in _FLOAT_DTYPES + _INTEGER_DTYPES},
)
_PIL_MODE = one_of(None, "L", "RGB", "RGBA", "LA", "CMYK", "YCbCr", "HSV", "I", "I;16", "F")
# The labels of the sliders for a mean or a std of one to four channels.
_CHANNEL_FORMS = [("all",), ("grey", "alpha"), ("R", "G", "B"), ("R", "G", "B", "A")]
_CHANNEL_SLIDER = Slider(low=0, high=1, step=0.001)

ENTRIES = [
    Entry(
        v2.ToImage,
        summary="PIL image to (C, H, W) tensor",
        effect=ValuesOnlyEffect(may_be_random=False),
    ),
    Entry(
        v2.ToDtype,
        summary="Change the dtype",
        effect=ValuesOnlyEffect(may_be_random=False),
        params={"dtype": _DTYPE, "scale": BoolParam(default=True)},
    ),
    Entry(
        v2.Normalize,
        summary="Subtract the mean, divide by the std",
        effect=NormalizeEffect(may_be_random=False),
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
            "inplace": BoolParam(default=False),
        },
    ),
    Entry(
        v2.ToTensor,
        summary="PIL image to a 0..1 tensor",
        effect=ValuesOnlyEffect(may_be_random=False),
    ),
    Entry(
        v2.PILToTensor,
        summary="PIL image to a uint8 tensor",
        effect=ValuesOnlyEffect(may_be_random=False),
    ),
    Entry(
        v2.ConvertImageDtype,
        summary="Change the dtype, and scale",
        effect=ValuesOnlyEffect(may_be_random=False),
        params={"dtype": _DTYPE},
    ),
    Entry(
        v2.ToPILImage,
        summary="Tensor to PIL image",
        effect=ValuesOnlyEffect(may_be_random=False),
        params={"mode": _PIL_MODE},
    ),
    Entry(
        v2.ToPureTensor,
        summary="Drop the tv_tensors class",
        effect=ValuesOnlyEffect(may_be_random=False),
    ),
    # These two pass on the very same image object, and change only the boxes.
    Entry(
        v2.ClampBoundingBoxes,
        summary="Keep boxes inside the image",
        effect=IdentityEffect(may_be_random=False),
        params={"clamping_mode": one_of("auto", "soft", "hard", None)},
    ),
    Entry(
        v2.SanitizeBoundingBoxes,
        summary="Drop empty boxes",
        effect=IdentityEffect(may_be_random=False),
        params={
            "min_size": amount(default=1.0, slider_high=32, step=0.5, bounds=Bounds(low=1)),
            "min_area": amount(default=1.0, slider_high=1024, step=0.5, bounds=Bounds(low=1)),
            "labels_getter": one_of("default", None),
        },
        needs_targets=True,
    ),
]
