"""Compare a returned label mask with the mask that was read, moved as its image was moved.

Each mask that was read is paired with the route of its image, which makes a tile. Pulling the tiles
along their routes gives the expected classes. These are compared with the returned classes by
`disagreement`, so code is free to renumber them.
"""

import os
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from vistx.analysis.pixels.likeness import likeliest_map
from vistx.analysis.roles.label_masks import is_label_mask
from vistx.data.outputs.labels import Labels
from vistx.records.item import Role, source_files
from vistx.records.schema import IGNORE
from vistx.records.source_map import Layer
from vistx.records.stage import every_stage
from vistx.records.warp import flip_matrices, scaling, shift
from vistx.rules.labels.alignment.label_masks.agreement import disagreement
from vistx.rules.labels.alignment.label_masks.comparison import (
    COARSE,
    MaskComparison,
    MaskTile,
    expected_classes,
)
from vistx.rules.labels.alignment.label_masks.tiles import (
    are_named_alike,
    has_proportions_of,
    input_masks,
    tiles_of_mix,
    tiles_of_single_image,
    with_own_ids,
)
from vistx.rules.labels.alignment.outcome import (
    IN_PLACE,
    UNKNOWN,
    AlignmentOutcome,
    Misalignment,
    find_missed_step,
    pick_step_to_blame,
)
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.masks.history import MaskHistory
from vistx.rules.labels.masks.layouts import is_kept_whole, is_middle
from vistx.rules.labels.masks.state import MaskState, read_picture
from vistx.rules.labels.routes import Route
from vistx.steps.effects import SpatialEffect
from vistx.transforms._sizes import Size

# Below this disagreement, a step has only renamed classes.
_SAME_REGIONS = 0.01
# These are the values with which code usually pads a label mask.
_FILL_VALUES = (0, IGNORE, -1, -100)


def check_mask(image: LabelledImage, history: MaskHistory) -> AlignmentOutcome:
    """Check whether a label mask has gone where its image has."""
    routes = image.placement.routes
    if not (routes and image.result):
        return UNKNOWN
    if is_kept_whole(image, history):
        return IN_PLACE
    returned = _intended_classes(history)
    if returned is None or not np.isfinite(history.last.values).any():
        return UNKNOWN
    size = image.result.size
    if _is_made_for_the_result(history, routes, size):
        return UNKNOWN
    comparison = MaskComparison(returned, _map_onto_result(image, history, size), routes)

    # The checks below go back to `first`, the state that the tiles are taken from.
    if len(routes) > 1:
        first = history.first
        tiles = tiles_of_mix(image, history, comparison)
    else:
        # A mask may begin as a blank canvas, on which the objects are then drawn.
        first = next((mask for mask in history if len(mask.values) > 1), history.first)
        fits_input = has_proportions_of(first, routes[0].start)
        is_on_this_frame = fits_input or first.size == history.last.size
        tiles = tiles_of_single_image(routes[0], first, history) if is_on_this_frame else []
    if not tiles:
        return UNKNOWN
    tiles = with_own_ids(tiles, history)

    error = comparison.error(tiles)
    if np.isnan(error) and not comparison.matches_with_borders(tiles):
        return UNKNOWN
    if np.isnan(error) or error < comparison.tolerance.misplaced_from:
        return _check_other_routes(image, history, tiles, comparison)
    for before, after in _changes_since(first, history):
        if not _only_moves(image, before, after):
            return UNKNOWN
    misalignment = _explain_misalignment(image, history, tiles, comparison, error)
    return AlignmentOutcome.misaligned(misalignment)


def _map_onto_result(image: LabelledImage, history: MaskHistory, size: Size) -> Layer:
    """Return the map that lays the returned label mask over a result of this size."""
    mask_size = history.last.size
    if is_middle(image, history):
        margin = (size[0] - mask_size[0]) / 2
        return Layer.of_matrix(mask_size, size, shift(margin, margin))
    return Layer.of_matrix(mask_size, size, scaling(mask_size, size))


def _is_made_for_the_result(history: MaskHistory, routes: Sequence[Route], size: Size) -> bool:
    """Return whether a mask is made from nothing at the result's size, as CutMix's box is.

    It was never on the pixels of the image as read, so the image's moves say nothing of it.
    """
    if any(route.start.size == size for route in routes):
        return False
    for origin in input_masks(history):
        if origin.file or origin.size != size:
            return False
        is_blank = len(origin.values) == 1
        if not is_blank and any(has_proportions_of(origin, route.start) for route in routes):
            return False  # it may be a smaller copy that the dataset keeps in memory
    return True


def _check_other_routes(
    image: LabelledImage,
    history: MaskHistory,
    tiles: Sequence[MaskTile],
    comparison: MaskComparison,
) -> AlignmentOutcome:
    """Check the images of a mix whose label masks did not go into the returned mask.

    Such a mask may be returned apart, be blank where its image shows, or have been forgotten.
    """
    covered = [tile.route for tile in tiles]
    others = [route for route in image.placement.routes if route not in covered]
    if not others:
        return IN_PLACE
    unused = _unused_masks(image)
    outcome = IN_PLACE
    for route in others:
        covering = [mask for mask in unused if has_proportions_of(mask, route.start)]
        own = [mask for mask in covering if are_named_alike(mask, route.start)]
        if not own:
            if len(image.masks) == 1:
                outcome = UNKNOWN
            continue
        tile = MaskTile(route, comparison.renumbered(own[0].plane, tiles))
        error = comparison.error([tile])
        if error >= comparison.tolerance.misplaced_from:
            misalignment = _explain_left_out_mask(image, own[0], [*tiles, tile], error)
            return AlignmentOutcome.misaligned(misalignment)
        if np.isnan(error) and not comparison.matches_with_borders([tile]):
            outcome = UNKNOWN
    return outcome


