"""Give each image its own part of the further arguments, which follow the images in a call.

Take a call on three images, where `wrapper = vistx.exact(model)`:

    wrapper(images, steps=torch.tensor([4, 0, 7]), scale=2)

`steps` is as long as the batch, so it is marked as a `SplitArgument`, with one **entry** for each
image. An entry is a batch of one, so the last image's is `tensor([7])`. `scale` is **shared**:
every image gets it whole.

Marking goes by length alone, so a mean for each of three channels would be marked too.
`vistx.ragged.probing.sharing` detects such arguments by running the model on noise, and they are
then shared.

The arguments are rebuilt for each of the three ways in which the model may run:

    for_image(2)              one image alone                   tensor([7])
    for_stack()               an ordinary (N, C, H, W) batch    tensor([4, 0, 7])
    for_group(run, [0, 2])    a batched run on two images       a Ragged of [4] and [7]

A *batched run* calls the model once for a group of images of different sizes. A `Ragged` is a
tensor that represents one tensor for each of them, and a `PerImage` does so for numbers.
"""

import copy
import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from vistx.batching.padded import PaddedBatch
from vistx.errors import VistxError
from vistx.ragged.dispatch.operations import Keywords
from vistx.ragged.dispatch.run import BatchRun
from vistx.ragged.dispatch.tensor import Ragged, ViewGroup
from vistx.ragged.inputs import Workload
from vistx.ragged.interruptions import CannotFollow
from vistx.ragged.packing.numbers import merge_values
from vistx.ragged.packing.packed import Packed
from vistx.ragged.trees import form_of, leaves, map_leaves, with_leaves

ArgsAndKwargs = tuple[list[object], Keywords]
"""The positional arguments that follow the images, and the keyword arguments."""


@dataclass(frozen=True)
class ExactOptions:
    """The keyword arguments of `exact`, which documents them."""

    strict: bool = False
    shared: frozenset[str] = frozenset()
    split: frozenset[str] = frozenset()
    alone: bool = False


class SplitArgument:
    """An argument, or a part of one, that is as long as the batch.

    Attributes:
        name: The name of the model's parameter.
        whole: The value that the caller gave.
        entries: Each image's part as a batch of one: an array's row, or a sequence of one item.
        is_certain: Whether it surely has an entry for each image, as one listed in `split=` has.
            Trials decide whether the others are shared.
    """

    # This is not a dataclass, because `leaves` and `map_leaves` would look inside one.
    def __init__(self, name: str, whole: object, entries: list[Any], is_certain: bool) -> None:
        self.name = name
        self.whole = whole
        self.entries = entries
        self.is_certain = is_certain

    def has_equal_entries(self) -> bool:
        """Return whether all images have the same entry, as with labels of one class."""
        if all(isinstance(entry, Tensor) for entry in self.entries):
            first = self.entries[0]
            return all(torch.equal(entry, first) for entry in self.entries)
        return len(set(map(repr, self.entries))) == 1


