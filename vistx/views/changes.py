"""What each step did to the labels, which takes the stages on both sides of it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from vistx.records.stage import Stage
from vistx.views.cells import Cell
from vistx.views.overlay import lost_strokes


def with_changes(cells: dict[int, Cell], stages: Sequence[Stage]) -> dict[int, Cell]:
    """Each is counted against the cell before it, in which the boxes that it loses are marked."""
    changed = dict(cells)
    for first, second in pairwise(sorted(cells)):
        old, new = cells[first].labels, cells[second].labels
        if not (old and new):
            continue
        changed[second] = replace(changed[second], tally=new.caption(old))
        if second == first + 1 and (lost := old.boxes_lost_in(new, stages[second].kept)):
            ((picture, *others),) = cells[first].pathways
            assert picture.overlay
            strokes = [*picture.overlay.strokes, lost_strokes(old, lost)]
            marked = replace(picture, overlay=replace(picture.overlay, strokes=strokes))
            changed[first] = replace(changed[first], pathways=((marked, *others),))
    return changed
