"""Save what a forward pass may change in a model, so that an abandoned pass can be undone.

`vistx.exact` first tries to run all images together. If that fails half way, as by `CannotFollow`,
it *falls back*: it runs the model on each image alone.

Without a snapshot, a model that falls back after its first BatchNorm would count each image twice
in that layer's running statistics: once in the batch, and once alone.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from vistx._compat import MODULE_BOOKKEEPING, own_buffers
from vistx.ragged.dispatch.tensor import Ragged
from vistx.ragged.interruptions import CannotFollow
from vistx.ragged.isolation.rollback import are_same_objects
from vistx.ragged.packing.numbers import PerImage
from vistx.ragged.trees import leaves

_Container = dict[str, Any] | list[Any]


class _LayerBuffer(NamedTuple):
    """A buffer, with the layer that holds it and its name there."""

    layer: nn.Module
    name: str
    tensor: Tensor


class ModelSnapshot:
    """The state of a model's layers from before a forward pass.

    It covers each layer's attributes, the lists and dicts among them, and the values of the buffers
    of layers that are in training. Of the dicts that every nn.Module has, it covers the one of
    buffers, and not those of parameters, submodules and hooks.

    A layer that is still lazy is left out, since it initialises itself only once. So if the very
    first pass falls back, a LazyBatchNorm does count its images twice.
    """

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        layers = [layer for layer in layers if not isinstance(layer, LazyModuleMixin)]
        self._containers = [(container, container.copy()) for container in _containers_of(layers)]

        # Buffers of one dtype and device are copied as one, since on a GPU each copy is a kernel.
        self._buffer_copies: list[tuple[list[_LayerBuffer], Tensor]] = []
        for buffers in _training_buffers_by_kind(layers):
            flat_buffers = [buffer.tensor.detach().flatten() for buffer in buffers]
            self._buffer_copies.append((buffers, torch.cat(flat_buffers)))

    def restore(self) -> None:
        """Put the attributes and buffers back as they were."""
        for container, saved in self._containers:
            container.clear()
            if isinstance(container, dict):
                container.update(saved)
            else:
                container.extend(saved)
        for buffer, saved_values in self._saved_buffers():
            buffer.tensor.data.copy_(saved_values)

    def check_no_ragged_kept(self) -> None:
        """Raise CannotFollow if a layer has stored a Ragged or a PerImage since the snapshot.

        These are the tensors and numbers that represent all images inside `exact`. A model that
        keeps one would no longer work without `exact`.
        """
        for container, saved in self._containers:
            values = _values_in(container)
            if are_same_objects(values, _values_in(saved)):
                continue
            if any(type(leaf) in (Ragged, PerImage) for leaf in leaves(*values)):
                raise CannotFollow("it keeps a result in an attribute")

    def layers_with_new_means(self) -> list[nn.Module]:
        """Return the layers whose `running_mean` has changed since the snapshot.

        That reveals a scripted or custom BatchNorm, about which a fallback must warn.
        """
        layers = []
        for buffer, saved_values in self._saved_buffers():
            if buffer.name != "running_mean":
                continue
            # The layer may have replaced the tensor, so it is looked up again.
            running_mean = own_buffers(buffer.layer)[buffer.name]
            if not torch.equal(running_mean, saved_values):
                layers.append(buffer.layer)
        return layers

    def _saved_buffers(self) -> Iterator[tuple[_LayerBuffer, Tensor]]:
        """Yield each buffer with the values that it had."""
        for buffers, flat_copy in self._buffer_copies:
            parts = flat_copy.split([buffer.tensor.numel() for buffer in buffers])
            for buffer, part in zip(buffers, parts, strict=True):
                yield buffer, part.view_as(buffer.tensor)


def _containers_of(layers: Sequence[nn.Module]) -> list[_Container]:
    """Return each layer's dict of attributes, and then the lists and dicts among those."""
    containers: list[_Container] = [vars(layer) for layer in layers]
    for layer in layers:
        attributes = vars(layer)
        for name in attributes.keys() - MODULE_BOOKKEEPING:
            value = attributes[name]
            if isinstance(value, (list, dict)):
                containers.append(value)
    return containers


def _values_in(container: _Container) -> Collection[object]:
    if isinstance(container, dict):
        return container.values()
    return container


def _training_buffers_by_kind(layers: Sequence[nn.Module]) -> list[list[_LayerBuffer]]:
    """Return the buffers of the layers in training, in one list for each dtype and device."""
    by_kind: defaultdict[tuple[torch.dtype, torch.device], list[_LayerBuffer]] = defaultdict(list)
    for layer in layers:
        if not layer.training:
            continue
        for name, tensor in own_buffers(layer).items():
            by_kind[tensor.dtype, tensor.device].append(_LayerBuffer(layer, name, tensor))
    return list(by_kind.values())
