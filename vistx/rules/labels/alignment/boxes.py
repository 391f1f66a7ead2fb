"""Hold the returned boxes against where their image's moves should have put them."""

from collections.abc import Collection
from dataclasses import replace
from itertools import product

import numpy as np
from torchvision.tv_tensors import BoundingBoxes

from vistx.data.outputs.box_tables import as_written, in_pixels
from vistx.data.outputs.labels import UNNAMED, Labels
from vistx.data.outputs.sample import split_item
from vistx.data.outputs.targets import first_of
from vistx.records.item import Role
from vistx.records.schema import BOX_FORMATS
from vistx.records.source_map import Layer
from vistx.rules.labels.alignment import annotation, matching
from vistx.rules.labels.alignment.references import (
    Reference,
    missed_in_both_runs,
    seen_after_mixing,
    seen_before_any_move,
    under_another_seed,
)
from vistx.rules.labels.alignment.verdict import (
    IN_PLACE,
    NOTICEABLE_BEND,
    UNKNOWN,
    Misalignment,
    Verdict,
    likeliest_step,
    missed_step,
)
from vistx.rules.labels.boxes.geometry import ROUNDING, fits, limits_of, overhang, sides_of
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.traced import ImageRun
from vistx.transforms._sizes import Size

# Shares of the returned boxes that are near no expected one.
_ASTRAY = 0.5
_ACCOUNTED_FOR = 0.2
_SAME_OVERLAP = 0.75  # an intersection over union that allows for jitter
_MIN_SIDE = 2  # in pixels; a thinner box is what a crop has left of one
_EXACT = 1  # in pixels
_SAME_CORNER = 2  # in pixels
_FAR_OUTSIDE = 0.1  # of a side

_STAY = "stay where they were"
_DIFFER = "do not move alike"


def check_boxes(image: LabelledImage, final: Labels) -> Verdict:
    """Return whether the returned boxes have gone where their image has."""
    assert final.boxes is not None
    if not len(final.boxes) or not np.isfinite(final.boxes).all():
        return IN_PLACE  # there is nothing to place
    reference = seen_before_any_move(image, _has_boxes)
    if reference:
        return _against_reference(reference, final)

    # No step was given them in time, so code has moved them by hand, if at all.
    verdict = _against_annotation(image, final)
    if not verdict.is_followed:
        verdict = _against_the_frame(image, final)
    if verdict.is_followed:
        return verdict
    reference = under_another_seed(image)
    if reference and _shows_the_same_boxes(reference, final):
        return _against_another_run(reference, final)
    reference = seen_after_mixing(image, _has_boxes)
    verdict = _against_reference(reference, final) if reference else UNKNOWN
    # That says nothing of the mixing itself.
    return verdict if verdict.misalignment else UNKNOWN


def _has_boxes(labels: Labels) -> bool:
    return labels.boxes is not None


def _readings(labels: Labels) -> list[np.ndarray]:
    """Return its boxes, and if their format is a guess, all else that they could be."""
    assert labels.boxes is not None
    if not labels.schema.is_format_assumed:
        return [labels.boxes]
    written = as_written(labels.boxes, labels.box_format, labels.size)
    is_unit = BOX_FORMATS[labels.box_format][1]
    others = []
    for name, (_, unit) in BOX_FORMATS.items():
        if unit == is_unit and name != labels.box_format:
            others.append(in_pixels(written, name, labels.size))
    if not is_unit:
        others.append(written[:, [1, 0, 3, 2]])  # with y first, as EfficientDet has them
    if not is_unit and (sides_of(written) < 0).any():  # swapped corners are box-invalid
        others.append(np.sort(written.reshape(-1, 2, 2), 1).reshape(-1, 4))
    return [labels.boxes, *(boxes for boxes in others if (sides_of(boxes) > 0).all())]


def _shows_the_same_boxes(reference: Reference, final: Labels) -> bool:
    """Return False if the other run may have cropped away some that this one has, or cut them."""
    other = reference.labels.boxes
    if other is None or final.boxes is None:
        return False
    if np.array_equal(other, final.boxes):
        return True
    return reference.has_the_same_objects and len(other) == len(final.boxes)


