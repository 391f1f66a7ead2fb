"""The files of a labelled folder. A path in an annotation is looked up here, and never opened."""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import takewhile
from operator import eq
from pathlib import Path

from vistx._compat import cached_property
from vistx.data.folders import File, in_order, listing, printable, suffix_of
from vistx.errors import VistxError
from vistx.images.files import SUFFIXES
from vistx.limits import Limits

ANNOTATION_SUFFIXES = frozenset((".json", ".txt", ".xml", ".yaml", ".yml", ".names", ".csv"))
_SPLIT = re.compile(
    r"(?<![a-z])(trainval|train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)(?![a-z])"
)


class OverLimit(VistxError):
    """It ends the opening, where a bad file would only be skipped."""


class Unpaired(VistxError):
    """A file or a record has no image, or more than one."""


class Tree:
    def __init__(self, root: Path, annotations: Path | None, limits: Limits) -> None:
        self.root, self.limits = root, limits
        files, self.skipped = listing(root, SUFFIXES | ANNOTATION_SUFFIXES)
        self.is_chosen = annotations is not None
        own = _by_suffix(files)
        self._chosen = own if annotations is None else _by_suffix(_below(annotations, root))
        if annotations and suffix_of(annotations.name) in (".yaml", ".yml"):  # it holds no labels
            self._chosen[".txt"] = own.get(".txt", [])
        self.pictures = in_order(x for suffix in own.keys() & SUFFIXES for x in own[suffix])
        self.images = [x for x in self.pictures if "Visualization/" not in x.name]  # labelme's
        self._kinds = [own] if annotations is None else [self._chosen, own]
        self._taken = {"objects": 0, "vertices": 0}

    def annotations(self, *suffixes: str) -> list[File]:
        """The files that may hold the labels."""
        return sorted(file for suffix in suffixes for file in self._chosen.get(suffix, ()))

    def named(self, pattern: str, *suffixes: str) -> list[File]:
        """Files that go with the labels, such as a list of classes, the topmost first."""
        matches, found = re.compile(f"/(?:{pattern})\\.[a-z]+$", re.IGNORECASE).search, list[File]()
        for kinds in self._kinds:
            own = (x for suffix in suffixes for x in kinds.get(suffix, ()) if matches(f"/{x.name}"))
            found += sorted(own, key=lambda file: (file.name.count("/"), file.name))
        return [*dict.fromkeys(found)]

    @cached_property
    def by_stem(self) -> dict[str, list[File]]:
        return by_stem(self.images)

    @cached_property
    def _split_folders(self) -> set[str]:
        return set(map(split_in, {folder_of(image.name) for image in self.images}))

    def image_at(self, written: str, source: str) -> File:
        """The one that a path in the file `source` means, wherever it was when that was written."""
        path = folded(written).replace("\\", "/")
        alike = self.by_stem.get(stem_of(path), ())
        suffix = suffix_of(path)
        found = [x for x in alike if x.name.lower().endswith(suffix)]
        own = split_in(folder_of(path).rpartition("/")[2]) if "/" in path else ""
        if own := own or (split_in(source) if split_in(source) in self._split_folders else ""):
            found = [x for x in found if split_in(folder_of(x.name)) in (own, "")]
        if len(found) == 1:
            return found[0]
        if not found:
            raise Unpaired(f"there is no image {written!r}")
        ends = [sum(takewhile(bool, map(eq, _upward(x.name), _upward(path)))) for x in found]
        return nearest([x for x, n in zip(found, ends, strict=True) if n == max(ends)], source)

    def read(self, file: File) -> bytes:
        return _bytes_of(file, self.limits.annotation_bytes)

    def text(self, file: File) -> str:
        return text_of(file, self.limits.annotation_bytes)

    def take(self, file: File, objects: int, vertices: int = 0) -> None:
        """Count what a file holds against the limits, before it is parsed."""
        for name, count in (("objects", objects), ("vertices", vertices)):
            self._taken[name] += count
            if self._taken[name] > (most := getattr(self.limits, name)):
                raise OverLimit(f"a set has at most {most:,} {name}, got more with {file.name}")


def _bytes_of(file: File, most: int) -> bytes:
    try:
        with open(file.path, "rb", buffering=0) as opened:
            if (size := os.fstat(opened.fileno()).st_size) > most:
                raise OverLimit(f"{file.name} may have at most {most:,} bytes, got {size:,}")
            return opened.read()
    except OSError as error:
        raise VistxError(error.strerror) from error


def text_of(file: File, most_bytes: int) -> str:
    data = _bytes_of(file, most_bytes)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise VistxError(f"it is not Unicode text; save it as UTF-8 ({error})") from error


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
    files, _ = listing(annotations, SUFFIXES | ANNOTATION_SUFFIXES)
    return [File(f"{name}/{x.name}".removeprefix("./"), x.path) for x in files]


def folded(name: str) -> str:
    """The same for any letter case, and for the way in which macOS stores accents."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def stem_of(name: str) -> str:
    base = name.rpartition("/")[2]
    return folded(base.rpartition(".")[0] or base)


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def by_stem(files: Iterable[File]) -> dict[str, list[File]]:
    found: dict[str, list[File]] = {}
    for file in files:
        found.setdefault(stem_of(file.name), []).append(file)
    return found


@lru_cache(1024)
def split_in(name: str) -> str:
    """ "train", "val", "test" or "trainval", however a path spells it; or nothing."""
    word = "".join(_SPLIT.findall(name.lower())[-1:])
    return word if word == "trainval" else re.sub("id.*|ing", "", word)


def nearest(images: Sequence[File], source: str) -> File:
    """Of images with one name, that whose folders are most like those of the annotation file."""
    if len(images) == 1:
        return images[0]
    own, words = _upward(source), set(re.split("[/_.-]", folded(source)))

    def likeness(image: File) -> tuple[bool, int, int]:
        folders = set(_upward(image.name)[1:])
        is_same_split = split_in(folder_of(image.name)) == split_in(source)
        return is_same_split, len(folders & {*own, *words}), -len(folders - {*own, "images"})

    best, second, *_ = sorted(images, key=likeness, reverse=True)
    if likeness(best) == likeness(second):
        raise Unpaired(f"it fits two images, {best.name!r} and {second.name!r}")
    return best


def partner(images: Sequence[File], source: str) -> File:
    """For a file that labels one image of its own name. It is never that of another split."""
    own = split_in(folder_of(source))
    if not (fitting := [x for x in images if not own or split_in(folder_of(x.name)) in (own, "")]):
        raise Unpaired("there is no image of its name")
    return nearest(fitting, source)


def _upward(name: str) -> list[str]:
    return folded(name).split("/")[::-1]
