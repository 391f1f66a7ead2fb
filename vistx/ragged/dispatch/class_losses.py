"""Scale each image's cross-entropy, so that the mean of the images' losses is the batch's loss.

Cross-entropy divides by the weight of all the labels that it counts. In an image's own loss, the
weight of its class would cancel, and an ignored label would give 0 / 0.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from vistx.errors import VistxError
from vistx.ragged.dispatch.callers import Site, calling_site
from vistx.ragged.dispatch.operations import Keywords, Operation
from vistx.ragged.dispatch.tensor import Memory, Ragged
from vistx.ragged.packing.packed import Packed

if TYPE_CHECKING:
    from vistx.ragged.dispatch.run import Run


def is_class_mean(func: Operation, args: Sequence[Any], kwargs: Keywords) -> bool:
    """Return whether a call is a mean of cross-entropy over labels that are class ids."""
    if func is not F.cross_entropy and func is not F.nll_loss:
        return False
    has_old_arguments = kwargs["size_average"] is not None or kwargs["reduce"] is not None
    is_mean = kwargs["reduction"] == "mean" and not has_old_arguments
    return is_mean and not args[1].dtype.is_floating_point


class _Labels(NamedTuple):
    """One image's labels in one loss, with the options that say how much each counts."""

    ids: Tensor
    weight: Tensor | None
    ignore_index: int


class ClassLosses(TorchFunctionMode):
    """The cross-entropies of one call in training. As a mode, it watches images that run alone.

    Args:
        own_sites: Where the model takes a loss of each image by itself, as in a loop.
    """

    def __init__(self, own_sites: Collection[Site]) -> None:
        super().__init__()
        self.sites: set[Site] = set()  # of those that it has taken for losses of the batch
        self._own_sites = own_sites
        self._calls: Counter[Site] = Counter()
        self._labels: defaultdict[tuple[Site, int], list[_Labels]] = defaultdict(list)

    def spans_batch(self, func: Operation, args: Sequence[Any], kwargs: Keywords) -> bool:
        if not is_class_mean(func, args, kwargs) or calling_site(func) in self._own_sites:
            return False
        self.sites.add(calling_site(func))
        return True

    @contextmanager
    def watching_image(self) -> Iterator[None]:
        self._calls.clear()
        with self:
            yield

    def __torch_function__(
        self, func: Operation, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.spans_batch(func, args, kwargs):
            site = calling_site(func)
            labels = _Labels(args[1], kwargs["weight"], kwargs["ignore_index"])
            self._labels[site, self._calls[site]].append(labels)
            self._calls[site] += 1
        return func(*args, **kwargs)

    def check_weigh_alike(self) -> None:
        """Raise if the images have run alone, and the mean of their losses is not the batch's."""
        for (site, _), labels in self._labels.items():
            own = _total_weights(labels, torch.float32)
            if not torch.allclose(own, _divisors(labels, torch.float32)):
                raise VistxError(
                    f"in training, class weights or ignored labels make the images count "
                    f"differently in {site.operation}, and exact cannot weigh them since the "
                    "model runs image by image (see .fallbacks). Return each image's scores, and "
                    "take the loss outside the model"
                )


def share_of_batch(run: "Run", func: Operation, args: Sequence[Any], kwargs: Keywords) -> object:
    """Return each image's summed loss, over a divisor that makes their mean the batch's loss."""
    target = args[1]
    pieces = target.pieces() if type(target) is Ragged else [target] * run.count
    weight = kwargs["weight"]
    weights = weight.pieces() if type(weight) is Ragged else [weight] * run.count
    labels = [_Labels(*own, kwargs["ignore_index"]) for own in zip(pieces, weights, strict=True)]
    dtype = torch.promote_types(args[0].dtype, torch.float32)  # half precision would overflow
    divisors = Ragged(Packed(_divisors(labels, dtype), (), (), run.indices), Memory(), run)
    with run:
        losses = func(*args, **(kwargs | {"reduction": "none"}))
        return (losses.to(dtype).sum() / divisors).to(losses.dtype)


def _divisors(labels: Sequence[_Labels], dtype: torch.dtype) -> Tensor:
    totals = _total_weights(labels, dtype)
    has_one_shape = len({each.ids.shape for each in labels}) == 1
    if has_one_shape or labels[0].weight is not None:
        return totals.mean().repeat(len(labels))
    # Label masks of different sizes count equally, as in any other loss, if they have a label.
    return totals.clamp(min=1) * (totals > 0).to(dtype).mean()


def _total_weights(labels: Sequence[_Labels], dtype: torch.dtype) -> Tensor:
    totals = []
    for ids, weight, ignore_index in labels:
        shares = is_counted = ids.long() != ignore_index
        if weight is not None:
            shares = weight[ids.long() * is_counted] * is_counted
        totals.append(shares.sum(dtype=dtype))
    return torch.stack(totals)
