"""The `tight` strategy: cut the plane of heights and widths into batches, then mend the seams."""

import math

import numpy as np

from vistx.batching.problem import Floats, Groups, Ints, Problem, join
from vistx.batching.strategies.cuts import best_cuts, sort_within

# Longer lists are planned in blocks, which keeps the time linear and the arrays in cache.
_BLOCK = 32_768
_ROUNDS = 64


def tight(problem: Problem, rng: np.random.Generator) -> Groups:
    # Where sizes lie densely, neighbours differ little and mending is soon done.
    rounds = _ROUNDS if len(problem) <= _BLOCK else _ROUNDS // 2
    plans = []
    for members in _blocks(problem):
        block = problem.subset(members)
        start = _cut_into_batches(block) if block.max_pixels is None else _fill_strips(block)
        batches = _mend(block, start, rounds, rng)
        plans.append(Groups(members[batches.members], batches.counts))
    return join(plans)


def _blocks(problem: Problem) -> list[Ints]:
    unit = problem.batch_size if problem.max_pixels is None else 1
    blocks, pending = [], [np.arange(len(problem))]
    while pending:
        members = pending.pop()
        if len(members) <= max(_BLOCK, 16 * unit):
            blocks.append(members)
            continue
        keys = problem.keys[:, members]
        order = np.lexsort(keys[np.argsort(keys.std(axis=1))])
        pending += np.split(members[order], [len(members) // (2 * unit) * unit])[::-1]
    return blocks


def _cut_into_batches(problem: Problem) -> Groups:
    """Halve along height or width, at a multiple of the batch size, until batches are left."""
    size = problem.batch_size
    ranks = [np.argsort(np.lexsort(keys)) for keys in (problem.keys, problem.keys[::-1])]

    def allowed(group: Ints, before: Ints, after: Ints, first: Floats, second: Floats) -> object:
        # A bound on how lopsided a cut may be is a bound on the depth.
        return (before % size == 0) & (np.minimum(before, after) * 16 >= before + after)

    # The short batch goes to the largest images, where a slot costs the most.
    by_area = np.argsort(problem.keys.sum(axis=0), kind="stable")
    full, short = np.split(by_area, [len(problem) // size * size])
    done = [Groups(short, np.array([len(short)]))] if len(short) else []
    groups = Groups(full, np.array([len(full)] if len(full) else [], dtype=np.int64))
    while len(groups.counts):
        done.append(groups.select(np.flatnonzero(groups.counts == size)))
        groups = groups.select(np.flatnonzero(groups.counts > size))
        if len(groups.counts):
            orders = [sort_within(groups, rank[groups.members].astype(float)) for rank in ranks]
            members, cuts, _ = best_cuts(problem, groups, orders, allowed)
            groups = Groups(members, np.column_stack([cuts, groups.counts - cuts]).ravel())
    return join(done)


def _fill_strips(problem: Problem) -> Groups:
    """Under a budget: fill batches along strips of the plane, trying several widths of strip."""
    assert problem.max_pixels
    # The share of a batch that each image takes.
    loads = np.clip(problem.sizes.prod(axis=0) / problem.max_pixels, 1 / problem.batch_size, 1)
    plans = [
        problem.pack(_snake(keys, loads, math.sqrt(loads.sum()) * factor))
        for keys in (problem.keys, problem.keys[::-1])
        for factor in (0.25, 0.5, 1, 2, 4)
    ]
    budget = problem.max_pixels
    return min(plans, key=lambda plan: problem.costs(plan).sum() + len(plan.counts) * budget / 4)


def _snake(keys: Floats, loads: Floats, strips: float, shift: float = 0) -> Ints:
    """An order that runs up one strip of equal load and down the next, so that it never jumps."""
    across = np.lexsort(keys[::-1])
    strip = (np.cumsum(loads[across]) / loads.sum() * strips + shift - 1e-9).astype(int)
    along = keys[1, across] * np.where(strip % 2, -1, 1)
    return across[np.lexsort((along, strip))]


def _mend(problem: Problem, batches: Groups, rounds: int, rng: np.random.Generator) -> Groups:
    """Pair each batch with a neighbour and share out their images anew, round after round."""
    for round_ in range(min(rounds, 8 * (len(batches.counts) - 1))):
        count = len(batches.counts)
        boxes = np.log(problem.boxes(batches))
        angle = rng.uniform(0, math.pi) if round_ % 2 else round_ % 4 * math.pi / 4
        turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        strips = math.sqrt(count) * 2 ** rng.uniform(-2, 1)
        order = np.roll(_snake(turn @ boxes, np.ones(count), strips, rng.random()), rng.integers(2))
        paired, odd = np.split(order, [count // 2 * 2])
        batches = join([_resplit(problem, batches.select(paired), rng), batches.select(odd)])
    return batches


def _resplit(problem: Problem, batches: Groups, rng: np.random.Generator) -> Groups:
    """Batches 0 and 1 trade images, as do 2 and 3, and so on, wherever that saves padding."""
    left, right = batches.counts[::2], batches.counts[1::2]
    pairs = Groups(batches.members, left + right)

    def allowed(pair: Ints, before: Ints, after: Ints, first: Floats, second: Floats) -> object:
        if problem.max_pixels is None:
            return (before == left[pair]) | (after == left[pair])
        fits = np.maximum(first, second) <= problem.max_pixels
        return fits & (after > 0) & (np.maximum(before, after) <= problem.batch_size)

    members, cuts, costs = best_cuts(problem, pairs, _sweeps(problem, pairs, rng), allowed)
    # An even trade is taken too: it can free a batch to shrink in a later round.
    is_better = costs <= problem.costs(batches).reshape(-1, 2).sum(axis=1)
    cuts = np.where(is_better, cuts, left)
    return Groups(
        np.where(np.repeat(is_better, pairs.counts), members, batches.members),
        np.column_stack([cuts, pairs.counts - cuts]).ravel(),
    )


def _sweeps(problem: Problem, groups: Groups, rng: np.random.Generator) -> list[Ints]:
    """Two orders of each group, at a random slant: from small to large, and from wide to tall."""
    keys, group = problem.keys.take(groups.members, axis=1), groups.labels
    high = np.maximum.reduceat(keys, groups.starts, axis=1)
    low = np.minimum.reduceat(keys, groups.starts, axis=1)
    slant = rng.random(len(groups.counts))
    scale = np.array([slant, 1 - slant]) / (high - low + 1e-9)
    heights, widths = (keys - high.take(group, axis=1)) * scale.take(group, axis=1)
    # Any number of the first in this order fill a box, which is what a batch is padded to.
    boxes = np.maximum(heights, widths) + 1e-4 * (heights + widths)
    return [sort_within(groups, boxes), sort_within(groups, heights - widths)]
