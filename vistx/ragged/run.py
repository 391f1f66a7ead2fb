"""One pass of a batch through a model: each operation goes by its rule, or image by image."""

from collections.abc import Hashable, Sequence
from numbers import Number
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from vistx.errors import VistxError
from vistx.ragged import operations
from vistx.ragged.by_image import run_by_image, split
from vistx.ragged.callers import calling_layer, is_checkpointed
from vistx.ragged.numbers import BatchOfOne, CannotFollow, PerImage
from vistx.ragged.operations import Keywords, Operation
from vistx.ragged.padded import Padded, Places
from vistx.ragged.rules import RULES, NotBatched
from vistx.ragged.tensor import Memory, Ragged, shares_storage
from vistx.ragged.trees import leaves, map_leaves


class Run(TorchFunctionMode):
    """A mode, so that it also sees calls with no tensor in them, like `torch.rand(x.shape)`."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count
        self.places: dict[Hashable, Places] = {}
        self.fallbacks: dict[tuple[nn.Module | None, str], str] = {}
        """Why each (layer, operation) ran image by image."""
        self.splits_statistics = False
        self._is_active = False
        self._needs_gradients = torch.is_grad_enabled()

    def outputs(self, model: nn.Module, images: Sequence[torch.Tensor]) -> list[Any]:
        """What `model(image[None])` gives, for each image."""
        batch = Ragged(Padded.pack([image[None] for image in images], self.places), Memory(), self)
        self._is_active = True
        try:
            with self:
                output = model(batch)
        finally:
            self._is_active = False
        for leaf in leaves(output):
            if not isinstance(leaf, torch.Tensor | Number | str | None):
                raise CannotFollow(f"it returns a {type(leaf).__name__}, which cannot be split")
        self._check_readable(leaves(output))
        return split(output, self.count)

    def __torch_function__(
        self, func: Operation, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        return self._call(func, args, kwargs or {})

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
        if func in operations.FACTORIES and (operands or BatchOfOne in map(type, given)):
            self._check_readable(operands)
            return self._create(func, args, kwargs)
        if not operands:
            return self._call_shared(func, args, kwargs)

        operations.check_followable(func, kwargs, needs_gradients=self._needs_gradients)
        self._check_readable(operands)
        target = None
        if operations.writes(func, kwargs):
            target = given[0]
            if type(target) is not Ragged or target.memory.is_shared:
                raise CannotFollow("it writes an image's values into a tensor that all share")
            target.memory.write()
        try:
            return self._by_rule(func, args, kwargs, operands, target)
        except NotBatched as refusal:
            reason = str(refusal)
        if Ragged not in map(type, operands):
            self._check_not_checkpointed()
        result = run_by_image(self, func, args, kwargs, target)
        if reason and (target is not None or Ragged in map(type, leaves(result))):
            self._note(func, kwargs, reason)
        return result

    def _by_rule(
        self,
        func: Operation,
        args: Any,
        kwargs: Keywords,
        operands: list[object],
        target: Ragged | None,
    ) -> Any:
        if (rule := RULES.get(func)) is None:
            raise NotBatched("it has no rule")
        source = next((operand for operand in operands if type(operand) is Ragged), None)
        is_alone = len(operands) == 1 and len(args) and source is args[0]
        if source is None or not (is_alone or rule.is_variadic):
            raise NotBatched("its arguments differ between the images")
        is_packed = isinstance(source.content, Padded)
        if not is_packed and (rule.is_view or target is not None):
            raise NotBatched  # these work on the pieces as they lie, which is no loss

        packed = {id(x): self._pack(x) for x in operands if type(x) is Ragged}
        if rule.is_variadic:
            args, kwargs = map_leaves(lambda leaf: packed.get(id(leaf), leaf), (args, kwargs))
        else:
            args = packed[id(source)], *args[1:]
        try:
            result = rule.function(func, *args, **kwargs)
        except TypeError as error:
            raise NotBatched("its rule does not take these arguments") from error
        if target is not None:
            return target

        def wrap(leaf: object) -> object:
            if not isinstance(leaf, Padded):
                return leaf
            is_view = shares_storage(leaf.data, packed[id(source)].data)
            if operations.may_copy(func, kwargs) or (is_view and not is_packed):
                return Ragged(leaf, source.memory.alias(), self)
            return Ragged(leaf, source.memory if is_view else Memory(), self)

        return map_leaves(wrap, result)

    def _pack(self, ragged: Ragged) -> Padded:
        if isinstance(ragged.content, Padded):
            return ragged.content
        if not Padded.can_pack(ragged.content):
            raise NotBatched("its input is empty or has lost the batch dimension")
        # Not kept: the pieces may be views, which a later write would change.
        return Padded.pack(ragged.content, self.places)

    def _call_shared(self, func: Operation, args: tuple[object, ...], kwargs: Keywords) -> object:
        """A call that no image enters into. It runs once, unless it draws for a batch of one."""
        result = func(*args, **kwargs)
        if not (operations.draws(func, kwargs) and result.ndim > 1 and len(result) == 1):
            return result
        if operations.writes(func, kwargs):
            raise CannotFollow("it draws random values into a tensor that all images share")
        return self._create(func, args, kwargs)

    def _create(self, func: Operation, args: tuple[object, ...], kwargs: Keywords) -> Ragged:
        """A new tensor for each image, so that each has its own random draw."""
        self._check_not_checkpointed()
        pieces = [func(*args, **kwargs) for args, kwargs in split((args, kwargs), self.count)]
        content = Padded.pack(pieces, self.places) if Padded.can_pack(pieces) else pieces
        return Ragged(content, Memory(), self)

    def _note(self, func: Operation, kwargs: Keywords, reason: str) -> None:
        layer = calling_layer()
        self.fallbacks.setdefault((layer, operations.name_of(func)), reason)
        if layer is not None and layer.training and operations.is_batch_norm(func, kwargs):
            self.splits_statistics = True

    def _check_readable(self, values: Sequence[object]) -> None:
        for leaf in values:
            if type(leaf) is not Ragged:
                continue
            if leaf.run is not self:
                raise CannotFollow("it uses a tensor that it kept from an earlier batch")
            if leaf.memory.is_stale:
                raise CannotFollow("it writes to a tensor and then reads it under another shape")

    def _check_not_checkpointed(self) -> None:
        """For calls that only the mode sees, which is gone when the block is run again."""
        if self._needs_gradients and is_checkpointed():
            raise CannotFollow("it makes a tensor for each image inside a checkpoint")
