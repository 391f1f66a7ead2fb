"""A YOLO set's data.yaml. Only its classes, splits and keypoints are read."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from vistx.data.folders import File
from vistx.data.formats.common.names import (
    SPLIT_FOLDER,
    class_name,
    folded,
    folder_of,
    in_usual_spelling,
    parts_of,
    split_in,
    stem_of,
)
from vistx.data.formats.common.pairing import MAX_PATH_PARTS
from vistx.data.formats.common.reading import Ambiguous, BadRecord, Reading, Unlisted
from vistx.data.formats.common.splits import Splits, listed_images
from vistx.data.formats.common.tree import YAML_SUFFIXES, Tree, text_of
from vistx.errors import VistxError
from vistx.records.schema import Skeleton

Document = dict[str, Any]

# These keep a file from making vistx take much time or memory.
MAX_CLASSES = 100_000
_MAX_BYTES = 2**20
_MAX_FILES = 64
_MAX_ENTRIES = 64
_MAX_TEXT_LENGTH = 1000  # of a name or a path, which YAML's aliases can repeat without end
_MAX_KEYPOINTS = 3000

_SPLIT_KEYS = ("train", "val", "valid", "validation", "test", "minival")
_NULLS = ("", "~", "null", "Null", "NULL", "None")


class Config(NamedTuple):
    """What a data.yaml says."""

    source: str
    names: dict[int, str]
    class_count: int  # its nc, or 0
    splits: Splits
    keypoints: tuple[int, int] | None = None  # how many, and the numbers for each
    skeleton: Skeleton | None = None


def config_of(tree: Tree, reading: Reading) -> Config:
    """Read the folder's data.yaml. Several must agree on whatever the reading needs."""
    configs = _configs(tree, reading)
    if not configs:
        return Config("", {}, 0, Splits())
    first, *others = configs
    for other in others:
        if first.names and other.names and first.names != other.names:
            _refuse(first, other, "name the classes differently")
        for split in first.splits.members.keys() & other.splits.members.keys():
            is_same = first.splits.members[split] == other.splits.members[split]
            if reading.is_chosen(split) and not is_same:
                _refuse(first, other, f'put different images in the split "{split}"')
        first = first._replace(
            names=first.names or other.names,
            splits=Splits(other.splits.members | first.splits.members),
        )
    return first


def describing_file(tree: Tree) -> str:
    """Return the name of a YAML file that has classes and some of the folder's images, or ""."""
    for config in _configs(tree, Reading(None)):
        if (config.names or config.class_count) and any(config.splits.members.values()):
            return config.source
    return ""


def root_of(path: Path) -> Path:
    """Return the folder that holds the images of a data.yaml, and their labels."""
    try:
        document = _parsed(File(path.name, str(path)))
    except VistxError:
        return path.parent  # reading it again says why
    written = _text(document.get("path")).replace("\\", "/")
    bases = (path.parent / written, Path(written), path.parent)
    base = os.path.abspath(next(folder for folder in bases if os.path.isdir(folder)))

    folders = [base]
    for _, entry in _entries(document):
        place = os.path.normpath(os.path.join(base, entry))
        if os.path.exists(place):
            above_images, images, _ = f"{place}{os.sep}".rpartition(f"{os.sep}images{os.sep}")
            folders.append(above_images if images else place)
    with suppress(ValueError):  # they are on several drives
        root = Path(os.path.commonpath(folders))
        if root == Path(base) or not Path.home().is_relative_to(root):
            return root
    return Path(base)


def _refuse(first: Config, other: Config, why: str) -> None:
    raise Ambiguous(
        f"{first.source} and {other.source} {why}; give one of them in place of the folder"
    )


def _configs(tree: Tree, reading: Reading) -> list[Config]:
    files = tree.named("[^/]*", *YAML_SUFFIXES)[:_MAX_FILES]
    if tree.is_yaml_chosen:
        files = files[:1]

    configs = []
    faults = []
    for file in files:
        with reading.skipping(file):
            try:
                config = _config(tree, reading, file)
            except VistxError as error:
                faults.append(f"{file.name}: {error}")
                raise
            if config:
                configs.append(config)
    if faults and not configs and reading.split is not None:
        raise Ambiguous(f"the splits are not known until this is mended: {faults[0]}")
    return configs


