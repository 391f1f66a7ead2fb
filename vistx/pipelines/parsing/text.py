"""Parse Python as people paste it: indented, with prompts, or with curly quotes.

The syntax tree keeps the line numbers of the pasted text, so that errors name the right line.
"""

import ast
import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from vistx.errors import VistxError, warnings_ignored
from vistx.limits import PASTE_DEPTH, Limits

# This undoes what forums and word processors make of quotes, minus signs and spaces.
_PLAIN_CHARACTERS = str.maketrans(
    {
        "\N{LEFT DOUBLE QUOTATION MARK}": '"',
        "\N{RIGHT DOUBLE QUOTATION MARK}": '"',
        "\N{LEFT SINGLE QUOTATION MARK}": "'",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
        "\N{EN DASH}": "-",
        "\N{MINUS SIGN}": "-",
        "\N{NO-BREAK SPACE}": " ",
        "\N{ZERO WIDTH SPACE}": None,
    }
)
_BYTE_ORDER_MARK = "\ufeff"
# This matches a Markdown fence, or a notebook's line such as "%matplotlib inline" or "!pip list".
_NOT_PYTHON_LINE = re.compile(r"^[ \t]*(?:```|[%!][a-zA-Z%]).*$", re.MULTILINE)
# This matches the prompt at the start of a line that was copied from a Python console.
_PROMPT = re.compile(r"^[ \t]*(?:>>>|\.\.\.) ", re.MULTILINE)
# This matches a quoted key with its colon, such as `"train":`.
_DICT_KEY = re.compile(r"""\s*["']\w+["']\s*:""")


class _TextVariant(NamedTuple):
    """One guess at the code that was meant, with the number of lines put before it."""

    text: str
    added_lines: int = 0


def syntax_tree(text: str, limits: Limits) -> ast.Module:
    """Parse pasted code, or raise a VistxError that names the bad line or the limit."""
    if not isinstance(text, str):  # the message names the public function
        raise VistxError(f"parse_python takes the code as a str, got {type(text).__name__}")
    if len(text) > limits.paste_characters:
        raise VistxError(
            f"the code has {len(text):,} characters, over the limit of "
            f"{limits.paste_characters:,}; paste only the part that builds the transforms"
        )

    text = text.removeprefix(_BYTE_ORDER_MARK).replace("\r\n", "\n")
    error_line = 0
    error_message = ""
    for variant in _variants(text):
        try:
            return _parse(variant)
        except SyntaxError as error:
            # The variant that gets furthest is the one that was meant, so its error is reported.
            line = max(1, (error.lineno or 1) - variant.added_lines)
            if line > error_line:
                error_line = line
                error_message = error.msg
        except (RecursionError, MemoryError) as error:  # this is how Python's parser gives up
            raise VistxError(f"the code is nested more than {PASTE_DEPTH} deep") from error
        except UnicodeError as error:
            raise VistxError(f"this is not text: {error}") from error
    raise VistxError(f"line {error_line}: {error_message}")


def _variants(text: str) -> Iterator[_TextVariant]:
    """Yield the text as it is, and then each way of repairing it."""
    yield _TextVariant(text)

    text = text.translate(_PLAIN_CHARACTERS)
    text = _PROMPT.sub("", text)
    text = _NOT_PYTHON_LINE.sub("", text)
    yield _TextVariant(text)

    # The text may be indented as a whole.
    yield _TextVariant(f"if True:\n{text}", added_lines=1)

    # The copy may have started in the middle of a line, so that only the rest is indented.
    stripped = text.lstrip()
    blank_lines = "\n" * (text.count("\n") - stripped.count("\n"))  # to keep the line numbers
    first_line, _, rest = stripped.partition("\n")
    yield _TextVariant(f"{blank_lines}{first_line}\n{textwrap.dedent(rest)}")

    # The text may be the inside of a dict.
    if _DICT_KEY.match(text):
        yield _TextVariant("{" + text + "\n}")


def _parse(variant: _TextVariant) -> ast.Module:
    with warnings_ignored():  # the parser warns of the text's style, such as a bad escape
        tree = ast.parse(variant.text)
    ast.increment_lineno(tree, -variant.added_lines)
    _check_depth(tree)
    return tree


def _check_depth(tree: ast.Module) -> None:
    """Refuse a tree that is too deep for vistx's own interpreter, which is recursive."""
    # Each node of a level comes with its line. Some nodes have none, and take their parent's.
    level: list[tuple[ast.AST, int]] = [(tree, 1)]
    depth = 0
    while level:
        if depth > PASTE_DEPTH:
            _, line = level[0]
            raise VistxError(f"line {line}: the code is nested more than {PASTE_DEPTH} deep")
        next_level = []
        for node, line in level:
            for child in ast.iter_child_nodes(node):
                next_level.append((child, getattr(child, "lineno", line)))
        level = next_level
        depth += 1
