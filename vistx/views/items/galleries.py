"""Several images of one item, side by side in the place of one picture."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vistx.records.stage import Stage
from vistx.views.cells import Cell, Extent, Picture, cell
from vistx.views.items.lineages import Lineage
from vistx.wording import format_shape

MOST_RESULTS = 12  # the usual recipes for contrastive learning make up to twelve views
MOST_INPUTS = 4
# A gallery that wraps is about this much wider than a square of its area.
_WRAPPED_ASPECT = 1.3

Draw = Callable[[Stage, bool], Cell]


class Tile(NamedTuple):
    """One stage of one lineage, with the words that name it."""

    lineage: Lineage
    stage: int
    cell: Cell
    label: str
    files: str

    @property
    def picture(self) -> Picture | None:
        return self.cell.still


class Gallery(NamedTuple):
    """Some tiles, and how many more there would be."""

    tiles: Sequence[Tile]
    left_out: int = 0

    @property
    def sizes(self) -> list[tuple[float, float]]:
        return [tile.picture.extent for tile in self.tiles if tile.picture]

    @property
    def extent(self) -> Extent:
        return Extent.of(self.sizes)

    @property
    def width(self) -> float:
        """The width of its pictures in one line, in their own pixels."""
        return sum(width for _, width in self.sizes) or 1

    @property
    def wrapped_width(self) -> float:
        """The width of a line at which it is about square, and still has two pictures abreast."""
        area = sum(height * width for height, width in self.sizes)
        two_widest = sum(sorted(width for _, width in self.sizes)[-2:])
        return min(self.width, max(two_widest, _WRAPPED_ASPECT * math.sqrt(area), 1))

    @property
    def shapes(self) -> str:
        """Its shapes in few words, such as "2 of 3×224×224 + 8 of 3×96×96"."""
        counts = Counter(format_shape(tile.cell.shapes[-1]) for tile in self.tiles if tile.picture)
        words = [f"{count} of {shape}" if count > 1 else shape for shape, count in counts.items()]
        if self.left_out:
            words.append(f"{self.left_out} more")
        return " + ".join(words)


def last_stages(lineages: Sequence[Lineage], most: int, draw: Draw = cell) -> Gallery:
    tiles = []
    for lineage in lineages[:most]:
        drawn = draw(lineage.stages[-1], lineage.holds_measurements)
        label = "" if lineage.joins else lineage.path
        tiles.append(Tile(lineage, lineage.last, drawn, label, lineage.named_files))
    return Gallery(tiles, len(lineages) - len(tiles))


def results_of(
    lineages: Sequence[Lineage], most: int = MOST_RESULTS, draw: Draw = cell
) -> Gallery | None:
    """Return the images that an item holds, or None if it holds only one."""
    outputs = [lineage for lineage in lineages if not lineage.joins]
    return last_stages(outputs, most, draw) if len(outputs) > 1 else None


def inputs_of(
    lineages: Sequence[Lineage], most: int = MOST_INPUTS, draw: Draw = cell
) -> Gallery | None:
    """Return the images that were read for an item, or None if only one was."""
    readers: dict[int, Lineage] = {}
    for lineage in lineages:
        readers.setdefault(id(lineage.stages[0].output), lineage)
    if len(readers) == 1:
        return None
    tiles = []
    for lineage in list(readers.values())[:most]:
        drawn = draw(lineage.stages[0], lineage.holds_measurements)
        tiles.append(Tile(lineage, 0, drawn, "", next(iter(lineage.files), "")))
    return Gallery(tiles, len(readers) - len(tiles))
