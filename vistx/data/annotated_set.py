"""A lazy Dataset over images and their annotation files."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import PIL.Image
from torch.utils.data import Dataset

from vistx._compat import cached_property
from vistx.data.folders import File, Skipped, printable
from vistx.data.formats.reading import Reading, Record, Target
from vistx.data.formats.tree import Tree, split_in
from vistx.data.rows import transformed
from vistx.errors import VistxError, dims
from vistx.images.files import UnreadableError, header_of
from vistx.images.read import read_as_stored, read_image
from vistx.transforms._sizes import Size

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
        """`root` may lie below that of the tree, and then has only some of its images."""
        self.transforms: Callable[..., Any] | None = None
        self.options: dict[str, Any] = {}
        """The arguments with which `load_annotated` opens it again."""
        self.reading, self.root, self.splits = reading, root, sorted(reading.splits)
        self.schema = reading.schema._replace(keeps_rows=True, box_format=reading.box_format)
        below = printable(f"{root.relative_to(tree.root).as_posix()}/").removeprefix("./")
        ours = ("", split_in(below)) if split_in(below) else None
        self.skipped: list[Skipped] = [
            x for x in (*tree.skipped, *reading.problems) if not ours or split_in(x.name) in ours
        ]
        self._records, self._sizes, self._sideways = list[Record](), dict[int, Size](), set[int]()
        for image in tree.images:
            if (record := reading.records.get(image.name)) and image.name.startswith(below):
                self._records.append(record)
                try:
                    if len(reading.records) <= _FEW:
                        self.size(len(self._records) - 1)
                except UnreadableError as error:
                    self.skipped.append(Skipped(self._records.pop().image.name, error.reason))
        self.names = [record.image.name.removeprefix(below) for record in self._records]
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
                reason = f"it gives the size {dims(stated)} for an image of {dims(size)}"
                yield Skipped(record.source, reason)
            yield from (Skipped(record.source, reason) for reason in self.reading.flaws(record))

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Any:
        image = self.image(index)
        target = self.target(index, (image.height, image.width))
        return (
            (image, target)
            if self.transforms is None
            else transformed(self.transforms, image, target)
        )

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        splits = self.reading.split or split_in(self.root.name) or " + ".join(self.splits)
        parts = [self.reading.title, splits, f"{len(self)} images", f"{len(self.skipped)} skipped"]
        return f"AnnotatedSet({', '.join(filter(None, parts))})"
