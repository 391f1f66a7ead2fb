"""Find a model's shapes without running it on pixels.

A tensor on torch's meta device has a shape but no values. So a copy of the model on that device
needs no memory and no arithmetic, even for a huge image:

    >>> model = nn.Sequential(nn.Conv2d(1, 8, kernel_size=3), nn.MaxPool2d(2))
    >>> probe = ShapeProbe(model)
    >>> probe.shapes((50_000, 30_000)).layers
    (('0', (8, 49998, 29998)), ('1', (8, 24999, 14999)))

Such runs are cheap enough to search with. The probe tries usual inputs until one works, which shows
the model's channels. From that input, `vistx.models.needs` finds the sizes that it takes:

    >>> probe.channels, str(probe.needs)
    (1, 'images of at least 4×4')

Some models read values, as a detector does to select its boxes, and fail on the meta device. They
are run on real zeros on the CPU. That is slow, so fewer inputs are tried, and `needs` is None.
"""

import math
import threading
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from vistx._compat import cached_property
from vistx.errors import VistxError, check_size
from vistx.models.needs import SizeNeeds, find_needs
from vistx.models.outputs import first_tensor, hookable_layers
from vistx.models.random_guard import RandomGuard
from vistx.ragged.isolation.copies import copy_model, is_lazy, tensors_of
from vistx.transforms._sizes import Size
from vistx.wording import format_shape

Shape = tuple[int, ...]
LayerShapes = tuple[tuple[str, Shape], ...]

# Common input sizes, the most likely first. Even a fixed-size model usually takes one.
_SIDES = 256, 224, 512, 384, 518, 299, 1024, 128, 96, 64, 32, 28, 48, 112, 160, 192, 320, 448, 100
_RARE_SIDES = 8, 16, 20, 24, 40, 56, 72, 80, 120, 144, 150, 176, 200, 240, 288, 300, 416, 640
_PORTRAIT_SIZES = (
    (256, 128),
    (384, 128),
    (256, 192),
    (384, 288),
    (128, 64),
    (112, 96),
    (100, 32),
    (640, 480),
)
_USUAL_SIZES = [
    *[(side, side) for side in _SIDES + _RARE_SIDES],
    *_PORTRAIT_SIZES,
    *[(width, height) for height, width in _PORTRAIT_SIZES],
]

# A run on real zeros is slow, so at most this many sizes are tried.
_MAX_REAL_TRIES = 12
# It also needs memory, so an image with more pixels is refused.
_MAX_REAL_PIXELS = 4_000_000

# A probe caches the shapes for this many sizes, since a dataset may have any number of them.
_CACHED_SIZES = 4096

_RGB_CHANNELS = 3
_GREY_CHANNELS = 1


class ModelShapes(NamedTuple):
    """The shapes that one image has inside a model, without the batch dimension.

    Attributes:
        layers: The name and output shape of each innermost layer, in the order of running.
        output: The shape of the model's first output.
        rows: The batch dimension of that output, if it is a matrix as a classifier's is. More than
            1 shows that `x.view(-1, 400)` has folded a wrong size into the batch. It is None for
            other outputs, and for a model that reads values, whose rows may be detections.
    """

    layers: LayerShapes
    output: Shape
    rows: int | None = None


class _WorkingInput(NamedTuple):
    """An input that a model runs on, and whether its output is then a matrix of one row."""

    channels: int
    size: Size
    gives_one_row: bool


class _TooManyPixels(Exception):
    """An image is too large for a run on real zeros."""


def output_shapes(
    model: nn.Module, sizes: Iterable[Sequence[int]], *, channels: int | None = None
) -> list[Shape]:
    """Find a model's output shapes without running it on pixels.

    Args:
        model: The model. If it returns a tuple or a dict, its first tensor counts.
        sizes: The (height, width) of each image.
        channels: The images' channels. By default they are 3, or else what the model takes.

    Returns:
        A shape for each size, without the batch dimension.
    """
    probe = ShapeProbe(model, channels)
    return [probe.shapes(check_size("each size", size)).output for size in sizes]


