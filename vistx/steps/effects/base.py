"""`Effect`, the base of all effects, and the types that they share.

A *step* is one transform. A `Sample` is an image with its axes, such as "CHW", and its padding
mask. If a step returns several images, as FiveCrop does, they are the sample's `views`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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
"""One padding mask for each image that a step returns. It is empty if the masks are unknown.

A padding mask is a bool tensor in which True is a real pixel. It has the image's axes without C:
(H, W) for an image, and (T, H, W) for a clip.
"""
Shape = tuple[int, ...]
"""The lengths of an image's dimensions, of which the last two are the height and the width."""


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

    Attributes:
        may_draw: Whether the step may draw random numbers.
        output_size: The rule for the size of the result, which raises where the step would.
            It is None if the size is random, or depends on the pixels.
        fixes_size: Whether all images come out in one size, whatever size they had.
        largest_size: The rule for the largest size that the step can make, also on the way to its
            result. Give it if that may exceed `output_size`, so that a step that would take too
            much memory is refused before it runs.
        kernel_size: A function that returns the two sides of the kernel that the step convolves
            with, so that a blur that would take too long is refused.
    """

    may_draw: bool = True
    output_size: SizeRule | None = same_size
    fixes_size: bool = False
    largest_size: SizeRule | None = None
    kernel_size: Callable[[Transform], Sequence[float]] | None = None

    @property
    def only_scales_and_shifts(self) -> bool:
        """Whether the step moves pixels only by scaling, padding and cropping the image."""
        return False

    def size_rule(self, step: Transform) -> SizeRule | None:
        """Return the rule for this step's output size, or None if only running shows the size."""
        return self.output_size

    def has_random_size(self, step: Transform) -> bool:
        """Return whether one image may come out of this step in different sizes."""
        return False

    def peak_shape(self, step: Transform, shape: Shape) -> Shape:
        """Return the largest shape that the step may allocate for an input of this shape."""
        *leading, height, width = shape
        rule = self.largest_size or self.output_size or same_size
        new_height, new_width = rule(step, (height, width))
        # Kernels work on one side at a time, so an intermediate may have both of the longer sides.
        return *leading, max(height, new_height), max(width, new_width)

    def output_axes(self, step: Transform, before: Sample, image: Image) -> str:
        """Return the axes, such as "CHW", of the `image` that the step has made from `before`.

        The axes stay as they were, unless the type or the number of dimensions has changed.
        """
        is_array = isinstance(image, np.ndarray)
        is_same_type = isinstance(before.image, np.ndarray if is_array else torch.Tensor)
        if is_same_type and len(shape_of(image)) == len(before.axes) and hasattr(image, "shape"):
            return before.axes
        if is_array:
            return guess_axes(image)
        return torchvision_axes(image)

    def normalizations(self, step: Transform) -> tuple[Normalization, ...]:
        """Return each (mean, std) that the step normalises with."""
        return ()

    def padding_masks(self, applied: AppliedStep) -> PaddingMasks:
        """Return the padding mask of each image in the step's result, or [] if unknown."""
        before = applied.before
        is_skipped = applied.after.image is before.image and not applied.after.views
        if is_skipped:
            return [before.padding_mask]
        if before.padding_mask is None or before.views:
            return []
        return self.move_mask(applied, before.padding_mask)

    def move_mask(self, applied: AppliedStep, mask: torch.Tensor) -> PaddingMasks:
        """Return the padding masks of the result, given the mask of the step's one input."""
        return []


@dataclass(frozen=True, kw_only=True)
class ContainerEffect(Effect):
    """The step runs some of its `transforms`, each of which has an effect of its own."""

    output_size: SizeRule | None = None
