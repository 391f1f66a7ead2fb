"""Find the callables that a dataset holds in its attributes, and swap them in a copy of it.

Unlike `vistx.data.reachable`, this keeps the name of each attribute on the way, and follows only
those that a copy can replace.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeGuard

from torch import nn

from vistx.steps.adapters import flatten
from vistx.steps.effects import Transform

TRANSFORM_NAMES = ("transform", "transforms")
"""The attributes in which datasets usually hold their pipelines."""

# The search goes through this many nested objects, such as a Subset of a ConcatDataset of datasets.
# It also ends a cycle of references.
_MAX_DEPTH = 6
# A larger dict holds data, and not a transform for each split.
_MAX_DICT_ENTRIES = 16


class HeldCallable(NamedTuple):
    """A callable in an attribute of a dataset, or of an object that the dataset holds.

    Attributes:
        name: The attribute's name, with the key if it is a dict, as in `transforms['train']`.
        value: The callable itself.
        is_in_concat: Whether it belongs to one of the parts of a ConcatDataset.
    """

    name: str
    value: Transform
    is_in_concat: bool

    @property
    def is_sequence(self) -> bool:
        """Return whether the callable is a Compose or the like."""
        return _is_sequence(self.value)

    @property
    def is_pipeline(self) -> bool:
        """Return whether the callable is a Compose, or is in an attribute named for a transform."""
        return self.is_sequence or self.name in TRANSFORM_NAMES


def find_callables(
    holder: object, *, is_in_concat: bool = False, depth: int = _MAX_DEPTH
) -> Iterator[HeldCallable]:
    """Yield the callables that a dataset holds at any depth, but not the steps inside a Compose."""
    if depth == 0:
        return
    for name, value in _attributes_of(holder).items():
        if callable(value):
            yield HeldCallable(name, value, is_in_concat)
        if _is_sequence(value):
            continue
        if _is_concat_list(value, name):
            for part in value:
                yield from find_callables(part, is_in_concat=True, depth=depth - 1)
            continue
        for held in find_callables(value, is_in_concat=is_in_concat, depth=depth - 1):
            if type(value) is dict:
                yield held._replace(name=f"{name}[{held.name!r}]")
            else:
                yield held


def swap_transforms(
    holder: object, old_transforms: Sequence[Transform], new: Transform, depth: int = _MAX_DEPTH
) -> object:
    """Return a copy of `holder` that has `new` in the place of each of `old_transforms`.

    Each object on the way to an old transform is copied shallowly, and all else is shared. If `new`
    is None, the same copies are made, but the old transforms stay.
    """
    if _is_among(holder, old_transforms):
        return holder if new is None else new
    if depth == 0:
        return holder

    changes: dict[str, object] = {}
    for name, value in _attributes_of(holder).items():
        if _is_concat_list(value, name):
            parts = [swap_transforms(part, old_transforms, new, depth - 1) for part in value]
            for old_part, part in zip(value, parts, strict=True):
                if part is not old_part or _is_among(old_part, old_transforms):
                    changes[name] = parts
        else:
            new_value = swap_transforms(value, old_transforms, new, depth - 1)
            if new_value is not value or _is_among(value, old_transforms):
                changes[name] = new_value

    if not changes:
        return holder
    if type(holder) is dict:
        return holder | changes
    return _copy_with_attributes(holder, changes)


def _copy_with_attributes(holder: object, changes: dict[str, object]) -> object:
    # Its dicts and lists are copied too, since the holder may cache its results in one of them.
    containers = {}
    for name, value in vars(holder).items():
        if type(value) in (dict, list):
            containers[name] = value.copy()
    duplicate = copy.copy(holder)
    vars(duplicate).update(containers | changes)
    return duplicate


def _attributes_of(holder: object) -> dict[str, object]:
    """Return the attributes of a dataset or of a wrapper around a transform, or a small dict."""
    if type(holder) is dict:
        return holder if len(holder) <= _MAX_DICT_ENTRIES else {}
    may_hold_transform = hasattr(holder, "__getitem__") or callable(holder)
    if not may_hold_transform or hasattr(holder, "shape"):  # an array has `__getitem__` too
        return {}
    if isinstance(holder, nn.Module | type) or hasattr(holder, "__code__"):
        return {}
    return getattr(holder, "__dict__", {})


def _is_concat_list(value: object, name: str) -> TypeGuard[list[object]]:
    """Return whether an attribute is the list of a ConcatDataset's parts."""
    return name == "datasets" and isinstance(value, list)


def _is_among(value: object, others: Sequence[object]) -> bool:
    return any(value is other for other in others)


def _is_sequence(value: object) -> bool:
    """Return whether a value is a Compose or the like. Anything else flattens to itself."""
    return callable(value) and next(flatten(value), None) is not value
