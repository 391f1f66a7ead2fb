"""A strategy decides which images share a batch.

The five in `simple` put the images in some order and fill one batch after another. `tight` searches
for the batches with the least padding. Each takes a `Problem`, which is the image sizes and the
limits on a batch, and returns `Groups`, which are the image indices of each batch.
"""

import numpy as np

from vistx.batching.problem import Groups, Problem
from vistx.batching.strategies.simple import SIMPLE_ORDERS
from vistx.batching.strategies.tight import plan_tight

STRATEGIES = {
    "sequential": "arrival order",
    "random": "shuffled",
    "aspect": "aspect-ratio groups",
    "area": "sorted by area",
    "sorted": "sorted by height, then width",
    "tight": "least padding",
}
"""The name of each strategy, and the description that users see."""


def run_strategy(problem: Problem, strategy: str, seed: int, *, shuffle: bool = False) -> Groups:
    """Return the batches that a strategy makes of a problem with at least one image.

    Args:
        problem: The sizes, and the limits on a batch.
        strategy: A key of `STRATEGIES`.
        seed: The seed of the strategy's random draws.
        shuffle: Whether the caller shuffles. This affects only `tight`, which then never falls back
            on a simple strategy, since "sequential" is the same for every seed.
    """
    rng = np.random.default_rng(seed)
    if strategy in SIMPLE_ORDERS:
        order = SIMPLE_ORDERS[strategy](problem, rng)
        return problem.fill_batches(order)

    batches = plan_tight(problem, rng)
    # Under a pixel budget, plans differ in their number of batches, so padding cannot rank them.
    if problem.max_pixels is None and not shuffle:
        batches = _prefer_cheaper_simple_plan(problem, batches, seed)

    # The largest batch comes first, so that a plan that does not fit in memory fails at once.
    padded_heights, padded_widths = problem.padded_sizes(batches)
    padded_areas = padded_heights * padded_widths
    return batches.select(np.argsort(-padded_areas, kind="stable"))


def _prefer_cheaper_simple_plan(problem: Problem, batches: Groups, seed: int) -> Groups:
    """Return `batches`, unless a simple strategy pads less.

    A list of sizes may happen to suit a simple order, and with `batch_size` alone, `tight` promises
    never to be worse.
    """
    lowest_cost = problem.costs(batches).sum()
    for strategy in SIMPLE_ORDERS:
        candidate = run_strategy(problem, strategy, seed)
        cost = problem.costs(candidate).sum()
        if cost < lowest_cost:
            batches = candidate
            lowest_cost = cost
    return batches
