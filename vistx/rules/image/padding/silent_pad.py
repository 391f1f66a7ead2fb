"""silent-pad: a centre crop pads an image that is smaller than the crop."""

import numpy as np

from vistx.records.finding import Level
from vistx.rules import edits
from vistx.rules.advice import Advice, FittingStep
from vistx.rules.rule import Docs, StepRule
from vistx.rules.traced import ImageRun, TracedImage
from vistx.rules.violation import Violation
from vistx.wording import format_shape

# A zoom that is measured may be this far from 1 in a step that does not resize.
_ZOOM_ERROR = 0.01


class SilentPad(StepRule):
    """This rule finds a step named like a centre crop whose result is larger than its input."""

    code = "silent-pad"
    level = Level.WARNING
    docs = Docs(
        summary="A centre crop pads an image that is too small for it.",
        finds="`CenterCrop` or `center_crop` is given an image that is smaller than the crop.",
        why="It fills the rest with black and says nothing, so small images get a frame.",
        example="""
            import torch, vistx
            from torchvision.transforms import v2

            images = [torch.rand(3, 24, 32)]
            findings = vistx.diagnose(v2.CenterCrop(32), images)
        """,
        fix="""
            findings = vistx.diagnose(v2.Compose([v2.Resize(32), v2.CenterCrop(32)]), images)
        """,
        leaves_alone="Steps whose name says that they pad.",
    )

    def check_step(self, run: ImageRun, image: TracedImage) -> Violation | None:
        name = run.name.lower().replace("_", "")
        if "centercrop" not in name or "pad" in name:
            return None
        if not run.stage.zoom or not np.allclose(run.stage.zoom, 1, atol=_ZOOM_ERROR):
            return None
        old_height, old_width = run.before.size
        height, width = run.after.size
        real_area = min(old_height, height) * min(old_width, width)
        added = 1 - real_area / (height * width)
        if not added:
            return None
        message = (
            f"{run.subject} takes {format_shape(run.after.size)} from an image of "
            f"{format_shape(run.before.size)}, so it pads: {added:.0%} of the result is filled in."
        )
        advice = Advice(image.trace)
        pad = advice.name(FittingStep.PAD_TO_SIZE)
        fix = f"Resize first, or pad on purpose with {pad} and a fill of your choice."
        edit = edits.pad_first(run.after.size)
        violation = Violation(SilentPad, run.position, message, fix, edit=edit, weight=added)
        return advice.adapt(violation)
