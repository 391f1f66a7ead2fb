"""Search the objects that the user's dataset, transform or model refers to, directly or not.

This is how vistx finds state that it must seed or restore, such as the generator in

    rng = np.random.default_rng()
    transform = v2.Lambda(lambda image: image + rng.normal())

The search goes from `transform` to its attribute `lambd`, and from that function to the global
`rng` which its code names. `gc.get_referents` would go on to every global of the module instead,
and from there to the whole program.
"""

import gc
import inspect
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, ModuleType

from vistx.data.randomness.global_state import Generator
from vistx.data.user_code import is_users_definition

# Only this many entries of a list or a dict are searched. A longer one is probably a list of
# samples, whose entries are all alike.
_MAX_ENTRIES = 64


def reachable(
    roots: Iterable[object],
    *,
    should_visit: Callable[[object], bool],
    limit: int,
    leaf_types: tuple[type, ...] = (),
) -> list[object]:
    """Return the roots and the objects that they lead to, the nearest first, and each once.

    Args:
        roots: The objects to start from.
        should_visit: Returns whether to include an object and to search inside it.
        limit: The search stops when it has found this many objects.
        leaf_types: Objects of these types are included, but not searched.
    """
    found: dict[int, object] = {}
    waiting = deque(roots)
    while waiting and len(found) < limit:
        value = waiting.popleft()
        if id(value) in found:
            continue
        if isinstance(value, leaf_types):
            found[id(value)] = value
        elif should_visit(value):
            found[id(value)] = value
            waiting.extend(_held_by(value))
    return list(found.values())


def _held_by(value: object) -> Iterable[object]:
    """Return the entries, attributes, closure or named globals that an object holds itself.

    Sets, deques, `__slots__` and the attributes of a subclass of dict or list are not looked into.
    """
    if isinstance(value, dict):
        return islice(value.values(), _MAX_ENTRIES)
    if isinstance(value, list | tuple):
        return islice(value, _MAX_ENTRIES)
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, type):
        if not is_users_definition(value):
            return ()
        return [*value.__bases__, *vars(value).values()]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, FunctionType):
        cells = value.__closure__ or ()
        closure = gc.get_referents(*cells)  # the cells' contents, skipping any empty cell
        return [*closure, value.__defaults__, value.__kwdefaults__, *named_globals(value)]
    if inspect.isroutine(value):  # a method, or a decorator's wrapper
        return [getattr(value, name, None) for name in ("__self__", "__func__", "__wrapped__")]
    return [*getattr(value, "__dict__", {}).values(), type(value)]


def named_globals(function: FunctionType) -> list[object]:
    """Return the values of the globals that a function's code uses.

    For the user's functions, this includes globals of the user's other modules, such as
    `utils.rng`. For a library's function, only random generators are returned.
    """
    names = _names_in(function.__code__)
    values = [function.__globals__.get(name) for name in names]
    if not is_users_definition(function):
        return [value for value in values if isinstance(value, Generator)]
    # The names include attributes: `utils.rng` gives both "utils" and "rng".
    modules = [value for value in values if isinstance(value, ModuleType)]
    for module in modules:
        if is_users_definition(module):
            values += [vars(module).get(name) for name in names]
    return values


def _names_in(code: CodeType) -> list[str]:
    """Return the names in a function's code, and in its comprehensions and inner functions."""
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _names_in(constant)
    return names
