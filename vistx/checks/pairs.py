"""The check of two pipelines against each other."""

import difflib
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np
import PIL.Image
import torch

from vistx.checks.finding import CODES, Finding
from vistx.data.layout import Image
from vistx.data.randomness import RandomState
from vistx.data.sample import Sample
from vistx.limits import Limits
from vistx.pipelines.parsing.roles import purpose_by_name
from vistx.pipelines.pipeline import Pipeline
from vistx.steps.catalog import effect_of
from vistx.steps.effects import Erase, Spatial
from vistx.tracing.advance import next_stage
from vistx.tracing.stage import Stage
from vistx.tracing.tracer import Tracer

_COLORS = ((50, 80, 110, 255), (210, 180, 150, 255))
_SEEDS = 16
_SIDE = 64
_TRIED_ITEMS = 16
_NOT = r"(?:not |!= ')[\w.]*"
_VALIDATION = re.compile(f"val|test|infer|{_NOT}train", re.IGNORECASE)
_NOT_VALIDATION = re.compile(f"{_NOT}(val|test|infer)", re.IGNORECASE)


def partners(names: Collection[str]) -> list[tuple[str, str]]:
    """(train, validation) pairs: the two that there are, or else those that are named so."""
    names = [name for name in names if purpose_by_name(name) == "images"]
    checking = [x for x in names if _VALIDATION.search(x) and not _NOT_VALIDATION.search(x)]
    training = [name for name in names if name not in checking]
    if len(names) == 2:
        first, second = [*training, *checking]
        return [(first, second)]
    training = [name for name in training if "train" in name.lower()] or training

    def likeness(one: str, other: str) -> tuple[float, float, float]:
        """Of namesakes in several functions, each goes with the one just before it."""
        (a, _, a_if), (b, _, b_if) = (
            re.sub(r" \(line.*", "", x).partition(" (") for x in (one, other)
        )
        gap = abs(names.index(other) - names.index(one) - 0.5)
        return _ratio(a, b), _ratio(a_if, b_if), -gap

    return [(max(training, key=partial(likeness, other=x)), x) for x in checking if training]


def _ratio(one: str, other: str) -> float:
    return difflib.SequenceMatcher(None, one, other).ratio()


def train_val_mismatch(tracer: Tracer, pipelines: Mapping[str, Pipeline]) -> list[Finding]:
    """Two flat colours go through both, past any step that treats them by chance."""
    one, other = pipelines.values()
    first = _first_input(replace(tracer, pipeline=one))
    if not first or one.input != other.input or one.not_run != other.not_run:
        return []
    a, b = (_outcome(first, pipeline, tracer.limits) for pipeline in (one, other))
    if a is None or b is None:
        return []
    if a.shape == b.shape and np.abs(a - b).max() <= 0.02 * max(np.ptp(a), np.ptp(b)):
        return []
    is_inverted = (a[1] - a[0]).mean() * (b[1] - b[0]).mean() < 0
    how = (
        "Only one of the pipelines inverts"
        if is_inverted
        else "The two pipelines give different values"
    )
    outcomes = (f"({', '.join(f'{value:.3g}' for value in each[0])})" for each in (a, b))
    what = "{}: the same dark pixel becomes {} in {} and {} in {}.".format(
        how, *(word for pair in zip(outcomes, pipelines, strict=True) for word in pair)
    )
    fix = "Give both the same conversion, inversion and Normalize, or validation will score poorly."
    names, code = tracer.items.names, "train-val-mismatch"
    indices = list(range(len(names)))
    return [Finding(code, CODES[code], None, names, what, fix, (), indices, list(pipelines)[1])]


def _first_input(tracer: Tracer) -> Sample | None:
    """What the pipeline is given of the first item that can be read."""
    for index in range(min(len(tracer.items), _TRIED_ITEMS)):
        stages = tracer.trace(index).stages
        before = (
            takewhile(lambda x: not x.number, stages) if tracer.items.is_watched else stages[:1]
        )
        if sample := [*before][-1].sample:
            return sample
    return None


def _outcome(first: Sample, pipeline: Pipeline, limits: Limits) -> np.ndarray | None:
    """(colours, C)."""
    samples = [Sample(_flat(first, color), first.axes) for color in _COLORS]
    for step in (each.build() for each in pipeline.enabled_steps):
        effect, chance = effect_of(step), getattr(step, "p", 1)
        if isinstance(effect, Spatial | Erase) or (isinstance(chance, float) and chance < 1):
            continue
        runs = []
        for state in map(RandomState.seeded, range(1 if effect and not effect.draws else _SEEDS)):
            starts = (Stage("", each.image, each, random_state=state) for each in samples)
            stages = (next_stage(start, step, limits, probe=False) for start in starts)
            runs.append([stage.sample for stage in stages if stage.sample])
        if any(len(run) < len(samples) for run in runs):
            return None
        colors = [_colors(run) for run in runs]
        if all(each.shape == colors[0].shape and np.allclose(each, colors[0]) for each in colors):
            samples = runs[0]
        elif type(runs[0][0].image) is not type(samples[0].image):
            return None  # it converts as well, so it cannot be passed over
    return _colors(samples)


def _colors(samples: list[Sample]) -> np.ndarray:
    """The middle pixel of each, on the scale of 0..1 if it is in 8 bits."""
    middles = [each.values()[:, each.size[0] // 2, each.size[1] // 2] for each in samples]
    return np.array([each / (255 if each.dtype == np.uint8 else 1) for each in middles], float)


def _flat(like: Sample, color: tuple[int, ...]) -> Image:
    image = like.image
    if isinstance(image, PIL.Image.Image):
        return PIL.Image.new("RGBA", (_SIDE, _SIDE), color).convert(image.mode)
    lengths = {"C": like.channels, "H": _SIDE, "W": _SIDE}
    shape = [lengths.get(axis, n) for axis, n in zip(like.axes, image.shape, strict=True)]
    bands = np.resize(color, lengths["C"]).reshape([-1 if a == "C" else 1 for a in like.axes])
    values = np.broadcast_to(bands / (255 if like.is_float else 1), shape)
    if isinstance(image, np.ndarray):
        return values.astype(image.dtype)
    return torch.tensor(values).to(image.dtype)
