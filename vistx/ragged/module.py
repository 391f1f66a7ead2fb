"""`exact`: the wrapper, which has the model's own parameters, buffers and mode."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, Self

import torch
from torch import nn

from vistx._compat import ModuleProxy
from vistx.errors import VistxError
from vistx.ragged.arguments import check_shared
from vistx.ragged.forward import Fallback, Forward
from vistx.ragged.inputs import Images


def exact(model: nn.Module, *, strict: bool = False, shared: Collection[str] = ()) -> "Exact":
    """Wrap a model so that each image of a batch gets the output that it would get alone.

    Args:
        model: Its parameters, buffers, mode and `state_dict` are the wrapper's too. In training
            mode, BatchNorm takes its statistics from the real pixels of the whole batch.
        strict: Raise a VistxError at the first thing that would have to run image by image.
        shared: The names of arguments that all images share, whatever their length.

    Returns:
        A module from a list of N (C, H, W) tensors, or a PaddedBatch, to a list whose item i is
        `model(images[i][None])` without the batch dimension. `.fallbacks` lists what ran apart.
        Further arguments go to the model: a tensor or list of length N is split by image.
    """
    if not isinstance(model, nn.Module):
        raise VistxError(f"exact needs an nn.Module, got {type(model).__name__}")
    if isinstance(model, Exact):
        return exact(model._model, strict=strict, shared=shared) if strict or shared else model
    return Exact(model, strict=strict, shared=shared)


class Exact(ModuleProxy):
    # For a wrapper that was pickled without them.
    _is_strict = False
    _shared: frozenset[str] = frozenset()

    def __init__(
        self, model: nn.Module, *, strict: bool = False, shared: Collection[str] = ()
    ) -> None:
        super().__init__(model)
        self.fallbacks: list[Fallback] = []
        self._is_strict, self._shared = strict, check_shared(model, shared)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, images: Images | None = None, *args: Any, **kwargs: Any) -> list[Any]:
        if images is None:  # under the model's own name for them, as of `model(**batch)`
            name = next(iter(inspect.signature(self._model.forward).parameters), "images")
            images = kwargs.pop(name, None)
        forward = Forward(self._model, images, (list(args), kwargs), self._shared, self._is_strict)
        self.fallbacks = forward.fallbacks
        return forward.outputs()

    @property
    def training(self) -> bool:
        return self._model.training

    @training.setter
    def training(self, mode: bool) -> None:
        if "_model" in vars(self):  # nn.Module.__init__ sets it too
            self._model.training = mode

    def train(self, mode: bool = True) -> Self:
        self._model.train(mode)
        return self

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        self._model.apply(fn)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._model.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._model.load_state_dict(*args, **kwargs)

    def __repr__(self) -> str:
        return f"exact({self._model!r})"
