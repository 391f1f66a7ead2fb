"""Record one run with `sys.settrace`, which stays in its thread and leaves a profiler alone."""

import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Thread
from types import BuiltinFunctionType, FrameType

from torch.utils.data import Dataset

from vistx.capture.dataset import calls, reading, statements
from vistx.capture.dataset.code import Code, CodeKind, code_of
from vistx.capture.dataset.proxies import Proxies
from vistx.capture.dataset.run import Hook, Recording
from vistx.data.outputs.sample import pictures_in
from vistx.data.randomness.global_state import RandomState
from vistx.errors import VistxError


def record(run: Recording, function: Callable[[], object]) -> object:
    """Call a function, and fill in `run`. A debugger's trace function is put back afterwards."""
    proxies = Proxies()
    run.start = RandomState.capture()
    with run.afterwards:
        run.afterwards.callback(proxies.take_out)
        return _Recorder(run, proxies).call(function)


class _Recorder:
    """The trace function of one thread."""

    def __init__(self, run: Recording, proxies: Proxies) -> None:
        self._run = run
        self._proxies = proxies

    def call(self, function: Callable[[], object]) -> object:
        debugger = sys.gettrace()
        try:
            # A debugger's prompt runs inside its trace function, where Python suspends tracing.
            return sys.call_tracing(self._call_traced, (function,))
        finally:
            sys.settrace(debugger)

    def _call_traced(self, function: Callable[[], object]) -> object:
        sys.settrace(self._on_call)
        try:
            return function()
        finally:
            last = sys.gettrace()
            sys.settrace(None)
            if last != self._on_call:
                self._run.own_error = VistxError("a debugger or the dataset took over sys.settrace")

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Hook | None:
        run = self._run
        if run.is_in_library:
            return self._overhear_draws if frame.f_code.co_name == "make_params" else None
        code = code_of(frame)
        if code.kind is None:
            return None
        if self._proxies.are_out:  # this thread has outlived the item
            sys.settrace(None)
            return None
        if code.kind is CodeKind.THREADING:
            return run.safely(self._enter_threading, code, frame)
        if code.kind is CodeKind.USERS and code.name != "<module>":
            self._proxies.put_into(frame)
        return run.safely(_enter, run, code, frame)

    def _overhear_draws(self, frame: FrameType, event: str, result: object) -> None:
        if event == "return" and self._run.running and isinstance(result, dict):
            self._run.running.draws |= result

    def _enter_threading(self, code: Code, frame: FrameType) -> Hook | None:
        """Have work that the dataset hands to another thread recorded there."""
        run = self._run
        if code.name == "wait":
            run.has_waited = True
        if code.code is ThreadPoolExecutor.submit.__code__:
            # A trace function may change the arguments of the frame that it is given.
            frame.f_locals["fn"] = self._recorded(frame.f_locals["fn"])
        elif code.code is Thread.start.__code__:
            thread = frame.f_locals["self"]
            thread.run = self._recorded(thread.run)
        else:
            return None

        def leave(result: object, error: BaseException | None) -> None:
            run.is_in_library = False

        run.is_in_library = True  # so that a pool's own threads are left alone
        return run.until_return(frame, leave)

    def _recorded(self, work: Callable[..., object]) -> Callable[..., object]:
        run = self._run
        own_run = run.for_another_thread()

        def recorded(*args: object, **kwargs: object) -> object:
            try:
                return _Recorder(own_run, self._proxies).call(partial(work, *args, **kwargs))
            finally:
                run.failed_call = run.failed_call or own_run.failed_call

        return recorded

    def call_built_in(
        self, function: BuiltinFunctionType, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> object:
        """Call a C function for its proxy, and record that."""
        run = self._run
        if run.is_in_library:
            return function(*args, **kwargs)
        sys.settrace(None)
        if function.__name__ in reading.BUILT_IN_READERS:
            leave = run.safely(reading.enter_built_in, run, function.__name__, args, kwargs)
        else:
            leave = run.safely(calls.enter_built_in, run, function, args, kwargs)
        result = error = None
        try:
            result = function(*args, **kwargs)
        except Exception as raised:
            error = raised
            raise
        finally:
            if leave:
                run.safely(leave, result, error)
            sys.settrace(self._on_call)
        return result


def _enter(run: Recording, code: Code, frame: FrameType) -> Hook | None:
    if code.kind is CodeKind.OBJECT:
        return calls.enter_object(run, code, frame)
    if code.kind is CodeKind.USERS:
        if code.name == "<module>" or not run.count_call(code):
            return None
        return statements.enter(run, code, frame)
    if code.kind is CodeKind.ITEM:
        is_dataset = isinstance(frame.f_locals.get("self"), Dataset)
        return statements.enter(run, code, frame) if is_dataset else None
    if code.kind is CodeKind.READER:
        first_arguments = [frame.f_locals.get(name) for name in code.code.co_varnames[:2]]
        if not pictures_in(first_arguments):
            return reading.enter(run, code, frame)
    return calls.enter_function(run, code, frame)
