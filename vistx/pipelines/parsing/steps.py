"""Convert the values that were found in a parsed script into a pipeline's steps.

A `CatalogCall`, which is a parsed call such as `T.Resize(256)`, becomes a checked `Step` where
possible. Valid code that a `Step` cannot represent becomes a *placeholder*: a `CustomStep` that
shows the code and does not run. A bad call raises a VistxError that names the line.

    T.Resize(args.size)     a placeholder that *needs* "args.size"
    T.Resize(256 / 0)       an error, since evaluating the argument gave a *problem*
    A.Blur(unknown=1)       a placeholder with a *note*: albumentations' versions differ
"""

from contextlib import suppress
from types import EllipsisType

from torchvision.tv_tensors import Mask

from vistx.errors import VistxError
from vistx.pipelines.parsing.script import Script
from vistx.pipelines.parsing.values import (
    CatalogCall,
    ScriptClass,
    ScriptFunction,
    Unknown,
    Value,
    as_sequence,
    first_problem,
    needs_of,
)
from vistx.pipelines.pipeline import Pipeline, check_length
from vistx.pipelines.step import MAX_CODE_LENGTH, AnyStep, CustomStep, Step
from vistx.steps.entry import Entry
from vistx.steps.params import to_json_value

# An error message that becomes a step's note is cut to this length, since it may quote a value.
_MAX_NOTE_LENGTH = 400
# An error quotes this much of a value that is not a transform.
_MAX_QUOTED_LENGTH = 40
# A step with a longer list as an argument becomes a placeholder, to keep the JSON small.
_MAX_ARGUMENT_ITEMS = 64
# An argument must be a number, a string or a flat list of them, so these item types are refused.
_REFUSED_ITEM_TYPES = (
    list,
    tuple,
    dict,
    bytes,
    complex,
    EllipsisType,
    CatalogCall,
    ScriptFunction,
    ScriptClass,
)
# These keywords of albumentations' Compose say how to treat targets, and do nothing to an image.
_TARGET_KEYWORDS = ("bbox_params", "keypoint_params", "additional_targets")


class PipelineBuilder:
    """A builder that turns a parsed Compose, or a list of transforms, into one Pipeline.

    It counts the steps against their limit. That also stops a list that contains itself.

    Args:
        script: The script that the values come from.
        line: The line that an error names, if it is not about one call.
        is_lenient: If True, a bad step becomes a placeholder with the error as its note.
    """

    def __init__(self, script: Script, line: int, *, is_lenient: bool = False) -> None:
        self._script = script
        self._line = line
        self._is_lenient = is_lenient
        self._step_count = 0
        self._compose_count = 0

    def build(self, value: Value) -> Pipeline:
        """Return the pipeline for a Compose, a list of transforms or a single transform."""
        return Pipeline(tuple(self._flatten(value)))

    def _flatten(self, value: Value) -> list[AnyStep]:
        """Return the steps of a value, with each Compose replaced by the steps inside it."""
        steps = []
        for item in as_sequence(value):
            if isinstance(item, CatalogCall) and item.is_plain_compose:
                # A Compose that contains only itself has no step to count, so it is counted too.
                self._compose_count += 1
                self._check_count(self._compose_count)
                steps += self._flatten(item.inner)
            else:
                steps.append(self._make_step(item))
        return steps

    def _check_count(self, count: int) -> None:
        try:
            check_length(count, self._script.limits)
        except VistxError as error:
            raise VistxError(f"line {self._line}: {error} or more") from error  # "got 65 or more"

    def _make_step(self, item: Value) -> AnyStep:
        self._step_count += 1
        self._check_count(self._step_count)
        try:
            return self._convert(item)
        except VistxError as error:
            if not self._is_lenient:
                raise
            code = getattr(item, "code", "?")
            return CustomStep(code[:MAX_CODE_LENGTH], note=str(error)[:_MAX_NOTE_LENGTH])

    def _convert(self, item: Value) -> AnyStep:
        """Return the step for one item of a list of transforms, or raise a VistxError."""
        if isinstance(item, CatalogCall):
            return self._convert_call(item)
        if isinstance(item, ScriptFunction | ScriptClass):
            return CustomStep(item.name[:MAX_CODE_LENGTH])
        if not isinstance(item, Unknown):
            raise VistxError(f"line {self._line}: a step must be a transform, got {_quote(item)}")

        if item.problem:
            raise VistxError(item.problem)
        # This finds a class whose parentheses were forgotten, as in `Compose([T.ToTensor])`.
        entry = self._script.resolver.find_entry(item)
        if entry:
            raise VistxError(f"line {self._line}: {entry.title} is a class; write {entry.title}()")
        return CustomStep(item.code[:MAX_CODE_LENGTH], note=item.note)

    def _convert_call(self, call: CatalogCall) -> AnyStep:
        """Return a `Step`, or a placeholder if the call may be valid but a Step cannot hold it."""
        entry = call.entry
        code = call.code[:MAX_CODE_LENGTH]
        if not entry.adapter.is_installed:
            return CustomStep(code, note="its library is not installed")

        keywords = _effective_keywords(call)
        own_arguments = _without_inner_steps(call, keywords)
        problem = first_problem(own_arguments)
        if problem:
            raise VistxError(problem)
        needs = needs_of(own_arguments)
        if needs:
            return CustomStep(code, needs=needs)

        try:
            arguments = _bind_arguments(entry, call.positional, keywords)
        except TypeError as error:
            # For albumentations the call may be valid in another version than the installed one.
            if not entry.adapter.offers_all_arguments:
                return CustomStep(code, note=f"the version that is installed says: {error}")
            raise _error_in_call(call, error) from error

        # `entry.params` are the arguments that the editor offers. Others must be at their defaults.
        for name in list(arguments):
            if name in entry.params:
                continue
            value = arguments.pop(name)
            if to_json_value(value) != to_json_value(entry.signature.parameters[name].default):
                return CustomStep(code, note=f"the editor has no control for {name}")
        return self._build_step(call, code, arguments)

    def _build_step(self, call: CatalogCall, code: str, arguments: dict[str, Value]) -> AnyStep:
        """Return the step for a call whose arguments are all known and all have controls."""
        entry = call.entry
        inner = arguments.pop("transforms", None)
        _convert_fill_by_type(entry, arguments)
        if not all(map(_fits_json, arguments.values())):
            return CustomStep(code, note="an argument is more than numbers and words")

        values: dict[str, object] = {}
        if inner is not None:
            # One step more than the limit is enough to raise the error.
            items = as_sequence(inner)[: self._script.limits.steps + 1]
            values["transforms"] = tuple(map(self._make_step, items))
        try:
            for name, param in entry.params.items():
                if name in arguments:
                    values[name] = param.from_argument(arguments[name])
            return Step.from_args(entry.name, values)
        except VistxError as error:
            # albumentations accepts more values than its entries do, so the call may be valid.
            if not entry.adapter.offers_all_arguments:
                return CustomStep(code, note=str(error)[:_MAX_NOTE_LENGTH])
            raise _error_in_call(call, error) from error


