"""Turn the places that a replay has measured into a warp."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from vistx.records.warp import Warp, flips, node_spacing, pixel_centres, scaling, transformed
from vistx.transforms._sizes import Size

Locate = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes rows and columns of a result, and returns the (..., 2) places that those pixels show."""

_POINTS = 1000
_POINTS_PER_EDGE = 32
_ROUNDING = 0.8
"""In pixels. The nearest neighbour is off by half of one, and a kernel that is cut off by less."""
_SNAP = 0.3  # in pixels, by which a fit may miss a plain crop, pad or flip
_SNAP_RESIZE = 0.75  # a resize by the nearest pixel rounds down, and so shifts a fit further
_GUESSES = 48


class Measured(NamedTuple):
    """Some pixels of a result, and the places in the input that they show. Both are (N, 2)."""

    points: np.ndarray
    places: np.ndarray

    def where(self, chosen: np.ndarray) -> "Measured":
        return Measured(self.points[chosen], self.places[chosen])

    def errors(self, back: np.ndarray) -> np.ndarray:
        """Return how far a matrix from the result to the input misses each place.

        The unit is a pixel of the input or of the result, whichever is larger.
        """
        pixel = np.maximum(np.abs(back[:2, :2]).sum(1), 1)
        misses = np.abs(transformed(back, self.points) - self.places) / pixel
        return np.maximum(misses[:, 0], misses[:, 1])

    def agrees_with(self, back: np.ndarray) -> np.ndarray:
        return self.errors(back) <= _ROUNDING


