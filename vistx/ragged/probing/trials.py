"""Run the trials by which `vistx.exact` learns how a model treats a batch.

A *trial* is a run of the model on noise images, with its side effects undone. A *stack* is an
ordinary (N, C, H, W) batch, and a *row* is one image of a stack.

Under `exact` a model sees a batch of one, which cannot show what it does with several rows. A trial
shows that. Each image of the call is replaced by noise of the smallest image's size, so any choice
of them can be stacked, and each brings its own *entry*, or part, of the model's other arguments.
For three images with `steps=[4, 0, 7]`, a `NoiseBatch` gives the model this:

    rows            stack                                 steps
    [0, 1, 2]       noise 0, noise 1, noise 2             [4, 0, 7]
    [2]             noise 2                               [7]
    [0, 1, 2, 0]    noise 0, noise 1, noise 2, noise 0    [4, 0, 7, 4]

In a trial torch draws constants, the other generators always start from one state, and BatchNorm
divides by a fixed scale. So noise 2 gets the same values in a stack as alone:

    >>> from vistx.ragged.arguments import ExactOptions
    >>> from vistx.ragged.inputs import Workload
    >>> model = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout()).train()
    >>> work = Workload(model, [torch.rand(3, 8, 8), torch.rand(3, 4, 5), torch.rand(3, 9, 6)])
    >>> arguments = FurtherArguments(work, args=[], kwargs={}, options=ExactOptions())
    >>> trials = Trials(model, work.images, work.device)
    >>> stacked = trials.run(NoiseBatch([0, 1, 2], arguments)).output
    >>> alone = trials.run(NoiseBatch([2], arguments)).output
    >>> stacked.shape, torch.allclose(stacked[2], alone[0])
    (torch.Size([3, 3, 4, 5]), True)
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from vistx.data.randomness.generators import OwnStates
from vistx.data.randomness.global_state import RandomState, random_state
from vistx.errors import is_out_of_memory, warnings_ignored
from vistx.ragged.arguments import FurtherArguments, SplitArgument, concatenate_entries
from vistx.ragged.dispatch.callers import CallSite
from vistx.ragged.isolation.draws import HIGH_DRAW, SteadyArrays, SteadyDraws, non_torch_states
from vistx.ragged.isolation.rollback import disposable_model, generators_of
from vistx.ragged.probing.trial_modes import (
    CheckedIndices,
    LayerSite,
    NormInput,
    TrialMode,
    TrialObserver,
    tensors_in,
)
from vistx.ragged.trees import map_leaves
from vistx.wording import summarize_error

_Answer = TypeVar("_Answer")

INPUT_SITE = CallSite("input")
"""A made-up operation that takes nothing, and whose results are the model's inputs.

A trial's observer, which is shown every operation, is shown this one first.
"""

# A parameter whose values are all below this, such as a gate that starts at zero, would hide all
# that comes before it. A trial replaces it by noise with the standard deviation below.
_NEAR_ZERO = 1e-3
_REPLACEMENT_STD = 0.1

# Noise for an image of integers goes up to this, as the pixels of a uint8 image do.
_INTEGER_WHITE = 255

# For each model, the answers that trials have given. They are dropped with the model.
_ANSWERS: WeakKeyDictionary[nn.Module, dict[object, Any]] = WeakKeyDictionary()


@dataclass(frozen=True)
class NoiseBatch:
    """The inputs that one trial gives the model.

    Attributes:
        rows: For each row of the stack, the index of the image whose noise and entries it takes.
        arguments: The model's further arguments.
        entry_sources: For some arguments, the images whose entries the rows take instead. With
            `{steps: [2, 2, 2]}`, the three rows of the module's example get [7, 7, 7].
        seeds: The seed of each image's noise. By default it is the image's index.
        draw: The value of every random float that torch draws, which is 0.9 by default.
        has_constant_arrays: Whether tensors made from draws of `random` or NumPy are constant too.
    """

    rows: Sequence[int]
    arguments: FurtherArguments
    entry_sources: Mapping[SplitArgument, Sequence[int]] = field(default_factory=dict)
    seeds: Sequence[int] = ()
    draw: float = HIGH_DRAW
    has_constant_arrays: bool = False

    def with_rows(self, rows: Sequence[int]) -> "NoiseBatch":
        """Return a batch of only these rows. The rows of `self` must be 0, 1, 2 and so on."""
        entries = {}
        for split, image_indices in self.entry_sources.items():
            entries[split] = [image_indices[row] for row in rows]
        return replace(self, rows=rows, entry_sources=entries)

    def with_entries(
        self, splits: Iterable[SplitArgument], image_indices: Sequence[int]
    ) -> "NoiseBatch":
        """Return a batch whose rows take the given images' entries of the arguments `splits`."""
        return replace(self, entry_sources=dict.fromkeys(splits, image_indices))


