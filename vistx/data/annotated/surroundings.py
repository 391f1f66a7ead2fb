"""Find the set that a folder of images is a part of, such as `set` for `set/images/train`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from vistx.data.folders import suffix_of
from vistx.data.formats.common.names import SPLIT_FOLDER, is_image_folder, is_label_folder
from vistx.data.formats.common.tree import YAML_SUFFIXES, Tree

_PART_OF_A_SET = re.compile(
    rf"((train|val|valid|test)[_-])?((jpeg|png)?images?|imgs?)([_-](train|val|valid|test))?"
    rf"|leftimg8bit|{SPLIT_FOLDER.pattern}",
    re.IGNORECASE,
)


def sets_around(tree: Tree) -> Iterator[Tree]:
    """Yield the folders above the tree that may have its labels, the nearest first.

    It goes up only through folders that are named as the parts of a set are, and only where
    something beside them may be labels.
    """
    folder = tree.root
    if not _PART_OF_A_SET.fullmatch(folder.name):  # it may be one clip of set/images
        folder = folder.parent
    while _PART_OF_A_SET.fullmatch(folder.name):
        if any(map(_may_hold_labels, _siblings(folder))):
            yield _tree_above(folder, tree)
        folder = folder.parent


def set_of_split(tree: Tree) -> Tree | None:
    """Return the whole set, if the tree is one split of it, as `set/val` is."""
    if tree.is_chosen or not SPLIT_FOLDER.fullmatch(tree.root.name):
        return None
    for entry in _siblings(tree.root):
        if _may_hold_labels(entry) or SPLIT_FOLDER.fullmatch(entry.name):
            return _tree_above(tree.root, tree)
    return None


def _tree_above(folder: Path, tree: Tree) -> Tree:
    """List only what may be part of a set, so that ~/images does not list the home folder."""

    def enters(name: str) -> bool:
        is_named = is_image_folder(name) or is_label_folder(name) or name.lower() == "imagesets"
        return is_named or name == folder.name or bool(_PART_OF_A_SET.fullmatch(name))

    return Tree(folder.parent, None, tree.limits, enters)


def _siblings(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return [entry for entry in os.scandir(folder.parent) if entry.name != folder.name]
    except OSError:
        return []


def _may_hold_labels(entry: os.DirEntry[str]) -> bool:
    if os.path.isdir(entry):
        return is_label_folder(entry.name)
    is_named = is_label_folder(entry.name.rpartition(".")[0])
    return is_named or suffix_of(entry.name) in (".json", *YAML_SUFFIXES)
