"""Follow a script's statements, and name the transforms that they make."""

import ast
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace

from vistx.pipelines.parsing.arithmetic import is_scalar
from vistx.pipelines.parsing.expressions import Evaluator, Script
from vistx.pipelines.parsing.names import constant
from vistx.pipelines.parsing.values import (
    Arguments,
    CatalogCall,
    Class,
    Function,
    Scope,
    Unknown,
    Value,
    holds_steps,
)

_DEEPEST_CALL = 6
UNNAMED = "transform"


@dataclass
class _Frame:
    function: Function | None = None
    target: str = UNNAMED  # what the statement in hand assigns to
    has_returned: bool = False
    result: Value = None
    may_have_returned: bool = False


class Reader(Evaluator):
    def __init__(self, script: Script, forced: Mapping[str, bool]) -> None:
        super().__init__(script, forced)
        self.lists: dict[str, tuple[list[Value], int]] = {}
        """The lists of steps, each with its line, for a text that has no Compose."""
        self._frames = [_Frame()]
        self._classes: list[Class] = []
        self._called: set[ast.AST] = set()

    def read(self) -> None:
        """The module, and then each function that nothing in it has called."""
        self._block(self.script.tree.body, ChainMap({"__name__": "__main__"}))
        for function in self.functions:  # which grows, as functions define others
            owner = next((c for c in self._classes if function in c.attributes.values()), None)
            if owner and not owner.instance:
                self.construct(owner, Unknown.named("self"), None)
            is_left = function.node not in self._called
            if is_left and self.bears_on_steps(function.node, function.scope):
                self.run(replace(function, owner=owner and owner.instance), None)

    def run(self, function: Function, given: Arguments | None) -> Value:
        """Without `given`, nothing is known of the call."""
        running = [frame.function.node for frame in self._frames if frame.function]
        if function.node in running or len(running) >= _DEEPEST_CALL:
            return None
        self._called.add(function.node)
        scope = function.scope.new_child(self._parameters(function, given))
        self._frames.append(frame := _Frame(function))
        self._block(function.body, scope)
        self._frames.pop()
        return None if frame.may_have_returned and not holds_steps(frame.result) else frame.result

    def _parameters(self, function: Function, arguments: Arguments | None) -> dict[str, Value]:
        spec, (positional, keywords) = function.node.args, arguments or ([], {})
        names = [each.arg for each in spec.posonlyargs + spec.args]
        defaults = dict(zip(reversed(names), reversed(spec.defaults), strict=False))
        defaults |= {k.arg: v for k, v in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if v}
        first = [function.owner] if function.owner and names[:1] in (["self"], ["cls"]) else []
        given = dict(zip(names, first + positional, strict=False)) | keywords
        is_open = arguments is None or ... in keywords
        bound = {}
        for name in (node.arg for node in ast.walk(spec) if isinstance(node, ast.arg)):
            if name in given:
                bound[name] = given[name]
            elif name in defaults and not (is_open and name in self.script.values):
                default = self.value(defaults[name], function.scope)
                is_switch = is_open and self._is_switch(function, name, default)
                bound[name] = self.field(name) if is_switch else default
            else:
                bound[name] = self.field(name)
        return bound

    def _is_switch(self, function: Function, name: str, default: Value) -> bool:
        """Such as `train=True`, whose other value makes a pipeline too."""
        nodes = self.script.nodes(function.node)
        tests = (node.test for node in nodes if isinstance(node, ast.If | ast.IfExp))
        tested = {getattr(node, "id", "") for test in tests for node in self.script.nodes(test)}
        return default is None or (isinstance(default, bool | str) and name in tested)

    def _block(self, statements: list[ast.stmt], scope: Scope) -> None:
        frame = self._frames[-1]
        for statement in statements:
            if frame.has_returned:
                break
            self.script.spend(statement)
            frame.target = frame.function.name if frame.function else UNNAMED
            self._statement(statement, scope, frame)

    def _statement(self, node: ast.stmt, scope: Scope, frame: _Frame) -> None:
        match node:
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case ast.Assign([*targets], source):
                self._assign_all(targets, source, scope)
            case ast.AnnAssign(target, _, ast.expr() as source):
                self._assign_all([target], source, scope)
            case ast.AugAssign(target, op, source):
                before = self.value(target, scope)
                after = self.value(ast.copy_location(ast.BinOp(target, op, source), node), scope)
                if isinstance(before, list) and isinstance(after, list):
                    before[:] = after  # a Compose may hold this very list
                else:
                    self.assign(target, after, scope)
            case ast.Delete([ast.Subscript(source, at)]):
                match self.value(source, scope), self.value(at, scope):
                    case list(listed), int(index) if -len(listed) <= index < len(listed):
                        del listed[index]
                    case dict(table), key if is_scalar(key):
                        table.pop(key, None)
            case ast.Expr(source):
                self._bare(self.value(source, scope), node)
            case ast.Return(source):
                frame.result = source and self.value(source, scope)
                frame.has_returned = frame.function is not None
                is_step = isinstance(frame.result, CatalogCall)
                self._name(frame.result, frame.target, node, insist=is_step)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                # A method's names are not those of its class's body.
                scope[name] = Function(name, node, scope.parents if "." in scope.maps[0] else scope)
                self.functions.append(scope[name])
            case ast.ClassDef(name, bases, body=body):
                parents = [self.value(base, scope) for base in bases]
                inherited = [each.attributes for each in parents if isinstance(each, Class)]
                inner = scope.new_child({**ChainMap(*inherited), ".": name})
                self._block(body, inner)
                scope[name] = Class(name, dict(inner.maps[0]))
                self._classes.append(scope[name])
            case ast.If(test, body, orelse):
                if (truth := self.truth(test, scope, node)) is None:
                    self._skip(node, scope)
                else:
                    self._block(body if truth else orelse, scope)
            case ast.Match(subject, cases):
                self._statement(_as_ifs(subject, cases), scope, frame)
            case ast.For() | ast.AsyncFor() | ast.While() if not self.bears_on_steps(node, scope):
                self._skip(node, scope)
            case ast.For(target, source, body) | ast.AsyncFor(target, source, body):
                lists = [(x, len(x)) for x in scope.values() if isinstance(x, list)]
                for is_settled in self.rounds(target, self.value(source, scope), scope):
                    self._block(body, scope)
                    head = f"for {self.script.code(target)} in {self.script.code(source)}: ..."
                    for steps, length in () if is_settled else lists:
                        if holds_steps(steps[length:]):  # how many rounds add them is not known
                            steps[length:] = [Unknown(head, ())]
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    self._skip(item, scope)
                self._block(body, scope)
            case ast.While(body=body):
                self._block(body, scope)
            case ast.Try(body, _, orelse, finalbody):
                self._block(body + orelse + finalbody, scope)

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                path = alias.name if alias.asname else alias.name.partition(".")[0]
                name = alias.asname or path
            else:
                module = "." * node.level + (node.module or "")
                name, path = alias.asname or alias.name, f"{module}.{alias.name}"
            if name == "*":
                self.script.resolver.starred.append(path.removesuffix(".*"))
            elif (value := self.script.values.get(name, constant(path))) is not None:
                scope[name] = value
            else:
                scope[name] = Unknown(name, (name,), path, is_imported=True)

    def _skip(self, node: ast.AST, scope: Scope) -> None:
        """Code that may or may not run: whatever it sets becomes a field."""
        nodes = self.script.nodes(node)
        self.script.spend(node, len(nodes) // 8)
        for each in nodes:
            match each:
                case ast.Import() | ast.ImportFrom():
                    self._import(each, scope)
                case ast.Return():
                    self._frames[-1].may_have_returned = True
                case ast.FunctionDef(name) | ast.ClassDef(name):
                    scope[name] = Unknown.named(name)
                case ast.Subscript(ast.Name(name), ast.Constant(key), ast.Store()):
                    self.assign(each, self.field(f"{name}[{key!r}]"), scope)
                case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                    self.assign(each, self.field(self.script.code(each)), scope)
                case ast.Call(ast.Attribute(ast.Name(name), "append" | "extend" | "insert")):
                    scope[name] = self.field(name)

    def _assign_all(self, targets: list[ast.expr], source: ast.expr, scope: Scope) -> None:
        self._frames[-1].target = self._label(targets[0], scope)
        value = self.value(source, scope)
        for target in targets:
            self.assign(target, value, scope)

    def assign(self, target: ast.expr, value: Value, scope: Scope) -> None:
        code = self.script.code(target)
        if isinstance(value, Unknown) and value.needs == (value.code,) and value.code[-1] == ")":
            # What a call returned is asked for by the name that it is given.
            value = self.script.values.get(code, replace(value, needs=(code,)))
        match target:
            case ast.Tuple(parts) | ast.List(parts):
                is_whole = isinstance(value, list | tuple) and len(value) == len(parts)
                for index, part in enumerate(parts):
                    item = value[index] if is_whole else self.field(self.script.code(part))
                    self.assign(part, item, scope)
                return
            case ast.Name(name):
                scope[name] = value
            case ast.Attribute(source, name):
                match self.value(source, scope):
                    case Unknown(attributes=known) | Class(attributes=known):
                        known[name] = value
                    case CatalogCall() as call if name == "transforms":
                        call.positional[:1], _ = [value], call.keywords.pop(name, None)
            case ast.Subscript(source, at):
                match self.value(source, scope), self.value(at, scope):
                    case dict(items), key if is_scalar(key):
                        items[key] = value
                    case list(items), int(index) if -len(items) <= index < len(items):
                        items[index] = value
        self._name(value, self._label(target, scope), target)

    def _label(self, target: ast.expr, scope: Scope) -> str:
        key = self.value(target.slice, scope) if isinstance(target, ast.Subscript) else None
        if isinstance(key, str):
            return key
        return self.script.code(target).removeprefix("self.")

    def pass_on(self, value: Value, keyword: str, gives_pil: bool) -> None:
        if isinstance(value, CatalogCall) and keyword in ("transform", "transforms"):
            value.is_passed = True
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, CatalogCall):
                each.keyword, each.gets_pil = each.keyword or keyword, each.gets_pil or gives_pil
                self._name(each, self._frames[-1].target, each.node)

    def _bare(self, value: Value, node: ast.stmt) -> None:
        """Lines copied from the inside of a Compose make one list."""
        items = value if isinstance(value, tuple) else [value]
        has_sequence = any(isinstance(x, CatalogCall) and x.is_sequence for x in items)
        if isinstance(value, list | dict) or has_sequence:
            self._name(value, self._frames[-1].target, node)
        elif isinstance(value, tuple | CatalogCall) and len(self._frames) == 1:
            self.lists.setdefault(UNNAMED, ([], node.lineno))[0].extend(items)

    def _name(
        self, value: Value, name: str, node: Value, *, insist: bool = False, nesting: int = 0
    ) -> None:
        depth = len(self._frames)
        self.script.spend(node)
        if isinstance(value, CatalogCall):
            if not value.name or depth < value.depth + insist:
                value.name, value.depth = name, depth
        elif isinstance(value, dict) and nesting < 3:
            for key, item in value.items():
                label = key if isinstance(key, str) else f"{name}[{key}]"
                self._name(item, label, node, nesting=nesting + 1)
        elif isinstance(value, list | tuple) and nesting < 3:
            if isinstance(value, list):
                self.lists[name] = value, node.lineno
            for index, item in enumerate(value):
                if isinstance(item, CatalogCall) and item.is_sequence and not item.name:
                    self._name(item, f"{name}[{index}]", node)


def _as_ifs(subject: ast.expr, cases: list[ast.match_case]) -> ast.stmt:
    chain: list[ast.stmt] = []
    for case in reversed(cases):
        test: ast.expr = ast.Constant(True)
        if isinstance(case.pattern, ast.MatchValue):
            test = ast.Compare(subject, [ast.Eq()], [case.pattern.value])
        elif not isinstance(case.pattern, ast.MatchAs):
            condition = f"{ast.unparse(subject)} matches {ast.unparse(case.pattern)}"
            test = ast.Name(condition, ast.Load())
        branch = ast.If(ast.copy_location(test, subject), case.body, chain)
        chain = [ast.copy_location(branch, subject)]
    return chain[0]
