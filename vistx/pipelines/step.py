"""The three kinds of step in a pipeline. A step is one transform.

- A `Step` is a transform with checked arguments. Its class is in the *catalog*
  (`vistx.steps.catalog`), the table of the transforms that vistx can construct and edit.
- A `CustomStep` is any other transform: the user's own object, which runs, or a line of source
  code, which is displayed but never executed.
- A `BadStep` is a step whose JSON is invalid.

All three have `title`, `enabled`, `inner`, `to_dict()` and `build()`.
"""

import copy
import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

from vistx.errors import VistxError
from vistx.steps.adapters import adapter_of
from vistx.steps.adapters.albumentations import AlbumentationsAdapter
from vistx.steps.adapters.base import NotRun
from vistx.steps.catalog import CATALOG
from vistx.steps.effects import Transform
from vistx.steps.entry import Entry
from vistx.steps.params import NumberParam, ParamValue, StepsParam

MAX_CODE_LENGTH = 200
"""The `code` of a custom step is only for display, so callers cut it to this length."""

ALBUMENTATIONS = AlbumentationsAdapter.name
"""The `library` of albumentations' steps: "A", as in "A.Blur"."""

LiveObjects = Mapping[str, Transform]
"""The user's transform objects in this process, by the tokens that identify them in JSON."""

# In JSON, a custom step has this name in place of a name of the catalog.
_CUSTOM_STEP_NAME = "own"
# The search for a similar name is slow on long text, so it sees only this much of an unknown name.
_MAX_COMPARED_NAME_LENGTH = 80
# If a custom step's code does not start with a name, its title is this much of the code.
_UNNAMED_TITLE_LENGTH = 20


@dataclass(frozen=True)
class Step:
    """A transform from the catalog, with its arguments as JSON values.

    Make one with `Step.of` or `Step.from_args`, which check the arguments.

    Attributes:
        transform: The name in the catalog, such as "v2.Pad".
        args: A (name, value) pair for every parameter, so that a saved step does not depend on the
            editor's defaults. Unlike a dict, pairs can be hashed.
        enabled: False if the step keeps its place in the pipeline but does not run.

    Example:
        >>> Step.from_args("v2.Pad", {"padding": [1, 2]}).args
        (('padding', (1, 2)), ('fill', 0), ('padding_mode', 'constant'))
    """

    transform: str
    args: tuple[tuple[str, ParamValue], ...]
    enabled: bool = True

    @classmethod
    def of(cls, transform: str, **args: object) -> Self:
        """Make a step as the web app's editor adds it, with the editor's defaults."""
        defaults = {key: param.default for key, param in CATALOG[transform].params.items()}
        return cls.from_args(transform, defaults | args)

    @classmethod
    def from_args(
        cls,
        name: str,
        args: Mapping[str, object],
        enabled: bool = True,
        live: LiveObjects | None = None,
    ) -> Self:
        """Make a step from JSON values, or raise a VistxError that says which value is bad.

        Args:
            name: The name in the catalog.
            args: The arguments. An omitted argument takes the constructor's default. A
                container's "transforms" may be steps, or their JSON.
            enabled: Whether the step runs.
            live: The objects for the custom steps inside a container.
        """
        entry = _find_entry(name)
        for key in args:
            if key not in entry.params:
                known_keys = ", ".join(entry.params) or "nothing"
                raise VistxError(f"args may hold {known_keys}, got {key!r}")

        values: dict[str, ParamValue] = {}
        for key, param in entry.params.items():
            value = args[key] if key in args else entry.constructor_default(key)
            if isinstance(param, StepsParam):
                values[key] = _read_inner_steps(value, live or {})
            else:
                values[key] = param.check(key, value)

        step = cls(name, tuple(values.items()), enabled)
        try:
            step.build()  # the constructor may refuse values that each param has accepted
        except (TypeError, ValueError, ArithmeticError) as error:
            raise VistxError(str(error)) from error
        return step

    @property
    def entry(self) -> Entry:
        """The catalog's description of the transform."""
        return CATALOG[self.transform]

    @property
    def title(self) -> str:
        """The name of the transform's class, such as "Pad"."""
        return self.entry.title

    @property
    def library(self) -> str:
        """The prefix of the transform's name: "vistx", "v1", "v2", or "A" for albumentations."""
        return self.transform.partition(".")[0]

    @property
    def inner(self) -> tuple["AnyStep", ...]:
        """The steps inside a container such as RandomApply. Any other step has none."""
        steps = dict(self.args).get("transforms")
        if isinstance(steps, tuple):
            return steps
        return ()

    def to_dict(self) -> dict[str, object]:
        """Return the step as it is saved in JSON."""
        args: dict[str, object] = dict(self.args)
        if self.inner:
            args["transforms"] = [step.to_dict() for step in self.inner]
        return {"transform": self.transform, "args": args, "enabled": self.enabled}

    def arguments(self) -> dict[str, object]:
        """Return the constructor's keyword arguments. The steps of a container are not built."""
        params = self.entry.params
        arguments = {}
        for key, value in self.args:
            # A number that is switched off is omitted: v1's ColorJitter refuses `hue=None`. In
            # albumentations the default may be a number, as for `min_height`, so None is passed.
            is_switched_off = value is None and isinstance(params[key], NumberParam)
            if is_switched_off and self.library != ALBUMENTATIONS:
                continue
            arguments[key] = params[key].to_argument(value)
        return arguments

    def build(self) -> Transform:
        """Construct the transform."""
        arguments = self.arguments()
        if "transforms" in arguments:
            arguments["transforms"] = [
                self._build_inner(step) for step in self.inner if step.enabled
            ]
        return self.entry.adapter.build(self.entry.cls, arguments)

    def _build_inner(self, step: "AnyStep") -> Transform:
        """Construct one step of this container, in the form that the container can call."""
        transform = step.build()
        inner_adapter = adapter_of(type(transform))  # it knows the inner step's library
        if self.library != ALBUMENTATIONS:
            return inner_adapter.as_image_callable(transform)

        # A container of albumentations can call only that library's steps.
        if isinstance(transform, NotRun):
            no_op_class = self.entry.adapter.find_class("NoOp")
            return no_op_class()
        if inner_adapter.name != ALBUMENTATIONS:
            raise VistxError(f"{self.transform} holds only albumentations' steps, got {step.title}")
        if isinstance(step, CustomStep):
            return copy.deepcopy(transform)  # the container would reseed the user's own object
        return transform


