"""Get a model by its name: one of vistx's own, one of torchvision's, or one in a user's module."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from functools import partial

import torch
from torch import nn
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present
from torchvision import models

from vistx.capture.dataset.code import users_line
from vistx.data.randomness.global_state import random_state
from vistx.errors import VistxError
from vistx.images.files import StrPath
from vistx.models.checkpoints import DAMAGED_FILE_ERRORS, read_state_dict
from vistx.models.fcn import FCN
from vistx.models.unet import UNet
from vistx.wording import summarize_error

BUILT_IN = {"FCN": FCN, "UNet": UNet}
"""vistx's own models, by name."""

_SEGMENTATION_MODELS = models.list_models(models.segmentation)

TORCHVISION = [*models.list_models(models), *_SEGMENTATION_MODELS]
"""The names of torchvision's classification and segmentation models."""

# DistributedDataParallel, torch.compile and Lightning put these before each key of a state_dict.
_WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")

# torch's error lists every key that does not fit, and the first few are enough to see why.
_MAX_DETAIL_CHARACTERS = 300


def build_model(name: str, *, pretrained: bool = False) -> nn.Module:
    """Build one of vistx's or torchvision's models.

    Args:
        name: A name in `BUILT_IN` or `TORCHVISION`.
        pretrained: Give a torchvision model its default weights, which may be downloaded. Without
            it, and always for a built-in model, the weights are random, from a fixed seed.
    """
    if name in BUILT_IN:
        with random_state(0):
            return BUILT_IN[name]()
    if name not in TORCHVISION:
        raise VistxError(
            "a model must be FCN, UNet, the name of a torchvision classification or segmentation "
            f"model, or package.module:name, got {name!r}"
        )

    options: dict[str, object] = {}
    if pretrained:
        # Download first. `random_state` below holds a lock, which would block the other threads of
        # vistx's web app for the whole download.
        _download_weights(name)
        options["weights"] = "DEFAULT"
    elif name in _SEGMENTATION_MODELS:
        options["weights_backbone"] = None  # by default it downloads a backbone
    elif name in ("googlenet", "inception_v3"):
        options["init_weights"] = False  # by default it warns
    with random_state(0):
        return models.get_model(name, **options)


def parameter_count(name: str) -> int:
    """Return the number of parameters of a torchvision model, without building it."""
    return models.get_model_weights(name).DEFAULT.meta["num_params"]


def class_names(name: str) -> list[str]:
    """Return the names of the classes that a torchvision model's default weights predict."""
    return models.get_model_weights(name).DEFAULT.meta["categories"]


def _download_weights(name: str) -> None:
    """Bring a torchvision model's default weights into torch's cache, and check that they load."""
    try:
        weights = models.get_model_weights(name).DEFAULT
        weights.get_state_dict(progress=False, check_hash=True)
    except DAMAGED_FILE_ERRORS as error:
        folder = f"{torch.hub.get_dir()}/checkpoints"
        raise VistxError(f"the weights of {name} in {folder} are damaged; delete them") from error
    except OSError as error:
        raise VistxError(
            f"could not download the weights of {name} ({error}); check the connection, or "
            "switch off Pretrained"
        ) from error


def import_model(path: str) -> nn.Module:
    """Import the model at "package.module:name", which may also be a function that returns one."""
    model = import_object(path)
    if not isinstance(model, nn.Module):
        raise VistxError(f"{path} must be an nn.Module or make one, got {type(model).__name__}")
    return model


def import_object(path: str, *, keep_if_needs_arguments: bool = False) -> object:
    """Import the object at "package.module:name". If it is a function or a class, call it.

    Args:
        path: Where the object is. The module may be in the working directory.
        keep_if_needs_arguments: Return a function that needs arguments without calling it. That
            suits `--transform`, which may name `flip(image)` as well as `make_transform()`.
    """
    # `python -m` searches the working directory, but a console script does not.
    if "" not in sys.path:
        sys.path.insert(0, "")
    try:
        imported = pkgutil.resolve_name(path)
    except Exception as error:  # the user's module may raise anything
        raise VistxError(f"cannot import {path}: {_summarize_with_line(error)}") from error

    is_factory = inspect.isroutine(imported) or isinstance(imported, type | partial)
    if not is_factory or (keep_if_needs_arguments and _needs_arguments(imported)):
        return imported
    try:
        with random_state(0):
            return imported()
    except Exception as error:
        raise VistxError(f"calling {path} fails: {_summarize_with_line(error)}") from error


def _needs_arguments(function: Callable[..., object]) -> bool:
    """Return whether a function cannot be called without arguments, or has no signature."""
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return True
    return False


def _summarize_with_line(error: Exception) -> str:
    """Return a summary of an error, with the line of the user's code that raised it, if any."""
    summary = summarize_error(error)
    line = users_line(error)
    if line:
        summary += f" (at {line})"
    return summary


def load_weights(model: nn.Module, path: StrPath) -> None:
    """Load a state_dict, or a training checkpoint that holds one, into the model."""
    state_dict = read_state_dict(path)
    _strip_wrapper_prefixes(state_dict, model)
    try:
        model.load_state_dict(state_dict)
    except RuntimeError as error:
        one_line = " ".join(str(error).split())
        detail = one_line[:_MAX_DETAIL_CHARACTERS]
        raise VistxError(f"the weights in {path} do not fit the model: {detail}") from error


def _strip_wrapper_prefixes(state_dict: dict[str, object], model: nn.Module) -> None:
    """Turn keys such as "_orig_mod.module.conv.weight" into "conv.weight", in place."""
    own_keys = list(model.state_dict())
    foreign_prefixes = []
    for prefix in _WRAPPER_PREFIXES:
        if not any(key.startswith(prefix) for key in own_keys):
            foreign_prefixes.append(prefix)
    # Wrappers nest in any order, so removing one prefix may uncover another.
    while any(key.startswith(tuple(foreign_prefixes)) for key in state_dict):
        for prefix in foreign_prefixes:
            consume_prefix_in_state_dict_if_present(state_dict, prefix)
