"""Take a few of many, where a few tell enough."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

_Each = TypeVar("_Each")


def spread(items: Sequence[_Each], count: int) -> list[_Each]:
    """Return at most `count` of the items, evenly spaced from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(count, len(items)))
    return [items[round(place)] for place in places]
