"""What a DataLoader's own collate function makes of some items."""

import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from vistx.batching.collate import pad_collate
from vistx.batching.padded import PaddedBatch
from vistx.checks import padding, results, values
from vistx.checks.finding import Mistake
from vistx.checks.traced import TracedImage
from vistx.data.generators import all_seeded, generators_near
from vistx.data.layout import guess_axes
from vistx.data.sample import Sample, by_name, split_item
from vistx.data.user_code import FAILURES
from vistx.tracing.advance import describe_error, name_of
from vistx.tracing.relate import relate
from vistx.tracing.stage import Stage
from vistx.tracing.trace import Trace
from vistx.tracing.tracer import Tracer
from vistx.tracing.watching.code import users_line
from vistx.tracing.watching.recorder import record
from vistx.tracing.watching.run import Run

_VALUE_CHECKS = (results.not_finite, values.value_range, values.normalized_twice)


class Collated(NamedTuple):
    batch: object = None
    error: BaseException | None = None
    steps: Sequence[str] = ()  # the function, and the steps that it ran, if it was watched


def collate(tracer: Tracer, items: list[object], *, is_watched: bool = False) -> Collated:
    assert tracer.items.loader is not None
    function, run = tracer.items.loader.collate_fn, Run(tracer.seed, is_thorough=False)
    try:
        with all_seeded(tracer.seed, generators_near(function)):
            batch = record(run, partial(function, items)) if is_watched else function(items)
    except FAILURES as error:  # it may raise anything
        return Collated(error=error, steps=[_name(function)])
    calls = (each.call for each in run.history.versions)
    names = (call.name for call in calls if call and call.is_object)
    return Collated(batch, None, [*dict.fromkeys([_name(function), *names])])


def first_batch(tracer: Tracer) -> tuple[dict[int, Trace], Collated]:
    """Of its items, those that get through."""
    indices = next(iter(tracer.items.batches(tracer.seed) or ()), [])
    every = ((index, tracer.trace(index)) for index in indices)
    traces = {index: trace for index, trace in every if not trace.stages[-1].error}
    items = [tracer.returned(index, traces[index]) for index in indices if index in traces]
    return traces, collate(tracer, items, is_watched=True) if items else Collated()


def parts_of(batch: object) -> Sequence[object]:
    if isinstance(batch, Mapping):
        return list(batch.values())
    return batch if isinstance(batch, tuple | list) else [batch]


def images_of(batch: object) -> object:
    """One tensor if they were stacked, and else the first image, if any."""
    parts = parts_of(batch)
    padded = next((part.data for part in parts if isinstance(part, PaddedBatch)), None)
    if isinstance(batch, Mapping) and torch.is_tensor(batch.get("pixel_values")):
        return batch["pixel_values"]
    return split_item(batch)[0] if padded is None else padded


def in_batch(result: Sample, place: int, batch: object) -> Sample | None:
    """An item's result as the batch holds it. If it was mixed, its padding is unknown."""
    images = images_of(batch)
    if not isinstance(images, torch.Tensor | np.ndarray) or images.ndim <= len(result.shape):
        return None

    def at(n: int) -> Sample:
        targets = targets_in(batch, n, len(images))
        return Sample(images[n], guess_axes(images[n]), targets=targets, schema=result.schema)

    for n in dict.fromkeys([place, *range(len(images))]):  # a collate function may sort its items
        if n < len(images) and (relation := relate(result, at(n), is_thorough=False)):
            return relation.sample
    return replace(at(min(place, len(images) - 1)), normalizations=result.normalizations)


def targets_in(batch: object, place: int, count: int) -> dict[str, object]:
    """One item's share of each part after the images that has something for all `count`."""

    def share(part: object) -> object:
        if isinstance(part, Mapping):
            return {key: own for key, each in part.items() if (own := share(each)) is not None}
        is_listed = isinstance(part, list | tuple) or getattr(part, "ndim", 0) > 0
        return part[place] if is_listed and len(part) == count else None  # type: ignore[index, arg-type]

    if isinstance(batch, Mapping):
        return by_name([share(split_item(batch)[1])])
    return by_name([own for part in parts_of(batch)[1:] if (own := share(part)) is not None])


def collate_failed(tracer: Tracer, error: BaseException, shapes: set[object]) -> Iterator[Mistake]:
    """`shapes` are the images' own, of which the checks of the set speak."""
    assert tracer.items.loader is not None
    function = tracer.items.loader.collate_fn
    if function is default_collate and (len(shapes) > 1 or None in shapes):
        return
    owners = (x.f_locals.get("self") for x, _ in traceback.walk_tb(error.__traceback__))
    step = next((name_of(x) for x in reversed([*owners]) if isinstance(x, torch.nn.Module)), "")
    text = describe_error(error, tracer.limits).partition("\n")[0].rstrip(".: ")
    what = f"{step or _name(function)} fails on a batch: {text}."
    fix = "Change the collate function so that it takes these items."
    if function is default_collate:
        fix = "It stacks every part of an item, so give those of varying length, such as boxes, to "
        fix += "collate_fn=vistx.pad_collate or to one of your own."
    mistake = Mistake("collate-failed", None, what, fix, cause=type(error).__name__)
    yield mistake._replace(step=step or _name(function), where=users_line(error))


def batch_mistakes(tracer: Tracer, result: Sample, place: int, batch: object) -> Iterator[Mistake]:
    """Those that the collate function makes, as one more step."""
    if not _is_own(tracer) or not (after := in_batch(result, place, batch)):
        return
    assert tracer.items.loader is not None
    stage = Stage(_name(tracer.items.loader.collate_fn), after.image, after)
    traced = TracedImage(tracer.item(0), Trace(Stage("input", result.image, result), [stage]))
    found = [mistake for check in _VALUE_CHECKS for mistake in check(traced)]
    if after.size != result.size and after.padding_mask is not None:
        found += padding.fill_range(traced.image_runs[0])
    yield from (x._replace(position=None, edit=None, step=stage.name) for x in found if x.position)


def pads(tracer: Tracer) -> bool:
    """Whether images of different sizes are padded. One's own function may resize them instead."""
    if not _is_own(tracer):
        return True
    traces, collated = first_batch(tracer)
    samples = (trace.stages[-1].sample for trace in traces.values())
    pairs = ((x, in_batch(x, place, collated.batch)) for place, x in enumerate(samples) if x)
    return any(new and new.size != old.size and new.padding_mask is not None for old, new in pairs)


def _is_own(tracer: Tracer) -> bool:
    function = tracer.items.loader is not None and tracer.items.loader.collate_fn
    return getattr(function, "func", function) not in (default_collate, pad_collate)


def _name(function: object) -> str:
    return name_of(getattr(function, "func", function))
