"""Find how plain padding changes a model's outputs, and in which layer it gets in.

The usual advice is to pad a batch with zeros and crop each output. Padding **leaks** if the cropped
output differs from the one that the image gets alone. Here a white 2x2 image is padded to 4x4. The
ReLU leaves its pixels as they are, but the pooling gives 4 / 16 in place of 1:

    >>> model = nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    >>> report = find_leaks(model, [torch.ones(1, 2, 2), torch.ones(1, 4, 4)])
    >>> report.errors, report.first_layer
    ([0.75, 0.0], '1')

Each image runs twice, with a hook on every layer. The first run is of the image alone, and keeps
each layer's output. The second is of the padded image, and compares each layer's cropped output
with the one that was kept.

Feature maps are cropped to their top left corner. If a model has flattened its maps into tokens, a
`TokenLayout` says which tokens belong to the image.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vistx._compat import unless_compiled
from vistx.batching.collate import pad_collate
from vistx.batching.padded import PaddedBatch
from vistx.data.randomness.generators import OwnStates, all_seeded
from vistx.data.randomness.global_state import Generator, random_state
from vistx.errors import VistxError
from vistx.models.cropping import MapSizes, TokenLayout, crop_output
from vistx.models.outputs import drop_batch_dim, first_tensor, hookable_layers, main_output
from vistx.ragged.inputs import Images, check_images, device_of, run_alone
from vistx.ragged.isolation.copies import copy_model, is_lazy
from vistx.ragged.isolation.draws import SteadyArrays, SteadyDraws, non_torch_states
from vistx.ragged.isolation.rollback import generators_of, rolled_back
from vistx.ragged.probing.rounding import rounding_tolerance

# An output with this many dimensions or more is treated as feature maps, (N, C, H, W).
_MAP_DIMS = 4


@dataclass(frozen=True)
class LeakReport:
    """What padding does to a model's output, or to its first output if it has several.

    Attributes:
        errors: For each image, the largest absolute change of an output value.
        first_layer: The name of the first layer whose cropped output changes, or None if none does.
            A layer is passed over if the image's own part of its output cannot be located.
        changed_classes: For a classifier, the (class alone, class padded) of each image for which
            they differ, by the image's index.
        differences: For each image, the absolute change of each value. For a (C, H, W) output it is
            an (H, W) map of the largest change in any channel.
    """

    errors: list[float]
    first_layer: str | None
    changed_classes: dict[int, tuple[int, int]]
    differences: list[torch.Tensor] = field(repr=False)


class LeakingLayer(NamedTuple):
    """A layer whose output is changed by padding, with its position in the order of running."""

    position: int
    name: str


class Leak(NamedTuple):
    """One image's first output, alone and padded. The two may be equal.

    Attributes:
        alone: The output for the image alone, on the CPU and without the batch dimension.
        padded: The output for the padded image, cropped to the shape of `alone`.
        layer: The first layer whose output differs, or None if none does.
        token_layout: How the output was cropped, or None if it was cropped to its corner.
        rounding: The largest difference that rounding can account for, on the device that ran.
    """

    alone: Tensor
    padded: Tensor
    layer: LeakingLayer | None
    token_layout: TokenLayout | None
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
    tensors = check_images(images)
    if not tensors:
        raise VistxError("find_leaks needs at least one image, got none")
    batch = images if isinstance(images, PaddedBatch) else pad_collate(tensors)

    with random_state(0):
        if is_lazy(model):  # running it would set it up
            model = copy_model(model)
        # The images run one at a time, so that few layer outputs are held at once.
        leaks = [compare_image(model, batch, index) for index in range(len(batch))]
        return summarize_leaks(leaks)


def summarize_leaks(leaks: list[Leak]) -> LeakReport:
    """Make one report of the leaks of a batch's images."""
    differences = [absolute_change(leak.alone, leak.padded) for leak in leaks]
    errors: list[float] = []
    for change in differences:
        errors.append(change.max().item() if change.numel() > 0 else 0)

    changed_classes = {}
    for index, leak in enumerate(leaks):
        has_class_scores = leak.alone.ndim == 1 and len(leak.alone) > 1
        if not has_class_scores:
            continue
        class_alone = int(leak.alone.argmax())
        class_padded = int(leak.padded.argmax())
        if class_alone != class_padded:
            changed_classes[index] = (class_alone, class_padded)

    layers = [leak.layer for leak in leaks if leak.layer is not None]
    first_layer = min(layers).name if layers else None
    return LeakReport(errors, first_layer, changed_classes, differences)


