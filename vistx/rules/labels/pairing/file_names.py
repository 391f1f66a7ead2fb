"""Tell by their names which image a label file belongs to, without assuming a naming rule."""

import os
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from vistx.data.folders import suffix_of
from vistx.data.outputs.names import file_key
from vistx.images.files import SUFFIXES

# The listings of this many folders are cached. A set's items read from only a few folders.
_KEPT_LISTINGS = 16


class _Folder(NamedTuple):
    """A folder with the time of its last change, by which its listing is cached."""

    path: str
    changed_at: int


def find_other_owner(file: str, image_file: str, opened: Sequence[str]) -> str | None:
    """Return the other image that a label file is named after, or None if there is none.

    For the image "images/a.jpg" and the file "masks/b.png", that is "images/b.jpg". It counts only
    if the image's own label file, "masks/a.png", exists and was not opened.

    Args:
        file: A file that the item has opened.
        image_file: The item's image.
        opened: All the files that the item has opened besides its image.
    """
    if file_key(file) == file_key(image_file):
        return None
    own_files = []
    for namesake in _namesakes(image_file, beside=file):
        if suffix_of(namesake) == suffix_of(file):
            own_files.append(namesake)
    if not own_files or any(os.path.abspath(path) in own_files for path in opened):
        return None
    for namesake in _namesakes(file, beside=image_file):
        if suffix_of(namesake) in {*SUFFIXES, suffix_of(image_file)}:
            return namesake
    return None


def are_in_matching_folders(file: str, other: str) -> bool:
    """Return whether the folders of two files hold the same names, as told by `file_key`."""
    return _have_same_keys(_folder_of(file), _folder_of(other))


def _namesakes(file: str, beside: str) -> list[str]:
    """Return the other files with the same `file_key` as `file`, in the folder of `beside`."""
    paths = _paths_by_key(_folder_of(beside)).get(file_key(file), [])
    return [path for path in paths if path != os.path.abspath(file)]


def _folder_of(file: str) -> _Folder:
    path = os.path.dirname(os.path.abspath(file))
    return _Folder(path, os.stat(path).st_mtime_ns)


@lru_cache(_KEPT_LISTINGS)
def _have_same_keys(first: _Folder, second: _Folder) -> bool:
    return _paths_by_key(first).keys() == _paths_by_key(second).keys()


@lru_cache(_KEPT_LISTINGS)
def _paths_by_key(folder: _Folder) -> dict[str, list[str]]:
    paths: dict[str, list[str]] = {}
    for name in sorted(os.listdir(folder.path)):
        paths.setdefault(file_key(name), []).append(os.path.join(folder.path, name))
    return paths
