"""`exact`: the wrapper, which has the model's own parameters, buffers, attributes and mode."""

import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Any, Self

import torch
from torch import nn

from vistx._compat import ModuleProxy
from vistx.errors import VistxError
from vistx.ragged.arguments import Options, check_names
from vistx.ragged.forward import Fallback, Forward
from vistx.ragged.inputs import Images


def exact(
    model: nn.Module,
    *,
    strict: bool = False,
    shared: Collection[str] = (),
    split: Collection[str] = (),
    alone: bool = False,
) -> "Exact":
    """Wrap a model so that it takes a batch of images of different sizes, with no padding.

    In eval mode, each image gets the output that it would get alone. In training, images of one
    size go through the plain model as a stack. Where their sizes differ, BatchNorm takes its
    statistics from the real pixels of all, and any other join of the images is a VistxError.

    Args:
        model: Its parameters, buffers, attributes, mode and `state_dict` are the wrapper's too.
        strict: Raise a VistxError at the first thing that would have to run image by image.
        shared: The names of arguments that all images share, whatever their length.
        split: The names of arguments that have an entry for each image.
        alone: In training too, let each image see only itself, apart from BatchNorm.

    Returns:
        A module from a list of N (C, H, W) tensors, or a PaddedBatch, to a list of N outputs
        without the batch dimension. `.fallbacks` lists what ran image by image. Further arguments
        go to the model, and one that it reads as an entry for each image is split by image.
    """
    if not isinstance(model, nn.Module):
        raise VistxError(f"exact needs an nn.Module, got {type(model).__name__}")
    if isinstance(model, Exact):
        if not (strict or shared or split or alone):
            return model
        model = model._model
    shared = check_names(model, "shared", shared)
    split = check_names(model, "split", split)
    if shared & split:
        raise VistxError(
            f"an argument cannot be both shared and split, got {min(shared & split)!r}"
        )
    wrapper = ExactContainer if hasattr(type(model), "__getitem__") else Exact
    return wrapper(model, Options(strict, shared, split, alone))


class Exact(ModuleProxy):
    # A pickle may lack any of these. What the class has, the wrapper does not take from the model.
    fallbacks: list[Fallback] = []  # noqa: RUF012
    _is_strict = False
    _shared: frozenset[str] = frozenset()
    _split: frozenset[str] = frozenset()
    _is_alone = False

    def __init__(self, model: nn.Module, options: Options) -> None:
        super().__init__(model)
        self.fallbacks = []
        self._is_strict = options.strict
        self._shared = options.shared
        self._split = options.split
        self._is_alone = options.alone

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, images: Images | None = None, *args: Any, **kwargs: Any) -> list[Any]:
        if images is None:  # under the model's own name for them, as of `model(**batch)`
            name = next(iter(inspect.signature(self._model.forward).parameters), "images")
            images = kwargs.pop(name, None)
        options = Options(self._is_strict, self._shared, self._split, self._is_alone)
        forward = Forward(self._model, images, (list(args), kwargs), options)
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


class ExactContainer(Exact):
    """The wrapper of a model that has items, as nn.Sequential has."""

    _model: Any

    def __getitem__(self, key: Any) -> Any:
        return self._model[key]

    def __setitem__(self, key: Any, layer: nn.Module) -> None:
        self._model[key] = layer

    def __delitem__(self, key: Any) -> None:
        del self._model[key]

    def __len__(self) -> int:
        return len(self._model)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._model)

    def __bool__(self) -> bool:
        return bool(self._model)
