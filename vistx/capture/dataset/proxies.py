"""Python's tracing does not see into C functions, so the watcher puts proxies in their place.

Only the globals of the user's own modules are changed, for the time of one item, and each proxy
passes its call on as it is.
"""

import builtins
import sys
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FrameType, ModuleType
from typing import NamedTuple


class _Replaced(NamedTuple):
    scope: dict[str, object]
    name: str
    original: object  # None for `open`, which the module did not have
    proxy: object


class Proxies:
    """The proxies for `open` and for OpenCV that one run has put into the user's modules."""

    def __init__(self) -> None:
        self.are_out = False
        self._replaced: list[_Replaced] = []

    def put_into(self, frame: FrameType) -> None:
        """Replace those globals that the frame's code names."""
        scope = frame.f_globals
        opencv = sys.modules.get("cv2")
        for name in frame.f_code.co_names:
            value = scope.get(name, builtins.open if name == "open" else None)
            proxy: object
            if isinstance(value, ModuleType) and value is opencv:
                proxy = _ModuleProxy(value)
            elif isinstance(value, BuiltinFunctionType) and _is_needed(value, opencv):
                proxy = partial(_call, value)
            else:
                continue
            self._replaced.append(_Replaced(scope, name, scope.get(name), proxy))
            scope[name] = proxy

    def take_out(self) -> None:
        self.are_out = True
        for scope, name, original, proxy in reversed(self._replaced):
            if scope.get(name) is not proxy:  # the user's code has assigned to it since
                continue
            if original is None:
                del scope[name]
            else:
                scope[name] = original


def _is_needed(function: BuiltinFunctionType, opencv: ModuleType | None) -> bool:
    return function is builtins.open or getattr(opencv, function.__name__, None) is function


class _ModuleProxy:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> object:
        value = getattr(self._module, name)
        return partial(_call, value) if type(value) is BuiltinFunctionType else value


def _call(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    """Call it through this thread's recorder, if there is one: a dataset may keep a proxy."""
    recorder = getattr(sys.gettrace(), "__self__", None)
    call_built_in = getattr(recorder, "call_built_in", None)
    return call_built_in(function, args, kwargs) if call_built_in else function(*args, **kwargs)
