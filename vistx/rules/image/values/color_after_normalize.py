"""color-after-normalize: a colour step gets normalised values."""

import numpy as np

from vistx.records.finding import Level
from vistx.rules import edits
from vistx.rules.image.values.measures import grid_values, is_centred, subtracted_mean
from vistx.rules.rule import Docs, StepRule
from vistx.rules.traced import ImageRun, TracedImage
from vistx.rules.violation import Violation
from vistx.steps.effects import ColorEffect, PolicyEffect, ValuesOnlyEffect

# If at most this share of the values lies outside 0..1, or is clamped to its ends, little is lost.
_MIN_SHARE = 0.05


class ColorAfterNormalize(StepRule):
    """This rule finds a step that gets centred values, and recolours or clamps them."""

    code = "color-after-normalize"
    level = Level.WARNING
    skips_measurements = True
    stops_at_first = True
    docs = Docs(
        summary="A colour step gets normalised values.",
        finds="""
            A step such as `ColorJitter`, or any step that clamps to 0..1, comes after `Normalize`,
            and over 5% of the values that it is given lie outside 0..1.
        """,
        why="It takes values to lie from 0 to 1, and makes black of the darker half of the image.",
        example="""
            import torch, vistx
            from torchvision.transforms import v2

            images = [torch.rand(3, 32, 32)]
            normalize = v2.Normalize([0.5], [0.25])
            jitter = v2.ColorJitter(brightness=0.2)
            findings = vistx.diagnose(v2.Compose([normalize, jitter]), images)
        """,
        fix="""
            findings = vistx.diagnose(v2.Compose([jitter, normalize]), images)
        """,
        leaves_alone="Flips, crops, blurs and `RandomErasing`, which work on any values.",
    )

    def check_step(self, run: ImageRun, image: TracedImage) -> Violation | None:
        if not is_centred(run.before) or run.is_skipped or not run.after.is_float:
            return None
        if run.stage.joined:
            return None
        effect = run.stage.effect
        may_clamp = effect is None or isinstance(effect, ValuesOnlyEffect | PolicyEffect)
        if not may_clamp or subtracted_mean(run) is not None:
            return None
        before = grid_values(run.before)
        outside = ((before < 0) | (before > 1)).mean()
        is_clamped = _is_clamped(grid_values(run.after))
        if outside <= _MIN_SHARE or not (is_clamped or isinstance(effect, ColorEffect)):
            return None
        ending = ", and it clamps them." if is_clamped else "."
        message = (
            f"{run.subject} takes values to lie from 0 to 1, but after Normalize {outside:.0%} do "
            f"not{ending}"
        )
        fix = "Move it before Normalize."
        edit = edits.colors_before_normalize
        return Violation(ColorAfterNormalize, run.position, message, fix, edit=edit)


def _is_clamped(values: np.ndarray) -> bool:
    """Return whether the values lie within 0..1, with many at exactly 0 or 1."""
    is_inside = 0 <= values.min() < values.max() <= 1  # a flat image was blanked out instead
    return bool(is_inside and np.isin(values, (0, 1)).mean() > _MIN_SHARE)
