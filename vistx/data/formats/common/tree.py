"""List the files of a labelled folder, and read them within limits on their size and content.

A path that is written in an annotation file is only ever looked up in this listing. It is never
opened, so it cannot lead out of the folder.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from vistx._compat import cached_property
from vistx.data.folders import File, list_files, sort_by_name, suffix_of, to_valid_utf8
from vistx.data.formats.common.names import depth_of
from vistx.data.formats.common.pairing import ImageIndex
from vistx.errors import VistxError
from vistx.images.files import SUFFIXES
from vistx.limits import Limits

YAML_SUFFIXES = (".yaml", ".yml")

ANNOTATION_SUFFIXES = frozenset(
    (".json", ".txt", ".xml", ".names", ".labels", ".csv", *YAML_SUFFIXES)
)
"""The suffixes of the files that the formats read. The web app accepts these as uploads.

A `FileTree` does not list files of unknown suffixes, so a format with a new one adds it here.
"""

# No format reads these. They are listed so that labels in them can be reported as not read.
FOREIGN_TEXT_SUFFIXES = (".jsonl", ".ndjson", ".geojson", ".tsv")
FOREIGN_ARRAY_SUFFIXES = (".mat", ".npy", ".npz", ".nii")

ANY_STEM = "[^/]*"
"""The pattern with which `FileTree.find_files` matches a file of any name."""

_LISTED_SUFFIXES = SUFFIXES.union(
    ANNOTATION_SUFFIXES, FOREIGN_TEXT_SUFFIXES, FOREIGN_ARRAY_SUFFIXES
)
_LFS_POINTER_START = b"version https://git-lfs"


class OverLimit(VistxError):
    """A limit is exceeded. A bad file is only skipped, but this stops the dataset from opening."""


class FileTree:
    """The images and annotation files below one folder.

    A file's `name` is its path below that folder, such as `images/val/1.jpg`.

    Args:
        root: The folder.
        annotations: The file or folder that the user gave `load_annotated` as the labels, if any.
            It may be outside `root`.
        limits: The maximum bytes of an annotation file, and objects and vertices of the dataset.
        should_enter: Given the name of a folder directly in `root`, returns whether to list it.

    Attributes:
        all_images: Every image file, in natural order.
        images: The same, without the previews that a labelling tool has exported.
        skipped: The folders that could not be listed.
        has_chosen_labels: Whether `annotations` was given.
        has_chosen_yaml: Whether `annotations` is a YAML file.
    """

    def __init__(
        self,
        root: Path,
        annotations: Path | None,
        limits: Limits,
        should_enter: Callable[[str], bool] | None = None,
    ) -> None:
        self.root = root
        self.limits = limits
        self.has_chosen_labels = annotations is not None
        self.has_chosen_yaml = (
            annotations is not None and suffix_of(annotations.name) in YAML_SUFFIXES
        )

        files, self.skipped = list_files(root, _LISTED_SUFFIXES, should_enter)
        self._root_files = _group_by_suffix(files)
        if annotations is None:
            self._annotation_files = self._root_files
        else:
            self._annotation_files = _group_by_suffix(_list_chosen(annotations, root))
        if self.has_chosen_yaml:
            # A data.yaml holds no labels itself. They are in the text files below the root.
            self._annotation_files[".txt"] = self._root_files.get(".txt", [])

        self.all_images = sort_by_name(file for file in files if suffix_of(file.name) in SUFFIXES)
        # labelme exports each image once more with its labels drawn on it, to a folder such as
        # SegmentationClassVisualization.
        self.images = [file for file in self.all_images if "Visualization/" not in file.name]

        self._object_count = 0
        self._vertex_count = 0

    @cached_property
    def index(self) -> ImageIndex:
        """The index in which the image of a label file, or of a written path, is looked up."""
        return ImageIndex(self.images)

    def annotation_files(self, *suffixes: str) -> list[File]:
        """Return the files with these suffixes that may hold the labels, sorted by name.

        If the user chose where the labels are, only the files there are returned.
        """
        return sorted(_select(self._annotation_files, suffixes))

    def find_files(self, stem_pattern: str, *suffixes: str) -> list[File]:
        """Return files that accompany the labels, such as class lists, by their names.

        Files among the labels that the user chose come first, and then the rest of the folder.
        Within each of the two, the topmost files come first.

        Args:
            stem_pattern: A regular expression for the name without its suffix, in any letter case.
                It may include the folders just above the file, as "imagesets/[a-z]+" does.
            suffixes: The suffixes that the file may have, such as ".txt".
        """
        pattern = re.compile(f"/(?:{stem_pattern})\\.[a-z]+$", re.IGNORECASE)
        groups = [self._root_files]
        if self.has_chosen_labels:
            groups.insert(0, self._annotation_files)

        found: list[File] = []
        for by_suffix in groups:
            files = _select(by_suffix, suffixes)
            matching = [file for file in files if pattern.search(f"/{file.name}")]
            found += sorted(matching, key=lambda file: (depth_of(file.name), file.name))
        return list(dict.fromkeys(found))  # a file may be in both groups

    def read_bytes(self, file: File) -> bytes:
        """Return a file's content. Raise `VistxError` if unreadable, `OverLimit` if too large."""
        return _read_bytes(file, self.limits.annotation_bytes)

    def read_text(self, file: File) -> str:
        """Return a file's text. Raise `VistxError` if unreadable, `OverLimit` if too large."""
        return read_text(file, self.limits.annotation_bytes)

    def count_against_limits(self, file: File, objects: int, vertices: int = 0) -> None:
        """Add a file's objects and vertices to the dataset's totals, and raise if one is too high.

        Call this before the file is parsed, with an estimate such as its number of lines.
        """
        self._object_count += objects
        _check_total(file, "objects", self._object_count, self.limits.objects)
        self._vertex_count += vertices
        _check_total(file, "vertices", self._vertex_count, self.limits.vertices)


