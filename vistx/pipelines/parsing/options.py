"""Find the defaults of a parsed script's argparse options.

vistx reads a script's transforms without running it, and follows both branches of an `if` that it
cannot decide. The defaults choose which branch comes first, and are suggested to the user as values
for names such as "args.size". They are never taken as a transform's arguments, since the user may
well run the script with other values.
"""

import ast
import re
from contextlib import suppress

from vistx.pipelines.parsing.values import is_scalar

# The default that each `action=` implies.
_DEFAULTS_OF_FLAGS = {"store_true": False, "store_false": True}
_NUMBER_TYPES = {"int": int, "float": float}
# This matches "use_fake_data", but not "fakes": the word must have no letter next to it.
_FAKE_DATA_WORD = re.compile(r"(?<![a-z])(dummy|fake|synthetic)(?![a-z])", re.IGNORECASE)


def option_defaults(tree: ast.Module) -> dict[str, ast.expr]:
    """Return the default of each option by its name, such as "crop_size" for `--crop-size`."""
    defaults = {}
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(attr="add_argument"), flag_nodes, keywords):
                settings = {keyword.arg: keyword.value for keyword in keywords}
                flags = [str(flag.value) for flag in flag_nodes if isinstance(flag, ast.Constant)]
                default = _default_of(settings)
                if flags and default is not None:
                    name_from_flag = max(flags, key=len).lstrip("-").replace("-", "_")
                    name = getattr(settings.get("dest"), "value", name_from_flag)
                    defaults[name] = default
    return defaults


def _default_of(settings: dict[str | None, ast.expr]) -> ast.expr | None:
    """Return an option's default, from the keyword arguments of its `add_argument`."""
    default = settings.get("default")
    action = getattr(settings.get("action"), "value", None)
    if default is None and action in _DEFAULTS_OF_FLAGS:
        return ast.Constant(_DEFAULTS_OF_FLAGS[action])

    # argparse converts a default that is a string as it converts the command line.
    type_name = getattr(settings.get("type"), "id", "")
    if isinstance(default, ast.Constant) and isinstance(default.value, str):
        with suppress(ValueError, SyntaxError):
            if type_name == "eval":
                return ast.parse(default.value, mode="eval").body
            if type_name in _NUMBER_TYPES:
                return ast.Constant(_NUMBER_TYPES[type_name](default.value))
    return default


def is_true_by_default(condition: str, defaults: dict[str, ast.expr]) -> bool:
    """Return whether a condition such as `args.flip` or `args.mode == 'a'` holds by default.

    Without a constant default, the condition is assumed to be true, unless it asks for fake data,
    whose branch does not have the real pipeline. For any other form of condition the answer is a
    guess, which is enough to order the branches.
    """
    subject, equals, compared_code = condition.partition(" == ")
    default = None
    if "." in subject:
        option_name = subject.rpartition(".")[2]
        default = defaults.get(option_name)

    if not isinstance(default, ast.Constant) or not is_scalar(default.value):
        return not asks_for_fake_data(condition)
    if equals:
        return ast.unparse(default) == compared_code
    return bool(default.value)


def asks_for_fake_data(condition: str) -> bool:
    """Return whether a condition is one such as `args.dummy` or `args.dataset == 'fake'`."""
    is_negated = "!=" in condition or "not" in condition.split()
    return bool(_FAKE_DATA_WORD.search(condition)) and not is_negated
