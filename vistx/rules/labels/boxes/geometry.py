"""Measure boxes against their image. A table of boxes is (N, 4): x1, y1, x2 and y2 in pixels."""

import numpy as np

from vistx.transforms._sizes import Size

# A box that passes the edge by no more than this share of a side is inside but for rounding.
ROUNDING = 0.001
# A careless annotator may pass the edge by this share of a side.
_MAX_CARELESS_OVERHANG = 0.03
# If no box has a longer side than this, the boxes are in 0..1, and not in pixels.
_ONE_PIXEL = 1.01


def limits_of(size: Size) -> np.ndarray:
    """Return the largest value that each of a box's four coordinates can have in an image."""
    height, width = size
    return np.array([width, height, width, height])


def centres_of(boxes: np.ndarray) -> np.ndarray:
    """Return the (N, 2) centres, as (x, y)."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def sides_of(boxes: np.ndarray) -> np.ndarray:
    """Return the (N, 2) widths and heights, which are negative where corners are swapped."""
    return boxes[:, 2:] - boxes[:, :2]


def overhang(boxes: np.ndarray, size: Size) -> np.ndarray:
    """Return how far each box passes the edge, as a share of that side."""
    shares = boxes / limits_of(size)
    return np.nan_to_num(np.maximum(-shares, shares - 1)).max(axis=1, initial=0)


def furthest_out(boxes: np.ndarray, size: Size) -> int:
    """Return the row of the box that passes the edge by most."""
    return int(overhang(boxes, size).argmax())


def fits(boxes: np.ndarray, size: Size) -> bool:
    """Return whether the boxes are plausible for an image of this (height, width).

    They must be finite, about inside the image, have their corners in order, and not all be tiny.
    """
    if not np.isfinite(boxes).all():
        return False
    sides = sides_of(boxes)
    is_inside = (overhang(boxes, size) <= _MAX_CARELESS_OVERHANG).all()
    return bool(is_inside and (sides >= 0).all() and sides.max(initial=0) > _ONE_PIXEL)
