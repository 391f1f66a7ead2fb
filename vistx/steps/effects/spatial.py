"""The effects of steps that move pixels within the height and the width.

An `Effect` says what a transform is known to do. A padding mask is a bool tensor that is True at
real pixels.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from vistx.steps.effects.base import UNKNOWN_SIZE, Effect, Shape, SizeRule, Transform, same_size
from vistx.transforms._sizes import ContentRegion, Size

# The bounding box of a rotated image repeats after this many degrees.
_HALF_TURN = 180
# A range of angles is cut into this many intervals to look for the largest bounding box. More would
# come closer to the true maximum, and take longer for each image.
_ANGLE_INTERVALS = 32
# TenCrop returns the most crops. The memory limit needs only a bound, so FiveCrop shares it.
_MOST_CROPS = 10


@dataclass(frozen=True, kw_only=True)
class SpatialEffect(Effect):
    """The step moves pixels within the last two dimensions, whatever their values.

    The effect need not say where the pixels go. vistx finds that, and the padding mask, by running
    the step again, with the same random parameters, on a made-up image in which black can only be
    padding. For that it sets the step's `fill` to 0 and its `padding_mode` to "constant", so a step
    that pads must use those names. The attributes below save some of that work. They are trusted,
    so a wrong one gives a wrong mask.

    Attributes:
        may_pad: Whether the step may add pixels that show nothing of the image.
        only_pads_and_crops: Whether it moves all pixels by the same integer offset, without
            scaling.
        content_region: A function from the step and an image's size to the rectangle that the
            whole image fills in the result. Give it only for a step that resizes and pads, as
            Letterbox does, by the size alone.
    """

    may_pad: bool = True
    only_pads_and_crops: bool = False
    content_region: Callable[[Transform, Size], ContentRegion] | None = None

    @property
    def only_resizes_pads_or_crops(self) -> bool:
        return self.only_pads_and_crops or self.content_region is not None

    def has_random_size(self, step: Transform) -> bool:
        """Take an unknown size to be random. A subclass that knows better overrides this."""
        return self.size_rule(step) is UNKNOWN_SIZE


@dataclass(frozen=True, kw_only=True)
class ResizeEffect(SpatialEffect):
    """The step scales the whole image to fill the result, so the two sizes describe it fully."""

    may_pad: bool = False

    @property
    def only_resizes_pads_or_crops(self) -> bool:
        return True


class RotateEffect(SpatialEffect):
    """The step rotates by an angle within `step.degrees`, and grows the image if `step.expand`."""

    def size_rule(self, step: Transform) -> SizeRule | None:
        if step.expand:
            return UNKNOWN_SIZE
        return same_size

    def has_random_size(self, step: Transform) -> bool:
        """With `expand` and one fixed angle, the size is unknown but always the same."""
        return step.expand and step.degrees[0] != step.degrees[1]

    def peak_shape(self, step: Transform, shape: Shape) -> Shape:
        """Return the shape at the angle that takes the most memory, no smaller than the input."""
        if not step.expand:
            return shape
        *leading, height, width = shape
        lowest, highest = sorted(step.degrees)
        span = min(highest - lowest, _HALF_TURN)

        boxes = []
        for index in range(_ANGLE_INTERVALS + 1):
            degrees = lowest + span * index / _ANGLE_INTERVALS
            boxes.append(_rotated_bounding_box(height, width, degrees))
        box_height, box_width = max(boxes, key=math.prod)
        return *leading, max(height, round(box_height)), max(width, round(box_width))


def _rotated_bounding_box(height: int, width: int, degrees: float) -> tuple[float, float]:
    """Return the (height, width) of the upright box around a rotated image."""
    angle = math.radians(degrees)
    cos = abs(math.cos(angle))
    sin = abs(math.sin(angle))
    return height * cos + width * sin, height * sin + width * cos


class PolicyEffect(SpatialEffect):
    """The step picks at random from a list of colour operations and warps, as RandAugment does.

    The class is a marker for the checks, which must allow that such a step changes values too.
    """


class ManyCropsEffect(SpatialEffect):
    """The step returns several crops of `step.size`, as FiveCrop and TenCrop do."""

    def has_random_size(self, step: Transform) -> bool:
        return False

    def peak_shape(self, step: Transform, shape: Shape) -> Shape:
        return _MOST_CROPS, *shape[:-2], *step.size
