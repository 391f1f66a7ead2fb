"""Every use of another library's private API. tests/test_compat.py fails when one of them moves."""

import functools
import inspect
import os
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import FrameType, FunctionType, MethodType
from typing import Any, Self, TypeVar

import torch
from torch import nn, serialization
from torch.autograd import forward_ad
from torch.nn.modules import module
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils import _python_dispatch, _pytree
from torchvision.transforms import autoaugment, v2

_Value = TypeVar("_Value")
_Tensor = TypeVar("_Tensor", bound=torch.Tensor)

BatchNorm = _BatchNorm
TorchDispatchMode = _python_dispatch.TorchDispatchMode
tree_leaves, tree_map = _pytree.tree_leaves, _pytree.tree_map
register_pytree_node = _pytree.register_pytree_node
call_kernel = v2.Transform._call_kernel
apply_v1_operation = autoaugment._apply_op

MODULE_BOOKKEEPING = vars(nn.Module()).keys() - {"_buffers"}
DERIVED_ATTRIBUTES = ("_modules", "_fill")
"""What a transform makes of its arguments, and keeps beside them."""


class cached_property(functools.cached_property[_Value]):
    """Python 3.11's has one lock for all instances, so each visitor would wait for the others."""

    def __init__(self, function: Callable[[Any], _Value]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


class _Table(UserDict[str, Any]):
    """One of a model's, looked up each time: Sequential replaces its own to drop a layer."""

    def __init__(self, model: nn.Module, name: str) -> None:
        self._model, self._name = model, name

    @property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        return getattr(self._model, self._name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.data.keys())  # TorchScript's tables have keys, but no iterator

    def copy(self) -> Any:
        return self.data.copy()


class ModuleProxy(nn.Module):
    """A module that shares a model's tables and attributes.

    As a submodule, the model would prefix every key.
    """

    _model: nn.Module

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        tables = {name: _Table(model, name) for name in ("_modules", "_parameters", "_buffers")}
        unsaved = model._non_persistent_buffers_set
        vars(self).update(tables, _model=model, _non_persistent_buffers_set=unsaved)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._model._load_from_state_dict(*args, **kwargs)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._model._apply(*args, **kwargs)
        return self

    def __getattr__(self, name: str) -> Any:
        # A model's `__deepcopy__` or the like would act on it in place of the proxy.
        if "_model" not in vars(self) or name.startswith("__"):
            return super().__getattr__(name)
        return getattr(self._model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._keeps(name):
            super().__setattr__(name, value)
        else:
            vars(self).pop(name, None)
            setattr(self._model, name, value)

    def __delattr__(self, name: str) -> None:
        if name in vars(self):
            super().__delattr__(name)
        else:
            delattr(self._model, name)

    def __dir__(self) -> list[str]:
        return sorted({*object.__dir__(self), *dir(self._model)})

    def _keeps(self, name: str) -> bool:
        """Return whether an attribute is the proxy's own, as are the notes of accelerate on it."""
        if "_model" not in vars(self) or hasattr(type(self), name):
            return True
        return name.startswith("_") and (name in vars(self) or not hasattr(self._model, name))


def own_buffers(layer: nn.Module) -> dict[str, torch.Tensor]:
    return {name: buffer for name, buffer in layer._buffers.items() if buffer is not None}


def forward_hooks(layers: Iterable[nn.Module]) -> list[object]:
    """Those of these layers and those for every module, before and after the call."""
    tables = [module._global_forward_pre_hooks, module._global_forward_hooks]
    tables += [table for x in layers for table in (x._forward_pre_hooks, x._forward_hooks)]
    return [hook for table in tables for hook in table.values()]


def is_torchscript(path: "str | os.PathLike[str]") -> bool:
    """Return whether torch.load would take a file for TorchScript, by torch's own test."""
    with open(path, "rb") as file:
        if not serialization._is_zipfile(file):
            return False
        with serialization._open_zipfile_reader(file) as archive:
            return serialization._is_torchscript_zip(archive)


def argument_names(aten_operation: Any) -> list[str]:
    return [argument.name for argument in aten_operation._schema.arguments]


def is_compiled(layers: Iterable[nn.Module]) -> bool:
    return any("_orig_mod" in x._modules or x._compiled_call_impl for x in layers)


def unless_compiled(mode: AbstractContextManager[Any], layers: Iterable[nn.Module]) -> Any:
    """torch.compile would trace a mode along with the model, anew for each call."""
    return nullcontext() if is_compiled(layers) else mode


def reshaped(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """For a new result that nothing else holds, with sides split or added.

    To autograd it is no view, on which an activation in place would copy the whole gradient.
    """
    return (
        tensor.reshape(shape) if tensor._is_view() else torch.ops.aten._unsafe_view(tensor, shape)
    )


def tensor_without_storage(cls: type[_Tensor], like: torch.Tensor) -> _Tensor:
    return torch.Tensor._make_wrapper_subclass(
        cls, (), dtype=like.dtype, device=like.device, dispatch_sizes_strides_policy="sizes"
    )


def is_in_autograd_function() -> bool:
    """No hook announces one, but only its forward switches forward gradients off."""
    return not forward_ad._is_fwd_grad_enabled()


def transforms_only(*types: object) -> Callable[[type[_Value]], type[_Value]]:
    """For a v2.Transform, which then passes over all other inputs."""

    def restrict(cls: v2.Transform) -> type[_Value]:
        cls._transformed_types = types
        return cls

    return restrict


def set_v2_fill(transform: v2.Transform, fill: int) -> None:
    vars(transform).update(fill=fill, _fill={"others": fill})


def v2_operation_of(policy: v2.Transform) -> Callable[..., Any]:
    return policy._apply_image_or_video_transform


def set_v2_operation(policy: v2.Transform, apply: Callable[..., object]) -> None:
    policy._apply_image_or_video_transform = apply


def set_v1_operation(policy: nn.Module, apply: Callable[..., object]) -> None:
    """It calls a function of its module, which other threads must find as it is."""
    scope = vars(autoaugment) | {"_apply_op": apply}
    policy.forward = MethodType(FunctionType(type(policy).forward.__code__, scope), policy)


def set_upload_folder(gradio_server: Any, folder: Path) -> None:
    """By default Gradio shares one folder with every other app on the machine."""
    gradio_server.uploaded_file_dir = str(folder)


def forget_uploads(gradio_blocks: Any) -> None:
    """Gradio would list every upload for ever."""
    gradio_blocks.upload_file_set.clear()


def frames() -> Iterator[FrameType]:
    """Of the callers, the nearest first."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def owner_of(frame: FrameType) -> Any:
    """The `self` of a method."""
    return frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None


_LIGHTNING = ("lightning.pytorch.loops.", "pytorch_lightning.loops.")
_CALLERS: dict[str, tuple[str | tuple[str, ...], str]] = {
    "vistx check": ("vistx.data.loaders", "epoch_of"),
    "loader": ("torch.utils.data.dataloader", "_BaseDataLoaderIter."),
    "torchdata": ("torchdata.stateful_dataloader.", "_Stateful"),
    "accelerate loader": ("accelerate.data_loader", "DataLoaderShard."),
    "accelerate pass": ("accelerate.data_loader", "DataLoaderShard.__iter__"),
    "accelerate shard": ("accelerate.data_loader", "BatchSamplerShard."),
    "accelerate skipper": ("accelerate.data_loader", "SkipBatchSampler."),
    "accelerate dispatcher": ("accelerate.data_loader", "DataLoaderDispatcher."),
    "transformers": ("transformers.trainer", "Trainer."),
    "transformers eval": ("transformers.trainer", "Trainer.evaluation_loop"),
    "transformers collator": ("transformers.trainer_utils", "RemoveColumnsCollator."),
    "lightning fit": (_LIGHTNING, "_FitLoop."),
    "lightning eval": (_LIGHTNING, "_EvaluationLoop."),
    "lightning predict": (_LIGHTNING, "_PredictionLoop."),
    "lightning pass": (_LIGHTNING, "_DataFetcher.__iter__"),
}
"""How the name of its module starts, and that of its method."""


def callers() -> dict[str, Any]:
    """The loaders and trainers on the call stack."""
    found: dict[str, Any] = {}
    for frame in frames():
        for name, (module_name, method) in _CALLERS.items():
            is_own = frame.f_code.co_qualname.startswith(method) and name not in found
            if is_own and frame.f_globals.get("__name__", "").startswith(module_name):
                found[name] = owner_of(frame)
    return found


def is_called_by_trainer() -> bool:
    """Of the function that asks."""
    _, _, caller, *_ = frames()
    package = caller.f_globals.get("__name__", "").partition(".")[0]
    return package in ("accelerate", "transformers")


def trainer_wants_labels() -> bool:
    """Return whether a Hugging Face Trainer is collating for a model that takes `labels`."""
    found = callers()
    if "transformers" in found:
        names = found["transformers"].label_names
        return "labels" in names and "label" not in names
    if "transformers collator" in found:  # a spawned worker has no Trainer on its stack
        # It lists the model's arguments, and then "label" once more, whatever the model takes.
        names = found["transformers collator"].signature_columns
        return "labels" in names and names.count("label") == 1
    return False


def group_store(prefix: str) -> Any:
    """Return a part of the key-value store through which the process group was set up."""
    c10d: Any = torch.distributed.distributed_c10d
    return c10d.PrefixStore(prefix, c10d._get_default_store())


class LoaderProgress:
    """How far a loop is through a DataLoader.

    It keeps the attributes of the loader's iterator, since the iterator would keep its workers.
    """

    def __init__(self, iterator: dict[str, Any], prepared: dict[str, Any]) -> None:
        self._iterator, self._prepared = iterator, prepared
        self._iteration = prepared.get("iteration")

    @classmethod
    def of(cls, iterator: Any, prepared: Any, samplers: Iterable[object]) -> Self | None:
        """None if the loader draws from none of these, and may count other batches."""
        if not any(iterator._index_sampler is sampler for sampler in samplers):
            return None
        return cls(vars(iterator), {} if prepared is None else vars(prepared))

    @property
    def taken(self) -> int:
        is_one_ahead = not self._prepared.get("end_of_dataloader", True)
        return max(self._iterator.get("_num_yielded", 0) - is_one_ahead, 0)

    @property
    def is_open(self) -> bool:
        """Whether accelerate or workers show that the loop is on. Persistent ones do not."""
        if self._iteration is not None:
            return bool(self._prepared["iteration"] == self._iteration)
        fields = self._iterator
        return not (fields.get("_shutdown", True) or fields.get("_persistent_workers"))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), ({"_num_yielded": self.taken, "_shutdown": not self.is_open}, {})


def batches_restored(stateful_iterator: Any) -> int:
    """Those that torchdata passes over, to resume a batch sampler that has no state."""
    return getattr(stateful_iterator, "_sampler_iter_yielded", 0)


def lightning_place(fit_loop: Any) -> tuple[int, int]:
    """The epoch of the training pass that is starting, and how many of its batches are done."""
    epochs = fit_loop.epoch_progress.state_dict()
    batches = fit_loop.epoch_loop.batch_progress.state_dict()
    trainer, is_restarting = fit_loop.trainer, fit_loop.restarting
    # `estimated_stepping_batches` starts the pass before a checkpoint's progress is restored.
    if loops := trainer._checkpoint_connector._loaded_checkpoint.get("loops"):
        saved = loops["fit_loop"]
        epochs, batches = saved["epoch_progress"], saved["epoch_loop.batch_progress"]
        is_unfinished = epochs["current"]["ready"] > epochs["current"]["processed"]
        is_restarting = is_unfinished or trainer.max_steps != -1
    started, done = epochs["current"]["started"], batches["current"]["processed"]
    if not (done and is_restarting):
        return epochs["current"]["processed"], 0
    is_over = batches["is_last_batch"] and done == batches["current"]["ready"]
    return (started, 0) if is_over else (started - 1, done)


class RebuiltByLightning:
    """Lightning makes a batch sampler anew, with a `sampler`, from a record of its arguments.

    It takes that record only in its own hooks, so this class keeps one.
    """

    def _arguments(self) -> dict[str, Any] | None:
        raise NotImplementedError

    def _hand_over(self, rebuilt: Self) -> None:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__pl_") and (arguments := self._arguments()):
            record = {
                "__pl_saved_args": (),
                "__pl_saved_arg_names": (),
                "__pl_saved_kwargs": arguments,
                "__pl_saved_default_kwargs": {"sampler": None},
                "__pl_attrs_record": [((), self._hand_over)],
            }
            if name in record:
                return record[name]
        return object.__getattribute__(self, name)
