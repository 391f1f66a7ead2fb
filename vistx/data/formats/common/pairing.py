"""Find the image that a label file, or a path written in an annotation, means.

Written paths often come from another machine, and folders may repeat file names, as the frames of
clips do. So an image is found by its file name, and clues narrow down its namesakes. For
`labels/clip7/1.txt`, the clue is the place ("clip7",), which leaves `images/clip7/1.jpg`. Each clue
is one look-up in a table, so the time does not grow with the number of namesakes.
"""

import posixpath
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Self

from vistx._compat import cached_property
from vistx.data.folders import File, suffix_of
from vistx.data.formats.common.names import (
    Place,
    base_name,
    folded,
    folder_of,
    holds_labels,
    parts_of,
    place_of,
    split_in,
    split_of_file,
    stem_of,
)
from vistx.errors import VistxError
from vistx.images.files import SUFFIXES

# The work for a path grows with the square of these, and only its end tells where the image is.
MAX_PATH_PARTS = 32
_MAX_PATH_LENGTH = 1024

Clue = tuple[str, Hashable]
"""A fact about an image, such as ("split", "val")."""


class Unpaired(VistxError):
    """A file or a record has no image, or more than one.

    Attributes:
        images: Some of those that it may mean.
    """

    def __init__(self, message: str, images: Sequence[File] = ()) -> None:
        super().__init__(message)
        self.images = images


class Reference(NamedTuple):
    """The way in which an annotation points at an image."""

    stem: str
    suffix: str  # empty if any will do
    folder: str
    source: str  # the name of the annotation file
    written: str = ""  # empty if the file's own name is the pointer
    split: str = ""  # if it is given, the image does not lie in the folder of another

    @classmethod
    def to_namesake(cls, file: File, stem: str = "") -> Self:
        """Point from a label file to the image with its stem, or with the one given."""
        return cls(stem or stem_of(file.name), "", folder_of(file.name), file.name)

    @classmethod
    def to_path(cls, written: str, source: str, split: str = "") -> Self:
        """Point to a path that stands in the file `source`, with or without its suffix."""
        parts = written[-_MAX_PATH_LENGTH:].replace("\\", "/").split("/")
        path = "/".join(parts[-MAX_PATH_PARTS:])
        suffix = suffix_of(path)
        if suffix in SUFFIXES:
            return cls(stem_of(path), suffix, folder_of(path), source, written, split)
        return cls(folded(base_name(path)), "", folder_of(path), source, written, split)


class ImageIndex:
    """The images of a set, by the names under which annotations point at them."""

    def __init__(self, images: Sequence[File], stem: Callable[[str], str] = stem_of) -> None:
        self._by_stem: dict[str, list[File]] = {}
        for image in images:
            self._by_stem.setdefault(stem(image.name), []).append(image)
        self._folders = {folder_of(image.name) for image in images}
        self._namesakes: dict[tuple[str, str], _Namesakes] = {}

    def __contains__(self, stem: str) -> bool:
        return stem in self._by_stem

    def pair(self, references: Sequence[Reference]) -> list[File | Unpaired]:
        """Return the image of each reference, or else why it has none.

        They are paired together, since one may show that an image is not another's.
        """
        named_places = _endings({reference.folder for reference in references})
        results: list[File | Unpaired] = []
        for reference in references:
            found = self._candidates(reference)
            fitting = [image for image in found if self._fits(reference, image, named_places)]
            if len(fitting) == 1:
                results.append(fitting[0])
            elif fitting:
                names = " and ".join(repr(image.name) for image in fitting)
                results.append(Unpaired(f"it fits two images, {names}", fitting))
            elif reference.written:
                results.append(Unpaired(f"there is no image {reference.written!r:.300}"))
            else:
                results.append(Unpaired("there is no image of its name"))
        return results

    def _candidates(self, reference: Reference) -> list[File]:
        images = self._by_stem.get(reference.stem, [])
        if len(images) < 2:
            return _with_suffix(images, reference.suffix)
        key = (reference.stem, reference.suffix)
        if key not in self._namesakes:
            self._namesakes[key] = _Namesakes(_with_suffix(images, reference.suffix))
        return self._namesakes[key].likeliest(reference)

    def _fits(self, reference: Reference, image: File, named_places: set[Place]) -> bool:
        """Return False if the image has the right name, but belongs to another folder or split.

        When `clip7/1.jpg` is missing, its labels must not land on `clip8/1.jpg`.
        """
        named = place_of(reference.folder)
        actual = place_of(folder_of(image.name))
        beside = place_of(folder_of(reference.source))
        # A COCO file in each clip's folder names no folder, and means its own.
        if not named and beside in self._places and actual != beside[: len(actual)]:
            named = beside
        shared = _shared_ending(named, actual)

        is_above = named == actual[: len(named)]
        if shared < len(named) and not is_above:
            if named[-shared - 1 :] in self._places:
                return False
            if shared < len(actual) and actual[-shared - 1 :] in named_places:
                return False
        if shared:
            return True

        split = split_in(named[-1]) if named else ""
        if not split and reference.split in self._splits:
            split = reference.split
        return not split or split_in(folder_of(image.name)) in (split, "")

    @cached_property
    def _places(self) -> set[Place]:
        return _endings(self._folders)

    @cached_property
    def _splits(self) -> set[str]:
        return {split_in(folder) for folder in self._folders}


