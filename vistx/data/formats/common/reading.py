"""Keep a log of the annotation files that are read, and of the problems in them.

Most problems affect only a line, a record or a file, and the rest of the dataset opens. They end
up in the Dataset's `.skipped`, and `vistx check` reports them by their class: `BadFile` as an
error, `BadRecord` as a warning and `Unlisted` as a note. Only the exceptions `Ambiguous` and
`OverLimit` stop a dataset from opening.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from vistx.data.folders import File, Skipped
from vistx.data.formats.common.names import split_in
from vistx.data.formats.common.pairing import Unpaired
from vistx.data.formats.common.tree import OverLimit
from vistx.errors import VistxError


class BadRecord(Skipped):
    """A bad line or record of an annotation file. The rest of the file is read."""


class BadFile(BadRecord):
    """An annotation file of which nothing can be read."""


class Unlisted(BadRecord):
    """A file that is in the folder, but is not part of the dataset."""


class Ambiguous(VistxError):
    """The files allow several interpretations, or an essential one is bad. Opening stops."""


class ReadingLog:
    """A log of the files that a reader has read, and of what was wrong with them.

    Args:
        requested_split: The split that the user asked for, or None for all. A file that defines
            this split must be readable, whereas a file that defines another may be skipped.

    Attributes:
        problems: What was wrong, in the order in which it was found.
        opened: The files that were read, or whose fault is among the problems. Any other file that
            looks like labels is reported afterwards as not read.
        failed: The names of the opened files that gave no label.
        left_out: The images that are missing from the dataset because of one of the problems.
        listed_splits: The splits whose images are named by a data.yaml or a list.
    """

    def __init__(self, requested_split: str | None = None) -> None:
        self.requested_split = requested_split
        self.problems: list[BadRecord] = []
        self.opened: set[File] = set()
        self.failed: set[str] = set()
        self.left_out: set[File] = set()
        self.listed_splits: set[str] = set()

    def is_requested(self, split: str) -> bool:
        """Return whether the user asked for this split alone, in any spelling."""
        if self.requested_split is None:
            return False
        return split in (self.requested_split, split_in(self.requested_split))

    @contextmanager
    def reading(self, file: File, *, essential_role: str = "") -> Iterator[None]:
        """Mark a file as opened. If the block raises `VistxError`, report the file and go on.

        `Ambiguous` and `OverLimit` are not caught.

        Args:
            file: The file that the block reads.
            essential_role: What the file does, if the dataset cannot be opened without it, such as
                "lists the split". An error is then raised as `Ambiguous`, with these words.
        """
        self.opened.add(file)
        try:
            yield
        except (OverLimit, Ambiguous):
            raise
        except VistxError as error:
            if essential_role:
                raise Ambiguous(f"{file.name}, which {essential_role}: {error}") from error
            self.failed.add(file.name)
            self.report_bad_file(file.name, str(error))

    def report_bad_record(self, file_name: str, reason: str) -> None:
        """Report a bad line or record in a file of which the rest is read."""
        self.problems.append(BadRecord(file_name, reason))

    def report_bad_file(self, file_name: str, reason: str) -> None:
        """Report a file of labels that is not read at all."""
        self.problems.append(BadFile(file_name, reason))

    def report_unlisted(self, file_name: str, reason: str) -> None:
        """Report a file that is left out, although it may be valid."""
        self.problems.append(Unlisted(file_name, reason))

    def report_unpaired(self, file: File, error: Unpaired) -> None:
        """Report a label file that fits no image, or several."""
        self.opened.add(file)
        self.failed.add(file.name)
        self.left_out.update(error.candidates)
        self.report_bad_record(file.name, str(error))

    def report_bad_objects(self, file: File, reasons: Sequence[str], *, good_objects: int) -> None:
        """Report the bad objects in the label file of one image. Call this inside `reading`.

        Args:
            file: The label file.
            reasons: What is wrong with each bad object. It may be empty.
            good_objects: The number of the file's objects that could be read.

        Raises:
            VistxError: If all objects are bad, so that the image is not trained on as background.
        """
        if reasons and not good_objects:
            raise VistxError(reasons[0])
        for reason in reasons:
            self.report_bad_record(file.name, reason)
