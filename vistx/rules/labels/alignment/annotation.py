"""Hold boxes or keypoints that code has moved by hand against the numbers in their annotation.

Nothing says which of those numbers are coordinates, so any run of them that could be is a
candidate. Labels are in place if they are candidates that have moved as their image has. They are
only out of place if another move of the candidates gives them, more exactly than chance would.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vistx.data.outputs.box_tables import in_pixels
from vistx.data.outputs.labels import Labels
from vistx.records.item import Role
from vistx.records.schema import BOX_FORMATS
from vistx.records.source_map import Layer
from vistx.records.warp import are_inside, scaling
from vistx.rules.labels.alignment import matching
from vistx.rules.labels.alignment.verdict import Misalignment, likeliest_step
from vistx.rules.labels.boxes.annotated_numbers import numbers_of_images
from vistx.rules.labels.boxes.geometry import limits_of, overhang, sides_of
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.routes import Move, Route
from vistx.rules.traced import ImageRun
from vistx.transforms._sizes import Size

_SAME = 1.5
"""In pixels. Code rounds a size or a coordinate, or counts from the first pixel's centre."""
_NEAR = 12  # candidates within so many pixels tell how likely a match is by chance
_MAX_CHANCE = 0.001
_MIN_ACCOUNTED = 0.5
"""Of the rows that are not in place, the share that one mistake must account for."""
_MIN_MISPLACED = 0.15  # of all rows; one tile of four may be all that is wrong
_MIN_IN_PLACE = 0.6  # of the rows, for them to count as followed; a crop has cut others
_MAX_OVERHANG = 0.1
_MIN_SIDE = 2
_MAX_CANDIDATES = 2000
_OFFSET_FIX = (
    "Add to each image's coordinates the place of its top left corner on the canvas, x first. "
    "That is negative where the image is cut off."
)


class Tile(NamedTuple):
    """An image's route, and what may be its labels: (N, 4) boxes or (N, 2) points, in pixels."""

    route: Route
    candidates: np.ndarray


class Mistake(NamedTuple):
    """A wrong move that accounts for the returned rows.

    Attributes:
        missed: The steps that it leaves out. With none, the rows have only a wrong offset.
        expected: Where the rows that it accounts for should be.
        actual: Those rows.
    """

    missed: Sequence[ImageRun]
    expected: np.ndarray
    actual: np.ndarray


def misalignment_of(
    mistake: Mistake, moves: Sequence[Move], role: Role, expected: Labels, weight: float
) -> Misalignment:
    """Return a mistake with the step to blame for it."""
    if mistake.missed:
        return Misalignment(role, mistake.missed[0], "stay where they were", expected, weight)
    joins = [move for move in moves if move.run.stage.joined]
    shifts = [move for move in moves if move.layer.is_shift]
    run = likeliest_step(joins or shifts or moves)
    return Misalignment(role, run, "get another offset than it does", expected, weight, _OFFSET_FIX)


def annotated_boxes(image: LabelledImage) -> list[Tile]:
    return _tiles(image, _possible_boxes, has_keypoints=False)


def annotated_points(image: LabelledImage) -> list[Tile]:
    return _tiles(image, _possible_points, has_keypoints=True)


def _tiles(
    image: LabelledImage, possible: Callable[[np.ndarray, Size], np.ndarray], has_keypoints: bool
) -> list[Tile]:
    traced = image.traced
    routes = image.placement.routes
    files = [next(iter(route.start.files), "") for route in routes]
    dataset = traced.tracer.items.dataset
    numbers = numbers_of_images(dataset, traced.index, traced.trace.files, files, has_keypoints)
    tiles = []
    for route, own in zip(routes, numbers, strict=True):
        candidates = np.unique(possible(np.array(own), route.start.size), axis=0)
        if 0 < len(candidates) <= _MAX_CANDIDATES:
            tiles.append(Tile(route, candidates))
    return tiles


def _possible_boxes(numbers: np.ndarray, size: Size) -> np.ndarray:
    runs = _runs_of(numbers, 4)
    tables = [runs[:, [0, 2, 1, 3]]]  # as x1, x2, y1, y2
    for name in BOX_FORMATS:
        tables.append(in_pixels(runs, name, size))
    boxes = np.vstack(tables)
    has_area = sides_of(boxes).min(1, initial=np.inf) >= _MIN_SIDE
    return boxes[has_area & (overhang(boxes, size) <= _MAX_OVERHANG)]


def _possible_points(numbers: np.ndarray, size: Size) -> np.ndarray:
    runs = _runs_of(numbers, 2)
    points = np.vstack([runs, runs * size[::-1]])
    return points[are_inside(points, size)]


def _runs_of(numbers: np.ndarray, length: int) -> np.ndarray:
    if len(numbers) < length:
        return np.zeros((0, length))
    return np.lib.stride_tricks.sliding_window_view(numbers, length)


