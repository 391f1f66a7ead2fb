"""The Steps grid and the batch layout as PNG figures, for a paper or a slide."""

import math
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from vistx.views.batches import DrawnBatch
from vistx.views.cells import Cell, Extent, Picture
from vistx.views.figures.fonts import lettered
from vistx.views.figures.overlay import draw_overlay
from vistx.views.grids import Row, Scale
from vistx.views.html import decoded, percent
from vistx.views.items.galleries import Gallery
from vistx.views.overlay import Overlay, legend_of
from vistx.views.sheets.sheet import Group
from vistx.wording import counted, format_shape, on_one_line

_DPI = 100
_CELL, _TALLEST, _GAP, _LINE = 170, 150, 12, 15
_COLUMN = 380
_LETTER = 7  # the width of a digit, which is wider than most letters
_MOST_LINES = 6  # of one caption
_WIDEST_SHEET = 6 * (_CELL + _GAP)  # so that the views of one item fit in a line
_FOLDED = 79  # so that two fit in the width of a cell
_HATCH = (255, 148, 24)


class _Canvas:
    """A figure whose unit is a hundredth of an inch, from the top left, and that grows to fit."""

    def __init__(self, is_hatched: bool = True) -> None:
        self.figure, self._is_hatched = Figure(), is_hatched
        self._axes = self.figure.add_axes((0, 0, 1, 1))
        self._axes.set_axis_off()
        self._overlays: list[Overlay] = []

    def text(self, x: float, y: float, text: str, width: float, *, bold: bool = False) -> None:
        text, fonts = lettered(on_one_line(text))
        is_wide = [unicodedata.east_asian_width(each) == "W" for each in text]
        room = width / (7.2 if bold else 6.3) / (1 + sum(is_wide) / max(len(text), 1))
        if len(text) > (fitting := int(room)):
            text = f"{text[: fitting // 2]}…{text[-(fitting // 2 - 1) :]}"
        style = {"weight": "bold" if bold else "normal", "size": 8, "va": "top", "family": fonts}
        self._axes.text(x, y, text, style, parse_math=False)

    def box(self, x: float, y: float, height: float, width: float, *, padding: bool) -> None:
        look = {"facecolor": "black", "hatch": "////", "edgecolor": np.divide(_HATCH, 255)}
        look = look if self._is_hatched else {"facecolor": "black"}
        look = look if padding else {"fill": False, "edgecolor": "grey"}
        box = Rectangle((x, y), width, height, linewidth=0.5, zorder=2 - 3 * padding, **look)  # type: ignore[arg-type]
        self._axes.add_patch(box)

    def picture(self, x: float, y: float, picture: Picture, zoom: float) -> None:
        height, width = picture.height * zoom, picture.width * zoom
        size = max(1, round(2 * width)), max(1, round(2 * height))
        pixels = np.array(decoded(picture.uri).convert("RGB").resize(size))
        if picture.padding_uri and self._is_hatched:
            stripes = np.add.outer(range(size[1]), range(size[0])) % 14
            is_padding = np.asarray(decoded(picture.padding_uri).resize(size)) > 127
            pixels[is_padding & (stripes < 3)] = _HATCH
            pixels[is_padding & (stripes == 3)] = 0
        self._axes.imshow(pixels, extent=(x, x + width, y + height, y), aspect="auto")
        self.box(x, y, height, width, padding=False)
        if picture.overlay:
            draw_overlay(self._axes, picture.overlay, (x, y), zoom)
            self._overlays.append(picture.overlay)

    def framed(self, x: float, y: float, picture: Picture, zoom: float) -> None:
        """With room for the labels that lie outside it."""
        top, _, _, left = picture.overlay.margins if picture.overlay else (0, 0, 0, 0)
        self.picture(x + left * zoom, y + top * zoom, picture, zoom)

    def finished(self, height: float, width: float) -> Figure:
        x = width
        for _, name, color in legend_of(self._overlays):
            room = 24 + 6.3 * min(len(name) + 1, 30)
            x, height = (x, height) if x + room <= width else (0, height + _LINE)
            self._axes.add_patch(Rectangle((x, height - _LINE), 9, 9, color=color))
            self.text(x + 13, height - _LINE, name, room - 20)
            x += room
        self.figure.set_size_inches((width + _GAP) / _DPI, (height + _GAP) / _DPI)
        self._axes.set(xlim=(-_GAP, width), ylim=(height, -_GAP))
        return self.figure


