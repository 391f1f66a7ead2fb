"""The parameters that many entries have."""

from dataclasses import replace

from torchvision.transforms import InterpolationMode

from vistx.steps.params import Choice, Interpolation, Numbers, at_least

RANGE = ("min", "max")
SPREAD = (("±",), RANGE)


def words(*options: str | None) -> Choice:
    return Choice(options[0], {word: word for word in options})


def interpolation(*modes: str) -> Choice:
    return Interpolation(modes[0], {mode: InterpolationMode(mode) for mode in modes})


def count(default: int, part: str, high: int) -> Numbers:
    return Numbers(default, ((part,),), (1, high, 1), bounds=at_least(1))


def within(default: int, low: int, high: int) -> Numbers:
    return Numbers(default, (("count",),), (low, min(high, 32), 1), bounds=(low, high))


def amount(default: float, high: float, step: float = 0.01) -> Numbers:
    return Numbers(default, (("amount",),), (0, high, step), bounds=at_least(0))


def between(low: float, high: float, end: float) -> Numbers:
    return Numbers((low, high), (RANGE,), (0, end, 0.01), bounds=at_least(0))


CHANCE = Numbers(0.5, (("chance",),), (0, 1, 0.05), bounds=(0, 1))
WARPING = interpolation("nearest", "bilinear", "bicubic")
SMOOTH_WARPING = replace(WARPING, default="bilinear")
