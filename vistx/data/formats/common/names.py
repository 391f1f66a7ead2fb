"""Derive the stem, the split and the location of a file or a folder from its name.

A *name* is a path below the dataset root, with forward slashes, such as `images/train/1.jpg`. A
*part* is one component of such a path, such as `train`.
"""

import re
import unicodedata
from functools import lru_cache

from vistx.data.folders import to_valid_utf8

Location = tuple[str, ...]
"""The parts of a folder's path, without those that only say what kind of file is inside.

A label file and its image usually have the same location: `images/train/clip7` and
`labels/train/clip7` both have ("train", "clip7").
"""

SPLIT_FOLDER = re.compile("(train|val|valid|test)(ing|ation)?[0-9]*", re.IGNORECASE)
"""The pattern of a folder that is named for a split alone, such as `training` or `val2017`.

`trainval` is not among them.
"""

LABEL_WORDS = (
    "masks?|labels?|segs?|segmentations?|gts?|gtfine|ground_?truths?|ann(?:o|ot|otation)?s?"
)
"""A regex of the words that mark a folder or a file as labels. `gtFine` is from Cityscapes."""

# A split's name as a word of its own: in `instances_val2017`, but not in `interval`.
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(trainval|train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)(?![a-z])"
)
_USUAL_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
# The gap between the words of `myTest`. `TrainVal` is one word.
_CAMEL_CASE_GAP = re.compile("(?<=[a-z])(?<![tT]rain)(?=[A-Z])")

# A whole word for labels, as in `train_masks`, `trimaps` (Oxford Pets) or `SegmentationClass`.
_LABEL_FOLDER = re.compile(
    rf"(?:^|[_ .-])({LABEL_WORDS}|trimaps|segmentation\w+|\w+annot)(?:$|[_ .-])"
)
# A whole word for images, as in `raw_images`, `JPEGImages` (VOC) or `leftImg8bit` (Cityscapes).
_IMAGE_FOLDER = re.compile(r"(?:^|[_ .-])((?:jpeg|png)?images?|imgs?|leftimg8bit)(?:$|[_ .-])")
# A name such as `seg_images` has a word for labels, and still holds images.
_ENDS_IN_IMAGES = re.compile("images?$|imgs?$")

# A looser sign of images, near the start of a name: `imagery`, `rgbimg`, `imdata` or `rawIms`, but
# not `animals`.
_IMAGE_HINT = re.compile(r".{0,4}((?i:imag|img)|(?<![a-zA-Z])(?i:im)|(?<![A-Z])I[mM])")

# The functions of a folder's name are called for each of its files. This bounds their caches.
_CACHED_FOLDERS = 4096


def fold_case(name: str) -> str:
    """Return a name in a form that is the same for any letter case, and however accents are stored.

    macOS stores an accent apart from its letter, and other systems store the two as one character.
    """
    if name.isascii():
        return name.lower()
    return unicodedata.normalize("NFC", name).casefold()


def normalize_class_name(written: object) -> str:
    """Return a class's name in one spelling, so that two names which look alike are equal."""
    text = unicodedata.normalize("NFC", to_valid_utf8(str(written)))
    return " ".join(text.split())


def base_name(name: str) -> str:
    """Return the last part of a name: `1.jpg` for `images/1.jpg`."""
    return name.rpartition("/")[2]


def folder_of(name: str) -> str:
    """Return a name without its last part, which is "" for a file at the top of the dataset."""
    return name.rpartition("/")[0]


def depth_of(name: str) -> int:
    """Return the number of folders between the top of the dataset and a file."""
    return name.count("/")


def stem_of(name: str) -> str:
    """Return a file's case-folded name without folders or suffix: `a` for `images/A.jpg`."""
    base = base_name(name)
    without_suffix = base.rpartition(".")[0]
    return fold_case(without_suffix or base)


def folded_parts(path: str) -> list[str]:
    """Return the case-folded parts of a path with either kind of slash, without "." and ".."."""
    parts = fold_case(path).replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..")]


@lru_cache(_CACHED_FOLDERS)
def split_named_in(path: str) -> str:
    """Return the split that a path names: "train", "val", "test", "trainval", or else "".

    The last word in the path that names a split counts, in any spelling: `valid` gives "val". But a
    `SPLIT_FOLDER` wins over a word in a longer name, so `train/test_tube` is in "train".
    """
    split_folders = [part for part in path.split("/") if SPLIT_FOLDER.fullmatch(part)]
    text = "/".join(split_folders) or path
    words = _SPLIT_WORD.findall(_CAMEL_CASE_GAP.sub("_", text).lower())
    if not words:
        return ""
    return _USUAL_SPELLINGS.get(words[-1], words[-1])


def normalize_split_folder(part: str) -> str:
    """Return "val" for a folder named "valid", and any other name, such as "val2017", as it is."""
    if part.isalpha() and SPLIT_FOLDER.fullmatch(part):
        return split_named_in(part)
    return part


def split_of_file(name: str) -> str:
    """Return the split that an annotation file is named for, or else that of its folder, or ""."""
    return split_named_in(base_name(name)) or split_named_in(folder_of(name))


def is_label_folder(part: str) -> bool:
    """Return whether one part of a path is named like `labels`, `train_masks` or `gtFine`."""
    part = part.lower()
    return bool(_LABEL_FOLDER.search(part)) and not _ENDS_IN_IMAGES.search(part)


def is_image_folder(part: str) -> bool:
    """Return whether one part of a path is named like `images`, `train_imgs` or `JPEGImages`."""
    return bool(_IMAGE_FOLDER.search(part.lower())) and not is_label_folder(part)


@lru_cache(_CACHED_FOLDERS)
def holds_labels(folder: str) -> bool:
    """Return whether a folder's path says that it holds labels.

    The innermost part that is named for labels or images decides. So this is True for
    `masks/train`, and False for `segmentation/images`.
    """
    for part in reversed(folder.split("/")):
        if is_label_folder(part):
            return True
        if _IMAGE_HINT.match(part) or is_image_folder(part):
            return False
    return False


@lru_cache(_CACHED_FOLDERS)
def location_of(folder: str) -> Location:
    """Return a folder's `Location`, such as ("val", "clip7") for `valid_masks/Clip7`."""
    location = []
    for part in folded_parts(folder):
        is_image_or_label_folder = is_label_folder(part) or is_image_folder(part)
        if not is_image_or_label_folder:
            location.append(normalize_split_folder(part))
        elif split_named_in(part):
            location.append(split_named_in(part))
    return tuple(location)


def endings_of(location: Location) -> list[Location]:
    """Return every ending of a location, the longest first: ("a", "b") and then ("b",)."""
    return [location[start:] for start in range(len(location))]
