"""Hold a returned label mask against the one that was read, moved as its image was moved."""

import math
import os
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vistx.analysis.pixels.likeness import likeliest_map
from vistx.analysis.roles.label_masks import is_label_mask
from vistx.data.outputs.labels import Labels
from vistx.data.outputs.names import file_key
from vistx.data.outputs.targets import MOST_CLASSES
from vistx.images.label_masks import distinct_values
from vistx.records.item import Role, inputs_of, source_files
from vistx.records.sample import Sample
from vistx.records.schema import IGNORE
from vistx.records.source_map import Layer
from vistx.records.stage import every_stage
from vistx.records.warp import flips, scaling, shift
from vistx.rules.labels.alignment.agreement import UNSURE, disagreement, grid_for
from vistx.rules.labels.alignment.verdict import (
    IN_PLACE,
    UNKNOWN,
    Misalignment,
    Verdict,
    likeliest_step,
    missed_step,
)
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.masks.history import MaskHistory
from vistx.rules.labels.masks.jpeg_noise import without_noise
from vistx.rules.labels.masks.layouts import is_kept_whole, is_middle
from vistx.rules.labels.masks.state import MaskState, read_picture
from vistx.rules.labels.routes import Route
from vistx.rules.traced import ImageRun
from vistx.steps.effects import SpatialEffect
from vistx.transforms._sizes import Size


class _Scrutiny(NamedTuple):
    """How closely two label masks are compared.

    Attributes:
        longer_side: Of the grid on which they are.
        astray: The disagreement from which the returned one is out of place.
        in_place: That below which a move accounts for it.
    """

    longer_side: int
    astray: float
    in_place: float


_COARSE = _Scrutiny(96, astray=0.1, in_place=0.04)
_FINE = _Scrutiny(512, astray=0.02, in_place=0.005)
"""For an elastic warp, which moves each border by a few pixels and no object as a whole."""
_SAME_PROPORTIONS = 0.02
_SAME_REGIONS = 0.01  # the disagreement below which a step has only renamed classes


class _Tile(NamedTuple):
    """An image's route, and the classes that were read for that image."""

    route: Route
    plane: np.ndarray


def check_mask(image: LabelledImage, history: MaskHistory) -> Verdict:
    """Return whether a label mask has gone where its image has."""
    routes = image.placement.routes
    if not (routes and image.result):
        return UNKNOWN
    if is_kept_whole(image, history):
        return IN_PLACE
    returned = _as_meant(history)
    if returned is None or not np.isfinite(history.last.values).any():
        return UNKNOWN
    size = image.result.size
    if _is_made_for_the_result(history, routes, size):
        return UNKNOWN
    onto_image = scaling(history.last.size, size)
    if is_middle(image, history):
        margin = (size[0] - history.last.size[0]) / 2
        onto_image = shift(margin, margin)
    comparison = _Comparison(returned, Layer.of_matrix(history.last.size, size, onto_image), routes)

    if len(routes) > 1:
        first = history.first
        tiles = _tiles_of_mix(image, history, comparison)
    else:
        # A mask may begin as a blank canvas, on which the objects are then drawn.
        first = next((mask for mask in history if len(mask.values) > 1), history.first)
        is_on_this_frame = _covers(first, routes[0].start) or first.size == history.last.size
        tiles = _tiles_of_one(routes[0], first, history) if is_on_this_frame else []
    if not tiles:
        return UNKNOWN
    tiles = _with_own_ids(tiles, history)

    error = comparison.error(tiles)
    if np.isnan(error) and not comparison.is_exactly(tiles):
        return UNKNOWN
    if not error >= comparison.scrutiny.astray:  # which NaN is not
        return _check_other_routes(image, history, tiles, comparison)
    if not all(_only_moves(image, *pair) for pair in _changes_since(first, history)):
        return UNKNOWN
    return Verdict(True, _misalignment(image, history, tiles, comparison, error))


def _is_made_for_the_result(history: MaskHistory, routes: Sequence[Route], size: Size) -> bool:
    """Return whether a mask is made from nothing at the result's size, as CutMix's box is.

    It was never on the pixels of the image as read, so the image's moves say nothing of it.
    """
    if any(route.start.size == size for route in routes):
        return False
    for stage in inputs_of(tuple(mask.stage for mask in history)):
        origin = MaskState(stage)
        if origin.file or origin.size != size:
            return False
        is_blank = len(origin.values) == 1
        if not is_blank and any(_covers(origin, route.start) for route in routes):
            return False  # it may be a smaller copy that the dataset keeps in memory
    return True


