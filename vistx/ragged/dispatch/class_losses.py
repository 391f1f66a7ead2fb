"""Scale each image's cross-entropy, so that the mean of the images' losses is the batch's loss.

`vistx.exact` calls the model once for images of different sizes, with a `Ragged`: a tensor that
looks like a batch of one image and represents all the images. A loss that the model computes then
has a separate value for each image. A *site* is the line of the model's code that calls the loss.

Cross-entropy divides by the total weight of the labels that it counts. If an image has one label,
the weight of its class would cancel in its own loss, and an ignored label would give 0 / 0.

Take two images with losses `a` and `b`, whose classes have the weights 1 and 9. The batch's loss is
`(a + 9 * b) / 10`, but the mean of their own losses is `(a + b) / 2`. So each weighted loss is
divided by the mean weight, which is 5. The mean of `a / 5` and `9 * b / 5` is the batch's loss.

Label masks of different sizes make no batch in plain torch, so `exact` defines their loss, as
docs/exact.md states. Without class weights, each image that has a label counts equally, as in any
other loss over pixels. With class weights, it is the loss of all their pixels together.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from vistx.errors import VistxError
from vistx.ragged.dispatch.callers import CallSite, calling_site
from vistx.ragged.dispatch.operations import Keywords, Operation, Positionals
from vistx.ragged.dispatch.tensor import Ragged, ViewGroup
from vistx.ragged.packing.packed import Packed
from vistx.ragged.rules.losses import label_weights

if TYPE_CHECKING:
    from vistx.ragged.dispatch.run import BatchRun

_Argument = TypeVar("_Argument")


def is_mean_cross_entropy(func: Operation, args: Positionals, kwargs: Keywords) -> bool:
    """Return whether a call is a mean of cross-entropy over labels that are class ids."""
    if func is not F.cross_entropy and func is not F.nll_loss:
        return False
    # Both functions pass the scores and the labels on by position, and every option by keyword.
    has_old_arguments = kwargs["size_average"] is not None or kwargs["reduce"] is not None
    is_mean = kwargs["reduction"] == "mean" and not has_old_arguments
    return is_mean and not args[1].dtype.is_floating_point


class _LossLabels(NamedTuple):
    """One image's labels in one loss, with the options that say how much each counts."""

    class_ids: Tensor
    class_weights: Tensor | None
    ignore_index: int


class ClassLosses(TorchFunctionMode):
    """A mode that tracks the cross-entropies of one call of `exact` in training.

    A batched run asks `claim` which losses to scale. If that run fails, as on a branch on the size,
    the model runs on each image alone, and nothing can be scaled. This mode then records the
    labels, so that `check_images_count_equally` can refuse a loss that needed scaling.

    Args:
        per_image_sites: The sites where the model itself computes a loss for each image, as in a
            loop. `ExactCall` has found them by trials, and their losses are not scaled.

    Attributes:
        sites: The sites of the losses that were treated as losses of the whole batch.
    """

    def __init__(self, per_image_sites: Collection[CallSite]) -> None:
        super().__init__()
        self.sites: set[CallSite] = set()
        self._per_image_sites = per_image_sites
        # A site may be called several times for an image, and each call is a loss of its own. So
        # the images' labels are stored by the site and the number of earlier calls.
        self._call_counts: Counter[CallSite] = Counter()
        self._labels: defaultdict[tuple[CallSite, int], list[_LossLabels]] = defaultdict(list)

    def claim(self, func: Operation, args: Positionals, kwargs: Keywords) -> bool:
        """Return whether a call is a cross-entropy of the whole batch, and if so note its site."""
        if not is_mean_cross_entropy(func, args, kwargs):
            return False
        site = calling_site(func)
        if site in self._per_image_sites:
            return False
        self.sites.add(site)
        return True

    @contextmanager
    def watching_image(self) -> Iterator[None]:
        """Record the labels of each loss while the model runs on one image alone."""
        self._call_counts.clear()
        with self:
            yield

    def __torch_function__(
        self, func: Operation, types: object, args: Positionals = (), kwargs: Keywords | None = None
    ) -> object:
        kwargs = kwargs or {}
        if self.claim(func, args, kwargs):
            site = calling_site(func)
            labels = _LossLabels(args[1], kwargs["weight"], kwargs["ignore_index"])
            self._labels[site, self._call_counts[site]].append(labels)
            self._call_counts[site] += 1
        return func(*args, **kwargs)

    def check_images_count_equally(self) -> None:
        """Raise if the images have run alone, and the mean of their losses is not the batch's."""
        for (site, _), labels in self._labels.items():
            own_divisors = _total_weights(labels, torch.float32)
            if not torch.allclose(own_divisors, _batch_divisors(labels, torch.float32)):
                raise VistxError(
                    f"in training, class weights or ignored labels make the images count "
                    f"differently in {site.operation}, and exact cannot weigh them since the "
                    "model runs image by image (see .fallbacks). Return each image's scores, and "
                    "take the loss outside the model"
                )


def scaled_class_loss(
    run: "BatchRun", func: Operation, args: Positionals, kwargs: Keywords
) -> Tensor:
    """Return each image's summed loss, divided so that the mean of all is the batch's loss."""
    scores, target = args
    targets = _value_for_each_image(target, run.image_count)
    weights = _value_for_each_image(kwargs["weight"], run.image_count)
    labels = []
    for class_ids, class_weights in zip(targets, weights, strict=True):
        labels.append(_LossLabels(class_ids, class_weights, kwargs["ignore_index"]))

    dtype = torch.promote_types(scores.dtype, torch.float32)  # half precision would overflow
    packed = Packed.from_stacked(_batch_divisors(labels, dtype), run.indices)
    divisors = Ragged(packed, ViewGroup(), run)  # one scalar for each image
    with run:  # inside it, `sum()` is taken for each image
        losses = func(*args, **(kwargs | {"reduction": "none"}))
        return (losses.to(dtype).sum() / divisors).to(losses.dtype)


def _value_for_each_image(
    argument: _Argument | Ragged, image_count: int
) -> Sequence[_Argument | Tensor]:
    if isinstance(argument, Ragged):
        return argument.pieces()
    return [argument] * image_count


def _batch_divisors(labels: Sequence[_LossLabels], dtype: torch.dtype) -> Tensor:
    """Return the number by which to divide each image's summed loss, as (images,)."""
    totals = _total_weights(labels, dtype)
    shapes = {own.class_ids.shape for own in labels}
    if len(shapes) == 1 or labels[0].class_weights is not None:
        return totals.mean().repeat(len(labels))
    # Each mask gets its own mean. If only 2 of 3 have a label, these are divided by 2 / 3, so that
    # the third one's loss of 0 does not lower the mean of all.
    label_counts = totals.clamp(min=1)
    share_with_labels = (totals > 0).to(dtype).mean()
    return label_counts * share_with_labels


def _total_weights(labels: Sequence[_LossLabels], dtype: torch.dtype) -> Tensor:
    """Return the total weight of the labels that count in each image, as (images,)."""
    totals = []
    for class_ids, class_weights, ignore_index in labels:
        weights = label_weights(class_ids.long(), class_weights, ignore_index)
        totals.append(weights.sum(dtype=dtype))
    return torch.stack(totals)
