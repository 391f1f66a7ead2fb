"""Models by name: vistx's own, torchvision's, and those that a user's module holds."""

import inspect
import pkgutil
import sys
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present
from torchvision import models

from vistx.capture.dataset.code import users_line
from vistx.data.randomness.global_state import random_state
from vistx.errors import VistxError
from vistx.images.files import StrPath
from vistx.models.checkpoints import UNLOADABLE, read_state_dict
from vistx.models.fcn import FCN
from vistx.models.unet import UNet
from vistx.wording import summarize_error

BUILT_IN = {"FCN": FCN, "UNet": UNet}
SEGMENTERS = models.list_models(models.segmentation)
TORCHVISION = [*models.list_models(models), *SEGMENTERS]


def named_model(name: str, *, pretrained: bool = False) -> nn.Module:
    """Seeded and untrained, unless it is torchvision's and `pretrained`."""
    if name in BUILT_IN:
        with random_state(0):
            return BUILT_IN[name]()
    if name not in TORCHVISION:
        raise VistxError(
            "a model must be FCN, UNet, the name of a torchvision classification or segmentation "
            f"model, or package.module:name, got {name!r}"
        )
    if pretrained:
        return _download(name)
    # Left to themselves, the first would download a backbone and the second would warn.
    options: dict[str, Any] = {"weights_backbone": None} if name in SEGMENTERS else {}
    options |= {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
    with random_state(0):
        return models.get_model(name, **options)


def parameter_count(name: str) -> int:
    """Of a torchvision model, without building it."""
    return models.get_model_weights(name).DEFAULT.meta["num_params"]


def class_names(name: str) -> list[str]:
    """Of a torchvision model's pretrained weights."""
    return models.get_model_weights(name).DEFAULT.meta["categories"]


def _download(name: str) -> nn.Module:
    try:
        # First, since building the model holds the random state, for which every edit waits.
        models.get_model_weights(name).DEFAULT.get_state_dict(progress=False, check_hash=True)
    except UNLOADABLE as error:
        folder = f"{torch.hub.get_dir()}/checkpoints"
        raise VistxError(f"the weights of {name} in {folder} are damaged; delete them") from error
    except OSError as error:
        raise VistxError(
            f"could not download the weights of {name} ({error}); check the connection, or "
            "switch off Pretrained"
        ) from error
    with random_state(0):
        return models.get_model(name, weights="DEFAULT")


def made(path: str, *, may_take_images: bool = False) -> object:
    """The object at "package.module:name", or what it makes if it is a function or a class."""
    if "" not in sys.path:
        sys.path.insert(0, "")  # as under `python -m`; a console script starts without it
    try:
        found = pkgutil.resolve_name(path)
    except Exception as error:  # the user's module may raise anything
        raise VistxError(f"cannot import {path}: {_located(error)}") from error
    is_maker = inspect.isroutine(found) or isinstance(found, type | partial)
    try:
        if is_maker and may_take_images:  # then it is the transform itself
            inspect.signature(found).bind()
    except (TypeError, ValueError):
        return found
    try:
        with random_state(0):
            return found() if is_maker else found
    except Exception as error:
        raise VistxError(f"calling {path} fails: {_located(error)}") from error


def _located(error: Exception) -> str:
    return summarize_error(error) + (f" (at {line})" if (line := users_line(error)) else "")


def imported_model(path: str) -> nn.Module:
    if not isinstance(model := made(path), nn.Module):
        raise VistxError(f"{path} must be an nn.Module or make one, got {type(model).__name__}")
    return model


def load_weights(model: nn.Module, path: StrPath) -> None:
    """Load a state_dict, or a training checkpoint that holds one, into the model."""
    state = read_state_dict(path)
    for prefix in ("module.", "_orig_mod.", "model."):  # DDP, torch.compile and Lightning add them
        if not any(key.startswith(prefix) for key in model.state_dict()):
            consume_prefix_in_state_dict_if_present(state, prefix)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise VistxError(f"the weights in {path} do not fit the model: {detail}") from error
