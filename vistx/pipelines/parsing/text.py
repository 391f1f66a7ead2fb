"""From text as people paste it to a syntax tree, with its line numbers kept."""

import ast
import re
import textwrap
from collections.abc import Iterator

from vistx.errors import VistxError, warnings_ignored
from vistx.limits import PASTE_DEPTH, Limits

# What forums and word processors make of quotes, minus signs and spaces.
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u2013\u2212\u00a0", "\"\"''-- ", "\u200b")
_NOT_PYTHON = re.compile(r"^([ \t]*)(?:```|[%!][a-zA-Z%]).*$", re.MULTILINE)
_PROMPT = re.compile(r"^[ \t]*(?:>>>|\.\.\.) ", re.MULTILINE)


def syntax_tree(text: str, limits: Limits) -> ast.Module:
    if not isinstance(text, str):
        raise VistxError(f"parse_python takes the code as a str, got {type(text).__name__}")
    if len(text) > limits.paste_characters:
        raise VistxError(
            f"the code has {len(text):,} characters, over the limit of "
            f"{limits.paste_characters:,}; paste only the part that builds the transforms"
        )
    errors = []
    for reading, added_lines in _readings(text.removeprefix("\ufeff").replace("\r\n", "\n")):
        try:
            with warnings_ignored():  # of the text's own style
                return _checked(ast.increment_lineno(ast.parse(reading), -added_lines))
        except SyntaxError as error:
            errors.append((max(1, (error.lineno or 1) - added_lines), error.msg))
        except (RecursionError, MemoryError) as error:  # how Python's parser gives up
            raise VistxError(f"the code is nested more than {PASTE_DEPTH} deep") from error
        except UnicodeError as error:
            raise VistxError(f"this is not text: {error}") from error
    # The reading that got furthest is the one that was meant.
    raise VistxError("line {}: {}".format(*max(errors, key=lambda error: error[0])))


def _readings(text: str) -> Iterator[tuple[str, int]]:
    """The text as it is, and then mended, each with the count of lines put before it."""
    yield text, 0
    text = _NOT_PYTHON.sub("", _PROMPT.sub("", text.translate(_TYPOGRAPHY)))
    yield text, 0
    yield f"if True:\n{text}", 1
    first, _, rest = text.lstrip().partition("\n")
    skipped = text[: len(text) - len(text.lstrip())].count("\n")
    yield "\n" * skipped + f"{first}\n{textwrap.dedent(rest)}", 0  # copied from mid-line
    if re.match(r"""\s*["']\w+["']\s*:""", text):  # the inside of a dict
        yield f"{{{text}\n}}", 0


def _checked(tree: ast.Module) -> ast.Module:
    nodes: list[tuple[ast.AST, int, int]] = [(tree, 0, 1)]
    for node, depth, line in nodes:
        if depth > PASTE_DEPTH:
            raise VistxError(f"line {line}: the code is nested more than {PASTE_DEPTH} deep")
        nodes += [(x, depth + 1, getattr(x, "lineno", line)) for x in ast.iter_child_nodes(node)]
    return tree
