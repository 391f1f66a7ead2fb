"""Test whether an image's size predicts its class.

If it does, batches of similar size have few classes, and training on them costs accuracy. The test
puts the images in order of size, and counts how often neighbours in that order share a class. With
two equally large classes, about 50% of all pairs of images do. If one class has all the small
images and the other all the large ones, nearly 100% of neighbours do.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from vistx.batching.problem import Ints

# Each image is compared with several that follow it, since the very next image may be a copy or the
# next frame of a video.
MAX_NEIGHBOURS = 8
# The order runs through bands of similar height. Each doubling of the height has this many bands.
BANDS_PER_OCTAVE = 4
# The effect must be large enough to matter: (of_like_size - by_chance) / (1 - by_chance), which is
# 0 for no effect and 1 if all neighbours share a class, must be more than this.
MIN_EXCESS_SHARE = 0.03
# The effect must also be too large for luck, which is what counts in a small dataset.
MIN_STANDARD_ERRORS = 4


class SameClassRates(NamedTuple):
    """How often the two images of a pair have the same class.

    Attributes:
        of_like_size: The share among pairs of similar size.
        by_chance: The share among all pairs.
    """

    of_like_size: float
    by_chance: float


def detect_size_class_correlation(
    sizes: Sequence[tuple[int, int]], labels: Sequence[Hashable]
) -> SameClassRates | None:
    """Return the SameClassRates if images of similar size clearly tend to share a class, or None.

    Args:
        sizes: The (height, width) of each image.
        labels: The class of each image.
    """
    id_of_label = {label: class_id for class_id, label in enumerate(dict.fromkeys(labels))}
    num_images = len(labels)
    num_classes = len(id_of_label)
    if num_classes < 2:
        return None
    # If a class has 10 images, two that are over 5 places apart in the order mostly differ in
    # class, even if the order is by class.
    num_neighbours = min(MAX_NEIGHBOURS, num_images // (2 * num_classes))
    if num_neighbours == 0:
        return None

    class_ids = np.array([id_of_label[label] for label in labels])
    class_counts = np.bincount(class_ids)
    by_chance = (class_counts * (class_counts - 1)).sum() / (num_images * (num_images - 1))

    ordered_ids = class_ids[_order_by_size(sizes)]
    distances = range(1, num_neighbours + 1)
    matches = [ordered_ids[distance:] == ordered_ids[:-distance] for distance in distances]
    is_same_class = np.concatenate(matches)  # one value for each pair of neighbours
    of_like_size = is_same_class.mean()

    standard_error = np.sqrt(by_chance * (1 - by_chance) / len(is_same_class))
    min_excess = max(MIN_EXCESS_SHARE * (1 - by_chance), MIN_STANDARD_ERRORS * standard_error)
    if of_like_size - by_chance > min_excess:
        return SameClassRates(of_like_size, by_chance)
    return None


def _order_by_size(sizes: Sequence[tuple[int, int]]) -> Ints:
    """Return the image indices in bands of similar height, with each band sorted by width."""
    heights, widths = np.array(sizes).T
    bands = (np.log2(heights) * BANDS_PER_OCTAVE).round()
    # Equal sizes are put in random order, since files often come sorted by class.
    tie_breakers = np.random.default_rng(0).random(len(sizes))
    return np.lexsort((tie_breakers, heights, widths, bands))  # by the last key first
