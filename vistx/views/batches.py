"""Batches drawn to scale, and plans compared."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from vistx.views.cells import Cell, Extent
from vistx.views.html import render

MOST_SLOTS = 64


class Slot(NamedTuple):
    image: int | None
    name: str
    size: tuple[int, int]
    cell: Cell | None  # None while the picture is still to come
    is_marked: bool = False


class DrawnBatch(NamedTuple):
    number: int
    shape: tuple[int, ...]  # (N, C, H, W)
    waste: float
    slots: Sequence[Slot]  # of a very large batch, only the first
    is_uneven: bool = False  # whether its images differ in channels or frames


def batch_columns(columns: Mapping[tuple[str, str], Sequence[DrawnBatch]]) -> str:
    """Lists of batches side by side under their (title, subtitle), all to one scale."""
    batches = [batch for column in columns.values() for batch in column]
    extent = Extent.of((batch.shape[-2], batch.shape[-1]) for batch in batches)
    most = max((len(batch.slots) for batch in batches), default=1)
    # As many abreast as leave the largest batch about twice as wide as it is high.
    abreast = min(most, max(1, round((2 * most * extent.height / extent.width) ** 0.5)))
    if most <= 4 and extent.width < 3 * extent.height:
        abreast = most
    return render("batches.html", columns=columns, extent=extent, abreast=abreast)


def cells_in(columns: Iterable[Sequence[DrawnBatch]]) -> list[Cell | None]:
    return [slot.cell for column in columns for batch in column for slot in batch.slots]
