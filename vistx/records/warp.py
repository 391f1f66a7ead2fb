"""A `Warp` says how one step moves the pixels of one image.

A point is (x, y) in pixels, and a size is (height, width). The image's top left corner is (0, 0),
so the centre of its first pixel is (0.5, 0.5). A matrix is (3, 3), and takes (x, y, 1) in the input
to the same place in the result.

Here a 40×60 image is padded with 10 pixels on the left:

    >>> warp = Warp(input_size=(40, 60), size=(40, 70), matrix=shift(10, 0))
    >>> warp.forward(np.array([[5.0, 20.0]])).tolist()
    [[15.0, 20.0]]
    >>> warp.back(np.array([[15.0, 20.0], [5.0, 20.0]])).tolist()  # the second is in the padding
    [[5.0, 20.0], [nan, nan]]
"""

import math
from dataclasses import dataclass, field

import numpy as np

from vistx.transforms._sizes import Size

MAX_NODES = 256
"""The most nodes on a side of a warp's grids. It keeps a warp of any size under 350 kB."""

# Where a warp bends, `forward` closes in on each point this many times. More is slower and finer.
_ITERATIONS = 24
# A point has been found if it maps back to within this many input pixels of where it began.
_MAX_ERROR = 0.5
# Where a warp folds or tears the image, up to this many points are looked for in the whole grid.
# Each search reads every node.
_MAX_SEARCHES = 200

# Roughness is this quantile over the grid, so that a few sharp folds do not decide it.
_ROUGHNESS_QUANTILE = 0.95


def node_spacing(size: Size) -> int:
    """Return how many pixels lie between two nodes of a grid over an image."""
    return math.ceil(max(size) / MAX_NODES)


def scaling(old: Size, new: Size) -> np.ndarray:
    """Return the matrix that resizes an image from the `old` size to the `new` size."""
    return np.diag([new[1] / old[1], new[0] / old[0], 1.0])


def shift(x: float, y: float) -> np.ndarray:
    """Return the matrix that moves an image `x` pixels to the right and `y` pixels down."""
    return np.array([[1.0, 0.0, x], [0.0, 1.0, y], [0.0, 0.0, 1.0]])


def flip_matrices(size: Size) -> list[np.ndarray]:
    """Return four matrices: no flip, a horizontal flip, a vertical flip, and both flips."""
    height, width = size
    horizontal = shift(width, 0) @ np.diag([-1, 1, 1])
    vertical = shift(0, height) @ np.diag([1, -1, 1])
    return [np.eye(3), horizontal, vertical, horizontal @ vertical]


def transform_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a matrix to points of shape (..., 2)."""
    rows = points.reshape(-1, 2)
    with np.errstate(all="ignore"):  # a point may be NaN, or lie on a perspective's horizon
        moved = rows @ matrix[:2, :2].T + matrix[:2, 2]
        is_projective = matrix[2, :2].any() or matrix[2, 2] != 1
        if is_projective:
            divisors = rows @ matrix[2, :2] + matrix[2, 2]
            moved /= divisors[:, None]
    return moved.reshape(points.shape)


def jacobian_at_centre(matrix: np.ndarray, input_size: Size) -> np.ndarray:
    """Return (2, 2) columns: what one pixel in x and in y become, at the input's centre."""
    centre = np.divide(input_size[::-1], 2)
    moved = transform_points(matrix, centre + np.array([[0, 0], [1, 0], [0, 1]]))
    return (moved[1:] - moved[0]).T


def pixel_centres(size: Size, spacing: int = 1) -> np.ndarray:
    """Return the centre of every `spacing`-th pixel, as (rows, columns, 2)."""
    height, width = size
    xs = np.arange(0.5, width, spacing)
    ys = np.arange(0.5, height, spacing)
    centres = np.empty((len(ys), len(xs), 2))
    centres[..., 0] = xs
    centres[..., 1] = ys[:, None]
    return centres


def are_inside(points: np.ndarray, size: Size) -> np.ndarray:
    """Return whether each of the (..., 2) points lies inside an image of this size."""
    height, width = size
    x = points[..., 0]
    y = points[..., 1]
    return (x >= 0) & (x < width) & (y >= 0) & (y < height)


