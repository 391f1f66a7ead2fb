"""Copy a model, so that vistx can run the copy and leave the user's model as it was."""

import copy
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from vistx.errors import VistxError
from vistx.ragged.trees import leaves
from vistx.wording import summarize_error


def copy_model(model: nn.Module, convert: Callable[[Tensor], Tensor] = torch.clone) -> nn.Module:
    """Return a deep copy of a model, in which no tensor requires gradients.

    `deepcopy` alone refuses a tensor that has an autograd history, such as the weight under
    `weight_norm`, and the buffers of a lazy layer. So the tensors are copied first. Any other
    attribute that `deepcopy` refuses, such as a lock or an open file, is shared between the model
    and its copy.

    Args:
        model: The model to copy.
        convert: Makes the copy of each tensor, which may be on another device.
    """
    # `deepcopy` takes an object's copy from this memo, by the object's id, if there is one.
    memo: dict[int, object] = {}
    for tensor in tensors_of(model):
        memo[id(tensor)] = copy_tensor(tensor, convert)

    try:
        throwaway_memo = dict(memo)  # a failure leaves half-made copies in it
        return copy.deepcopy(model, throwaway_memo)
    except Exception:  # an attribute may raise anything
        _share_what_cannot_be_copied(model, memo)
    try:
        return copy.deepcopy(model, memo)
    except Exception as error:
        raise VistxError(
            f"vistx runs a copy of the model, and {type(model).__name__} cannot be copied "
            f"({summarize_error(error)}); let copy.deepcopy work on it"
        ) from error


def copy_tensor(tensor: Tensor, convert: Callable[[Tensor], Tensor] = torch.clone) -> Tensor:
    """Return a copy that needs no gradients. Parameters and lazy tensors keep their kind."""
    if nn.parameter.is_lazy(tensor):
        # It has no values to convert, so an empty tensor shows where `convert` would put them.
        device = convert(torch.empty(0, device=tensor.device)).device
        lazy_class: Any = type(tensor)
        return lazy_class(requires_grad=False, device=device, dtype=tensor.dtype)

    copied = convert(tensor.detach())
    if isinstance(tensor, nn.Parameter):
        return nn.Parameter(copied, requires_grad=False)
    return copied


def tensors_of(model: nn.Module) -> list[Tensor]:
    """Return the model's parameters and buffers, and the tensors in its other attributes."""
    tensors_by_id = {}
    for value in chain(model.parameters(), model.buffers(), _attribute_values(model)):
        if isinstance(value, Tensor):
            tensors_by_id[id(value)] = value
    return list(tensors_by_id.values())


def is_lazy(model: nn.Module) -> bool:
    """Return whether the model has lazy layers that are not initialised yet."""
    tensors = chain(model.parameters(), model.buffers())
    return any(map(nn.parameter.is_lazy, tensors))


def _attribute_values(model: nn.Module) -> list[object]:
    """Return the attributes of all layers, with each list or dict replaced by what it holds."""
    values = []
    for layer in model.modules():
        values += leaves(*vars(layer).values())
    return values


def _share_what_cannot_be_copied(model: nn.Module, memo: dict[int, object]) -> None:
    """Enter each attribute that `deepcopy` refuses into the memo, as its own copy."""
    # A layer that is its own copy in the memo is not entered. So an attribute that points back to a
    # layer is not blamed for what that layer holds.
    layers_by_id: dict[int, object] = {id(layer): layer for layer in model.modules()}
    for value in _attribute_values(model):
        if id(value) in layers_by_id or id(value) in memo:
            continue
        try:
            copy.deepcopy(value, layers_by_id | memo)
        except Exception:
            memo[id(value)] = value
