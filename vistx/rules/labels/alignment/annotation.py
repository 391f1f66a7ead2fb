"""Compare boxes or keypoints that code has moved by hand with the numbers in their annotation.

Nothing says which of those numbers are coordinates, so any consecutive numbers that could be a
label are a *candidate*. In an image of 100 x 100 pixels, the line "3 10 20 30 40" gives the box
(10, 20, 30, 40) if its last four numbers are corners, (10, 20, 40, 60) if they are x, y, width and
height, (3, 10, 20, 30) from its first four numbers, and more.

Labels are in place if they equal candidates that have moved as their image has. They are out of
place only if a wrong move of the candidates gives them, more exactly than chance would.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vistx.data.outputs.box_formats import to_pixel_xyxy
from vistx.data.outputs.labels import Labels
from vistx.records.item import Role
from vistx.records.schema import BOX_FORMATS
from vistx.records.source_map import Layer
from vistx.records.warp import are_inside, scaling
from vistx.rules.labels.alignment import matching
from vistx.rules.labels.alignment.outcome import Misalignment, pick_step_to_blame
from vistx.rules.labels.boxes.annotated_numbers import numbers_of_images
from vistx.rules.labels.boxes.geometry import limits_of, overhang, sides_of
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.routes import Route, RouteStep
from vistx.rules.traced import ImageRun
from vistx.transforms._sizes import Size

# Coordinates match within this many pixels. Code rounds a size or a coordinate, or counts from the
# first pixel's centre.
_SAME_PIXELS = 1.5
# The number of candidates within this many pixels tells how likely a match is by chance.
_NEAR_PIXELS = 12
# A wrong move is reported only if its matches are at most this likely to be a coincidence.
_MAX_CHANCE = 0.001
# One wrong move must explain this share of the rows that are not in place.
_MIN_ACCOUNTED = 0.5
# It must also explain this share of all rows. One tile of four may be all that is wrong.
_MIN_MISPLACED = 0.15
# The labels count as followed if this share of the rows is in place. A crop may cut the others.
_MIN_IN_PLACE = 0.6
# Numbers are no candidate box if they pass the edge by more than this share of a side, or if they
# give a side of fewer pixels than this.
_MAX_OVERHANG = 0.1
_MIN_SIDE = 2
# An image with more candidates is skipped, since comparing is slow and chance matches abound.
_MAX_CANDIDATES = 2000
_OFFSET_FIX = (
    "Add to each image's coordinates the place of its top left corner on the canvas, x first. "
    "That is negative where the image is cut off."
)


class CandidateTile(NamedTuple):
    """An image's route, and its candidates: (N, 4) boxes or (N, 2) points, in pixels."""

    route: Route
    candidates: np.ndarray


class WrongMove(NamedTuple):
    """A wrong move of the candidates that explains the returned rows.

    Attributes:
        missed: The steps that it leaves out. If there are none, the rows have only a wrong offset.
        expected: Where the rows that it explains should be.
        actual: Where those rows are.
    """

    missed: Sequence[ImageRun]
    expected: np.ndarray
    actual: np.ndarray


def misalignment_of(
    mistake: WrongMove, moves: Sequence[RouteStep], role: Role, expected: Labels, weight: float
) -> Misalignment:
    """Return the misalignment that a wrong move causes, with the step to blame for it."""
    if mistake.missed:
        return Misalignment(role, mistake.missed[0], "stay where they were", expected, weight)
    joins = [move for move in moves if move.run.stage.joined]
    shifts = [move for move in moves if move.layer.is_shift]
    run = pick_step_to_blame(joins or shifts or moves)
    return Misalignment(role, run, "get another offset than it does", expected, weight, _OFFSET_FIX)


def annotated_boxes(image: LabelledImage) -> list[CandidateTile]:
    """Return the candidate boxes of each image in the result that has any."""
    return _candidate_tiles(image, _possible_boxes, has_keypoints=False)


def annotated_points(image: LabelledImage) -> list[CandidateTile]:
    """Return the candidate points of each image in the result that has any."""
    return _candidate_tiles(image, _possible_points, has_keypoints=True)


