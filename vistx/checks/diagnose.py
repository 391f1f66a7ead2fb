"""Name the mistakes of a pipeline on a set of images."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn
from torch.utils.data import DataLoader

from vistx.checks.checker import CheckedImage, check_image
from vistx.checks.finding import Findings
from vistx.checks.pairs import partners, train_val_mismatch
from vistx.checks.tally import Tally, in_order
from vistx.data.items import Items
from vistx.data.randomness import random_state
from vistx.errors import VistxError, check_int
from vistx.models.runner import Runner
from vistx.pipelines.live import as_pipelines
from vistx.pipelines.pipeline import Pipeline
from vistx.tracing.tracer import Tracer

Progress = Callable[[int, int], object]

_CHUNK = 32


def diagnose(
    transform: Any,
    images: Any,
    model: nn.Module | None = None,
    *,
    seed: int = 0,
    workers: int = 0,
    progress: Progress | None = None,
) -> Findings:
    """Run every image through `transform`, and name what goes wrong.

    Args:
        transform: A callable, a Pipeline or a dict of them. None takes the dataset's own.
        images: A folder, a list of paths, PIL images or tensors, a Dataset or a DataLoader.
        model: Is held against the results' sizes and channels, and tried for padding leaks.
        seed: Fixes the one draw that each image gets.
        workers: How many processes share the work, as in a DataLoader.
        progress: Is called with how many images are done, and how many there are.

    Returns:
        A list of Findings, the gravest first. docs/checks.md has their codes.
    """
    items = Items(images)
    if not len(items) and not items.skipped:
        raise VistxError("diagnose needs at least one image, got none")
    if model is not None and not isinstance(model, nn.Module):
        raise VistxError(f"model must be an nn.Module, got {type(model).__name__}")
    pipelines = as_pipelines(items.transform if transform is None else transform)
    tracer = Tracer(items, Pipeline(), check_int("seed", seed, minimum=0))
    return check_all(tracer, pipelines, None if model is None else Runner(model), workers, progress)


def check_all(
    tracer: Tracer,
    pipelines: Mapping[str, Pipeline],
    runner: Runner | None,
    workers: int,
    progress: Progress | None,
) -> Findings:
    """Every image through each of `pipelines`, in place of the tracer's own."""
    for pipeline in pipelines.values():
        pipeline.check_fields()
        for step in pipeline.not_run[:1]:
            why = step.note or "it is only text; import the transform itself to run it"
            warnings.warn(f"nothing is checked from {step.code} on: {why}", stacklevel=3)
    findings, count = [], len(tracer.items)
    for number, (name, pipeline) in enumerate(pipelines.items()):
        tally = Tally(replace(tracer, pipeline=pipeline))
        for images in _in_chunks(tally.tracer, check_int("workers", workers, minimum=0)):
            tally.add(images)
            if progress:
                progress(number * count + tally.count, len(pipelines) * count)
        findings += [replace(finding, pipeline=name) for finding in tally.findings(runner)]
    for pair in partners(pipelines) if count else ():
        findings += train_val_mismatch(tracer, {name: pipelines[name] for name in pair})
    return in_order(findings)


def _in_chunks(tracer: Tracer, workers: int) -> Iterator[list[CheckedImage]]:
    indices: Any = range(len(tracer.items))
    chunk = max(1, min(_CHUNK, len(indices) // (8 * max(workers, 1))))
    loader = DataLoader(indices, chunk, num_workers=workers, collate_fn=partial(_checked, tracer))
    with random_state(0):  # starting a loader draws a seed
        return iter(loader)


def _checked(tracer: Tracer, indices: list[int]) -> list[CheckedImage]:
    return [check_image(tracer, index) for index in indices]
