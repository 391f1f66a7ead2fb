"""Write to the terminal."""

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
    """Return a paragraph that fits the terminal, after `lead` and indented as far as that."""
    width = max(min(shutil.get_terminal_size().columns, _MAX_WIDTH) - len(lead), _MIN_WIDTH)
    lines = textwrap.wrap(
        escape_controls(text), width, break_long_words=False, break_on_hyphens=False
    )
    return lead + f"\n{' ' * len(lead)}".join(lines)


def remark(text: str) -> None:
    tqdm.write(f"vistx: {escape_controls(text)}", file=sys.stderr)


@contextmanager
def reporting() -> Iterator[Progress]:
    """Inside, warnings are remarks, and a terminal shows a progress bar."""
    with warnings.catch_warnings(), tqdm(unit=" images", leave=False, disable=None) as bar:
        warnings.showwarning = lambda message, *_, **__: remark(str(message))

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield advance
