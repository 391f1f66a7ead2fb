"""Match returned boxes or keypoints with the expected ones, in time and memory linear in both.

A row is a box's four corner coordinates or a point's two. Code may drop or reorder rows, so each
is looked for among all the expected ones, and therefore only a sample of them is.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from vistx.rules.labels.alignment.outcome import find_missed_step, pick_step_to_blame
from vistx.rules.labels.routes import RouteStep
from vistx.rules.traced import ImageRun

# This many rows are enough to tell whether most are out of place.
SAMPLE_SIZE = 100
# A row is compared with this many of the nearest expected rows. More labels than this in one image
# are called a crowd.
CANDIDATES = 32
# A fit is far better if it leaves less than this share of the gap to the nearest label. Two moves
# that both fit by chance leave about the same gap.
_FAR_BETTER = 0.5


def sample_rows(rows: np.ndarray) -> np.ndarray:
    """Return at most `SAMPLE_SIZE` of the rows: the same ones of any table of this length."""
    if len(rows) <= SAMPLE_SIZE:
        return rows
    return rows[np.random.default_rng(0).choice(len(rows), SAMPLE_SIZE, replace=False)]


def distances(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the largest difference along the last axis, or infinity where a value is NaN."""
    return np.nan_to_num(np.abs(one - other).max(-1), nan=np.inf, posinf=np.inf)


def candidates(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return the expected rows that are nearest to each actual one, as (rows, candidates, D)."""
    if len(expected) <= CANDIDATES:
        return np.broadcast_to(expected, (len(actual), *expected.shape))
    by_column = np.asfortranarray(expected)  # which makes the search ten times as fast
    nearest = []
    for row in actual:
        order = distances(by_column, row).argpartition(CANDIDATES)
        nearest.append(expected[order[:CANDIDATES]])
    return np.stack(nearest)


def typical_gap(expected: np.ndarray, actual: np.ndarray, slack: float) -> float:
    """Return the median distance in pixels from an actual row to the nearest expected row.

    It is 0, with no search, if the rows in their given order are typically within `slack` pixels.
    """
    if len(expected) == len(actual) and np.median(distances(expected, actual)) <= slack:
        return 0.0
    some = sample_rows(actual)
    return float(np.median(distances(candidates(expected, some), some[:, None]).min(1)))


def find_step_missed_in_crowd(
    moves: Sequence[RouteStep], gap: Callable[[Collection[ImageRun]], float]
) -> ImageRun | None:
    """Return a step without which the labels fit far better, if there is one.

    In a crowd, a label that is out of place still lies near some other label's place.

    Args:
        moves: The moves that the labels should have made.
        gap: A function that returns the labels' `typical_gap`, as if the given steps had not run.
    """
    far_better = gap(()) * _FAR_BETTER
    if not far_better:
        return None
    run = find_missed_step(moves, lambda run: gap([run]) < far_better)
    if run is None and gap([move.run for move in moves]) < far_better:
        return pick_step_to_blame(moves)
    return run
