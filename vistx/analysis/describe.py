"""`describe`: the figures of a whole set."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vistx.analysis.dataset.editing import pipelines_for
from vistx.analysis.dataset_stats import DatasetStats
from vistx.analysis.tracer import Tracer
from vistx.data.folders import Skipped
from vistx.data.items import FIRST_ITEMS, Items
from vistx.errors import VistxError, check_int
from vistx.transforms._sizes import Size
from vistx.wording import counted, escape_controls


@dataclass(frozen=True)
class Description:
    """Of the images that get through the transform.

    Attributes:
        count: How many they are.
        mean, std: Of each channel, in 0..1, over real pixels only and before any Normalize.
        class_counts: By name, the commonest first: a class's objects if there are any, and else
            the images that belong to it or have it in their label mask.
        sizes: Each (height, width) after the transform, in the dataset's order.
        skipped: (name, reason) for each of the others.
    """

    count: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    class_counts: dict[str, int]
    sizes: list[Size] = field(repr=False)
    skipped: list[Skipped] = field(repr=False)


def describe(
    images: Any,
    transform: Any = None,
    *,
    seed: int = 0,
    limit: int | None = None,
    progress: Callable[[int, int], object] | None = None,
    roles: Mapping[Any, str] | None = None,
) -> Description:
    """Measure a set: its channels, classes and sizes.

    Args:
        images: A folder, a list of paths, PIL images or tensors, a Dataset or a DataLoader.
        transform: Takes the place of the dataset's own, or else follows it.
        seed: Fixes the one draw that each image gets.
        limit: Takes a seeded sample of so many.
        progress: Is called with how many images are done, and how many there are.
        roles: What some outputs are, such as {"flow": "other", 1: "boxes:cxcywh"}.
    """
    until = math.inf if limit is None else check_int("limit", limit)
    items = Items(images, first=FIRST_ITEMS if limit is None else limit, roles=roles)
    pipeline, *others = pipelines_for(items, transform).values()
    if others:
        raise VistxError(f"describe takes one transform, got {1 + len(others)}")
    pipeline.check_fields()
    survey = DatasetStats(Tracer(items, pipeline, check_int("seed", seed, minimum=0)))
    survey.advance(until=until, progress=progress)
    failed = (Skipped(items.name(index), why) for index, why in sorted(survey.failures.items()))
    skipped = [*items.skipped, *failed]
    if (moments := survey.moments) is None:
        raise VistxError(_why_no_moments(survey, skipped))

    remarks = [f"{step.code} is left out: it is only text" for step in pipeline.not_run]
    if skipped:
        remarks += [f"{counted(len(skipped), 'image')} left out, such as {': '.join(skipped[0])}"]
    if unknown := survey.unknown_paddings:
        remarks += [f"the padding of {counted(unknown, 'image')} is unknown, and counts as pixels"]
    if not moments.is_in_range:
        remarks += [f"the values run from {moments.low:.3g} to {moments.high:.3g}, not from 0 to 1"]
    if limit is None and items.is_stream and not items.dataset.is_whole:
        remarks += [f"these are a stream's first {len(items):,} items; limit takes more"]
    for remark in remarks:
        warnings.warn(escape_controls(remark), stacklevel=2)
    known = survey.after.sizes[np.isfinite(survey.after.sizes[:, 0])].astype(int).tolist()
    sizes, classes = [(h, w) for h, w in known], dict(survey.class_counts.most_common())
    return Description(len(sizes), moments.unit_mean, moments.unit_std, classes, sizes, skipped)


def _why_no_moments(survey: DatasetStats, skipped: list[Skipped]) -> str:
    if survey.channels:
        return f"the results must have one number of channels, got {survey.channels}"
    first = f"; {': '.join(skipped[0])}" if skipped else ""
    return f"describe needs at least one image with finite, real pixels, got none{first}"
