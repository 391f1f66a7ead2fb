"""A lazy Dataset over images and their annotation files."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import PIL.Image
from torch.utils.data import Dataset

from vistx._compat import cached_property
from vistx.data.folders import Skipped, clean_path, suffix_of
from vistx.data.formats import FORMATS, format_of
from vistx.data.formats.coco import Coco
from vistx.data.formats.reading import BadFile, Reading, Target
from vistx.data.formats.tree import ANNOTATION_SUFFIXES, Tree
from vistx.data.formats.yolo_config import root_of
from vistx.data.image_set import ImageSet, load_images
from vistx.errors import VistxError, check_choice, dims
from vistx.images.files import StrPath, UnreadableError, current_limits, stored_size, upright_size
from vistx.images.read import read_as_stored, read_image
from vistx.transforms._sizes import Size

_IMAGE_FOLDER = re.compile("(jpeg)?images|imgs?|(train|val|test)[0-9]*", re.IGNORECASE)


class AnnotatedSet(Dataset[Any]):
    """Images with their targets, as `load_annotated` gives them.

    Attributes:
        names: Each image's path below the folder.
        paths: Where each image is.
        splits: Those that the files have, whichever was chosen.
        skipped: (file, reason) for each image, line or record that is left out.
    """

    def __init__(
        self, tree: Tree, reading: Reading, within: Path, transforms: Callable[..., Any] | None
    ) -> None:
        self.transforms, self.reading, self.root = transforms, reading, within
        self.options: dict[str, Any] = {}
        """The arguments with which `load_annotated` opens it again."""
        self.splits, self.schema = sorted(reading.splits), reading.schema
        self.skipped: list[Skipped] = [*tree.skipped, *reading.problems]
        self._records, self._sizes = [], dict[int, Size]()
        below = os.path.join(within, "")
        for image in tree.images:
            if (record := reading.records.get(image.name)) and image.path.startswith(below):
                self._records.append(record)
                try:
                    if reading.reads_headers:
                        self.size(len(self._records) - 1)
                except UnreadableError as error:
                    self.skipped.append(Skipped(self._records.pop().image.name, error.reason))
        self.names = [record.image.name for record in self._records]
        self.paths = [record.image.path for record in self._records]

    @cached_property
    def classes(self) -> list[str]:
        """The name of each class."""
        return self.reading.classes()

    @cached_property
    def sizes(self) -> list[Size]:
        """Each image's (height, width) by its header, before `transforms`."""
        return [self.size(index) for index in range(len(self))]

    def size(self, index: int) -> Size:
        if index not in self._sizes:
            record = self._records[index]
            size = upright_size(record.image.path)
            self._sizes[index] = size[::-1] if self._is_sideways(index, size) else size
        return self._sizes[index]

    def image(self, index: int) -> PIL.Image.Image:
        image = read_image(path := self.paths[index])
        return read_as_stored(path) if self._is_sideways(index, image.size[::-1]) else image

    def target(self, index: int, size: Size) -> Target:
        record = self._records[index]
        try:
            return self.reading.target(record, size)
        except VistxError as error:
            reason = f"{record.source}: {getattr(error, 'reason', error)}"
            raise UnreadableError(record.image.name, reason) from error

    def flaws(self, index: int) -> Iterator[Skipped]:
        """What is wrong with an image's labels, though they are given all the same."""
        record = self._records[index]
        with suppress(VistxError):  # loading it says so
            if record.size and record.size != (size := self.size(index)):
                reason = f"it gives the size {dims(record.size)} for an image of {dims(size)}"
                yield Skipped(record.source, reason)
            yield from (Skipped(record.source, reason) for reason in self.reading.flaws(record))

    def reopened(self) -> "AnnotatedSet":
        return load_annotated(self.root, transforms=self.transforms, **self.options)

    def _is_sideways(self, index: int, upright: Size) -> bool:
        """Whether the stated size shows that the labels were drawn without the EXIF orientation."""
        record = self._records[index]
        is_turned = record.size == upright[::-1] != upright
        return is_turned and stored_size(record.image.path) == record.size

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Any:
        image = self.image(index)
        target = self.target(index, (image.height, image.width))
        return (image, target) if self.transforms is None else self.transforms(image, target)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        splits = self.reading.split or " + ".join(self.splits)
        parts = [self.reading.title, splits, f"{len(self)} images", f"{len(self.skipped)} skipped"]
        return f"AnnotatedSet({', '.join(filter(None, parts))})"


