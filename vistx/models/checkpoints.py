"""Read the weights in a checkpoint, and run no code from it.

A checkpoint is a pickle, and unpickling can call any function. `torch.load(weights_only=True)` is
safe, but refuses a file that holds another object beside the weights, such as the script's options:

    torch.save({"model": model.state_dict(), "args": args}, path)

Such a file is read again with an unpickler that builds only tensors and plain containers. It
replaces every other object with an empty placeholder.
"""

import pickle
from collections import OrderedDict
from types import SimpleNamespace
from typing import IO, Any, Self

import torch

from vistx._compat import is_torchscript
from vistx.errors import VistxError
from vistx.images.files import StrPath

DAMAGED_FILE_ERRORS = (pickle.UnpicklingError, RuntimeError, EOFError, LookupError)
"""The errors that torch raises for a file that is truncated or is not a checkpoint."""

# Training scripts usually save the weights under one of these keys.
_USUAL_KEYS = ("state_dict", "model_state_dict", "model")
# A pickle builds its tensors by these functions of `torch._utils`.
_TENSOR_BUILDERS = ("_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_parameter")


def read_state_dict(path: StrPath) -> dict[str, object]:
    """Return the state_dict in a checkpoint file. Everything else in the file is skipped."""
    checkpoint = _read_checkpoint(path)
    return _find_state_dict(checkpoint, path)


def _read_checkpoint(path: StrPath) -> object:
    try:
        if is_torchscript(path):  # torch.load would run its code, whatever the unpickler
            raise VistxError(
                f"{path} is a TorchScript archive, and vistx runs no code from a file; save the "
                "weights with torch.save(model.state_dict(), path)"
            )
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            return _load_only_tensors(path)
    except VistxError:  # it is a ValueError, which the next clause would catch
        raise
    except (*DAMAGED_FILE_ERRORS, ValueError, TypeError, AttributeError) as error:
        raise VistxError(
            f"{path} is damaged, or is no checkpoint of torch.save; save the weights with "
            "torch.save(model.state_dict(), path)"
        ) from error


def _load_only_tensors(path: StrPath) -> object:
    # torch takes an unpickler only as part of an object that looks like the pickle module. It
    # uses `load` for the headers of its older format. It refuses a pickle_module together with
    # weights_only=True, so what keeps this call safe is `_TensorUnpickler.find_class`.
    pickle_module = SimpleNamespace(__name__="pickle", Unpickler=_TensorUnpickler, load=_unpickle)
    return torch.load(path, map_location="cpu", pickle_module=pickle_module, weights_only=False)


def _find_state_dict(checkpoint: object, path: StrPath) -> dict[str, object]:
    """Return the state_dict under a usual key, or the only one inside, or the checkpoint itself."""
    if not isinstance(checkpoint, dict):
        raise VistxError(f"{path} must hold a state_dict, got {type(checkpoint).__name__}")
    for key in _USUAL_KEYS:
        if _is_state_dict(checkpoint.get(key)):
            return checkpoint[key]

    keys = [key for key, value in checkpoint.items() if _is_state_dict(value)]
    if len(keys) == 1:
        return checkpoint[keys[0]]
    if len(keys) > 1:
        raise VistxError(
            f"{path} holds several state_dicts ({', '.join(map(repr, keys))}); save the one "
            "to use in a file of its own"
        )

    if not _is_state_dict(checkpoint):
        raise VistxError(
            f"{path} holds no state_dict, and vistx runs no code from a file to build a model; "
            "save the weights with torch.save(model.state_dict(), path)"
        )
    return checkpoint


def _is_state_dict(value: object) -> bool:
    """Return whether a value is a dict with string keys and at least one tensor."""
    if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
        return False
    return any(map(torch.is_tensor, value.values()))


class _SkippedObject(dict[object, object]):
    """A placeholder for any object other than the weights, such as a NumPy scalar.

    It accepts all that a pickle may do to build an object: call it, set its state or its items, add
    to it, and use it as a key. It is a dict so that its items can be set.
    """

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        return super().__new__(cls)

    def _ignore(self, *args: object, **kwargs: object) -> None:
        pass

    __init__ = __setstate__ = __call__ = append = extend = add = _ignore
    __hash__ = object.__hash__  # type: ignore[assignment]


class _TensorUnpickler(pickle.Unpickler):
    """An unpickler that builds tensors and plain containers, and imports nothing else.

    torch.load subclasses it, and resolves storage classes such as `torch.FloatStorage` itself.
    """

    def find_class(self, module: str, name: str) -> object:
        if module == "collections" and name == "OrderedDict":
            return OrderedDict
        if module == "torch._utils" and name in _TENSOR_BUILDERS:
            builder = super().find_class(module, name)
            # A pickle can set attributes on what it gets, so it gets a wrapper of torch's function.
            return lambda *args: builder(*args)
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        return _SkippedObject


def _unpickle(file: IO[bytes], **options: Any) -> object:
    return _TensorUnpickler(file, **options).load()
