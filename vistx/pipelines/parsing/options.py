"""What a script's command-line options are when none is given."""

import ast
import re
from contextlib import suppress

from vistx.pipelines.parsing.arithmetic import is_scalar

_FLAG_DEFAULTS = {"store_true": False, "store_false": True}
_NUMBER_TYPES = {"int": int, "float": float}
_FAKE_DATA_SWITCH = re.compile(r"(?<![a-z])(dummy|fake|synthetic)(?![a-z])", re.IGNORECASE)


def option_defaults(tree: ast.Module) -> dict[str, ast.expr]:
    """Return the default of each of argparse's options, by its name, such as "size"."""
    defaults = {}
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(attr="add_argument"), flags, keywords):
                settings = {each.arg: each.value for each in keywords}
                words = [str(each.value) for each in flags if isinstance(each, ast.Constant)]
                default = _default(settings)
                if words and default:
                    name = max(words, key=len).lstrip("-").replace("-", "_")
                    defaults[getattr(settings.get("dest"), "value", name)] = default
    return defaults


def usual_truth(condition: str, defaults: dict[str, ast.expr]) -> bool:
    """Return whether a condition holds when no option is given. If that is unknown, it does."""
    subject, equals, wanted = condition.partition(" == ")
    default = defaults.get(subject.rpartition(".")[2]) if "." in subject else None
    if not isinstance(default, ast.Constant) or not is_scalar(default.value):
        return not asks_for_fake_data(condition)
    if equals:
        return ast.unparse(default) == wanted
    return bool(default.value)


def asks_for_fake_data(condition: str) -> bool:
    """Return whether a condition is one such as `args.dummy` or `args.dataset == 'fake'`."""
    return bool(_FAKE_DATA_SWITCH.search(condition)) and not re.search("!=| not ", condition)


def _default(settings: dict[str | None, ast.expr]) -> ast.expr | None:
    default = settings.get("default")
    action = getattr(settings.get("action"), "value", None)
    if default is None and action in _FLAG_DEFAULTS:
        return ast.Constant(_FLAG_DEFAULTS[action])

    # argparse reads a default that is text as it reads the command line.
    kind = getattr(settings.get("type"), "id", "")
    if isinstance(default, ast.Constant) and isinstance(default.value, str):
        with suppress(KeyError, ValueError, SyntaxError):
            if kind == "eval":
                return ast.parse(default.value, mode="eval").body
            return ast.Constant(_NUMBER_TYPES[kind](default.value))
    return default
