"""What the watcher needs to know of a function, read once from its code."""

import dis
import os
import re
import traceback
from collections import defaultdict
from enum import Enum, auto
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CellType, FrameType, FunctionType
from typing import NamedTuple

from vistx._compat import cached_property
from vistx.data.user_code import is_users
from vistx.steps.adapters.functions import FUNCTION_EFFECTS, PIL_WRITES_IN_PLACE

_READER_NAME = re.compile("open|read|load|decode|parse|from_?file")
_DECORATOR_NAME = re.compile("_*(wrap|decor|inner|fixed_func)")
_ALLOCATOR_NAME = re.compile("new|(new_)?(zeros|ones|empty|full)(_like)?")
_IN_PLACE_METHOD = re.compile("[a-z_]+[a-z]_")
_VARIABLE_ACCESS = re.compile("(LOAD|STORE)_(?:FAST|DEREF)")
_EXPRESSIONS = ("CALL", "BUILD", "BINARY", "STORE_SUBSCR", "STORE_SLICE")
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<genexpr>")
# Its functions bear the names of those in C, and only hand their arguments back.
_NUMPY_DISPATCHERS = f"core{os.sep}multiarray.py"
_THREAD_LIBRARIES = ("threading", "concurrent")
# Code that is made anew for each item, as by `exec`, would fill the memory.
_MAX_KNOWN_CODES = 50_000


class CodeKind(Enum):
    USERS = auto()  # followed statement by statement
    ITEM = auto()  # a library dataset's __getitem__, which is followed too
    OBJECT = auto()  # the call of a library's object, which may be a step
    READER = auto()
    FUNCTION = auto()  # a step, if the user's code gives it an image
    THREADING = auto()  # may hand work to another thread, or wait for one


class Statement(NamedTuple):
    """One statement of a function.

    Attributes:
        line: Its first.
        reads: The local variables that it reads.
        names: Those, and the ones that it assigns to.
        writes: Whether it may change an image in place.
        updates: Whether it does so with an operator such as `+=`, which moves no pixel.
        allocates: Whether it makes a blank array.
    """

    line: int
    reads: tuple[str, ...]
    names: tuple[str, ...]
    writes: bool
    updates: bool
    allocates: bool


class Arguments(NamedTuple):
    """The arguments of a running call, by their names."""

    positional: dict[str, object]
    keywords: dict[str, object]


