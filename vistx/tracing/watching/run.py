"""What the parts of the watcher share while one item is made."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from types import FrameType
from typing import Any, NamedTuple

from vistx.data.generators import Generator
from vistx.data.layout import Image, shape_of
from vistx.data.randomness import RandomState
from vistx.data.sample import pictures_in
from vistx.data.schema import Schema
from vistx.errors import T
from vistx.steps.effects import Transform
from vistx.tracing.watching.code import Code, Role, Statement
from vistx.tracing.watching.history import History, Observed, Version, has_changed
from vistx.tracing.watching.retries import Caught
from vistx.tracing.watching.stores import may_be_store

Hook = Callable[[FrameType, str, Any], Any]
"""A frame's trace function."""
Leave = Callable[[object, BaseException | None], None]
"""Is given a call's result, and its error if it has no result."""
Guard = Callable[[Transform, Image, int], None]
"""Is given a step, its image and the bytes held so far, and raises to refuse it."""

_MOST_CALLS = 200
"""A statement that calls one function more often, and reads no image, loops over boxes."""


class Refused(BaseException):
    """A guard stops a run with this, past any `except Exception` of the dataset."""


class Failure(NamedTuple):
    error: BaseException | None  # None if the call returned None
    call: Observed
    given: Version
    inside: tuple[Observed, ...]


class Followed:
    """A frame of the dataset's own code."""

    def __init__(self, code: Code, frame: FrameType) -> None:
        self.code, self.frame = code, frame
        self.statement: Statement | None = None
        self.sources: list[Version] = []  # what the statement in hand has read or been given
        self.has_gaps = False  # whether some statements ran unseen

    @property
    def where(self) -> str:
        return self.code.place(self.statement.line if self.statement else self.frame.f_lineno)


class Run:
    def __init__(
        self,
        seed: int,
        *,
        is_thorough: bool,
        keeps_own_seeds: bool = False,
        generators: Sequence[Generator] = (),
    ) -> None:
        """If thorough, it keeps what is needed to run any step again."""
        self.seed, self.is_thorough = seed, is_thorough
        self.keeps_own_seeds = keeps_own_seeds
        self.generators = generators  # to seed at the start, besides the global ones
        self.guard: Guard | None = None
        self.schema = Schema()  # of the dataset
        self.history, self.files = History(copies=is_thorough), list[str]()
        self.followed: list[Followed] = []
        self.is_inside = False  # a library's step or reader, which is not looked into
        self.running: Observed | None = None  # that step
        self.encoded: Version | None = None  # the last that was written to a file or to memory
        self.failure: Failure | None = None
        self.caught: list[Caught] = []
        self.own_error: Exception | None = None
        self.afterwards = ExitStack()
        self.seeded: set[int] = set()  # the ids of steps and their generators
        self.budgets: dict[int, float] = {}  # by a statement's id
        self.calls = Counter[tuple[int, int]]()  # those since an image was last read
        self.start: RandomState | None = None  # None once anything has been drawn
        self._last_write, self._written = "", 0

    @property
    def where(self) -> str:
        users = (each for each in reversed(self.followed) if each.code.role is Role.USERS)
        return next((each.where for each in users), "")

    def count_call(self, function: object) -> bool:
        """Count a call, and return whether to look into it, which copies its images and targets."""
        statement = self.followed[-1].statement if self.followed else None
        key = id(function), id(statement)
        self.calls[key] += 1
        return self.calls[key] <= _MOST_CALLS

    def has_drawn(self) -> bool:
        if self.start and not RandomState.capture().is_at(self.start):
            self.start = None
        return self.start is None

    def may_have_written(self, where: str) -> None:
        self._last_write, self._written = where, len(self.history.versions)

    def current(self, value: Image) -> Version:
        """A new version, if statements have made or changed it."""
        known, followed = self.history.latest(value), next(reversed(self.followed), None)
        if known and (known.order >= self._written or not has_changed(known)):
            return known
        sources = [*followed.sources] if followed else []
        if known:
            version = self.history.add(value, [*sources, known], self._last_write)
        else:
            is_latest = (self.history.latest(each.value) is each for each in sources)
            sources = [
                self.current(x.value) if new else x
                for x, new in zip(sources, [*is_latest], strict=True)
            ]
            statement = followed.statement if followed else None
            may_be_held = not (statement and statement.allocates)
            is_read = followed and followed.code.role is Role.USERS and not followed.has_gaps
            if not (sources or is_read or (may_be_held and may_be_store(value))):
                sources = self.history.recent
            version = self.history.add(value, sources, self.where, may_be_held=may_be_held)
        resized = (each for each in version.sources if shape_of(each.image) != shape_of(value))
        version.is_random = any(resized) and self.has_drawn()
        return version

    def given(self, *arguments: Mapping[str, object]) -> list[Version]:
        values = (value for named in arguments for value in named.values())
        return [self.current(picture) for value in values for picture in pictures_in(value, 3)]

    def hand_back(self, made: Sequence[Version], given: Sequence[Version]) -> None:
        """To the statement that made the call."""
        if made and self.followed:
            kept = (each for each in self.followed[-1].sources if each not in given)
            self.followed[-1].sources = [*made, *kept]

    def fail(self, error: BaseException | None, call: Observed, given: Version) -> None:
        """The innermost call is to blame, or one before it that returned None."""
        if not (self.failure and self.failure.error in (error, None)):
            self.failure = Failure(error, call, given, self.history.inside)

    def note_error(self, error: BaseException) -> None:
        """Note an error in a followed frame, which may yet catch it."""
        is_new = not self.caught or self.caught[-1].error is not error
        if is_new and isinstance(error, Exception) and not isinstance(error, StopIteration):
            is_from_step = self.failure is not None and self.failure.error is error
            self.caught.append(Caught(error, self.files[-1] if self.files else None, is_from_step))

    def safely(self, function: Callable[..., T], *arguments: object) -> T | None:
        """The watcher's own errors must never become the dataset's."""
        try:
            return function(*arguments)
        except Exception as error:
            self.own_error = error
            return None

    def until_return(self, frame: FrameType, leave: Leave) -> Hook:
        frame.f_trace_lines, errors = False, [None]

        def hook(frame: FrameType, event: str, argument: Any) -> None:
            if event == "exception":
                errors[0] = argument[1]
            elif event == "return":
                self.safely(leave, argument, errors.pop() if argument is None else None)

        return hook
