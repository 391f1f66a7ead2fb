"""Find what a pipeline does to a colour and to a pattern, without its random steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import PIL.Image
import torch

from vistx.analysis.direct import run_steps
from vistx.capture.direct import Checkpoint
from vistx.capture.running import name_of
from vistx.limits import Limits
from vistx.pipelines.live import for_images_alone
from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.step import AnyStep
from vistx.records.sample import Sample
from vistx.records.stage import Stage
from vistx.steps.catalog import effect_of
from vistx.steps.effects import EraseEffect, SpatialEffect, Transform

_DARK = (50, 80, 110, 255)
_LIGHT = (210, 180, 150, 255)
# No pipeline asks for this size, so a step that keeps it neither crops, pads nor resizes.
_PROBE_SIZE = (67, 71)
_SEEDS = 16  # under which a step must give one result, to count as not random

SAME_VALUE = 0.02
"""Of the distance between the dark and the light colour."""


@dataclass
class Probed:
    """What a pipeline does to two flat colours and to a pattern, without its random steps."""

    flats: list[Sample]
    pattern: Sample | None  # None once a step has changed both its size and its values
    pattern_steps: list[str] = field(default_factory=list)  # those that changed only the pattern
    framing: list[AnyStep] = field(default_factory=list)  # all but the augmentations

    @property
    def colors(self) -> np.ndarray:
        return _colors(self.flats)

    @property
    def span(self) -> float:
        return float(np.ptp(self.colors))


def probe(like: Sample, pipeline: Pipeline, twin: Pipeline, limits: Limits) -> Probed | None:
    """Return None if the pipeline cannot be run without its random steps."""
    flats = [_painted(like, np.full((*_PROBE_SIZE, 4), color)) for color in (_DARK, _LIGHT)]
    noise = np.random.default_rng(0).integers(_DARK[0], _LIGHT[0], (*_PROBE_SIZE, 4))
    noise[..., 3] = 255
    probed = Probed(flats, _painted(like, noise))
    # A flip that training makes by chance, validation may make always.
    optional = {step.title for step in twin.enabled_steps if _is_by_chance(step.build())}
    for step in for_images_alone(pipeline).enabled_steps:
        built = step.build()
        effect = effect_of(built)
        is_optional = isinstance(effect, SpatialEffect) and step.title in optional
        if is_optional or _is_by_chance(built) or isinstance(effect, EraseEffect):
            continue
        if not _advance(probed, step, limits):
            return None
    return probed


def _advance(probed: Probed, step: AnyStep, limits: Limits) -> bool:
    """Take the probes through a step unless it is random, and return whether they can go on."""
    built = step.build()
    old_flats = probed.flats
    if not isinstance(effect_of(built), SpatialEffect):
        runs = [_under_seeds(flat, built, limits) for flat in old_flats]
        if not all(runs):
            return False
        if any(varies([_colors([result]) for result in run]) for run in runs):
            return not _is_converted(old_flats[0], runs[0][0])
        probed.flats = [run[0] for run in runs]
    # The steps after one that converts or recolours rely on it, so it cannot be passed over.
    is_needed = _is_converted(old_flats[0], probed.flats[0])
    is_needed |= not are_close(_colors(old_flats), probed.colors)

    # Without a pattern, a flat colour still tells whether the step keeps the size.
    given = probed.pattern or old_flats[0]
    results = _under_seeds(given, built, limits)
    is_random = varies([result.values() for result in results])
    keeps_size = bool(results) and all(result.size == given.size for result in results)
    is_augmentation = is_random and keeps_size
    if is_needed or not is_augmentation:
        probed.framing.append(step)

    if probed.pattern and keeps_size and not is_random:
        probed.pattern = results[0]
        if not is_needed and not are_close(unit_values(results[0]), unit_values(given)):
            probed.pattern_steps.append(name_of(built))
    elif is_needed:
        probed.pattern = None
    return True


def _is_converted(before: Sample, after: Sample) -> bool:
    kinds = PIL.Image.Image, np.ndarray, torch.Tensor
    return any(isinstance(before.image, kind) != isinstance(after.image, kind) for kind in kinds)


def _is_by_chance(step: Transform) -> bool:
    chance = getattr(step, "p", 1)
    return isinstance(chance, int | float) and chance < 1


def _under_seeds(sample: Sample, step: Transform, limits: Limits) -> list[Sample]:
    """Return the step's result under each seed that can matter, or nothing if it fails."""
    effect = effect_of(step)
    results = []
    for seed in range(1 if effect and not effect.may_draw else _SEEDS):
        result = result_of(sample, [step], seed, limits)
        if not result:
            return []
        results.append(result)
    return results


def result_of(
    sample: Sample, steps: Sequence[Transform], seed: int, limits: Limits
) -> Sample | None:
    start = Checkpoint.seeded(Stage("", sample.image, sample), seed)
    has_mask = sample.padding_mask is not None
    last = run_steps(start, steps, limits, full_trace=has_mask)[-1].stage
    return None if last.failure else last.sample


def varies(results: Sequence[np.ndarray]) -> bool:
    first = results[0] if results else np.zeros(0)
    return any(each.shape != first.shape or not np.allclose(each, first) for each in results)


def are_close(one: np.ndarray, other: np.ndarray) -> bool:
    if one.shape != other.shape:
        return False
    return bool(np.abs(one - other).max() <= SAME_VALUE * max(np.ptp(one), np.ptp(other)))


def unit_values(sample: Sample) -> np.ndarray:
    """Return (C, H, W) floats, on the scale of 0..1 if the image has 8 bits."""
    values = sample.values()
    return values / 255 if values.dtype == np.uint8 else values.astype(float)


def _colors(flats: Sequence[Sample]) -> np.ndarray:
    """Return the middle pixel of each, which no padding reaches, as (N, C)."""
    return np.array([unit_values(flat)[:, flat.size[0] // 2, flat.size[1] // 2] for flat in flats])


def _painted(like: Sample, rgba: np.ndarray) -> Sample:
    """Return an image of the same type, channels and axes as `like`, from (H, W, 4) bytes."""
    image = like.image
    if isinstance(image, PIL.Image.Image):
        return Sample(PIL.Image.fromarray(rgba.astype(np.uint8)).convert(image.mode), like.axes)
    values = rgba[..., np.arange(like.channels) % 4] / (255 if like.is_float else 1)
    if "C" not in like.axes:
        values = values[..., 0]
    values = values.transpose(["HWC".index(axis) for axis in like.axes if axis in "HWC"])
    for place, axis in enumerate(like.axes):
        if axis not in "HWC":
            values = np.stack([values] * like.shape[place], place)
    if isinstance(image, np.ndarray):
        return Sample(np.ascontiguousarray(values, image.dtype), like.axes)
    return Sample(torch.tensor(values).to(image.dtype), like.axes)
