"""Find what a pipeline always does to an image, by running test images through its fixed steps.

There are three test images. A flat dark and a flat light image show what happens to colours: after
`ToTensor` and `Normalize([0.5], [0.25])`, the dark image's red of 50 is -1.22. A pattern of noise
shows what leaves flat colours alone, such as a blur or a flip. Random steps are skipped, because
they are augmentation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import PIL.Image
import torch

from vistx.analysis.direct import run_steps
from vistx.capture.direct import Checkpoint
from vistx.capture.running import name_of
from vistx.limits import Limits
from vistx.pipelines.live import without_target_steps
from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.step import AnyStep
from vistx.records.sample import Sample
from vistx.records.stage import Stage
from vistx.steps.catalog import effect_of
from vistx.steps.effects import EraseEffect, SpatialEffect, Transform

# The RGBA colours of the flat images. Their channels differ, so that a swap of channels shows.
_DARK = (50, 80, 110, 255)
_LIGHT = (210, 180, 150, 255)
# No pipeline asks for this size, so a step that keeps it neither crops, pads nor resizes.
_PROBE_SIZE = (67, 71)
# A step counts as fixed if it gives the same result under this many seeds.
_SEEDS = 16

# Values count as equal if they differ by at most this share of the distance from dark to light.
SAME_VALUE = 0.02


@dataclass
class ProbeResult:
    """This holds the test images after a pipeline's fixed steps.

    Attributes:
        flats: The dark and the light image.
        pattern: The pattern, or None once a step has changed both its size and its values.
        pattern_steps: The names of the steps that changed the pattern but not the flat images.
        framing: All the steps but the augmentations, which decide how a real image is padded.
    """

    flats: list[Sample]
    pattern: Sample | None
    pattern_steps: list[str] = field(default_factory=list)
    framing: list[AnyStep] = field(default_factory=list)

    @property
    def colors(self) -> np.ndarray:
        """Return the (2, C) colours of the dark and the light image."""
        return _colors(self.flats)

    @property
    def span(self) -> float:
        """Return the distance from the lowest to the highest value in `colors`."""
        return float(np.ptp(self.colors))


def probe(like: Sample, pipeline: Pipeline, twin: Pipeline, limits: Limits) -> ProbeResult | None:
    """Run the test images through a pipeline's fixed steps.

    Args:
        like: A real input, whose type, channels and axes the test images take.
        pipeline: The pipeline to probe.
        twin: The pipeline that the result will be compared with.
        limits: The limits on running a step.

    Returns:
        The result, or None if the pipeline cannot be run without its random steps.
    """
    flats = [_image_like(like, np.full((*_PROBE_SIZE, 4), color)) for color in (_DARK, _LIGHT)]
    noise = np.random.default_rng(0).integers(_DARK[0], _LIGHT[0], (*_PROBE_SIZE, 4))
    noise[..., 3] = 255
    probed = ProbeResult(flats, _image_like(like, noise))
    # A flip that training makes by chance, validation may make always.
    optional = {step.title for step in twin.enabled_steps if _is_applied_by_chance(step.build())}
    for step in without_target_steps(pipeline).enabled_steps:
        built = step.build()
        effect = effect_of(built)
        is_optional = isinstance(effect, SpatialEffect) and step.title in optional
        if is_optional or _is_applied_by_chance(built) or isinstance(effect, EraseEffect):
            continue
        if not _advance(probed, step, limits):
            return None
    return probed


def _advance(probed: ProbeResult, step: AnyStep, limits: Limits) -> bool:
    """Take the test images through a step unless it is random. Return whether they can go on."""
    built = step.build()
    old_flats = probed.flats
    # A spatial step leaves a flat colour as it is.
    if not isinstance(effect_of(built), SpatialEffect):
        results_by_flat = [_under_seeds(flat, built, limits) for flat in old_flats]
        if not all(results_by_flat):
            return False
        new_flats = [results[0] for results in results_by_flat]
        if any(_color_varies(results) for results in results_by_flat):
            # A random step is skipped, unless later steps need the type that it converts to.
            return not _is_converted(old_flats[0], new_flats[0])
        probed.flats = new_flats

    # Later steps rely on a step that converts or recolours, so that cannot be skipped.
    is_converted = _is_converted(old_flats[0], probed.flats[0])
    is_recolored = not are_close(_colors(old_flats), probed.colors)
    is_needed = is_converted or is_recolored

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


def _color_varies(flats: Sequence[Sample]) -> bool:
    return varies([_colors([flat]) for flat in flats])


def _is_converted(before: Sample, after: Sample) -> bool:
    """Return whether a step changed the type among PIL image, array and tensor."""
    kinds = PIL.Image.Image, np.ndarray, torch.Tensor
    return any(isinstance(before.image, kind) != isinstance(after.image, kind) for kind in kinds)


def _is_applied_by_chance(step: Transform) -> bool:
    chance = getattr(step, "p", 1)
    return isinstance(chance, int | float) and chance < 1


def _under_seeds(sample: Sample, step: Transform, limits: Limits) -> list[Sample]:
    """Return the step's result under each seed that can matter, or nothing if it fails."""
    effect = effect_of(step)
    is_known_to_be_fixed = effect and not effect.may_be_random
    results = []
    for seed in range(1 if is_known_to_be_fixed else _SEEDS):
        result = result_of(sample, [step], seed, limits)
        if not result:
            return []
        results.append(result)
    return results


