"""The `tight` strategy searches for the batches that need the least padding.

Think of each image as a point in the plane of heights and widths. A good batch is a cluster of
points that lie close together. The strategy makes a first plan, and then improves it. Take eight
images and a batch size of 3:

    index      0    1    2    3    4    5    6    7
    height   100  200  200  300  400  400  400  500
    width    400  400  300  200  200  100  500  500

1. Make a first plan. The two largest images, 6 and 7, form the partial batch. The other six are
   cut in two, by height or by width, where the parts *cost* the fewest pixels once padded (see
   `cuts.py`). That gives the wide images [0, 1, 2] and the tall ones [3, 4, 5]. Longer lists are
   cut again and again, until every part is one batch. With a pixel budget the batches have no fixed
   length to cut at. The plane is then divided into *strips*, and the batches are filled along a
   path that snakes up one strip and down the next.

2. Improve it. An early cut can separate images that belong together. So for some rounds, each batch
   is paired with a neighbour, and the pair's images are pooled and cut in two afresh. Had the first
   plan been [0, 1, 3] and [2, 4, 5], at 3×300×400 + 3×400×300 = 720,000 pixels, images 2 and 3
   would trade places, for 3×200×400 + 3×400×200 = 480,000.

`problem.sizes` is a (2, N) array of heights and widths, and `problem.keys` contains their
logarithms, perhaps with noise for shuffling. `Groups` stores G lists of image indices end to end:
[0, 2] and [1, 3, 5] are `members` [0, 2, 1, 3, 5] with `counts` [2, 3].

A resumed sampler makes its plan again from the seed. A change to a constant, to the order of the
random draws or to the order of floating-point operations here would give it different batches.
"""

import math

import numpy as np

from vistx.batching.problem import Bools, Floats, Groups, Ints, Problem, concatenate_groups
from vistx.batching.strategies.cuts import (
    CandidateCuts,
    cut_groups,
    find_best_cuts,
    sort_within_groups,
)

# Longer lists are planned in blocks, which keeps the time linear and the arrays in cache.
MAX_BLOCK_IMAGES = 32_768
# A block of at most this many batches is never split. With a very large batch size, a block would
# otherwise have too few batches to trade images among.
UNSPLIT_BLOCK_BATCHES = 16

# In the first plan, a cut leaves at least 1/16 of a group on each side. That bounds the number of
# times that a group is cut.
MAX_GROUP_TO_PART_RATIO = 16

# Under a pixel budget, B batches would form a square grid in sqrt(B) strips. Real sizes do not fill
# a square evenly, so these multiples of that number are tried.
STRIP_COUNT_FACTORS = (0.25, 0.5, 1, 2, 4)
# When those plans are compared, each batch counts as this share of the budget on top of its pixels.
# Otherwise a plan of many small batches would win, since they need less padding.
BATCH_PENALTY = 0.25

# More rounds of trading pad less and take longer.
TRADING_ROUNDS = 64
# In a list of several blocks, neighbouring sizes differ little, so trading stops paying sooner.
TRADING_ROUNDS_IN_LONG_LISTS = 32
# A few batches can be paired in only a few ways, so the rounds are capped at this many per partner.
ROUNDS_PER_PARTNER = 8
# To vary the pairs, each round has from 2**-2 to 2**1 times the strips of a square grid.
STRIP_EXPONENT_RANGE = (-2, 1)

# This keeps a point on the upper edge of a strip, such as the very last point, in that strip.
STRIP_EDGE_TOLERANCE = 1e-9
# This avoids a division by zero in a group whose images all have one height, or one width.
MIN_EXTENT = 1e-9
# In `_draw_cutting_orders`, the lower score breaks ties in the higher one, with this weight.
TIE_BREAK_WEIGHT = 1e-4


def plan_tight(problem: Problem, rng: np.random.Generator) -> Groups:
    """Return batches with little padding, given at least one image and none over the budget."""
    is_long_list = len(problem) > MAX_BLOCK_IMAGES
    max_rounds = TRADING_ROUNDS_IN_LONG_LISTS if is_long_list else TRADING_ROUNDS

    plans = []
    for members in _split_into_blocks(problem):
        block = problem.subset(members)
        if block.max_pixels is None:
            batches = _cut_into_batches(block)
        else:
            batches = _fill_along_strips(block, block.max_pixels)
        batches = _improve_by_trading(block, batches, max_rounds, rng)
        # The block numbers its images from 0, so they are mapped back to the problem's indices.
        plans.append(Groups(members[batches.members], batches.counts))
    return concatenate_groups(plans)


