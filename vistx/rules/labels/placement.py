"""Tell where the steps have put an image's pixels, without looking at any label."""

import numpy as np

from vistx._compat import cached_property
from vistx.records.source_map import Layer
from vistx.rules.labels.routes import Route, RouteStep, routes_along
from vistx.rules.traced import ImageRun, TracedImage

# A scale factor this close to 1 counts as no resize.
_SAME_SCALE = 0.002


class ImagePlacement:
    """The routes of one traced image, and conversions between its stages' coordinates.

    Points are (x, y), and boxes (N, 4) corners, both in pixels. A position is the index of a stage
    in `Trace.stages`. A mix of several images has no single input to go back to, so the methods
    that refer to the input return None or False for it.
    """

    def __init__(self, traced: TracedImage) -> None:
        self._traced = traced

    @cached_property
    def routes(self) -> list[Route]:
        """The route of each image in the result, or an empty list if any move is unknown."""
        traced = self._traced
        if not traced.result:
            return []
        return routes_along(traced.trace.stages, is_fully_traced=traced.is_fully_traced) or []

    @property
    def only_route(self) -> Route | None:
        """The route of a result that is made of one image, and otherwise None."""
        return self.routes[0] if len(self.routes) == 1 else None

    @cached_property
    def moves(self) -> list[RouteStep]:
        """The steps that move any of the images, each once and in the order in which they ran."""
        by_run = {}
        for route in self.routes:
            for move in route.moves:
                by_run[move.run] = move
        return sorted(by_run.values(), key=lambda move: move.run.position)

    def flips(self) -> list[ImageRun]:
        """Return the steps that reverse the x or the y axis."""
        return [run for run, layer in self.moves if np.diag(layer.axes).min() < 0]

    def mirrored_axes(self) -> np.ndarray:
        """Return for x and for y whether the result has that axis reversed."""
        if not self.routes:
            return np.zeros(2, bool)
        return np.diag(self.routes[0].layer().axes) < 0

    def is_resized(self) -> bool:
        """Return whether the result is known to show its input at another scale."""
        layer = self._layer_to()
        return layer is not None and not np.allclose(np.diag(layer.axes), 1, atol=_SAME_SCALE)

    def is_upright(self, position: int | None = None) -> bool:
        """Return whether a stage, by default the result, is known to be not turned or mirrored."""
        layer = self._layer_to(position)
        if layer is None or layer.zoom is None:
            return False
        return bool(np.diag(layer.axes).min() > 0)

    def input_corners(self, position: int | None = None) -> np.ndarray | None:
        """Return where the input's four corners lie in a stage, by default in the result."""
        layer = self._layer_to(position)
        if layer is None:
            return None
        height, width = layer.input_size
        return layer.push_points(np.array([[0, 0], [width, 0], [0, height], [width, height]]))

    def points_in_input(self, points: np.ndarray, position: int) -> np.ndarray | None:
        """Return where some points of a stage lie in the input."""
        layer = self._layer_to(position)
        if layer is None or layer.bends:
            return None
        return layer.inverse().push_points(points)

    def boxes_in_input(self, boxes: np.ndarray) -> np.ndarray | None:
        """Return where some boxes of the result lie in the input."""
        layer = self._layer_to()
        if layer is None or layer.bends:
            return None
        return layer.inverse().push_boxes(boxes)

    def _layer_to(self, position: int | None = None) -> Layer | None:
        """Return the map from the only input to a stage, by default to the result."""
        route = self.only_route
        if route is None:
            return None
        return route.layer() if position is None else route.until(position).layer()
