"""Find where one (C, H, W) array lies within another, by exact comparison of their values."""

import numpy as np

from vistx.transforms._sizes import Size

Window = tuple[slice, slice]
"""A rectangle, as a slice of rows and a slice of columns."""

# This many random pixels are compared to narrow down the positions, before any full comparison.
_MAX_SAMPLED_PIXELS = 48
# Each failed full comparison costs a pass over the image, and rules out at least one position.
_MAX_MISSES = 64


def overlap(size: Size, canvas: Size, top: int, left: int) -> tuple[Window, Window]:
    """Return the overlap of a canvas and an image whose corner lies at (top, left) on that canvas.

    Returns:
        The overlap as a window of the image, and as a window of the canvas.
    """
    rows = slice(max(top, 0), min(top + size[0], canvas[0]))
    columns = slice(max(left, 0), min(left + size[1], canvas[1]))
    own_rows = slice(rows.start - top, rows.stop - top)
    own_columns = slice(columns.start - left, columns.stop - left)
    return (own_rows, own_columns), (rows, columns)


def find_within(small: np.ndarray, large: np.ndarray) -> Window | None:
    """Return the window of `large` that equals `small`, or None if none is found."""
    height, width = small.shape[1:]
    tops, lefts = likely_corners(small, large)
    # A label mask agrees with many positions at random pixels. So after each miss, the first pixel
    # that differed is used to filter the remaining positions.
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
    """Return the tops and lefts at which `large` agrees with a sample of the pixels of `small`."""
    height, width = small.shape[1:]
    down = large.shape[1] - height + 1
    across = large.shape[2] - width + 1
    if min(down, across) < 1:
        return np.zeros(0, int), np.zeros(0, int)
    # Start with the most distinctive pixel, so that a plain background leaves few positions.
    plane = small[0]
    contrasts = np.abs(plane - float(plane[0, 0]))
    row, column = divmod(int(contrasts.argmax()), width)
    window = large[0, row : row + down, column : column + across]
    tops, lefts = (window == plane[row, column]).nonzero()

    random = np.random.default_rng(0)
    for row, column in random.integers((height, width), size=(_MAX_SAMPLED_PIXELS, 2)):
        if len(tops) <= 1:
            break
        is_alike = large[0, tops + row, lefts + column] == plane[row, column]
        tops = tops[is_alike]
        lefts = lefts[is_alike]
    return tops, lefts
