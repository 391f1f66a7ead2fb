"""Find out from a function's bytecode what each statement reads, assigns and may overwrite.

For `canvas[:h, :w] = tile`, the `Statement` says that it reads `tile`, `canvas`, `h` and `w`, and
that it may write in place. The watcher then looks at those four variables, and at no others.
"""

import dis
import re
from collections import defaultdict
from types import CodeType
from typing import NamedTuple

# These functions make a blank image: `np.zeros`, `torch.full_like`, `Image.new` and so on.
_ALLOCATOR_NAME = re.compile("new|(new_)?(zeros|ones|empty|full)(_like)?")
# In torch, a method that ends in an underscore works in place, as `div_` does.
_IN_PLACE_METHOD_NAME = re.compile("[a-z_]+[a-z]_")
# These instructions access a local variable, or a variable of a closure.
_VARIABLE_ACCESS = re.compile("(LOAD|STORE)_(?:FAST|DEREF)")
# An instruction whose name begins like this has the position of its whole expression.
_EXPRESSION_OPNAMES = ("CALL", "BUILD", "BINARY", "STORE_SUBSCR", "STORE_SLICE")


class Statement(NamedTuple):
    """This describes one statement of a function.

    Attributes:
        line: The number of the statement's first line.
        reads: The local variables that it reads.
        variables: The local variables that it reads or assigns to.
        may_write: Whether it may change an image in place.
        is_update: Whether it has an operator such as `+=`, which moves no pixel.
        allocates: Whether it makes a blank image.
    """

    line: int
    reads: tuple[str, ...]
    variables: tuple[str, ...]
    may_write: bool
    is_update: bool
    allocates: bool


def find_statements(code: CodeType) -> dict[int, Statement]:
    """Return the statement on each line. The lines that one expression spans share a statement."""
    located_instructions = []
    continuation_lines: set[int] = set()
    for instruction in dis.get_instructions(code):
        positions = instruction.positions
        if not positions or not positions.lineno:
            continue
        located_instructions.append((positions.lineno, instruction))
        if positions.end_lineno and instruction.opname.startswith(_EXPRESSION_OPNAMES):
            continuation_lines.update(range(positions.lineno + 1, positions.end_lineno + 1))

    first_line_of = {}
    instructions_by_first_line = defaultdict(list)
    for line, instruction in located_instructions:
        first_line = line
        while first_line in continuation_lines:
            first_line -= 1
        first_line_of[line] = first_line
        instructions_by_first_line[first_line].append(instruction)

    statements = {}
    for first_line, instructions in instructions_by_first_line.items():
        statements[first_line] = _describe_statement(first_line, instructions)
    return {line: statements[first_line] for line, first_line in first_line_of.items()}


def _describe_statement(line: int, instructions: list[dis.Instruction]) -> Statement:
    reads: list[str] = []
    assigned: list[str] = []
    words: list[str] = []  # every name and string in the statement
    for instruction in instructions:
        operand = instruction.argval
        if type(operand) is str:
            words.append(operand)

        # From Python 3.13, one instruction may load or store two variables.
        names = operand if type(operand) is tuple else [operand]
        accesses = _VARIABLE_ACCESS.findall(instruction.opname)
        for access, name in zip(accesses, names, strict=False):
            if access == "LOAD":
                reads.append(name)
            else:
                assigned.append(name)

    return Statement(
        line,
        reads=tuple(dict.fromkeys(reads)),
        variables=tuple(dict.fromkeys(reads + assigned)),
        may_write=any(map(_may_write, instructions)),
        is_update=any(map(_is_update, instructions)),
        allocates=any(map(_ALLOCATOR_NAME.fullmatch, words)),
    )


def _is_update(instruction: dis.Instruction) -> bool:
    """Return True for an operator such as `+=` or `/=`."""
    return instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("=")


def _may_write(instruction: dis.Instruction) -> bool:
    """Return True for `x[...] = y`, `x /= y`, `x.div_(y)`, and a call whose result is dropped."""
    if _is_update(instruction):
        return True
    if instruction.opname in ("LOAD_METHOD", "LOAD_ATTR"):
        return bool(_IN_PLACE_METHOD_NAME.fullmatch(instruction.argval))
    return instruction.opname in ("STORE_SUBSCR", "STORE_SLICE", "POP_TOP")
