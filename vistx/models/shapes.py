"""A model's shapes, found on the meta device: no pixels, and no memory for them."""

import copy
import threading
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple

import torch
from torch import nn

from vistx._compat import cached_property
from vistx.errors import VistxError, check_size
from vistx.ragged.trees import leaves

Shape = tuple[int, ...]

# A square of one of these sides suits almost any model, those of one fixed size too.
_USUAL_SIDES = (256, 224, 512, 384, 518, 299, 1024, 128, 96, 64, 32, 28)


class Shapes(NamedTuple):
    """Of one image, without the batch dimension."""

    layers: tuple[tuple[str, Shape], ...]
    output: Shape


class Needs(NamedTuple):
    """What a model asks of an image's sides, as far as squares show it."""

    least: int
    multiple: int | None  # None if it takes one size only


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
    """A weightless copy of a model, in eval mode, that remembers what it has been asked."""

    def __init__(self, model: nn.Module, channels: int | None = None, name: str = "") -> None:
        self.name = name or type(model).__name__
        loose = (v for layer in model.modules() for v in vars(layer).values() if torch.is_tensor(v))
        tensors = list(chain(model.parameters(), model.buffers(), loose))
        self.dtype = next((t.dtype for t in tensors if t.is_floating_point()), torch.float32)
        self._model = copy.deepcopy(model, {id(t): _weightless(t) for t in tensors}).eval()
        self._given_channels = channels
        self._layers: list[tuple[str, Shape]] = []
        self._lock = threading.Lock()
        for layer_name, layer in hookable_layers(self._model):
            if next(layer.children(), None) is None:
                layer.register_forward_hook(partial(self._record, layer_name))
        self.shapes = lru_cache(maxsize=4096)(self._shapes)

    def _shapes(self, size: tuple[int, int]) -> Shapes:
        try:
            return self._run(self.channels, size)
        except Exception as error:  # a model may raise anything
            problem = self._unmet(size) or f"fails ({str(error).strip().partition(chr(10))[0]})"
            raise VistxError(f"{self.name} {problem}, got {size[0]}×{size[1]}") from error

    def _unmet(self, size: tuple[int, int]) -> str | None:
        if self.needs is None:
            return None
        least, multiple = self.needs
        if multiple is None:
            return f"takes only {least}×{least} images (Letterbox makes them so)"
        if min(size) < least:
            return f"needs images of at least {least}×{least} (height × width)"
        if any(side % multiple for side in size):
            return f"needs sides that are multiples of {multiple} (PadToMultiple makes them so)"
        return None

    @property
    def channels(self) -> int:
        return self._example[0] if self._example else self._given_channels or 3

    @cached_property
    def needs(self) -> Needs | None:
        """None if no usual size works, as with a model that reads its values in Python."""
        if self._example is None:
            return None
        channels, side = self._example
        takes = partial(self._takes, channels)
        steps = (step for step in range(1, side + 1) if side % step == 0)
        multiple = next((m for m in steps if all(takes(side + n * m) for n in (1, 2, 3))), None)
        if multiple is None:
            return Needs(side, None)
        sides = range(multiple, side + 1, multiple)
        return Needs(sides[bisect_left(sides, True, key=takes)], multiple)

    @cached_property
    def _example(self) -> tuple[int, int] | None:
        """The channels and the side of a square that the model takes."""
        declared = (getattr(layer, "in_channels", 0) for layer in self._model.modules())
        guesses = dict.fromkeys([3, next(filter(None, declared), 1), 1])
        candidates = [self._given_channels] if self._given_channels else guesses
        return next(((c, s) for c in candidates for s in _USUAL_SIDES if self._takes(c, s)), None)

    def _takes(self, channels: int, side: int) -> bool:
        try:
            self._run(channels, (side, side))
        except Exception:
            return False
        return True

    def _run(self, channels: int, size: tuple[int, int]) -> Shapes:
        with self._lock, torch.no_grad(), torch.device("meta"):
            self._layers.clear()
            output = self._model(torch.empty(1, channels, *size, dtype=self.dtype))
            # Meta kernels let through some empty results that the real ones refuse.
            if any(0 in shape for _, shape in self._layers):
                raise VistxError("a layer has no output")
            return Shapes(tuple(self._layers), _first_shape(output))

    def _record(self, name: str, layer: nn.Module, inputs: object, output: object) -> None:
        self._layers.append((name, _first_shape(output)))


def hookable_layers(model: nn.Module) -> list[tuple[str, nn.Module]]:
    """By name, of which the model's own is its class. TorchScript takes no hooks."""
    named = ((name or type(layer).__name__, layer) for name, layer in model.named_modules())
    return [(name, layer) for name, layer in named if not isinstance(layer, torch.jit.ScriptModule)]


def first_tensor(output: object) -> torch.Tensor | None:
    return next(filter(torch.is_tensor, leaves(output)), None)


def _weightless(tensor: torch.Tensor) -> torch.Tensor:
    meta = torch.empty_like(tensor, device="meta")
    return nn.Parameter(meta, requires_grad=False) if isinstance(tensor, nn.Parameter) else meta


def _first_shape(output: object) -> Shape:
    shape = tuple(getattr(first_tensor(output), "shape", ()))
    return shape[1:] if shape[:1] == (1,) else shape