def _split_into_blocks(problem: Problem) -> list[Ints]:
    """Halve a long list until each block is short enough, and return the images of each block."""
    # Halving at a multiple of the batch size leaves only one block with a partial batch.
    unit = problem.batch_size if problem.max_pixels is None else 1
    max_images = max(MAX_BLOCK_IMAGES, UNSPLIT_BLOCK_BATCHES * unit)

    blocks = []
    pending = [np.arange(len(problem))]
    while pending:
        members = pending.pop()
        if len(members) <= max_images:
            blocks.append(members)
            continue
        keys = problem.keys[:, members]  # (2, N)
        # lexsort sorts by its last row first, so that row is the side that varies more.
        sides_by_spread = np.argsort(keys.std(axis=1))
        members = members[np.lexsort(keys[sides_by_spread])]
        middle = len(members) // (2 * unit) * unit
        pending.append(members[middle:])
        pending.append(members[:middle])
    return blocks


def _cut_into_batches(problem: Problem) -> Groups:
    """Make the first plan by cutting groups in two, by height or width, until each is a batch."""
    batch_size = problem.batch_size
    log_heights, log_widths = problem.keys
    # (N,) each: the position of each image in the order by width, and in the order by height.
    width_positions = np.argsort(np.lexsort((log_heights, log_widths))).astype(float)
    height_positions = np.argsort(np.lexsort((log_widths, log_heights))).astype(float)

    def is_allowed(cuts: CandidateCuts) -> Bools:
        leaves_whole_batches = cuts.first_counts % batch_size == 0
        smaller_counts = np.minimum(cuts.first_counts, cuts.second_counts)
        group_counts = cuts.first_counts + cuts.second_counts
        return leaves_whole_batches & (smaller_counts * MAX_GROUP_TO_PART_RATIO >= group_counts)

    # The partial batch goes to the largest images, where each place in a batch costs the most.
    by_area = np.argsort(log_heights + log_widths, kind="stable")
    num_in_full_batches = len(problem) // batch_size * batch_size
    finished = [Groups.single(by_area[num_in_full_batches:])]
    groups = Groups.single(by_area[:num_in_full_batches])

    while True:
        finished.append(groups.select(np.flatnonzero(groups.counts == batch_size)))
        groups = groups.select(np.flatnonzero(groups.counts > batch_size))
        if groups.num_groups == 0:
            return concatenate_groups(finished)
        by_width = sort_within_groups(groups, width_positions[groups.members])
        by_height = sort_within_groups(groups, height_positions[groups.members])
        best = find_best_cuts(problem, groups, [by_width, by_height], is_allowed)
        groups = cut_groups(best.members, groups.counts, best.first_counts)


def _fill_along_strips(problem: Problem, max_pixels: int) -> Groups:
    """Make the first plan under a pixel budget: the best of several snaking orders."""
    # (N,): the share of a batch that each image takes, by its pixels or as one of `batch_size`.
    loads = np.clip(problem.sizes.prod(axis=0) / max_pixels, 1 / problem.batch_size, 1)
    strips_in_square_grid = math.sqrt(loads.sum())

    plans = []
    for points in (problem.keys, problem.keys[::-1]):  # strips by height, then by width
        for factor in STRIP_COUNT_FACTORS:
            order = _snake_order(points, loads, strips_in_square_grid * factor)
            plans.append(problem.fill_batches(order))

    def penalized_cost(plan: Groups) -> float:
        return problem.costs(plan).sum() + plan.num_groups * max_pixels * BATCH_PENALTY

    return min(plans, key=penalized_cost)


def _snake_order(points: Floats, loads: Floats, num_strips: float, shift: float = 0) -> Ints:
    """Return an order of the points that runs up one strip of the plane and down the next.

    Such a path never jumps, so consecutive points are close. These nine are numbered in its order:

        y   2   3   8
        ^   1   4   7
        |   0   5   6
        +--> x

    Args:
        points: (2, N) the x and the y of each point.
        loads: (N,) the weight of each point. Each strip spans a range of x with an equal weight.
        num_strips: The number of strips. A fraction makes the last strip narrower.
        shift: The fraction of a strip by which all edges between strips are moved.
    """
    xs, ys = points
    by_x = np.lexsort((ys, xs))
    load_so_far = np.cumsum(loads[by_x]) / loads.sum()  # (N,), rising to 1
    strip_ids = (load_so_far * num_strips + shift - STRIP_EDGE_TOLERANCE).astype(int)
    directions = np.where(strip_ids % 2, -1, 1)  # down the odd strips, up the even ones
    return by_x[np.lexsort((ys[by_x] * directions, strip_ids))]


