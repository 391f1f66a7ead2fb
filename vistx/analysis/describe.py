"""`vistx.describe`, which measures the channels, classes and sizes of a whole set."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vistx.analysis.dataset.editing import pipelines_for
from vistx.analysis.dataset_stats import DatasetStats
from vistx.analysis.moments import Moments
from vistx.analysis.tracer import Tracer
from vistx.data.folders import Skipped
from vistx.data.items import DEFAULT_STREAM_LIMIT, Items
from vistx.errors import VistxError, check_int
from vistx.pipelines.pipeline import Pipeline
from vistx.transforms._sizes import Size
from vistx.wording import counted, escape_controls


@dataclass(frozen=True)
class Description:
    """The figures of the images that get through the transform.

    Attributes:
        count: The number of those images.
        mean: The mean of each channel, in 0..1, over real pixels only and before any Normalize.
        std: The standard deviation of each channel, measured in the same way.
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
        limit: Takes a seeded sample of this many images.
        progress: Is called with how many images are done, and how many there are.
        roles: What some outputs are, such as {"flow": "other", 1: "boxes:cxcywh"}.
    """
    until = math.inf if limit is None else check_int("limit", limit)
    items = Items(images, first=DEFAULT_STREAM_LIMIT if limit is None else limit, roles=roles)
    pipeline, *others = pipelines_for(items, transform).values()
    if others:
        raise VistxError(f"describe takes one transform, got {1 + len(others)}")
    pipeline.check_fields()
    stats = DatasetStats(Tracer(items, pipeline, check_int("seed", seed, minimum=0)))
    stats.advance(until=until, progress=progress)
    skipped = list(items.skipped)
    for index, reason in sorted(stats.failures.items()):
        skipped.append(Skipped(items.name(index), reason))
    moments = stats.moments
    if moments is None:
        raise VistxError(_why_no_moments(stats, skipped))

    caveats = _caveats(pipeline, stats, moments, skipped)
    if limit is None and items.is_stream and not items.dataset.has_all_items:
        caveats.append(f"these are a stream's first {len(items):,} items; limit takes more")
    for caveat in caveats:
        warnings.warn(escape_controls(caveat), stacklevel=2)

    is_measured = np.isfinite(stats.after.sizes[:, 0])
    measured = stats.after.sizes[is_measured].astype(int).tolist()
    return Description(
        count=len(measured),
        mean=moments.unit_mean,
        std=moments.unit_std,
        class_counts=dict(stats.class_counts.most_common()),
        sizes=[(height, width) for height, width in measured],
        skipped=skipped,
    )


def _caveats(
    pipeline: Pipeline, stats: DatasetStats, moments: Moments, skipped: list[Skipped]
) -> list[str]:
    """Return each reason why the figures may not be those that the user expects."""
    caveats = [f"{step.code} is left out: it is only text" for step in pipeline.not_run]
    if skipped:
        name, reason = skipped[0]
        caveats.append(f"{counted(len(skipped), 'image')} left out, such as {name}: {reason}")
    if stats.unknown_paddings:
        images = counted(stats.unknown_paddings, "image")
        caveats.append(f"the padding of {images} is unknown, and counts as pixels")
    if not moments.is_in_range:
        values = f"from {moments.low:.3g} to {moments.high:.3g}"
        caveats.append(f"the values run {values}, not from 0 to 1")
    return caveats


def _why_no_moments(stats: DatasetStats, skipped: list[Skipped]) -> str:
    if stats.channels:
        return f"the results must have one number of channels, got {stats.channels}"
    first = f"; {': '.join(skipped[0])}" if skipped else ""
    return f"describe needs at least one image with finite, real pixels, got none{first}"
