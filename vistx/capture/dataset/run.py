"""What the parts of the watcher share while one item is made."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from types import FrameType
from typing import Any, NamedTuple, Self

from vistx.capture.dataset.code import Arguments, Code, CodeKind, Statement
from vistx.capture.dataset.history import History, ImageSnapshot, RecordedCall, has_changed
from vistx.capture.dataset.retries import Caught
from vistx.capture.dataset.stores import may_be_store
from vistx.data.outputs.sample import pictures_in
from vistx.data.randomness.global_state import Generator, RandomState
from vistx.errors import T
from vistx.records.layout import Image, guess_axes, is_plain, planes, shape_of
from vistx.steps.effects import Transform

Hook = Callable[[FrameType, str, Any], Any]
"""A frame's trace function."""
Leave = Callable[[object, BaseException | None], None]
"""Is given a call's result, and its error if it has no result."""
Guard = Callable[[Transform, Image, int], None]
"""Is given a step, its image and the bytes held so far, and raises to refuse it."""

# A statement that calls one function more often, and reads no image, loops over boxes.
_MAX_CALLS = 200
# Pictures are looked for so deep in a variable: in a list of dicts in a dict.
_MAX_DEPTH = 3


class LimitExceeded(BaseException):
    """A guard stops a run with this, past any `except Exception` of the dataset."""


class FailedCall(NamedTuple):
    """A call that has raised, or has returned None."""

    error: BaseException | None  # None if the call returned None
    call: RecordedCall
    given: ImageSnapshot
    inside: tuple[RecordedCall, ...]


class FollowedFrame:
    """A frame of the dataset's own code."""

    def __init__(self, code: Code, frame: FrameType) -> None:
        self.code = code
        self.frame = frame
        self.statement: Statement | None = None
        self.sources: list[ImageSnapshot] = []  # what that statement has read or been handed
        self.has_gaps = False  # whether some statements ran unseen

    @property
    def values_read(self) -> list[object]:
        """What the variables hold that the statement reads."""
        names = self.statement.reads if self.statement else ()
        return [self.frame.f_locals.get(name) for name in names]

    @property
    def where(self) -> str:
        return self.code.place(self.statement.line if self.statement else self.frame.f_lineno)


