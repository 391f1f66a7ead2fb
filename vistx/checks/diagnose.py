"""Name the mistakes of a pipeline on a set of images."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from torch import nn

from vistx.checks.checker import check_chunk
from vistx.checks.chunks import chunks_of, probing_stride
from vistx.checks.finding import Coverage, Findings
from vistx.checks.fixes import with_fixes
from vistx.checks.mismatch import train_val_mismatch
from vistx.checks.pairs import twins
from vistx.checks.tally import Tally, in_order
from vistx.checks.workers import shared_out
from vistx.data.items import FIRST_ITEMS, Items
from vistx.errors import VistxError, check_int, visible
from vistx.models.runner import Runner
from vistx.pipelines.pipeline import Pipeline, for_images
from vistx.tracing.tracer import Tracer
from vistx.tracing.watching.slot import pipelines_for

Progress = Callable[[int, int], object]

_CHUNK = 32


class Effort(NamedTuple):
    workers: int = 0
    limit: int | None = None
    progress: Progress | None = None


def diagnose(
    transform: Any,
    images: Any,
    model: nn.Module | None = None,
    *,
    seed: int = 0,
    workers: int = 0,
    progress: Progress | None = None,
    limit: int | None = None,
) -> Findings:
    """Run every image through `transform`, or watch a dataset, and name what goes wrong.

    Args:
        transform: None for a dataset as it is. A callable, a Pipeline or a dict of them takes
            the place of the dataset's own, or else follows it.
        images: A folder, a list of paths, PIL images or tensors, a Dataset or a DataLoader.
        model: Is held against the results, run on one batch, and tried for padding leaks.
        seed: Fixes the one draw that each image gets.
        workers: The most processes that share the work. A short job starts none.
        progress: Is called with how many images are done, and how many there are.
        limit: Checks a seeded sample of so many items.

    Returns:
        A list of Findings, the gravest first, with `.coverage`. docs/checks.md has their codes.
    """
    items = Items(images, first=FIRST_ITEMS if limit is None else check_int("limit", limit))
    if not len(items) and not items.skipped:
        raise VistxError("diagnose needs at least one image, got none")
    if model is not None and not isinstance(model, nn.Module):
        raise VistxError(f"model must be an nn.Module, got {type(model).__name__}")
    pipelines, others = for_images(pipelines_for(items, transform))
    for name, why in others.items():
        warnings.warn(visible(f"{name} is passed over: {why}"), stacklevel=2)
    for step in (step for pipeline in pipelines.values() for step in pipeline.not_run[:1]):
        if not step.needs:
            why = step.note or "it is only text; import the transform itself to run it"
            warnings.warn(visible(f"nothing is checked from {step.code} on: {why}"), stacklevel=2)
    tracer = Tracer(items, Pipeline(), check_int("seed", seed, minimum=0))
    runner = None if model is None else Runner(model)
    return check_all(tracer, pipelines, runner, Effort(workers, limit, progress))


def check_all(
    tracer: Tracer, pipelines: Mapping[str, Pipeline], runner: Runner | None, effort: Effort
) -> Findings:
    """Every image through each of `pipelines`, in place of the tracer's own."""
    items, limit = tracer.items, effort.limit
    workers = 0 if items.is_stream else check_int("workers", effort.workers, minimum=0)
    count = len(items) if limit is None else min(len(items), check_int("limit", limit))
    size = max(1, min(_CHUNK, count // (8 * max(workers, 1))))
    chunks, findings, covered = chunks_of(items, tracer.seed, size, limit), [], list[Coverage]()
    for pipeline in pipelines.values():
        pipeline.check_fields()
    for number, (name, pipeline) in enumerate(pipelines.items()):
        tally = Tally(replace(tracer, pipeline=pipeline, stride=probing_stride(count)))
        for images in shared_out(partial(check_chunk, tally.tracer), chunks, count, workers):
            tally.add(images)
            if effort.progress:
                effort.progress(number * count + tally.count, len(pipelines) * count)
        found = tally.findings(runner)
        findings += [replace(finding, pipeline=name) for finding in found]
        covered += filter(None, [found.coverage])
    for pair in twins(pipelines) if count else ():
        findings += train_val_mismatch(tracer, {name: pipelines[name] for name in pair})
    checked = [index for chunk in chunks for index in chunk.indices]
    findings = with_fixes(findings, tracer, pipelines, runner, checked)
    coverage = covered[0]._replace(
        steps=sum(each.steps for each in covered),
        not_checked=sum(each.not_checked for each in covered),
        moves_unknown=max(each.moves_unknown for each in covered),
        padding_known=min(each.padding_known for each in covered),
    )
    return in_order(findings, coverage)
