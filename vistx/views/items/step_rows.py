"""One item as rows of a grid of steps: a row for each of its images."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from vistx.records.stage import Ancestry, Stage
from vistx.views.grids import Branch, Row
from vistx.views.items.galleries import last_stages
from vistx.views.items.lineages import Lineage

Titles = Callable[[Ancestry], list[str]]
"""Gives a title for each stage."""

MOST_ROWS = 16
"""For an item that is drawn alone."""
_MOST_FOLDED = 24
# The gallery of the images that have no row takes about the room of so many rows.
_ROWS_FOR_FOLDED = 2


def item_rows(
    lineages: Sequence[Lineage], index: int | None, name: str, titles_of: Titles, most_rows: int
) -> list[Row]:
    """Return a row for each image. If there are too many, the last row lists the rest's results.

    A stage that several images share is drawn only in the first of their rows.
    """
    if len(lineages) == 1:
        (only,) = lineages
        cells = only.cells(range(len(only.stages)))
        return [Row(index, name, cells, titles=titles_of(only.stages))]

    shown = _chosen(lineages, most_rows)
    titles_by_stage: dict[Stage, str] = {}
    for lineage in lineages:
        titles_by_stage.update(zip(lineage.stages, titles_of(lineage.stages), strict=True))

    rows: list[Row] = []
    drawn_in: dict[tuple[int, str, int], Lineage] = {}
    for lineage in shown:
        keys = [(number, x.name, id(x.output)) for number, x in enumerate(lineage.stages)]
        # Its last stage is drawn in any case.
        first = next((n for n, key in enumerate(keys) if key not in drawn_in), lineage.last)
        branch = Branch(
            lineage,
            is_first=not rows,
            shares_with=drawn_in[keys[first - 1]] if first else None,
            joins_at=titles_by_stage[lineage.joins] if lineage.joins else "",
            joined=_joined_files(lineage, lineages),
        )
        for key in keys:
            drawn_in.setdefault(key, lineage)
        cells = lineage.cells(range(first, len(keys)))
        rows.append(Row(index, name, cells, titles=titles_of(lineage.stages), branch=branch))

    keys_shown = {lineage.key for lineage in shown}
    folded = [lineage for lineage in lineages if lineage.key not in keys_shown]
    if folded:
        rows[-1] = replace(rows[-1], folded=last_stages(folded, _MOST_FOLDED))
    return rows


def _joined_files(lineage: Lineage, lineages: Sequence[Lineage]) -> dict[int, str]:
    joined = {}
    for number, stage in enumerate(lineage.stages):
        others = [other for other in lineages if other.joins is stage]
        if len(others) == 1:
            joined[number] = others[0].named_files or "another image"
        elif others:
            joined[number] = f"{len(others):,} other images"
    return joined


def _chosen(lineages: Sequence[Lineage], most_rows: int) -> Sequence[Lineage]:
    """Return those that get a row, in their order. The first of each kind comes before a second."""
    if len(lineages) <= most_rows:
        return lineages
    firsts: dict[object, int] = {}
    for place, lineage in enumerate(lineages):
        result = lineage.stages[-1].sample
        kind = (*(stage.name for stage in lineage.stages), result and result.shape)
        firsts.setdefault(kind, place)
    preferred = list(dict.fromkeys([*firsts.values(), *range(len(lineages))]))
    return [lineages[place] for place in sorted(preferred[: most_rows - _ROWS_FOR_FOLDED])]


def with_common_titles(rows: Sequence[Row]) -> tuple[list[Row], list[str]]:
    """Return the titles of the columns. The rows keep their own only if they take other ways."""
    every = [list(row.titles) for row in rows]
    titles = max(every, key=len, default=["Input"])
    if any(own != titles[: len(own)] for own in every):
        return list(rows), titles
    return [replace(row, titles=()) for row in rows], titles
