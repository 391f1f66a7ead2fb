"""Which heights and widths a model takes. Each bound has been tried on both of its sides."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from vistx.transforms._sizes import Size

LONGEST = 4096
"""No side past this is tried, so "any" ends here."""

_SPOT_CHECKS = 4


class Sides(NamedTuple):
    least: int
    most: int | None = None
    multiple: int = 1
    is_all: bool = True  # False if it was seen to take some others too

    def takes(self, sides: np.ndarray) -> np.ndarray:
        return (
            (sides >= self.least) & (sides <= (self.most or np.inf)) & (sides % self.multiple == 0)
        )

    def __str__(self) -> str:
        if self.least == self.most:
            return f"exactly {self.least}"
        span = f"{self.least} to {self.most}" if self.most else f"at least {self.least}"
        return span + f", in multiples of {self.multiple}" * (self.multiple > 1)


class Needs(NamedTuple):
    height: Sides
    width: Sides
    beside: Size | None = None
    """If the two depend on each other: the size whose one side was kept while the other varied."""

    def takes(self, sizes: np.ndarray) -> np.ndarray:
        return self.height.takes(sizes[..., 0]) & self.width.takes(sizes[..., 1])

    @property
    def least(self) -> Size:
        return self.height.least, self.width.least

    @property
    def multiple(self) -> int:
        """One that suits both sides."""
        return math.lcm(self.height.multiple, self.width.multiple)

    @property
    def is_bounded(self) -> bool:
        return bool(self.height.most or self.width.most)

    def __str__(self) -> str:
        """What follows "it takes"."""
        height, width, beside = self
        others = "" if height.is_all and width.is_all else ", and some other sizes"
        if beside:
            heights = f"a height of {height} at a width of {beside[1]}"
            return f"{heights}, and a width of {width} at a height of {beside[0]}{others}"
        if self.least == (height.most, width.most):
            return f"{'only ' * (not others)}{height.least}×{width.least}{others}"
        if height == width == Sides(1):
            return "any size"
        if height[:3] == width[:3] and not height.most:
            steps = f", with sides that are multiples of {height.multiple}" * (height.multiple > 1)
            return f"images of at least {height.least}×{width.least}{steps}{others}"
        if height[:3] == width[:3]:
            return f"sides of {height}{others}"
        heights = "any height" if height == Sides(1) else f"a height of {height}"
        widths = "any width" if width == Sides(1) else f"a width of {width}"
        return f"{heights} and {widths}{others}"


def find_needs(takes: Callable[[Size], bool], example: Size) -> Needs | None:
    """From one size that it takes. None if no simple rule fits."""
    takes = cache(takes)
    height = _find_sides(lambda side: takes((side, example[1])), example[0])
    width = _find_sides(lambda side: takes((example[0], side)), example[1])
    if not (height and width):
        return None
    ends = [(x.least, x.most or LONGEST - LONGEST % x.multiple) for x in (height, width)]
    is_apart = all(takes((h, w)) for h in ends[0] for w in ends[1])
    # A Linear after a flatten takes any sides whose product is right, and some take any square.
    others = product(*((side // 2, 2 * side) for side in example))
    if height.most and width.most and any(takes(size) for size in others if min(size)):
        height = height._replace(is_all=False)
    return Needs(height, width, None if is_apart else example)


def _find_sides(takes: Callable[[int], bool], base: int) -> Sides | None:
    divisors = (step for step in range(1, base + 1) if base % step == 0)
    step = next((m for m in divisors if all(takes(base + n * m) for n in (1, 2, 3, 5))), 1)
    below = range(step, base + 1, step)
    least, most, good, reach = below[bisect_left(below, True, key=takes)], None, base, step
    while most is None and good + step <= LONGEST:
        above = range(good + step, min(base + reach, LONGEST) + 1, step)
        if takes(above[-1]):
            good, reach = above[-1], 8 * reach
        else:
            most = above[bisect_left(above, True, key=lambda side: not takes(side))] - step

    inside = range(least, (most or 2 * base) + 1, step)
    if not all(takes(inside[n * 7919 % len(inside)]) for n in range(1, _SPOT_CHECKS + 1)):
        return None
    between = [base + 1, base + step // 2, base + step - 1, least - 1] if step > 1 else []
    beyond = [most + 1, 2 * base, 3 * base, base // 2] if most else []
    others = (
        x for x in between + beyond if x > 0 and not Sides(least, most, step).takes(np.array(x))
    )
    return Sides(least, most, step, not any(map(takes, others)))
