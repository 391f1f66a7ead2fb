"""Operators and a few pure functions, on plain values only and within the limits."""

import ast
import math
import operator
from collections.abc import Callable

from vistx.limits import PASTE_ITEMS
from vistx.pipelines.parsing.values import Array, Value

_LARGEST = 2**64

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
_COMPARISONS: dict[type, Callable[[Value, Value], bool]] = {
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
_OF_NUMBERS: dict[str, Callable[..., Value]] = {
    **{each.__name__: each for each in (int, float, bool, abs, min, max, sum)},
    **{f"math.{each.__name__}": each for each in (math.floor, math.ceil, math.sqrt)},
    "round": lambda number, digits=None: round(number, digits and max(-20, digits)),
    "range": lambda *bounds: list(bounded(range(*bounds))),
}
_OF_LISTS: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(["list", "torch.nn.ModuleList", "nn.ModuleList"], list),
    "tuple": tuple,
    "len": len,
    "zip": lambda *lists: list(zip(*lists, strict=False)),
}
_ARRAYS = {"np.array", "np.asarray", "numpy.array", "numpy.asarray", "torch.tensor", "torch.Tensor"}


class Unsettled(Exception):
    """The operands are not plain values, or the operation is none of these."""


def operate(op: ast.AST, *operands: Value) -> Value:
    """Raises an ArithmeticError for a result past the limits, before it is made."""
    function = _OPERATORS.get(type(op))
    match op, operands:
        case _, _ if function and all(map(_is_number, operands)):
            if isinstance(op, ast.Pow) and abs(operands[1]) > 64:
                raise OverflowError("the power is too large")
            return _modest(function(*operands))
        case _, _ if any(isinstance(each, Array) for each in operands):
            length = next(len(each) for each in operands if isinstance(each, Array))
            rows = [x if isinstance(x, list | tuple) else [x] * length for x in operands]
            return Array(operate(op, *column) for column in zip(*rows, strict=True))
        case ast.Add(), (list() | tuple() | str() as left, right) if type(left) is type(right):
            return bounded(operator.add(left, right))
        case ast.Mult(), (list() | tuple() as items, int(n)) | (int(n), list() | tuple() as items):
            bounded(range(len(items) * n))
            return items * n
    raise Unsettled


def compare(op: ast.AST, left: Value, right: Value) -> bool:
    if isinstance(op, ast.Is | ast.IsNot) and right is None:
        return _COMPARISONS[type(op)](left, right)
    items = right if isinstance(right, list | tuple | dict) else [right]
    if not all(map(is_scalar, [left, *items])):
        raise Unsettled
    return _COMPARISONS[type(op)](left, right)


def knows(path: str) -> bool:
    return path in _OF_LISTS or path in _OF_NUMBERS or path in _ARRAYS


def call(path: str, *arguments: Value) -> Value:
    flat = [x for each in arguments for x in (each if isinstance(each, list | tuple) else [each])]
    if path in _OF_LISTS and all(isinstance(each, list | tuple | dict) for each in arguments):
        return _OF_LISTS[path](*arguments)
    if path in _OF_NUMBERS and all(map(_is_number, flat)):
        return _OF_NUMBERS[path](*arguments)
    if path in ("int", "float") and [type(each) for each in arguments] == [str]:
        return _modest(_OF_NUMBERS[path](*arguments))
    if path in _ARRAYS and flat and all(map(_is_number, flat)):
        return Array(flat)
    raise Unsettled


def bounded(items: Value) -> Value:
    if len(items) > PASTE_ITEMS:
        raise OverflowError(f"this makes more than the limit of {PASTE_ITEMS:,} items")
    return items


def is_scalar(value: Value) -> bool:
    return value is None or isinstance(value, int | float | str)


def _is_number(value: Value) -> bool:
    return isinstance(value, int | float) and abs(value) <= _LARGEST


def _modest(number: Value) -> Value:
    if not _is_number(number):
        raise OverflowError("the number is too large")
    return number
