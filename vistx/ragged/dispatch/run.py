"""Define `BatchRun`, which intercepts each operation of a model and decides how it runs.

`vistx.exact` calls the model once for images of different sizes, with a `Ragged`: a tensor that
looks like a batch of one image and represents all the images. Its values are in a `Packed`, one
table with no padding. A *rule* computes an operation on that table, and a *composite* rewrites an
operation in simpler ones. If neither covers a call, nor does `torch.vmap`, it runs image by image,
which is a *fallback*. The last resort is CannotFollow: the whole model then runs on each image.

Here a model runs on a 2x2 image and a 1x3 image. The sum and the subtraction have rules, so each
runs once for both images. The median has no rule, so it runs image by image, and is recorded:

    >>> from vistx.ragged.dispatch.tensor import ViewGroup
    >>> from vistx.ragged.packing.packed import Packed
    >>> run = BatchRun(image_count=2)
    >>> pieces = [torch.tensor([[[[1, 2], [3, 4]]]]), torch.tensor([[[[5, 6, 7]]]])]
    >>> x = Ragged(Packed.pack(pieces, run.indices), ViewGroup(), run)
    >>> output = run.call_model(lambda x: x.sum() - x.median(), [x], {})
    >>> output.pieces()  # 10 - 2 and 18 - 6
    [tensor(8), tensor(12)]
    >>> run.fallbacks
    {(None, 'median'): 'it has no rule'}

An *operand* is an argument that differs between the images: a Ragged, or a `PerImage` number such
as the height. A call with no operand, such as one on the model's weights, runs once in the ordinary
way.
"""

from collections.abc import Callable, Sequence
from numbers import Number

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from vistx.errors import VistxError
from vistx.ragged.dispatch import operations
from vistx.ragged.dispatch.batch_axis import BatchAxis
from vistx.ragged.dispatch.by_image import run_by_image
from vistx.ragged.dispatch.by_rule import run_by_composite, run_by_rule, run_by_vmap
from vistx.ragged.dispatch.callers import calling_layer, is_checkpointed
from vistx.ragged.dispatch.class_losses import ClassLosses, scaled_class_loss
from vistx.ragged.dispatch.creation import create_per_image
from vistx.ragged.dispatch.operations import Keywords, Operation, Positionals
from vistx.ragged.dispatch.tensor import Operand, Ragged, RaggedCall
from vistx.ragged.interruptions import CannotFollow, record_error, reraise_swallowed
from vistx.ragged.packing.grids import IndexCache
from vistx.ragged.packing.numbers import BatchOfOne, PerImage
from vistx.ragged.rules import NotBatched
from vistx.ragged.trees import leaves


class StrictFallback(CannotFollow):
    """A strict run has met its first fallback, which is in `BatchRun.fallbacks`."""