def _effective_keywords(call: CatalogCall) -> dict[Value, Value]:
    """Return the keywords of a call, except those that change nothing about an image."""
    keywords = {}
    for name, value in call.keywords.items():
        is_old_default = name == "always_apply" and not value  # from earlier albumentations
        if not is_old_default and name not in _TARGET_KEYWORDS:
            keywords[name] = value
    return keywords


def _without_inner_steps(call: CatalogCall, keywords: dict[Value, Value]) -> list[Value]:
    """Return a call's arguments in one flat list, except a container's steps."""
    positional = call.positional
    if call.inner:
        positional = positional[1:]
    other_keywords = [value for name, value in keywords.items() if name != "transforms"]
    return [*positional, *other_keywords]


def _bind_arguments(
    entry: Entry, positional: list[Value], keywords: dict[Value, Value]
) -> dict[str, Value]:
    """Return a call's arguments by their parameters' names, or raise Python's own TypeError."""
    named = {}
    for name, value in keywords.items():
        if not isinstance(name, str):
            raise TypeError("keywords must be strings")
        named[name] = value
    return entry.signature.bind(*positional, **named).arguments


def _convert_fill_by_type(entry: Entry, arguments: dict[str, Value]) -> None:
    """Replace a fill such as `{tv_tensors.Mask: 255, "others": 0}` by its JSON value, in place."""
    fill = arguments.get("fill")
    if not isinstance(fill, dict) or "fill" not in entry.params:
        return
    fill_by_type = {}
    for key, color in fill.items():
        # The interpreter has the key only as its code, such as "tv_tensors.Mask".
        if str(key).endswith("Mask"):
            key = Mask
        fill_by_type[key] = color
    # With an invalid colour the dict stays, which `_fits_json` then refuses.
    with suppress(TypeError):
        arguments["fill"] = entry.params["fill"].from_argument(fill_by_type)


def _fits_json(argument: Value) -> bool:
    """Return whether an argument is a number, a string, or a short and flat list of them."""
    items = as_sequence(argument)
    if len(items) > _MAX_ARGUMENT_ITEMS:
        return False
    return not any(isinstance(item, _REFUSED_ITEM_TYPES) for item in items)


def _error_in_call(call: CatalogCall, error: Exception) -> VistxError:
    return VistxError(f"line {call.node.lineno}: {call.entry.title}: {error}")


def _quote(value: Value) -> str:
    """Return a short text for a value. A container is only named, since its repr may be huge."""
    if isinstance(value, list | tuple | dict):
        return f"a {type(value).__name__}"
    return repr(to_json_value(value))[:_MAX_QUOTED_LENGTH]
