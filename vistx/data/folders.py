"""List, name and sort the files of a folder, allowing for links, system files and odd names."""

import os
import re
from collections import deque
from collections.abc import Callable, Container, Iterable
from pathlib import Path
from typing import NamedTuple

from vistx.images.files import SUFFIXES, StrPath

# macOS, Synology drives and Windows leave these in folders.
_CLUTTER = ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")
# A pasted path may be in straight or curly quotes.
_QUOTES = "\"'\u201c\u201d\u2018\u2019"
_DIGITS = re.compile(r"[0-9]+")
# Numbers are padded with zeros to this width, so that they sort by value. A 64-bit id has 20.
_NUMBER_WIDTH = 24


class File(NamedTuple):
    """A file that was found in a folder.

    Attributes:
        name: The path below that folder, with forward slashes. This is what the user is shown.
        path: The path by which the file is opened.
    """

    name: str
    path: str


class Skipped(NamedTuple):
    """A file, folder or record that was left out, with the reason in words."""

    name: str
    reason: str

    @property
    def pattern(self) -> str:
        """A key that similar reasons share: "line : bad box" for "line 7: bad box, got 3"."""
        # This removes digits, all from the first quote to the last, and a final ", got ...".
        return re.sub(r"\d+|'.*'|, got .*", "", self.reason)


def clean_path(path: StrPath) -> Path:
    """Strip the spaces and quotes from a pasted path and expand its ~, unless it exists as is."""
    if Path(path).exists():
        return Path(path)
    unquoted = os.fspath(path).strip().strip(_QUOTES)
    return Path(os.path.expanduser(unquoted))


def is_clutter(name: str) -> bool:
    """Return whether a file or a folder of this name is hidden, or was left by the system."""
    return name.startswith(".") or name in _CLUTTER


def natural_key(name: str) -> tuple[str, str]:
    """Return a sort key that puts 2 before 10, ignores case and keeps a folder's files together."""
    padded = _DIGITS.sub(lambda digits: digits[0].zfill(_NUMBER_WIDTH), name.casefold())
    # NUL sorts before every other character, so "cat/9.png" comes before "cat 2/1.png".
    return padded.replace("/", "\0"), name


def to_valid_utf8(name: str) -> str:
    """Replace the bytes of a file name that are not UTF-8 with "?".

    A name with such bytes could not be sent to a browser or written as JSON.
    """
    return name.encode(errors="replace").decode()


def suffix_of(name: str) -> str:
    """Return the suffix of a file name in lower case, such as ".jpg".

    For a name without a dot, this returns the last character, which matches no suffix.
    """
    return name[name.rfind(".") :].lower()


def sort_by_name(files: Iterable[File]) -> list[File]:
    """Return the files in the order of `natural_key`."""
    return sorted(files, key=lambda file: natural_key(file.name))


def list_files(
    root: Path,
    suffixes: Container[str] = SUFFIXES,
    should_enter: Callable[[str], bool] | None = None,
) -> tuple[list[File], list[Skipped]]:
    """List the files below a folder. No folder is listed twice.

    Links are followed, except to a folder above `root`, which would bring in all that is beside it.

    Args:
        root: The folder.
        suffixes: The lower-case suffixes of the files to return. By default, those of images.
        should_enter: Called with each name directly in `root`. If that is a folder's, it is listed
            only if this returns True. By default, all are listed.

    Returns:
        The files, unsorted, and the folders that could not be listed.
    """
    files = []
    skipped = []
    visited = set()
    # Each entry is (the prefix of the files' names, such as "cats/", the folder's path).
    waiting = deque([("", os.fspath(root))])
    while waiting:
        prefix, folder = waiting.popleft()
        real_path = os.path.realpath(folder)
        if real_path in visited:
            continue
        visited.add(real_path)

        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            skipped.append(Skipped(prefix or root.name, error.strerror or str(error)))
            continue

        is_root = not prefix
        for entry in entries:
            if is_clutter(entry.name):
                continue
            is_unwanted = is_root and should_enter is not None and not should_enter(entry.name)
            if is_unwanted and os.path.isdir(entry):
                continue
            name = prefix + to_valid_utf8(entry.name)
            if entry.is_symlink() and os.path.isdir(entry):
                leads_above_root = root.resolve().is_relative_to(os.path.realpath(entry))
                if not leads_above_root:
                    # A link goes to the back of the queue and a real folder to the front, so that
                    # a folder with both is listed under its real path.
                    waiting.append((name + "/", entry.path))
            elif entry.is_dir(follow_symlinks=False):
                waiting.appendleft((name + "/", entry.path))
            elif suffix_of(name) in suffixes:
                files.append(File(name, entry.path))
    return files, skipped
