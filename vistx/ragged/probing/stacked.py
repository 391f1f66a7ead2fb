"""Split a model's output for an ordinary batch into one output for each image.

In training, `vistx.exact` runs images of one size through the plain model as a *stack*, an ordinary
(N, C, H, W) batch. The output may be a nested tuple or dict, whose values are its *leaves*.

A tensor's shape alone does not show which dimension is the batch, since any dimension may be as
long as the batch by chance. So a *trial* runs the model on another number of noise images, and the
shapes are compared:

    3 images      4 noise images      each image gets
    (3, 3)        (4, 3)              its row
    (9, 3, 5)     (9, 4, 5)           its slice, as (9, 1, 5)
    (3,)          (3,)                the whole tensor
    (6, 4)        (8, 4)              nothing, since no dimension is the batch

One leaf of the last kind is enough to discard the stack's output. The images then run again, as
images of different sizes do.
"""

from collections.abc import Sequence
from enum import Enum
from numbers import Number

import torch
from torch import Tensor

from vistx.errors import VistxError
from vistx.ragged.arguments import FurtherArguments
from vistx.ragged.probing.trials import NoiseBatch, Trials
from vistx.ragged.trees import form_of, leaves, with_leaves


class NoBatchDim(Enum):
    """The reason why an output has no dimension with one entry for each image."""

    SHARED = "it is one for the whole batch, as a loss is"
    UNSPLITTABLE = "it grows with the batch in another way, as a row for each box found does"


def split_stack_output(
    output: object, arguments: FurtherArguments, trials: Trials
) -> list[object] | None:
    """Return each image's part of a stack's output, or None if its shapes do not show the parts."""
    image_count = trials.image_count
    output_leaves = leaves(output)
    # The answer is reused for an output with the same nesting, in which the same dimensions are as
    # long as the batch.
    possible_dims = tuple(_sides_equal_to(image_count, leaf) for leaf in output_leaves)
    cache_key = ("batch dims", form_of(output), possible_dims)
    batch_dims = trials.cached(cache_key, lambda: _find_batch_dims(output, arguments, trials))
    if NoBatchDim.UNSPLITTABLE in batch_dims:
        _check_no_loss(output_leaves)
        return None

    pieces_by_leaf = []
    for leaf, batch_dim in zip(output_leaves, batch_dims, strict=True):
        pieces_by_leaf.append(_split_leaf(leaf, batch_dim, image_count))
    outputs = []
    for index in range(image_count):
        own_leaves = [pieces[index] for pieces in pieces_by_leaf]
        outputs.append(with_leaves(output, own_leaves))
    return outputs


def _sides_equal_to(length: int, leaf: object) -> tuple[bool, ...]:
    shape = getattr(leaf, "shape", ())
    return tuple(side == length for side in shape)


def _find_batch_dims(
    output: object, arguments: FurtherArguments, trials: Trials
) -> list[int | NoBatchDim]:
    """Return the batch dimension of each leaf of the output, by a trial of another batch size."""
    # Each list has the indices of the images that the noise stands for, such as [0, 1, 2, 0].
    one_more = trials.rows_of_larger_batch()
    twice_as_many = list(range(trials.image_count)) * 2  # for a model that takes images in pairs
    for rows in (one_more, twice_as_many):
        result = trials.run(NoiseBatch(rows, arguments))
        if result is None or form_of(result.output) != form_of(output):
            continue
        batch_dims = []
        for leaf, trial_leaf in zip(leaves(output), leaves(result.output), strict=True):
            batch_dims.append(_batch_dim(leaf, trials.image_count, trial_leaf, len(rows)))
        return batch_dims

    # No other batch size works, so only a scalar loss can be recognised.
    return [
        NoBatchDim.SHARED if _is_loss(leaf) else NoBatchDim.UNSPLITTABLE for leaf in leaves(output)
    ]


def _batch_dim(
    leaf: object, row_count: int, trial_leaf: object, trial_row_count: int
) -> int | NoBatchDim:
    """Return the first dimension that is as long as the batch in both the call and the trial."""
    if isinstance(leaf, Number | str | None):
        return NoBatchDim.SHARED
    if not isinstance(leaf, Tensor) or not isinstance(trial_leaf, Tensor):
        return NoBatchDim.UNSPLITTABLE
    if leaf.shape == trial_leaf.shape:
        return NoBatchDim.SHARED
    for dim, (side, trial_side) in enumerate(zip(leaf.shape, trial_leaf.shape, strict=False)):
        if side == row_count and trial_side == trial_row_count:
            return dim
    return NoBatchDim.UNSPLITTABLE


def _is_loss(leaf: object) -> bool:
    return isinstance(leaf, Tensor) and leaf.ndim == 0


def _check_no_loss(output_leaves: Sequence[object]) -> None:
    """Raise if the output has a scalar loss, which would change if the images ran separately."""
    if any(map(_is_loss, output_leaves)):
        raise VistxError(
            "the model returns a loss of the batch beside an output that exact cannot split by "
            "image, since no side of it is the batch. Give that output a batch dimension, or "
            "pass alone=True for each image's own loss"
        )


def _split_leaf(leaf: object, batch_dim: int | NoBatchDim, image_count: int) -> Sequence[object]:
    """Return each image's piece of a leaf. A batch dimension stays unless it comes first."""
    if not isinstance(leaf, Tensor):
        return [leaf] * image_count
    if isinstance(batch_dim, NoBatchDim):
        # A leading 1 is dropped, as it is from the outputs for images of different sizes.
        views = [leaf.squeeze(0)] * image_count
    elif batch_dim == 0:
        views = list(leaf.unbind())
    else:
        views = list(leaf.split(1, batch_dim))
    # They are copied, since autograd lets nothing write to a view that a split has made.
    return [view.clone(memory_format=torch.contiguous_format) for view in views]
