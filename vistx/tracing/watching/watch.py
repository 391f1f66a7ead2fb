"""One item of a dataset, as a trace."""

import os
import traceback
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import PIL.Image

from vistx.data.generators import OwnStates, all_seeded, generators_near, module_generators
from vistx.data.items import Items, fetcher
from vistx.data.randomness import RandomState, random_state
from vistx.data.sample import interpret, pictures_in, split_item
from vistx.data.user_code import FAILURES
from vistx.errors import VistxError, check_int
from vistx.limits import LOCAL, Limits
from vistx.steps.effects import Transform
from vistx.tracing.advance import describe_error, name_of
from vistx.tracing.box_errors import box_error
from vistx.tracing.stage import Stage
from vistx.tracing.trace import Trace
from vistx.tracing.watching.code import users_line
from vistx.tracing.watching.history import Observed, Version
from vistx.tracing.watching.lineage import YOUR_CODE, Numbers, Stages, lineage
from vistx.tracing.watching.recorder import record
from vistx.tracing.watching.run import Refused, Run
from vistx.tracing.watching.targets import (
    Lines,
    as_stage,
    picture_lines,
    schema_of,
    with_given,
    with_targets,
)


def watch(dataset: Any, index: int, seed: int = 0) -> Trace:
    """Run `dataset[index]` once, as it is, and see each step that its image goes through.

    Args:
        dataset: Any Dataset, or a DataLoader for its dataset. An IterableDataset is iterated.
        index: Of the item.
        seed: For torch, `random`, NumPy and generators that are global variables, and for
            albumentations unless it has its own.

    Returns:
        A Trace with `.item` and `.files`. If the dataset raises, the last step has the `.error`.
    """
    seed, index = check_int("seed", seed, minimum=0), check_int("index", index, minimum=-(2**62))
    items = Items(dataset, first=index + 1 if index >= 0 else 1)
    if index < 0 and items.is_stream:
        raise VistxError(f"an IterableDataset is counted from its start, got index {index}")
    if not -len(items) <= index < len(items):
        raise VistxError(f"index must be that of one of the {len(items):,} items, got {index}")
    seeded = module_generators(items.dataset)
    run = Run(seed, is_thorough=True, keeps_own_seeds=True, generators=seeded)
    with random_state(seed), OwnStates(generators_near(items.dataset)):
        return without_claim(watched(run, items.dataset, index))


def watched(
    run: Run, dataset: object, index: int, numbers: Numbers | None = None, limits: Limits = LOCAL
) -> Trace:
    item, error, run.schema = None, None, schema_of(dataset)
    with all_seeded(run.seed, run.generators):
        try:
            item = record(run, fetcher(dataset, index))
        except (*FAILURES, Refused) as raised:  # showing it is the job
            error = raised
        state = RandomState.capture()
    lines: Lines = {}
    try:
        stages, lines = _understood(run, item, error, numbers or {}, limits, state)
    except Exception as own_error:
        run.own_error = own_error
    if run.own_error and error:
        stages = [Stage("input", error=_describe(error, limits), where=users_line(error))]
    elif run.own_error:
        stages = [Stage("input", item, interpret(item), random_state=state)]
    unseen = describe_error(run.own_error, limits) if run.own_error else ""
    histories = {
        name: [*map(as_stage, line)] for name, line in lines.items() if line and not line[0].sources
    }
    trace = Trace(stages[0], stages[1:], item, run.files, unseen, histories)
    return trace if error else replace(trace, caught=_caught(run, image_file(trace), limits))


def _caught(run: Run, returned_file: str | None, limits: Limits) -> str:
    """Describe the error for which the dataset has returned another image, if there is one."""
    for caught in run.caught:
        if caught.has_replaced_item(returned_file):
            text = describe_error(caught.error, limits).rstrip(".: ")
            return f"{text}, after opening {os.path.basename(caught.file)}" if caught.file else text
    return ""


