"""A model's further arguments: those that belong to each image, and those that all share."""

import copy
import inspect
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from vistx.batching.padded import PaddedBatch
from vistx.errors import VistxError
from vistx.ragged.dispatch.operations import Keywords
from vistx.ragged.dispatch.tensor import Ragged, ViewGroup
from vistx.ragged.inputs import Images
from vistx.ragged.interruptions import CannotFollow
from vistx.ragged.packing.numbers import merge_values
from vistx.ragged.packing.packed import Packed
from vistx.ragged.trees import form_of, leaves, map_leaves

if TYPE_CHECKING:
    from vistx.ragged.dispatch.run import BatchRun

Call = tuple[list[Any], Keywords]


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `exact`."""

    strict: bool = False
    shared: frozenset[str] = frozenset()
    split: frozenset[str] = frozenset()
    alone: bool = False


class Split:
    """An argument, or a part of one, that has as many entries as there are images."""

    def __init__(self, name: str, whole: Any, entries: list[Any], is_certain: bool) -> None:
        self.name = name  # of the model's parameter
        self.whole = whole
        self.entries = entries  # each as a batch of one: a tensor's row, or a list of one item
        self.is_certain = is_certain  # or else its length may be that of the batch by chance

    def is_uniform(self) -> bool:
        """Return whether all its entries are equal."""
        first = self.entries[0]
        if all(isinstance(entry, Tensor) for entry in self.entries):
            return all(torch.equal(entry, first) for entry in self.entries)
        return len(set(map(repr, self.entries))) == 1


class Arguments:
    """The further arguments of one call, in the form that each way of running the model needs."""

    def __init__(
        self, model: nn.Module, images: Images, call: Call, options: Options, device: torch.device
    ) -> None:
        self._images = images
        self._options = options
        self._device = device
        args, kwargs = call
        names = _positional_names(model, len(args))
        self._args = [self._marked(name, value) for name, value in zip(names, args, strict=True)]
        self._kwargs = {name: self._marked(name, value) for name, value in kwargs.items()}
        self.splits = _splits_in([self._args, self._kwargs])

    def sharing(self, shared: Collection[Split]) -> Self:
        """Return these arguments, with some of their splits given whole to every image."""
        arguments = copy.copy(self)
        arguments.splits = [split for split in self.splits if split not in shared]
        return arguments

    def of_image(self, index: int) -> Call:
        return self.resolved(lambda split: split.entries[index])

    def of_stack(self) -> Call:
        return self._call(self._stacked)

    def _stacked(self, split: Split) -> object:
        """Return the caller's own array if it fits, as the plain model would get it."""
        stacked: Any = map_leaves(self._copy, joined(split.entries))
        whole = split.whole
        if not isinstance(whole, Tensor | np.ndarray) or whole.shape != stacked.shape:
            return stacked
        if isinstance(whole, Tensor) and whole.device != stacked.device:
            return stacked
        # The model may write to it, and the entries may be needed again.
        split.entries = [stacked[row : row + 1] for row in range(len(stacked))]
        return whole

    def of_run(self, run: "BatchRun", group: Sequence[int]) -> Call:
        return self._call(lambda split: self._ragged(run, [split.entries[i] for i in group]))

    def resolved(self, choose: Callable[[Split], object]) -> Call:
        """Return the call with `choose(split)` for each split, copied in case the model writes."""
        return self._call(lambda split: map_leaves(self._copy, choose(split)))

    def _call(self, choose: Callable[[Split], object]) -> Call:
        def resolve_leaf(leaf: object) -> object:
            if not isinstance(leaf, Split):
                return leaf
            return choose(leaf) if leaf in self.splits else leaf.whole

        def resolve(value: object) -> object:
            if not _splits_in(value):
                return value  # the very object, which the model may change
            return map_leaves(resolve_leaf, value)

        args = [resolve(value) for value in self._args]
        kwargs = {name: resolve(value) for name, value in self._kwargs.items()}
        return args, kwargs

    def _marked(self, name: str, value: Any) -> Any:
        """Return the argument, with a Split for whatever has one entry for each image."""
        if name in self._options.shared or isinstance(value, nn.Parameter):
            return value
        count = len(self._images)
        is_named = name in self._options.split
        if isinstance(value, PaddedBatch):
            if len(value) != count:
                raise VistxError(
                    f"a further PaddedBatch must hold {count} images, got {len(value)}"
                )
            return Split(name, value, [image[None] for image in value.unpad()], is_certain=True)
        if isinstance(value, list) and len(value) == count:
            return _split_items(name, value, is_named)
        if isinstance(value, np.ndarray) and value.shape[:1] == (count,):
            return Split(name, value, np.split(value, count), is_named or count == 1)
        if isinstance(value, Tensor) and value.shape[:1] == (count,):
            return Split(name, value, self._rows(value), is_named or count == 1)

        if isinstance(value, dict):
            inner: Any = {key: self._marked(name, item) for key, item in value.items()}
        elif isinstance(value, tuple):
            inner = getattr(value, "_make", tuple)(self._marked(name, item) for item in value)
        else:
            return value
        if type(value) is tuple and len(value) == count and not _holds_batches(inner):
            return _split_items(name, value, is_named)
        return inner if _splits_in(inner) else value

    def _rows(self, tensor: Tensor) -> list[Tensor]:
        """Split a tensor, and crop one that was padded with the images, such as label masks."""
        rows = list(tensor.as_subclass(Tensor).split(1))
        batch = self._images
        if not isinstance(batch, PaddedBatch) or tensor.shape[1:][-2:] != batch.data.shape[-2:]:
            return rows
        return [row[..., :h, :w] for row, (h, w) in zip(rows, batch.sizes, strict=True)]

    def _copy(self, leaf: object) -> object:
        if isinstance(leaf, np.ndarray):
            return leaf.copy()
        if not isinstance(leaf, Tensor):
            return leaf
        return leaf.to(self._device, copy=True, memory_format=torch.contiguous_format)

    def _ragged(self, run: "BatchRun", entries: list[Any]) -> object:
        def join(column: Sequence[Any]) -> object:
            if all(isinstance(x, int | float) for x in column):
                return merge_values(column)
            if not all(isinstance(x, Tensor) and x.ndim == column[0].ndim for x in column):
                if all((x == column[0]) is True for x in column):
                    return column[0]
                raise CannotFollow(f"each image is given a {type(column[0]).__name__} of its own")
            pieces = [x.as_subclass(Tensor) for x in column]
            if not Packed.can_pack(pieces):
                return Ragged(map_leaves(self._copy, pieces), ViewGroup(), run)
            packed = Packed.pack(pieces, run.indices)
            return Ragged(packed.with_data(packed.data.to(self._device)), ViewGroup(), run)

        if len(set(map(form_of, entries))) > 1:
            raise CannotFollow("its arguments have another form for each image")
        columns = map(join, zip(*map(leaves, entries), strict=True))
        return map_leaves(lambda _: next(columns), entries[0])


