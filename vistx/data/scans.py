"""Passes over a whole set that can be stopped, and the one that reads its headers."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from vistx.data.items import VISTX_LOADERS, Items
from vistx.errors import VistxError
from vistx.images.files import open_image, swaps_sides


class IncrementalScan:
    """It takes the images in a seeded order, so that those done so far are a fair sample."""

    def __init__(self, total: int, seed: int = 0) -> None:
        self.total, self.count, self.seconds = total, 0, 0.0
        self._order = np.random.default_rng(seed).permutation(total)
        self._lock = threading.Lock()

    @property
    def is_done(self) -> bool:
        return self.count == self.total

    def advance(
        self,
        seconds: float = math.inf,
        until: float = math.inf,
        progress: Callable[[int, int], object] | None = None,
    ) -> None:
        with self._lock:
            start, last = time.monotonic(), int(min(self.total, until))
            while self.count < last and time.monotonic() - start < seconds:
                self._visit(int(self._order[self.count]))
                self.count += 1
                if progress:
                    progress(self.count, last)
            self.seconds += time.monotonic() - start

    def _visit(self, index: int) -> None:
        raise NotImplementedError


class Modes:
    """Pillow's mode of each file, as a number for its name."""

    def __init__(self, total: int) -> None:
        self.names, self.numbers = [""], np.zeros(total, np.uint8)

    def note(self, index: int, mode: str) -> None:
        if mode not in self.names:
            self.names.append(mode)
        self.numbers[index] = self.names.index(mode)


class Headers(IncrementalScan):
    """Each file's size and mode. NaN is a size that is not known."""

    def __init__(self, items: Items) -> None:
        self._items, total = items, len(items)
        has_files = total and not items.is_watched and items[0].path
        super().__init__(total if has_files else 0)
        self.sizes, self.modes = np.full((total, 2), np.nan, np.float32), Modes(total)

    def _visit(self, index: int) -> None:
        item = self._items[index]
        with suppress(VistxError), open_image(item.path or "") as image:  # its tile says why
            self.modes.note(index, image.mode)
            is_turned = item.reader in VISTX_LOADERS and swaps_sides(image)
            if item.size:
                self.sizes[index] = image.size if is_turned else image.size[::-1]
