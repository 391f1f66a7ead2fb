"""The way of a label mask through its steps."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Self

from vistx._compat import cached_property
from vistx.analysis.roles.label_masks import is_label_mask
from vistx.records.item import Output
from vistx.records.stage import Ancestry
from vistx.rules.labels.masks.jpeg_noise import JpegNoise, jpeg_noise
from vistx.rules.labels.masks.state import MaskState
from vistx.rules.labels.masks.truncation import Truncation, truncation


class MaskHistory(tuple[MaskState, ...]):
    """The states of a label mask in their order, and what several rules ask about them.

    Attributes:
        path: Where the item holds it. It is empty for one that only goes into another.
    """

    path = ""

    @classmethod
    def of(cls, output: Output) -> Self:
        history = cls(map(MaskState, output.stages))
        history.path = output.path
        return history

    @property
    def first(self) -> MaskState:
        return self[0]

    @property
    def last(self) -> MaskState:
        return self[-1]

    @cached_property
    def holds_classes(self) -> bool:
        """Whether its values are classes throughout.

        They are not in planes of 0 and 1, nor in a matte that a threshold makes a label mask of.
        """
        if self.first.is_stack or self.last.is_stack:
            return False
        return is_label_mask("mask", self.first.sample)

    def joined(self) -> Iterator["MaskHistory"]:
        """Yield the history of each other mask that went into it, as the tiles of a mosaic do."""
        for state in self:
            for stages in filter(can_be_followed, state.stage.joined):
                other = MaskHistory(map(MaskState, stages))
                yield other
                yield from other.joined()

    def changes(self) -> Iterator[tuple[MaskState, MaskState]]:
        """Yield the states before and after each step."""
        return pairwise(self)

    @cached_property
    def truncation(self) -> Truncation | None:
        return truncation(self)

    @cached_property
    def jpeg_noise(self) -> JpegNoise | None:
        return jpeg_noise(self)


def can_be_followed(stages: Ancestry) -> bool:
    """Return False for a clip of label masks, and for the empty stack of an image of nothing."""
    for stage in stages:
        sample = stage.sample
        if sample is None or not set(sample.axes) <= set("CHW") or 0 in sample.shape:
            return False
    return len(stages) > 0
