"""A sample, and the one place that reads one out of what the user's code returns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors

from vistx._compat import tree_leaves
from vistx.data.layout import Image, guess_axes, is_image, planes, shape_of
from vistx.transforms._sizes import Size

Normalization = tuple[tuple[float, ...], tuple[float, ...]]
"""The mean and the std of each channel."""

_IMAGE_KEYS = ("pixel_values", "image")
_TARGET_NAMES: dict[type, str] = {
    tv_tensors.Mask: "masks",
    tv_tensors.BoundingBoxes: "boxes",
    tv_tensors.KeyPoints: "keypoints",
    int: "label",
}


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
    several: Pathways | Crops | None = None
    """If the image is only the last of these, and stands for them all."""

    @property
    def parts(self) -> Sequence["Sample"]:
        return self.several or (self,)

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.image)

    @property
    def size(self) -> Size:
        shape = self.shape
        return shape[self.axes.index("H")], shape[self.axes.index("W")]

    @property
    def channels(self) -> int:
        return self.shape[self.axes.index("C")] if "C" in self.axes else 1

    @property
    def mask_shape(self) -> tuple[int, ...]:
        return tuple(n for n, axis in zip(self.shape, self.axes, strict=True) if axis != "C")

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
        if not self.several:
            return replace(self, padding_mask=masks[0])
        parts = [replace(x, padding_mask=mask) for x, mask in zip(self.several, masks, strict=True)]
        return replace(self, padding_mask=masks[-1], several=_grouped(parts))

    def all_real(self) -> "Sample":
        return self.with_masks([torch.from_numpy(np.ones(x.mask_shape, bool)) for x in self.parts])


def split_item(item: object) -> tuple[object, dict[str, object]]:
    """What stands in the image's place in an (image, *targets) or a dict, and the rest by name."""
    if isinstance(item, Mapping):
        named = (key for key in _IMAGE_KEYS if key in item)
        images = (k for k, x in item.items() if is_image(x) and type(x) not in _TARGET_NAMES)
        key = next(named, next(images, None))
        return item.get(key, item), {str(name): x for name, x in item.items() if name != key}
    if not isinstance(item, tuple | list) or not item:
        return item, {}
    image, targets = (item[0], {}) if _are_pathways(item[0]) else split_item(item[0])
    for place, target in enumerate(item[1:], 1):
        name = _TARGET_NAMES.get(type(target), "target")
        name = f"{name} {place}" if name in targets else name
        targets |= target if isinstance(target, Mapping) else {name: target}
    return image, targets


def interpret(
    item: object, axes_of: Callable[[Image], str] = guess_axes, *, is_bare: bool = False
) -> Sample | None:
    """None if it holds no image.

    What was made from a bare image has no targets, so a list of images alike is then its parts.
    """
    if is_bare and (sample := _of_parts(item, axes_of)):
        return sample
    image, targets = split_item(item)
    if is_image(image):
        return Sample(image, axes_of(image), targets=targets)
    sample = _of_parts(image, axes_of)
    return sample and replace(sample, targets=targets)


def padding_share(samples: Iterable[Sample]) -> float | None:
    """Of all their pixels together; None if a padding mask is unknown."""
    real = total = 0
    for mask in (sample.padding_mask for sample in samples):
        if mask is None:
            return None
        real, total = real + int(np.count_nonzero(mask.numpy())), total + mask.numel()
    return 1 - real / total if total else None


def _of_parts(item: object, axes_of: Callable[[Image], str]) -> Sample | None:
    images = tree_leaves(item) if isinstance(item, tuple | list) else []
    if not all(is_image(x) and type(x) not in _TARGET_NAMES for x in images):
        return None
    # The slow pathway may have too few frames to tell them from channels.
    parts = [Sample(x, axes_of(images[-1] if _are_pathways(images) else x)) for x in images]
    is_alike = len({part.axes for part in parts}) == 1
    return replace(parts[-1], several=_grouped(parts)) if is_alike else None


def _grouped(parts: Sequence[Sample]) -> Pathways | Crops:
    return Pathways(*parts) if _are_pathways([part.image for part in parts]) else Crops(parts)


def _are_pathways(value: object) -> bool:
    return isinstance(value, list) and [len(shape_of(each)) for each in value] == [4, 4]
