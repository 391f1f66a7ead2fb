"""The last of the interpreter's three parts, after `expressions` and `calls`: statements.

The interpreter finds a script's transforms without executing the script. Where the source
determines what runs, the statements are followed as Python would run them. Code that may or may not
run, and that involves no transform, is *skipped*. Every variable that it assigns becomes a *field*:
an `Unknown` whose value the caller can supply by name, as in `parse_python(text, {"size": 64})`.
So after

    size = 32
    if args.large:
        size = 64

`size` is neither 32 nor 64, and a step that uses it asks for its value.

There are limits: `break` and `continue` are not followed, and a `pop` or a `remove` in skipped
code is not noticed.
"""

import ast
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeGuard

from vistx.pipelines.parsing.calls import CallEvaluator
from vistx.pipelines.parsing.conditions import may_affect_steps
from vistx.pipelines.parsing.names import find_constant
from vistx.pipelines.parsing.script import Script
from vistx.pipelines.parsing.values import (
    DEFAULT_NAME,
    CallFrame,
    CatalogCall,
    Scope,
    ScriptClass,
    ScriptFunction,
    Unknown,
    Value,
    holds_steps,
    is_scalar,
)

# The scope of a class's body is marked by this key, which no variable can have as its name.
_CLASS_BODY_KEY = "."


