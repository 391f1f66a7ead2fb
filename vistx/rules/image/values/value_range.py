"""value-range: values are on another scale than a step, or any model, takes them to be on."""

import math
from collections.abc import Iterator, Sequence
from enum import Enum, auto

import numpy as np

from vistx.data.outputs.targets import as_numbers
from vistx.records.finding import Edit, Level
from vistx.records.sample import Sample, named_channels
from vistx.rules import edits
from vistx.rules.batch.checked_batch import CheckedBatch
from vistx.rules.checked_set import CheckedSet
from vistx.rules.image.blank_result import BlankResult
from vistx.rules.image.values.measures import (
    DARK,
    ONE_LEVEL,
    grid_values,
    quantile,
    span,
    subtracted_mean,
)
from vistx.rules.image.values.scalings import (
    Scaling,
    contrast,
    is_density,
    is_taken_for_16_bits,
    scalings_of,
)
from vistx.rules.image.values.unlike_scales import scaled_partner, unlike_channels
from vistx.rules.labels.alignment.target_images import ImagePairs
from vistx.rules.rule import Docs, StepRule
from vistx.rules.scales import FAR_ABOVE_ONE, black_and_white, real_values
from vistx.rules.traced import ImageRun, TracedImage
from vistx.rules.violation import LOADING, Occurrences, Violation
from vistx.steps.effects import ColorEffect, NormalizeEffect
from vistx.wording import capitalize_first

# From black to white. Dividing by 255 twice leaves 0.004, and 0.02 after a deviation of 0.2.
_NARROW = 0.025
# Unscaled 8-bit values span 255, and 510 after a deviation of 0.5 that is meant for 0..1.
_WIDE = 450
# The brightest tenth of the values is passed over, since noise may overshoot.
_BRIGHT_QUANTILE = 0.9
# One crop may be dark, so faint results count only if this share of all are so.
_MIN_FAINT_SHARE = 0.9
# Likewise a black frame looks as if it were scaled, and a dark crop of 0..255 tells nothing.
_MIN_UNLIKE_SHARE = 0.5

_CONVERTERS = ("ToDtype", "ToTensor", "ConvertImageDtype")
_SCALE_ONCE = "Scale once: ToTensor and ToDtype(scale=True) already divide by 255."
_SCALE_ALIKE = "Divide both by 255, or neither."


class _Case(Enum):
    FAINT = auto()
    UNLIKE_PAIR = auto()
    UNLIKE_STACK = auto()


