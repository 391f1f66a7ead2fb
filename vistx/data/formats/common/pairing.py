"""Find the image that a label file, or a path written in an annotation file, refers to.

A written path often comes from another machine, so it cannot simply be followed. And a file name
alone is not enough, because folders may repeat names, as the frames of clips do. So there are three
steps:

1. Look up all images that have the same *stem*, which is the name without folder or suffix.
2. If there are several, pick the likeliest by clues from the folders' names (see `clues.py`).
3. Reject that image if it clearly belongs to another folder or split.

Either kind of pointer is a *reference* (see `ImageReference` for examples of its fields).

A folder's *location* is its path without parts such as `images` or `labels`. Take a dataset with
these images, from which `images/clip8/1.jpg` is missing::

    images/clip7/1.jpg    images/clip7/2.jpg    images/clip8/2.jpg

- `labels/clip8/2.txt` finds two images with the stem "2". Its folder has the location ("clip8",),
  as does one of the two, `images/clip8/2.jpg`.
- The written path `D:/video/clip7/2.jpg` finds the same two. No image has the location
  ("d:", "video", "clip7"), but one has its ending ("clip7",): `images/clip7/2.jpg`.
- `labels/clip8/1.txt` finds only `images/clip7/1.jpg`. Step 3 rejects it, because the dataset has
  a folder `clip8` and this image is not in it. The label file is reported as having no image.
"""

from collections.abc import Callable, Iterable, Sequence

from vistx._compat import cached_property
from vistx.data.folders import File
from vistx.data.formats.common.clues import SameStemImages
from vistx.data.formats.common.names import (
    Location,
    endings_of,
    folder_of,
    location_of,
    split_named_in,
    stem_of,
)
from vistx.data.formats.common.references import ImageReference
from vistx.errors import VistxError

# A message quotes at most this many characters of a written path.
_MAX_QUOTED_LETTERS = 300


class Unpaired(VistxError):
    """The reason why a reference has no image, or more than one. It is returned, not raised.

    It is an exception so that a reader can keep and report it with the errors of other records.

    Attributes:
        candidates: Some of the images that fit equally well, if there are several.
    """

    def __init__(self, message: str, candidates: Sequence[File] = ()) -> None:
        super().__init__(message)
        self.candidates = candidates


