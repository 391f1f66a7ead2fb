"""Whether size goes with class, so that batches of like size would be badly mixed."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

_NEIGHBOURS = 8  # several, since the very next image may be a copy or the next frame
_LEAST_EXCESS = 0.03  # of the pairs that would differ in class by chance
_STANDARD_ERRORS = 4


class SameClass(NamedTuple):
    """The share of pairs of images that have one class."""

    of_like_size: float
    by_chance: float


def size_goes_with_class(
    sizes: Sequence[tuple[int, int]], labels: Sequence[Hashable]
) -> SameClass | None:
    """None unless images of like size share a class clearly more often than any two do."""
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    count, reach = len(labels), min(_NEIGHBOURS, len(labels) // (2 * len(numbers) or 1))
    if len(numbers) < 2 or not reach:
        return None
    classes = np.array([numbers[label] for label in labels])
    members = np.bincount(classes)
    by_chance = (members * (members - 1)).sum() / (count * (count - 1))

    # Bands of like height, each by width. Ties are drawn, since files often come sorted by class.
    heights, widths = np.array(sizes).T
    ties = np.random.default_rng(0).random(count)
    classes = classes[np.lexsort((ties, heights, widths, (np.log2(heights) * 4).round()))]
    pairs = np.concatenate([classes[lag:] == classes[:-lag] for lag in range(1, reach + 1)])
    error = np.sqrt(by_chance * (1 - by_chance) / len(pairs))
    needed = max(_LEAST_EXCESS * (1 - by_chance), _STANDARD_ERRORS * error)
    return SameClass(pairs.mean(), by_chance) if pairs.mean() - by_chance > needed else None
