"""Any kind of images as one list of items, each of which knows how it is loaded."""

import inspect
import operator
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import BuiltinFunctionType
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
)
from torchvision.datasets import DatasetFolder, folder
from torchvision.transforms.v2 import functional as F

from vistx._compat import cached_property, tree_leaves
from vistx.data.annotated.dataset import AnnotatedSet
from vistx.data.annotated.load import load_folder
from vistx.data.folders import Skipped, printable
from vistx.data.formats.common.objects import Target
from vistx.data.formats.common.reading import BadRecord
from vistx.data.image_set import ImageSet, load_images
from vistx.data.loaders import Keyed, draws_indices, epoch_of, fetches_in_batches
from vistx.data.outputs.fields import Field, fields_of
from vistx.data.outputs.roles import Roles
from vistx.data.outputs.sample import interpret, split_item, with_image
from vistx.data.outputs.targets import has_spatial, recognized
from vistx.data.randomness.generators import all_seeded, generators_near
from vistx.data.randomness.global_state import Generator
from vistx.data.streams import Stream
from vistx.data.user_code import FAILURES
from vistx.errors import VistxError
from vistx.images.depth import Scaling
from vistx.images.files import stored_size, upright_size
from vistx.images.read import read_clip, read_image, read_tensor
from vistx.records.layout import guess_axes
from vistx.records.sample import Sample
from vistx.records.schema import Schema
from vistx.transforms._sizes import Size

VISTX_LOADERS = (read_image, read_tensor, read_clip)
TORCHVISION_LOADERS = (folder.default_loader, folder.pil_loader)
_AXES = ((read_clip, "THWC"), (read_tensor, "CHW"))
_CONVERTERS: dict[str, Callable[[Any], object]] = {"array": np.array, "rgb tensor": F.to_image}
_ITEMS_FOR_KEYS = 16  # in which a key of `roles` is looked for, since some items may lack it
FIRST_ITEMS = 200
"""How many of an IterableDataset are looked at, unless a limit is given."""


class Item(NamedTuple):
    name: str
    load: Callable[[], object]
    transform: object = None  # its dataset's own, which `load` leaves out
    path: str | None = None
    reader: object = None  # the function that reads `path`, without any partial around it
    size: Callable[[], Size] | None = None
    """The size that `load` would give, if it can be had without decoding."""
    label: Hashable = None
    value_range: Scaling | None = None
    returns_label: bool = False
    target: Callable[[Size], Target] | None = None  # of an annotated file, given the image's size
    flaws: Callable[[], Iterable[Skipped]] = tuple  # of its annotations
    schema: Schema = Schema()
    label_files: tuple[str, ...] = ()  # its label mask's
    generators: Sequence[Generator] | None = None
    """Those that `load` may draw from besides the global ones, or None if it never draws."""

    def read(self, seed: int) -> tuple[object, Sample | None]:
        """What the first step is given, and the sample that it belongs to."""
        with nullcontext() if self.generators is None else all_seeded(seed, self.generators):
            image, targets = split_item(self.load())
        axes = next((axes for reader, axes in _AXES if reader is self.reader), "")
        if not (sample := interpret(image, lambda x: axes or guess_axes(x), is_bare=True)):
            return image, None
        targets |= {} if self.label is None else {"label": self.label}
        targets |= self.target(sample.size) if self.target and "T" not in sample.axes else {}
        is_rgb = isinstance(image, PIL.Image.Image) or self.reader is read_image
        is_bgr = False if is_rgb else None
        is_bgr = True if isinstance(self.reader, BuiltinFunctionType) else is_bgr  # cv2.imread
        files = (self.path,) if self.path else ()
        sample = replace(sample, targets=targets, files=files, is_bgr=is_bgr, schema=self.schema)
        return image, sample if self.path else recognized(sample)

    def around(self, image: object, moved: Mapping[str, object] | None) -> object:
        """What its dataset would return with this as the image, and these as the targets."""
        if self.target:
            return image, moved
        if self.path:
            return (image, self.label) if self.returns_label else image
        return with_image(self.load(), image, moved)


