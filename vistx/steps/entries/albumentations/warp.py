"""Entries for the steps of albumentations that flip, turn, warp or cut holes.

Each `Entry` describes one transform: its `params` are the constructor's arguments as the pipeline
editor shows them, and its `effect` says what it does to an image's size and padding. A `default`
is what the editor starts a new step with, and need not be the library's.
"""

from vistx.steps.effects import UNKNOWN_SIZE, SizeRule, SpatialEffect, Transform, same_size
from vistx.steps.entries.albumentations.shared import (
    BORDER_PARAMS,
    CHANCE_DEFAULT_1,
    INTERPOLATION_PARAMS,
    symmetric_range,
)
from vistx.steps.entries.common import FILL_OR_RANDOM, FIXED, MIN_MAX, chance, min_max
from vistx.steps.entry import Entry
from vistx.steps.params import BoolParam, Bounds, NumberParam, Slider


class _WarpEffect(SpatialEffect):
    """The step keeps the size, unless an option makes it fit the canvas to the warped image."""

    def size_rule(self, step: Transform) -> SizeRule | None:
        fits_canvas = getattr(step, "crop_border", False) or getattr(step, "fit_output", False)
        if fits_canvas or not getattr(step, "keep_size", True):
            return UNKNOWN_SIZE
        return same_size


ENTRIES = [
    Entry(
        "HorizontalFlip",
        summary="Swap left and right",
        effect=SpatialEffect(may_pad=False),
        params={"p": chance()},
    ),
    Entry(
        "VerticalFlip",
        summary="Swap top and bottom",
        effect=SpatialEffect(may_pad=False),
        params={"p": chance()},
    ),
    Entry(
        "Transpose",
        summary="Swap rows and columns",
        # It runs by chance, so the result may be (H, W) or (W, H).
        effect=SpatialEffect(output_size=UNKNOWN_SIZE, may_pad=False),
        params={"p": chance()},
    ),
    Entry(
        "RandomRotate90",
        summary="Turn by quarters",
        effect=SpatialEffect(output_size=UNKNOWN_SIZE, may_pad=False),
        params={"p": CHANCE_DEFAULT_1},
    ),
    Entry(
        "Rotate",
        summary="Rotate",
        effect=_WarpEffect(),
        params={
            "limit": symmetric_range(limit=30, slider_high=180, step=0.5),
            **INTERPOLATION_PARAMS,
            **BORDER_PARAMS,
            "p": chance(),
        },
    ),
    Entry(
        "Affine",
        summary="Scale, shift, rotate and shear",
        effect=_WarpEffect(),
        params={
            "scale": NumberParam(
                default=(0.9, 1.1),
                forms=[FIXED, MIN_MAX],
                slider=Slider(low=0.1, high=3, step=0.01),
                bounds=Bounds(low=0.01, high=100),
            ),
            "translate_percent": NumberParam(
                default=None,
                forms=[FIXED, MIN_MAX],
                slider=Slider(low=-1, high=1, step=0.01),
                shown_when_none=(0, 0),
            ),
            "rotate": NumberParam(
                default=(-15, 15),
                forms=[FIXED, MIN_MAX],
                slider=Slider(low=-180, high=180, step=0.5),
            ),
            "shear": NumberParam(
                default=(0, 0), forms=[FIXED, MIN_MAX], slider=Slider(low=-45, high=45, step=0.5)
            ),
            "keep_ratio": BoolParam(default=False),
            **INTERPOLATION_PARAMS,
            **BORDER_PARAMS,
            "p": chance(),
        },
    ),
    Entry(
        "ShiftScaleRotate",
        summary="Shift, scale and rotate",
        effect=_WarpEffect(),
        params={
            "shift_limit": symmetric_range(limit=0.0625, slider_high=1),
            "scale_limit": symmetric_range(limit=0.1, slider_high=0.9),
            "rotate_limit": symmetric_range(limit=45, slider_high=180, step=0.5),
            **INTERPOLATION_PARAMS,
            **BORDER_PARAMS,
            "p": chance(),
        },
    ),
    Entry(
        "Perspective",
        summary="Tilt",
        effect=_WarpEffect(),
        params={
            "scale": min_max(default=(0.05, 0.1), slider_high=0.3),
            **BORDER_PARAMS,
            "p": chance(),
        },
    ),
    Entry(
        "CoarseDropout",
        summary="Blank some boxes",
        # It moves no pixel, but its holes show nothing of the image, and so count as padding.
        # vistx looks for new padding only after a SpatialEffect.
        effect=SpatialEffect(),
        params={
            "num_holes_range": NumberParam(
                default=(1, 2),
                forms=[MIN_MAX],
                slider=Slider(low=1, high=16, step=1),
                bounds=Bounds(low=1, high=999),
            ),
            "hole_height_range": min_max(default=(0.1, 0.2), slider_high=1),
            "hole_width_range": min_max(default=(0.1, 0.2), slider_high=1),
            "fill": FILL_OR_RANDOM,
            "p": chance(),
        },
    ),
]
