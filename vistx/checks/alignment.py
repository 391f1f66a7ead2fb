"""Checks that labels went where their image went."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise, product
from typing import NamedTuple

import numpy as np
from torchvision.tv_tensors import BoundingBoxes

from vistx.checks import matching
from vistx.checks.annotated_numbers import are_annotated
from vistx.checks.boxes import ROUNDING, fits, have_moved_along, overhang
from vistx.checks.finding import Mistake
from vistx.checks.jpeg_masks import jpeg_noise, without_noise
from vistx.checks.labelled import MOST_CLASSES, OTHER_SEEDS, LabelledImage, MaskState
from vistx.checks.mask_sizes import is_kept_whole, is_middle
from vistx.checks.masks import at_step, together, truncation
from vistx.checks.traced import ImageRun
from vistx.data.labels import Labels
from vistx.data.sample import split_item
from vistx.data.schema import BOX_FORMATS, IGNORE
from vistx.data.targets import as_written, first_of, in_pixels
from vistx.errors import capital
from vistx.steps.effects import Spatial
from vistx.tracing.moves import (
    STILL,
    Move,
    flips,
    move_between,
    moved_boxes,
    moved_points,
    scaling,
    shift,
    shrunk_grey,
    warped,
)

_GRID = 96
_ASTRAY, _IN_PLACE = 0.1, 0.04  # the shares of labelled pixels on the wrong side of a border
_FAR_BETTER = 0.5
"""Of the gap to the nearest label. Two moves that both fit by chance leave about the same gap."""


def misaligned(image: LabelledImage) -> Iterator[Mistake]:
    if not image.result:
        return
    is_followed = image.moves is not None and not image.is_mixed
    image.facts["moves unknown"] += not is_followed
    for history in image.masks:
        yield from _mask(image, history) if is_followed else ()
        yield from _off_the_edges(image, history[-1])
    if is_followed and image.final and image.seen and image.seen[-1].labels is image.final:
        yield from _coordinates(image, image.final)


def _culprit(
    image: LabelledImage, start: int | None = None, agrees: Callable[[Move], bool] | None = None
) -> ImageRun | None:
    """The step without which the labels would be right, or else the likeliest."""
    is_testable, start = start is not None, start or 0
    runs = [run for run, _ in image.moves or () if run.position > start]
    alone = (x for x in runs if is_testable and agrees and agrees(image.move_from(start, [x])))
    mirrors = (
        run for run, move in image.moves or () if run.position > start and np.linalg.det(move) < 0
    )
    return next(chain(alone, mirrors, (run for run in runs if run.stage.is_random), runs), None)


def _astray(
    image: LabelledImage,
    run: ImageRun | None,
    kind: str,
    how: str,
    right: Labels | None,
    weight: float,
) -> Mistake:
    what = (
        f"{image.name_of(run)} moves the image, and the {kind} {how}."
        if run
        else f"The {kind} moved, and the image did not."
    )
    position = run.position if run else None
    return Mistake(
        "label-misaligned",
        position,
        what,
        together(image, kind),
        cause=kind,
        weight=weight,
        right=right,
    )


def _mask(image: LabelledImage, history: Sequence[MaskState]) -> Iterator[Mistake]:
    assert image.result
    start = image.traced.trace.input.sample
    first = next((x for x in history if len(x.values) > 1), None)
    if not (start and first) or is_kept_whole(image, history):
        return
    if (
        np.ptp(np.divide(first.size, start.size)) > 0.02 * first.size[0] / start.size[0]
        and first.size != history[-1].size
    ):
        return  # it was labelled on another frame than the image's
    last, size = history[-1], image.result.size
    grid = tuple(max(2, round(side * min(1, _GRID / max(size)))) for side in size)
    onto_image = scaling(last.size, size)
    if is_middle(image, history):
        margin = (size[0] - last.size[0]) / 2
        onto_image = shift(margin, margin)
    returned = last.plane
    if cut := truncation(history):  # whose holes are no misalignment
        if not np.array_equal(cut.result.plane, returned):
            return
        returned = cut.rounded
    actual = warped(returned, scaling(size, grid) @ onto_image, grid, -1)  # type: ignore[arg-type]
    is_noisy = first.is_compressed and any(jpeg_noise(image, history))
    expected = without_noise(first) if is_noisy else first.plane

    def error(move: Move) -> float:
        small = scaling(size, grid) @ move @ scaling(first.size, start.size)  # type: ignore[arg-type]
        return _disagreement(warped(expected, small, grid, -1), actual)  # type: ignore[arg-type]

    if not (wrong := error(move := image.move_from())) >= _ASTRAY:
        return
    if not all(map(_is_understood, pairwise(history[history.index(first) :]))):
        return
    ids = warped(first.plane, move @ scaling(first.size, start.size), size, 0).astype(np.int64)
    right = Labels.of_mask(
        image.result,
        ids if ids.max() <= IGNORE else np.unique(ids, return_inverse=True)[1].reshape(size),
    )
    flipped = [b for a, b in pairwise(history) if a.size == b.size and _is_mirrored(a, b)]
    run = _culprit(image, 0, lambda other: error(other) < _IN_PLACE)
    is_explained = run and error(image.move_from(0, [run])) < _IN_PLACE
    if not is_explained and flipped and any(error(x @ move) < _IN_PLACE for x in flips(size)[1:]):
        # To the same step as where only the image is flipped, so that the two are one finding.
        run = next(
            (
                x
                for x in image.traced.image_runs
                if x.name == flipped[0].stage.name and x.stage.effect
            ),
            None,
        )
        if not run:
            what = f"{flipped[0].stage.name} flips the label mask, and not the image."
            mistake = _astray(image, None, "label mask", "", right, wrong)._replace(
                what=capital(what)
            )
            yield at_step(image, flipped[0], mistake)
            return
    how = f"does not move alike: {wrong:.0%} of it is off its objects"
    if run and run.stage.step is not None:
        lines = [mask.stage.where for mask in history if mask.stage.step is run.stage.step]
        if lines and run.stage.where not in lines:
            how += f". It goes through that step in a call of its own, at {lines[0]}"
    yield _astray(image, run, "label mask", how, right, wrong)


def _is_mirrored(before: MaskState, after: MaskState) -> bool:
    old, new = before.plane, after.plane
    return not np.array_equal(old, new) and any(
        np.array_equal(np.flip(old, x), new) for x in (0, 1)
    )


def _is_understood(pair: tuple[MaskState, MaskState]) -> bool:
    """A target that is computed from a label mask, such as its borders, need not look like it."""
    before, after = pair
    if isinstance(after.stage.effect, Spatial) or before.sample.image is after.sample.image:
        return True
    if before.size == after.size:
        step = max(1, min(before.size) // _GRID)
        old, new = (x.plane[::step, ::step] for x in pair)
        if not _disagreement(old, new) >= 0.01:
            return True
    is_plain = (
        len(after.values) <= len(before.values) + 1
        and np.isin(after.values, [*before.values, 0, IGNORE]).all()
    )
    if is_plain and before.size != after.size:
        return True
    return move_between(before.sample, after.sample, None, is_known=False) is not None


def _disagreement(expected: np.ndarray, actual: np.ndarray) -> float:
    """From 0 if either's classes follow from the other's, to 1 if they say nothing of each other.

    Borders, padding and ignored pixels are left out. NaN if too few pixels remain.
    """
    is_sure = (expected >= 0) & (actual >= 0) & ((actual != IGNORE) | (expected == IGNORE))
    for axis, by in ((0, 1), (0, -1), (1, 1), (1, -1)):
        is_sure &= (expected == np.roll(expected, by, axis)) & (actual == np.roll(actual, by, axis))
    if is_sure.sum() < 50:
        return np.nan
    rows, columns = (np.unique(x[is_sure], return_inverse=True)[1] for x in (expected, actual))
    if max(rows.max(), columns.max()) > 4 * MOST_CLASSES:
        return np.nan
    table = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(table, (rows, columns), 1)
    shares = []
    for counts in (table, table.T):
        wrong, unaided = counts.sum() - counts.max(1).sum(), counts.sum() - counts.sum(0).max()
        shares += [wrong / unaided if wrong >= 8 else 0] if unaided >= 8 else []
    return min(shares, default=np.nan)


def _off_the_edges(image: LabelledImage, mask: MaskState) -> Iterator[Mistake]:
    """A candidate, for when no step is to blame: its mirror image lies better on the edges."""
    assert image.result
    size = image.result.size
    if mask.size != size or not 1 < len(mask.values) <= MOST_CLASSES or min(size) < 32:
        return
    grey = shrunk_grey(image.result, min(1, _GRID / max(size)))
    is_real = image.result.is_real()
    small = scaling(size, grey.shape)
    ids = warped(
        np.where(mask.plane == IGNORE, -1.0, mask.plane) if len(mask.values) > 2 else mask.plane,
        small,
        grey.shape,
        -1,
    )
    real = (
        np.ones(grey.shape, bool) if is_real is None else warped(is_real, small, grey.shape, 0) > 0
    )
    slope = np.where(real, np.hypot(*np.gradient(grey)), np.nan)

    def contrast(plane: np.ndarray) -> float:
        is_border = np.hypot(*np.gradient(np.where(plane < 0, np.nan, plane))) > 0
        values = slope[is_border & real]
        return float(values.mean()) if len(values) > 60 else np.nan

    own, mirrored = contrast(ids), np.fmax(contrast(ids[:, ::-1]), contrast(ids[::-1]))
    image.facts["edges tried"] += bool(np.isfinite(own))
    if mirrored > 1.4 * np.maximum(own, np.nanmean(slope)):
        what = "The mirror image of the label mask lies on the image's edges better than it does."
        fix = f"Look for a flip of one without the other. {together(image)}"
        yield Mistake(
            "label-misaligned", None, what, fix, None, "warning", "edges", weight=mirrored / own
        )


class _Reference(NamedTuple):
    """Labels that are taken to be right, and the move from their image to the result."""

    labels: Labels
    move: Move
    start: int | None  # their stage; None if they are of a run under another seed


def _coordinates(image: LabelledImage, final: Labels) -> Iterator[Mistake]:
    found: list[Mistake] = []
    if final.boxes is not None and len(final.boxes) and np.isfinite(final.boxes).all():
        early = _first_seen(image, lambda x: x.boxes is not None)
        found += () if early else _unmoved(image, final)
        reference = early or (None if found else _under_another_seed(image))
        found += _boxes(image, reference, final) if reference else ()
    if final.points is not None and not found:
        size = final.points.size
        early = _first_seen(image, lambda x: x.points is not None and x.points.size == size)
        reference = early or _under_another_seed(image)
        found += _keypoints(image, reference, final) if reference else ()
    return iter(found)


def _first_seen(image: LabelledImage, has: Callable[[Labels], bool]) -> _Reference | None:
    """If that was before the image was moved, or they may have been made ready for the move."""
    before = min((run.position for run, _ in image.moves or ()), default=math.inf)
    early = (x for x in image.seen if x.position < before and has(x.labels))
    return next(
        (_Reference(x.labels, image.move_from(x.position), x.position) for x in early), None
    )


def _under_another_seed(image: LabelledImage) -> _Reference | None:
    """For code that moves coordinates by hand: a run that moves the image less, or elsewhere."""
    moves, own = image.moves or [], image.move_from()
    if not (
        image.under_seed and any(np.linalg.det(x) < 0 or run.stage.is_random for run, x in moves)
    ):
        return None
    for seed in range(1, 1 + OTHER_SEEDS):
        other = LabelledImage(image.under_seed(seed), is_followed=True)
        if (
            other.final
            and other.moves is not None
            and other.traced.trace.files == image.traced.trace.files
        ):
            move = own @ np.linalg.inv(other.move_from())
            if np.linalg.det(other.move_from()) > 0 and not np.allclose(move, STILL, atol=0.5):
                return _Reference(other.final, move, None)
    return None


def _readings(labels: Labels) -> list[np.ndarray]:
    """Its boxes, and if their format is a guess, all that they could be."""
    assert labels.boxes is not None
    if not labels.schema.is_format_assumed:
        return [labels.boxes]
    written = as_written(labels.boxes, labels.box_format, labels.size)
    is_unit = BOX_FORMATS[labels.box_format][1]
    others = (name for name, (_, unit) in BOX_FORMATS.items() if unit == is_unit)
    y_first = [] if is_unit else [written[:, [1, 0, 3, 2]]]  # as EfficientDet has them
    readings = [*(in_pixels(written, name, labels.size) for name in others), *y_first]
    if not is_unit and (written[:, 2:] < written[:, :2]).any():  # swapped corners are box-invalid
        readings.append(np.sort(written.reshape(-1, 2, 2), 1).reshape(-1, 4))
    return [labels.boxes, *(x for x in readings if (x[:, 2:] > x[:, :2]).all())]


def _boxes(image: LabelledImage, reference: _Reference, final: Labels) -> Iterator[Mistake]:
    first, move, start = reference
    if first.boxes is None or final.boxes is None or not len(first.boxes):
        return
    is_same = np.array_equal(first.boxes, final.boxes)
    # Another run may have cropped some away, or cut them, unless it differs only by a flip.
    corner = np.array([[0, 0, *first.size[::-1]]])
    is_whole = np.allclose(moved_boxes(move, corner), [[0, 0, *final.size[::-1]]], atol=2)
    if start is None and not (is_same or (is_whole and len(first.boxes) == len(final.boxes))):
        return

    def share_off(move: Move) -> float:
        pairs = ((old, new) for old in _readings(first) for new in _readings(final))
        return min(_share_off(moved_boxes(move, old), new, final, move) for old, new in pairs)

    def gap(move: Move) -> float:
        ends = np.tile(final.size[::-1], 2)
        gaps = []
        for old, new in product(_readings(first), _readings(final)):
            expected = moved_boxes(move, old).clip(0, ends)
            gaps.append(matching.typical_gap(expected, new.clip(0, ends), _box_slack(final)))
        return min(gaps)

    wrong = share_off(move)
    run = None
    if wrong > 0.5:
        run = _culprit(image, start, lambda x: share_off(x) < 0.2)
    elif _is_turned(move):
        run = _missed_turn(image, reference, final)
    elif min(len(first.boxes), len(final.boxes)) > matching.CANDIDATES:
        run = _missed_by_a_crowd(image, reference, gap)
    if wrong <= 0.5 and not run:
        return
    right = replace(final, boxes=moved_boxes(move, first.boxes), box_classes=first.box_classes)
    how = "stay where they were" if is_same else "do not move alike"
    yield _astray(image, run, "boxes", how, right, wrong)


def _missed_turn(image: LabelledImage, reference: _Reference, final: Labels) -> ImageRun | None:
    """Return a rotation without which the boxes are exactly right, if there is one.

    A box grows as it turns, so one that stays behind may still lie inside the right one.
    """
    first, move, start = reference
    if start is None or first.boxes is None or final.boxes is None:
        return None
    if len(first.boxes) != len(final.boxes):
        return None
    centres = [x.reshape(-1, 2, 2).mean(1) for x in (moved_boxes(move, first.boxes), final.boxes)]
    if np.median(matching.distances(*centres)) <= _box_slack(final):
        return None
    for run, own in image.moves or ():
        if run.position > start and _is_turned(own):
            unturned = moved_boxes(image.move_from(start, [run]), first.boxes)
            if matching.distances(unturned, final.boxes).max() <= 1:
                return run
    return None


def _missed_by_a_crowd(
    image: LabelledImage, reference: _Reference, gap: Callable[[Move], float]
) -> ImageRun | None:
    """Return a step without which the labels fit far better, if there is one.

    In a crowd, a label that is out of place still lies near some other label's place.
    """
    _, move, start = reference
    own_gap = gap(move)
    if not own_gap:
        return None
    if start is not None:
        for run, _ in image.moves or ():
            if run.position > start and gap(image.move_from(start, [run])) < own_gap * _FAR_BETTER:
                return run
    if gap(STILL) < own_gap * _FAR_BETTER:
        return _culprit(image, start)
    return None


def _box_slack(labels: Labels) -> float:
    return 3 + 0.01 * max(labels.size)


def _is_turned(move: Move) -> bool:
    return bool(min(np.abs(move[0, :2])) > 0.02 * max(np.abs(move[0, :2])))


def _share_off(expected: np.ndarray, actual: np.ndarray, final: Labels, move: Move) -> float:
    """Return the share of returned boxes that are near no expected one, both cut to the image."""
    has_area = (actual[:, 2:] > actual[:, :2] + 2).all(1)
    if not has_area.any():
        return 0
    ends = np.tile(final.size[::-1], 2)
    some = matching.sample_of(actual[has_area]).clip(0, ends)
    nearest = matching.candidates(expected.clip(0, ends), some)
    return float(1 - _are_in_place(nearest, some[:, None], final, move).any(1).mean())


def _are_in_place(
    expected: np.ndarray, actual: np.ndarray, final: Labels, move: Move
) -> np.ndarray:
    """Return for each pair of boxes whether they are the same but for rounding or jitter."""
    top_left = np.maximum(expected[..., :2], actual[..., :2])
    bottom_right = np.minimum(expected[..., 2:], actual[..., 2:])
    shared = (bottom_right - top_left).clip(0).prod(-1)
    whole = _areas(actual)
    if not _is_turned(move):  # a turned box may be drawn tighter than around its corners
        whole = whole + _areas(expected) - shared
    overlaps = shared / np.maximum(whole, 1e-9)
    return (overlaps > 0.75) | (matching.distances(expected, actual) < _box_slack(final))


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def _keypoints(image: LabelledImage, reference: _Reference, final: Labels) -> Iterator[Mistake]:
    labels, move, start = reference
    points = final.points
    if points is None or labels.points is None or labels.points.size != points.size:
        return
    first = labels.points.reshape(points.shape)
    expected = moved_points(move, first)
    slack = 3 + 0.015 * max(final.size)
    # Code puts a point that is unlabelled, or cropped away, at the origin or on the edge.
    is_inside = (expected > 1) & (expected < np.subtract(final.size[::-1], 1))
    is_judged = (is_inside & (first > 0)).all(2)
    is_judged &= np.any(points.min(2) > 0, 1, keepdims=True)
    if not is_judged.any():
        return

    def agrees(other: Move) -> bool:
        return bool(np.nanmedian(np.abs(moved_points(other, first) - points)) < 2)

    def gap(other: Move) -> float:
        moved = moved_points(other, first[is_judged])
        return matching.typical_gap(moved, points[is_judged], slack)

    # A mirror swaps left and right, so any point of the same object may be the match.
    is_off = []
    for owner, number in matching.sample_of(np.argwhere(is_judged)):
        is_off.append(matching.distances(points[owner], expected[owner, number]).min() > slack)
    wrong = float(np.mean(is_off))
    is_astray = wrong > 0.5
    run = _culprit(image, start, agrees) if is_astray else None
    if not is_astray and is_judged.sum(1).max() > matching.CANDIDATES:
        run = _missed_by_a_crowd(image, reference, gap)
    if is_astray or run:
        right = replace(final, points=expected)
        yield _astray(image, run, "keypoints", "do not move alike", right, wrong)
        return
    own = matching.distances(expected, points)[is_judged]
    if np.linalg.det(move) < 0 and points.shape[1] > 1 and own.max() <= 2 + max(final.size) / 200:
        yield from _not_swapped(image, final, np.asarray(is_judged.any(0)))


def _not_swapped(image: LabelledImage, final: Labels, is_judged: np.ndarray) -> Iterator[Mistake]:
    skeleton, run = final.skeleton, _culprit(image)
    sided = [skeleton.names[n] for n in range(len(is_judged)) if skeleton.side(n) and is_judged[n]]
    what = f"{image.name_of(run) if run else 'A step'} mirrors the image, and the keypoints keep "
    what += "their order"
    if sided:
        what += f", so {sided[0]!r} is now on the other side of the body."
    elif any(map(skeleton.side, range(len(is_judged)))):
        return
    else:
        what += ". Possibly some of them are a left and a right."
    fix = "After a mirror, swap each left point with its right one: keypoints[:, flip_order]."
    severity = None if sided else "note"
    yield Mistake("keypoints-not-swapped", run.position if run else None, what, fix, None, severity)


def _unmoved(image: LabelledImage, final: Labels) -> Iterator[Mistake]:
    """For boxes that no step was seen to be given: whether they have missed a move."""
    start, runs = image.traced.trace.input.sample, [run for run, _ in image.moves or ()]
    if not (start and runs and np.any(final.boxes)) or BOX_FORMATS[final.box_format][1]:
        return
    whole, readings = image.move_from(), _readings(final)
    if have_moved_along(image, readings):
        return
    is_outside = all(overhang(x, final.size).max() > 0.1 for x in readings)
    typed = first_of(BoundingBoxes, split_item(image.traced.trace.item)[1])
    is_old = typed is not None and tuple(typed.canvas_size) == start.size != final.size
    have_stayed = is_old or (is_outside and np.abs(whole[:2, 2]).max() < 2)
    for missed, boxes in product([runs, *([run] for run in runs)], readings):
        first = moved_boxes(np.linalg.inv(image.move_from(0, missed)), boxes)
        is_annotated = are_annotated(first, image.numbers, start.size)
        is_sure = is_annotated or (have_stayed and missed is runs)
        if not (is_sure and fits(first, start.size)):
            continue
        expected = moved_boxes(whole, first)
        ends = np.tile(final.size[::-1], 2)
        are_near = _are_in_place(expected.clip(0, ends), boxes.clip(0, ends), final, whole)
        sticks_out = is_annotated and overhang(boxes, final.size).max() > ROUNDING
        if are_near.mean() < 0.5 or sticks_out:
            right = replace(final, boxes=expected)
            yield _astray(image, missed[0], "boxes", "stay where they were", right, 1 + is_outside)
            return
