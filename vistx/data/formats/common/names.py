"""What the name of a file or a folder says: its stem, its split and its place in a set.

A name is a path below the set's folder, with forward slashes.
"""

import re
import unicodedata
from functools import lru_cache

from vistx.data.folders import printable

Place = tuple[str, ...]
"""The folders of a path, without those that only say what kind of file is inside.

`images/train/clip7` and `labels/train/clip7` both have the place ("train", "clip7").
"""

SPLIT_FOLDER = re.compile("(train|val|valid|test)(ing|ation)?[0-9]*", re.IGNORECASE)
LABEL_WORDS = (
    "masks?|labels?|segs?|segmentations?|gts?|gtfine|ground_?truths?|ann(?:o|ot|otation)?s?"
)

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(trainval|train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)(?![a-z])"
)
_CAMEL_CASE = re.compile("(?<=[a-z])(?<![tT]rain)(?=[A-Z])")
_LABEL_FOLDER = re.compile(
    rf"(?:^|[_ .-])({LABEL_WORDS}|trimaps|segmentation\w+|\w+annot)(?:$|[_ .-])"
)
_IMAGE_FOLDER = re.compile(r"(?:^|[_ .-])((?:jpeg|png)?images?|imgs?|leftimg8bit)(?:$|[_ .-])")
_CACHED_FOLDERS = 4096


def folded(name: str) -> str:
    """Return a name that is the same in any letter case, and as macOS stores accents."""
    if name.isascii():
        return name.lower()
    return unicodedata.normalize("NFC", name).casefold()


def class_name(written: object) -> str:
    """Return a class's name in one spelling, so that two files which look alike agree."""
    text = unicodedata.normalize("NFC", printable(str(written)))
    return " ".join(text.split())


def base_name(name: str) -> str:
    return name.rpartition("/")[2]


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def stem_of(name: str) -> str:
    """Return the folded name of the file without its suffix."""
    base = base_name(name)
    return folded(base.rpartition(".")[0] or base)


def parts_of(path: str) -> list[str]:
    """Return the folded parts of a path from any system, without "." and ".."."""
    parts = folded(path).replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..")]


@lru_cache(_CACHED_FOLDERS)
def split_in(path: str) -> str:
    """Return "train", "val", "test" or "trainval", however the path spells it, or else "".

    A folder that is named for a split alone decides, so `train/test_tube` is in "train".
    """
    split_folders = [part for part in path.split("/") if SPLIT_FOLDER.fullmatch(part)]
    text = _CAMEL_CASE.sub("_", "/".join(split_folders) or path)
    words = _SPLIT_WORD.findall(text.lower())
    if not words:
        return ""
    return re.sub("id.*|ing", "", words[-1])


def in_usual_spelling(part: str) -> str:
    """Return "val" for a folder named "valid", and any other name, such as "val2017", as it is."""
    if part.isalpha() and SPLIT_FOLDER.fullmatch(part):
        return split_in(part)
    return part


def split_of_file(name: str) -> str:
    """Return the split that an annotation file is named for, or else that of its folder."""
    return split_in(base_name(name)) or split_in(folder_of(name))


def is_label_folder(part: str) -> bool:
    """Return whether one part of a path is named like `labels`, `train_masks` or `gtFine`."""
    part = part.lower()
    return bool(_LABEL_FOLDER.search(part)) and not re.search("images?$|imgs?$", part)


def is_image_folder(part: str) -> bool:
    return bool(_IMAGE_FOLDER.search(part.lower())) and not is_label_folder(part)


@lru_cache(_CACHED_FOLDERS)
def holds_labels(folder: str) -> bool:
    """Return whether a folder is named for labels. `segmentation/images` is not."""
    for part in reversed(folder.split("/")):
        if is_label_folder(part):
            return True
        if "im" in part[:6].lower() or is_image_folder(part):
            return False
    return False


@lru_cache(_CACHED_FOLDERS)
def place_of(folder: str) -> Place:
    place = []
    for part in parts_of(folder):
        says_kind = is_label_folder(part) or is_image_folder(part)
        if not says_kind:
            place.append(in_usual_spelling(part))
        elif split_in(part):
            place.append(split_in(part))
    return tuple(place)
