"""Share a job out among processes, where that pays and where it can be done."""

import multiprocessing
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from torch.utils.data import DataLoader

from vistx.data.randomness import random_state

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")

FEW_ITEMS = 100
SPAWN_SECONDS = 4.0  # about what a spawned worker takes to import torch anew


def shared_out(
    work: Callable[[_Part], _Result], parts: Sequence[_Part], items: int, workers: int
) -> Iterator[_Result]:
    """`map(work, parts)`, where the parts hold so many items in all."""
    method = multiprocessing.get_start_method(True) or multiprocessing.get_all_start_methods()[0]
    if workers < 2 or items <= FEW_ITEMS:
        return map(work, parts)
    # A fork comes before any work, or its workers would share the files that the work has opened.
    return (_in_workers if method == "fork" else _alone_at_first)(work, parts, workers)


def _alone_at_first(work: Any, parts: Any, workers: int) -> Iterator[Any]:
    """The pace shows whether spawning is worth it."""
    start = time.monotonic()
    for done, part in enumerate(parts):
        spent, rest = time.monotonic() - start, len(parts) - done
        if done and spent >= SPAWN_SECONDS / 2 and spent / done * rest >= 3 * SPAWN_SECONDS:
            left = parts[done:]
            yield from _in_workers(work, left, workers) if _can_be_sent(work) else map(work, left)
            return
        yield work(part)


def _in_workers(work: Any, parts: Any, workers: int) -> Iterator[Any]:
    with random_state(0):  # starting a loader draws a seed
        return iter(DataLoader(parts, None, num_workers=workers, collate_fn=work))


def _can_be_sent(work: object) -> bool:
    """Not a lambda or a local class, nor what a notebook defines."""
    try:
        sent = pickle.dumps(work)
    except Exception:  # a `__reduce__` may raise anything
        return False
    return hasattr(sys.modules["__main__"], "__file__") or b"__main__" not in sent
