"""Find boxes or keypoints that are taken to be right, to compare the returned ones with.

The best reference is the labels that a step was given before the image moved. If no step was given
them, a run of the same item under another seed can serve. Say that this run flips the image and the
other does not. Then the other run's labels, once flipped, must equal this run's.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from vistx.data.outputs.labels import Labels
from vistx.records.source_map import Layer
from vistx.rules.labels.alignment import matching
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.routes import Route, RouteStep
from vistx.rules.traced import ImageRun

# Two runs move the image alike if the matrix between them is this close to the identity.
_SAME_MATRIX = 0.5
# Coordinates that move by no more pixels than this may be rounded back to where they were.
_ROUNDING = 1.5
# Two runs show the same part of the image if their corners are within this many pixels.
_SAME_FRAME = 2


@dataclass(frozen=True)
class ReferenceLabels:
    """Labels that are taken to be right, and the way from their image to the result.

    Attributes:
        labels: The labels, in the coordinates of the stage at which they were seen.
        route: The steps that lead on to the result.
        back_to_input: For labels from a run under another seed, the map that undoes that run.
        other_moves: The moves of that other run.
    """

    labels: Labels
    route: Route
    back_to_input: Layer | None = None
    other_moves: Sequence[RouteStep] = ()

    @property
    def moves(self) -> list[RouteStep]:
        """The moves that the labels must make to reach the result."""
        return self.route.moves

    @property
    def has_the_same_objects(self) -> bool:
        """False if the labels come from another run, which may have cropped away other objects."""
        if self.back_to_input is None:
            return True
        layer = self.layer()
        frame = layer.push_boxes(np.array([[0, 0, *layer.input_size[::-1]]]))
        return bool(np.allclose(frame, [[0, 0, *layer.size[::-1]]], atol=_SAME_FRAME))

    @property
    def differing_moves(self) -> list[RouteStep]:
        """The moves that the run under another seed has not made alike."""
        differing = []
        for move in self.moves:
            if not any(_are_alike(move, other) for other in self.other_moves):
                differing.append(move)
        return differing

    @property
    def tests_every_move(self) -> bool:
        """False if labels that miss a move in both runs would still agree with each other.

        That is so if the runs differ only by a shift, and share a crop, a pad or the like.
        """
        if self.back_to_input is None or not self.layer().is_shift:
            return True
        differing = self.differing_moves
        return all(move in differing or move.layer.is_resize for move in self.moves)

    def layer(self, without: Collection[ImageRun] = ()) -> Layer:
        """Return the map from the labels' image to the result, as if some steps had not run."""
        layer = self.route.layer(without)
        return self.back_to_input.then(layer) if self.back_to_input else layer


def _are_alike(one: RouteStep, other: RouteStep) -> bool:
    if one.run.name != other.run.name or one.layer.bends:
        return False
    return bool(np.allclose(one.layer.matrix, other.layer.matrix))


def find_step_missed_in_both_runs(
    reference: ReferenceLabels, points: np.ndarray, slack: float
) -> tuple[ImageRun, Layer] | None:
    """Find the step that some points have missed, given that two runs return just the same ones.

    Args:
        reference: The labels of a run under another seed.
        points: The (N, 2) points. None may lie on the image's edge, where code may clip them.
        slack: By how many pixels the points may be off.

    Returns:
        The step, and the map that would put the points right, or None if they are hardly off.
    """
    moves = reference.differing_moves
    if not (moves and len(points)) or _typical_shift(reference.layer(), points) <= _ROUNDING:
        return None
    unmoved = reference.route.layer([move.run for move in moves])
    correction = unmoved.inverse().then(reference.route.layer())
    if _typical_shift(correction, points) <= slack:
        return None
    return moves[0].run, correction


def _typical_shift(layer: Layer, points: np.ndarray) -> float:
    """Return the median distance in pixels by which a map moves some points."""
    return float(np.median(matching.distances(layer.push_points(points), points)))


def reference_before_any_move(
    image: LabelledImage, is_suitable: Callable[[Labels], bool]
) -> ReferenceLabels | None:
    """Return the first suitable labels that were seen before the image had moved.

    Labels that are first seen later prove nothing, since code may have moved them already.
    """
    route = image.placement.only_route
    if route is None:
        return None
    for snapshot in image.snapshots:
        if is_suitable(snapshot.labels) and not route.until(snapshot.position).moves:
            return ReferenceLabels(snapshot.labels, route.since(snapshot.position))
    return None


def reference_after_mixing(
    image: LabelledImage, is_suitable: Callable[[Labels], bool]
) -> ReferenceLabels | None:
    """Return the labels of all the images of a mix, as a later step was given them."""
    routes = image.placement.routes
    joins = [place for place, stage in enumerate(image.traced.trace.stages) if stage.joined]
    if len(routes) < 2 or not joins:
        return None
    for snapshot in image.snapshots[:-1]:
        is_usable = is_suitable(snapshot.labels) and not snapshot.is_format_assumed
        if is_usable and snapshot.position >= joins[-1]:
            return ReferenceLabels(snapshot.labels, routes[0].since(snapshot.position))
    return None


def reference_under_another_seed(image: LabelledImage) -> ReferenceLabels | None:
    """Return the labels of a run that moves the same image differently, and does not mirror it.

    No step is given the coordinates that code moves by hand, but two such runs must agree.
    """
    route = image.placement.only_route
    if route is None:
        return None
    if not any(layer.mirrors or run.stage.is_random for run, layer in route.moves):
        return None
    for other in image.under_other_seeds():
        other_route = other.placement.only_route
        reads_same_files = other.traced.trace.files == image.traced.trace.files
        if not (reads_same_files and other.final and other_route):
            continue
        other_layer = other_route.layer()
        if other_layer.mirrors or other_layer.bends:
            continue
        reference = ReferenceLabels(other.final, route, other_layer.inverse(), other_route.moves)
        between = reference.layer()
        if between.bends or not np.allclose(between.matrix, np.eye(3), atol=_SAME_MATRIX):
            return reference
    return None
