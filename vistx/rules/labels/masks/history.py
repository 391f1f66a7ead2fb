"""Follow a label mask through its steps."""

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
    """The states of a label mask, from the first to the last, and what rules ask about them.

    Attributes:
        path: Where the item holds the mask. It is empty for a mask that only goes into another.
    """

    path = ""

    @classmethod
    def of(cls, output: Output) -> Self:
        """Return the history of a label mask that an item returns."""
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
        """True if the mask's values are class ids throughout.

        They are not in a stack of planes of 0 and 1, nor in a matte that is thresholded later.
        """
        if self.first.is_stack or self.last.is_stack:
            return False
        return is_label_mask("mask", self.first.sample)

    def joined(self) -> Iterator["MaskHistory"]:
        """Yield the history of each mask that went into this one, as a mosaic's tiles do."""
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
        """The cast that eroded the mask's foreground after a blend, if there is one."""
        return truncation(self)

    @cached_property
    def jpeg_noise(self) -> JpegNoise | None:
        """The way in which the noise of a JPEG file reaches the result, if it does."""
        return jpeg_noise(self)


def can_be_followed(stages: Ancestry) -> bool:
    """Return whether the stages all hold a single mask with pixels.

    A clip of label masks cannot be followed, nor can the empty stack of an image without objects.
    """
    for stage in stages:
        sample = stage.sample
        if sample is None or not set(sample.axes) <= set("CHW") or 0 in sample.shape:
            return False
    return len(stages) > 0
