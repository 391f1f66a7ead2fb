"""Share a job among worker processes, where that is possible and saves time.

Forked workers start at once. Spawned workers, as on macOS and Windows, must each import torch, so
the main process begins alone and spawns them only if the job proves to be long.

A worker may crash in a C library. To say where, each worker writes what it is about to do into
shared memory, which the main process reads if the worker dies.
"""

import ctypes
import multiprocessing
import pickle
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Generic, TypeVar

import torch

from vistx.errors import VistxError

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")

# A job of at most this many items is not worth starting workers for.
FEW_ITEMS = 100
# A spawned worker takes about this long to import torch.
SPAWN_SECONDS = 4.0
# These two are multiples of SPAWN_SECONDS. The pace is measured for the first, and workers are
# spawned if the rest of the job would take at least the second.
_MEASURING_TIME = 0.5
_MIN_REMAINING_TIME = 3
# The description of a worker's task is cut to this length.
_TASK_CHARACTERS = 500

_task: "ctypes.Array[ctypes.c_wchar] | None" = None
"""The shared memory that describes this worker's task. It is None in the main process."""


def parallel_map(
    work: Callable[[_Part], _Result], parts: Sequence[_Part], item_count: int, workers: int
) -> Iterator[_Result]:
    """Return an iterator like `map(work, parts)`, which uses up to `workers` processes.

    `item_count` is the number of items in all the parts together.
    """
    start_method = multiprocessing.get_start_method(allow_none=True)
    if start_method is None:
        start_method = multiprocessing.get_all_start_methods()[0]  # the platform's default
    if workers < 2 or item_count <= FEW_ITEMS:
        return map(work, parts)
    if start_method == "fork":
        # Fork before any work, or the workers would share the files that the work has opened.
        return _in_workers(work, parts, workers)
    return _spawn_if_slow(work, parts, workers)


def working_on(task: str) -> None:
    """Record what this worker does next, for the error message in case it dies."""
    if _task is not None:
        _task.value = task[:_TASK_CHARACTERS]


def _spawn_if_slow(
    work: Callable[[_Part], _Result], parts: Sequence[_Part], workers: int
) -> Iterator[_Result]:
    """Work in this process, and hand the rest to workers once the pace shows that they pay."""
    start = time.monotonic()
    for done, part in enumerate(parts):
        if _is_worth_spawning(time.monotonic() - start, done, len(parts)):
            remaining = parts[done:]
            if _can_be_sent_to_spawned(work):
                yield from _in_workers(work, remaining, workers)
            else:
                yield from map(work, remaining)
            return
        yield work(part)


def _is_worth_spawning(elapsed_seconds: float, done: int, total: int) -> bool:
    if not done or elapsed_seconds < _MEASURING_TIME * SPAWN_SECONDS:
        return False
    remaining_seconds = elapsed_seconds / done * (total - done)
    return remaining_seconds >= _MIN_REMAINING_TIME * SPAWN_SECONDS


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
    """A worker is a process that works through its parts, and reports where it died if it does."""

    def __init__(self, work: Callable[[_Part], _Result], parts: Sequence[_Part]) -> None:
        self._task = multiprocessing.RawArray(ctypes.c_wchar, _TASK_CHARACTERS + 1)
        self._task.value = "its start"
        self._results, sender = multiprocessing.Pipe(duplex=False)
        arguments = (work, parts, self._task, self._results, sender)
        self._process = multiprocessing.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        sender.close()  # so that the pipe ends when the worker does

    def next_result(self) -> _Result:
        """Wait for the next part's result. Raise its exception, or an error if the worker died."""
        try:
            result = self._results.recv()
        except (EOFError, OSError):
            self._process.join()
            raise VistxError(
                f"a worker process {_describe_exit(self._process.exitcode or 0)} during "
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
    task: "ctypes.Array[ctypes.c_wchar]",
    receiver: Connection,
    sender: Connection,
) -> None:
    """Run in the worker process: send the result of each part, or the first exception."""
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


def _describe_exit(exit_code: int) -> str:
    if exit_code < 0:
        return f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with status {exit_code}"


def _can_be_sent_to_spawned(work: object) -> bool:
    """Return whether a spawned process could unpickle `work`.

    Lambdas and local classes cannot be pickled. What a notebook defines can be, but a new process
    cannot import it, because the notebook's `__main__` has no file.
    """
    try:
        sent = pickle.dumps(work)
    except Exception:  # a `__reduce__` may raise anything
        return False
    return hasattr(sys.modules["__main__"], "__file__") or b"__main__" not in sent
