"""A sample, and the one place that reads one out of what the user's code returns."""

import re
from collections import UserDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors

from vistx._compat import tree_leaves, tree_map
from vistx.data.layout import Image, guess_axes, is_image, planes, shape_of
from vistx.data.schema import Schema
from vistx.transforms._sizes import Size

Normalization = tuple[tuple[float, ...], tuple[float, ...]]
"""The mean and the std of each channel."""

IMAGE_KEYS = ("pixel_values", "image", "img")
LABEL_KEYS = re.compile("mask|label|target|seg|^gt|depth", re.IGNORECASE)
_COORDINATES = (tv_tensors.BoundingBoxes, tv_tensors.KeyPoints)
_WIDEST_TABLE, _MOST_PARTS = 6, 32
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
    is_bgr: bool | None = None  # whether its channels are in OpenCV's order, if that is known
    schema: Schema = field(default=Schema(), repr=False)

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
        if not self.several:
            return replace(self, padding_mask=masks[0])
        parts = [replace(x, padding_mask=mask) for x, mask in zip(self.several, masks, strict=True)]
        return replace(self, padding_mask=masks[-1], several=_grouped(parts))

    def all_real(self) -> "Sample":
        return self.with_masks([torch.from_numpy(np.ones(x.mask_shape, bool)) for x in self.parts])


def split_item(item: object) -> tuple[object, dict[str, object]]:
    """What stands in the image's place in a tuple or a dict, and the rest by name."""
    item = vars(item) if is_dataclass(item) and hasattr(item, "__dict__") else item
    if isinstance(item, Mapping):
        named = (key for key in IMAGE_KEYS if key in item and _holds_image(item[key]))
        holding = (key for key, value in item.items() if _holds_image(value))
        ranked = sorted(holding, key=lambda key: bool(LABEL_KEYS.search(str(key))))
        key = next(named, next(iter(ranked), None))
        image = item.get(key, item)
        if key == "pixel_values":  # a processor makes a batch of one
            is_listed = isinstance(image, list) and len(image) == 1
            image = image[0] if is_listed else without_batch(image)
        return image, {str(name): x for name, x in item.items() if name != key}
    if not isinstance(item, tuple | list) or not item:
        return item, {}
    first = 0 if is_image(item[0]) else next((n for n, x in enumerate(item) if _holds_image(x)), 0)
    image, targets = (item[first], {}) if _are_pathways(item[first]) else split_item(item[first])
    return image, targets | by_name([*item[:first], *item[first + 1 :]])


def by_name(parts: Sequence[object]) -> dict[str, object]:
    """The targets among what follows an image."""
    targets: dict[str, object] = {}
    for place, target in enumerate(parts, 1):
        name = _TARGET_NAMES.get(type(target), "target")
        name = f"{name} {place}" if name in targets else name
        targets |= target if isinstance(target, Mapping) else {name: target}
    return targets


def named_targets(target: object) -> dict[str, object]:
    return by_name(target if isinstance(target, tuple) else [target])


def pictures_in(value: object, depth: int = 4) -> list[Image]:
    """The images and label masks near the top of a structure, but no table of boxes."""
    if isinstance(value, PIL.Image.Image):
        return [value]
    if isinstance(value, np.ndarray | torch.Tensor):
        if isinstance(value, _COORDINATES) or getattr(value.dtype, "kind", "f") not in "biuf":
            return []
        shape = value.shape
        is_table = len(shape) == 2 and shape[1] <= _WIDEST_TABLE
        return [value] if 1 < len(shape) < 5 and 0 not in shape and not is_table else []
    value = value.data if isinstance(value, UserDict) else value
    value = vars(value) if is_dataclass(value) and hasattr(value, "__dict__") else value
    if not depth or not isinstance(value, tuple | list | dict) or len(value) > _MOST_PARTS:
        return []
    parts = value.values() if isinstance(value, dict) else value
    return [picture for part in parts for picture in pictures_in(part, depth - 1)]


def without_batch(image: Any) -> Any:
    """(1, C, H, W) -> (C, H, W). Anything else stays."""
    shape = shape_of(image)
    return image[0] if len(shape) == 4 and shape[0] == 1 and shape[1] <= 4 else image


def with_image(item: object, image: object, moved: Mapping[str, object] | None = None) -> object:
    """The same tuple or dict around another image, and the targets that have `moved` with it."""
    old, targets = split_item(item)
    new = {id(x): moved[name] for name, x in targets.items() if moved and name in moved}
    new[id(old)] = image
    return image if old is item else tree_map(lambda leaf: new.get(id(leaf), leaf), item)


def _holds_image(value: object) -> bool:
    return any(type(each) not in _TARGET_NAMES for each in pictures_in(value))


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
