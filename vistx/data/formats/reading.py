"""What every format gives: a record for each image, and what was wrong with the files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from vistx.data.folders import File, Skipped
from vistx.data.formats.tree import OverLimit, Tree, Unpaired, folder_of, split_in
from vistx.data.schema import Schema
from vistx.errors import VistxError
from vistx.transforms._sizes import Size

Target = dict[str, torch.Tensor]

_CLASS_LISTS = "_?classes|labels|class_?names"


class BadRecord(Skipped):
    """A line or a record of an annotation file. The rest of the file is read."""


class BadFile(BadRecord):
    """An annotation file of which nothing can be read."""


class Unlisted(BadRecord):
    """Images in the folder that are no part of the set."""


class Ambiguous(VistxError):
    """Two readings fit."""


class Record(NamedTuple):
    image: File
    source: str  # the name of the file that labels it; empty for a background image
    data: Any  # the format's own, from which it makes the target
    size: Size | None = None  # as the file states it
    splits: Sequence[str] = ()  # those that the files name, which go before that of its folder

    @property
    def own_splits(self) -> Sequence[str]:
        return self.splits or [*filter(None, [split_in(folder_of(self.image.name))])]

    def is_in(self, split: str | None) -> bool:
        if split is None or split in (splits := self.own_splits):
            return True
        is_usual = re.fullmatch("[a-z]+", split)  # "valid" is "val", but "val2014" is only itself
        return split_in(split) in splits if is_usual else split in self.image.name.split("/")[:-1]


class Reading:
    """A subclass reads one format. It keeps little, and makes each target when that is asked."""

    title = box_format = ""

    def __init__(self, split: str | None, crowds: bool = True) -> None:
        self.split, self.crowds, self.schema = split, crowds, Schema()
        self.problems: list[BadRecord] = []
        self.splits: set[str] = set()
        self.records: dict[str, Record] = {}

    @classmethod
    def sign(cls, tree: Tree) -> str:
        """The name of a file that shows the folder to be in this format, or nothing."""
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
        """What is wrong with its labels, and shows only when they are decoded."""
        return ()

    def add(self, record: Record) -> None:
        self.splits.update(record.own_splits)
        if not record.is_in(self.split):
            return
        if (other := self.records.setdefault(record.image.name, record)) is not record:
            raise Ambiguous(
                f"{other.source} and {record.source} both label {record.image.name}; choose one "
                "file or folder with annotations= (--annotations)"
            )

    def unlabelled(self, tree: Tree, paired: set[File]) -> list[File]:
        """Those with no file of their own. Where labels have a folder, so have the images."""
        folders = {folder_of(image.name) for image in paired}
        every = {folder_of(image.name) for image in tree.images}
        is_beside = bool(folders) and folders <= {
            folder_of(x.name) for x in tree.annotations(".txt", ".xml")
        }
        folders |= {x for x in every if is_beside or "images" in x.lower().split("/")}
        return [x for x in tree.images if x not in paired and folder_of(x.name) in folders]

    @contextmanager
    def skipping(self, file: File, kind: type[BadRecord] = BadFile, at: str = "") -> Iterator[None]:
        try:
            yield
        except (OverLimit, Ambiguous):
            raise
        except VistxError as error:
            kind = BadRecord if isinstance(error, Unpaired) else kind
            self.problems.append(kind(file.name, f"{at}{error}"))

    def listed_classes(self, tree: Tree) -> list[str]:
        """From a file with a name on each line."""
        for file in [*tree.named(_CLASS_LISTS, ".txt"), *tree.named("[^/]*", ".names")][:1]:
            with self.skipping(file):
                return [
                    line.strip() or str(n)
                    for n, line in enumerate(tree.text(file).strip().splitlines())
                ]
        return []