def joined(entries: Sequence[Any]) -> object:
    """Join batches of one into an array if they have one shape, or else into a list or tuple."""
    if all(isinstance(entry, Tensor) and entry.shape == entries[0].shape for entry in entries):
        return torch.cat(list(entries))
    if isinstance(entries[0], np.ndarray):
        return np.concatenate(entries)
    items = [entry[0] for entry in entries]
    return tuple(items) if isinstance(entries[0], tuple) else items


def _split_items(name: str, items: Sequence[Any], is_named: bool) -> Split:
    kind = tuple if isinstance(items, tuple) else list
    entries = [item[None] if isinstance(item, Tensor) else kind([item]) for item in items]
    is_targets = all(isinstance(item, dict) for item in items)  # as a detector takes them
    return Split(name, items, entries, is_named or is_targets)


def _holds_batches(marked: tuple[Any, ...]) -> bool:
    """Return whether a tuple as long as the batch holds batches, and not an item for each image.

    The images' own items are alike, and only by chance is one of them as long as the batch.
    """
    if all(isinstance(item, dict) for item in marked):
        return False
    if not _splits_in(marked):
        return False
    items = [item.whole if isinstance(item, Split) else item for item in marked]
    kinds = {(type(x), getattr(x, "dtype", None), getattr(x, "ndim", None)) for x in items}
    return len(kinds) > 1 or all(map(_splits_in, marked))


def check_names(model: nn.Module, option: str, given: Collection[str]) -> frozenset[str]:
    """Return the names that an option of `exact` was given, if the model has such arguments."""
    names = frozenset([given] if isinstance(given, str) else given)
    further = _further_parameters(model)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in further):
        return names
    known = [parameter.name for parameter in further]
    for name in names.difference(known):
        raise VistxError(
            f"{option} must name further arguments of the model's forward, which has "
            f"{', '.join(known) or 'none'}, got {name!r}"
        )
    return names


def _positional_names(model: nn.Module, count: int) -> list[str]:
    if not count:
        return []
    names = []
    for parameter in _further_parameters(model):
        repeats = count if parameter.kind is parameter.VAR_POSITIONAL else 1
        names += [parameter.name] * repeats
    return (names + ["args"] * count)[:count]


def _further_parameters(model: nn.Module) -> list[inspect.Parameter]:
    with suppress(ValueError):  # TorchScript has no signature
        return list(inspect.signature(model.forward).parameters.values())[1:]
    return []


def _splits_in(tree: object) -> list[Split]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Split)]
