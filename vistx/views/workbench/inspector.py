"""One cell at full size, with the true value under the pointer."""

from dataclasses import replace

from vistx.data.randomness.global_state import item_seed
from vistx.errors import VistxError
from vistx.session.session import Session
from vistx.views.cells import full_picture, number
from vistx.views.display import Frames, frames_of
from vistx.views.html import render
from vistx.views.items.lineages import Lineage, lineage_at, lineages_of
from vistx.views.overlay import legend_of


def inspect(
    session: Session,
    image: int,
    stage: int,
    pathway: int,
    frame: int,
    is_mask: bool = False,
    lineage: str = "",
) -> str:
    trace = session.page.trace(image)
    own = lineage_at(trace, lineage)
    frames = _frames(own, stage, pathway, frame)
    name = session.items.names[image]
    if len(lineages_of(trace)) > 1:
        name = own.name
    title = session.page.titles(own.stages)[stage]
    facts = {"name": name, "title": title, "seed": item_seed(session.settings.seed, image)}
    picture = full_picture(frames, frame, own.cell(stage).labels)
    share = None if frames.masks is None else 1 - frames.masks.mean()  # of this pathway
    shown = {
        "cell": replace(own.cell(stage), padding=share),
        "is_mask": bool(is_mask),
        "picture": picture,
        "legend": legend_of([picture.overlay]),
    }
    return render("inspected.html", pathway=pathway, **facts, **shown)


def pixel(
    session: Session,
    image: int,
    stage: int,
    pathway: int,
    frame: int,
    row: int,
    column: int,
    lineage: str = "",
    **_: object,
) -> str:
    own = lineage_at(session.page.trace(image), lineage)
    frames = _frames(own, stage, pathway, frame)
    values = ", ".join(number(value, 6) for value in frames.values_at(frame, row, column)[:8])
    mask = frames.mask(frame)
    kind = "" if mask is None else "real" if mask[row, column] else "padding"
    labels = own.cell(stage).labels
    here = [*dict.fromkeys(labels.describe_pixel(row, column))][:6] if labels else []
    return " · ".join([f"row {row}, column {column}: [{values}] {kind}", *here])


def _frames(lineage: Lineage, stage: int, pathway: int, frame: int) -> Frames:
    try:
        frames = frames_of(lineage.stages[stage], lineage.holds_measurements)[pathway]
        frames.values_at(frame, 0, 0)
    except (LookupError, TypeError) as error:
        raise VistxError("this picture is no longer there") from error
    return frames