def measure(locate: Locate, region: np.ndarray) -> Measured:
    """Locate a grid of pixels in a region of the result, and some on each of its edges."""
    stride = math.isqrt(np.count_nonzero(region) // _POINTS) + 1
    pixels = [np.argwhere(region[::stride, ::stride]) * stride]
    for edge, _ in edges(region):
        pixels.append(edge)
    rows, columns = np.concatenate(pixels).T
    return Measured(np.column_stack([columns, rows]) + 0.5, locate(rows, columns))


def edges(region: np.ndarray) -> Iterator[tuple[np.ndarray, tuple[int, int]]]:
    """Yield some (row, column) pairs on each side of a region, with the step that leads inwards."""
    for is_transposed, lines in ((False, region), (True, region.T)):
        along = np.unique(np.linspace(0, len(lines) - 1, _POINTS_PER_EDGE).astype(int))
        along = along[lines[along].any(1)]
        first = lines[along].argmax(1)
        last = lines.shape[1] - 1 - lines[along, ::-1].argmax(1)
        for across, step in ((first, 1), (last, -1)):
            if is_transposed:
                yield np.column_stack([across, along]), (step, 0)
            else:
                yield np.column_stack([along, across]), (0, step)


def fit_warp(
    locate: Locate, is_whole: np.ndarray, is_shown: np.ndarray, input_size: Size
) -> Warp | None:
    """Return the plainest warp that gives the measured places, or None if too few are known.

    Args:
        locate: It is valid at the whole pixels.
        is_whole: (H, W), True at pixels that are made of the input alone.
        is_shown: Also True at those that blend it with padding.
        input_size: The height and the width of the input.
    """
    measured = measure(locate, is_whole)
    back = exact_matrix(measured)
    if back is not None:
        return warp_of(back, is_shown, input_size)
    return bent_warp(locate, measured, is_whole, is_shown, input_size)


def exact_matrix(measured: Measured) -> np.ndarray | None:
    """Return the matrix from the result to the input, if one gives every place."""
    for fit in (_affine, _perspective):
        back = fit(measured)
        if back is not None and measured.agrees_with(back).all():
            return back
    return None


def most_agreed_matrices(measured: Measured) -> Iterator[np.ndarray]:
    """Yield the affine matrix that gives the most places, and then the perspective that does.

    They are found from random samples, since copies of the image would mislead least squares.
    """
    random = np.random.default_rng(0)
    for fit, needed in ((_affine, 3), (_perspective, 5)):
        best = None
        best_count = 0
        for chosen in random.integers(len(measured.points), size=(_GUESSES, needed)):
            guess = fit(measured.where(chosen))
            count = 0 if guess is None else measured.agrees_with(guess).sum()
            if count > best_count:
                best = guess
                best_count = count
        for _ in range(3):
            if best is not None:
                best = fit(measured.where(measured.agrees_with(best)))
        if best is not None:
            yield best


def warp_of(back: np.ndarray, is_shown: np.ndarray, input_size: Size) -> Warp:
    """Return the warp of a matrix that leads from the result to the input."""
    size = is_shown.shape[0], is_shown.shape[1]
    matrix = np.linalg.inv(snapped(back, input_size, size))
    if not back[2, :2].any():
        matrix[2] = 0, 0, 1  # so that no rounding makes a perspective of it
    return Warp(input_size, size, matrix, shown=coarse(is_shown))


def bent_warp(
    locate: Locate, measured: Measured, is_whole: np.ndarray, is_shown: np.ndarray, input_size: Size
) -> Warp | None:
    """Return the warp that keeps the place of each node, for what no matrix gives."""
    back = _affine(measured)
    if back is None:
        return None
    size = is_whole.shape[0], is_whole.shape[1]
    spacing = node_spacing(size)
    nodes = pixel_centres(size, spacing)
    places = locate(nodes[..., 1].astype(int), nodes[..., 0].astype(int))
    offsets = np.moveaxis(places - transformed(back, nodes), -1, 0)
    offsets = _carried_on(offsets, is_whole[::spacing, ::spacing])
    matrix = np.linalg.inv(back)
    matrix[2] = 0, 0, 1
    return Warp(input_size, size, matrix, offsets.astype(np.float16), coarse(is_shown))


def coarse(is_shown: np.ndarray) -> np.ndarray | None:
    """Return the nodes of a warp's `shown`."""
    spacing = node_spacing((is_shown.shape[0], is_shown.shape[1]))
    nodes = is_shown[::spacing, ::spacing]
    return None if nodes.all() else nodes.copy()


def snapped(back: np.ndarray, input_size: Size, size: Size) -> np.ndarray:
    """Return the plain crop, pad, flip or resize that a fit only just misses, or else the fit."""
    height, width = size
    corners = np.array([[0, 0], [width, 0], [0, height], [width, height]])
    fitted = Measured(corners, transformed(back, corners))
    whole_numbers = back.round()
    if abs(np.linalg.det(whole_numbers)) > 0.5 and fitted.errors(whole_numbers).max() < _SNAP:
        return whole_numbers
    for flip in flips(input_size):
        resize = flip @ scaling(size, input_size)
        if input_size != size and fitted.errors(resize).max() < _SNAP_RESIZE:
            return resize
    return back


def _affine(measured: Measured) -> np.ndarray | None:
    points, places = measured
    if len(points) < 3:
        return None
    inputs = np.column_stack([points, np.ones(len(points))])
    solution, _, rank, _ = np.linalg.lstsq(inputs, places, rcond=None)
    return _if_invertible(np.vstack([solution.T, [0, 0, 1]])) if rank == 3 else None


def _perspective(measured: Measured) -> np.ndarray | None:
    """Solve `place * (g x + h y + 1) = a x + b y + c`, for both coordinates of each place."""
    points, places = measured
    if len(points) < 5:
        return None
    equations = np.zeros((2, len(points), 8))
    for axis in (0, 1):
        equations[axis, :, 3 * axis : 3 * axis + 2] = points
        equations[axis, :, 3 * axis + 2] = 1
        equations[axis, :, 6:] = -points * places[:, axis, None]
    solution, _, rank, _ = np.linalg.lstsq(equations.reshape(-1, 8), places.T.ravel(), rcond=None)
    return _if_invertible(np.append(solution, 1).reshape(3, 3)) if rank == 8 else None


def _if_invertible(matrix: np.ndarray) -> np.ndarray | None:
    return matrix if abs(np.linalg.det(matrix)) > 1e-6 else None


def _carried_on(offsets: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Give each unknown node the offset of a known one in its row, or else in its column."""
    offsets = np.where(is_known, offsets, 0)
    for _ in range(2):
        columns = np.where(is_known, np.arange(is_known.shape[1]), is_known.argmax(1)[:, None])
        offsets = np.take_along_axis(offsets, np.maximum.accumulate(columns, 1)[None], 2)
        is_known = np.broadcast_to(is_known.any(1, keepdims=True), is_known.shape).T
        offsets = offsets.swapaxes(1, 2)
    return offsets
