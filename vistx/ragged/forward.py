"""Run the model's forward pass on a group of images for `vistx.exact`, together if possible.

The images, whose sizes may differ, are packed into one table with no padding. The model gets a
`Ragged`, a tensor that looks like a batch of one and represents them all. A `BatchRun` intercepts
each operation on it.

If the batched pass fails, whatever it has changed in the model is undone, and the model runs on
each image alone, which is a *fallback*. The outputs are the same, except in training, where
BatchNorm then sees one image at a time. So each fallback is recorded, and a fallback that changes
BatchNorm also gives a warning.
"""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vistx._compat import BatchNorm, cached_property, forward_hooks, is_compiled, unless_compiled
from vistx.errors import VistxError, is_out_of_memory
from vistx.ragged.arguments import ExactOptions, FurtherArguments
from vistx.ragged.dispatch.batch_axis import BatchAxis
from vistx.ragged.dispatch.callers import CallSite, VisitedSites, is_user_hook
from vistx.ragged.dispatch.class_losses import ClassLosses
from vistx.ragged.dispatch.run import BatchRun, StrictFallback
from vistx.ragged.dispatch.tensor import Ragged, ViewGroup
from vistx.ragged.grouping import GroupLimits, group_by_size
from vistx.ragged.inputs import Workload, run_alone
from vistx.ragged.interruptions import CannotFollow
from vistx.ragged.isolation.snapshot import ModelSnapshot
from vistx.ragged.outputs import ImageOutput, split_ragged_output
from vistx.ragged.trees import leaves
from vistx.wording import summarize_error


class Fallback(NamedTuple):
    """An operation, or the whole model, that ran image by image.

    Attributes:
        layer: The layer's name in `named_modules`. It is empty for the model's own forward.
        operation: The operation's name, or None if the whole model ran image by image.
        reason: Why it could not run on the batch.
    """

    layer: str
    operation: str | None
    reason: str

    def __str__(self) -> str:
        return _describe(self, verb="ran")


def _describe(fallback: Fallback, verb: str) -> str:
    subject = fallback.operation or "the whole model"
    if fallback.layer:
        subject += f" in {fallback.layer}"
    return f"{subject} {verb} image by image: {fallback.reason}"


def _whole_model_fallback(reason: str) -> Fallback:
    return Fallback(layer="", operation=None, reason=reason)


