"""normalized-twice: centred values are centred again."""

from collections.abc import Iterator

from vistx.records.finding import Level
from vistx.records.layout import MAX_UNIT_VALUE
from vistx.rules import edits
from vistx.rules.batch.checked_batch import CheckedBatch
from vistx.rules.image.values.measures import (
    MIN_SHIFT,
    format_range,
    is_centred,
    quantile,
    subtracted_mean,
)
from vistx.rules.rule import Docs, StepRule
from vistx.rules.traced import ImageRun, TracedImage
from vistx.rules.violation import Occurrences, Violation

# A mean between these is meant for values from 0 to 1.
_MIN_UNIT_MEAN = 0.2
_MAX_UNIT_MEAN = 0.8
# The darkest 2% of a normalised photo lie below -0.75, which no noise on 0..1 reaches.
_DARK_QUANTILE = 0.02
_NORMALIZED_DARK = -0.75


class NormalizedTwice(StepRule):
    """This rule finds a step that subtracts a mean from values whose black is below zero."""

    code = "normalized-twice"
    level = Level.WARNING
    skips_measurements = True
    stops_at_first = True
    docs = Docs(
        summary="Centred values are centred again.",
        finds="""
            A step subtracts a mean from values that an earlier step, the dataset's own code or
            whoever stored them has normalised already.
        """,
        why="The values end up far from zero and several times too wide for pretrained weights.",
        example="""
            import torch, vistx
            from torchvision.transforms import v2

            images = [torch.rand(3, 32, 32)]
            normalize = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
            findings = vistx.diagnose(v2.Compose([normalize, v2.Resize(16), normalize]), images)
        """,
        fix="""
            findings = vistx.diagnose(v2.Compose([v2.Resize(16), normalize]), images)
        """,
        leaves_alone="A `Normalize` that only scales, or that undoes an earlier one.",
    )

    def check_step(self, run: ImageRun, image: TracedImage) -> Violation | None:
        mean = subtracted_mean(run)
        if mean is None or mean < MIN_SHIFT:
            return None
        if not (is_centred(run.before) or _was_stored_centred(run, image, mean)):
            return None
        message = (
            f"{run.subject} is given values that are normalised already, and makes "
            f"{format_range(run.after.values())} of {format_range(run.before.values())}."
        )
        fix = "Normalise once."
        return Violation(NormalizedTwice, run.position, message, fix, edit=edits.remove)

    def check_batch(self, batch: CheckedBatch) -> Iterator[Occurrences]:
        return batch.check_collate_as_step(self.check_image)


def _was_stored_centred(run: ImageRun, image: TracedImage, mean: float) -> bool:
    """Return whether floats that were read look normalised, though no step was seen to do it."""
    if run.before.normalizations or not image.image_runs[0].before.is_float:
        return False
    if not _MIN_UNIT_MEAN < mean < _MAX_UNIT_MEAN:
        return False
    dark = quantile(run.before, _DARK_QUANTILE)
    return -MAX_UNIT_VALUE < dark < _NORMALIZED_DARK
