"""The rules of `vistx.exact` for the losses that a model computes in its own `forward`.

`exact` runs a model on images of different sizes as if each were alone. A rule gets a `Packed` for
a tensor that differs between the images, and a plain Tensor for one that they all share. If a
`require` fails, the call runs in a slower way, and `otherwise` tells the user why.

Each image gets a loss of its own: the loss of every position is computed in one call, and is then
summed or averaged within each image. With squared errors of 1, 3 in one image and 2, 2, 8 in
another, `F.mse_loss` gives 2 and 4.

`vistx.ragged.dispatch.class_losses` rescales a cross-entropy in training, so that the mean of the
images' losses equals the loss of the batch.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation
from vistx.ragged.packing.numbers import is_same
from vistx.ragged.packing.packed import Packed
from vistx.ragged.rules.layout import squeeze, unsqueeze
from vistx.ragged.rules.pointwise import elementwise
from vistx.ragged.rules.reductions import reduce_mean, reduce_sum
from vistx.ragged.rules.table import MayVary, NotBatched, require, require_maps, rule


@rule(F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss, may_vary=MayVary.ANYTHING)
@rule(F.binary_cross_entropy, F.binary_cross_entropy_with_logits, may_vary=MayVary.ANYTHING)
def elementwise_loss(
    func: Operation,
    x: Packed | Tensor,
    target: Packed | Tensor,
    *,
    reduction: str,
    **options: object,
) -> Packed:
    """Compute a loss that compares each value with the target's value at the same position."""
    _require_no_old_arguments(options)
    if not isinstance(x, Packed) or not isinstance(target, Packed):
        raise NotBatched("all images share an operand")
    # In a binary cross-entropy, weights just scale the values. Elsewhere they may change the
    # divisor of the mean.
    is_binary = func in (F.binary_cross_entropy, F.binary_cross_entropy_with_logits)
    require(is_binary or options.get("weight") is None, otherwise="it has weights")
    losses = elementwise(func, x, target, reduction="none", **options)
    return _reduce(losses, reduction)


@rule(F.cross_entropy, F.nll_loss, may_vary=MayVary.ANYTHING)
def class_loss(
    func: Operation,
    x: Packed | Tensor,
    target: Packed | Tensor,
    *,
    reduction: str,
    weight: Packed | Tensor | None,
    ignore_index: int,
    **options: object,
) -> Packed:
    """Compute a loss of (N, C, ...) scores against (N, ...) class ids."""
    _require_no_old_arguments(options)
    if not isinstance(x, Packed) or not isinstance(target, Packed):
        raise NotBatched("all images share an operand")
    if isinstance(weight, Packed):
        raise NotBatched("its weights differ between the images")
    require_maps(x)
    has_one_value_per_pixel = len(target.shape) < len(x.shape)
    has_class_dtype = target.data.dtype in (torch.int64, torch.uint8)
    require(has_one_value_per_pixel and has_class_dtype, otherwise="its target is soft")
    labels = unsqueeze(torch.unsqueeze, target, dim=1)  # (N, 1, ...), laid out as the scores are
    for dim, side in enumerate(labels.shape):
        require(dim == 1 or is_same(x.shape[dim], side), otherwise="sizes differ")

    # The grid lists the P pixels of all images in one order. The scores are then (P, C), and the
    # class ids and the losses are (P,).
    grid = x.pixel_grid()
    indices = x.indices

    def shaped_as_target(values: Tensor) -> Packed:
        maps = Packed.from_table(values, grid.with_shape(labels.shape), indices)
        return squeeze(torch.squeeze, maps, dim=1)

    class_ids = labels.to_table(grid).flatten().long()
    options |= {"weight": weight, "ignore_index": ignore_index}
    losses = shaped_as_target(func(x.to_table(grid), class_ids, reduction="none", **options))
    if reduction != "mean":
        return _reduce(losses, reduction)

    # The mean divides by the weight of the labels that count, not by the number of positions.
    weights = label_weights(class_ids, weight, ignore_index)
    total_loss = _reduce(losses, "sum")
    total_weight = _reduce(shaped_as_target(weights), "sum")
    return elementwise(torch.div, total_loss, total_weight)


def label_weights(class_ids: Tensor, class_weights: Tensor | None, ignore_index: int) -> Tensor:
    """Return how much each label counts in a cross-entropy, as bools if classes have no weights."""
    is_counted = class_ids != ignore_index
    if class_weights is None:
        return is_counted
    # An ignored id may be out of range, so class 0 is looked up in its place.
    return class_weights[class_ids * is_counted] * is_counted


def _require_no_old_arguments(options: Mapping[str, object]) -> None:
    """Decline a call that uses `size_average` or `reduce`, which override `reduction`."""
    uses_neither = options.get("size_average") is None and options.get("reduce") is None
    require(uses_neither, otherwise="it uses old arguments")


def _reduce(losses: Packed, reduction: str) -> Packed:
    """Apply a loss's `reduction` within each image."""
    if reduction == "none":
        return losses
    if reduction == "sum":
        return reduce_sum(torch.sum, losses)
    require(reduction == "mean", otherwise=f"it reduces by {reduction}")
    return reduce_mean(torch.mean, losses)
