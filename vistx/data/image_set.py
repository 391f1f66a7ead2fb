"""`load_images`, and the lazy Dataset of image files that it returns."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from vistx.data.folders import (
    File,
    Skipped,
    clean_path,
    is_clutter,
    list_files,
    sort_by_name,
    to_valid_utf8,
)
from vistx.errors import VistxError
from vistx.images.files import StrPath, UnreadableError, upright_size
from vistx.images.read import read_image
from vistx.transforms._sizes import Size

MAX_EAGER_HEADERS = 5000
"""With more files than this, `load_folder(lazy_headers=True)` returns a `LazyHeaderImageSet`.

Reading their headers would take over half a second.
"""


class ImageSet(Dataset[Any]):
    """A Dataset of image files whose headers have been read.

    Indexing calls `loader` with a file's path, and then `transform` with the image.

    Attributes:
        names: Each file's path below the folder.
        paths: Each file's full path.
        sizes: Each image's (height, width) after EXIF rotation, and before `transform`.
        labels: The name of each file's top sub-folder, such as "cats", or None if it is in none.
            Indexing returns only the image, and not this.
        skipped: A (name, reason) for each file whose header could not be read.
        root: The folder or file that `load_images` was given, or None for a list of files.
    """

    def __init__(
        self,
        files: Iterable[File],
        skipped: Iterable[Skipped] = (),
        *,
        transform: Callable[[Any], Any] | None = None,
        loader: Callable[[str], Any] = read_image,
    ) -> None:
        self.transform = transform
        self.loader = loader
        self.root: str | None = None
        self.names: list[str] = []
        self.paths: list[str] = []
        self.sizes: list[tuple[int, int]] = []
        self.skipped = list(skipped)
        for name, path in files:
            try:
                size = upright_size(path)
            except UnreadableError as error:
                self.skipped.append(Skipped(name, error.reason))
                continue
            self.names.append(name)
            self.paths.append(path)
            self.sizes.append(size)
        self.labels = _top_folders(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Any:
        image = self.loader(self.paths[index])
        if self.transform is None:
            return image
        return self.transform(image)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"ImageSet({len(self)} images, {len(self.skipped)} skipped)"


class LazyHeaderImageSet(ImageSet):
    """An ImageSet that reads a file's header only when its size is asked for.

    A large folder thus opens at once. A bad file is not skipped: it keeps its index, and raises
    when it is used.
    """

    def __init__(self, files: Sequence[File], skipped: Iterable[Skipped]) -> None:
        super().__init__([], skipped)
        self.names = [file.name for file in files]
        self.paths = [file.path for file in files]
        self.sizes = _LazySizes(self.paths)  # type: ignore[assignment]
        self.labels = _top_folders(self.names)


class _LazySizes(Sequence[Size]):
    """The upright (height, width) of each file, which is read at its first use and cached."""

    def __init__(self, paths: list[str]) -> None:
        self._paths = paths
        self._cache: dict[int, Size] = {}

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: Any) -> Any:  # only an int works; `Any` satisfies Sequence
        if index not in self._cache:
            self._cache[index] = upright_size(self._paths[index])
        return self._cache[index]


def _top_folders(names: list[str]) -> list[str | None]:
    """Return "cats" for the name "cats/old/1.png", and None for "1.png"."""
    return [name.partition("/")[0] if "/" in name else None for name in names]


def load_images(
    folder_or_files: StrPath | Iterable[StrPath],
    *,
    transform: Callable[[Any], Any] | None = None,
    loader: Callable[[str], Any] = read_image,
) -> ImageSet:
    """Open image files as a lazy Dataset. Only their headers are read.

    Args:
        folder_or_files: A folder, read with its sub-folders in natural order, or some files.
        transform: Applied to each image as it is indexed.
        loader: Reads a path; by default to an RGB PIL image.

    Returns:
        An ImageSet. A file with a bad header is listed in `.skipped`. A file that fails on decoding
        raises when it is indexed, so that indices never shift.
    """
    skipped: list[Skipped] = []
    if isinstance(folder_or_files, str | os.PathLike):
        root = _existing_path(folder_or_files)
        if root.is_dir():
            files, skipped = list_files(root.absolute())
            files = sort_by_name(files)
        else:
            files = _name_files([root])
    else:
        root = None
        files = _name_files([clean_path(path) for path in folder_or_files])

    if not files and not skipped:
        raise VistxError(f"found no image files (such as .jpg, .png or .tif) in {folder_or_files}")
    images = ImageSet(files, skipped, transform=transform, loader=loader)
    if root is not None:
        images.root = os.path.abspath(root)
    return images


def _existing_path(pasted: StrPath) -> Path:
    """Clean a pasted path, and raise if it is empty or does not exist."""
    if not os.fspath(pasted).strip():
        raise VistxError("give the path of a folder or an image, got an empty one")
    path = clean_path(pasted)
    if not path.exists():
        raise VistxError(f"there is no such folder or file; check the path, got {path}")
    return path


def _name_files(paths: list[Path]) -> list[File]:
    """Name each file by its path below their common folder. Hidden and system files are dropped."""
    full_paths = [Path(os.path.abspath(path)) for path in paths if not is_clutter(path.name)]
    if not full_paths:
        return []
    shared_folder = os.path.commonpath([path.parent for path in full_paths])
    files = []
    for path in full_paths:
        name = path.relative_to(shared_folder).as_posix()
        files.append(File(to_valid_utf8(name), str(path)))
    return files
