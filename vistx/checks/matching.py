"""Match returned boxes or keypoints with the expected ones, in time and memory linear in both.

A row is a box's four corner coordinates or a point's two. Code may drop or reorder rows, so each
is looked for among all the expected ones, and therefore only a sample of them is.
"""

import numpy as np

SAMPLE_SIZE = 100
"""So many rows tell whether most are out of place."""
CANDIDATES = 32
"""A row is held against this many of the nearest. With more in an image, they are a crowd."""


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
