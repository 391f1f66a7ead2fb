"""Cut many groups of images in two at once, each where its halves need the least padding."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from vistx.batching.problem import Floats, Groups, Ints, Problem

Allowed = Callable[[Ints, Ints, Ints, Floats, Floats], Any]
"""(group, images before the cut, images after it, their two padded costs) -> whether it may be."""


def sort_within(groups: Groups, key: Floats) -> Ints:
    """The members, each group sorted by `key`, which has one value for each member."""
    return groups.members[np.argsort(key + groups.labels * (np.ptp(key) + 1))]


def best_cuts(
    problem: Problem, groups: Groups, orders: Iterable[Ints], allowed: Allowed
) -> tuple[Ints, Ints, Floats]:
    """Try every allowed cut of each group, with its members in each of `orders`.

    Returns the members in each group's best order, the length of its first half, and the cost of
    both halves, which is infinite where no cut is allowed.
    """
    starts = groups.starts
    group = groups.labels
    before = np.arange(1, len(group) + 1) - starts[group]
    after = groups.counts[group] - before
    # Lifting each group above the last lets one running maximum serve them all.
    lift = group << 32
    # Of equally good cuts the most even wins, which keeps the recursion shallow.
    unevenness = np.abs(before - after) / (2 * groups.counts[group])

    members, cuts, costs = groups.members, groups.counts, np.full(len(starts), np.inf)
    for ordered in orders:
        sizes = problem.sizes.take(ordered, axis=1)
        heads = np.maximum.accumulate(sizes + lift, axis=1) - lift
        tails = np.maximum.accumulate((sizes - lift)[:, ::-1], axis=1)[:, ::-1] + lift
        first = (heads[0] * heads[1]).astype(float) * before
        second = np.roll(tails[0] * tails[1], -1).astype(float) * after
        cost = np.where(allowed(group, before, after, first, second), first + second, np.inf)

        score = cost + unevenness
        lowest = np.flatnonzero(score == np.minimum.reduceat(score, starts)[group])
        best = lowest[np.searchsorted(lowest, starts)]
        is_better = cost[best] < costs
        members = np.where(is_better[group], ordered, members)
        cuts = np.where(is_better, before[best], cuts)
        costs = np.where(is_better, cost[best], costs)
    return members, cuts, costs
