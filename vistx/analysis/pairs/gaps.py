"""Measure how far two images of one scene have moved apart, and find the step that did it.

The images may differ in resolution, so places are compared as shares of the scene. Say that a
100×100 input is cropped to 50×50 at left = 10, and its 400×400 target to 200×200 at left = 10 too.
The crops begin at 10% and at 2.5% of the scene. The gap is 7.5 pixels of the input, which is a
share of 0.15 of what the crops show.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple, Self

import numpy as np

from vistx.records.source_map import Layer
from vistx.records.stage import Ancestry, Stage
from vistx.records.warp import pixel_centres, scaling, shift

# Two results are compared at this many places along each side.
_GRID = 12
MAX_GAP = 1.5
"""Images within this many pixels of the coarser one are aligned: a crop's corner is rounded."""


class Trajectory(NamedTuple):
    """A trajectory holds the geometric steps of one image, from the scene to the result.

    Attributes:
        stages: The image's stages, of which the first shows the whole scene.
        layers: The transformation of each later stage, so `layers[i]` belongs to `stages[i + 1]`.
    """

    stages: Ancestry
    layers: tuple[Layer, ...]

    @classmethod
    def of(cls, stages: Ancestry) -> Self | None:
        """Return the trajectory through these stages, or None if a step's source map is unknown."""
        layers = []
        for stage in stages[1:]:
            layer = stage.source_map.layer() if stage.source_map else None
            if layer is None:
                return None
            layers.append(layer)
        return cls(stages, tuple(layers))

    @property
    def moving_steps(self) -> list[int]:
        """The indices in `layers` of the steps that do more than resize."""
        moving = []
        for index, layer in enumerate(self.layers):
            if gap_between(layer, _resize_like(layer)).pixels > MAX_GAP / 2:
                moving.append(index)
        return moving

    def composed(self, count: int | None = None, without: int | None = None) -> Layer:
        """Return the transformation of several steps as one layer.

        Args:
            count: How many steps to take from the start, or None for all.
            without: The index of a step to replace by a plain resize to the same size.
        """
        scene = self.stages[0].sample
        assert scene
        composed = Layer.of_matrix(scene.size, scene.size, np.eye(3))
        for index, layer in enumerate(self.layers[:count]):
            if index == without:
                layer = _resize_like(layer)
            composed = composed.then(layer)
        return composed


class Gap(NamedTuple):
    """A gap is the largest distance between what two results show at the same place.

    Attributes:
        pixels: The distance in pixels of the coarsest among the two inputs and the two results.
        share: The distance as a share of the width or the height that the results show.
    """

    pixels: float
    share: float


class Culprit(NamedTuple):
    """A culprit is the step at which two images move apart.

    Attributes:
        stage: The stage of that step.
        is_of_first: Whether the step belongs to the first image.
        counterpart: The other image's step that moves it differently, or None if there is none.
    """

    stage: Stage
    is_of_first: bool
    counterpart: Stage | None = None


def gap_between(one: Layer, other: Layer) -> Gap:
    """Return the gap between two layers whose inputs show one scene, at any two resolutions."""
    places = pixel_centres((_GRID, _GRID)) / _GRID
    distances = np.abs(_in_scene(one, places) - _in_scene(other, places)).reshape(-1, 2)
    distances = distances[~np.isnan(distances).any(axis=1)]
    if not len(distances):
        return Gap(np.inf, 1.0)
    pixel = np.maximum(_pixel_in_scene(one), _pixel_in_scene(other))
    extent = np.maximum(_extent_in_scene(one), _extent_in_scene(other))
    return Gap(float((distances / pixel).max()), float((distances / extent).max()))


def find_culprit(first: Trajectory, second: Trajectory) -> Culprit | None:
    """Return the step that has moved two images apart, or None if no single step has.

    That is a step without which they would align, or else the first step in which they differ.
    """
    orders = [(second, first), (first, second)]
    if len(first.moving_steps) > len(second.moving_steps):  # the extra step is likely the first's
        orders.reverse()
    for trajectory, other in orders:
        for index in _suspects(trajectory, other):
            gap = gap_between(trajectory.composed(without=index), other.composed())
            if gap.pixels <= MAX_GAP:
                return Culprit(trajectory.stages[index + 1], is_of_first=trajectory is first)

    for first_index, second_index in zip_longest(first.moving_steps, second.moving_steps):
        if first_index is None:
            return Culprit(second.stages[second_index + 1], is_of_first=False)
        first_stage = first.stages[first_index + 1]
        if second_index is None:
            return Culprit(first_stage, is_of_first=True)
        gap = gap_between(first.composed(first_index + 1), second.composed(second_index + 1))
        if gap.pixels > MAX_GAP:
            second_stage = second.stages[second_index + 1]
            return Culprit(second_stage, is_of_first=False, counterpart=first_stage)
    return None


def _suspects(trajectory: Trajectory, other: Trajectory) -> list[int]:
    """Return an image's moving steps, the likeliest to be its own first.

    If it is flipped twice and the other image once, leaving out either flip would align them. A
    step that also moves the other image from the same line is the least likely. Of the rest, the
    latest is taken for the extra one.
    """
    shared_calls = set()
    for index in other.moving_steps:
        stage = other.stages[index + 1]
        shared_calls.add((stage.name, stage.where))

    def is_shared(index: int) -> bool:
        stage = trajectory.stages[index + 1]
        return (stage.name, stage.where) in shared_calls

    return sorted(trajectory.moving_steps, key=lambda index: (is_shared(index), -index))


def is_middle_of(inner: Layer, outer: Layer) -> bool:
    """Return whether `inner` is `outer` without an even border, as after valid convolutions."""
    border = np.subtract(outer.size, inner.size) / 2
    if border.min() <= 0:
        return False
    crop = shift(-border[1], -border[0])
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
    """Return the plain resize between the same two sizes."""
    return Layer.of_matrix(layer.input_size, layer.size, scaling(layer.input_size, layer.size))


def _in_scene(layer: Layer, places: np.ndarray) -> np.ndarray:
    """Return the places in the scene that these places of the result show, as (x, y) in 0..1."""
    return layer.locate(places * layer.size[::-1]) / layer.input_size[::-1]


def _pixel_in_scene(layer: Layer) -> np.ndarray:
    """Return the width and height of the coarser pixel, input or result, as scene shares."""
    spans = np.abs(np.linalg.pinv(layer.axes)).sum(axis=1)
    return np.maximum(spans, 1) / layer.input_size[::-1]


def _extent_in_scene(layer: Layer) -> np.ndarray:
    """Return the width and the height that the result covers, as shares of the scene."""
    return np.abs(np.linalg.pinv(layer.axes)) @ layer.size[::-1] / layer.input_size[::-1]
