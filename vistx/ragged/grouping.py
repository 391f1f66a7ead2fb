"""Which images of a list to run together."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from vistx.batching.cuts import best_cuts, sort_within
from vistx.batching.problem import Groups, Problem


class Costs(NamedTuple):
    call: float
    """What one more call of the model costs, as the pixels that could be computed instead."""
    most: float  # the pixels past which a larger batch is no quicker
    alone: float = math.inf  # the pixels from which one image keeps the device busy

    @classmethod
    def of(cls, layers: Sequence[nn.Module], device: torch.device) -> "Costs":
        """From the model's size and not from timings, so that results are reproducible."""
        if device.type != "cpu":
            return cls(call=500_000, most=8_000_000)
        # On a CPU each call reorders every weight, and large maps miss the cache.
        weights = sum(parameter.numel() for parameter in layers[0].parameters())
        call = 3_000 + 300 * len(layers) + weights / 1_000
        return cls(call, most=100_000 + 8 * call, alone=80_000)


def regroup(sizes: Sequence[Sequence[int]], costs: Costs) -> list[list[int]]:
    """Cut in two, again and again, wherever the padding saved outweighs one more call."""
    sides = np.array(sizes).T
    problem = Problem(sides, np.log(sides), len(sizes), None)
    keys = [sides[0], sides[1], sides.max(axis=0), problem.keys.sum(axis=0)]
    groups, done = Groups(np.arange(len(sizes)), np.array([len(sizes)])), []
    while len(groups.counts):
        orders = [sort_within(groups, key[groups.members].astype(float)) for key in keys]
        members, cuts, halved = best_cuts(
            problem, groups, orders, lambda _, __, rest, *___: rest > 0
        )
        whole = problem.costs(groups)
        is_large = whole > np.minimum(costs.most, costs.alone * groups.counts)
        is_cut = (groups.counts > 1) & (is_large | (whole - halved > costs.call))
        done += groups.select(np.flatnonzero(~is_cut)).lists()
        halves = Groups(members, np.column_stack([cuts, groups.counts - cuts]).ravel())
        groups = halves.select(np.flatnonzero(np.repeat(is_cut, 2)))
    return done
