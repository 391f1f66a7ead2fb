"""`Script`, the state that all passes over one parsed script share.

vistx finds the transforms of a pasted script by following its syntax tree, without executing it.
It makes several passes, so as to see both branches of an `if` that it cannot decide.

A *field* is a blank for the caller to fill in: a name or an expression that the script leaves
undetermined, as in `parse_python(text, values={"args.size": 224})`. Without a value it is an
`Unknown`, and each Unknown lists in `needs` the fields that would determine it.
"""

import ast
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from vistx.errors import VistxError
from vistx.limits import Limits
from vistx.pipelines.parsing.arithmetic import CannotCompute
from vistx.pipelines.parsing.names import NameResolver
from vistx.pipelines.parsing.options import option_defaults
from vistx.pipelines.parsing.values import Unknown, Value, first_problem, needs_of

# Looking at a node is cheaper than evaluating it, so this many nodes count as one operation.
_SCANNED_NODES_PER_OPERATION = 8


class Script:
    """A syntax tree, the caller's values for its fields, and a budget of work.

    Loops and calls multiply the work that a short text asks for. So all work is counted through
    `count_work`, over all passes together, and parsing stops at `limits.paste_operations`.

    Attributes:
        tree: The syntax tree.
        values: The caller's value for each field, as in {"args.size": 224}.
        limits: The limits on the work and on the number of steps.
        resolver: Finds the transform class, in `vistx.steps.catalog`, that a name refers to.
        option_defaults: The default of each of the script's argparse options.
        code: A cached function that returns a node as text.
        nodes: A cached function that returns a node and all nodes below it.
    """

    def __init__(self, tree: ast.Module, values: Mapping[str, Value], limits: Limits) -> None:
        self.tree = tree
        self.values = values
        self.limits = limits
        self.resolver = NameResolver(tree)
        self.option_defaults = option_defaults(tree)
        self.code: Callable[[ast.AST], str] = cache(ast.unparse)
        self.nodes: Callable[[ast.AST], list[ast.AST]] = cache(lambda node: list(ast.walk(node)))
        self._operations = 0

    def count_work(self, node: ast.AST, operations: int = 1) -> None:
        """Count some work. Past the limit, raise a VistxError that names the node's line."""
        self._operations += operations
        if self._operations > self.limits.paste_operations:
            raise VistxError(
                f"line {getattr(node, 'lineno', 1)}: reading this takes more than the limit of "
                f"{self.limits.paste_operations:,} operations; paste only the transforms"
            )

    def scan(self, node: ast.AST) -> list[ast.AST]:
        """Return a node and all nodes below it, and count the work of looking through them."""
        nodes = self.nodes(node)
        self.count_work(node, len(nodes) // _SCANNED_NODES_PER_OPERATION)
        return nodes

    def value_of_field(self, name: str) -> Value:
        """Return the caller's value for a name, or else an Unknown that needs this name."""
        return self.values.get(name, Unknown.for_field(name))

    def value_as_field(self, node: ast.AST) -> Value:
        """Treat a whole expression, such as `get_size()`, as a field, and return its value."""
        return self.value_of_field(self.code(node))

    def compute(self, node: ast.AST, function: Callable[..., Value], *operands: Value) -> Value:
        """Return `function(*operands)`, or an Unknown for `node` if that cannot be computed."""
        if not any(isinstance(operand, Unknown) for operand in operands):
            try:
                return function(*operands)
            except CannotCompute:
                pass
        return self.unknown_from(node, operands)

    def unknown_from(self, node: ast.AST, operands: Sequence[Value]) -> Value:
        """Return the value of an expression that cannot be computed from its operands.

        It inherits their `problem`, such as a division by zero, or else their needs. So
        `args.size * 2` needs "args.size". If they have neither, the whole expression is a field.
        """
        code = self.code(node)
        problem = first_problem(operands)
        if problem:
            return Unknown(code, problem=problem)
        needs = needs_of(operands)
        if needs:
            return Unknown(code, needs)
        return self.value_of_field(code)
