"""Find the files that look like labels, and that no format has read.

Such a file holds boxes, outlines or points, or is damaged and lies where those would. Captions,
transcripts and tables of classes are no such files.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from vistx.data.folders import File, suffix_of
from vistx.data.formats.coco.reader import parsed_json
from vistx.data.formats.common.names import base_name, folder_of, holds_labels, stem_of
from vistx.data.formats.common.pairing import Reference
from vistx.data.formats.common.reading import BadFile, BadRecord, Reading, Unlisted
from vistx.data.formats.common.tree import (
    FOREIGN_ARRAY_SUFFIXES,
    FOREIGN_TEXT_SUFFIXES,
    Tree,
    check_is_no_pointer,
    ends_of,
)
from vistx.data.formats.masks.reader import is_in_voc_masks, looks_like_mask
from vistx.data.formats.yolo import lines as yolo_lines
from vistx.data.sampling import spread
from vistx.errors import VistxError
from vistx.images.files import UnreadableError

_SNIFFED_BYTES = 2**14
# Of a folder with a file for each image, so many are looked at.
_SNIFFED_FILES = 16
_SNIFFED_LINES = 10

_LABEL_FILE = re.compile(
    r"(?<![a-z])(ann(s|ot[a-z]*)?|instances|labels?|coco|gt|b?box(es)?|keypoints"
    r"|train|val|valid|test)(?![a-z])"
)
# The names that files of any kind give to a box or an outline.
_SHAPES = (
    rb"bbox(es)?|bndbox|box2d|bounding_?box(es)?|x_?min|xtl|polygons?|keypoints|rectanglelabels"
    rb"|segmentation|encodedpixels"
)
_SHAPE_COLUMN = re.compile(rb"\b(%s)\b" % _SHAPES, re.IGNORECASE)
_SHAPE_TAG = re.compile(rb"<(%s)[\s>]|\s(%s)=" % (_SHAPES, _SHAPES), re.IGNORECASE)
_SHAPE_KEY = re.compile(rb'"(%s|box|points|coordinates)"\s*:' % _SHAPES, re.IGNORECASE)
# Settings and scores have such keys too, but not with a list of numbers.
_SHAPE_WITH_NUMBERS = re.compile(
    rb'"(%s|points)"\s*:\s*\[[\s\[]*[-\d]|"(shape_attributes|rectanglelabels)"' % _SHAPES,
    re.IGNORECASE,
)
_EMPTY_COCO = re.compile(rb'"annotations"\s*:\s*\[\s*\]')
_NUMBER = re.compile(rb"[-+]?(\d+(\.\d+)?|\.\d+)")
_BOX_NUMBERS = 4
_FLAGS = {-1, 0, 1}  # as a list of several classes for each image has them
# Some lists give an image's name and its count of boxes a line each.
_MIN_SHARE_OF_LINES = 0.3
# Camera poses and the like lie beside images too, in lines that are shorter or longer than this.
_WORDS_OF_A_BOX = range(5, 11)
_FOREIGN = "it is not COCO JSON, YOLO text, VOC XML or a label mask, so its labels are not read"


def unread_labels(tree: Tree, reading: Reading | None) -> list[BadRecord]:
    """Report each group of such files, by its first.

    Args:
        reading: What was read. Beside it, labels of another kind are only a note, since they are
            usually what it was converted from.
    """
    opened = reading.opened if reading else set()
    files = tree.annotations(
        ".json", ".txt", ".xml", ".csv", *FOREIGN_TEXT_SUFFIXES, *FOREIGN_ARRAY_SUFFIXES
    )
    problems: list[BadRecord] = []
    for group in _groups(tree, [file for file in files if file not in opened]):
        sample = spread(group, _SNIFFED_FILES)
        found = list(filter(None, (_problem_with(tree, file, reading) for file in sample)))
        if found and not _are_transcripts(sample, len(found)):
            problems.append(_for_group(found[0], group))
    if not reading:
        problems += _unpaired_masks(tree)
    return problems


def drop_false_backgrounds(tree: Tree, reading: Reading) -> None:
    """Leave out each background image that has labels in a file of another format."""
    stems = {stem_of(name) for name, record in reading.records.items() if not record.source}
    files = tree.annotations(".json", ".txt", ".xml")
    files = [file for file in files if stem_of(file.name) in stems and file not in reading.opened]
    images = tree.index.pair([Reference.to_namesake(file) for file in files])
    for file, image in zip(files, images, strict=True):
        record = reading.records.get(image.name) if isinstance(image, File) else None
        if record and not record.source and _problem_with(tree, file, reading):
            del reading.records[record.image.name]
            reading.left_out.add(record.image)
            reading.opened.add(file)
            reason = f"it is not {reading.title}, and its image has no labels that are"
            reading.problems.append(BadFile(file.name, reason))


def is_named_for_labels(name: str) -> bool:
    """Return whether a file's name or its folder's is one that label files have."""
    return holds_labels(folder_of(name)) or bool(_LABEL_FILE.search(base_name(name).lower()))


def _groups(tree: Tree, files: Sequence[File]) -> Iterator[list[File]]:
    """Yield each file alone, or together with its neighbours where there are many of a kind."""
    by_kind: dict[tuple[str, str, bool], list[File]] = {}
    for file in files:
        kind = (folder_of(file.name), suffix_of(file.name), stem_of(file.name) in tree.index)
        by_kind.setdefault(kind, []).append(file)
    for (_, _, have_images), group in by_kind.items():
        if have_images or len(group) > _SNIFFED_FILES:
            yield group
        else:
            yield from ([file] for file in group)


def _are_transcripts(sample: Sequence[File], suspects: int) -> bool:
    """Return whether most text files hold words, so that a few with numbers are a date or so."""
    texts = [file for file in sample if suffix_of(file.name) == ".txt" and ends_of(file, 1)]
    return 2 * suspects <= len(texts)


def _for_group(problem: BadRecord, group: Sequence[File]) -> BadRecord:
    if len(group) == 1:
        return problem
    return problem._replace(reason=f"{problem.reason} (its folder has {len(group):,} such files)")


def _problem_with(tree: Tree, file: File, reading: Reading | None) -> BadRecord | None:
    suffix = suffix_of(file.name)
    stem = stem_of(file.name)
    has_image = stem in tree.index or stem_of(stem) in tree.index  # as a.jpg.txt has
    is_expected = has_image or is_named_for_labels(file.name)
    kind = Unlisted if reading else BadFile

    if suffix in FOREIGN_ARRAY_SUFFIXES:
        is_unread = holds_labels(folder_of(file.name)) and not reading
        return BadFile(file.name, _FOREIGN) if is_unread else None

    ends = ends_of(file, _SNIFFED_BYTES)
    if is_expected:
        try:
            _check_is_sound(tree, file, ends)
        except VistxError as error:
            return BadFile(file.name, str(error))

    if not _holds_geometry(file, ends, is_expected):
        return None
    if reading:
        return kind(file.name, f"it looks like labels, and the set is read as {reading.title}")
    if suffix == ".txt":
        return kind(file.name, _why_not_yolo(tree, file, ends))
    return kind(file.name, _FOREIGN)


def _check_is_sound(tree: Tree, file: File, ends: bytes) -> None:
    """Raise if a file is damaged beyond telling what it holds."""
    check_is_no_pointer(ends)
    suffix = suffix_of(file.name)
    start = ends.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")[:1]
    if suffix == ".xml" and start != b"<":
        raise VistxError("it is not XML" if start else "the file is empty")
    if suffix == ".json":
        is_whole = len(ends) < _SNIFFED_BYTES
        is_json_lines = b"}\n{" in ends.replace(b"\r", b"")
        if (is_whole and not is_json_lines) or start not in (b"{", b"["):
            document = parsed_json(tree.text(file))
            if not document and is_named_for_labels(base_name(file.name)):
                raise VistxError("the file is empty")


def _holds_geometry(file: File, ends: bytes, is_expected: bool) -> bool:
    suffix = suffix_of(file.name)
    if suffix in (".csv", ".tsv"):
        header = ends.partition(b"\n")[0]
        if _SHAPE_COLUMN.search(header):
            return True
        # With no header to say so, the first line must have a box itself.
        return is_expected and _is_table_of_boxes(file, header)
    if suffix == ".txt":
        return is_expected and _is_table_of_boxes(file, ends)
    if suffix == ".xml":
        return bool(_SHAPE_TAG.search(ends))
    if is_expected and (_SHAPE_KEY.search(ends) or _EMPTY_COCO.search(ends)):
        return True
    return bool(_SHAPE_WITH_NUMBERS.search(ends))


def _is_table_of_boxes(file: File, text: bytes) -> bool:
    """Return whether a text's lines have the numbers of a box, and few words besides."""
    is_named = is_named_for_labels(file.name)
    lines = [line for line in text.splitlines() if line.strip()][:_SNIFFED_LINES]
    count = 0
    for line in lines:
        words = re.split(rb"[\s,;]+", line.strip())
        numbers = [float(word) for word in words if _NUMBER.fullmatch(word)]
        has_box = len(numbers) >= max(_BOX_NUMBERS, len(words) / 2)
        if has_box and not set(numbers) <= _FLAGS:
            count += is_named or len(words) in _WORDS_OF_A_BOX
    return count > 0 and count >= len(lines) * _MIN_SHARE_OF_LINES


