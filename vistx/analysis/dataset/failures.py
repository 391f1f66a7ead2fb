"""Make the stages of a watched item that has failed: the steps that ran, and then the failure."""

import traceback
from dataclasses import replace

import PIL.Image

from vistx.analysis.dataset.labels import with_given_coordinates
from vistx.analysis.dataset.stages import StageBuilder, StepNumbers
from vistx.capture.dataset.code import users_line
from vistx.capture.dataset.history import ImageSnapshot, RecordedCall
from vistx.capture.dataset.recording import FailedCall, LimitExceeded, Recording
from vistx.capture.failures import failure_of
from vistx.capture.running import name_of
from vistx.limits import Limits
from vistx.records.failure import RETURNED_NONE, Failure, FailureKind
from vistx.records.stage import YOUR_CODE, Ancestry, Stage
from vistx.steps.effects import Transform


def make_failed_stages(
    recording: Recording,
    error: BaseException | None,
    builder: StageBuilder,
    numbers: StepNumbers,
    limits: Limits,
) -> Ancestry:
    """Return the stages of the first image that the item has read, the last with the failure.

    `error` is None if a step has returned None, and the dataset has passed that on.
    """
    failed_call = recording.failed_call
    last = _last_snapshot_of_first_image(recording)
    if last is None:
        return (make_failed_input(error, limits),)

    where = users_line(error) if error else ""
    failed_stage = Stage(YOUR_CODE, failure=_as_failure(error, limits), where=where)
    if failed_call and _is_the_cause(failed_call, error, last):
        failed_stage = _blame_step(failed_stage, failed_call, error, numbers)
        if not failed_call.call.is_container:
            last = failed_call.given

    undecodable = find_decoding_failure(builder.genealogy.root(last), limits)
    if undecodable:
        return (replace(undecodable, where=where),)

    stages = [step.stage for step in builder.steps_to(last)]
    if failed_call and failed_call.given is last:
        # The calls that began after the last snapshot were given that image's own coordinates.
        calls = [call for call in failed_call.outer_calls if call.first_order > last.order]
        calls.append(failed_call.call)
        stages[-1] = with_given_coordinates(stages[-1], calls, builder.schema)
    return (*stages, failed_stage)


def make_failed_input(error: BaseException | None, limits: Limits) -> Stage:
    """Return the only stage of an item that failed before any of its images was seen."""
    where = users_line(error) if error else ""
    return Stage("input", failure=_as_failure(error, limits), where=where)


def find_decoding_failure(root: ImageSnapshot, limits: Limits) -> Stage | None:
    """Return a failed input stage if an image's file cannot be decoded, and otherwise None.

    Pillow opens a file at once but decodes it later, so a broken file seems to be a step's fault.
    """
    if not isinstance(root.image, PIL.Image.Image):
        return None
    try:
        root.image.load()
    except Exception as error:
        return Stage("input", failure=failure_of(error, limits, FailureKind.UNREADABLE_FILE))
    return None


def _last_snapshot_of_first_image(recording: Recording) -> ImageSnapshot | None:
    """Return the latest snapshot that has the same file as the first, or None if there is none."""
    given = recording.failed_call.given if recording.failed_call else None
    snapshots = []
    for snapshot in recording.history.snapshots:
        # A store is not the item's image, unless the failed step was given all of it.
        if not snapshot.is_store or snapshot is given:
            snapshots.append(snapshot)
    for snapshot in reversed(snapshots):
        if snapshot.file == snapshots[0].file:
            return snapshot
    return None


def _as_failure(error: BaseException | None, limits: Limits) -> Failure:
    if error is None:
        return RETURNED_NONE
    if isinstance(error, LimitExceeded):
        return failure_of(error.args[0], limits)  # the guard's own error
    return failure_of(error, limits)


def _is_the_cause(failed: FailedCall, error: BaseException | None, last: ImageSnapshot) -> bool:
    """Return whether a failed call has made the item fail, on the image whose snapshot is `last`.

    The dataset may instead have caught the call's error, and then failed for another reason.
    """
    if failed.given.file != last.file:
        return False
    if failed.error is None:  # the call returned None, on which later code stumbles
        return True
    return error is not None and failed.error in (error, error.__context__)


def _blame_step(
    stage: Stage, failed: FailedCall, error: BaseException | None, numbers: StepNumbers
) -> Stage:
    """Return the failed stage with the name and the number of the step that is at fault."""
    call = failed.call
    if not call.is_container:
        failure = stage.failure if failed.error else RETURNED_NONE
        stage = replace(stage, name=call.name, failure=failure, step=call.step, effect=call.effect)
    elif error:
        members = _members_in_traceback(call, error)
        if members:  # the last may itself be None, if the container holds None
            stage = replace(stage, name=name_of(members[-1]), step=members[-1])

    # If the step is not one of the editor's, a step around it may be.
    keys = [id(stage.step)]
    for candidate in (*failed.outer_calls, call):
        if not candidate.is_transparent:
            keys.append(candidate.key)
    number = None
    for key in keys:
        if key in numbers:
            number = numbers[key][-1]
            break
    return replace(stage, number=number, where=stage.where or call.where)


def _members_in_traceback(container: RecordedCall, error: BaseException) -> list[Transform]:
    """Return the container's members that the traceback's variables hold, the innermost last.

    This finds a member that could not even be called, such as a class in place of an instance, and
    so has no recorded call. For any other kind of error, the list is empty.
    """
    if not isinstance(error, TypeError | AttributeError | NotImplementedError):
        return []
    member_ids = {id(member) for member in getattr(container.step, "transforms", None) or ()}
    members = []
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in frame.f_locals.values():
            if id(value) in member_ids:
                members.append(value)
    return members
