"""Define `exact`, and the wrapper module that it returns."""

import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Any, Self

import torch
from torch import nn

from vistx._compat import ModuleProxy
from vistx.errors import VistxError
from vistx.ragged.arguments import ExactOptions, check_argument_names
from vistx.ragged.call import ExactCall
from vistx.ragged.forward import Fallback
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

    For example, `exact(model)([torch.rand(3, 20, 30), torch.rand(3, 40, 10)])` returns a list of
    two outputs. The images run together where possible. Whatever cannot runs image by image, which
    is slower.

    - In eval mode, each image gets the output that it would get alone.
    - In training, if all images have one size, they go through the plain model as a stack.
    - In training on different sizes, BatchNorm takes its statistics from the pixels of all images.
      Any other operation that mixes the images raises a VistxError.

    Further arguments go to the model's `forward`. One that is as long as the list is split between
    the images, unless a trial on noise shows that it belongs to all.

    Args:
        model: Its parameters, buffers, attributes, mode and `state_dict` are the wrapper's too. A
            model that is wrapped already is returned as it is, unless an option is set. The new
            options then replace all the old ones.
        strict: Raise a VistxError at the first thing that would have to run image by image.
        shared: The names of arguments that all images share, whatever their length.
        split: The names of arguments that have an entry for each image.
        alone: In training too, let each image see only itself, apart from BatchNorm. This holds
            even if the images have one size.

    Returns:
        A module from a list of N (C, H, W) tensors, or a PaddedBatch, to a list of N outputs
        without the batch dimension. The module's `.fallbacks` lists what ran image by image.
    """
    if not isinstance(model, nn.Module):
        raise VistxError(f"exact needs an nn.Module, got {type(model).__name__}")
    if isinstance(model, Exact):
        has_new_options = strict or shared or split or alone
        if not has_new_options:
            return model
        model = model._model

    shared = check_argument_names(model, "shared", shared)
    split = check_argument_names(model, "split", split)
    if shared & split:
        raise VistxError(
            f"an argument cannot be both shared and split, got {min(shared & split)!r}"
        )

    options = ExactOptions(strict=strict, shared=shared, split=split, alone=alone)
    if hasattr(type(model), "__getitem__"):
        return ExactContainer(model, options)
    return Exact(model, options)


class Exact(ModuleProxy):
    """The module that `exact` returns.

    It has the model's own parameters, buffers, attributes and mode, so an optimizer or a checkpoint
    cannot tell the two apart. Only `forward` differs.

    Attributes:
        fallbacks: What ran image by image in the last call.
    """

    # These are declared on the class for two reasons. An old pickle may lack any of them, and
    # ModuleProxy passes every attribute that the class lacks on to the model. Pickles also store
    # the options under these four names, and not as one ExactOptions.
    fallbacks: list[Fallback] = []  # noqa: RUF012
    _is_strict = False
    _shared: frozenset[str] = frozenset()
    _split: frozenset[str] = frozenset()
    _is_alone = False

    def __init__(self, model: nn.Module, options: ExactOptions) -> None:
        super().__init__(model)
        self.fallbacks = []
        self._is_strict = options.strict
        self._shared = options.shared
        self._split = options.split
        self._is_alone = options.alone

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, images: Images | None = None, *args: Any, **kwargs: Any) -> list[Any]:
        """Run the model on a list of (C, H, W) images or a PaddedBatch, and return a list."""
        if images is None:
            # As in `model(**batch)`, the images come under the model's own name for them.
            parameters = inspect.signature(self._model.forward).parameters
            images_name = next(iter(parameters), "images")
            images = kwargs.pop(images_name, None)

        options = ExactOptions(
            strict=self._is_strict, shared=self._shared, split=self._split, alone=self._is_alone
        )
        call = ExactCall(self._model, images, args, kwargs, options)
        self.fallbacks = call.fallbacks  # the call fills this list, even if it then raises
        return call.run()

    @property
    def training(self) -> bool:
        return self._model.training

    @training.setter
    def training(self, mode: bool) -> None:
        # nn.Module.__init__ sets the mode too, before the wrapper has its model.
        if "_model" in vars(self):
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
    """The wrapper of a model that can be indexed, such as an nn.Sequential."""

    _model: Any

    def __getitem__(self, key: object) -> Any:
        return self._model[key]

    def __setitem__(self, key: object, layer: nn.Module) -> None:
        self._model[key] = layer

    def __delitem__(self, key: object) -> None:
        del self._model[key]

    def __len__(self) -> int:
        return len(self._model)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._model)

    def __bool__(self) -> bool:
        return bool(self._model)
