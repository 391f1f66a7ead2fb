"""Compare the returned boxes with where their image's moves should have put them."""

from collections.abc import Collection
from dataclasses import replace
from itertools import product

import numpy as np
from torchvision.tv_tensors import BoundingBoxes

from vistx.data.outputs.box_formats import from_pixel_xyxy, to_pixel_xyxy
from vistx.data.outputs.labels import UNNAMED, Labels
from vistx.data.outputs.sample import split_item
from vistx.data.outputs.targets import first_of_type
from vistx.records.item import Role
from vistx.records.schema import BOX_FORMATS
from vistx.records.source_map import Layer
from vistx.rules.labels.alignment import annotation, matching
from vistx.rules.labels.alignment.outcome import (
    IN_PLACE,
    NOTICEABLE_BEND,
    UNKNOWN,
    AlignmentOutcome,
    Misalignment,
    find_missed_step,
    pick_step_to_blame,
)
from vistx.rules.labels.alignment.references import (
    ReferenceLabels,
    find_step_missed_in_both_runs,
    reference_after_mixing,
    reference_before_any_move,
    reference_under_another_seed,
)
from vistx.rules.labels.boxes.geometry import (
    ROUNDING,
    centres_of,
    fits,
    limits_of,
    overhang,
    sides_of,
)
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.traced import ImageRun
from vistx.transforms._sizes import Size

# The boxes are misaligned if more than this share of them is near no expected box.
_MAX_MISPLACED_SHARE = 0.5
# A step is to blame if, without it, less than this share of the boxes is misplaced.
_MAX_UNEXPLAINED_SHARE = 0.2
# Two boxes are the same above this intersection over union, which allows for jitter.
_SAME_OVERLAP = 0.75
# A box with a side of no more pixels than this is a sliver that a crop has left.
_MIN_SIDE = 2
# A box is exactly right within this many pixels.
_EXACT = 1
# A move keeps the image's top left corner if it shifts it by fewer pixels than this.
_SAME_CORNER = 2
# A box is far outside if it passes the edge by more than this share of a side.
_FAR_OUTSIDE = 0.1
# For rounding and for half-pixel conventions, a box may be off by this many pixels plus this share
# of the image's longer side.
_SLACK_PIXELS = 3
_SLACK_SHARE = 0.01
# This avoids a division by zero for boxes without area.
_TINY_AREA = 1e-9

_STAY = "stay where they were"
_DIFFER = "do not move alike"


def check_boxes(image: LabelledImage, final: Labels) -> AlignmentOutcome:
    """Check whether the returned boxes have gone where their image has.

    The sources of evidence are tried in turn, the most reliable first.
    """
    assert final.boxes is not None
    if not len(final.boxes) or not np.isfinite(final.boxes).all():
        return IN_PLACE  # there is nothing to place
    reference = reference_before_any_move(image, _has_boxes)
    if reference:
        return _check_against_reference(reference, final)

    # No step was given them in time, so code has moved them by hand, if at all.
    outcome = _check_against_annotation(image, final)
    if not outcome.is_followed:
        outcome = _check_against_frame(image, final)
    if outcome.is_followed:
        return outcome
    reference = reference_under_another_seed(image)
    if reference and _shows_the_same_boxes(reference, final):
        return _check_against_another_run(reference, final)
    reference = reference_after_mixing(image, _has_boxes)
    outcome = _check_against_reference(reference, final) if reference else UNKNOWN
    # Boxes that follow the later steps may still have been mixed wrongly.
    return outcome if outcome.misalignment else UNKNOWN


def _has_boxes(labels: Labels) -> bool:
    return labels.boxes is not None


def _interpretations(labels: Labels) -> list[np.ndarray]:
    """Return the (N, 4) boxes, and if their format is a guess, all else that they could be."""
    assert labels.boxes is not None
    if not labels.schema.is_format_assumed:
        return [labels.boxes]
    written = from_pixel_xyxy(labels.boxes, labels.box_format, labels.size)
    is_unit = BOX_FORMATS[labels.box_format][1]
    others = []
    for name, (_, unit) in BOX_FORMATS.items():
        if unit == is_unit and name != labels.box_format:
            others.append(to_pixel_xyxy(written, name, labels.size))
    if not is_unit:
        others.append(written[:, [1, 0, 3, 2]])  # with y first, as EfficientDet has them
    if not is_unit and (sides_of(written) < 0).any():  # swapped corners are box-invalid
        others.append(np.sort(written.reshape(-1, 2, 2), 1).reshape(-1, 4))
    plausible = [boxes for boxes in others if (sides_of(boxes) > 0).all()]
    return [labels.boxes, *plausible]