def _against_another_run(reference: Reference, final: Labels) -> Verdict:
    """Boxes that are just the same after two different moves have stayed where they were."""
    assert reference.labels.boxes is not None
    assert final.boxes is not None
    verdict = _against_reference(reference, final)
    if verdict.misalignment:
        return verdict
    if not np.array_equal(reference.labels.boxes, final.boxes):
        return verdict if reference.tests_every_move else UNKNOWN

    boxes = final.boxes
    is_whole = (boxes[:, :2] > _EXACT) & (boxes[:, 2:] < np.subtract(final.size[::-1], _EXACT))
    missed = missed_in_both_runs(reference, _centres(boxes[is_whole.all(1)]), _slack(final.size))
    if missed is None:
        return UNKNOWN
    run, correction = missed
    expected = replace(final, boxes=correction.push_boxes(boxes))
    return Verdict(True, Misalignment(Role.BOXES, run, _STAY, expected, _ASTRAY))


def _against_reference(reference: Reference, final: Labels) -> Verdict:
    first = reference.labels.boxes
    assert first is not None
    assert final.boxes is not None
    if not len(first):
        return UNKNOWN
    pairs = list(product(_readings(reference.labels), _readings(final)))
    limits = limits_of(final.size)

    def share_astray(without: Collection[ImageRun] = ()) -> float:
        layer = reference.layer(without)
        return min(_share_astray(layer.push_boxes(old), new, layer) for old, new in pairs)

    def gap(without: Collection[ImageRun] = ()) -> float:
        layer = reference.layer(without)
        gaps = []
        for old, new in pairs:
            expected = layer.push_boxes(old).clip(0, limits)
            gaps.append(matching.typical_gap(expected, new.clip(0, limits), _slack(final.size)))
        return min(gaps)

    share = share_astray()
    if share > _ASTRAY:
        run = missed_step(reference.moves, lambda run: share_astray([run]) < _ACCOUNTED_FOR)
        run = run or likeliest_step(reference.moves)
    else:
        run = None
        if _makes_boxes_grow(reference.layer()):
            run = _missed_warp(reference, first, final.boxes)
        elif min(len(first), len(final.boxes)) > matching.CANDIDATES:
            run = matching.missed_by_a_crowd(reference.moves, gap)
        if run is None:
            return IN_PLACE

    boxes = reference.layer().push_boxes(first)
    expected = replace(final, boxes=boxes, box_classes=reference.labels.box_classes)
    how = _STAY if np.array_equal(first, final.boxes) else _DIFFER
    return Verdict(True, Misalignment(Role.BOXES, run, how, expected, share))


def _missed_warp(reference: Reference, first: np.ndarray, actual: np.ndarray) -> ImageRun | None:
    """Return a rotation or a warp without which the boxes are exactly right, if there is one.

    A box grows as it turns or bends, so one that stays behind may still lie inside the right one.
    """
    if len(first) != len(actual):
        return None
    layer = reference.layer()
    expected = layer.push_boxes(first)
    if layer.bends:
        is_off = np.median(matching.distances(expected, actual)) > NOTICEABLE_BEND
    else:
        gaps = matching.distances(_centres(expected), _centres(actual))
        is_off = np.median(gaps) > _slack(layer.size)
    if not is_off:
        return None

    def are_exact_without(run: ImageRun) -> bool:
        unwarped = reference.layer([run]).push_boxes(first)
        return bool(matching.distances(unwarped, actual).max() <= _EXACT)

    warps = [move for move in reference.moves if _makes_boxes_grow(move.layer)]
    return missed_step(warps, are_exact_without)


def _against_annotation(image: LabelledImage, final: Labels) -> Verdict:
    tiles = annotation.annotated_boxes(image)
    comparisons = []
    for boxes in _readings(final) if tiles else ():
        actual = _with_area(boxes)
        if len(actual):
            comparisons.append(annotation.CandidateComparison(tiles, actual, final.size))
    comparisons.sort(key=lambda each: -each.share_in_place)

    is_confirmed = any(each.is_confirmed for each in comparisons)
    # Once one reading puts most boxes in place, the others are not what the code means.
    for comparison in comparisons[:1] if is_confirmed else comparisons:
        mistake = comparison.mistake()
        if mistake is None:
            continue
        layer = tiles[0].route.layer()
        if not _are_far_off(mistake.expected, mistake.actual, layer):
            return IN_PLACE
        classes = [UNNAMED] * len(mistake.expected)
        if len(classes) == len(final.box_classes):
            classes = list(final.box_classes)
        expected = replace(final, boxes=mistake.expected, box_classes=classes)
        weight = 1 + bool(overhang(mistake.actual, final.size).max() > _FAR_OUTSIDE)
        moves = image.placement.moves
        return Verdict(
            True, annotation.misalignment_of(mistake, moves, Role.BOXES, expected, weight)
        )
    return IN_PLACE if is_confirmed else UNKNOWN


