"""Every pipeline of a script, each under a name of its own."""

import ast
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from vistx.errors import VistxError
from vistx.limits import LOCAL, PASTE_DEPTH, Limits
from vistx.pipelines.parsing.expressions import Script
from vistx.pipelines.parsing.options import asks_for_fake_data, option_defaults
from vistx.pipelines.parsing.roles import Loading, input_of, keeps_class_ids, purpose_by_name
from vistx.pipelines.parsing.statements import UNNAMED, Reader
from vistx.pipelines.parsing.steps import StepMaker
from vistx.pipelines.parsing.text import syntax_tree
from vistx.pipelines.parsing.values import OPAQUE, CatalogCall, holds_steps, leaves
from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.step import CustomStep

_MOST_PASSES = 32
_MOST_PIPELINES = 200


class _Found(NamedTuple):
    name: str
    pipeline: Pipeline
    line: int
    decisions: dict[str, bool]
    turned: str  # the condition that its pass was made to try the other way; empty for the first


def parse_python(text: str, values: Mapping[str, Any] | None = None) -> dict[str, Pipeline]:
    """Find the pipelines of a snippet or a script. The text is read, and never run.

    Args:
        text: Python code. An `if` that it does not decide gives a pipeline each way.
        values: For what it leaves open, such as {"args.size": 224}.

    Returns:
        The pipelines by name. Each lists what it still lacks in `.fields`.
    """
    every = read_pipelines(text, values or {}, LOCAL)
    read = {name: each for name, each in every.items() if not _is_opaque(each)} or every
    for name in (name for name in every if name not in read):
        warnings.warn(f"{name} is left out: it is unused, or only running shows it", stacklevel=2)
    return read


def _is_opaque(pipeline: Pipeline) -> bool:
    notes = [step.note for step in pipeline.steps if isinstance(step, CustomStep)]
    return pipeline.purpose == "unused" or (len(pipeline.steps) == 1 and notes == [OPAQUE])


def read_pipelines(text: str, values: Mapping[str, object], limits: Limits) -> dict[str, Pipeline]:
    script = Script(syntax_tree(text, limits), dict(values), limits)
    found: dict[tuple[str, Pipeline], _Found] = {}
    errors: list[VistxError] = []
    sound, reached, loading = 0, set[ast.AST](), Loading(script)
    try:
        for reader, turned in _passes(script):
            reached.update(call.node for call in reader.calls)
            inside = {id(leaf) for call in reader.calls for leaf in leaves(call.inner)}
            for name, value, line in _candidates(reader, inside):
                script.spend(script.tree, 200)
                try:
                    pipeline, sound = StepMaker(script, line).pipeline(value), sound + 1
                except VistxError as error:
                    errors.append(error)
                    pipeline = StepMaker(script, line, is_lenient=True).pipeline(value)
                pipeline = _with_role(pipeline, name, value, id(value) in inside, loading)
                if any(holds and asks_for_fake_data(x) for x, holds in reader.decisions.items()):
                    pipeline = replace(pipeline, purpose="fake data")
                one = _Found(name, pipeline, line, reader.decisions, turned)
                found.setdefault((name, pipeline), one)
    except RecursionError as error:
        raise VistxError(f"the code is nested more than {PASTE_DEPTH} deep") from error
    if errors and not sound:  # else one bad step would cost the text's other pipelines
        raise errors[0]
    if not found:
        raise VistxError("found no known transform in this code; paste a part with a Compose")
    if len(found) > _MOST_PIPELINES:
        raise VistxError(f"the code has more than {_MOST_PIPELINES} pipelines; paste a part of it")
    return _named([*found.values(), *_unreached(script, reached)])


