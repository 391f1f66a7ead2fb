"""The stages of a watched item that has failed: those up to the failure, and one for it."""

import traceback
from dataclasses import replace

import PIL.Image

from vistx.analysis.dataset.labels import with_given_coordinates
from vistx.analysis.dataset.stages import Numbers, StageBuilder
from vistx.capture.dataset.code import users_line
from vistx.capture.dataset.history import ImageSnapshot, RecordedCall
from vistx.capture.dataset.run import FailedCall, LimitExceeded, Recording
from vistx.capture.failures import failure_of
from vistx.capture.running import name_of
from vistx.limits import Limits
from vistx.records.failure import RETURNED_NONE, Failure, FailureKind
from vistx.records.stage import YOUR_CODE, Ancestry, Stage
from vistx.steps.effects import Transform


def failed_stages(
    run: Recording,
    error: BaseException | None,
    builder: StageBuilder,
    numbers: Numbers,
    limits: Limits,
) -> Ancestry:
    """Return the stages of the first image that the item has read.

    `error` is None if a step has returned None, and the dataset has passed that on.
    """
    failed_call = run.failed_call
    given = failed_call.given if failed_call else None
    snapshots = [each for each in run.history.snapshots if not each.is_store or each is given]
    if not snapshots:
        return (failed_input(error, limits),)

    where = users_line(error) if error else ""
    last = next(each for each in reversed(snapshots) if each.file == snapshots[0].file)
    failed = Stage(YOUR_CODE, failure=_failure(error, limits), where=where)
    if failed_call and _is_the_cause(failed_call, error, last):
        failed = _blaming(failed, failed_call, error, numbers)
        if not failed_call.call.is_container:
            last = failed_call.given

    undecodable = decoding_failure(builder.genealogy.root(last), limits)
    if undecodable:
        return (replace(undecodable, where=where),)
    stages = [step.stage for step in builder.steps_to(last)]
    if failed_call and failed_call.given is last:
        outer = [call for call in failed_call.inside if call.start > last.order]
        stages[-1] = with_given_coordinates(stages[-1], [*outer, failed_call.call], builder.schema)
    return (*stages, failed)


def failed_input(error: BaseException | None, limits: Limits) -> Stage:
    """Return the one stage of an item that failed before any image of it was seen."""
    where = users_line(error) if error else ""
    return Stage("input", failure=_failure(error, limits), where=where)


def decoding_failure(root: ImageSnapshot, limits: Limits) -> Stage | None:
    """Pillow opens a file at once and decodes it later, so the file's fault shows in some step."""
    try:
        if isinstance(root.image, PIL.Image.Image):
            root.image.load()
    except Exception as error:
        return Stage("input", failure=failure_of(error, limits, FailureKind.UNREADABLE_FILE))
    return None


def _failure(error: BaseException | None, limits: Limits) -> Failure:
    if error is None:
        return RETURNED_NONE
    return failure_of(error.args[0] if isinstance(error, LimitExceeded) else error, limits)


def _is_the_cause(failed: FailedCall, error: BaseException | None, last: ImageSnapshot) -> bool:
    """Return False if the dataset has caught that call's error, and then failed for another."""
    causes = (None, error, error and error.__context__)
    return failed.given.file == last.file and failed.error in causes


def _blaming(
    stage: Stage, failed: FailedCall, error: BaseException | None, numbers: Numbers
) -> Stage:
    """Return the failed stage under the name of the step that is at fault."""
    call = failed.call
    if not call.is_container:
        failure = stage.failure if failed.error else RETURNED_NONE
        stage = replace(stage, name=call.name, failure=failure, step=call.step, effect=call.effect)
    elif error:
        for member in _members_at_fault(call, error):
            stage = replace(stage, name=name_of(member), step=member)

    keys = [id(stage.step)]
    keys += [each.key for each in (*failed.inside, call) if not each.is_sequence]
    number = next((numbers[key][-1] for key in keys if key in numbers), None)
    return replace(stage, number=number, where=stage.where or call.where)


def _members_at_fault(container: RecordedCall, error: BaseException) -> list[Transform]:
    """Return the member that could not even be called, such as a class, or nothing."""
    if not isinstance(error, TypeError | AttributeError | NotImplementedError):
        return []
    members = {id(each) for each in getattr(container.step, "transforms", None) or ()}
    held = []
    for frame, _ in traceback.walk_tb(error.__traceback__):
        held += [value for value in frame.f_locals.values() if id(value) in members]
    return held[-1:]
