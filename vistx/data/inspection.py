"""Read what a dataset's class and attributes tell about it, without loading any item.

A kind of dataset is recognised by its `__getitem__` method and not by `isinstance`, since a
subclass that overrides the method may do anything.
"""

import inspect
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeGuard

from torch.utils.data import ConcatDataset, Dataset, Subset
from torchvision.datasets import DatasetFolder

from vistx._compat import tree_leaves
from vistx.data.annotated.dataset import AnnotatedSet
from vistx.data.image_set import ImageSet
from vistx.data.loaders import KeyedDataset
from vistx.images.files import StrPath

# These datasets read a file and call a transform. torchvision's ImageFolder is a DatasetFolder.
_FOLDER_DATASETS = (ImageSet, AnnotatedSet, DatasetFolder)
# The containers of these libraries keep their steps in `.transforms`.
_TRANSFORM_LIBRARIES = ("torch", "timm", "vistx", "albumentations")
# The search for folders goes through so many datasets that wrap each other, and so many entries of
# a list, which may also be a dataset's million records. A folder beyond these limits is missed,
# and its files are then shown by their bare names.
_MAX_NESTING = 4
_MAX_LIST_ENTRIES = 8


def is_path(value: object) -> TypeGuard[StrPath]:
    return isinstance(value, str | os.PathLike)


def leaf_datasets(dataset: Any) -> list[object]:
    """Return the datasets that hold the items, from inside any Subset and ConcatDataset."""
    getitem = type(dataset).__getitem__
    if getitem is Subset.__getitem__:
        return leaf_datasets(dataset.dataset)
    if getitem is not ConcatDataset.__getitem__:
        return [dataset]
    leaves = []
    for part in dataset.datasets:
        leaves += leaf_datasets(part)
    return leaves


def needs_watching(leaves: Sequence[object]) -> bool:
    """Return whether only running a dataset tells what it does, given its `leaf_datasets`."""
    if not all(map(_is_fully_known, leaves)):
        return True
    # vistx can run one transform on all the items, but not a different one for each part.
    transform_ids = {id(_transform_of(leaf)) for leaf in leaves}
    return len(transform_ids) > 1


def _is_fully_known(dataset: Any) -> bool:
    """Return whether a dataset is a list, or does no more than read a file and transform it."""
    if isinstance(dataset, list | tuple):
        return True
    getitem = type(dataset).__getitem__
    if not any(getitem is known.__getitem__ for known in _FOLDER_DATASETS):
        return False
    if getattr(dataset, "target_transform", None) is not None:
        return False
    return not _hides_steps(_transform_of(dataset))


def _transform_of(dataset: object) -> object:
    if isinstance(dataset, AnnotatedSet):
        return dataset.transforms
    return getattr(dataset, "transform", None)


def _hides_steps(transform: object) -> bool:
    """Return whether a transform is, or holds, a container that the user wrote.

    One such container calls a Compose twice, to make two views. Only watching shows its steps.
    """
    if type(transform).__module__.startswith(_TRANSFORM_LIBRARIES):
        steps = getattr(transform, "transforms", ())
        return any(map(_hides_steps, steps))
    attributes = list(getattr(transform, "__dict__", {}).values())
    return any(map(_is_callable_object, tree_leaves(attributes)))


def _is_callable_object(value: object) -> bool:
    return callable(value) and not inspect.isroutine(value)


def named_folders(dataset: object, depth: int = _MAX_NESTING) -> Iterator[str]:
    """Yield the folders that a dataset, or one inside it, may name in its attributes.

    Each is an absolute path that ends in a separator. The disk is not asked, so a string such as
    "train" is yielded too. That does no harm, since no file lies below it.
    """
    if depth == 0:
        return
    for value in getattr(dataset, "__dict__", {}).values():
        if is_path(value) and _has_a_name(Path(value)):
            yield os.path.join(os.path.abspath(value), "")
        members = value[:_MAX_LIST_ENTRIES] if isinstance(value, list) else [value]
        for member in members:
            if isinstance(member, Dataset | KeyedDataset):
                yield from named_folders(member, depth - 1)


def _has_a_name(path: Path) -> bool:
    """Return whether a path is more than "", "." or "/"."""
    if path.is_absolute():
        return len(path.parts) > 1
    return len(path.parts) > 0