def _config(tree: Tree, reading: Reading, file: File) -> Config | None:
    """Return None for a YAML file of another kind, such as a model's or a training run's."""
    document = _parsed(file)
    entries = list(_entries(document))
    finder = _Finder(tree, file, _text(document.get("path")), [entry for _, entry in entries])
    found = [(split, entry, finder.find(entry)) for split, entry in entries]

    has_images = any(name is not None for _, _, name in found)
    is_counted = "nc" in document and bool(entries)
    if not (has_images or is_counted or document.keys() & {"names", "kpt_shape"}):
        return None

    splits = Splits()
    for split, entry, name in found:
        members = splits.members.setdefault(split, set())
        if name is None:
            _report_missing(tree, reading, file, split, entry)
        elif name in finder.lists:
            members |= listed_images(tree, reading, tree.index, finder.lists[name], split)
        else:
            members.update(finder.images_below(name))

    names = _names(document)
    count = _class_count(document)
    if names and count and count != len(names):
        reason = f"nc is {count}, but there are {len(names)} names; the names are used"
        reading.problems.append(BadRecord(file.name, reason))
    return Config(file.name, names, count, splits, *_pose(document))


def _report_missing(tree: Tree, reading: Reading, file: File, split: str, entry: str) -> None:
    reason = f"{split}: there are no images at {entry!r} in {tree.root.name}"
    if reading.is_chosen(split):
        raise Ambiguous(f"{file.name}: {reason}; mend that path")
    # A download of one split is common. It matters if images are left that the entry may mean.
    if any(split_in(folder_of(image.name)) == split for image in tree.images):
        reading.problems.append(Unlisted(file.name, reason))


class _Finder:
    """Find the folder or the list that an entry such as `train: images/train` means.

    A path that leads into the set means just that, as it does to Ultralytics. One from another
    machine is followed by as much of its end as the set has.
    """

    def __init__(self, tree: Tree, file: File, base: str, entries: Sequence[str]) -> None:
        self._tree = tree
        self._file = file
        self._base = base.replace("\\", "/")
        self._entries = [parts_of(entry) for entry in entries]
        self.lists: dict[str, File] = {}
        self._images: dict[str, list[File]] = {}
        if not entries:
            return
        for each in tree.named("[^/]*", ".txt"):
            self.lists[folded(each.name)] = each
        for image in tree.images:
            parts = parts_of(folder_of(image.name))
            for depth in range(len(parts) + 1):
                self._images.setdefault("/".join(parts[:depth]), []).append(image)

    def images_below(self, name: str) -> list[File]:
        return self._images[name]

    def find(self, entry: str) -> str | None:
        """Return the folded name of the folder or the list, or None."""
        names = self.lists if entry.lower().endswith(".txt") else self._images
        for name in self._meanings(entry):
            if name in names:
                return name

        # The set's folder has been renamed, or "valid" has become "val".
        ending = _in_one_spelling(parts_of(entry))
        alike = [name for name in names if _in_one_spelling(name.split("/")).endswith(ending)]
        return alike[0] if len(alike) == 1 else None

    def _meanings(self, entry: str) -> Iterator[str]:
        """Yield the names that the entry may stand for, the surest first."""
        base = os.path.join(os.path.dirname(self._file.path), self._base)
        # Roboflow starts its paths with a "../" that Ultralytics passes over.
        for written in (entry, entry.removeprefix("../")):
            path = Path(os.path.normpath(os.path.join(base, written)))
            if path.is_relative_to(self._tree.root):
                yield "/".join(parts_of(path.relative_to(self._tree.root).as_posix()))

        own = parts_of(entry)
        parts = own if os.path.isabs(entry) else parts_of(self._base) + own
        for start in range(max(0, len(parts) - MAX_PATH_PARTS), len(parts)):
            ending = parts[start:]
            if len(ending) < len(own) and self._loses_meaning(own, ending):
                return
            yield "/".join(parts_of(folder_of(self._file.name)) + ending)
            yield "/".join(ending)

    def _loses_meaning(self, whole: list[str], ending: list[str]) -> bool:
        """Return whether the start that is cut off is what tells the entry from another."""
        start = whole[: -len(ending)]
        if SPLIT_FOLDER.fullmatch(start[-1]) and not split_in("/".join(ending)):
            return True
        others = [other for other in self._entries if other[: len(start)] != start]
        return any(other[-len(ending) :] == ending for other in others)


