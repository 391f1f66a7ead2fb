"""A batch of images of different sizes, and the collate function that makes one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any, Self

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torch.utils.data import default_collate
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

from vistx.errors import VistxError, check_int
from vistx.transforms._sizes import round_up


@dataclass(frozen=True, eq=False)
class PaddedBatch:
    """Images padded on the right and at the bottom to one size.

    Attributes:
        data: (N, C, H, W); for clips, (N, C, T, H, W) or (N, T, C, H, W).
        sizes: Each image's true (height, width).
    """

    data: Tensor
    sizes: list[tuple[int, int]]

    @property
    def mask(self) -> Tensor:
        """(N, H, W) bool on the data's device, True at real pixels."""
        device = self.data.device
        heights, widths = torch.tensor(self.sizes, device=device).T[..., None, None]
        rows, columns = (torch.arange(length, device=device) for length in self.data.shape[-2:])
        return (rows[:, None] < heights) & (columns < widths)

    def unpad(self) -> list[Tensor]:
        """The images as they were, as views of `data`."""
        return [image[..., :h, :w] for image, (h, w) in zip(self.data, self.sizes, strict=True)]

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Takes the arguments of `Tensor.to`."""
        return replace(self, data=self.data.to(*args, **kwargs))

    def pin_memory(self) -> Self:
        return replace(self, data=self.data.pin_memory())

    def __len__(self) -> int:
        return len(self.sizes)

    def __repr__(self) -> str:
        shape, dtype = tuple(self.data.shape), self.data.dtype
        return f"PaddedBatch({shape=}, {dtype=}, sizes={self.sizes})"


def pad_collate(
    samples: Sequence[Any],
    *,
    fill: float | Sequence[float] = 0,
    multiple: int = 1,
    mask_fill: int = 255,
) -> Any:
    """A `collate_fn` that pads images to the largest of their batch.

    Args:
        samples: PIL images, (..., H, W) tensors, or (image, *targets) tuples.
        fill: For the images: a number, or one for each channel.
        multiple: The padded height and width are rounded up to it.
        mask_fill: For label masks, such as the loss's `ignore_index`.

    Returns:
        A PaddedBatch, or (PaddedBatch, *targets). Labels are stacked, label masks are padded to
        (N, H, W), and other targets, such as boxes, are listed.
    """
    multiple = check_int("multiple", multiple)
    if not len(samples):
        raise VistxError("pad_collate needs at least one sample, got none")
    if not isinstance(samples[0], tuple | list):
        return _pad_images(samples, fill, multiple)
    if any(not isinstance(s, tuple | list) or len(s) != len(samples[0]) for s in samples):
        raise VistxError(f"every sample must have {len(samples[0])} items, as the first has")
    images, *targets = zip(*samples, strict=True)
    batch = _pad_images(images, fill, multiple)
    boxes = next((column for column in targets if _is_boxes(column[0], batch.sizes[0])), None)
    return batch, *(
        # These stay a list even in a batch whose images happen to have as many boxes.
        list(column) if _is_per_box(column, boxes) else _collate_targets(column, batch, mask_fill)
        for column in targets
    )


def _pad_images(samples: Sequence[Any], fill: Any, multiple: int) -> PaddedBatch:
    images = [F.pil_to_tensor(s) if isinstance(s, PIL.Image.Image) else s for s in samples]
    for index, image in enumerate(images):
        if not isinstance(image, Tensor) or image.ndim < 2:
            raise VistxError(
                "a sample must be a PIL image, a (C, H, W) tensor or a tuple that starts with one, "
                f"got {type(image).__name__} as sample {index}"
            )
    sizes = [(image.shape[-2], image.shape[-1]) for image in images]
    height, width = (round_up(max(side), multiple) for side in zip(*sizes, strict=True))
    return PaddedBatch(_stack(images, (height, width), fill, "fill"), sizes)


def _stack(items: Sequence[Tensor], size: Sequence[int], fill: Any, name: str) -> Tensor:
    first = items[0]
    for index, item in enumerate(items):
        if item.shape[:-2] != first.shape[:-2] or item.dtype != first.dtype:
            raise VistxError(
                "the samples of a batch may differ only in height and width; convert them to one "
                f"dtype and number of channels, got {tuple(first.shape)} {first.dtype} as sample 0 "
                f"and {tuple(item.shape)} {item.dtype} as sample {index}"
            )
    dtype = first.dtype
    data = first.new_empty(len(items), *first.shape[:-2], *size).as_subclass(Tensor)
    try:
        values = torch.tensor(fill, dtype=torch.float64).reshape(-1, 1, 1)
        if not (first.is_floating_point() or torch.equal(values.to(dtype).double(), values)):
            raise ValueError("the dtype cannot hold it")
        data[:] = values.to(data).expand(data.shape[1:][-3:] if first.ndim > 2 else (1, *size))
    except (TypeError, ValueError, RuntimeError) as error:
        raise VistxError(
            f"{name} must be a number, or one for each channel, that fits {dtype}, got {fill!r}"
        ) from error
    for slot, item in enumerate(items):
        data[slot, ..., : item.shape[-2], : item.shape[-1]] = item.as_subclass(Tensor)
    return data


def _collate_targets(targets: Sequence[Any], batch: PaddedBatch, mask_fill: int) -> Any:
    if all(isinstance(target, Number | np.bool_) for target in targets):
        return default_collate(list(targets))
    if all(_is_label_mask(target, size) for target, size in zip(targets, batch.sizes, strict=True)):
        masks = [_as_mask(target) for target in targets]
        if len({mask.shape[:-2] for mask in masks}) == 1:
            # A bool mask has no room for an "ignore" value.
            fill = 0 if masks[0].dtype == torch.bool and mask_fill > 1 else mask_fill
            return _stack(masks, batch.data.shape[-2:], fill, "mask_fill")
    elif all(_is_label(target) for target in targets) and len({t.shape for t in targets}) == 1:
        return torch.stack([torch.as_tensor(target) for target in targets])
    return list(targets)


def _is_boxes(target: Any, size: tuple[int, int]) -> bool:
    shape = tuple(getattr(target, "shape", ()))
    is_table = len(shape) == 2 and shape[1] == 4 and shape != size
    return is_table or isinstance(target, tv_tensors.BoundingBoxes)


def _is_per_box(targets: Sequence[Any], boxes: Sequence[Any] | None) -> bool:
    return boxes is not None and all(
        getattr(target, "ndim", None) in (1, 3) and len(target) == len(own)
        for target, own in zip(targets, boxes, strict=True)
    )


def _is_label(target: Any) -> bool:
    """A number or a vector, such as one-hot classes. A table of boxes varies in length."""
    return isinstance(target, Tensor | np.ndarray) and target.ndim < 2


def _is_label_mask(target: Any, size: tuple[int, int]) -> bool:
    if isinstance(target, tv_tensors.Mask | PIL.Image.Image):
        if (own := tuple(F.get_size(target))) != size:
            raise VistxError(f"a label mask must have the size of its image, {size}, got {own}")
        return True
    if type(target) not in (Tensor, np.ndarray) or target.shape[-2:] != size:
        return False
    # Without a type to go by: one plane of whole numbers.
    return target.shape[:-2] in ((), (1,)) and not _as_mask(target).is_floating_point()


def _as_mask(target: Any) -> Tensor:
    if isinstance(target, PIL.Image.Image):
        return F.pil_to_tensor(target).squeeze(0)
    return torch.as_tensor(target)
