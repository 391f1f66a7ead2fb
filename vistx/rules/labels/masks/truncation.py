"""Find a blended mask of two classes that is cut down to whole numbers, and not rounded.

A bilinear resize turns the row [0, 1, 1, 0] into values such as [0, 0.25, 0.75, 1, 1, 0.75, 0.25,
0]. Rounding keeps four pixels of foreground, but `.long()` keeps only two.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from vistx.rules.labels.masks.state import ONE, OVERSHOOT, MaskState

# This share of the foreground may be cut off without a finding.
_MAX_HARMLESS_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class Truncation:
    """A step that keeps only the full foreground of a blended mask, as `.long()` does.

    Attributes:
        rounded: The (H, W) mask as it should have come out.
        result: The mask as it came out.
        share: The share of the foreground that is lost.
    """

    rounded: np.ndarray
    result: MaskState
    share: float


def truncation(states: Sequence[MaskState]) -> Truncation | None:
    """Return the truncation in the states of a mask of two classes, if it does any harm."""
    if len(states[0].values) != 2:
        return None
    for before, after in pairwise(states):
        is_hardened = len(after.values) <= 2 < len(before.values)
        if is_hardened and before.size == after.size:
            return _truncation_between(before, after)
    return None


def _truncation_between(before: MaskState, after: MaskState) -> Truncation | None:
    full = 255 if before.values.max() > OVERSHOOT else 1
    rounded = before.plane > full / 2
    is_partial = before.plane < full / ONE
    if not rounded.any() or after.plane[is_partial].any():
        return None
    share = float((after.plane[rounded] == 0).mean())
    return Truncation(rounded, after, share) if share > _MAX_HARMLESS_SHARE else None
