"""bad-custom-step: something in the list of steps is no working transform."""

from collections.abc import Iterator

from torch import nn

from vistx.records.failure import FailureKind
from vistx.records.finding import Level
from vistx.records.stage import YOUR_CODE
from vistx.rules.image.step_failed import is_failed_step
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.traced import StepRun, TracedImage
from vistx.rules.violation import Violation
from vistx.steps.adapters import adapter_of


class BadCustomStep(Rule):
    """This rule inspects each unknown step that returned no image, for the usual slips."""

    code = "bad-custom-step"
    level = Level.ERROR
    scope = Scope.STEP
    docs = Docs(
        summary="Something in the list of steps is no working transform.",
        finds="""
            The list holds a class or a number, a step returns None, a module never calls
            `super().__init__()`, or a `v2.Transform` is wrongly defined.
        """,
        why="The error comes from a later step, and points away from its cause.",
        example="""
            import torch, vistx
            from torchvision.transforms import v2

            def brighten(image):
                image.mul(1.2).clamp(0, 1)

            images = [torch.rand(3, 32, 32)]
            findings = vistx.diagnose(v2.Compose([brighten, v2.Resize(16)]), images)
        """,
        fix="""
            def brighten(image):
                return image.mul(1.2).clamp(0, 1)

            findings = vistx.diagnose(v2.Compose([brighten, v2.Resize(16)]), images)
        """,
        leaves_alone="A sound step that raises on some images, which is `step-failed`.",
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        for run in image.runs:
            defect = _find_defect(run)
            if defect:
                message, fix = defect
                yield Violation(BadCustomStep, run.position, message, fix)
                return

    def explains(self, violation: Violation, other: Violation) -> bool:
        return is_failed_step(other)


def _find_defect(run: StepRun) -> tuple[str, str] | None:
    """Return (message, fix) if the step itself is wrongly written, or else None."""
    name = run.name
    if run.after or run.stage.effect or name == YOUR_CODE:
        return None
    step = run.stage.step
    failure = run.stage.failure
    if isinstance(step, type) and (failure or callable(run.stage.output)):
        return f"{name} is a class, where the list needs an instance.", f"Write {name}(...)."
    if not failure:
        return None
    returns_none = failure.kind is FailureKind.RETURNED_NONE
    if not callable(step) and not returns_none:
        fix = "Take it out, or look for a misplaced bracket."
        return f"The list holds a {name}, which is not a transform.", fix
    if isinstance(step, nn.Module) and "training" not in vars(step):
        return f"{name} is not set up as a module.", "Call super().__init__() in its __init__."
    defect = adapter_of(type(step)).find_mistake(step)
    if returns_none and not defect:
        return f"{name} returns None.", "Return the image from it."
    return defect
