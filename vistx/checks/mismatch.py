"""Check that a training and a validation pipeline treat an image alike.

Random steps are augmentation, and crops and sizes may differ on purpose. What is left must agree:
what becomes of a colour, of a pattern, and of the padding.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import PIL.Image
import torch

from vistx.checks.finding import CODES, Finding
from vistx.data.randomness import RandomState
from vistx.data.sample import Sample
from vistx.data.sampling import spread
from vistx.limits import Limits
from vistx.pipelines.live import for_images_alone
from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.step import AnyStep
from vistx.steps.catalog import effect_of
from vistx.steps.effects import Erase, Spatial, Transform
from vistx.tracing.advance import name_of, next_stage
from vistx.tracing.stage import Stage
from vistx.tracing.tracer import Tracer

_DARK = (50, 80, 110, 255)
_LIGHT = (210, 180, 150, 255)
# No pipeline asks for this size, so a step that keeps it neither crops, pads nor resizes.
_PROBE_SIZE = (67, 71)
_SEEDS = 16  # under which a step must give one result, to count as not random
_SEEDS_FOR_FRAMING = 3  # fewer, since a real image may be large
_TRIED_ITEMS = 8

# These two are shares of the distance between the dark and the light colour.
_SAME_VALUE = 0.02
_SAME_FILL = 0.05
# A fill counts as shared if it makes up this much of the other pipeline's padding.
_SHARED_FILL = 0.1
# Of the result. Less padding than this is a rounding to some multiple, which changes little.
_LEAST_PADDING = 0.01
_LEAST_MOVED_PADDING = 0.15


@dataclass
class _Probed:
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


class _Mismatch(NamedTuple):
    what: str
    fix: str
    indices: Sequence[int] = ()  # if it shows in some images only


def train_val_mismatch(tracer: Tracer, pipelines: Mapping[str, Pipeline]) -> list[Finding]:
    """Return the first way in which two pipelines differ on the tracer's items, if there is one."""
    one, other = pipelines.values()
    if one == other or one.input != other.input or one.not_run != other.not_run:
        return []
    inputs = _inputs(replace(tracer, pipeline=one))
    if not inputs:
        return []
    like = next(iter(inputs.values()))
    probed = {}
    for (name, pipeline), twin in zip(pipelines.items(), (other, one), strict=True):
        result = _probe(like, pipeline, twin, tracer.limits)
        if result is None:
            return []
        probed[name] = result
    mismatch = (
        _of_colors(probed) or _of_pattern(probed) or _of_padding(probed, inputs, tracer.limits)
    )
    if not mismatch:
        return []
    code = "train-val-mismatch"
    names = tracer.items.names
    indices = list(mismatch.indices or range(len(names)))
    images = [names[index] for index in indices]
    finding = Finding(code, CODES[code], None, images, mismatch.what, mismatch.fix)
    return [replace(finding, indices=indices, pipeline=list(pipelines)[1])]


def _of_colors(probed: Mapping[str, _Probed]) -> _Mismatch | None:
    (name, one), (other_name, other) = probed.items()
    if _are_close(one.colors, other.colors):
        return None
    how = "The two pipelines give different values"
    if np.diff(one.colors, axis=0).mean() * np.diff(other.colors, axis=0).mean() < 0:
        how = "Only one of the pipelines inverts"
    return _Mismatch(
        f"{how}: the same dark pixel becomes {_written(one.colors[0])} in {name} and "
        f"{_written(other.colors[0])} in {other_name}.",
        "Give both the same conversion, inversion and Normalize, or validation will score poorly.",
    )


def _of_pattern(probed: Mapping[str, _Probed]) -> _Mismatch | None:
    one, other = probed.values()
    if not one.pattern or not other.pattern:
        return None
    if np.abs(_values(one.pattern) - _values(other.pattern)).mean() <= _SAME_VALUE * one.span:
        return None
    what = "The two pipelines change the same picture differently, random steps aside."
    for name, each in probed.items():
        if each.pattern_steps:
            what += f" In {name}, it always goes through {' and '.join(each.pattern_steps)}."
    return _Mismatch(
        what,
        "Give both the same step, or apply it by chance if it is meant as augmentation.",
    )