def _in_one_spelling(parts: Sequence[str]) -> str:
    return "/" + "/".join(map(in_usual_spelling, parts))


def _parsed(file: File) -> Document:
    import yaml  # late, as pycocotools is

    text = text_of(file, _MAX_BYTES)
    if not text.strip() and "data" in stem_of(file.name):
        raise VistxError("the file is empty")
    try:
        # This loader makes only strings, lists and dicts: it runs no tag, and `no` stays a name.
        document = yaml.load(text.expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        at = f"line {mark.line + 1}: " if mark else ""
        raise VistxError(f"{at}it is not valid YAML: {getattr(error, 'problem', '')}") from error
    return _merged(document) if isinstance(document, dict) else {}


def _merged(mapping: Document) -> Document:
    """Follow YAML's merge keys, `<<: *base`, which the loader leaves as they are."""
    merged: Document = {}
    seen = set()
    waiting: list[object] = [mapping]
    while waiting:
        each = waiting.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, list):
            waiting += reversed(each)
        elif isinstance(each, dict):
            merged = each | merged
            waiting.append(each.get("<<"))
    merged.pop("<<", None)
    return merged


def _text(value: object) -> str:
    if not isinstance(value, str) or value in _NULLS:
        return ""
    return _within_length(value)


def _within_length(text: str) -> str:
    if len(text) > _MAX_TEXT_LENGTH:
        raise VistxError(f"a name or a path has at most {_MAX_TEXT_LENGTH:,} letters, got more")
    return text


def _entries(document: Document) -> Iterator[tuple[str, str]]:
    """Yield each path that the file gives, with its split."""
    for key in _SPLIT_KEYS:
        value = document.get(key)
        paths = value if isinstance(value, list) else [value]
        if len(paths) > _MAX_ENTRIES:
            raise VistxError(f"{key} has at most {_MAX_ENTRIES:,} paths, got {len(paths):,}")
        for path in filter(None, dict.fromkeys(map(_text, paths))):
            yield split_in(key) or key, path.replace("\\", "/")


def _names(document: Document) -> dict[int, str]:
    names = document.get("names")
    if not names or names in _NULLS:
        return {}
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    fault = VistxError("names must be a list of texts, or have one under each class's number")
    if not isinstance(names, dict):
        raise fault

    named = {}
    for key, name in _merged(names).items():
        is_id = key.isdecimal() and len(key) < _MAX_TEXT_LENGTH and int(key) < MAX_CLASSES
        if not is_id or not isinstance(name, str):
            raise fault
        named[int(key)] = class_name(_within_length(name)) or key
    return named


def _class_count(document: Document) -> int:
    written = _text(document.get("nc")) or "0"
    with suppress(ValueError):
        count = float(written)
        if count.is_integer() and 0 <= count <= MAX_CLASSES:
            return int(count)
    if document.get("names"):
        return 0
    raise VistxError(f"nc must be the number of classes, got {written!r:.40}")


def _pose(document: Document) -> tuple[tuple[int, int] | None, Skeleton | None]:
    match document.get("kpt_shape"):
        case None:
            return None, None
        case [str(count), "2" | "3" as numbers] if count.isdecimal() and len(count) < 5:
            if 0 < int(count) <= _MAX_KEYPOINTS:
                return (int(count), int(numbers)), _skeleton(document.get("kpt_names"))
    raise VistxError("kpt_shape must be the number of keypoints, and 2 or 3")


def _skeleton(names_by_class: object) -> Skeleton | None:
    if not isinstance(names_by_class, dict):
        return None
    first = next(iter(names_by_class.values()), ())
    if not isinstance(first, list):
        return None
    names = [_within_length(name) for name in first[:_MAX_KEYPOINTS] if isinstance(name, str)]
    return Skeleton(list(map(class_name, names))) if names else None
