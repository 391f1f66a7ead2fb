"""The few operators and pure functions that are really executed while a script is parsed.

They run only on plain values, and only within limits, since a text as short as `9 ** 9 ** 9` would
take all time and memory. A function here ends in one of three ways:

- It returns the result.
- It raises `CannotCompute`. The expression then becomes an `Unknown`, a value that the script
  does not determine.
- It raises the error that Python would, or an OverflowError at a limit. That error is reported
  only if a transform gets the value as an argument.
"""

import ast
import math
import operator
from collections.abc import Callable, Sized
from typing import TypeGuard

from vistx.limits import PASTE_ITEMS
from vistx.pipelines.parsing.values import (
    Array,
    CatalogCall,
    Unknown,
    Value,
    as_sequence,
    is_scalar,
)

# Python's integers grow without bound. With operands and exponents up to these, no power has more
# than about 4,096 bits.
_MAX_NUMBER = 2**64
_MAX_EXPONENT = 64
# round(n, -digits) computes 10 ** digits. No number here has more digits than this.
_MAX_ROUNDED_DIGITS = 20

_OPERATORS: dict[type, Callable[..., Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_COMPARISONS: dict[type, Callable[..., bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
# The functions that accept numbers, or lists of numbers.
_NUMBER_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "int": int,
    "float": float,
    "bool": bool,
    "abs": abs,
    "min": min,
    "max": max,
    "sum": sum,
    "math.floor": math.floor,
    "math.ceil": math.ceil,
    "math.sqrt": math.sqrt,
    "round": lambda number, digits=None: round(number, _limit_digits(digits)),
    "range": lambda *bounds: _list_range(range(*bounds)),
}
# The functions that accept lists, tuples and dicts with any contents.
_CONTAINER_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "list": list,
    "torch.nn.ModuleList": list,
    "nn.ModuleList": list,
    "tuple": tuple,
    "len": len,
    "zip": lambda *containers: list(zip(*containers, strict=False)),
}
# The functions that make an `Array`, a tuple of numbers with elementwise arithmetic.
_ARRAY_FUNCTIONS = {
    "np.array",
    "np.asarray",
    "numpy.array",
    "numpy.asarray",
    "torch.tensor",
    "torch.Tensor",
}
_LIST_METHODS = ("append", "insert", "extend", "pop", "copy", "reverse", "clear")


class CannotCompute(Exception):
    """The operands are not plain values, or the operation is not one that this module lists."""


def apply_operator(op: ast.operator | ast.unaryop, *operands: Value) -> Value:
    """Apply a unary or binary operator. A result past the limits raises before it grows large."""
    function = _OPERATORS.get(type(op))
    if function and _are_numbers(operands):
        if isinstance(op, ast.Pow) and abs(operands[1]) > _MAX_EXPONENT:
            raise OverflowError("the power is too large")
        return _check_number(function(*operands))

    if any(isinstance(operand, Array) for operand in operands):
        return _apply_elementwise(op, operands)

    match op, operands:
        case ast.Add(), (list() | tuple() | str() as left, right) if type(left) is type(right):
            joined = operator.add(left, right)
            check_item_count(joined)
            return joined
        case ast.Mult(), (list() | tuple() as items, int(times)):
            return _repeat(items, times)
        case ast.Mult(), (int(times), list() | tuple() as items):
            return _repeat(items, times)
    raise CannotCompute


def _apply_elementwise(op: ast.operator | ast.unaryop, operands: tuple[Value, ...]) -> Array:
    """Apply an operator to arrays. A single number is broadcast, also from an array of one."""
    length = max(len(as_sequence(operand)) for operand in operands)
    rows = []
    for operand in operands:
        row = as_sequence(operand)
        if len(row) == 1:
            row = row * length
        rows.append(row)
    return Array(apply_operator(op, *column) for column in zip(*rows, strict=True))


def _repeat(items: list[Value] | tuple[Value, ...], times: int) -> Value:
    check_item_count(range(len(items) * times))  # a range has a length, and takes no memory
    return items * times


def compare(op: ast.cmpop, left: Value, right: Value) -> bool:
    """Compare a scalar with a scalar or with a container of scalars, or any value with None.

    Neither side is an Unknown, since `Script.compute` does not call this with one.
    """
    comparison = _COMPARISONS[type(op)]
    if isinstance(op, ast.Is | ast.IsNot) and right is None:
        return comparison(left, right)

    right_items = right if isinstance(right, list | tuple | dict) else [right]
    if not is_scalar(left) or not all(map(is_scalar, right_items)):
        raise CannotCompute
    return comparison(left, right)


def is_known_function(path: str, *, has_keywords: bool) -> bool:
    """Return whether `call_function` can compute a call of a dotted name, such as "math.floor".

    It takes no keywords. Those of a container or an array, such as `strict` and `dtype`, are
    ignored. Those of a number function, such as `ndigits`, would change the result.
    """
    if path in _NUMBER_FUNCTIONS:
        return not has_keywords
    return path in _CONTAINER_FUNCTIONS or path in _ARRAY_FUNCTIONS


def call_function(path: str, *arguments: Value) -> Value:
    """Call a function by its dotted name, if its arguments are of the kind that is safe for it."""
    are_containers = all(isinstance(argument, list | tuple | dict) for argument in arguments)
    if path in _CONTAINER_FUNCTIONS and are_containers:
        return _CONTAINER_FUNCTIONS[path](*arguments)

    items: list[Value] = []
    for argument in arguments:
        items += as_sequence(argument)  # a number counts as a list of one
    are_numbers = all(map(_is_number, items))
    if path in _NUMBER_FUNCTIONS and are_numbers:
        return _NUMBER_FUNCTIONS[path](*arguments)
    if path in _ARRAY_FUNCTIONS and items and are_numbers:
        return Array(items)

    is_one_string = len(arguments) == 1 and type(arguments[0]) is str
    if path in ("int", "float") and is_one_string:
        return _check_number(_NUMBER_FUNCTIONS[path](*arguments))
    raise CannotCompute


def call_method(owner: Value, name: str, arguments: list[Value]) -> Value:
    """Call a method of a list, a dict or an array, or the `split` of a string."""
    if isinstance(owner, list):
        return _call_list_method(owner, name, arguments)
    if isinstance(owner, str) and name == "split":
        parts = getattr(owner, name)(*arguments)
        check_item_count(parts)
        return parts
    if isinstance(owner, Array) and name == "tolist":
        return list(owner)
    if isinstance(owner, dict) and name == "get":
        return owner.get(check_key(arguments[0]), *arguments[1:])
    if isinstance(owner, dict) and name in ("items", "keys", "values"):
        return list(getattr(owner, name)())
    raise CannotCompute


def _call_list_method(items: list[Value], name: str, arguments: list[Value]) -> Value:
    if name == "extend" and isinstance(arguments[0], Unknown):
        name = "append"  # one Unknown represents all the items, so the rest of the list is kept
    if name in _LIST_METHODS:
        result = getattr(items, name)(*arguments)
        check_item_count(items)
        return result
    # A CatalogCall compares by identity. Removing anything else is refused, since comparing nested
    # lists takes unbounded time.
    if name == "remove" and isinstance(arguments[0], CatalogCall):
        items.remove(arguments[0])
        return None
    raise CannotCompute


def check_key(key: Value) -> Value:
    """Return an index or a dict's key if it is a scalar, or raise `CannotCompute`."""
    if not is_scalar(key):
        raise CannotCompute
    return key


def check_item_count(items: Sized) -> None:
    """Raise an OverflowError if a list, a dict or a string is longer than the limit."""
    if len(items) > PASTE_ITEMS:
        raise OverflowError(f"this makes more than the limit of {PASTE_ITEMS:,} items")


def _list_range(numbers: range) -> list[int]:
    check_item_count(numbers)
    return list(numbers)


def _limit_digits(digits: int | None) -> int | None:
    if not digits:
        return digits
    return max(-_MAX_ROUNDED_DIGITS, digits)


def _is_number(value: Value) -> bool:
    """Return whether a value is a bool, an int or a float that is small enough to compute with."""
    return isinstance(value, int | float) and abs(value) <= _MAX_NUMBER


def _are_numbers(values: tuple[Value, ...]) -> TypeGuard[tuple[float, ...]]:
    return all(map(_is_number, values))


def _check_number(result: Value) -> Value:
    """Return the result, or raise if it is huge, infinite, NaN or complex."""
    if not _is_number(result):
        raise OverflowError("the number is too large")
    return result