class ShapeProbe:
    """A probe that finds a model's shapes in eval mode, and caches them.

    Args:
        model: The model, of which only copies are run.
        channels: The images' channels. By default the probe finds those that the model takes.
        name: What messages call the model. By default it is the name of its class.

    Attributes:
        name: What messages call the model.
        dtype: The dtype of its weights, and so of its input.
        is_lazy: Whether it has layers that their first input initialises.
        shapes: A function from a (height, width) to its `ModelShapes`. It raises a VistxError
            for a size that the model does not take.
    """

    def __init__(self, model: nn.Module, channels: int | None = None, name: str = "") -> None:
        # TorchScript keeps the name of a model's class in `original_name`.
        self.name = name or getattr(model, "original_name", type(model).__name__)
        self.dtype = _float_dtype_of(model)
        self.is_lazy = is_lazy(model)
        self.shapes = lru_cache(_CACHED_SIZES)(self._find_shapes)
        self._model = model
        self._given_channels = channels
        self._dry_runner = _DryRunner(model, self.dtype, is_lazy=self.is_lazy)
        self._last_working_size: Size | None = None
        self._needs_around = cache(self._find_needs)

    @property
    def channels(self) -> int:
        """Return the channels that the model takes, or the best guess if no usual input works."""
        if self._working_input is not None:
            return self._working_input.channels
        return self._given_channels or self._declared_channels

    def takes_channels(self, channels: int) -> bool:
        """Return whether these are the model's channels, or a lazy layer would make them so."""
        if channels == self.channels:
            return True
        if not self.is_lazy or self._working_input is None:
            return False
        return self._takes(channels, self._working_input.size)

    @property
    def has_run(self) -> bool:
        """Return whether the model has run on any input. If not, nothing is known about it."""
        return self._working_input is not None or self._last_working_size is not None

    @property
    def needs(self) -> SizeNeeds | None:
        """Return the sizes that the model takes, or None if that is not known.

        It is not known if no size has worked, if no simple description fits, if each try would be
        a real run, or if the model has TorchScript layers.

        A Linear after a flatten accepts scattered sizes, such as 64×64 and 32×128. The answer then
        describes those around the last new size that has worked in `shapes`.
        """
        working_input = self._working_input  # finding it also sets `reads_values`
        last_working_size = self._last_working_size
        # The meta device lets a layer give an empty result. Only a hook sees that, and TorchScript
        # layers cannot have hooks.
        layers = self._model.modules()
        is_scripted = any(isinstance(layer, torch.jit.ScriptModule) for layer in layers)
        if self._dry_runner.reads_values or is_scripted:
            return None

        needs = None
        if working_input is not None:
            needs = self._needs_around(working_input.size)
        if last_working_size is None:
            return needs
        if needs is None or (needs.is_bounded and not needs.takes(np.array(last_working_size))):
            return self._needs_around(last_working_size)
        return needs

    def _find_shapes(self, size: Size) -> ModelShapes:
        try:
            shapes = self._run_as_one_image(self.channels, size)
        except _TooManyPixels:
            raise VistxError(
                f"{self.name} is not run: its shapes need real values, for at most "
                f"{_MAX_REAL_PIXELS:,} pixels"
            ) from None
        except Exception as error:  # a model may raise anything
            problem = self._describe_unmet_need(size) or f"fails ({_main_line(error)})"
            raise VistxError(f"{self.name} {problem}, got {size[0]}×{size[1]}") from error
        self._last_working_size = size
        return shapes

    def _describe_unmet_need(self, size: Size) -> str | None:
        """Return a phrase for what the model needs and this size lacks, if that is known."""
        needs = self.needs
        if needs is None or needs.takes(np.array(size)):
            return None
        if not needs.is_simple:
            return f"takes {needs} (height × width)"
        if (np.array(size) < needs.least).any():
            return f"needs images of at least {format_shape(needs.least)} (height × width)"
        return f"needs sides that are multiples of {needs.multiple} (PadToMultiple makes them so)"

    def _find_needs(self, example: Size) -> SizeNeeds | None:
        return find_needs(partial(self._takes, self.channels), example)

    @cached_property
    def _declared_channels(self) -> int:
        """Return the `in_channels` of the first layer that has any."""
        for layer in self._model.modules():
            channels = getattr(layer, "in_channels", 0)
            if channels:
                return channels
        return _RGB_CHANNELS

    @cached_property
    def _working_input(self) -> _WorkingInput | None:
        """Return the first usual input that the model runs on.

        An input for which the output is a matrix of several rows is used only if no other works,
        since a wrong size passes through `x.view(-1, 400)` in that way.
        """
        with_several_rows: _WorkingInput | None = None
        channel_guesses = self._guess_channels()
        for tries, size in enumerate(_USUAL_SIZES):
            if self._dry_runner.reads_values and tries >= _MAX_REAL_TRIES:
                break
            if with_several_rows is not None:
                channel_guesses = [with_several_rows.channels]
            for channels in channel_guesses:
                try:
                    rows = self._dry_runner.run(channels, size).rows
                except Exception:  # a model may raise anything
                    continue
                if rows is None or rows == 1:
                    return _WorkingInput(channels, size, gives_one_row=rows == 1)
                if with_several_rows is None:
                    with_several_rows = _WorkingInput(channels, size, gives_one_row=False)
        return with_several_rows

    def _guess_channels(self) -> list[int]:
        if self._given_channels:
            return [self._given_channels]
        guesses = [_RGB_CHANNELS, self._declared_channels, _GREY_CHANNELS]
        return list(dict.fromkeys(guesses))  # each once, in this order

    def _takes(self, channels: int, size: Size) -> bool:
        try:
            self._run_as_one_image(channels, size)
        except Exception:
            return False
        return True

    def _run_as_one_image(self, channels: int, size: Size) -> ModelShapes:
        """Run the model, and raise if it makes several rows of an image where it should make one.

        `x.view(-1, 400)` raises nothing for an image that gives 800 values.
        """
        shapes = self._dry_runner.run(channels, size)
        has_several_rows = shapes.rows is not None and shapes.rows > 1
        if has_several_rows and self._working_input and self._working_input.gives_one_row:
            raise VistxError(f"it makes {shapes.rows} rows of one image")
        return shapes


