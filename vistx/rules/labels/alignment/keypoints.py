"""Compare the returned keypoints with where their image's moves should have put them."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from vistx._compat import cached_property
from vistx.data.outputs.labels import Labels
from vistx.records.item import Role
from vistx.rules.image.values.not_finite import has_no_finite_point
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
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.traced import ImageRun, TracedImage
from vistx.transforms._sizes import Size

# The keypoints are misaligned if more than this share of them is near no expected point.
_MAX_MISPLACED_SHARE = 0.5
# A point is exactly right within this many pixels.
_EXACT = 2
# To tell whether points keep their order, this many pixels of the longer side allow one pixel more.
_SIDE_PER_ORDER_SLACK = 200
# For rounding and for half-pixel conventions, a point may be off by this many pixels plus this
# share of the image's longer side.
_SLACK_PIXELS = 3
_SLACK_SHARE = 0.015
# A point is untouched within this many pixels. A library's rough move changes it by more.
_UNTOUCHED = 0.01
# This many of an object's points are enough to tell which object it is.
_POINTS_TO_TELL = 3


class MovedKeypoints:
    """The returned keypoints of an image. Rules get it as `image.shared(MovedKeypoints)`."""

    def __init__(self, traced: TracedImage) -> None:
        self._image = traced.shared(LabelledImage)

    @cached_property
    def outcome(self) -> AlignmentOutcome:
        """The outcome of checking the keypoints against the best reference that there is."""
        final = self._image.final
        if final is None or final.points is None:
            return IN_PLACE
        returned = [output for output in self._image.outputs if output.role is Role.KEYPOINTS]
        if returned and has_no_finite_point(returned[0]):
            return UNKNOWN
        if not (final.points > 0).any():
            return IN_PLACE  # there is nothing to place
        outcome = self.comparison.outcome() if self.comparison else UNKNOWN
        if not outcome.is_followed:
            outcome = _check_against_candidates(self._image, final)
        if outcome.is_followed:
            return outcome
        reference = reference_after_mixing(self._image, self._are_comparable)
        outcome = KeypointComparison(reference, final).outcome() if reference else UNKNOWN
        # Points that follow the later steps may still have been mixed wrongly.
        return outcome if outcome.misalignment else UNKNOWN

    @cached_property
    def comparison(self) -> "KeypointComparison | None":
        """The comparison with the same points at an earlier stage, or under another seed."""
        image = self._image
        if image.final is None or image.final.points is None:
            return None
        reference = reference_before_any_move(image, self._are_comparable)
        if reference is None:
            reference = reference_under_another_seed(image)
        if reference is None or not self._are_comparable(reference.labels):
            return None
        return KeypointComparison(reference, image.final)

    def _are_comparable(self, labels: Labels) -> bool:
        """Return whether labels have as many points as are returned, or further objects."""
        final = self._image.final
        if final is None or final.points is None or labels.points is None:
            return False
        if labels.points.size == final.points.size:
            return True
        has_more_objects = len(labels.points) > len(final.points) > 0
        return has_more_objects and labels.points.shape[1] == final.points.shape[1]


class KeypointComparison:
    """A comparison of the returned keypoints with those of a reference.

    Attributes:
        reference: The points that are taken to be right.
        actual: The returned points, as (N, K, 2) for N objects. It may be a sample of the objects.
        expected: Where the reference's points should be, in the same shape.
        is_judged: An (N, K) array, True for the points that are labelled and should be in view.
    """

    def __init__(self, reference: ReferenceLabels, final: Labels) -> None:
        assert final.points is not None
        assert reference.labels.points is not None
        self.reference = reference
        self._final = final
        self.actual = final.points
        self._first = reference.labels.points
        if self._first.size == self.actual.size:
            self._first = self._first.reshape(self.actual.shape)
        else:  # some objects were dropped
            self.actual = matching.sample_rows(self.actual)
            moved = reference.layer().push_points(self._first)
            self._first = self._first[_nearest_objects(moved, self.actual, final.size)]
        self.expected = reference.layer().push_points(self._first)
        self.is_judged = _are_shown(self.expected, final.size) & (self._first > 0).all(2)
        self.is_judged &= (self.actual.min(2) > 0).any(1, keepdims=True)

    def outcome(self) -> AlignmentOutcome:
        """Return whether the points are in place, and otherwise which step they missed."""
        # A run under another seed may have kept other objects, which then have their boxes too.
        is_sure = self.reference.has_the_same_objects or self._final.boxes is None
        if not self.is_judged.any():
            return IN_PLACE if self.reference.has_the_same_objects else UNKNOWN
        moves = self.reference.moves
        share = self._misplaced_share()
        run = None
        if share > _MAX_MISPLACED_SHARE:
            run = find_missed_step(moves, self._are_exact_without)
            if run is None and not is_sure:
                return UNKNOWN
            run = run or pick_step_to_blame(moves)
        elif self.reference.layer().bends:
            run = self._missed_bend()
        elif self.is_judged.sum(1).max() > matching.CANDIDATES:
            run = matching.find_step_missed_in_crowd(moves, self._gap)
        if run is None and share <= _MAX_MISPLACED_SHARE:
            return self._outcome_if_near()
        expected = replace(self._final, points=self.expected)
        misalignment = Misalignment(Role.KEYPOINTS, run, "do not move alike", expected, share)
        return AlignmentOutcome.misaligned(misalignment)

    def _outcome_if_near(self) -> AlignmentOutcome:
        """Return the outcome for points that lie near their expected places.

        That is not always enough. If two runs move the image a little differently and return
        exactly the same points, those points have not moved at all.
        """
        if self.reference.back_to_input is None:
            return IN_PLACE
        if not np.array_equal(self._first, self.actual, equal_nan=True):
            return IN_PLACE if self.reference.tests_every_move else UNKNOWN
        size = self._final.size
        shown = self.actual[_are_shown(self.actual, size)]
        missed = find_step_missed_in_both_runs(self.reference, shown, _slack(size))
        if missed is None:
            return UNKNOWN
        run, correction = missed
        expected = replace(self._final, points=correction.push_points(self.actual))
        how = "stay where they were"
        misalignment = Misalignment(Role.KEYPOINTS, run, how, expected, weight=_MAX_MISPLACED_SHARE)
        return AlignmentOutcome.misaligned(misalignment)

    def keeps_order(self) -> bool:
        """Return whether each point is where the point of the same number should be."""
        gaps = matching.distances(self.expected, self.actual)[self.is_judged]
        slack = _EXACT + max(self._final.size) / _SIDE_PER_ORDER_SLACK
        return bool(len(gaps) and gaps.max() <= slack)

    def _misplaced_share(self) -> float:
        """Return the share of the expected points that have no returned point nearby.

        A mirror swaps left and right, so any point of the same object may be the match.
        """
        # Libraries move a point through an elastic warp only roughly.
        slack = _slack(self._final.size) + self.reference.layer().largest_bend
        is_misplaced = []
        for owner, number in matching.sample_rows(np.argwhere(self.is_judged)):
            gaps = matching.distances(self.actual[owner], self.expected[owner, number])
            is_misplaced.append(gaps.min() > slack)
        return float(np.mean(is_misplaced))

    def _missed_bend(self) -> ImageRun | None:
        """Return an elastic warp without which the points are exactly right, if there is one."""
        gaps = matching.distances(self.expected, self.actual)[self.is_judged]
        if np.median(gaps) <= NOTICEABLE_BEND:
            return None
        bends = [move for move in self.reference.moves if move.layer.bends]
        return find_missed_step(bends, lambda run: self._are_exact_without(run, _UNTOUCHED))

    def _are_exact_without(self, run: ImageRun, slack: float = _EXACT) -> bool:
        """Return whether the points would be exactly right if a step had not run."""
        moved = self.reference.layer([run]).push_points(self._first)
        return bool(np.nanmedian(np.abs(moved - self.actual)) < slack)

    def _gap(self, without: Collection[ImageRun]) -> float:
        """Return the typical distance to an expected point, as if some steps had not run."""
        moved = self.reference.layer(without).push_points(self._first[self.is_judged])
        return matching.typical_gap(moved, self.actual[self.is_judged], _slack(self._final.size))


def _nearest_objects(expected: np.ndarray, actual: np.ndarray, size: Size) -> list[int]:
    """Return for each returned object the expected one that has its points, in any order."""
    nearest = []
    for points in actual:
        shown = points[_are_shown(points, size)][:_POINTS_TO_TELL]
        gaps = matching.distances(expected[:, None], shown[:, None]).min(2)
        nearest.append(int(gaps.sum(1).argmin()))
    return nearest


def _check_against_candidates(image: LabelledImage, final: Labels) -> AlignmentOutcome:
    """Look for each point among those that a step was given, or else among the annotated ones."""
    assert final.points is not None
    reference = reference_before_any_move(image, lambda labels: labels.points is not None)
    if reference and reference.labels.points is not None:  # some have been dropped since
        points = reference.labels.points.reshape(-1, 2)
        points = points[np.isfinite(points).all(1)]
        tiles = [annotation.CandidateTile(reference.route, points)] if len(points) else []
    else:
        tiles = annotation.annotated_points(image)
    actual = final.points[_are_shown(final.points, final.size)]
    if not (tiles and len(actual)):
        return UNKNOWN
    comparison = annotation.CandidateComparison(tiles, actual, final.size)
    mistake = comparison.find_wrong_move()
    if mistake is None:
        is_near = reference is not None and _are_near_after_a_bend(tiles[0], actual)
        return IN_PLACE if comparison.is_confirmed or is_near else UNKNOWN
    if np.median(matching.distances(mistake.expected, mistake.actual)) <= _slack(final.size):
        return IN_PLACE
    moves = image.placement.moves
    expected = replace(final, points=mistake.expected[:, None])
    misalignment = annotation.misalignment_of(mistake, moves, Role.KEYPOINTS, expected, weight=1)
    return AlignmentOutcome.misaligned(misalignment)


def _are_near_after_a_bend(given: annotation.CandidateTile, actual: np.ndarray) -> bool:
    """Return whether each point is where a library's rough move through an elastic warp puts it."""
    layer = given.route.layer()
    if not layer.bends:
        return False
    expected = layer.push_points(given.candidates)
    gaps = matching.distances(matching.sample_rows(actual)[:, None], expected).min(1)
    return bool(gaps.max() <= _slack(layer.size) + layer.largest_bend)


def _are_shown(points: np.ndarray, size: Size) -> np.ndarray:
    """Return for each of (..., 2) points whether it lies inside the image, clear of the edge.

    Code puts a point that is unlabelled, or cropped away, at the origin or on the edge.
    """
    is_inside = (points > 1) & (points < np.subtract(size[::-1], 1))
    return is_inside[..., 0] & is_inside[..., 1]


def _slack(size: Size) -> float:
    """Return by how many pixels a point may be off, for rounding and for half-pixel conventions."""
    return _SLACK_PIXELS + _SLACK_SHARE * max(size)
