"""Guess whether a file of unknown format has labels, from its name and its first and last bytes.

Labels here means geometry: boxes, outlines or points. Captions, transcripts and tables of classes
do not count. `check_is_undamaged` uses the same bytes to notice a file that cannot be read.
"""

import re

from vistx.data.folders import File, suffix_of
from vistx.data.formats.common.json_files import parse_json
from vistx.data.formats.common.names import base_name, folder_of, holds_labels
from vistx.data.formats.common.tree import FileTree, check_not_lfs_pointer
from vistx.errors import VistxError

# This many bytes are read at each end of a file. More would make every folder slower to open.
SNIFFED_BYTES = 2**14
# This many lines of a text file are tested for boxes.
_SNIFFED_LINES = 10

_MIN_BOX_NUMBERS = 4
# A line of only these numbers marks which of several classes an image has, and is not a box.
_FLAG_VALUES = {-1, 0, 1}
# Not every line need be a box: some formats put an image's name and its box count on extra lines.
_MIN_SHARE_OF_BOX_LINES = 0.3
# The usual number of words in a line with a box. This rules out camera poses and the like.
_WORDS_IN_BOX_LINE = range(5, 11)

# A whole word in a file's name, as in `instances_val2017.json` or `gt.txt`. Annotation files are
# often named for their split alone, as `train.json` is.
_LABEL_FILE_WORD = re.compile(
    r"(?<![a-z])(ann(s|ot[a-z]*)?|instances|labels?|coco|gt|b?box(es)?|keypoints"
    r"|train|val|valid|test)(?![a-z])"
)

# The words that annotation formats use for a box or an outline.
_GEOMETRY_WORDS = (
    rb"bbox(es)?|bndbox|box2d|bounding_?box(es)?|x_?min|xtl|polygons?|keypoints|rectanglelabels"
    rb"|segmentation|encodedpixels"
)
# A column in the header of a CSV file, such as `xmin`.
_GEOMETRY_COLUMN = re.compile(rb"\b(%s)\b" % _GEOMETRY_WORDS, re.IGNORECASE)
# In XML: `<bndbox>` or ` xtl=`.
_GEOMETRY_TAG_OR_ATTRIBUTE = re.compile(
    rb"<(%s)[\s>]|\s(%s)=" % (_GEOMETRY_WORDS, _GEOMETRY_WORDS), re.IGNORECASE
)
# In JSON: `"bbox":`.
_GEOMETRY_KEY = re.compile(rb'"(%s|box|points|coordinates)"\s*:' % _GEOMETRY_WORDS, re.IGNORECASE)
# In JSON: `"bbox": [12`, or a key that only VIA or Label Studio writes. This is stricter, since
# files of settings and scores have a key "bbox" too, but without a list of numbers.
_GEOMETRY_KEY_WITH_NUMBERS = re.compile(
    rb'"(%s|points)"\s*:\s*\[[\s\[]*[-\d]|"(shape_attributes|rectanglelabels)"' % _GEOMETRY_WORDS,
    re.IGNORECASE,
)
_EMPTY_COCO_ANNOTATIONS = re.compile(rb'"annotations"\s*:\s*\[\s*\]')

_NUMBER = re.compile(rb"[-+]?(\d+(\.\d+)?|\.\d+)")
_WORD_SEPARATOR = re.compile(rb"[\s,;]+")
# The bytes of byte order marks, and white space.
_LEADING_BYTES = b"\xef\xbb\xbf\xff\xfe \t\r\n"


def is_named_for_labels(name: str) -> bool:
    """Return whether a file, or its folder, has a name that is usual for labels."""
    if holds_labels(folder_of(name)):
        return True
    return bool(_LABEL_FILE_WORD.search(base_name(name).lower()))


