"""Follow the dataset's own code. A new image is put down to those that its statement has read."""

from collections.abc import Sequence
from types import FrameType
from typing import Any

from vistx.data.layout import Image
from vistx.data.sample import pictures_in
from vistx.tracing.watching import calls, reading
from vistx.tracing.watching.code import Code, Statement
from vistx.tracing.watching.history import Observed, Version
from vistx.tracing.watching.run import Followed, Hook, Run

_IDLE_VISITS, _BUSY_VISITS = 4, 200
"""Of a statement without an image, and with one. Then its loop runs unseen, to the next step."""


def enter(run: Run, code: Code, frame: FrameType) -> Hook:
    given = run.given(*code.arguments(frame))
    if code.name == "__getitem__":
        dataset = frame.f_locals.get("self")
        calls.seed_generators(run, dataset)
        if run.caught and _is_running(run, frame, dataset):
            run.caught[-1].is_retried = True
    call = calls.open_call(run, code, frame, given) if given else None
    run.followed.append(followed := Followed(code, frame))
    statements, errors = code.statements, [None]

    def hook(frame: FrameType, event: str, argument: Any) -> None:
        if event == "line":
            if (statement := statements.get(frame.f_lineno)) is not followed.statement:
                run.safely(_go_on, run, followed, statement)
        elif event == "exception":
            errors[0] = argument[1]
            run.note_error(argument[1])
        elif event == "return":
            run.safely(_leave, run, call, given, argument, errors.pop())
            frame.f_trace = None  # or the frame and its hook would keep each other alive

    return hook


def _is_running(run: Run, frame: FrameType, dataset: object) -> bool:
    """Return whether the same method of the same dataset is further up the stack."""
    outer = (each.frame for each in run.followed if each.frame.f_code is frame.f_code)
    return any(each.f_locals.get("self") is dataset for each in outer)


def _go_on(run: Run, followed: Followed, statement: Statement | None) -> None:
    if done := followed.statement:
        if done.writes:
            run.may_have_written(followed.where)
        if run.budgets.setdefault(id(done), 1) > 0:
            values = _named(followed, done.names)
            run.budgets[id(done)] -= 1 / (_BUSY_VISITS if values else _IDLE_VISITS)
            for value in values:
                if not run.history.latest(value):
                    _name_its_file(run, run.current(value), followed, done)
                elif done.writes:
                    run.current(value)
    followed.statement, followed.sources = statement, []
    if statement and run.budgets.get(id(statement), 1) > 0:
        # One that is new here was there before the run, as in a generator's buffer.
        values = _named(followed, statement.reads)
        followed.sources = [run.history.latest(value) or run.current(value) for value in values]
        if statement.writes and followed.sources:
            run.history.protect()
    elif statement:
        followed.has_gaps = True


def _named(followed: Followed, names: Sequence[str]) -> list[Image]:
    values = followed.frame.f_locals if names else {}
    return [picture for name in names for picture in pictures_in(values.get(name), 3)]


def _name_its_file(run: Run, version: Version, followed: Followed, done: Statement) -> None:
    """For an image that a reader in C has made, from a path that the statement names."""
    if not version.sources and not version.file:
        version.file = reading.note_file(run, map(followed.frame.f_locals.get, done.reads))


def _leave(
    run: Run, call: Observed | None, given: calls.Given, result: object, error: BaseException | None
) -> None:
    followed, values = run.followed[-1], pictures_in(result)
    try:
        if followed.statement and followed.statement.writes:
            run.may_have_written(followed.where)
        for value in values:
            run.current(value)
        _go_on(run, followed, None)
    finally:
        run.followed.pop()
        if call:
            calls.close_call(run, call, given, result, error)
    run.hand_back([version for version in map(run.history.latest, values) if version], given)
