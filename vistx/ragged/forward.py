"""One call of `exact`: its groups of images, and what it does when a model cannot be followed."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from vistx._compat import BatchNorm, cached_property, forward_hooks, is_compiled, unless_compiled
from vistx.batching.padded import PaddedBatch
from vistx.errors import VistxError, is_out_of_memory
from vistx.ragged.arguments import Arguments, Call, Options
from vistx.ragged.dispatch.batch_axis import BatchAxis
from vistx.ragged.dispatch.callers import CallSite, VisitedSites, is_user_hook
from vistx.ragged.dispatch.class_losses import ClassLosses
from vistx.ragged.dispatch.run import BatchRun, StrictFallback
from vistx.ragged.dispatch.tensor import Ragged, ViewGroup
from vistx.ragged.grouping import Costs, regroup
from vistx.ragged.inputs import Images, as_images, device_of, pack_images, pack_padded, run_alone
from vistx.ragged.interruptions import CannotFollow
from vistx.ragged.isolation.snapshot import Snapshot
from vistx.ragged.outputs import ImageOutput, own_outputs, without_batches
from vistx.ragged.probing.joins import check_rows_stay_apart, check_takes_one_row, is_per_image
from vistx.ragged.probing.sharing import read_arguments
from vistx.ragged.probing.stacked import split_output
from vistx.ragged.probing.trials import Trials
from vistx.ragged.trees import leaves
from vistx.wording import summarize_error


class Fallback(NamedTuple):
    """Something that ran image by image."""

    layer: str  # its name in `named_modules`; empty for the model's own forward
    operation: str | None  # None if it was the whole model
    reason: str

    def __str__(self) -> str:
        where = f" in {self.layer}" if self.layer else ""
        return f"{self.operation or 'the whole model'}{where} ran image by image: {self.reason}"


class Forward:
    def __init__(self, model: nn.Module, images: Images, call: Call, options: Options) -> None:
        self.fallbacks: list[Fallback] = []
        self._model = model
        self._options = options
        self._given = images
        self._images = as_images(images)
        self._device = device_of(model) or next(
            (x.device for x in self._images), torch.device("cpu")
        )
        self._arguments = Arguments(model, images, call, options, self._device)
        self._layers = list(model.modules())
        self._is_training = any(layer.training for layer in self._layers)
        self._watcher: AbstractContextManager[object] = nullcontext()  # of the model's operations
        self._losses: ClassLosses | None = None

    def outputs(self) -> list[Any]:
        if not self._images:
            return []
        may_join = self._is_training and len(self._images) > 1 and not self._options.alone
        has_values = self._device.type != "meta"
        if not has_values or not (may_join or self._arguments.splits):
            return self._outputs_by_group()

        trials = Trials(self._model, self._images, self._device)
        if self._arguments.splits:
            roles = read_arguments(self._arguments, trials)
            shared = [self._arguments.splits[position] for position in roles.shared]
            self._arguments = self._arguments.sharing(shared)
            may_join = may_join and not roles.is_for_one_image
        if not may_join:
            return self._outputs_by_group()
        if len({image.shape for image in self._images}) == 1:
            outputs = self._outputs_of_stack(trials)
            if outputs is not None:
                return outputs
        return self._outputs_unless_joined(trials)

    def _outputs_of_stack(self, trials: Trials) -> list[Any] | None:
        """Return None if the model takes no stack, or if its output cannot be split by image."""
        before = Snapshot(self._layers)
        stack = torch.stack([image.to(self._device) for image in self._images]).contiguous()
        args, kwargs = self._arguments.of_stack()
        outputs = None
        try:
            try:
                output = self._model(stack, *args, **kwargs)
            except Exception as error:  # a real fault shows again, with the image that meets it
                if is_out_of_memory(error):
                    raise
                return None
            outputs = split_output(output, self._arguments, trials)
            return outputs
        finally:
            if outputs is None:
                before.restore()

    def _outputs_unless_joined(self, trials: Trials) -> list[Any]:
        before = Snapshot(self._layers)
        sites: set[CallSite] = set()
        self._watcher = unless_compiled(VisitedSites(sites), self._layers)
        own_losses: set[CallSite] = trials.recall("own losses", set)
        self._losses = losses = ClassLosses(own_losses)
        try:
            outputs = self._run(list(range(len(self._images))), before)
        except VistxError as problem:
            if problem.__cause__ is not None:  # the model itself has raised
                check_takes_one_row(self._arguments, trials)
            raise
        mistaken = {site for site in losses.sites if is_per_image(site, self._arguments, trials)}
        if mistaken:
            own_losses |= mistaken
            before.restore()
            return self._outputs_unless_joined(trials)
        try:
            check_rows_stay_apart(sites, self._arguments, trials)
            losses.check_equal_weights()
        except VistxError:
            before.restore()
            raise
        return without_batches(outputs)

    def _outputs_by_group(self) -> list[Any]:
        outputs: dict[int, ImageOutput] = {}
        for group in self._groups():
            outputs.update(zip(group, self._run(group), strict=True))
        return without_batches([outputs[index] for index in range(len(self._images))])

    def _watched_model(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._watcher:
            return self._model(*args, **kwargs)

    def _groups(self) -> list[list[int]]:
        everything = list(range(len(self._images)))
        if self._is_training:
            return [everything]
        if len(everything) > 1 and any(map(is_user_hook, forward_hooks(self._layers))):
            self._note(Fallback("", None, "it has a forward hook, which sees each image in turn"))
            return [everything]
        return regroup([image.shape[1:] for image in self._images], self._costs)

    @cached_property
    def _costs(self) -> Costs:
        return Costs.of(self._layers, self._device)

    def _run(self, group: list[int], before: Snapshot | None = None) -> list[ImageOutput]:
        is_worth_it = len(group) > 1 or self._gains_alone(self._images[group[0]])
        has_given_up = any(fallback.operation is None for fallback in self.fallbacks)
        if has_given_up or not is_worth_it:
            return list(map(self._run_alone, group))

        run = BatchRun(len(group), is_strict=self._options.strict, losses=self._losses)
        before = before or Snapshot(self._layers)
        try:
            outputs = self._run_together(run, group)
            before.check_nothing_kept()
        except StrictFallback:
            before.restore()
            self._report(run, before)
            raise
        except (CannotFollow, Exception) as error:  # a real fault shows again in the loop
            before.restore()
            if is_out_of_memory(error):
                raise
            return self._run_apart(group, before, error)
        self._report(run, before)
        if self._losses is not None and run.has_empty_selection and _has_undefined_loss(outputs):
            before.restore()
            raise VistxError(
                "in training, the model takes a mean over a selection that is empty for some "
                "images, so their losses are NaN where the batch's is not. Use ignore_index, or "
                "take the loss outside the model"
            )
        return outputs

    def _gains_alone(self, image: Tensor) -> bool:
        """A small image that is left over still gains from channels-last memory."""
        is_small = image[0].numel() < self._costs.alone
        return len(self._images) > 1 and is_small and not torch.is_grad_enabled()

    def _run_together(self, run: BatchRun, group: list[int]) -> list[ImageOutput]:
        if is_compiled(self._layers):
            raise CannotFollow("it uses torch.compile")
        if isinstance(self._given, PaddedBatch):
            packed = pack_padded(self._given, group, run.indices, self._device)
        else:
            packed = pack_images([self._images[i] for i in group], run.indices, self._device)
        args, kwargs = self._arguments.of_run(run, group)
        output = run.call_model(
            self._watched_model, [Ragged(packed, ViewGroup(), run), *args], kwargs
        )
        has_batch = run.batch_axis.has_batch_dims(output)
        return [ImageOutput(own, has_batch) for own in own_outputs(output, run.image_count)]

    def _run_alone(self, index: int) -> ImageOutput:
        axis, image = BatchAxis(), self._images[index].to(self._device)
        args, kwargs = self._arguments.of_image(index)
        losses = nullcontext() if self._losses is None else self._losses.watching_image()
        with (
            unless_compiled(axis, self._layers),
            unless_compiled(losses, self._layers),
            self._watcher,
        ):
            output = run_alone(self._model, image, index, *args, **kwargs)
        return ImageOutput(output, axis.has_batch_dims(output))

    def _run_apart(
        self, group: list[int], before: Snapshot, error: BaseException
    ) -> list[ImageOutput]:
        is_fault = not isinstance(error, CannotFollow)
        cause = Fallback(
            "", None, f"it raised {summarize_error(error)}" if is_fault else str(error)
        )
        if not is_fault:
            self._note(cause)
        is_synced = any(isinstance(x, nn.SyncBatchNorm) and x.training for x in self._layers)
        if is_synced and _is_distributed():
            raise VistxError(f"SyncBatchNorm cannot train image by image; use BatchNorm ({cause})")
        try:
            outputs = list(map(self._run_alone, group))
        except VistxError as problem:
            before.restore()
            is_too_little = "more than 1 value per channel" in str(problem)
            if is_too_little and self._is_training:
                raise VistxError(
                    f"{type(self._model).__name__} cannot train under exact: one image is too "
                    f"little for its BatchNorm, and {cause}. Put that layer in eval mode, or use "
                    "GroupNorm"
                ) from problem
            raise
        if is_fault:  # only now is it known that the images are not to blame
            if self._options.strict:
                before.restore()
            self._note(cause, error)
            warnings.warn(f"The model runs alone but not under exact, so {cause}", stacklevel=2)
        if _live_norms(self._layers, before):
            _warn_of_statistics(str(cause))
        return outputs

    def _report(self, run: BatchRun, before: Snapshot) -> None:
        if not run.fallbacks:
            return
        names = {layer: name for name, layer in self._model.named_modules()}
        found = [Fallback(names.get(at, ""), op, why) for (at, op), why in run.fallbacks.items()]
        for fallback in found:
            self._note(fallback)
        scripted = [layer for layer in self._layers if isinstance(layer, torch.jit.ScriptModule)]
        if run.splits_statistics or (scripted and _live_norms(scripted, before)):
            _warn_of_statistics("; ".join(map(str, found)))

    def _note(self, fallback: Fallback, cause: BaseException | None = None) -> None:
        if fallback.operation is None:
            self.fallbacks.clear()
        if fallback not in self.fallbacks:
            self.fallbacks.append(fallback)
        if self._options.strict:
            text = str(fallback).replace(" ran image by image", " would run image by image", 1)
            raise VistxError(f"exact is strict, and {text}") from cause


def _has_undefined_loss(outputs: Sequence[ImageOutput]) -> bool:
    """Return whether an output that is one number is NaN for some of the images, but not all."""
    for column in zip(*(leaves(output.tree) for output in outputs), strict=True):
        if all(isinstance(leaf, Tensor) and leaf.ndim == 0 for leaf in column):
            is_nan = torch.stack(column).isnan()
            if is_nan.any() and not is_nan.all():
                return True
    return False


def _live_norms(layers: Sequence[nn.Module], before: Snapshot) -> list[nn.Module]:
    """The layers that take batch statistics: by their class, or by their running mean's moving."""
    moved = before.layers_with_new_means()
    kinds = ((layer, getattr(layer, "original_name", type(layer).__name__)) for layer in layers)
    return [
        layer
        for layer, kind in kinds
        if (layer.training and isinstance(layer, BatchNorm))
        or (layer in moved and "InstanceNorm" not in kind)
    ]


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _warn_of_statistics(cause: str) -> None:
    message = f"BatchNorm takes its statistics from each image, not from the batch, because {cause}"
    warnings.warn(message, stacklevel=2)
