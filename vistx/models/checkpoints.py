"""Read the weights in a checkpoint, and run no code from it."""

import pickle
from collections import OrderedDict
from types import SimpleNamespace
from typing import IO, Any

import torch

from vistx._compat import is_torchscript
from vistx.errors import VistxError
from vistx.images.files import StrPath

UNLOADABLE = (pickle.UnpicklingError, RuntimeError, EOFError, LookupError)

_USUAL_KEYS = ("state_dict", "model_state_dict", "model")
_TENSOR_BUILDERS = ("_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_parameter")


def read_state_dict(path: StrPath) -> dict[str, Any]:
    """Return the state_dict that a file is or holds. All else in it is passed over."""
    return _state_dict_in(_read(path), path)


def _read(path: StrPath) -> object:
    tensors_only = SimpleNamespace(__name__="pickle", Unpickler=_Unpickler, load=_unpickle)
    try:
        if is_torchscript(path):  # torch.load would run its code, whatever the unpickler
            raise VistxError(
                f"{path} is a TorchScript archive, and vistx runs no code from a file; save the "
                "weights with torch.save(model.state_dict(), path)"
            )
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            return torch.load(path, "cpu", tensors_only, weights_only=False)
    except VistxError:
        raise
    except (*UNLOADABLE, ValueError, TypeError, AttributeError) as error:
        raise VistxError(
            f"{path} is damaged, or is no checkpoint of torch.save; save the weights with "
            "torch.save(model.state_dict(), path)"
        ) from error


def _state_dict_in(checkpoint: object, path: StrPath) -> dict[str, Any]:
    if not isinstance(checkpoint, dict):
        raise VistxError(f"{path} must hold a state_dict, got {type(checkpoint).__name__}")
    for key in _USUAL_KEYS:
        if _is_state_dict(checkpoint.get(key)):
            return checkpoint[key]
    nested = [key for key, value in checkpoint.items() if _is_state_dict(value)]
    if len(nested) == 1:
        return checkpoint[nested[0]]
    if nested:
        raise VistxError(
            f"{path} holds several state_dicts ({', '.join(map(repr, nested))}); save the one "
            "to use in a file of its own"
        )
    if not _is_state_dict(checkpoint):
        raise VistxError(
            f"{path} holds no state_dict, and vistx runs no code from a file to build a model; "
            "save the weights with torch.save(model.state_dict(), path)"
        )
    return checkpoint


def _is_state_dict(value: object) -> bool:
    if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
        return False
    return any(map(torch.is_tensor, value.values()))


class _Skipped(dict[Any, Any]):
    """What stands for any object beside the weights, such as a NumPy scalar or the options."""

    def __new__(cls, *args: object, **kwargs: object) -> "_Skipped":
        return super().__new__(cls)

    def _ignore(self, *args: object, **kwargs: object) -> None:
        pass

    __init__ = __setstate__ = __call__ = append = extend = add = _ignore
    __hash__ = object.__hash__  # type: ignore[assignment]


class _Unpickler(pickle.Unpickler):
    """An unpickler that builds tensors and plain containers, and imports nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in _TENSOR_BUILDERS:
            builder = super().find_class(module, name)
            return lambda *args: builder(*args)  # so that the file cannot set its attributes
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        return _Skipped


def _unpickle(file: IO[bytes], **options: Any) -> object:
    return _Unpickler(file, **options).load()
