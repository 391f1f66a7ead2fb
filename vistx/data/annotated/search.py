"""Search a folder, and then the folders that enclose it, for labels that vistx can read."""

from typing import NamedTuple

from vistx.data.annotated.sniffing import is_named_for_labels
from vistx.data.annotated.surroundings import enclosing_trees
from vistx.data.annotated.unread import find_unread_labels
from vistx.data.formats import ReaderClass, detect_format
from vistx.data.formats.common.reading import BadRecord
from vistx.data.formats.common.tree import FileTree


class FoundLabels(NamedTuple):
    """The outcome of the search for a folder's labels.

    Attributes:
        tree: The files to read: those of the folder itself, or of the dataset root above it.
        reader_class: The format to read them in, or None if no format was detected or requested.
        unread: If no format was detected, a report for each file that looks like labels anyway.
    """

    tree: FileTree
    reader_class: ReaderClass | None
    unread: list[BadRecord]


def find_labels(tree: FileTree, requested: ReaderClass | None = None) -> FoundLabels:
    """Return where a folder's labels are, and in which format.

    Args:
        tree: The files of the folder.
        requested: The format that the user asked for, if any. It is returned even if it is not
            detected anywhere, so that its reader can say what is wrong with the files.
    """
    reader_class = _detect(tree, requested)
    if reader_class:
        return FoundLabels(tree, reader_class, unread=[])

    unread_nearby: list[BadRecord] = []
    if not tree.has_chosen_labels:  # `load_annotated(annotations=...)` rules out other places
        for wider_tree in enclosing_trees(tree):
            reader_class = _detect(wider_tree, requested)
            if reader_class:
                return FoundLabels(wider_tree, reader_class, unread=[])
            if not unread_nearby:
                # A folder further up may have unrelated files, so only label-like names count.
                unread = find_unread_labels(wider_tree, reader=None)
                unread_nearby = [problem for problem in unread if is_named_for_labels(problem.name)]

    unread = find_unread_labels(tree, reader=None)
    return FoundLabels(tree, requested, unread or unread_nearby)


def _detect(tree: FileTree, requested: ReaderClass | None) -> ReaderClass | None:
    """Return the format that a tree is in. If one is requested, no other is tried."""
    if requested is None:
        return detect_format(tree)
    if requested.detect(tree):
        return requested
    return None