def _shows_the_same_boxes(reference: ReferenceLabels, final: Labels) -> bool:
    """Return False if the other run may have cropped away some that this one has, or cut them."""
    other = reference.labels.boxes
    if other is None or final.boxes is None:
        return False
    if np.array_equal(other, final.boxes):
        return True
    return reference.has_the_same_objects and len(other) == len(final.boxes)


def _check_against_another_run(reference: ReferenceLabels, final: Labels) -> AlignmentOutcome:
    """Check the boxes against those of a run under another seed.

    Boxes that are exactly the same after two different moves have stayed where they were.
    """
    assert reference.labels.boxes is not None
    assert final.boxes is not None
    outcome = _check_against_reference(reference, final)
    if outcome.misalignment:
        return outcome
    if not np.array_equal(reference.labels.boxes, final.boxes):
        return outcome if reference.tests_every_move else UNKNOWN

    boxes = final.boxes
    is_whole = (boxes[:, :2] > _EXACT) & (boxes[:, 2:] < np.subtract(final.size[::-1], _EXACT))
    centres = centres_of(boxes[is_whole.all(1)])
    missed = find_step_missed_in_both_runs(reference, centres, _slack(final.size))
    if missed is None:
        return UNKNOWN
    run, correction = missed
    expected = replace(final, boxes=correction.push_boxes(boxes))
    misalignment = Misalignment(Role.BOXES, run, _STAY, expected, weight=_MAX_MISPLACED_SHARE)
    return AlignmentOutcome.misaligned(misalignment)


def _check_against_reference(reference: ReferenceLabels, final: Labels) -> AlignmentOutcome:
    """Check the boxes against a reference, in whichever interpretation fits best."""
    first = reference.labels.boxes
    assert first is not None
    assert final.boxes is not None
    if not len(first):
        return UNKNOWN
    pairs = list(product(_interpretations(reference.labels), _interpretations(final)))
    limits = limits_of(final.size)

    def misplaced_share(without: Collection[ImageRun] = ()) -> float:
        layer = reference.layer(without)
        return min(_misplaced_share(layer.push_boxes(old), new, layer) for old, new in pairs)

    def gap(without: Collection[ImageRun] = ()) -> float:
        layer = reference.layer(without)
        gaps = []
        for old, new in pairs:
            expected = layer.push_boxes(old).clip(0, limits)
            gaps.append(matching.typical_gap(expected, new.clip(0, limits), _slack(final.size)))
        return min(gaps)

    share = misplaced_share()
    if share > _MAX_MISPLACED_SHARE:
        run = find_missed_step(
            reference.moves, lambda run: misplaced_share([run]) < _MAX_UNEXPLAINED_SHARE
        )
        run = run or pick_step_to_blame(reference.moves)
    else:
        # The boxes lie near expected ones, which proves little after a warp or in a crowd.
        run = None
        if _makes_boxes_grow(reference.layer()):
            run = _missed_warp(reference, first, final.boxes)
        elif min(len(first), len(final.boxes)) > matching.CANDIDATES:
            run = matching.find_step_missed_in_crowd(reference.moves, gap)
        if run is None:
            return IN_PLACE

    boxes = reference.layer().push_boxes(first)
    expected = replace(final, boxes=boxes, box_classes=reference.labels.box_classes)
    how = _STAY if np.array_equal(first, final.boxes) else _DIFFER
    return AlignmentOutcome.misaligned(Misalignment(Role.BOXES, run, how, expected, share))


def _missed_warp(
    reference: ReferenceLabels, first: np.ndarray, actual: np.ndarray
) -> ImageRun | None:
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
        gaps = matching.distances(centres_of(expected), centres_of(actual))
        is_off = np.median(gaps) > _slack(layer.size)
    if not is_off:
        return None

    def are_exact_without(run: ImageRun) -> bool:
        unwarped = reference.layer([run]).push_boxes(first)
        return bool(matching.distances(unwarped, actual).max() <= _EXACT)

    warps = [move for move in reference.moves if _makes_boxes_grow(move.layer)]
    return find_missed_step(warps, are_exact_without)


