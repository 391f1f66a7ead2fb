"""The ways to share images out into batches."""

from collections.abc import Callable
from itertools import chain

import numpy as np

from vistx.batching.problem import Groups, Ints, Problem
from vistx.batching.strategies.tight import tight

STRATEGIES = {
    "sequential": "arrival order",
    "random": "shuffled",
    "aspect": "aspect-ratio groups",
    "area": "sorted by area",
    "sorted": "sorted by height, then width",
    "tight": "least padding",
}

# The groups of torchvision's detection reference: limits from 1:2 to 2:1, even in the logarithm.
_ASPECT_LIMITS = np.log(2) * np.linspace(-1, 1, 7) - 1e-9


def _by_aspect(problem: Problem, rng: np.random.Generator) -> Ints:
    groups = np.digitize(problem.keys[1] - problem.keys[0], _ASPECT_LIMITS)
    return np.lexsort((rng.random(len(problem)), groups))


_ORDERS: dict[str, Callable[[Problem, np.random.Generator], Ints]] = {
    "sequential": lambda problem, _: np.arange(len(problem)),
    "random": lambda problem, rng: rng.permutation(len(problem)),
    "aspect": _by_aspect,
    "area": lambda problem, _: np.argsort(problem.keys.sum(axis=0), kind="stable"),
    "sorted": lambda problem, _: np.lexsort(problem.keys[::-1]),
}


def solve(problem: Problem, strategy: str, seed: int, *, fresh: bool = False) -> Groups:
    """With `fresh`, never fall back on arrival order, which is the same for every seed."""
    rng = np.random.default_rng(seed)
    if strategy in _ORDERS:
        return problem.pack(_ORDERS[strategy](problem, rng))
    # A list may happen to suit a simple order, and tight promises never to be worse.
    rivals = _ORDERS if problem.max_pixels is None and not fresh else {}
    plans = chain([tight(problem, rng)], (solve(problem, name, seed) for name in rivals))
    best = min(plans, key=lambda plan: problem.costs(plan).sum())
    # Largest first: a plan that does not fit in memory then fails at once.
    return best.select(np.argsort(-problem.boxes(best).prod(axis=0), kind="stable"))
