"""`Item`, a description of how to load one item of a dataset, and `item_at`, which builds it.

A dataset of files, such as an ImageFolder, loads a file and transforms it in one call. An `Item`
separates the two, so that vistx can load the file and then run the transforms one at a time.
"""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import BuiltinFunctionType
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import DatasetFolder, folder
from torchvision.transforms.v2 import functional as F

from vistx.data.annotated.dataset import AnnotatedSet
from vistx.data.folders import Skipped, to_valid_utf8
from vistx.data.formats.common.objects import Target
from vistx.data.image_set import ImageSet
from vistx.data.outputs.sample import sample_from_item, split_item, with_image
from vistx.data.outputs.targets import with_typed_targets
from vistx.data.randomness.generators import all_seeded
from vistx.data.randomness.global_state import Generator
from vistx.images.depth import DepthScaling
from vistx.images.files import stored_size, upright_size
from vistx.images.read import read_clip, read_image, read_tensor
from vistx.records.layout import Image, guess_axes
from vistx.records.sample import Sample
from vistx.records.schema import Schema
from vistx.transforms._sizes import Size

VISTX_LOADERS = (read_image, read_tensor, read_clip)
"""vistx's functions that read a file."""
TORCHVISION_LOADERS = (folder.default_loader, folder.pil_loader)
"""The functions with which an ImageFolder usually reads a file."""

# These kinds of input are read as a PIL image, which is then converted.
_CONVERTERS: dict[str, Callable[[object], object]] = {"array": np.array, "rgb tensor": F.to_image}


class Item(NamedTuple):
    """A description of one item of a dataset: how to load it, and what is known of it beforehand.

    The fields from `transform` to `returns_label` describe an image file, and those from `target`
    to `label_files` its annotations. An item that vistx does not read from a file, such as a tensor
    in a list, has none of them. Its `load` just indexes the dataset.

    Attributes:
        name: What the user is shown, such as "cats/1.jpg" or "item 7".
        load: Returns the untransformed image. If there is no `path`, it returns the whole item.
        transform: The dataset's own transform, which `load` does not apply.
        path: The image's file.
        reader: The function that reads `path`: the dataset's `loader`, without any `partial`.
        size: Returns the (height, width) of the loaded image. None if that requires decoding.
        label: The class according to the file's folder.
        value_range: The values of a file of over 8 bits that become black and white, if chosen.
        returns_label: Whether the dataset returns (image, label), as an ImageFolder does.
        target: Returns the target of an annotated image, given the image's (height, width).
        label_problems: Returns the faults in the image's annotations.
        schema: The names of the classes and keypoints.
        label_files: The file of the image's label mask, if it has one.
        generators: The random generators that `load` may draw from besides the global ones. With
            None, `read` seeds nothing. `Items` fills this in wherever `load` may draw.
    """

    name: str
    load: Callable[[], object]
    transform: object = None
    path: str | None = None
    reader: object = None
    size: Callable[[], Size] | None = None
    label: Hashable = None
    value_range: DepthScaling | None = None
    returns_label: bool = False
    target: Callable[[Size], Target] | None = None
    label_problems: Callable[[], Iterable[Skipped]] = tuple  # tuple() is no problems
    schema: Schema = Schema()
    label_files: tuple[str, ...] = ()
    generators: Sequence[Generator] | None = None

    def read(self, seed: int) -> tuple[object, Sample | None]:
        """Load the item.

        Returns:
            The input of the first transform, and a Sample (that image with its axes and targets).
            The Sample is None if the input is not an image.
        """
        if self.generators is None:
            image, targets = split_item(self.load())
        else:
            with all_seeded(seed, self.generators):
                image, targets = split_item(self.load())

        # The targets are already split off, so a tuple here is several views of one image.
        sample = sample_from_item(image, self._axes_of, is_bare=True)
        if sample is None:
            return image, None

        if self.label is not None:
            targets["label"] = self.label
        is_clip = "T" in sample.axes
        if self.target and not is_clip:
            targets.update(self.target(sample.size))
        sample = replace(
            sample,
            targets=targets,
            files=(self.path,) if self.path else (),
            is_bgr=self._is_bgr(image),
            schema=self.schema,
        )
        if not self.path:  # the user's own targets may be plain arrays
            sample = with_typed_targets(sample)
        return image, sample

    def _axes_of(self, image: Image) -> str:
        if self.reader is read_clip:
            return "THWC"
        if self.reader is read_tensor:
            return "CHW"
        return guess_axes(image)

    def _is_bgr(self, image: object) -> bool | None:
        """Return whether the loaded image has OpenCV's channel order, or None if it is unknown."""
        if isinstance(self.reader, BuiltinFunctionType):  # any reader in C is taken for cv2.imread
            return True
        if isinstance(image, PIL.Image.Image) or self.reader is read_image:
            return False
        return None

    def as_returned(self, image: object, targets: Mapping[str, object] | None) -> object:
        """Return a transformed image and its targets in the form that the dataset returns."""
        if self.target:
            return image, targets
        if not self.path:
            return with_image(self.load(), image, targets)
        if self.returns_label:
            return image, self.label
        return image


