"""Find the route by which each input image reaches a result, from the stages' source maps.

A plain image has one route. A mosaic has one for each tile, and a blend one for each image in it.

A route keeps its steps apart, so it can be composed as if some of them had not run. That is how the
rules find the step that labels have missed. Take an image that is 100 pixels wide, and is flipped
and then resized to half its size:

    route.layer()                  takes the point (10, 20) to (45, 10)
    route.layer(without=[flip])    takes it to (5, 10)

If the item returns that point at (5, 10), it went through the resize and missed the flip.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vistx.analysis.pixels.likeness import likeliest_map
from vistx.records.sample import Sample
from vistx.records.source_map import Layer
from vistx.records.stage import Stage
from vistx.rules.traced import ImageRun
from vistx.transforms._sizes import Size


class RouteStep(NamedTuple):
    """A step on a route, with the map of where it put the image's pixels.

    Attributes:
        run: The step's call. For a tile, its position is that of the stage at which the tile joins.
        layer: The map from the step's input to its output.
    """

    run: ImageRun
    layer: Layer


@dataclass(frozen=True, eq=False)
class Route:
    """The steps that bring one image into a result.

    Attributes:
        start: The image before the first step.
        steps: The steps that move its pixels, or hide some of them.
    """

    start: Sample
    steps: tuple[RouteStep, ...] = ()

    @property
    def moves(self) -> list[RouteStep]:
        """The steps that move its pixels."""
        return [step for step in self.steps if not step.layer.is_identity]

    def layer(self, without: Collection[ImageRun] = ()) -> Layer:
        """Return the map from the start to the result.

        Args:
            without: Steps to treat as if they had left every pixel in its place.
        """
        whole = _unmoved(self.start.size, self.start.size)
        for run, layer in self.steps:
            if run in without:
                layer = _unmoved(layer.input_size, layer.size)
            whole = whole.then(layer)
        return whole

    def until(self, position: int) -> "Route":
        """Return the part of the route that leads to the stage at a position."""
        earlier = tuple(step for step in self.steps if step.run.position <= position)
        return Route(self.start, earlier)

    def since(self, position: int) -> "Route":
        """Return the part of the route that follows the stage at a position."""
        later = tuple(step for step in self.steps if step.run.position > position)
        if later:
            return Route(later[0].run.before, later)
        return Route(self.steps[-1].run.after if self.steps else self.start)


def routes_along(stages: Sequence[Stage], *, is_fully_traced: bool) -> list[Route] | None:
    """Return the routes to the last of these stages, or None if any step's move is unknown.

    Args:
        stages: The stages of an image, from its input on.
        is_fully_traced: Whether the trace is a full one. If it is not, few stages have maps, and
            the usual moves are tried for the rest.
    """
    return _routes(stages, joins_at=None, is_fully_traced=is_fully_traced)


def _routes(
    stages: Sequence[Stage], joins_at: int | None, is_fully_traced: bool
) -> list[Route] | None:
    """Return the routes to the last of these stages, or None if any step's move is unknown.

    For the stages of a tile, `joins_at` is the position at which it joins the main image. All of
    the tile's steps get that position.
    """
    if stages[0].sample is None:
        return None
    routes = [Route(stages[0].sample)]
    for place, pair in enumerate(pairwise(stages), 1):
        position = joins_at or place
        for before, stage in _finest_steps(*pair):
            if not (before.sample and stage.sample):
                return None
            source_map = stage.source_map
            if source_map is None and not (is_fully_traced or stage.joined):
                source_map = likeliest_map(before.sample, stage.sample)
            if source_map is None:
                return None

            inputs = [routes]
            for other in stage.joined:
                joining = _routes(other, position, is_fully_traced)
                if joining is None:
                    return None
                inputs.append(joining)
            run = ImageRun(position, stage.name, stage, before.sample, stage.sample)
            routes = []
            for layer in source_map.layers:
                for route in inputs[layer.source]:
                    routes.append(_with_step(route, RouteStep(run, layer)))
    return _distinct(routes)


def _finest_steps(before: Stage, stage: Stage) -> Iterator[tuple[Stage, Stage]]:
    """Yield the stages before and after each innermost step of a stage.

    A stage that has a map, while some of its inner steps have none, counts as one step.
    """
    are_parts_known = all(inner.source_map for inner in stage.inner)
    if not stage.inner or (stage.source_map and not are_parts_known):
        yield before, stage
        return
    for pair in pairwise([before, *stage.inner]):
        yield from _finest_steps(*pair)


def _with_step(route: Route, step: RouteStep) -> Route:
    """Return the route with one more step, unless that step neither moves nor hides a pixel."""
    if step.run.name == "exif_transpose" and not route.steps:
        # Turning a photo upright is part of reading it, and labels are drawn on the upright photo.
        return Route(step.run.after)
    hides_nothing = all(warp.shown is None for warp in step.layer.warps)
    if hides_nothing and step.layer.is_identity:
        return route
    return replace(route, steps=(*route.steps, step))


def _distinct(routes: Sequence[Route]) -> list[Route]:
    """Drop repeated routes, as when sharpening blends an image with a version of itself."""
    distinct: list[Route] = []
    for route in routes:
        if not any(_coincide(route, other) for other in distinct):
            distinct.append(route)
    return distinct


def _coincide(one: Route, other: Route) -> bool:
    return one.start is other.start and np.allclose(one.layer().matrix, other.layer().matrix)


def _unmoved(input_size: Size, size: Size) -> Layer:
    return Layer.of_matrix(input_size, size, np.eye(3))
