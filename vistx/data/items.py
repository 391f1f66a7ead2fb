"""Any kind of images as one list of items, each of which knows how it is loaded."""

import copy
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset
from torchvision.datasets import DatasetFolder, folder

from vistx._compat import cached_property
from vistx.data.folders import Skipped, printable
from vistx.data.image_set import ImageSet, load_images
from vistx.data.layout import guess_axes, is_image
from vistx.data.randomness import random_state
from vistx.data.sample import Sample, interpret, split_item
from vistx.errors import VistxError
from vistx.images.depth import Range
from vistx.images.files import open_image, upright_size
from vistx.images.read import read_clip, read_image, read_tensor
from vistx.transforms._sizes import Size

VISTX_LOADERS = (read_image, read_tensor, read_clip)
TORCHVISION_LOADERS = (folder.default_loader, folder.pil_loader)
_AXES = ((read_clip, "THWC"), (read_tensor, "CHW"))

_HANDS_OVER: WeakKeyDictionary[object, bool] = WeakKeyDictionary()


class Item(NamedTuple):
    name: str
    load: Callable[[], object]
    transform: object = None  # its dataset's own, which `load` leaves out
    path: str | None = None
    reader: object = None  # the function that reads `path`, without any partial around it
    size: Callable[[], Size] | None = None
    """The size that `load` would give, if it can be had without decoding."""
    label: Hashable = None
    value_range: Range | None = None

    def read(self, seed: int) -> tuple[object, Sample | None]:
        """What the first step is given, and the sample that it belongs to."""
        with nullcontext() if self.path else random_state(seed):  # a dataset may draw
            image, targets = split_item(self.load())
        axes = next((axes for reader, axes in _AXES if reader is self.reader), "")
        if not (sample := interpret(image, lambda x: axes or guess_axes(x), is_bare=True)):
            return image, None
        targets |= {} if self.label is None else {"label": self.label}
        return image, replace(sample, targets=targets, files=(self.path,) if self.path else ())


class Items:
    """From a folder, a list of paths, PIL images or tensors, a Dataset or a DataLoader."""

    def __init__(self, images: Any, *, as_returned: bool = False) -> None:
        """Unless `as_returned`, a custom dataset gives its images before its `transform`."""
        self.given, self._as_returned = images, as_returned
        self.loader = images if isinstance(images, DataLoader) else None
        images = images if self.loader is None else images.dataset
        is_list = isinstance(images, list | tuple)
        self.is_files = _is_path(images) or (is_list and all(map(_is_path, images or [None])))
        """Whether these are bare files, of which nothing says how the user loads them."""
        self.dataset = load_images(images) if self.is_files else images
        is_indexed = hasattr(self.dataset, "__len__") and hasattr(self.dataset, "__getitem__")
        if isinstance(self.dataset, IterableDataset) or not is_indexed:
            raise VistxError(f"images must have a length and indices, got {type(images).__name__}")
        self.skipped: list[Skipped] = self.dataset.skipped if type(self.dataset) is ImageSet else []

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Item:
        return _item(self.dataset, index, self._as_returned)

    @cached_property
    def names(self) -> list[str]:
        return self.dataset.names if self.is_files else [each.name for each in self._every()]

    @cached_property
    def labels(self) -> Sequence[Hashable]:
        return self.dataset.labels if self.is_files else [each.label for each in self._every()]

    @property
    def transform(self) -> object:
        """The one that the dataset brings, if it can be taken off."""
        if self.is_files or not len(self):
            return None
        first = self[0].transform
        if any(item.transform is not first for item in self._every()):
            raise VistxError("the parts of this dataset have different transforms; give one")
        return first

    def _every(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self)))

    def opened(self, index: int, kind: str = "pil", value_range: Range | None = None) -> Item:
        """`kind` and `value_range` say how to read a file whose dataset leaves that to vistx."""
        item = self[index]
        is_as_usual = kind == "pil" and value_range is None
        if not item.path or item.reader is not read_image or is_as_usual:
            return item
        reader = {"pil": read_image, "tensor": read_tensor, "clip": read_clip}[kind]
        options = {} if kind == "tensor" else {"value_range": value_range}
        load = partial(reader, item.path, **options)
        size = None if kind == "clip" else item.size
        return item._replace(load=load, reader=reader, size=size, value_range=value_range)


class ListedSizes(Items):
    """Images of which only the (height, width) is known."""

    def __getitem__(self, index: int) -> Item:
        return Item(f"row {index + 1}", lambda: None, size=lambda: self.dataset[index])


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _item(images: Any, index: int, as_returned: bool) -> Item:
    # By the method, not the class: a subclass with its own __getitem__ may do anything.
    getter = type(images).__getitem__
    if getter is Subset.__getitem__:
        return _item(images.dataset, int(images.indices[index]), as_returned)
    if getter is ConcatDataset.__getitem__:
        part = int(np.searchsorted(images.cumulative_sizes, index, side="right"))
        start = images.cumulative_sizes[part - 1] if part else 0
        item = _item(images.datasets[part], index - start, as_returned)
        return item if item.path else item._replace(name=f"item {index}")
    if getter is ImageSet.__getitem__:
        name, path, label = images.names[index], images.paths[index], images.labels[index]
    elif getter is DatasetFolder.__getitem__:
        path, label = images.samples[index]
        name = printable(Path(os.fspath(path).removeprefix(os.fspath(images.root))).as_posix())
    elif not as_returned and _calls_its_transform(images):
        return Item(f"item {index}", partial(_before_transform, images, index), images.transform)
    else:
        return Item(f"item {index}", lambda: images[index])

    reader = getattr(images.loader, "func", images.loader)
    size: Callable[[], Size] | None = None
    if reader in (read_image, read_tensor):
        is_known = isinstance(images, ImageSet)
        size = partial(images.sizes.__getitem__, index) if is_known else partial(upright_size, path)
    elif reader in TORCHVISION_LOADERS:
        size = partial(_stored_size, path)
    value_range = getattr(images.loader, "keywords", {}).get("value_range")
    load = partial(images.loader, path)
    return Item(name.lstrip("/"), load, images.transform, path, reader, size, label, value_range)


class _Handed(BaseException):
    """Carries a sample out of a dataset's __getitem__, past any `except Exception` there."""


def _before_transform(dataset: Any, index: int) -> object:
    """What the dataset hands to its transform; None if it hands over no lone image."""

    def intercept(*args: object, **kwargs: object) -> None:
        raise _Handed(args[0] if len(args) == 1 else kwargs.get("image"))

    intercepted = copy.copy(dataset)
    intercepted.transform = intercept
    try:
        intercepted[index]
    except _Handed as handed:
        return handed.args[0]
    return None


def _calls_its_transform(dataset: Any) -> bool:
    if not callable(getattr(dataset, "transform", None)) or not isinstance(dataset, Hashable):
        return False
    if dataset not in _HANDS_OVER:
        with suppress(Exception), random_state(0):
            _HANDS_OVER[dataset] = False
            _HANDS_OVER[dataset] = is_image(_before_transform(dataset, 0))
    return _HANDS_OVER[dataset]


def _stored_size(path: str) -> Size:
    """torchvision's loader ignores the EXIF orientation."""
    with open_image(path) as image:
        return image.height, image.width
