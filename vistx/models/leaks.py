"""What plain padding does to a model's outputs, and the layer at which it gets in."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
from torch import nn

from vistx._compat import unless_compiled
from vistx.batching.collate import pad_collate
from vistx.batching.padded import PaddedBatch
from vistx.data.randomness.generators import OwnStates, all_seeded
from vistx.data.randomness.global_state import Generator, random_state
from vistx.errors import VistxError
from vistx.models.cropping import MapSizes, Tokens, crop, flattens
from vistx.models.shapes import first_tensor, hookable_layers
from vistx.ragged.inputs import Images, as_images, device_of, run_alone, without_batch
from vistx.ragged.isolation.copies import copy_model, is_lazy
from vistx.ragged.isolation.draws import SteadyArrays, SteadyDraws, outside_states
from vistx.ragged.isolation.rollback import generators_of, rolled_back
from vistx.ragged.probing.rounding import rounding


@dataclass(frozen=True)
class LeakReport:
    """What padding does to a model's output; of several outputs, to the first.

    Attributes:
        errors: For each image, the largest absolute change of an output value.
        first_layer: The name of the first layer whose real outputs change; None if none does.
        changed_classes: For a classifier: by image, its class alone and padded, where they differ.
        differences: For each image, the absolute change; of a (C, H, W) output, its (H, W) maximum.
    """

    errors: list[float]
    first_layer: str | None
    changed_classes: dict[int, tuple[int, int]]
    differences: list[torch.Tensor] = field(repr=False)


class Leak(NamedTuple):
    """One image's first output, on the CPU."""

    alone: torch.Tensor
    padded: torch.Tensor  # cropped to the shape of `alone`
    layer: tuple[int, str] | None
    """The first that differs: its place in the order of running, and its name."""
    tokens: Tokens | None  # how the output was cropped, if not to its corner
    rounding: float


def find_leaks(model: nn.Module, images: Images) -> LeakReport:
    """Compare each image alone with the usual advice: pad to the batch, then crop the output.

    Args:
        model: Runs in eval mode, and is left as it was.
        images: (C, H, W) tensors, which are padded with zeros to the largest, or a PaddedBatch.

    Returns:
        A LeakReport.
    """
    if not isinstance(model, nn.Module):
        raise VistxError(f"find_leaks needs an nn.Module, got {type(model).__name__}")
    if not (items := as_images(images)):
        raise VistxError("find_leaks needs at least one image, got none")
    batch = images if isinstance(images, PaddedBatch) else pad_collate(items)
    with random_state(0):
        if is_lazy(model):  # running it would set it up
            model = copy_model(model)
        return summarize([find_leak(model, batch, index) for index in range(len(batch))])


def summarize(leaks: list[Leak]) -> LeakReport:
    differences = [difference(leak.alone, leak.padded) for leak in leaks]
    classes = {
        index: (int(leak.alone.argmax()), int(leak.padded.argmax()))
        for index, leak in enumerate(leaks)
        if leak.alone.ndim == 1 and len(leak.alone) > 1
    }
    return LeakReport(
        errors=[each.max().item() if each.numel() else 0 for each in differences],
        first_layer=min((leak.layer for leak in leaks if leak.layer), default=(0, None))[1],
        changed_classes={index: pair for index, pair in classes.items() if pair[0] != pair[1]},
        differences=differences,
    )


def find_leak(model: nn.Module, batch: PaddedBatch, index: int) -> Leak:
    """Compare one image alone and padded. One at a time, so that few layer outputs are held."""
    generators = generators_of(model)
    # To seed takes the lock on the random state, so that is only for a model that needs it.
    with OwnStates(generators):
        before = outside_states(generators)
        leak = _compare(model, batch, index, nullcontext)
        if not before.has_moved():
            return leak

    ends: list[OwnStates] = []

    @contextmanager
    def seeded() -> Iterator[None]:
        with all_seeded(0, generators):
            yield
            ends.append(outside_states(generators))

    leak = _compare(model, batch, index, seeded)
    if ends[0].is_at(ends[1]):
        return leak
    return _compare(model, batch, index, partial(_with_steady_arrays, generators))


@contextmanager
def _with_steady_arrays(generators: list[Generator]) -> Iterator[None]:
    with all_seeded(0, generators), SteadyArrays(generators):
        yield


