"""The images that a session is about, and where they are from."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from torchvision.datasets import ImageFolder

from vistx._compat import cached_property
from vistx.analysis.dataset.editing import renewed
from vistx.data.annotated.dataset import AnnotatedSet
from vistx.data.annotated.load import reopened
from vistx.data.folders import clean_path, listing
from vistx.data.items import FIRST_ITEMS, Items
from vistx.errors import VistxError


@dataclass(frozen=True, eq=False)
class Source:
    title: str
    items: Items
    folder: Path | None = None  # None for images that came as objects
    upload: Path | None = None  # the copy to delete when it is closed
    upload_bytes: int = 0
    opened_at: float = field(default_factory=time.time)

    @classmethod
    def of(
        cls,
        images: object,
        title: str = "",
        first: int = FIRST_ITEMS,
        *,
        lazy_headers: bool = False,
        roles: object = None,
    ) -> Self:
        """Of anything that `launch` takes."""
        items = Items(images, first=first, lazy_headers=lazy_headers, roles=roles)
        images = images.root if isinstance(images, AnnotatedSet) else images
        if not isinstance(images, str | os.PathLike):
            return cls("Your files" if items.is_files else f"Your {type(images).__name__}", items)
        folder = Path(os.path.abspath(clean_path(images)))  # so that .. has a name
        folder = items.dataset.root if items.is_annotated else folder
        return cls(title or folder.name, items, folder)

    @property
    def annotated(self) -> AnnotatedSet | None:
        return self.items.dataset if isinstance(self.items.dataset, AnnotatedSet) else None

    @cached_property
    def label_count(self) -> int:
        return len({*self.items.labels} - {None})

    @cached_property
    def is_plain_image_folder(self) -> bool:
        """Whether `ImageFolder(root)` would list these very files."""
        with suppress(OSError):
            dataset = self.items.dataset
            return (
                type(dataset) is ImageFolder
                and dataset.samples == ImageFolder(dataset.root).samples
            )
        return False

    def unless_empty(self) -> Self:
        if len(self.items):
            return self
        for name, reason in self.items.skipped:
            raise VistxError(f"none of the files can be read; the first is {name}: {reason}")
        raise VistxError("there must be at least one image, got none")

    def refreshed(self) -> Self:
        """Opened anew if a file has come, gone or changed."""
        if (items := self.items).is_watched:  # only running it tells which files it reads
            return replace(self, items=renewed(items), opened_at=time.time())
        if (dataset := self.annotated) and items.loader is None:
            return replace(
                self,
                items=Items(
                    items.given if items.is_files else reopened(dataset), roles=items.roles
                ),
                opened_at=time.time(),
            )
        if self.folder:
            paths = [file.path for file in listing(self.folder)[0]]
        else:
            paths = [path for index in range(len(items)) if (path := items[index].path)]
        is_as_many = not self.folder or len(paths) == len(items) + len(items.skipped)
        if is_as_many and not items.bad_records and not any(map(self._has_changed, paths)):
            return self
        fresh = Items(self.folder or items.given, lazy_headers=True, roles=items.roles)
        return replace(self, items=fresh, opened_at=time.time()).unless_empty()

    def _has_changed(self, path: str) -> bool:
        if not os.path.exists(path):
            return True
        return max(os.path.getmtime(path), os.path.getctime(path)) > self.opened_at