class Interpreter(CallEvaluator):
    """One pass over a script, which assumes one outcome for each unknown condition.

    Call `follow_script`, and then read `transforms` and `decisions`.

    Args:
        script: What all passes share.
        forced_decisions: The outcomes that this pass must assume, as in {"args.flip": False}.
    """

    def __init__(self, script: Script, forced_decisions: Mapping[str, bool]) -> None:
        super().__init__(script, forced_decisions)
        # An inherited method belongs to the first class that had it.
        self._class_by_method: dict[ScriptFunction, ScriptClass] = {}

    def follow_script(self) -> None:
        """Follow the module's code, and then each function with steps that nothing has called."""
        module_scope: Scope = ChainMap({"__name__": "__main__"})
        self.follow_block(self.script.tree.body, module_scope)

        for function in self.functions:  # the list grows as functions define others
            instance = self._instance_for(function)  # first, since `__init__` may call the function
            if function.node in self.called_functions:
                continue
            if may_affect_steps(self.script, function.node, function.scope):
                self.follow_function(replace(function, owner=instance), arguments=None)

    def _instance_for(self, function: ScriptFunction) -> Unknown | None:
        """Return the `self` for a method. If the script has made no instance, construct one."""
        script_class = self._class_by_method.get(function)
        if script_class is None:
            return None
        if script_class.instance is None:
            self.construct(script_class, Unknown.for_field("self"), arguments=None)
        return script_class.instance

    def follow_block(self, statements: list[ast.stmt], scope: Scope) -> None:
        frame = self.frames[-1]
        for statement in statements:
            if frame.has_returned:
                break
            self.script.count_work(statement)
            # A transform that the statement makes gets this name, unless it is assigned.
            frame.name_for_result = frame.function.name if frame.function else DEFAULT_NAME
            self._follow_statement(statement, scope, frame)

    def _follow_statement(self, node: ast.stmt, scope: Scope, frame: CallFrame) -> None:
        """Follow one statement. Any kind that is not listed, such as `break`, is ignored."""
        match node:
            case ast.Import() | ast.ImportFrom():
                self._follow_import(node, scope)
            case ast.Assign(targets, source):
                self._follow_assignment(targets, source, scope)
            case ast.AnnAssign(target, _, ast.expr() as source):
                self._follow_assignment([target], source, scope)
            case ast.AugAssign():
                self._follow_augmented_assignment(node, scope)
            case ast.Delete([ast.Subscript() as target]):
                self._delete_item(target, scope)
            case ast.Expr(source):
                self.transforms.note_bare_expression(self.evaluate(source, scope), node)
            case ast.Return(source):
                frame.result = self.evaluate(source, scope) if source else None
                # A snippet may have a `return` outside any function, which ends nothing.
                frame.has_returned = frame.function is not None
                self.transforms.note_return(frame.result, frame.name_for_result, node)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._define_function(node, scope)
            case ast.ClassDef():
                self._define_class(node, scope)
            case ast.If(test, if_true, if_false):
                holds = self.evaluate_condition(test, scope, branches=node)
                if holds is None:
                    self._skip(node, scope)
                else:
                    self.follow_block(if_true if holds else if_false, scope)
            case ast.Match():
                self._follow_statement(_match_as_if(node), scope, frame)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._follow_loop(node, scope)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    self._skip(item, scope)
                self.follow_block(body, scope)
            case ast.Try(body, _, else_body, finally_body):  # assume that nothing raises
                self.follow_block(body + else_body + finally_body, scope)

    # Imports and definitions

    def _follow_import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        """Bind each imported name to an Unknown that remembers the name's full path."""
        for alias in node.names:
            if isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                name = alias.asname or alias.name
                path = f"{module}.{alias.name}"
            elif alias.asname:
                name = alias.asname
                path = alias.name
            else:  # `import a.b` binds `a`
                name = alias.name.partition(".")[0]
                path = name

            if name == "*":
                self.script.resolver.star_imports.append(path.removesuffix(".*"))
                continue
            value = self.script.values.get(name, find_constant(path))
            if value is None:
                value = Unknown(name, needs=(name,), path=path, is_imported=True)
            scope[name] = value

    def _define_function(self, node: ast.FunctionDef | ast.AsyncFunctionDef, scope: Scope) -> None:
        # A method does not see the variables of its class's body.
        is_method = _CLASS_BODY_KEY in scope.maps[0]
        enclosing_scope = scope.parents if is_method else scope
        function = ScriptFunction(node.name, node, enclosing_scope)
        scope[node.name] = function
        self.functions.append(function)

    def _define_class(self, node: ast.ClassDef, scope: Scope) -> None:
        bases = [self.evaluate(base, scope) for base in node.bases]
        attributes: dict[str, Value] = {}
        for base in reversed(bases):  # so that the first base wins
            if isinstance(base, ScriptClass):
                attributes.update(base.attributes)
        attributes[_CLASS_BODY_KEY] = node.name

        self.follow_block(node.body, scope.new_child(attributes))
        script_class = ScriptClass(node.name, dict(attributes))
        scope[node.name] = script_class
        for attribute in attributes.values():
            if isinstance(attribute, ScriptFunction):
                self._class_by_method.setdefault(attribute, script_class)

    # Loops, and code that may or may not run

    def _follow_loop(self, node: ast.For | ast.AsyncFor | ast.While, scope: Scope) -> None:
        """Follow a loop that may affect steps. A loop of unknown length is followed once."""
        if not may_affect_steps(self.script, node, scope):
            self._skip(node, scope)
            return

        lists = [value for value in scope.values() if isinstance(value, list)]
        lengths_before = [len(items) for items in lists]
        if isinstance(node, ast.While):
            self.follow_block(node.body, scope)
            loop_code = f"while {self.script.code(node.test)}: ..."
        else:
            rounds = self.loop_rounds(node.target, self.evaluate(node.iter, scope))
            for item in rounds.items:
                self.assign(node.target, item, scope)
                self.follow_block(node.body, scope)
            if rounds.is_complete and not self._has_break_or_continue(node):
                return
            loop_code = f"for {self.script.code(node.target)} in {self.script.code(node.iter)}: ..."

        # How many steps the loop adds is not known, so one Unknown replaces them all.
        for items, length_before in zip(lists, lengths_before, strict=True):
            if holds_steps(items[length_before:]):
                items[length_before:] = [Unknown(loop_code)]

    def _has_break_or_continue(self, loop: ast.stmt) -> bool:
        """Return whether a `break` or a `continue` belongs to this loop, and not to one inside."""
        waiting = list(ast.iter_child_nodes(loop))
        while waiting:
            node = waiting.pop()
            self.script.count_work(loop)
            if isinstance(node, ast.Break | ast.Continue):
                return True
            if isinstance(node, ast.For | ast.AsyncFor | ast.While):
                waiting += node.orelse  # a jump in an inner loop's `else` acts on the outer loop
            elif not isinstance(node, ast.expr):
                waiting += ast.iter_child_nodes(node)
        return False

    def _skip(self, code: ast.AST, scope: Scope) -> None:
        """Pass over code that may or may not run, and turn whatever it sets into a field."""
        for node in self.script.scan(code):
            match node:
                case ast.Import() | ast.ImportFrom():
                    self._follow_import(node, scope)
                case ast.Return():
                    self.frames[-1].may_have_returned = True
                case ast.FunctionDef(name) | ast.ClassDef(name):
                    scope[name] = Unknown.for_field(name)
                case ast.Subscript(ast.Name(name), ast.Constant(key), ast.Store()):
                    self.assign(node, self.script.value_of_field(f"{name}[{key!r}]"), scope)
                case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                    self.assign(node, self.script.value_as_field(node), scope)
                case ast.Call(ast.Attribute(ast.Name(name), "append" | "extend" | "insert")):
                    scope[name] = self.script.value_of_field(name)

    # Assignments

    def _follow_assignment(self, targets: list[ast.expr], source: ast.expr, scope: Scope) -> None:
        self.frames[-1].name_for_result = self._name_of_target(targets[0], scope)
        value = self.evaluate(source, scope)
        for target in targets:
            self.assign(target, value, scope)

    def _follow_augmented_assignment(self, node: ast.AugAssign, scope: Scope) -> None:
        old_value = self.evaluate(node.target, scope)
        operation = ast.copy_location(ast.BinOp(node.target, node.op, node.value), node)
        new_value = self.evaluate(operation, scope)
        if isinstance(old_value, list) and isinstance(new_value, list):
            old_value[:] = new_value  # in place, since a Compose may refer to this list
        else:
            self.assign(node.target, new_value, scope)

    def assign(self, target: ast.expr, value: Value, scope: Scope) -> None:
        target_code = self.script.code(target)
        if isinstance(value, Unknown) and _is_result_of_call(value):
            # After `size = load()`, the field to ask for is "size" and not "load()".
            value = self.script.values.get(target_code, replace(value, needs=(target_code,)))

        match target:
            case ast.Tuple(parts) | ast.List(parts):
                self._unpack(parts, value, scope)
                return
            case ast.Name(name):
                scope[name] = value
            case ast.Attribute(owner, name):
                self._set_attribute(self.evaluate(owner, scope), name, value)
            case ast.Subscript():
                self._set_item(target, value, scope)
        self.transforms.note_assignment(value, self._name_of_target(target, scope), target)

    def _unpack(self, targets: list[ast.expr], value: Value, scope: Scope) -> None:
        """Follow `a, b = value`. Unless the value has as many items, each target gets a field."""
        if isinstance(value, list | tuple) and len(value) == len(targets):
            for target, item in zip(targets, value, strict=False):
                self.assign(target, item, scope)
        else:
            for target in targets:
                self.assign(target, self.script.value_as_field(target), scope)

    def _set_attribute(self, owner: Value, name: str, value: Value) -> None:
        if isinstance(owner, Unknown | ScriptClass):
            owner.attributes[name] = value
        if isinstance(owner, ScriptClass) and isinstance(value, ScriptFunction):
            self._class_by_method.setdefault(value, owner)
        if isinstance(owner, CatalogCall) and name == "transforms":
            # The new steps become the first argument, however the old steps were given.
            owner.keywords.pop("transforms", None)
            owner.positional[:1] = [value]

    def _set_item(self, target: ast.Subscript, value: Value, scope: Scope) -> None:
        container = self.evaluate(target.value, scope)
        key = self.evaluate(target.slice, scope)
        match container:
            case dict() if is_scalar(key):
                container[key] = value
            case list() if _is_index_of(key, container):
                container[key] = value

    def _delete_item(self, target: ast.Subscript, scope: Scope) -> None:
        container = self.evaluate(target.value, scope)
        key = self.evaluate(target.slice, scope)
        match container:
            case dict() if is_scalar(key):
                container.pop(key, None)
            case list() if _is_index_of(key, container):
                del container[key]

    def _name_of_target(self, target: ast.expr, scope: Scope) -> str:
        """Return the name for a pipeline, such as "val" for `self.val` or for `sets["val"]`."""
        if isinstance(target, ast.Subscript):
            key = self.evaluate(target.slice, scope)
            if isinstance(key, str):
                return key
        return self.script.code(target).removeprefix("self.")


