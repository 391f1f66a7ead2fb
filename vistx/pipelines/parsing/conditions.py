"""Choose the outcome to assume for an `if` whose condition a parsed script does not determine.

vistx's interpreter finds a training script's transforms, or *steps*, without executing it. It
follows the script several times. To *decide* a condition is to assume one outcome for the whole of
one such pass. The module `parse` makes a later pass with the opposite outcome, so that both
branches are explored.

Only a condition whose branches may affect a transform is decided. Most, as in
`if args.verbose: print(...)`, stay undecided, and their branches are skipped.
"""

import ast
from collections.abc import Mapping

from vistx.pipelines.parsing.names import may_make_steps
from vistx.pipelines.parsing.options import is_true_by_default
from vistx.pipelines.parsing.script import Script
from vistx.pipelines.parsing.values import Scope, ScriptFunction, Unknown, holds_steps


class Decisions:
    """The outcome that one pass assumes for each unknown condition.

    Attributes:
        truths: Whether each decided condition holds, by its code, as in {"args.flip": True}. It
            starts with the decisions that are forced on the pass.
    """

    def __init__(self, script: Script, forced: Mapping[str, bool]) -> None:
        self._script = script
        self.truths = dict(forced)

    def decide(self, condition: str, branches: ast.AST, scope: Scope) -> bool | None:
        """Return whether an unknown condition holds in this pass, or None if it stays undecided.

        Args:
            condition: The code of the condition.
            branches: The whole statement or expression that the condition controls.
            scope: The variables that the branches see.
        """
        if condition in self.truths:
            return self.truths[condition]
        if not may_affect_steps(self._script, branches, scope):
            return None
        if self._is_ruled_out(condition):
            return False  # it follows from another decision, so it is not stored to be flipped
        self.truths[condition] = is_true_by_default(condition, self._script.option_defaults)
        return self.truths[condition]

    def _is_ruled_out(self, condition: str) -> bool:
        """Return whether the condition is like `mode == 'val'` while `mode == 'train'` is true."""
        subject, equals, _ = condition.partition(" == ")
        if not equals:
            return False
        for other_condition, holds in self.truths.items():
            if holds and other_condition.startswith(subject + equals):
                return True
        return False


def may_affect_steps(
    script: Script, code: ast.AST, scope: Scope, *, follow_variables: bool = True
) -> bool:
    """Return whether some code may make a step or use one, by looking through it unevaluated.

    Args:
        script: The script that the code is part of.
        code: A statement or an expression.
        scope: The variables that the code sees.
        follow_variables: Whether to look at the value of each variable that the code reads.
    """
    for node in script.scan(code):
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if may_make_steps(name):
                return True
            case ast.Call(ast.Attribute(attr="append" | "insert"), [*_, ast.Call(constructor)]):
                # An instance of any class may be a custom step, as in steps.append(Cutout(8)).
                class_name = script.code(constructor).rpartition(".")[2]
                if class_name[:1].isupper():
                    return True
            case ast.Name(name, ast.Load()) if follow_variables:
                if _variable_affects_steps(script, name, code, scope):
                    return True
    return False


def _variable_affects_steps(script: Script, name: str, code: ast.AST, scope: Scope) -> bool:
    """Return whether a variable contains steps, or is a class or function that makes steps."""
    value = scope.get(name)
    if isinstance(value, ScriptFunction):
        # Only one level is followed, since functions may call each other in a circle.
        return may_affect_steps(script, value.node, scope, follow_variables=False)
    if isinstance(value, Unknown):
        # This holds for `Resize` after `from torchvision.transforms import Resize`.
        return value.is_imported and script.resolver.find_entry(value) is not None
    if isinstance(value, list | tuple | dict):
        script.count_work(code, len(value))  # `holds_steps` will look through all of it
    return holds_steps(value)