class ValueRange(StepRule):
    code = "value-range"
    level = Level.WARNING
    supersedes = (BlankResult,)
    skips_measurements = True
    stops_at_first = True
    docs = Docs(
        summary="Values of 0..255 are taken for 0..1, or the other way round.",
        finds="""
            Floats of 0..255 reach a step that is meant for 0..1, or the other way round. Or the
            result is on no usual scale: its steps leave black and white under 0.025 apart or, from
            8 bits, over 450; or nine in ten results lie within 0..1/255. Or, in half of the items,
            one image is of 0..1 and another of 0..255, though both were read with 8 bits, and they
            are an input and its target image or are stacked into one output.
        """,
        why="""
            Nothing raises, but the model gets values that are hundreds of times too large or too
            small. Pretrained weights are then useless, and training is slow or diverges.
        """,
        example="""
            import torch, vistx
            from torchvision.transforms import v2

            images = [torch.randint(0, 256, (3, 32, 32), dtype=torch.uint8)]
            normalize = v2.Normalize([0.5], [0.25])
            findings = vistx.diagnose(v2.Compose([v2.ToDtype(torch.float32), normalize]), images)
        """,
        fix="""
            to_float = v2.ToDtype(torch.float32, scale=True)
            findings = vistx.diagnose(v2.Compose([to_float, normalize]), images)
        """,
        leaves_alone="""
            Floats of 0..255 with a mean and std on that scale, an image that is divided by its own
            sum or norm, and depth or flow. Also a normalised input beside a target of 0..1, and a
            matte or a saliency map of 0..1 beside an image of 0..255.
        """,
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        violation = next(super().check_image(image), None) or _check_result(image)
        violation = violation or _unlike_its_partner(image) or _unlike_in_a_stack(image)
        if violation:
            yield violation

    def check_step(self, run: ImageRun, image: TracedImage) -> Violation | None:
        effect = run.stage.effect
        mean = subtracted_mean(run) or 0
        if (
            not (mean or isinstance(effect, ColorEffect))
            or run.before.normalizations
            or run.is_skipped
        ):
            return None
        white = effect.divisor(run.stage.step) if isinstance(effect, NormalizeEffect) else 1
        if not run.before.is_float and (white > 1 or not isinstance(effect, NormalizeEffect)):
            return None  # the step knows the range of whole numbers

        bright = quantile(run.before, _BRIGHT_QUANTILE) / white
        if not np.isfinite(bright):
            return None
        edit = None
        if bright > FAR_ABOVE_ONE and mean <= 1:
            problem = f"expects values from 0 to 1, but is given {span(run.before.values())}"
            fix, edit = _scale_first(image)
        elif mean > FAR_ABOVE_ONE and grid_values(run.before).max() <= white:
            problem = f"subtracts {mean:.4g} from values of {span(run.before.values())}"
            fix = "Divide its mean and std by 255."
        elif mean and bright <= ONE_LEVEL and _is_divided_twice(image, run, white):
            problem = f"is given {span(run.before.values())}, as if divided by 255 twice"
            fix = f"Scale once: {run.name if white > 1 else 'ToTensor'} already divides by 255."
        else:
            return None
        message = f"{run.subject} {problem}; out come {span(run.after.values())}."
        return Violation(ValueRange, run.position, message, fix, edit=edit)

    def check_batch(self, batch: CheckedBatch) -> Iterator[Occurrences]:
        return batch.made_by_collating(self.check_image)

    def confirm(self, seen: Sequence[Occurrences], checked: CheckedSet) -> Iterator[Occurrences]:
        return (each for each in seen if _is_borne_out(each, checked))


def _is_borne_out(found: Occurrences, checked: CheckedSet) -> bool:
    case = found.violation.case
    if case is None:
        return True
    if case is _Case.UNLIKE_PAIR:
        pairs = checked.state(ImagePairs)
        if not any(map(pairs.is_target, found.outputs)):
            return False
    min_share = _MIN_FAINT_SHARE if case is _Case.FAINT else _MIN_UNLIKE_SHARE
    return found.count_in_one_output >= min_share * checked.result_count


def _unlike_its_partner(image: TracedImage) -> Violation | None:
    partner = scaled_partner(image) if image.result else None
    if not (partner and image.result):
        return None
    scaled = image.notes.outputs[partner].stages[-1].sample
    assert scaled
    message = (
        f"{image.path} holds {span(real_values(image.result))}, but {partner}, which it is paired "
        f"with, holds {span(real_values(scaled))}."
    )
    # The step that has made floats of it is where the division is missing.
    to_float = [x.position for x in image.image_runs if x.after.is_float and not x.before.is_float]
    return Violation(
        ValueRange,
        max(to_float, default=None),
        message,
        _SCALE_ALIKE,
        case=_Case.UNLIKE_PAIR,
        outputs=(image.path, partner),
    )


def _unlike_in_a_stack(image: TracedImage) -> Violation | None:
    found = unlike_channels(image)
    if not (found and image.result):
        return None
    values = image.result.values()
    scaled, unscaled = (f"{span(values[each])} in {named_channels(each)}" for each in found)
    message = f"Images on two scales are stacked: the result holds {scaled}, but {unscaled}."
    stacking = [run.position for run in image.image_runs if run.stage.joined]
    position = max(stacking, default=None)
    return Violation(ValueRange, position, message, _SCALE_ALIKE, case=_Case.UNLIKE_STACK)


def _scale_first(image: TracedImage) -> tuple[str, Edit | None]:
    for run in image.image_runs:
        would_scale = run.name in _CONVERTERS and getattr(run.stage.step, "scale", True)
        if would_scale and run.before.is_float:
            return "Divide by 255: ToDtype and ToTensor scale only whole numbers.", None
    fix = "Scale them first, as ToDtype(torch.float32, scale=True) does."
    if any(run.name == "ToDtype" for run in image.runs):
        return fix, edits.scale_earlier
    return fix, None


def _is_divided_twice(image: TracedImage, run: ImageRun, white: float) -> bool:
    """Return whether a bright 8-bit image reaches the step with at most one grey level."""
    loaded = image.image_runs[0].before.values()
    if loaded.dtype != np.uint8 or loaded.max() <= DARK:
        return False
    every_frame = as_numbers(run.before.image)  # since the middle one of a clip may be black
    brightest = 0 if every_frame is None else every_frame.max()
    return 0 < brightest / white <= ONE_LEVEL and not is_taken_for_16_bits(image)


def _check_result(image: TracedImage) -> Violation | None:
    """Find a result that is on no usual scale, whatever steps made it."""
    result = image.result
    if not (result and result.is_float):
        return None
    values = grid_values(result)
    if not np.isfinite(values).all() or _NARROW <= np.ptp(values, axis=1).max() <= 255:
        return None
    violation = _rescaled(image, result) or _faint(image, result)
    return None if violation and is_density(image, result) else violation


def _rescaled(image: TracedImage, result: Sample) -> Violation | None:
    """Follow the distance from black to white through the steps that change only the values."""
    scalings = image.shared(scalings_of)
    if not scalings:
        return None
    shrinking = [scaling for scaling in scalings if scaling.is_shrinking]
    loaded = image.image_runs[0].before
    black, white = black_and_white(loaded)
    if shrinking and white > 255:
        white = shrinking[0].sensor_white or white
    distance = (white - black) / math.prod(scaling.divisor for scaling in scalings)

    if distance < _NARROW and shrinking and shrinking[-1].keeps_levels:
        run = shrinking[-1].run
        how, fix = _why_narrow(image, shrinking, white)
    elif distance > _WIDE and contrast(result) > 255 and loaded.values().dtype == np.uint8:
        run = min(scalings, key=lambda scaling: scaling.divisor).run
        how = "as if values up to 255 were taken to lie from 0 to 1"
        fix = "Divide by 255 first."
    else:
        return None
    before = span(real_values(run.before))
    after = span(real_values(run.after))
    message = f"{capitalize_first(run.name)} makes {after} of {before}, {how}."
    return Violation(ValueRange, run.position, message, fix)


def _why_narrow(image: TracedImage, shrinking: list[Scaling], white: float) -> tuple[str, str]:
    """Return what the divisions amount to, and the fix."""
    if is_taken_for_16_bits(image):
        how = "as if the image had 16 bits, though it was read with 8"
        fix = "Read a 16-bit file with cv2.IMREAD_UNCHANGED, or divide an 8-bit one by 255."
        return how, fix
    total = math.prod(scaling.divisor for scaling in shrinking)
    if math.isclose(total, 255 * 255, rel_tol=0.001):
        return "as if divided by 255 twice", _SCALE_ONCE
    divisors = " and then by ".join(f"{scaling.divisor:,.6g}" for scaling in shrinking)
    how = f"so that the image is divided by {divisors}"
    if white == 255:
        return how, _SCALE_ONCE
    return how, "Divide once, by the value that stands for white."


def _faint(image: TracedImage, result: Sample) -> Violation | None:
    loaded = image.trace.input.sample
    if not (loaded and _is_faint(result)):
        return None
    if not loaded.is_float:
        values = loaded.values()
        if values.dtype != np.uint8 or values.max() < DARK:
            return None  # depth-clipped speaks for the deeper ones
    dimming = [run.position for run in image.image_runs if not _is_faint(run.before)]
    position = max(dimming, default=LOADING)
    held = span(real_values(result))
    message = f"The result holds {held}, which is at most one grey level of 255."
    return Violation(ValueRange, position, message, _SCALE_ONCE, case=_Case.FAINT)


def _is_faint(sample: Sample) -> bool:
    values = real_values(sample)
    return bool(values.min() >= 0 and 0 < values.max() <= ONE_LEVEL)
