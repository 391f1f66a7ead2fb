"""The Steps grid and the batch layout as PNG figures, for a paper or a slide."""

import textwrap
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from vistx.errors import dims, on_one_line
from vistx.views.batches import DrawnBatch
from vistx.views.cells import Cell, Picture
from vistx.views.fonts import lettered
from vistx.views.grids import Extent, Row, Scale
from vistx.views.html import decoded, percent
from vistx.views.overlay import Overlay, legend_of
from vistx.views.overlay_figure import draw_overlay

_DPI = 100
_CELL, _TALLEST, _GAP, _LINE = 170, 150, 12, 15
_COLUMN = 380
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
        canvas.text(0, y, row.name, len(titles) * pitch)
        below = y + _LINE + extent.height * zoom + 4
        for stage, cell in row.cells.items():
            if cell.pathways:
                own_zoom = zoom / scale.shrink.get(stage, 1)
                canvas.framed(stage * pitch, y + _LINE, _middle(cell), own_zoom)
            room = (len(titles) - stage) * pitch if cell.error else _CELL  # no cell follows it
            own = f"{row.titles[stage].partition(' · ')[0]} " if row.titles else ""
            canvas.text(stage * pitch, below, own + _caption(cell), room)
            canvas.text(stage * pitch, below + _LINE, _tally(cell), _CELL)
        y = below + _LINE * (1 + any(each.labels for each in row.cells.values())) + _GAP
    return canvas.finished(y, len(titles) * pitch)


def sheet_figure(title: str, tiles: Sequence[tuple[str, Cell]]) -> Figure:
    canvas, pictures = _Canvas(), [_middle(cell) for _, cell in tiles if cell.pathways]
    extent = Extent.of(picture.extent for picture in pictures)
    across, width = (2, 2 * _CELL + _GAP) if extent.width > 3.5 * extent.height else (4, _CELL)
    zoom = min(width / extent.width, _CELL / extent.height, 4)
    pitch, row = (
        width + _GAP,
        extent.height * zoom + (2 + any(x.labels for _, x in tiles)) * _LINE + _GAP,
    )
    lines = textwrap.wrap(title, 96)[:4]
    for number, line in enumerate(lines):
        canvas.text(0, number * _LINE, line, across * pitch, bold=True)
    top = len(lines) * _LINE + _GAP
    for place, (name, cell) in enumerate(tiles):
        x, y = place % across * pitch, top + place // across * row
        if cell.pathways:
            canvas.framed(x, y, _middle(cell), zoom)
        canvas.text(x, y + extent.height * zoom + 4, _caption(cell), width)
        canvas.text(x, y + extent.height * zoom + 4 + _LINE, name, width)
        canvas.text(x, y + extent.height * zoom + 4 + 2 * _LINE, _tally(cell), width)
    return canvas.finished(top + -(-len(tiles) // across) * row, across * pitch)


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
            label = f"#{batch.number}  {dims(batch.shape)}  {percent(batch.waste)} padding"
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
                if slot.cell and slot.cell.pathways:
                    canvas.box(x, top, height, width, padding=True)
                    canvas.picture(x, top, _middle(slot.cell), zoom)
                else:
                    canvas.box(x, top, height, width, padding=False)
                    canvas.text(x + 3, top + 3, "!", _CELL, bold=True)
            y += _LINE + -(-len(batch.slots) // across) * (height + 3) + _GAP
        bottom = max(bottom, y)
    return canvas.finished(bottom, len(columns) * (_COLUMN + 2 * _GAP))


def _middle(cell: Cell) -> Picture:
    return cell.pathways[-1][len(cell.pathways[-1]) // 2]


def _caption(cell: Cell) -> str:
    if cell.error:
        return cell.error
    return dims(cell.shapes[-1]) + (f"  {percent(cell.padding)} padding" if cell.padding else "")


def _tally(cell: Cell) -> str:
    if not cell.labels:
        return ""
    assumed = cell.labels.schema.assumed_format
    return ", ".join([cell.tally, *[f"assumed {assumed}"] * bool(assumed)])
