"""What a forward pass may change in a model, so that a pass that is given up leaves no trace."""

from collections.abc import Iterator, Sequence
from operator import is_
from typing import Any

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin

from vistx._compat import MODULE_BOOKKEEPING, own_buffers
from vistx.ragged.dispatch.tensor import Ragged
from vistx.ragged.interruptions import CannotFollow
from vistx.ragged.packing.numbers import PerImage
from vistx.ragged.trees import leaves


class Snapshot:
    """Of each layer's attributes, the lists and dicts among them, and buffers that may train."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        # A lazy layer sets itself up once, and that must stand.
        layers = [layer for layer in layers if not isinstance(layer, LazyModuleMixin)]
        tables: list[Any] = [vars(layer) for layer in layers]
        inner = (table[name] for table in tables for name in table.keys() - MODULE_BOOKKEEPING)
        tables += [value for value in inner if isinstance(value, list | dict)]
        self._tables = [(table, table.copy()) for table in tables]
        # One copy for each kind, since on a GPU every copy is a launch.
        kinds: dict[object, list[tuple[nn.Module, str, torch.Tensor]]] = {}
        for layer in layers:
            for name, buffer in own_buffers(layer).items() if layer.training else ():
                kinds.setdefault((buffer.dtype, buffer.device), []).append((layer, name, buffer))
        self._copies = [
            (kind, torch.cat([buffer.detach().flatten() for *_, buffer in kind]))
            for kind in kinds.values()
        ]

    @property
    def _buffers(self) -> Iterator[tuple[nn.Module, str, torch.Tensor, torch.Tensor]]:
        for kind, copy in self._copies:
            parts = copy.split([buffer.numel() for *_, buffer in kind])
            for (layer, name, buffer), part in zip(kind, parts, strict=True):
                yield layer, name, buffer, part.view_as(buffer)

    def check_nothing_kept(self) -> None:
        """A model that held on to a ragged tensor would no longer work without the wrapper."""
        for table, before in self._tables:
            now, then = (t.values() if isinstance(t, dict) else t for t in (table, before))
            if len(now) == len(then) and all(map(is_, now, then)):
                continue
            if any(type(leaf) in (Ragged, PerImage) for leaf in leaves(*now)):
                raise CannotFollow("it keeps a result in an attribute")

    def layers_with_new_means(self) -> list[nn.Module]:
        return [
            layer
            for layer, name, _, values in self._buffers
            if name == "running_mean" and not torch.equal(own_buffers(layer)[name], values)
        ]

    def restore(self) -> None:
        for table, before in self._tables:
            table.clear()
            (table.update if isinstance(table, dict) else table.extend)(before)
        for _, _, buffer, values in self._buffers:
            buffer.data.copy_(values)