def _against_the_frame(image: LabelledImage, final: Labels) -> Verdict:
    """Find boxes that have missed every move, by their canvas size or by lying far outside."""
    route = image.placement.only_route
    if not (route and route.moves and np.any(final.boxes)) or BOX_FORMATS[final.box_format][1]:
        return UNKNOWN
    layer = route.layer()
    readings = _readings(final)
    typed = first_of(BoundingBoxes, split_item(image.traced.trace.item)[1])
    has_old_canvas = (
        typed is not None and tuple(typed.canvas_size) == layer.input_size != final.size
    )
    are_outside = all(overhang(boxes, final.size).max() > _FAR_OUTSIDE for boxes in readings)
    # After a crop elsewhere than in the corner, boxes may be outside because nothing clips them.
    keeps_corner = np.abs(layer.matrix[:2, 2]).max() < _SAME_CORNER
    if not (has_old_canvas or (are_outside and keeps_corner)):
        return UNKNOWN
    for boxes in readings:
        expected = layer.push_boxes(boxes)
        if fits(boxes, layer.input_size) and _are_near(expected, boxes, layer).mean() < _ASTRAY:
            run = route.moves[0].run
            right = replace(final, boxes=expected)
            return Verdict(True, Misalignment(Role.BOXES, run, _STAY, right, 1 + are_outside))
    return UNKNOWN


def _are_far_off(expected: np.ndarray, actual: np.ndarray, layer: Layer) -> bool:
    """Return whether boxes that are known to have missed a move are the worse for it."""
    if _are_near(expected, actual, layer).mean() < _ASTRAY:
        return True
    return bool(overhang(actual, layer.size).max() > ROUNDING)


def _share_astray(expected: np.ndarray, actual: np.ndarray, layer: Layer) -> float:
    """Return the share of returned boxes that are near no expected one, both cut to the image."""
    actual = _with_area(actual)
    if not len(actual):
        return 0
    limits = limits_of(layer.size)
    some = matching.sample_of(actual).clip(0, limits)
    nearest = matching.candidates(expected.clip(0, limits), some)
    return float(1 - _are_near(nearest, some[:, None], layer).any(1).mean())


def _are_near(expected: np.ndarray, actual: np.ndarray, layer: Layer) -> np.ndarray:
    """Return for each pair of boxes whether they are the same but for rounding or jitter."""
    expected = expected.clip(0, limits_of(layer.size))
    actual = actual.clip(0, limits_of(layer.size))
    top_left = np.maximum(expected[..., :2], actual[..., :2])
    bottom_right = np.minimum(expected[..., 2:], actual[..., 2:])
    shared = (bottom_right - top_left).clip(0).prod(-1)
    whole = _areas(actual)
    if not _makes_boxes_grow(layer):  # or else a box may be drawn tighter than around its corners
        whole = whole + _areas(expected) - shared
    overlaps = shared / np.maximum(whole, 1e-9)
    slack = _slack(layer.size) + layer.largest_bend  # libraries bend a box only roughly
    return (overlaps > _SAME_OVERLAP) | (matching.distances(expected, actual) < slack)


def _makes_boxes_grow(layer: Layer) -> bool:
    return layer.turns or not layer.is_affine


def _slack(size: Size) -> float:
    """Return by how many pixels a box may be off, for rounding and for half-pixel conventions."""
    return 3 + 0.01 * max(size)


def _with_area(boxes: np.ndarray) -> np.ndarray:
    return boxes[(sides_of(boxes) > _MIN_SIDE).all(1)]


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def _centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, :2] + boxes[:, 2:]) / 2
