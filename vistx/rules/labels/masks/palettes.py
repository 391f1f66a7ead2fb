"""Find a label mask whose file holds class ids as a palette, and is read by its colours."""

from dataclasses import dataclass

import numpy as np

from vistx.errors import VistxError
from vistx.images.files import open_image
from vistx.records.schema import IGNORE
from vistx.rules.labels.masks.history import MaskHistory
from vistx.rules.labels.masks.state import MaskState

_PALETTE_SUFFIXES = (".png", ".gif", ".tif", ".tiff", ".bmp")
# A threshold or a fill may produce these values from any mask.
_ALWAYS_SOUND = (0, 1, IGNORE)


@dataclass(frozen=True, eq=False)
class PaletteMisread:
    """A palette that was taken for colours.

    Attributes:
        result: The first state that holds the colours.
        ids: The classes in the file.
        strays: The values of its colours that are returned in their place.
    """

    result: MaskState
    ids: list[int]
    strays: list[float]


def find_palette_misread(history: MaskHistory) -> PaletteMisread | None:
    """Return the evidence that a mask is returned with its palette's colours for ids, if any."""
    first = history.first
    last = history.last
    if not first.file.lower().endswith(_PALETTE_SUFFIXES):
        return None
    if first.has_palette and np.isin(last.values, [*first.values, *_ALWAYS_SOUND]).all():
        return None
    palette = _ids_and_colors(first.file)
    if not palette:
        return None
    ids, colors = palette

    converted = next((mask for mask in history if not mask.has_palette), first)
    # Every second pixel is enough, and is quicker.
    returned = np.intersect1d(converted.channels[:, ::2, ::2], last.channels[:, ::2, ::2])
    strays = set(returned.tolist()).difference(ids, _ALWAYS_SOUND)
    if not strays or not strays <= colors:
        return None
    if max(strays) <= max(ids - {IGNORE}, default=0):
        return None  # the classes may have been renumbered
    return PaletteMisread(converted, sorted(ids), sorted(strays))


def _ids_and_colors(file: str) -> tuple[set[int], set[int]] | None:
    """Return the ids in a file with a palette, and the values that it has in grey or in RGB."""
    try:
        with open_image(file) as stored:
            if stored.mode != "P":
                return None
            ids = set(np.unique(np.asarray(stored)).tolist())
            shown = [stored.convert(mode).getcolors() or [] for mode in ("L", "RGB")]
    except VistxError:
        return None
    colors = set[int]()
    for _, color in [*shown[0], *shown[1]]:
        for value in np.ravel(color).tolist():
            colors.update([value - 1, value, value + 1])  # libraries round a grey differently
    return ids, colors
