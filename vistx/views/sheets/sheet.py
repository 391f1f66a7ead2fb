"""Pictures under a title, for a notebook or a file."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from vistx.errors import VistxError
from vistx.records.sample import Sample
from vistx.views.cells import Cell, Extent, legend
from vistx.views.html import render, styles
from vistx.views.items.roles import RoleList

NamedCell = tuple[str, Cell]

MOST_IN_A_GROUP = 16


class Candidate(NamedTuple):
    """An image of an item, for which a sheet may have no room."""

    sample: Sample | None
    holds_measurements: bool
    files: tuple[str, ...] = ()


def places_to_draw(images: Sequence[Candidate]) -> list[int]:
    """Return which of an item's images are drawn, in their order.

    The main one and the measurements come first, and then the largest image of each source.
    """
    areas = [math.prod(image.sample.size) if image.sample else 0 for image in images]
    by_area = sorted(range(len(images)), key=lambda place: -areas[place])
    largest: dict[tuple[str, ...], int] = {}
    for place in by_area:
        largest.setdefault(images[place].files, place)
    measurements = [place for place in by_area if images[place].holds_measurements]
    # A clip's many depth maps must leave room for its frames.
    ranked = [0, *measurements[: MOST_IN_A_GROUP // 2], *largest.values(), *by_area]
    return sorted(list(dict.fromkeys(ranked))[: min(len(images), MOST_IN_A_GROUP)])


class Group(NamedTuple):
    """Pictures that belong together, as the images of one item do."""

    title: str
    tiles: Sequence[NamedCell]

    @classmethod
    def of_some(cls, title: str, tiles: Sequence[NamedCell], count: int) -> "Group":
        """Return a group that says so if its tiles are only some of `count`."""
        if len(tiles) < count:
            title += f": {len(tiles)} of {count:,} images"
        return cls(title, tiles)


class Sheet(NamedTuple):
    """Pictures under a title. In a notebook it draws itself.

    Attributes:
        title: What they are.
        tiles: Each picture with its name.
        problem: An error to show above them.
        groups: The same tiles by item, if an item has several images or several files.
        roles: What the outputs of the items were taken for, if that needs saying.
    """

    title: str
    tiles: list[NamedCell]
    problem: str = ""
    groups: Sequence[Group] = ()
    roles: RoleList | None = None

    @classmethod
    def of(
        cls, title: str, groups: Sequence[Group], roles: RoleList | None, problem: str = ""
    ) -> "Sheet":
        groups = [_with_stacks_apart(group) for group in groups]
        tiles = [tile for group in groups for tile in group.tiles]
        has_one_name_each = [name for name, _ in tiles] == [group.title for group in groups]
        return cls(title, tiles, problem, () if has_one_name_each else groups, roles)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as a .png, or as an .html file that stands alone."""
        suffix = Path(path).suffix.lower()
        if suffix == ".png":
            from vistx.views.figures import charts, grids  # only these need matplotlib

            title = ". ".join(str(each) for each in (self.title, self.problem, self.roles) if each)
            groups = self.groups or [Group("", self.tiles)]
            Path(path).write_bytes(charts.png(grids.sheet_figure(title, groups), dpi=200))
        elif suffix in (".html", ".htm"):
            head = '<!doctype html>\n<meta charset="utf-8">\n<title>vistx</title>\n'
            Path(path).write_text(head + self._repr_html_(), encoding="utf-8")
        else:
            raise VistxError(f"the file must end in .png or .html, got {os.fspath(path)}")

    def _repr_html_(self) -> str:
        return render("notebook.html", styles=styles(), body=sheet_html(self))

    def __repr__(self) -> str:
        return f'<{self.title}; .save("x.png") writes the pictures>'


def _with_stacks_apart(group: Group) -> Group:
    """Give each picture of a stack a tile of its own."""
    tiles = []
    for name, cell in group.tiles:
        if not cell.is_stack:
            tiles.append((name, cell))
            continue
        for picture in cell.pathways[0]:
            own_name = picture.channels if name == group.title else f"{picture.channels} of {name}"
            tiles.append((own_name, replace(cell, pathways=((picture,),))))
    return Group(group.title, tiles)


def sheet_html(sheet: Sheet) -> str:
    cells = [cell for _, cell in sheet.tiles]
    extent = Extent.of(cell.pathways[0][0].extent for cell in cells if cell.pathways)
    return render("sheet.html", sheet=sheet, extent=extent, legend=legend(cells))
