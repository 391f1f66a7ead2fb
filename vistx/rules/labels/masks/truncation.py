"""Find a blended mask of two classes that is cut down to whole numbers, and not rounded."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from vistx.rules.labels.masks.state import ONE, OVERSHOOT, MaskState

_HARMLESS = 0.02
"""The share of the foreground that may be cut off."""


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
    return Truncation(rounded, after, share) if share > _HARMLESS else None
