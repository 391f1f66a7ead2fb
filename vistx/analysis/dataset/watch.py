"""Watch a dataset make one item, and return that as a trace."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from vistx.analysis.dataset.failures import failed_input, failed_stages
from vistx.analysis.dataset.graph import GraphBuilder
from vistx.analysis.dataset.schema import schema_of
from vistx.analysis.dataset.stages import Numbers, StageBuilder
from vistx.analysis.outputs import trace_of_item, with_unknown_padding
from vistx.analysis.roles import NO_ROLES, Roles
from vistx.capture.dataset.recorder import record
from vistx.capture.dataset.run import LimitExceeded, Recording
from vistx.capture.failures import describe_error
from vistx.data.items import Items, fetcher
from vistx.data.outputs.sample import interpret
from vistx.data.randomness.generators import (
    OwnStates,
    all_seeded,
    generators_near,
    module_generators,
)
from vistx.data.randomness.global_state import RandomState, random_state
from vistx.data.user_code import FAILURES
from vistx.errors import VistxError, check_int
from vistx.limits import LOCAL, Limits
from vistx.records.item import ItemRecord
from vistx.records.schema import Schema
from vistx.records.stage import Stage
from vistx.records.trace import Trace


def watch(
    dataset: Any, index: int, seed: int = 0, *, roles: Mapping[Any, str] | None = None
) -> Trace:
    """Run `dataset[index]` once, as it is, and see each step that its images go through.

    Args:
        dataset: Any Dataset, or a DataLoader for its dataset. An IterableDataset is iterated.
        index: Of the item.
        seed: For torch, `random`, NumPy and generators that are global variables, and for
            albumentations unless it has its own.
        roles: Says what outputs are, such as `{"flow": "other", 1: "boxes:cxcywh"}`.

    Returns:
        The Trace of its main image, with `.item`, `.files`, and in `.outputs` a Trace for each
        image. If the dataset raises, the last step has the `.error`.
    """
    seed = check_int("seed", seed, minimum=0)
    index = check_int("index", index, minimum=-(2**62))
    items = Items(dataset, first=max(index + 1, 1), roles=roles)
    if index < 0 and items.is_stream:
        raise VistxError(f"an IterableDataset is counted from its start, got index {index}")
    if not -len(items) <= index < len(items):
        raise VistxError(f"index must be that of one of the {len(items):,} items, got {index}")
    generators = module_generators(items.dataset)
    run = Recording(
        seed, full_trace=True, needs_maps=True, keeps_own_seeds=True, generators=generators
    )
    with random_state(seed), OwnStates(generators_near(items.dataset)):
        return watch_item(run, items.dataset, index, schema_of(items.dataset), roles=items.roles)


def watch_item(
    run: Recording,
    dataset: object,
    index: int,
    schema: Schema,
    numbers: Numbers | None = None,
    limits: Limits = LOCAL,
    roles: Roles = NO_ROLES,
) -> Trace:
    """Record one item in `run`, and then work out its graph."""
    item = error = None
    with all_seeded(run.seed, run.generators):
        try:
            item = record(run, fetcher(dataset, index))
        except (*FAILURES, LimitExceeded) as raised:  # showing it is the job
            error = raised
        if run.is_continued:
            run.end = RandomState.capture()

    if run.own_error is None:
        try:
            trace = _understood(run, schema, item, error, numbers or {}, limits, roles)
        except Exception as own_error:
            run.own_error = own_error
    if run.own_error:
        trace = _result_alone(item, error, limits, roles)

    seen = replace(
        trace.record,
        value=item,
        files=tuple(run.files),
        unseen=describe_error(run.own_error, limits) if run.own_error else "",
        caught="" if error else _caught(run, trace, limits),
    )
    run.caught.clear()  # their tracebacks lead back here, and would keep the pixels alive
    return replace(trace, record=seen)


def _understood(
    run: Recording,
    schema: Schema,
    item: object,
    error: BaseException | None,
    numbers: Numbers,
    limits: Limits,
    roles: Roles,
) -> Trace:
    builder = StageBuilder(numbers, schema, full_trace=run.full_trace)
    outputs = {} if error else GraphBuilder(run, builder, limits).outputs(item, roles)
    main = next(iter(outputs.values()), None)
    if main and main.stages:
        return Trace.of(ItemRecord(item, outputs), main.path)
    has_returned_none = run.failed_call is not None and run.failed_call.error is None
    if error or has_returned_none:
        first, *steps = failed_stages(run, error, builder, numbers, limits)
        return Trace(first, steps)
    return _result_alone(item, None, limits, roles)


def _result_alone(item: object, error: BaseException | None, limits: Limits, roles: Roles) -> Trace:
    """Return the trace of an item of which no step was seen."""
    if error:
        return Trace(failed_input(error, limits), [])
    stages = with_unknown_padding((Stage("input", item, interpret(item)),))
    return trace_of_item(item, stages, roles)


def _caught(run: Recording, trace: Trace, limits: Limits) -> str:
    """Describe the error for which the dataset has returned another image, if there is one."""
    returned_files = {file for each in trace.outputs.values() for file in each.source_files}
    for caught in run.caught:
        if caught.has_replaced_item(returned_files):
            text = describe_error(caught.error, limits).rstrip(".: ")
            return f"{text}, after opening {os.path.basename(caught.file)}" if caught.file else text
    return ""


def image_file(trace: Trace) -> str | None:
    """Return the file that its image came from, or that could not be read."""
    files = trace.input.sample.files if trace.input.sample else trace.files[-1:]
    return next(iter(files), None)
