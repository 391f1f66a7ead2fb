"""Learn how a model treats a batch, by running it on stacks of noise.

Under `exact` a model sees a batch of one, which cannot show what it does with several rows. A trial
can. In a trial nothing is random and BatchNorm takes no statistics from the batch, so two trials
differ only by what they are given.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from vistx._compat import BatchNorm, TorchDispatchMode, argument_names
from vistx.data.randomness.generators import OwnStates
from vistx.data.randomness.global_state import RandomState, random_state
from vistx.errors import is_out_of_memory, warnings_ignored
from vistx.ragged.arguments import Arguments, Split, joined
from vistx.ragged.dispatch.callers import CallSite, calling_layer, calling_site
from vistx.ragged.dispatch.class_losses import is_class_mean
from vistx.ragged.dispatch.operations import Keywords, Operation
from vistx.ragged.isolation.draws import HIGH_DRAW, SteadyArrays, SteadyDraws, outside_states
from vistx.ragged.isolation.rollback import disposable, generators_of
from vistx.ragged.trees import leaves, map_leaves
from vistx.wording import summarize_error

T = TypeVar("T")

# A parameter that starts below this, such as a gate, would hide all that comes before it.
_CLOSED = 1e-3
_OPENED = 0.1

_LEARNT: WeakKeyDictionary[nn.Module, dict[object, Any]] = WeakKeyDictionary()


class LayerSite(NamedTuple):
    """A site, and the name of the layer that has reached it."""

    site: CallSite
    layer: str


INPUT = CallSite("input")


class _FirstInput(NamedTuple):
    """What a BatchNorm was given in the first trial."""

    shape: torch.Size
    mean_square: Tensor


class Observer(Protocol):
    def see(self, place: LayerSite, inputs: list[Tensor], results: list[Tensor]) -> None: ...


class TrialResult(NamedTuple):
    """What a trial returned, and the buffers that it left, apart from running statistics."""

    output: Any
    buffers: list[Tensor]


@dataclass(frozen=True)
class NoiseBatch:
    """What one trial gives the model.

    Attributes:
        rows: For each row of the stack, the image whose noise and arguments it takes.
        entries: For some arguments, the images whose entries the rows take instead.
        seeds: That of each image's noise; by default its index.
        draw: The value of every random float.
        steadies_arrays: Whether what it draws from `random` or NumPy into a tensor is constant.
    """

    rows: Sequence[int]
    arguments: Arguments
    entries: Mapping[Split, Sequence[int]] = field(default_factory=dict)
    seeds: Sequence[int] = ()
    draw: float = HIGH_DRAW
    steadies_arrays: bool = False


class Trials:
    """The trials of one call of `exact`, at the size of its smallest image."""

    def __init__(self, model: nn.Module, images: Sequence[Tensor], device: torch.device) -> None:
        self.count = len(images)
        self.smallest = min(range(self.count), key=lambda index: images[index].numel())
        self.error = ""  # of the last trial that failed
        self._model = model
        self._images = images
        self._device = device
        self._norms: dict[LayerSite, _FirstInput] = {}
        # A model that chooses a branch by `random` then takes the one that the call takes.
        self._start = RandomState.capture()
        self._generators = self.recall("generators", lambda: generators_of(model))
        self._own_start = OwnStates(self._generators)
        self.draws_outside_torch = False  # in some trial

    def recall(self, question: Hashable, answer: Callable[[], T]) -> T:
        """Return what earlier calls have learnt of this model in its present mode, or learn it."""
        layers = tuple((type(layer), layer.training) for layer in self._model.modules())
        learnt = _LEARNT.setdefault(self._model, {})
        key = layers, question
        if key not in learnt:
            learnt[key] = answer()
        return learnt[key]

    def other_rows(self) -> list[int]:
        """Return rows for a batch of another size. It is larger, so that indices stay in range."""
        return [*range(self.count), 0]

    def run(self, trial: NoiseBatch, observer: Observer | None = None) -> TrialResult | None:
        """Return None if the model raises an error."""
        try:
            with self._undisturbed(), disposable(self._model) as model:
                return self._run(model, trial, observer)
        except Exception as error:  # a model may raise anything
            if is_out_of_memory(error):
                raise
            self.error = summarize_error(error)
            return None

    @contextmanager
    def _undisturbed(self) -> Iterator[None]:
        with random_state(self._start), OwnStates(self._generators):
            self._own_start.restore()
            before = outside_states(self._generators)
            with warnings_ignored(), torch.inference_mode(False):
                yield
            self.draws_outside_torch |= before.has_moved()

    def _run(self, model: nn.Module, trial: NoiseBatch, observer: Observer | None) -> TrialResult:
        _prepare(model)
        seeds = trial.seeds or range(self.count)
        stack = torch.stack([self._noise(seeds[row]) for row in trial.rows]).to(self._device)
        call = trial.arguments.resolved(
            lambda split: self._entries(split, trial.entries.get(split, trial.rows))
        )
        args, kwargs = map_leaves(_detached_copy, call)
        if observer is not None:
            observer.see(LayerSite(INPUT, ""), [], tensors_in(stack, args, kwargs))
        checked = _CheckedIndices()  # type: ignore[no-untyped-call]
        arrays: Any = nullcontext()
        if trial.steadies_arrays:
            arrays = SteadyArrays(self._generators, trial.draw)
        with checked, arrays, SteadyDraws(trial.draw), _TrialMode(model, self._norms, observer):
            output = model(stack, *args, **kwargs)
        buffers = [buffer for name, buffer in model.named_buffers() if "running_" not in name]
        return TrialResult(output, buffers)

    def _noise(self, seed: int) -> Tensor:
        """Return an image with a colour of its own, so that rows still differ after pooling."""
        like = self._images[self.smallest]
        generator = torch.Generator().manual_seed(seed)
        colour = torch.rand(len(like), 1, 1, generator=generator)
        noise = colour * torch.rand(like.shape, generator=generator)
        if not like.is_floating_point():
            noise *= 255
        return noise.to(like.dtype)

    def _entries(self, split: Split, rows: Sequence[int]) -> object:
        """Return these images' entries as one batch, with their maps at the trial's size."""
        size = self._images[self.smallest].shape[1:]

        def resized(row: int) -> object:
            own_size = self._images[row].shape[1:]

            def resize(leaf: object) -> object:
                if isinstance(leaf, Tensor) and leaf.shape[-2:] == own_size:
                    return _tiled(leaf, (*leaf.shape[:-2], *size))
                return leaf

            return map_leaves(resize, split.entries[row])

        entries = [resized(row) for row in rows]
        like = split.entries[self.smallest]
        return joined([_shaped_like(like, entry) for entry in entries])


def tensors_in(*trees: object) -> list[Tensor]:
    """Return those whose values can be compared."""
    return [leaf for leaf in leaves(*trees) if _has_values(leaf)]


def _prepare(model: nn.Module) -> None:
    for layer in model.modules():
        # The first would wait for other processes, and the second runs outside Python.
        is_scripted_norm = getattr(layer, "original_name", "").startswith("BatchNorm")
        if isinstance(layer, nn.SyncBatchNorm) or is_scripted_norm:
            layer.eval()
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        if _is_closed(parameter):
            parameter.copy_(_OPENED * torch.randn(parameter.shape, generator=generator))


def _shaped_like(like: object, entry: object) -> object:
    """Return a tensor cropped or tiled to another's shape, so that the two can be stacked."""
    if not isinstance(like, Tensor) or not isinstance(entry, Tensor):
        return entry
    if entry.ndim != like.ndim or not entry.numel():
        return like
    return _tiled(entry, like.shape)