def _of_padding(
    probed: Mapping[str, _Probed], inputs: Mapping[int, Sample], limits: Limits
) -> _Mismatch | None:
    """Run real images, since their sizes and borders decide the padding."""
    one, other = probed.values()
    if one.framing == other.framing:
        return None
    steps = {name: [step.build() for step in each.framing] for name, each in probed.items()}
    found = {}
    for index, sample in inputs.items():
        results = {}
        for name in probed:
            result = _run(sample, steps[name], 0, limits)
            if result and result.is_real() is not None:
                results[name] = result
        if len(results) < len(probed):
            continue
        mismatch = _of_fill(results, _SAME_FILL * one.span)
        if not mismatch and (moved := _of_layout(results)):
            is_random = any(_frames_at_random(sample, each, limits) for each in steps.values())
            mismatch = None if is_random else moved
        if mismatch:
            found[index] = mismatch
    if not found:
        return None
    first = next(iter(found.values()))
    scope = f"It shows in {len(found)} of the {len(inputs)} images that were compared."
    return _Mismatch(f"{first.what} {scope}", first.fix, list(found))


def _of_fill(results: Mapping[str, Sample], tolerance: float) -> _Mismatch | None:
    """Find paddings of which at least one has a single colour, and which share none."""
    if any(_is_padding(result).mean() < _LEAST_PADDING for result in results.values()):
        return None
    paddings = [_values(result)[:, _is_padding(result)].T for result in results.values()]
    fills = [np.median(padding, axis=0) for padding in paddings]
    has_plain_fill = False
    for fill in fills:
        shares = [(np.abs(padding - fill).max(1) <= tolerance).mean() for padding in paddings]
        if min(shares) >= _SHARED_FILL:
            return None
        has_plain_fill |= max(shares) > 0.5
    if not has_plain_fill:
        return None
    name, other_name = results
    return _Mismatch(
        f"The two pipelines pad with different colours: {_written(fills[0])} in {name} and "
        f"{_written(fills[1])} in {other_name}.",
        "Give both the same fill and padding mode, on the same side of Normalize.",
    )


def _of_layout(results: Mapping[str, Sample]) -> _Mismatch | None:
    """Find results of one size that have their padding in different places."""
    (name, one), (other_name, other) = results.items()
    if one.size != other.size:
        return None
    moved = (_is_padding(one) != _is_padding(other)).mean()
    if moved < _LEAST_MOVED_PADDING:
        return None
    return _Mismatch(
        f"The two pipelines frame an image differently: {moved:.0%} of the result is padding in "
        f"only one of {name} and {other_name}.",
        "Fit images to the size in the same way in both, with the padding at the same sides.",
    )


def _frames_at_random(sample: Sample, steps: Sequence[Transform], limits: Limits) -> bool:
    """Return whether the steps crop or place this image otherwise under another seed."""
    results = (_run(sample, steps, seed, limits) for seed in range(_SEEDS_FOR_FRAMING))
    return _varies([result.values() for result in results if result])


def _inputs(tracer: Tracer) -> dict[int, Sample]:
    """Return what the pipeline is given of some items from all through the set."""
    if not tracer.items.is_watched:
        tracer = replace(tracer, pipeline=Pipeline(input=tracer.pipeline.input))
    inputs = {}
    for index in spread(range(len(tracer.items)), _TRIED_ITEMS):
        stages = tracer.trace(index, probe=False).stages
        *_, given = takewhile(lambda stage: not stage.number, stages)
        if given.sample:
            inputs[index] = Sample(given.sample.image, given.sample.axes).all_real()
    return inputs