def steps_figure(rows: Sequence[Row], titles: Sequence[str], is_hatched: bool = True) -> Figure:
    canvas, scale, pitch = _Canvas(is_hatched), Scale(rows), _CELL + _GAP
    zoom = min(_CELL / scale.page.width, _TALLEST / scale.page.height, 3)
    for stage, title in enumerate(() if rows and rows[0].titles else titles):
        shrunk = f" (1:{scale.shrink[stage]})" if stage in scale.shrink else ""
        canvas.text(stage * pitch, 0, title + shrunk, _CELL, bold=True)
    y: float = _LINE + _GAP
    for row, extent in zip(rows, scale.rows, strict=True):
        canvas.text(0, y, row.branch.name if row.branch else row.name, len(titles) * pitch)
        below = y + _LINE + extent.height * zoom + 4
        for stage, cell in row.cells.items():
            if cell.still:
                own_zoom = zoom / scale.shrink.get(stage, 1)
                canvas.framed(stage * pitch, y + _LINE, cell.still, own_zoom)
            room = (len(titles) - stage) * pitch if cell.error else _CELL  # no cell follows it
            own = f"{row.titles[stage].partition(' · ')[0]} " if row.titles else ""
            canvas.text(stage * pitch, below, own + _caption(cell), room)
            canvas.text(stage * pitch, below + _LINE, _tally(cell), _CELL)
        y = below + _LINE * (1 + any(each.labels for each in row.cells.values())) + _GAP
        if row.folded:
            y = _draw_folded(canvas, y, row.folded, len(titles) * pitch)
    return canvas.finished(y, len(titles) * pitch)


