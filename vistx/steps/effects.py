"""What a step is known to do to pixels, to sizes and to the padding mask."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from vistx.records.layout import Image, guess_axes, shape_of, torchvision_axes
from vistx.records.sample import Normalization, Sample
from vistx.transforms._sizes import Region, Size

Transform = Any
"""A library's object or the user's own, which may even be no callable."""
Draws = dict[str, Any]
SizeRule = Callable[[Transform, Size], Size]
Masks = Sequence[torch.Tensor | None]
Shape = tuple[int, ...]


class Call(NamedTuple):
    """A step that has run."""

    step: Transform
    before: Sample
    after: Sample
    draws: Draws


def same_size(step: Transform, size: Size) -> Size:
    return size


@dataclass(frozen=True, kw_only=True)
class Effect:
    draws: bool = True  # whether it may draw random numbers
    size: SizeRule | None = same_size
    """Raises where the step would. None if the size is random, or needs the pixels."""
    fixes_size: bool = False  # whether all images come out in one size
    largest: SizeRule | None = None
    """The most that it can make, on the way too, where `size` does not say."""
    kernel: Callable[[Transform], Sequence[float]] | None = None
    """The sides of what it convolves with."""

    @property
    def only_frames(self) -> bool:
        """Whether it does no more than scale the whole image, pad it and crop it."""
        return False

    def size_rule(self, step: Transform) -> SizeRule | None:
        return self.size

    def has_random_size(self, step: Transform) -> bool:
        return False

    def peak_shape(self, step: Transform, shape: Shape) -> Shape:
        size = shape[-2], shape[-1]
        height, width = (self.largest or self.size or same_size)(step, size)
        # Kernels work on one side at a time, so the longer of each can meet on the way.
        return *shape[:-2], max(size[0], height), max(size[1], width)

    def axes(self, step: Transform, before: Sample, image: Image) -> str:
        is_array, old = isinstance(image, np.ndarray), before.image
        is_alike = isinstance(old, np.ndarray if is_array else torch.Tensor)
        if is_alike and len(shape_of(image)) == len(before.axes) and hasattr(image, "shape"):
            return before.axes
        return guess_axes(image) if is_array else torchvision_axes(image)

    def normalizations(self, step: Transform) -> tuple[Normalization, ...]:
        return ()

    def padding_masks(self, call: Call) -> Masks:
        """One for each part of the result, or none if they are unknown."""
        if call.after.image is call.before.image and not call.after.views:
            return [call.before.padding_mask]
        is_known = call.before.padding_mask is not None and not call.before.views
        return self.carry(call, call.before.padding_mask) if is_known else []  # type: ignore[arg-type]

    def carry(self, call: Call, mask: torch.Tensor) -> Masks:
        return []


@dataclass(frozen=True, kw_only=True)
class Pointwise(Effect):
    """Every pixel stays in its place."""

    @property
    def only_frames(self) -> bool:
        return self.size is same_size

    def padding_masks(self, call: Call) -> Masks:
        return [part.padding_mask for part in call.before.parts]


class Identity(Pointwise):
    """The image is passed on as it is."""


class Color(Pointwise):
    """It takes floats to lie in 0..1."""


class Recolor(Pointwise):
    """Only its values tell what it does to the channels and their scale."""


class Normalize(Pointwise):
    def normalizations(self, step: Transform) -> tuple[Normalization, ...]:
        mean, std = (np.asarray(x, float).ravel().tolist() for x in self.statistics(step))
        return ((tuple(mean), tuple(std)),)

    def statistics(self, step: Transform) -> tuple[object, object]:
        return step.mean, step.std

    def white(self, step: Transform) -> float:
        """What it divides by, before it subtracts the mean."""
        return 1


class Erase(Effect):
    def padding_masks(self, call: Call) -> Masks:
        mask, drawn = call.before.padding_mask, call.draws
        if mask is None or call.before.views or not call.before.axes.endswith("HW"):
            return []
        # With no box that fits, there is no value, or else the box is the whole image.
        if drawn.get("v") is not None and (drawn["h"], drawn["w"]) != mask.shape[-2:]:
            top, left, mask = drawn["i"], drawn["j"], mask.clone()
            mask[..., top : top + drawn["h"], left : left + drawn["w"]] = False
        return [mask]


@dataclass(frozen=True, kw_only=True)
class Spatial(Effect):
    """It moves pixels within the last two dimensions, whatever their values.

    Attributes:
        pads: Whether it may add pixels that show nothing of the image.
        only_shifts: Whether it does no more than pad and crop.
        content: Where it puts all of an image of a given size, if that follows from the size.
    """

    pads: bool = True
    only_shifts: bool = False
    content: Callable[[Transform, Size], Region] | None = None

    @property
    def only_frames(self) -> bool:
        return self.only_shifts or self.content is not None

    def has_random_size(self, step: Transform) -> bool:
        return self.size_rule(step) is None


@dataclass(frozen=True, kw_only=True)
class Resize(Spatial):
    pads: bool = False

    @property
    def only_frames(self) -> bool:
        return True


class Rotate(Spatial):
    def size_rule(self, step: Transform) -> SizeRule | None:
        return None if step.expand else same_size

    def has_random_size(self, step: Transform) -> bool:
        return step.expand and step.degrees[0] != step.degrees[1]

    def peak_shape(self, step: Transform, shape: Shape) -> Shape:
        if not step.expand:
            return shape
        (low, high), (*leading, height, width) = sorted(step.degrees), shape
        angles = [math.radians(low + min(high - low, 180) * i / 32) for i in range(33)]
        turns = [(abs(math.cos(angle)), abs(math.sin(angle))) for angle in angles]
        boxes = [(height * c + width * s, height * s + width * c) for c, s in turns]
        box = max(boxes, key=math.prod)
        return *leading, max(height, round(box[0])), max(width, round(box[1]))


class Policy(Spatial):
    """It draws from a list of colour operations and warps."""


class ManyCrops(Spatial):
    def has_random_size(self, step: Transform) -> bool:
        return False

    def peak_shape(self, step: Transform, shape: Shape) -> Shape:
        return 10, *shape[:-2], *step.size


class Reorder(Effect):
    """From the axes `step.source` to `step.target`."""

    def axes(self, step: Transform, before: Sample, image: Image) -> str:
        return "".join(before.axes[step.source.index(axis)] for axis in step.target)

    def carry(self, call: Call, mask: torch.Tensor) -> Masks:
        old, new = (each.axes.replace("C", "") for each in (call.before, call.after))
        return [mask.permute([old.index(axis) for axis in new])]


@dataclass(frozen=True, kw_only=True)
class Temporal(Effect):
    """It adds, drops or picks frames."""

    frames: Callable[[Call, torch.Tensor], Masks]
    peak: Callable[[Transform, Shape], Shape] | None = None
    source: str = ""  # the axes that it expects, if no others will do

    def peak_shape(self, step: Transform, shape: Shape) -> Shape:
        return self.peak(step, shape) if self.peak else shape

    def carry(self, call: Call, mask: torch.Tensor) -> Masks:
        return self.frames(call, mask) if self.source in ("", call.before.axes) else []


@dataclass(frozen=True, kw_only=True)
class Container(Effect):
    """It runs some of its `transforms`, each of which has its own effect."""

    size: SizeRule | None = None
