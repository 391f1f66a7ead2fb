"""What the watcher needs to know of a function, read once from its code."""

import dis
import os
import re
import traceback
from enum import Enum, auto
from types import CellType, FrameType, FunctionType
from typing import NamedTuple

from vistx._compat import cached_property
from vistx.data.user_code import is_users
from vistx.steps.adapters.functions import FUNCTIONS, WRITES_IN_PLACE

_READS = re.compile("open|read|load|decode|parse|from_?file")
_DECORATES = re.compile("_*(wrap|decor|inner|fixed_func)")
_ALLOCATES = re.compile("(new_)?(zeros|ones|empty|full)(_like)?")
_EXPRESSIONS = ("CALL", "BUILD", "BINARY")
_VARARGS, _VARKEYWORDS = 0x04, 0x08


class Role(Enum):
    USERS = auto()  # followed statement by statement
    ITEM = auto()  # a library dataset's __getitem__, which is followed too
    OBJECT = auto()  # the call of a library's object, which may be a step
    READER = auto()
    FUNCTION = auto()  # a step, if the user's code gives it an image


class Statement(NamedTuple):
    line: int
    reads: tuple[str, ...]  # of its local variables
    names: tuple[str, ...]
    writes: bool  # whether it may change an image in place
    allocates: bool  # whether it makes a blank array


class Code:
    def __init__(self, frame: FrameType) -> None:
        self.code, self.name = frame.f_code, frame.f_code.co_name
        self.library = str(frame.f_globals.get("__name__")).partition(".")[0]
        self.is_decorator = bool(_DECORATES.match(self.name))
        self.is_call = (
            self.name.rpartition(".")[2] in ("__call__", "forward") and self.code.co_argcount > 0
        )
        self.effect = FUNCTIONS.get((self.library, self.name))
        self.writes = self.library == "PIL" and self.name in WRITES_IN_PLACE
        self.role = self._role()

    def _role(self) -> Role | None:
        if is_users(self.code.co_filename) and self.library != "vistx":
            return Role.USERS
        if self.is_call or self.name == "__getitem__":
            return Role.OBJECT if self.is_call else Role.ITEM
        if self.is_decorator:
            return None
        if _READS.search(self.name) and self.library not in ("importlib", "_frozen_importlib"):
            return Role.READER
        return Role.FUNCTION if self.name[0].isalpha() else None

    def place(self, line: int | None) -> str:
        """Without the folder, which a public server must not show."""
        return f"{os.path.basename(self.code.co_filename)}:{line}"

    @cached_property
    def statements(self) -> dict[int, Statement]:
        """By each of their lines. Those that an expression spans are one statement."""
        located = [(x.positions, x) for x in dis.get_instructions(self.code) if x.positions]
        joined = {
            line
            for (first, last, _, _), each in located
            if first and last and each.opname.startswith(_EXPRESSIONS)
            for line in range(first + 1, last + 1)
        }
        by_start: dict[int, list[tuple[int, dis.Instruction]]] = {}
        for (line, *_), each in located:
            if start := line:
                while start in joined:
                    start -= 1
                by_start.setdefault(start, []).append((line, each))
        found: dict[int, Statement] = {}
        for start, group in by_start.items():
            found |= dict.fromkeys(
                (line for line, _ in group), _statement(start, [x for _, x in group])
            )
        return found

    def arguments(self, frame: FrameType) -> tuple[dict[str, object], dict[str, object]]:
        """Those to pass by position, and by keyword."""
        code, values = self.code, frame.f_locals
        named = code.co_argcount + code.co_kwonlyargcount
        positional = {name: values.get(name) for name in code.co_varnames[: code.co_argcount]}
        keywords = {name: values.get(name) for name in code.co_varnames[code.co_argcount : named]}
        if has_more := bool(code.co_flags & _VARARGS):
            positional |= {
                f"*{n}": x for n, x in enumerate(values.get(code.co_varnames[named], ()))
            }
        if code.co_flags & _VARKEYWORDS:
            keywords |= values.get(code.co_varnames[named + has_more], {})
        return positional, keywords

    def function(self, frame: FrameType) -> FunctionType:
        """A frame does not say which function it runs, but has all that makes one."""
        cells = tuple(CellType(frame.f_locals.get(name)) for name in self.code.co_freevars)
        return FunctionType(self.code, frame.f_globals, closure=cells)


_CODES: dict[int, Code] = {}


def code_of(frame: FrameType) -> Code:
    # By identity, since hashing code is slow. Each keeps its code alive.
    if (code := _CODES.get(key := id(frame.f_code))) is None:
        if len(_CODES) > 50_000:
            _CODES.clear()
        code = _CODES[key] = Code(frame)
    return code


def users_line(error: BaseException) -> str:
    """The innermost line of the user's code that an error passed through, if any."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{os.path.basename(error.filename)}:{error.lineno}"
    passed = [(code_of(frame), line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return next((x.place(line) for x, line in reversed(passed) if x.role is Role.USERS), "")


def _statement(line: int, instructions: list[dis.Instruction]) -> Statement:
    reads, stores = list[str](), list[str]()
    for each in instructions:
        # From Python 3.13, one instruction may load or store two variables.
        names = each.argval if type(each.argval) is tuple else [each.argval]
        for kind, name in zip(
            re.findall("(LOAD|STORE)_(?:FAST|DEREF)", each.opname), names, strict=False
        ):
            (reads if kind == "LOAD" else stores).append(name)
    writes = any(
        x.opname in ("STORE_SUBSCR", "STORE_SLICE", "POP_TOP")
        or (x.opname == "BINARY_OP" and x.argrepr.endswith("="))
        or (x.opname in ("LOAD_METHOD", "LOAD_ATTR") and re.fullmatch("[a-z_]+[a-z]_", x.argval))
        for x in instructions
    )
    allocates = any(_ALLOCATES.fullmatch(x.argval) for x in instructions if type(x.argval) is str)
    names = (*dict.fromkeys(reads + stores),)
    return Statement(line, (*dict.fromkeys(reads),), names, writes, allocates)
