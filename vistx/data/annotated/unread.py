"""Report the files that look like labels, but that no format has read.

Such a file has boxes, outlines or points in another format, or is damaged and is named like labels.
Without a report, the user would take "no findings" to mean that those labels are fine.

An image whose only labels are in such a file is also removed (`drop_false_backgrounds`).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vistx.data.annotated.sniffing import (
    SNIFFED_BYTES,
    check_is_undamaged,
    holds_geometry,
    is_named_for_labels,
)
from vistx.data.folders import File, suffix_of
from vistx.data.formats import FILE_KINDS
from vistx.data.formats.common.base import FormatReader
from vistx.data.formats.common.names import folder_of, holds_labels, stem_of
from vistx.data.formats.common.reading import BadFile, BadRecord, Unlisted
from vistx.data.formats.common.tree import (
    FOREIGN_ARRAY_SUFFIXES,
    FOREIGN_TEXT_SUFFIXES,
    FileTree,
    read_ends,
)
from vistx.data.formats.masks.files import is_in_voc_masks, looks_like_mask
from vistx.data.formats.yolo.lines import parse_row
from vistx.data.sampling import pick_evenly
from vistx.errors import VistxError
from vistx.images.files import UnreadableError

# Of a group of similar files, at most this many are sampled.
_SNIFFED_FILES = 16
# Images must be decoded to be judged, so fewer of them are sampled.
_SNIFFED_PICTURES = 4

_PER_IMAGE_SUFFIXES = (".json", ".txt", ".xml")
_SUSPECT_SUFFIXES = (*_PER_IMAGE_SUFFIXES, ".csv", *FOREIGN_TEXT_SUFFIXES, *FOREIGN_ARRAY_SUFFIXES)
_UNKNOWN_FORMAT = f"it is not {FILE_KINDS} or a label mask, so its labels are not read"


class _SimilarFiles(NamedTuple):
    """The traits that files must share to be judged and reported as one group."""

    folder: str
    suffix: str
    have_images: bool


def find_unread_labels(tree: FileTree, reader: FormatReader[object] | None) -> list[BadRecord]:
    """Return a problem for each file, or group of similar files, with labels that were not read.

    Args:
        tree: The files of the dataset.
        reader: The reader that has read the dataset, or None if no format was detected.

    Returns:
        A `BadFile`, which is an error, for each file or group. But if labels were read, an intact
        file in another format is `Unlisted`, a note: it is usually what they were converted from.
    """
    files = tree.annotation_files(*_SUSPECT_SUFFIXES)
    if reader is not None:
        files = [file for file in files if file not in reader.log.handled]

    problems = []
    for group in _group_similar_files(tree, files):
        problem = _judge_group(tree, group, reader)
        if problem:
            problems.append(problem)

    if reader is None:
        problem = _find_unpaired_masks(tree)
        if problem:
            problems.append(problem)
    return problems


def drop_false_backgrounds(tree: FileTree, reader: FormatReader[object]) -> None:
    """Remove from a reader each background image that has labels in another format, and log that.

    A *background* image has no label file (no `source`), and so counts as showing no objects. That
    is false for `1.jpg` in a YOLO dataset that has `1.xml` in place of `1.txt`.
    """
    background_stems = set()
    for name, annotated in reader.images.items():
        if not annotated.source:
            background_stems.add(stem_of(name))

    files = []
    for file in tree.annotation_files(*_PER_IMAGE_SUFFIXES):
        if stem_of(file.name) in background_stems and file not in reader.log.handled:
            files.append(file)

    for file, image in tree.index.pair_label_files(files):
        if not isinstance(image, File) or image.name not in reader.images:
            continue
        is_background = not reader.images[image.name].source
        if is_background and _judge_file(tree, file, reader):
            del reader.images[image.name]
            reader.log.left_out.add(image)
            reader.log.handled.add(file)
            reason = f"it is not {reader.title}, and its image has no labels that are"
            reader.log.report_bad_file(file.name, reason)


def _group_similar_files(tree: FileTree, files: Sequence[File]) -> Iterator[list[File]]:
    """Yield similar files together if they are many or have images, and other files one by one."""
    groups: dict[_SimilarFiles, list[File]] = {}
    for file in files:
        has_image = stem_of(file.name) in tree.index
        key = _SimilarFiles(folder_of(file.name), suffix_of(file.name), has_image)
        groups.setdefault(key, []).append(file)

    for key, group in groups.items():
        if key.have_images or len(group) > _SNIFFED_FILES:
            yield group
        else:
            for file in group:
                yield [file]


def _judge_group(
    tree: FileTree, group: Sequence[File], reader: FormatReader[object] | None
) -> BadRecord | None:
    """Return the first problem in a sample of similar files, if the group seems to be labels."""
    sample = pick_evenly(group, _SNIFFED_FILES)
    problems = []
    for file in sample:
        problem = _judge_file(tree, file, reader)
        if problem:
            problems.append(problem)
    if not problems:
        return None

    # A .txt beside each image may be its caption or the text that it shows, and a few of those have
    # numbers by chance. So over half of them must look like labels. For other suffixes, the count
    # is 0, and one file is enough.
    text_file_count = sum(_is_text_file_with_content(file) for file in sample)
    if len(problems) <= text_file_count / 2:
        return None
    return _mention_group_size(problems[0], group)


def _is_text_file_with_content(file: File) -> bool:
    return suffix_of(file.name) == ".txt" and read_ends(file, count=1) != b""


def _mention_group_size(problem: BadRecord, group: Sequence[File]) -> BadRecord:
    if len(group) == 1:
        return problem
    return problem._replace(reason=f"{problem.reason} (its folder has {len(group):,} such files)")


def _judge_file(
    tree: FileTree, file: File, reader: FormatReader[object] | None
) -> BadRecord | None:
    """Return the problem to report if a file that was not read seems to be labels, or else None."""
    suffix = suffix_of(file.name)
    if suffix in FOREIGN_ARRAY_SUFFIXES:
        # Array files are not opened, so only the folder's name is used.
        if reader is None and holds_labels(folder_of(file.name)):
            return BadFile(file.name, _UNKNOWN_FORMAT)
        return None

    ends = read_ends(file, SNIFFED_BYTES)
    are_labels_expected = _has_image(tree, file) or is_named_for_labels(file.name)
    if are_labels_expected:
        try:
            check_is_undamaged(tree, file, ends)
        except VistxError as error:
            return BadFile(file.name, str(error))

    if not holds_geometry(file, ends, are_labels_expected=are_labels_expected):
        return None
    if reader is not None:
        return Unlisted(file.name, f"it looks like labels, and the set is read as {reader.title}")
    if suffix == ".txt":
        return BadFile(file.name, _explain_not_yolo(tree, file, ends))
    return BadFile(file.name, _UNKNOWN_FORMAT)


def _has_image(tree: FileTree, file: File) -> bool:
    """Return whether a file is named after an image, as `a.txt` and `a.jpg.txt` are."""
    stem = stem_of(file.name)
    return stem in tree.index or stem_of(stem) in tree.index


def _explain_not_yolo(tree: FileTree, file: File, ends: bytes) -> str:
    """Return the reason why a text file that seems to hold boxes was not taken for YOLO labels."""
    if stem_of(file.name) not in tree.index:
        return "it looks like labels, but no image has its name, as that of a YOLO file must"

    text = ends.decode(errors="replace").lstrip("\ufeff")  # without a byte order mark
    # In a long file, the lines and their numbers are right only up to the gap between its ends.
    for line_number, line in enumerate(text.splitlines(), start=1):
        try:
            parse_row(line)
        except VistxError as error:
            return f"it is not read as YOLO labels: line {line_number}: {error}"
    return "it is not read as YOLO labels, which have a class and then at least four numbers"


def _find_unpaired_masks(tree: FileTree) -> BadRecord | None:
    """Return a problem if there are label masks that belong to none of the photos beside them."""
    masks = [file for file in tree.images if holds_labels(folder_of(file.name))]
    photos = [file for file in tree.images if not holds_labels(folder_of(file.name))]
    if not masks or not photos or is_in_voc_masks(masks[0].name):
        return None

    # Class folders may be named "mask" and "other" too, but then their pictures look alike.
    try:
        if not all(looks_like_mask(file) for file in pick_evenly(masks, _SNIFFED_PICTURES)):
            return None
        if any(looks_like_mask(file) for file in pick_evenly(photos, _SNIFFED_PICTURES)):
            return None
    except UnreadableError:
        return None
    reason = "it looks like a label mask, but no image has its name and its shape"
    return _mention_group_size(BadFile(masks[0].name, reason), masks)
