"""Arguments and results, which hold their tensors in tuples, lists, dicts and the like.

torch's pytree opens neither slices nor dataclasses, and is several times slower on each operation.
"""

import copy
import dataclasses
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch

from vistx.ragged.packing.numbers import as_size


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A tree of the same types, with `function` of each leaf."""
    if not _is_branch(type(tree)):
        return function(tree)
    if isinstance(tree, tuple | list):
        items = [map_leaves(function, item) for item in tree]
        if isinstance(tree, torch.Size):
            return as_size(items)
        return getattr(tree, "_make", type(tree))(items)
    if isinstance(tree, slice):
        return slice(*map_leaves(function, (tree.start, tree.stop, tree.step)))
    mapped = copy.copy(tree)
    put = mapped.__setitem__ if isinstance(tree, dict) else partial(object.__setattr__, mapped)
    for key, item in _fields(tree).items():
        put(key, map_leaves(function, item))
    return mapped


def leaves(*trees: Any) -> list[Any]:
    """In the order in which `map_leaves` meets them."""
    found = []
    for tree in trees:
        if not _is_branch(type(tree)):
            found.append(tree)
        elif isinstance(tree, tuple | list):
            found += leaves(*tree)
        elif isinstance(tree, slice):
            found += tree.start, tree.stop, tree.step
        else:
            found += leaves(*_fields(tree).values())
    return found


def form_of(tree: Any) -> str:
    """Return a text that is equal for trees that differ only in their leaves."""
    return repr(map_leaves(lambda _: 0, tree))


def _fields(tree: Any) -> dict[Any, Any]:
    if isinstance(tree, dict):
        return tree
    return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}


def _holds_leaves(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or issubclass(kind, tuple | list | dict | slice)


# It is asked of every argument of every operation.
_is_branch: Callable[[type], bool] = lru_cache(_holds_leaves)
