"""PaddedBatch, a batch of images of different sizes, and its pytree support.

A *pytree* is torch's name for nested containers of tensors. Trainers flatten a batch into its
tensors to move or cast it, and torchvision's v2 transforms flatten their input to find the images.
A v2 transform would silently skip a class that it cannot flatten. So PaddedBatch is registered as a
pytree node, and looks at the call stack to see who is flattening it:

    who flattens it                              what they get
    any code but a v2 transform                  the padded `data`
    a transform that moves no pixel              each image without its padding
    v2.Lambda                                    the batch itself
    any other transform                          an error

A ListedBatch is also a list, so in the last two cases it is flattened into its images.
"""

from collections.abc import Iterable
from dataclasses import InitVar, dataclass, replace
from enum import Enum, auto
from types import FrameType
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from vistx._compat import frames, owner_of, register_pytree_node, tree_leaves
from vistx.errors import VistxError

# These transforms leave each pixel where it is, so the sizes of a batch stay true.
PIXELS_IN_PLACE_TRANSFORMS = (
    v2.Normalize,
    v2.ToDtype,
    v2.ConvertImageDtype,
    v2.ToImage,
    v2.ToPureTensor,
    v2.Identity,
    v2.ColorJitter,
    v2.Grayscale,
    v2.RGB,
    v2.RandomInvert,
    v2.RandomPosterize,
    v2.RandomSolarize,
    v2.RandomAutocontrast,
    v2.RandomEqualize,
    v2.RandomAdjustSharpness,
    v2.GaussianBlur,
    v2.GaussianNoise,
)


# Lightning casts a dataclass by assigning to its fields, and wants a batch size from each field.
# So this dataclass is not frozen, and `sizes` is not one of its fields.
@dataclass(init=False, eq=False, repr=False)
class PaddedBatch:
    """A batch of images that are padded on the right and at the bottom to one size.

    A v2 transform that moves no pixel, such as Normalize, acts on the real pixels only. The
    padding keeps its value: 255 stays 255.0 after ToDtype(scale=True). Other transforms raise an
    error.

    Attributes:
        data: (N, C, H, W); for clips, (N, C, T, H, W) or (N, T, C, H, W).
        sizes: Each image's true (height, width).
    """

    data: Tensor
    if not TYPE_CHECKING:  # to a type checker, an InitVar is not an attribute
        # `dataclasses.replace` carries an InitVar over to the copy only if it has a default.
        sizes: InitVar[list[tuple[int, int]]] = None

    def __init__(self, data: Tensor, sizes: list[tuple[int, int]]) -> None:
        self.sizes = sizes
        self.data = data

    @property
    def mask(self) -> Tensor:
        """Return an (N, H, W) bool tensor on the data's device, which is True at real pixels."""
        device = self.data.device
        heights, widths = torch.tensor(self.sizes, device=device).T  # (N,) each
        rows = torch.arange(self.data.shape[-2], device=device)
        columns = torch.arange(self.data.shape[-1], device=device)
        is_real_row = rows[:, None] < heights[:, None, None]  # (N, H, 1)
        is_real_column = columns < widths[:, None, None]  # (N, 1, W)
        return is_real_row & is_real_column

    def unpad(self) -> list[Tensor]:
        """Return the images without their padding, as views of `data`."""
        images_and_sizes = zip(self.data, self.sizes, strict=True)
        return [image[..., :height, :width] for image, (height, width) in images_and_sizes]

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Return a batch whose data is moved or cast. The arguments are those of `Tensor.to`."""
        return replace(self, data=self.data.to(*args, **kwargs))

    def pin_memory(self) -> Self:
        """Return a batch whose data is in pinned memory. DataLoader calls this method."""
        return replace(self, data=self.data.pin_memory())

    def numel(self) -> int:
        """Return the number of real values. The Hugging Face Trainer counts operations by it."""
        return sum(image.numel() for image in self.unpad())

    def __len__(self) -> int:
        return len(self.sizes)

    def __repr__(self) -> str:
        shape = tuple(self.data.shape)
        return f"PaddedBatch(shape={shape}, dtype={self.data.dtype}, sizes={self.sizes})"


class ListedBatch(PaddedBatch, list[Tensor]):
    """A PaddedBatch that is also the list of its unpadded images.

    For samples such as (image, depth, boxes), `pad_collate` gives (PaddedBatch, ListedBatch, list).
    So a loop can use the depths as an image, by `.data`, or as a target, one by one like the boxes.

    Args:
        data, sizes: As for PaddedBatch.
        images: The elements of the list. By default they are cut out of `data`.
    """

    def __init__(
        self, data: Tensor, sizes: list[tuple[int, int]], images: Iterable[Tensor] | None = None
    ) -> None:
        vars(self).update(data=data, sizes=sizes)  # an assignment would call `__setattr__`
        if images is None:
            self._list_images_from_data()
        else:
            self[:] = images

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "data":  # Lightning casts a batch in this way, and the list must follow
            self._list_images_from_data()

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.data, self.sizes, list(self))

    def _list_images_from_data(self) -> None:
        self[:] = [image.contiguous() for image in self.unpad()]


class _OpaqueBatch(PaddedBatch):
    """A subclass that is not registered as a pytree node, so it reaches v2.Lambda in one piece."""


class _FlattenedAs(Enum):
    """The two ways of flattening that `_unflatten` can undo from the leaves alone."""

    LIST_OF_IMAGES = auto()
    OPAQUE_BATCH = auto()


_TypeAndSizes = tuple[type[PaddedBatch], list[tuple[int, int]]]
_FlattenContext = _TypeAndSizes | PaddedBatch | _FlattenedAs
"""What `_unflatten` needs besides the leaves, which are the values that `_flatten` returned.

    the leaves                       the context
    the padded data                  the type and the sizes of the batch
    each image without its padding   the batch, whose padding is put back around them
    a ListedBatch's images           LIST_OF_IMAGES
    the batch, for v2.Lambda         OPAQUE_BATCH