class _Namesakes:
    """Images with one file name, by each clue that is true of them."""

    def __init__(self, images: Iterable[File]) -> None:
        # Dicts serve as ordered sets, with the shallowest image first.
        self._all = dict.fromkeys(sorted(images, key=_depth))
        self._by_clue: dict[Clue, dict[File, None]] = {}
        for image in self._all:
            for clue in _clues_of(image):
                self._by_clue.setdefault(clue, {})[image] = None

    def likeliest(self, reference: Reference) -> list[File]:
        """Return the image that the reference most likely means, or two that tie."""
        found = self._all
        for clue in self._clues_in(reference):
            if len(found) < 2:
                break
            matching = self._by_clue.get(clue, {})
            if found is not self._all:
                fewer, more = sorted((found, matching), key=len)
                matching = {image: None for image in fewer if image in more}
            found = matching or found

        best = list(islice(found, 2))
        if len(best) == 2 and _depth(best[0]) < _depth(best[1]):
            return best[:1]
        return best

    def _clues_in(self, reference: Reference) -> Iterator[Clue]:
        """Yield what a reference says of its image, the surest first."""
        beside = folder_of(reference.source)
        place = place_of(reference.folder)
        if reference.written and reference.folder:
            yield "folder", folded(posixpath.normpath(posixpath.join(beside, reference.folder)))
            yield "folder", "/".join(parts_of(reference.folder))
        if reference.written and not place and split_of_file(reference.source):
            yield "split", split_of_file(reference.source)
        if not reference.written:
            yield "layout", _layout(reference.folder)
            yield "place", place
        elif place_of(beside):
            yield "place", place_of(beside) + place
        for start in range(len(place)):
            yield "ending", place[start:]
        yield "start", place_of(beside)

        words = _words_in(reference.folder) | _words_in(reference.source.rpartition(".")[0])
        clues: list[Clue] = [("word", word) for word in sorted(words) if not holds_labels(word)]
        yield from sorted(clues, key=lambda clue: len(self._by_clue.get(clue, ())))

        yield "split", split_of_file(reference.source)
        yield "holds labels", False
        yield "folder", folded(beside)
        yield "spelling", _spelling(reference.written or reference.source)


def _clues_of(image: File) -> Iterator[Clue]:
    folder = folder_of(image.name)
    yield "folder", folded(folder)
    yield "layout", _layout(folder)
    yield "place", place_of(folder)
    yield "split", split_in(folder)
    yield "holds labels", holds_labels(folder)
    yield "spelling", _spelling(image.name)
    for end in range(1, len(place_of(folder)) + 1):
        yield "start", place_of(folder)[:end]
    for ending in _endings([folder]):
        yield "ending", ending
    for word in _words_in(folder):
        yield "word", word


def _with_suffix(images: list[File], suffix: str) -> list[File]:
    return [image for image in images if image.name.lower().endswith(suffix)]


def _layout(folder: str) -> tuple[Place, ...]:
    """Return what `labels/train` shares with `images/train`, and not with `train/images`."""
    return tuple(place_of(part) for part in folder.split("/"))


def _words_in(path: str) -> set[str]:
    """Return each part of a path, and each word in one."""
    parts = parts_of(path)
    return {*parts, *re.split("[/_.-]", "/".join(parts))} - {""}


def _spelling(path: str) -> str:
    """Return a file's stem in its own letter case."""
    return base_name(path).rpartition(".")[0]


def _depth(image: File) -> int:
    return len(place_of(folder_of(image.name)))


def _endings(folders: Iterable[str]) -> set[Place]:
    endings = set()
    for place in map(place_of, folders):
        for start in range(len(place)):
            endings.add(place[start:])
    return endings


def _shared_ending(first: Place, second: Place) -> int:
    count = 0
    for one, other in zip(reversed(first), reversed(second), strict=False):
        if one != other:
            break
        count += 1
    return count
