"""Python's tracing does not see into C functions, so the watcher stands in for those it needs.

Only the globals of the user's own modules are changed, for the time of one item, and each stand-in
passes its call on as it is.
"""

import builtins
import sys
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FrameType, ModuleType
from typing import Any


class StandIns:
    def __init__(self) -> None:
        self._replaced: list[tuple[dict[str, Any], str, object, object]] = []

    def put_into(self, frame: FrameType) -> None:
        scope, opencv = frame.f_globals, sys.modules.get("cv2")
        for name in frame.f_code.co_names:
            value = scope.get(name, vars(builtins)["open"] if name == "open" else None)
            if isinstance(value, ModuleType) and value is opencv:
                stand_in: object = _Module(value)
            elif isinstance(value, BuiltinFunctionType) and _is_needed(value, opencv):
                stand_in = partial(_call, value)
            else:
                continue
            self._replaced.append((scope, name, scope.get(name), stand_in))
            scope[name] = stand_in

    def take_out(self) -> None:
        for scope, name, value, stand_in in reversed(self._replaced):
            if scope.get(name) is stand_in:  # or else the user's code has assigned to it since
                scope.pop(name) if value is None else scope.update({name: value})


def _is_needed(function: object, opencv: ModuleType | None) -> bool:
    name = getattr(function, "__name__", "")
    return function is builtins.open or getattr(opencv, name, None) is function


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> object:
        value = getattr(self._module, name)
        return partial(_call, value) if type(value) is BuiltinFunctionType else value


def _call(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    """Through the recorder of this thread and this moment, since a dataset may keep a stand-in."""
    observe = getattr(getattr(sys.gettrace(), "__self__", None), "call_built_in", None)
    return observe(function, args, kwargs) if observe else function(*args, **kwargs)