class TrialResult(NamedTuple):
    """A trial's output, and the model's buffers afterwards, except for running statistics."""

    output: object
    buffers: list[Tensor]


class Trials:
    """The runner of all trials for one call of `exact`.

    Attributes:
        image_count: The number of images in the call.
        smallest: The index of the smallest image, whose size the noise has.
        last_error: A summary of the error in the last trial that failed.
        draws_outside_torch: Whether the model has drawn from `random` or NumPy in any trial.
    """

    def __init__(self, model: nn.Module, images: Sequence[Tensor], device: torch.device) -> None:
        self.image_count = len(images)
        self.smallest = min(range(len(images)), key=lambda index: images[index].numel())
        self.last_error = ""
        self.draws_outside_torch = False
        self._model = model
        self._images = images
        self._device = device
        self._norm_inputs: dict[LayerSite, NormInput] = {}  # each BatchNorm's fixed scale

        # Each trial starts from the random state that the call starts from. A model that chooses a
        # branch by `random` then takes the same one in both.
        self._global_start = RandomState.capture()
        self._generators = self.cached("generators", lambda: generators_of(model))
        self._own_start = OwnStates(self._generators)

    def cached(self, question: Hashable, find_answer: Callable[[], _Answer]) -> _Answer:
        """Return the answer that an earlier call found for this model, or else find it.

        An answer is reused only while the model's layers have the same classes and modes.
        """
        layers = tuple((type(layer), layer.training) for layer in self._model.modules())
        answers = _ANSWERS.setdefault(self._model, {})
        key = (layers, question)
        if key not in answers:
            answers[key] = find_answer()
        return answers[key]

    def rows_of_larger_batch(self) -> list[int]:
        """Return the rows of a batch of another size than the call's.

        It is larger and not smaller, so that indices into the batch stay in range.
        """
        return [*range(self.image_count), 0]

    def run(self, batch: NoiseBatch, observer: TrialObserver | None = None) -> TrialResult | None:
        """Run one trial, and return its result, or None if the model raises an error."""
        try:
            with self._from_start_state(), disposable_model(self._model) as model:
                return self._run_model(model, batch, observer)
        except Exception as error:  # a model may raise anything
            if is_out_of_memory(error):
                raise
            self.last_error = summarize_error(error)
            return None

    @contextmanager
    def _from_start_state(self) -> Iterator[None]:
        """Set all generators to where the call started, and put them back afterwards."""
        with random_state(self._global_start), OwnStates(self._generators):
            self._own_start.restore()
            before = non_torch_states(self._generators)
            with warnings_ignored(), torch.inference_mode(False):
                yield
            self.draws_outside_torch |= before.has_moved()

    def _run_model(
        self, model: nn.Module, batch: NoiseBatch, observer: TrialObserver | None
    ) -> TrialResult:
        _prepare_for_trial(model)
        seeds = batch.seeds or range(self.image_count)
        noise_images = [self._make_noise(seeds[row]) for row in batch.rows]
        stack = torch.stack(noise_images).to(self._device)
        arguments = batch.arguments.with_values(partial(self._argument_for, batch))
        args, kwargs = map_leaves(_detached_copy, arguments)  # the shared ones are copied too
        if observer is not None:
            place = LayerSite(INPUT_SITE, layer="")
            observer.observe(place, inputs=[], results=tensors_in(stack, args, kwargs))

        steady_arrays: AbstractContextManager[object] = nullcontext()
        if batch.has_constant_arrays:
            steady_arrays = SteadyArrays(self._generators, batch.draw)
        with (
            CheckedIndices(),  # type: ignore[no-untyped-call]
            steady_arrays,
            SteadyDraws(batch.draw),  # torch draws constants
            TrialMode(model, self._norm_inputs, observer),  # BatchNorm does not mix the rows
        ):
            output = model(stack, *args, **kwargs)
        buffers = [buffer for name, buffer in model.named_buffers() if "running_" not in name]
        return TrialResult(output, buffers)

    def _make_noise(self, seed: int) -> Tensor:
        """Return an image with a colour of its own, so that rows still differ after pooling."""
        template = self._images[self.smallest]
        generator = torch.Generator().manual_seed(seed)
        colour = torch.rand(len(template), 1, 1, generator=generator)
        noise = colour * torch.rand(template.shape, generator=generator)
        if not template.is_floating_point():
            noise *= _INTEGER_WHITE
        return noise.to(template.dtype)

    def _argument_for(self, batch: NoiseBatch, split: SplitArgument) -> object:
        """Return the entries of a split argument that a trial's rows take, as one batch."""
        template = split.entries[self.smallest]
        entries = []
        for index in batch.entry_sources.get(split, batch.rows):
            entry = map_leaves(partial(self._fit_map, index), split.entries[index])
            entries.append(_fit_shape(entry, template))
        return concatenate_entries(entries)

    def _fit_map(self, index: int, leaf: object) -> object:
        """Bring a tensor of its image's size, such as a label mask, to the size of the noise."""
        image_size = self._images[index].shape[1:]
        if not isinstance(leaf, Tensor) or leaf.shape[-2:] != image_size:
            return leaf
        noise_size = self._images[self.smallest].shape[1:]
        return _crop_or_repeat(leaf, (*leaf.shape[:-2], *noise_size))


