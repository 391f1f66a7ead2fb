"""One traced image as the checks see it, and the measures that they share."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch

from vistx._compat import cached_property
from vistx.pipelines.step import NotRun
from vistx.tracing import known
from vistx.tracing.items import Item
from vistx.tracing.stage import Stage, parts, planes
from vistx.tracing.trace import Trace


class Move(NamedTuple):
    """A step that ran, perhaps inside a container."""

    position: int
    before: Stage
    after: Stage

    @property
    def kind(self) -> Any:
        return type(self.after.step)

    @property
    def name(self) -> str:
        return self.after.name


@dataclass(frozen=True)
class Case:
    item: Item
    trace: Trace
    is_bare_file: bool = False
    """Whether vistx read it for want of the user's own loader."""

    @cached_property
    def moves(self) -> list[Move]:
        """Up to the first step that is only text, since the values after it are not the user's."""
        moves: list[Move] = []
        for position, pair in enumerate(pairwise(self.trace.stages), 1):
            for before, after in _leaves(*pair):
                if type(after.step) is NotRun:
                    return moves
                moves.append(Move(position, before, after))
        return moves

    @cached_property
    def image_moves(self) -> list[Move]:
        """Those from an image to an image."""
        return [move for move in self.moves if move.before.axes and move.after.axes]

    @cached_property
    def result(self) -> Stage | None:
        """If every step ran, and gave an image."""
        leaves = (after for pair in pairwise(self.trace.stages) for _, after in _leaves(*pair))
        is_whole = not any(type(stage.step) is NotRun for stage in leaves)
        return self.trace.stages[-1] if is_whole and self.trace.stages[-1].axes else None


def _leaves(before: Stage, after: Stage) -> Iterator[tuple[Stage, Stage]]:
    if type(after.step) not in known.CONTAINERS:
        yield before, after
    for pair in pairwise([before, *after.inner]):
        yield from _leaves(*pair)


def values_of(stage: Stage) -> np.ndarray:
    """(C, H, W)."""
    return planes(parts(stage.output)[-1], stage.axes)


def still_mask(stage: Stage) -> np.ndarray | None:
    """(H, W), to go with `values_of`."""
    mask = parts(stage.mask)[-1]
    return None if mask is None else planes(mask, stage.axes.replace("C", ""))[0]


def is_float(stage: Stage) -> bool:
    image = parts(stage.output)[-1]
    if isinstance(image, torch.Tensor):
        return image.is_floating_point()
    return image.mode == "F" if isinstance(image, PIL.Image.Image) else image.dtype.kind == "f"


def black_level(stage: Stage) -> float:
    """Where the normalisations so far have put black, over where they have put a unit."""
    offset, gain = 0.0, 1.0
    for mean, std in stage.normalizations:
        spread = sum(std) / len(std)
        offset, gain = (offset - sum(mean) / len(mean)) / spread, gain / spread
    return offset / gain