def read_text(file: File, max_bytes: int) -> str:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    data = _read_bytes(file, max_bytes)
    try:
        return data.decode(json.detect_encoding(data))  # as json.loads decodes bytes
    except UnicodeDecodeError as error:
        # `start` counts within `error.object`, which lacks a byte order mark of UTF-8.
        line = error.object.count(b"\n", 0, error.start) + 1
        bad_byte = error.object[error.start]
        raise VistxError(
            f"line {line}: its encoding is not UTF-8, as the byte {bad_byte:#x} shows; "
            "save it as UTF-8"
        ) from error


def read_ends(file: File, count: int) -> bytes:
    """Return a file's first and last `count` bytes, joined, to detect its format cheaply.

    A short file is returned once, whole. A file that cannot be read gives no bytes.
    """
    try:
        with open(file.path, "rb") as stream:
            head = stream.read(count)
            size = stream.seek(0, os.SEEK_END)
            stream.seek(max(len(head), size - count))
            tail = stream.read()
    except OSError:
        return b""
    # UTF-16 has a zero byte beside each ASCII letter, which would keep patterns from matching.
    return (head + tail).replace(b"\0", b"")


def check_not_lfs_pointer(data: bytes) -> None:
    """Raise if a file's content is the stub that Git LFS leaves in place of the file."""
    if data.startswith(_LFS_POINTER_START):
        raise VistxError("it is a Git LFS pointer, and not the file itself; run git lfs pull")


def _read_bytes(file: File, max_bytes: int) -> bytes:
    try:
        with open(file.path, "rb", buffering=0) as stream:
            size = os.fstat(stream.fileno()).st_size
            if size > max_bytes:
                raise OverLimit(f"{file.name} may have at most {max_bytes:,} bytes, got {size:,}")
            data = stream.read()
    except OSError as error:
        raise VistxError(error.strerror) from error
    check_not_lfs_pointer(data)
    return data


def _check_total(file: File, noun: str, total: int, limit: float) -> None:
    if total > limit:
        raise OverLimit(f"a set has at most {limit:,} {noun}, got more with {file.name}")


def _group_by_suffix(files: Iterable[File]) -> dict[str, list[File]]:
    by_suffix: dict[str, list[File]] = {}
    for file in files:
        by_suffix.setdefault(suffix_of(file.name), []).append(file)
    return by_suffix


def _select(by_suffix: dict[str, list[File]], suffixes: Iterable[str]) -> list[File]:
    """Return the files of all these suffixes in one list."""
    files: list[File] = []
    for suffix in suffixes:
        files += by_suffix.get(suffix, ())
    return files


def _list_chosen(annotations: Path, root: Path) -> list[File]:
    """List the file or folder that the user chose as the labels.

    Inside `root`, a file is named by its path below `root`, as all others are. Outside, its name
    starts with that of `annotations`.
    """
    base = root if annotations.is_relative_to(root) else annotations.parent
    name = to_valid_utf8(annotations.relative_to(base).as_posix())
    if not annotations.is_dir():
        return [File(name, str(annotations))]
    files, _ = list_files(annotations, _LISTED_SUFFIXES)
    return [File(f"{name}/{file.name}".removeprefix("./"), file.path) for file in files]
