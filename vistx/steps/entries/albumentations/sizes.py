"""Entries for the steps of albumentations that resize, pad or crop.

Each `Entry` describes one transform: its `params` are the constructor's arguments as the pipeline
editor shows them, and its `effect` says what it does to an image's size and padding.
"""

from dataclasses import replace

from vistx.errors import VistxError
from vistx.steps.effects import UNKNOWN_SIZE, ResizeEffect, SizeRule, SpatialEffect, Transform
from vistx.steps.entries.albumentations.shared import (
    BORDER_PARAMS,
    CHANCE_DEFAULT_1,
    INTERPOLATION_PARAMS,
)
from vistx.steps.entries.common import (
    HEIGHT_WIDTH,
    POSITIVE_FACTOR,
    ZERO_TO_ONE,
    amount,
    min_max,
    one_of,
    positive_int,
    scale_size,
)
from vistx.steps.entry import Entry
from vistx.steps.params import BoolParam, Param
from vistx.transforms._sizes import Size, round_up


class _SkippableEffect(SpatialEffect):
    """The step changes the size. If `p` is below 1 it may be skipped, so the size is random."""

    def size_rule(self, step: Transform) -> SizeRule | None:
        if step.p == 1:
            return self.output_size
        return UNKNOWN_SIZE


class _SkippableResizeEffect(_SkippableEffect, ResizeEffect):
    """The step scales the whole image, and crops nothing. It may pick a `max_size` from a list."""

    def size_rule(self, step: Transform) -> SizeRule | None:
        if hasattr(step, "max_size") and not isinstance(step.max_size, int):
            return UNKNOWN_SIZE
        return super().size_rule(step)


def _requested_size(step: Transform, size: Size) -> Size:
    return getattr(step, "size", None) or (step.height, step.width)


def _crop_size(step: Transform, size: Size) -> Size:
    is_too_small = size[0] < step.height or size[1] < step.width
    if is_too_small and not step.pad_if_needed:
        raise VistxError(f"the crop needs an image of {step.height}×{step.width}, got {size}")
    return step.height, step.width


def _longest_max_size(step: Transform, size: Size) -> Size:
    return _scale_side_to_max_size(step, size, side=max(size))


def _smallest_max_size(step: Transform, size: Size) -> Size:
    return _scale_side_to_max_size(step, size, side=min(size))


def _scale_side_to_max_size(step: Transform, size: Size, side: int) -> Size:
    """Return the size at which `side` becomes the step's `max_size`.

    If that is a list or None, only the memory limit uses this size. A list counts as its largest,
    and None as 1, so that the input's own size is the bound.
    """
    new_side = step.max_size or 1
    if isinstance(new_side, list | tuple):
        new_side = max(new_side)
    height, width = scale_size(size, new_side / side)
    return max(1, height), max(1, width)


def _pad_if_needed_size(step: Transform, size: Size) -> Size:
    height, width = size
    least_height = step.min_height or round_up(height, step.pad_height_divisor)
    least_width = step.min_width or round_up(width, step.pad_width_divisor)
    return max(height, least_height), max(width, least_width)


_SIDE = positive_int(label="pixels", default=224, slider_high=1024)
_OPTIONAL_SIDE = positive_int(label="pixels", default=256, slider_high=1024, shown_when_none=32)
_OPTIONAL_DIVISOR = positive_int(label="pixels", default=None, slider_high=128, shown_when_none=32)
_EROSION_RATE = amount(default=0.0, slider_high=1, bounds=ZERO_TO_ONE)
_CROP_PARAMS: dict[str, Param] = {
    "height": _SIDE,
    "width": _SIDE,
    "pad_if_needed": BoolParam(default=False),
    **BORDER_PARAMS,
    "p": CHANCE_DEFAULT_1,
}

ENTRIES = [
    Entry(
        "Resize",
        summary="Resize both sides",
        effect=_SkippableResizeEffect(output_size=_requested_size, has_fixed_size=True),
        params={"height": _SIDE, "width": _SIDE, **INTERPOLATION_PARAMS, "p": CHANCE_DEFAULT_1},
    ),
    Entry(
        "LongestMaxSize",
        summary="Scale the longer side",
        effect=_SkippableResizeEffect(output_size=_longest_max_size),
        params={"max_size": _OPTIONAL_SIDE, **INTERPOLATION_PARAMS, "p": CHANCE_DEFAULT_1},
    ),
    Entry(
        "SmallestMaxSize",
        summary="Scale the shorter one",
        effect=_SkippableResizeEffect(output_size=_smallest_max_size),
        params={"max_size": _OPTIONAL_SIDE, **INTERPOLATION_PARAMS, "p": CHANCE_DEFAULT_1},
    ),
    Entry(
        "PadIfNeeded",
        summary="Pad to a size or a multiple",
        effect=_SkippableEffect(output_size=_pad_if_needed_size, only_pads_and_crops=True),
        params={
            "min_height": _OPTIONAL_SIDE,
            "min_width": _OPTIONAL_SIDE,
            "pad_height_divisor": _OPTIONAL_DIVISOR,
            "pad_width_divisor": _OPTIONAL_DIVISOR,
            "position": one_of(
                "center", "top_left", "top_right", "bottom_left", "bottom_right", "random"
            ),
            **BORDER_PARAMS,
            "p": CHANCE_DEFAULT_1,
        },
    ),
    Entry(
        "CenterCrop",
        summary="Crop the centre",
        effect=_SkippableEffect(
            output_size=_crop_size, has_fixed_size=True, only_pads_and_crops=True
        ),
        params=_CROP_PARAMS,
    ),
    Entry(
        "RandomCrop",
        summary="Crop at a random place",
        effect=_SkippableEffect(
            output_size=_crop_size, has_fixed_size=True, only_pads_and_crops=True
        ),
        params=_CROP_PARAMS,
    ),
    Entry(
        "RandomResizedCrop",
        summary="Crop a random part and resize it",
        effect=_SkippableEffect(output_size=_requested_size, has_fixed_size=True, may_pad=False),
        params={
            "size": replace(_SIDE, default=(224, 224), forms=[HEIGHT_WIDTH]),
            "scale": min_max(default=(0.08, 1.0), slider_high=1),
            "ratio": min_max(default=(3 / 4, 4 / 3), slider_high=4, bounds=POSITIVE_FACTOR),
            **INTERPOLATION_PARAMS,
            "p": CHANCE_DEFAULT_1,
        },
    ),
    Entry(
        "RandomSizedBBoxSafeCrop",
        summary="Crop around all boxes and resize",
        effect=_SkippableEffect(output_size=_requested_size, has_fixed_size=True, may_pad=False),
        params={
            "height": _SIDE,
            "width": _SIDE,
            "erosion_rate": _EROSION_RATE,
            **INTERPOLATION_PARAMS,
            "p": CHANCE_DEFAULT_1,
        },
        needs_targets=True,
    ),
    Entry(
        "BBoxSafeRandomCrop",
        summary="Crop around all boxes",
        effect=SpatialEffect(output_size=UNKNOWN_SIZE, may_pad=False),
        params={"erosion_rate": _EROSION_RATE, "p": CHANCE_DEFAULT_1},
        needs_targets=True,
    ),
    Entry(
        "CropNonEmptyMaskIfExists",
        summary="Crop at a labelled place",
        effect=_SkippableEffect(output_size=_requested_size, has_fixed_size=True, may_pad=False),
        params={"height": _SIDE, "width": _SIDE, "p": CHANCE_DEFAULT_1},
        needs_targets=True,
    ),
]
