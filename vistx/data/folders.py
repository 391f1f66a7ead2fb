"""Find the image files of a folder as people keep them."""

import os
import re
from collections import deque
from collections.abc import Callable, Container, Iterable
from pathlib import Path
from typing import NamedTuple

from vistx.images.files import SUFFIXES, StrPath

_CLUTTER = ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")
_DIGITS = re.compile(r"[0-9]+")


class File(NamedTuple):
    name: str  # as shown: the path below the folder, with forward slashes
    path: str


class Skipped(NamedTuple):
    name: str
    reason: str

    @property
    def pattern(self) -> str:
        """The reason without its numbers and quoted values, which is the same for those alike."""
        return re.sub(r"\d+|'.*'|, got .*", "", self.reason)


def clean_path(path: StrPath) -> Path:
    """A path as it is pasted: perhaps in quotes, perhaps starting with ~."""
    if Path(path).exists():
        return Path(path)
    return Path(os.path.expanduser(os.fspath(path).strip().strip("\"'\u201c\u201d\u2018\u2019")))


def is_clutter(name: str) -> bool:
    """For one part of a path: hidden files, and what systems leave in folders."""
    return name.startswith(".") or name in _CLUTTER


def natural_key(name: str) -> tuple[str, str]:
    """Sorts 2 before 10, ignores case, and keeps the files of a folder together."""
    padded = _DIGITS.sub(lambda digits: digits[0].zfill(24), name.casefold())
    return padded.replace("/", "\0"), name


def printable(name: str) -> str:
    """A name whose bytes are not UTF-8 could not be sent to a browser or written as JSON."""
    return name.encode(errors="replace").decode()


def suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower()


def in_order(files: Iterable[File]) -> list[File]:
    return sorted(files, key=lambda file: natural_key(file.name))


def listing(
    root: Path, suffixes: Container[str] = SUFFIXES, enters: Callable[[str], bool] | None = None
) -> tuple[list[File], list[Skipped]]:
    """Return the files of these kinds below `root`, and the folders that cannot be listed.

    `enters` says by its name whether one of the root's own folders is listed.
    """
    files, skipped, seen = [], [], set()
    folders = deque([("", os.fspath(root))])
    while folders:
        prefix, folder = folders.popleft()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            skipped.append(Skipped(prefix or root.name, error.strerror or str(error)))
            continue
        for entry in entries:
            if is_clutter(entry.name):
                continue
            if enters and not prefix and not enters(entry.name) and os.path.isdir(entry):
                continue
            name = prefix + printable(entry.name)
            if entry.is_symlink() and os.path.isdir(entry):
                # Links go last, so that a folder keeps its own name. One above the root is a loop.
                if not root.resolve().is_relative_to(os.path.realpath(entry)):
                    folders.append((name + "/", entry.path))
            elif entry.is_dir(follow_symlinks=False):
                folders.appendleft((name + "/", entry.path))
            elif suffix_of(name) in suffixes:
                files.append(File(name, entry.path))
    return files, skipped
