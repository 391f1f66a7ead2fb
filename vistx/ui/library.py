"""The images that visitors have open, each set under a token that cannot be guessed."""

import os
import secrets
import shutil
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from vistx.data.bundled import SAMPLE_SETS
from vistx.data.folders import clean_path
from vistx.data.items import Items
from vistx.errors import VistxError
from vistx.images.files import StrPath

FIRST = "first"
SAMPLES = "samples:"
"""Before a sample set's name, it makes a token that every visitor may use."""

_GRACE_SECONDS = 15
"""After the last visitor has left; long enough for a reload."""
_IDLE_SECONDS = 3600


@dataclass(frozen=True, eq=False)
class Collection:
    title: str
    folder: Path | None
    """None for images that came as objects."""
    images: Items
    upload: Path | None = None
    """The copy to delete when the collection is dropped."""

    def __post_init__(self) -> None:
        if not len(self.images):
            if not self.images.skipped:
                raise VistxError("the workbench needs at least one image, got none")
            name, reason = self.images.skipped[0]
            raise VistxError(f"none of the files can be read; the first is {name}: {reason}")


def open_images(images: Any) -> Collection:
    """Of anything that `launch` takes."""
    if isinstance(images, str | os.PathLike):
        return open_folder(images)
    items = Items(images)
    title = "Your files" if items.is_files else f"Your {type(images).__name__}"
    return Collection(title, None, items)


def open_folder(path: StrPath, title: str = "") -> Collection:
    images = Items(path)
    folder = Path(os.path.abspath(clean_path(path)))  # so that .. has a name
    return Collection(title or folder.name, folder, images)


@cache
def open_samples(name: str) -> Collection:
    return open_folder(SAMPLE_SETS[name], name)


class Library:
    def __init__(self, first: Collection, kept: int, forget: Callable[[Items], None]) -> None:
        """It holds the last `kept` that were used, and calls `forget` for each that it drops."""
        self.first, self._kept, self._forget = first, kept, forget
        self._recent: OrderedDict[str, tuple[Collection, float]] = OrderedDict()
        self._visitors: dict[str, str] = {}
        self._lock = threading.RLock()

    def add(self, collection: Collection) -> str:
        token = secrets.token_urlsafe()
        with self._lock:
            self._recent[token] = collection, time.monotonic()
            if len(self._recent) > self._kept:
                unseen = (each for each in self._recent if each not in self._visitors.values())
                self._drop(next(unseen))
        return token

    def get(self, token: str) -> Collection:
        if token == FIRST:
            return self.first
        if token.startswith(SAMPLES) and token.removeprefix(SAMPLES) in SAMPLE_SETS:
            return open_samples(token.removeprefix(SAMPLES))
        with self._lock:
            if token not in self._recent:
                raise VistxError("These images are no longer open; load them again")
            self._recent[token] = self._recent.pop(token)[0], time.monotonic()
            return self._recent[token][0]

    def visit(self, visitor: str, token: str | None) -> None:
        """Say which images a visitor has open; None when they leave."""
        with self._lock:
            if (left := self._visitors.pop(visitor, "")) in self._recent:
                self.get(left)  # its grace starts now
            if token and token in self._recent:
                self._visitors[visitor] = token

    def sweep(self) -> None:
        """Drop what its visitors have left, or have not touched for a long time."""
        with self._lock:
            visited = set(self._visitors.values())
            for token, (_, used) in list(self._recent.items()):
                if time.monotonic() - used > (
                    _IDLE_SECONDS if token in visited else _GRACE_SECONDS
                ):
                    self._drop(token)

    def _drop(self, token: str) -> None:
        collection, _ = self._recent.pop(token)
        self._visitors = {who: seen for who, seen in self._visitors.items() if seen != token}
        self._forget(collection.images)
        if collection.upload:
            shutil.rmtree(collection.upload, ignore_errors=True)
