"""Visitors' files on the server's disk."""

import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vistx.data.items import Items
from vistx.errors import VistxError
from vistx.images.files import use_limits
from vistx.limits import Limits
from vistx.session.source import Source

_UNCLAIMED_SECONDS = 600


class Uploads:
    """One private folder, which goes when the process ends."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._root = tempfile.TemporaryDirectory(prefix="vistx-", ignore_cleanup_errors=True)
        self.root = Path(self._root.name).resolve()
        self.inbox = self.root / "inbox"  # where Gradio puts each file as it arrives
        self.inbox.mkdir()

    def claim(self, files: object) -> Source:
        """Rebuild a folder from the {"name", "path"} of each of its files in the inbox."""
        if not isinstance(files, list) or not 0 < len(files) <= self._limits.upload_files:
            raise VistxError(f"an upload has from 1 to {self._limits.upload_files:,} image files")
        copy = Path(tempfile.mkdtemp(dir=self.root))
        try:
            for file in files:
                self._move(file, copy)
            size, most = _bytes_in(copy), self._limits.visitor_bytes
            if size > most:
                raise VistxError(f"a visitor has {most / 1e6:,.0f} MB, got {size / 1e6:,.0f} MB")
            with use_limits(self._limits):
                return replace(_open(copy), upload_bytes=size)
        except VistxError:
            shutil.rmtree(copy, ignore_errors=True)
            raise

    def _move(self, file: dict[str, str], copy: Path) -> None:
        try:
            source = (self.inbox / file["path"]).resolve()
            target = (copy / file["name"]).resolve()
            # Both come from the browser, and neither may lead anywhere else.
            is_safe = source.parent.parent == self.inbox and copy in target.parents
            if is_safe:
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
        except (KeyError, TypeError, ValueError, OSError) as error:
            raise VistxError("an uploaded file did not arrive; upload it again") from error
        if not is_safe:
            raise VistxError(f"this is not an uploaded file: {file['name']}")

    def size(self) -> int:
        return _bytes_in(self.root)

    def sweep(self) -> None:
        """Delete what arrived long ago and was never claimed."""
        for path in [*self.inbox.glob("*/*"), *self.inbox.glob("*")]:
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _UNCLAIMED_SECONDS:
                    path.rmdir() if path.is_dir() else path.unlink()


def _bytes_in(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(OSError):  # it may just have been moved
            total += path.stat().st_size
    return total


def _open(copy: Path) -> Source:
    # An uploaded folder comes with its own name first, which is not a label.
    inside = list(copy.iterdir())
    folder = inside[0] if len(inside) == 1 and inside[0].is_dir() else copy
    try:
        images = Items(folder)
    except VistxError as error:
        raise VistxError("the upload holds no image files, such as .jpg, .png or .tif") from error
    title = "Uploaded files" if folder == copy else folder.name
    return Source(title, images, folder, copy).require_images()
