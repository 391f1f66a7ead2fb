"""Fit a warp to the places that a replay has measured.

A replay tells which place in the input each pixel of the result shows. About a thousand pixels are
sampled, and the simplest model that explains them all is taken: an affine matrix, or else a
perspective matrix, or else an affine matrix with a grid of offsets, as for an elastic warp.

Say that the points (0.5, 0.5), (9.5, 0.5) and (0.5, 9.5) of a 10×10 result show the places
(4.6, 2.5), (13.5, 2.5) and (4.6, 11.5). Least squares gives x' = 0.989 x + 4.106 and y' = y + 2.
That is within 0.3 pixels of x' = x + 4 at every corner, so the fit is snapped to a plain crop with
left = 4 and top = 2.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from vistx.records.warp import (
    Warp,
    flip_matrices,
    node_spacing,
    pixel_centres,
    scaling,
    transform_points,
)
from vistx.transforms._sizes import Size

Locate = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""A function from rows and columns of a result to the (..., 2) places that those pixels show."""

# About this many pixels are located inside a region, and this many on each of its sides. More would
# show smaller bends, but slow down each fit.
_POINTS = 1000
_POINTS_PER_EDGE = 32
# A matrix explains a place if it misses by at most this many pixels. The nearest neighbour is off
# by half a pixel, and a kernel that is cut off at the border by less.
_MAX_ERROR = 0.8
# A fit that is within this many pixels of a plain crop, pad or flip is taken to be exactly that.
_SNAP = 0.3
# A resize by the nearest pixel rounds down, and so shifts a fit further.
_SNAP_RESIZE = 0.75
# RANSAC fits this many random subsets, and then refits the best matrix this often to its inliers.
_RANSAC_TRIALS = 48
_RANSAC_REFITS = 3
MIN_AFFINE_POINTS = 3
# Four points determine a perspective, so it takes a fifth to put it to the test.
_MIN_PERSPECTIVE_POINTS = 5
# A matrix with a smaller determinant counts as singular.
_MIN_DETERMINANT = 1e-6


class Correspondences(NamedTuple):
    """Correspondences pair pixels of a result with the places in the input that they show.

    Attributes:
        points: (N, 2), the centres of the pixels in the result.
        places: (N, 2), the places in the input.
    """

    points: np.ndarray
    places: np.ndarray

    def where(self, chosen: np.ndarray) -> "Correspondences":
        """Return the pairs that a boolean mask or an array of indices selects."""
        return Correspondences(self.points[chosen], self.places[chosen])

    def errors(self, inverse: np.ndarray) -> np.ndarray:
        """Return how far a matrix from the result to the input misses each place.

        The unit is a pixel of the input or of the result, whichever is larger.
        """
        pixel = np.maximum(np.abs(inverse[:2, :2]).sum(1), 1)
        misses = np.abs(transform_points(inverse, self.points) - self.places) / pixel
        return np.maximum(misses[:, 0], misses[:, 1])

    def agrees_with(self, inverse: np.ndarray) -> np.ndarray:
        """Return (N,), True at the places that the matrix explains, but for rounding."""
        return self.errors(inverse) <= _MAX_ERROR


