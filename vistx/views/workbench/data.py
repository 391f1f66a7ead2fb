"""The whole set: filters, charts and channel figures, beside a contact sheet."""

import os
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vistx.checks.edits import with_statistics
from vistx.errors import check_int
from vistx.session.checks import finding_id
from vistx.session.selection import Known
from vistx.session.session import Session
from vistx.views.cells import draft_cell
from vistx.views.histograms import Bar, histogram
from vistx.views.html import render
from vistx.views.overlay import Entry, color_of

_STAGES = "before", "after"
_MOST_TILES = 64
_CLASSES_CHARTED, _CLASSES_NAMED = 200, 24


class Summary(NamedTuple):
    charts: dict[str, list[Bar]]
    extents: dict[str, tuple[float, float]]  # the height and width that nine in ten stay within
    has_padding: bool


def draw(session: Session) -> str:
    data, settings = session.data, session.settings
    known, stage = data.current, settings.filter.stage
    summary, survey = _summary(known, known.version), known.survey
    counts, keys = known.class_counts, survey.class_keys
    drawn = [Entry(keys[x], x, color_of(keys[x])) for x in counts if x in keys]
    is_editable = not session.items.is_watched or session.page.tracer.slot
    moments = survey.moments
    shown = repr((stage, data.key if stage == "after" else id(session.items)))
    return render(
        "data_tab.html",
        session=session,
        known=known,
        summary=summary,
        sheet={
            "key": zlib.crc32(_fingerprint(data.order), zlib.crc32(shown.encode())),
            "count": len(data.order),
            "extent": summary.extents[stage],
        },
        classes=counts,
        charted=_CLASSES_CHARTED,
        colors={each.name: each.color for each in drawn},
        legend=sorted(drawn[:_CLASSES_NAMED]),
        normalized=moments and is_editable and with_statistics(settings.pipeline, moments),
        progress=_progress(session),
        finding_id=finding_id,
    )


def _fingerprint(order: Sequence[int]) -> bytes:
    return repr(order).encode() if isinstance(order, range) else np.asarray(order).tobytes()


@lru_cache(4)
def _summary(known: Known, _version: object) -> Summary:
    charts = {
        "side": histogram(*(known.column("side", x) for x in _STAGES), step=1),
        "aspect": histogram(*(known.column("aspect", x) for x in _STAGES), step=0.01),
        "object_side": histogram(*(known.objects(x)[0] for x in _STAGES), step=1),
    }
    extents = {}
    for stage in _STAGES:
        sizes = known.sizes(stage)
        sizes = sizes[np.isfinite(sizes[:, 0])][:: len(sizes) // 5000 + 1] if len(sizes) else sizes
        height, width = np.quantile(sizes, 0.9, axis=0).tolist() if len(sizes) else (1, 1)
        extents[stage] = height, width
    return Summary(charts, extents, bool((known.column("padding", "after") > 0).any()))


def scan(session: Session) -> str:
    """One more slice. The page asks until it is done, or cancelled."""
    before = session.data.task
    session.data.advance(0.25)
    is_same = before and session.data.task and before.label == session.data.task.label
    return _progress(session) if is_same else render("progress.html", part=None)


def _progress(session: Session) -> str:
    task = session.data.task
    return render("progress.html", part="scan", **task._asdict()) if task else ""


def tiles(session: Session, first: int, count: int) -> list[str]:
    """Of the selection's images from the `first` on. Nothing of them is kept."""
    first, count = check_int("first", first, minimum=0), min(check_int("count", count), _MOST_TILES)

    def tile(place: int) -> str:
        index = session.data.order[place]
        drawn = draft_cell(session.data.stage_of(index))
        name = session.items.name(index)
        return render("tile.html", cell=drawn, name=name, image=index, place=place)

    return session.page.map(tile, range(len(session.data.order))[first : first + count])


def listed(session: Session) -> str:
    """One file to a line: its path, where the visitor could open that, and else its name."""
    items, has_paths = session.items, session.limits.server_paths and not session.source.upload

    def line(index: int) -> str:
        path = items[index].path if has_paths and not items.is_watched else None
        return (os.path.abspath(path) if path else items.name(index)).replace("\n", "\\n")

    return "".join(f"{line(index)}\n" for index in session.data.order)