class Items:
    """From a folder, a list of paths, PIL images or tensors, a Dataset or a DataLoader."""

    def __init__(
        self,
        images: Any,
        *,
        first: int = FIRST_ITEMS,
        lazy_headers: bool = False,
        roles: object = None,
    ) -> None:
        """`lazy_headers` opens a large folder before its headers are read."""
        refuse_splits(images)
        self.roles = Roles.of(roles)
        self.roles_with_layouts: dict[Hashable, Roles] = {}
        """For each pipeline whose items hold plain tables of boxes. A tracer fills it in."""
        self.given, self._epochs = images, dict[int, list[list[int]] | None]()
        self.loader = images if isinstance(images, DataLoader) else None
        images = images if self.loader is None else images.dataset
        is_list = isinstance(images, list | tuple)
        self.is_files = _is_path(images) or (is_list and all(map(_is_path, images or [None])))
        """Whether these are bare files, of which nothing says how the user loads them."""
        load = partial(load_folder, lazy_headers=lazy_headers) if _is_path(images) else load_images
        self.dataset: Any = load(images) if self.is_files else images
        self.is_stream = isinstance(images, IterableDataset)
        if self.is_stream:
            self.dataset = Stream(images, first)
        if not (hasattr(self.dataset, "__len__") and hasattr(self.dataset, "__getitem__")):
            raise VistxError(f"images must have a length and indices, got {type(images).__name__}")
        if self.loader is not None and not self.is_stream and not draws_indices(self.loader):
            self.dataset = Keyed(self.loader)
        parts = _parts(self.dataset)
        transforms = {id(_transform_of(part)) for part in parts}
        self.is_watched = not all(map(_is_plain, parts)) or len(transforms) > 1
        """Whether only running the dataset tells what it does."""
        self.is_annotated = all(isinstance(part, AnnotatedSet) for part in parts)
        self.has_targets = self.is_annotated or self._lists_targets()
        """Whether its steps are given boxes, keypoints or label masks, unless it is watched."""
        own = [
            x for part in parts if isinstance(part, ImageSet | AnnotatedSet) for x in part.skipped
        ]
        self.skipped = [each for each in own if not isinstance(each, BadRecord)]
        self.bad_records = list(dict.fromkeys(x for x in own if isinstance(x, BadRecord)))
        if self.roles:
            self.roles.check(self._some_fields())

    def _some_fields(self) -> Iterator[list[Field]]:
        """Yield the values of a few items from all through the set, but for those that fail."""
        stride = 1 if self.is_stream else max(1, len(self) // _ITEMS_FOR_KEYS)
        for index in range(0, len(self), stride)[:_ITEMS_FOR_KEYS]:
            try:
                with all_seeded(0, self._generators):
                    fields = fields_of(fetcher(self.dataset, index)())
            except FAILURES:
                continue
            yield fields

    def _lists_targets(self) -> bool:
        is_listed = isinstance(self.dataset, list | tuple) and len(self.dataset) > 0
        return is_listed and has_spatial(split_item(self.dataset[0])[1])

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Item:
        item = _item(self.dataset, index)
        if item.reader in (*VISTX_LOADERS, *TORCHVISION_LOADERS):
            return item
        return item._replace(generators=self._generators)

    @cached_property
    def _generators(self) -> list[Generator]:
        return generators_near(self.dataset)

    @cached_property
    def names(self) -> list[str]:
        """A watched item is "item 7" until its file is known."""
        return self.dataset.names if self.is_files else [each.name for each in self._every()]

    def name(self, index: int) -> str:
        return self.names[index] if self.is_watched else self[index].name

    def learn_name(self, index: int, name: str) -> None:
        """Note down the name of an item, which for a watched one is known only once it has run."""
        if self.is_watched:
            self.names[index] = name

    def name_of(self, file: str) -> str:
        """Its path below the nearest folder that the dataset names, or else its own name."""
        path = os.path.abspath(file)
        root = max(filter(path.startswith, self._folders), key=len, default="")
        name = path.removeprefix(root) if root else os.path.basename(path)
        return printable(name.replace(os.sep, "/"))

    @cached_property
    def _folders(self) -> set[str]:
        return set(_folders(self.dataset.dataset if self.is_stream else self.dataset))

    def batches(self, seed: int) -> list[list[int]] | None:
        """The loader's first epoch; None if it makes no batches of indices."""
        if seed not in (epochs := self._epochs):  # another thread may replace it
            self._epochs = epochs = {seed: self._epoch(seed)}
        return epochs[seed]

    def _epoch(self, seed: int) -> list[list[int]] | None:
        if (
            self.loader is None
            or self.loader.batch_sampler is None
            or fetches_in_batches(self.loader)
        ):
            return None
        if self.is_stream:
            size, every = self.loader.batch_size or 1, list(range(len(self)))
            return [every[start : start + size] for start in range(0, len(self), size)]
        if isinstance(self.dataset, Keyed):
            return self.dataset.batches
        return [list(map(operator.index, batch)) for batch in epoch_of(self.loader, seed)]

    @cached_property
    def labels(self) -> Sequence[Hashable]:
        if self.is_annotated:
            return [None] * len(self)
        return self.dataset.labels if self.is_files else [each.label for each in self._every()]

    def class_name(self, label: Hashable) -> str:
        """A number has the name that the dataset's `classes` give it."""
        dataset = self.dataset.dataset if self.is_stream else _parts(self.dataset)[0]
        names = getattr(dataset, "classes", None)
        if isinstance(label, int) and isinstance(names, list | tuple) and 0 <= label < len(names):
            return str(names[label])
        return str(label)

    @property
    def transform(self) -> object:
        """The one that the dataset brings, if it can be taken off."""
        return None if self.is_files or not len(self) else self[0].transform

    def _every(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self)))

    def opened(self, index: int, kind: str = "pil", value_range: Scaling | None = None) -> Item:
        """`kind` and `value_range` say how to read a file whose dataset leaves that to vistx."""
        item = self[index]
        is_as_usual = kind == "pil" and value_range is None
        if not item.path or item.reader is not read_image or is_as_usual:
            return item
        reader: Any = {"tensor": read_tensor, "clip": read_clip}.get(kind, read_image)
        options = {} if kind == "tensor" else {"value_range": value_range}
        load = partial(reader, item.path, **options)
        if convert := _CONVERTERS.get(kind):
            load = partial(_converted, convert, load)
        size = None if kind == "clip" else item.size
        return item._replace(load=load, reader=reader, size=size, value_range=value_range)


