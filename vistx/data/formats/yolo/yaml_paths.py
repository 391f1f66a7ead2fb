"""Find the folders and list files, such as train.txt, that the paths in a data.yaml refer to."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from vistx.data.folders import File
from vistx.data.formats.common.names import (
    SPLIT_FOLDER,
    fold_case,
    folded_parts,
    folder_of,
    normalize_split_folder,
    split_named_in,
)
from vistx.data.formats.common.references import MAX_PATH_PARTS
from vistx.data.formats.common.tree import ANY_STEM, FileTree
from vistx.data.formats.yolo.yaml_fields import parse_yaml, read_base_path, read_split_paths
from vistx.errors import VistxError


class SplitPathResolver:
    """A look-up of the folder or the list file that a path such as `train: images/train` means.

    A path that exists in the dataset is used as it is, as Ultralytics does. For a path from another
    machine, the longest ending that exists is used. For `/content/pets/images/train`, these are
    tried in turn: `content/pets/images/train`, `pets/images/train`, `images/train` and `train`.
    If none exists, a single folder that ends in the whole path is used, such as `v2/images/train`.

    Args:
        tree: The files of the dataset.
        yaml_file: The data.yaml.
        base_path: Its field `path`, or "".
        paths: The paths of all its splits.

    Attributes:
        lists: Each text file, by its case-folded path below the root, such as "fold1/train.txt".
        images_below: The images in and below each folder, by the same kind of path.
    """

    def __init__(
        self, tree: FileTree, yaml_file: File, base_path: str, paths: Sequence[str]
    ) -> None:
        self._root = tree.root
        self._yaml_file = yaml_file
        self._base_path = base_path
        self._parts_of_paths = [folded_parts(path) for path in paths]
        self.lists: dict[str, File] = {}
        self.images_below: dict[str, list[File]] = {}
        # Most YAML files of other kinds have no paths, and need not pay for the tables.
        if paths:
            self._fill_tables(tree)

    def resolve(self, path: str) -> str | None:
        """Return the key in `lists` or `images_below` that a path means, or None if it has none."""
        is_list = path.lower().endswith(".txt")
        names: Collection[str] = self.lists if is_list else self.images_below
        for name in self._candidate_names(path):
            if name in names:
                return name

        # The dataset may be in a sub-folder, or "valid" may have become "val".
        ending = _in_usual_spelling(folded_parts(path))
        matches = [name for name in names if _in_usual_spelling(name.split("/")).endswith(ending)]
        return matches[0] if len(matches) == 1 else None

    def _fill_tables(self, tree: FileTree) -> None:
        for file in tree.find_files(ANY_STEM, ".txt"):
            self.lists[fold_case(file.name)] = file
        for image in tree.images:
            parts = folded_parts(folder_of(image.name))
            for depth in range(len(parts) + 1):
                folder = "/".join(parts[:depth])
                self.images_below.setdefault(folder, []).append(image)

    def _candidate_names(self, path: str) -> Iterator[str]:
        """Yield the names below the root that a path may mean, the likeliest first."""
        yield from self._literal_names(path)
        yield from self._names_by_ending(path)

    def _literal_names(self, path: str) -> Iterator[str]:
        """Yield where the path leads on this machine, if that is inside the dataset."""
        base = os.path.join(os.path.dirname(self._yaml_file.path), self._base_path)
        # Roboflow starts its paths with a "../" that Ultralytics ignores.
        for spelling in (path, path.removeprefix("../")):
            full_path = Path(os.path.normpath(os.path.join(base, spelling)))
            if full_path.is_relative_to(self._root):
                name = full_path.relative_to(self._root).as_posix()
                yield "/".join(folded_parts(name))

    def _names_by_ending(self, path: str) -> Iterator[str]:
        """Yield ever shorter endings of the path, below the YAML's folder and below the root."""
        own_parts = folded_parts(path)
        all_parts = own_parts
        if not os.path.isabs(path):
            all_parts = folded_parts(self._base_path) + own_parts
        yaml_folder = folded_parts(folder_of(self._yaml_file.name))

        longest = min(len(all_parts), MAX_PATH_PARTS)
        for length in range(longest, 0, -1):
            ending = all_parts[-length:]
            cuts_into_path = length < len(own_parts)  # and not only into the base path before it
            if cuts_into_path and self._loses_meaning(own_parts, ending):
                return
            yield "/".join(yaml_folder + ending)
            yield "/".join(ending)

    def _loses_meaning(self, parts: list[str], ending: list[str]) -> bool:
        """Return whether cutting a path down to an ending would confuse it with another path.

        `train/images` must not become `images`. And if the file also has `fold2/train`, then
        `fold1/train` must not become `train`.
        """
        dropped = parts[: -len(ending)]
        drops_split = SPLIT_FOLDER.fullmatch(dropped[-1]) and not split_named_in("/".join(ending))
        if drops_split:
            return True
        for other in self._parts_of_paths:
            starts_differently = other[: len(dropped)] != dropped
            ends_alike = other[-len(ending) :] == ending
            if starts_differently and ends_alike:
                return True
        return False


def find_dataset_root(yaml_path: Path) -> Path:
    """Return the folder that holds the images and labels of a data.yaml that the user has named."""
    try:
        document = parse_yaml(File(yaml_path.name, str(yaml_path)))
    except VistxError:
        return yaml_path.parent  # the error is reported when the dataset is read

    base = _find_base_folder(yaml_path, read_base_path(document))
    folders = [base]
    for split_path in read_split_paths(document):
        path = os.path.normpath(os.path.join(base, split_path.path))
        if os.path.exists(path):
            folders.append(_above_images_folder(path))

    try:
        root = Path(os.path.commonpath(folders))
    except ValueError:  # the folders are on several drives
        return Path(base)
    # Paths that lead far apart must not make vistx list the whole home folder, or more.
    if root != Path(base) and Path.home().is_relative_to(root):
        return Path(base)
    return root


def _find_base_folder(yaml_path: Path, base_path: str) -> str:
    """Return the folder of the field `path`, or the YAML's own folder if that does not exist."""
    for folder in (yaml_path.parent / base_path, Path(base_path)):
        if os.path.isdir(folder):
            return os.path.abspath(folder)
    return os.path.abspath(yaml_path.parent)


def _above_images_folder(path: str) -> str:
    """Return `pets` for `pets/images/train`, since `labels` is there. Other paths are unchanged."""
    above, images, _ = f"{path}{os.sep}".rpartition(f"{os.sep}images{os.sep}")
    return above if images else path


def _in_usual_spelling(parts: Sequence[str]) -> str:
    """Return `/images/val` for ["images", "valid"]. The slash keeps matches to whole parts."""
    return "/" + "/".join(map(normalize_split_folder, parts))
