"""From what the model returns to each image's own output."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vistx.ragged.dispatch.by_image import split_by_image
from vistx.ragged.dispatch.tensor import Ragged
from vistx.ragged.trees import leaves, map_leaves


class ImageOutput(NamedTuple):
    """Of one image, as a batch of one."""

    tree: Any
    has_batch: list[bool]  # for each leaf


def own_outputs(output: object, count: int) -> list[Any]:
    """As copies: a view would keep the whole batch alive, and autograd lets nothing write to it."""
    tensors = (leaf for leaf in leaves(output) if isinstance(leaf, Tensor))
    return split_by_image(output, count, {id(tensor): _copies(tensor, count) for tensor in tensors})


def _copies(tensor: Tensor, count: int) -> list[Tensor]:
    if type(tensor) is not Ragged:
        pieces = [tensor] * count
    elif tensor.is_packed and tensor.has_one_shape:
        return list(torch.ops.aten.unbind_copy(tensor.real_tensor.contiguous()))
    else:
        pieces = tensor.pieces()
    return [piece.clone(memory_format=torch.contiguous_format) for piece in pieces]


def without_batches(outputs: Sequence[ImageOutput]) -> list[Any]:
    """A first side that is 1 for only some of the images is no batch dimension."""
    flags = [output.has_batch for output in outputs]
    if len(set(map(len, flags))) == 1:
        flags = [list(map(all, zip(*flags, strict=True)))] * len(flags)
    return [_without(output.tree, own) for output, own in zip(outputs, flags, strict=True)]


def _without(tree: object, has_batch: list[bool]) -> object:
    flags = iter(has_batch)
    return map_leaves(lambda leaf: leaf.squeeze(0).contiguous() if next(flags) else leaf, tree)
