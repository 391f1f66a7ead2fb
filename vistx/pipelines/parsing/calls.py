"""The second of the interpreter's three parts, between `expressions` and `statements`: calls.

The interpreter finds a script's transforms without executing the script.

    The call is of                              Its value
    a method of a list or a dict                is computed, and the list or dict may change
    a class in `vistx.steps.catalog`            is a CatalogCall, which records the arguments
    a function or class of the script           comes from following its body
    a pure function, such as `int` or `zip`     is computed
    anything else                               is an Unknown

An unknown call is a *field*, whose value the caller can supply: `T.Resize(get_size())` is resolved
by `parse_python(text, values={"get_size()": 224})`. It may also construct a dataset, so the
transforms among its arguments are noted.
"""

import ast
import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from vistx.pipelines.parsing import arithmetic
from vistx.pipelines.parsing.expressions import ExpressionEvaluator
from vistx.pipelines.parsing.names import is_transform_factory
from vistx.pipelines.parsing.script import Script
from vistx.pipelines.parsing.transforms import TransformLog
from vistx.pipelines.parsing.values import (
    OPAQUE_NOTE,
    SPREAD_KEY,
    ArgumentValues,
    CallFrame,
    CatalogCall,
    Scope,
    ScriptClass,
    ScriptFunction,
    Unknown,
    Value,
    holds_steps,
)
from vistx.steps.catalog import CATALOG

# A deeper call is not followed. A higher limit would find pipelines behind more layers of helpers,
# at the cost of more work and more of Python's own stack.
_MAX_CALL_DEPTH = 6
# torchvision's datasets give their transform a PIL image, unless they have another `loader`.
# This matches paths such as "torchvision.datasets.CIFAR10" and "ImageFolder".
_PIL_DATASET_PATH = re.compile(r"(^|\.)datasets\.[A-Z]\w+$|(^|\.)ImageFolder$")