def _candidate_tiles(
    image: LabelledImage, possible: Callable[[np.ndarray, Size], np.ndarray], has_keypoints: bool
) -> list[CandidateTile]:
    traced = image.traced
    routes = image.placement.routes
    files = [next(iter(route.start.files), "") for route in routes]
    dataset = traced.tracer.items.dataset
    numbers = numbers_of_images(dataset, traced.index, traced.trace.files, files, has_keypoints)
    tiles = []
    for route, own in zip(routes, numbers, strict=True):
        candidates = np.unique(possible(np.array(own), route.start.size), axis=0)
        if 0 < len(candidates) <= _MAX_CANDIDATES:
            tiles.append(CandidateTile(route, candidates))
    return tiles


def _possible_boxes(numbers: np.ndarray, size: Size) -> np.ndarray:
    """Return the (N, 4) boxes that any four consecutive numbers give, in any format."""
    windows = _windows_of(numbers, 4)
    tables = [windows[:, [0, 2, 1, 3]]]  # as x1, x2, y1, y2
    for name in BOX_FORMATS:
        tables.append(to_pixel_xyxy(windows, name, size))
    boxes = np.vstack(tables)
    has_area = sides_of(boxes).min(1, initial=np.inf) >= _MIN_SIDE
    return boxes[has_area & (overhang(boxes, size) <= _MAX_OVERHANG)]


def _possible_points(numbers: np.ndarray, size: Size) -> np.ndarray:
    """Return the (N, 2) points that any two consecutive numbers give, in pixels or in 0..1."""
    windows = _windows_of(numbers, 2)
    points = np.vstack([windows, windows * size[::-1]])
    return points[are_inside(points, size)]


def _windows_of(numbers: np.ndarray, length: int) -> np.ndarray:
    if len(numbers) < length:
        return np.zeros((0, length))
    return np.lib.stride_tricks.sliding_window_view(numbers, length)


