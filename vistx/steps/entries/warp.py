"""Entries for the steps that rotate, shear, bend or flip an image.

Each `Entry` describes one transform: its `params` are the constructor's arguments as the pipeline
editor shows them, and its `effect` says what it does to an image's size and padding. A bare
`SpatialEffect()` means that the step moves pixels, keeps the size and may add padding. A
`RotateEffect()` also allows for `expand`, which changes the size.

The `forms` of a number are the ways to write it, as the labels of its sliders: with
`[("both",), ("x", "y")]` the user may give one number for both axes, or two.
"""

from torchvision.transforms import v2

from vistx import transforms as vistx_transforms
from vistx.steps.effects import RotateEffect, SpatialEffect
from vistx.steps.entries.common import (
    FILL,
    FILL_OR_BORDER,
    MIN_MAX,
    PLUS_MINUS,
    POSITIVE_FACTOR,
    X_Y,
    ZERO_TO_ONE,
    amount,
    chance,
    warp_interpolation,
)
from vistx.steps.entry import Entry
from vistx.steps.params import BoolParam, NumberParam, Param, Slider

# ElasticTransform smooths its random displacements with a kernel of this many sigmas, plus a pixel.
# The effect reports that size, so that a step that would take minutes is refused before it runs.
_SIGMAS_IN_ELASTIC_KERNEL = 8


def _elastic_kernel_size(step: v2.ElasticTransform) -> list[float]:
    side = _SIGMAS_IN_ELASTIC_KERNEL * max(step.sigma) + 1
    return [side, side]


_DEGREES = NumberParam(
    default=10, forms=[PLUS_MINUS, MIN_MAX], slider=Slider(low=-180, high=180, step=0.5)
)
# None is the image's centre. `shown_when_none` is only where the sliders rest meanwhile.
_CENTER = NumberParam(
    default=None, forms=[X_Y], slider=Slider(low=0, high=1024, step=0.5), shown_when_none=(0, 0)
)
_ROTATION_PARAMS: dict[str, Param] = {
    "degrees": _DEGREES,
    "interpolation": warp_interpolation(default="nearest"),
    "expand": BoolParam(default=False),
}
_AFFINE_PARAMS: dict[str, Param] = {
    "degrees": _DEGREES,
    "translate": NumberParam(
        default=None,
        forms=[X_Y],
        slider=Slider(low=0, high=1, step=0.01),
        bounds=ZERO_TO_ONE,
        shown_when_none=(0, 0),
    ),
    "scale": NumberParam(
        default=None,
        forms=[MIN_MAX],
        slider=Slider(low=0.1, high=3, step=0.01),
        bounds=POSITIVE_FACTOR,
        shown_when_none=(1, 1),
    ),
    "shear": NumberParam(
        default=None,
        forms=[PLUS_MINUS, MIN_MAX, ("x min", "x max", "y min", "y max")],
        slider=Slider(low=-45, high=45, step=0.5),
        shown_when_none=0,
    ),
    "interpolation": warp_interpolation(default="nearest"),
}

ENTRIES = [
    Entry(
        vistx_transforms.RandomAffine,
        summary="torchvision's, with border fill",
        effect=SpatialEffect(),
        params={**_AFFINE_PARAMS, "fill": FILL_OR_BORDER, "center": _CENTER},
    ),
    Entry(
        vistx_transforms.RandomRotation,
        summary="torchvision's, with border fill",
        effect=RotateEffect(),
        params={**_ROTATION_PARAMS, "fill": FILL_OR_BORDER, "center": _CENTER},
    ),
    Entry(
        v2.RandomAffine,
        summary="Rotate, shift, scale and shear",
        effect=SpatialEffect(),
        params={**_AFFINE_PARAMS, "fill": FILL, "center": _CENTER},
    ),
    Entry(
        v2.RandomRotation,
        summary="Rotate",
        effect=RotateEffect(),
        params={**_ROTATION_PARAMS, "fill": FILL, "center": _CENTER},
    ),
    Entry(
        v2.RandomPerspective,
        summary="Tilt by chance",
        effect=SpatialEffect(),
        params={
            "distortion_scale": amount(default=0.5, slider_high=1, bounds=ZERO_TO_ONE),
            "p": chance(),
            "interpolation": warp_interpolation(default="bilinear"),
            "fill": FILL,
        },
    ),
    Entry(
        v2.ElasticTransform,
        summary="Ripple",
        effect=SpatialEffect(kernel_size=_elastic_kernel_size),
        params={
            "alpha": NumberParam(
                default=50.0,
                forms=[("both",), X_Y],
                slider=Slider(low=0, high=250, step=0.5),
                always_float=True,
            ),
            "sigma": NumberParam(
                default=5.0,
                forms=[("both",), X_Y],
                slider=Slider(low=0, high=16, step=0.1),
                always_float=True,
            ),
            "interpolation": warp_interpolation(default="bilinear"),
            "fill": FILL,
        },
    ),
    Entry(
        v2.RandomHorizontalFlip,
        summary="Swap left and right",
        effect=SpatialEffect(may_pad=False),
        params={"p": chance()},
    ),
    Entry(
        v2.RandomVerticalFlip,
        summary="Swap top and bottom",
        effect=SpatialEffect(may_pad=False),
        params={"p": chance()},
    ),
]