def _check_other_routes(
    image: LabelledImage, history: MaskHistory, tiles: Sequence[_Tile], comparison: "_Comparison"
) -> Verdict:
    """Judge the images of a mix of which no label mask has gone into the returned one.

    Such a mask may be returned apart, be blank where its image shows, or have been forgotten.
    """
    covered = [tile.route for tile in tiles]
    others = [route for route in image.placement.routes if route not in covered]
    if not others:
        return IN_PLACE
    unused = _unused_masks(image)
    verdict = IN_PLACE
    for route in others:
        own = [x for x in unused if _covers(x, route.start) and _are_named_alike(x, route.start)]
        if not own:
            if len(image.masks) == 1:
                verdict = UNKNOWN
            continue
        tile = _Tile(route, comparison.renumbered(own[0].plane, tiles))
        error = comparison.error([tile])
        if error >= comparison.scrutiny.astray:
            return Verdict(True, _left_out(image, own[0], [*tiles, tile], error))
        if np.isnan(error) and not comparison.is_exactly([tile]):
            verdict = UNKNOWN
    return verdict


def _unused_masks(image: LabelledImage) -> list[MaskState]:
    """Return the label masks that the item has read, and of which it returns nothing."""
    record = image.traced.trace.record
    used = set()
    for output in record.outputs.values():
        if output.stages:
            used.update(source_files(output.stages))
    pictures = [read_picture(file) for file in record.files if file not in used]
    return [each for each in pictures if each and is_label_mask("mask", each.sample)]


def _left_out(
    image: LabelledImage, mask: MaskState, tiles: Sequence[_Tile], error: float
) -> Misalignment:
    """Blame the step that has mixed in the image of the last of these tiles."""
    joins = [move.run for move in tiles[-1].route.steps if move.run.stage.joined]
    run = joins[0] if joins else likeliest_step(image.placement.moves)
    how = f"lacks the objects of {os.path.basename(mask.file)}, whose image is mixed in"
    fix = "Put each image's label mask into the returned one, at the same place as that image."
    return Misalignment(Role.LABEL_MASK, run, how, _expected_labels(image, tiles), error, fix)


class _Comparison:
    """The returned label mask on a grid over the result, to hold the expected ones against.

    Args:
        returned: Its classes.
        onto_image: Where it lies on the result.
        routes: Those of the result.
    """

    def __init__(self, returned: np.ndarray, onto_image: Layer, routes: Sequence[Route]) -> None:
        layers = [route.layer() for route in routes]
        self.scrutiny = _FINE if any(layer.bends for layer in layers) else _COARSE
        self._grid = grid_for(onto_image.size, self.scrutiny.longer_side)
        self._actual = onto_image.pull(returned, UNSURE, self._grid)
        self._border = 1
        if self.scrutiny is _FINE:
            blur = max(layer.blur for layer in [*layers, onto_image])
            # The borders of both masks are left out, so each allows for half of it.
            self._border = math.ceil(blur * self._grid[0] / onto_image.size[0] / 2)

    def error(
        self, tiles: Sequence[_Tile], without: Collection[ImageRun] = (), then: Layer | None = None
    ) -> float:
        """Return the disagreement, as if some steps had not run, or a further one had."""
        expected = _expected(tiles, self._grid, without, then)
        return disagreement(expected, self._actual, self._border)

    def is_exactly(self, tiles: Sequence[_Tile]) -> bool:
        """Judge masks that are blank, or whose objects are too thin to leave their borders out."""
        expected = _expected(tiles, self._grid)
        error = disagreement(expected, self._actual, border=0)
        if not np.isnan(error):
            return error < self.scrutiny.astray
        is_known = (expected != UNSURE) & (self._actual != UNSURE)
        return bool(is_known.any()) and len(np.unique(self._actual[is_known])) <= MOST_CLASSES

    def renumbered(self, plane: np.ndarray, tiles: Sequence[_Tile]) -> np.ndarray:
        """Give a plane's classes the ids that they have come to in some tiles, if that is seen."""
        expected = _expected(tiles, self._grid)
        result = np.full(plane.shape, float(UNSURE))
        for value in np.unique(plane):
            ids, counts = np.unique(self._actual[expected == value], return_counts=True)
            if len(ids):
                result[plane == value] = ids[counts.argmax()]
        return result

    def fits(
        self, tiles: Sequence[_Tile], without: Collection[ImageRun] = (), then: Layer | None = None
    ) -> bool:
        return self.error(tiles, without, then) < self.scrutiny.in_place