def _why_not_yolo(tree: Tree, file: File, ends: bytes) -> str:
    if stem_of(file.name) not in tree.index:
        return "it looks like labels, but no image has its name, as that of a YOLO file must"
    for number, line in enumerate(ends.decode(errors="replace").lstrip("\ufeff").splitlines(), 1):
        try:
            yolo_lines.row_of(line)
        except VistxError as error:
            return f"it is not read as YOLO labels: line {number}: {error}"
    return "it is not read as YOLO labels, which have a class and then at least four numbers"


def _unpaired_masks(tree: Tree) -> list[BadRecord]:
    """Report a folder of label masks that belong to none of the photos beside it."""
    masks = [file for file in tree.images if holds_labels(folder_of(file.name))]
    photos = [file for file in tree.images if not holds_labels(folder_of(file.name))]
    if not masks or not photos or is_in_voc_masks(masks[0].name):
        return []
    # Class folders may be named "mask" and "other", and then their files look alike.
    with suppress(UnreadableError):
        are_masks = all(map(looks_like_mask, spread(masks, 4)))
        if are_masks and not any(map(looks_like_mask, spread(photos, 4))):
            reason = "it looks like a label mask, but no image has its name and its shape"
            return [_for_group(BadFile(masks[0].name, reason), masks)]
    return []
