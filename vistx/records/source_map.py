"""For each pixel of a result: which input it shows, and which place in it, or none.

Points are (x, y) and boxes are (left, top, right, bottom), in the pixels of `records.warp`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Self

import numpy as np

from vistx.records.warp import Warp, axes_of, interpolated, pixel_centres, scaling, transformed
from vistx.transforms._sizes import Size

if TYPE_CHECKING:
    from vistx.records.stage import Stage

_STILL = 0.5  # a move of less than half a pixel leaves each pixel in its place
_LEVEL = 0.02  # the slope, about one degree, up to which a row still counts as a row
_KEPT_IDENTITIES = 64  # most steps have one, of one of a few sizes
_POINTS_PER_SIDE = 9
"""A bent box is followed along its outline, since its corners no longer bound it."""


@dataclass(frozen=True, eq=False)
class Layer:
    """One appearance of one input in a result.

    Attributes:
        warps: What the input went through, in order. There is at least one.
        source: Which input it is.
        weight: Its share of each pixel that it shows, which is under 1 in a blend.
    """

    warps: tuple[Warp, ...]
    source: int = 0
    weight: float = 1.0

    @classmethod
    def of_matrix(cls, input_size: Size, size: Size, matrix: np.ndarray) -> Self:
        return cls((Warp(input_size, size, matrix),))

    @property
    def input_size(self) -> Size:
        return self.warps[0].input_size

    @property
    def size(self) -> Size:
        return self.warps[-1].size

    @property
    def matrix(self) -> np.ndarray:
        """The whole move, from the input to the result. It leaves out what `bends`."""
        matrix = self.warps[0].matrix
        for warp in self.warps[1:]:
            matrix = warp.matrix @ matrix
        return matrix

    @property
    def bends(self) -> bool:
        """Whether straight lines come out bent, as in an elastic warp."""
        return any(warp.offsets is not None for warp in self.warps)

    @property
    def largest_bend(self) -> float:
        """The most pixels of the result by which a place lies from where `matrix` has it."""
        bend = 0.0
        for warp in self.warps:
            if warp.offsets is not None:
                bend += float(np.abs(warp.offsets).max())
            bend *= warp.enlargement
        return bend

    @property
    def is_affine(self) -> bool:
        return not self.bends and not self.matrix[2, :2].any()

    @property
    def axes(self) -> np.ndarray:
        """(2, 2). Its columns are what a step in x and in y become, at the input's centre."""
        return axes_of(self.matrix, self.input_size)

    @property
    def mirrors(self) -> bool:
        return bool(np.linalg.det(self.axes) < 0)

    @property
    def turns(self) -> bool:
        """Whether it rotates or shears by other than quarter turns, so that boxes grow."""
        lengths = np.abs(self.axes)
        return bool((lengths.min(1) > _LEVEL * lengths.max(1)).any())

    @property
    def zoom(self) -> tuple[float, float] | None:
        """How much it enlarges the height and the width. None unless rows stay rows."""
        (across, x_shear, _), (y_shear, down, _), (*tilts, _) = np.abs(self.matrix).tolist()
        is_level = x_shear <= _LEVEL * across and y_shear <= _LEVEL * down
        if self.bends or any(tilts) or not is_level:
            return None
        return down, across

    @property
    def is_identity(self) -> bool:
        """Whether every pixel that is shown stays in its place."""
        if self.input_size != self.size or self.bends:
            return False
        height, width = self.size
        corners = np.array([[0, 0], [width, 0], [0, height], [width, height]])
        return bool(np.abs(self.push_points(corners) - corners).max() < _STILL)

    @property
    def is_shift(self) -> bool:
        """Whether it does no more than crop, pad or paste."""
        return self.is_affine and bool(np.allclose(self.matrix[:2, :2], np.eye(2)))

    @property
    def is_resize(self) -> bool:
        """Whether it does no more than stretch all of the input over all of the result."""
        return not self.bends and bool(
            np.allclose(self.matrix, scaling(self.input_size, self.size))
        )

    @property
    def blur(self) -> float:
        """By how many pixels of the result a place in it may be off, and at least 1.

        That is the size of the largest pixel on the way, and more if a warp is finer than its grid.
        """
        blur = 1.0
        for warp in self.warps:
            blur = max(1.0, (blur + warp.roughness) * warp.enlargement)
        return blur

    def then(self, later: Layer) -> Layer:
        """Return this layer as it comes out of a later step."""
        return Layer(self.warps + later.warps, self.source, self.weight * later.weight)

    def locate(self, points: np.ndarray) -> np.ndarray:
        """Return the place in the input that each point of the result shows, or NaN for none."""
        for warp in reversed(self.warps):
            points = warp.back(points)
        return points

    def pull(
        self,
        planes: np.ndarray,
        fill: float = np.nan,
        size: Size | None = None,
        *,
        smooth: bool = False,
    ) -> np.ndarray:
        """Move a label mask or another image as the input was moved.

        Args:
            planes: (..., H, W). They cover the input, at any resolution.
            fill: The value of pixels that do not show the input.
            size: The resolution at which to cover the result. By default, its own.
            smooth: Whether to interpolate bilinearly, and not take the nearest pixel.
        """
        size = size or self.size
        height, width = planes.shape[-2:]
        places = self.locate(transformed(scaling(size, self.size), pixel_centres(size)))
        is_shown = ~np.isnan(places[..., 0])
        places[~is_shown] = 0
        places = transformed(scaling(self.input_size, (height, width)), places)
        if smooth:
            return np.where(is_shown, interpolated(planes, places), fill)
        rows = np.minimum(places[..., 1].astype(int), height - 1)
        columns = np.minimum(places[..., 0].astype(int), width - 1)
        # As an array, a fill of -1 widens unsigned planes.
        return np.where(is_shown, planes[..., rows, columns], np.array([fill]))

    def push_points(self, points: np.ndarray) -> np.ndarray:
        """Return where (..., 2) points of the input go, even if they are cropped away.

        A reflected border is padding, so each point has one place.
        """
        for warp in self.warps:
            points = warp.forward(points)
        return points

    def push_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Return the boxes around where (N, 4) boxes of the input go. They are not clipped."""
        shares = np.linspace(0, 1, _POINTS_PER_SIDE if self.bends else 2)
        square = np.stack(np.meshgrid(shares, shares), -1).reshape(-1, 2)
        outline = square[np.isin(square, (0, 1)).any(1)]
        with np.errstate(invalid="ignore"):
            points = boxes[:, None, :2] * (1 - outline) + boxes[:, None, 2:] * outline
        moved = self.push_points(points)
        return np.hstack([moved.min(1), moved.max(1)])

    def inverse(self) -> Layer:
        """Return the move from the result back to the input. It leaves out what `bends`."""
        return Layer.of_matrix(self.size, self.input_size, np.linalg.inv(self.matrix))


@dataclass(frozen=True, eq=False)
class SourceMap:
    """Where each pixel of a result came from.

    A pixel that no layer shows is padding, and one that several show is a blend.

    Attributes:
        size: The height and the width of the result.
        layers: One for each appearance of an input. In a stage's own map, source 0 is the stage
            before it and source k is `stage.joined[k - 1]`.
        input_count: How many inputs there are, whether or not they are shown.
    """

    size: Size
    layers: tuple[Layer, ...]
    input_count: int = 1

    @classmethod
    def of_warp(cls, warp: Warp) -> Self:
        return cls(warp.size, (Layer((warp,)),))

    @classmethod
    def of_matrix(cls, input_size: Size, size: Size, matrix: np.ndarray) -> Self:
        return cls.of_warp(Warp(input_size, size, matrix))

    @classmethod
    @lru_cache(_KEPT_IDENTITIES)
    def identity(cls, size: Size) -> Self:
        return cls.of_matrix(size, size, np.eye(3))

    def layer(self, source: int = 0) -> Layer | None:
        """Return the layer of an input, if that input appears exactly once."""
        own = [layer for layer in self.layers if layer.source == source]
        return own[0] if len(own) == 1 else None

    @property
    def only_layer(self) -> Layer | None:
        """The first input's layer, if the result is made of nothing else."""
        return self.layer() if len(self.layers) == 1 else None

    @property
    def is_identity(self) -> bool:
        return self.only_layer is not None and self.only_layer.is_identity

    @property
    def zoom(self) -> tuple[float, float] | None:
        return self.only_layer.zoom if self.only_layer else None

    def after(self, earlier: Sequence[SourceMap]) -> SourceMap:
        """Compose it with the map that made each of its inputs.

        The inputs of the result are those of `earlier[0]`, then those of `earlier[1]`, and so on.
        """
        layers = []
        input_count = 0
        for source, source_map in enumerate(earlier):
            for first in source_map.layers:
                renumbered = replace(first, source=input_count + first.source)
                for later in self.layers:
                    if later.source == source:
                        layers.append(renumbered.then(later))
            input_count += source_map.input_count
        return SourceMap(self.size, tuple(layers), input_count)


def map_along(stages: Sequence[Stage]) -> SourceMap | None:
    """Return the map from the first of these stages to the last, or None if a step's is unknown.

    Its sources are numbered in the order of `records.item.inputs_of(stages)`.
    """
    if stages[0].sample is None:
        return None
    whole = SourceMap.identity(stages[0].sample.size)
    for stage in stages[1:]:
        if stage.source_map is None:
            return None
        earlier = [whole]
        for ancestry in stage.joined:
            joined = map_along(ancestry)
            if joined is None:
                return None
            earlier.append(joined)
        whole = stage.source_map.after(earlier)
    return whole
