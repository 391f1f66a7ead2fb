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

# A fill of more than this many times white cannot be meant as a colour.
_MAX_FILL = 2
# On 0..1, a fill that is this far below black can only be meant as normalised black.
_NORMALIZED_BLACK = -0.25
# The corrected fill is written into the pipeline with this many decimals.
_DECIMALS = 4


class FillRange(Rule):
    """This rule measures the fill at a padded image's border, and compares it with the pixels."""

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
            violation = _check_too_large(run, image) or _check_normalized_fill(run, image)
            if violation:
                yield violation
                return

    def check_batch(self, batch: CheckedBatch) -> Iterator[Occurrences]:
        return batch.check_collate_as_step(_check_collated)

    def explains(self, violation: Violation, other: Violation) -> bool:
        """Drop the seam that an out-of-range fill draws, at its step and at every later step."""
        return other.rule is FillSeam and (other.position or 0) >= (violation.position or 0)


def _check_collated(image: TracedImage) -> Iterator[Violation]:
    """Check the fill of a collate function, which is taken to pad if it changes the size."""
    for run in image.image_runs:
        if run.after.size == run.before.size:
            continue
        violation = _check_too_large(run, image)
        if violation:
            yield violation


def _fill_of_floats(run: ImageRun, image: TracedImage) -> np.ndarray | None:
    """Return the (C,) fill in a step's result, or None unless that is a padded float image."""
    if not run.after.is_float:
        return None
    seam = seam_after(run, image)
    return seam.fill if seam else None


def _check_too_large(run: ImageRun, image: TracedImage) -> Violation | None:
    """Report a fill that is far beyond the white of the image's own scale."""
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
        scaled = [round(value / 255, _DECIMALS) for value in fill.tolist()]
        is_grey = len(set(scaled)) == 1
        edit = edits.change(run.name, fill=scaled[0] if is_grey else scaled)
    return Violation(FillRange, run.position, message, fix, edit=edit)


def _check_normalized_fill(run: ImageRun, image: TracedImage) -> Violation | None:
    """Report a fill that is meant as normalised black, but is then normalised again."""
    result = image.result
    if not (result and result.normalizations) or run.after.normalizations:
        return None
    fill = _fill_of_floats(run, image)
    if fill is None:
        return None
    is_below_black = fill.max() <= _NORMALIZED_BLACK and run.before.values().min() >= 0
    if not is_below_black:
        return None
    means, stds = result.statistics
    mean = means.mean()
    std = stds.mean()
    message = (
        f"{run.subject} pads with {fill.max():.4g} before Normalize, which makes that "
        f"{(fill.max() - mean) / std:.3g}, where black is {-mean / std:.3g}."
    )
    fix = "Give the fill on the scale of the image, where black is 0, or pad after Normalize."
    return Violation(FillRange, run.position, message, fix, edit=edits.change(run.name, fill=0))
