"""A lazy Dataset over images and their annotation files."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import PIL.Image
from torch.utils.data import Dataset

from vistx._compat import cached_property
from vistx.data.folders import File, Skipped, printable
from vistx.data.formats.common.names import split_in, split_of_file
from vistx.data.formats.common.reading import Reading, Record, Target
from vistx.data.formats.common.tree import Tree
from vistx.data.outputs.rows import keeping_rows
from vistx.errors import VistxError
from vistx.images.files import UnreadableError, header_of
from vistx.images.read import read_as_stored, read_image
from vistx.transforms._sizes import Size
from vistx.wording import format_shape

_FEW = 1000
"""In a larger set, reading every header first would take longer than the annotations do."""


class AnnotatedSet(Dataset[Any]):
    """Images with their targets, as `load_annotated` gives them.

    Attributes:
        names: Each image's path below the folder.
        paths: Where each image is.
        splits: Those that the files have, whichever was chosen.
        skipped: (file, reason) for each image, line or record that is left out.
    """

    def __init__(self, tree: Tree, reading: Reading, root: Path) -> None:
        """Take the images below `root`, which may lie below the root of the tree."""
        self.transforms: Callable[..., Any] | None = None
        self.options: dict[str, Any] = {}
        """The arguments with which `load_annotated` opens it again."""
        self.reading = reading
        self.root = root
        self.splits = sorted(reading.splits)
        self.schema = reading.schema._replace(keeps_rows=True, box_format=reading.box_format)
        self.left_out = set(reading.left_out)
        """The images that `skipped` accounts for."""

        below = printable(f"{root.relative_to(tree.root).as_posix()}/").removeprefix("./")
        self.skipped: list[Skipped] = [*tree.skipped, *reading.problems]
        if split_in(below):
            ours = ("", split_in(below))
            self.skipped = [each for each in self.skipped if split_of_file(each.name) in ours]

        self._records: list[Record] = []
        self._sizes: dict[int, Size] = {}
        self._sideways: set[int] = set()
        for image in tree.images:
            if image.name in reading.records and image.name.startswith(below):
                self._append(reading.records[image.name])
        self.names = [record.image.name.removeprefix(below) for record in self._records]
        self.paths = [record.image.path for record in self._records]

    def _append(self, record: Record) -> None:
        self._records.append(record)
        if len(self.reading.records) > _FEW:
            return
        try:
            self.size(len(self._records) - 1)
        except UnreadableError as error:
            self._records.pop()
            self.left_out.add(record.image)
            self.skipped.append(Skipped(record.image.name, error.reason))

    @cached_property
    def classes(self) -> list[str]:
        """The name of each class."""
        return self.reading.classes()

    @cached_property
    def sizes(self) -> list[Size]:
        """Each image's (height, width) by its header, before `transforms`."""
        return [self.size(index) for index in range(len(self))]

    def size(self, index: int) -> Size:
        if (index := range(len(self._records))[index]) not in self._sizes:
            record = self._records[index]
            size, is_turned = header_of(record.image.path)
            # The labels' own size shows if they were drawn without the EXIF orientation.
            if is_turned and size[0] != size[1] and self.reading.stated_size(record) == size:
                self._sideways.add(index)
            elif is_turned:
                size = size[::-1]
            self._sizes[index] = size
        return self._sizes[index]

    def image(self, index: int) -> PIL.Image.Image:
        self.size(index)
        return (read_as_stored if index % len(self) in self._sideways else read_image)(
            self.paths[index]
        )

    def target(self, index: int, size: Size) -> Target:
        record = self._records[index]
        try:
            return self.reading.target(record, size)
        except VistxError as error:
            reason = f"{record.source}: {getattr(error, 'reason', error)}"
            raise UnreadableError(record.image.name, reason) from error

    def label_files(self, index: int) -> tuple[str, ...]:
        data = self._records[index].data
        return (data.path,) if isinstance(data, File) else ()

    def flaws(self, index: int) -> Iterator[Skipped]:
        """What is wrong with an image's labels, though they are given all the same."""
        record = self._records[index]
        with suppress(VistxError):  # loading it says so
            stated, size = self.reading.stated_size(record), self.size(index)
            if stated and stated != size:
                reason = (
                    f"it gives the size {format_shape(stated)} for an image of {format_shape(size)}"
                )
                yield Skipped(record.source, reason)
            yield from (Skipped(record.source, reason) for reason in self.reading.flaws(record))

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Any:
        image = self.image(index)
        target = self.target(index, (image.height, image.width))
        if self.transforms is None:
            return image, target
        transforms = keeping_rows(self.transforms, target)
        return transforms(image, target)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        splits = self.reading.split or split_in(self.root.name) or " + ".join(self.splits)
        parts = [self.reading.title, splits, f"{len(self)} images", f"{len(self.skipped)} skipped"]
        return f"AnnotatedSet({', '.join(filter(None, parts))})"
