"""Check the images that `vistx.exact` is given, and pack them or run the model on one of them.

`exact` runs images of different sizes together if it can, and else each alone. To *pack* them is to
copy them into a `Packed`: one table with a row for each pixel and a column for each channel, and no
padding. A `Grid` gives the order of the rows.

A Packed has the shape of a batch of one, in which a side may hold a number for each image. Images
of 4x5 and 6x7 pixels have the shape (1, C, 4|6, 5|7).
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from vistx.batching.padded import PaddedBatch
from vistx.errors import VistxError, is_out_of_memory
from vistx.ragged.packing.grids import Grid, IndexCache
from vistx.ragged.packing.numbers import merge_values
from vistx.ragged.packing.packed import Packed, shape_of
from vistx.wording import summarize_error

Images = Sequence[Tensor] | PaddedBatch
"""A caller gives the images as a list of (C, H, W) tensors, or as a padded batch."""

_HEIGHT_DIM = 2
_WIDTH_DIM = 3
# (N, H, W) are flattened into rows. The channels are the columns, so they come last in memory.
_ROW_DIMS = (0, _HEIGHT_DIM, _WIDTH_DIM)


class Workload:
    """A model, together with the images of one call.

    Attributes:
        model: The model.
        layers: The model and all its submodules.
        is_training: Whether any layer is in training mode.
        images: Each image as a plain (C, H, W) tensor, still on the device where it was given.
        padded_batch: The batch that holds the images, or None if they were given as a list.
        device: Where the model runs. A model with no tensors runs where the images are.
    """

    def __init__(self, model: nn.Module, images: Images) -> None:
        self.model = model
        self.images = check_images(images)
        self.padded_batch = images if isinstance(images, PaddedBatch) else None
        self.layers = list(model.modules())
        self.is_training = any(layer.training for layer in self.layers)

        device = device_of(model)
        if device is None and self.images:
            device = self.images[0].device
        self.device = device or torch.device("cpu")

    def pack(self, group: Sequence[int], index_cache: IndexCache) -> Packed:
        """Pack the images at these positions into one table, on the model's device."""
        if self.padded_batch is not None:
            return _pack_from_batch(self.padded_batch, group, index_cache, self.device)
        images = [self.images[index] for index in group]
        return _pack_from_list(images, index_cache, self.device)


def device_of(model: nn.Module) -> torch.device | None:
    """Return the device of a model's first parameter or buffer, or None if it has neither."""
    for tensor in chain(model.parameters(), model.buffers()):
        return tensor.device
    return None


def check_images(images: Images) -> list[Tensor]:
    """Return the images as plain (C, H, W) tensors. Raise if their dtypes or C differ."""
    if isinstance(images, PaddedBatch):
        images = images.unpad()
    is_stack = isinstance(images, Tensor) and images.ndim == 4
    if not (is_stack or isinstance(images, Sequence)):
        raise VistxError(
            f"images must be a list of tensors or a PaddedBatch, got {_describe(images)}"
        )

    for index, image in enumerate(images):
        if not isinstance(image, Tensor) or image.ndim != 3 or image.numel() == 0:
            raise VistxError(f"image {index} must be a (C, H, W) tensor, got {_describe(image)}")
        first = images[0]
        if len(image) != len(first) or image.dtype != first.dtype:
            raise VistxError(
                f"the images may differ only in height and width, got {_describe(first)} as "
                f"image 0 and {_describe(image)} as image {index}"
            )
    return [image.as_subclass(Tensor) for image in images]


def _pack_from_list(
    images: Sequence[Tensor], index_cache: IndexCache, device: torch.device
) -> Packed:
    """Pack the images where the first one is, and move them to the device in one copy."""
    shape = (1, *shape_of(images))
    grid = Grid(shape, _ROW_DIMS, len(images))
    flat_images = [image.to(images[0].device).flatten(1) for image in images]  # each (C, H * W)
    table = torch.cat(flat_images, dim=1).T
    return Packed.from_table(table.to(device).contiguous(), grid, index_cache)


def _pack_from_batch(
    batch: PaddedBatch, group: Sequence[int], index_cache: IndexCache, device: torch.device
) -> Packed:
    """Pack some images of a padded batch by one gather, without a copy for each image."""
    _, channels, padded_height, padded_width = batch.data.shape
    sizes = [batch.sizes[index] for index in group]
    heights, widths = zip(*sizes, strict=True)
    shape = (1, channels, merge_values(heights), merge_values(widths))
    grid = Grid(shape, _ROW_DIMS, len(group))

    # Find where each real value lies in the flattened batch, as (pixels, channels).
    channel_stride = padded_height * padded_width
    image_starts = np.array(group) * channels * channel_stride
    pixel_offsets = grid.strided_offsets(
        image_starts, strides={_HEIGHT_DIM: padded_width, _WIDTH_DIM: 1}
    )
    channel_offsets = torch.arange(channels, device=batch.data.device) * channel_stride
    offsets_on_device = index_cache.index_of(pixel_offsets, batch.data.device)
    positions = offsets_on_device[:, None] + channel_offsets

    table = batch.data.flatten().index_select(0, positions.flatten()).view_as(positions)
    return Packed.from_table(table.to(device), grid, index_cache)


def run_alone(
    model: nn.Module, image: Tensor, index: int, /, *args: object, **kwargs: object
) -> object:
    """Run a model on one (C, H, W) image as a batch of one, and return its output as it is.

    Raises:
        VistxError: The model has failed. The message names the image by its `index`.
    """
    try:
        # The image is copied, since a model may write to its input.
        batch = image[None].clone(memory_format=torch.contiguous_format)
        return model(batch, *args, **kwargs)
    except Exception as error:  # a model may raise anything
        if is_out_of_memory(error):
            raise
        raise VistxError(
            f"{type(model).__name__} fails on image {index}, {_describe(image)}: "
            f"{summarize_error(error)}"
        ) from error


def _describe(value: object) -> str:
    """Return a phrase such as "a (3, 20, 30) float32 tensor", or else the value's type."""
    if not isinstance(value, Tensor):
        return type(value).__name__
    dtype = str(value.dtype).removeprefix("torch.")
    return f"a {tuple(value.shape)} {dtype} tensor"
