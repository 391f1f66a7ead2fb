"""Find the one layout in which all the items of a set write a plain table of boxes.

One table says little. A large box as x, y, width and height passes for corners, and a faulty box
makes its table look like another format, in which the fault is gone.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from vistx.data.outputs import box_tables
from vistx.data.outputs.targets import as_numbers, as_table
from vistx.records.item import Certainty, Output, Role
from vistx.records.layout import guess_axes, is_image
from vistx.records.sample import Sample
from vistx.records.schema import TableLayout
from vistx.transforms._sizes import Size

MOST_ITEMS = 64
"""If so many items cannot tell two layouts apart, the commoner one is taken."""
_CLEAR_LEAD = 4
"""A layout that fits this many more tables than any other needs no further items."""
_FEW_TABLES = 12
"""Fewer may fit another layout by chance, so that must then fit all, and two more of them."""
_MOST = 0.75
"""The share of the tables that a layout must fit, to win by that. The others may be faulty."""

_Place = tuple[int, int, str]
"""A table's width, the first column of its box, and the box's format."""


def has_plain_table(outputs: Iterable[Output]) -> bool:
    """Return whether an item has a table whose reading the rest of its set may change."""
    return any(_plain_table(output) is not None for output in outputs)


def agreed_layouts(items: Iterable[Sequence[Output]]) -> dict[str, TableLayout]:
    """Return the layout of each table of boxes by its path. It takes only the items it needs."""
    polls = defaultdict[str, _Poll](_Poll)
    for outputs in items:
        for output, table, size in _plain_tables(outputs):
            polls[output.path].add(output, table, size)
        if polls and all(poll.is_decided for poll in polls.values()):
            break
    return {path: poll.winner() for path, poll in polls.items() if poll.is_of_boxes}


@dataclass
class _Poll:
    """What the tables at one path say of their layout.

    Attributes:
        tables: How many have been seen.
        guesses: How often each layout was the likeliest for a table on its own.
        fits: How many tables fit their image with the box at each place.
        layouts: A whole layout for each of those places.
    """

    tables: int = 0
    guesses: Counter[TableLayout] = field(default_factory=Counter)
    fits: Counter[_Place] = field(default_factory=Counter)
    layouts: dict[_Place, TableLayout] = field(default_factory=dict)

    def add(self, output: Output, table: np.ndarray, size: Size) -> None:
        self.tables += 1
        if output.layout:
            self.guesses[output.layout] += 1
        fitting: dict[_Place, TableLayout] = {}
        for layout in box_tables.fitting_layouts(table, size, output.box_format):
            fitting.setdefault(_place_of(layout), layout)
        self.fits.update(fitting.keys())
        self.layouts = fitting | self.layouts

    @property
    def is_of_boxes(self) -> bool:
        return 2 * self.guesses.total() >= self.tables

    @property
    def is_decided(self) -> bool:
        if self.tables >= _FEW_TABLES and not self.guesses:
            return True  # they are something else
        best, second, *_ = [*sorted(self.fits.values(), reverse=True), 0, 0]
        if self.tables < _FEW_TABLES and best < self.tables:
            return False
        return best - second >= _CLEAR_LEAD

    def winner(self) -> TableLayout:
        """Return the usual guess, unless another layout fits clearly more of the tables."""
        guesses = [layout for layout, _ in self.guesses.most_common()]
        usual = guesses[0]
        place = _place_of(usual)
        for rival, count in self.fits.most_common(1):
            if self._beats(count, self.fits[place]):
                place = rival
        if self.fits[place] < _MOST * self.tables:
            return box_tables.without_evidence(usual)
        return next((each for each in guesses if _place_of(each) == place), self.layouts[place])

    def _beats(self, rival_fits: int, usual_fits: int) -> bool:
        if self.tables < _FEW_TABLES:
            return rival_fits == self.tables and rival_fits >= usual_fits + 2
        return rival_fits > usual_fits and rival_fits >= _MOST * self.tables


def _place_of(layout: TableLayout) -> _Place:
    return layout.width, layout.columns.index("box"), layout.box_format


def _plain_tables(outputs: Sequence[Output]) -> Iterator[tuple[Output, np.ndarray, Size]]:
    """Yield each output that is a plain table, with its numbers and the size of its image."""
    values = {output.path: output.value for output in outputs}
    for output in outputs:
        table = _plain_table(output)
        image = values.get(output.image_path or "")
        if table is not None and is_image(image):
            yield output, table, Sample(image, guess_axes(image)).size


def _plain_table(output: Output) -> np.ndarray | None:
    """Return the numbers of a table that has rows, and was taken for boxes or nearly so."""
    is_doubtful = output.role is Role.OTHER and output.certainty is Certainty.GUESSED
    if not (output.layout or is_doubtful):
        return None
    numbers = as_numbers(output.value)
    if numbers is None or not box_tables.is_table(as_table(numbers)):
        return None
    return as_table(numbers) if box_tables.has_boxes(as_table(numbers)) else None