def _expected(
    tiles: Sequence[_Tile],
    size: Size,
    without: Collection[ImageRun] = (),
    then: Layer | None = None,
) -> np.ndarray:
    """Return the classes that the result should have. In a blend, each mix of them is a class."""
    expected = np.full(size, UNSURE)
    for route, plane in tiles:
        layer = route.layer(without)
        moved = (layer.then(then) if then else layer).pull(plane, UNSURE, size)
        is_blended = (expected != UNSURE) & (moved != UNSURE)
        mixes = expected[is_blended] * (moved.max() + 1.0) + moved[is_blended]
        expected = np.maximum(expected, moved).astype(float)
        expected[is_blended] = expected.max() + IGNORE + 1 + mixes
    return expected


def _as_meant(history: MaskHistory) -> np.ndarray | None:
    """Return the last classes, without the holes of a truncation, which are no misalignment."""
    cut = history.truncation
    if cut is None:
        return history.last.plane
    return cut.rounded if np.array_equal(cut.result.plane, history.last.plane) else None


def _classes_of(mask: MaskState, history: MaskHistory) -> np.ndarray:
    return without_noise(mask) if mask.is_compressed and history.jpeg_noise else mask.plane


def _covers(mask: MaskState, image: Sample) -> bool:
    """Return whether a label mask has its image's proportions, at any resolution."""
    zooms = np.divide(mask.size, image.size)
    return bool(np.ptp(zooms) <= _SAME_PROPORTIONS * zooms[0])


def _tiles_of_one(route: Route, first: MaskState, history: MaskHistory) -> list[_Tile]:
    """Return the label mask of a plain image, and any that were merged in, as instances are."""
    merged = [MaskState(stage) for stage in inputs_of(tuple(mask.stage for mask in history))][1:]
    masks = [first, *(mask for mask in merged if _covers(mask, route.start))]
    return [_Tile(route, _classes_of(mask, history)) for mask in masks]


def _with_own_ids(tiles: Sequence[_Tile], history: MaskHistory) -> list[_Tile]:
    """Keep the classes of a mix's tiles apart, if code has given them new ids, perhaps by tile."""
    if len({tile.route for tile in tiles}) == 1:
        return list(tiles)
    known = np.concatenate([[0, IGNORE], *(distinct_values(tile.plane) for tile in tiles)])
    if np.isin(history.last.values, known).all():
        return list(tiles)
    apart = []
    offset = 0.0
    for route, plane in tiles:
        is_object = (plane > 0) & (plane != IGNORE)
        apart.append(_Tile(route, plane + offset * is_object))
        offset += float(plane.max()) + IGNORE
    return apart


def _tiles_of_mix(
    image: LabelledImage, history: MaskHistory, comparison: _Comparison
) -> list[_Tile]:
    """Pair the label masks that went into the returned one with the images of a mosaic or blend."""
    files = image.traced.trace.files

    def reading_order(sample: Sample) -> int:
        file = next(iter(sample.files), "")
        return files.index(file) if file in files else 0

    routes = sorted(image.placement.routes, key=lambda route: reading_order(route.start))
    masks = [MaskState(stage) for stage in inputs_of(tuple(mask.stage for mask in history))]
    masks.sort(key=lambda mask: reading_order(mask.sample))
    if len(masks) == len(routes):
        pairs = list(zip(routes, masks, strict=True))
        if all(_covers(mask, route.start) for route, mask in pairs):
            return [_Tile(route, _classes_of(mask, history)) for route, mask in pairs]

    # Some masks are returned apart, or have left no mark. Each goes to the image that suits it.
    tiles = []
    for mask in masks:
        plane = _classes_of(mask, history)
        suiting = [route for route in routes if _covers(mask, route.start)]
        namesakes = [route for route in suiting if _are_named_alike(mask, route.start)]
        options = [_Tile(route, plane) for route in namesakes or suiting]
        errors = np.array([comparison.error([option]) for option in options])
        is_decided = (errors < comparison.scrutiny.astray).any() or not np.isnan(errors).any()
        if options and is_decided:
            tiles.append(options[int(np.nanargmin(errors))])
    return tiles + _repeats(tiles, routes)


