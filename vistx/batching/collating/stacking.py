"""Pad tensors of different sizes, and stack them into one.

A `Column` is a list with one value from each sample of a batch, such as all their images.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import PIL.Image
import psutil
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.transforms.v2 import functional as F

from vistx.batching.collating.fields import Column
from vistx.batching.padded import PaddedBatch
from vistx.errors import VistxError, is_out_of_memory
from vistx.transforms._sizes import round_up
from vistx.wording import format_shape

FillValue = float | Sequence[float]
"""The value of padding: one number, or a number for each channel."""

# A batch of up to this many bytes is assumed to fit, which saves asking the system each time.
MAX_UNCHECKED_BYTES = 100_000_000
# The error for a batch that does not fit lists at most this many sizes, to stay readable.
MAX_SIZES_IN_MESSAGE = 6


class Sequences(NamedTuple):
    """A batch of targets that vary in length, as `ctc_loss` takes them.

    Attributes:
        data: (N, S) the targets, padded with 0.
        lengths: (N,) the true length of each target.
    """

    data: Tensor
    lengths: Tensor


def pad_images(column: Column, fill: FillValue, multiple: int) -> PaddedBatch:
    """Pad PIL images or (..., H, W) tensors to their greatest sides, rounded up to `multiple`."""
    images = []
    for index, image in enumerate(column):
        if isinstance(image, PIL.Image.Image):
            image = F.pil_to_tensor(image)
        if not isinstance(image, Tensor) or image.ndim < 2:
            raise VistxError(
                "a sample must be a PIL image or a (C, H, W) tensor, or hold one, "
                f"got {type(image).__name__} as sample {index}"
            )
        images.append(image)

    sizes = [(image.shape[-2], image.shape[-1]) for image in images]
    heights, widths = zip(*sizes, strict=True)
    padded_size = (round_up(max(heights), multiple), round_up(max(widths), multiple))
    return PaddedBatch(pad_and_stack(images, padded_size, fill, fill_name="fill"), sizes)


def pad_sequences(key: object, column: Column) -> Sequences:
    """Pad rows of whole numbers with 0 to the longest. `key` names the field in an error."""
    rows = []
    for index, value in enumerate(column):
        try:
            rows.append(_to_row_of_integers(value))
        except (TypeError, ValueError, RuntimeError) as error:
            raise VistxError(
                f"the sequence {key!r} must be a row of whole numbers, such as the indices of a "
                f"text's characters, got {value!r:.60} in sample {index}"
            ) from error
    lengths = torch.tensor([len(row) for row in rows])
    return Sequences(pad_sequence(rows, batch_first=True), lengths)


def _to_row_of_integers(value: object) -> Tensor:
    row = torch.as_tensor(value)
    # An empty list becomes a float tensor, and is a valid row all the same.
    if row.ndim != 1 or (row.is_floating_point() and len(row) > 0):
        raise ValueError("it is no row of whole numbers")
    return row.long()


def pad_and_stack(
    items: Sequence[Tensor], size: Sequence[int], fill: FillValue, *, fill_name: str
) -> Tensor:
    """Pad tensors on the right and at the bottom, and stack them.

    Args:
        items: N tensors, each (..., h, w), that differ only in their last two axes.
        size: The (H, W) to pad them to.
        fill: The value of the padding.
        fill_name: The name of the user's argument that gave `fill`, for the error message.

    Returns:
        A plain (N, ..., H, W) tensor with the dtype and the device of the items.
    """
    first = items[0]
    for index, item in enumerate(items):
        if item.shape[:-2] != first.shape[:-2] or item.dtype != first.dtype:
            raise VistxError(
                "the samples of a batch may differ only in height and width; convert them to one "
                f"dtype and number of channels, got {tuple(first.shape)} {first.dtype} as sample 0 "
                f"and {tuple(item.shape)} {item.dtype} as sample {index}"
            )

    batch = _allocate_batch(items, size)
    try:
        _fill_batch(batch, fill)
    except (TypeError, ValueError, RuntimeError) as error:
        raise VistxError(
            f"{fill_name} must be a number, or one for each channel, that fits {first.dtype}, "
            f"got {fill!r}"
        ) from error

    for index, item in enumerate(items):
        height, width = item.shape[-2:]
        batch[index, ..., :height, :width] = item.as_subclass(Tensor)
    return batch


def _fill_batch(batch: Tensor, fill: FillValue) -> None:
    """Set every value of an (N, H, W) or (N, ..., C, H, W) batch to `fill`."""
    values = torch.tensor(fill, dtype=torch.float64).reshape(-1, 1, 1)  # (1 or C, 1, 1)
    if not batch.is_floating_point():
        round_trip = values.to(batch.dtype).double()
        if not torch.equal(round_trip, values):
            raise ValueError("the dtype cannot hold it")
    # `expand` raises for a wrong number of values. Plain broadcasting would accept fill=(1, 2, 3)
    # for three (H, W) masks, and give each mask another value.
    num_channels = batch.shape[-3] if batch.ndim > 3 else 1
    one_image = values.to(batch).expand(num_channels, *batch.shape[-2:])
    batch[:] = one_image


def _allocate_batch(items: Sequence[Tensor], size: Sequence[int]) -> Tensor:
    """Return an uninitialised (N, ..., H, W) tensor, or raise if there is not enough memory."""
    first = items[0].as_subclass(Tensor)
    shape = (len(items), *first.shape[:-2], *size)
    num_bytes = math.prod(shape) * first.element_size()
    try:
        # Linux overcommits: `new_empty` would succeed, and the process be killed as it fills it.
        must_check = first.is_cpu and num_bytes > MAX_UNCHECKED_BYTES
        if must_check and num_bytes > psutil.virtual_memory().available:
            raise MemoryError
        return first.new_empty(shape)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise VistxError(
            f"a padded batch of {format_shape(shape)} needs {num_bytes / 1e9:,.1f} GB, which is "
            "more memory than is free; shrink the largest images, or batch them with "
            "BucketBatchSampler(max_pixels=...), got the (height, width) sizes "
            f"{_format_sizes(items)}"
        ) from error


def _format_sizes(items: Sequence[Tensor]) -> str:
    """List a few distinct sizes. The tallest and widest go first, since they set the shape."""
    sizes = [tuple(item.shape[-2:]) for item in items]
    tallest = max(sizes)
    widest = max(sizes, key=lambda size: size[::-1])
    distinct_sizes = list(dict.fromkeys([tallest, widest, *sizes]))
    text = ", ".join(map(str, distinct_sizes[:MAX_SIZES_IN_MESSAGE]))
    if len(distinct_sizes) > MAX_SIZES_IN_MESSAGE:
        text += " and others"
    return text