class FurtherArguments:
    """One call's further arguments, which can be rebuilt for one image, a stack or a batched run.

    Attributes:
        splits: The arguments, or parts of them, of which each image gets its own entry.
    """

    def __init__(
        self, work: Workload, args: Sequence[object], kwargs: Keywords, options: ExactOptions
    ) -> None:
        self._work = work
        self._options = options
        names = _positional_names(work.model, len(args))
        self._args = [self._mark(name, value) for name, value in zip(names, args, strict=True)]
        self._kwargs = {name: self._mark(name, value) for name, value in kwargs.items()}
        self.splits = _splits_in([self._args, self._kwargs])

    def with_shared(self, shared: Collection[SplitArgument]) -> Self:
        """Return a copy in which some of the splits go whole to every image."""
        arguments = copy.copy(self)
        arguments.splits = [split for split in self.splits if split not in shared]
        return arguments

    def for_image(self, index: int) -> ArgsAndKwargs:
        """Return the arguments for running the model on one image alone."""
        return self.with_values(lambda split: split.entries[index])

    def for_stack(self) -> ArgsAndKwargs:
        """Return the arguments for running the plain model on all the images, stacked."""
        return self._fill_in(self._value_for_stack)

    def for_group(self, run: BatchRun, group: Sequence[int]) -> ArgsAndKwargs:
        """Return the arguments for a batched run, with a Ragged or PerImage for what differs."""

        def merge(split: SplitArgument) -> object:
            entries = [split.entries[index] for index in group]
            return self._merge_entries(run, entries)

        return self._fill_in(merge)

    def with_values(self, value_of: Callable[[SplitArgument], object]) -> ArgsAndKwargs:
        """Return the arguments with `value_of(split)` for each split.

        These values are copied to the model's device, since the model may write to them.
        """
        return self._fill_in(lambda split: map_leaves(self._copy_leaf, value_of(split)))

    def _fill_in(self, value_of: Callable[[SplitArgument], object]) -> ArgsAndKwargs:
        def fill_leaf(leaf: object) -> object:
            if not isinstance(leaf, SplitArgument):
                return leaf
            if leaf in self.splits:
                return value_of(leaf)
            return leaf.whole  # it has turned out to be shared

        def fill_argument(argument: object) -> object:
            if not _splits_in(argument):
                return argument  # the caller's own object, which the model may want to change
            return map_leaves(fill_leaf, argument)

        args = [fill_argument(argument) for argument in self._args]
        kwargs = {name: fill_argument(argument) for name, argument in self._kwargs.items()}
        return args, kwargs

    def _mark(self, name: str, value: object) -> object:
        """Return an argument with a SplitArgument in place of whatever is as long as the batch."""
        if name in self._options.shared or isinstance(value, nn.Parameter):
            return value
        image_count = len(self._work.images)
        is_listed_as_split = name in self._options.split

        if isinstance(value, PaddedBatch):
            if len(value) != image_count:
                raise VistxError(
                    f"a further PaddedBatch must hold {image_count} images, got {len(value)}"
                )
            entries = [image[None] for image in value.unpad()]
            return SplitArgument(name, value, entries, is_certain=True)

        if isinstance(value, list) and len(value) == image_count:
            return _split_items(name, value, is_listed_as_split=is_listed_as_split)

        if isinstance(value, Tensor | np.ndarray) and value.shape[:1] == (image_count,):
            # With one image, an array's only entry equals the whole, so there is nothing to decide.
            # A list's entry does not: `[tensor]` becomes `tensor[None]`.
            is_certain = is_listed_as_split or image_count == 1
            if isinstance(value, Tensor):
                return SplitArgument(name, value, self._split_tensor(value), is_certain)
            return SplitArgument(name, value, np.split(value, image_count), is_certain)

        marked: object
        if isinstance(value, dict):
            marked = {key: self._mark(name, item) for key, item in value.items()}
        elif isinstance(value, tuple):
            items = [self._mark(name, item) for item in value]
            is_as_long = type(value) is tuple and len(value) == image_count
            if is_as_long and not _holds_batches(items):
                return _split_items(name, value, is_listed_as_split=is_listed_as_split)
            build = getattr(value, "_make", tuple)  # a named tuple keeps its class
            marked = build(items)
        else:
            return value
        return marked if _splits_in(marked) else value

    def _split_tensor(self, tensor: Tensor) -> list[Tensor]:
        """Return a tensor's rows, cropped if it was padded with the images, as label masks are."""
        rows = list(tensor.as_subclass(Tensor).split(1))
        batch = self._work.padded_batch
        size = tensor.shape[1:][-2:]
        if batch is None or size != batch.data.shape[-2:]:
            return rows

        cropped = []
        for row, (height, width) in zip(rows, batch.sizes, strict=True):
            cropped.append(row[..., :height, :width])
        return cropped

    def _copy_leaf(self, leaf: object) -> object:
        if isinstance(leaf, np.ndarray):
            return leaf.copy()
        if isinstance(leaf, Tensor):
            return leaf.to(self._work.device, copy=True, memory_format=torch.contiguous_format)
        return leaf

    def _value_for_stack(self, split: SplitArgument) -> object:
        """Return the caller's own array if it fits, and else a stacked copy of the entries.

        The entries are views of the caller's array, to which the model may write. They may be
        needed again, so if that array is returned, `split.entries` become views of the copy.
        """
        stacked = map_leaves(self._copy_leaf, concatenate_entries(split.entries))
        whole = split.whole
        if not isinstance(whole, Tensor | np.ndarray) or whole.shape != stacked.shape:
            return stacked
        if isinstance(whole, Tensor) and whole.device != stacked.device:
            return stacked
        split.entries = [stacked[row : row + 1] for row in range(len(stacked))]
        return whole

    def _merge_entries(self, run: BatchRun, entries: Sequence[object]) -> object:
        """Return one nested value that represents the entries of all images of a batched run."""
        if len(set(map(form_of, entries))) > 1:
            raise CannotFollow("its arguments have another form for each image")
        values_by_leaf = zip(*map(leaves, entries), strict=True)
        merged = [self._merge_leaf(run, values) for values in values_by_leaf]
        return with_leaves(entries[0], merged)

    def _merge_leaf(self, run: BatchRun, values: Sequence[Any]) -> object:
        """Return one object that represents each image's value of a leaf."""
        if all(isinstance(value, int | float) for value in values):
            return merge_values(values)

        first = values[0]
        if all(isinstance(value, Tensor) and value.ndim == first.ndim for value in values):
            pieces = [value.as_subclass(Tensor) for value in values]
            if not Packed.can_pack(pieces):  # such as empty ones, which stay separate tensors
                return Ragged(map_leaves(self._copy_leaf, pieces), ViewGroup(), run)
            packed = Packed.pack(pieces, run.indices)
            on_device = packed.with_data(packed.data.to(self._work.device))
            return Ragged(on_device, ViewGroup(), run)

        # `is True`, because comparing arrays gives an array.
        if all((value == first) is True for value in values):
            return first
        raise CannotFollow(f"each image is given a {type(first).__name__} of its own")