def _repeats(tiles: Sequence[_Tile], routes: Sequence[Route]) -> list[_Tile]:
    """Return a tile for each further appearance of an image whose label mask is known."""
    covered = [tile.route for tile in tiles]
    repeats = []
    for route in routes:
        planes = [tile.plane for tile in tiles if _is_same_photo(tile.route.start, route.start)]
        if planes and route not in covered:
            repeats.append(_Tile(route, planes[0]))
    return repeats


def _is_same_photo(one: Sample, other: Sample) -> bool:
    return one is other or (bool(one.files) and one.files == other.files)


def _are_named_alike(mask: MaskState, image: Sample) -> bool:
    return bool(mask.file) and any(file_key(file) == file_key(mask.file) for file in image.files)


def _changes_since(first: MaskState, history: MaskHistory) -> Iterator[tuple[MaskState, MaskState]]:
    """Yield the states around each step of a label mask, and of those that have joined it."""
    later = history[history.index(first) :]
    yield from pairwise(later)
    for stage in every_stage(mask.stage for mask in later):
        for other in stage.joined:
            yield from pairwise(map(MaskState, other))


def _only_moves(image: LabelledImage, before: MaskState, after: MaskState) -> bool:
    """Return whether a step has moved, mixed or renamed the classes, and computed nothing new.

    A target that is computed from a label mask, such as its borders, need not look like it.
    """
    stage = after.stage
    if (
        isinstance(stage.effect, SpatialEffect)
        or stage.joined
        or after.sample.image is before.sample.image
    ):
        return True
    if before.size == after.size:
        stride = max(1, min(before.size) // _COARSE.longer_side)
        change = disagreement(before.plane[::stride, ::stride], after.plane[::stride, ::stride])
        if not change >= _SAME_REGIONS:  # which NaN is not
            return True
    new_values = np.setdiff1d(after.values, before.values)
    has_only_a_fill = len(new_values) <= 1 and np.isin(new_values, (0, IGNORE, -1, -100)).all()
    moves_the_image = any(run.stage.step is stage.step for run, _ in image.placement.moves)
    if has_only_a_fill and (before.size != after.size or (stage.step and moves_the_image)):
        return True
    return likeliest_map(before.sample, after.sample) is not None


def _misalignment(
    image: LabelledImage,
    history: MaskHistory,
    tiles: Sequence[_Tile],
    comparison: _Comparison,
    error: float,
) -> Misalignment:
    assert image.result
    size = image.result.size
    expected = _expected_labels(image, tiles)

    moves = image.placement.moves
    run = missed_step(moves, lambda run: comparison.fits(tiles, without=[run]))
    flip = None if run else _lone_flip(history, tiles, comparison, size)
    if flip:
        # The same step is blamed as where only the image is flipped, so that it is one finding.
        alike = [x for x in image.traced.image_runs if x.name == flip.stage.name and x.stage.effect]
        if not alike:
            return Misalignment(Role.LABEL_MASK, None, "", expected, error, lone_flip=flip)
        run = alike[0]
    run = run or likeliest_step(moves)

    how = f"does not move alike: {error:.0%} of it is off its objects"
    if run and run.stage.step is not None:
        lines = [mask.stage.where for mask in history if mask.stage.step is run.stage.step]
        if lines and run.stage.where not in lines:
            how += f". It goes through that step in a call of its own, at {lines[0]}"
    return Misalignment(Role.LABEL_MASK, run, how, expected, error)


def _expected_labels(image: LabelledImage, tiles: Sequence[_Tile]) -> Labels | None:
    assert image.result
    size = image.result.size
    classes = _expected(tiles, size).clip(0).astype(np.int64)
    if classes.max() > IGNORE:
        classes = np.unique(classes, return_inverse=True)[1].reshape(size)
    return Labels.of_mask(image.result, classes)


def _lone_flip(
    history: MaskHistory, tiles: Sequence[_Tile], comparison: _Comparison, size: Size
) -> MaskState | None:
    """Return the label mask after a flip of its own, if a flip is all that is wrong with it."""
    flipped = [after for before, after in history.changes() if _is_flipped(before, after)]
    for matrix in flips(size)[1:] if flipped else ():
        if comparison.fits(tiles, then=Layer.of_matrix(size, size, matrix)):
            return flipped[0]
    return None


def _is_flipped(before: MaskState, after: MaskState) -> bool:
    if before.size != after.size or np.array_equal(before.plane, after.plane):
        return False
    return any(np.array_equal(np.flip(before.plane, axis), after.plane) for axis in (0, 1))