def _improve_by_trading(
    problem: Problem, batches: Groups, max_rounds: int, rng: np.random.Generator
) -> Groups:
    """Pair each batch with a neighbour and let the two trade images, round after round."""
    num_partners = batches.num_groups - 1
    num_paired = batches.num_groups // 2 * 2
    for round_index in range(min(max_rounds, ROUNDS_PER_PARTNER * num_partners)):
        order = _order_neighbours(problem, batches, round_index, rng)
        traded = _trade_within_pairs(problem, batches.select(order[:num_paired]), rng)
        unpaired = batches.select(order[num_paired:])
        batches = concatenate_groups([traded, unpaired])
    return batches


def _order_neighbours(
    problem: Problem, batches: Groups, round_index: int, rng: np.random.Generator
) -> Ints:
    """Return a random (G,) order of the batches in which neighbours have similar padded sizes."""
    angle = _strip_angle(round_index, rng)
    rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    points = rotation @ np.log(problem.padded_sizes(batches))  # (2, G)

    num_strips = math.sqrt(batches.num_groups) * 2 ** rng.uniform(*STRIP_EXPONENT_RANGE)
    equal_loads = np.ones(batches.num_groups)
    order = _snake_order(points, equal_loads, num_strips, shift=rng.random())
    # Rolling by 0 or by 1 decides whether a batch is paired with the one before or the one after.
    return np.roll(order, rng.integers(2))


def _strip_angle(round_index: int, rng: np.random.Generator) -> float:
    """Return the angle by which a round rotates the plane: 0, random, 90°, random, and so on."""
    if round_index % 2 == 1:
        return rng.uniform(0, math.pi)
    if round_index % 4 == 0:
        return 0.0
    return math.pi / 2


def _trade_within_pairs(problem: Problem, batches: Groups, rng: np.random.Generator) -> Groups:
    """Let batches 0 and 1 trade images, and 2 and 3, and so on, wherever that adds no padding."""
    old_first_counts = batches.counts[0::2]  # (P,), for P pairs
    pairs = Groups(batches.members, old_first_counts + batches.counts[1::2])

    def is_allowed(cuts: CandidateCuts) -> Bools:
        if problem.max_pixels is None:
            # The two batches keep their lengths, in either order.
            kept_counts = old_first_counts[cuts.group_ids]
            return (cuts.first_counts == kept_counts) | (cuts.second_counts == kept_counts)
        fits_budget = np.maximum(cuts.first_costs, cuts.second_costs) <= problem.max_pixels
        fits_batch_size = np.maximum(cuts.first_counts, cuts.second_counts) <= problem.batch_size
        has_second_part = cuts.second_counts > 0  # the first part is never empty
        return fits_budget & fits_batch_size & has_second_part

    best = find_best_cuts(problem, pairs, _draw_cutting_orders(problem, pairs, rng), is_allowed)
    old_costs = problem.costs(batches).reshape(-1, 2).sum(axis=1)  # (P,)
    # A trade that saves nothing is made too: it can free a batch to shrink in a later round.
    is_traded = best.costs <= old_costs  # (P,)
    members = np.where(np.repeat(is_traded, pairs.counts), best.members, batches.members)
    first_counts = np.where(is_traded, best.first_counts, old_first_counts)
    return cut_groups(members, pairs.counts, first_counts)


def _draw_cutting_orders(problem: Problem, groups: Groups, rng: np.random.Generator) -> list[Ints]:
    """Return two orders of each group's members: from small to large, and from wide to tall.

    Height and width get random weights in each group, so that each round tries other cuts.
    """
    starts = groups.starts
    group_ids = groups.group_ids
    keys = problem.keys.take(groups.members, axis=1)  # (2, N)
    highest = np.maximum.reduceat(keys, starts, axis=1)  # (2, G)
    lowest = np.minimum.reduceat(keys, starts, axis=1)  # (2, G)

    height_weights = rng.random(groups.num_groups)
    weights = np.array([height_weights, 1 - height_weights])  # (2, G)
    scales = weights / (highest - lowest + MIN_EXTENT)  # (2, G)
    # (N,) each: from -weight for the shortest such side in its group up to 0 for the longest.
    scores = (keys - highest.take(group_ids, axis=1)) * scales.take(group_ids, axis=1)
    height_scores, width_scores = scores

    # A bound on the higher of the two scores bounds both the height and the width. So in this
    # order the images before any cut fit in a rectangle, which is what a batch is padded to.
    tie_breakers = TIE_BREAK_WEIGHT * (height_scores + width_scores)
    higher_scores = np.maximum(height_scores, width_scores) + tie_breakers
    small_to_large = sort_within_groups(groups, higher_scores)
    wide_to_tall = sort_within_groups(groups, height_scores - width_scores)
    return [small_to_large, wide_to_tall]