def concatenate_entries(entries: Sequence[Any]) -> object:
    """Make one batch of entries: an array if they have one shape, or else a list or tuple."""
    first = entries[0]
    if all(isinstance(entry, Tensor) and entry.shape == first.shape for entry in entries):
        return torch.cat(list(entries))
    if isinstance(first, np.ndarray):
        return np.concatenate(entries)
    items = [entry[0] for entry in entries]
    if isinstance(first, tuple):
        return tuple(items)
    return items


def _split_items(name: str, items: Sequence[object], *, is_listed_as_split: bool) -> SplitArgument:
    """Split a list or tuple that has one item for each image."""
    entries: list[object] = []
    for item in items:
        if isinstance(item, Tensor):
            entries.append(item[None])
        elif isinstance(items, tuple):
            entries.append((item,))
        else:
            entries.append([item])
    are_targets = all(isinstance(item, dict) for item in items)  # as a detector takes them
    return SplitArgument(name, items, entries, is_certain=is_listed_as_split or are_targets)


def _holds_batches(marked_items: Sequence[object]) -> bool:
    """Return whether a tuple as long as the batch holds batches, and not an item for each image.

    With two images:

        (labels, masks)         batches, since the items differ in type, dtype or ndim
        (heights, widths)       batches, since each item is itself as long as the batch
        (boxes_0, boxes_1)      an item for each image, unless both have two boxes
        (target_0, target_1)    an item for each image, if they are dicts as a detector takes them
    """
    if all(isinstance(item, dict) for item in marked_items):
        return False
    if not _splits_in(marked_items):
        return False

    kinds = set()
    for item in marked_items:
        value = item.whole if isinstance(item, SplitArgument) else item
        kinds.add((type(value), getattr(value, "dtype", None), getattr(value, "ndim", None)))
    return len(kinds) > 1 or all(map(_splits_in, marked_items))


def _splits_in(tree: object) -> list[SplitArgument]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, SplitArgument)]


def check_argument_names(model: nn.Module, option: str, given: Collection[str]) -> frozenset[str]:
    """Return the names that an option of `exact` was given. Raise if `forward` lacks one."""
    if isinstance(given, str):
        given = [given]
    names = frozenset(given)
    parameters = _further_parameters(model)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return names

    known = [parameter.name for parameter in parameters]
    unknown = list(names.difference(known))
    if unknown:
        raise VistxError(
            f"{option} must name further arguments of the model's forward, which has "
            f"{', '.join(known) or 'none'}, got {unknown[0]!r}"
        )
    return names


def _positional_names(model: nn.Module, count: int) -> list[str]:
    """Return the name of the parameter that takes each of `count` further positional arguments."""
    if count == 0:
        return []
    names = []
    for parameter in _further_parameters(model):
        if parameter.kind is parameter.VAR_POSITIONAL:
            names += [parameter.name] * count
        else:
            names.append(parameter.name)
    names += ["args"] * count  # for those that the signature does not show
    return names[:count]


def _further_parameters(model: nn.Module) -> list[inspect.Parameter]:
    """Return the parameters of the model's forward that follow the images."""
    try:
        signature = inspect.signature(model.forward)
    except ValueError:  # TorchScript has no signature
        return []
    return list(signature.parameters.values())[1:]
