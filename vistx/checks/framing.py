"""Checks for what resizing and cropping do to the subject."""

from collections.abc import Iterator

import numpy as np

from vistx.checks import edits
from vistx.checks.finding import Mistake
from vistx.checks.traced import TracedImage
from vistx.errors import dims

_SQUASHED = 1.55
"""A little more than what a square makes of a camera's 3:2."""


def aspect_distorted(traced: TracedImage) -> Iterator[Mistake]:
    for run in traced.image_runs:
        if (zoom := run.stage.zoom) and (ratio := max(zoom) / min(zoom)) > _SQUASHED:
            what = f"{run.name} makes {dims(run.before.size)} into {dims(run.after.size)}"
            what += f", which changes its proportions {ratio:.1f} times."
            fix = "Keep them with vistx.transforms.Letterbox or ResizeToFit."
            edit = edits.change(run.name, "vistx.Letterbox", fill="border")
            if run.name == "SmartResizePad":
                edit = edits.change(run.name, keep_aspect=True)
            yield Mistake("aspect-distorted", run.position, what, fix, edit, weight=ratio)


def content_cropped(traced: TracedImage) -> Iterator[Mistake]:
    for run in traced.image_runs:
        old, new, zoom = run.before.size, run.after.size, run.stage.zoom
        if not zoom or (new[0] >= old[0] * zoom[0] - 1 and new[1] >= old[1] * zoom[1] - 1):
            continue
        before, after = run.before.is_real(), run.after.is_real()
        if before is None or after is None:
            continue
        kept = np.count_nonzero(after) / max(1, np.count_nonzero(before) * zoom[0] * zoom[1])
        # A crop at a random place shows the rest in other epochs.
        if kept < 0.5 and not run.stage.is_random:
            what = f"{run.name} cuts {1 - kept:.0%} off an image of {dims(old)}."
            fix = "If the subject reaches the edges, shrink to fit first."
            edit = edits.insert("vistx.Letterbox", size=new, fill="border")
            yield Mistake("content-cropped", run.position, what, fix, edit, weight=1 - kept)
