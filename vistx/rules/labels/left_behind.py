"""Find the targets that stay where they were when an edit of the pipeline moves the image.

Before vistx offers an edit, it runs some items with and without it. If the edit adds a crop, and an
item's "landmarks" come out byte for byte the same, then they no longer match the image.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from vistx._compat import cached_property
from vistx.analysis.tracer import Tracer
from vistx.rules.labels.placement import ImagePlacement
from vistx.rules.labels.spatial import SpatialTarget, spatial_targets
from vistx.rules.traced import outputs_of
from vistx.transforms._sizes import Size

# In pixels of the result. Two ways to centre an image may round differently.
_SAME_PLACE = 1.5
# Places in an image, as shares of its sides. An elastic warp may leave the corners alone.
_GRID = np.stack(np.meshgrid(np.linspace(0, 1, 5), np.linspace(0, 1, 5)), -1)


@dataclass(frozen=True)
class _ResultGeometry:
    """The place of an image's pixels in the result of a pipeline.

    Attributes:
        size: The (height, width) of the result.
        points: Where `_GRID` lies in the result, for each input image. It is None if any step's
            move is unknown.
        zooms: The (height, width) factors of the steps that scale the image.
    """

    size: Size
    points: np.ndarray | None
    zooms: list[tuple[float, float]]

    def is_at(self, other: "_ResultGeometry") -> bool:
        """Return whether both put the image in the same place, as far as that is known."""
        if self.points is None or other.points is None:
            return self.size == other.size and self.zooms == other.zooms
        if self.points.shape != other.points.shape:
            return False
        return bool(np.abs(self.points - other.points).max() <= _SAME_PLACE)


class Arrangement:
    """A summary of where one item's image and targets come out. It keeps no pixels."""

    def __init__(self, tracer: Tracer, index: int) -> None:
        self._tracer = tracer
        self._index = index

    @cached_property
    def targets(self) -> dict[str, SpatialTarget | None]:
        """The item's targets by name, with None for those that are not spatial."""
        trace = self._tracer.trace(self._index, full_trace=False)
        first = trace.input.sample
        result = trace.stages[-1].sample
        if not (first and result):
            return {}
        return spatial_targets(trace.item, first.size, result.size)

    @cached_property
    def placement(self) -> _ResultGeometry | None:
        """The place of the image in the result, or None if the item gives no image."""
        trace = self._tracer.trace(self._index, needs_maps=True)
        traced = outputs_of(self._tracer, self._index, trace)[0]
        if not (trace.input.sample and traced.result):
            return None
        layers = [route.layer() for route in ImagePlacement(traced).routes]
        points = [layer.push_points(_GRID * layer.input_size[::-1]) for layer in layers]
        zooms = [run.stage.zoom for run in traced.image_runs]
        scalings = [zoom for zoom in zooms if zoom and zoom != (1, 1)]
        stacked_points = np.stack(points) if points else None
        return _ResultGeometry(traced.result.size, stacked_points, scalings)


def find_targets_left_behind(items: Iterable[tuple[Arrangement, Arrangement]]) -> list[str]:
    """Return the names of the spatial targets that change in no item, though its image moves.

    One item proves nothing: a point at the centre stays there, and two class ids look like a point.

    Args:
        items: Each item before the edit and after it.
    """
    # By a target's name, the items in which it looks spatial, less those in which it does not.
    votes: dict[str, int] = {}
    changed = set()
    unchanged = []
    for before, after in items:
        for name, target in before.targets.items():
            if not target:
                votes[name] = votes.get(name, 0) - 1
                continue
            votes[name] = votes.get(name, 0) + 1
            if after.targets.get(name) == target:
                unchanged.append((name, target, before, after))
            elif after.targets:
                changed.add(name)

    names = []
    for name, target, before, after in unchanged:
        is_suspect = votes[name] > 0 and name not in changed and name not in names
        if is_suspect and _had_to_change(target, before, after):
            names.append(name)
    return names


def _had_to_change(target: SpatialTarget, before: Arrangement, after: Arrangement) -> bool:
    """Return whether the edit moves or resizes the image so that the target must follow."""
    old = before.placement
    new = after.placement
    if not (old and new):
        return False
    return not old.is_at(new) or (old.size != new.size and not target.is_in_pixels)
