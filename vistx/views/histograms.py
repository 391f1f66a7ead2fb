"""The bars of the Data tab's charts."""

from typing import NamedTuple

import numpy as np

_BINS = 24


class Bar(NamedTuple):
    low: float
    high: float
    counts: tuple[int, ...]  # for each series
    heights: tuple[float, ...]  # in %, of the tallest share that a bar has of its series


def histogram(*series: np.ndarray, step: float) -> list[Bar]:
    """On a logarithmic axis. A bar holds what a filter from its `low` to its `high` would."""
    known = [values[np.isfinite(values)] for values in series]
    if not (every := np.concatenate(known)).size:
        return []
    # In whole steps, so that the ends are numbers that one would type.
    least, most = round(every.min() / step), round(every.max() / step)
    edges = np.unique(np.geomspace(max(least, 1), most + 1, _BINS + 1).round())
    edges = np.append(least, edges[1:] if len(edges) > 1 else edges)
    counts = np.array([np.histogram((x / step).round(), edges - 0.5)[0] for x in known])
    shares = counts / np.maximum([[len(x)] for x in known], 1)
    heights = (100 * shares / shares.max()).round(1)
    lows, highs = ((x * step).round(6).tolist() for x in (edges[:-1], edges[1:] - 1))
    columns = lows, highs, counts.T.tolist(), heights.T.tolist()
    return [Bar(low, high, tuple(n), tuple(h)) for low, high, n, h in zip(*columns, strict=True)]