def _is_result_of_call(value: Unknown) -> bool:
    """Return whether an Unknown is a field whose name is a call, such as "load()"."""
    is_field = value.needs == (value.code,)  # it needs no value but its own
    return is_field and value.code.endswith(")")


def _is_index_of(key: Value, items: list[Value]) -> TypeGuard[int]:
    return isinstance(key, int) and -len(items) <= key < len(items)


def _match_as_if(node: ast.Match) -> ast.stmt:
    """Rewrite a `match` statement as a chain of `if` and `elif`."""
    else_body: list[ast.stmt] = []
    for case in reversed(node.cases):
        test = ast.copy_location(_pattern_as_test(node.subject, case.pattern), node.subject)
        if case.guard:
            test = ast.copy_location(ast.BoolOp(ast.And(), [test, case.guard]), node.subject)
        branch = ast.If(test, case.body, else_body)
        if isinstance(case.pattern, ast.MatchAs) and case.pattern.name:
            # `case n if n > 64` assigns the subject to `n` before the guard is tested.
            name = ast.copy_location(ast.Name(case.pattern.name, ast.Store()), case.pattern)
            capture = ast.copy_location(ast.Assign([name], node.subject), case.pattern)
            always = ast.copy_location(ast.Constant(True), case.pattern)
            branch = ast.If(always, [capture, ast.copy_location(branch, node.subject)], [])
        else_body = [ast.copy_location(branch, node.subject)]
    return else_body[0]


def _pattern_as_test(subject: ast.expr, pattern: ast.pattern) -> ast.expr:
    if isinstance(pattern, ast.MatchValue):
        return ast.Compare(subject, [ast.Eq()], [pattern.value])
    if isinstance(pattern, ast.MatchAs):  # such as `case _`
        return ast.Constant(True)
    # Any other pattern is an unknown condition. A name that nothing can define represents it.
    description = f"{ast.unparse(subject)} matches {ast.unparse(pattern)}"
    return ast.Name(description, ast.Load())
