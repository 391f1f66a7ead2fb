"""no-effect: a step ignores its input, because it does not know the input's type."""

import numpy as np
import PIL.Image

from vistx.records.finding import Level
from vistx.rules import edits
from vistx.rules.rule import Docs, StepRule
from vistx.rules.traced import ImageRun, TracedImage
from vistx.rules.violation import Violation
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import IdentityEffect


class NoEffect(StepRule):
    """This rule looks for steps that are given a type which they are known to ignore."""

    code = "no-effect"
    level = Level.WARNING
    stops_at_first = True
    docs = Docs(
        summary="A step returns its input untouched, since it does not know its type.",
        finds="A step of `transforms.v2` is given a NumPy array, or `ToDtype` a PIL image.",
        why="v2 raises no error for that, so the images are silently not resized or augmented.",
        example="""
            import numpy as np, vistx
            from torchvision.transforms import v2

            images = [np.random.randint(0, 256, (48, 48, 3), np.uint8)]
            findings = vistx.diagnose(v2.Compose([v2.Resize(32), v2.ToImage()]), images)
        """,
        fix="""
            findings = vistx.diagnose(v2.Compose([v2.ToImage(), v2.Resize(32)]), images)
        """,
        leaves_alone="A random step that is left out by chance, and a resize to the same size.",
    )

    def check_step(self, run: ImageRun, image: TracedImage) -> Violation | None:
        given = run.before.image
        if isinstance(given, np.ndarray) and _ignores_array(run):
            kind = "a NumPy array"
            # A later ToTensor takes a PIL image, but no tensor.
            has_to_tensor = any(other.name == "ToTensor" for other in image.runs)
            needs_pil = given.dtype == np.uint8 and has_to_tensor
            converter = "ToPILImage" if needs_pil else "ToImage"
        elif isinstance(given, PIL.Image.Image) and run.stage.effect and "Dtype" in run.name:
            kind = "a PIL image"
            converter = "ToImage"
        else:
            return None
        message = f"{run.subject} is given {kind}, and returns it untouched."
        fix = f"Put v2.{converter}() before it."
        return Violation(NoEffect, run.position, message, fix, edit=edits.insert(f"v2.{converter}"))


def _ignores_array(run: ImageRun) -> bool:
    """Return whether the step is of a kind that ignores arrays, and has left this one as it was."""
    step = run.stage.step
    effect = run.stage.effect
    if isinstance(effect, IdentityEffect) or not adapter_of(type(step)).ignores_arrays(step):
        return False
    if effect:
        return run.is_skipped
    return np.array_equal(run.before.values(), run.after.values())