def _compare(
    model: nn.Module,
    batch: PaddedBatch,
    index: int,
    steadied: Callable[[], AbstractContextManager[None]],
) -> Leak:
    device, image = device_of(model), batch.unpad()[index]
    own, whole = MapSizes(image), MapSizes(batch.data)
    recorded: dict[str, list[torch.Tensor]] = {}
    compared: list[tuple[str, bool]] = []

    def record(name: str, output: torch.Tensor) -> None:
        recorded.setdefault(name, []).append(output.clone())  # the next layer may work in place

    def compare(name: str, output: torch.Tensor) -> None:
        alone = recorded.get(name, [])
        compared.append((name, bool(alone) and _differs(alone.pop(0), output, own.tokens(whole))))

    # What a model draws would differ with the size, and look like a leak.
    with _in_eval(model), torch.no_grad(), SteadyDraws():
        with rolled_back(model), steadied(), _watching(model, own, record):
            alone = main_output(run_alone(model, image.to(device), index)).clone()
        with rolled_back(model), steadied(), _watching(model, whole, compare):
            padded = main_output(run_alone(model, batch.data[index].to(device), index)).clone()
    tokens = _closest(alone, padded, own.tokens(whole))
    padded = crop(padded, alone.shape, tokens)
    compared.append((type(model).__name__, _differs(alone, padded, ())))
    layer = next(((place, name) for place, (name, leaks) in enumerate(compared) if leaks), None)
    outputs = without_batch(alone).cpu(), without_batch(padded).cpu()
    return Leak(*outputs, layer, tokens, rounding(alone))


def main_output(output: object) -> torch.Tensor:
    if (tensor := first_tensor(output)) is None:
        raise VistxError(f"the model must return a tensor, got {type(output).__name__}")
    return tensor


def difference(expected: torch.Tensor, actual: torch.Tensor) -> torch.Tensor:
    """Return the absolute change, which is infinite where only one of them is NaN."""
    dtype = torch.promote_types(expected.dtype, torch.float32)  # MPS has no float64
    change = (actual.to(dtype) - expected.to(dtype)).abs().float().nan_to_num(math.inf, math.inf)
    change.masked_fill_((actual == expected) | (actual.isnan() & expected.isnan()), 0)
    return change.amax(0) if change.ndim == 3 else change


def _closest(alone: torch.Tensor, padded: torch.Tensor, ways: Iterable[Tokens]) -> Tokens | None:
    """Shapes alone cannot tell how tokens lie, and a wrong guess would look like a leak."""
    if not (fitting := [way for way in ways if flattens(way, alone.shape, padded.shape)]):
        return None
    return min(
        [*fitting, None], key=lambda x: difference(alone, crop(padded, alone.shape, x)).sum().item()
    )


def _differs(alone: torch.Tensor, padded: torch.Tensor, ways: Iterable[Tokens]) -> bool:
    """False also where it cannot be told which values are the image's."""
    tokens = _closest(alone, padded, ways)
    is_map = alone.ndim == padded.ndim >= 4 and all(map(int.__le__, alone.shape, padded.shape))
    if not alone.numel() or not (tokens or is_map or alone.shape == padded.shape):
        return False
    cropped = crop(padded, alone.shape, tokens).float()
    return not torch.allclose(cropped, alone.float(), rtol=0, atol=rounding(alone), equal_nan=True)


@contextmanager
def _watching(
    model: nn.Module, maps: MapSizes, see: Callable[[str, torch.Tensor], None]
) -> Iterator[None]:
    def hook(name: str, layer: nn.Module, inputs: object, output: object) -> None:
        if (tensor := first_tensor(output)) is not None:
            with maps.aside():
                see(name, tensor)

    with ExitStack() as hooks:
        for name, layer in hookable_layers(model):
            hooks.enter_context(layer.register_forward_hook(partial(hook, name)))
        with unless_compiled(maps, model.modules()):
            yield


@contextmanager
def _in_eval(model: nn.Module) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in model.modules()]
    try:
        model.eval()
        yield
    finally:
        for layer, mode in modes:  # parents first, and by the method, which may do more
            if layer.training != mode:
                layer.train(mode)