def absolute_change(expected: Tensor, actual: Tensor) -> Tensor:
    """Return the absolute change of each value, which is infinite where only one of two is NaN.

    For (C, H, W) tensors, return an (H, W) map of the largest change in any channel.
    """
    dtype = torch.promote_types(expected.dtype, torch.float32)  # MPS has no float64
    change = (actual.to(dtype) - expected.to(dtype)).abs().float()
    change = change.nan_to_num(nan=math.inf, posinf=math.inf)
    is_same = (actual == expected) | (actual.isnan() & expected.isnan())
    change.masked_fill_(is_same, 0)
    if change.ndim == 3:
        return change.amax(0)
    return change


def compare_image(model: nn.Module, batch: PaddedBatch, index: int) -> Leak:
    """Compare one image of a batch alone and padded.

    Random values would differ between the two runs, and look like a leak. Torch's random values are
    always replaced by constants. If the model draws from `random` or NumPy, the comparison is
    repeated with a seed, and if need be with constants in place of the arrays that it draws.
    """
    # Seeding takes a lock on the global random state, which blocks other threads. So the first try
    # sets no seed of its own, and stands if the model has drawn nothing.
    generators = generators_of(model)  # those in its attributes, such as `self.rng`
    with OwnStates(generators):  # this restores their states on exit
        before = non_torch_states(generators)  # a snapshot
        leak = _compare_runs(model, batch, index, around_run=nullcontext)
        if not before.has_moved():
            return leak

    # One seed for both runs is enough if they draw equally many values.
    end_states: list[OwnStates] = []
    seeded = partial(_seeded, generators, end_states)
    leak = _compare_runs(model, batch, index, around_run=seeded)
    after_alone, after_padded = end_states
    if after_alone.is_at(after_padded):
        return leak

    # The draws depend on the size, as with noise for each pixel.
    return _compare_runs(model, batch, index, around_run=partial(_with_steady_arrays, generators))


@contextmanager
def _seeded(generators: list[Generator], end_states: list[OwnStates]) -> Iterator[None]:
    """Seed all generators for one run, and append the states that it ends in to a list."""
    with all_seeded(0, generators):
        yield
        end_states.append(non_torch_states(generators))


@contextmanager
def _with_steady_arrays(generators: list[Generator]) -> Iterator[None]:
    with all_seeded(0, generators), SteadyArrays(generators):
        yield


def _compare_runs(
    model: nn.Module,
    batch: PaddedBatch,
    index: int,
    around_run: Callable[[], AbstractContextManager[None]],
) -> Leak:
    """Run one image alone and padded, each inside a new `around_run()`, and compare the runs."""
    device = device_of(model)
    image = batch.unpad()[index]
    own_sizes = MapSizes(image)
    padded_sizes = MapSizes(batch.data)
    layers = _LayerComparison(own_sizes, padded_sizes)

    def run(pixels: Tensor, sizes: MapSizes, on_output: Callable[[str, Tensor], None]) -> Tensor:
        with rolled_back(model), around_run(), _hooking_layers(model, sizes, on_output):
            output = run_alone(model, pixels.to(device), index)
            return main_output(output).clone()  # the rollback may overwrite a buffer

    with _in_eval_mode(model), torch.no_grad(), SteadyDraws():
        alone = run(image, own_sizes, layers.keep_alone)
        padded = run(batch.data[index], padded_sizes, layers.compare_padded)

    layout = _best_layout(alone, padded, own_sizes.possible_layouts(padded_sizes))
    cropped = crop_output(padded, alone.shape, layout)
    # This catches a leak that no hook has seen, as in a scripted model.
    output_differs = _differs(alone, cropped, layouts=[])  # it is cropped already
    layers.record(type(model).__name__, differs=output_differs)
    return Leak(
        alone=drop_batch_dim(alone).cpu(),
        padded=drop_batch_dim(cropped).cpu(),
        layer=layers.first_leaking,
        token_layout=layout,
        rounding=rounding_tolerance(alone),
    )


