"""`Effect`: what vistx knows about a transform class without looking at any pixels.

The effect of CenterCrop, for example, says that it is not random, and that every image comes out
in the size `step.size`.

A *step* is one transform. A `Sample` is an image with its axes, such as "CHW", and its padding
mask. If a step returns several images, as FiveCrop does, they are the sample's `views`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

import numpy as np
import torch

from vistx.records.layout import Image, guess_axes, shape_of, torchvision_axes
from vistx.records.sample import Normalization, Sample
from vistx.transforms._sizes import Size

Transform = Any
"""A step's own object, from a library or from the user. It may not even be callable."""
Draws = dict[str, Any]
"""The random parameters that a step drew in one call, such as `{"angle": 12.5}`."""
SizeRule = Callable[[Transform, Size], Size]
"""A function from a step and the (height, width) of its input to a (height, width)."""
PaddingMasks = Sequence[torch.Tensor | None]
"""One padding mask for each image that a step returns, or None for one whose mask is unknown.

A padding mask is a bool tensor in which True is a real pixel. It has the image's axes without C:
(H, W) for an image, and (T, H, W) for a clip.
"""
Shape = tuple[int, ...]
"""The lengths of an image's dimensions, of which the last two are the height and the width."""

UNKNOWN_SIZE: Final = None
"""The size rule of a step whose result's size is random, or is shown only by running it."""
UNKNOWN_MASKS: PaddingMasks = ()
"""The answer of an effect that cannot tell where the padding of a result is."""


class AppliedStep(NamedTuple):
    """A step that has run, with its input, its result and its random parameters."""

    step: Transform
    before: Sample
    after: Sample
    draws: Draws


def same_size(step: Transform, size: Size) -> Size:
    """Return `size`. This is the size rule of a step that keeps the image's size."""
    return size


@dataclass(frozen=True, kw_only=True)
class Effect:
    """What vistx knows about a step without looking at the pixels.

    One effect serves every object of a transform class. Whatever depends on the constructor's
    arguments is therefore a function that is given the object, as `step`.
    """

    may_be_random: bool = True
    """Whether the step may draw random numbers."""
    output_size: SizeRule | None = same_size
    """The rule for the size of the result, which raises where the step would, or `UNKNOWN_SIZE`.
    An entry sets this, and other code asks `size_rule`, which a subclass may refine."""
    has_fixed_size: bool = False
    """Whether all images come out in one size, whatever size they had."""
    peak_size: SizeRule | None = None
    """The rule for the largest size that the step can make, also on the way to its result. Give it
    if that may exceed `output_size`, so that a step that would take too much memory is refused."""
    kernel_size: Callable[[Transform], Sequence[float]] | None = None
    """A function that returns the two sides of the kernel that the step convolves with, so that a
    blur that would take too long is refused."""

    @property
    def only_resizes_pads_or_crops(self) -> bool:
        """Whether the step is known to move pixels only by resizing, padding or cropping."""
        return False

    def size_rule(self, step: Transform) -> SizeRule | None:
        """Return the rule for this step's output size, or `UNKNOWN_SIZE`."""
        return self.output_size

    def has_random_size(self, step: Transform) -> bool:
        """Return whether the step is known to give one image different sizes from call to call."""
        return False

    def peak_shape(self, step: Transform, shape: Shape) -> Shape:
        """Return the largest shape that the step may allocate for an input of this shape."""
        *leading, height, width = shape
        # Where `size_rule` gives up, as for a step that may be skipped, `output_size` is a bound.
        rule = self.peak_size or self.output_size or same_size
        new_height, new_width = rule(step, (height, width))
        # A resize does one side at a time, so (10, 90) -> (90, 10) may go through (90, 90).
        return *leading, max(height, new_height), max(width, new_width)

    def output_axes(self, step: Transform, before: Sample, image: Image) -> str:
        """Return the axes, such as "CHW", of the `image` that the step has made from `before`.

        The axes stay as they were, unless the type or the number of dimensions has changed.
        """
        is_array = isinstance(image, np.ndarray)
        is_same_type = isinstance(before.image, np.ndarray if is_array else torch.Tensor)
        is_pil = not hasattr(image, "shape")
        if is_same_type and len(shape_of(image)) == len(before.axes) and not is_pil:
            return before.axes
        if is_array:
            return guess_axes(image)
        return torchvision_axes(image)

    def normalizations(self, step: Transform) -> tuple[Normalization, ...]:
        """Return each (mean, std) that the step normalises with."""
        return ()

    def padding_masks(self, applied: AppliedStep) -> PaddingMasks:
        """Return the padding mask of each image in the step's result."""
        before = applied.before
        is_skipped = applied.after.image is before.image and not applied.after.views
        if is_skipped:
            return [before.padding_mask]
        if before.padding_mask is None or before.views:
            return UNKNOWN_MASKS
        return self.move_mask(applied, before.padding_mask)

    def move_mask(self, applied: AppliedStep, mask: torch.Tensor) -> PaddingMasks:
        """Return the padding masks of the result, given that of the one input. Override this."""
        return UNKNOWN_MASKS


@dataclass(frozen=True, kw_only=True)
class ContainerEffect(Effect):
    """The step runs some of its `transforms`, each of which has an effect of its own."""

    output_size: SizeRule | None = UNKNOWN_SIZE
