"""Put a set's measured mean and standard deviation into the pipeline's Normalize."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from vistx._compat import tree_leaves
from vistx.analysis.dataset.editing import pipeline_result
from vistx.analysis.moments import Moments
from vistx.errors import VistxError
from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.step import AnyStep, Step, library_of, walk_steps
from vistx.records.finding import Finding
from vistx.records.layout import is_image
from vistx.records.sample import Sample
from vistx.records.trace import Trace
from vistx.rules import edits
from vistx.rules.fixes.trial import CHANGES_LABELS, Outcome
from vistx.rules.image.values.color_after_normalize import ColorAfterNormalize
from vistx.rules.image.values.normalized_twice import NormalizedTwice
from vistx.rules.image.values.value_range import ValueRange
from vistx.rules.image.wrong_layout import WrongLayout
from vistx.wording import capitalize_first

# The mean and std are written into the pipeline with this many decimals.
_DECIMALS = 4
# Normalize refuses to divide by zero, so a smaller std is raised to this.
_MIN_STD = 1e-4
# A normalised pixel may be this many standard deviations from its expected value. Rounding stays
# far below this, and a wrong scale far above.
_TOLERANCE = 0.05
_WHITE_OF_BYTES = 255
# With one of these findings, the measured statistics are not those of the images.
_CODES_THAT_SPOIL_STATISTICS = (
    ValueRange.code,
    NormalizedTwice.code,
    ColorAfterNormalize.code,
    WrongLayout.code,
)
_TO_FLOAT_STEPS = {"ToTensor", "ToDtype", "ConvertImageDtype"}


@dataclass(frozen=True)
class Normalizing:
    """This `Goal` is that each image comes out as (image - mean) / std, with these statistics."""

    moments: Moments

    def edited(self, name: str, pipeline: Pipeline, before: Outcome) -> Pipeline:
        return with_statistics(pipeline, self.moments, self._white(before)) or pipeline

    def _white(self, outcome: Outcome) -> int:
        """Return the value of white in what the pipeline gives."""
        for index in outcome.indices:
            result = pipeline_result(outcome.tracer.trace(index, full_trace=False))
            if result:
                dtype = result.values().dtype
                return int(np.iinfo(dtype).max) if dtype.kind == "u" else self.moments.white
        return _WHITE_OF_BYTES

    def shortfall(self, name: str, before: Outcome, after: Outcome) -> str:
        for index in before.labels.keys() & after.labels.keys():
            if not _have_equal_arrays(before.labels[index], after.labels[index]):
                return CHANGES_LABELS
        for index in before.indices:
            old = before.tracer.trace(index).stages[-1].sample
            trace = after.tracer.trace(index)
            new = trace.stages[-1].sample
            if old and new and not self._is_normalized(old, new):
                low = new.values().min()
                high = new.values().max()
                return (
                    f"would not give normalised images: one comes out from {low:.2g} to "
                    f"{high:.2g}.{_describe_change_after_normalize(trace)}"
                )
        return ""

    def _is_normalized(self, old: Sample, new: Sample) -> bool:
        """Return whether `new` is `old` with the measured statistics in place of its own.

        The median pixel decides, since RandomErasing may replace some pixels after Normalize.
        """
        if old.size != new.size:
            return False
        mean, std = _rounded_statistics(self.moments, white=1)
        unit_values = _unnormalized(old) / self.moments.white
        expected = (unit_values - _per_channel(mean)) / _per_channel(std)
        errors = np.abs(new.values() - expected).max(0)
        is_real = new.is_real()
        if is_real is not None and is_real.any():
            errors = errors[is_real]
        return bool(np.median(errors) < _TOLERANCE)


def spoiling_finding(outcome: Outcome) -> Finding | None:
    """Return the first finding that makes the measured statistics wrong, if there is one."""
    for finding in outcome.findings:
        if finding.code in _CODES_THAT_SPOIL_STATISTICS:
            return finding
    return None


def _describe_change_after_normalize(trace: Trace) -> str:
    """Return a sentence on the first step that changes values after Normalize, or ""."""
    is_normalized = False
    for before, stage in pairwise(trace.stages):
        if is_normalized and before.sample and stage.sample:
            old = before.sample.values()
            new = stage.sample.values()
            # The values are sorted, so that a flip does not count as a change.
            if old.size == new.size and not np.allclose(np.sort(old, None), np.sort(new, None)):
                place = f"step {stage.number}" if stage.number else stage.where
                culprit = f"{stage.name} ({place})" if place else stage.name
                return f" {capitalize_first(culprit)} changes the values after Normalize."
        is_normalized |= stage.name == "Normalize"
    return ""


def _unnormalized(sample: Sample) -> np.ndarray:
    """Return (C, H, W) values on the scale that `Moments` measures."""
    values = sample.values()
    if values.dtype.kind == "u":
        return values / np.iinfo(values.dtype).max
    mean, std = sample.statistics
    return values * _per_channel(std) + _per_channel(mean)


def _per_channel(values: ArrayLike) -> np.ndarray:
    """Reshape (C,) values to (C, 1, 1), so that they broadcast over an image."""
    return np.reshape(values, (-1, 1, 1))


def _have_equal_arrays(old: object, new: object) -> bool:
    old_arrays = filter(is_image, tree_leaves(old))
    new_arrays = filter(is_image, tree_leaves(new))
    for one, other in zip(old_arrays, new_arrays, strict=False):
        if not np.array_equal(np.asarray(one), np.asarray(other), equal_nan=True):
            return False
    return True


def _rounded_statistics(moments: Moments, white: int) -> tuple[list[float], list[float]]:
    """Return the mean and std as they are written into Normalize, for a scale of 0..`white`."""
    mean = [round(white * value, _DECIMALS) for value in moments.unit_mean]
    std = [max(round(white * value, _DECIMALS), _MIN_STD) for value in moments.unit_std]
    return mean, std


def format_statistics(moments: Moments) -> str:
    """Return the mean and std as keyword arguments, for the user to copy."""
    mean, std = _rounded_statistics(moments, white=1)
    return f"mean={mean},\nstd={std}"


def with_statistics(
    pipeline: Pipeline, moments: Moments, max_pixel_value: int = _WHITE_OF_BYTES
) -> Pipeline | None:
    """Return the pipeline with these statistics in its one Normalize, which is added if need be.

    Args:
        pipeline: The pipeline to edit.
        moments: The measured statistics.
        max_pixel_value: What an added Normalize of albumentations divides by.

    Returns:
        The edited pipeline, or None if no step can take the statistics.
    """
    steps = list(pipeline.steps)
    library = library_of(steps)
    normalizes = [step for step in walk_steps(steps) if step.title == "Normalize"]
    if len(normalizes) > 1 or not all(isinstance(step, Step) for step in normalizes):
        return None
    # albumentations' Normalize scales to 0..1 itself.
    white = moments.white if normalizes and library != "A" else 1
    mean, std = _rounded_statistics(moments, white)
    try:
        if normalizes:
            index = next(
                place for place, step in enumerate(steps) if normalizes[0] in walk_steps([step])
            )
            edits.change("Normalize", mean=mean, std=std)(steps, index)
        elif library == "A":
            ends_in_tensor = bool(steps) and steps[-1].title.startswith("ToTensor")
            index = len(steps) - 1 if ends_in_tensor else len(steps)
            insert = edits.insert(
                "A.Normalize", mean=mean, std=std, max_pixel_value=max_pixel_value
            )
            insert(steps, index)
        elif moments.white > 1 or pipeline.input == "clip" or pipeline.not_run:
            return None
        else:
            steps += _conversion_to_float(steps)
            edits.insert("v2.Normalize", mean=mean, std=std)(steps, len(steps))
    except VistxError:
        return None
    return replace(pipeline, steps=tuple(steps))


def _conversion_to_float(steps: list[AnyStep]) -> list[Step]:
    """Return the steps to append so that Normalize gets a float tensor, if any are needed."""
    if any(step.title in _TO_FLOAT_STEPS for step in walk_steps(steps)):
        return []
    if library_of(steps) == "v1":
        return [Step.of("v1.ToTensor")]
    return [Step.of("v2.ToImage"), Step.of("v2.ToDtype", dtype="float32", scale=True)]