def _tiled(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    for dim, length in enumerate(shape):
        if tensor.shape[dim] != length:
            positions = torch.arange(length, device=tensor.device) % tensor.shape[dim]
            tensor = tensor.index_select(dim, positions)
    return tensor


def _detached_copy(leaf: object) -> object:
    if isinstance(leaf, np.ndarray):
        return leaf.copy()
    return leaf.detach().clone() if isinstance(leaf, Tensor) else leaf


def _is_closed(parameter: Tensor) -> bool:
    if nn.parameter.is_lazy(parameter) or not parameter.is_floating_point():
        return False
    return bool((parameter.abs() < _CLOSED).all())


class _CheckedIndices(TorchDispatchMode):
    """Index on the CPU first, since a wrong index on a GPU spoils the whole process.

    A trial may give the model an argument in a form that it was not written for.
    """

    def __torch_dispatch__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "aten" and not {"index", "indices"}.isdisjoint(argument_names(func)):
            cpu_args, cpu_kwargs = map_leaves(_copy_to_cpu, (args, kwargs))
            func(*cpu_args, **cpu_kwargs)
        return func(*args, **kwargs)


def _copy_to_cpu(leaf: object) -> object:
    return leaf.to("cpu", copy=True) if isinstance(leaf, Tensor) else leaf


class _TrialMode(TorchFunctionMode):
    """Leave out the joins that `exact` makes itself, and show each operation to an observer."""

    def __init__(
        self, model: nn.Module, norms: dict[LayerSite, _FirstInput], observer: Observer | None
    ) -> None:
        super().__init__()
        self._names = {layer: name for name, layer in model.named_modules()}
        self._norms = norms
        self._observer = observer

    def __torch_function__(
        self, func: Operation, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (Tensor.register_hook, Tensor.retain_grad):  # a trial has no gradients
            return None
        kwargs = kwargs or {}
        place = LayerSite(calling_site(func), self._names.get(calling_layer(), ""))
        if func is F.batch_norm and kwargs["training"]:
            result = self._batch_norm(place, args[0], kwargs)
        elif is_class_mean(func, args, kwargs):
            result = func(*args, **(kwargs | {"reduction": "none"})).mean()
        else:
            result = func(*args, **kwargs)
        if place.site.operation.partition(".")[0] in ("empty", "empty_like", "new_empty"):
            result.data.zero_()
        if self._observer is not None:
            changed = args[0] if func is Tensor.__setitem__ else result
            self._observer.see(place, tensors_in(args, kwargs), tensors_in(changed))
        return result

    def _batch_norm(self, place: LayerSite, x: Tensor, options: Keywords) -> Tensor:
        """Divide by the scale that the first trial met here, so that the signal lives on."""
        first = self._norms.setdefault(
            place, _FirstInput(x.shape, x.detach().float().square().mean())
        )
        is_folded = len(x) == 1 and x.shape[1] == first.shape[1] and x.shape != first.shape
        if is_folded and not isinstance(calling_layer(), BatchNorm):
            # exact takes a call on (1, C, ...) for instance norm, so this join must show.
            return F.batch_norm(x, None, None, **options)
        weight = options["weight"]
        dtype = x.dtype if weight is None else weight.dtype
        variance = first.mean_square.to(dtype).repeat(x.shape[1])
        mean = torch.zeros_like(variance)
        return F.batch_norm(x, mean, variance, weight, options["bias"], eps=options["eps"])


def _has_values(leaf: object) -> bool:
    if not isinstance(leaf, Tensor) or nn.parameter.is_lazy(leaf):
        return False
    return leaf.layout == torch.strided and not leaf.is_nested
