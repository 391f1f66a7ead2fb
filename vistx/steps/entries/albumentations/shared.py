"""The params that several steps of albumentations share.

A param (`vistx.steps.params`) describes one constructor argument: its valid values and its widget
in the pipeline editor.
"""

from vistx.steps.entries.common import FILL, MIN_MAX, PLUS_MINUS, chance
from vistx.steps.params import ChoiceParam, NumberParam, Param, Slider


def symmetric_range(*, limit: float, slider_high: float, step: float = 0.01) -> NumberParam:
    """Return the param of a range around zero, written as x for (-x, x), or as (min, max)."""
    return NumberParam(
        default=(-limit, limit),
        forms=[PLUS_MINUS, MIN_MAX],
        slider=Slider(low=-slider_high, high=slider_high, step=step),
    )


# albumentations takes OpenCV's codes: INTER_NEAREST to INTER_NEAREST_EXACT, and BORDER_CONSTANT to
# BORDER_REFLECT_101. The legend of the first names only the common ones.
_INTERPOLATION_CODES = range(7)
_BORDER_CODES = range(5)
_INTER_NEAREST = 0
_INTER_LINEAR = 1
_BORDER_CONSTANT = 0


def _interpolation(*, default: int) -> ChoiceParam:
    return ChoiceParam(
        default=default,
        options={code: code for code in _INTERPOLATION_CODES},
        legend="0 nearest, 1 linear, 2 cubic, 3 area",
    )


INTERPOLATION_PARAMS: dict[str, Param] = {
    "interpolation": _interpolation(default=_INTER_LINEAR),
    "mask_interpolation": _interpolation(default=_INTER_NEAREST),
}
"""The params of a step that resamples."""

BORDER_PARAMS: dict[str, Param] = {
    "border_mode": ChoiceParam(
        default=_BORDER_CONSTANT,
        options={code: code for code in _BORDER_CODES},
        legend="0 constant, 1 edge, 2 and 4 reflect, 3 wrap",
    ),
    "fill": FILL,
    "fill_mask": FILL,
}
"""The params of a step that may pad."""

CHANCE_DEFAULT_1 = chance(default=1)
"""The param of a `p` that defaults to 1."""
