"""The strategies that batch images without a search: they sort them, and fill batch after batch.

`problem.keys` is a (2, N) array of the logarithms of the N images' heights and widths. All
functions take `rng`, so that they can be called alike.
"""

from collections.abc import Callable

import numpy as np

from vistx.batching.problem import Ints, Problem

# The aspect-ratio groups of torchvision's detection reference: seven limits from 1:2 to 2:1, evenly
# spaced in the logarithm.
LOG_ASPECT_LIMITS = np.log(2) * np.linspace(-1, 1, 7)
# A ratio that lies on a limit, such as 2:1, belongs to the group above it despite rounding errors.
LIMIT_TOLERANCE = 1e-9


def _in_arrival_order(problem: Problem, rng: np.random.Generator) -> Ints:
    return np.arange(len(problem))


def _in_random_order(problem: Problem, rng: np.random.Generator) -> Ints:
    return rng.permutation(len(problem))


def _by_aspect_group(problem: Problem, rng: np.random.Generator) -> Ints:
    """Order the images by their aspect-ratio group, and at random within each group."""
    log_heights, log_widths = problem.keys
    aspect_groups = np.digitize(log_widths - log_heights, LOG_ASPECT_LIMITS - LIMIT_TOLERANCE)
    tie_breakers = rng.random(len(problem))
    return np.lexsort((tie_breakers, aspect_groups))  # lexsort sorts by its last key first


def _by_area(problem: Problem, rng: np.random.Generator) -> Ints:
    log_areas = problem.keys.sum(axis=0)
    return np.argsort(log_areas, kind="stable")


def _by_height_then_width(problem: Problem, rng: np.random.Generator) -> Ints:
    log_heights, log_widths = problem.keys
    return np.lexsort((log_widths, log_heights))


SIMPLE_ORDERS: dict[str, Callable[[Problem, np.random.Generator], Ints]] = {
    "sequential": _in_arrival_order,
    "random": _in_random_order,
    "aspect": _by_aspect_group,
    "area": _by_area,
    "sorted": _by_height_then_width,
}
"""For each simple strategy, the function that returns the (N,) image indices in its order."""
