"""Detect whether a tensor's first dimension is the batch dimension, for `vistx.exact`.

`exact` runs many images at once, but shows the model what looks like a batch of one. So a first
dimension of length 1 is usually the batch. This module tracks two exceptions:

- A **selection**, such as `boxes[scores > 0.5]`, has a row for each thing found, and may find one.
  `exact` removes the batch dimension from each output, but this dimension must stay.
- A **folded** tensor, such as `x.view(1, N * C, H, W)`, starts with 1 whatever the batch.
  `F.batch_norm` of it is an instance norm in disguise, and must not share its statistics between
  the images. `x.view(x.shape[0], ...)` does not fold: that 1 is a `BatchOfOne`, a subclass of int.
"""

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from vistx._compat import BatchNorm
from vistx.ragged.dispatch.operations import (
    Keywords,
    Operation,
    Positionals,
    name_of,
    operations_named,
)
from vistx.ragged.packing.numbers import is_same
from vistx.ragged.trees import leaves

# The length of these operations' results depends on the values of their input.
_SELECTION_NAMES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "nms"}
_RESHAPES = frozenset(operations_named("view reshape"))
# A folded tensor stays folded through these, and through no other operation.
_COPIES_AND_CASTS = frozenset(
    operations_named("contiguous clone detach to type_as float double half bfloat16")
)
_UNSQUEEZES = tuple(operations_named("unsqueeze"))


class BatchAxis(TorchFunctionMode):
    """A mode that tracks selections and folded tensors through a model.

    Enter it as a mode, or else call `observe` after each operation.
    """

    def __init__(self) -> None:
        super().__init__()
        # These serve as weak sets of tensors.
        self._selections = WeakTensorKeyDictionary()
        self._folded = WeakTensorKeyDictionary()

    def __torch_function__(
        self, func: Operation, types: object, args: Positionals = (), kwargs: Keywords | None = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        self.observe(func, args, result)
        return result

    def observe(self, func: Operation, args: Positionals, result: object) -> None:
        """Record whether an operation's results are folded tensors or selections."""
        if func in _RESHAPES and len(args) > 1:
            if _starts_with_literal_one(args[1]):
                self._folded[result] = True
        elif func in _COPIES_AND_CASTS and args and args[0] in self._folded:
            self._folded[result] = True

        if _selects(func, args):
            for tensor in _tensors_with_rows(result):
                self._selections[tensor] = True
        elif self._selections:
            self._follow_selections(func, args, result)

    def has_batch_dims(self, output: object) -> list[bool]:
        """Return, for each value in a nested output, whether it starts with a batch dimension."""
        # A detector's batch is its list, which holds a dict for each image.
        if isinstance(output, list) and len(output) == 1 and isinstance(output[0], dict):
            return [False] * len(leaves(output))
        return [self._has_batch_dim(leaf) for leaf in leaves(output)]

    def shares_statistics(self, layer: nn.Module | None, x: Tensor) -> bool:
        """Return whether a batch norm of `x` takes the statistics of all images.

        In training, a BatchNorm layer always does. A layer that calls `F.batch_norm` itself does so
        unless `x` is folded.

        Args:
            layer: The layer that makes the call, or None if no layer is on the call stack.
            x: The norm's input.
        """
        if layer is None:
            return True
        return layer.training and (isinstance(layer, BatchNorm) or x not in self._folded)

    def _has_batch_dim(self, leaf: object) -> bool:
        if not isinstance(leaf, Tensor) or leaf.ndim == 0:
            return False
        # A length may differ between the images, and `is_same` asks whether it is 1 in all.
        return is_same(leaf.shape[0], 1) and leaf not in self._selections

    def _follow_selections(self, func: Operation, args: Positionals, result: object) -> None:
        """Record as a selection each result that keeps the rows of a selection among the inputs."""
        sources = []
        for leaf in leaves(args):
            if isinstance(leaf, Tensor) and leaf in self._selections:
                sources.append(leaf)
        for tensor in _tensors_with_rows(result):
            if any(_keeps_rows(func, args, source, tensor) for source in sources):
                self._selections[tensor] = True


def _starts_with_literal_one(shape: object) -> bool:
    """Return whether a shape starts with a plain 1, and not with the BatchOfOne of `x.shape[0]`."""
    sides = leaves(shape)
    return len(sides) > 0 and type(sides[0]) is int and sides[0] == 1


def _tensors_with_rows(result: object) -> list[Tensor]:
    return [leaf for leaf in leaves(result) if isinstance(leaf, Tensor) and leaf.ndim > 0]


def _selects(func: Operation, args: Positionals) -> bool:
    """Return whether the length of a call's result depends on the values of its input."""
    if func is Tensor.__getitem__:
        index = _first_index(args[1])
        return isinstance(index, Tensor) and index.dtype == torch.bool
    return name_of(func) in _SELECTION_NAMES or (func is torch.where and len(args) == 1)


def _keeps_rows(func: Operation, args: Positionals, source: Tensor, result: Tensor) -> bool:
    """Return whether the first dimension of a call's result is that of its input `source`."""
    if func is Tensor.__getitem__:
        index = _first_index(args[1])
        if index is source:
            return True
        return args[0] is source and (isinstance(index, slice) or index is ...)
    adds_batch_dim = func in _UNSQUEEZES and args[1:] == (0,)
    return not adds_batch_dim and is_same(source.shape[0], result.shape[0])


def _first_index(key: object) -> object:
    """Return the part of the key in `x[key]` that comes first."""
    if isinstance(key, tuple) and key:
        return key[0]
    return key