def _draw_folded(canvas: _Canvas, top: float, gallery: Gallery, width: float) -> float:
    """Draw the results of the images that have no row, and return where they end."""
    canvas.text(0, top, counted(len(gallery.tiles) + gallery.left_out, "more image"), width)
    zoom = _FOLDED / max(gallery.extent)
    pitch = _FOLDED + _GAP
    across = int(width // pitch)
    line_height = gallery.extent.height * zoom + _LINE + 4
    for place, tile in enumerate(gallery.tiles):
        x = place % across * pitch
        y = top + _LINE + place // across * line_height
        canvas.text(x, y, tile.label or tile.files, _FOLDED)
        if tile.picture:
            canvas.framed(x, y + _LINE, tile.picture, zoom)
    return top + _LINE + math.ceil(len(gallery.tiles) / across) * line_height + _GAP


class _SheetTile(NamedTuple):
    """A picture of a sheet with the lines under it, and the room that they take."""

    picture: Picture | None
    picture_height: float
    lines: list[str]
    width: float

    @property
    def height(self) -> float:
        return self.picture_height + 4 + len(self.lines) * _LINE


def sheet_figure(title: str, groups: Sequence[Group]) -> Figure:
    """Draw named cells in lines, in which no group is split that would fit in one."""
    canvas = _Canvas()
    cells = [cell for group in groups for _, cell in group.tiles]
    extent = Extent.of(cell.still.extent for cell in cells if cell.still)
    across, width = (2, 2 * _CELL + _GAP) if extent.width > 3.5 * extent.height else (4, _CELL)
    zoom = min(width / extent.width, _CELL / extent.height, 4)

    tiles_by_group = []
    for group in groups:
        # The pictures of one item move together, and any others stand in columns.
        is_packed = bool(group.title) and len(group.tiles) > 1
        tiles_by_group.append([_sheet_tile(*x, zoom, width, is_packed) for x in group.tiles])
    spans = [sum(tile.width + _GAP for tile in tiles) for tiles in tiles_by_group]
    page_width: float = across * (width + _GAP)
    titled = [span for span, group in zip(spans, groups, strict=True) if group.title]
    page_width = min(max([page_width, *titled]), _WIDEST_SHEET)
    if len(titled) > 1 and page_width < 2 * max(titled) <= _WIDEST_SHEET:
        page_width = 2 * max(titled)

    lines = textwrap.wrap(title, 96)[:4]
    for number, line in enumerate(lines):
        canvas.text(0, number * _LINE, line, page_width, bold=True)
    heading = _LINE if any(group.title for group in groups) else 0
    x = 0.0
    y: float = len(lines) * _LINE + _GAP
    bottom = y
    for group, tiles, span in zip(groups, tiles_by_group, spans, strict=True):
        for number, tile in enumerate(tiles):
            needed = tile.width if number else span - _GAP
            if x and x + needed > page_width:
                x = 0
                y = bottom
            if number == 0 and group.title:
                canvas.text(x, y, group.title, min(span, page_width), bold=True)
            _draw_tile(canvas, x, y + heading, tile, zoom)
            x += tile.width + _GAP
            bottom = max(bottom, y + heading + tile.height + _GAP)
    return canvas.finished(bottom, page_width)


def _sheet_tile(name: str, cell: Cell, zoom: float, room: float, is_packed: bool) -> _SheetTile:
    height, width = cell.still.extent if cell.still else (0, room / zoom)
    captions = [_shape_and_padding(cell), name, _tally(cell)]
    if is_packed:
        longest_word = max(len(word) for word in " ".join(captions).split())
        room = min(room, max(width * zoom, longest_word * _LETTER))
    lines = []
    for caption in captions:
        lines += textwrap.wrap(
            caption,
            round(room / _LETTER),
            max_lines=_MOST_LINES,
            placeholder=" …",
            break_long_words=False,
            break_on_hyphens=False,
        )
    return _SheetTile(cell.still, height * zoom, lines, room)


def _draw_tile(canvas: _Canvas, x: float, y: float, tile: _SheetTile, zoom: float) -> None:
    if tile.picture:
        canvas.framed(x, y, tile.picture, zoom)
    for number, line in enumerate(tile.lines):
        canvas.text(x, y + tile.picture_height + 4 + number * _LINE, line, tile.width)


def batches_figure(
    columns: Mapping[tuple[str, str], Sequence[DrawnBatch]], is_hatched: bool = True
) -> Figure:
    canvas, bottom = _Canvas(is_hatched), 0.0
    every = [batch for batches in columns.values() for batch in batches]
    tallest, widest = (max(batch.shape[axis] for batch in every) for axis in (-2, -1))
    most = max(len(batch.slots) for batch in every)
    abreast = 1 if widest > 4 * tallest else min(most, max(4, round(most**0.5 * 1.4)))
    zoom = min((_COLUMN / abreast - 3) / widest, _TALLEST / tallest)
    for place, ((title, _), batches) in enumerate(columns.items()):
        left, y = place * (_COLUMN + 2 * _GAP), float(_LINE + _GAP)
        canvas.text(left, 0, title, _COLUMN, bold=True)
        for batch in batches:
            label = f"#{batch.number}  {format_shape(batch.shape)}  {percent(batch.waste)} padding"
            label = (
                f"#{batch.number}  they differ in frames or channels" if batch.is_uneven else label
            )
            is_cut = len(batch.slots) < batch.shape[0]
            canvas.text(left, y, label + f"  ({len(batch.slots)} drawn)" * is_cut, _COLUMN)
            height, width = (side * zoom for side in batch.shape[-2:])
            across = max(1, int(_COLUMN // (width + 3)))
            for number, slot in enumerate(batch.slots):
                x = left + number % across * (width + 3)
                top = y + _LINE + number // across * (height + 3)
                if slot.cell and slot.cell.still:
                    canvas.box(x, top, height, width, padding=True)
                    canvas.picture(x, top, slot.cell.still, zoom)
                else:
                    canvas.box(x, top, height, width, padding=False)
                    canvas.text(x + 3, top + 3, "!", _CELL, bold=True)
            y += _LINE + -(-len(batch.slots) // across) * (height + 3) + _GAP
        bottom = max(bottom, y)
    return canvas.finished(bottom, len(columns) * (_COLUMN + 2 * _GAP))


def _caption(cell: Cell) -> str:
    """Return the words under the one picture that stands for a cell."""
    if cell.still and cell.is_stack:
        return f"{format_shape(cell.shapes[-1])}, {cell.still.channels}"
    return _shape_and_padding(cell)


def _shape_and_padding(cell: Cell) -> str:
    if cell.error:
        return cell.error
    return format_shape(cell.shapes[-1]) + (
        f"  {percent(cell.padding)} padding" if cell.padding else ""
    )


def _tally(cell: Cell) -> str:
    if not cell.labels:
        return ""
    assumed = cell.labels.schema.assumed_format
    return ", ".join([cell.tally, *[f"assumed {assumed}"] * bool(assumed)])
