"""Record one run with `sys.settrace`, which stays in its thread and leaves a profiler alone."""

import sys
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, FrameType

from torch.utils.data import Dataset

from vistx.data.randomness import RandomState
from vistx.data.sample import pictures_in
from vistx.errors import VistxError
from vistx.tracing.watching import calls, reading, statements
from vistx.tracing.watching.code import Code, Role, code_of
from vistx.tracing.watching.run import Hook, Run
from vistx.tracing.watching.stand_ins import StandIns


def record(run: Run, function: Callable[[], object]) -> object:
    """Call it, and fill in `run`. A debugger's trace function is put back afterwards."""
    recorder = _Recorder(run)
    debugger = sys.gettrace()
    run.start = RandomState.capture()
    with run.afterwards:
        run.afterwards.callback(recorder.stand_ins.take_out)
        try:
            # A debugger's prompt runs inside its trace function, where Python suspends tracing.
            return sys.call_tracing(recorder.trace, (function,))
        finally:
            sys.settrace(debugger)


class _Recorder:
    def __init__(self, run: Run) -> None:
        self.run, self.stand_ins = run, StandIns()

    def trace(self, function: Callable[[], object]) -> object:
        sys.settrace(self.on_call)
        try:
            return function()
        finally:
            last = sys.gettrace()
            sys.settrace(None)
            if last != self.on_call:
                self.run.own_error = VistxError("a debugger or the dataset took over sys.settrace")

    def on_call(self, frame: FrameType, event: str, argument: object) -> Hook | None:
        if (run := self.run).is_inside:
            return self._overhear if frame.f_code.co_name == "make_params" else None
        if (code := code_of(frame)).role is None:
            return None
        if code.role is Role.USERS and code.name != "<module>":
            self.stand_ins.put_into(frame)
        return run.safely(_enter, run, code, frame)

    def _overhear(self, frame: FrameType, event: str, result: object) -> None:
        if event == "return" and self.run.running and isinstance(result, dict):
            self.run.running.draws |= result

    def call_built_in(
        self, function: BuiltinFunctionType, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> object:
        if (run := self.run).is_inside:
            return function(*args, **kwargs)
        sys.settrace(None)
        if (name := function.__name__) in reading.BUILT_IN:
            leave = run.safely(reading.enter_built_in, run, name, args, kwargs)
        else:
            leave = run.safely(calls.enter_built_in, run, function, args, kwargs)
        result = error = None
        try:
            return (result := function(*args, **kwargs))
        except Exception as raised:
            error = raised
            raise
        finally:
            if leave:
                run.safely(leave, result, error)
            sys.settrace(self.on_call)


def _enter(run: Run, code: Code, frame: FrameType) -> Hook | None:
    if code.role is Role.OBJECT:
        return calls.enter_object(run, code, frame)
    if code.role is Role.USERS:
        if code.name == "<module>" or not run.count_call(code):
            return None
        return statements.enter(run, code, frame)
    if code.role is Role.ITEM:
        is_dataset = isinstance(frame.f_locals.get("self"), Dataset)
        return statements.enter(run, code, frame) if is_dataset else None
    if code.role is Role.READER:
        first = [frame.f_locals.get(name) for name in code.code.co_varnames[:2]]
        if not pictures_in(first):
            return reading.enter(run, code, frame)
    return calls.enter_function(run, code, frame)
