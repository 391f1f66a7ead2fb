"""An image at one moment, with all that is known of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import PIL.Image
import torch

from vistx._compat import cached_property
from vistx.records.layout import Image, planes, shape_of
from vistx.records.schema import Schema
from vistx.transforms._sizes import Size

Normalization = tuple[tuple[float, ...], tuple[float, ...]]
"""The mean and the std of each channel."""


class Pathways(NamedTuple):
    """One clip at SlowFast's two frame rates."""

    slow: "Sample"
    fast: "Sample"


class Crops(tuple["Sample", ...]):
    """Several views of one image, as FiveCrop makes."""


@dataclass(frozen=True, eq=False)
class Sample:
    image: Image
    axes: str
    padding_mask: torch.Tensor | None = None
    """True at real pixels, with the image's axes but for C. None if it is unknown."""
    targets: Mapping[str, object] = field(default_factory=dict)
    files: tuple[str, ...] = ()
    normalizations: tuple[Normalization, ...] = ()  # those that the image has been through
    views: Pathways | Crops | None = None
    """If the image is only the last of these, and stands for them all."""
    is_bgr: bool | None = None  # whether its channels are in OpenCV's order, if that is known
    schema: Schema = field(default=Schema(), repr=False)
    stacked: tuple[int, ...] = ()
    """If it is several images along its channels, how many channels each of them has."""

    @property
    def parts(self) -> Sequence["Sample"]:
        return self.views or (self,)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.image)

    @cached_property
    def size(self) -> Size:
        shape = self.shape
        return shape[self.axes.index("H")], shape[self.axes.index("W")]

    @property
    def channels(self) -> int:
        return self.shape[self.axes.index("C")] if "C" in self.axes else 1

    @cached_property
    def mask_shape(self) -> tuple[int, ...]:
        return tuple(n for n, axis in zip(self.shape, self.axes, strict=True) if axis != "C")

    @property
    def is_as_steps_expect(self) -> bool:
        """Tensors are resized along their last two axes, and arrays along their first two."""
        is_array = isinstance(self.image, np.ndarray)
        return self.axes in ("HW", "HWC") if is_array else self.axes.endswith("HW")

    @property
    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the std of all its normalisations in one."""
        mean, std = np.zeros(1), np.ones(1)
        for other_mean, other_std in self.normalizations:
            mean, std = mean + std * other_mean, std * other_std
        return mean, std

    @property
    def is_float(self) -> bool:
        image = self.image
        if isinstance(image, torch.Tensor):
            return image.is_floating_point()
        return image.mode == "F" if isinstance(image, PIL.Image.Image) else image.dtype.kind == "f"

    def values(self) -> np.ndarray:
        """(C, H, W). Of a clip, the middle frame."""
        return planes(self.image, self.axes)

    def is_real(self) -> np.ndarray | None:
        """(H, W), to go with `values`."""
        mask = self.padding_mask
        return None if mask is None else planes(mask, self.axes.replace("C", ""))[0]

    def with_masks(self, masks: Sequence[torch.Tensor | None]) -> "Sample":
        """One for each part. Unless they all fit, the padding stays unknown."""
        if [shape_of(mask) for mask in masks] != [part.mask_shape for part in self.parts]:
            return self
        if not self.views:
            return replace(self, padding_mask=masks[0])
        parts = [replace(x, padding_mask=mask) for x, mask in zip(self.views, masks, strict=True)]
        return replace(self, padding_mask=masks[-1], views=grouped(parts))

    def all_real(self) -> "Sample":
        return self.with_masks(self.whole_masks())

    def whole_masks(self) -> list[torch.Tensor]:
        """Return a padding mask for each part in which all pixels are real."""
        return [torch.from_numpy(np.ones(part.mask_shape, bool)) for part in self.parts]


def channel_ranges(counts: Iterable[int]) -> list[range]:
    """Return the channels of each image of a stack, from how many each has."""
    return [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]


def named_channels(channels: range) -> str:
    if len(channels) == 1:
        return f"channel {channels[0]}"
    return f"channels {channels[0]} to {channels[-1]}"


def padding_share(samples: Iterable[Sample]) -> float | None:
    """Of all their pixels together; None if a padding mask is unknown."""
    real = total = 0
    for mask in (sample.padding_mask for sample in samples):
        if mask is None:
            return None
        real, total = real + int(np.count_nonzero(mask.numpy())), total + mask.numel()
    return 1 - real / total if total else None


def grouped(parts: Sequence[Sample]) -> Pathways | Crops:
    return Pathways(*parts) if are_pathways([part.image for part in parts]) else Crops(parts)


def are_pathways(value: object) -> bool:
    return isinstance(value, list) and [len(shape_of(each)) for each in value] == [4, 4]
