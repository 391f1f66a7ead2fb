"""A YOLO set's data.yaml, and Darknet's lists of images. Only names, splits and shapes are read."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from vistx.data.folders import File, printable
from vistx.data.formats.reading import Ambiguous, Reading
from vistx.data.formats.tree import Tree, folded, folder_of, split_in, text_of
from vistx.data.schema import Skeleton
from vistx.errors import VistxError

MOST_CLASSES = 100_000
_MOST_BYTES, _MOST_FILES, _MOST_FOLDERS, _MOST_POINTS = 2**20, 8, 64, 3000
_SPLITS = ("train", "val", "valid", "test")


class Config(NamedTuple):
    source: str
    names: dict[int, str]
    splits: dict[str, set[str]]  # the names of their folders or their images
    keypoints: tuple[int, int] | None = None  # how many, and the numbers for each
    skeleton: Skeleton | None = None

    def splits_of(self, image: str) -> list[str]:
        places = image, folder_of(image)
        return [split for split, held in self.splits.items() if not held.isdisjoint(places)]


def config_of(tree: Tree, reading: Reading) -> Config:
    configs = []
    for file in tree.named("[^/]*", ".yaml", ".yml")[:_MOST_FILES]:
        with reading.skipping(file):
            if {"names", "kpt_shape"} & (document := _parsed(file)).keys():
                splits = _splits(tree, document)
                configs.append(Config(file.name, _names(document), splits, *_pose(document)))
    for other in configs[1:] if reading.title and not tree.is_chosen else ():
        if other.names != configs[0].names:
            raise Ambiguous(
                f"{configs[0].source} and {other.source} name the classes differently; give one "
                "of them in place of the folder"
            )
    if configs:
        return configs[0]
    lists = tree.named("|".join(_SPLITS), ".txt")
    return Config("", {}, {split_in(x.name): set(_listed(tree, x)) for x in lists})


def root_of(path: Path) -> Path:
    """The folder that a data.yaml says its images are in, or else its own."""
    with suppress(VistxError, AttributeError, KeyError, OSError):
        written = _parsed(File(path.name, str(path)))["path"].replace("\\", "/")
        return next((x for x in (path.parent / written, Path(written)) if x.is_dir()), path.parent)
    return path.parent


def _parsed(file: File) -> dict[str, Any]:
    import yaml  # late, as pycocotools is

    text = text_of(file, _MOST_BYTES)
    try:
        # This loader makes only strings, lists and dicts: it runs no tag, and `no` stays a name.
        document = yaml.load(text.expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        at = f"line {mark.line + 1}: " if mark else ""
        raise VistxError(f"{at}it is not valid YAML: {getattr(error, 'problem', '')}") from error
    return document if isinstance(document, dict) else {}


def _names(document: dict[str, Any]) -> dict[int, str]:
    names = document.get("names") or {}
    with suppress(ValueError, AttributeError):
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        named = {int(index): printable(name) for index, name in pairs}
        if all(0 <= index < MOST_CLASSES for index in named):
            return named
    raise VistxError("names must be a list of texts, or have one under each class's number")


def _pose(document: dict[str, Any]) -> tuple[tuple[int, int] | None, Skeleton | None]:
    match document.get("kpt_shape"), document.get("kpt_names"):
        case None, _:
            return None, None
        case [str(count), "2" | "3" as each], named if count.isdecimal() and len(count) < 5:
            first = next(iter(named.values()), ()) if isinstance(named, dict) else ()
            names = [printable(name) for name in first if isinstance(name, str)]
            if 0 < int(count) <= _MOST_POINTS:
                return (int(count), int(each)), Skeleton(names) if names else None
    raise VistxError("kpt_shape must be the number of keypoints, and 2 or 3")


def _splits(tree: Tree, document: dict[str, Any]) -> dict[str, set[str]]:
    splits: dict[str, set[str]] = {}
    for key in document.keys() & _SPLITS:
        entries = document[key] if isinstance(document[key], list) else [document[key]]
        for entry in [each for each in entries if isinstance(each, str)][:_MOST_FOLDERS]:
            splits.setdefault(split_in(key), set()).update(_members(tree, entry))
    return splits


def _members(tree: Tree, entry: str) -> set[str]:
    """By the last two parts of its path, since the start is often another machine's."""
    parts = [x for x in folded(entry).replace("\\", "/").split("/") if x not in ("", ".", "..")]
    if parts and parts[-1].endswith(".txt"):
        return {
            x
            for file in tree.named(re.escape(parts[-1][:-4]), ".txt")[:1]
            for x in _listed(tree, file)
        }
    folders = {folder_of(image.name) for image in tree.images}
    found = {x for x in folders if f"/{'/'.join(parts[-2:])}/" in f"/{folded(x)}/"}
    return found or {x for x in folders if [folded(x)] == parts[-1:]}


def _listed(tree: Tree, file: File) -> Iterator[str]:
    with suppress(VistxError):
        for line in tree.text(file).splitlines():
            with suppress(VistxError):
                yield tree.image_at(line.strip(), file.name).name