def check_is_undamaged(tree: FileTree, file: File, head_and_tail: bytes) -> None:
    """Raise `VistxError` if a file is a Git LFS pointer, or its content does not fit its suffix.

    Only a small JSON file is parsed. Any other file is judged by its first character.

    Args:
        tree: The files of the dataset.
        file: The file to check.
        head_and_tail: Its first and last `SNIFFED_BYTES` bytes, joined, or all of a shorter file.
    """
    check_not_lfs_pointer(head_and_tail)
    suffix = suffix_of(file.name)
    first_byte = head_and_tail.lstrip(_LEADING_BYTES)[:1]

    if suffix == ".xml":
        if not first_byte:
            raise VistxError("the file is empty")
        if first_byte != b"<":
            raise VistxError("it is not XML")

    if suffix == ".json":
        # A large file is slow to parse, and JSON Lines would fail. Both are trusted if they start
        # as JSON does.
        is_large = len(head_and_tail) >= SNIFFED_BYTES
        is_json_lines = b"}\n{" in head_and_tail.replace(b"\r", b"")
        if (is_large or is_json_lines) and first_byte in (b"{", b"["):
            return
        document = parse_json(tree.read_text(file))
        # `{}` or `[]` is a fault in `train.json`. In `labels/1.json` it may mean "no objects", so
        # the folder's name is left out of the test.
        if not document and is_named_for_labels(base_name(file.name)):
            raise VistxError("the file is empty")


def holds_geometry(file: File, head_and_tail: bytes, *, are_labels_expected: bool) -> bool:
    """Return whether a text file seems to hold boxes, outlines or points.

    Args:
        file: The file to judge.
        head_and_tail: Its first and last `SNIFFED_BYTES` bytes.
        are_labels_expected: Whether it is named for labels (`gt.txt`), or after an image (`1.txt`
            beside `1.jpg`). Weaker signs are then enough.
    """
    suffix = suffix_of(file.name)
    if suffix in (".csv", ".tsv"):
        first_line = head_and_tail.partition(b"\n")[0]
        if _GEOMETRY_COLUMN.search(first_line):
            return True
        # With no header to say so, the first line must have a box itself.
        return are_labels_expected and _is_table_of_boxes(file, first_line)
    if suffix == ".txt":
        return are_labels_expected and _is_table_of_boxes(file, head_and_tail)
    if suffix == ".xml":
        return bool(_GEOMETRY_TAG_OR_ATTRIBUTE.search(head_and_tail))

    # The caller passes only text files that may be labels, and the remaining suffixes are JSON's.
    if are_labels_expected and (
        _GEOMETRY_KEY.search(head_and_tail) or _EMPTY_COCO_ANNOTATIONS.search(head_and_tail)
    ):
        return True
    return bool(_GEOMETRY_KEY_WITH_NUMBERS.search(head_and_tail))


def _is_table_of_boxes(file: File, text: bytes) -> bool:
    """Return whether enough of a text's first lines look like boxes."""
    # A file that is only named after an image may be anything, so the length of its lines counts.
    allows_any_length = is_named_for_labels(file.name)
    lines = [line for line in text.splitlines() if line.strip()]
    first_lines = lines[:_SNIFFED_LINES]

    box_lines = 0
    for line in first_lines:
        words = _WORD_SEPARATOR.split(line.strip())
        has_usual_length = len(words) in _WORDS_IN_BOX_LINE
        if (allows_any_length or has_usual_length) and _has_box_numbers(words):
            box_lines += 1
    return box_lines > 0 and box_lines >= len(first_lines) * _MIN_SHARE_OF_BOX_LINES


def _has_box_numbers(words: list[bytes]) -> bool:
    """Return whether a line has the numbers for a box, and at least half its words are numbers."""
    numbers = [float(word) for word in words if _NUMBER.fullmatch(word)]
    if len(numbers) < _MIN_BOX_NUMBERS or len(numbers) < len(words) / 2:
        return False
    are_all_flags = set(numbers) <= _FLAG_VALUES
    return not are_all_flags
