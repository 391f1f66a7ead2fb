"""Passes over a whole dataset that can be paused and resumed, such as reading all file headers."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from vistx.data.items import Items
from vistx.data.loading import VISTX_LOADERS
from vistx.errors import VistxError
from vistx.images.files import open_image, swaps_sides


class IncrementalScan:
    """A pass over a dataset that visits a few more images at each call of `advance`.

    The order is shuffled with a seed, so the images visited so far are a fair sample.
    A subclass overrides `_visit`.

    Attributes:
        total: The number of images to visit.
        count: The number of images visited so far.
        seconds: The time that this has taken.
    """

    def __init__(self, total: int, seed: int = 0) -> None:
        self.total = total
        self.count = 0
        self.seconds = 0.0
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
        """Visit more images, by default all that are left.

        Args:
            seconds: The time budget. No further image is started once it is used up.
            until: A number of images. The scan pauses when `count` reaches it.
            progress: Called after each image, with `count` and the count at which to stop.
        """
        with self._lock:
            start_time = time.monotonic()
            goal = int(min(self.total, until))
            while self.count < goal and time.monotonic() - start_time < seconds:
                self._visit(int(self._order[self.count]))
                self.count += 1
                if progress:
                    progress(self.count, goal)
            self.seconds += time.monotonic() - start_time

    def _visit(self, index: int) -> None:
        """Measure the image with this index in the dataset."""
        raise NotImplementedError


class FileModes:
    """The Pillow mode of each file of a dataset, such as "RGB" or "L", in one byte for each file.

    Attributes:
        names: The modes seen so far. The first is "", which means an unknown mode.
        numbers: For each file, the index of its mode in `names`.
    """

    def __init__(self, total: int) -> None:
        self.names = [""]
        self.numbers = np.zeros(total, np.uint8)

    def set_mode(self, index: int, mode: str) -> None:
        """Record the mode of the file with this index."""
        if mode not in self.names:
            self.names.append(mode)
        self.numbers[index] = self.names.index(mode)


class HeaderScan(IncrementalScan):
    """A scan that reads the size and the mode of each file from its header.

    It visits nothing if the files are not known in advance, as for a custom Dataset or for tensors.

    Attributes:
        sizes: (N, 2), the (height, width) that each file is loaded in, or NaN if it is unknown.
        modes: The Pillow mode of each file.
    """

    def __init__(self, items: Items) -> None:
        item_count = len(items)
        # A custom Dataset is watched, and shows its files only as it runs.
        has_files = item_count > 0 and not items.is_watched and bool(items[0].path)
        super().__init__(item_count if has_files else 0)
        self._items = items
        self.sizes = np.full((item_count, 2), np.nan, np.float32)
        self.modes = FileModes(item_count)

    def _visit(self, index: int) -> None:
        item = self._items[index]
        # An unreadable file is skipped here. The web app shows its error in place of the image.
        with suppress(VistxError), open_image(item.path or "") as image:
            self.modes.set_mode(index, image.mode)
            is_read_at_header_size = item.size is not None  # the user's own reader may resize
            if not is_read_at_header_size:
                return
            width, height = image.size
            # vistx's readers apply the EXIF orientation, and torchvision's do not.
            if item.reader in VISTX_LOADERS and swaps_sides(image):
                self.sizes[index] = (width, height)
            else:
                self.sizes[index] = (height, width)
