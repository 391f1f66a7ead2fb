"""The files of a labelled folder. A path in an annotation is looked up here, and never opened."""

import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from vistx._compat import cached_property
from vistx.data.folders import File, in_order, listing, printable, suffix_of
from vistx.data.formats.common.pairing import ImageIndex
from vistx.errors import VistxError
from vistx.images.files import SUFFIXES
from vistx.limits import Limits

YAML_SUFFIXES = (".yaml", ".yml")
ANNOTATION_SUFFIXES = frozenset(
    (".json", ".txt", ".xml", ".names", ".labels", ".csv", *YAML_SUFFIXES)
)
# No format here reads these. They are listed so that labels in them can be reported.
FOREIGN_TEXT_SUFFIXES = (".jsonl", ".ndjson", ".geojson", ".tsv")
FOREIGN_ARRAY_SUFFIXES = (".mat", ".npy", ".npz", ".nii")

_LISTED = SUFFIXES.union(ANNOTATION_SUFFIXES, FOREIGN_TEXT_SUFFIXES, FOREIGN_ARRAY_SUFFIXES)
_LFS_POINTER = b"version https://git-lfs"


class OverLimit(VistxError):
    """A limit is passed. It ends the opening, where a bad file would only be skipped."""


class Tree:
    """The images and annotation files below one folder.

    Args:
        root: The folder.
        annotations: The file or folder that the user chose as the labels, if any.
        limits: What may be read.
        enters: Says which of the root's own folders are listed. By default all are.
    """

    def __init__(
        self,
        root: Path,
        annotations: Path | None,
        limits: Limits,
        enters: Callable[[str], bool] | None = None,
    ) -> None:
        self.root = root
        self.limits = limits
        self.is_chosen = annotations is not None
        self.is_yaml_chosen = (
            annotations is not None and suffix_of(annotations.name) in YAML_SUFFIXES
        )

        files, self.skipped = listing(root, _LISTED, enters)
        self._own = _by_suffix(files)
        self._chosen = self._own
        if annotations is not None:
            self._chosen = _by_suffix(_below(annotations, root))
        if self.is_yaml_chosen:  # it holds no labels itself
            self._chosen[".txt"] = self._own.get(".txt", [])

        self.pictures = in_order(file for file in files if suffix_of(file.name) in SUFFIXES)
        # labelme exports each image once more, with its labels drawn on it.
        self.images = [file for file in self.pictures if "Visualization/" not in file.name]
        self._counts = {"objects": 0, "vertices": 0}

    @cached_property
    def index(self) -> ImageIndex:
        return ImageIndex(self.images)

    def annotations(self, *suffixes: str) -> list[File]:
        """Return the files that may hold the labels."""
        return sorted(file for suffix in suffixes for file in self._chosen.get(suffix, ()))

    def named(self, pattern: str, *suffixes: str) -> list[File]:
        """Return the files that go with the labels, such as class lists, the topmost first."""
        name = re.compile(f"/(?:{pattern})\\.[a-z]+$", re.IGNORECASE)
        groups = [self._chosen, self._own] if self.is_chosen else [self._own]
        found: list[File] = []
        for by_suffix in groups:
            files = [file for suffix in suffixes for file in by_suffix.get(suffix, ())]
            matching = [file for file in files if name.search(f"/{file.name}")]
            found += sorted(matching, key=lambda file: (file.name.count("/"), file.name))
        return list(dict.fromkeys(found))

    def read(self, file: File) -> bytes:
        return _bytes_of(file, self.limits.annotation_bytes)

    def text(self, file: File) -> str:
        return text_of(file, self.limits.annotation_bytes)

    def count_against_limits(self, file: File, objects: int, vertices: int = 0) -> None:
        """Add what a file holds to the set's totals, before the file is parsed."""
        for name, count in (("objects", objects), ("vertices", vertices)):
            self._counts[name] += count
            limit = getattr(self.limits, name)
            if self._counts[name] > limit:
                raise OverLimit(f"a set has at most {limit:,} {name}, got more with {file.name}")


def text_of(file: File, max_bytes: int) -> str:
    data = _bytes_of(file, max_bytes)
    try:
        return data.decode(json.detect_encoding(data))  # as json.loads decodes bytes
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise VistxError(
            f"line {line}: its encoding is not UTF-8, as the byte {error.object[error.start]:#x} "
            "shows; save it as UTF-8"
        ) from error


def ends_of(file: File, count: int) -> bytes:
    """Return the first and last `count` bytes, to tell a file's kind without parsing it."""
    try:
        with open(file.path, "rb") as opened:
            head = opened.read(count)
            size = opened.seek(0, os.SEEK_END)
            opened.seek(max(len(head), size - count))
            return (head + opened.read()).replace(b"\0", b"")  # UTF-16 has them between letters
    except OSError:
        return b""


def check_is_no_pointer(data: bytes) -> None:
    if data.startswith(_LFS_POINTER):
        raise VistxError("it is a Git LFS pointer, and not the file itself; run git lfs pull")


def _bytes_of(file: File, max_bytes: int) -> bytes:
    try:
        with open(file.path, "rb", buffering=0) as opened:
            size = os.fstat(opened.fileno()).st_size
            if size > max_bytes:
                raise OverLimit(f"{file.name} may have at most {max_bytes:,} bytes, got {size:,}")
            data = opened.read()
    except OSError as error:
        raise VistxError(error.strerror) from error
    check_is_no_pointer(data)
    return data


def _by_suffix(files: Iterable[File]) -> dict[str, list[File]]:
    found: dict[str, list[File]] = {}
    for file in files:
        found.setdefault(suffix_of(file.name), []).append(file)
    return found


def _below(annotations: Path, root: Path) -> list[File]:
    base = root if annotations.is_relative_to(root) else annotations.parent
    name = printable(annotations.relative_to(base).as_posix())
    if not annotations.is_dir():
        return [File(name, str(annotations))]
    files, _ = listing(annotations, _LISTED)
    return [File(f"{name}/{file.name}".removeprefix("./"), file.path) for file in files]
