"""Find the callables that a dataset holds in its attributes, and swap them in a copy of it."""

import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import nn

from vistx.steps.adapters import flatten
from vistx.steps.effects import Transform

_MAX_DEPTH = 6
# A larger dict holds data, and no transform for each split.
_MAX_DICT_ENTRIES = 16
TRANSFORM_NAMES = ("transform", "transforms")


class HeldCallable(NamedTuple):
    """A callable in an attribute of a dataset, or of something that the dataset holds."""

    name: str
    value: Transform
    is_in_a_part: bool  # of a ConcatDataset

    @property
    def is_sequence(self) -> bool:
        """Whether it is a Compose or the like."""
        return _is_sequence(self.value)

    @property
    def is_pipeline(self) -> bool:
        return self.is_sequence or self.name in TRANSFORM_NAMES


def held_callables(
    holder: object, is_in_a_part: bool = False, depth: int = _MAX_DEPTH
) -> Iterator[HeldCallable]:
    if not depth:
        return
    for name, value in _attributes(holder).items():
        if callable(value):
            yield HeldCallable(name, value, is_in_a_part)
        if _is_sequence(value):
            continue
        if _are_parts(name, value):
            for part in value:  # type: ignore[attr-defined]
                yield from held_callables(part, True, depth - 1)
            continue
        for each in held_callables(value, is_in_a_part, depth - 1):
            yield each._replace(name=f"{name}[{each.name!r}]") if type(value) is dict else each


def swapped(
    holder: object, olds: Sequence[Transform], new: Transform, depth: int = _MAX_DEPTH
) -> object:
    """Return `holder` with `new` in place of each of `olds`, which stay if `new` is None.

    All that leads to one of them is a shallow copy, and the rest is shared.
    """
    if _is_among(holder, olds):
        return holder if new is None else new
    changed = {}
    for name, value in _attributes(holder).items() if depth else ():
        are_parts = _are_parts(name, value)
        parts: Sequence[object] = value if are_parts else [value]  # type: ignore[assignment]
        new_parts = [swapped(part, olds, new, depth - 1) for part in parts]
        pairs = zip(parts, new_parts, strict=True)
        if any(old is not fresh or _is_among(old, olds) for old, fresh in pairs):
            changed[name] = new_parts if are_parts else new_parts[0]
    if not changed:
        return holder
    if type(holder) is dict:
        return holder | changed
    # Its tables are copied too, since it may keep its results in one.
    tables = {name: x.copy() for name, x in vars(holder).items() if type(x) in (dict, list)}
    duplicate = copy.copy(holder)
    vars(duplicate).update(tables | changed)
    return duplicate


def _attributes(holder: object) -> dict[str, object]:
    """Return those of a dataset or of an object around a transform, or a small dict's items."""
    if type(holder) is dict:
        return holder if len(holder) <= _MAX_DICT_ENTRIES else {}
    is_open = (hasattr(holder, "__getitem__") or callable(holder)) and not hasattr(holder, "shape")
    is_closed = isinstance(holder, nn.Module | type) or hasattr(holder, "__code__")
    return getattr(holder, "__dict__", {}) if is_open and not is_closed else {}


def _are_parts(name: str, value: object) -> bool:
    """Return whether an attribute is the list of a ConcatDataset's parts."""
    return name == "datasets" and isinstance(value, list)


def _is_among(value: object, others: Sequence[object]) -> bool:
    return any(value is other for other in others)


def _is_sequence(value: object) -> bool:
    return callable(value) and next(flatten(value), None) is not value
