"""Find where to cut groups of images in two, so that the parts need the least padding.

Put the images of a group in some order. A cut after an image leaves a first part and a second part,
and each part is padded to its own tallest and widest image. A running maximum from the left gives
the padded size of every possible first part, and one from the right gives that of every second
part. So two sweeps give the cost of every cut. Here are six images in order of height, with H for
height, W for width and n for the number of images in a part:

    image (H×W)                100×400    200×400    200×300    300×200    400×200  400×100
    if the cut follows it:
      first part (n×H×W)     1×100×400  2×200×400  3×200×400  4×300×400  5×400×400
      second part (n×H×W)    5×400×400  4×400×300  3×400×200  2×400×200  1×400×100
      pixels in both           840,000    640,000    480,000    640,000    840,000

The cut in the middle wins. Uncut, the six images would take 6×400×400 = 960,000 pixels.

There may be thousands of groups, so they are all cut at once. `Groups` stores their image indices,
called *members*, end to end. For the G = 2 groups [7, 2] and [4, 0, 9], with N = 5 members:

    members    (N,)  [7, 2, 4, 0, 9]
    group_ids  (N,)  [0, 0, 1, 1, 1]
    counts     (G,)  [2, 3]
    starts     (G,)  [0, 2]

Every (N,) array here is indexed by position in `members`, and not by image index. In an array about
cuts, entry i describes the cut after `members[i]`.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from vistx.batching.problem import Bools, Floats, Groups, Ints, Problem

# Larger than any height or width, so that it restarts the running maximum in `_running_areas`.
GROUP_OFFSET = 2**32


class CandidateCuts(NamedTuple):
    """The cut after each member, for one order of the members.

    Attributes:
        group_ids: (N,) the group that is cut.
        first_counts: (N,) the number of images before the cut, which is at least 1.
        second_counts: (N,) the number of images after the cut, which is 0 at a group's end.
        first_costs: (N,) the pixels of the padded first part.
        second_costs: (N,) the pixels of the padded second part.
    """

    group_ids: Ints
    first_counts: Ints
    second_counts: Ints
    first_costs: Floats
    second_costs: Floats


class BestCuts(NamedTuple):
    """The cheapest allowed cut of each group.

    Attributes:
        members: (N,) the image indices, with each group in the order that gave its best cut.
        first_counts: (G,) the number of images before the cut.
        costs: (G,) the pixels of both padded parts, or infinity if no cut is allowed.
    """

    members: Ints
    first_counts: Ints
    costs: Floats


def sort_within_groups(groups: Groups, keys: Floats) -> Ints:
    """Return the (N,) members, sorted within each group. `keys[i]` is the key of `members[i]`."""
    # One sort serves all groups once each group's keys are raised above those of the group before.
    key_shifts = groups.group_ids * (np.ptp(keys) + 1)
    return groups.members[np.argsort(keys + key_shifts)]


def cut_groups(members: Ints, counts: Ints, first_counts: Ints) -> Groups:
    """Cut each of G groups of `counts` members after its `first_counts`, and return 2G groups."""
    part_counts = np.column_stack([first_counts, counts - first_counts])  # (G, 2)
    return Groups(members, part_counts.ravel())


def find_best_cuts(
    problem: Problem,
    groups: Groups,
    orders: Iterable[Ints],
    is_allowed: Callable[[CandidateCuts], Bools],
) -> BestCuts:
    """Return the cheapest allowed cut of each group, over several orders of its members.

    Of equally cheap cuts in one order, the most even wins, so that repeated cutting ends sooner.
    Between orders, the earlier order wins a tie.

    Args:
        problem: Its `sizes` are a (2, images) array of heights and widths, by image index.
        groups: The groups to cut.
        orders: The orders to try. Each is `groups.members`, permuted within each group.
        is_allowed: A function that returns the (N,) mask of the cuts that may be made. It should
            exclude the cut after a group's last member. That cut leaves an empty second part, and
            would win if no other cut were allowed.
    """
    starts = groups.starts  # (G,)
    group_ids = groups.group_ids  # (N,)
    first_counts = np.arange(1, len(group_ids) + 1) - starts[group_ids]  # (N,)
    second_counts = groups.counts[group_ids] - first_counts  # (N,)
    # This penalty is at most half a pixel, so it only breaks ties.
    unevenness = np.abs(first_counts - second_counts) / (2 * groups.counts[group_ids])  # (N,)
    offsets = group_ids * GROUP_OFFSET  # (N,)

    best = BestCuts(groups.members, groups.counts, costs=np.full(groups.num_groups, np.inf))
    for members in orders:
        heights, widths = problem.sizes.take(members, axis=1)  # (N,) each
        first_costs = _running_areas(heights, widths, offsets) * first_counts  # (N,)
        areas_to_end = _running_areas_backwards(heights, widths, offsets)  # (N,)
        # The second part begins at the next member. At the end of a group that member belongs to
        # another group, which does no harm: the part is empty there, so its cost is 0.
        second_costs = np.roll(areas_to_end, -1) * second_counts  # (N,)

        cuts = CandidateCuts(group_ids, first_counts, second_counts, first_costs, second_costs)
        costs = np.where(is_allowed(cuts), first_costs + second_costs, np.inf)  # (N,)

        positions = _argmin_of_each_group(costs + unevenness, starts, group_ids)  # (G,)
        is_cheaper = costs[positions] < best.costs  # (G,)
        best = BestCuts(
            members=np.where(is_cheaper[group_ids], members, best.members),
            first_counts=np.where(is_cheaper, first_counts[positions], best.first_counts),
            costs=np.where(is_cheaper, costs[positions], best.costs),
        )
    return best


def _running_areas(heights: Ints, widths: Ints, offsets: Ints) -> Floats:
    """Return the (N,) max height × max width from the start of each member's group up to it.

    A running maximum must start afresh in each group. Adding an offset that grows from group to
    group does that, since a group's first value then exceeds all values before it.

    Args:
        heights, widths: (N,) the sizes of the members.
        offsets: (N,) a value that is constant within a group, and grows by `GROUP_OFFSET` with each
            new group.
    """
    # The steps work in place where they can: allocating large arrays takes much of the time.
    max_heights = np.maximum.accumulate(heights + offsets)
    max_heights -= offsets
    max_widths = np.maximum.accumulate(widths + offsets)
    max_widths -= offsets
    return np.multiply(max_heights, max_widths, dtype=float)


def _running_areas_backwards(heights: Ints, widths: Ints, offsets: Ints) -> Floats:
    """Return the (N,) max height × max width from each member to the end of its group."""
    # Reversed offsets would fall from group to group. Negating them makes them grow again.
    growing_offsets = -offsets[::-1]
    reversed_areas = _running_areas(heights[::-1], widths[::-1], growing_offsets)
    return reversed_areas[::-1]


def _argmin_of_each_group(values: Floats, starts: Ints, group_ids: Ints) -> Ints:
    """Return the (G,) position in the (N,) `values` of each group's first minimum."""
    minima = np.minimum.reduceat(values, starts)  # (G,)
    positions_of_minima = np.flatnonzero(values == minima[group_ids])  # one or more for each group
    return positions_of_minima[np.searchsorted(positions_of_minima, starts)]