class ListedSizes(Items):
    """Images of which only the (height, width) is known."""

    def __getitem__(self, index: int) -> Item:
        return Item(f"row {index + 1}", lambda: None, size=lambda: self.dataset[index])


def refuse_splits(images: object) -> None:
    """Raise for a dict of sets by name. A dict of items by index is a set itself."""
    if not isinstance(images, Mapping) or not images or 0 in images:
        return
    first = next(iter(images))
    raise VistxError(
        "the data must be one set of images, got a dict; if it holds splits, make one call for "
        f"each, such as one with data[{first!r}]"
    )


def _converted(convert: Callable[[Any], object], load: Callable[[], object]) -> object:
    return convert(load())


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _item(images: Any, index: int) -> Item:
    # By the method, not the class: a subclass with its own __getitem__ may do anything.
    getter = type(images).__getitem__
    if getter is Subset.__getitem__:
        return _item(images.dataset, int(images.indices[index]))
    if getter is ConcatDataset.__getitem__:
        part = int(np.searchsorted(images.cumulative_sizes, index, side="right"))
        start = images.cumulative_sizes[part - 1] if part else 0
        item = _item(images.datasets[part], index - start)
        return item if item.path else item._replace(name=f"item {index}")
    if getter is AnnotatedSet.__getitem__:
        return _annotated_item(images, index)
    if getter is ImageSet.__getitem__:
        name, path, label = images.names[index], images.paths[index], images.labels[index]
    elif getter is DatasetFolder.__getitem__:
        path, label = images.samples[index]
        name = printable(os.fspath(path).removeprefix(os.fspath(images.root)).replace(os.sep, "/"))
    else:
        return Item(f"item {index}", lambda: images[index])

    reader = getattr(images.loader, "func", images.loader)
    size: Callable[[], Size] | None = None
    if reader in (read_image, read_tensor):
        is_known = isinstance(images, ImageSet)
        size = partial(images.sizes.__getitem__, index) if is_known else partial(upright_size, path)
    elif reader in TORCHVISION_LOADERS:
        size = partial(stored_size, path)
    value_range = getattr(images.loader, "keywords", {}).get("value_range")
    load = partial(images.loader, path)
    item = Item(name.lstrip("/"), load, images.transform, path, reader, size, label, value_range)
    return item._replace(returns_label=getter is DatasetFolder.__getitem__)


