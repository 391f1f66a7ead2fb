"""Copy a model, so that vistx can run it and leave the user's as it was."""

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
    """Return a deep copy that needs no gradients, with `convert` of each of the model's tensors.

    `deepcopy` alone refuses a tensor that has a history, as `weight_norm` leaves one, and the
    buffers of a lazy layer. What else it refuses, such as a lock or an open file, is shared.
    """
    memo: dict[int, Any] = {}
    for tensor in tensors_of(model):
        memo[id(tensor)] = copy_tensor(tensor, convert)
    try:
        return copy.deepcopy(model, dict(memo))
    except Exception:  # an attribute may raise anything
        _share_what_cannot_be_copied(model, memo)
    try:
        return copy.deepcopy(model, memo)
    except Exception as error:
        raise VistxError(
            f"vistx runs a copy of the model, and {type(model).__name__} cannot be copied "
            f"({summarize_error(error)}); let copy.deepcopy work on it"
        ) from error


def tensors_of(model: nn.Module) -> list[Tensor]:
    """Return the model's parameters and buffers, and the tensors in its other attributes."""
    found = [*model.parameters(), *model.buffers()]
    found += filter(torch.is_tensor, _attributes(model))
    return list({id(tensor): tensor for tensor in found}.values())


def is_lazy(model: nn.Module) -> bool:
    """Return whether the model has layers that its next input will set up."""
    return any(map(nn.parameter.is_lazy, chain(model.parameters(), model.buffers())))


def _attributes(model: nn.Module) -> list[Any]:
    return leaves([list(vars(layer).values()) for layer in model.modules()])


def copy_tensor(tensor: Tensor, convert: Callable[[Tensor], Tensor] = torch.clone) -> Tensor:
    """Return a tensor or parameter of the same kind, which needs no gradients."""
    if nn.parameter.is_lazy(tensor):
        lazy_type: Any = type(tensor)
        device = convert(torch.empty(0, device=tensor.device)).device
        return lazy_type(False, device, tensor.dtype)
    copied = convert(tensor.detach())
    if isinstance(tensor, nn.Parameter):
        return nn.Parameter(copied, requires_grad=False)
    return copied


def _share_what_cannot_be_copied(model: nn.Module, memo: dict[int, Any]) -> None:
    # An attribute that points back to a layer must not fail for what that layer holds.
    layers = {id(layer): layer for layer in model.modules()}
    for value in _attributes(model):
        if id(value) in layers or id(value) in memo:
            continue
        try:
            copy.deepcopy(value, layers | memo)
        except Exception:
            memo[id(value)] = value
