"""A model's shapes, found on the meta device: no pixels, and no memory for them."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from vistx._compat import cached_property
from vistx.errors import VistxError, check_size
from vistx.models.needs import Needs, find_needs
from vistx.models.random_guard import RandomGuard
from vistx.ragged.isolation.copies import copy_model, is_lazy, tensors_of
from vistx.ragged.trees import leaves
from vistx.transforms._sizes import Size
from vistx.wording import format_shape

Shape = tuple[int, ...]

# One of these suits almost any model, those of one fixed size too.
_SIDES = 256, 224, 512, 384, 518, 299, 1024, 128, 96, 64, 32, 28, 48, 112, 160, 192, 320, 448, 100
_OTHER_SIDES = 8, 16, 20, 24, 40, 56, 72, 80, 120, 144, 150, 176, 200, 240, 288, 300, 416, 640
_OBLONGS = (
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
    *((side, side) for side in (*_SIDES, *_OTHER_SIDES)),
    *_OBLONGS,
    *(size[::-1] for size in _OBLONGS),
]
_TRIED_FOR_REAL = 12
_MOST_REAL_PIXELS = 4_000_000


class Shapes(NamedTuple):
    """Of one image, without the batch dimension."""

    layers: tuple[tuple[str, Shape], ...]
    output: Shape
    rows: int | None = None  # of an output that is a table, such as a classifier's


class _Usual(NamedTuple):
    """An input that a model takes."""

    channels: int
    size: Size
    gives_one_row: bool


class _TooLarge(Exception):
    """For a run on zeros."""


def output_shapes(
    model: nn.Module, sizes: Iterable[Sequence[int]], *, channels: int | None = None
) -> list[Shape]:
    """Find a model's output shapes without running it on pixels.

    Args:
        model: Of a tuple or a dict of outputs, the first counts.
        sizes: The (height, width) of each image.
        channels: By default 3, or else what the model takes.

    Returns:
        A shape for each size, without the batch dimension.
    """
    probe = ShapeProbe(model, channels)
    return [probe.shapes(check_size("each size", size)).output for size in sizes]


class ShapeProbe:
    """A weightless copy of a model, in eval mode, that remembers what it has been asked.

    One that cannot run without values, as a detector, is run on zeros.
    """

    def __init__(self, model: nn.Module, channels: int | None = None, name: str = "") -> None:
        self.name = name or getattr(model, "original_name", type(model).__name__)
        tensors = tensors_of(model)
        self.dtype = next((t.dtype for t in tensors if t.is_floating_point()), torch.float32)
        self.is_lazy = is_lazy(model)
        self._original, self._given_channels = model, channels
        self._layers: list[tuple[str, Shape]] = []
        self._lock = threading.RLock()
        self._copies: dict[str, nn.Module] = {}
        self._random = {"meta": RandomGuard(), "cpu": RandomGuard()}
        self._device = "meta"
        self._example: Size | None = None  # the last size that it has taken
        self.shapes = lru_cache(maxsize=4096)(self._shapes)

    def _shapes(self, size: Size) -> Shapes:
        try:
            shapes = self._whole(self.channels, size)
        except _TooLarge:
            most = f"{_MOST_REAL_PIXELS:,} pixels"
            raise VistxError(
                f"{self.name} is not run: its shapes need real values, for at most {most}"
            ) from None
        except Exception as error:  # a model may raise anything
            problem = self._unmet(size) or f"fails ({_cause(error)})"
            raise VistxError(f"{self.name} {problem}, got {size[0]}×{size[1]}") from error
        self._example = size
        return shapes

    def _unmet(self, size: Size) -> str | None:
        if (needs := self.needs) is None or needs.takes(np.array(size)):
            return None
        if needs.is_bounded or needs.beside or not (needs.height.is_all and needs.width.is_all):
            return f"takes {needs} (height × width)"
        if (np.array(size) < needs.least).any():
            return f"needs images of at least {format_shape(needs.least)} (height × width)"
        return f"needs sides that are multiples of {needs.multiple} (PadToMultiple makes them so)"

    @property
    def channels(self) -> int:
        if self._usual:
            return self._usual.channels
        return self._given_channels or self._declared_channels

    def takes_channels(self, channels: int) -> bool:
        """Return whether these are its channels, or a lazy layer makes them so."""
        if channels == self.channels:
            return True
        return self.is_lazy and self._usual is not None and self._takes(channels, self._usual.size)

    @property
    def has_run(self) -> bool:
        return bool(self._usual or self._example)

    @property
    def needs(self) -> Needs | None:
        """None if it has taken no size, if no simple rule fits, or if each try is a real run."""
        usual, example = self._usual and self._usual.size, self._example
        # TorchScript takes no hooks, so a layer's empty result would pass on the meta device.
        is_scripted = any(isinstance(x, torch.jit.ScriptModule) for x in self._original.modules())
        if self._device != "meta" or is_scripted:
            return None
        found = self._needs(usual) if usual else None
        # Of the shapes that a flatten takes, the one in use is the one to tell of.
        is_other = found is None or (
            found.is_bounded and not found.takes(np.array(example or usual))
        )
        return self._needs(example) if example and is_other else found

    @cached_property
    def _needs(self) -> Callable[[Size], Needs | None]:
        return cache(partial(find_needs, partial(self._takes, self.channels)))

    @cached_property
    def _declared_channels(self) -> int:
        return next(
            filter(None, (getattr(x, "in_channels", 0) for x in self._original.modules())), 3
        )

    @cached_property
    def _usual(self) -> _Usual | None:
        found: _Usual | None = None
        given = self._given_channels
        guesses = [given] if given else [*dict.fromkeys([3, self._declared_channels, 1])]
        for tries, size in enumerate(_USUAL_SIZES):
            if self._device != "meta" and tries >= _TRIED_FOR_REAL:
                break
            for channels in [found.channels] if found else guesses:
                with suppress(Exception):
                    if (rows := self._run(channels, size).rows) in (None, 1):
                        return _Usual(channels, size, rows == 1)
                    found = found or _Usual(channels, size, False)
        return found

    def _takes(self, channels: int, size: Size) -> bool:
        try:
            self._whole(channels, size)
        except Exception:
            return False
        return True

    def _whole(self, channels: int, size: Size) -> Shapes:
        """`x.view(-1, 400)` raises nothing where it cuts one image into several rows."""
        shapes = self._run(channels, size)
        if (shapes.rows or 1) > 1 and self._usual and self._usual.gives_one_row:
            raise VistxError(f"it makes {shapes.rows} rows of one image")
        return shapes

    def _run(self, channels: int, size: Size) -> Shapes:
        if self._device == "meta":
            try:
                return self._run_on("meta", channels, size)
            except (RuntimeError, TypeError) as error:
                needs_values = (
                    isinstance(error, NotImplementedError) or "meta" in str(error).lower()
                )
                if not needs_values:
                    raise
            self._device = "cpu"
        return self._run_on("cpu", channels, size)

    def _run_on(self, device: str, channels: int, size: Size) -> Shapes:
        if device != "meta" and math.prod(size) > _MOST_REAL_PIXELS:
            raise _TooLarge
        with self._random[device].run(), self._lock:
            # A lazy layer would stay set up for the last size.
            if device not in self._copies or self.is_lazy:
                self._copies[device] = self._copy(device)
            self._layers.clear()
            with torch.no_grad(), torch.device(device):
                output = self._copies[device](torch.zeros(1, channels, *size, dtype=self.dtype))
            layers = tuple(self._layers)
        self._random[device].has_run = True
        shape: Shape = getattr(first_tensor(output), "shape", ())
        rows = shape[0] if device == "meta" and len(shape) == 2 else None
        # Meta kernels let through some empty results that the real ones refuse.
        if device == "meta" and any(0 in shape for _, shape in layers):
            raise VistxError("a layer has no output")
        return Shapes(layers, _first_shape(output), rows)

    def _copy(self, device: str) -> nn.Module:
        if device == "meta":
            model = copy_model(self._original, partial(torch.empty_like, device="meta"))
        else:
            model = copy_model(self._original).to(device)
        for name, layer in hookable_layers(model):
            if next(layer.children(), None) is None:
                layer.register_forward_hook(partial(self._record, name))
        return model.eval()

    def _record(self, name: str, layer: nn.Module, inputs: object, output: object) -> None:
        self._layers.append((name, _first_shape(output)))


def hookable_layers(model: nn.Module) -> list[tuple[str, nn.Module]]:
    """By name, of which the model's own is its class. TorchScript takes no hooks."""
    named = ((name or type(layer).__name__, layer) for name, layer in model.named_modules())
    return [(name, layer) for name, layer in named if not isinstance(layer, torch.jit.ScriptModule)]


def first_tensor(output: object) -> torch.Tensor | None:
    return next(filter(torch.is_tensor, leaves(output)), None)


def _cause(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1 if "TorchScript" in lines[0] else 0]  # which puts its traceback first


def _first_shape(output: object) -> Shape:
    shape = tuple(getattr(first_tensor(output), "shape", ()))
    return shape[1:] if shape[:1] == (1,) else shape
