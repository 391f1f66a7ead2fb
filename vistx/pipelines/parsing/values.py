"""The values that expressions have while a script is parsed, without being executed.

    The expression                      Its value
    2 * 128                             256
    T.Resize(256)                       a CatalogCall, since Resize is in `vistx.steps.catalog`
    args.size * 2                       Unknown(code="args.size * 2", needs=("args.size",))

A name such as "args.size" is a *field*: the caller can supply its value, as in
`parse_python(text, values={"args.size": 224})`.

Numbers, strings, None, lists, tuples and dicts are ordinary Python objects. A list is shared and
changed in place as in Python, so a step that the script appends later still reaches its Compose.
"""

import ast
from collections import ChainMap
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, TypeGuard

from vistx.steps.entry import Entry

Value: TypeAlias = object
"""A plain value, an instance of a class in this module, or the caller's value for a field."""

Scope = ChainMap[str, Value]
"""The visible variables. The first map has the local variables, and the last the module's."""

SPREAD_KEY = Ellipsis
"""The key under which a dict or a call's keywords store the last `**x` whose `x` is unknown."""

OPAQUE_NOTE = "only running it shows its steps"
"""What the user is told of a call that hides a whole pipeline, like timm's `create_transform`."""

DEFAULT_NAME = "transform"
"""The name of a pipeline that the script does not name."""


@dataclass(eq=False)
class Unknown:
    """A value that the script's source does not determine.

    That is one of:

    - a value that the caller could supply, which has `needs`
    - a module or a class in it, which has a `path`, since nothing is ever imported
    - an expression that has failed, which has a `problem`
    - an instance of one of the script's classes, which has `attributes`

    Attributes:
        code: The expression, such as "args.size * 2".
        needs: The fields whose values would determine it, such as ("args.size",).
        path: The dotted name that it may refer to, with import aliases undone, such as
            "torchvision.transforms.Resize" for `T.Resize`.
        is_imported: Whether `path` comes from an import, and is not just a name left undefined.
        problem: The error that evaluating it gave. That is raised only if a step uses the value.
        attributes: What the script has assigned to its attributes, as in `self.size = 224`.
        note: What to tell the user if it is used as a transform. Unlike `problem`, it is no error.
    """

    code: str
    needs: tuple[str, ...] = ()
    path: str = ""
    is_imported: bool = False
    problem: str = ""
    attributes: dict[str, Value] = field(default_factory=dict)
    note: str = ""

    @classmethod
    def for_field(cls, name: str) -> "Unknown":
        """Return the Unknown that a value for this one name would determine."""
        return cls(name, needs=(name,))


class ArgumentValues(NamedTuple):
    """The evaluated arguments of a call. The keywords may contain `SPREAD_KEY`."""

    positional: list[Value]
    keywords: dict[Value, Value]


@dataclass(eq=False)
class CatalogCall:
    """A call such as `T.Resize(256)`, which constructs a transform that is in the catalog.

    The attributes from `name` on are filled in as the script goes on to use the transform. They
    decide which transforms are shown as pipelines, under what name and for what purpose.

    Attributes:
        entry: The catalog's description of the transform's class.
        node: The call in the syntax tree.
        positional: The positional arguments, still unchecked.
        keywords: The keyword arguments, still unchecked.
        name: What the script calls the transform, such as the variable that it is assigned to.
        naming_depth: How deep in the script's calls it got that name. A shallower name wins.
        is_given_as_transform: Whether it was given to some call as `transform=` or `transforms=`.
        given_as: The first keyword under which it was given to a call, such as "target_transform".
        gets_pil: Whether it was given to one of torchvision's datasets with the default loader.
        is_called: Whether the script itself calls the transform, as in `resize(image)`.
    """

    entry: Entry
    node: ast.Call
    positional: list[Value]
    keywords: dict[Value, Value]
    name: str = ""
    naming_depth: int = 0
    is_given_as_transform: bool = False
    given_as: str = ""
    gets_pil: bool = False
    is_called: bool = False

    @property
    def code(self) -> str:
        """The call as text."""
        return ast.unparse(self.node)

    @property
    def is_compose(self) -> bool:
        """Whether the transform is any library's Compose."""
        return self.entry.title == "Compose"

    @property
    def is_plain_compose(self) -> bool:
        """Whether it is a Compose that always runs, unlike `A.Compose(..., p=0.5)`."""
        return self.is_compose and self.keywords.get("p", 1) == 1

    @property
    def inner(self) -> Value:
        """The steps of a container. It is not a copy, since scripts append to the list later."""
        if "transforms" not in self.entry.params:
            return []
        if self.positional:
            return self.positional[0]
        return self.keywords.get("transforms", [])


