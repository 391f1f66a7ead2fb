"""Match returned boxes or keypoints with the expected ones, in time and memory linear in both.

A row is a box's four corner coordinates or a point's two. Code may drop or reorder rows, so each
is looked for among all the expected ones, and therefore only a sample of them is.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from vistx.rules.labels.alignment.verdict import likeliest_step, missed_step
from vistx.rules.labels.routes import Move
from vistx.rules.traced import ImageRun

SAMPLE_SIZE = 100
"""So many rows tell whether most are out of place."""
CANDIDATES = 32
"""A row is held against this many of the nearest. With more in an image, they are a crowd."""
_FAR_BETTER = 0.5
"""Of the gap to the nearest label. Two moves that both fit by chance leave about the same gap."""


def sample_of(rows: np.ndarray) -> np.ndarray:
    """Return at most `SAMPLE_SIZE` of the rows: the same ones of any table of this length."""
    if len(rows) <= SAMPLE_SIZE:
        return rows
    return rows[np.random.default_rng(0).choice(len(rows), SAMPLE_SIZE, replace=False)]


def distances(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the largest difference of any coordinate. It is infinite where one is missing."""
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
    """Return the median distance to the nearest expected row, or 0 if each is at its own."""
    if len(expected) == len(actual) and np.median(distances(expected, actual)) <= slack:
        return 0.0
    some = sample_of(actual)
    return float(np.median(distances(candidates(expected, some), some[:, None]).min(1)))


def missed_by_a_crowd(
    moves: Sequence[Move], gap: Callable[[Collection[ImageRun]], float]
) -> ImageRun | None:
    """Return a step without which the labels fit far better, if there is one.

    In a crowd, a label that is out of place still lies near some other label's place.

    Args:
        moves: Those that the labels should have made.
        gap: Returns their `typical_gap`, as if the given steps had not run.
    """
    far_better = gap(()) * _FAR_BETTER
    if not far_better:
        return None
    run = missed_step(moves, lambda run: gap([run]) < far_better)
    if run is None and gap([move.run for move in moves]) < far_better:
        return likeliest_step(moves)
    return run