def _unused_masks(image: LabelledImage) -> list[MaskState]:
    """Return the label masks that the item has read, and of which it returns nothing."""
    record = image.traced.trace.record
    used = set()
    for output in record.outputs.values():
        if output.stages:
            used.update(source_files(output.stages))
    pictures = [read_picture(file) for file in record.files if file not in used]
    return [mask for mask in pictures if mask and is_label_mask("mask", mask.sample)]


def _explain_left_out_mask(
    image: LabelledImage, mask: MaskState, tiles: Sequence[MaskTile], error: float
) -> Misalignment:
    """Blame the step that mixed in the last tile's image without its label mask."""
    joins = [move.run for move in tiles[-1].route.steps if move.run.stage.joined]
    run = joins[0] if joins else pick_step_to_blame(image.placement.moves)
    how = f"lacks the objects of {os.path.basename(mask.file)}, whose image is mixed in"
    fix = "Put each image's label mask into the returned one, at the same place as that image."
    return Misalignment(Role.LABEL_MASK, run, how, _expected_labels(image, tiles), error, fix)


def _intended_classes(history: MaskHistory) -> np.ndarray | None:
    """Return the returned classes, without the holes that a truncating cast has made.

    Such holes are no misalignment. The result is None if the mask changed again after the cast.
    """
    cut = history.truncation
    if cut is None:
        return history.last.plane
    return cut.rounded if np.array_equal(cut.result.plane, history.last.plane) else None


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
    is_same_object = after.sample.image is before.sample.image
    if isinstance(stage.effect, SpatialEffect) or stage.joined or is_same_object:
        return True
    if before.size == after.size:
        stride = max(1, min(before.size) // COARSE.longer_side)
        change = disagreement(before.plane[::stride, ::stride], after.plane[::stride, ::stride])
        if np.isnan(change) or change < _SAME_REGIONS:
            return True
    new_values = np.setdiff1d(after.values, before.values)
    has_only_a_fill = len(new_values) <= 1 and np.isin(new_values, _FILL_VALUES).all()
    moves_the_image = any(run.stage.step is stage.step for run, _ in image.placement.moves)
    if has_only_a_fill and (before.size != after.size or (stage.step and moves_the_image)):
        return True
    return likeliest_map(before.sample, after.sample) is not None


def _explain_misalignment(
    image: LabelledImage,
    history: MaskHistory,
    tiles: Sequence[MaskTile],
    comparison: MaskComparison,
    error: float,
) -> Misalignment:
    """Find the step to blame for a label mask that is out of place."""
    assert image.result
    size = image.result.size
    expected = _expected_labels(image, tiles)

    moves = image.placement.moves
    run = find_missed_step(moves, lambda run: comparison.fits(tiles, without=[run]))
    flip = None if run else _find_lone_flip(history, tiles, comparison, size)
    if flip:
        # The same step is blamed as where only the image is flipped, so that it is one finding.
        namesakes = [other for other in image.traced.image_runs if other.name == flip.stage.name]
        alike = [other for other in namesakes if other.stage.effect]
        if not alike:
            return Misalignment(Role.LABEL_MASK, None, "", expected, error, lone_flip=flip)
        run = alike[0]
    run = run or pick_step_to_blame(moves)

    how = f"does not move alike: {error:.0%} of it is off its objects"
    if run and run.stage.step is not None:
        lines = [mask.stage.where for mask in history if mask.stage.step is run.stage.step]
        if lines and run.stage.where not in lines:
            how += f". It goes through that step in a call of its own, at {lines[0]}"
    return Misalignment(Role.LABEL_MASK, run, how, expected, error)


def _expected_labels(image: LabelledImage, tiles: Sequence[MaskTile]) -> Labels | None:
    """Return the label mask that the result should have, for the evidence to draw."""
    assert image.result
    size = image.result.size
    classes = expected_classes(tiles, size).clip(0).astype(np.int64)
    if classes.max() > IGNORE:
        classes = np.unique(classes, return_inverse=True)[1].reshape(size)
    return Labels.of_mask(image.result, classes)


def _find_lone_flip(
    history: MaskHistory, tiles: Sequence[MaskTile], comparison: MaskComparison, size: Size
) -> MaskState | None:
    """Return the label mask after a flip of its own, if a flip is all that is wrong with it."""
    flipped = [after for before, after in history.changes() if _is_flipped(before, after)]
    if not flipped:
        return None
    for matrix in flip_matrices(size)[1:]:  # the first is the identity
        if comparison.fits(tiles, then=Layer.of_matrix(size, size, matrix)):
            return flipped[0]
    return None


def _is_flipped(before: MaskState, after: MaskState) -> bool:
    if before.size != after.size or np.array_equal(before.plane, after.plane):
        return False
    return any(np.array_equal(np.flip(before.plane, axis), after.plane) for axis in (0, 1))
