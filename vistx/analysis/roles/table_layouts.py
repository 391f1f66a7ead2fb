"""Find the one layout in which all the items of a dataset write a plain table of boxes.

One table says little. In a 100×100 image, [10, 20, 60, 70] is a valid box both as corners and as x,
y, width and height. A faulty box may even make its table look like another format, in which the
fault is gone. So several items vote: [5, 60, 20, 30] only fits as x, y, width and height, and
enough such tables decide the layout for all.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from vistx.data.items import Items
from vistx.data.outputs import box_tables
from vistx.data.outputs.arrays import as_numbers, as_table
from vistx.data.outputs.roles import Roles
from vistx.data.sampling import pick_evenly
from vistx.records.item import Certainty, Output, Role
from vistx.records.layout import is_image
from vistx.records.sample import guess_size
from vistx.records.schema import TableLayout
from vistx.transforms._sizes import Size

# If this many items cannot tell two layouts apart, the commoner one is taken.
_MAX_ITEMS = 64
# A layout that fits this many more tables than any other needs no further items.
_CLEAR_LEAD = 4
# Fewer tables than this may fit a rival layout by chance. To overrule the usual guess, the rival
# must then fit all of them, and lead by this many.
_FEW_TABLES = 12
_LEAD_IF_FEW = 2
# A layout must fit this share of the tables to win by its fit. The other tables may be faulty.
_MIN_FITTING_SHARE = 0.75


class _BoxColumns(NamedTuple):
    """The part of a layout that says where a table's box is, and in which format."""

    table_width: int
    first_column: int
    box_format: str

    @classmethod
    def of(cls, layout: TableLayout) -> Self:
        return cls(layout.width, layout.columns.index("box"), layout.box_format)


class _PlainTable(NamedTuple):
    """An output that is a plain table, with its numbers and the size of its image."""

    output: Output
    numbers: np.ndarray
    image_size: Size


def has_plain_table(outputs: Iterable[Output]) -> bool:
    """Return whether an item has a table whose reading the dataset's other items may change."""
    return any(_plain_table(output) is not None for output in outputs)


def roles_with_agreed_layouts(
    items: Items, load_outputs: Callable[[int], Sequence[Output]]
) -> Roles:
    """Return the declared roles, together with the layout of each plain table of boxes.

    Args:
        items: The items that vote. No more of them are loaded than the vote needs.
        load_outputs: Returns the outputs of the item with a given index.
    """
    indices = range(len(items))
    # A stream has to make all the items before the one that it is asked for.
    voters = indices[:_MAX_ITEMS] if items.is_stream else pick_evenly(indices, _MAX_ITEMS)
    polls = defaultdict[str, _LayoutPoll](_LayoutPoll)
    for outputs in map(load_outputs, voters):
        for table in _plain_tables(outputs):
            polls[table.output.path].add(table)
        if polls and all(poll.is_decided for poll in polls.values()):
            break
    layouts = [(path, poll.winner()) for path, poll in polls.items() if poll.is_of_boxes]
    return replace(items.roles, layouts=tuple(layouts))


@dataclass
class _LayoutPoll:
    """A layout poll counts what the tables at one path of the items say about their layout.

    Attributes:
        tables: How many tables have been seen.
        guesses: How often each layout was the likeliest for a table on its own.
        fits: For each way to read the box, how many tables then fit their image.
        layouts: A whole layout for each key of `fits`.
    """

    tables: int = 0
    guesses: Counter[TableLayout] = field(default_factory=Counter)
    fits: Counter[_BoxColumns] = field(default_factory=Counter)
    layouts: dict[_BoxColumns, TableLayout] = field(default_factory=dict)

    def add(self, table: _PlainTable) -> None:
        """Count the votes of one table."""
        output, numbers, size = table
        self.tables += 1
        if output.layout:
            self.guesses[output.layout] += 1
        fitting: dict[_BoxColumns, TableLayout] = {}
        for layout in box_tables.fitting_layouts(numbers, size, output.box_format):
            fitting.setdefault(_BoxColumns.of(layout), layout)
        self.fits.update(fitting.keys())
        self.layouts = fitting | self.layouts

    @property
    def is_of_boxes(self) -> bool:
        """Whether at least half of the tables were taken for boxes."""
        return 2 * self.guesses.total() >= self.tables

    @property
    def is_decided(self) -> bool:
        """Whether further items are not needed."""
        if self.tables >= _FEW_TABLES and not self.guesses:
            return True  # the tables are not boxes
        best, second = heapq.nlargest(2, [*self.fits.values(), 0, 0])
        if self.tables < _FEW_TABLES and best < self.tables:
            return False
        return best - second >= _CLEAR_LEAD

    def winner(self) -> TableLayout:
        """Return the usual guess, unless another layout fits clearly more of the tables."""
        guesses = [layout for layout, _ in self.guesses.most_common()]
        usual = guesses[0]
        columns = _BoxColumns.of(usual)
        if self.fits:
            rival, rival_fits = self.fits.most_common(1)[0]
            if self._beats(rival_fits, self.fits[columns]):
                columns = rival
        if self.fits[columns] < _MIN_FITTING_SHARE * self.tables:
            return box_tables.fallback_layout(usual)
        for guess in guesses:
            if _BoxColumns.of(guess) == columns:
                return guess
        return self.layouts[columns]

    def _beats(self, rival_fits: int, usual_fits: int) -> bool:
        """Return whether a rival layout fits enough tables to overrule the usual guess."""
        if self.tables < _FEW_TABLES:
            return rival_fits == self.tables and rival_fits >= usual_fits + _LEAD_IF_FEW
        return rival_fits > usual_fits and rival_fits >= _MIN_FITTING_SHARE * self.tables


def _plain_tables(outputs: Sequence[Output]) -> Iterator[_PlainTable]:
    """Yield each plain table among the outputs that belongs to an image."""
    values = {output.path: output.value for output in outputs}
    for output in outputs:
        table = _plain_table(output)
        image = values.get(output.image_path or "")
        if table is not None and is_image(image):
            yield _PlainTable(output, table, guess_size(image))


def _plain_table(output: Output) -> np.ndarray | None:
    """Return the numbers of a table with rows that is, or may be, boxes. Otherwise return None."""
    is_doubtful = output.role is Role.OTHER and output.certainty is Certainty.GUESSED
    if not (output.layout or is_doubtful):
        return None
    numbers = as_numbers(output.value)
    if numbers is None:
        return None
    table = as_table(numbers)
    if box_tables.is_table(table) and box_tables.has_boxes(table):
        return table
    return None
