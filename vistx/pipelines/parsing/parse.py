"""Find every pipeline of a script, and give each a unique name.

A script may choose its steps with a condition whose value is unknown, such as `if args.flip:`. So
`Interpreter` follows the script several times, and each *pass* assumes one outcome for each such
condition. The first pass assumes the outcomes of argparse's defaults, or else true. Each later pass
*flips* one condition. Three independent conditions take four passes and not eight: TTT, FTT, TFT
and TTF. A condition that is only reached after a flip is flipped in a further pass on top of that.
"""

import ast
import warnings
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from vistx.errors import VistxError
from vistx.limits import LOCAL, PASTE_DEPTH, Limits
from vistx.pipelines.parsing.loading import ImageLoading
from vistx.pipelines.parsing.options import asks_for_fake_data, option_defaults
from vistx.pipelines.parsing.roles import with_role
from vistx.pipelines.parsing.script import Script
from vistx.pipelines.parsing.statements import Interpreter
from vistx.pipelines.parsing.steps import PipelineBuilder
from vistx.pipelines.parsing.text import syntax_tree
from vistx.pipelines.parsing.transforms import PipelineCandidate, TransformLog
from vistx.pipelines.parsing.values import OPAQUE_NOTE
from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.step import MAX_CODE_LENGTH, CustomStep

# Conditions that would take more passes are not flipped, since each pass follows the whole script.
_MAX_PASSES = 32
# A text with more pipelines is refused. Naming compares each pipeline with every other.
_MAX_PIPELINES = 200
# A script may ask for only so much work (see `Script`). Building a pipeline constructs each of its
# transforms, so it counts as this many operations.
_OPERATIONS_PER_PIPELINE = 200
# Only this much of a typed value is parsed as a literal, which bounds the parser's work.
_MAX_LITERAL_LENGTH = 1000


class _FinishedPass(NamedTuple):
    """The result of one pass of the interpreter.

    Attributes:
        transforms: The transforms that the pass has seen.
        decisions: The assumed outcome of each unknown condition, as in {"args.flip": True}.
        flipped_condition: The condition that the pass was made to flip, or "" for the first pass.
    """

    transforms: TransformLog
    decisions: dict[str, bool]
    flipped_condition: str


class _FoundPipeline(NamedTuple):
    """A pipeline with the script's name for it, which other pipelines may share.

    `decisions` and `flipped_condition` are those of the first pass that gave the pipeline.
    """

    name: str
    pipeline: Pipeline
    line: int
    decisions: dict[str, bool]
    flipped_condition: str


def parse_python(text: str, values: Mapping[str, object] | None = None) -> dict[str, Pipeline]:
    """Find the pipelines of a snippet or a script. The code is parsed, and never run.

    Args:
        text: Python code. If it chooses steps with an `if` whose value vistx cannot tell, there is
            one pipeline for each branch.
        values: The values of names that the text leaves open, such as {"args.size": 224}.

    Returns:
        The pipelines by name. Each lists the names that it still needs in `.fields`. A pipeline
        that the script never reaches, or whose steps only running would show, is left out with a
        warning, unless the script has no other pipeline.
    """
    pipelines = read_pipelines(text, values or {}, LOCAL)
    usable = {name: pipeline for name, pipeline in pipelines.items() if _is_usable(pipeline)}
    if not usable:  # then placeholders say more than an empty result
        return pipelines

    for name in pipelines:
        if name not in usable:
            message = f"{name} is left out: it is unused, or only running shows it"
            warnings.warn(message, stacklevel=2)
    return usable


def _is_usable(pipeline: Pipeline) -> bool:
    """Return False for a pipeline that the script never reaches, or whose steps are hidden."""
    match pipeline.steps:
        case [CustomStep(note=note)] if note == OPAQUE_NOTE:
            return False
    return pipeline.purpose != "unused"


def read_pipelines(text: str, values: Mapping[str, object], limits: Limits) -> dict[str, Pipeline]:
    """Return every pipeline of a text by name, including those that `parse_python` leaves out."""
    script = Script(syntax_tree(text, limits), dict(values), limits)
    collector = _PipelineCollector(script)
    try:
        for finished_pass in _run_passes(script):
            collector.add_pass(finished_pass)
    except RecursionError as error:
        raise VistxError(f"the code is nested more than {PASTE_DEPTH} deep") from error
    return _with_unique_names(collector.finish())


def _run_passes(script: Script) -> Iterator[_FinishedPass]:
    """Yield the first pass, and then one pass for each condition whose outcome was assumed."""
    # Each pass has the condition that it flips ("" in the first), and all outcomes forced on it.
    waiting: deque[tuple[str, dict[str, bool]]] = deque([("", {})])
    planned = {""}
    while waiting:
        flipped_condition, forced = waiting.popleft()
        interpreter = Interpreter(script, forced)
        interpreter.follow_script()
        decisions = interpreter.decisions.truths
        yield _FinishedPass(interpreter.transforms, decisions, flipped_condition)

        for condition, holds in decisions.items():
            if condition not in planned and len(planned) < _MAX_PASSES:
                planned.add(condition)
                waiting.append((condition, forced | {condition: not holds}))


