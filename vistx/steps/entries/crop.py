"""Entries for the steps that cut out a part of an image.

Each `Entry` describes one transform: its `params` are the constructor's arguments as the pipeline
editor shows them, and its `effect` says what it does to an image's size and padding.
"""

from torchvision.transforms import v2

from vistx.errors import VistxError
from vistx.steps.effects import UNKNOWN_SIZE, ManyCropsEffect, SpatialEffect
from vistx.steps.entries.common import (
    FILL,
    MIN_MAX,
    NOT_NEGATIVE,
    PADDING_MODE,
    POSITIVE_FACTOR,
    RESAMPLING_PARAMS,
    amount,
    image_size,
    int_in_range,
)
from vistx.steps.entries.pad import PADDING_FORMS, PADDING_SLIDER, padded_size
from vistx.steps.entry import Entry
from vistx.steps.params import BoolParam, Bounds, NumberParam, Slider
from vistx.transforms._sizes import Size


def _crop_size(step: v2.CenterCrop | v2.RandomResizedCrop, size: Size) -> Size:
    return step.size[0], step.size[1]


def _random_crop_canvas(step: v2.RandomCrop, size: Size) -> Size:
    """Return the size of the padded image that RandomCrop crops from."""
    height, width = padded_size(step, size)
    if not step.pad_if_needed:
        return height, width
    # RandomCrop adds the whole missing length on both sides.
    missing_height = max(0, step.size[0] - height)
    missing_width = max(0, step.size[1] - width)
    return height + 2 * missing_height, width + 2 * missing_width


def _random_crop_size(step: v2.RandomCrop, size: Size) -> Size:
    height, width = _random_crop_canvas(step, size)
    if height < step.size[0] or width < step.size[1]:
        raise VistxError(f"RandomCrop needs an image of at least {step.size}, got {size}")
    return step.size[0], step.size[1]


_SIZE = image_size(default=224)
_SHARE_OF_SIDE = Bounds(low=0.01, high=1)

# Each of the `forms` is one way to write the argument, as the labels of its numbers.
ENTRIES = [
    Entry(
        v2.CenterCrop,
        summary="Crop the centre; pads a smaller image",
        effect=SpatialEffect(
            may_be_random=False,
            output_size=_crop_size,
            has_fixed_size=True,
            only_pads_and_crops=True,
        ),
        params={"size": _SIZE},
    ),
    Entry(
        v2.RandomCrop,
        summary="Crop at a random place",
        effect=SpatialEffect(
            output_size=_random_crop_size,
            has_fixed_size=True,
            peak_size=_random_crop_canvas,
            only_pads_and_crops=True,
        ),
        params={
            "size": _SIZE,
            "padding": NumberParam(
                default=None, forms=PADDING_FORMS, slider=PADDING_SLIDER, shown_when_none=0
            ),
            "pad_if_needed": BoolParam(default=False),
            "fill": FILL,
            "padding_mode": PADDING_MODE,
        },
    ),
    Entry(
        v2.RandomResizedCrop,
        summary="Crop a random part and resize it",
        effect=SpatialEffect(output_size=_crop_size, has_fixed_size=True, may_pad=False),
        params={
            "size": _SIZE,
            "scale": NumberParam(
                default=(0.08, 1.0),
                forms=[MIN_MAX],
                slider=Slider(low=0.01, high=1, step=0.01),
                bounds=NOT_NEGATIVE,
            ),
            "ratio": NumberParam(
                default=(3 / 4, 4 / 3),
                forms=[MIN_MAX],
                slider=Slider(low=0.1, high=4, step=0.01),
                bounds=POSITIVE_FACTOR,
            ),
            **RESAMPLING_PARAMS,
        },
    ),
    Entry(
        v2.RandomIoUCrop,
        summary="Crop around some boxes, as SSD does",
        # It only crops: all pixels move by one offset, and none is added.
        effect=SpatialEffect(output_size=UNKNOWN_SIZE, may_pad=False, only_pads_and_crops=True),
        params={
            "min_scale": amount(default=0.3, slider_high=1, bounds=_SHARE_OF_SIDE),
            "max_scale": amount(default=1.0, slider_high=1, bounds=_SHARE_OF_SIDE),
            "min_aspect_ratio": amount(default=0.5, slider_high=4),
            "max_aspect_ratio": amount(default=2.0, slider_high=4),
            "trials": int_in_range(default=40, low=1, high=200),
        },
        needs_targets=True,
    ),
    # These two return several images, which a rule for one size does not describe.
    Entry(
        v2.FiveCrop,
        summary="The corners and the centre",
        effect=ManyCropsEffect(may_be_random=False, output_size=UNKNOWN_SIZE),
        params={"size": _SIZE},
    ),
    Entry(
        v2.TenCrop,
        summary="Those five, and their flips",
        effect=ManyCropsEffect(may_be_random=False, output_size=UNKNOWN_SIZE),
        params={"size": _SIZE, "vertical_flip": BoolParam(default=False)},
    ),
]
