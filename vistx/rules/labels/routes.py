"""The way of each input image to a result, read from the source maps of its stages.

A plain image has one route. A mosaic has one for each tile, and a blend one for each image in it.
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


class Move(NamedTuple):
    """What one step has done to one image.

    Attributes:
        run: The step. For a tile, its position is that of the stage at which the tile joins.
        layer: From the step's input to its result.
    """

    run: ImageRun
    layer: Layer


@dataclass(frozen=True, eq=False)
class Route:
    """The steps that bring one image into a result.

    Attributes:
        start: The image.
        steps: Those that move its pixels, or hide some of them.
    """

    start: Sample
    steps: tuple[Move, ...] = ()

    @property
    def moves(self) -> list[Move]:
        """The steps that move its pixels."""
        return [step for step in self.steps if not step.layer.is_identity]

    def layer(self, without: Collection[ImageRun] = ()) -> Layer:
        """Return the whole move, or what it would be if some steps had left all pixels in place."""
        whole = _unmoved(self.start.size, self.start.size)
        for run, layer in self.steps:
            if run in without:
                layer = _unmoved(layer.input_size, layer.size)
            whole = whole.then(layer)
        return whole

    def until(self, position: int) -> "Route":
        """Return the part of it that leads to a stage."""
        return Route(self.start, tuple(x for x in self.steps if x.run.position <= position))

    def since(self, position: int) -> "Route":
        """Return the part of it that follows a stage."""
        later = tuple(step for step in self.steps if step.run.position > position)
        if later:
            return Route(later[0].run.before, later)
        return Route(self.steps[-1].run.after if self.steps else self.start)


def routes_along(stages: Sequence[Stage], *, is_fully_traced: bool) -> list[Route] | None:
    """Return the routes to the last of these stages, or None if any step's move is unknown.

    Args:
        stages: From an image's input on.
        is_fully_traced: If not, few stages have maps, and the usual moves are tried for the rest.
    """
    return _routes(stages, None, is_fully_traced)


def _routes(
    stages: Sequence[Stage], joins_at: int | None, is_fully_traced: bool
) -> list[Route] | None:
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
                routes += [_extended(each, Move(run, layer)) for each in inputs[layer.source]]
    return _distinct(routes)


def _finest_steps(before: Stage, stage: Stage) -> Iterator[tuple[Stage, Stage]]:
    """Yield the steps inside a stage, unless it is only understood as a whole."""
    are_parts_known = all(each.source_map for each in stage.inner)
    if not stage.inner or (stage.source_map and not are_parts_known):
        yield before, stage
        return
    for pair in pairwise([before, *stage.inner]):
        yield from _finest_steps(*pair)


def _extended(route: Route, step: Move) -> Route:
    if step.run.name == "exif_transpose" and not route.steps:
        return Route(step.run.after)  # that is part of reading, and labels are drawn on its result
    hides_nothing = all(warp.shown is None for warp in step.layer.warps)
    if hides_nothing and step.layer.is_identity:
        return route
    return replace(route, steps=(*route.steps, step))


def _distinct(routes: Sequence[Route]) -> list[Route]:
    """Count an image once that is blended with a version of itself, as for sharpening."""
    distinct: list[Route] = []
    for route in routes:
        if not any(_coincide(route, other) for other in distinct):
            distinct.append(route)
    return distinct


def _coincide(one: Route, other: Route) -> bool:
    return one.start is other.start and np.allclose(one.layer().matrix, other.layer().matrix)


def _unmoved(input_size: Size, size: Size) -> Layer:
    return Layer.of_matrix(input_size, size, np.eye(3))
