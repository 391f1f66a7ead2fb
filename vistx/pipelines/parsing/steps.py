"""Turn the values of a script into steps."""

import ast
from collections.abc import Iterator
from itertools import islice
from typing import Any

from vistx.errors import VistxError
from vistx.pipelines.parsing.expressions import Script
from vistx.pipelines.parsing.values import Class, Function, Made, Unknown, leaves, needs_of
from vistx.pipelines.pipeline import Pipeline, check_length
from vistx.pipelines.step import AnyStep, CustomStep, Step
from vistx.steps.params import plain

_LONGEST_CODE = 200
_MOST_NUMBERS = 64


class StepMaker:
    """For one pipeline. It counts as it goes, since a list may hold itself."""

    def __init__(self, script: Script, line: int, *, is_lenient: bool = False) -> None:
        """If lenient, a step that torchvision would refuse stays as text, with the reason."""
        self._script, self._line, self._is_lenient = script, line, is_lenient
        self._count = self._sequences = 0

    def pipeline(self, value: Any) -> Pipeline:
        return Pipeline(tuple(self._sequence(value)))

    def _sequence(self, items: Any) -> Iterator[AnyStep]:
        for item in items if isinstance(items, list | tuple) else [items]:
            if isinstance(item, Made) and item.is_sequence:
                self._sequences += 1
                self._check_length(self._sequences)
                yield from self._sequence(item.inner)
            else:
                yield self._step(item)

    def _check_length(self, count: int) -> None:
        try:
            check_length(count, self._script.limits)
        except VistxError as error:
            raise VistxError(f"line {self._line}: {error} or more") from error

    def _step(self, item: Any) -> AnyStep:
        self._count += 1
        self._check_length(self._count)
        try:
            return self._read(item)
        except VistxError as error:
            if not self._is_lenient:
                raise
            code = ast.unparse(item.node) if isinstance(item, Made) else getattr(item, "code", "?")
            return CustomStep(code[:_LONGEST_CODE], note=str(error)[: 2 * _LONGEST_CODE])

    def _read(self, item: Any) -> AnyStep:
        match item:
            case Made():
                return self._known(item)
            case Unknown(problem=problem) if problem:
                raise VistxError(problem)
            case Unknown() if entry := self._script.resolver.entry(item):
                name = entry.cls.__name__
                raise VistxError(f"line {self._line}: {name} is a class; write {name}()")
            case Unknown(code) | Function(code) | Class(code):
                return CustomStep(code[:_LONGEST_CODE])
        raise VistxError(f"line {self._line}: a step must be a transform, got {_brief(item)}")

    def _known(self, made: Made) -> AnyStep:
        entry, line = made.entry, made.node.lineno
        code = ast.unparse(made.node)[:_LONGEST_CODE]
        given = [made.positional[bool(made.inner) :], made.keywords | {"transforms": None}]
        for leaf in leaves(given):
            if isinstance(leaf, Unknown) and leaf.problem:
                raise VistxError(leaf.problem)
        if needs := needs_of(given):
            return CustomStep(code, needs)
        try:
            bound = entry.signature.bind(*made.positional, **made.keywords).arguments
        except TypeError as error:
            raise VistxError(f"line {line}: {entry.cls.__name__}: {error}") from error
        inner = bound.pop("transforms", None)
        if any(map(_is_beyond_json, bound.values())):
            return CustomStep(code, note="an argument is more than numbers and words")
        steps = {}
        if inner is not None:
            items = inner if isinstance(inner, list | tuple) else [inner]
            steps["transforms"] = tuple(
                map(self._step, islice(items, self._script.limits.steps + 1))
            )
        try:
            args = {
                k: entry.params[k].from_argument(v) if k in entry.params else v
                for k, v in bound.items()
            }
            return Step.checked(entry.name, args | steps)
        except VistxError as error:
            raise VistxError(f"line {line}: {entry.cls.__name__}: {error}") from error


def _is_beyond_json(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    odd = (list, tuple, dict, Made, Function, Class, bytes, complex, type(...))
    return len(items) > _MOST_NUMBERS or any(isinstance(item, odd) for item in items)


def _brief(value: Any) -> str:
    return (
        f"a {type(value).__name__}"
        if isinstance(value, list | tuple | dict)
        else repr(plain(value))[:40]
    )
