"""Read the names of a dataset's classes from a class list, such as classes.txt or obj.names."""

import re

from vistx.data.folders import File
from vistx.data.formats.common.names import base_name, fold_case, normalize_class_name
from vistx.data.formats.common.reading import Ambiguous, ReadingLog
from vistx.data.formats.common.tree import ANY_STEM, FileTree, read_ends
from vistx.errors import VistxError

# Names such as classes.txt, class_names.txt, labels.txt or label_list.txt, without the suffix.
_TEXT_LIST_STEMS = "_?classes|class_?names|labels|(class|label)_?list"
# A line such as "0: car". The groups are the number and the name.
_NUMBERED_LINE = re.compile(r"(\d{1,6})[\s:,;=]+(\S.*)")
# A comment, labelme's entry for the id -1, or Roboflow's header.
_NOT_A_CLASS = re.compile(r"# .*|__ignore__|pixel value, ?class", re.IGNORECASE)
# This is enough for Roboflow's header, "Pixel Value, Class".
_HEADER_BYTES = 64


def read_class_list(tree: FileTree, log: ReadingLog, *, defines_ids: bool = False) -> list[str]:
    """Return the names in the dataset's class list, or an empty list if it has no such file.

    Labelling tools write a list into each folder, and append to it as they go. So several lists
    are fine if each is the start of the longest, which is returned.

    Args:
        tree: The files of the dataset.
        log: Receives the problems.
        defines_ids: Whether the format numbers its classes by the list. A list that cannot be read
            then stops the dataset from opening, since every id would shift.

    Raises:
        Ambiguous: If two lists disagree, or if a list that defines the ids cannot be read.
    """
    longest: list[str] = []
    longest_source = ""
    for file in _find_class_lists(tree):
        with log.reading(file, is_essential=defines_ids, purpose="numbers the classes"):
            names = _parse_class_list(tree.read_text(file))
            shared = min(len(names), len(longest))
            if names[:shared] != longest[:shared]:
                raise Ambiguous(
                    f"{longest_source} and {file.name} number the classes differently; make them "
                    "agree, or open the folders one by one"
                )
            if len(names) > len(longest):
                longest = names
                longest_source = file.name
    return longest


def _find_class_lists(tree: FileTree) -> list[File]:
    """Return the topmost class list, with the files of the same name in other folders."""
    files = _find_candidates(tree)
    if tree.has_chosen_labels:  # prefer a list in the folder that the user gave as the labels
        chosen = set(tree.annotation_files(".txt", ".names"))
        among_chosen = [file for file in files if file in chosen]
        files = among_chosen or files
    if not files:
        return []
    topmost_name = _folded_base_name(files[0])
    return [file for file in files if _folded_base_name(file) == topmost_name]


def _find_candidates(tree: FileTree) -> list[File]:
    """Return the dataset's text lists, or else its Darknet lists, or else its Roboflow tables."""
    text_files = tree.find_files(_TEXT_LIST_STEMS, ".txt")
    text_lists = [file for file in text_files if not _is_label_file(tree, file)]
    if text_lists:
        return text_lists

    darknet_lists = tree.find_files("obj", ".names")
    if not darknet_lists:
        darknet_lists = tree.find_files(ANY_STEM, ".names", ".labels")
    if darknet_lists:
        return darknet_lists

    return [file for file in tree.find_files("_classes", ".csv") if _has_pixel_values(file)]


def _has_pixel_values(file: File) -> bool:
    """Return whether a `_classes.csv` has the header "Pixel Value, Class", and lists classes.

    Roboflow gives the same name to a table with a row for each image.
    """
    return b"pixel value" in read_ends(file, _HEADER_BYTES).lower()


def _is_label_file(tree: FileTree, file: File) -> bool:
    """Return whether a file labels one image, as `labels.txt` does if there is a `labels.jpg`."""
    return _folded_base_name(file).removesuffix(".txt") in tree.index


def _folded_base_name(file: File) -> str:
    return fold_case(base_name(file.name))


def _parse_class_list(text: str) -> list[str]:
    """Return the names in a list's text, in the order of their ids."""
    lines = [normalize_class_name(line) for line in text.splitlines()]
    names = [line for line in lines if line and not _NOT_A_CLASS.fullmatch(line)]
    if not names:
        raise VistxError("it lists no class")

    # "0: car" is a numbered line, but "10 euro" is a name, so the numbers must count from 0.
    names_by_number = {}
    for name in names:
        match = _NUMBERED_LINE.fullmatch(name)
        if match:
            names_by_number[int(match[1])] = match[2]
    class_ids = list(range(len(names)))
    if sorted(names_by_number) == class_ids:
        return [names_by_number[class_id] for class_id in class_ids]
    return names
