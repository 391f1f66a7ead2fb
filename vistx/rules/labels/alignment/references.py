"""Find boxes or keypoints that are taken to be right, to hold the returned ones against."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from vistx.data.outputs.labels import Labels
from vistx.records.source_map import Layer
from vistx.rules.labels.alignment import matching
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.routes import Move, Route
from vistx.rules.traced import ImageRun

_SAME_MOVE = 0.5
_ROUNDING = 1.5  # in pixels; coordinates that move less may be rounded back to where they were
_SAME_FRAME = 2  # in pixels, by which two runs' corners may differ if they show the same


@dataclass(frozen=True)
class Reference:
    """Labels that are taken to be right, and the way from their image to the result.

    Attributes:
        labels: As they were seen.
        route: The steps that followed.
        back_to_input: If they are of a run under another seed, the move that undoes that run.
        other_moves: The moves of that run.
    """

    labels: Labels
    route: Route
    back_to_input: Layer | None = None
    other_moves: Sequence[Move] = ()

    @property
    def moves(self) -> list[Move]:
        return self.route.moves

    @property
    def has_the_same_objects(self) -> bool:
        """False if it is of a run that may have cropped away other objects than this one."""
        if self.back_to_input is None:
            return True
        layer = self.layer()
        frame = layer.push_boxes(np.array([[0, 0, *layer.input_size[::-1]]]))
        return bool(np.allclose(frame, [[0, 0, *layer.size[::-1]]], atol=_SAME_FRAME))

    @property
    def differing_moves(self) -> list[Move]:
        """The moves that the run under another seed has not made alike."""
        return [x for x in self.moves if not any(_are_alike(x, y) for y in self.other_moves)]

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
        """Return the move from their image to the result, as if some steps had not run."""
        layer = self.route.layer(without)
        return self.back_to_input.then(layer) if self.back_to_input else layer


def _are_alike(one: Move, other: Move) -> bool:
    if one.run.name != other.run.name or one.layer.bends:
        return False
    return bool(np.allclose(one.layer.matrix, other.layer.matrix))


def missed_in_both_runs(
    reference: Reference, points: np.ndarray, slack: float
) -> tuple[ImageRun, Layer] | None:
    """Find the step that some points have missed, given that two runs return just the same ones.

    Args:
        reference: Of a run under another seed.
        points: (N, 2), none of them on the image's edge, where code may have clipped it.
        slack: By how many pixels they may be off.

    Returns:
        The step, and the move that would put the points right. None if they are hardly off.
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
    return float(np.median(matching.distances(layer.push_points(points), points)))


def seen_before_any_move(image: LabelledImage, suits: Callable[[Labels], bool]) -> Reference | None:
    """Return the first labels that suit, unless they may have been made ready for a later move."""
    route = image.placement.only_route
    for sighting in image.sightings if route else ():
        if route and suits(sighting.labels) and not route.until(sighting.position).moves:
            return Reference(sighting.labels, route.since(sighting.position))
    return None


def seen_after_mixing(image: LabelledImage, suits: Callable[[Labels], bool]) -> Reference | None:
    """Return the labels of all the images of a mix, as a later step was given them."""
    routes = image.placement.routes
    joins = [place for place, stage in enumerate(image.traced.trace.stages) if stage.joined]
    if len(routes) < 2 or not joins:
        return None
    for sighting in image.sightings[:-1]:
        is_usable = suits(sighting.labels) and not sighting.is_format_assumed
        if is_usable and sighting.position >= joins[-1]:
            return Reference(sighting.labels, routes[0].since(sighting.position))
    return None


def under_another_seed(image: LabelledImage) -> Reference | None:
    """Return the labels of a run that moves the same image otherwise, and does not mirror it.

    No step is given the coordinates that code moves by hand, but two such runs must agree.
    """
    route = image.placement.only_route
    if route is None:
        return None
    if not any(layer.mirrors or run.stage.is_random for run, layer in route.moves):
        return None
    for other in image.under_other_seeds():
        other_route = other.placement.only_route
        if (
            not (other.final and other_route)
            or other.traced.trace.files != image.traced.trace.files
        ):
            continue
        other_layer = other_route.layer()
        if other_layer.mirrors or other_layer.bends:
            continue
        reference = Reference(other.final, route, other_layer.inverse(), other_route.moves)
        between = reference.layer()
        if between.bends or not np.allclose(between.matrix, np.eye(3), atol=_SAME_MOVE):
            return reference
    return None
