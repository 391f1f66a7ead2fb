"""Find the dataset root above a folder of images, such as `coco` for `coco/images/train`.

The user may give only the folder of images, while the annotation files are further up. A `FileTree`
is the listing of all images and annotation files below one folder, its `root`.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from vistx.data.folders import suffix_of
from vistx.data.formats.common.names import SPLIT_FOLDER, is_image_folder, is_label_folder
from vistx.data.formats.common.tree import YAML_SUFFIXES, FileTree
from vistx.limits import Limits

# The whole name of a folder that is normally inside a dataset root, and not the root itself.
_STANDARD_SUBFOLDER = re.compile(
    rf"""
    ((train|val|valid|test)[_-])? ((jpeg|png)?images?|imgs?) ([_-](train|val|valid|test))?
                                # images, train_imgs, images_val, JPEGImages
    | leftimg8bit               # the images of Cityscapes
    | {SPLIT_FOLDER.pattern}    # train, val2017
    """,
    re.IGNORECASE | re.VERBOSE,
)


def enclosing_trees(tree: FileTree) -> Iterator[FileTree]:
    """Yield a listing of each folder above a tree that may contain its labels, the nearest first.

    The search moves up from a folder as long as it has a standard name, such as `train` or
    `images`. A first folder of another name, such as `clip7`, is passed over with its siblings.
    The parent of a standard folder is yielded if one of that folder's siblings may be labels::

        coco/                  yielded second, because of annotations/; the search ends here
            annotations/
            images/            yielded first, because of train.json
                train.json
                train/         tree.root
    """
    folder = tree.root
    if not _STANDARD_SUBFOLDER.fullmatch(folder.name):
        folder = folder.parent  # the first folder may have any name, as in `coco/images/clip7`
    while _STANDARD_SUBFOLDER.fullmatch(folder.name):
        if any(_may_hold_labels(sibling) for sibling in _siblings(folder)):
            yield _parent_tree(folder, tree.limits)
        folder = folder.parent


def whole_dataset_of_split(tree: FileTree) -> FileTree | None:
    """Return a listing of the parent if a tree is one split of it, as `pets/val` is, or else None.

    `enclosing_trees` is for a folder that has no labels. This is for one that has them, but must
    number its classes as the other splits do. It requires a sibling that is another split or may be
    labels. If the user chose the labels with `load_annotated(annotations=...)`, it returns None.
    """
    if tree.has_chosen_labels or not SPLIT_FOLDER.fullmatch(tree.root.name):
        return None
    for sibling in _siblings(tree.root):
        if _may_hold_labels(sibling) or SPLIT_FOLDER.fullmatch(sibling.name):
            return _parent_tree(tree.root, tree.limits)
    return None


def _parent_tree(folder: Path, limits: Limits) -> FileTree:
    """Return a listing of a folder's parent, without the sub-folders that look unrelated.

    Otherwise, opening ~/images would list the whole home folder.
    """

    def should_enter(name: str) -> bool:
        if name == folder.name or name.lower() == "imagesets":  # VOC's lists of splits
            return True
        # A name such as `raw_images` or `masks_v2` is not standard. It is enough to list a folder,
        # but not to move the search further up.
        if is_image_folder(name) or is_label_folder(name):
            return True
        return bool(_STANDARD_SUBFOLDER.fullmatch(name))

    return FileTree(folder.parent, annotations=None, limits=limits, should_enter=should_enter)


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
