"""Get at the outputs of a model and of its layers: where to hook, and which tensor to take."""

import torch
from torch import Tensor, nn

from vistx.errors import VistxError
from vistx.ragged.trees import leaves


def first_tensor(output: object) -> Tensor | None:
    """Return the first tensor in an output, which may be a nested tuple, list or dict."""
    for leaf in leaves(output):
        if isinstance(leaf, Tensor):
            return leaf
    return None


def main_output(output: object) -> Tensor:
    """Return the first tensor in a model's output, and raise a VistxError if there is none."""
    tensor = first_tensor(output)
    if tensor is None:
        raise VistxError(f"the model must return a tensor, got {type(output).__name__}")
    return tensor


def drop_batch_dim(output: Tensor) -> Tensor:
    """Return the output for a batch of one without its first dimension, if that has length 1."""
    if output.shape[:1] == (1,):
        return output[0].contiguous()
    return output


def hookable_layers(model: nn.Module) -> list[tuple[str, nn.Module]]:
    """Return the name and module of each layer that accepts hooks: all but TorchScript ones.

    The model itself is among them, under the name of its class.
    """
    layers = []
    for name, layer in model.named_modules():
        if not isinstance(layer, torch.jit.ScriptModule):
            layers.append((name or type(layer).__name__, layer))
    return layers
