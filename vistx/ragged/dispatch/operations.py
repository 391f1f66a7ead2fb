"""Classify torch's operations for `vistx.exact`, which intercepts each one that a model calls.

`exact` stores images of different sizes together in a `Packed`, one table with no padding, and so
with other strides than a plain tensor has. It must know which operations create tensors, write in
place, draw random numbers or depend on strides. An operation *cannot be followed* if it can run
neither on that table nor in a loop over each image's own tensor, its *piece*.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx._compat import is_in_autograd_function
from vistx.ragged.interruptions import CannotFollow
from vistx.ragged.packing.numbers import BINARY_OPERATORS

Operation = Callable[..., Any]
"""A function, method or property getter of torch, as `__torch_function__` receives it."""

Positionals = tuple[Any, ...]
"""The positional arguments that a model passes to an operation. They can be of any type."""

Keywords = dict[str, Any]
"""The keyword arguments that a model passes to an operation.

A function of `torch.nn.functional` that is written in Python passes its optional arguments on by
keyword, so these are present even where the model leaves them out or passes them by position.
"""


def operations_named(names: str) -> list[Operation]:
    """Return the operations that `torch`, `Tensor` and `F` have under these space-separated names.

    For "relu" these are `torch.relu`, `Tensor.relu` and `F.relu`.
    """
    found = []
    for name in names.split():
        for namespace in (torch, Tensor, F):
            operation = getattr(namespace, name, None)
            if callable(operation):
                found.append(operation)
    return list(dict.fromkeys(found))


RANDOM_FACTORIES = frozenset(operations_named("rand randn randint randperm"))
"""The operations that create a random tensor from a size."""

FACTORIES = RANDOM_FACTORIES | frozenset(
    operations_named("empty zeros ones full new_empty new_zeros new_ones new_full arange linspace")
)
"""The operations that create a new tensor from a size."""

CONVERSIONS = frozenset(
    operations_named("__bool__ __int__ __index__ __float__ __len__ __contains__")
)
"""Methods that Python requires to return a plain value, and not one value for each image."""

# These draw random values in the shape of a tensor that they are given.
_RANDOM_FROM_TENSOR = frozenset(
    operations_named(
        """rand_like randn_like randint_like normal bernoulli multinomial poisson binomial
        dropout dropout1d dropout2d dropout3d alpha_dropout gumbel_softmax
        uniform_ normal_ bernoulli_ random_ exponential_ cauchy_ log_normal_ geometric_"""
    )
)

# Under `exact`, these may copy where plain torch gives a view, or the reverse. Most go by strides.
# `view` may need a contiguous copy of a piece, and `expand` repeats rows of the table.
_VIEW_OR_COPY = frozenset(
    operations_named(
        "view view_as reshape reshape_as flatten unflatten ravel contiguous expand expand_as"
    )
)

_IN_PLACE_OPERATORS = {"__setitem__", "__idiv__", *(f"__i{name}__" for name in BINARY_OPERATORS)}

# These act on a tensor's strides or on its place in the autograd graph, not on its values.
_UNFOLLOWABLE_NAMES = frozenset(
    {
        *("as_strided", "as_strided_", "stride", "data_ptr"),
        *("storage", "storage_offset", "untyped_storage", "set_", "resize_", "resize_as_"),
        *("squeeze_", "unsqueeze_", "transpose_", "swapaxes_", "swapdims_", "t_"),
        *("detach_", "requires_grad_", "retain_grad", "register_hook", "backward", "grad"),
        "__set__",  # an assignment to a property, as in `x.requires_grad = True`
        "__deepcopy__",
    }
)


@lru_cache(maxsize=1024)  # several times as many operations as a model calls
def name_of(func: Operation) -> str:
    """Return an operation's name, or for the getter of a property, the property's name."""
    name = getattr(func, "__name__", type(func).__name__)
    if name == "__get__":
        return func.__self__.__name__  # type: ignore[attr-defined]
    return name


def writes_in_place(func: Operation, kwargs: Keywords) -> bool:
    """Return whether a call changes its first argument."""
    name = name_of(func).partition(".")[0]  # `torch.ops` adds an overload, as in "add_.Tensor"
    has_in_place_name = name.endswith("_") and not name.endswith("__")
    return has_in_place_name or name in _IN_PLACE_OPERATORS or bool(kwargs.get("inplace"))


def draws_from_tensor(func: Operation, kwargs: Keywords) -> bool:
    """Return whether a call draws random values for a given tensor, as dropout in training does."""
    return func in _RANDOM_FROM_TENSOR and _may_be_training(kwargs)


def is_view_or_copy(func: Operation, kwargs: Keywords) -> bool:
    """Return whether strides decide if a call gives a view or a copy. Packing changes strides."""
    return func in _VIEW_OR_COPY or (func is Tensor.to and "memory_format" in kwargs)


def takes_batch_statistics(func: Operation, kwargs: Keywords) -> bool:
    """Return whether a call is a batch norm that computes its statistics from its input."""
    return "batch_norm" in name_of(func) and _may_be_training(kwargs)


def _may_be_training(kwargs: Keywords) -> bool:
    """Return False only for `training=False`, which F's functions always pass on by keyword.

    A call without that keyword, such as `torch.dropout(x, p, False)`, counts as training.
    """
    return kwargs.get("training", True)


def check_followable(func: Operation, kwargs: Keywords, *, needs_gradients: bool) -> None:
    """Raise CannotFollow if a call can run neither on the batch nor image by image."""
    if name_of(func) in _UNFOLLOWABLE_NAMES:
        raise CannotFollow(f"it calls {name_of(func)}")
    if kwargs.get("out") is not None:
        raise CannotFollow(f"it calls {name_of(func)} with out=")
    if needs_gradients and is_in_autograd_function():
        raise CannotFollow("it uses an autograd.Function or a backward hook")


def adapt_to_pieces(func: Operation) -> Operation:
    """Return a form of the operation that accepts one image's non-contiguous view of a Packed.

    `view` may then return a copy. The result's `ViewGroup` detects a write that this loses.
    """
    if func not in (Tensor.view, Tensor.view_as):
        return func

    def view_of_contiguous(piece: Tensor, *args: object, **kwargs: object) -> Tensor:
        return func(piece.contiguous(), *args, **kwargs)

    return view_of_contiguous