class BatchRun(TorchFunctionMode):
    """One forward pass of a batch, during which every torch operation is intercepted.

    It is a TorchFunctionMode, so that it also sees calls with no tensor in them, like
    `torch.rand(x.shape)`.

    Args:
        image_count: The number of images in the batch.
        is_strict: Raise StrictFallback at the first operation that runs image by image.
        losses: Decides which cross-entropies are rescaled, so that the mean of the images' losses
            is the batch's loss even with class weights. None rescales no loss.

    Attributes:
        indices: The index tensors that this batch's rules have built.
        fallbacks: The reason for each (layer, name of an operation) that ran image by image.
        has_separated_batch_norm: Whether a batch norm that should have taken the statistics of the
            whole batch ran image by image.
        has_empty_selection: Whether a result was empty for some image, as `x[labels >= 0]` may be.
        batch_axis: Tracks which outputs start with a batch dimension.
    """

    def __init__(
        self, image_count: int, *, is_strict: bool = False, losses: ClassLosses | None = None
    ) -> None:
        super().__init__()
        self.image_count = image_count
        self.indices = IndexCache(image_count)
        self.fallbacks: dict[tuple[nn.Module | None, str], str] = {}
        self.has_separated_batch_norm = False
        self.has_empty_selection = False
        self.batch_axis = BatchAxis()
        self._is_strict = is_strict
        self._losses = losses
        self._is_active = False
        self._needs_gradients = torch.is_grad_enabled()

    def call_model(
        self, model: Callable[..., object], args: Sequence[object], kwargs: Keywords
    ) -> object:
        """Call the model with this mode active, and return its output, which holds Ragged tensors.

        Raises:
            CannotFollow: The model has to run on each image alone.
        """
        self._is_active = True
        try:
            with reraise_swallowed(), self:
                output = model(*args, **kwargs)
        finally:
            self._is_active = False

        output_leaves = leaves(output)
        for leaf in output_leaves:
            if not isinstance(leaf, torch.Tensor | Number | str | None):
                raise CannotFollow(f"it returns a {type(leaf).__name__}, which cannot be split")
        self._check_readable(output_leaves)
        return output

    def __torch_function__(
        self, func: Operation, types: object, args: Positionals = (), kwargs: Keywords | None = None
    ) -> object:
        result = self._dispatch(func, args, kwargs or {})
        self.batch_axis.observe(func, args, result)
        return result

    def call_outside_mode(self, func: Operation, args: Positionals, kwargs: Keywords) -> object:
        """Run an operation on a Ragged while the mode is off.

        That happens when the backward pass runs a checkpointed block again. Any other use of a
        Ragged after the forward pass is a VistxError.
        """
        try:
            if self._is_active or is_checkpointed():
                return self._dispatch(func, args, kwargs)
        except CannotFollow as reason:
            raise VistxError(f"exact cannot follow the model: {reason}") from reason
        raise VistxError(
            "this tensor stands for a whole batch inside vistx.exact, and a hook or the model "
            "has kept it; return it from the model's forward to get one for each image"
        )

    def _dispatch(self, func: Operation, args: Positionals, kwargs: Keywords) -> object:
        """Run any operation: one that makes a tensor, one with no operand, or one on the images."""
        arguments = leaves(*args, *kwargs.values())
        operands: list[Operand] = [leaf for leaf in arguments if type(leaf) in (Ragged, PerImage)]
        self._check_readable(operands)

        if func in operations.FACTORIES and kwargs.get("out") is None:
            # `x.shape[0]` is a BatchOfOne, so each image gets its own `torch.zeros(x.shape[0], 8)`.
            has_batch_length = BatchOfOne in map(type, arguments)
            if operands or has_batch_length or func in operations.RANDOM_FACTORIES:
                self._check_repeatable(operands)
                return create_per_image(self, func, args, kwargs)
        if not operands:
            return self._run_shared(func, args, kwargs)

        operations.check_followable(func, kwargs, needs_gradients=self._needs_gradients)
        written = None
        if operations.writes_in_place(func, kwargs):
            written = arguments[0]  # `check_followable` has refused `out=`
            if type(written) is not Ragged or written.view_group.is_shared:
                raise CannotFollow("it writes an image's values into a tensor that all share")
            written.view_group.record_write()
        self._check_repeatable(operands)
        try:
            return self._run_on_images(RaggedCall(func, args, kwargs, operands, written))
        except Exception as error:
            record_error(error)  # in case the model catches it
            raise

    def _run_on_images(self, call: RaggedCall) -> object:
        """Run a call that has operands in the first way that covers it."""
        func, args, kwargs, _, _ = call
        if self._losses is not None and self._losses.claim(func, args, kwargs):
            return scaled_class_loss(self, func, args, kwargs)

        ways = [run_by_rule, run_by_composite, run_by_vmap]
        shares_statistics = False
        if operations.takes_batch_statistics(func, kwargs):
            # BatchNorm shares them between the images, unless it is an instance norm in disguise.
            shares_statistics = self.batch_axis.shares_statistics(calling_layer(), args[0])
            if kwargs.get("training"):  # F.batch_norm has this keyword, and torch.batch_norm not
                # The rule takes the statistics of all images, and the composite those of each.
                ways = [run_by_rule if shares_statistics else run_by_composite]

        reason = "it has no rule"
        for way in ways:
            try:
                return way(self, call)
            except NotBatched as refusal:
                if refusal.is_harmless:  # the images are stored apart already, so nothing is lost
                    return run_by_image(self, call)
                if refusal.args:
                    reason = refusal.args[0]
        return self._fall_back(call, reason, shares_statistics=shares_statistics)

    def _fall_back(self, call: RaggedCall, reason: str, *, shares_statistics: bool) -> object:
        """Run a call image by image, and record that as a fallback."""
        result = run_by_image(self, call)
        if type(result) is Ragged:
            self.has_empty_selection |= any(piece.numel() == 0 for piece in result.pieces())

        # A call that only reads a number, as `x.item()` does, is not worth reporting.
        if call.written is not None or Ragged in map(type, leaves(result)):
            where = (calling_layer(), operations.name_of(call.func))
            self.fallbacks.setdefault(where, reason)
            self.has_separated_batch_norm |= shares_statistics
            if self._is_strict:
                raise StrictFallback
        return result

    def _run_shared(self, func: Operation, args: Positionals, kwargs: Keywords) -> object:
        """Run a call with no operand once, or for each image if it gives a random batch of one."""
        result = func(*args, **kwargs)
        draws_for_one_image = (
            operations.draws_from_tensor(func, kwargs)
            and result.shape[:1] == (1,)
            and not isinstance(result, nn.Parameter)  # a lazy layer draws its weights
        )
        if not draws_for_one_image:
            return result
        if operations.writes_in_place(func, kwargs):
            raise CannotFollow("it draws random values into a tensor that all images share")
        self._check_repeatable(operands=[])
        return create_per_image(self, func, args, kwargs)

    def _check_readable(self, values: Sequence[object]) -> None:
        """Raise CannotFollow for a Ragged that is from another run, or has missed a write.

        A crop is a view in plain torch and a copy here, so `x` misses `x[..., 1:].mul_(2)`.
        """
        for value in values:
            if type(value) is not Ragged:
                continue
            if value.run is not self:
                raise CannotFollow("it uses a tensor that it kept from an earlier batch")
            if value.view_group.is_stale:
                raise CannotFollow("it writes to a tensor and then reads it under another shape")

    def _check_repeatable(self, operands: Sequence[Operand]) -> None:
        """Raise CannotFollow for a call that a checkpoint could not repeat in the backward pass.

        The mode is off by then, so a call reaches this run only through a Ragged argument.
        """
        if Ragged not in map(type, operands) and self._needs_gradients and is_checkpointed():
            raise CannotFollow("it makes a tensor for each image inside a checkpoint")