def _prepare_for_trial(model: nn.Module) -> None:
    """Switch off the norms that `TrialMode` cannot replace, and randomise near-zero weights.

    The model is from `disposable_model`, so its weights are copies that require no gradients.
    """
    for layer in model.modules():
        # SyncBatchNorm would wait for other processes, and a scripted norm runs outside Python.
        is_scripted_norm = getattr(layer, "original_name", "").startswith("BatchNorm")
        if isinstance(layer, nn.SyncBatchNorm) or is_scripted_norm:
            layer.eval()

    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        if _is_near_zero(parameter):
            parameter.copy_(_REPLACEMENT_STD * torch.randn(parameter.shape, generator=generator))


def _is_near_zero(parameter: Tensor) -> bool:
    if nn.parameter.is_lazy(parameter) or not parameter.is_floating_point():
        return False
    return bool((parameter.abs() < _NEAR_ZERO).all())


def _fit_shape(entry: object, template: object) -> object:
    """Bring an entry that is a tensor to the shape of another, so that the two can be stacked."""
    if not isinstance(entry, Tensor) or not isinstance(template, Tensor):
        return entry
    if entry.ndim != template.ndim or entry.numel() == 0:
        return template
    return _crop_or_repeat(entry, template.shape)


def _crop_or_repeat(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """Bring a tensor to a shape with its own values: 1 2 3 becomes 1 2, or 1 2 3 1 2."""
    for dim, length in enumerate(shape):
        if tensor.shape[dim] != length:
            positions = torch.arange(length, device=tensor.device) % tensor.shape[dim]
            tensor = tensor.index_select(dim, positions)
    return tensor


def _detached_copy(leaf: object) -> object:
    if isinstance(leaf, np.ndarray):
        return leaf.copy()
    if isinstance(leaf, Tensor):
        return leaf.detach().clone()
    return leaf
