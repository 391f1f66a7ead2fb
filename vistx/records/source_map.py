"""A `SourceMap` says which input each pixel of a result shows, and which place in that input.

A map has a `Layer` for each appearance of an input: one for most steps, and four for a mosaic. A
layer is a chain of `Warp`s, one for each step. Points are (x, y) and boxes are (left, top, right,
bottom), in the pixel convention of `warp.py`.

Here a 40×60 image is halved, and then padded with 5 pixels on the left. The composed map tells
where a box must end up:

    >>> from vistx.records.warp import shift
    >>> resize = SourceMap.of_matrix((40, 60), (20, 30), scaling((40, 60), (20, 30)))
    >>> pad = SourceMap.of_matrix((20, 30), (20, 35), shift(5, 0))
    >>> layer = pad.after([resize]).layer()
    >>> layer.push_boxes(np.array([[10.0, 10.0, 30.0, 20.0]])).tolist()
    [[10.0, 5.0, 20.0, 10.0]]
    >>> layer.zoom
    (0.5, 0.5)
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Self

import numpy as np

from vistx.records.warp import (
    Warp,
    jacobian_at_centre,
    pixel_centres,
    sample_bilinear,
    scaling,
    transform_points,
)
from vistx.transforms._sizes import Size

if TYPE_CHECKING:
    from vistx.records.stage import Stage

# A move of less than half a pixel leaves each pixel in its place.
_MAX_IDENTITY_SHIFT = 0.5
# Up to this slope, which is about one degree, a row still counts as horizontal.
_MAX_LEVEL_SLOPE = 0.02
# Most steps move nothing, and their images have one of a few sizes.
_CACHED_IDENTITIES = 64
# The corners of a bent box no longer bound it, so this many points on each side are followed.
_POINTS_PER_SIDE = 9


@dataclass(frozen=True, eq=False)
class Layer:
    """One appearance of one input in a result.

    Attributes:
        warps: The moves that the input went through, in order. There is at least one.
        source: The index of the input.
        weight: The input's share of each pixel that shows it, which is under 1 in a blend.
    """

    warps: tuple[Warp, ...]
    source: int = 0
    weight: float = 1.0

    @classmethod
    def of_matrix(cls, input_size: Size, size: Size, matrix: np.ndarray) -> Self:
        """Return a layer that moves its input by one matrix."""
        return cls((Warp(input_size, size, matrix),))

    @property
    def input_size(self) -> Size:
        """Return the (height, width) of the input."""
        return self.warps[0].input_size

    @property
    def size(self) -> Size:
        """Return the (height, width) of the result."""
        return self.warps[-1].size

    @property
    def matrix(self) -> np.ndarray:
        """Return the (3, 3) matrix from the input to the result, which leaves out any bending."""
        matrix = self.warps[0].matrix
        for warp in self.warps[1:]:
            matrix = warp.matrix @ matrix
        return matrix

    @property
    def bends(self) -> bool:
        """Return whether straight lines come out bent, as in an elastic warp."""
        return any(warp.offsets is not None for warp in self.warps)

    @property
    def largest_bend(self) -> float:
        """Return how far a point can be from where `matrix` puts it, in pixels of the result."""
        bend = 0.0
        for warp in self.warps:
            if warp.offsets is not None:
                bend += float(np.abs(warp.offsets).max())
            bend *= warp.enlargement
        return bend

    @property
    def is_affine(self) -> bool:
        """Return whether the move has neither bending nor perspective."""
        return not self.bends and not self.matrix[2, :2].any()

    @property
    def axes(self) -> np.ndarray:
        """Return (2, 2) columns: what one pixel in x and in y become, at the input's centre."""
        return jacobian_at_centre(self.matrix, self.input_size)

    @property
    def mirrors(self) -> bool:
        """Return whether the result is a mirror image of the input."""
        return bool(np.linalg.det(self.axes) < 0)

    @property
    def turns(self) -> bool:
        """Return whether the move shears, or rotates by other than quarter turns, so boxes grow."""
        lengths = np.abs(self.axes)
        is_slanted = lengths.min(axis=1) > _MAX_LEVEL_SLOPE * lengths.max(axis=1)
        return bool(is_slanted.any())

    @property
    def zoom(self) -> tuple[float, float] | None:
        """Return the factors by which the (height, width) grow, or None unless rows stay rows."""
        x_row, y_row, perspective_row = np.abs(self.matrix).tolist()
        x_scale, x_shear, _ = x_row
        y_shear, y_scale, _ = y_row
        has_perspective = any(perspective_row[:2])
        is_level = x_shear <= _MAX_LEVEL_SLOPE * x_scale and y_shear <= _MAX_LEVEL_SLOPE * y_scale
        if self.bends or has_perspective or not is_level:
            return None
        return y_scale, x_scale

    @property
    def is_identity(self) -> bool:
        """Return whether every pixel that is shown stays in its place."""
        if self.input_size != self.size or self.bends:
            return False
        height, width = self.size
        corners = np.array([[0, 0], [width, 0], [0, height], [width, height]])
        largest_shift = np.abs(self.push_points(corners) - corners).max()
        return bool(largest_shift < _MAX_IDENTITY_SHIFT)

    @property
    def is_shift(self) -> bool:
        """Return whether the move only crops, pads or pastes."""
        return self.is_affine and bool(np.allclose(self.matrix[:2, :2], np.eye(2)))

    @property
    def is_resize(self) -> bool:
        """Return whether the move only stretches the whole input over the whole result."""
        if self.bends:
            return False
        return bool(np.allclose(self.matrix, scaling(self.input_size, self.size)))

    @property
    def blur(self) -> float:
        """Return the uncertainty of a place in the result, in its pixels. It is at least 1.

        That is the size of the largest pixel on the way, and more if a warp is finer than its grid.
        """
        blur = 1.0
        for warp in self.warps:
            blur = max(1.0, (blur + warp.roughness) * warp.enlargement)
        return blur

    def then(self, later: Layer) -> Layer:
        """Return the layer that makes this move first, and then the `later` move."""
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
            planes: An array of shape (..., H, W) that covers the input, at any resolution.
            fill: The value of pixels that do not show the input.
            size: The (height, width) to return. By default it is the result's own size.
            smooth: Whether to interpolate bilinearly, and not take the nearest pixel.
        """
        size = size or self.size
        height, width = planes.shape[-2:]
        centres = transform_points(scaling(size, self.size), pixel_centres(size))
        places = self.locate(centres)
        is_shown = ~np.isnan(places[..., 0])
        places[~is_shown] = 0
        places = transform_points(scaling(self.input_size, (height, width)), places)
        if smooth:
            return np.where(is_shown, sample_bilinear(planes, places), fill)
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
        is_on_an_edge = np.isin(square, (0, 1)).any(axis=1)
        outline = square[is_on_an_edge]  # (points, 2), around the unit square
        top_left = boxes[:, None, :2]
        bottom_right = boxes[:, None, 2:]
        with np.errstate(invalid="ignore"):  # a user's box may be infinite
            points = top_left * (1 - outline) + bottom_right * outline
        moved = self.push_points(points)
        return np.hstack([moved.min(axis=1), moved.max(axis=1)])

    def inverse(self) -> Layer:
        """Return the move from the result back to the input, which leaves out any bending."""
        return Layer.of_matrix(self.size, self.input_size, np.linalg.inv(self.matrix))


@dataclass(frozen=True, eq=False)
class SourceMap:
    """This says where each pixel of a result came from.

    A pixel that no layer shows is padding, and a pixel that several layers show is a blend.

    Attributes:
        size: The (height, width) of the result.
        layers: A layer for each appearance of an input. In a stage's own map, source 0 is the
            previous stage, and source k is `stage.joined[k - 1]`.
        input_count: The number of inputs, whether or not they are shown.
    """

    size: Size
    layers: tuple[Layer, ...]
    input_count: int = 1

    @classmethod
    def of_warp(cls, warp: Warp) -> Self:
        """Return the map of a step that moves one input by one warp."""
        return cls(warp.size, (Layer((warp,)),))

    @classmethod
    def of_matrix(cls, input_size: Size, size: Size, matrix: np.ndarray) -> Self:
        """Return the map of a step that moves one input by one matrix."""
        return cls.of_warp(Warp(input_size, size, matrix))

    @classmethod
    @lru_cache(_CACHED_IDENTITIES)
    def identity(cls, size: Size) -> Self:
        """Return the map of a step that moves nothing."""
        return cls.of_matrix(size, size, np.eye(3))

    def layer(self, source: int = 0) -> Layer | None:
        """Return the layer of an input, if that input appears exactly once."""
        layers = [layer for layer in self.layers if layer.source == source]
        if len(layers) != 1:
            return None
        return layers[0]

    @property
    def only_layer(self) -> Layer | None:
        """Return the first input's layer, if the result is made from nothing else."""
        if len(self.layers) != 1:
            return None
        return self.layer()

    @property
    def is_identity(self) -> bool:
        """Return whether the result shows only the first input, with each pixel in its place."""
        layer = self.only_layer
        return layer is not None and layer.is_identity

    @property
    def zoom(self) -> tuple[float, float] | None:
        """Return the `zoom` of the only layer, or None if there is no such layer."""
        layer = self.only_layer
        if layer is None:
            return None
        return layer.zoom

    def after(self, earlier: Sequence[SourceMap]) -> SourceMap:
        """Compose this map with the maps that made its inputs, one for each input.

        The inputs of the result are those of `earlier[0]`, then those of `earlier[1]`, and so on.
        """
        layers = []
        input_count = 0
        for source, earlier_map in enumerate(earlier):
            for earlier_layer in earlier_map.layers:
                renumbered = replace(earlier_layer, source=input_count + earlier_layer.source)
                for layer in self.layers:
                    if layer.source == source:
                        layers.append(renumbered.then(layer))
            input_count += earlier_map.input_count
        return SourceMap(self.size, tuple(layers), input_count)


def compose_source_maps(stages: Sequence[Stage]) -> SourceMap | None:
    """Return the map from the first of these stages to the last, or None if a step's is unknown.

    Its sources are numbered in the order of `records.item.inputs_of(stages)`.
    """
    if stages[0].sample is None:
        return None
    composed = SourceMap.identity(stages[0].sample.size)
    for stage in stages[1:]:
        if stage.source_map is None:
            return None
        input_maps = [composed]
        for ancestry in stage.joined:
            joined_map = compose_source_maps(ancestry)
            if joined_map is None:
                return None
            input_maps.append(joined_map)
        composed = stage.source_map.after(input_maps)
    return composed