class CandidateComparison:
    """A comparison of returned boxes or points with the candidates of a result's images.

    Args:
        tiles: The candidates of each image. There must be at least one tile.
        actual: The returned rows, at least one.
        size: The (height, width) of the result.

    Attributes:
        share_in_place: The share of the rows that are where some candidate should be.
    """

    def __init__(self, tiles: Sequence[CandidateTile], actual: np.ndarray, size: Size) -> None:
        self._tiles = tiles
        self._size = size
        self._returned = matching.sample_rows(actual)
        self._actual = self._clipped(self._returned)
        self._expected = self._moved([tile.route.layer() for tile in tiles])
        self._is_in_place = self._are_in_place()
        self.share_in_place = float(self._is_in_place.mean())

    @property
    def is_confirmed(self) -> bool:
        """True if enough rows are in place for the labels to count as followed."""
        return self.share_in_place >= _MIN_IN_PLACE

    def find_wrong_move(self) -> WrongMove | None:
        """Return the first wrong move that accounts for the rows that are not in place."""
        strays = self._returned[~self._is_in_place]
        if len(strays) < _MIN_MISPLACED * len(self._actual):
            return None
        for missed, layers in self._wrong_moves():
            moved = self._moved(layers)
            found = self._match(moved, strays, strays, missed)
            if found is None:  # code may have clipped them afterwards
                found = self._match(self._clipped(moved), self._clipped(strays), strays, missed)
            if found:
                return found
        for moved in self._with_half_an_offset():
            found = self._match(self._clipped(moved), self._clipped(strays), strays, missed=())
            if found:
                return found
        if len(self._tiles) > 1 and strays.shape[1] == 4:
            # With any offset at all, a box keeps its sides.
            is_whole = (strays[:, :2] > 0).all(1) & (strays[:, 2:] < self._size[::-1]).all(1)
            whole = strays[is_whole]
            return self._match(sides_of(self._expected), sides_of(whole), whole, missed=())
        return None

    def _wrong_moves(self) -> Iterator[tuple[Sequence[ImageRun], list[Layer]]]:
        """Yield the steps that code may have forgotten, and each tile's move without them."""
        moves = self._moves()
        runs = list(dict.fromkeys(run for run, _ in moves))
        options = [[run] for run in runs]
        if len(self._tiles) > 1:
            # Each tile has a call of its own, made by the same line or doing the same thing.
            for where in dict.fromkeys(run.stage.where for run in runs):
                options.append([run for run in runs if run.stage.where == where])
            options.append([run for run, layer in moves if layer.is_shift])
        options.append(runs)
        distinct_options = dict.fromkeys(tuple(option) for option in options)
        for missed in distinct_options:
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
        moves = self._moves()
        shifts = [run for run, layer in moves if layer.is_shift]
        if not shifts:
            return
        unshifted = self._moved(self._layers_without(shifts))
        for axis in (0, 1):
            moved = self._expected.copy()
            moved[:, axis::2] = unshifted[:, axis::2]
            yield moved

    def _moves(self) -> list[RouteStep]:
        """Return the moves of all the tiles."""
        moves = []
        for tile in self._tiles:
            moves += tile.route.moves
        return moves

    def _layers_without(self, missed: Collection[ImageRun]) -> list[Layer]:
        return [tile.route.layer(missed) for tile in self._tiles]

    def _moved(self, layers: Sequence[Layer]) -> np.ndarray:
        """Return the candidates of all tiles, each tile's pushed through its own layer."""
        moved = []
        for (_, rows), layer in zip(self._tiles, layers, strict=True):
            moved.append(layer.push_boxes(rows) if rows.shape[1] == 4 else layer.push_points(rows))
        return np.vstack(moved)

    def _clipped(self, rows: np.ndarray) -> np.ndarray:
        """Return boxes clipped to the result, or points as they are."""
        return rows.clip(0, limits_of(self._size)) if rows.shape[1] == 4 else rows

    def _are_in_place(self) -> np.ndarray:
        """Return for each returned row whether it is where some candidate should be.

        A box is also in place if it shares a corner with a candidate and lies within it, since the
        edge of a tile may cut off the rest.
        """
        gaps = self._actual[:, None] - self._clipped(self._expected)
        slack = _SAME_PIXELS * max(tile.route.layer().blur for tile in self._tiles)
        is_same = np.abs(gaps) <= slack
        if gaps.shape[2] == 2:
            return is_same.all(2).any(1)
        is_within = (gaps * (1, 1, -1, -1) >= -slack).all(2)
        has_a_corner = (is_same[..., :2] | is_same[..., 2:]).all(2)
        return (is_within & has_a_corner).any(1)

    def _match(
        self,
        candidates: np.ndarray,
        wanted: np.ndarray,
        rows: np.ndarray,
        missed: Sequence[ImageRun],
    ) -> WrongMove | None:
        """Return the wrong move, if it explains more rows than chance would.

        Args:
            candidates: The values that the candidates would have after that wrong move.
            wanted: The corresponding values of `rows`: their coordinates, or their sides.
            rows: The returned rows that are not in place.
            missed: The steps that the wrong move leaves out.
        """
        distances = matching.distances(wanted[:, None], candidates)
        is_matched = (distances <= _SAME_PIXELS).any(1)
        needed = max(1, _MIN_ACCOUNTED * len(rows), _MIN_MISPLACED * len(self._actual))
        if is_matched.sum() < needed:
            return None

        # If the nearby candidates were spread evenly, each would match with this probability.
        chance_per_candidate = (_SAME_PIXELS / _NEAR_PIXELS) ** wanted.shape[1]
        nearby_counts = (distances[is_matched] <= _NEAR_PIXELS).sum(1)
        chances = np.minimum(1, nearby_counts * chance_per_candidate)
        ways_to_pick_rows = math.comb(len(rows), len(chances))
        if chances.prod() * ways_to_pick_rows > _MAX_CHANCE:
            return None
        return WrongMove(missed, self._expected[distances[is_matched].argmin(1)], rows[is_matched])
