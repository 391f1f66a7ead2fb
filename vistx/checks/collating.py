"""What a DataLoader's own collate function makes of some items."""

import traceback
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from vistx.batching.padded import PaddedBatch, pad_collate
from vistx.checks import padding
from vistx.checks.finding import Mistake
from vistx.checks.traced import ImageRun
from vistx.data.layout import guess_axes
from vistx.data.randomness import random_state
from vistx.data.sample import Sample, split_item
from vistx.tracing.advance import describe_error, name_of
from vistx.tracing.relate import relate
from vistx.tracing.stage import Stage
from vistx.tracing.trace import Trace
from vistx.tracing.tracer import Tracer
from vistx.tracing.watching.code import users_line
from vistx.tracing.watching.recorder import record
from vistx.tracing.watching.run import Run


class Collated(NamedTuple):
    batch: object = None
    error: Exception | None = None
    steps: Sequence[str] = ()  # the function, and the steps that it ran, if it was watched


def collate(tracer: Tracer, items: list[object], *, is_watched: bool = False) -> Collated:
    assert tracer.items.loader is not None
    function, run = tracer.items.loader.collate_fn, Run(tracer.seed, is_thorough=False)
    try:
        with random_state(tracer.seed):
            batch = record(run, partial(function, items)) if is_watched else function(items)
    except Exception as error:  # it may raise anything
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


def images_of(batch: object) -> object:
    """One tensor if they were stacked, and else the first image, if any."""
    parts = (
        batch.values()
        if isinstance(batch, dict)
        else batch
        if isinstance(batch, tuple | list)
        else [batch]
    )
    padded = next((part.data for part in parts if isinstance(part, PaddedBatch)), None)
    if isinstance(batch, dict) and torch.is_tensor(batch.get("pixel_values")):
        return batch["pixel_values"]
    return split_item(batch)[0] if padded is None else padded


def in_batch(result: Sample, place: int, batch: object) -> Sample | None:
    """An item's result as the batch holds it. If it was mixed, its padding is unknown."""
    images = images_of(batch)
    if not isinstance(images, torch.Tensor | np.ndarray) or images.ndim <= len(result.shape):
        return None
    for image in (
        images[n] for n in dict.fromkeys([place, *range(len(images))]) if n < len(images)
    ):
        # A collate function may sort its items.
        if relation := relate(result, Sample(image, guess_axes(image)), is_thorough=False):
            return relation.sample
    image = images[min(place, len(images) - 1)]
    return Sample(image, guess_axes(image), normalizations=result.normalizations)


def collate_failed(tracer: Tracer, error: Exception, shapes: set[object]) -> Iterator[Mistake]:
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


def batch_fill(tracer: Tracer, result: Sample, place: int, batch: object) -> Iterator[Mistake]:
    assert tracer.items.loader is not None
    function = tracer.items.loader.collate_fn
    if function in (default_collate, pad_collate) or not (after := in_batch(result, place, batch)):
        return
    if after.size != result.size and after.padding_mask is not None:
        run = ImageRun(0, name := _name(function), Stage(name, after.image, after), result, after)
        yield from (
            each._replace(position=None, edit=None, step=name) for each in padding.fill_range(run)
        )


def _name(function: object) -> str:
    return name_of(getattr(function, "func", function))
