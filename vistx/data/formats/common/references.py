"""Describe how an annotation points at its image: by the label file's own name, or by a path."""

from typing import NamedTuple, Self

from vistx.data.folders import File, suffix_of
from vistx.data.formats.common.names import base_name, fold_case, folder_of, stem_of
from vistx.images.files import SUFFIXES

# Only the end of a written path is matched. The work of pairing grows with the square of a path's
# length, and the end is what identifies the image.
MAX_PATH_PARTS = 32
_MAX_PATH_LENGTH = 1024


class ImageReference(NamedTuple):
    """A pointer from an annotation to its image, which `ImageIndex.pair` looks up.

    Either a *label file* is named after its one image, or a file gives the paths of many:

                                           stem  suffix  folder        source
        the label file labels/val/1.txt    "1"   ""      "labels/val"  "labels/val/1.txt"
        "night/1.jpg" written in val.json  "1"   ".jpg"  "night"       "val.json"

    Attributes:
        stem: The image's case-folded name, without folders or suffix.
        suffix: The image's suffix, such as ".jpg", or "" if any will do.
        folder: The folder in the written path, or else the folder of the label file.
        source: The file that the reference comes from, as a path below the dataset root.
        written: The path as the annotation file has it, or "" if the file's own name is all
            that points at the image.
        split: The split that the image is expected in, if any. An image in the folder of another
            split is then not accepted.
    """

    stem: str
    suffix: str
    folder: str
    source: str
    written: str = ""
    split: str = ""

    @classmethod
    def from_label_file(cls, file: File, stem: str = "") -> Self:
        """Refer to the image that has a label file's stem, or the `stem` that is given."""
        return cls(
            stem=stem or stem_of(file.name),
            suffix="",
            folder=folder_of(file.name),
            source=file.name,
        )

    @classmethod
    def from_path(cls, written: str, source: str, split: str = "") -> Self:
        """Refer to the image at a path, with or without suffix, that the file `source` gives."""
        parts = written[-_MAX_PATH_LENGTH:].replace("\\", "/").split("/")
        path = "/".join(parts[-MAX_PATH_PARTS:])
        suffix = suffix_of(path)
        if suffix in SUFFIXES:
            stem = stem_of(path)
        else:
            # What follows a dot is then part of the stem, as in `frame.001`.
            stem = fold_case(base_name(path))
            suffix = ""
        return cls(stem, suffix, folder_of(path), source, written, split)