class GroupRunner:
    """A runner for groups of one call's images. A group is a list of their indices.

    Args:
        work: The model and the images.
        arguments: The model's further arguments.
        fallbacks: The list to which each fallback is added.
        options: The options that `exact` was given.
        visited_sites: If given, the name and source line of each of the model's operations is added
            to this set.
        losses: If given, it scales the model's cross-entropies, so that the mean of the images'
            losses is the batch's loss even with class weights.
    """

    def __init__(
        self,
        work: Workload,
        arguments: FurtherArguments,
        fallbacks: list[Fallback],
        options: ExactOptions,
        *,
        visited_sites: set[CallSite] | None = None,
        losses: ClassLosses | None = None,
    ) -> None:
        self._work = work
        self._arguments = arguments
        self._fallbacks = fallbacks
        self._is_strict = options.strict
        self._losses = losses
        self._site_recorder: AbstractContextManager[object] = nullcontext()
        if visited_sites is not None:
            self._site_recorder = unless_compiled(VisitedSites(visited_sites), work.layers)

    def run_in_groups(self) -> list[ImageOutput]:
        """Run all images in groups of a good size, and return the outputs in the images' order."""
        outputs: dict[int, ImageOutput] = {}
        for group in self._choose_groups():
            outputs.update(zip(group, self.run_group(group), strict=True))
        return [outputs[index] for index in range(len(self._work.images))]

    def run_group(self, group: list[int], before: ModelSnapshot | None = None) -> list[ImageOutput]:
        """Return the output of each image of a group.

        Args:
            group: The indices of the images.
            before: A snapshot of the model as it is now, if the caller has one already.
        """
        is_worth_packing = self._is_worth_packing(group)
        if self._has_whole_model_fallback() or not is_worth_packing:
            return self._run_each_alone(group)

        run = BatchRun(len(group), is_strict=self._is_strict, losses=self._losses)
        if before is None:
            before = ModelSnapshot(self._work.layers)
        try:
            outputs = self._run_together(run, group)
            before.check_no_ragged_kept()
        except StrictFallback:
            before.restore()
            self._record_operations_or_raise(run, before)
            raise  # not reached, since the run has a fallback and the wrapper is strict
        except (CannotFollow, Exception) as error:  # CannotFollow is a BaseException
            before.restore()
            if is_out_of_memory(error):
                raise
            return self._fall_back(group, before, error)  # a real error recurs there

        self._record_operations_or_raise(run, before)
        # `loss[labels >= 0].mean()` is NaN for an image that has no such label.
        if self._losses is not None and run.has_empty_selection and _has_undefined_loss(outputs):
            before.restore()
            raise VistxError(
                "in training, the model takes a mean over a selection that is empty for some "
                "images, so their losses are NaN where the batch's is not. Use ignore_index, or "
                "take the loss outside the model"
            )
        return outputs

    def _has_whole_model_fallback(self) -> bool:
        return any(fallback.operation is None for fallback in self._fallbacks)

    def _choose_groups(self) -> list[list[int]]:
        images = self._work.images
        every_image = list(range(len(images)))
        if self._work.is_training:  # BatchNorm must see them all, so a hook sees the Ragged
            return [every_image]
        if len(images) > 1 and any(map(is_user_hook, forward_hooks(self._work.layers))):
            reason = "it has a forward hook, which sees each image in turn"
            self._record_or_raise(_whole_model_fallback(reason))
            return [every_image]  # after that fallback, `run_group` runs each alone, in order
        return group_by_size([image.shape[1:] for image in images], self._limits)

    @cached_property
    def _limits(self) -> GroupLimits:
        return GroupLimits.for_model(self._work.layers, self._work.device)

    def _is_worth_packing(self, group: list[int]) -> bool:
        if len(group) > 1:
            return True
        # A table has its channels last in memory, which is quicker even for one small image that
        # the grouping has left by itself.
        image = self._work.images[group[0]]
        _, height, width = image.shape
        is_small = height * width < self._limits.image_pixels
        is_left_over = len(self._work.images) > 1
        return is_small and is_left_over and not torch.is_grad_enabled()

    def _run_together(self, run: BatchRun, group: list[int]) -> list[ImageOutput]:
        """Call the model once, with a Ragged that represents all images of the group."""
        if is_compiled(self._work.layers):
            raise CannotFollow("it uses torch.compile")
        packed = self._work.pack(group, run.indices)
        args, kwargs = self._arguments.for_group(run, group)
        images = Ragged(packed, ViewGroup(), run)
        output = run.call_model(self._call_model, [images, *args], kwargs)

        has_batch_dims = run.batch_axis.has_batch_dims(output)
        trees = split_ragged_output(output, run.image_count)
        return [ImageOutput(tree, has_batch_dims) for tree in trees]

    def _call_model(self, /, *args: object, **kwargs: object) -> object:
        with self._site_recorder:
            return self._work.model(*args, **kwargs)

    def _run_each_alone(self, group: list[int]) -> list[ImageOutput]:
        return [self._run_image(index) for index in group]

    def _run_image(self, index: int) -> ImageOutput:
        """Run the plain model on one image, as a batch of one."""
        work = self._work
        image = work.images[index].to(work.device)
        args, kwargs = self._arguments.for_image(index)
        batch_axis = BatchAxis()
        label_recorder: AbstractContextManager[None] = nullcontext()
        if self._losses is not None:
            label_recorder = self._losses.watching_image()
        with (
            unless_compiled(batch_axis, work.layers),
            unless_compiled(label_recorder, work.layers),
            self._site_recorder,
        ):
            output = run_alone(work.model, image, index, *args, **kwargs)
        return ImageOutput(output, batch_axis.has_batch_dims(output))

    def _fall_back(
        self, group: list[int], before: ModelSnapshot, error: BaseException
    ) -> list[ImageOutput]:
        """Run the whole model image by image, since `error` has stopped it on the batch."""
        is_expected = isinstance(error, CannotFollow)
        if is_expected:
            fallback = _whole_model_fallback(str(error))
            self._record_or_raise(fallback)
        else:
            fallback = _whole_model_fallback(f"it raised {summarize_error(error)}")

        if _trains_norm_across_processes(self._work.layers):
            raise VistxError(
                f"SyncBatchNorm cannot train image by image; use BatchNorm ({fallback})"
            )
        try:
            outputs = self._run_each_alone(group)
        except VistxError as failure:
            before.restore()
            if self._work.is_training and _is_norm_of_one_value(failure):
                raise VistxError(
                    f"{type(self._work.model).__name__} cannot train under exact: one image is too "
                    f"little for its BatchNorm, and {fallback}. Put that layer in eval mode, or "
                    "use GroupNorm"
                ) from failure
            raise

        # An unexpected error counts as a fallback only once each image has run without it.
        if not is_expected:
            if self._is_strict:
                before.restore()  # the next line raises
            self._record_or_raise(fallback, cause=error)
            warnings.warn(f"The model runs alone but not under exact, so {fallback}", stacklevel=2)
        if _has_taken_batch_statistics(self._work.layers, before):
            _warn_of_statistics(str(fallback))
        return outputs

    def _record_operations_or_raise(self, run: BatchRun, before: ModelSnapshot) -> None:
        """Record each operation that ran image by image, and warn if BatchNorm is among them."""
        if not run.fallbacks:
            return
        layer_names = {layer: name for name, layer in self._work.model.named_modules()}
        fallbacks = []
        for (layer, operation), reason in run.fallbacks.items():
            fallback = Fallback(layer_names.get(layer, ""), operation, reason)
            self._record_or_raise(fallback)
            fallbacks.append(fallback)

        # The run cannot see a BatchNorm inside TorchScript.
        scripted = [
            layer for layer in self._work.layers if isinstance(layer, torch.jit.ScriptModule)
        ]
        if run.has_separated_batch_norm or (
            scripted and _has_taken_batch_statistics(scripted, before)
        ):
            _warn_of_statistics("; ".join(map(str, fallbacks)))

    def _record_or_raise(self, fallback: Fallback, cause: BaseException | None = None) -> None:
        """Add a fallback to the list, and raise a VistxError if the wrapper is strict."""
        if fallback.operation is None:
            self._fallbacks.clear()  # the whole model includes each of its operations
        if fallback not in self._fallbacks:
            self._fallbacks.append(fallback)
        if self._is_strict:
            description = _describe(fallback, verb="would run")
            raise VistxError(f"exact is strict, and {description}") from cause


