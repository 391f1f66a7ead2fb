"""The images that a model is given, and running it on one of them."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

from vistx.batching.padded import PaddedBatch
from vistx.errors import VistxError, is_out_of_memory
from vistx.ragged.packing.grids import Grid, IndexCache
from vistx.ragged.packing.numbers import merge_values
from vistx.ragged.packing.packed import Packed, shape_of
from vistx.wording import summarize_error

Images = Sequence[torch.Tensor] | PaddedBatch


def device_of(model: nn.Module) -> torch.device | None:
    return next((tensor.device for tensor in chain(model.parameters(), model.buffers())), None)


def as_images(images: Images) -> list[torch.Tensor]:
    """Plain (C, H, W) tensors of one dtype and number of channels."""
    if isinstance(images, PaddedBatch):
        images = images.unpad()
    is_stack = isinstance(images, torch.Tensor) and images.ndim == 4
    if not (is_stack or isinstance(images, Sequence)):
        raise VistxError(f"images must be a list of tensors or a PaddedBatch, got {_kind(images)}")
    for index, image in enumerate(images):
        if not isinstance(image, torch.Tensor) or image.ndim != 3 or not image.numel():
            raise VistxError(f"image {index} must be a (C, H, W) tensor, got {_kind(image)}")
        if (len(image), image.dtype) != (len(images[0]), images[0].dtype):
            raise VistxError(
                f"the images may differ only in height and width, got {_kind(images[0])} as "
                f"image 0 and {_kind(image)} as image {index}"
            )
    return [image.as_subclass(torch.Tensor) for image in images]


def pack_images(
    images: Sequence[torch.Tensor], indices: IndexCache, device: torch.device
) -> Packed:
    """With the channels last in memory. It packs where the images are, and moves them as one."""
    shape = 1, *shape_of(images)
    grid = Grid(shape, (0, 2, 3), len(images))
    table = torch.cat([image.to(images[0].device).flatten(1) for image in images], 1).T
    return Packed.from_table(table.to(device).contiguous(), grid, indices)


def pack_padded(
    batch: PaddedBatch, group: Sequence[int], indices: IndexCache, device: torch.device
) -> Packed:
    """As `pack_images` of these images of the batch, without a copy for each."""
    _, channels, height, width = batch.data.shape
    shape = (
        1,
        channels,
        *map(merge_values, zip(*(batch.sizes[index] for index in group), strict=True)),
    )
    grid = Grid(shape, (0, 2, 3), len(group))
    rows = grid.rows_at(np.array(group) * channels * height * width, {2: width, 3: 1})
    planes = torch.arange(channels, device=batch.data.device) * (height * width)
    places = indices.index_of(rows, batch.data.device)[:, None] + planes
    table = batch.data.flatten().index_select(0, places.flatten()).view_as(places)
    return Packed.from_table(table.to(device), grid, indices)


def run_alone(
    model: nn.Module, image: torch.Tensor, index: int, /, *args: Any, **kwargs: Any
) -> Any:
    try:
        # A copy, since a model may write to its input.
        return model(image[None].clone(memory_format=torch.contiguous_format), *args, **kwargs)
    except Exception as error:  # a model may raise anything
        if is_out_of_memory(error):
            raise
        name, where = type(model).__name__, f"image {index}, {_kind(image)}"
        raise VistxError(f"{name} fails on {where}: {summarize_error(error)}") from error


def without_batch(leaf: Any) -> Any:
    is_batch = isinstance(leaf, torch.Tensor) and leaf.shape[:1] == (1,)
    return leaf[0].contiguous() if is_batch else leaf


def _kind(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return f"a {tuple(value.shape)} {str(value.dtype).removeprefix('torch.')} tensor"
    return type(value).__name__