def _check_against_annotation(image: LabelledImage, final: Labels) -> AlignmentOutcome:
    """Check boxes that were moved by hand against the numbers in their annotation."""
    tiles = annotation.annotated_boxes(image)
    if not tiles:
        return UNKNOWN
    comparisons = []
    for boxes in _interpretations(final):
        actual = _with_area(boxes)
        if len(actual):
            comparisons.append(annotation.CandidateComparison(tiles, actual, final.size))
    comparisons.sort(key=lambda comparison: -comparison.share_in_place)

    is_confirmed = any(comparison.is_confirmed for comparison in comparisons)
    if is_confirmed:
        # One interpretation puts most boxes in place, so the others are not what the code means.
        comparisons = comparisons[:1]
    for comparison in comparisons:
        mistake = comparison.find_wrong_move()
        if mistake is None:
            continue
        layer = tiles[0].route.layer()
        if not _are_far_off(mistake.expected, mistake.actual, layer):
            return IN_PLACE
        classes = [UNNAMED] * len(mistake.expected)
        if len(classes) == len(final.box_classes):
            classes = list(final.box_classes)
        expected = replace(final, boxes=mistake.expected, box_classes=classes)
        are_outside = overhang(mistake.actual, final.size).max() > _FAR_OUTSIDE
        weight = 2 if are_outside else 1
        moves = image.placement.moves
        misalignment = annotation.misalignment_of(mistake, moves, Role.BOXES, expected, weight)
        return AlignmentOutcome.misaligned(misalignment)
    return IN_PLACE if is_confirmed else UNKNOWN


def _check_against_frame(image: LabelledImage, final: Labels) -> AlignmentOutcome:
    """Find boxes that have missed every move, by their canvas size or by lying far outside."""
    route = image.placement.only_route
    is_unit = BOX_FORMATS[final.box_format][1]
    if is_unit or not (route and route.moves and np.any(final.boxes)):
        return UNKNOWN
    layer = route.layer()
    interpretations = _interpretations(final)
    typed = first_of_type(BoundingBoxes, split_item(image.traced.trace.item)[1])
    has_old_canvas = (
        typed is not None and tuple(typed.canvas_size) == layer.input_size != final.size
    )
    are_outside = all(overhang(boxes, final.size).max() > _FAR_OUTSIDE for boxes in interpretations)
    # After a crop elsewhere than in the corner, boxes may be outside because nothing clips them.
    keeps_corner = np.abs(layer.matrix[:2, 2]).max() < _SAME_CORNER
    if not (has_old_canvas or (are_outside and keeps_corner)):
        return UNKNOWN
    for boxes in interpretations:
        expected = layer.push_boxes(boxes)
        if (
            fits(boxes, layer.input_size)
            and _are_near(expected, boxes, layer).mean() < _MAX_MISPLACED_SHARE
        ):
            run = route.moves[0].run
            right = replace(final, boxes=expected)
            weight = 2 if are_outside else 1
            return AlignmentOutcome.misaligned(Misalignment(Role.BOXES, run, _STAY, right, weight))
    return UNKNOWN


def _are_far_off(expected: np.ndarray, actual: np.ndarray, layer: Layer) -> bool:
    """Return whether boxes that missed a move are far enough off for that to matter."""
    if _are_near(expected, actual, layer).mean() < _MAX_MISPLACED_SHARE:
        return True
    return bool(overhang(actual, layer.size).max() > ROUNDING)


def _misplaced_share(expected: np.ndarray, actual: np.ndarray, layer: Layer) -> float:
    """Return the share of returned boxes that are near no expected one, both cut to the image."""
    actual = _with_area(actual)
    if not len(actual):
        return 0
    limits = limits_of(layer.size)
    some = matching.sample_rows(actual).clip(0, limits)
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
    # After a rotation, code may draw a tighter box than the one around the rotated corners. Then
    # the actual box need only lie within the expected one. Otherwise the union counts.
    if not _makes_boxes_grow(layer):
        whole = whole + _areas(expected) - shared
    overlaps = shared / np.maximum(whole, _TINY_AREA)
    slack = _slack(layer.size) + layer.largest_bend  # libraries bend a box only roughly
    return (overlaps > _SAME_OVERLAP) | (matching.distances(expected, actual) < slack)


def _makes_boxes_grow(layer: Layer) -> bool:
    """Return whether a map tilts or bends a box, so that the upright box around it is larger."""
    return layer.turns or not layer.is_affine


def _slack(size: Size) -> float:
    """Return by how many pixels a box may be off, for rounding and for half-pixel conventions."""
    return _SLACK_PIXELS + _SLACK_SHARE * max(size)


def _with_area(boxes: np.ndarray) -> np.ndarray:
    return boxes[(sides_of(boxes) > _MIN_SIDE).all(1)]


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)
