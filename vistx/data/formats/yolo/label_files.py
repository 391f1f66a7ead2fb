"""Find the YOLO label files among a folder's text files, pair them with images, and parse them."""

from typing import NamedTuple

from vistx.data.folders import File
from vistx.data.formats.common.names import fold_case, folded_parts, folder_of, stem_of
from vistx.data.formats.common.pairing import Unpaired
from vistx.data.formats.common.reading import ReadingLog
from vistx.data.formats.common.tree import FileTree
from vistx.data.formats.yolo.lines import Row, looks_like_labels, parse_row
from vistx.data.sampling import pick_evenly
from vistx.errors import VistxError

# This many non-empty files are enough to distinguish labels from captions and transcripts.
_SNIFFED_FILES = 32


class ParsedLabelFile(NamedTuple):
    """The lines of a label file, before it is known whether long lines are poses or polygons.

    Attributes:
        file: The label file.
        image: Its image.
        rows: The lines that are all numbers, by their line numbers.
        errors: What is wrong with each other line, by its line number.
    """

    file: File
    image: File
    rows: dict[int, Row]
    errors: dict[int, str]


def detect_label_file(tree: FileTree, files: list[File]) -> str | None:
    """Return the name of a label file, if a sample of these text files shows them to be labels.

    At least half of the sample must look like labels, or else one file in a folder `labels` must.
    """
    texts = {}
    # If objects are rare, the sample may have only empty files, so all the files are tried next.
    for file in pick_evenly(files, _SNIFFED_FILES) + files:
        text = _read_text_or_nothing(tree, file)
        if text.strip():
            texts[file.name] = text
        if len(texts) == _SNIFFED_FILES:
            break

    names = [name for name, text in texts.items() if looks_like_labels(text)]
    if not names:
        return None
    is_in_label_folder = any("labels" in folded_parts(name) for name in names)
    if is_in_label_folder or len(names) >= len(texts) / 2:
        return names[0]
    return None


def pair_label_files(tree: FileTree, log: ReadingLog) -> dict[File, File]:
    """Return the image of each label file, and report the label files that have none.

    Call this after the lists of images and classes are read, so that they are not taken for labels.
    """
    files = []
    for file in tree.annotation_files(".txt"):
        if file in log.handled:
            continue
        has_image = stem_of(file.name) in tree.index
        if has_image or looks_like_labels(_read_text_or_nothing(tree, file)):
            files.append(file)

    pairs = {}
    for file, image in tree.index.pair_label_files(files):
        if isinstance(image, Unpaired):
            log.report_unpaired(file, image)
        else:
            pairs[file] = image
    return _drop_other_label_folders(pairs, log)


def parse_label_file(tree: FileTree, file: File, image: File) -> ParsedLabelFile:
    """Read a label file, and parse each line that is not blank."""
    text = tree.read_text(file)
    lines = text.splitlines()
    # Refuse a huge file before it is parsed. As a rough estimate, a vertex has two decimal points.
    tree.count_against_limits(file, objects=len(lines), vertices=text.count(".") // 2)

    rows = {}
    errors = {}
    for line_number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            rows[line_number] = parse_row(line)
        except VistxError as error:
            errors[line_number] = str(error)
    return ParsedLabelFile(file, image, rows, errors)


def _drop_other_label_folders(pairs: dict[File, File], log: ReadingLog) -> dict[File, File]:
    """Drop the files in a folder such as `labels_old`, if `labels` covers the same image folder.

    Ultralytics looks only in `labels`, so a file is dropped even if it has no twin there.
    """
    folder_pairs = {(folder_of(file.name), folder_of(image.name)) for file, image in pairs.items()}
    standard_folders = {}
    for label_folder, image_folder in folder_pairs:
        if _is_standard_label_folder(label_folder, image_folder):
            standard_folders[image_folder] = label_folder

    kept = {}
    for file, image in pairs.items():
        standard_folder = standard_folders.get(folder_of(image.name))
        if standard_folder is None or standard_folder == folder_of(file.name):
            kept[file] = image
        else:
            log.handled.add(file)
            reason = f"it is not read, since its image's labels are in {standard_folder!r}"
            log.report_note(file.name, reason)
    return kept


def _is_standard_label_folder(label_folder: str, image_folder: str) -> bool:
    """Return whether labels are where Ultralytics looks: `a/labels/val` for `a/images/val`."""
    above, images, below = f"/{fold_case(image_folder)}/".rpartition("/images/")
    if not images:
        return False
    return f"/{fold_case(label_folder)}/" == f"{above}/labels/{below}"


def _read_text_or_nothing(tree: FileTree, file: File) -> str:
    try:
        return tree.read_text(file)
    except VistxError:
        return ""
