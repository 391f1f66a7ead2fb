"""A batch of images of different sizes."""

from collections.abc import Iterable
from dataclasses import InitVar, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from vistx._compat import frames, owner_of, register_pytree_node, tree_leaves
from vistx.errors import VistxError

_KEEP_PIXELS_IN_PLACE = (
    *(v2.Normalize, v2.ToDtype, v2.ConvertImageDtype, v2.ToImage, v2.ToPureTensor, v2.Identity),
    *(v2.ColorJitter, v2.Grayscale, v2.RGB, v2.RandomInvert, v2.RandomPosterize, v2.RandomSolarize),
    *(v2.RandomAutocontrast, v2.RandomEqualize, v2.RandomAdjustSharpness),
    *(v2.GaussianBlur, v2.GaussianNoise),
)


# Lightning casts a dataclass by assigning to its fields, and wants a batch size from each of them.
# So this one is not frozen, and `sizes` is no field.
@dataclass(init=False, eq=False, repr=False)
class PaddedBatch:
    """Images padded on the right and at the bottom to one size.

    A v2 transform that moves no pixel, such as Normalize, acts on the real ones. Others raise.

    Attributes:
        data: (N, C, H, W); for clips, (N, C, T, H, W) or (N, T, C, H, W).
        sizes: Each image's true (height, width).
    """

    data: Tensor
    if not TYPE_CHECKING:
        sizes: InitVar[list[tuple[int, int]]] = None  # with a default, `replace` carries it over

    def __init__(self, data: Tensor, sizes: list[tuple[int, int]]) -> None:
        self.sizes, self.data = sizes, data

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

    def numel(self) -> int:
        """Of real values. The Hugging Face Trainer asks, to count operations."""
        return sum(image.numel() for image in self.unpad())

    def __len__(self) -> int:
        return len(self.sizes)

    def __repr__(self) -> str:
        shape, dtype = tuple(self.data.shape), self.data.dtype
        return f"PaddedBatch({shape=}, {dtype=}, sizes={self.sizes})"


class ListedBatch(PaddedBatch, list[Tensor]):
    """Also the list of its images, which is what a tuple's other targets are."""

    def __init__(
        self, data: Tensor, sizes: list[tuple[int, int]], images: Iterable[Tensor] | None = None
    ) -> None:
        vars(self).update(data=data, sizes=sizes)
        self[:] = (image.contiguous() for image in self.unpad()) if images is None else images

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "data":
            ListedBatch.__init__(self, value, self.sizes)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.data, self.sizes, list(self))


class _Whole(PaddedBatch):
    """One that pytree does not open."""


def _open(batch: PaddedBatch) -> tuple[list[Any], Any]:
    """v2 opens its inputs as a pytree, and would pass over a class that it does not know."""
    inner = __name__, "torch.utils."
    caller = next(x for x in frames() if not x.f_globals.get("__name__", "").startswith(inner))
    if not isinstance(transform := owner_of(caller), v2.Transform):
        return [batch.data], (type(batch), batch.sizes)
    if isinstance(batch, list) and not isinstance(transform, _KEEP_PIXELS_IN_PLACE):
        return list(batch), list
    if isinstance(transform, v2.Lambda):
        return [_Whole(batch.data, batch.sizes)], None
    name = type(transform).__name__
    if not isinstance(transform, _KEEP_PIXELS_IN_PLACE):
        raise VistxError(
            f"{name} cannot be kept to the real pixels of a PaddedBatch; apply it to each sample "
            "before pad_collate, or to `batch.data` if the padding may count as pixels"
        )
    inputs = tree_leaves(caller.f_locals.get("inputs"), lambda x: isinstance(x, PaddedBatch))
    if (count := sum(isinstance(each, PaddedBatch) for each in inputs)) > 1:
        raise VistxError(
            f"{name} cannot tell images from targets such as depth maps; give it one PaddedBatch "
            f"at a time, got {count}"
        )
    return [image.as_subclass(tv_tensors.Image) for image in batch.unpad()], batch


def _close(results: Iterable[Any], opened: Any) -> object:
    leaves = list(results)
    if opened is list:
        return leaves
    if opened is None:
        [result] = leaves
        return PaddedBatch(result.data, result.sizes) if isinstance(result, _Whole) else result
    if not isinstance(opened, PaddedBatch):
        kind, sizes = opened
        return (kind if isinstance(leaves[0], Tensor) else PaddedBatch)(leaves[0], sizes)
    first, padding = leaves[0], opened.data
    if first.shape[:-2] != padding.shape[1:-2]:  # it has changed the channels
        padding = padding[..., :1, :, :].expand(-1, *first.shape[:-2], -1, -1)
    data = padding.to(first.dtype, copy=True, memory_format=torch.contiguous_format)
    for slot, (image, (height, width)) in enumerate(zip(leaves, opened.sizes, strict=True)):
        data[slot, ..., :height, :width] = image.as_subclass(Tensor)
    return type(opened)(data, opened.sizes)


for _kind in PaddedBatch, ListedBatch:
    register_pytree_node(_kind, _open, _close)