class _DryRunner:
    """A runner of a copy of a model on an image of zeros, which records each layer's shape.

    Attributes:
        reads_values: Whether the model has failed on the meta device for lack of values. All later
            runs are then on the CPU.
    """

    def __init__(self, model: nn.Module, dtype: torch.dtype, *, is_lazy: bool) -> None:
        self.reads_values = False
        self._model = model
        self._dtype = dtype
        self._is_lazy = is_lazy
        self._copies: dict[str, nn.Module] = {}
        # These keep the model's draws from the caller's random state. Each learns whether the model
        # draws at all, which a run on the meta device cannot show for the CPU.
        self._random_guards = {"meta": RandomGuard(), "cpu": RandomGuard()}
        self._layer_shapes: list[tuple[str, Shape]] = []
        self._lock = threading.RLock()

    def run(self, channels: int, size: Size) -> ModelShapes:
        """Return the shapes for one image, or raise whatever the model raises."""
        if not self.reads_values:
            try:
                return self._run_on_meta(channels, size)
            except (RuntimeError, TypeError) as error:
                if not _is_for_lack_of_values(error):
                    raise
            self.reads_values = True

        if math.prod(size) > _MAX_REAL_PIXELS:
            raise _TooManyPixels
        layers, output = self._forward("cpu", channels, size)
        return ModelShapes(layers, _shape_without_batch(output))

    def _run_on_meta(self, channels: int, size: Size) -> ModelShapes:
        layers, output = self._forward("meta", channels, size)
        # Meta kernels let through some empty results that the real ones refuse.
        if any(0 in shape for _, shape in layers):
            raise VistxError("a layer has no output")

        tensor = first_tensor(output)
        rows = None
        if tensor is not None and tensor.ndim == 2:
            rows = tensor.shape[0]
        return ModelShapes(layers, _shape_without_batch(output), rows)

    def _forward(self, device: str, channels: int, size: Size) -> tuple[LayerShapes, object]:
        """Return the name and shape of each layer's output, and the model's output."""
        guard = self._random_guards[device]
        with guard.guarding(), self._lock:
            # A lazy layer would stay initialised for the previous size.
            if device not in self._copies or self._is_lazy:
                self._copies[device] = self._copy_to(device)
            self._layer_shapes.clear()
            with torch.no_grad(), torch.device(device):
                image = torch.zeros(1, channels, *size, dtype=self._dtype)
                output = self._copies[device](image)
            layers = tuple(self._layer_shapes)
        guard.note_completed_run()
        return layers, output

    def _copy_to(self, device: str) -> nn.Module:
        """Return a copy of the model in eval mode, whose innermost layers record their shapes."""
        if device == "meta":
            model = copy_model(self._model, convert=partial(torch.empty_like, device="meta"))
        else:
            model = copy_model(self._model).to(device)
        for name, layer in hookable_layers(model):
            is_innermost = next(layer.children(), None) is None
            if is_innermost:
                layer.register_forward_hook(partial(self._record_shape, name))
        return model.eval()

    def _record_shape(self, name: str, layer: nn.Module, inputs: object, output: object) -> None:
        self._layer_shapes.append((name, _shape_without_batch(output)))


def _float_dtype_of(model: nn.Module) -> torch.dtype:
    for tensor in tensors_of(model):
        if tensor.is_floating_point():
            return tensor.dtype
    return torch.float32


def _is_for_lack_of_values(error: Exception) -> bool:
    """Return whether a model has failed because its tensors were on the meta device."""
    # torch has no exception class for this, but its messages name the device.
    return isinstance(error, NotImplementedError) or "meta" in str(error).lower()


def _main_line(error: Exception) -> str:
    """Return the line of an error's message that says what went wrong."""
    lines = str(error).strip().splitlines()
    if not lines:
        return type(error).__name__
    if "TorchScript" in lines[0]:  # its messages start with a traceback
        return lines[-1]
    return lines[0]


def _shape_without_batch(output: object) -> Shape:
    """Return the shape of an output's first tensor, without a first side of 1."""
    tensor = first_tensor(output)
    if tensor is None:
        return ()
    shape = tuple(tensor.shape)
    if shape[:1] == (1,):
        return shape[1:]
    return shape
