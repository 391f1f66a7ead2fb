"""Name the mistakes of a pipeline on a set of images."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from torch import nn
from torch.utils.data import DataLoader, Dataset

from vistx.analysis.dataset.editing import pipelines_for
from vistx.analysis.tracer import Tracer
from vistx.data.items import FIRST_ITEMS, Items
from vistx.errors import VistxError, check_int
from vistx.models.runner import Runner
from vistx.pipelines.pipeline import Pipeline, for_images
from vistx.records.coverage import Coverage, CoveredOutput
from vistx.records.finding import Finding, Findings
from vistx.rules.engine.aggregator import Aggregator
from vistx.rules.engine.checker import check_chunk
from vistx.rules.engine.chunks import chunks_of, probing_stride
from vistx.rules.engine.findings import findings_between, in_order
from vistx.rules.engine.workers import shared_out
from vistx.rules.fixes.offers import with_fixes
from vistx.rules.splits.pairs import Splits, twins
from vistx.wording import escape_controls

Progress = Callable[[int, int], object]

# A worker gets at most so many items at a time, and at least so many turns.
_MAX_CHUNK = 32
_MIN_TURNS = 8


class Effort(NamedTuple):
    """How a check is run. The fields are the arguments of `diagnose`."""

    workers: int = 0
    limit: int | None = None
    progress: Progress | None = None


def diagnose(
    transform: Any = None,
    images: Any = None,
    model: nn.Module | None = None,
    *,
    seed: int = 0,
    workers: int = 0,
    progress: Progress | None = None,
    limit: int | None = None,
    roles: Mapping[Any, str] | None = None,
) -> Findings:
    """Watch a dataset, or run images through a transform, and name what goes wrong.

    Call it as `diagnose(dataset)` or as `diagnose(transform, images)`.

    Args:
        transform: A callable, a Pipeline or a dict of them. It takes the place of the dataset's
            own, or else follows it. Without `images`, this argument is the data.
        images: A folder, a list of paths, PIL images or tensors, a Dataset or a DataLoader.
        model: Is held against the results, run on one batch, and tried for padding leaks.
        seed: Fixes the one draw that each image gets.
        workers: The most processes that share the work. A short job starts none.
        progress: Is called with how many images are done, and how many there are.
        limit: Checks a seeded sample of so many items.
        roles: What some outputs are, such as {"flow": "other", 1: "boxes:cxcywh"}.

    Returns:
        A list of Findings, the gravest first, with `.coverage`. docs/checks.md has their codes.
    """
    transform, images = _transform_and_data(transform, images)
    first = FIRST_ITEMS if limit is None else check_int("limit", limit)
    items = Items(images, first=first, roles=roles)
    if not len(items) and not items.skipped:
        raise VistxError("diagnose needs at least one image, got none")
    if model is not None and not isinstance(model, nn.Module):
        raise VistxError(f"model must be an nn.Module, got {type(model).__name__}")
    pipelines, others = for_images(pipelines_for(items, transform))
    for remark in _what_is_passed_over(pipelines, others):
        warnings.warn(escape_controls(remark), stacklevel=2)
    tracer = Tracer(items, Pipeline(), check_int("seed", seed, minimum=0))
    runner = None if model is None else Runner(model)
    return check_all(tracer, pipelines, runner, Effort(workers, limit, progress))


def _transform_and_data(first: Any, second: Any) -> tuple[Any, Any]:
    if isinstance(second, nn.Module):
        raise VistxError(
            "the second argument must be the images; give a model by name, as in "
            f"diagnose(dataset, model=model), got {type(second).__name__}"
        )
    if second is not None:
        return first, second
    is_transform = callable(first) or isinstance(first, Pipeline)
    if isinstance(first, dict):
        is_transform = any(callable(x) or isinstance(x, Pipeline) for x in first.values())
    if first is None or (is_transform and not isinstance(first, Dataset | DataLoader)):
        given = "nothing" if first is None else f"only a {type(first).__name__}"
        raise VistxError(
            "diagnose needs data, as in diagnose(dataset) or diagnose(transform, images), "
            f"got {given}"
        )
    return None, first


def _what_is_passed_over(pipelines: Mapping[str, Pipeline], others: Mapping[str, str]) -> list[str]:
    remarks = [f"{name} is passed over: {why}" for name, why in others.items()]
    for pipeline in pipelines.values():
        for step in pipeline.not_run[:1]:
            if not step.needs:
                why = step.note or "it is only text; import the transform itself to run it"
                remarks.append(f"nothing is checked from {step.code} on: {why}")
    return remarks


def check_all(
    tracer: Tracer, pipelines: Mapping[str, Pipeline], runner: Runner | None, effort: Effort
) -> Findings:
    """Run every item through each of `pipelines`, in place of the tracer's own."""
    items = tracer.items
    workers = 0 if items.is_stream else check_int("workers", effort.workers, minimum=0)
    count = len(items)
    if effort.limit is not None:
        count = min(count, check_int("limit", effort.limit))
    size = max(1, min(_MAX_CHUNK, count // (_MIN_TURNS * max(workers, 1))))
    chunks = chunks_of(items, tracer.seed, size, effort.limit)
    for pipeline in pipelines.values():
        pipeline.check_fields()

    findings: list[Finding] = []
    coverages = []
    for number, (name, pipeline) in enumerate(pipelines.items()):
        aggregator = Aggregator(replace(tracer, pipeline=pipeline, stride=probing_stride(count)))
        for checked in shared_out(partial(check_chunk, aggregator.tracer), chunks, count, workers):
            aggregator.add(checked)
            if effort.progress:
                effort.progress(number * count + aggregator.count, len(pipelines) * count)
        found = aggregator.findings(runner)
        assert found.coverage
        coverages.append(found.coverage)
        findings += [replace(finding, pipeline=name) for finding in found]
    if count:
        for pair in twins(pipelines):
            findings += findings_between(Splits(tracer, {name: pipelines[name] for name in pair}))

    indices = [index for chunk in chunks for index in chunk.indices]
    return in_order(with_fixes(findings, tracer, pipelines, runner, indices), _together(coverages))


def _together(coverages: Sequence[Coverage]) -> Coverage:
    """Return the coverage of several pipelines, which claims no more than holds for each."""
    outputs: dict[tuple[str, str], CoveredOutput] = {}
    for coverage in coverages:
        for output in coverage.outputs:
            known = outputs.setdefault((output.path, output.role), output)
            if output.checked < known.checked:
                outputs[output.path, output.role] = output
    return coverages[0]._replace(
        steps=sum(each.steps for each in coverages),
        not_checked=sum(each.not_checked for each in coverages),
        labels_followed=min(each.labels_followed for each in coverages),
        labels_not_followed=max(each.labels_not_followed for each in coverages),
        padding_known=min(each.padding_known for each in coverages),
        outputs=tuple(outputs.values()),
    )
