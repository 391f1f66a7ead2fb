"""A `Sample` is an image at one point of a pipeline, with its axes, padding mask and labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import PIL.Image
import torch

from vistx._compat import cached_property
from vistx.records.layout import Image, guess_axes, planes, shape_of
from vistx.records.schema import Schema
from vistx.transforms._sizes import Size

Normalization = tuple[tuple[float, ...], tuple[float, ...]]
"""The (mean, std) of one Normalize, each with a value for every channel."""


class Pathways(NamedTuple):
    """Two views of one clip, at SlowFast's two frame rates."""

    slow: "Sample"
    fast: "Sample"


class Crops(tuple["Sample", ...]):
    """Several views of one image, such as FiveCrop makes."""


@dataclass(frozen=True, eq=False)
class Sample:
    """An image or a clip, with all that is known about it.

    Attributes:
        image: The PIL image, tensor or array itself.
        axes: A letter for each of its dimensions, such as "CHW". See `layout.py`.
        padding_mask: A bool tensor that is True at real pixels, or None if the padding is unknown.
            It has the image's axes without C.
        targets: The image's labels by name, such as its boxes or its label mask.
        files: The files that the image was read from.
        normalizations: The normalisations that the image has been through, in order.
        views: All the views, if a step has made several. `image` is then the last of them.
        is_bgr: Whether the channels are in OpenCV's order, or None if that is unknown.
        schema: What the labels' class ids and keypoints stand for.
        stacked: The number of channels of each image, if several are stacked along the channels.
    """

    image: Image
    axes: str
    padding_mask: torch.Tensor | None = None
    targets: Mapping[str, object] = field(default_factory=dict)
    files: tuple[str, ...] = ()
    normalizations: tuple[Normalization, ...] = ()
    views: Pathways | Crops | None = None
    is_bgr: bool | None = None
    schema: Schema = field(default=Schema(), repr=False)
    stacked: tuple[int, ...] = ()

    @property
    def parts(self) -> Sequence["Sample"]:
        """Return the views, or this sample alone if it has none."""
        return self.views or (self,)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Return the length of each of the `axes`."""
        return shape_of(self.image)

    @cached_property
    def size(self) -> Size:
        """Return the image's (height, width)."""
        shape = self.shape
        return shape[self.axes.index("H")], shape[self.axes.index("W")]

    @property
    def channels(self) -> int:
        """Return the number of channels, which is 1 for an image with no such axis."""
        if "C" not in self.axes:
            return 1
        return self.shape[self.axes.index("C")]

    @cached_property
    def mask_shape(self) -> tuple[int, ...]:
        """Return the shape that a padding mask must have: the image's, without its channels."""
        lengths = zip(self.axes, self.shape, strict=True)
        return tuple(length for axis, length in lengths if axis != "C")

    @property
    def has_expected_axes(self) -> bool:
        """Return whether the height and the width are the axes that a step takes them to be.

        Steps resize an array along its first two axes, and a tensor along its last two.
        """
        if isinstance(self.image, np.ndarray):
            return self.axes in ("HW", "HWC")
        return self.axes.endswith("HW")

    @property
    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (mean, std) of one Normalize that does the same as all `normalizations`."""
        mean = np.zeros(1)
        std = np.ones(1)
        for next_mean, next_std in self.normalizations:
            mean = mean + std * next_mean
            std = std * next_std
        return mean, std

    @property
    def is_float(self) -> bool:
        """Return whether the image holds floating-point values."""
        image = self.image
        if isinstance(image, torch.Tensor):
            return image.is_floating_point()
        if isinstance(image, PIL.Image.Image):
            return image.mode == "F"
        return image.dtype.kind == "f"

    def values(self) -> np.ndarray:
        """Return the pixels as a (C, H, W) array. A clip gives its middle frame."""
        return planes(self.image, self.axes)

    def is_real(self) -> np.ndarray | None:
        """Return the (H, W) padding mask that goes with `values()`, or None if it is unknown."""
        if self.padding_mask is None:
            return None
        return planes(self.padding_mask, self.axes.replace("C", ""))[0]

    def with_masks(self, masks: Sequence[torch.Tensor | None]) -> "Sample":
        """Return a copy with these padding masks, one for each of the `parts`.

        If a mask is missing or has the wrong shape, the sample is returned unchanged.
        """
        shapes = [shape_of(mask) for mask in masks]
        expected_shapes = [part.mask_shape for part in self.parts]
        if shapes != expected_shapes:
            return self
        if not self.views:
            return replace(self, padding_mask=masks[0])
        views = []
        for view, mask in zip(self.views, masks, strict=True):
            views.append(replace(view, padding_mask=mask))
        return replace(self, padding_mask=masks[-1], views=group_views(views))

    def all_real(self) -> "Sample":
        """Return a copy that is known to have no padding."""
        return self.with_masks(self.all_real_masks())

    def all_real_masks(self) -> list[torch.Tensor]:
        """Return a padding mask that is True everywhere, for each of the `parts`."""
        return [torch.from_numpy(np.ones(part.mask_shape, bool)) for part in self.parts]


def guess_size(image: Image) -> Size:
    """Return the (height, width) of an image whose axes are not known."""
    return Sample(image, guess_axes(image)).size


def channel_ranges(counts: Iterable[int]) -> list[range]:
    """Return the channels of each stacked image: (3, 1) gives `[range(0, 3), range(3, 4)]`."""
    ranges = []
    start = 0
    for count in counts:
        ranges.append(range(start, start + count))
        start += count
    return ranges


def describe_channels(channels: range) -> str:
    """Describe a range of channels, as in "channel 3" or "channels 0 to 2"."""
    if len(channels) == 1:
        return f"channel {channels[0]}"
    return f"channels {channels[0]} to {channels[-1]}"


def padding_share(samples: Iterable[Sample]) -> float | None:
    """Return the share of all the samples' pixels that is padding, or None if that is unknown."""
    real_pixels = 0
    all_pixels = 0
    for sample in samples:
        mask = sample.padding_mask
        if mask is None:
            return None
        real_pixels += int(np.count_nonzero(mask.numpy()))
        all_pixels += mask.numel()
    if not all_pixels:
        return None
    return 1 - real_pixels / all_pixels


def group_views(parts: Sequence[Sample]) -> Pathways | Crops:
    """Group views as `Pathways` if they are two clips, and otherwise as `Crops`."""
    if are_pathways([part.image for part in parts]):
        return Pathways(*parts)
    return Crops(parts)


def are_pathways(value: object) -> bool:
    """Return whether a value is a list of two clips, as SlowFast takes."""
    if not isinstance(value, list):
        return False
    ndims = [len(shape_of(member)) for member in value]
    return ndims == [4, 4]