def load_annotated(
    path: StrPath,
    annotations: StrPath | None = None,
    *,
    format: str | None = None,
    transforms: Callable[..., Any] | None = None,
    split: str | None = None,
    crowds: bool = True,
) -> AnnotatedSet:
    """A lazy Dataset of (PIL image, target) from COCO, YOLO, Pascal VOC or label masks.

    Args:
        path: The folder of the set or of its images, a COCO file, or a data.yaml.
        annotations: The file or folder with the labels, if it is elsewhere or one of several.
        format: "coco", "yolo", "voc" or "masks", where more than one fits.
        transforms: Is called with the image and the target, as a v2 transform is.
        split: Such as "train" or "val". By default, all of them.
        crowds: Whether COCO's crowd regions are among the objects.

    Returns:
        A Dataset with `.names`, `.sizes`, `.classes`, `.splits` and `.skipped`. As far as the
        files have them, a target holds "boxes" (N, 4) as XYXY pixels, "labels" (N,), "masks"
        (N, H, W), "keypoints" (N, K, 2) with their "visibility" (N, K), and "segmentation" (H, W).
    """
    if format is not None:
        check_choice("format", format, FORMATS)
    within, chosen = _existing(path), None if annotations is None else _existing(annotations)
    if chosen is None and not within.is_dir():
        within, chosen = _folder_for(within), within
    tree = Tree(within, chosen, current_limits())
    name = format or format_of(tree)
    if not chosen and not (name and FORMATS[name].sign(tree)):
        tree, name = _around(tree, format) or (tree, name)
    if not name:
        raise VistxError(
            f"found no COCO JSON, YOLO text, VOC XML or label masks for the images in "
            f"{within.name}; say where they are with annotations= (--annotations)"
        )
    reading = FORMATS[name](split)
    if isinstance(reading, Coco):
        reading.crowds = crowds
    dataset = _read(tree, reading, within, transforms)
    given = {"annotations": chosen and str(chosen), "format": format, "split": split}
    dataset.options = {key: x for key, x in given.items() if x} | (
        {} if crowds else {"crowds": False}
    )
    return dataset


def load_folder(path: StrPath) -> AnnotatedSet | ImageSet:
    """With its labels if it has any. If they cannot be read, its images open and say why."""
    place = clean_path(path)
    if place.is_file() and suffix_of(place.name) in ANNOTATION_SUFFIXES:
        return load_annotated(place)
    if not (os.fspath(path).strip() and place.is_dir()):
        return load_images(path)
    tree, problems = Tree(_existing(place), None, current_limits()), []
    try:
        if name := format_of(tree):
            return _read(tree, FORMATS[name](None), tree.root, None)
    except VistxError as error:
        problems.append(BadFile(tree.root.name, str(error)))
    if not tree.images and not tree.skipped:
        return load_images(path)
    return ImageSet(tree.images, [*tree.skipped, *problems])


def _read(
    tree: Tree, reading: Reading, within: Path, transforms: Callable[..., Any] | None
) -> AnnotatedSet:
    reading.read(tree)
    if len(dataset := AnnotatedSet(tree, reading, within, transforms)):
        return dataset
    if reading.split is not None and (reading.splits or not dataset.skipped):
        splits = ", ".join(dataset.splits) or "none"
        raise VistxError(f"split must be one that has images ({splits}), got {reading.split!r}")
    why = "".join(f": {name}: {reason}" for name, reason in dataset.skipped[:1])
    raise VistxError(
        f"no image in {within.name} has labels that can be read as {reading.title}{why}"
    )


def _existing(path: StrPath) -> Path:
    if not os.fspath(path).strip() or not (place := clean_path(path)).exists():
        raise VistxError(f"there is no such folder or file; check the path, got {path}")
    return Path(os.path.abspath(place))


def _folder_for(file: Path) -> Path:
    if suffix_of(file.name) in (".yaml", ".yml"):
        return Path(os.path.abspath(root_of(file)))
    return file.parents[1] if file.parent.name.lower().startswith("ann") else file.parent


def _around(tree: Tree, format: str | None) -> tuple[Tree, str] | None:
    """The labels of set/images/train are to be found from `set`."""
    root = tree.root
    while _IMAGE_FOLDER.fullmatch(root.name):
        wider = Tree(root := root.parent, None, tree.limits)
        if (name := format or format_of(wider)) and FORMATS[name].sign(wider):
            return wider, name
    return None
