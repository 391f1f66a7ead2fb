"""The whole set: filters, charts and channel figures, beside a contact sheet."""

import os
import zlib
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from vistx.errors import check_int
from vistx.rules.fixes.normalizing import format_statistics
from vistx.session.checks import finding_id
from vistx.session.selection import Columns
from vistx.session.session import Session
from vistx.views.cells import tile_cell
from vistx.views.histograms import Bar, histogram
from vistx.views.html import render
from vistx.views.items.galleries import inputs_of, results_of
from vistx.views.items.lineages import lineages_of
from vistx.views.overlay import LegendItem, color_of

_STAGES = "before", "after"
_MOST_TILES = 64
_IN_A_TILE = 4  # images of one item
_CLASSES_CHARTED, _CLASSES_NAMED = 200, 24


class Summary(NamedTuple):
    charts: dict[str, list[Bar]]
    has_padding: bool


def draw(session: Session) -> str:
    data, settings = session.data, session.settings
    columns, stage = data.current, settings.filter.stage
    summary, stats = data.cached_summary(partial(_summary, columns)), columns.stats
    counts, keys = columns.class_counts, stats.class_keys
    drawn = [LegendItem(keys[x], x, color_of(keys[x])) for x in counts if x in keys]
    tracer = data.sheet_tracer
    shown = repr(
        (stage, session.source.opened_at, tracer.pipeline, tracer.value_range, tracer.seed)
    )
    return render(
        "data_tab.html",
        session=session,
        columns=columns,
        summary=summary,
        sheet={
            "key": zlib.crc32(_fingerprint(data.order), zlib.crc32(shown.encode())),
            "count": len(data.order),
            **_shape(columns, stage, data.order),
        },
        classes=counts,
        charted=_CLASSES_CHARTED,
        colors={each.name: each.color for each in drawn},
        legend=sorted(drawn[:_CLASSES_NAMED]),
        as_arguments=format_statistics,
        progress=_progress(session),
        finding_id=finding_id,
    )


def _fingerprint(order: Sequence[int]) -> bytes:
    return repr(order).encode() if isinstance(order, range) else np.asarray(order).tobytes()


def _summary(columns: Columns) -> Summary:
    charts = {
        "side": histogram(*(columns.column("side", x) for x in _STAGES), step=1),
        "aspect": histogram(*(columns.column("aspect", x) for x in _STAGES), step=0.01),
        "object_side": histogram(*(columns.objects(x)[0] for x in _STAGES), step=1),
    }
    return Summary(charts, bool((columns.column("padding", "after") > 0).any()))


def _shape(columns: Columns, stage: str, order: Sequence[int]) -> dict[str, object]:
    """The height and width that nine in ten stay within, and whether most are strips."""
    sizes = columns.sizes(stage)[np.asarray(order[:: len(order) // 2000 + 1], int)]
    sizes = np.array([[1, 1]]) if np.isnan(sizes).all() else sizes[np.isfinite(sizes[:, 0])]
    is_strip = np.median(sizes[:, 1] / sizes[:, 0]) > 3
    return {"extent": np.quantile(sizes, 0.9, axis=0).tolist(), "isStrip": bool(is_strip)}


def scan(session: Session) -> str:
    """One more slice. The page asks until it is done, or cancelled."""
    if session.normalizing.needs_trial:
        session.normalizing.run_trial()
        return render("progress.html", part=None)
    before = session.data.pending_scan
    session.data.advance(0.25)
    is_same = (
        before and session.data.pending_scan and before.label == session.data.pending_scan.label
    )
    return _progress(session) if is_same else render("progress.html", part=None)


def _progress(session: Session) -> str:
    if session.normalizing.needs_trial:
        return render("progress.html", part="scan", label="trying Normalize", done=0, total=0)
    if task := session.data.pending_scan:
        done = task.scan.count
        return render("progress.html", part="scan", label=task.label, done=done, total=task.total)
    return ""


def tiles(session: Session, first: int, count: int) -> list[str]:
    """Of the selection's images from the `first` on. Nothing of them is kept."""
    first, count = check_int("first", first, minimum=0), min(check_int("count", count), _MOST_TILES)

    def tile(place: int) -> str:
        index = session.data.order[place]
        lineages = lineages_of(session.data.sheet_trace(index))
        is_after = session.settings.filter.stage == "after"
        gallery_of = results_of if is_after else inputs_of
        gallery = gallery_of(lineages, _IN_A_TILE, tile_cell)
        main = lineages[0]
        if gallery:
            drawn = gallery.tiles[0].cell
        else:
            drawn = tile_cell(main.stages[-1 if is_after else 0], main.holds_measurements)
        name = session.items.name(index)
        return render("tile.html", cell=drawn, gallery=gallery, name=name, image=index, place=place)

    return session.page.map(tile, range(len(session.data.order))[first : first + count])


def name_files(session: Session) -> str:
    """One more slice of what Save list needs. The page asks until there is nothing to say."""
    task = session.data.find_selected_names(0.5)
    return f"Finding file names: {task.scan.count:,} of {task.total:,}" if task else ""


def listed(session: Session) -> str:
    """One file to a line: its path, where the visitor could open that, and else its name."""
    session.data.find_selected_names()
    items, has_paths = session.items, session.limits.server_paths and not session.source.upload

    def line(index: int) -> str:
        path = items[index].path if has_paths and not items.is_watched else None
        return (os.path.abspath(path) if path else items.name(index)).replace("\n", "\\n")

    return "".join(f"{line(index)}\n" for index in session.data.order)