def _understood(
    run: Run,
    item: object,
    error: BaseException | None,
    numbers: Numbers,
    limits: Limits,
    state: RandomState,
) -> tuple[list[Stage], Lines]:
    if pictures := pictures_in(split_item(item)[0]):
        line = lineage(run.current(pictures[-1]))
        stages, made = _stages(run, line, numbers, limits, state)
        lines = picture_lines(run, line, item)
        return with_targets(stages, made, run, lines, item) if made else stages, lines
    if error or (run.failure and run.failure.error is None):
        return _failed(run, error, numbers, limits, state), {}
    return [Stage("input", item, interpret(item), random_state=state)], {}


def _describe(error: BaseException | None, limits: Limits) -> str:
    cause = error.args[0] if isinstance(error, Refused) else error
    return describe_error(cause, limits) if isinstance(cause, FAILURES) else "it returned None"


def image_file(trace: Trace) -> str | None:
    """The one that its image came from, or that could not be read."""
    return next(iter(trace.input.sample.files if trace.input.sample else trace.files[-1:]), None)


def without_claim(trace: Trace) -> Trace:
    """An image that comes ready-made, from no file and through no step, may hold padding."""
    if trace.steps or not (sample := trace.input.sample) or sample.files:
        return trace
    unknown = replace(sample, padding_mask=None, several=None)
    return replace(trace, input=replace(trace.input, sample=unknown))


def _stages(
    run: Run, line: Sequence[Version], numbers: Numbers, limits: Limits, state: RandomState
) -> tuple[list[Stage], Stages | None]:
    """And the calls that made them, unless the file cannot be decoded."""
    try:
        if isinstance(line[0].image, PIL.Image.Image):
            line[0].image.load()
    except Exception as error:
        return [Stage("input", error=describe_error(error, limits))], None
    made = Stages(line, numbers, is_thorough=run.is_thorough)
    stages = [made.input, *made.steps]
    return [*stages[:-1], replace(stages[-1], random_state=state)], made


def _failed(
    run: Run, error: BaseException | None, numbers: Numbers, limits: Limits, state: RandomState
) -> list[Stage]:
    """The stages up to the failure, and one for it."""
    where = users_line(error) if error else ""
    given = run.failure.given if run.failure else None
    versions = [each for each in run.history.versions if not each.is_store or each is given]
    failed = Stage(YOUR_CODE, error=_describe(error, limits), where=where)
    if not versions:
        return [replace(failed, name="input")]
    last = next(each for each in reversed(versions) if each.file == versions[0].file)
    failure, causes = run.failure, (None, error, error and error.__context__)
    if failure and failure.given.file == last.file and failure.error in causes:
        call = failure.call
        if not call.is_container:
            text, last = _describe(failure.error and error, limits), failure.given
            failed = Stage(call.name, error=text, step=call.step, effect=call.effect)
        for member in _member_at_fault(call, error) if call.is_container and error else ():
            failed = replace(failed, name=name_of(member), step=member)
        keys = [
            id(failed.step),
            *(each.key for each in (*failure.inside, call) if not each.is_sequence),
        ]
        number = next((numbers[key][-1] for key in keys if key in numbers), None)
        failed = replace(failed, number=number, where=where or call.where)
    stages, _ = _stages(run, lineage(last), numbers, limits, state)
    if stages[0].error:
        return [replace(stages[0], where=where)]
    if failure and failure.given is last:  # of the outermost call, if it began with this image
        calls = [x for x in failure.inside if x.start > last.order]
        stages[-1] = with_given(stages[-1], [*calls, failure.call], run.schema)
    return [*stages, replace(failed, box_error=box_error(error))]


def _member_at_fault(container: Observed, error: BaseException) -> list[Transform]:
    """One that could not even be called, such as a class, or a module that is not set up."""
    members = {id(each): each for each in getattr(container.step, "transforms", None) or ()}
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    held = [x for frame in frames for x in frame.f_locals.values() if id(x) in members]
    is_the_call = isinstance(error, TypeError | AttributeError | NotImplementedError)
    return held[-1:] if is_the_call else []
