"""Measure how well moved label masks agree with the label mask that an item returns."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from vistx.data.outputs.arrays import MAX_MASK_CLASSES
from vistx.records.schema import IGNORE
from vistx.records.source_map import Layer
from vistx.rules.labels.alignment.label_masks.agreement import UNSURE, disagreement, grid_for
from vistx.rules.labels.routes import Route
from vistx.rules.traced import ImageRun
from vistx.transforms._sizes import Size


class _Tolerance(NamedTuple):
    """The resolution and the thresholds with which two label masks are compared.

    Attributes:
        longer_side: The longer side of the grid on which they are compared, in pixels.
        misplaced_from: The disagreement from which the returned mask is out of place.
        in_place_below: The disagreement below which a supposed move explains the returned mask.
    """

    longer_side: int
    misplaced_from: float
    in_place_below: float


# A missed flip, crop or resize displaces whole objects, which shows on a small grid.
COARSE = _Tolerance(longer_side=96, misplaced_from=0.1, in_place_below=0.04)
# An elastic warp moves each border by a few pixels, and no object as a whole.
_FINE = _Tolerance(longer_side=512, misplaced_from=0.02, in_place_below=0.005)


class MaskTile(NamedTuple):
    """An image's route, and the (H, W) classes that were read for that image."""

    route: Route
    plane: np.ndarray


class MaskComparison:
    """The returned label mask, sampled on a grid over the result, to compare tiles with.

    Args:
        returned: The (H, W) classes of the returned mask.
        onto_image: The map from the returned mask to the result.
        routes: The routes of the images in the result.
    """

    def __init__(self, returned: np.ndarray, onto_image: Layer, routes: Sequence[Route]) -> None:
        layers = [route.layer() for route in routes]
        self.tolerance = _FINE if any(layer.bends for layer in layers) else COARSE
        self._grid = grid_for(onto_image.size, self.tolerance.longer_side)
        self._actual = onto_image.pull(returned, UNSURE, self._grid)
        self._border = 1
        if self.tolerance is _FINE:
            blur = max(layer.blur for layer in [*layers, onto_image])
            # The borders of both masks are left out, so each allows for half of it.
            self._border = math.ceil(blur * self._grid[0] / onto_image.size[0] / 2)

    def error(
        self,
        tiles: Sequence[MaskTile],
        without: Collection[ImageRun] = (),
        then: Layer | None = None,
    ) -> float:
        """Return the disagreement of the tiles with the returned mask, or NaN if it is unknown.

        Args:
            tiles: The masks that were read, with their routes.
            without: Steps to leave out of the routes.
            then: A further move to make after the routes.
        """
        expected = expected_classes(tiles, self._grid, without, then)
        return disagreement(expected, self._actual, self._border)

    def matches_with_borders(self, tiles: Sequence[MaskTile]) -> bool:
        """Return whether the tiles match when the pixels on their borders count too.

        This decides for masks that are blank, or whose objects are too thin to have an inside.
        """
        expected = expected_classes(tiles, self._grid)
        error = disagreement(expected, self._actual, border=0)
        if not np.isnan(error):
            return error < self.tolerance.misplaced_from
        is_known = (expected != UNSURE) & (self._actual != UNSURE)
        return bool(is_known.any()) and len(np.unique(self._actual[is_known])) <= MAX_MASK_CLASSES

    def renumbered(self, plane: np.ndarray, tiles: Sequence[MaskTile]) -> np.ndarray:
        """Return a plane with the ids that its classes have in the returned mask.

        The ids are learned from the tiles. A class that no tile shows becomes `UNSURE`.
        """
        expected = expected_classes(tiles, self._grid)
        result = np.full(plane.shape, float(UNSURE))
        for value in np.unique(plane):
            ids, counts = np.unique(self._actual[expected == value], return_counts=True)
            if len(ids):
                result[plane == value] = ids[counts.argmax()]
        return result

    def fits(
        self,
        tiles: Sequence[MaskTile],
        without: Collection[ImageRun] = (),
        then: Layer | None = None,
    ) -> bool:
        """Return whether the tiles match closely, given the same arguments as `error`."""
        return self.error(tiles, without, then) < self.tolerance.in_place_below


def expected_classes(
    tiles: Sequence[MaskTile],
    size: Size,
    without: Collection[ImageRun] = (),
    then: Layer | None = None,
) -> np.ndarray:
    """Return the classes that the result should have. In a blend, each mix of them is a class."""
    expected = np.full(size, UNSURE)
    for route, plane in tiles:
        layer = route.layer(without)
        if then:
            layer = layer.then(then)
        moved = layer.pull(plane, UNSURE, size)
        # Where two tiles overlap, each pair of classes gets a new id above all the others.
        is_blended = (expected != UNSURE) & (moved != UNSURE)
        mixes = expected[is_blended] * (moved.max() + 1.0) + moved[is_blended]
        expected = np.maximum(expected, moved).astype(float)
        expected[is_blended] = expected.max() + IGNORE + 1 + mixes
    return expected