class CallEvaluator(ExpressionEvaluator):
    """An evaluator of expressions that also follows calls.

    Attributes:
        frames: The call stack. The first frame is the module's, and the last the current one.
        transforms: The transforms that have been seen so far.
        called_functions: The definition of each function whose body has been followed.
    """

    def __init__(self, script: Script, forced_decisions: Mapping[str, bool]) -> None:
        super().__init__(script, forced_decisions)
        self.frames = [CallFrame()]
        self.transforms = TransformLog(script, self.frames)
        self.called_functions: set[ast.AST] = set()

    @abstractmethod
    def follow_block(self, statements: list[ast.stmt], scope: Scope) -> None:
        """Follow statements in their order, until one returns."""

    def evaluate_call(self, node: ast.Call, scope: Scope) -> Value:
        owner = None
        if isinstance(node.func, ast.Attribute):
            owner = self.evaluate(node.func.value, scope)
            callee = self.get_attribute(owner, node.func.attr, node.func)
        else:
            callee = self.evaluate(node.func, scope)
        name = self.script.code(node.func).rpartition(".")[2]
        positional = self.evaluate_items(node.args, scope)
        arguments = ArgumentValues(positional, self._evaluate_keywords(node, scope))

        if isinstance(owner, dict) and name == "update":
            self._update_dict(owner, arguments, node)
            return None
        is_split = name == "split" and not arguments.keywords and self._is_text(owner)
        if isinstance(owner, list | tuple | dict) or is_split:
            return self.script.compute(node, arithmetic.call_method, owner, name, positional)

        transform = self._as_catalog_call(callee, name, arguments, node)
        if transform:
            self.transforms.calls.append(transform)
            return transform

        result = self._call_other(callee, arguments, node)
        if isinstance(result, Unknown):
            is_pil_dataset = bool(_PIL_DATASET_PATH.search(_path_of(callee)))
            gives_pil = is_pil_dataset and "loader" not in arguments.keywords
            self.transforms.note_arguments(arguments, gives_pil=gives_pil)
        return result

    def _evaluate_keywords(self, node: ast.Call, scope: Scope) -> dict[Value, Value]:
        """Return a call's keyword arguments, evaluated as the dict that they would make."""
        key_nodes: list[ast.expr | None] = []
        value_nodes = []
        for keyword in node.keywords:
            key_nodes.append(ast.Constant(keyword.arg) if keyword.arg else None)
            value_nodes.append(keyword.value)
        return self.evaluate_dict(key_nodes, value_nodes, scope)

    # Methods of plain values

    def _update_dict(
        self, entries: dict[Value, Value], arguments: ArgumentValues, node: ast.Call
    ) -> None:
        """Follow `entries.update(...)`. An unknown update turns every entry into a field.

        After `config.update(load())` or `config.update(**unknown)`, any entry may have changed.
        """
        dict_code = self.script.code(node.func).removesuffix(".update")
        for update in (*arguments.positional, arguments.keywords):
            if isinstance(update, dict) and SPREAD_KEY not in update:
                entries.update(update)
            else:
                for key in entries:
                    entries[key] = self.script.value_of_field(f"{dict_code}[{key!r}]")
        arithmetic.check_item_count(entries)

    def _is_text(self, value: Value) -> bool:
        """Return whether a value is a string, or an argparse option whose default is a string."""
        if isinstance(value, Unknown):
            option_name = value.code.rpartition(".")[2]
            default = self.script.option_defaults.get(option_name)
            return isinstance(default, ast.Constant) and isinstance(default.value, str)
        return isinstance(value, str)

    # Transforms

    def _as_catalog_call(
        self, callee: Value, name: str, arguments: ArgumentValues, node: ast.Call
    ) -> CatalogCall | None:
        """Return the transform that a call constructs, or None if it constructs none.

        Args:
            callee: The value that is called.
            name: The last part of its dotted name, such as "Compose" for `T.Compose`.
            arguments: The arguments of the call.
            node: The call in the syntax tree.
        """
        positional = arguments.positional
        if isinstance(callee, Unknown):
            entry = self.script.resolver.find_entry(callee)
            if entry:
                return CatalogCall(entry, node, positional, arguments.keywords)

        if name == "Sequential" and holds_steps(positional):
            return _compose_call(positional, node)
        takes_list = bool(positional) and isinstance(positional[0], list)
        if name == "Compose" and takes_list:  # whichever library it is from
            return _compose_call(positional[0], node)

        # Calls such as `create_transform(...)`, `MyCompose([...])` and `weights.transforms()` make
        # a pipeline whose steps only running would show. One placeholder step represents it.
        is_factory = isinstance(callee, Unknown) and is_transform_factory(name)
        is_custom_compose = "Compose" in name and takes_list
        is_from_weights = isinstance(callee, Unknown) and name == "transforms" and not positional
        if is_factory or is_custom_compose or is_from_weights:
            opaque_step = Unknown(self.script.code(node), note=OPAQUE_NOTE)
            return _compose_call([opaque_step], node)
        return None

    # Other functions and classes

    def _call_other(self, callee: Value, arguments: ArgumentValues, node: ast.Call) -> Value:
        """Return the value of a call other than a plain value's method or a transform's class."""
        # This is the caller's value for the whole call if there is one, and else an Unknown.
        opaque_result = self.script.value_as_field(node)
        if isinstance(callee, CatalogCall):
            callee.is_called = True  # so it is more than a part of another pipeline
            return opaque_result
        if isinstance(callee, ScriptClass) and isinstance(opaque_result, Unknown):
            self.construct(callee, opaque_result, arguments)
            return opaque_result
        if isinstance(callee, ScriptFunction):
            result = self.follow_function(callee, arguments)
            # A returned function may be used as a transform, which is then named by this call.
            if result is None or isinstance(result, ScriptFunction):
                return opaque_result
            return result

        path = _path_of(callee)
        positional = arguments.positional
        if path in ("dict", "collections.OrderedDict") and not positional:
            return arguments.keywords
        if path == "map" and len(positional) == 2:
            mapped_function, iterable = positional
            apply = partial(arithmetic.call_function, _path_of(mapped_function))
            return self.script.compute(node, lambda items: list(map(apply, items)), iterable)
        if arithmetic.is_known_function(path, has_keywords=bool(arguments.keywords)):
            return self.script.compute(node, partial(arithmetic.call_function, path), *positional)
        return opaque_result

    def construct(
        self, script_class: ScriptClass, instance: Unknown, arguments: ArgumentValues | None
    ) -> None:
        """Give a new instance its attributes. `arguments` is None if nothing is known of them."""
        if script_class.instance is None:
            script_class.instance = instance  # the `self` for methods that nothing calls

        initializer = script_class.attributes.get("__init__")
        if isinstance(initializer, ScriptFunction):
            instance.attributes.update(script_class.attributes)
            self.follow_function(replace(initializer, owner=instance), arguments)
            return

        # A class without __init__ is treated as a dataclass. Positional arguments are not matched
        # to its attributes, so if there are any, all attributes stay unknown.
        if arguments and arguments.positional:
            return
        instance.attributes.update(script_class.attributes)
        if arguments:
            for name, value in arguments.keywords.items():
                if isinstance(name, str):
                    instance.attributes[name] = value

    def follow_function(self, function: ScriptFunction, arguments: ArgumentValues | None) -> Value:
        """Follow the body of a function, and return its result, or None if that is not known.

        `arguments` is None for a function that the script never calls, so that nothing is known
        of them. A recursive call is not followed.
        """
        running = [frame.function.node for frame in self.frames if frame.function]
        if function.node in running or len(running) >= _MAX_CALL_DEPTH:
            return None
        self.called_functions.add(function.node)
        scope = function.scope.new_child(self._bind_parameters(function, arguments))

        frame = CallFrame(function)
        self.frames.append(frame)
        self.follow_block(function.body, scope)
        self.frames.pop()

        # If an earlier return may have run, the result is a guess. Steps are still worth showing.
        if frame.may_have_returned and not holds_steps(frame.result):
            return None
        return frame.result

    def _bind_parameters(
        self, function: ScriptFunction, arguments: ArgumentValues | None
    ) -> dict[str, Value]:
        """Return the value of each parameter: its argument, its default, or else a field."""
        signature = function.node.args
        given = _arguments_by_name(function, arguments or ArgumentValues([], {}))
        defaults = _defaults_by_name(signature)
        may_have_more_arguments = arguments is None or SPREAD_KEY in arguments.keywords

        names = [node.arg for node in ast.walk(signature) if isinstance(node, ast.arg)]
        parameters = {}
        for name in names:
            if name in given:
                parameters[name] = given[name]
            elif name not in defaults:
                parameters[name] = self.script.value_of_field(name)
            elif may_have_more_arguments:
                parameters[name] = self._default_or_field(function, name, defaults[name])
            else:
                parameters[name] = self.evaluate(defaults[name], function.scope)
        return parameters

    def _default_or_field(
        self, function: ScriptFunction, name: str, default_node: ast.expr
    ) -> Value:
        """Return the value of a parameter with a default, which an unseen argument may override.

        A default such as `size=224` is trusted. A switch such as `train=True` becomes a field,
        since its other value makes a pipeline too. So does a default of None.
        """
        if name in self.script.values:
            return self.script.values[name]
        default = self.evaluate(default_node, function.scope)
        is_switch = isinstance(default, bool | str) and self._is_tested(name, function)
        if default is None or is_switch:
            return self.script.value_of_field(name)
        return default

    def _is_tested(self, name: str, function: ScriptFunction) -> bool:
        """Return whether the condition of any `if` in a function reads this variable."""
        for node in self.script.nodes(function.node):
            if not isinstance(node, ast.If | ast.IfExp):
                continue
            for part in self.script.nodes(node.test):
                if isinstance(part, ast.Name) and part.id == name:
                    return True
        return False


def _path_of(value: Value) -> str:
    """Return the dotted name that a value may refer to, or ""."""
    if isinstance(value, Unknown):
        return value.path
    return ""


def _compose_call(steps: Value, node: ast.Call) -> CatalogCall:
    return CatalogCall(CATALOG["v2.Compose"], node, positional=[steps], keywords={})


def _positional_names(signature: ast.arguments) -> list[str]:
    return [parameter.arg for parameter in signature.posonlyargs + signature.args]


def _arguments_by_name(function: ScriptFunction, arguments: ArgumentValues) -> dict[Value, Value]:
    """Return a call's arguments by their parameters' names, with the `self` of a method."""
    names = _positional_names(function.node.args)
    positional = arguments.positional
    if function.owner and names and names[0] in ("self", "cls"):
        positional = [function.owner, *positional]
    given: dict[Value, Value] = dict(zip(names, positional, strict=False))
    return given | arguments.keywords


def _defaults_by_name(signature: ast.arguments) -> dict[str, ast.expr]:
    # The positional defaults belong to the last parameters.
    names = _positional_names(signature)
    defaults = dict(zip(reversed(names), reversed(signature.defaults), strict=False))
    for parameter, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True):
        if default is not None:
            defaults[parameter.arg] = default
    return defaults
