"""This module finds where to cut groups of images in two, so that the parts need least padding.

Put the images of a group in some order. A cut after an image leaves a first part and a second part,
and each part is padded to its own tallest and widest image. A running maximum from the left gives
the padded size of every possible first part, and one from the right gives that of every second
part. So two sweeps price all cuts. Here are six images in order of height, with costs in thousands
of pixels:

    cut after image    100×400   200×400   200×300   300×200   400×200   400×100
    first part       1×100×400 2×200×400 3×200×400 4×300×400 5×400×400
    second part      5×400×400 4×400×300 3×400×200 2×400×200 1×400×100
    cost                   840       640       480       640       840

The cut in the middle wins: it halves the 960 that the six cost together.

There may be thousands of groups, so they are all cut at once, on the flat arrays of `Groups`. In
the shapes below, G is the number of groups and N the number of images in all of them. Position i
of an (N,) array stands for the cut after the i-th member.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from vistx.batching.problem import Bools, Floats, Groups, Ints, Problem

# This is more than any height or width. `_running_areas` says what it is for.
GROUP_OFFSET = 2**32


class CandidateCuts(NamedTuple):
    """CandidateCuts describe the cut after each member, for one order of the members.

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
    """BestCuts hold the cheapest allowed cut of each group.

    Attributes:
        members: (N,) the members, with each group in the order in which its cut was found.
        first_counts: (G,) the number of images before the cut.
        costs: (G,) the pixels of both padded parts, or infinity if no cut is allowed.
    """

    members: Ints
    first_counts: Ints
    costs: Floats


def sort_within_groups(groups: Groups, keys: Floats) -> Ints:
    """Return the members with each group sorted by `keys`, which has a value for each member."""
    # One sort serves all groups once each group's keys are raised above those of the group before.
    group_offsets = groups.group_ids * (np.ptp(keys) + 1)
    return groups.members[np.argsort(keys + group_offsets)]


def cut_groups(members: Ints, counts: Ints, first_counts: Ints) -> Groups:
    """Return 2G groups: the first and the second part of each of the G groups in `counts`."""
    part_counts = np.column_stack([first_counts, counts - first_counts])  # (G, 2)
    return Groups(members, part_counts.ravel())


def find_best_cuts(
    problem: Problem,
    groups: Groups,
    orders: Iterable[Ints],
    is_allowed: Callable[[CandidateCuts], Bools],
) -> BestCuts:
    """Return the cheapest allowed cut of each group, over several orders of its members.

    Args:
        problem: The sizes of the images.
        groups: The groups to cut.
        orders: The orders to try. Each is `groups.members`, permuted within each group.
        is_allowed: A function that returns the (N,) mask of the cuts that may be made.
    """
    starts = groups.starts  # (G,)
    group_ids = groups.group_ids  # (N,)
    first_counts = np.arange(1, len(group_ids) + 1) - starts[group_ids]  # (N,)
    second_counts = groups.counts[group_ids] - first_counts  # (N,)
    # Of equally cheap cuts the most even wins, so that repeated cutting ends sooner. This penalty
    # is at most half a pixel, so it only breaks ties.
    unevenness = np.abs(first_counts - second_counts) / (2 * groups.counts[group_ids])  # (N,)
    offsets = group_ids * GROUP_OFFSET  # (N,)

    best = BestCuts(groups.members, groups.counts, costs=np.full(groups.num_groups, np.inf))
    for members in orders:
        heights, widths = problem.sizes.take(members, axis=1)  # (N,) each
        first_costs = _running_areas(heights, widths, offsets) * first_counts  # (N,)
        # Backwards, the same sweep gives the padded area from each member to the end of its group.
        areas_to_end = _running_areas(heights[::-1], widths[::-1], -offsets[::-1])[::-1]  # (N,)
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
    """Return the (N,) padded area of the images from the start of each group up to each member.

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


def _argmin_of_each_group(values: Floats, starts: Ints, group_ids: Ints) -> Ints:
    """Return the (G,) position in the (N,) `values` of each group's first minimum."""
    minima = np.minimum.reduceat(values, starts)  # (G,)
    positions_of_minima = np.flatnonzero(values == minima[group_ids])  # one or more for each group
    return positions_of_minima[np.searchsorted(positions_of_minima, starts)]