class Code:
    """A function's code, and how the watcher treats a call of it."""

    def __init__(self, frame: FrameType) -> None:
        self.code = frame.f_code
        self.name = self.code.co_name
        self.library = str(frame.f_globals.get("__name__")).partition(".")[0]
        self.is_decorator = bool(_DECORATOR_NAME.match(self.name))
        has_call_name = self.name.rpartition(".")[2] in ("__call__", "forward")
        self.is_object_call = has_call_name and self.code.co_argcount > 0
        self.has_reader_name = bool(_READER_NAME.search(self.name))
        self.is_comprehension = self.name in _COMPREHENSIONS
        self.effect = FUNCTION_EFFECTS.get((self.library, self.name))
        self.writes = self.library == "PIL" and self.name in PIL_WRITES_IN_PLACE
        self.kind = self._kind()

    def _kind(self) -> CodeKind | None:
        if is_users(self.code.co_filename) and self.library != "vistx":
            return CodeKind.USERS
        if self.library in _THREAD_LIBRARIES:
            return CodeKind.THREADING
        if self.is_object_call:
            return CodeKind.OBJECT
        if self.name == "__getitem__":
            return CodeKind.ITEM
        if self.is_decorator or self.code.co_filename.endswith(_NUMPY_DISPATCHERS):
            return None
        is_import = self.library in ("importlib", "_frozen_importlib")
        if self.has_reader_name and not is_import:
            return CodeKind.READER
        return CodeKind.FUNCTION if self.name[0].isalpha() else None

    def place(self, line: int | None) -> str:
        """Return "file:line" without the folder, which a public server must not show."""
        return f"{os.path.basename(self.code.co_filename)}:{line}"

    @cached_property
    def statements(self) -> dict[int, Statement]:
        """The statement on each line. The lines that one expression spans are one statement."""
        located = []
        continued: set[int] = set()
        for instruction in dis.get_instructions(self.code):
            first, last = (instruction.positions or (None, None))[:2]
            if first:
                located.append((first, instruction))
            if first and last and instruction.opname.startswith(_EXPRESSIONS):
                continued.update(range(first + 1, last + 1))

        starts = {}
        instructions = defaultdict(list)
        for line, instruction in located:
            start = line
            while start in continued:
                start -= 1
            starts[line] = start
            instructions[start].append(instruction)
        by_start = {start: _statement(start, each) for start, each in instructions.items()}
        return {line: by_start[start] for line, start in starts.items()}

    def arguments(self, frame: FrameType) -> Arguments:
        code = self.code
        values = frame.f_locals
        names = code.co_varnames
        count = code.co_argcount + code.co_kwonlyargcount
        positional = {name: values.get(name) for name in names[: code.co_argcount]}
        keywords = {name: values.get(name) for name in names[code.co_argcount : count]}
        if code.co_flags & CO_VARARGS:
            for place, value in enumerate(values.get(names[count], ())):
                positional[f"*{place}"] = value
            count += 1
        if code.co_flags & CO_VARKEYWORDS:
            keywords |= values.get(names[count], {})
        return Arguments(positional, keywords)

    def function(self, frame: FrameType) -> FunctionType:
        """Rebuild the function that a frame runs, of which it holds all the parts."""
        cells = tuple(CellType(frame.f_locals.get(name)) for name in self.code.co_freevars)
        return FunctionType(self.code, frame.f_globals, closure=cells)


_CODES: dict[int, Code] = {}


def code_of(frame: FrameType) -> Code:
    # By identity, since hashing code is slow. Each entry keeps its code alive.
    key = id(frame.f_code)
    code = _CODES.get(key)
    if code is None:
        if len(_CODES) > _MAX_KNOWN_CODES:
            _CODES.clear()
        code = _CODES[key] = Code(frame)
    return code


def users_line(error: BaseException) -> str:
    """Return the innermost line of the user's code that an error passed through, if any."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{os.path.basename(error.filename)}:{error.lineno}"
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        code = code_of(frame)
        if code.kind is CodeKind.USERS:
            place = code.place(line)
    return place


def _statement(line: int, instructions: list[dis.Instruction]) -> Statement:
    reads: list[str] = []
    stores: list[str] = []
    for each in instructions:
        # From Python 3.13, one instruction may load or store two variables.
        names = each.argval if type(each.argval) is tuple else [each.argval]
        for access, name in zip(_VARIABLE_ACCESS.findall(each.opname), names, strict=False):
            (reads if access == "LOAD" else stores).append(name)
    words = [each.argval for each in instructions if type(each.argval) is str]
    return Statement(
        line,
        reads=tuple(dict.fromkeys(reads)),
        names=tuple(dict.fromkeys(reads + stores)),
        writes=any(map(_may_write, instructions)),
        updates=any(map(_is_update, instructions)),
        allocates=any(map(_ALLOCATOR_NAME.fullmatch, words)),
    )


def _is_update(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("=")


def _may_write(instruction: dis.Instruction) -> bool:
    """Return True for `x[...] = y`, `x /= y`, `x.div_(y)`, and a call whose result is dropped."""
    if _is_update(instruction):
        return True
    if instruction.opname in ("LOAD_METHOD", "LOAD_ATTR"):
        return bool(_IN_PLACE_METHOD.fullmatch(instruction.argval))
    return instruction.opname in ("STORE_SUBSCR", "STORE_SLICE", "POP_TOP")