@dataclass(eq=False)
class ScriptFunction:
    """A function, a method or a lambda that the script defines.

    Attributes:
        name: Its name, or the code of a lambda.
        node: Its definition in the syntax tree.
        scope: The variables that its body sees besides its own.
        owner: The `self` or `cls` of a bound method.
    """

    name: str
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    owner: "Unknown | ScriptClass | None" = None

    @property
    def body(self) -> list[ast.stmt]:
        """Its statements. A lambda's expression is given as one return statement."""
        body = self.node.body
        if isinstance(body, list):
            return body
        return [ast.copy_location(ast.Return(body), body)]


@dataclass(eq=False)
class ScriptClass:
    """A class that the script defines. An instance is an Unknown with attributes.

    Attributes:
        name: Its name.
        attributes: Its methods and class variables, the inherited ones included.
        instance: The first instance that the script makes.
    """

    name: str
    attributes: dict[str, Value]
    instance: Unknown | None = None


class Array(tuple[Value, ...]):
    """A NumPy array or a tensor of numbers, whose arithmetic is elementwise."""


@dataclass
class CallFrame:
    """The state of the module's code, or of one call of a function of the script.

    Attributes:
        function: The function that is running, or None for the module.
        name_for_result: The name for a transform that the current statement makes. That is what
            the statement assigns to, or else the function's name.
        has_returned: Whether a return statement has ended the call.
        result: What that statement returned.
        may_have_returned: Whether a return statement was in code that may or may not have run.
    """

    function: ScriptFunction | None = None
    name_for_result: str = DEFAULT_NAME
    has_returned: bool = False
    result: Value = None
    may_have_returned: bool = False


def is_scalar(value: Value) -> TypeGuard[int | float | str | None]:
    """Return whether a value is None, a bool, a number or a string."""
    return value is None or isinstance(value, int | float | str)


def as_sequence(value: Value) -> list[Value] | tuple[Value, ...]:
    """Return a list or a tuple as it is, and any other value in a list of its own."""
    if isinstance(value, list | tuple):
        return value
    return [value]


def leaves(value: Value) -> list[Value]:
    """Return the non-container values in nested lists, tuples and dicts, outermost first.

    Each container is opened only once, since containers may share parts or contain themselves.
    """
    found = []
    opened_ids = set()
    queue = [value]
    for item in queue:  # the queue grows as containers are opened
        if not isinstance(item, list | tuple | dict):
            found.append(item)
        elif id(item) not in opened_ids:
            opened_ids.add(id(item))
            queue += item.values() if isinstance(item, dict) else item
    return found


def needs_of(value: Value) -> tuple[str, ...]:
    """Return the fields that the Unknowns inside a value need, each once."""
    names: list[str] = []
    for leaf in leaves(value):
        if isinstance(leaf, Unknown):
            names += leaf.needs
    return tuple(dict.fromkeys(names))


def first_problem(value: Value) -> str:
    """Return the first error that an Unknown inside a value carries, or ""."""
    for leaf in leaves(value):
        if isinstance(leaf, Unknown) and leaf.problem:
            return leaf.problem
    return ""


def holds_steps(value: Value) -> bool:
    """Return whether a value is a transform of the catalog, or has one anywhere inside."""
    return any(isinstance(leaf, CatalogCall) for leaf in leaves(value))