def _has_undefined_loss(outputs: Sequence[ImageOutput]) -> bool:
    """Return whether an output that is one number is NaN for some of the images, but not all."""
    leaves_by_image = [leaves(output.tree) for output in outputs]
    for values in zip(*leaves_by_image, strict=True):
        is_loss = all(isinstance(value, Tensor) and value.ndim == 0 for value in values)
        if not is_loss:
            continue
        is_nan = torch.stack(values).isnan()
        if is_nan.any() and not is_nan.all():
            return True
    return False


def _has_taken_batch_statistics(layers: Sequence[nn.Module], before: ModelSnapshot) -> bool:
    """Return whether one of the layers has normalised by the statistics of its batch.

    A layer that is not a BatchNorm, such as a scripted or custom one, shows that by its running
    mean.
    """
    with_new_means = before.layers_with_new_means()
    for layer in layers:
        if layer.training and isinstance(layer, BatchNorm):
            return True
        # TorchScript keeps the name of a layer's class in `original_name`.
        class_name = getattr(layer, "original_name", type(layer).__name__)
        if layer in with_new_means and "InstanceNorm" not in class_name:
            return True
    return False


def _trains_norm_across_processes(layers: Sequence[nn.Module]) -> bool:
    """Return whether a SyncBatchNorm would wait for the other processes in each of its calls."""
    if not any(isinstance(layer, nn.SyncBatchNorm) and layer.training for layer in layers):
        return False
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _is_norm_of_one_value(error: VistxError) -> bool:
    """Return whether BatchNorm has refused to train on a single value for each channel."""
    # torch raises a plain ValueError for this, so only the text identifies it.
    return "more than 1 value per channel" in str(error)


def _warn_of_statistics(cause: str) -> None:
    message = f"BatchNorm takes its statistics from each image, not from the batch, because {cause}"
    warnings.warn(message, stacklevel=2)