@dataclass(frozen=True)
class CustomStep:
    """A transform that vistx cannot construct itself. It runs only if it holds the user's object.

    Attributes:
        code: One line that shows the step, such as "MyBlur(2)".
        needs: The names, such as "args.size", without whose values the step could not be parsed.
        note: Why the step is not a step of the catalog, where that is not obvious.
        token: A random string that identifies `live` in JSON. It is empty if there is no object.
        live: The user's own object, or None.
        enabled: False if the step keeps its place in the pipeline but does not run.
    """

    code: str
    needs: tuple[str, ...] = ()
    note: str = ""
    token: str = ""
    live: Transform = field(default=None, compare=False, repr=False)
    enabled: bool = True

    inner = ()

    @property
    def is_live(self) -> bool:
        """Whether the step has an object to run."""
        return bool(self.token)

    @property
    def title(self) -> str:
        """The name that the code starts with, such as "MyBlur" for "utils.MyBlur(2)"."""
        dotted_name = re.split(r"[^\w.]", self.code, maxsplit=1)[0]
        name = dotted_name.rpartition(".")[2]
        return name or self.code[:_UNNAMED_TITLE_LENGTH]

    def to_dict(self) -> dict[str, object]:
        """Return the step as it is saved in JSON."""
        args = {"code": self.code, "needs": self.needs, "note": self.note, "token": self.token}
        return {"transform": _CUSTOM_STEP_NAME, "args": args, "enabled": self.enabled}

    def build(self) -> Transform:
        """Return the user's object, or else a placeholder that does nothing."""
        if self.is_live:
            return self.live
        return NotRun(self.title)


@dataclass(frozen=True)
class BadStep:
    """A step whose JSON is invalid. It never runs, but keeps its place and values until fixed.

    Attributes:
        text: The step's JSON.
        problem: The error message.
    """

    text: str
    problem: str

    title = ""
    enabled = False
    inner = ()

    def to_dict(self) -> dict[str, object]:
        """Return the step's JSON as it came."""
        return json.loads(self.text)

    def build(self) -> Transform:
        """Raise the step's problem as a VistxError."""
        raise VistxError(self.problem)


AnyStep = Step | CustomStep | BadStep


def read_step(data: object, live: LiveObjects) -> AnyStep:
    """Make a step from its parsed JSON, or raise a VistxError.

    A custom step whose token is not in `live`, as in a file from another process, keeps its code
    but has no object to run.
    """
    from vistx.pipelines.document import CustomStepArgs, StepDocument  # it loads pydantic

    document = StepDocument.read(data)
    if document.transform != _CUSTOM_STEP_NAME:
        return Step.from_args(document.transform, document.args, document.enabled, live)

    args = CustomStepArgs.read(document.args)
    token = args.token if args.token in live else ""
    return CustomStep(
        args.code,
        needs=tuple(args.needs),
        note=args.note,
        token=token,
        live=live.get(token),
        enabled=document.enabled,
    )


def _read_inner_steps(items: object, live: LiveObjects) -> tuple[AnyStep, ...]:
    if not isinstance(items, list | tuple) or not items:
        raise VistxError(f"transforms takes a list of at least one step, got {items!r}")
    steps = []
    for item in items:
        if isinstance(item, AnyStep):
            steps.append(item)
        else:
            steps.append(read_step(item, live))
    return tuple(steps)


def _find_entry(name: str) -> Entry:
    """Return the catalog's entry for a name, or raise a VistxError that suggests a similar name."""
    if name in CATALOG:
        return CATALOG[name]
    similar = difflib.get_close_matches(name[:_MAX_COMPARED_NAME_LENGTH], CATALOG, n=1)
    hint = f" (did you mean {similar[0]}?)" if similar else ""
    raise VistxError(f"transform must name a step of the catalog{hint}, got {name!r}")


def walk_steps(steps: Iterable[AnyStep], *, disabled: bool = False) -> Iterator[AnyStep]:
    """Yield each enabled step and then the steps inside it. With `disabled`, yield every step."""
    for step in steps:
        if step.enabled or disabled:
            yield step
            yield from walk_steps(step.inner, disabled=disabled)


def library_of(steps: Iterable[AnyStep]) -> str:
    """Return the library whose Compose suits the steps: "v1", "v2", or "A" for albumentations."""
    catalog_libraries = set()
    live_libraries = set()
    for step in walk_steps(steps):
        if isinstance(step, Step):
            catalog_libraries.add(step.library)
        elif isinstance(step, CustomStep) and step.is_live:
            live_libraries.add(adapter_of(type(step.live)).name)

    if catalog_libraries == {ALBUMENTATIONS} and live_libraries <= {ALBUMENTATIONS}:
        return ALBUMENTATIONS
    if "v1" in catalog_libraries and "v2" not in catalog_libraries:
        return "v1"
    return "v2"
