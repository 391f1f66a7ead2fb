"""Follow the dataset's own code. A new image is put down to those that its statement has read."""

from collections.abc import Sequence
from types import FrameType
from typing import Any

from vistx.capture.dataset import calls, reading
from vistx.capture.dataset.code import Code, Statement
from vistx.capture.dataset.history import ImageSnapshot, RecordedCall
from vistx.capture.dataset.run import FollowedFrame, Hook, Recording
from vistx.capture.dataset.seeding import seed_generators
from vistx.data.outputs.sample import pictures_in
from vistx.records.layout import Image

# A statement is looked at so many times. Then its loop runs unseen, up to the next step.
_MAX_VISITS_WITHOUT_IMAGE = 4
_MAX_VISITS_WITH_IMAGE = 200


def enter(run: Recording, code: Code, frame: FrameType) -> Hook:
    """Begin to follow a function of the user's, or a library dataset's `__getitem__`."""
    given = run.given(code.arguments(frame))
    if code.name == "__getitem__":
        dataset = frame.f_locals.get("self")
        seed_generators(run, dataset)
        if run.caught and _is_running(run, frame, dataset):
            run.caught[-1].is_retried = True
    call = calls.open_call(run, code, frame, given) if given else None
    followed = FollowedFrame(code, frame)
    run.followed.append(followed)
    statements = code.statements
    errors = [None]

    def hook(frame: FrameType, event: str, argument: Any) -> None:
        if event == "line":
            statement = statements.get(frame.f_lineno)
            if statement is not followed.statement:
                run.safely(_go_on, run, followed, statement)
        elif event == "exception":
            errors[0] = argument[1]
            run.note_error(argument[1])
        elif event == "return":
            run.safely(_leave, run, call, given, argument, errors.pop())
            frame.f_trace = None  # or the frame and its hook would keep each other alive

    return hook


def _is_running(run: Recording, frame: FrameType, dataset: object) -> bool:
    """Return whether the same method of the same dataset is further up the stack."""
    outer = (each.frame for each in run.followed if each.frame.f_code is frame.f_code)
    return any(each.f_locals.get("self") is dataset for each in outer)


def _go_on(run: Recording, followed: FollowedFrame, statement: Statement | None) -> None:
    if followed.statement:
        _finish(run, followed, followed.statement)
    followed.statement = statement
    followed.sources = []
    if statement:
        _begin(run, followed, statement)


def _begin(run: Recording, followed: FollowedFrame, statement: Statement) -> None:
    """Note the images that a statement is about to read."""
    if run.budgets.get(id(statement), 1) <= 0:
        followed.has_gaps = True
        return
    # One that is new here was there before the run, as in a generator's buffer.
    values = _pictures_named(run, followed, statement.reads)
    followed.sources = [run.history.latest(value) or run.current(value) for value in values]
    if statement.writes and followed.sources:
        run.history.protect()


def _finish(run: Recording, followed: FollowedFrame, statement: Statement) -> None:
    """Note the images that a statement has made or changed."""
    if statement.writes:
        run.may_have_written(followed.where, is_update=statement.updates)
    if run.budgets.setdefault(id(statement), 1) <= 0:
        return
    values = _pictures_named(run, followed, statement.names)
    visits = _MAX_VISITS_WITH_IMAGE if values else _MAX_VISITS_WITHOUT_IMAGE
    run.budgets[id(statement)] -= 1 / visits
    for value in values:
        if not run.history.latest(value):
            _name_its_file(run, run.current(value), followed)
        elif statement.writes:
            run.current(value)


def _pictures_named(run: Recording, followed: FollowedFrame, names: Sequence[str]) -> list[Image]:
    values = followed.frame.f_locals if names else {}
    return [picture for name in names for picture in run.pictures_in(values.get(name))]


def _name_its_file(run: Recording, snapshot: ImageSnapshot, followed: FollowedFrame) -> None:
    """Find the file of an image that a reader in C has made, among the statement's variables."""
    if not snapshot.sources and not snapshot.file:
        snapshot.file = reading.note_file(run, followed.values_read)


def _name_the_readers_file(
    run: Recording, snapshot: ImageSnapshot, followed: FollowedFrame
) -> None:
    """Put an image down to the file that the user's own reader was given, as for a .flo file."""
    if snapshot.file:
        return
    arguments = followed.code.arguments(followed.frame)
    file = reading.note_file(run, arguments.positional.values())
    if any(caught.file == file for caught in run.caught):
        return  # the image stands in for a file that could not be read
    snapshot.file = file
    while snapshot.file and len(snapshot.sources) == 1:
        snapshot.sources[0].file = snapshot.file
        snapshot = snapshot.sources[0]


def _leave(
    run: Recording,
    call: RecordedCall | None,
    given: Sequence[ImageSnapshot],
    result: object,
    error: BaseException | None,
) -> None:
    followed = run.followed[-1]
    values = pictures_in(result)
    try:
        if followed.statement and followed.statement.writes:
            run.may_have_written(followed.where, is_update=followed.statement.updates)
        for value in values:
            snapshot = run.current(value)
            if followed.code.has_reader_name and not given:
                _name_the_readers_file(run, snapshot, followed)
        _go_on(run, followed, None)
    finally:
        run.followed.pop()
        if call:
            calls.close_call(run, call, given, result, error)
    run.hand_back(run.snapshots_of(values), given)
