"""What every format gives: a record for each image, and what was wrong with the files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from vistx.data.folders import File, Skipped
from vistx.data.formats.common.names import folder_of, split_in
from vistx.data.formats.common.pairing import Unpaired
from vistx.data.formats.common.tree import OverLimit, Tree
from vistx.errors import VistxError
from vistx.records.schema import Schema
from vistx.transforms._sizes import Size
from vistx.wording import counted

Target = dict[str, torch.Tensor]


class BadRecord(Skipped):
    """A bad line or record of an annotation file. The rest of the file is read."""


class BadFile(BadRecord):
    """An annotation file of which nothing can be read."""


class Unlisted(BadRecord):
    """A file in the folder that is no part of the set."""


class Ambiguous(VistxError):
    """The files do not settle what the labels are. It ends the opening."""


class Record(NamedTuple):
    """One image, with what its format needs to make the target."""

    image: File
    source: str  # the name of the file that labels it; empty for a background image
    data: Any  # the format's own
    size: Size | None = None  # as the file states it
    splits: Sequence[str] = ()

    def is_in(self, split: str | None) -> bool:
        if split is None or split in self.splits:
            return True
        if split.isalpha():  # "valid" is "val", but "val2014" is only the folder of that name
            return split_in(split) in self.splits
        return split in folder_of(self.image.name).split("/")


class Reading:
    """The base of a format's reader. It keeps little, and makes each target when that is asked.

    Attributes:
        records: The images of the chosen split, by their names.
        splits: All splits that have images, whichever was chosen.
        problems: What was wrong with the files.
        opened: The annotation files that were read, or whose fault is among the problems.
        failed: The names of those of them that gave no label.
        left_out: The images that the problems account for.
        listed_splits: The splits whose images a data.yaml or a list names.
        has_labels: Whether any image of any split has a label file that was read.
    """

    title = ""
    box_format = ""

    def __init__(self, split: str | None, crowds: bool = True) -> None:
        self.split = split
        self.crowds = crowds
        self.schema = Schema()
        self.records: dict[str, Record] = {}
        self.splits: set[str] = set()
        self.problems: list[BadRecord] = []
        self.opened: set[File] = set()
        self.failed: set[str] = set()
        self.left_out: set[File] = set()
        self.listed_splits: set[str] = set()
        self.has_labels = False

    @classmethod
    def sign(cls, tree: Tree) -> str:
        """Return the name of a file that shows the folder to be in this format, or else ""."""
        raise NotImplementedError

    def read(self, tree: Tree) -> None:
        raise NotImplementedError

    def target(self, record: Record, size: Size) -> Target:
        raise NotImplementedError

    def classes(self) -> list[str]:
        return list(self.schema.classes)

    def stated_size(self, record: Record) -> Size | None:
        return record.size

    def flaws(self, record: Record) -> Iterable[str]:
        """Return what is wrong with an image's labels, and shows only when they are decoded."""
        return ()

    def is_chosen(self, split: str) -> bool:
        """Return whether this is the one split that the user asked for."""
        return self.split is not None and split in (self.split, split_in(self.split))

    def add(self, record: Record) -> None:
        self.splits.update(record.splits)
        self.has_labels |= bool(record.source)
        if not record.is_in(self.split):
            return
        other = self.records.setdefault(record.image.name, record)
        if other is not record:
            raise Ambiguous(
                f"{other.source} and {record.source} both label {record.image.name}; choose one "
                "file or folder with annotations= (--annotations)"
            )

    def add_with_backgrounds(self, records: Sequence[Record]) -> None:
        """Add records of a format in which an image with no label file shows no object.

        A whole split without label files is another matter: test sets are published so.
        """
        labelled = {split for record in records if record.source for split in record.splits}
        bare: dict[str, list[Record]] = {}
        for record in records:
            if record.source or not record.splits or labelled.intersection(record.splits):
                self.add(record)
            else:
                bare.setdefault(record.splits[0], []).append(record)

        for split, own in bare.items():
            first = own[0].image.name
            what = f'the split "{split}" has {counted(len(own), "image")} and no label file'
            if split == "test":
                self.left_out.update(record.image for record in own)
                self.problems.append(Unlisted(first, f"{what}, so it is left out"))
                continue
            self.problems.append(BadRecord(first, f"{what}, so it is all background"))
            for record in own:
                self.add(record)

    def report_unpaired(self, file: File, error: Unpaired) -> None:
        self.opened.add(file)
        self.failed.add(file.name)
        self.left_out.update(error.images)
        self.problems.append(BadRecord(file.name, str(error)))

    def report_bad_objects(self, file: File, reasons: Sequence[str], kept: int) -> None:
        """Report the bad objects in one image's file, which raises if they are all that it has.

        The image would otherwise be trained on as background.
        """
        if reasons and not kept:
            raise VistxError(reasons[0])
        self.problems += [BadRecord(file.name, reason) for reason in reasons]

    @contextmanager
    def skipping(self, file: File, unless_it: str = "") -> Iterator[None]:
        """Report the file as unreadable if the block raises, and go on.

        Args:
            unless_it: What the file does that the opening cannot go on without, such as "lists
                the split". If it is given, the error ends the opening.
        """
        self.opened.add(file)
        try:
            yield
        except (OverLimit, Ambiguous):
            raise
        except VistxError as error:
            if unless_it:
                raise Ambiguous(f"{file.name}, which {unless_it}: {error}") from error
            self.failed.add(file.name)
            self.problems.append(BadFile(file.name, str(error)))


def background_images(tree: Tree, pairs: Sequence[tuple[File, File]]) -> list[File]:
    """Return the images that have no label file, and lie where labelled images do.

    Args:
        pairs: Each label file with its image.
    """
    paired = {image for _, image in pairs}
    folders = {folder_of(image.name) for image in paired}
    label_folders = {folder_of(file.name) for file, _ in pairs}
    are_labels_beside = bool(folders) and folders <= label_folders

    found = []
    for image in tree.images:
        folder = folder_of(image.name)
        is_in_set = are_labels_beside or folder in folders or "images" in folder.lower().split("/")
        if is_in_set and image not in paired:
            found.append(image)
    return found
