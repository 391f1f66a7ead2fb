"""Find where one array of values lies in another. All are (C, H, W)."""

import numpy as np

from vistx.transforms._sizes import Size

Window = tuple[slice, slice]
"""Some rows and some columns."""

_FIRST_PIXELS = 48
_MAX_MISSES = 64
"""Each costs a pass over the image, and rules out at least one place."""


def overlap(size: Size, canvas: Size, top: int, left: int) -> tuple[Window, Window]:
    """Return what an image with its corner at this place shares with a canvas, in each of them."""
    rows = slice(max(top, 0), min(top + size[0], canvas[0]))
    columns = slice(max(left, 0), min(left + size[1], canvas[1]))
    own_rows = slice(rows.start - top, rows.stop - top)
    own_columns = slice(columns.start - left, columns.stop - left)
    return (own_rows, own_columns), (rows, columns)


def find_within(small: np.ndarray, large: np.ndarray) -> Window | None:
    """Return where `large` holds all of `small`, if it does."""
    height, width = small.shape[1:]
    tops, lefts = likely_corners(small, large)
    # A label mask agrees with many places at random pixels, so each miss supplies the next one.
    for _ in range(_MAX_MISSES):
        if not len(tops):
            break
        top = int(tops[0])
        left = int(lefts[0])
        window = np.s_[top : top + height, left : left + width]
        differs = large[:, window[0], window[1]] != small
        if not differs.any():
            return window
        channel, row, column = np.unravel_index(differs.argmax(), differs.shape)
        is_alike = large[channel, tops + row, lefts + column] == small[channel, row, column]
        tops = tops[is_alike]
        lefts = lefts[is_alike]
    return None


def likely_corners(small: np.ndarray, large: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the tops and the lefts at which `large` agrees with some pixels of `small`."""
    height, width = small.shape[1:]
    down = large.shape[1] - height + 1
    across = large.shape[2] - width + 1
    if min(down, across) < 1:
        return np.zeros(0, int), np.zeros(0, int)
    # From the pixel that is least like the rest, so that a plain background leaves few places.
    plane = small[0]
    row, column = divmod(int(np.abs(plane - float(plane[0, 0])).argmax()), width)
    window = large[0, row : row + down, column : column + across]
    tops, lefts = (window == plane[row, column]).nonzero()
    for row, column in np.random.default_rng(0).integers((height, width), size=(_FIRST_PIXELS, 2)):
        if len(tops) <= 1:
            break
        is_alike = large[0, tops + row, lefts + column] == plane[row, column]
        tops = tops[is_alike]
        lefts = lefts[is_alike]
    return tops, lefts