class _LayerComparison:
    """Each layer's output for an image alone, to be compared with the padded run's.

    Attributes:
        first_leaking: The first layer whose output has differed so far.
    """

    def __init__(self, own_sizes: MapSizes, padded_sizes: MapSizes) -> None:
        self.first_leaking: LeakingLayer | None = None
        self._own_sizes = own_sizes
        self._padded_sizes = padded_sizes
        self._compared_count = 0
        # A layer that is called several times has several outputs.
        self._outputs_alone: defaultdict[str, list[Tensor]] = defaultdict(list)

    def keep_alone(self, name: str, output: Tensor) -> None:
        self._outputs_alone[name].append(output.clone())  # the next layer may work in place

    def compare_padded(self, name: str, output: Tensor) -> None:
        kept = self._outputs_alone[name]
        differs = False
        if kept:
            alone = kept.pop(0)
            if self.first_leaking is None:  # only the first leak is reported
                layouts = self._own_sizes.possible_layouts(self._padded_sizes)
                differs = _differs(alone, output, layouts)
        self.record(name, differs=differs)

    def record(self, name: str, *, differs: bool) -> None:
        if differs and self.first_leaking is None:
            self.first_leaking = LeakingLayer(self._compared_count, name)
        self._compared_count += 1


def _best_layout(
    alone: Tensor, padded: Tensor, layouts: Sequence[TokenLayout]
) -> TokenLayout | None:
    """Return the layout whose crop comes closest to `alone`, or None if the corner does.

    Shapes alone do not show how the tokens are ordered, and a wrong guess would look like a leak.
    """
    fitting = [layout for layout in layouts if layout.explains(alone.shape, padded.shape)]
    if not fitting:
        return None

    def total_change(layout: TokenLayout | None) -> float:
        cropped = crop_output(padded, alone.shape, layout)
        return absolute_change(alone, cropped).sum().item()

    return min([*fitting, None], key=total_change)


def _differs(alone: Tensor, padded: Tensor, layouts: Sequence[TokenLayout]) -> bool:
    """Return whether the image's own part of a padded output differs by more than rounding.

    Return False if the image's own values cannot be located.
    """
    layout = _best_layout(alone, padded, layouts)
    can_crop = layout is not None or alone.shape == padded.shape or _is_corner_of(alone, padded)
    if alone.numel() == 0 or not can_crop:
        return False
    cropped = crop_output(padded, alone.shape, layout)
    tolerance = rounding_tolerance(alone)
    return not torch.allclose(
        cropped.float(), alone.float(), rtol=0, atol=tolerance, equal_nan=True
    )


def _is_corner_of(alone: Tensor, padded: Tensor) -> bool:
    """Return whether both tensors are maps, and the first fits into the second."""
    if alone.ndim != padded.ndim or alone.ndim < _MAP_DIMS:
        return False
    sides = zip(alone.shape, padded.shape, strict=True)
    return all(side <= padded_side for side, padded_side in sides)


@contextmanager
def _hooking_layers(
    model: nn.Module, map_sizes: MapSizes, on_output: Callable[[str, Tensor], None]
) -> Iterator[None]:
    """Record the sizes of the model's maps, and pass each layer's name and output to a function."""

    def hook(name: str, layer: nn.Module, inputs: object, output: object) -> None:
        tensor = first_tensor(output)
        if tensor is not None:
            with map_sizes.ignoring():
                on_output(name, tensor)

    with ExitStack() as hooks:
        for name, layer in hookable_layers(model):
            hooks.enter_context(layer.register_forward_hook(partial(hook, name)))
        # Entering `map_sizes` starts the recording. A compiled model goes without it, so only its
        # input's size can give a token layout.
        with unless_compiled(map_sizes, model.modules()):
            yield


@contextmanager
def _in_eval_mode(model: nn.Module) -> Iterator[None]:
    """Put the model in eval mode, and give each layer its own mode back afterwards."""
    modes = [(layer, layer.training) for layer in model.modules()]
    try:
        model.eval()
        yield
    finally:
        # Parents come first, since `train` sets their children too. It is called because a layer
        # may override it to do more than set the flag.
        for layer, was_training in modes:
            if layer.training != was_training:
                layer.train(was_training)