def _with_role(
    pipeline: Pipeline, name: str, value: object, is_inside: bool, loading: Loading
) -> Pipeline:
    """Return the pipeline with what it takes and what it is for."""
    call = value if isinstance(value, CatalogCall) else None
    gets_pil = bool(call and call.gets_pil)
    is_passed = bool(call and call.is_passed) or gets_pil
    keyword = call.keyword if call else ""
    pipeline = replace(
        pipeline, loader_handles=loading.handled(has_default_loader=gets_pil), is_used=is_passed
    )
    if gets_pil and keyword == "transform":
        return pipeline
    if gets_pil and not keyword:
        return replace(pipeline, purpose=purpose_by_name(name))

    kind = input_of(pipeline, loading)
    purposes = [purpose_by_name(name), purpose_by_name(keyword)]
    if is_inside and call and not (is_passed or call.is_called):
        purposes.append("part")
    if kind is None and (not is_passed or loading.makes_tensors):
        purposes.append("floats")
    if not is_passed and keeps_class_ids(pipeline, name):
        purposes.append("labels")
    purpose = next((each for each in purposes if each != "images"), "images")
    return replace(pipeline, input=kind or "pil", purpose=purpose)


def _unreached(script: Script, reached: set[ast.AST]) -> Iterator[_Found]:
    """Each Compose in a branch that the script's own values rule out, as text."""
    if script.values:
        return
    for node in (x for x in script.nodes(script.tree) if isinstance(x, ast.Call)):
        if node not in reached and script.code(node.func).endswith("Compose"):
            step = CustomStep(script.code(node)[:200], note="the script never gets there")
            unused = Pipeline((step,), purpose="unused")
            yield _Found(f"line {node.lineno}", unused, node.lineno, {}, "")


def suggested_values(text: str) -> dict[str, str]:
    """Return the defaults of a script's options as code, by their names, such as "size"."""
    defaults = option_defaults(syntax_tree(text, LOCAL))
    return {name: ast.unparse(default) for name, default in defaults.items()}


def read_value(text: str) -> object:
    """A field as it is typed: a Python literal, or else a word such as bicubic."""
    try:
        return ast.literal_eval(text.strip()[:1000])
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return text.strip()


def _passes(script: Script) -> Iterator[tuple[Reader, str]]:
    """Read with every open condition as usual, then with each turned: not all combinations."""
    waiting: list[tuple[dict[str, bool], str]] = [({}, "")]
    for forced, turned in waiting:
        reader = Reader(script, forced)
        reader.read()
        yield reader, turned
        for condition, holds in reader.decisions.items():
            if len(waiting) < _MOST_PASSES and all(condition != each for _, each in waiting):
                waiting.append((forced | {condition: not holds}, condition))


def _candidates(reader: Reader, inside: set[int]) -> Iterator[tuple[str, object, int]]:
    outer = {id(x) for x in reader.calls if x.is_compose and (x.name or id(x) not in inside)}
    whole = [call for call in reader.calls if call.is_passed or id(call) in outer]
    if whole:
        yield from ((call.name or UNNAMED, call, call.node.lineno) for call in whole)
        return
    lists = {name: pair for name, pair in reader.lists.items() if holds_steps(pair[0])}
    yield from ((name, steps, line) for name, (steps, line) in lists.items())
    inside = inside | {id(leaf) for steps, _ in lists.values() for leaf in leaves(steps)}
    lone: list[CatalogCall] = [call for call in reader.calls if id(call) not in inside]
    yield from ((call.name or UNNAMED, call, call.node.lineno) for call in lone)


def _named(found: list[_Found]) -> dict[str, Pipeline]:
    names = [_with_conditions(each, [x for x in found if x.name == each.name]) for each in found]
    counts = Counter(names)
    pipelines: dict[str, Pipeline] = {}
    for name, each in zip(names, found, strict=True):
        name = f"{name} (line {each.line})" if counts[name] > 1 else name
        pipelines[f"{name} #{len(pipelines) + 1}" if name in pipelines else name] = each.pipeline
    return pipelines


def _with_conditions(one: _Found, namesakes: list[_Found]) -> str:
    turned = {each.turned for each in namesakes} if len(namesakes) > 1 else set()
    conditions = [x if holds else _negated(x) for x, holds in one.decisions.items() if x in turned]
    return f"{one.name} (if {' and '.join(conditions)})" if conditions else one.name


def _negated(test: str) -> str:
    return test.replace(" == ", " != ") if test.count(" == ") == 1 else f"not {test}"
