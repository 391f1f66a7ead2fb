"""Python's tracing does not see into C functions, so the watcher stands in for those it needs.

Only the globals of the user's own modules are changed, for the time of one item, and each stand-in
passes its call on as it is.
"""

import builtins
import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import BuiltinFunctionType, FrameType, ModuleType
from typing import Any, cast

Observer = Callable[[BuiltinFunctionType, tuple[object, ...], Mapping[str, object]], object]


class StandIns:
    def __init__(self, observe: Observer) -> None:
        self._observe = observe
        self._replaced: list[tuple[dict[str, Any], str, object]] = []

    def put_into(self, frame: FrameType) -> None:
        scope, opencv = frame.f_globals, sys.modules.get("cv2")
        for name in frame.f_code.co_names:
            value: object = scope.get(name, builtins.open if name == "open" else None)
            if isinstance(value, ModuleType) and value is opencv:
                stand_in: object = _Module(value, self._observe)
            elif isinstance(value, BuiltinFunctionType) and (
                value is builtins.open or getattr(opencv, value.__name__, None) is value
            ):
                stand_in = partial(_call, self._observe, cast(BuiltinFunctionType, value))
            else:
                continue
            self._replaced.append((scope, name, scope.get(name)))
            scope[name] = stand_in

    def take_out(self) -> None:
        while self._replaced:
            scope, name, value = self._replaced.pop()
            scope.pop(name) if value is None else scope.update({name: value})


class _Module:
    def __init__(self, module: ModuleType, observe: Observer) -> None:
        self._module, self._observe = module, observe

    def __getattr__(self, name: str) -> object:
        value = getattr(self._module, name)
        return partial(_call, self._observe, value) if type(value) is BuiltinFunctionType else value


def _call(
    observe: Observer, function: BuiltinFunctionType, *args: object, **kwargs: object
) -> object:
    return observe(function, args, kwargs)