def item_at(dataset: Any, index: int) -> Item:
    """Return the Item for an index of any dataset or list. Nothing is loaded yet."""
    # The method identifies the class, since a subclass that overrides it may do anything.
    getitem = type(dataset).__getitem__
    if getitem is ImageSet.__getitem__:
        name = dataset.names[index]
        return _file_item(dataset, index, name, dataset.paths[index], dataset.labels[index])
    if getitem is DatasetFolder.__getitem__:
        path, label = dataset.samples[index]
        below_root = os.fspath(path).removeprefix(os.fspath(dataset.root))
        name = to_valid_utf8(below_root.replace(os.sep, "/"))
        return _file_item(dataset, index, name, path, label, returns_label=True)
    if getitem is AnnotatedSet.__getitem__:
        return _annotated_item(dataset, index)
    if getitem is Subset.__getitem__:
        return item_at(dataset.dataset, int(dataset.indices[index]))
    if getitem is ConcatDataset.__getitem__:
        return _concatenated_item(dataset, index)
    return Item(f"item {index}", load=lambda: dataset[index])


def _file_item(
    dataset: ImageSet | DatasetFolder,
    index: int,
    name: str,
    path: str,
    label: Hashable,
    *,
    returns_label: bool = False,
) -> Item:
    """Return the Item of a file that a dataset reads with its `loader`."""
    # The loader may be a partial, such as partial(read_image, value_range=...).
    loader = dataset.loader
    reader = getattr(loader, "func", loader)
    keywords = getattr(loader, "keywords", {})

    size: Callable[[], Size] | None
    if reader in (read_image, read_tensor):
        if isinstance(dataset, ImageSet):
            size = partial(dataset.sizes.__getitem__, index)
        else:
            size = partial(upright_size, path)
    elif reader in TORCHVISION_LOADERS:  # these ignore the EXIF orientation
        size = partial(stored_size, path)
    else:
        size = None

    return Item(
        name=name.lstrip("/"),
        load=partial(loader, path),
        transform=dataset.transform,
        path=path,
        reader=reader,
        size=size,
        label=label,
        value_range=keywords.get("value_range"),
        returns_label=returns_label,
    )


def _annotated_item(dataset: AnnotatedSet, index: int) -> Item:
    return Item(
        name=dataset.names[index],
        load=partial(dataset.image, index),
        transform=dataset.transforms,
        path=dataset.paths[index],
        reader=read_image,
        size=partial(dataset.size, index),
        target=partial(dataset.target, index),
        label_problems=partial(dataset.label_problems, index),
        schema=dataset.schema,
        label_files=dataset.label_files(index),
    )


def _concatenated_item(dataset: ConcatDataset[object], index: int) -> Item:
    part_ends = dataset.cumulative_sizes
    part = int(np.searchsorted(part_ends, index, side="right"))
    part_start = part_ends[part - 1] if part > 0 else 0
    item = item_at(dataset.datasets[part], index - part_start)
    if item.path:
        return item
    return item._replace(name=f"item {index}")  # by its index in the ConcatDataset


def with_reader(item: Item, kind: str, value_range: DepthScaling | None) -> Item:
    """Return an item whose file is read as the kind of input that a pipeline expects.

    Only an item that is read with `read_image` changes. Any other reader is the user's choice.

    Args:
        item: The item as its dataset would read it.
        kind: As in `Pipeline.input`. "array" and "rgb tensor" are the RGB "pil" image, converted.
            "tensor" keeps the file's own channels and bit depth, and "clip" has all its frames.
        value_range: Passed to `read_image` or `read_clip`. A "tensor" is not scaled.
    """
    path = item.path
    if not path or item.reader is not read_image:
        return item
    if kind == "pil" and value_range is None:
        return item

    item = item._replace(value_range=value_range)
    if kind == "tensor":
        return item._replace(load=partial(read_tensor, path), reader=read_tensor)
    if kind == "clip":
        load_clip = partial(read_clip, path, value_range=value_range)
        return item._replace(load=load_clip, reader=read_clip, size=None)
    load_image = partial(read_image, path, value_range=value_range)
    if kind in _CONVERTERS:
        return item._replace(load=partial(_load_and_convert, load_image, _CONVERTERS[kind]))
    return item._replace(load=load_image)


def _load_and_convert(load: Callable[[], object], convert: Callable[[object], object]) -> object:
    return convert(load())
