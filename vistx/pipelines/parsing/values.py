"""What an expression can stand for, besides Python's own numbers, strings, lists and dicts."""

import ast
from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vistx.steps.entry import Entry

Value = Any
"""Whatever an expression of the user's script stands for."""
Scope = ChainMap[str, Value]
OPAQUE = "only running it shows its steps"


class Arguments(NamedTuple):
    positional: list[Value]
    keywords: dict[Value, Value]  # `...` holds what is spread into them from elsewhere


@dataclass(eq=False)
class Unknown:
    """Something that the text does not settle."""

    code: str
    needs: tuple[str, ...]  # the names whose values would settle it
    path: str = ""  # the dotted name that it may stand for, with import aliases undone
    is_imported: bool = False
    problem: str = ""  # an error, which counts only if a step uses the value
    attributes: dict[str, Value] = field(default_factory=dict)
    note: str = ""  # why it cannot be read as a step

    @classmethod
    def named(cls, name: str) -> "Unknown":
        return cls(name, (name,))


@dataclass(eq=False)
class CatalogCall:
    """A call of a transform of the catalog."""

    entry: Entry
    node: ast.Call
    positional: list[Value]
    keywords: dict[str, Value]
    name: str = ""
    depth: int = 0  # Of the call in which it was named. The caller's name for it is the better one.
    is_passed: bool = False  # whether it was given to something as its transform
    keyword: str = ""  # under which it was given to something
    gets_pil: bool = False  # whether that is one of torchvision's datasets, with its own loader
    is_called: bool = False

    @property
    def code(self) -> str:
        return ast.unparse(self.node)

    @property
    def is_compose(self) -> bool:
        return self.entry.title == "Compose"

    @property
    def is_sequence(self) -> bool:
        return self.is_compose and self.keywords.get("p", 1) == 1

    @property
    def inner(self) -> Value:
        """The list of a container; the very one, since scripts append to it afterwards."""
        if "transforms" not in self.entry.params:
            return []
        return self.positional[0] if self.positional else self.keywords.get("transforms", [])


@dataclass(eq=False)
class Function:
    name: str
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    owner: Value = None  # the `self` of a method

    @property
    def body(self) -> list[ast.stmt]:
        body = self.node.body
        return body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]


@dataclass(eq=False)
class Class:
    name: str
    attributes: dict[str, Value]
    instance: Unknown | None = None  # the first that the text makes


class Array(tuple[float, ...]):
    """A NumPy array or a tensor of numbers, whose arithmetic is by element."""


def leaves(value: Value) -> list[Value]:
    """What is inside lists, tuples and dicts. Each is opened once, since they may share parts."""
    found, seen, waiting = [], set(), [value]
    for each in waiting:
        if not isinstance(each, list | tuple | dict):
            found.append(each)
        elif id(each) not in seen:
            seen.add(id(each))
            waiting += each.values() if isinstance(each, dict) else each
    return found


def needs_of(value: Value) -> tuple[str, ...]:
    unknown = (leaf for leaf in leaves(value) if isinstance(leaf, Unknown))
    return tuple(dict.fromkeys(name for each in unknown for name in each.needs))


def holds_steps(value: Value) -> bool:
    return any(isinstance(leaf, CatalogCall) for leaf in leaves(value))