def result_of(
    sample: Sample, steps: Sequence[Transform], seed: int, limits: Limits
) -> Sample | None:
    """Run steps on an image under a seed. Return the result, or None if a step fails."""
    start = Checkpoint.seeded(Stage("", sample.image, sample), seed)
    has_mask = sample.padding_mask is not None
    last = run_steps(start, steps, limits, full_trace=has_mask)[-1].stage
    return None if last.failure else last.sample


def varies(results: Sequence[np.ndarray]) -> bool:
    """Return whether any of the arrays differs from the first, in shape or in values."""
    for result in results:
        if result.shape != results[0].shape or not np.allclose(result, results[0]):
            return True
    return False


def are_close(one: np.ndarray, other: np.ndarray) -> bool:
    """Return whether two arrays agree everywhere, to within `SAME_VALUE` of their range."""
    if one.shape != other.shape:
        return False
    return bool(np.abs(one - other).max() <= SAME_VALUE * max(np.ptp(one), np.ptp(other)))


def unit_values(sample: Sample) -> np.ndarray:
    """Return (C, H, W) floats, on the scale of 0..1 if the image has 8 bits."""
    values = sample.values()
    return values / 255 if values.dtype == np.uint8 else values.astype(float)


def _colors(flats: Sequence[Sample]) -> np.ndarray:
    """Return the middle pixel of each, which no padding reaches, as (N, C)."""
    colors = []
    for flat in flats:
        height, width = flat.size
        colors.append(unit_values(flat)[:, height // 2, width // 2])
    return np.array(colors)


def _image_like(like: Sample, rgba: np.ndarray) -> Sample:
    """Return an image of the same type, channels and axes as `like`, from (H, W, 4) bytes."""
    image = like.image
    if isinstance(image, PIL.Image.Image):
        return Sample(PIL.Image.fromarray(rgba.astype(np.uint8)).convert(image.mode), like.axes)
    channels = np.arange(like.channels) % 4  # any further channels repeat RGBA
    divisor = 255 if like.is_float else 1
    values = rgba[..., channels] / divisor
    if "C" not in like.axes:
        values = values[..., 0]
    values = values.transpose(["HWC".index(axis) for axis in like.axes if axis in "HWC"])
    for place, axis in enumerate(like.axes):
        if axis not in "HWC":  # such as the frames of a clip
            values = np.stack([values] * like.shape[place], place)
    if isinstance(image, np.ndarray):
        return Sample(np.ascontiguousarray(values, image.dtype), like.axes)
    return Sample(torch.tensor(values).to(image.dtype), like.axes)