class _PipelineCollector:
    """Build the pipelines of each pass, and keep each distinct pipeline once."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._loading = ImageLoading(script)
        self._found: dict[tuple[str, Pipeline], _FoundPipeline] = {}
        self._reached_calls: set[ast.AST] = set()
        self._errors: list[VistxError] = []
        self._has_valid_pipeline = False

    def add_pass(self, finished_pass: _FinishedPass) -> None:
        """Add the pipelines of one pass."""
        transforms, decisions, flipped_condition = finished_pass
        self._reached_calls.update(call.node for call in transforms.calls)
        # A pass that assumes `if args.dummy:` shows the script as it runs on made-up data.
        true_conditions = [condition for condition, holds in decisions.items() if holds]
        is_for_fake_data = any(map(asks_for_fake_data, true_conditions))

        for candidate in transforms.candidates():
            pipeline = with_role(self._build(candidate), candidate, self._loading)
            if is_for_fake_data:
                pipeline = replace(pipeline, purpose="fake data")
            found = _FoundPipeline(
                candidate.name, pipeline, candidate.line, decisions, flipped_condition
            )
            self._found.setdefault((candidate.name, pipeline), found)

    def _build(self, candidate: PipelineCandidate) -> Pipeline:
        """Build a pipeline. If a step is bad, keep the error, and use a placeholder for it."""
        self._script.count_work(self._script.tree, _OPERATIONS_PER_PIPELINE)
        try:
            pipeline = PipelineBuilder(self._script, candidate.line).build(candidate.value)
        except VistxError as error:
            self._errors.append(error)
            lenient_builder = PipelineBuilder(self._script, candidate.line, is_lenient=True)
            return lenient_builder.build(candidate.value)
        self._has_valid_pipeline = True
        return pipeline

    def finish(self) -> list[_FoundPipeline]:
        """Return all pipelines, or raise a VistxError if none is valid or there are too many."""
        # A bad step must not cost the user the text's valid pipelines.
        if self._errors and not self._has_valid_pipeline:
            raise self._errors[0]
        if not self._found:
            raise VistxError("found no known transform in this code; paste a part with a Compose")
        if len(self._found) > _MAX_PIPELINES:
            raise VistxError(
                f"the code has more than {_MAX_PIPELINES} pipelines; paste a part of it"
            )
        return [*self._found.values(), *self._unreached_pipelines()]

    def _unreached_pipelines(self) -> Iterator[_FoundPipeline]:
        """Yield a placeholder pipeline for each Compose call that no pass has evaluated."""
        script = self._script
        if script.values:  # the user's `values` may be what has disabled a branch
            return
        for node in script.nodes(script.tree):
            if not isinstance(node, ast.Call) or node in self._reached_calls:
                continue
            if script.code(node.func).endswith("Compose"):
                code = script.code(node)[:MAX_CODE_LENGTH]
                step = CustomStep(code, note="the script never gets there")
                yield _FoundPipeline(
                    name=f"line {node.lineno}",
                    pipeline=Pipeline((step,), purpose="unused"),
                    line=node.lineno,
                    decisions={},
                    flipped_condition="",
                )


def _with_unique_names(all_found: list[_FoundPipeline]) -> dict[str, Pipeline]:
    """Make equal names unique by adding conditions, then a line, and then a number."""
    names = [_name_with_conditions(found, all_found) for found in all_found]
    name_counts = Counter(names)

    pipelines: dict[str, Pipeline] = {}
    for name, found in zip(names, all_found, strict=True):
        if name_counts[name] > 1:
            name = f"{name} (line {found.line})"
        if name in pipelines:
            name = f"{name} #{len(pipelines) + 1}"
        pipelines[name] = found.pipeline
    return pipelines


def _name_with_conditions(found: _FoundPipeline, all_found: list[_FoundPipeline]) -> str:
    """Return a name such as "train (if not args.flip)", if other pipelines share the name."""
    namesakes = [other for other in all_found if other.name == found.name]
    if len(namesakes) == 1:
        return found.name

    # Only a condition whose flip gave another pipeline of this name tells them apart.
    telling_conditions = {other.flipped_condition for other in namesakes}
    conditions = []
    for condition, holds in found.decisions.items():
        if condition in telling_conditions:
            conditions.append(condition if holds else _negate(condition))
    if not conditions:
        return found.name
    return f"{found.name} (if {' and '.join(conditions)})"


def _negate(condition: str) -> str:
    """Return the opposite of a condition, for a name. It is never evaluated."""
    if condition.count(" == ") == 1:
        return condition.replace(" == ", " != ")
    return f"not {condition}"


def suggested_values(text: str) -> dict[str, str]:
    """Return the default of each argparse option of a script as code, as in {"size": "224"}."""
    defaults = option_defaults(syntax_tree(text, LOCAL))
    return {name: ast.unparse(default) for name, default in defaults.items()}


def parse_field_value(text: str) -> object:
    """Parse what a user has typed for a name such as "args.size": a literal, or else a string."""
    text = text.strip()
    try:
        return ast.literal_eval(text[:_MAX_LITERAL_LENGTH])
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return text
