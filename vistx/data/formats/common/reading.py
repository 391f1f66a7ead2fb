"""Keep a log of the annotation files that are read, and of the problems in them.

Most problems affect only a line, a record or a file, and the rest of the dataset opens. They end
up in the Dataset's `.skipped`, and `vistx check` reports them by their class: `BadFile` as an
error, `BadRecord` as a warning and `Unlisted` as a note. Only the exceptions `Ambiguous` and
`OverLimit` stop a dataset from opening.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from vistx.data.folders import File, Skipped
from vistx.data.formats.common.names import split_named_in
from vistx.data.formats.common.pairing import Unpaired
from vistx.data.formats.common.tree import OverLimit
from vistx.errors import VistxError


class BadRecord(Skipped):
    """A fault that is only a warning, such as a bad line in a file whose other lines are read.

    It is also the base class of the other two, so tell the three apart by `type`.
    """


class BadFile(BadRecord):
    """An annotation file of which nothing can be read."""


class Unlisted(BadRecord):
    """A file that is in the folder, but is not part of the dataset."""


class Ambiguous(VistxError):
    """An error that stops a dataset from opening, where any other would only skip a file.

    The files can be read in several ways, or the one that would settle that is bad.
    """


class ReadingLog:
    """A log of the files that a reader has read, and of what was wrong with them.

    Args:
        requested_split: The split that the user asked for, or None for all. A file that defines
            this split must be readable, whereas a file that defines another may be skipped.

    Attributes:
        problems: What was wrong, in the order in which it was found.
        handled: The files that were read, or whose fault is among the problems. Any other file
            that looks like labels is reported afterwards as not read.
        failed: The names of the handled files that gave no label.
        left_out: The images that are missing from the dataset because of one of the problems.
        listed_splits: The splits whose images are named by a data.yaml or a list.
    """

    def __init__(self, requested_split: str | None = None) -> None:
        self.requested_split = requested_split
        self.problems: list[BadRecord] = []
        self.handled: set[File] = set()
        self.failed: set[str] = set()
        self.left_out: set[File] = set()
        self.listed_splits: set[str] = set()

    def is_requested(self, split: str) -> bool:
        """Return whether the user asked for this split alone, in any spelling."""
        if self.requested_split is None:
            return False
        return split in (
            self.requested_split,
            split_named_in(self.requested_split),
        )  # "valid" is "val"

    @contextmanager
    def reading(
        self, file: File, *, is_essential: bool = False, purpose: str = ""
    ) -> Iterator[None]:
        """Mark a file as handled. If the block raises `VistxError`, report the file and go on.

        `Ambiguous` and `OverLimit` are not caught.

        Args:
            file: The file that the block reads.
            is_essential: Whether the dataset cannot be opened without the file. An error is then
                raised as `Ambiguous`.
            purpose: What the file does, for that error's message, such as "lists the split".
        """
        self.handled.add(file)
        try:
            yield
        except (OverLimit, Ambiguous):
            raise
        except VistxError as error:
            if is_essential:
                raise Ambiguous(f"{file.name}, which {purpose}: {error}") from error
            self.failed.add(file.name)
            self.report_bad_file(file.name, str(error))

    def report_bad_record(self, file_name: str, reason: str) -> None:
        """Report a bad line or record in a file of which the rest is read."""
        self.problems.append(BadRecord(file_name, reason))

    def report_bad_file(self, file_name: str, reason: str) -> None:
        """Report a file of labels that is not read at all."""
        self.problems.append(BadFile(file_name, reason))

    def report_note(self, file_name: str, reason: str) -> None:
        """Note a file that is left out, although it may be valid. That is not a fault."""
        self.problems.append(Unlisted(file_name, reason))

    def report_unpaired(self, file: File, error: Unpaired) -> None:
        """Warn of a label file that fits no image, or several. The file itself may be valid."""
        self.handled.add(file)
        self.failed.add(file.name)
        self.left_out.update(error.candidates)
        self.report_bad_record(file.name, str(error))

    def report_bad_objects(self, file: File, reasons: Sequence[str], *, good_objects: int) -> None:
        """Report the bad objects in one image's label file. Call this inside `reading`.

        Args:
            file: The label file.
            reasons: What is wrong with each bad object. It may be empty.
            good_objects: The number of the file's objects that could be read.

        Raises:
            VistxError: If all objects are bad. That ends the block before it adds the image, which
                would otherwise seem to show no objects.
        """
        if reasons and not good_objects:
            raise VistxError(reasons[0])
        for reason in reasons:
            self.report_bad_record(file.name, reason)
