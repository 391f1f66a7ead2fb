"""Checks for values that are not on the scale that a step takes them to be on."""

from collections.abc import Iterator

import numpy as np

from vistx.checks import edits
from vistx.checks.finding import Edit, Mistake
from vistx.checks.returned_range import is_taken_for_16_bits, returned_range
from vistx.checks.scales import FAR_ABOVE_ONE, real_values
from vistx.checks.traced import ImageRun, TracedImage
from vistx.data.sample import Sample
from vistx.data.statistics import order_of
from vistx.steps.effects import Color, Normalize, Pointwise, Policy


def _some_values(sample: Sample) -> np.ndarray:
    """Some real values, in order. Padding that is out of range is left to its own check."""
    return np.sort(real_values(sample, stride=max(1, min(sample.size) // 16)), None)


def _quantile(sample: Sample, share: float) -> float:
    values = _some_values(sample)
    return values[int(share * (len(values) - 1))]


def _new_mean(run: ImageRun) -> float | None:
    """What this step subtracts, if it normalises."""
    if len(run.after.normalizations) <= len(run.before.normalizations):
        return None
    mean = run.after.normalizations[-1][0]
    return sum(mean) / len(mean)


def _black_level(sample: Sample) -> float:
    """Where the normalisations so far have put black, over where they have put a unit."""
    offset, gain = 0.0, 1.0
    for mean, std in sample.normalizations:
        spread = sum(std) / len(std)
        offset, gain = (offset - sum(mean) / len(mean)) / spread, gain / spread
    return offset / gain


def _span(sample: Sample) -> str:
    values = sample.values()
    return f"{values.min():.4g} to {values.max():.4g}"


def value_range(traced: TracedImage) -> Iterator[Mistake]:
    for run in traced.image_runs:
        mean = _new_mean(run)
        effect = run.stage.effect
        if not (mean or isinstance(effect, Color)) or run.before.normalizations or run.is_skipped:
            continue
        white = effect.white(run.stage.step) if isinstance(effect, Normalize) else 1
        if not run.before.is_float and (white > 1 or not isinstance(effect, Normalize)):
            continue
        top = _quantile(run.before, 0.9) / white
        if top > FAR_ABOVE_ONE and (mean or 0) <= 1:
            what = f"{run.name} expects values from 0 to 1, but is given {_span(run.before)}"
            fix = "Scale them first, as ToDtype(torch.float32, scale=True) does."
            edit = _scale(traced)
            if any(_leaves_floats(each) for each in traced.image_runs):
                fix, edit = "Divide by 255: ToDtype and ToTensor scale only whole numbers.", None
        elif mean and mean > FAR_ABOVE_ONE and _some_values(run.before).max() <= white:
            what = f"{run.name} subtracts {mean:.4g} from values of {_span(run.before)}"
            fix, edit = "Divide its mean and std by 255.", None
        elif mean and top <= 1.01 / 255 and _is_dimmed(traced, run, white):
            if is_taken_for_16_bits(traced):
                break  # the division is to blame
            what = f"{run.name} is given {_span(run.before)}, as if divided by 255 twice"
            fix, edit = (
                f"Scale once: {run.name if white > 1 else 'ToTensor'} already divides by 255.",
                None,
            )
        else:
            continue
        what += f"; out come {_span(run.after)}."
        yield Mistake("value-range", run.position, what, fix, edit)
        return
    yield from returned_range(traced)


def _leaves_floats(run: ImageRun) -> bool:
    is_converter = run.name in ("ToDtype", "ToTensor", "ConvertImageDtype")
    return is_converter and run.before.is_float and getattr(run.stage.step, "scale", True)


def _scale(traced: TracedImage) -> Edit | None:
    return edits.scale_earlier if any(run.name == "ToDtype" for run in traced.runs) else None


def _is_dimmed(traced: TracedImage, run: ImageRun, white: float) -> bool:
    """Whether even the brightest value is one that a black 8-bit image would have."""
    first, top = traced.image_runs[0].before.values(), run.before.values().max() / white
    return first.dtype == np.uint8 and first.max() > 16 and 0 < top <= 1.01 / 255


def normalized_twice(traced: TracedImage) -> Iterator[Mistake]:
    for run in traced.image_runs:
        if not (mean := _new_mean(run)) or mean < 0.05:
            continue
        is_centred = _black_level(run.before) < -0.05
        # The dataset may have done it.
        is_float = traced.image_runs[0].before.is_float
        if is_float and not run.before.normalizations and 0.2 < mean < 0.8:
            is_centred = -FAR_ABOVE_ONE < _quantile(run.before, 0.02) < -0.75
        if is_centred:
            what = f"{run.name} is given values that are normalised already, and makes "
            what += f"{_span(run.after)} of {_span(run.before)}."
            yield Mistake("normalized-twice", run.position, what, "Normalise once.", edits.remove)
            return


def color_after_normalize(traced: TracedImage) -> Iterator[Mistake]:
    for run in traced.image_runs:
        if _black_level(run.before) > -0.05 or run.is_skipped:
            continue
        effect = run.stage.effect
        if not isinstance(effect, Pointwise | Policy | None) or _new_mean(run) is not None:
            continue
        before, after = _some_values(run.before), _some_values(run.after)
        outside = ((before < 0) | (before > 1)).mean()
        is_clamped = after.min() >= 0 and after.max() <= 1 and np.isin(after, (0, 1)).mean() > 0.05
        if outside > 0.05 and (is_clamped or isinstance(effect, Color)) and run.after.is_float:
            what = f"{run.name} takes values to lie from 0 to 1, but after Normalize "
            what += f"{outside:.0%} do not{', and it clamps them' * bool(is_clamped)}."
            fix, edit = "Move it before Normalize.", edits.colors_before_normalize
            yield Mistake("color-after-normalize", run.position, what, fix, edit)
            return


def channels_reversed(traced: TracedImage) -> Iterator[Mistake]:
    result = traced.result
    if not (result and result.is_bgr and result.normalizations):
        return
    run = next((x for x in traced.image_runs if x.after.normalizations), None)
    if not run or not (order := order_of(result.statistics[0])):
        return
    what = "The channels are in OpenCV's order, blue first, and "
    if order == "RGB":
        what += f"{run.name} gives them the mean and std of red first."
        fix = "Convert after reading, with cv2.cvtColor(image, cv2.COLOR_BGR2RGB)."
        yield Mistake("channels-reversed", run.position, what, fix)
    else:
        what += f"so are the mean and std of {run.name}."
        fix = "That suits weights from Caffe. Most others, torchvision's too, expect red first."
        yield Mistake("channels-reversed", run.position, what, fix, severity="note", cause=order)
