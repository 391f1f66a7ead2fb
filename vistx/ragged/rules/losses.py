"""Losses that a model computes itself, from a target that it is given for each image."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation
from vistx.ragged.packing.numbers import same
from vistx.ragged.packing.packed import Packed
from vistx.ragged.rules.layout import squeeze, unsqueeze
from vistx.ragged.rules.pointwise import elementwise
from vistx.ragged.rules.reductions import mean, total
from vistx.ragged.rules.table import Takes, require, require_maps, rule


@rule(F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss, takes=Takes.ANY)
@rule(F.binary_cross_entropy, F.binary_cross_entropy_with_logits, takes=Takes.ANY)
def by_position(func: Operation, x: Any, target: Any, *, reduction: str, **options: Any) -> Packed:
    _require_plain(options)
    require(isinstance(x, Packed) and isinstance(target, Packed), "all images share an operand")
    is_weighted = options.get("weight") is not None
    require("entropy" in func.__name__ or not is_weighted, "it has weights")
    return _reduce(elementwise(func, x, target, reduction="none", **options), reduction)


@rule(F.cross_entropy, F.nll_loss, takes=Takes.ANY)
def by_class(func: Operation, x: Any, target: Any, *, reduction: str, **options: Any) -> Packed:
    _require_plain(options)
    require(isinstance(x, Packed) and isinstance(target, Packed), "all images share an operand")
    require(not isinstance(options["weight"], Packed), "its weights differ between the images")
    require_maps(x)
    has_classes = len(target.shape) < len(x.shape)
    require(has_classes and target.data.dtype in (torch.int64, torch.uint8), "its target is soft")
    labels = unsqueeze(func, target, 1)
    require(all(same(x.shape[d], n) for d, n in enumerate(labels.shape) if d != 1), "sizes differ")

    grid = x.grid(0, *range(2, len(x.shape)))
    classes = labels.table(grid).flatten().long()

    def of_rows(values: Tensor) -> Packed:
        return squeeze(func, Packed.of(values, grid.resized(labels.shape), x.indices), 1)

    losses = of_rows(func(x.table(grid), classes, reduction="none", **options))
    if reduction != "mean":
        return _reduce(losses, reduction)
    shares = is_counted = classes != options["ignore_index"]
    if options["weight"] is not None:
        shares = options["weight"][classes * is_counted] * is_counted
    return elementwise(torch.div, _reduce(losses, "sum"), _reduce(of_rows(shares), "sum"))


def _require_plain(options: dict[str, Any]) -> None:
    require(options.get("size_average") is options.get("reduce") is None, "it uses old arguments")


def _reduce(losses: Packed, reduction: str) -> Packed:
    require(reduction in ("none", "sum", "mean"), f"it reduces by {reduction}")
    if reduction == "none":
        return losses
    return total(torch.sum, losses) if reduction == "sum" else mean(torch.mean, losses)
