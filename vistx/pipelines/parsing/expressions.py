"""The first of the interpreter's three parts, before `calls` and `statements`: expressions.

The interpreter finds a script's transforms, or *steps*, without executing the script. A value that
the source does not determine is an `Unknown`. Its `needs` lists the *fields* that would determine
it: names such as "args.size", whose values the caller of `parse_python` can supply. Its `path` is
the dotted name with import aliases undone: "torch.float32" for `t.float32`.

`script.compute` applies a function if all operands are known, and else gives an Unknown. For an
unknown condition that affects steps, each *pass* over the script assumes one outcome.
"""

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from vistx.errors import VistxError
from vistx.pipelines.parsing import arithmetic
from vistx.pipelines.parsing.arithmetic import check_item_count, check_key
from vistx.pipelines.parsing.conditions import Decisions
from vistx.pipelines.parsing.names import find_constant
from vistx.pipelines.parsing.script import Script
from vistx.pipelines.parsing.values import (
    SPREAD_KEY,
    CatalogCall,
    Scope,
    ScriptClass,
    ScriptFunction,
    Unknown,
    Value,
    as_sequence,
    holds_steps,
    is_scalar,
)

# A longer loop is treated as one of unknown length. That saves the budget of work, and a pipeline
# has no more steps than this anyway.
_MAX_LOOP_ROUNDS = 64


class LoopRounds(NamedTuple):
    """The values that a loop's variable takes, one for each round.

    A loop whose items are unknown or too many has one round, with a field as its item. Then
    `is_complete` is False.
    """

    items: list[Value]
    is_complete: bool


