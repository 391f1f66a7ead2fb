"""channel-mismatch: an image has the wrong number of channels for a step, a batch or the model."""

from collections.abc import Iterator
from enum import Enum, auto

import numpy as np
import PIL.Image

from vistx.records.finding import Level
from vistx.rules import edits
from vistx.rules.checked_set import CheckedSet, OutputShapes
from vistx.rules.image.step_failed import is_failed_step
from vistx.rules.model.fit import ModelFit, model_fit
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.traced import StepRun, TracedImage
from vistx.rules.violation import Occurrences, Violation
from vistx.steps.effects import NormalizeEffect
from vistx.wording import counted


class _ChannelMismatchCase(Enum):
    """The mismatches that show in the whole set. One with Normalize has no case."""

    OTHER_IMAGES = auto()  # most items have another number of channels
    MODEL = auto()  # the model takes another number


class ChannelMismatch(Rule):
    """This rule compares channel counts with Normalize's mean, the other items and the model."""

    code = "channel-mismatch"
    level = Level.ERROR
    scope = Scope.STEP
    judges_joined = True
    docs = Docs(
        summary="The channels differ from `Normalize`'s, from the model's or from other items'.",
        finds="""
            `Normalize` has values for another number of channels than its image has, the model
            takes another number, or some items have another number than most.
        """,
        why="""
            One grey or RGBA file among RGB ones stops training when its batch is stacked.
            `Normalize` may also make three channels of one, without an error.
        """,
        example="""
            import torch, vistx
            from torchvision.transforms import v2

            images = [torch.rand(3, 32, 32), torch.rand(1, 32, 32)]
            normalize = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
            findings = vistx.diagnose(normalize, images)
        """,
        fix="""
            findings = vistx.diagnose(v2.Compose([v2.RGB(), normalize]), images)
        """,
        leaves_alone="""
            A `Normalize` with one value for all channels, and two images of one item that differ
            from each other, as a photo and its sketch do. The model is held against the first image
            that has its channels.
        """,
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        for run in image.runs:
            violation = _check_normalize(run)
            if violation:
                yield violation
                return

    def check_set(self, checked: CheckedSet) -> Iterator[Occurrences]:
        for results in checked.results:
            yield from _compare_with_other_items(results)
        fit = checked.shared(model_fit)
        if fit:
            yield from _compare_with_model(fit)

    def explains(self, violation: Violation, other: Violation) -> bool:
        return is_failed_step(other)


def _check_normalize(run: StepRun) -> Violation | None:
    """Report a Normalize whose mean has neither one value nor one for each channel."""
    before = run.before
    if not before or not isinstance(run.stage.effect, NormalizeEffect):
        return None
    if not before.has_expected_axes or isinstance(before.image, PIL.Image.Image):
        return None  # the layout or the type is wrong, whatever the channels are
    mean, _ = run.stage.effect.mean_and_std(run.stage.step)
    wanted = np.size(mean)  # type: ignore[arg-type]
    if wanted in (1, before.channels):
        return None
    if run.after and run.after.channels != wanted:
        return None  # the step neither failed nor broadcast the image to its own channels
    outcome = "It fails" if run.stage.failure else f"It silently makes {wanted} channels of one"
    message = (
        f"Normalize has {wanted} values for an image with {counted(before.channels, 'channel')}. "
        f"{outcome}."
    )
    fix = "Convert the images to RGB first, or give one value for each channel."
    edit = edits.insert("v2.RGB") if (before.channels, wanted) == (1, 3) else None
    return Violation(ChannelMismatch, run.position, message, fix, edit=edit)


def _compare_with_other_items(results: OutputShapes) -> Iterator[Occurrences]:
    usual = int(np.bincount(results.channels).argmax())
    mismatched = results.where(results.channels != usual)
    if mismatched:
        message = (
            f"Most results have {counted(usual, 'channel')}, but some have "
            f"{mismatched.channels[0]}, so a batch cannot be stacked."
        )
        fix = "Convert every image to one mode as it is loaded, as vistx.read_image does."
        case = _ChannelMismatchCase.OTHER_IMAGES
        yield mismatched.having(Violation(ChannelMismatch, None, message, fix, case=case))


def _compare_with_model(fit: ModelFit) -> Iterator[Occurrences]:
    mismatched = fit.wrong_channels
    if not mismatched:
        return
    taken = fit.probe.channels
    message = (
        f"{fit.probe.name} takes {counted(taken, 'channel')}, but the result has "
        f"{mismatched.channels[0]}."
    )
    fix = "Change the channels of the images, or of the model's first layer."
    edit = None
    channel_counts = {taken, *fit.results.channels.tolist()}
    if channel_counts <= {1, 3}:  # Grayscale takes and returns only grey and RGB
        edit = edits.insert("v2.Grayscale", num_output_channels=taken)
    case = _ChannelMismatchCase.MODEL
    yield mismatched.having(Violation(ChannelMismatch, None, message, fix, edit=edit, case=case))
