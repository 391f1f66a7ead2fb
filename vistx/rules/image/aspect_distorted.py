"""aspect-distorted: a resize squashes the image."""

from vistx.records.finding import Level
from vistx.rules import edits
from vistx.rules.advice import Advice, FittingStep
from vistx.rules.rule import Docs, StepRule
from vistx.rules.traced import ImageRun, TracedImage
from vistx.rules.violation import Violation
from vistx.wording import format_shape

# Making a square of a camera's 3:2 photo distorts it 1.5 times, and is just allowed.
_MAX_DISTORTION = 1.55


class AspectDistorted(StepRule):
    """This rule compares each step's vertical zoom with its horizontal zoom."""

    code = "aspect-distorted"
    level = Level.NOTE
    docs = Docs(
        summary="A resize changes an image's proportions by over 1.55 times.",
        finds="A resize stretches one side over 1.55 times as much as the other.",
        why="Where shape tells the classes apart, long and round objects come to look alike.",
        example="""
            import torch, vistx
            from torchvision.transforms import v2

            images = [torch.rand(3, 40, 70)]
            findings = vistx.diagnose(v2.Resize((32, 32)), images)
        """,
        fix="""
            findings = vistx.diagnose(vistx.transforms.Letterbox(32, fill="border"), images)
        """,
        leaves_alone="A square made of a photo of 3:2, and the stretch of `RandomResizedCrop`.",
    )

    def check_step(self, run: ImageRun, image: TracedImage) -> Violation | None:
        zoom = run.stage.zoom
        if not zoom:
            return None
        distortion = max(zoom) / min(zoom)
        if distortion <= _MAX_DISTORTION:
            return None
        message = (
            f"{run.subject} makes {format_shape(run.before.size)} into "
            f"{format_shape(run.after.size)}, which changes its proportions {distortion:.1f} times."
        )
        advice = Advice(image.trace)
        letterbox = advice.name(FittingStep.LETTERBOX, "vistx.transforms.")
        fix = f"Keep them with {letterbox} or {advice.name(FittingStep.RESIZE_TO_FIT)}."
        if run.name == "SmartResizePad":
            edit = edits.change(run.name, keep_aspect=True)
        else:
            edit = edits.change(run.name, "vistx.Letterbox", fill="border")
        violation = Violation(
            AspectDistorted, run.position, message, fix, edit=edit, weight=distortion
        )
        return advice.adapt(violation)
