"""content-cropped: a fixed crop removes most of the image."""

import math

import numpy as np

from vistx.records.finding import Level
from vistx.rules import edits
from vistx.rules.rule import Docs, StepRule
from vistx.rules.traced import ImageRun, TracedImage, calls_in
from vistx.rules.violation import Violation
from vistx.wording import format_shape

# A crop must keep this share of the image. The usual Resize(256) and CenterCrop(224) keep 51% of a
# 3:2 photo.
_MIN_KEPT = 0.5


class ContentCropped(StepRule):
    """This rule counts the real pixels before and after each crop that is not random."""

    code = "content-cropped"
    level = Level.NOTE
    docs = Docs(
        summary="A crop at a fixed place removes over half of an image.",
        finds="A crop that is the same in every epoch keeps less than half of the real pixels.",
        why="The model never sees the rest, where the subject of a long image may well be.",
        example="""
            import torch, vistx
            from torchvision.transforms import v2

            images = [torch.rand(3, 32, 96)]
            findings = vistx.diagnose(v2.CenterCrop(32), images)
        """,
        fix="""
            findings = vistx.diagnose(vistx.transforms.ResizeToFit(32), images)
        """,
        leaves_alone="""
            A crop at a random place, which shows the rest in other epochs, and a crop beside which
            the item has the rest, as when a file is split into an input and a target.
        """,
    )

    def check_step(self, run: ImageRun, image: TracedImage) -> Violation | None:
        zoom = run.stage.zoom
        if not zoom or run.stage.is_random or not _is_cropped(run, zoom):
            return None
        before = run.before.is_real()
        after = run.after.is_real()
        if before is None or after is None:
            return None
        uncropped = np.count_nonzero(before) * zoom[0] * zoom[1]
        kept = np.count_nonzero(after) / max(uncropped, 1)
        if kept >= _MIN_KEPT or kept + _kept_by_others(run, image) >= _MIN_KEPT:
            return None
        message = (
            f"{run.subject} cuts {1 - kept:.0%} off an image of {format_shape(run.before.size)}."
        )
        fix = "If the subject reaches the edges, shrink to fit first."
        edit = edits.insert("vistx.Letterbox", size=run.after.size, fill="border")
        return Violation(ContentCropped, run.position, message, fix, edit=edit, weight=1 - kept)


def _is_cropped(run: ImageRun, zoom: tuple[float, float]) -> bool:
    """Return whether a side of the result is shorter than the step's zoom alone would make it."""
    sides = zip(run.before.size, zoom, run.after.size, strict=True)
    return any(new < old * factor - 1 for old, factor, new in sides)  # a resize may round down


def _kept_by_others(run: ImageRun, image: TracedImage) -> float:
    """Return the total share of this step's input that the item's other images keep.

    A file that holds an input and a target side by side is cropped twice, and nothing is lost.
    """
    given = run.before.image
    shares = {}  # by the id of each image that a step made of `given`
    for trace in image.notes.outputs.values():
        if trace.output is given:
            return 1
        for _, before, stage in calls_in(trace):
            if before.sample and stage.sample and before.sample.image is given:
                zoom = stage.zoom or (1, 1)
                uncropped_area = math.prod([*run.before.size, *zoom])
                shares[id(stage.sample.image)] = math.prod(stage.sample.size) / uncropped_area
    # Count neither this crop, nor an earlier step that passed the image on unchanged.
    shares.pop(id(given), None)
    shares.pop(id(run.after.image), None)
    return sum(shares.values())
