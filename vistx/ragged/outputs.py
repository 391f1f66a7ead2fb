"""Turn what the model returns into one output for each image, without the batch dimension.

`vistx.exact` calls the model once for images of different sizes, with a `Ragged`: a tensor that
looks like a batch of one image and represents all the images. The model's output is a *tree*, such
as a nested tuple or dict, whose *leaves* include Ragged tensors. A *piece* is one image's own part
of a Ragged.

There are two steps. `split_ragged_output` gives each image its own tree. The caller makes an
`ImageOutput` of each, with the flags that `BatchAxis` gives, and `drop_batch_dims` takes those.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vistx.ragged.dispatch.by_image import split_by_image
from vistx.ragged.dispatch.tensor import Ragged
from vistx.ragged.trees import leaves, map_leaves


class ImageOutput(NamedTuple):
    """What the model returns for one image, still as a batch of one.

    Attributes:
        tree: A tensor, or a container of tensors such as a tuple or dict.
        has_batch_dims: For each leaf of the tree, whether it seems to start with a batch dimension.
    """

    tree: object
    has_batch_dims: list[bool]


def split_ragged_output(output: object, image_count: int) -> Sequence[object]:
    """Return each image's part of an output that holds Ragged tensors.

    The parts are copies. A view would keep the whole batch alive, and autograd lets nothing write
    to a view that `split` or `unbind` has made.
    """
    pieces_by_id = {}
    for leaf in leaves(output):
        if isinstance(leaf, Tensor):
            pieces_by_id[id(leaf)] = _copy_pieces(leaf, image_count)
    return split_by_image(output, image_count, pieces_by_id)


def _copy_pieces(tensor: Tensor, image_count: int) -> list[Tensor]:
    if type(tensor) is not Ragged:
        pieces = [tensor] * image_count
    elif tensor.is_packed and tensor.has_one_shape:
        # The pieces are the rows of one stacked tensor, so one operation copies them all.
        return list(torch.ops.aten.unbind_copy(tensor.real_tensor.contiguous()))
    else:
        pieces = tensor.pieces()
    return [piece.clone(memory_format=torch.contiguous_format) for piece in pieces]


def drop_batch_dims(outputs: Sequence[ImageOutput]) -> list[object]:
    """Return each image's output without the batch dimension of its tensors."""
    flags_by_image = [output.has_batch_dims for output in outputs]
    leaf_counts = {len(flags) for flags in flags_by_image}
    if len(leaf_counts) > 1:  # the images' leaves do not correspond
        return [_squeeze_leaves(output.tree, output.has_batch_dims) for output in outputs]

    # If one image has (1, 4) boxes and another (3, 4), that 1 is not a batch dimension.
    common_flags = [all(flags) for flags in zip(*flags_by_image, strict=True)]
    return [_squeeze_leaves(output.tree, common_flags) for output in outputs]


def _squeeze_leaves(tree: object, has_batch_dims: list[bool]) -> object:
    flags = iter(has_batch_dims)

    def squeeze(leaf: Tensor) -> Tensor:
        if next(flags):
            return leaf.squeeze(0).contiguous()
        return leaf

    return map_leaves(squeeze, tree)
