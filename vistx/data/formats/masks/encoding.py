"""Convert the pixels of a label mask, as they are stored, to class ids.

A colour is one integer here, 0xRRGGBB.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from vistx.images.label_masks import MaskKind, StoredMask
from vistx.records.schema import IGNORE

ClassByColor = dict[int, int]
"""The class id of each colour."""

BLACK = 0x000000
# The foreground of a black and white mask. It is the same number as the ignore index, `IGNORE`, and
# the dataset's `Schema.has_ignore` says which of the two is meant.
WHITE_LEVEL = 255
# A grey has three equal channels, so its colour is its level times this: (2, 2, 2) is 0x020202.
GREY_STEP = 0x010101
# Class ids are usually below this. A grey level that was chosen to be visible is not.
MAX_USUAL_ID = 32

_LAST_CHANNEL = 0x0000FF


@dataclass
class MaskEncoding:
    """The rule that turns a dataset's label masks into class ids. `infer_encoding` finds it.

    Attributes:
        kinds_read_by_color: The kinds of file whose classes are told by the colours that they show,
            even if they are grey or have a palette. The other kinds store the class ids themselves.
        class_by_color: The class of each colour. If this is empty, a grey's level is its class.
        is_order_arbitrary: Whether vistx numbered the colours itself, for lack of a class_dict.csv.
        foreground: If the masks are binary, the value of their foreground, 1 or 255. Else None.
    """

    kinds_read_by_color: set[MaskKind] = field(default_factory=set)
    class_by_color: ClassByColor = field(default_factory=dict)
    is_order_arbitrary: bool = False
    foreground: int | None = None

    def to_class_ids(self, mask: StoredMask) -> np.ndarray:
        """Return the (H, W) class ids of a mask. An unknown colour becomes `IGNORE`, 255."""
        if self._uses_table(mask):
            return _look_up_colors(mask.colors(), self.class_by_color)

        # An RGB file has no stored ids to fall back on, so its greys are the ids.
        if mask.kind in self.kinds_read_by_color or mask.kind is MaskKind.COLOR:
            class_ids = _grey_levels(mask.colors())
        else:
            class_ids = mask.values

        # If the foreground is 255, a file of 0 and 1 is a binary mask saved with fewer bits.
        if self.foreground == WHITE_LEVEL and class_ids.max() == 1:
            return class_ids * np.uint8(WHITE_LEVEL)
        return class_ids

    def count_stray_pixels(self, mask: StoredMask) -> int:
        """Return the number of a mask's pixels whose colour belongs to no class."""
        if self._uses_table(mask):
            is_listed = np.isin(mask.colors(), list(self.class_by_color))
            return int(np.count_nonzero(~is_listed))
        if mask.kind is MaskKind.COLOR:
            return int(np.count_nonzero(mask.colors() % GREY_STEP))  # all that are not grey
        return 0

    def _uses_table(self, mask: StoredMask) -> bool:
        return mask.kind in self.kinds_read_by_color and bool(self.class_by_color)


def are_all_grey(colors: Iterable[int]) -> bool:
    """Return whether each colour has equal red, green and blue."""
    return all(color % GREY_STEP == 0 for color in colors)


def _grey_levels(pixels: np.ndarray) -> np.ndarray:
    """Return the level of each grey pixel, and the ignore index for any other colour."""
    is_grey = pixels % GREY_STEP == 0
    return np.where(is_grey, pixels & _LAST_CHANNEL, IGNORE).astype(np.uint8)


def _look_up_colors(pixels: np.ndarray, class_by_color: ClassByColor) -> np.ndarray:
    """Return the class of each pixel's colour, and the ignore index for a colour that has none."""
    dtype = np.uint8 if max(class_by_color.values()) <= IGNORE else np.int32
    colors = np.array(sorted(class_by_color))
    class_ids = np.array([class_by_color[color] for color in colors], dtype)

    positions = np.searchsorted(colors, pixels).clip(max=len(colors) - 1)
    is_listed = colors[positions] == pixels
    return np.where(is_listed, class_ids[positions], IGNORE).astype(dtype)
