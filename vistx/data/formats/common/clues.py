"""Choose, among images with the same stem (name without folder or suffix), the one a label means.

An `ImageReference` is a label file's name, or a path written in an annotation file. A folder's
*location* is its path without parts such as `images` or `labels`: ("val", "night") for
`images/val/night`.

A *clue* is a fact about an image's path, such as ("split", "val"). Each image is indexed under all
clues that are true of it. A reference gives clues too, the most reliable first. Each clue narrows
the candidates, unless it would leave none: then it is ignored.

For example, `annotations/val.json` gives the path `night/1.jpg`, and the dataset has::

    images/train/night/1.jpg    images/val/day/1.jpg    images/val/night/1.jpg

No image is in the folder `annotations/night` or `night`, so those two clues are ignored. The clue
("ending", ("night",)) leaves the first and the last image. The clue ("word", "val"), from the name
of the annotation file, then leaves the last.

A clue is one look-up in a table, so the time does not grow with the number of images that share a
stem. In a dataset of video frames, that can be thousands.
"""

import posixpath
import re
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from typing import Literal

from vistx.data.folders import File
from vistx.data.formats.common.names import (
    Location,
    base_name,
    endings_of,
    fold_case,
    folded_parts,
    folder_of,
    holds_labels,
    location_of,
    split_named_in,
    split_of_file,
)
from vistx.data.formats.common.references import ImageReference

ClueKind = Literal[
    "folder",  # the image's whole folder, case-folded
    "layout",  # see `_layout_of`
    "location",  # the folder's whole `Location`
    "start",  # a prefix of that location
    "ending",  # a suffix of that location
    "word",  # a part of the folder, or a word in one
    "split",  # the split that the folder is named for
    "holds labels",  # whether the folder is named for labels
    "spelling",  # the image's stem in its own letter case
]
Clue = tuple[ClueKind, Hashable]

_OrderedImages = dict[File, None]
"""A set of images that keeps its order, which is the shallowest first."""

_WORD_SEPARATOR = re.compile("[/_.-]")


class SameStemImages:
    """Several images that have one stem, indexed by each clue that is true of them."""

    def __init__(self, images: Iterable[File]) -> None:
        self._images: _OrderedImages = dict.fromkeys(sorted(images, key=_location_depth))
        self._by_clue: dict[Clue, _OrderedImages] = {}
        for image in self._images:
            for clue in _clues_about(image):
                self._by_clue.setdefault(clue, {})[image] = None

    def likeliest(self, reference: ImageReference) -> list[File]:
        """Return the image that a reference most likely means, or two that tie.

        If the clues leave several images, the shallowest wins.
        """
        candidates = self._images
        for clue in self._clues_from(reference):
            if len(candidates) < 2:
                break
            matching = self._by_clue.get(clue, {})
            if candidates is not self._images:
                matching = _intersect(candidates, matching)
            if matching:
                candidates = matching

        best = list(islice(candidates, 2))
        if len(best) == 2 and _location_depth(best[0]) < _location_depth(best[1]):
            return best[:1]
        return best

    def _clues_from(self, reference: ImageReference) -> Iterator[Clue]:
        """Yield the clues that a reference gives about its image, the most reliable first.

        The examples are for the path `night/1.jpg`, written in the file `city/val.json`.
        """
        source_folder = folder_of(reference.source)  # "city"
        location = location_of(reference.folder)  # ("night",)

        is_written_path = bool(reference.written)  # and not a label file named after its image
        if is_written_path:
            yield from _clues_from_written_path(reference, source_folder, location)
        else:
            yield "layout", _layout_of(reference.folder)
            yield "location", location

        for ending in endings_of(location):
            yield "ending", ending  # any folder `night`
        yield "start", location_of(source_folder)  # anywhere below `city`
        yield from self._word_clues(reference)  # a folder with "night", "city" or "val" in its path

        # The rest only break ties.
        yield "split", split_of_file(reference.source)  # `valid` too, which the word "val" misses
        yield "holds labels", False  # a label mask may have the stem of its image
        yield "folder", fold_case(source_folder)  # beside the annotation file
        yield "spelling", _spelling_of(reference.written or reference.source)  # `A.jpg` or `a.jpg`

    def _word_clues(self, reference: ImageReference) -> list[Clue]:
        """Return a clue for each word in the reference's folder and source, the rarest first."""
        source_without_suffix = reference.source.rpartition(".")[0]
        words = _words_in(reference.folder) | _words_in(source_without_suffix)
        clues: list[Clue] = [("word", word) for word in sorted(words) if not holds_labels(word)]
        return sorted(clues, key=lambda clue: len(self._by_clue.get(clue, ())))


def _clues_from_written_path(
    reference: ImageReference, source_folder: str, location: Location
) -> Iterator[Clue]:
    """Yield the clues that only a written path gives, the most reliable first."""
    if reference.folder:
        # The path may start at the annotation file, or at the top of the dataset.
        from_source = posixpath.normpath(posixpath.join(source_folder, reference.folder))
        yield "folder", fold_case(from_source)
        yield "folder", "/".join(folded_parts(reference.folder))
    # A bare `1.jpg` in `val.json` names no folder, so the file's split is its best clue.
    if not location and split_of_file(reference.source):
        yield "split", split_of_file(reference.source)
    # `night/1.jpg` in `city/annotations/a.json` may be `city/images/night/1.jpg`.
    if location_of(source_folder):
        yield "location", location_of(source_folder) + location


def _clues_about(image: File) -> Iterator[Clue]:
    """Yield every clue that is true of an image."""
    folder = folder_of(image.name)
    location = location_of(folder)
    yield "folder", fold_case(folder)
    yield "layout", _layout_of(folder)
    yield "location", location
    yield "split", split_named_in(folder)
    yield "holds labels", holds_labels(folder)
    yield "spelling", _spelling_of(image.name)
    for length in range(1, len(location) + 1):
        yield "start", location[:length]
    for ending in endings_of(location):
        yield "ending", ending
    for word in _words_in(folder):
        yield "word", word


def _intersect(first: _OrderedImages, second: _OrderedImages) -> _OrderedImages:
    """Return the images that are in both, going through only the smaller of the two."""
    smaller, larger = sorted((first, second), key=len)
    return {image: None for image in smaller if image in larger}


def _layout_of(folder: str) -> tuple[Location, ...]:
    """Return the location of each part of a folder, which shows where `images` or `labels` stood.

    `labels/train` and `images/train` both give ((), ("train",)). `train/images` has the same
    location as they have, but gives (("train",), ()).
    """
    return tuple(location_of(part) for part in folder.split("/"))


def _words_in(path: str) -> set[str]:
    """Return each part of a path, and each word in a part."""
    parts = folded_parts(path)
    words = _WORD_SEPARATOR.split("/".join(parts))
    return {*parts, *words} - {""}


def _spelling_of(path: str) -> str:
    """Return a file's stem in its own letter case."""
    return base_name(path).rpartition(".")[0]


def _location_depth(image: File) -> int:
    return len(location_of(folder_of(image.name)))
