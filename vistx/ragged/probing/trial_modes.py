"""Define the torch modes under which the trials of `vistx.exact` run.

`vistx.exact` runs a model on images of different sizes as if each were alone. That is wrong for a
model with a *join*: an operation such as `x - x.mean(0)`, by which one image's result depends on
the others. So before training, `exact` runs a few *trials*. Each is one forward pass on noise: on
a *stack*, which is an ordinary (N, C, H, W) batch, or on one image (a *row*) of it alone. If a row
gets other values alone than in the stack, the model has a join.

`TrialMode` removes the two joins that `exact` computes correctly, BatchNorm's statistics and the
weighting of cross-entropy, so that only other joins show. `CheckedIndices` keeps an index that is
out of range from reaching a GPU.
"""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from vistx._compat import BatchNorm, TorchDispatchMode, argument_names
from vistx.ragged.dispatch.callers import CallSite, calling_layer, calling_site
from vistx.ragged.dispatch.class_losses import is_mean_cross_entropy
from vistx.ragged.dispatch.operations import Keywords, Operation, Positionals
from vistx.ragged.trees import leaves, map_leaves

# These operations return whatever was in memory, which would differ between two trials.
_UNINITIALIZED = ("empty", "empty_like", "new_empty")


class LayerSite(NamedTuple):
    """An operation's name and line in the model, with the name of the layer that runs it."""

    site: CallSite
    layer: str


class TrialObserver(Protocol):
    """An object that is shown each operation of a trial."""

    def observe(self, layer_site: LayerSite, inputs: list[Tensor], results: list[Tensor]) -> None:
        """Record an operation that has just run."""


class NormInput(NamedTuple):
    """The shape and scale of the tensor that a BatchNorm was given in the first trial."""

    shape: torch.Size
    mean_square: Tensor


def tensors_in(*trees: object) -> list[Tensor]:
    """Return the tensors in these trees whose values can be compared."""
    return [leaf for leaf in leaves(*trees) if _is_comparable(leaf)]


def _is_comparable(leaf: object) -> bool:
    if not isinstance(leaf, Tensor) or nn.parameter.is_lazy(leaf):
        return False
    return leaf.layout == torch.strided and not leaf.is_nested


class TrialMode(TorchFunctionMode):
    """A mode in which BatchNorm and cross-entropy do not join the rows of a stack.

    Args:
        model: The model that runs.
        norm_inputs: What each BatchNorm was given in the first trial. The mode adds an entry for
            each new BatchNorm, and the trials that are compared share the dict.
        observer: If given, it is shown each operation.
    """

    def __init__(
        self,
        model: nn.Module,
        norm_inputs: dict[LayerSite, NormInput],
        observer: TrialObserver | None,
    ) -> None:
        super().__init__()
        self._layer_names = {layer: name for name, layer in model.named_modules()}
        self._norm_inputs = norm_inputs
        self._observer = observer

    def __torch_function__(
        self, func: Operation, types: object, args: Positionals = (), kwargs: Keywords | None = None
    ) -> object:
        if func in (Tensor.register_hook, Tensor.retain_grad):  # a trial has no gradients
            return None
        kwargs = kwargs or {}
        layer_site = LayerSite(calling_site(func), self._layer_names.get(calling_layer(), ""))

        # The functions of torch.nn.functional pass their options on by keyword.
        if func is F.batch_norm and kwargs["training"]:
            result = self._batch_norm(layer_site, args[0], kwargs)
        elif is_mean_cross_entropy(func, args, kwargs):
            # torch divides by the weight of all labels in the stack, so one row's labels would
            # scale the others' losses. The join check accepts a plain mean of the rows' losses.
            result = func(*args, **(kwargs | {"reduction": "none"})).mean()
        else:
            result = func(*args, **kwargs)

        base_name = layer_site.site.operation.partition(".")[0]  # of "empty.memory_format" too
        if base_name in _UNINITIALIZED:
            result.data.zero_()
        if self._observer is not None:
            changed = args[0] if func is Tensor.__setitem__ else result
            self._observer.observe(layer_site, tensors_in(args, kwargs), tensors_in(changed))
        return result

    def _batch_norm(self, layer_site: LayerSite, x: Tensor, options: Keywords) -> Tensor:
        """Normalise by the scale that the first trial met here, in place of the batch's statistics.

        The check for joins runs a row alone before the stack. Some scale is needed, or the signal
        would die out or blow up in a deep model.
        """
        this_input = NormInput(x.shape, x.detach().float().square().mean())
        first_input = self._norm_inputs.setdefault(layer_site, this_input)

        # `exact` gets one case wrong, so there the true statistics are used, and the join shows: a
        # model that reshapes (N, C, H, W) to (1, C, N * H, W), and calls F.batch_norm itself. That
        # input starts with 1, yet has another shape in the stack than in the first trial.
        is_folded = (
            len(x) == 1 and x.shape[1] == first_input.shape[1] and x.shape != first_input.shape
        )
        if is_folded and not isinstance(calling_layer(), BatchNorm):
            return F.batch_norm(x, running_mean=None, running_var=None, **options)

        weight = options["weight"]
        dtype = x.dtype if weight is None else weight.dtype
        variance = first_input.mean_square.to(dtype).repeat(x.shape[1])
        mean = torch.zeros_like(variance)
        return F.batch_norm(x, mean, variance, weight, options["bias"], eps=options["eps"])


class CheckedIndices(TorchDispatchMode):
    """A mode in which each operation that takes indices is first tried on the CPU.

    A trial may split an argument that is meant to be whole, such as a table that the model indexes.
    A wrong index raises an ordinary error on the CPU, but on a GPU it makes all later CUDA calls of
    the process fail.
    """

    def __torch_dispatch__(
        self, func: Any, types: object, args: Positionals = (), kwargs: Keywords | None = None
    ) -> object:
        kwargs = kwargs or {}
        if func.namespace == "aten":
            names = argument_names(func)
            if "index" in names or "indices" in names:
                cpu_args, cpu_kwargs = map_leaves(_copy_to_cpu, (args, kwargs))
                func(*cpu_args, **cpu_kwargs)
        return func(*args, **kwargs)


def _copy_to_cpu(leaf: object) -> object:
    if isinstance(leaf, Tensor):
        return leaf.to("cpu", copy=True)
    return leaf