def _annotated_item(images: AnnotatedSet, index: int) -> Item:
    return Item(
        images.names[index],
        partial(images.image, index),
        images.transforms,
        images.paths[index],
        read_image,
        partial(images.size, index),
        target=partial(images.target, index),
        flaws=partial(images.label_problems, index),
        schema=images.schema,
        label_files=images.label_files(index),
    )


def fetcher(dataset: Any, index: int) -> Callable[[], object]:
    is_stream = isinstance(dataset, Stream)
    return dataset.fetcher(index) if is_stream else partial(operator.getitem, dataset, index)


def _parts(dataset: Any) -> list[Any]:
    """The datasets that have the items, inside any Subset and ConcatDataset."""
    getter = type(dataset).__getitem__
    if getter is ConcatDataset.__getitem__:
        return [inner for part in dataset.datasets for inner in _parts(part)]
    return _parts(dataset.dataset) if getter is Subset.__getitem__ else [dataset]


def _is_plain(part: Any) -> bool:
    """Whether it does no more than read a file and call its transform."""
    folders = (ImageSet, AnnotatedSet, DatasetFolder)
    is_folder = any(type(part).__getitem__ is each.__getitem__ for each in folders)
    has_more = getattr(part, "target_transform", None) is not None
    has_more |= _hides_steps(_transform_of(part))
    return isinstance(part, list | tuple) or (is_folder and not has_more)


def _transform_of(part: object) -> object:
    return part.transforms if isinstance(part, AnnotatedSet) else getattr(part, "transform", None)


def _hides_steps(transform: object) -> bool:
    """Whether it is, or holds, a container of the user's own, such as one that makes two views."""
    if type(transform).__module__.startswith(("torch", "timm", "vistx", "albumentations")):
        return any(map(_hides_steps, getattr(transform, "transforms", ())))
    held = tree_leaves([*getattr(transform, "__dict__", {}).values()])
    return any(callable(each) and not inspect.isroutine(each) for each in held)


def _folders(dataset: object, depth: int = 4) -> Iterator[str]:
    """Those that a dataset, or one inside it, names in its attributes."""
    for value in getattr(dataset, "__dict__", {}).values() if depth else ():
        if _is_path(value) and len(Path(value).parts) > Path(value).is_absolute():  # not "" or "/"
            yield os.path.join(os.path.abspath(value), "")
        for part in value[:8] if isinstance(value, list) else [value]:
            yield from _folders(part, depth - 1) if isinstance(part, Dataset | Keyed) else ()
