"""Find the set that a folder of images is a part of, such as `set` for `set/images/train`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from vistx.data.folders import suffix_of
from vistx.data.formats.common.names import SPLIT_FOLDER, is_image_folder, is_label_folder
from vistx.data.formats.common.tree import YAML_SUFFIXES, FileTree

# A folder with a name such as `images`, `train_imgs`, `JPEGImages` or `val2017`.
_PART_OF_A_SET = re.compile(
    rf"((train|val|valid|test)[_-])?((jpeg|png)?images?|imgs?)([_-](train|val|valid|test))?"
    rf"|leftimg8bit|{SPLIT_FOLDER.pattern}",
    re.IGNORECASE,
)


def enclosing_sets(tree: FileTree) -> Iterator[FileTree]:
    """Yield the folders above a tree that may hold its labels, the nearest first.

    The search goes up only through folders that are named as the parts of a set are. It yields a
    folder only if something directly in it may be labels.
    """
    folder = tree.root
    if not _PART_OF_A_SET.fullmatch(folder.name):
        folder = folder.parent  # the tree may be one clip, as `set/images/clip7` is
    while _PART_OF_A_SET.fullmatch(folder.name):
        if any(_may_hold_labels(sibling) for sibling in _siblings(folder)):
            yield _list_parent(folder, tree)
        folder = folder.parent


def whole_set_of_split(tree: FileTree) -> FileTree | None:
    """Return the whole set if a tree is one split of it, as `set/val` is, and otherwise None."""
    if tree.has_chosen_labels or not SPLIT_FOLDER.fullmatch(tree.root.name):
        return None
    for sibling in _siblings(tree.root):
        if _may_hold_labels(sibling) or SPLIT_FOLDER.fullmatch(sibling.name):
            return _list_parent(tree.root, tree)
    return None


def _list_parent(folder: Path, tree: FileTree) -> FileTree:
    """List the parent of a folder, under the limits of `tree`.

    Only the sub-folders that may be part of a set are entered, so that opening ~/images does not
    list the whole home folder.
    """

    def may_be_part_of_set(name: str) -> bool:
        if name == folder.name or name.lower() == "imagesets":
            return True
        if is_image_folder(name) or is_label_folder(name):
            return True
        return bool(_PART_OF_A_SET.fullmatch(name))

    return FileTree(folder.parent, annotations=None, limits=tree.limits, enters=may_be_part_of_set)


def _siblings(folder: Path) -> list[os.DirEntry[str]]:
    """Return the other files and folders in a folder's parent, or none if it cannot be listed."""
    try:
        return [entry for entry in os.scandir(folder.parent) if entry.name != folder.name]
    except OSError:
        return []


def _may_hold_labels(entry: os.DirEntry[str]) -> bool:
    """Return whether a file or folder is named for labels, or is a JSON or YAML file."""
    if os.path.isdir(entry):
        return is_label_folder(entry.name)
    stem = entry.name.rpartition(".")[0]
    return is_label_folder(stem) or suffix_of(entry.name) in (".json", *YAML_SUFFIXES)
