"""A model's further arguments: those that belong to each image, and those that all share."""

import inspect
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from vistx.batching.padded import PaddedBatch
from vistx.errors import VistxError
from vistx.ragged.inputs import Images
from vistx.ragged.interruptions import CannotFollow
from vistx.ragged.numbers import gather
from vistx.ragged.operations import Keywords
from vistx.ragged.packed import Packed
from vistx.ragged.tensor import Memory, Ragged
from vistx.ragged.trees import leaves, map_leaves

if TYPE_CHECKING:
    from vistx.ragged.run import Run

Call = tuple[list[Any], Keywords]


class Own:
    """An argument as each image would be given it alone."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values


class Arguments:
    def __init__(
        self, model: nn.Module, images: Images, call: Call, shared: Collection[str], device: Any
    ) -> None:
        self._images, self._device = images, device
        args, kwargs = call
        names = [each.name for each in _further_parameters(model)] if shared else []
        named = zip([*names, *[""] * len(args)], args, strict=False)
        self._args = [x if name in shared else self._mark_own(x) for name, x in named]
        self._kwargs = {
            name: x if name in shared else self._mark_own(x) for name, x in kwargs.items()
        }

    def of_image(self, index: int) -> Call:
        # Copies, since a model may write to them.
        return self._call(lambda own: map_leaves(self._copy, own.values[index]))

    def of_run(self, run: "Run", group: Sequence[int]) -> Call:
        return self._call(lambda own: self._join(run, [own.values[index] for index in group]))

    def _call(self, resolve: Any) -> Call:
        def resolved(value: object) -> object:
            if not _holds_own(value):
                return value  # the very object, which the model may change
            return map_leaves(lambda x: resolve(x) if isinstance(x, Own) else x, value)

        return list(map(resolved, self._args)), {k: resolved(x) for k, x in self._kwargs.items()}

    def _mark_own(self, value: Any) -> Any:
        """With Own for whatever has one entry for each image."""
        count = len(self._images)
        if isinstance(value, PaddedBatch):
            if len(value) != count:
                raise VistxError(
                    f"a further PaddedBatch must hold {count} images, got {len(value)}"
                )
            value = value.unpad()
        if isinstance(value, list) and len(value) == count:
            return Own([x[None] if isinstance(x, Tensor) else [x] for x in value])
        if isinstance(value, Tensor):
            is_own = value.shape[:1] == (count,) and not isinstance(value, nn.Parameter)
            return Own(self._rows(value)) if is_own else value
        if isinstance(value, dict):
            inner: Any = {key: self._mark_own(item) for key, item in value.items()}
        elif isinstance(value, tuple):
            inner = getattr(value, "_make", tuple)(map(self._mark_own, value))
        else:
            return value
        return inner if _holds_own(inner) else value

    def _rows(self, tensor: Tensor) -> list[Tensor]:
        """One that was padded with the images, such as their label masks, is cropped with them."""
        rows, batch = list(tensor.as_subclass(Tensor).split(1)), self._images
        if not isinstance(batch, PaddedBatch) or tensor.shape[1:][-2:] != batch.data.shape[-2:]:
            return rows
        return [row[..., :h, :w] for row, (h, w) in zip(rows, batch.sizes, strict=True)]

    def _copy(self, leaf: object) -> object:
        if not isinstance(leaf, Tensor):
            return leaf
        return leaf.to(self._device, copy=True, memory_format=torch.contiguous_format)

    def _join(self, run: "Run", values: list[Any]) -> object:
        def join(column: Sequence[Any]) -> object:
            if all(isinstance(x, int | float) for x in column):
                return gather(column)
            if not all(isinstance(x, Tensor) and x.ndim == column[0].ndim for x in column):
                if all((x == column[0]) is True for x in column):
                    return column[0]
                raise CannotFollow(f"each image is given a {type(column[0]).__name__} of its own")
            pieces = [x.as_subclass(Tensor) for x in column]
            if not Packed.can_pack(pieces):
                return Ragged(map_leaves(self._copy, pieces), Memory(), run)
            packed = Packed.pack(pieces, run.indices)
            return Ragged(packed.like(packed.data.to(self._device)), Memory(), run)

        if len({repr(map_leaves(lambda _: None, value)) for value in values}) > 1:
            raise CannotFollow("its arguments have another form for each image")
        joined = map(join, zip(*map(leaves, values), strict=True))
        return map_leaves(lambda _: next(joined), values[0])


def check_shared(model: nn.Module, shared: Collection[str]) -> frozenset[str]:
    for name in (names := frozenset([shared] if isinstance(shared, str) else shared)):
        further = _further_parameters(model)
        takes_any = any(each.kind is each.VAR_KEYWORD for each in further)
        if name not in (known := [each.name for each in further]) and not takes_any:
            raise VistxError(
                f"shared must name further arguments of the model's forward, which has "
                f"{', '.join(known) or 'none'}, got {name!r}"
            )
    return names


def _further_parameters(model: nn.Module) -> list[inspect.Parameter]:
    return list(inspect.signature(model.forward).parameters.values())[1:]


def _holds_own(tree: object) -> bool:
    return any(isinstance(leaf, Own) for leaf in leaves(tree))
