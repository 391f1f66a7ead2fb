"""`exact`: the wrapper, and what it does when a model cannot be followed."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from vistx._compat import BatchNorm, ModuleProxy
from vistx.errors import VistxError, brief, is_out_of_memory
from vistx.ragged.by_image import split
from vistx.ragged.grouping import Costs, regroup
from vistx.ragged.inputs import Images, as_images, device_of, run_alone, without_batch
from vistx.ragged.numbers import CannotFollow
from vistx.ragged.run import Run
from vistx.ragged.snapshot import Snapshot
from vistx.ragged.trees import leaves, map_leaves


class Fallback(NamedTuple):
    """Something that ran image by image."""

    layer: str  # its name in `named_modules`; empty for the model's own forward
    operation: str | None  # None if it was the whole model
    reason: str

    def __str__(self) -> str:
        where = f" in {self.layer}" if self.layer else ""
        return f"{self.operation or 'the whole model'}{where} ran image by image: {self.reason}"


def exact(model: nn.Module) -> "Exact":
    """Wrap a model so that each image of a batch gets the output that it would get alone.

    Args:
        model: Its parameters, buffers, mode and `state_dict` are the wrapper's too. In training
            mode, BatchNorm takes its statistics from the real pixels of the whole batch.

    Returns:
        A module from a list of (C, H, W) tensors, or a PaddedBatch, to a list whose item i is
        `model(images[i][None])` without the batch dimension. `.fallbacks` lists what ran apart.
    """
    if not isinstance(model, nn.Module):
        raise VistxError(f"exact needs an nn.Module, got {type(model).__name__}")
    return model if isinstance(model, Exact) else Exact(model)


class Exact(ModuleProxy):
    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self.fallbacks: list[Fallback] = []

    def forward(self, images: Images) -> list[Any]:
        items = as_images(images, device_of(self._model))
        layers = list(self._model.modules())
        self.fallbacks = []
        if not items:
            return []
        sizes, costs = [item.shape[1:] for item in items], Costs.of(layers, items[0].device)
        is_training = any(layer.training for layer in layers)
        outputs: dict[int, Any] = {}
        for group in [range(len(items))] if is_training else regroup(sizes, costs):
            chosen = {index: items[index] for index in group}
            # A small image that is left over still gains from channels-last memory.
            is_left_over = len(items) > 1 and sizes[group[0]].numel() < costs.alone
            is_worth_it = len(group) > 1 or (is_left_over and not torch.is_grad_enabled())
            if is_worth_it and all(fallback.operation for fallback in self.fallbacks):
                outputs.update(zip(group, self._run(chosen, layers), strict=True))
            else:
                outputs.update({i: run_alone(self._model, image, i) for i, image in chosen.items()})
        return [map_leaves(without_batch, outputs[index]) for index in range(len(items))]

    def _run(self, images: dict[int, Tensor], layers: list[nn.Module]) -> list[Any]:
        """The outputs for one group of images, each still with a batch dimension."""
        batch, before = list(images.values()), Snapshot(layers)
        if _trains_as_stack(batch, layers):
            if rows := _rows(self._model(torch.stack(batch)), len(batch)):
                return map_leaves(_own_copy, rows)
            before.restore()

        run = Run(len(batch))
        try:
            outputs = run.outputs(self._model, batch)
            before.check_nothing_kept()
        except (CannotFollow, Exception) as error:  # a real fault shows again in the loop
            before.restore()
            if is_out_of_memory(error):
                raise
            reason = str(error) if isinstance(error, CannotFollow) else f"it raised {brief(error)}"
        else:
            self._report(run, layers, before)
            return map_leaves(_own_copy, outputs)
        self.fallbacks = [Fallback("", None, reason)]
        return self._run_apart(images, layers, before)

    def _report(self, run: Run, layers: list[nn.Module], before: Snapshot) -> None:
        if not run.fallbacks:
            return
        names = {layer: name for name, layer in self._model.named_modules()}
        found = [Fallback(names.get(at, ""), op, why) for (at, op), why in run.fallbacks.items()]
        self.fallbacks = list(dict.fromkeys(self.fallbacks + found))
        scripted = [layer for layer in layers if isinstance(layer, torch.jit.ScriptModule)]
        if run.splits_statistics or (scripted and _live_norms(scripted, before)):
            _warn_of_statistics("; ".join(map(str, found)))

    def _run_apart(
        self, images: dict[int, Tensor], layers: list[nn.Module], before: Snapshot
    ) -> list[Any]:
        cause = self.fallbacks[0]
        is_synced = any(isinstance(layer, nn.SyncBatchNorm) and layer.training for layer in layers)
        if is_synced and _is_distributed():
            raise VistxError(f"SyncBatchNorm cannot train image by image; use BatchNorm ({cause})")
        try:
            outputs = [run_alone(self._model, image, index) for index, image in images.items()]
        except VistxError as error:
            before.restore()
            is_too_little = "more than 1 value per channel" in str(error)
            if is_too_little and any(layer.training for layer in layers):
                raise VistxError(
                    f"{type(self._model).__name__} cannot train on images of different sizes: one "
                    f"image is too little for its BatchNorm, and {cause}. Put that layer in eval "
                    "mode, or use GroupNorm"
                ) from error
            raise
        if _live_norms(layers, before):
            _warn_of_statistics(str(cause))
        return outputs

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


def _trains_as_stack(images: list[Tensor], layers: list[nn.Module]) -> bool:
    """Whether plain batching is right: one size, and no norm that must see each image alone."""
    norms = (layer for layer in layers if isinstance(layer, BatchNorm))
    return (
        len({image.shape for image in images}) == 1
        and any(layer.training for layer in layers)
        and all(norm.training or norm.running_mean is not None for norm in norms)
    )


def _rows(output: object, count: int) -> list[Any] | None:
    """A plain batch's output as batches of one; None unless the batch is plainly its first axis."""
    tensors = [leaf for leaf in leaves(output) if isinstance(leaf, Tensor)]
    for tensor in tensors:
        is_time_first = tensor.ndim == 3 and tensor.shape[1] == count  # or might be
        if tensor.shape[:1] != (count,) or is_time_first or isinstance(tensor, nn.Parameter):
            return None
    if not all(isinstance(leaf, Tensor | str | None) for leaf in leaves(output)):
        return None
    return split(output, count, {id(tensor): list(tensor.split(1)) for tensor in tensors})


def _own_copy(leaf: object) -> object:
    """A view would keep the whole batch alive, and autograd would let nothing write to it."""
    if isinstance(leaf, Tensor):
        return leaf.clone(memory_format=torch.contiguous_format)
    return leaf


def _live_norms(layers: Sequence[nn.Module], before: Snapshot) -> list[nn.Module]:
    """The layers that take batch statistics: by their class, or by their running mean's moving."""
    moved = before.layers_with_new_means()
    kinds = ((layer, getattr(layer, "original_name", type(layer).__name__)) for layer in layers)
    return [
        layer
        for layer, kind in kinds
        if (layer.training and isinstance(layer, BatchNorm))
        or (layer in moved and "InstanceNorm" not in kind)
    ]


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _warn_of_statistics(cause: str) -> None:
    message = f"BatchNorm takes its statistics from each image, not from the batch, because {cause}"
    warnings.warn(message, stacklevel=2)
