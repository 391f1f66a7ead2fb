"""Whether a tensor's first dimension is the batch, where its length of 1 does not tell."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from vistx._compat import BatchNorm
from vistx.ragged.dispatch.operations import Operation, name_of, spellings
from vistx.ragged.packing.numbers import same
from vistx.ragged.trees import leaves

_SELECTIONS = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "nms"}
_RESHAPES = frozenset(spellings("view reshape"))


class BatchAxis(TorchFunctionMode):
    """It follows two kinds of tensor through a model: as a mode, or as told by `see`."""

    def __init__(self) -> None:
        super().__init__()
        self._found = WeakTensorKeyDictionary()  # a row for each thing found, as of `nonzero`
        self._folded = WeakTensorKeyDictionary()  # reshaped to a literal 1, whatever the batch

    def __torch_function__(
        self, func: Operation, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self.see(func, args, result)
        return result

    def see(self, func: Operation, args: Sequence[Any], result: object) -> None:
        if func in _RESHAPES and args[1:]:
            first = next(iter(leaves(args[1])), None)
            if type(first) is int and first == 1:
                self._folded[result] = True
        elif func is Tensor.contiguous and args[0] in self._folded:
            self._folded[result] = True
        if (is_selection := _selects(func, args)) or self._found:
            sources = [x for x in leaves(args) if isinstance(x, Tensor) and x in self._found]
            for x in filter(torch.is_tensor, leaves(result)):
                if x.ndim and (is_selection or any(_keeps_rows(func, args, s, x) for s in sources)):
                    self._found[x] = True

    def in_output(self, output: object) -> list[bool]:
        """For each leaf, whether it starts with a batch dimension."""
        # A detector's batch is its list, which holds a dict for each image.
        is_listed = isinstance(output, list) and len(output) == 1 and isinstance(output[0], dict)
        return [
            not is_listed and isinstance(x, Tensor) and _starts_with_one(x) and x not in self._found
            for x in leaves(output)
        ]

    def is_shared_by(self, layer: nn.Module | None, x: Tensor) -> bool:
        """Whether this layer's batch statistics of `x` are those of all images.

        Not in eval mode, nor where instance norm is spelt as batch norm of (1, N * C, ...).
        """
        if layer is None:
            return True
        return layer.training and (isinstance(layer, BatchNorm) or x not in self._folded)


def _starts_with_one(x: Tensor) -> bool:
    return x.ndim > 0 and same(x.shape[0], 1)


def _selects(func: Operation, args: Sequence[Any]) -> bool:
    if func is Tensor.__getitem__:
        key = _first_index(args[1])
        return isinstance(key, Tensor) and key.dtype == torch.bool
    return name_of(func) in _SELECTIONS or (func is torch.where and len(args) == 1)


def _keeps_rows(func: Operation, args: Sequence[Any], source: Tensor, result: Tensor) -> bool:
    if func is Tensor.__getitem__:
        key = _first_index(args[1])
        return key is source or (args[0] is source and (isinstance(key, slice) or key is ...))
    adds_batch = func in spellings("unsqueeze") and args[1:] == (0,)
    return not adds_batch and same(source.shape[0], result.shape[0])


def _first_index(key: object) -> object:
    return key[0] if isinstance(key, tuple) and key else key
