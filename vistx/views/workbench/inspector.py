"""One cell at full size, with the true value under the pointer."""

from dataclasses import replace

from vistx.data.randomness import image_seed
from vistx.errors import VistxError
from vistx.session.session import Session
from vistx.views.cells import cell, full_picture, number
from vistx.views.display import Frames, frames_of
from vistx.views.html import render
from vistx.views.overlay import legend_of


def inspect(
    session: Session, image: int, stage: int, pathway: int, frame: int, is_mask: bool = False
) -> str:
    frames = _frames(session, image, stage, pathway, frame)
    stages, name = session.page.trace(image).stages, session.items.names[image]
    own = session.page.tracer.item(image).name
    title = session.page.titles(image)[: len(stages)][stage]
    facts = {"name": name, "title": title, "seed": image_seed(session.settings.seed, own)}
    picture = full_picture(frames, frame, cell(stages[stage]).labels)
    share = None if frames.masks is None else 1 - frames.masks.mean()  # of this pathway
    shown = {
        "cell": replace(cell(stages[stage]), padding=share),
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
    **_: object,
) -> str:
    frames = _frames(session, image, stage, pathway, frame)
    values = ", ".join(number(value, 6) for value in frames.values_at(frame, row, column)[:8])
    kind = "" if frames.masks is None else "real" if frames.masks[frame, row, column] else "padding"
    labels = cell(session.page.trace(image).stages[stage]).labels
    here = [*dict.fromkeys(labels.at(row, column))][:6] if labels else []
    return " · ".join([f"row {row}, column {column}: [{values}] {kind}", *here])


def _frames(session: Session, image: int, stage: int, pathway: int, frame: int) -> Frames:
    try:
        frames = frames_of(session.page.trace(image).stages[stage])[pathway]
        frames.values_at(frame, 0, 0)
    except (LookupError, TypeError) as error:
        raise VistxError("this picture is no longer there") from error
    return frames
