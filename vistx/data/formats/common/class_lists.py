"""The names of a set's classes, from a classes.txt or a .names file."""

import re

from vistx.data.folders import File
from vistx.data.formats.common.names import base_name, class_name, folded
from vistx.data.formats.common.reading import Ambiguous, Reading
from vistx.data.formats.common.tree import Tree, ends_of
from vistx.errors import VistxError

_NUMBERED = re.compile(r"(\d{1,6})[\s:,;=]+(\S.*)")
# A comment, labelme's entry for the id -1, or Roboflow's header.
_NO_CLASS = re.compile(r"# .*|__ignore__|pixel value, ?class", re.IGNORECASE)


def listed_classes(tree: Tree, reading: Reading, *, sets_ids: bool = False) -> list[str]:
    """Return the names in the set's class list, or none if it has no such file.

    Args:
        sets_ids: Whether the format numbers its classes by the list. One that cannot be read
            then ends the opening, since every id would shift.
    """
    names: list[str] = []
    source = ""
    for file in _class_lists(tree):
        with reading.skipping(file, unless_it="numbers the classes" if sets_ids else ""):
            own = _names_in(tree.text(file))
            # Labelling tools write a list into each folder, and add to its end as they go.
            if any(one != other for one, other in zip(names, own, strict=False)):
                raise Ambiguous(
                    f"{source} and {file.name} number the classes differently; make them agree, "
                    "or open the folders one by one"
                )
            if len(own) > len(names):
                names = own
                source = file.name
    return names


def _class_lists(tree: Tree) -> list[File]:
    """Return the files that have the likeliest name for a class list."""
    files = tree.named("_?classes|class_?names|labels|(class|label)_?list", ".txt")
    files = [file for file in files if not _is_label_file(tree, file)]
    files = files or tree.named("obj", ".names") or tree.named("[^/]*", ".names", ".labels")
    files = files or [file for file in tree.named("_classes", ".csv") if _has_pixel_values(file)]
    if tree.is_chosen:
        chosen = set(tree.annotations(".txt", ".names"))
        files = [file for file in files if file in chosen] or files
    names = [folded(base_name(file.name)) for file in files]
    return [file for file, name in zip(files, names, strict=True) if name == names[0]]


def _has_pixel_values(file: File) -> bool:
    """Return whether this is Roboflow's table for label masks, and not one of images' classes."""
    return b"pixel value" in ends_of(file, 64).lower()


def _is_label_file(tree: Tree, file: File) -> bool:
    return folded(base_name(file.name)).removesuffix(".txt") in tree.index


def _names_in(text: str) -> list[str]:
    lines = [class_name(line) for line in text.splitlines()]
    names = [line for line in lines if line and not _NO_CLASS.fullmatch(line)]
    if not names:
        raise VistxError("it lists no class")

    # "0: car" is a numbered line, but "10 euro" is a name, so the numbers must count from 0.
    numbered = {}
    for name in names:
        match = _NUMBERED.fullmatch(name)
        if match:
            numbered[int(match[1])] = match[2]
    if sorted(numbered) == list(range(len(names))):
        return [numbered[index] for index in range(len(names))]
    return names
