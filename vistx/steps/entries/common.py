"""Building blocks for the `Entry` objects that describe transforms.

A *param* (`vistx.steps.params`) describes one constructor argument: its valid values and its widget
in the pipeline editor. A *form* is one way to write a numeric argument, as the names of its
numbers: `size=224` has the form ("side",), and `size=(48, 64)` the form ("height", "width").
"""

from torchvision.transforms import InterpolationMode

from vistx.steps.effects import SpatialEffect
from vistx.steps.params import (
    BoolParam,
    Bounds,
    ChoiceParam,
    FillParam,
    InterpolationParam,
    NumberParam,
    Param,
    Slider,
)
from vistx.transforms._fit import ResizeAndPad, content_region
from vistx.transforms._sizes import Size

# The usual forms of a NumberParam.
MIN_MAX = ("min", "max")
PLUS_MINUS = ("±",)  # one number, for a range that extends this far to each side
FIXED = ("fixed",)  # one number, for a range of only that value
HEIGHT_WIDTH = ("height", "width")
WIDTH_HEIGHT = ("width", "height")
X_Y = ("x", "y")

NOT_NEGATIVE = Bounds(low=0)
ZERO_TO_ONE = Bounds(low=0, high=1)
POSITIVE_FACTOR = Bounds(low=0.001)  # for an aspect ratio or a zoom, which must not be zero
POSITIVE_DIVISOR = Bounds(low=1e-6)  # for what pixel values are divided by, such as a std

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

SIZE_SLIDER = Slider(low=8, high=1024, step=1)
# A longer slider would make the usual small counts hard to hit.
_COUNT_SLIDER_HIGH = 32


def one_of(*options: str | int | None) -> ChoiceParam:
    """Return a param for words or numbers that are passed as they are. The first is the default."""
    return ChoiceParam(default=options[0], options={option: option for option in options})


def chance(*, default: float = 0.5) -> NumberParam:
    """Return the param of a probability, such as `p`."""
    return NumberParam(
        default=default,
        forms=[("chance",)],
        slider=Slider(low=0, high=1, step=0.05),
        bounds=ZERO_TO_ONE,
    )


def positive_int(
    label: str, *, default: int | None, slider_high: int, shown_when_none: int | None = None
) -> NumberParam:
    """Return the param of one whole number of at least 1, such as a length.

    Args:
        label: What the number is, such as "pixels", for its slider and for error messages.
        default: The value in a new step.
        slider_high: Where the slider ends. A typed number may be larger.
        shown_when_none: Where the slider rests while the argument is None. Giving this allows None.
    """
    return NumberParam(
        default=default,
        forms=[(label,)],
        slider=Slider(low=1, high=slider_high, step=1),
        bounds=Bounds(low=1),
        shown_when_none=shown_when_none,
    )


def int_in_range(*, default: int, low: int, high: int) -> NumberParam:
    """Return the param of one whole number that must be from `low` to `high`."""
    return NumberParam(
        default=default,
        forms=[("count",)],
        slider=Slider(low=low, high=min(high, _COUNT_SLIDER_HIGH), step=1),
        bounds=Bounds(low=low, high=high),
    )


def amount(
    *, default: float, slider_high: float, step: float = 0.01, bounds: Bounds = NOT_NEGATIVE
) -> NumberParam:
    """Return the param of one real number, such as a strength, whose slider starts at 0."""
    return NumberParam(
        default=default,
        forms=[("amount",)],
        slider=Slider(low=0, high=slider_high, step=step),
        bounds=bounds,
    )


def min_max(
    *, default: tuple[float, float], slider_high: float, bounds: Bounds = NOT_NEGATIVE
) -> NumberParam:
    """Return the param of a (min, max) range of real numbers, whose sliders start at 0."""
    return NumberParam(
        default=default,
        forms=[MIN_MAX],
        slider=Slider(low=0, high=slider_high, step=0.01),
        bounds=bounds,
    )


def image_size(*, default: int, one_number: str = "side") -> NumberParam:
    """Return the param of a `size`: (height, width), or one number that means `one_number`."""
    return NumberParam(
        default=default,
        forms=[(one_number,), HEIGHT_WIDTH],
        slider=SIZE_SLIDER,
        bounds=Bounds(low=1),
    )


def _interpolation(*modes: str, default: str) -> InterpolationParam:
    return InterpolationParam(
        default=default, options={mode: InterpolationMode(mode) for mode in modes}
    )


def warp_interpolation(*, default: str) -> InterpolationParam:
    """Return the `interpolation` of a step that warps, which has fewer modes than a resize."""
    return _interpolation("nearest", "bilinear", "bicubic", default=default)


RESIZE_INTERPOLATION = _interpolation(
    "bilinear",
    "bicubic",
    "nearest",
    "nearest-exact",
    "lanczos",
    "box",
    "hamming",
    default="bilinear",
)
FILL = FillParam(default=0)
FILL_OR_BORDER = FillParam(default=0, word="border")  # or the colour of each image's own border
FILL_OR_RANDOM = FillParam(default=0, word="random")  # or noise
PADDING_MODE = one_of("constant", "edge", "reflect", "symmetric")

RESAMPLING_PARAMS: dict[str, Param] = {
    "interpolation": RESIZE_INTERPOLATION,
    "antialias": BoolParam(default=True),
}
"""The params that torchvision's resizing transforms share."""

PADDING_PARAMS: dict[str, Param] = {
    "fill": FILL_OR_BORDER,
    "padding_mode": PADDING_MODE,
    "position": one_of("center", "top-left"),
}
"""The params that vistx's padding transforms share."""


def resize_and_pad_effect(*, has_fixed_size: bool) -> SpatialEffect:
    """Return what a subclass of `ResizeAndPad` does to sizes and padding, as it computes itself."""
    return SpatialEffect(
        may_be_random=False,
        output_size=ResizeAndPad.output_size,
        has_fixed_size=has_fixed_size,
        content_region=content_region,
    )


def scale_size(size: Size, factor: float) -> Size:
    """Return a size with both sides multiplied by `factor` and rounded."""
    return round(size[0] * factor), round(size[1] * factor)
