"""Operators and a few pure functions, on plain values only and within the limits."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from vistx.limits import PASTE_ITEMS
from vistx.pipelines.parsing.values import Array

_LARGEST = 2**64

_OPERATORS: dict[type, Callable[..., Any]] = {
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
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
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
_OF_NUMBERS: dict[str, Callable[..., Any]] = {
    "int": int,
    "float": float,
    "bool": bool,
    "abs": abs,
    "round": lambda number, digits=None: round(number, digits and max(-20, digits)),
    "min": min,
    "max": max,
    "sum": sum,
    "range": lambda *bounds: list(bounded(range(*bounds))),
    "math.floor": math.floor,
    "math.ceil": math.ceil,
    "math.sqrt": math.sqrt,
}
_OF_LISTS: dict[str, Callable[..., Any]] = {
    "list": list,
    "tuple": tuple,
    "len": len,
    "zip": lambda *lists: list(zip(*lists, strict=False)),
    "torch.nn.ModuleList": list,
    "nn.ModuleList": list,
}
_ARRAYS = {"np.array", "np.asarray", "numpy.array", "numpy.asarray", "torch.tensor", "torch.Tensor"}


class Unsettled(Exception):
    """The operands are not plain values, or the operation is none of these."""


def operate(op: ast.AST, *operands: Any) -> Any:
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


def compare(op: ast.AST, left: Any, right: Any) -> bool:
    if isinstance(op, ast.Is | ast.IsNot) and right is None:
        return _COMPARISONS[type(op)](left, right)
    items = right if isinstance(right, list | tuple | dict) else [right]
    if not all(map(is_scalar, [left, *items])):
        raise Unsettled
    return _COMPARISONS[type(op)](left, right)


def knows(path: str) -> bool:
    return path in _OF_LISTS or path in _OF_NUMBERS or path in _ARRAYS


def call(path: str, arguments: list[Any]) -> Any:
    flat = [x for each in arguments for x in (each if isinstance(each, list | tuple) else [each])]
    if path in _OF_LISTS and all(isinstance(each, list | tuple | dict) for each in arguments):
        return _OF_LISTS[path](*arguments)
    if path in _OF_NUMBERS and all(map(_is_number, flat)):
        return _OF_NUMBERS[path](*arguments)
    if path in _ARRAYS and flat and all(map(_is_number, flat)):
        return Array(flat)
    raise Unsettled


def bounded(items: Any) -> Any:
    if len(items) > PASTE_ITEMS:
        raise OverflowError(f"this makes more than the limit of {PASTE_ITEMS:,} items")
    return items


def is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) <= _LARGEST


def _modest(number: Any) -> Any:
    if not _is_number(number):
        raise OverflowError("the number is too large")
    return number
