"""Find which heights and widths a model takes, by asking whether it takes a few sizes.

The search starts from one size that works. It varies the height at that width, and then the width
at that height. Each side is described by a least length, a greatest one and a multiple:

    >>> def takes(size):
    ...     height, width = size
    ...     return height >= 24 and height % 8 == 0 and 100 <= width <= 300
    >>> print(find_needs(takes, example=(256, 256)))
    a height of at least 24, in multiples of 8 and a width of 100 to 300

For the height, the multiples 1, 2 and 4 are ruled out because 257, 258 and 260 fail, and 8 is the
first divisor of 256 that works. Bisection among 8, 16, ..., 256 then finds 24. For the width, the
search reaches ever further, to 256 + 1, 256 + 8 and 256 + 64, and bisection between the last two
finds 300.

So the lengths just inside and just outside each bound have been tried. The lengths between the
bounds are only sampled.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from vistx.transforms._sizes import Size

# The search for a greatest length ends here. A model that takes this length counts as unbounded.
_LONGEST_SIDE = 4096

# `m` is accepted as the multiple if the model takes `example + n * m` for each of these `n`.
_STEPS_TRIED = (1, 2, 3, 5)

# The search for a greatest length goes this many times further from the example in each round.
_REACH_GROWTH = 8

# This many lengths between the bounds are tried. A stride that is a large prime scatters them, and
# picks the same ones each time.
_SPOT_CHECKS = 4
_SPOT_CHECK_STRIDE = 7919


class SideNeeds(NamedTuple):
    """The lengths that a model takes for one side, the height or the width.

    Attributes:
        least: The least length.
        most: The greatest length, or None if none was found.
        multiple: Each length is a multiple of this.
        is_complete: False if the model was seen to take some other lengths too.
    """

    least: int
    most: int | None = None
    multiple: int = 1
    is_complete: bool = True

    def takes(self, sides: np.ndarray) -> np.ndarray:
        """Return whether each of these lengths fits the description."""
        is_in_range = (sides >= self.least) & (sides <= (self.most or np.inf))
        return is_in_range & (sides % self.multiple == 0)

    def has_same_lengths(self, other: "SideNeeds") -> bool:
        """Return whether two descriptions have the same bounds and multiple."""
        return (self.least, self.most, self.multiple) == (other.least, other.most, other.multiple)

    def __str__(self) -> str:
        if self.least == self.most:
            return f"exactly {self.least}"
        text = f"{self.least} to {self.most}" if self.most else f"at least {self.least}"
        if self.multiple > 1:
            text += f", in multiples of {self.multiple}"
        return text


_ANY_LENGTH = SideNeeds(least=1)


class SizeNeeds(NamedTuple):
    """The sizes that a model takes. As a string, it completes "The model takes".

    Attributes:
        height: The heights that it takes.
        width: The widths that it takes.
        measured_at: None if any of these heights goes with any of these widths. Otherwise the
            heights apply only at this size's width, and the widths only at its height.
    """

    height: SideNeeds
    width: SideNeeds
    measured_at: Size | None = None

    def takes(self, sizes: np.ndarray) -> np.ndarray:
        """Return whether each (height, width) in an array of shape (..., 2) fits."""
        return self.height.takes(sizes[..., 0]) & self.width.takes(sizes[..., 1])

    @property
    def least(self) -> Size:
        """Return the least height and the least width."""
        return self.height.least, self.width.least

    @property
    def multiple(self) -> int:
        """Return the least multiple that suits both sides."""
        return math.lcm(self.height.multiple, self.width.multiple)

    @property
    def is_bounded(self) -> bool:
        """Return whether either side has a greatest length."""
        return bool(self.height.most or self.width.most)

    @property
    def is_complete(self) -> bool:
        """Return whether the model was seen to take no size besides these."""
        return self.height.is_complete and self.width.is_complete

    @property
    def is_simple(self) -> bool:
        """Return whether a least size and a multiple say all that the model needs."""
        return self.is_complete and not self.is_bounded and not self.measured_at

    def __str__(self) -> str:
        if self.is_complete:
            return self._describe_sizes()
        return f"{self._describe_sizes()}, and some other sizes"

    def _describe_sizes(self) -> str:
        height = self.height
        width = self.width
        if self.measured_at:
            at_height, at_width = self.measured_at
            heights = f"a height of {height} at a width of {at_width}"
            return f"{heights}, and a width of {width} at a height of {at_height}"

        least_size = f"{height.least}×{width.least}"
        if self.least == (height.most, width.most):
            return f"only {least_size}" if self.is_complete else least_size
        if height == _ANY_LENGTH and width == _ANY_LENGTH:
            return "any size"
        if not height.has_same_lengths(width):
            return f"{_describe_side('height', height)} and {_describe_side('width', width)}"

        if height.most:
            return f"sides of {height}"
        text = f"images of at least {least_size}"
        if height.multiple > 1:
            text += f", with sides that are multiples of {height.multiple}"
        return text


def _describe_side(name: str, side: SideNeeds) -> str:
    if side == _ANY_LENGTH:
        return f"any {name}"
    return f"a {name} of {side}"


def find_needs(takes: Callable[[Size], bool], example: Size) -> SizeNeeds | None:
    """Describe the sizes that a model takes, or return None if no simple description fits.

    Args:
        takes: Says whether the model runs on a (height, width).
        example: One size that it runs on.
    """
    takes = cache(takes)
    example_height, example_width = example
    height = _find_side_needs(lambda side: takes((side, example_width)), example_height)
    width = _find_side_needs(lambda side: takes((example_height, side)), example_width)
    if height is None or width is None:
        return None

    corners = product(_extreme_lengths(height), _extreme_lengths(width))
    are_independent = all(map(takes, corners))
    if height.most and width.most and _takes_other_proportions(takes, example):
        # This is about both sides. Marking one is enough for `SizeNeeds.is_complete`.
        height = height._replace(is_complete=False)
    if are_independent:
        return SizeNeeds(height, width)
    return SizeNeeds(height, width, measured_at=example)


def _extreme_lengths(side: SideNeeds) -> tuple[int, int]:
    """Return the least and the greatest length, or the longest one to try if there is no bound."""
    longest_multiple = _LONGEST_SIDE - _LONGEST_SIDE % side.multiple
    return side.least, side.most or longest_multiple


def _takes_other_proportions(takes: Callable[[Size], bool], example: Size) -> bool:
    """Return whether the model takes the example with each side halved or doubled.

    A Linear after a flatten takes any sides whose product is right, and some models any square.
    """
    height, width = example
    for size in product((height // 2, 2 * height), (width // 2, 2 * width)):
        if min(size) > 0 and takes(size):
            return True
    return False


def _find_side_needs(takes: Callable[[int], bool], example: int) -> SideNeeds | None:
    """Describe the lengths of one side that a model takes, given one that it does take."""
    multiple = _find_multiple(takes, example)
    up_to_example = range(multiple, example + 1, multiple)
    least = up_to_example[bisect_left(up_to_example, True, key=takes)]  # the first that it takes
    most = _find_greatest(takes, example, multiple)

    inside = range(least, (most or 2 * example) + 1, multiple)
    for check in range(1, _SPOT_CHECKS + 1):
        if not takes(inside[check * _SPOT_CHECK_STRIDE % len(inside)]):
            return None

    needs = SideNeeds(least, most, multiple)
    if any(map(takes, _lengths_outside(needs, example))):
        return needs._replace(is_complete=False)
    return needs


def _find_multiple(takes: Callable[[int], bool], example: int) -> int:
    """Return the least divisor of the example by which the side may grow.

    If it may not grow at all, as in a model of fixed size, return 1. The bounds then rule out the
    other lengths.
    """
    for step in range(1, example + 1):
        if example % step != 0:
            continue
        if all(takes(example + count * step) for count in _STEPS_TRIED):
            return step
    return 1


def _find_greatest(takes: Callable[[int], bool], example: int, multiple: int) -> int | None:
    """Return the greatest length that the model takes, or None if it takes the longest tried."""
    longest_taken = example
    reach = multiple
    while longest_taken + multiple <= _LONGEST_SIDE:
        farthest = min(example + reach, _LONGEST_SIDE)
        lengths = range(longest_taken + multiple, farthest + 1, multiple)
        if not takes(lengths[-1]):
            first_refused = lengths[bisect_left(lengths, True, key=lambda side: not takes(side))]
            return first_refused - multiple
        longest_taken = lengths[-1]
        reach *= _REACH_GROWTH
    return None


def _lengths_outside(needs: SideNeeds, example: int) -> list[int]:
    """Return a few lengths that the description rules out, and that a model may take even so."""
    lengths = []
    step = needs.multiple
    if step > 1:
        lengths += [example + 1, example + step // 2, example + step - 1, needs.least - 1]
    if needs.most:
        lengths += [needs.most + 1, 2 * example, 3 * example, example // 2]
    return [length for length in lengths if length > 0 and not needs.takes(np.array(length))]