"""


def _flatten(batch: PaddedBatch) -> tuple[list[Any], _FlattenContext]:
    """Return the leaves of a batch and their context, in the form that suits the calling code."""
    caller = _find_flattening_frame()
    transform = owner_of(caller)  # the `self` of the calling method
    if not isinstance(transform, v2.Transform):
        return [batch.data], (type(batch), batch.sizes)

    if isinstance(transform, PIXELS_IN_PLACE_TRANSFORMS):
        # torchvision flattens in `forward(self, *inputs)`. Under another name, nothing is checked.
        _check_is_only_batch(transform, caller.f_locals.get("inputs"))
        return [image.as_subclass(tv_tensors.Image) for image in batch.unpad()], batch
    if isinstance(batch, list):  # a ListedBatch
        return list(batch), _FlattenedAs.LIST_OF_IMAGES
    if isinstance(transform, v2.Lambda):
        return [_OpaqueBatch(batch.data, batch.sizes)], _FlattenedAs.OPAQUE_BATCH
    raise VistxError(
        f"{type(transform).__name__} cannot be kept to the real pixels of a PaddedBatch; apply it "
        "to each sample before pad_collate, or to `batch.data` if the padding may count as pixels"
    )


def _find_flattening_frame() -> FrameType:
    """Return the nearest frame on the call stack that is outside this module and torch's pytree."""
    inner_modules = (__name__, "torch.utils.")

    def is_outside(frame: FrameType) -> bool:
        return not frame.f_globals.get("__name__", "").startswith(inner_modules)

    return next(filter(is_outside, frames()))


def _check_is_only_batch(transform: v2.Transform, inputs: object) -> None:
    """Raise if the `inputs` of a transform's call hold more than one PaddedBatch."""
    leaves = tree_leaves(inputs, is_leaf=lambda node: isinstance(node, PaddedBatch))
    num_batches = sum(isinstance(leaf, PaddedBatch) for leaf in leaves)
    if num_batches > 1:
        raise VistxError(
            f"{type(transform).__name__} cannot tell images from targets such as depth maps; give "
            f"it one PaddedBatch at a time, got {num_batches}"
        )


def _unflatten(new_leaves: Iterable[Any], context: _FlattenContext) -> object:
    """Undo `_flatten`, with leaves that the caller may have replaced by anything."""
    leaves = list(new_leaves)
    if isinstance(context, PaddedBatch):
        return _pad_like(leaves, context)
    if context is _FlattenedAs.LIST_OF_IMAGES:
        return leaves
    if context is _FlattenedAs.OPAQUE_BATCH:
        [result] = leaves
        if isinstance(result, _OpaqueBatch):
            return PaddedBatch(result.data, result.sizes)
        return result

    batch_type, sizes = context
    data = leaves[0]
    if not isinstance(data, Tensor):
        batch_type = PaddedBatch  # a ListedBatch could not cut its images out of this value
    return batch_type(data, sizes)


def _pad_like(images: list[Tensor], original: PaddedBatch) -> PaddedBatch:
    """Return a batch of transformed images, whose padding has the values of `original`."""
    channels = images[0].shape[:-2]
    background = original.data
    if channels != background.shape[1:-2]:
        # The transform has changed the channels, so all take the padding of the first channel.
        background = background[..., :1, :, :].expand(-1, *channels, -1, -1)
    data = background.to(images[0].dtype, copy=True, memory_format=torch.contiguous_format)
    for index, (height, width) in enumerate(original.sizes):
        data[index, ..., :height, :width] = images[index].as_subclass(Tensor)
    return type(original)(data, original.sizes)


register_pytree_node(PaddedBatch, _flatten, _unflatten)
register_pytree_node(ListedBatch, _flatten, _unflatten)
