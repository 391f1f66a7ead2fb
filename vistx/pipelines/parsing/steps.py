"""Turn the values of a script into steps."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from torchvision.tv_tensors import Mask

from vistx.errors import VistxError
from vistx.pipelines.parsing.expressions import Script
from vistx.pipelines.parsing.values import CatalogCall, Class, Function, Unknown, leaves, needs_of
from vistx.pipelines.pipeline import Pipeline, check_length
from vistx.pipelines.step import AnyStep, CustomStep, Step
from vistx.steps.params import to_json_value

_LONGEST_CODE = 200
_MOST_NUMBERS = 64


class StepMaker:
    """For one pipeline. It counts as it goes, since a list may hold itself."""

    def __init__(self, script: Script, line: int, *, is_lenient: bool = False) -> None:
        """If lenient, a step that torchvision would refuse stays as text, with the reason."""
        self._script, self._line, self._is_lenient = script, line, is_lenient
        self._count = self._sequences = 0

    def pipeline(self, value: object) -> Pipeline:
        return Pipeline(tuple(self._sequence(value)))

    def _sequence(self, items: object) -> Iterator[AnyStep]:
        for item in items if isinstance(items, list | tuple) else [items]:
            if isinstance(item, CatalogCall) and item.is_sequence:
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

    def _step(self, item: object) -> AnyStep:
        self._count += 1
        self._check_length(self._count)
        try:
            return self._read(item)
        except VistxError as error:
            if not self._is_lenient:
                raise
            code = getattr(item, "code", "?")
            return CustomStep(code[:_LONGEST_CODE], note=str(error)[: 2 * _LONGEST_CODE])

    def _read(self, item: object) -> AnyStep:
        match item:
            case CatalogCall():
                return self._known(item)
            case Unknown(problem=problem) if problem:
                raise VistxError(problem)
            case Unknown() if entry := self._script.resolver.entry(item):
                name = entry.title
                raise VistxError(f"line {self._line}: {name} is a class; write {name}()")
            case Unknown(code) | Function(code) | Class(code):
                return CustomStep(code[:_LONGEST_CODE], note=getattr(item, "note", ""))
        raise VistxError(f"line {self._line}: a step must be a transform, got {_brief(item)}")

    def _known(self, call: CatalogCall) -> AnyStep:
        entry, line = call.entry, call.node.lineno
        code = call.code[:_LONGEST_CODE]
        if not entry.adapter.is_installed:
            return CustomStep(code, note="its library is not installed")
        keywords = {k: x for k, x in call.keywords.items() if not _is_idle(k, x)}
        given = [call.positional[bool(call.inner) :], keywords | {"transforms": None}]
        for leaf in leaves(given):
            if isinstance(leaf, Unknown) and leaf.problem:
                raise VistxError(leaf.problem)
        if needs := needs_of(given):
            return CustomStep(code, needs)
        try:
            bound = entry.signature.bind(*call.positional, **keywords).arguments
        except TypeError as error:
            if not entry.adapter.offers_all_arguments:  # its versions differ in their arguments
                return CustomStep(code, note=f"the version that is installed says: {error}")
            raise VistxError(f"line {line}: {entry.title}: {error}") from error
        for key in [key for key in bound if key not in entry.params]:
            default = entry.signature.parameters[key].default
            if to_json_value(bound.pop(key)) != to_json_value(default):
                return CustomStep(code, note=f"the editor has no control for {key}")
        inner = bound.pop("transforms", None)
        if isinstance(fills := bound.get("fill"), dict) and "fill" in entry.params:
            by_type = {Mask if str(key).endswith("Mask") else key: x for key, x in fills.items()}
            with suppress(TypeError):  # that a colour is no colour
                bound["fill"] = entry.params["fill"].from_argument(by_type)
        if any(map(_is_beyond_json, bound.values())):
            return CustomStep(code, note="an argument is more than numbers and words")
        steps = {}
        if inner is not None:
            items = inner if isinstance(inner, list | tuple) else [inner]
            most = self._script.limits.steps + 1
            steps["transforms"] = tuple(map(self._step, islice(items, most)))
        try:
            known = {k: x.from_argument(bound[k]) for k, x in entry.params.items() if k in bound}
            return Step.checked(entry.name, bound | known | steps)
        except VistxError as error:
            if not entry.adapter.offers_all_arguments:
                return CustomStep(code, note=str(error)[: 2 * _LONGEST_CODE])
            raise VistxError(f"line {line}: {entry.title}: {error}") from error


def _is_idle(keyword: str, value: object) -> bool:
    """About targets, or albumentations' old way to say nothing."""
    is_off = keyword == "always_apply" and not value
    return is_off or keyword in ("bbox_params", "keypoint_params", "additional_targets")


def _is_beyond_json(value: object) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    odd = (list, tuple, dict, CatalogCall, Function, Class, bytes, complex, type(...))
    return len(items) > _MOST_NUMBERS or any(isinstance(item, odd) for item in items)


def _brief(value: object) -> str:
    is_container = isinstance(value, list | tuple | dict)
    return f"a {type(value).__name__}" if is_container else repr(to_json_value(value))[:40]