class Recording:
    """The recording of one item.

    Args:
        seed: For the generators that steps own.
        full_trace: Whether to keep all that is needed to run any step again.
        needs_maps: Whether every step's source map is wanted, whatever the item holds.
        keeps_own_seeds: Whether a step to which the user has given a seed stays on that.
        generators: Those to seed at the start, besides the global ones.
    """

    def __init__(
        self,
        seed: int,
        *,
        full_trace: bool,
        needs_maps: bool = False,
        keeps_own_seeds: bool = False,
        generators: Sequence[Generator] = (),
    ) -> None:
        self.seed = seed
        self.full_trace = full_trace
        self.needs_maps = needs_maps
        self.keeps_own_seeds = keeps_own_seeds
        self.generators = generators
        self.guard: Guard | None = None
        self.is_continued = False  # by steps that draw on from where the item has left off

        # What has been seen.
        self.history = History(copies_at_once=full_trace)
        self.files: list[str] = []
        self.caught: list[Caught] = []
        self.failed_call: FailedCall | None = None
        self.own_error: Exception | None = None
        self.has_waited = False  # for another thread
        self.encoded: ImageSnapshot | None = None  # the last that was saved to a file or to memory

        # Where the dataset's thread is.
        self.followed: list[FollowedFrame] = []
        self.inside: tuple[RecordedCall, ...] = ()  # the open calls, the outermost first
        self.is_in_library = False  # in a step or a reader, which is not looked into
        self.running: RecordedCall | None = None  # that step
        self._handed_over_at = ""  # the line that has given this thread its work

        self.afterwards = ExitStack()
        self.seeded: set[int] = set()  # the ids of steps and their generators
        self.open_pipelines: list[Transform] = []  # albumentations' that the user has not seeded
        self.budgets: dict[int, float] = {}  # what is left for each statement, by its id
        self.calls = Counter[tuple[int, int]]()  # those since an image was last read
        self.start: RandomState | None = None  # None once anything has been drawn
        self.end: RandomState | None = None  # if the run is continued
        self._last_write = ""
        self._was_update = False  # whether that was by an operator such as +=
        self._before_last_write = 0  # so many snapshots are older than that

    def for_another_thread(self) -> Self:
        """Return a run that adds to the same history, from a stack of its own."""
        other = copy.copy(self)
        other.followed = []
        other._handed_over_at = self.where
        return other

    @property
    def where(self) -> str:
        """The innermost line of the user's code that is running."""
        for followed in reversed(self.followed):
            if followed.code.kind is CodeKind.USERS:
                return followed.where
        return self._handed_over_at

    def count_call(self, function: object) -> bool:
        """Count a call, and return whether to look into it, which copies its images and targets."""
        statement = self.followed[-1].statement if self.followed else None
        key = id(function), id(statement)
        self.calls[key] += 1
        return self.calls[key] <= _MAX_CALLS

    def has_drawn(self) -> bool:
        if self.start and not RandomState.capture().is_at(self.start):
            self.start = None
        return self.start is None

    def may_have_written(self, where: str, *, is_update: bool = False) -> None:
        self._last_write = where
        self._was_update = is_update
        self._before_last_write = len(self.history.snapshots)

    def pictures_in(self, value: object) -> list[Image]:
        """Return those in a variable. A long list counts only if this run has made its images."""
        is_list = isinstance(value, list | tuple) and len(value) > 0
        if is_list and self.history.latest(value[0]) and self.history.latest(value[-1]):  # type: ignore[index]
            return pictures_in(value, _MAX_DEPTH, most=len(self.history.snapshots) + _MAX_CALLS)
        return pictures_in(value, _MAX_DEPTH)

    def current(self, value: Image) -> ImageSnapshot:
        """Return the image's snapshot: a new one, if statements have made or changed it."""
        known = self.history.latest(value)
        if known and (known.order >= self._before_last_write or not has_changed(known)):
            return known
        if known:
            read = self.followed[-1].sources if self.followed else []
            snapshot = self.history.add(value, [*read, known], self._last_write, self.inside)
            snapshot.updated = known if self._was_update else None
        else:
            snapshot = self._made_by_statement(value)
        is_resized = any(shape_of(each.image) != shape_of(value) for each in snapshot.sources)
        snapshot.is_random = is_resized and self.has_drawn()
        return snapshot

    def _made_by_statement(self, value: Image) -> ImageSnapshot:
        followed = self.followed[-1] if self.followed else None
        read = self._read_by_statement()
        # The statement may have written to what it has read, before it made the new image.
        are_latest = [self.history.latest(each.value) is each for each in read]
        sources = []
        for source, is_latest in zip(read, are_latest, strict=True):
            sources.append(self.current(source.value) if is_latest else source)

        may_be_held = not (followed and followed.statement and followed.statement.allocates)
        if sources and not may_be_held and is_plain(planes(value, guess_axes(value))):
            # A blank canvas takes no more than its shape or its type from an image.
            return self.history.add(value, (), self.where, self.inside)
        was_seen = followed and followed.code.kind is CodeKind.USERS and not followed.has_gaps
        if not (sources or was_seen or (may_be_held and may_be_store(value))):
            sources = self.history.recent
        return self.history.add(value, sources, self.where, self.inside, may_be_held=may_be_held)

    def _read_by_statement(self) -> list[ImageSnapshot]:
        """A comprehension may run in a frame of its own, but is part of the statement around it."""
        read: list[ImageSnapshot] = []
        for followed in reversed(self.followed):
            read += followed.sources
            if not followed.code.is_comprehension:
                break
        return list(dict.fromkeys(read))

    def given(self, arguments: Arguments) -> list[ImageSnapshot]:
        """Return the snapshots of the pictures among a call's arguments."""
        snapshots = []
        for value in (*arguments.positional.values(), *arguments.keywords.values()):
            snapshots += [self.current(picture) for picture in self.pictures_in(value)]
        return snapshots

    def snapshots_of(self, values: Iterable[Image]) -> list[ImageSnapshot]:
        """Return the latest snapshot of each value that has one."""
        return [each for each in map(self.history.latest, values) if each]

    def hand_back(self, made: Sequence[ImageSnapshot], given: Sequence[ImageSnapshot]) -> None:
        """Tell the calling statement that it now holds a call's results, and not its arguments."""
        if made and self.followed:
            kept = [each for each in self.followed[-1].sources if each not in given]
            self.followed[-1].sources = [*made, *kept]

    def fail(self, error: BaseException | None, call: RecordedCall, given: ImageSnapshot) -> None:
        """Blame the innermost call, or one before it that returned None."""
        if not (self.failed_call and self.failed_call.error in (error, None)):
            self.failed_call = FailedCall(error, call, given, self.inside)

    def note_error(self, error: BaseException) -> None:
        """Note an error in a followed frame, which may yet catch it."""
        is_new = not self.caught or self.caught[-1].error is not error
        if is_new and isinstance(error, Exception) and not isinstance(error, StopIteration):
            is_from_step = self.failed_call is not None and self.failed_call.error is error
            self.caught.append(Caught(error, self.files[-1] if self.files else None, is_from_step))

    def safely(self, function: Callable[..., T], *arguments: object) -> T | None:
        """Call a part of the watcher, whose own errors must never become the dataset's."""
        try:
            return function(*arguments)
        except Exception as error:
            self.own_error = error
            return None

    def until_return(self, frame: FrameType, leave: Leave) -> Hook:
        """Return a hook that passes over a frame's lines, and calls `leave` when it ends."""
        frame.f_trace_lines = False
        errors = [None]

        def hook(frame: FrameType, event: str, argument: Any) -> None:
            if event == "exception":
                errors[0] = argument[1]
            elif event == "return":
                error = errors.pop()  # or it would keep its frame alive, and so this hook
                self.safely(leave, argument, error if argument is None else None)

        return hook
