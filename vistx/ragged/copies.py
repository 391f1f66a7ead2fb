"""Copy a model, so that vistx can run it and leave the user's as it was."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from vistx.ragged.trees import leaves


def copy_model(model: nn.Module, convert: Callable[[Tensor], Tensor] = torch.clone) -> nn.Module:
    """Return a deep copy that needs no gradients, with `convert` of each of the model's tensors.

    `deepcopy` alone refuses a tensor that has a history, as `weight_norm` leaves one, and the
    buffers of a lazy layer. What else it refuses, such as a lock or an open file, is shared.
    """
    memo: dict[int, Any] = {}
    for tensor in tensors_of(model):
        memo[id(tensor)] = _copy_tensor(tensor, convert)
    try:
        return copy.deepcopy(model, dict(memo))
    except Exception:  # an attribute may raise anything
        _share_what_cannot_be_copied(model, memo)
    return copy.deepcopy(model, memo)


def tensors_of(model: nn.Module) -> list[Tensor]:
    """Return the model's parameters and buffers, and the tensors in its other attributes."""
    found = [*model.parameters(), *model.buffers()]
    found += filter(torch.is_tensor, _attributes(model))
    return list({id(tensor): tensor for tensor in found}.values())


def _attributes(model: nn.Module) -> list[Any]:
    return leaves([list(vars(layer).values()) for layer in model.modules()])


def _copy_tensor(tensor: Tensor, convert: Callable[[Tensor], Tensor]) -> Tensor:
    if nn.parameter.is_lazy(tensor):
        lazy_type: Any = type(tensor)
        return lazy_type(False, convert(tensor.data).device, tensor.dtype)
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
