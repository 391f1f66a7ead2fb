"""Run a model for the workbench: on a chosen device, and only on what fits in memory."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn
from torchvision.transforms.v2 import functional as F

from vistx.errors import VistxError, check_choice, is_out_of_memory
from vistx.limits import LOCAL, Limits
from vistx.models.detectors import detected_classes
from vistx.models.leaks import main_output
from vistx.models.random_guard import RandomGuard
from vistx.models.shapes import ShapeProbe, Shapes, hookable_layers
from vistx.ragged.inputs import run_alone, without_batch
from vistx.ragged.isolation.copies import copy_model
from vistx.ragged.module import Exact
from vistx.records.sample import Sample
from vistx.wording import format_shape

T = TypeVar("T")


def available_devices() -> list[str]:
    """The devices that are present, the fastest last."""
    present = {
        "cpu": True,
        "mps": torch.backends.mps.is_available(),
        # ZeroGPU says that it has a GPU, but lends it only to a process of its own making.
        "cuda": torch.cuda.is_available() and not os.environ.get("SPACES_ZERO_GPU"),
    }
    return [name for name, is_present in present.items() if is_present]


def pick_device(name: str) -> str:
    devices = available_devices()
    return devices[-1] if name == "auto" else check_choice("device", name, devices)


class Runner:
    """It works on copies in eval mode, so the model that it was given stays as it was."""

    def __init__(self, model: nn.Module, name: str = "", limits: Limits = LOCAL) -> None:
        self.is_exact = isinstance(model, Exact)
        model = model._model if isinstance(model, Exact) else model
        self.probe = ShapeProbe(model, name=name)
        known = (each for each in model.parameters() if not nn.parameter.is_lazy(each))
        self.parameters = sum(parameter.numel() for parameter in known)
        self.pretrained_cfg: Mapping[str, Any] = getattr(model, "pretrained_cfg", None) or {}
        self.detected_classes = detected_classes(model)
        self.is_example = False  # then it stands for the user's, and takes any dtype
        self._model, self._limits = model, limits
        self.lacking: set[str] = set()  # the devices that lack one of its operations
        self._copies: dict[str, nn.Module] = {}
        self._lock = threading.Lock()
        self._random = RandomGuard()
        self._deadline = math.inf

    def shapes(self, sample: Sample) -> Shapes:
        name = self.probe.name
        if isinstance(sample.image, np.ndarray):
            raise VistxError(f"{name} takes tensors, got a NumPy array; end with ToImage")
        shape = () if sample.views else sample.shape
        if len(shape) != 3 or not self.probe.takes_channels(shape[0]):
            got = format_shape(shape) if len(shape) in (2, 3) else "a clip or several images"
            hint = "; Grayscale gives 1 or 3 channels" if shape[:-2] in ((1,), (3,)) else ""
            raise VistxError(f"{name} takes ({self.probe.channels}, H, W) images, got {got}{hint}")
        return self.probe.shapes((shape[1], shape[2]))

    def check_memory(self, shapes: Shapes, count: int = 1) -> None:
        """Refuse `count` images of these shapes if their layers' outputs would not fit."""
        values = math.prod(shapes.output) + sum(math.prod(shape) for _, shape in shapes.layers)
        if (needed := count * values * self.probe.dtype.itemsize) > self._limits.model_bytes:
            raise VistxError(
                f"{self.probe.name} needs {needed / 1e9:.1f} GB for "
                f"{'an image of this size' if count == 1 else 'this batch'}, over the limit of "
                f"{self._limits.model_bytes / 1e9:g} GB; shrink it with a step such as ResizeToFit"
            )

    def as_input(self, sample: Sample) -> torch.Tensor:
        """In the model's dtype, with integer pixels scaled to 0..1."""
        pixels = F.to_image(sample.image)
        return F.to_dtype_image(pixels.as_subclass(torch.Tensor), self.probe.dtype, scale=True)

    @contextmanager
    def on(self, device: str) -> Iterator[nn.Module]:
        """The model on that device, for one thread at a time."""
        device = pick_device(device)
        try:
            with self._random.run(), self._lock:
                # A lazy layer would stay set up for the last image.
                if device not in self._copies or self.probe.is_lazy:
                    self._copies[device] = self._copy(device)
                self._deadline = time.monotonic() + self._limits.model_seconds
                yield self._copies[device]
        except (RuntimeError, MemoryError, TimeoutError, VistxError) as error:
            if time.monotonic() > self._deadline:
                raise VistxError(
                    f"{self.probe.name} ran for over the limit of {self._limits.model_seconds} "
                    "seconds; shrink the images or choose a smaller model"
                ) from error
            if isinstance(error, VistxError):
                raise
            if is_out_of_memory(error):
                raise VistxError(
                    f"{device} ran out of memory; shrink the image or choose another device"
                ) from error
            raise VistxError(f"{self.probe.name} fails: {error}") from error

    def call(self, work: Callable[[nn.Module, str], T], device: str) -> T:
        """`work(model, device)`; on the CPU if the device lacks an operation, as MPS may."""
        device = "cpu" if pick_device(device) in self.lacking else pick_device(device)
        try:
            with self.on(device) as model:
                result = work(model, device)
            self._random.has_run = True
            return result
        except VistxError as error:
            if device == "cpu" or not isinstance(error.__cause__, NotImplementedError):
                raise
        self.lacking.add(device)
        return self.call(work, "cpu")

    def _copy(self, device: str) -> nn.Module:
        model = copy_model(self._model).to(device).eval()
        for _, layer in hookable_layers(model):
            layer.register_forward_pre_hook(self._check_time)
        return model

    def _check_time(self, *_: object) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError

    def run(self, sample: Sample, device: str = "auto") -> torch.Tensor:
        """The first output for a (C, H, W) image, on the CPU."""
        self.check_memory(self.shapes(sample))
        image = self.as_input(sample)
        with torch.no_grad():
            output = self.call(lambda model, on: run_alone(model, image.to(on), 0), device)
        return without_batch(main_output(output)).cpu()
