"""Write to the terminal."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from vistx.checks.diagnose import Progress


def visible(text: str) -> str:
    """With control characters spelt out, since a file's name could otherwise drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def remark(text: str) -> None:
    tqdm.write(f"vistx: {visible(text)}", file=sys.stderr)


@contextmanager
def reporting() -> Iterator[Progress]:
    """Inside, warnings are remarks, and a terminal shows a progress bar."""
    with warnings.catch_warnings(), tqdm(unit=" images", leave=False, disable=None) as bar:
        warnings.showwarning = lambda message, *_, **__: remark(str(message))

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield advance
