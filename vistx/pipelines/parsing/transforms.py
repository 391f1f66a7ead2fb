"""Record the transforms that one pass over a script constructs, and select the whole pipelines.

vistx's own interpreter follows the script without executing it, and reports here what it sees. Each
transform is a `CatalogCall`: a parsed call such as `T.Resize(256)`, with its arguments. A pipeline
is shown under the name that the script has for it:

    The script                                  The pipeline's name
    train = T.Compose(...)                      "train"
    self.augment = T.Compose(...)               "augment"
    sets = {"val": T.Compose(...)}              "val"
    views = [T.Compose(...), T.Compose(...)]    "views[0]" and "views[1]"
    mnist = MNIST(transform=T.ToTensor())       "mnist"
    def make(): return T.Compose(...)           "make", unless a caller assigns the result
"""

import ast
from typing import NamedTuple

from vistx.pipelines.parsing.script import Script
from vistx.pipelines.parsing.values import (
    DEFAULT_NAME,
    ArgumentValues,
    CallFrame,
    CatalogCall,
    Value,
    holds_steps,
    leaves,
)

# Transforms are named through this many levels of dicts. The limit also ends the search in a dict
# that contains itself.
_MAX_NAMED_NESTING = 3


class PipelineCandidate(NamedTuple):
    """A value of the script that is to become a pipeline.

    Attributes:
        name: What the script calls it.
        value: A CatalogCall, or a list of steps.
        line: The line at which it is made.
        is_nested: Whether it is also a step inside some container.
    """

    name: str
    value: Value
    line: int
    is_nested: bool = False


class _StepList(NamedTuple):
    """A list that the script makes, which may turn out to contain steps."""

    items: list[Value]
    line: int


class TransformLog:
    """A log of the transforms that one pass has constructed, each named as the script uses it.

    Attributes:
        calls: The transforms, in the order in which they were constructed.
    """

    def __init__(self, script: Script, frames: list[CallFrame]) -> None:
        """Start an empty log. `frames` is the interpreter's call stack, which is only read here."""
        self._script = script
        self._frames = frames
        self.calls: list[CatalogCall] = []
        self._lists: dict[str, _StepList] = {}  # these are the pipelines if there is no Compose

    # What the interpreter reports

    def note_assignment(
        self, value: Value, name: str, node: ast.expr | ast.stmt, nesting: int = 0
    ) -> None:
        """Name a transform that is assigned, or the transforms inside an assigned list or dict."""
        self._script.count_work(node)
        if isinstance(value, CatalogCall):
            # The first name stays, but `train = make()` beats the name of a variable inside `make`.
            if not value.name or len(self._frames) < value.naming_depth:
                self._set_name(value, name)
            return
        if nesting >= _MAX_NAMED_NESTING:
            return

        if isinstance(value, dict):
            for key, item in value.items():
                item_name = key if isinstance(key, str) else f"{name}[{key}]"
                self.note_assignment(item, item_name, node, nesting + 1)
        if isinstance(value, list):
            self._lists[name] = _StepList(value, node.lineno)
        if isinstance(value, list | tuple):
            for index, item in enumerate(value):
                if _is_plain_compose(item) and not item.name:
                    self.note_assignment(item, f"{name}[{index}]", node)

    def note_return(self, value: Value, name: str, node: ast.stmt) -> None:
        """Name a returned transform for its function, in place of the name of a local variable."""
        self.note_assignment(value, name, node)
        if isinstance(value, CatalogCall) and len(self._frames) == value.naming_depth:
            self._set_name(value, name)

    def note_bare_expression(self, value: Value, node: ast.stmt) -> None:
        """Note a value that is a whole statement, as in a pasted snippet."""
        items = value if isinstance(value, tuple) else [value]
        is_at_module_level = len(self._frames) == 1
        if isinstance(value, list | dict) or any(map(_is_plain_compose, items)):
            self.note_assignment(value, self._frames[-1].name_for_result, node)
        elif isinstance(value, tuple | CatalogCall) and is_at_module_level:
            # Lines that were copied from the inside of a Compose make one list together.
            step_list = self._lists.setdefault(DEFAULT_NAME, _StepList([], node.lineno))
            step_list.items.extend(items)

    def note_arguments(self, arguments: ArgumentValues, *, gives_pil: bool) -> None:
        """Note the transforms that are given to an unknown call, such as a dataset's constructor.

        Args:
            arguments: The arguments of the call.
            gives_pil: Whether the call makes a dataset that gives its transforms PIL images.
        """
        self._note_argument(arguments.positional, keyword="", gives_pil=gives_pil)
        for keyword, value in arguments.keywords.items():
            self._note_argument(value, keyword=str(keyword), gives_pil=gives_pil)

    def _note_argument(self, value: Value, *, keyword: str, gives_pil: bool) -> None:
        if isinstance(value, CatalogCall) and keyword in ("transform", "transforms"):
            value.is_given_as_transform = True
        items = value if isinstance(value, list) else [value]
        for item in items:
            if isinstance(item, CatalogCall):
                item.given_as = item.given_as or keyword
                item.gets_pil = item.gets_pil or gives_pil
                self.note_assignment(item, self._frames[-1].name_for_result, item.node)

    def _set_name(self, call: CatalogCall, name: str) -> None:
        call.name = name
        call.naming_depth = len(self._frames)

    # What the pass has found

    def candidates(self) -> list[PipelineCandidate]:
        """Return the values that are whole pipelines.

        They are the transforms that are given as `transform=`, and each Compose that has a name
        or is inside no container. If there are none, each list of steps is a pipeline, and so is
        each transform that is in no list.
        """
        nested_calls: set[CatalogCall] = set()
        for call in self.calls:
            nested_calls.update(_calls_inside(call.inner))

        candidates = []
        for call in self.calls:
            is_nested = call in nested_calls
            is_whole_compose = call.is_compose and (call.name or not is_nested)
            if call.is_given_as_transform or is_whole_compose:
                candidates.append(_as_candidate(call, is_nested=is_nested))
        if candidates:
            return candidates

        for name, step_list in self._lists.items():
            if holds_steps(step_list.items):
                candidates.append(PipelineCandidate(name, step_list.items, step_list.line))
                nested_calls.update(_calls_inside(step_list.items))
        for call in self.calls:
            if call not in nested_calls:
                candidates.append(_as_candidate(call, is_nested=False))
        return candidates


def _is_plain_compose(value: Value) -> bool:
    return isinstance(value, CatalogCall) and value.is_plain_compose


def _calls_inside(value: Value) -> list[CatalogCall]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, CatalogCall)]


def _as_candidate(call: CatalogCall, *, is_nested: bool) -> PipelineCandidate:
    return PipelineCandidate(call.name or DEFAULT_NAME, call, call.node.lineno, is_nested)
