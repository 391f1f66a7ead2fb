"""Write to the terminal."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from vistx.checks.diagnose import Progress
from vistx.errors import visible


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
