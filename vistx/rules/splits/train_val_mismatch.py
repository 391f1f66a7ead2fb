"""train-val-mismatch: a training and a validation pipeline treat an image differently.

Random steps are augmentation, and crops and sizes may differ on purpose. What is left must agree:
what becomes of a colour, of a pattern, and of the padding.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from vistx.analysis.tracer import Tracer
from vistx.data.sampling import spread
from vistx.limits import Limits
from vistx.pipelines.pipeline import Pipeline
from vistx.records.finding import Level
from vistx.records.sample import Sample
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.scales import written
from vistx.rules.splits.pairs import Splits
from vistx.rules.splits.probed import (
    SAME_VALUE,
    Probed,
    are_close,
    probe,
    result_of,
    unit_values,
    varies,
)
from vistx.rules.violation import Occurrences, Violation
from vistx.steps.effects import Transform

_SEEDS_FOR_FRAMING = 3  # few, since a real image may be large
_TRIED_ITEMS = 8

# Of the distance between the dark and the light colour.
_SAME_FILL = 0.05
# A fill counts as shared if it makes up this much of the other pipeline's padding.
_SHARED_FILL = 0.1
# Of the result. Less padding than this is a rounding to some multiple, which changes little.
_LEAST_PADDING = 0.01
_LEAST_MOVED_PADDING = 0.15


class _Mismatch(NamedTuple):
    what: str
    fix: str
    indices: Sequence[int] = ()  # if it shows in some images only


class TrainValMismatch(Rule):
    code = "train-val-mismatch"
    level = Level.WARNING
    scope = Scope.SPLITS
    docs = Docs(
        summary="The training and the validation pipeline treat an image differently.",
        finds="""
            Random steps aside, two pipelines give a colour or a pattern values that differ by over
            2%; or, on eight of the images, they pad with different colours, or fit an image to one
            size with the padding in different places. Of more than two pipelines, those named val,
            test or eval are each held against the one with the closest name.
        """,
        why="The model is scored on images unlike those that it learned from, and scores poorly.",
        example="""
            import torch, vistx
            from torchvision.transforms import v2

            images = [torch.rand(3, 32, 32)]
            normalize = v2.Normalize([0.5], [0.25])
            train = v2.Compose([v2.RandomResizedCrop(24), normalize])
            findings = vistx.diagnose({"train": train, "val": v2.Resize(24)}, images)
        """,
        fix="""
            val = v2.Compose([v2.Resize(24), normalize])
            findings = vistx.diagnose({"train": train, "val": val}, images)
        """,
        leaves_alone="Augmentations, and crops and sizes that differ.",
    )

    def check_splits(self, splits: Splits) -> Iterator[Occurrences]:
        mismatch = _first_mismatch(splits.tracer, splits.pipelines)
        if mismatch:
            indices = mismatch.indices or range(len(splits.tracer.items))
            violation = Violation(TrainValMismatch, None, mismatch.what, mismatch.fix)
            yield Occurrences(violation, indices)


def _first_mismatch(tracer: Tracer, pipelines: Mapping[str, Pipeline]) -> _Mismatch | None:
    one, other = pipelines.values()
    if one == other or one.input != other.input or one.not_run != other.not_run:
        return None
    inputs = _inputs(replace(tracer, pipeline=one))
    if not inputs:
        return None
    like = next(iter(inputs.values()))
    probed = {}
    for (name, pipeline), twin in zip(pipelines.items(), (other, one), strict=True):
        result = probe(like, pipeline, twin, tracer.limits)
        if result is None:
            return None
        probed[name] = result
    return _of_colors(probed) or _of_pattern(probed) or _of_padding(probed, inputs, tracer.limits)


def _of_colors(probed: Mapping[str, Probed]) -> _Mismatch | None:
    (name, one), (other_name, other) = probed.items()
    if are_close(one.colors, other.colors):
        return None
    how = "The two pipelines give different values"
    if np.diff(one.colors, axis=0).mean() * np.diff(other.colors, axis=0).mean() < 0:
        how = "Only one of the pipelines inverts"
    return _Mismatch(
        f"{how}: the same dark pixel becomes {written(one.colors[0])} in {name} and "
        f"{written(other.colors[0])} in {other_name}.",
        "Give both the same conversion, inversion and Normalize, or validation will score poorly.",
    )


def _of_pattern(probed: Mapping[str, Probed]) -> _Mismatch | None:
    one, other = probed.values()
    if not one.pattern or not other.pattern:
        return None
    if (
        np.abs(unit_values(one.pattern) - unit_values(other.pattern)).mean()
        <= SAME_VALUE * one.span
    ):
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
    probed: Mapping[str, Probed], inputs: Mapping[int, Sample], limits: Limits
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
            result = result_of(sample, steps[name], 0, limits)
            if result and result.is_real() is not None:
                results[name] = result
        if len(results) < len(probed):
            continue
        mismatch = _of_fill(results, _SAME_FILL * one.span)
        moved = None if mismatch else _of_layout(results)
        if moved and not any(_frames_at_random(sample, each, limits) for each in steps.values()):
            mismatch = moved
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
    paddings = [unit_values(result)[:, _is_padding(result)].T for result in results.values()]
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
        f"The two pipelines pad with different colours: {written(fills[0])} in {name} and "
        f"{written(fills[1])} in {other_name}.",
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
    results = (result_of(sample, steps, seed, limits) for seed in range(_SEEDS_FOR_FRAMING))
    return varies([result.values() for result in results if result])


def _inputs(tracer: Tracer) -> dict[int, Sample]:
    """Return what the pipeline is given of some items from all through the set."""
    inputs = {}
    for index in spread(range(len(tracer.items)), _TRIED_ITEMS):
        stages = tracer.trace(index, full_trace=False).stages
        *_, given = takewhile(lambda stage: not stage.number, stages)
        if given.sample:
            inputs[index] = Sample(given.sample.image, given.sample.axes).all_real()
    return inputs


def _is_padding(sample: Sample) -> np.ndarray:
    is_real = sample.is_real()
    assert is_real is not None
    return ~is_real