def measure(locate: Locate, region: np.ndarray) -> Correspondences:
    """Locate a grid of pixels in a region of the result, and some on each of its edges."""
    stride = math.isqrt(np.count_nonzero(region) // _POINTS) + 1
    pixels = [np.argwhere(region[::stride, ::stride]) * stride]
    for edge, _ in edges(region):
        pixels.append(edge)
    rows, columns = np.concatenate(pixels).T
    return Correspondences(np.column_stack([columns, rows]) + 0.5, locate(rows, columns))


def edges(region: np.ndarray) -> Iterator[tuple[np.ndarray, tuple[int, int]]]:
    """Yield some of the outermost pixels of an (H, W) mask, for each of its four sides.

    Yields:
        (N, 2) rows and columns, and the step in (row, column) that leads inwards from them.
    """
    lefts, rights = _row_ends(region)
    yield lefts, (0, 1)
    yield rights, (0, -1)
    tops, bottoms = _row_ends(region.T)
    yield tops[:, ::-1], (1, 0)
    yield bottoms[:, ::-1], (-1, 0)


def _row_ends(region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the last True pixel of evenly spaced rows, as (N, 2) indices each."""
    rows = np.unique(np.linspace(0, len(region) - 1, _POINTS_PER_EDGE).astype(int))
    rows = rows[region[rows].any(1)]
    firsts = region[rows].argmax(1)
    lasts = region.shape[1] - 1 - region[rows, ::-1].argmax(1)
    return np.column_stack([rows, firsts]), np.column_stack([rows, lasts])


def fit_warp(
    locate: Locate, is_whole: np.ndarray, is_shown: np.ndarray, input_size: Size
) -> Warp | None:
    """Return the simplest warp that explains the measured places, or None if too few are known.

    Args:
        locate: Gives the places. It only has to be valid where `is_whole` is True.
        is_whole: (H, W), True at pixels that are made of the input alone.
        is_shown: (H, W), also True at pixels that blend the input with padding.
        input_size: The height and the width of the input.
    """
    measured = measure(locate, is_whole)
    inverse = fit_exact_matrix(measured)
    if inverse is not None:
        return matrix_warp(inverse, is_shown, input_size)
    return fit_bent_warp(locate, measured, is_whole, is_shown, input_size)


def fit_exact_matrix(measured: Correspondences) -> np.ndarray | None:
    """Return the matrix from the result to the input that explains every place, or None."""
    for fit in (_fit_affine, _fit_perspective):
        inverse = fit(measured)
        if inverse is not None and measured.agrees_with(inverse).all():
            return inverse
    return None


def ransac_matrices(measured: Correspondences) -> Iterator[np.ndarray]:
    """Yield the affine matrix that explains the most places, and then the best perspective.

    They are fitted to random subsets, since reflected copies of the image in the padding would
    mislead a least-squares fit to all points.
    """
    random = np.random.default_rng(0)
    models = ((_fit_affine, MIN_AFFINE_POINTS), (_fit_perspective, _MIN_PERSPECTIVE_POINTS))
    for fit, subset_size in models:
        best = None
        best_count = 0
        for subset in random.integers(len(measured.points), size=(_RANSAC_TRIALS, subset_size)):
            guess = fit(measured.where(subset))
            if guess is None:
                continue
            count = measured.agrees_with(guess).sum()
            if count > best_count:
                best = guess
                best_count = count
        for _ in range(_RANSAC_REFITS):
            if best is not None:
                best = fit(measured.where(measured.agrees_with(best)))
        if best is not None:
            yield best


def matrix_warp(inverse: np.ndarray, is_shown: np.ndarray, input_size: Size) -> Warp:
    """Return the warp of a matrix that leads from the result to the input."""
    size = is_shown.shape[0], is_shown.shape[1]
    matrix = np.linalg.inv(snap_matrix(inverse, input_size, size))
    if not inverse[2, :2].any():
        matrix[2] = 0, 0, 1  # so that no rounding makes a perspective of it
    return Warp(input_size, size, matrix, shown=shown_nodes(is_shown))


def fit_bent_warp(
    locate: Locate,
    measured: Correspondences,
    is_whole: np.ndarray,
    is_shown: np.ndarray,
    input_size: Size,
) -> Warp | None:
    """Return an affine warp with an offset at each node, for a bend that no matrix explains."""
    inverse = _fit_affine(measured)
    if inverse is None:
        return None
    size = is_whole.shape[0], is_whole.shape[1]
    spacing = node_spacing(size)
    nodes = pixel_centres(size, spacing)
    places = locate(nodes[..., 1].astype(int), nodes[..., 0].astype(int))
    offsets = np.moveaxis(places - transform_points(inverse, nodes), -1, 0)
    offsets = _fill_unknown_offsets(offsets, is_whole[::spacing, ::spacing])
    matrix = np.linalg.inv(inverse)
    matrix[2] = 0, 0, 1
    return Warp(input_size, size, matrix, offsets.astype(np.float16), shown_nodes(is_shown))


def shown_nodes(is_shown: np.ndarray) -> np.ndarray | None:
    """Reduce an (H, W) mask to the grid of `Warp.shown`, or return None if all nodes are shown."""
    spacing = node_spacing((is_shown.shape[0], is_shown.shape[1]))
    nodes = is_shown[::spacing, ::spacing]
    return None if nodes.all() else nodes.copy()


def snap_matrix(inverse: np.ndarray, input_size: Size, size: Size) -> np.ndarray:
    """Return the plain crop, pad, flip or resize that a fit only just misses, or else the fit."""
    height, width = size
    corners = np.array([[0, 0], [width, 0], [0, height], [width, height]])
    fitted = Correspondences(corners, transform_points(inverse, corners))
    whole_numbers = inverse.round()
    is_invertible = abs(np.linalg.det(whole_numbers)) > 0.5  # the determinant is an integer
    if is_invertible and fitted.errors(whole_numbers).max() < _SNAP:
        return whole_numbers
    for flip in flip_matrices(input_size):
        resize = flip @ scaling(size, input_size)
        if input_size != size and fitted.errors(resize).max() < _SNAP_RESIZE:
            return resize
    return inverse


def _fit_affine(measured: Correspondences) -> np.ndarray | None:
    """Return the least-squares affine matrix, or None if the points do not determine one."""
    points, places = measured
    if len(points) < MIN_AFFINE_POINTS:
        return None
    inputs = np.column_stack([points, np.ones(len(points))])
    solution, _, rank, _ = np.linalg.lstsq(inputs, places, rcond=None)
    if rank < inputs.shape[1]:
        return None
    return _if_invertible(np.vstack([solution.T, [0, 0, 1]]))


def _fit_perspective(measured: Correspondences) -> np.ndarray | None:
    """Solve `place * (g x + h y + 1) = a x + b y + c`, for both coordinates of each place."""
    points, places = measured
    if len(points) < _MIN_PERSPECTIVE_POINTS:
        return None
    # The eight unknowns are (a, b, c) for x, (a, b, c) for y, and the shared (g, h).
    equations = np.zeros((2, len(points), 8))
    for axis in (0, 1):
        equations[axis, :, 3 * axis : 3 * axis + 2] = points
        equations[axis, :, 3 * axis + 2] = 1
        equations[axis, :, 6:] = -points * places[:, axis, None]
    solution, _, rank, _ = np.linalg.lstsq(equations.reshape(-1, 8), places.T.ravel(), rcond=None)
    if rank < len(solution):
        return None
    return _if_invertible(np.append(solution, 1).reshape(3, 3))


def _if_invertible(matrix: np.ndarray) -> np.ndarray | None:
    return matrix if abs(np.linalg.det(matrix)) > _MIN_DETERMINANT else None


def _fill_unknown_offsets(offsets: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Give each unknown node the offset of a known node in its row, or else in its column."""
    offsets = np.where(is_known, offsets, 0)
    for _ in range(2):  # along the rows, and then, transposed, along the columns
        first_known = is_known.argmax(1)[:, None]
        columns = np.where(is_known, np.arange(is_known.shape[1]), first_known)
        last_known = np.maximum.accumulate(columns, 1)
        offsets = np.take_along_axis(offsets, last_known[None], 2)
        is_known = np.broadcast_to(is_known.any(1, keepdims=True), is_known.shape).T
        offsets = offsets.swapaxes(1, 2)
    return offsets
