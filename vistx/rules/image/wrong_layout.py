"""wrong-layout: a step takes the channels for a side of the image."""

from collections.abc import Iterator

import numpy as np
import torch

from vistx.records.finding import Level
from vistx.records.layout import MAX_CHANNELS
from vistx.records.sample import Sample
from vistx.rules import edits
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.traced import ImageRun, StepRun, TracedImage
from vistx.rules.violation import Violation
from vistx.steps.effects import NormalizeEffect, SpatialEffect
from vistx.wording import format_shape

_STEPS_FOR_HWC_ARRAYS = ("ToTensor", "ToImage")


class WrongLayout(Rule):
    """This rule compares the axes of each step's input with those that the step expects."""

    code = "wrong-layout"
    level = Level.WARNING
    scope = Scope.STEP
    judges_joined = True
    docs = Docs(
        summary="An image reaches a step with its channels at the wrong end.",
        finds="""
            A tensor with its channels last reaches a step that wants them first, or an array with
            its channels first reaches `ToTensor` or `ToImage`.
        """,
        why="The step resizes, crops or flips the channels as if they were the width.",
        example="""
            import torch, vistx
            from torchvision.transforms import v2

            images = [torch.rand(48, 48, 3)]  # as torch.from_numpy gives them
            findings = vistx.diagnose(v2.Resize((32, 32)), images)
        """,
        fix="""
            steps = [vistx.transforms.ConvertHWCtoCHW(), v2.Resize((32, 32))]
            findings = vistx.diagnose(v2.Compose(steps), images)
        """,
        leaves_alone="Steps that treat every value alike, and albumentations, which wants arrays.",
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        for run in image.runs:
            if not run.before:
                continue
            violation = _check_layout(run, run.before)
            if violation:
                yield violation
                return


def _check_layout(run: StepRun, given: Sample) -> Violation | None:
    is_tensor = isinstance(given.image, torch.Tensor)
    is_array = isinstance(given.image, np.ndarray)
    if is_tensor and given.axes.endswith("C") and _wants_channels_first(run):
        converter = "ConvertHWCtoCHW" if given.axes == "HWC" else "ConvertTHWCtoTCHW"
        wanted = "(C, H, W)"
        fix = f"Put vistx.transforms.{converter}() before it."
        edit = edits.insert(f"vistx.{converter}")
    elif is_array and given.axes == "CHW" and run.name in _STEPS_FOR_HWC_ARRAYS:
        wanted = "an array to be (H, W, C)"
        fix = "Use torch.from_numpy instead."
        edit = None
    else:
        return None
    message = (
        f"{run.subject} expects {wanted}, but is given {format_shape(given.shape)}, so it works "
        "on the wrong axes."
    )
    return Violation(WrongLayout, run.position, message, fix, edit=edit)


def _wants_channels_first(run: StepRun) -> bool:
    """Return whether the step treats the last two axes as the height and the width."""
    effect = run.stage.effect
    if isinstance(effect, NormalizeEffect):
        return hasattr(run.stage.step, "mean")
    if effect or not isinstance(run, ImageRun):
        return isinstance(effect, SpatialEffect)
    # A custom step shows it by changing the last two axes, and making a side of the channels.
    old = run.before.shape
    new = run.after.shape
    return len(old) == len(new) and old[:-2] == new[:-2] and new[-1] > MAX_CHANNELS
