"""Visit the values inside nested arguments and results.

A tree is a tuple, list, dict, slice or dataclass, nested to any depth. Anything else is a leaf, so
the leaves of `{"a": (x, 2), "b": slice(3)}` are `x, 2, None, 3, None`.

torch's pytree is not used, because it opens neither slices nor dataclasses, and is several times
slower on each operation. Trees hold the user's own objects, so their leaves are typed as `Any`.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import torch

from vistx.ragged.packing.numbers import as_size


def map_leaves(function: Callable[[Any], object], tree: object) -> Any:
    """Return a copy of the tree in which each leaf is replaced by `function(leaf)`."""
    if not _is_container(type(tree)):
        return function(tree)

    if isinstance(tree, tuple | list):
        items = [map_leaves(function, item) for item in tree]
        if isinstance(tree, torch.Size):
            return as_size(items)  # torch.Size cannot hold a side that differs between the images
        # A named tuple takes an iterable only through `_make`.
        build = getattr(tree, "_make", type(tree))
        return build(items)

    if isinstance(tree, slice):
        bounds = map_leaves(function, (tree.start, tree.stop, tree.step))
        return slice(*bounds)

    mapped = copy.copy(tree)
    for key, item in _fields(tree).items():
        new_item = map_leaves(function, item)
        if isinstance(mapped, dict):
            mapped[key] = new_item
        else:
            object.__setattr__(mapped, key, new_item)  # works on a frozen dataclass too
    return mapped


def leaves(*trees: object) -> list[Any]:
    """Return the leaves of all the trees, in the order in which `map_leaves` visits them."""
    found = []
    for tree in trees:
        if not _is_container(type(tree)):
            found.append(tree)
        elif isinstance(tree, tuple | list):
            found += leaves(*tree)
        elif isinstance(tree, slice):
            found += (tree.start, tree.stop, tree.step)  # torch allows no container as a bound
        else:
            found += leaves(*_fields(tree).values())
    return found


def with_leaves(tree: object, new_leaves: Iterable[object]) -> Any:
    """Return a copy of the tree with these values, in order, in place of its leaves."""
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), tree)


def form_of(tree: object) -> str:
    """Return a string that is equal for trees that differ only in their leaves."""
    return repr(map_leaves(lambda _: 0, tree))


def _fields(tree: Any) -> dict[str, object]:
    """Return the items of a dict, or the fields of a dataclass."""
    if isinstance(tree, dict):
        return tree
    return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}


def _is_container_type(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or issubclass(kind, tuple | list | dict | slice)


# Cached, because it is called for every argument of every operation.
_is_container: Callable[[type], bool] = lru_cache(_is_container_type)
