"""Measure how far two images of one scene have moved apart, and find the step that did it."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple, Self

import numpy as np

from vistx.records.source_map import Layer
from vistx.records.stage import Ancestry, Stage
from vistx.records.warp import pixel_centres, scaling

_GRID = 12  # the two are compared at so many places along each side
MAX_GAP = 1.5
"""In pixels of the coarsest picture. A crop's corner is rounded to those."""


class Course(NamedTuple):
    """The way of one image from the scene to its result.

    Attributes:
        stages: The first is the one that shows the whole scene.
        layers: The move of each later stage.
    """

    stages: Ancestry
    layers: tuple[Layer, ...]

    @classmethod
    def of(cls, stages: Ancestry) -> Self | None:
        """Return None if it is not known where some step has put the pixels."""
        layers = []
        for stage in stages[1:]:
            layer = stage.source_map.layer() if stage.source_map else None
            if layer is None:
                return None
            layers.append(layer)
        return cls(stages, tuple(layers))

    @property
    def moving_steps(self) -> list[int]:
        """The places in `layers` of the steps that do more than resize."""
        moving = []
        for place, layer in enumerate(self.layers):
            if gap_between(layer, _resize_like(layer)).pixels > MAX_GAP / 2:
                moving.append(place)
        return moving

    def whole(self, count: int | None = None, without: int | None = None) -> Layer:
        """Return the move of the first `count` steps, of which one may be taken for a resize."""
        scene = self.stages[0].sample
        assert scene
        whole = Layer.of_matrix(scene.size, scene.size, np.eye(3))
        for place, layer in enumerate(self.layers[:count]):
            whole = whole.then(_resize_like(layer) if place == without else layer)
        return whole


class Gap(NamedTuple):
    """The largest distance between what two results show at the same place.

    Attributes:
        pixels: In those of the coarsest among the two inputs and the two results.
        share: Of the width or the height that the results show.
    """

    pixels: float
    share: float


class Culprit(NamedTuple):
    """The step at which two images part.

    Attributes:
        stage: The step.
        is_of_first: Whether it is the first image's.
        counterpart: The other image's step that moves it otherwise, or None if there is none.
    """

    stage: Stage
    is_of_first: bool
    counterpart: Stage | None = None


def gap_between(one: Layer, other: Layer) -> Gap:
    """Compare two moves whose inputs show the same scene, each at a resolution of its own."""
    places = pixel_centres((_GRID, _GRID)) / _GRID
    shown = [_in_scene(layer, places) for layer in (one, other)]
    distances = np.abs(shown[0] - shown[1]).reshape(-1, 2)
    distances = distances[~np.isnan(distances).any(axis=1)]
    if not len(distances):
        return Gap(np.inf, 1.0)
    pixel = np.maximum(_pixel_in_scene(one), _pixel_in_scene(other))
    extent = np.maximum(_extent_in_scene(one), _extent_in_scene(other))
    return Gap(float((distances / pixel).max()), float((distances / extent).max()))


def culprit_of(first: Course, second: Course) -> Culprit | None:
    """Return a step that one image takes alone, or else the first that the two take otherwise."""
    for course, other in ((second, first), (first, second)):
        for place in course.moving_steps:
            if gap_between(course.whole(without=place), other.whole()).pixels <= MAX_GAP:
                return Culprit(course.stages[place + 1], is_of_first=course is first)

    for one, other_one in zip_longest(first.moving_steps, second.moving_steps):
        if one is None:
            return Culprit(second.stages[other_one + 1], is_of_first=False)
        if other_one is None:
            return Culprit(first.stages[one + 1], is_of_first=True)
        if gap_between(first.whole(one + 1), second.whole(other_one + 1)).pixels > MAX_GAP:
            return Culprit(second.stages[other_one + 1], False, first.stages[one + 1])
    return None


def is_middle_of(inner: Layer, outer: Layer) -> bool:
    """Return whether the one result is the other without a rim, as valid convolutions leave it."""
    rim = np.subtract(outer.size, inner.size) / 2
    if rim.min() <= 0:
        return False
    crop = np.array([[1, 0, -rim[1]], [0, 1, -rim[0]], [0, 0, 1]])
    cropped = outer.then(Layer.of_matrix(outer.size, inner.size, crop))
    return gap_between(inner, cropped).pixels <= MAX_GAP


def are_only_padded(layers: Sequence[Layer]) -> bool:
    """Return whether each result shows the whole scene, and the right way round."""
    for layer in layers:
        height, width = layer.input_size
        start, end = layer.push_points(np.array([[0, 0], [width, height]]))
        is_whole = (start > -MAX_GAP).all() and (end < np.add(layer.size[::-1], MAX_GAP)).all()
        if not (layer.zoom and is_whole and (start < end).all()):
            return False
    return True


def _resize_like(layer: Layer) -> Layer:
    return Layer.of_matrix(layer.input_size, layer.size, scaling(layer.input_size, layer.size))


def _in_scene(layer: Layer, places: np.ndarray) -> np.ndarray:
    """Return what the result shows at these places. Both are (x, y) from 0 to 1."""
    return layer.locate(places * layer.size[::-1]) / layer.input_size[::-1]


def _pixel_in_scene(layer: Layer) -> np.ndarray:
    """Return the width and the height of a pixel of the input or the result, whichever is more."""
    spans = np.abs(np.linalg.pinv(layer.axes)).sum(axis=1)
    return np.maximum(spans, 1) / layer.input_size[::-1]


def _extent_in_scene(layer: Layer) -> np.ndarray:
    return np.abs(np.linalg.pinv(layer.axes)) @ layer.size[::-1] / layer.input_size[::-1]