class CandidateComparison:
    """Returned boxes or points, held against the candidates of all the images in a result.

    Args:
        tiles: At least one.
        actual: The returned rows, at least one.
        size: Of the result.

    Attributes:
        share_in_place: The share of the rows that are where some candidate should be.
    """

    def __init__(self, tiles: Sequence[Tile], actual: np.ndarray, size: Size) -> None:
        self._tiles = tiles
        self._size = size
        self._returned = matching.sample_of(actual)
        self._actual = self._clipped(self._returned)
        self._expected = self._moved([tile.route.layer() for tile in tiles])
        self._is_in_place = self._are_in_place()
        self.share_in_place = float(self._is_in_place.mean())

    @property
    def is_confirmed(self) -> bool:
        return self.share_in_place >= _MIN_IN_PLACE

    def mistake(self) -> Mistake | None:
        """Return the first wrong move that accounts for the rows that are not in place."""
        strays = self._returned[~self._is_in_place]
        if len(strays) < _MIN_MISPLACED * len(self._actual):
            return None
        for missed, layers in self._wrong_moves():
            moved = self._moved(layers)
            found = self._matched(moved, strays, strays, missed)
            if found is None:  # code may have clipped them afterwards
                found = self._matched(self._clipped(moved), self._clipped(strays), strays, missed)
            if found:
                return found
        for moved in self._with_half_an_offset():
            found = self._matched(self._clipped(moved), self._clipped(strays), strays, ())
            if found:
                return found
        if len(self._tiles) > 1 and strays.shape[1] == 4:
            # With any offset at all, a box keeps its sides.
            is_whole = (strays[:, :2] > 0).all(1) & (strays[:, 2:] < self._size[::-1]).all(1)
            whole = strays[is_whole]
            return self._matched(sides_of(self._expected), sides_of(whole), whole, ())
        return None

    def _wrong_moves(self) -> Iterator[tuple[Sequence[ImageRun], list[Layer]]]:
        """Yield the steps that code may have forgotten, and each tile's move without them."""
        moves = [move for tile in self._tiles for move in tile.route.moves]
        runs = list(dict.fromkeys(run for run, _ in moves))
        options = [[run] for run in runs]
        if len(self._tiles) > 1:
            # Each tile has a call of its own, made by the same line or doing the same thing.
            for where in dict.fromkeys(run.stage.where for run in runs):
                options.append([run for run in runs if run.stage.where == where])
            options.append([run for run, layer in moves if layer.is_shift])
        for missed in dict.fromkeys(map(tuple, [*options, runs])):
            if missed:
                yield missed, self._layers_without(missed)

        # Shares of a side that stay as they were are stretched over the result.
        stretches = []
        for tile in self._tiles:
            size = tile.route.start.size
            stretches.append(Layer.of_matrix(size, self._size, scaling(size, self._size)))
        unstretched = [run for run, layer in moves if not layer.is_resize]
        if unstretched:
            yield unstretched, stretches

    def _with_half_an_offset(self) -> Iterator[np.ndarray]:
        """Yield the candidates as they would be if code had shifted only their y, or their x."""
        moves = [move for tile in self._tiles for move in tile.route.moves]
        shifts = [run for run, layer in moves if layer.is_shift]
        if not shifts:
            return
        unshifted = self._moved(self._layers_without(shifts))
        for axis in (0, 1):
            moved = self._expected.copy()
            moved[:, axis::2] = unshifted[:, axis::2]
            yield moved

    def _layers_without(self, missed: Collection[ImageRun]) -> list[Layer]:
        return [tile.route.layer(missed) for tile in self._tiles]

    def _moved(self, layers: Sequence[Layer]) -> np.ndarray:
        moved = []
        for (_, rows), layer in zip(self._tiles, layers, strict=True):
            moved.append(layer.push_boxes(rows) if rows.shape[1] == 4 else layer.push_points(rows))
        return np.vstack(moved)

    def _clipped(self, rows: np.ndarray) -> np.ndarray:
        return rows.clip(0, limits_of(self._size)) if rows.shape[1] == 4 else rows

    def _are_in_place(self) -> np.ndarray:
        """A box is also in place if one of its corners is, and the edge of a tile cuts the rest."""
        gaps = self._actual[:, None] - self._clipped(self._expected)
        slack = _SAME * max(tile.route.layer().blur for tile in self._tiles)
        is_same = np.abs(gaps) <= slack
        if gaps.shape[2] == 2:
            return is_same.all(2).any(1)
        is_within = (gaps * (1, 1, -1, -1) >= -slack).all(2)
        has_a_corner = (is_same[..., :2] | is_same[..., 2:]).all(2)
        return (is_within & has_a_corner).any(1)

    def _matched(
        self,
        candidates: np.ndarray,
        wanted: np.ndarray,
        rows: np.ndarray,
        missed: Sequence[ImageRun],
    ) -> Mistake | None:
        """Return the mistake, if more of the wanted values are among the candidates' than by luck.

        Args:
            candidates: What each candidate comes to under that mistake.
            wanted: The same of each row.
            rows: The returned rows that are not in place.
            missed: The steps that the mistake leaves out.
        """
        distances = matching.distances(wanted[:, None], candidates)
        is_matched = (distances <= _SAME).any(1)
        needed = max(1, _MIN_ACCOUNTED * len(rows), _MIN_MISPLACED * len(self._actual))
        if is_matched.sum() < needed:
            return None
        crowds = (distances[is_matched] <= _NEAR).sum(1)
        chances = np.minimum(1, crowds * (_SAME / _NEAR) ** wanted.shape[1])
        if chances.prod() * math.comb(len(rows), len(chances)) > _MAX_CHANCE:
            return None
        return Mistake(missed, self._expected[distances[is_matched].argmin(1)], rows[is_matched])
