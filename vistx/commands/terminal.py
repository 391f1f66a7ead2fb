"""Write paragraphs, remarks and a progress bar to the terminal."""

import shutil
import sys
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from vistx.rules.diagnose import Progress
from vistx.wording import escape_controls

_MAX_WIDTH = 100  # longer lines are hard to read
_MIN_WIDTH = 20  # of the text beside a lead, however narrow the terminal is


def wrapped(text: str, lead: str = "  ") -> str:
    """Wrap text to the terminal. The first line starts with `lead`, and the rest align with it."""
    columns = min(shutil.get_terminal_size().columns, _MAX_WIDTH)
    width = max(columns - len(lead), _MIN_WIDTH)
    # A path or a flag must stay in one piece, so that it can be copied.
    lines = textwrap.wrap(
        escape_controls(text), width, break_long_words=False, break_on_hyphens=False
    )
    line_break = "\n" + len(lead) * " "
    return lead + line_break.join(lines)


def remark(text: str) -> None:
    """Write one line to stderr, above the progress bar if there is one."""
    tqdm.write(f"vistx: {escape_controls(text)}", file=sys.stderr)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Yield a function that moves a progress bar, and show warnings as remarks meanwhile.

    The bar is drawn only if stderr is a terminal.
    """
    with warnings.catch_warnings(), tqdm(unit=" images", leave=False, disable=None) as bar:
        warnings.showwarning = lambda message, *_, **__: remark(str(message))

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield advance
