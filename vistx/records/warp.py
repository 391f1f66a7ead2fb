"""How one step moves one image.

A point is (x, y) in pixels. The image's top left corner is (0, 0), so the centre of its first pixel
is (0.5, 0.5). A matrix is (3, 3), and takes (x, y, 1) in the input to the same place in the result.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from vistx.transforms._sizes import Size

MAX_NODES = 256
"""The longer side of a warp's grids. It keeps a warp under 350 kB, whatever the image's size."""
_ITERATIONS = 24
_SOLVED = 0.5  # in pixels of the input
_MAX_SEARCHES = 200
"""So many points are looked for in the whole grid, where a warp folds or tears the image."""


def node_spacing(size: Size) -> int:
    """Return how many pixels lie between two nodes of a grid over an image."""
    return math.ceil(max(size) / MAX_NODES)


def scaling(old: Size, new: Size) -> np.ndarray:
    return np.diag([new[1] / old[1], new[0] / old[0], 1.0])


def shift(x: float, y: float) -> np.ndarray:
    return np.array([[1.0, 0.0, x], [0.0, 1.0, y], [0.0, 0.0, 1.0]])


def flips(size: Size) -> list[np.ndarray]:
    """Return the matrices of no flip, left to right, top to bottom, and both."""
    across = shift(size[1], 0) @ np.diag([-1, 1, 1])
    down = shift(0, size[0]) @ np.diag([1, -1, 1])
    return [np.eye(3), across, down, across @ down]


def transformed(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a matrix to points of shape (..., 2)."""
    rows = points.reshape(-1, 2)
    with np.errstate(all="ignore"):
        moved = rows @ matrix[:2, :2].T + matrix[:2, 2]
        if matrix[2, :2].any() or matrix[2, 2] != 1:
            moved /= (rows @ matrix[2, :2] + matrix[2, 2])[:, None]
    return moved.reshape(points.shape)


def axes_of(matrix: np.ndarray, input_size: Size) -> np.ndarray:
    """Return as (2, 2) columns what a step in x and in y become, at the input's centre."""
    centre = np.divide(input_size[::-1], 2)
    moved = transformed(matrix, centre + np.array([[0, 0], [1, 0], [0, 1]]))
    return (moved[1:] - moved[0]).T


def pixel_centres(size: Size, spacing: int = 1) -> np.ndarray:
    """Return the centre of every `spacing`-th pixel, as (rows, columns, 2)."""
    xs = np.arange(0.5, size[1], spacing)
    ys = np.arange(0.5, size[0], spacing)
    centres = np.empty((len(ys), len(xs), 2))
    centres[..., 0] = xs
    centres[..., 1] = ys[:, None]
    return centres


def are_inside(points: np.ndarray, size: Size) -> np.ndarray:
    x = points[..., 0]
    y = points[..., 1]
    return (x >= 0) & (x < size[1]) & (y >= 0) & (y < size[0])


def interpolated(planes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Sample (..., H, W) planes bilinearly. Beyond their edges, the edge carries on."""
    height, width = planes.shape[-2:]
    x = np.nan_to_num(points[..., 0] - 0.5).clip(0, width - 1)
    y = np.nan_to_num(points[..., 1] - 0.5).clip(0, height - 1)
    left = x.astype(int)
    top = y.astype(int)
    right = np.minimum(left + 1, width - 1)
    bottom = np.minimum(top + 1, height - 1)
    across = x - left
    down = y - top
    upper = planes[..., top, left] * (1 - across) + planes[..., top, right] * across
    lower = planes[..., bottom, left] * (1 - across) + planes[..., bottom, right] * across
    return upper * (1 - down) + lower * down


@dataclass(frozen=True, eq=False)
class Warp:
    """A matrix, and two coarse grids over the result for what a matrix cannot say.

    The grids have a node at every `node_spacing(size)`-th pixel.

    Attributes:
        input_size: The height and the width of the input.
        size: Those of the result.
        matrix: The move itself if it is affine or a perspective, and else the nearest such.
        offsets: (2, rows, columns). How far in x and y each node's place in the input lies from
            where the matrix has it. None if the matrix is exact.
        shown: (rows, columns) bool, False where the input is erased or covered. None if nowhere.
    """

    input_size: Size
    size: Size
    matrix: np.ndarray
    offsets: np.ndarray | None = field(default=None, repr=False)
    shown: np.ndarray | None = field(default=None, repr=False)

    @property
    def enlargement(self) -> float:
        """How many pixels of the result one pixel of the input spans, along its longer side."""
        return float(np.abs(axes_of(self.matrix, self.input_size)).sum(1).max())

    @property
    def roughness(self) -> float:
        """By how many pixels of the input the offsets between two nodes may be off."""
        if self.offsets is None or node_spacing(self.size) == 1 or min(self.offsets.shape[1:]) < 3:
            return 0.0
        bends = np.abs(np.diff(self.offsets.astype(np.float32), 2, axis=-1))
        return float(np.quantile(bends, 0.95)) / 2

    def back(self, points: np.ndarray) -> np.ndarray:
        """Return the place in the input that each point of the result shows, or NaN for none."""
        places = self._places(points)
        is_shown = are_inside(places, self.input_size)
        if self.shown is not None:
            nodes = np.nan_to_num(self._on_grid(points)).clip(0, MAX_NODES).astype(int)
            rows = np.minimum(nodes[..., 1], self.shown.shape[0] - 1)
            columns = np.minimum(nodes[..., 0], self.shown.shape[1] - 1)
            is_shown &= self.shown[rows, columns]
        places[~is_shown] = np.nan
        return places

    def forward(self, points: np.ndarray) -> np.ndarray:
        """Return where points of the input go, which may be outside the result."""
        if self.offsets is None:
            return transformed(self.matrix, points)
        wanted = points.reshape(-1, 2)
        moved = transformed(self.matrix, wanted)
        for _ in range(_ITERATIONS):
            # Half a step at a time also converges where the warp squeezes the image.
            moved = (moved + transformed(self.matrix, wanted - self._offsets_at(moved))) / 2
        errors = np.abs(self._places(moved) - wanted).max(1)
        is_unsolved = (errors > _SOLVED) & are_inside(wanted, self.input_size)
        if is_unsolved.any():
            nodes = pixel_centres(self.size, node_spacing(self.size)).reshape(-1, 2)
            xs, ys = self._places(nodes).T.astype(np.float32, order="C")
            for index in np.flatnonzero(is_unsolved)[:_MAX_SEARCHES]:
                x, y = wanted[index].tolist()
                distances = np.maximum(np.abs(xs - x), np.abs(ys - y))
                if distances.min() < errors[index]:
                    moved[index] = nodes[distances.argmin()]
        return moved.reshape(points.shape)

    def _places(self, points: np.ndarray) -> np.ndarray:
        places = transformed(np.linalg.inv(self.matrix), points)
        if self.offsets is not None:
            places += self._offsets_at(points)
        return places

    def _offsets_at(self, points: np.ndarray) -> np.ndarray:
        assert self.offsets is not None
        return np.moveaxis(interpolated(self.offsets, self._on_grid(points)), 0, -1)

    def _on_grid(self, points: np.ndarray) -> np.ndarray:
        return (points - 0.5) / node_spacing(self.size) + 0.5