class ExpressionEvaluator(ABC):
    """An evaluator of expressions, for one pass over a script.

    Expressions, calls and statements contain each other, so one object follows all three.
    `CallEvaluator` extends this class with calls, and `Interpreter` extends that with statements.

    Attributes:
        script: What all passes share.
        decisions: The outcome that this pass assumes for each unknown condition.
        functions: Every function and lambda that the pass has seen defined.
    """

    def __init__(self, script: Script, forced_decisions: Mapping[str, bool]) -> None:
        self.script = script
        self.decisions = Decisions(script, forced_decisions)
        self.functions: list[ScriptFunction] = []

    @abstractmethod
    def evaluate_call(self, node: ast.Call, scope: Scope) -> Value:
        """Return the value of a call."""

    @abstractmethod
    def assign(self, target: ast.expr, value: Value, scope: Scope) -> None:
        """Bind a value to the left side of an assignment."""

    def evaluate(self, node: ast.expr, scope: Scope) -> Value:
        """Return the value of an expression.

        An error such as a division by zero is returned inside an Unknown, since it matters only
        if a step uses the value.
        """
        self.script.count_work(node)
        try:
            value = self._evaluate_by_kind(node, scope)
        except VistxError:  # the budget of work is spent
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            return Unknown(self.script.code(node), problem=f"line {node.lineno}: {error}")
        if isinstance(value, list | tuple | dict):
            self.script.count_work(node, len(value))
        return value

    def _evaluate_by_kind(self, node: ast.expr, scope: Scope) -> Value:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._look_up(name, scope)
            case ast.Attribute(owner, name):
                return self.get_attribute(self.evaluate(owner, scope), name, node)
            case ast.Subscript(owner, ast.Slice() as bounds):
                return self._evaluate_slice(node, owner, bounds, scope)
            case ast.Subscript(owner, key):
                return self._get_item(self.evaluate(owner, scope), self.evaluate(key, scope), node)
            case ast.List(items) | ast.Set(items):
                return self.evaluate_items(items, scope)
            case ast.Tuple(items):
                return tuple(self.evaluate_items(items, scope))
            case ast.Dict(keys, items):
                return self.evaluate_dict(keys, items, scope)
            case ast.UnaryOp(ast.Not(), operand):
                return self.script.compute(node, operator.not_, self.evaluate(operand, scope))
            case ast.UnaryOp(op, operand):
                apply = partial(arithmetic.apply_operator, op)
                return self.script.compute(node, apply, self.evaluate(operand, scope))
            case ast.BinOp(left, _, right):
                left_value = self.evaluate(left, scope)
                right_value = self.evaluate(right, scope)
                return self._apply_binary_operator(node, left_value, right_value)
            case ast.Compare(left, [op], [right]):
                left_value = self.evaluate(left, scope)
                right_value = self.evaluate(right, scope)
                compare = partial(arithmetic.compare, op)
                return self.script.compute(node, compare, left_value, right_value)
            case ast.BoolOp():
                return self._evaluate_and_or(node, scope)
            case ast.IfExp(test, if_true, if_false):
                holds = self.evaluate_condition(test, scope, branches=node)
                if holds is None:
                    return self.script.value_as_field(node)
                return self.evaluate(if_true if holds else if_false, scope)
            case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]):
                make_item = partial(self.evaluate, item)
                return self._evaluate_comprehension(node, loop, scope, make_item)
            case ast.DictComp(key, item, [loop]):
                make_entry = partial(self.evaluate_dict, [key], [item])
                entries = self._evaluate_comprehension(node, loop, scope, make_entry)
                return self.script.compute(node, _merge_dicts, entries)
            case ast.NamedExpr(target, source):
                result = self.evaluate(source, scope)
                self.assign(target, result, scope)
                return result
            case ast.Lambda():
                function = ScriptFunction(self.script.code(node), node, scope)
                self.functions.append(function)
                return function
            case ast.Call():
                return self.evaluate_call(node, scope)

        # Any other expression is unknown. Its parts are evaluated, to log the steps among them.
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.evaluate(child, scope)
        return self.script.value_as_field(node)

    # Names, attributes and items

    def _look_up(self, name: str, scope: Scope) -> Value:
        if name not in scope:
            # An undefined name may be a module whose import was not pasted, so it gets a path. It
            # is stored as a global, so that attributes which are assigned to it are kept.
            unknown = Unknown(name, needs=(name,), path=name)
            scope.maps[-1][name] = self.script.values.get(name, unknown)
        return scope[name]

    def get_attribute(self, owner: Value, name: str, node: ast.AST) -> Value:
        """Return the value of `owner.name`, where `node` is that expression."""
        if isinstance(owner, CatalogCall) and name == "transforms":
            return owner.inner  # the list inside a Compose

        if isinstance(owner, Unknown | ScriptClass) and name in owner.attributes:
            attribute = owner.attributes[name]
            if isinstance(attribute, ScriptFunction):
                return replace(attribute, owner=owner)  # a bound method
            return attribute

        if isinstance(owner, Unknown) and len(owner.needs) == 1:
            return self._get_attribute_of_field(owner, name)
        return self.script.value_as_field(node)

    def _get_attribute_of_field(self, owner: Unknown, name: str) -> Value:
        """Return a constant such as `torch.float32`, or a longer field such as "args.size"."""
        attribute = self.script.value_of_field(f"{owner.needs[0]}.{name}")
        if not owner.path:
            return attribute

        path = f"{owner.path}.{name}"
        constant = find_constant(path)
        if constant is not None:
            return constant
        if isinstance(attribute, Unknown):
            attribute.path = path
            attribute.is_imported = owner.is_imported
        return attribute

    def _get_item(self, owner: Value, key: Value, node: ast.AST) -> Value:
        """Return the value of `owner[key]`, where `node` is that expression."""
        if isinstance(owner, Unknown) and len(owner.needs) == 1 and is_scalar(key):
            # `size[0]` needs all of "size", while `config["size"]` is a field of its own.
            field_name = owner.needs[0]
            is_the_field_itself = owner.code == field_name  # not so for `size * 2`
            if is_the_field_itself and not isinstance(key, str):
                return Unknown(self.script.code(node), owner.needs)
            return self.script.value_of_field(f"{field_name}[{key!r}]")
        return self.script.compute(node, lambda items, index: items[check_key(index)], owner, key)

    def _evaluate_slice(
        self, node: ast.AST, owner: ast.expr, bounds: ast.Slice, scope: Scope
    ) -> Value:
        bound_values: list[Value] = []
        for bound in (bounds.lower, bounds.upper, bounds.step):
            if bound is None:
                bound_values.append(None)
            else:
                bound_values.append(self.evaluate(bound, scope))
        sequence = self.evaluate(owner, scope)
        return self.script.compute(node, _take_slice, sequence, *bound_values)

    # Lists, dicts and loops

    def evaluate_items(self, nodes: list[ast.expr], scope: Scope) -> list[Value]:
        """Return the items of a list, or a call's positional arguments, with each `*` unpacked."""
        items: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += as_sequence(self.evaluate(node.value, scope))
            else:
                items.append(self.evaluate(node, scope))
            check_item_count(items)
        return items

    def evaluate_dict(
        self, key_nodes: Sequence[ast.expr | None], value_nodes: list[ast.expr], scope: Scope
    ) -> dict[Value, Value]:
        """Return the entries of a dict, or a call's keywords. A key node of None means `**`."""
        entries: dict[Value, Value] = {}
        for key_node, value_node in zip(key_nodes, value_nodes, strict=True):
            value = self.evaluate(value_node, scope)
            if key_node is not None:
                key = self.evaluate(key_node, scope)
                if not is_scalar(key):
                    key = self.script.code(key_node)  # such as "tv_tensors.Mask"
                entries[key] = value
            elif isinstance(value, dict):
                entries.update(value)
            else:
                entries[SPREAD_KEY] = value
        check_item_count(entries)
        return entries

    def loop_rounds(self, target: ast.expr, iterable: Value) -> LoopRounds:
        """Return the rounds of the loop `for target in iterable`."""
        if isinstance(iterable, list | tuple | dict) and len(iterable) <= _MAX_LOOP_ROUNDS:
            return LoopRounds(list(iterable), is_complete=True)
        return LoopRounds([self.script.value_as_field(target)], is_complete=False)

    def _evaluate_comprehension(
        self,
        node: ast.AST,
        loop: ast.comprehension,
        scope: Scope,
        make_item: Callable[[Scope], Value],
    ) -> Value:
        """Return the list of what `make_item` gives in each round, or an Unknown."""
        loop_scope = scope.new_child()
        iterable = self.evaluate(loop.iter, scope)
        rounds = self.loop_rounds(loop.target, iterable)

        items = []
        for loop_item in rounds.items:
            self.assign(loop.target, loop_item, loop_scope)
            filters = [self.evaluate_condition(test, loop_scope, node) for test in loop.ifs]
            # The item is evaluated even if the result is unknown, since it may make steps.
            if False not in filters:
                items.append(make_item(loop_scope))
            if not rounds.is_complete or None in filters:
                return self.script.unknown_from(node, [iterable])
        return items

    # Operators and conditions

    def _apply_binary_operator(self, node: ast.BinOp, left: Value, right: Value) -> Value:
        if isinstance(node.op, ast.Add) and holds_steps([left, right]):
            # An unknown list of steps counts as one step, so that the rest of the list is not lost.
            if isinstance(left, Unknown):
                left = [left]
            if isinstance(right, Unknown):
                right = [right]
        return self.script.compute(node, partial(arithmetic.apply_operator, node.op), left, right)

    def _evaluate_and_or(self, node: ast.BoolOp, scope: Scope) -> Value:
        """Return the operand at which `and` or `or` stops, or the first unknown operand."""
        stops_at = isinstance(node.op, ast.Or)  # `or` stops at True, and `and` at False
        for operand in node.values:
            value = self.evaluate(operand, scope)
            if isinstance(value, Unknown) or bool(value) == stops_at:
                break
        return value

    def evaluate_condition(self, test: ast.expr, scope: Scope, branches: ast.AST) -> bool | None:
        """Return whether a condition holds in this pass, or None if no outcome is assumed for it.

        The operands of `not`, `and` and `or` each get their own outcome, so that `if train` and
        `if not train` agree.

        Args:
            test: The condition.
            scope: The visible variables.
            branches: The whole statement or expression that the condition controls.
        """
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                holds = self.evaluate_condition(operand, scope, branches)
                if holds is None:
                    return None
                return not holds
            case ast.BoolOp(op, operands):
                stops_at = isinstance(op, ast.Or)
                for operand in operands:
                    holds = self.evaluate_condition(operand, scope, branches)
                    if holds is None or holds == stops_at:
                        break
                return holds

        value = self.evaluate(test, scope)
        if isinstance(value, Unknown):
            return self.decisions.decide(value.code, branches, scope)
        return bool(value)


def _take_slice(items: Sequence[Value], *bounds: int | None) -> Value:
    return items[slice(*bounds)]


def _merge_dicts(dicts: Iterable[dict[Value, Value]]) -> dict[Value, Value]:
    merged: dict[Value, Value] = {}
    for entries in dicts:
        merged.update(entries.items())
    return merged
