"""The value of an expression, as far as the text settles it."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

from vistx.errors import VistxError
from vistx.limits import Limits
from vistx.pipelines.parsing import arithmetic
from vistx.pipelines.parsing.arithmetic import Unsettled, bounded, is_scalar
from vistx.pipelines.parsing.names import CLASS_NAMES, Resolver, constant
from vistx.pipelines.parsing.options import option_defaults, usual_truth
from vistx.pipelines.parsing.values import (
    OPAQUE,
    Arguments,
    Array,
    CatalogCall,
    Class,
    Function,
    Scope,
    Unknown,
    Value,
    holds_steps,
    leaves,
    needs_of,
)
from vistx.steps.catalog import CATALOG

_LIST_METHODS = ("append", "insert", "extend", "pop", "copy", "reverse", "clear")
_LONGEST_LOOP = 64
_MAKERS = re.compile(r"(create|build|make|get)_\w*(transform|augmentation)s?(_\w+)?")
_PIL_DATASETS = re.compile(r"(^|\.)datasets\.[A-Z]\w+$|(^|\.)ImageFolder$")


class Script:
    """What all passes over one text share."""

    def __init__(self, tree: ast.Module, values: Mapping[str, Value], limits: Limits) -> None:
        self.tree, self.values, self.limits = tree, values, limits
        self.resolver = Resolver(tree)
        self.defaults = option_defaults(tree)
        self.code = cache(ast.unparse)
        self.nodes = cache(lambda node: list(ast.walk(node)))
        self._operations = 0

    def spend(self, node: ast.AST, operations: int = 1) -> None:
        self._operations += operations
        if self._operations > self.limits.paste_operations:
            raise VistxError(
                f"line {getattr(node, 'lineno', 1)}: reading this takes more than the limit of "
                f"{self.limits.paste_operations:,} operations; paste only the transforms"
            )


class Evaluator:
    """One pass, in which each open condition goes one way. `Reader` adds the statements."""

    def __init__(self, script: Script, forced: Mapping[str, bool]) -> None:
        self.script = script
        self.decisions = dict(forced)
        self.calls: list[CatalogCall] = []
        self.functions: list[Function] = []

    def run(self, function: Function, given: Arguments | None) -> Value:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Value, scope: Scope) -> None:
        raise NotImplementedError

    def pass_on(self, value: Value, keyword: str, gives_pil: bool) -> None:
        raise NotImplementedError

    def field(self, name: str) -> Value:
        return self.script.values.get(name, Unknown.named(name))

    def value(self, node: ast.expr, scope: Scope) -> Value:
        self.script.spend(node)
        try:
            value = self._value(node, scope)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            if isinstance(error, VistxError):
                raise
            return Unknown(self.script.code(node), (), problem=f"line {node.lineno}: {error}")
        if isinstance(value, list | tuple | dict):
            self.script.spend(node, len(value))
        return value

    def _value(self, node: ast.expr, scope: Scope) -> Value:
        derive = partial(self._derived, node)
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                if name not in scope:
                    unknown = Unknown(name, (name,), name)
                    scope.maps[-1][name] = self.script.values.get(name, unknown)
                return scope[name]
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner, scope), name, node)
            case ast.Subscript(owner, ast.Slice(lower, upper, step)):
                bounds = [each and self.value(each, scope) for each in (lower, upper, step)]
                return derive(lambda x, *ends: x[slice(*ends)], self.value(owner, scope), *bounds)
            case ast.Subscript(owner, key):
                return self._item(self.value(owner, scope), self.value(key, scope), node)
            case ast.List(items) | ast.Set(items):
                return self._items(items, scope)
            case ast.Tuple(items):
                return tuple(self._items(items, scope))
            case ast.Dict(keys, items):
                return self._dict(keys, items, scope)
            case ast.UnaryOp(ast.Not(), operand):
                return derive(lambda x: not x, self.value(operand, scope))
            case ast.UnaryOp(op, operand):
                return derive(partial(arithmetic.operate, op), self.value(operand, scope))
            case ast.BinOp(left, op, right):
                return self.operate(node, op, self.value(left, scope), self.value(right, scope))
            case ast.Compare(left, [op], [right]):
                sides = self.value(left, scope), self.value(right, scope)
                return derive(partial(arithmetic.compare, op), *sides)
            case ast.BoolOp(op, operands):
                for operand in operands:
                    result = self.value(operand, scope)
                    if isinstance(result, Unknown) or bool(result) == isinstance(op, ast.Or):
                        break
                return result
            case ast.IfExp(test, body, orelse):
                if (truth := self.truth(test, scope, node)) is None:
                    return self.field(self.script.code(node))
                return self.value(body if truth else orelse, scope)
            case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]):
                return self._comprehension(node, loop, scope, lambda s: self.value(item, s))
            case ast.DictComp(key, item, [loop]):
                make = partial(self._dict, [key], [item])
                pairs = self._comprehension(node, loop, scope, make)
                return derive(lambda x: {k: v for d in x for k, v in d.items()}, pairs)
            case ast.NamedExpr(target, inner):
                self.assign(target, result := self.value(inner, scope), scope)
                return result
            case ast.Lambda():
                self.functions.append(Function(self.script.code(node), node, scope))
                return self.functions[-1]
            case ast.Call():
                return self._call(node, scope)
        for child in ast.iter_child_nodes(node):  # a pipeline may be anywhere
            if isinstance(child, ast.expr):
                self.value(child, scope)
        return self.field(self.script.code(node))

    def operate(self, node: ast.AST, op: ast.operator, left: Value, right: Value) -> Value:
        if isinstance(op, ast.Add) and holds_steps([left, right]):
            # Steps from elsewhere stand as one step, so that the rest of the list is not lost.
            left, right = ([each] if isinstance(each, Unknown) else each for each in (left, right))
        return self._derived(node, partial(arithmetic.operate, op), left, right)

    def _derived(self, node: ast.AST, function: Callable[..., Value], *operands: Value) -> Value:
        try:
            if not any(isinstance(each, Unknown) for each in operands):
                return function(*operands)
        except Unsettled:
            pass
        code = self.script.code(node)
        problems = (leaf.problem for leaf in leaves(operands) if isinstance(leaf, Unknown))
        if problem := next(filter(None, problems), ""):
            return Unknown(code, (), problem=problem)
        return Unknown(code, needs) if (needs := needs_of(operands)) else self.field(code)

    def truth(self, test: ast.expr, scope: Scope, branches: ast.AST) -> bool | None:
        """An open condition is decided if its branches bear on a pipeline, and else is None."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                inner = self.truth(operand, scope, branches)
                return None if inner is None else not inner
            case ast.BoolOp(op, operands):
                for operand in operands:
                    truth = self.truth(operand, scope, branches)
                    if truth is not isinstance(op, ast.And):
                        break
                return truth
        if not isinstance(value := self.value(test, scope), Unknown):
            return bool(value)
        if value.code not in self.decisions and self.bears_on_steps(branches, scope):
            # Once mode == "train" holds, mode == "val" cannot.
            subject, equals, _ = value.code.partition(" == ")
            rivals = (x for text, x in self.decisions.items() if text.startswith(subject + equals))
            if equals and any(rivals):
                return False
            self.decisions[value.code] = usual_truth(value.code, self.script.defaults)
        return self.decisions.get(value.code)

    def bears_on_steps(self, node: ast.AST, scope: Scope, *, follow: bool = True) -> bool:
        nodes = self.script.nodes(node)
        self.script.spend(node, len(nodes) // 8)
        for each in nodes:
            match each:
                case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if _may_make_steps(name):
                    return True
                case ast.Call(ast.Attribute(attr="append" | "insert"), [*_, ast.Call(call)]):
                    if self.script.code(call).rpartition(".")[2][:1].isupper():
                        return True
                case ast.Name(name, ast.Load()) if follow:
                    value: Value = scope.get(name)
                    is_imported = isinstance(value, Unknown) and value.is_imported
                    if isinstance(value, list | tuple | dict):
                        self.script.spend(node, len(value))
                    if isinstance(value, Function):
                        if self.bears_on_steps(value.node, scope, follow=False):
                            return True
                    elif holds_steps(value) or (is_imported and self.script.resolver.entry(value)):
                        return True
        return False

    def _attribute(self, owner: Value, name: str, node: ast.AST) -> Value:
        match owner:
            case CatalogCall() if name == "transforms":
                return owner.inner
            case Unknown(attributes=known) | Class(attributes=known) if name in known:
                found = known[name]
                return replace(found, owner=owner) if isinstance(found, Function) else found
            case Unknown(needs=[need], path=path):
                if path and (value := constant(f"{path}.{name}")) is not None:
                    return value
                if isinstance(found := self.field(f"{need}.{name}"), Unknown) and path:
                    found.path, found.is_imported = f"{path}.{name}", owner.is_imported
                return found
        return self.field(self.script.code(node))

    def _item(self, owner: Value, key: Value, node: ast.AST) -> Value:
        if isinstance(owner, Unknown) and len(owner.needs) == 1 and is_scalar(key):
            if owner.code == owner.needs[0] and not isinstance(key, str):
                return Unknown(self.script.code(node), owner.needs)  # size[0] asks for size
            return self.field(f"{owner.needs[0]}[{key!r}]")
        return self._derived(node, lambda items, at: items[_key(at)], owner, key)

    def _items(self, nodes: list[ast.expr], scope: Scope) -> list[Value]:
        items: list[Value] = []
        for node in nodes:
            is_starred = isinstance(node, ast.Starred)
            value = self.value(node.value if isinstance(node, ast.Starred) else node, scope)
            items += value if is_starred and isinstance(value, list | tuple) else [value]
            bounded(items)
        return items

    def _dict(self, keys: list[Value], nodes: list[ast.expr], scope: Scope) -> dict[Value, Value]:
        """What is spread into it from elsewhere is kept under the key `...`."""
        items: dict[Value, Value] = {}
        for key, node in zip(keys, nodes, strict=True):
            value = self.value(node, scope)
            if key is None:
                items |= value if isinstance(value, dict) else {...: value}
            else:
                name = self.value(key, scope)
                items[name if is_scalar(name) else self.script.code(key)] = value
        return bounded(items)

    def rounds(self, target: ast.expr, items: Value, scope: Scope) -> Iterator[bool]:
        """Binds `target` for each round of a loop. An open or long one has one, and gives False."""
        is_settled = isinstance(items, list | tuple | dict) and len(items) <= _LONGEST_LOOP
        for item in list(items) if is_settled else [self.field(self.script.code(target))]:
            self.assign(target, item, scope)
            yield is_settled

    def _comprehension(
        self, node: ast.AST, loop: ast.comprehension, scope: Scope, make: Callable[[Scope], Value]
    ) -> Value:
        inner, items, source = scope.new_child(), [], self.value(loop.iter, scope)
        for is_settled in self.rounds(loop.target, source, inner):
            truths = [self.truth(test, inner, node) for test in loop.ifs]
            items += [make(inner)] if False not in truths else []
            if not is_settled or None in truths:
                return self._derived(node, _unsettled, source)
        return items

    def _call(self, node: ast.Call, scope: Scope) -> Value:
        owner = None
        if isinstance(node.func, ast.Attribute):
            owner = self.value(node.func.value, scope)
            function = self._attribute(owner, node.func.attr, node.func)
        else:
            function = self.value(node.func, scope)
        name = self.script.code(node.func).rpartition(".")[2]
        positional = self._items(node.args, scope)
        names = [each.arg and ast.Constant(each.arg) for each in node.keywords]
        keywords = self._dict(names, [each.value for each in node.keywords], scope)

        if isinstance(owner, dict) and name == "update":
            for given in (*positional, keywords):
                is_open = not isinstance(given, dict) or ... in given
                where = self.script.code(node.func).removesuffix(".update")
                owner |= {k: self.field(f"{where}[{k!r}]") for k in owner} if is_open else given
            bounded(owner)
            return None
        if isinstance(owner, list | tuple | dict) or (name == "split" and self._is_text(owner)):
            return self._derived(node, lambda x, _: _method(x, name, positional), owner, positional)
        if call := self._step(function, name, node, arguments := Arguments(positional, keywords)):
            self.calls.append(call)
            return call
        if isinstance(function, CatalogCall):
            function.is_called = True
        result = self.field(self.script.code(node))
        path = function.path if isinstance(function, Unknown) else ""
        if isinstance(function, Class) and isinstance(result, Unknown):
            self.construct(function, result, arguments)
        elif isinstance(function, Function):
            returned = self.run(function, arguments)
            # A function that makes a step of the user's own is best shown by its call.
            result = result if isinstance(returned, Function) or returned is None else returned
        elif path in ("dict", "collections.OrderedDict") and not positional:
            result = keywords
        elif path == "map" and len(positional) == 2:
            each = partial(arithmetic.call, getattr(positional[0], "path", ""))
            result = self._derived(node, lambda items: list(map(each, items)), positional[1])
        elif arithmetic.knows(path):
            result = self._derived(node, partial(arithmetic.call, path), *positional)
        if isinstance(result, Unknown):
            gives_pil = bool(_PIL_DATASETS.search(path)) and "loader" not in keywords
            self.pass_on(positional, "", gives_pil)
            for keyword, value in keywords.items():
                self.pass_on(value, str(keyword), gives_pil)
        return result

    def _is_text(self, value: Value) -> bool:
        """Return whether a value is a string, or an option whose default is one."""
        if isinstance(value, Unknown):
            default = self.script.defaults.get(value.code.rpartition(".")[2])
            value = getattr(default, "value", None)
        return isinstance(value, str)

    def _step(
        self, function: Value, name: str, node: ast.Call, given: Arguments
    ) -> CatalogCall | None:
        positional, keywords = given
        if isinstance(function, Unknown) and (entry := self.script.resolver.entry(function)):
            return CatalogCall(entry, node, positional, keywords)
        if name == "Sequential" and holds_steps(positional):
            return CatalogCall(CATALOG["v2.Compose"], node, [positional], {})
        if name == "Compose" and positional and isinstance(positional[0], list):  # anyone's
            return CatalogCall(CATALOG["v2.Compose"], node, positional[:1], {})
        is_foreign = isinstance(function, Unknown) and _MAKERS.fullmatch(name)
        is_own_compose = "Compose" in name and positional and isinstance(positional[0], list)
        is_of_weights = name == "transforms" and not positional and isinstance(function, Unknown)
        if is_foreign or is_own_compose or is_of_weights:  # a pipeline that only running shows
            opaque = Unknown(self.script.code(node), (), note=OPAQUE)
            return CatalogCall(CATALOG["v2.Compose"], node, [[opaque]], {})
        return None

    def construct(self, cls: Class, instance: Unknown, given: Arguments | None) -> None:
        cls.instance = cls.instance or instance
        init = cls.attributes.get("__init__")
        if isinstance(init, Function):
            instance.attributes |= cls.attributes
            self.run(replace(init, owner=instance), given)
        elif not (given and given.positional):  # as a dataclass does
            instance.attributes |= cls.attributes | (given.keywords if given else {})


def _may_make_steps(name: str) -> bool:
    return name in CLASS_NAMES or "Compose" in name or bool(_MAKERS.fullmatch(name))


def _method(owner: Value, name: str, arguments: list[Value]) -> Value:
    if isinstance(owner, list) and name == "extend" and isinstance(arguments[0], Unknown):
        name = "append"
    if isinstance(owner, list) and name in _LIST_METHODS:
        result = getattr(owner, name)(*arguments)
        bounded(owner)
        return result
    if isinstance(owner, list) and name == "remove":
        return owner.remove(arguments[0]) if isinstance(arguments[0], CatalogCall) else _unsettled()
    if isinstance(owner, str):
        return bounded(owner.split(*arguments))
    if isinstance(owner, Array) and name == "tolist":
        return list(owner)
    if isinstance(owner, dict) and name == "get":
        return owner.get(_key(arguments[0]), *arguments[1:])
    if isinstance(owner, dict) and name in ("items", "keys", "values"):
        return list(getattr(owner, name)())
    raise Unsettled


def _key(key: Value) -> Value:
    if not is_scalar(key):
        raise Unsettled
    return key


def _unsettled(*_: Value) -> Value:
    raise Unsettled
