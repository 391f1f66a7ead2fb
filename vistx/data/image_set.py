"""A lazy Dataset over image files."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from vistx.data.folders import File, Skipped, clean_path, in_order, is_clutter, listing, printable
from vistx.errors import VistxError
from vistx.images.files import StrPath, UnreadableError, upright_size
from vistx.images.read import read_image

MANY = 5000
"""The headers of more files than this take over half a second to read."""


class ImageSet(Dataset[Any]):
    """Image files whose headers have been read. Indexing runs `loader`, then `transform`.

    Attributes:
        names: Each file's path below the folder.
        paths: Where each file is.
        sizes: Each upright (height, width), before `transform`.
        labels: The top sub-folder of each file, as in `ImageFolder`, or None.
        skipped: (name, reason) for each file whose header could not be read.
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
        self.root: str | None = None  # the folder, if these are all of its images
        self.names: list[str] = []
        self.paths: list[str] = []
        self.sizes: list[tuple[int, int]] = []
        self.skipped = list(skipped)
        for name, path in files:
            try:
                self.sizes.append(upright_size(path))
            except UnreadableError as error:
                self.skipped.append(Skipped(name, error.reason))
            else:
                self.names.append(name)
                self.paths.append(path)
        self.labels = _labels(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Any:
        image = self.loader(self.paths[index])
        return image if self.transform is None else self.transform(image)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"ImageSet({len(self)} images, {len(self.skipped)} skipped)"


class _UnreadSizes(Sequence[tuple[int, int]]):
    def __init__(self, paths: list[str]) -> None:
        self._paths, self._known = paths, dict[int, tuple[int, int]]()

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: Any) -> Any:
        if index not in self._known:
            self._known[index] = upright_size(self._paths[index])
        return self._known[index]


class LazyHeaderImageSet(ImageSet):
    """It reads a header when it is asked for. A bad file keeps its place, and fails when used."""

    def __init__(self, files: Sequence[File], skipped: Iterable[Skipped]) -> None:
        super().__init__([], skipped)
        self.names, self.paths = [file.name for file in files], [file.path for file in files]
        self.sizes, self.labels = _UnreadSizes(self.paths), _labels(self.names)  # type: ignore[assignment]


def _labels(names: list[str]) -> list[str | None]:
    return [name.partition("/")[0] if "/" in name else None for name in names]


def load_images(
    folder_or_files: StrPath | Iterable[StrPath],
    *,
    transform: Callable[[Any], Any] | None = None,
    loader: Callable[[str], Any] = read_image,
) -> ImageSet:
    """A lazy Dataset of image files. Only their headers are read.

    Args:
        folder_or_files: A folder, read with its sub-folders in natural order, or some files.
        transform: Is applied to each image as it is indexed.
        loader: Reads a path; by default to an RGB PIL image.

    Returns:
        An ImageSet. A file with a bad header is listed in `.skipped`. One that fails on decoding
        raises when it is indexed, so that indices never shift.
    """
    skipped: list[Skipped] = []
    if not isinstance(folder_or_files, str | os.PathLike):
        files = _name_files([clean_path(path) for path in folder_or_files])
    elif not os.fspath(folder_or_files).strip():
        raise VistxError("give the path of a folder or an image, got an empty one")
    elif (path := clean_path(folder_or_files)).is_dir():
        files, skipped = listing(path.absolute())
        files = in_order(files)
    elif path.exists():
        files = _name_files([path])
    else:
        raise VistxError(f"there is no such folder or file; check the path, got {path}")

    if not files and not skipped:
        raise VistxError(f"found no image files (such as .jpg, .png or .tif) in {folder_or_files}")
    images = ImageSet(files, skipped, transform=transform, loader=loader)
    if isinstance(folder_or_files, str | os.PathLike):
        images.root = os.path.abspath(path)
    return images


def _name_files(paths: list[Path]) -> list[File]:
    """Name each file by its path below the folder that they all share."""
    full = [Path(os.path.abspath(path)) for path in paths if not is_clutter(path.name)]
    root = os.path.commonpath([path.parent for path in full]) if full else ""
    return [File(printable(path.relative_to(root).as_posix()), str(path)) for path in full]
