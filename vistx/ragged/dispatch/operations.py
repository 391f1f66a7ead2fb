"""What must be known of an operation that is not in its rule: what it writes, shares or sees."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch.nn import functional as F

from vistx._compat import is_in_autograd_function
from vistx.ragged.interruptions import CannotFollow
from vistx.ragged.packing.numbers import OPERATORS

Operation = Callable[..., Any]
"""A function, method or property of torch."""
Keywords = dict[str, Any]


def spellings(names: str) -> list[Operation]:
    """The functions, methods and functionals that have one of these names."""
    found = (getattr(x, name, None) for name in names.split() for x in (torch, torch.Tensor, F))
    return list(dict.fromkeys(filter(callable, found)))


DRAWS = frozenset(spellings("rand randn randint randperm"))
_MADE = "empty zeros ones full new_empty new_zeros new_ones new_full arange linspace"
FACTORIES = DRAWS | frozenset(spellings(_MADE))

_RANDOM = """rand_like randn_like randint_like normal bernoulli multinomial poisson binomial dropout
    dropout1d dropout2d dropout3d alpha_dropout gumbel_softmax uniform_ normal_ bernoulli_ random_
    exponential_ cauchy_ log_normal_ geometric_"""
_DRAWS_FROM_TENSORS = frozenset(spellings(_RANDOM))

_VIEWS = "view view_as reshape reshape_as flatten unflatten ravel contiguous expand expand_as"
_MAY_COPY = frozenset(spellings(_VIEWS))

CONVERSIONS = frozenset(spellings("__bool__ __int__ __index__ __float__ __len__ __contains__"))
"""Python insists that these give a plain value."""

_WRITING_OPERATORS = {"__setitem__", "__idiv__", *(f"__i{name}__" for name in OPERATORS.split())}

# They act on a tensor's strides or its place in the graph, not on its values.
_STRUCTURAL = """as_strided as_strided_ stride storage storage_offset untyped_storage data_ptr set_
    resize_ resize_as_ squeeze_ unsqueeze_ transpose_ swapaxes_ swapdims_ t_ detach_ requires_grad_
    retain_grad register_hook backward grad __set__ __deepcopy__"""
_UNFOLLOWABLE = frozenset(_STRUCTURAL.split())


@lru_cache(maxsize=1024)
def name_of(func: Operation) -> str:
    name = getattr(func, "__name__", type(func).__name__)
    return func.__self__.__name__ if name == "__get__" else name  # type: ignore[attr-defined]


def writes(func: Operation, kwargs: Keywords) -> bool:
    """Whether it changes its first argument."""
    name = name_of(func).partition(".")[0]
    is_in_place = name.endswith("_") and not name.endswith("__")
    return is_in_place or name in _WRITING_OPERATORS or bool(kwargs.get("inplace"))


def draws_into(func: Operation, kwargs: Keywords) -> bool:
    return func in _DRAWS_FROM_TENSORS and kwargs.get("training", True)


def may_copy(func: Operation, kwargs: Keywords) -> bool:
    """Whether strides decide between a view and a copy, which packing changes."""
    return func in _MAY_COPY or (func is torch.Tensor.to and "memory_format" in kwargs)


def check_followable(func: Operation, kwargs: Keywords, *, needs_gradients: bool) -> None:
    if name_of(func) in _UNFOLLOWABLE:
        raise CannotFollow(f"it calls {name_of(func)}")
    if kwargs.get("out") is not None:
        raise CannotFollow(f"it calls {name_of(func)} with out=")
    if needs_gradients and is_in_autograd_function():
        raise CannotFollow("it uses an autograd.Function or a backward hook")


def is_batch_norm(func: Operation, kwargs: Keywords) -> bool:
    return "batch_norm" in name_of(func) and kwargs.get("training", True)


def on_piece(func: Operation) -> Operation:
    """`func`, for an image that lies in a packed table and so is not contiguous."""
    if func in (torch.Tensor.view, torch.Tensor.view_as):
        return lambda piece, *args, **kwargs: func(piece.contiguous(), *args, **kwargs)
    return func
