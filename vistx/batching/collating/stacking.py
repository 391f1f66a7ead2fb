"""Pad tensors of different sizes into one."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import PIL.Image
import psutil
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.transforms.v2 import functional as F

from vistx.batching.padded import PaddedBatch
from vistx.errors import VistxError, is_out_of_memory
from vistx.transforms._sizes import round_up
from vistx.wording import format_shape

_SURE_TO_FIT = 100_000_000  # bytes
_SIZES_NAMED = 6


class Sequences(NamedTuple):
    """Targets of varying length, as `ctc_loss` takes them."""

    data: Tensor  # (N, S), padded with 0
    lengths: Tensor  # (N,)


def pad_images(samples: Sequence[Any], fill: Any, multiple: int) -> PaddedBatch:
    images = [F.pil_to_tensor(s) if isinstance(s, PIL.Image.Image) else s for s in samples]
    for index, image in enumerate(images):
        if not isinstance(image, Tensor) or image.ndim < 2:
            raise VistxError(
                "a sample must be a PIL image or a (C, H, W) tensor, or hold one, "
                f"got {type(image).__name__} as sample {index}"
            )
    sizes = [(image.shape[-2], image.shape[-1]) for image in images]
    height, width = (round_up(max(side), multiple) for side in zip(*sizes, strict=True))
    return PaddedBatch(stack(images, (height, width), fill, "fill"), sizes)


def pad_sequences(name: object, values: Sequence[Any]) -> Sequences:
    rows = []
    for index, value in enumerate(values):
        try:
            rows.append(row := torch.as_tensor(value))
            if row.ndim != 1 or (row.is_floating_point() and len(row)):
                raise ValueError("it is no row of whole numbers")
        except (TypeError, ValueError, RuntimeError) as error:
            raise VistxError(
                f"the sequence {name!r} must be a row of whole numbers, such as the indices of a "
                f"text's characters, got {value!r:.60} in sample {index}"
            ) from error
    data = pad_sequence([row.long() for row in rows], batch_first=True)
    return Sequences(data, torch.tensor(list(map(len, rows))))


def stack(items: Sequence[Tensor], size: Sequence[int], fill: Any, name: str) -> Tensor:
    first = items[0]
    for index, item in enumerate(items):
        if item.shape[:-2] != first.shape[:-2] or item.dtype != first.dtype:
            raise VistxError(
                "the samples of a batch may differ only in height and width; convert them to one "
                f"dtype and number of channels, got {tuple(first.shape)} {first.dtype} as sample 0 "
                f"and {tuple(item.shape)} {item.dtype} as sample {index}"
            )
    dtype, data = first.dtype, _room_for(items, size)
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


def _room_for(items: Sequence[Tensor], size: Sequence[int]) -> Tensor:
    first = items[0].as_subclass(Tensor)
    shape = len(items), *first.shape[:-2], *size
    needed = math.prod(shape) * first.element_size()
    try:
        # The system grants more than it has, and ends the process once that is written to.
        if first.is_cpu and needed > _SURE_TO_FIT and needed > psutil.virtual_memory().available:
            raise MemoryError
        return first.new_empty(shape)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        # The tallest and the widest first, since they make the shape.
        sizes = [tuple(item.shape[-2:]) for item in items]
        extremes = max(sizes), max(sizes, key=lambda each: each[::-1])
        named = list(dict.fromkeys([*extremes, *sizes]))
        listed = ", ".join(map(str, named[:_SIZES_NAMED]))
        more = " and others" if named[_SIZES_NAMED:] else ""
        raise VistxError(
            f"a padded batch of {format_shape(shape)} needs {needed / 1e9:,.1f} GB, which is more "
            "memory than is free; shrink the largest images, or batch them with "
            f"BucketBatchSampler(max_pixels=...), got the (height, width) sizes {listed}{more}"
        ) from error