def sample_bilinear(planes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Sample (..., H, W) planes at some points. A point outside gets the nearest edge's value."""
    height, width = planes.shape[-2:]
    x = np.nan_to_num(points[..., 0] - 0.5).clip(0, width - 1)
    y = np.nan_to_num(points[..., 1] - 0.5).clip(0, height - 1)
    left = x.astype(int)
    top = y.astype(int)
    right = np.minimum(left + 1, width - 1)
    bottom = np.minimum(top + 1, height - 1)
    x_weight = x - left
    y_weight = y - top
    upper = planes[..., top, left] * (1 - x_weight) + planes[..., top, right] * x_weight
    lower = planes[..., bottom, left] * (1 - x_weight) + planes[..., bottom, right] * x_weight
    return upper * (1 - y_weight) + lower * y_weight


@dataclass(frozen=True, eq=False)
class Warp:
    """One step's move: a matrix, and two coarse grids for what a matrix cannot express.

    The grids cover the result, with a node at every `node_spacing(size)`-th pixel.

    Attributes:
        input_size: The (height, width) of the input.
        size: The (height, width) of the result.
        matrix: The move itself if it is affine or a perspective, and otherwise the nearest matrix.
        offsets: A (2, rows, columns) grid. It has the x and y by which each node's place in the
            input differs from where the matrix puts it. None if the matrix is exact.
        shown: A (rows, columns) bool grid that is False where the input is erased or covered.
            None if nothing is.
    """

    input_size: Size
    size: Size
    matrix: np.ndarray
    offsets: np.ndarray | None = field(default=None, repr=False)
    shown: np.ndarray | None = field(default=None, repr=False)

    @property
    def enlargement(self) -> float:
        """Return how many pixels of the result one input pixel spans, along its longer side."""
        spans = np.abs(jacobian_at_centre(self.matrix, self.input_size)).sum(axis=1)
        return float(spans.max())

    @property
    def roughness(self) -> float:
        """Return the error, in input pixels, of the offsets that are interpolated between nodes."""
        if self.offsets is None or node_spacing(self.size) == 1:
            return 0.0
        if min(self.offsets.shape[1:]) < 3:  # a second difference takes three nodes
            return 0.0
        second_differences = np.diff(self.offsets.astype(np.float32), n=2, axis=-1)
        return float(np.quantile(np.abs(second_differences), _ROUGHNESS_QUANTILE)) / 2

    def back(self, points: np.ndarray) -> np.ndarray:
        """Return the place in the input that each point of the result shows, or NaN for none."""
        places = self._to_input(points)
        is_shown = are_inside(places, self.input_size)
        if self.shown is not None:
            nodes = np.nan_to_num(self._to_grid(points)).clip(0, MAX_NODES).astype(int)
            rows = np.minimum(nodes[..., 1], self.shown.shape[0] - 1)
            columns = np.minimum(nodes[..., 0], self.shown.shape[1] - 1)
            is_shown &= self.shown[rows, columns]
        places[~is_shown] = np.nan
        return places

    def forward(self, points: np.ndarray) -> np.ndarray:
        """Return where (..., 2) points of the input go, which may be outside the result."""
        if self.offsets is None:
            return transform_points(self.matrix, points)

        # The offsets lead from the result to the input, so the other way is found by iteration.
        origins = points.reshape(-1, 2)
        moved = transform_points(self.matrix, origins)
        for _ in range(_ITERATIONS):
            estimate = transform_points(self.matrix, origins - self._offsets_at(moved))
            # Half a step at a time also converges where the warp squeezes the image.
            moved = (moved + estimate) / 2
        self._search_for_unsolved(origins, moved)
        return moved.reshape(points.shape)

    def _search_for_unsolved(self, origins: np.ndarray, moved: np.ndarray) -> None:
        """Replace, in place, the `moved` points that did not converge by the best grid node."""
        errors = np.abs(self._to_input(moved) - origins).max(axis=1)
        is_unsolved = (errors > _MAX_ERROR) & are_inside(origins, self.input_size)
        if not is_unsolved.any():
            return
        nodes = pixel_centres(self.size, node_spacing(self.size)).reshape(-1, 2)
        node_xs, node_ys = self._to_input(nodes).T.astype(np.float32, order="C")
        for index in np.flatnonzero(is_unsolved)[:_MAX_SEARCHES]:
            x, y = origins[index].tolist()
            distances = np.maximum(np.abs(node_xs - x), np.abs(node_ys - y))
            if distances.min() < errors[index]:
                moved[index] = nodes[distances.argmin()]

    def _to_input(self, points: np.ndarray) -> np.ndarray:
        """Map points of the result to the input, whether or not they land inside it."""
        places = transform_points(np.linalg.inv(self.matrix), points)
        if self.offsets is not None:
            places += self._offsets_at(points)
        return places

    def _offsets_at(self, points: np.ndarray) -> np.ndarray:
        """Return the (..., 2) offsets at points of the result."""
        assert self.offsets is not None
        offsets = sample_bilinear(self.offsets, self._to_grid(points))
        return np.moveaxis(offsets, 0, -1)

    def _to_grid(self, points: np.ndarray) -> np.ndarray:
        """Convert points of the result to a grid's coordinates, in which a node is one pixel."""
        return (points - 0.5) / node_spacing(self.size) + 0.5
