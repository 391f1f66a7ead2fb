"""Find the targets that stay where they were when an edit moves the image."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from vistx._compat import cached_property
from vistx.checks.labelled import LabelledImage
from vistx.checks.spatial import SpatialTarget, spatial_targets
from vistx.checks.traced import TracedImage
from vistx.tracing.moves import moved_points
from vistx.tracing.tracer import Tracer
from vistx.transforms._sizes import Size

# In pixels of the result. Two ways to centre an image may round differently.
_SAME_PLACE = 1.5


@dataclass(frozen=True)
class _Placement:
    """Where a pipeline has put an image."""

    size: Size
    corners: np.ndarray | None  # of the input, in the result; None unless every move is affine
    zooms: list[tuple[float, float]]

    def is_at(self, other: "_Placement") -> bool:
        if self.corners is None or other.corners is None:
            return self.size == other.size and self.zooms == other.zooms
        return bool(np.abs(self.corners - other.corners).max() <= _SAME_PLACE)


class Arrangement:
    """Where one item's image and targets come out. It keeps no pixels."""

    def __init__(self, tracer: Tracer, index: int) -> None:
        self._tracer = tracer
        self._index = index

    @cached_property
    def targets(self) -> dict[str, SpatialTarget | None]:
        trace = self._tracer.trace(self._index, probe=False)
        first = trace.input.sample
        result = trace.stages[-1].sample
        if not (first and result):
            return {}
        return spatial_targets(self._tracer.returned(self._index, trace), first.size, result.size)

    @cached_property
    def placement(self) -> _Placement | None:
        traced = TracedImage(self._tracer.item(self._index), self._tracer.trace(self._index))
        first = traced.trace.input.sample
        if not (first and traced.result):
            return None
        image = LabelledImage(traced, is_followed=True)
        corners = None
        if image.moves is not None:
            height, width = first.size
            points = np.array([[0, 0], [width, 0], [0, height], [width, height]])
            corners = moved_points(image.move_from(), points)
        zooms = [run.stage.zoom for run in traced.image_runs]
        return _Placement(traced.result.size, corners, [x for x in zooms if x and x != (1, 1)])


def left_behind(items: Iterable[tuple[Arrangement, Arrangement]]) -> list[str]:
    """Return the names of the spatial targets that change in no item, though its image moves.

    One item proves nothing: a point at the centre stays there, and two class ids look like a point.

    Args:
        items: Each item before the edit and after it.
    """
    votes = Counter[str]()  # the items in which a target looks spatial, less those in which not
    changed = set()
    unchanged = []
    for before, after in items:
        for name, target in before.targets.items():
            votes[name] += 1 if target else -1
            if target and after.targets.get(name) == target:
                unchanged.append((name, target, before, after))
            elif target and after.targets:
                changed.add(name)

    names = []
    for name, target, before, after in unchanged:
        is_suspect = votes[name] > 0 and name not in changed and name not in names
        if is_suspect and _had_to_change(target, before, after):
            names.append(name)
    return names


def _had_to_change(target: SpatialTarget, before: Arrangement, after: Arrangement) -> bool:
    old = before.placement
    new = after.placement
    if not (old and new):
        return False
    return not old.is_at(new) or (old.size != new.size and not target.is_in_pixels)