def _probe(like: Sample, pipeline: Pipeline, twin: Pipeline, limits: Limits) -> _Probed | None:
    """Return None if the pipeline cannot be run without its random steps."""
    flats = [_painted(like, np.full((*_PROBE_SIZE, 4), color)) for color in (_DARK, _LIGHT)]
    noise = np.random.default_rng(0).integers(_DARK[0], _LIGHT[0], (*_PROBE_SIZE, 4))
    noise[..., 3] = 255
    probed = _Probed(flats, _painted(like, noise))
    # A flip that training makes by chance, validation may make always.
    optional = {step.title for step in twin.enabled_steps if _is_by_chance(step.build())}
    for step in for_images_alone(pipeline).enabled_steps:
        built = step.build()
        effect = effect_of(built)
        is_optional = isinstance(effect, Spatial) and step.title in optional
        if is_optional or _is_by_chance(built) or isinstance(effect, Erase):
            continue
        if not _advance(probed, step, limits):
            return None
    return probed


def _advance(probed: _Probed, step: AnyStep, limits: Limits) -> bool:
    """Take the probes through a step unless it is random, and return whether they can go on."""
    built = step.build()
    old_flats = probed.flats
    if not isinstance(effect_of(built), Spatial):
        runs = [_under_seeds(flat, built, limits) for flat in old_flats]
        if not all(runs):
            return False
        if any(_varies([_colors([result]) for result in run]) for run in runs):
            return not _is_converted(old_flats[0], runs[0][0])
        probed.flats = [run[0] for run in runs]
    # The steps after one that converts or recolours rely on it, so it cannot be passed over.
    is_needed = _is_converted(old_flats[0], probed.flats[0])
    is_needed |= not _are_close(_colors(old_flats), probed.colors)

    # Without a pattern, a flat colour still tells whether the step keeps the size.
    given = probed.pattern or old_flats[0]
    results = _under_seeds(given, built, limits)
    is_random = _varies([result.values() for result in results])
    keeps_size = bool(results) and all(result.size == given.size for result in results)
    is_augmentation = is_random and keeps_size
    if is_needed or not is_augmentation:
        probed.framing.append(step)

    if probed.pattern and keeps_size and not is_random:
        probed.pattern = results[0]
        if not is_needed and not _are_close(_values(results[0]), _values(given)):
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
    for seed in range(1 if effect and not effect.draws else _SEEDS):
        result = _run(sample, [step], seed, limits)
        if not result:
            return []
        results.append(result)
    return results


def _run(sample: Sample, steps: Sequence[Transform], seed: int, limits: Limits) -> Sample | None:
    stage = Stage("", sample.image, sample, random_state=RandomState.seeded(seed))
    has_mask = sample.padding_mask is not None
    for step in steps:
        stage = next_stage(stage, step, limits, probe=has_mask)
        if stage.error:
            return None
    return stage.sample


def _varies(results: Sequence[np.ndarray]) -> bool:
    first = results[0] if results else np.zeros(0)
    return any(each.shape != first.shape or not np.allclose(each, first) for each in results)


def _are_close(one: np.ndarray, other: np.ndarray) -> bool:
    if one.shape != other.shape:
        return False
    return bool(np.abs(one - other).max() <= _SAME_VALUE * max(np.ptp(one), np.ptp(other)))


def _is_padding(sample: Sample) -> np.ndarray:
    is_real = sample.is_real()
    assert is_real is not None
    return ~is_real


def _values(sample: Sample) -> np.ndarray:
    """Return (C, H, W) floats, on the scale of 0..1 if the image has 8 bits."""
    values = sample.values()
    return values / 255 if values.dtype == np.uint8 else values.astype(float)


def _colors(flats: Sequence[Sample]) -> np.ndarray:
    """Return the middle pixel of each, which no padding reaches, as (N, C)."""
    return np.array([_values(flat)[:, flat.size[0] // 2, flat.size[1] // 2] for flat in flats])


def _written(color: np.ndarray) -> str:
    return f"({', '.join(f'{value:.3g}' for value in color)})"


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
