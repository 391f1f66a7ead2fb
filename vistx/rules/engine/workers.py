"""Share a job out among processes, where that pays and where it can be done."""

import ctypes
import multiprocessing
import pickle
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

import torch

from vistx.errors import VistxError

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")

FEW_ITEMS = 100
SPAWN_SECONDS = 4.0  # about what a spawned worker takes to import torch anew
_TASK_CHARACTERS = 500

_task: Any = None
"""In a worker, the shared memory that says what it is working on."""


def shared_out(
    work: Callable[[_Part], _Result], parts: Sequence[_Part], items: int, workers: int
) -> Iterator[_Result]:
    """`map(work, parts)`, where the parts hold so many items in all."""
    method = multiprocessing.get_start_method(True) or multiprocessing.get_all_start_methods()[0]
    if workers < 2 or items <= FEW_ITEMS:
        return map(work, parts)
    # A fork comes before any work, or its workers would share the files that the work has opened.
    return (_in_workers if method == "fork" else _alone_at_first)(work, parts, workers)


def working_on(task: str) -> None:
    """In a worker, leave word of what it does next, so that its death can be put down to that."""
    if _task is not None:
        _task.value = task[:_TASK_CHARACTERS]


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


def _in_workers(
    work: Callable[[_Part], _Result], parts: Sequence[_Part], count: int
) -> Iterator[_Result]:
    """Yield the results in order. Worker n takes every `count`-th part, from the n-th on."""
    with ExitStack() as stack:
        workers = []
        for number in range(min(count, len(parts))):
            worker = _Worker(work, parts[number::count])
            stack.callback(worker.stop)
            workers.append(worker)
        for place in range(len(parts)):
            yield workers[place % count].next_result()


class _Worker(Generic[_Result]):
    """A process that works through its parts. Unlike a DataLoader's, it tells where it died."""

    def __init__(self, work: Callable[[_Part], _Result], parts: Sequence[_Part]) -> None:
        self._task = multiprocessing.RawArray(ctypes.c_wchar, _TASK_CHARACTERS + 1)
        self._task.value = "its start"
        self._results, sender = multiprocessing.Pipe(duplex=False)
        arguments = (work, parts, self._task, self._results, sender)
        self._process = multiprocessing.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        sender.close()  # so that the pipe ends when the worker does

    def next_result(self) -> _Result:
        try:
            result = self._results.recv()
        except (EOFError, OSError):
            self._process.join()
            raise VistxError(
                f"a worker process {_ending(self._process.exitcode or 0)} during "
                f"{self._task.value}; look there for a crash in a C library or a call of "
                "os._exit, or use fewer workers if memory ran out"
            ) from None
        if isinstance(result, BaseException):
            raise result
        return result

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._results.close()


def _serve(
    work: Callable[[_Part], object],
    parts: Sequence[_Part],
    task: Any,
    receiver: Connection,
    sender: Connection,
) -> None:
    global _task
    _task = task
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl+C, the main process stops its workers
    torch.set_num_threads(1)
    receiver.close()  # so that sending fails if the main process is gone
    with suppress(BrokenPipeError):
        try:
            for part in parts:
                sender.send(work(part))
        except Exception as error:
            sender.send(error)


def _ending(exit_code: int) -> str:
    if exit_code < 0:
        return f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with status {exit_code}"


def _can_be_sent(work: object) -> bool:
    """Not a lambda or a local class, nor what a notebook defines."""
    try:
        sent = pickle.dumps(work)
    except Exception:  # a `__reduce__` may raise anything
        return False
    return hasattr(sys.modules["__main__"], "__file__") or b"__main__" not in sent
