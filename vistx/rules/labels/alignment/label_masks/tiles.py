"""Pair each label mask that went into the returned mask with the route of its image."""

from collections.abc import Sequence

import numpy as np

from vistx.data.outputs.names import file_key
from vistx.images.label_masks import distinct_values
from vistx.records.item import inputs_of
from vistx.records.sample import Sample
from vistx.records.schema import IGNORE
from vistx.rules.labels.alignment.label_masks.comparison import MaskComparison, MaskTile
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.masks.history import MaskHistory
from vistx.rules.labels.masks.jpeg_noise import without_noise
from vistx.rules.labels.masks.state import MaskState
from vistx.rules.labels.routes import Route

# A mask has its image's proportions if its scales in x and y differ by at most this share.
_SAME_PROPORTIONS = 0.02


def tiles_of_single_image(route: Route, first: MaskState, history: MaskHistory) -> list[MaskTile]:
    """Return the label mask of a plain image, and any that were merged in, as instances are."""
    merged = input_masks(history)[1:]
    masks = [first, *(mask for mask in merged if has_proportions_of(mask, route.start))]
    return [MaskTile(route, _classes_of(mask, history)) for mask in masks]


def tiles_of_mix(
    image: LabelledImage, history: MaskHistory, comparison: MaskComparison
) -> list[MaskTile]:
    """Pair the label masks that went into the returned one with the images of a mosaic or blend."""
    files = image.traced.trace.files

    def reading_order(sample: Sample) -> int:
        file = next(iter(sample.files), "")
        return files.index(file) if file in files else 0

    routes = sorted(image.placement.routes, key=lambda route: reading_order(route.start))
    masks = input_masks(history)
    masks.sort(key=lambda mask: reading_order(mask.sample))
    if len(masks) == len(routes):
        pairs = list(zip(routes, masks, strict=True))
        if all(has_proportions_of(mask, route.start) for route, mask in pairs):
            return [MaskTile(route, _classes_of(mask, history)) for route, mask in pairs]

    # Some masks are returned separately, or have left no mark.
    return _tiles_by_best_fit(masks, routes, history, comparison)


def _tiles_by_best_fit(
    masks: Sequence[MaskState],
    routes: Sequence[Route],
    history: MaskHistory,
    comparison: MaskComparison,
) -> list[MaskTile]:
    """Pair each label mask with the route along which it best matches the returned mask."""
    tiles = []
    for mask in masks:
        plane = _classes_of(mask, history)
        suiting = [route for route in routes if has_proportions_of(mask, route.start)]
        namesakes = [route for route in suiting if are_named_alike(mask, route.start)]
        options = [MaskTile(route, plane) for route in namesakes or suiting]
        errors = np.array([comparison.error([option]) for option in options])
        has_a_match = (errors < comparison.tolerance.misplaced_from).any()
        is_decided = has_a_match or not np.isnan(errors).any()
        if options and is_decided:
            tiles.append(options[int(np.nanargmin(errors))])
    return tiles + _repeated_tiles(tiles, routes)


def _repeated_tiles(tiles: Sequence[MaskTile], routes: Sequence[Route]) -> list[MaskTile]:
    """Return a tile for each further appearance of an image whose label mask is known."""
    covered = [tile.route for tile in tiles]
    repeats = []
    for route in routes:
        planes = [tile.plane for tile in tiles if _is_same_photo(tile.route.start, route.start)]
        if planes and route not in covered:
            repeats.append(MaskTile(route, planes[0]))
    return repeats


def with_own_ids(tiles: Sequence[MaskTile], history: MaskHistory) -> list[MaskTile]:
    """Give each tile of a mix distinct ids, if the returned mask has ids that no tile had.

    Code has then renumbered the classes, perhaps differently for each tile.
    """
    if len({tile.route for tile in tiles}) == 1:
        return list(tiles)
    known = np.concatenate([[0, IGNORE], *(distinct_values(tile.plane) for tile in tiles)])
    if np.isin(history.last.values, known).all():
        return list(tiles)
    apart = []
    offset = 0.0
    for route, plane in tiles:
        is_object = (plane > 0) & (plane != IGNORE)
        apart.append(MaskTile(route, plane + offset * is_object))
        offset += float(plane.max()) + IGNORE
    return apart


def input_masks(history: MaskHistory) -> list[MaskState]:
    """Return the first state of a label mask, and of each mask that went into it."""
    stages = tuple(mask.stage for mask in history)
    return [MaskState(stage) for stage in inputs_of(stages)]


def has_proportions_of(mask: MaskState, image: Sample) -> bool:
    """Return whether a label mask has its image's proportions, at any resolution."""
    zooms = np.divide(mask.size, image.size)
    return bool(np.ptp(zooms) <= _SAME_PROPORTIONS * zooms[0])


def are_named_alike(mask: MaskState, image: Sample) -> bool:
    """Return whether a label mask's file is named after an image's file."""
    return bool(mask.file) and any(file_key(file) == file_key(mask.file) for file in image.files)


def _classes_of(mask: MaskState, history: MaskHistory) -> np.ndarray:
    """Return a mask's (H, W) classes, without any JPEG noise that reaches the result."""
    return without_noise(mask) if mask.is_compressed and history.jpeg_noise else mask.plane


def _is_same_photo(one: Sample, other: Sample) -> bool:
    return one is other or (bool(one.files) and one.files == other.files)
