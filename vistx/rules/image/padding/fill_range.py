"""fill-range: the padding of a float image is on another scale than its pixels."""

from collections.abc import Iterator

import numpy as np

from vistx.records.finding import Level
from vistx.rules import edits
from vistx.rules.batch.checked_batch import CheckedBatch
from vistx.rules.image.padding.fill_seam import FillSeam
from vistx.rules.image.padding.seams import padding_runs, seam_after
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.scales import real_values, white_of_floats
from vistx.rules.traced import ImageRun, TracedImage
from vistx.rules.violation import Occurrences, Violation

# In units of white. A fill that is further out cannot be meant as a colour.
_MAX_FILL = 2
# On 0..1, a fill that is this far below black can only be meant as normalised black.
_NORMALIZED_BLACK = -0.25


class FillRange(Rule):
    code = "fill-range"
    level = Level.WARNING
    scope = Scope.STEP
    judges_joined = True
    skips_measurements = True
    docs = Docs(
        summary="The padding of a float image is far outside the range of its pixels.",
        finds="""
            The padding of a float image, or of its batch, is over twice the white of its scale,
            which is 1, 255 or its largest value; or it is below black before `Normalize`.
        """,
        why="A frame of 255 around values of 0 to 1 outweighs the whole picture in every layer.",
        example="""
            import torch, vistx
            from torchvision.transforms import v2

            images = [torch.rand(3, 32, 32)]
            findings = vistx.diagnose(v2.Pad(4, fill=255), images)
        """,
        fix="""
            findings = vistx.diagnose(v2.Pad(4, fill=1.0), images)
        """,
        leaves_alone="A fill of 255 on floats of 0..255, and any fill of depth or flow.",
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        for run in image.shared(padding_runs):
            violation = _too_large(run, image) or _normalized_too_early(run, image)
            if violation:
                yield violation
                return

    def check_batch(self, batch: CheckedBatch) -> Iterator[Occurrences]:
        return batch.made_by_collating(_check_collated)

    def explains(self, violation: Violation, other: Violation) -> bool:
        """A fill that is out of range is also a seam, there and at every later step."""
        return other.rule is FillSeam and (other.position or 0) >= (violation.position or 0)


def _check_collated(image: TracedImage) -> Iterator[Violation]:
    for run in image.image_runs:
        violation = _too_large(run, image) if run.after.size != run.before.size else None
        if violation:
            yield violation


def _fill_of_floats(run: ImageRun, image: TracedImage) -> np.ndarray | None:
    seam = seam_after(run, image) if run.after.is_float else None
    return seam.fill if seam else None


def _too_large(run: ImageRun, image: TracedImage) -> Violation | None:
    fill = _fill_of_floats(run, image)
    if fill is None or np.abs(fill).max() <= _MAX_FILL:
        return None
    real = real_values(run.after)
    top = float(np.abs(real).max())
    if not top:  # a black image is on any scale
        return None
    if np.abs(fill).max() <= _MAX_FILL * max(top, white_of_floats(real)):
        return None
    message = (
        f"{run.subject} pads with {fill.max():.4g}, but the image's values are floats no larger "
        f"than {max(top, 1):.3g}."
    )
    fix = "Give the fill on the scale of the image, where white is 1."
    edit = None
    if not run.before.normalizations:
        scaled = [round(value / 255, 4) for value in fill.tolist()]
        edit = edits.change(run.name, fill=scaled[0] if len(set(scaled)) == 1 else scaled)
    return Violation(FillRange, run.position, message, fix, edit=edit)


def _normalized_too_early(run: ImageRun, image: TracedImage) -> Violation | None:
    """Find a fill that is meant as normalised black, and is then normalised too."""
    result = image.result
    if not (result and result.normalizations) or run.after.normalizations:
        return None
    fill = _fill_of_floats(run, image)
    if fill is None or not (fill.max() <= _NORMALIZED_BLACK and run.before.values().min() >= 0):
        return None
    mean, std = (each.mean() for each in result.statistics)
    message = (
        f"{run.subject} pads with {fill.max():.4g} before Normalize, which makes that "
        f"{(fill.max() - mean) / std:.3g}, where black is {-mean / std:.3g}."
    )
    fix = "Give the fill on the scale of the image, where black is 0, or pad after Normalize."
    return Violation(FillRange, run.position, message, fix, edit=edits.change(run.name, fill=0))
