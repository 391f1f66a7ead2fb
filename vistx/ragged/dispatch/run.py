"""One pass of a batch through a model: each operation goes by its rule, or image by image."""

from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from vistx.errors import VistxError
from vistx.ragged.dispatch import operations
from vistx.ragged.dispatch.batch_axis import BatchAxis
from vistx.ragged.dispatch.by_image import run_by_image
from vistx.ragged.dispatch.by_rule import run_by_rule, run_by_vmap, run_composite
from vistx.ragged.dispatch.callers import calling_layer, is_checkpointed
from vistx.ragged.dispatch.class_losses import ClassLosses, share_of_batch
from vistx.ragged.dispatch.creation import create
from vistx.ragged.dispatch.operations import Keywords, Operation
from vistx.ragged.dispatch.tensor import Ragged
from vistx.ragged.interruptions import CannotFollow, note, uncaught
from vistx.ragged.packing.grids import Indices
from vistx.ragged.packing.numbers import BatchOfOne, PerImage
from vistx.ragged.rules import NotBatched
from vistx.ragged.trees import leaves


class Refused(CannotFollow):
    """A strict run has met its first fallback."""


class Run(TorchFunctionMode):
    """A mode, so that it also sees calls with no tensor in them, like `torch.rand(x.shape)`."""

    def __init__(
        self, count: int, is_strict: bool = False, losses: ClassLosses | None = None
    ) -> None:
        super().__init__()
        self.count = count
        self.indices = Indices(count)
        self.fallbacks: dict[tuple[nn.Module | None, str], str] = {}
        """Why each (layer, operation) ran image by image."""
        self.splits_statistics = False
        self.has_selected_nothing = False  # of some image, as `x[labels >= 0]` may
        self.batch_axis = BatchAxis()
        self._is_strict, self._is_active = is_strict, False
        self._losses = losses  # None if each image keeps its own loss
        self._needs_gradients = torch.is_grad_enabled()

    def output(
        self, model: Callable[..., object], args: Sequence[object], kwargs: Keywords
    ) -> object:
        self._is_active = True
        try:
            with uncaught(), self:
                output = model(*args, **kwargs)
        finally:
            self._is_active = False
        for leaf in leaves(output):
            if not isinstance(leaf, torch.Tensor | Number | str | None):
                raise CannotFollow(f"it returns a {type(leaf).__name__}, which cannot be split")
        self._check_readable(leaves(output))
        return output

    def __torch_function__(
        self, func: Operation, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = self._call(func, args, kwargs or {})
        self.batch_axis.see(func, args, result)
        return result

    def call_late(self, func: Operation, args: tuple[object, ...], kwargs: Keywords) -> object:
        """Outside the mode, as when the backward pass runs a checkpointed block again."""
        try:
            if self._is_active or is_checkpointed():
                return self._call(func, args, kwargs)
        except CannotFollow as reason:
            raise VistxError(f"exact cannot follow the model: {reason}") from reason
        raise VistxError(
            "this tensor stands for a whole batch inside vistx.exact, and a hook or the model "
            "has kept it; return it from the model's forward to get one for each image"
        )

    def _call(self, func: Operation, args: tuple[object, ...], kwargs: Keywords) -> object:
        given = leaves(*args, *kwargs.values())
        operands = [leaf for leaf in given if type(leaf) in (Ragged, PerImage)]
        self._check_readable(operands)
        is_own = operands or BatchOfOne in map(type, given) or func in operations.DRAWS
        if func in operations.FACTORIES and is_own and kwargs.get("out") is None:
            return self._create(func, args, kwargs, operands)
        if not operands:
            return self._call_shared(func, args, kwargs)

        operations.check_followable(func, kwargs, needs_gradients=self._needs_gradients)
        target = None
        if operations.writes(func, kwargs):
            target = given[0]
            if type(target) is not Ragged or target.memory.is_shared:
                raise CannotFollow("it writes an image's values into a tensor that all share")
            target.memory.write()
        self._check_not_checkpointed(operands)
        try:
            return self._follow(func, args, kwargs, operands, target)
        except Exception as error:
            note(error)
            raise

    def _follow(
        self, func: Operation, args: Any, kwargs: Keywords, operands: list[Any], target: Any
    ) -> object:
        if self._losses is not None and self._losses.spans_batch(func, args, kwargs):
            return share_of_batch(self, func, args, kwargs)
        is_norm = operations.is_batch_norm(func, kwargs)
        joins_images = is_norm and self.batch_axis.is_shared_by(calling_layer(), args[0])
        ways = [run_by_rule, run_composite, run_by_vmap]
        if is_norm and kwargs.get("training"):
            ways = [run_by_rule if joins_images else run_composite]

        reasons: list[str] = []
        for way in ways:
            try:
                return way(self, func, args, kwargs, operands, target)
            except NotBatched as refusal:
                if refusal.is_harmless:
                    return run_by_image(self, func, args, kwargs, target)
                reasons += refusal.args
        result = run_by_image(self, func, args, kwargs, target)
        if type(result) is Ragged:
            self.has_selected_nothing |= any(not piece.numel() for piece in result.pieces())
        if target is not None or Ragged in map(type, leaves(result)):
            where = calling_layer(), operations.name_of(func)
            self.fallbacks.setdefault(where, reasons[-1] if reasons else "it has no rule")
            self.splits_statistics |= joins_images
            if self._is_strict:
                raise Refused
        return result

    def _call_shared(self, func: Operation, args: tuple[object, ...], kwargs: Keywords) -> object:
        """A call that no image enters into. It runs once, unless it draws for a batch of one."""
        result = func(*args, **kwargs)
        is_own = operations.draws_into(func, kwargs) and result.shape[:1] == (1,)
        if not is_own or isinstance(result, nn.Parameter):  # a lazy layer draws its weights
            return result
        if operations.writes(func, kwargs):
            raise CannotFollow("it draws random values into a tensor that all images share")
        return self._create(func, args, kwargs, [])

    def _create(self, func: Operation, args: Any, kwargs: Keywords, operands: list[Any]) -> Ragged:
        self._check_not_checkpointed(operands)
        return create(self, func, args, kwargs)

    def _check_readable(self, values: Sequence[object]) -> None:
        for leaf in values:
            if type(leaf) is not Ragged:
                continue
            if leaf.run is not self:
                raise CannotFollow("it uses a tensor that it kept from an earlier batch")
            if leaf.memory.is_stale:
                raise CannotFollow("it writes to a tensor and then reads it under another shape")

    def _check_not_checkpointed(self, operands: Sequence[object]) -> None:
        """Only the mode sees a call with no ragged tensor, and a block reruns without it."""
        if Ragged not in map(type, operands) and self._needs_gradients and is_checkpointed():
            raise CannotFollow("it makes a tensor for each image inside a checkpoint")
