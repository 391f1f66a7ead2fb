"""Pick an evenly spaced sample of a long sequence."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

_T = TypeVar("_T")


def pick_evenly(items: Sequence[_T], count: int) -> list[_T]:
    """Return at most `count` of the items, evenly spaced from the first to the last."""
    positions = np.linspace(0, len(items) - 1, min(count, len(items)))
    return [items[round(position)] for position in positions]