class ImageIndex:
    """A dataset's images, indexed by stem. `stem in index` says whether any image has that stem.

    Args:
        images: The images.
        stem: Returns, for an image's name, the stem by which annotations refer to the image.
    """

    def __init__(self, images: Sequence[File], stem: Callable[[str], str] = stem_of) -> None:
        self._by_stem: dict[str, list[File]] = {}
        for image in images:
            self._by_stem.setdefault(stem(image.name), []).append(image)
        self._folders = {folder_of(image.name) for image in images}
        # These are built on first use, for each (stem, suffix) that several images share.
        self._same_stem_images: dict[tuple[str, str], SameStemImages] = {}

    def __contains__(self, stem: str) -> bool:
        return stem in self._by_stem

    def pair(self, references: Sequence[ImageReference]) -> list[File | Unpaired]:
        """Return for each reference its image, or else the reason why it has none.

        Pass related references in one call. If one reference names an image's folder, that helps to
        rule the image out for the references that name other folders.
        """
        referenced_endings = _location_endings({reference.folder for reference in references})
        results = []
        for reference in references:
            matches = []
            for image in self._likeliest_images(reference):
                if self._may_be_meant(image, reference, referenced_endings):
                    matches.append(image)
            results.append(_only_match(matches, reference))
        return results

    def pair_label_files(self, files: Sequence[File]) -> list[tuple[File, File | Unpaired]]:
        """Return each label file with the image of its stem, or else the reason why it has none."""
        references = [ImageReference.from_label_file(file) for file in files]
        return list(zip(files, self.pair(references), strict=True))

    def _likeliest_images(self, reference: ImageReference) -> list[File]:
        """Return the likeliest image of the reference's stem and suffix, two that tie, or none."""
        images = self._by_stem.get(reference.stem, [])
        if len(images) < 2:
            return _with_suffix(images, reference.suffix)

        key = (reference.stem, reference.suffix)
        if key not in self._same_stem_images:
            self._same_stem_images[key] = SameStemImages(_with_suffix(images, reference.suffix))
        return self._same_stem_images[key].likeliest(reference)

    def _may_be_meant(
        self, image: File, reference: ImageReference, referenced_endings: set[Location]
    ) -> bool:
        """Return False if an image has the right name, but belongs to another folder or split.

        Args:
            image: An image with the reference's stem.
            reference: The reference that is being paired.
            referenced_endings: The endings of all locations that the references name.
        """
        actual = location_of(folder_of(image.name))
        expected = location_of(reference.folder)
        if not expected:
            # A bare `1.jpg` in `clip8/labels.json` means `clip8`, if that folder has images. But
            # an image in a folder above `clip8` is accepted too.
            source = location_of(folder_of(reference.source))
            if source in self._image_endings and not _is_at_or_below(source, actual):
                expected = source

        shared_count = _count_shared_ending(expected, actual)
        if shared_count < len(expected) and not _is_at_or_below(actual, expected):
            # Take the shortest endings that differ. For the expected ("x", "clip8", "left") and the
            # actual ("clip7", "left"), those are ("clip8", "left") and ("clip7", "left").
            length = shared_count + 1
            if expected[-length:] in self._image_endings:
                return False  # `clip8/left` has images, and this is not one of them
            has_differing_part = length <= len(actual)  # ("left",) alone contradicts nothing
            if has_differing_part and actual[-length:] in referenced_endings:
                return False  # other references name `clip7/left`, so the image is theirs

        if shared_count > 0:
            return True
        # The folders' names have nothing in common, so only another split rules the image out.
        expected_split = self._expected_split(reference, expected)
        if not expected_split:
            return True
        actual_split = split_named_in(folder_of(image.name))
        return not actual_split or actual_split == expected_split

    def _expected_split(self, reference: ImageReference, expected: Location) -> str:
        """Return the split in whose folder the image should be, or "" if nothing says."""
        if expected and split_named_in(expected[-1]):
            return split_named_in(expected[-1])
        if reference.split in self._image_splits:
            return reference.split
        return ""

    @cached_property
    def _image_endings(self) -> set[Location]:
        """The endings of all locations that have images."""
        return _location_endings(self._folders)

    @cached_property
    def _image_splits(self) -> set[str]:
        """The splits that the images' folders are named for."""
        return {split_named_in(folder) for folder in self._folders}


def _only_match(matches: list[File], reference: ImageReference) -> File | Unpaired:
    """Return the one image that matches a reference, or else say that there are none or two."""
    if len(matches) == 1:
        return matches[0]
    if matches:
        names = " and ".join(repr(image.name) for image in matches)
        return Unpaired(f"it fits two images, {names}", matches)
    if reference.written:
        return Unpaired(f"there is no image {reference.written!r:.{_MAX_QUOTED_LETTERS}}")
    return Unpaired("there is no image of its name")


def _with_suffix(images: list[File], suffix: str) -> list[File]:
    """Return the images that have a suffix, or all of them if it is ""."""
    return [image for image in images if image.name.lower().endswith(suffix)]


def _location_endings(folders: Iterable[str]) -> set[Location]:
    endings: set[Location] = set()
    for folder in folders:
        endings.update(endings_of(location_of(folder)))
    return endings


def _is_at_or_below(inner: Location, outer: Location) -> bool:
    return inner[: len(outer)] == outer


def _count_shared_ending(first: Location, second: Location) -> int:
    """Return the number of parts at their ends that two locations have in common."""
    count = 0
    for first_part, second_part in zip(reversed(first), reversed(second), strict=False):
        if first_part != second_part:
            break
        count += 1
    return count
