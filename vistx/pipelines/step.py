"""One step of a pipeline: a catalog entry and its checked arguments, or the user's own code."""

import copy
import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

from vistx.errors import VistxError, check_keys
from vistx.steps.adapters import adapter_of
from vistx.steps.adapters.base import NotRun
from vistx.steps.catalog import CATALOG
from vistx.steps.effects import Transform
from vistx.steps.entry import Entry
from vistx.steps.params import BoolParam, NumberParam, ParamValue, StepsParam

CUSTOM = "own"
"""The name of a custom step in JSON."""

Live = Mapping[str, Transform]
"""The user's objects in this process, by their tokens."""


@dataclass(frozen=True)
class Step:
    transform: str  # its name in the catalog, such as "v2.Pad"
    args: tuple[tuple[str, ParamValue], ...]
    """Every parameter, so that a saved step does not depend on the editor's defaults."""
    enabled: bool = True

    @classmethod
    def of(cls, transform: str, **args: object) -> Self:
        """As the editor would add it, but for `args`."""
        defaults = {key: param.default for key, param in CATALOG[transform].params.items()}
        return cls.checked(transform, defaults | args)

    @classmethod
    def checked(
        cls, name: object, args: object, enabled: bool = True, live: Live | None = None
    ) -> Self:
        """From JSON values. Those left out take the constructor's defaults."""
        if not isinstance(name, str) or name not in CATALOG:
            close = difflib.get_close_matches(str(name)[:80], CATALOG, n=1)
            hint = f" (did you mean {close[0]}?)" if close else ""
            raise VistxError(f"transform must name a step of the catalog{hint}, got {name!r}")
        entry = CATALOG[name]
        args = check_keys("args", args, entry.params)
        values = {}
        for key, param in entry.params.items():
            value = args[key] if key in args else entry.constructor_default(key)
            is_nested = isinstance(param, StepsParam)
            values[key] = _read_steps(value, live or {}) if is_nested else param.check(key, value)
        step = cls(name, tuple(values.items()), enabled)
        try:
            step.build()
        except (TypeError, ValueError, ArithmeticError) as error:  # it has the last word
            raise VistxError(str(error)) from error
        return step

    def to_dict(self) -> dict[str, object]:
        inner = {"transforms": [step.to_dict() for step in self.inner]} if self.inner else {}
        args = dict(self.args) | inner
        return {"transform": self.transform, "args": args, "enabled": self.enabled}

    @property
    def entry(self) -> Entry:
        return CATALOG[self.transform]

    @property
    def title(self) -> str:
        return self.entry.title

    @property
    def library(self) -> str:
        return self.transform.partition(".")[0]

    @property
    def inner(self) -> tuple["AnyStep", ...]:
        """The steps of a container."""
        steps = dict(self.args).get("transforms")
        return steps if isinstance(steps, tuple) else ()

    def arguments(self) -> dict[str, object]:
        """For the constructor. A number that is off is left out, since v1 spells that as 0."""
        params = self.entry.params
        return {
            key: params[key].to_argument(value)
            for key, value in self.args
            if value is not None or not isinstance(params[key], NumberParam) or self.library == "A"
        }

    def build(self) -> Transform:
        arguments = self.arguments()
        if "transforms" in arguments:
            arguments["transforms"] = [self._child(step) for step in self.inner if step.enabled]
        return self.entry.adapter.build(self.entry.cls, arguments)

    def _child(self, step: "AnyStep") -> Transform:
        adapter = adapter_of(type(built := step.build()))
        if self.library != "A":
            return adapter.as_image_callable(built)
        if isinstance(built, NotRun):
            return self.entry.adapter.find_class("NoOp")()
        if adapter.name != "A":
            raise VistxError(f"{self.transform} holds only albumentations' steps, got {step.title}")
        return copy.deepcopy(built) if isinstance(step, CustomStep) else built  # it is reseeded


@dataclass(frozen=True)
class CustomStep:
    """A step outside the catalog. It runs if it came as an object, and never if it is text."""

    code: str  # one line, to show
    needs: tuple[str, ...] = ()  # the names without whose values it could not be read
    note: str = ""  # why it is not a step of the catalog, where that is not plain
    token: str = ""  # Stands for `live` in JSON. Empty if there is no object.
    live: Transform = field(default=None, compare=False, repr=False)
    enabled: bool = True

    inner = ()

    @property
    def is_live(self) -> bool:
        return bool(self.token)

    @property
    def title(self) -> str:
        head = re.match(r"[\w.]*", self.code)
        return (head and head[0].rpartition(".")[2]) or self.code[:20]

    def to_dict(self) -> dict[str, object]:
        args = {"code": self.code, "needs": self.needs, "note": self.note, "token": self.token}
        return {"transform": CUSTOM, "args": args, "enabled": self.enabled}

    def build(self) -> Transform:
        return self.live if self.is_live else NotRun(self.title)


@dataclass(frozen=True)
class BadStep:
    """One that cannot be read. It never runs, but keeps its place and its values until mended."""

    text: str  # its JSON
    problem: str

    title, enabled, inner = "", False, ()

    def to_dict(self) -> dict[str, object]:
        return json.loads(self.text)

    def build(self) -> Transform:
        raise VistxError(self.problem)


AnyStep = Step | CustomStep | BadStep


def read_step(data: object, live: Live) -> AnyStep:
    data = check_keys("a step", data, ("transform", "args", "enabled"))
    args = data.get("args", {})
    enabled = bool(BoolParam(default=True).check("enabled", data.get("enabled", True)))
    if data.get("transform") != CUSTOM:
        return Step.checked(data.get("transform"), args, enabled, live)
    args = check_keys("args", args, ("code", "needs", "note", "token"))
    match {"needs": [], "note": "", "token": ""} | args:
        case {"code": str(code), "needs": [*needs], "note": str(note), "token": str(token)} if all(
            isinstance(name, str) for name in needs
        ):
            token = token if token in live else ""
            return CustomStep(code, tuple(map(str, needs)), note, token, live.get(token), enabled)
    raise VistxError("the code, note and token of a custom step are texts, and its needs a list")


def _read_steps(steps: object, live: Live) -> tuple[AnyStep, ...]:
    if not isinstance(steps, list | tuple) or not steps:
        raise VistxError(f"transforms takes a list of at least one step, got {steps!r}")
    return tuple(step if isinstance(step, AnyStep) else read_step(step, live) for step in steps)


def walk(steps: Iterable[AnyStep], *, disabled: bool = False) -> Iterator[AnyStep]:
    """The enabled steps, each followed by those inside it."""
    for step in steps:
        if step.enabled or disabled:
            yield step
            yield from walk(step.inner, disabled=disabled)


def library_of(steps: Iterable[AnyStep]) -> str:
    """The one whose Compose suits them: "v1", "v2" or "A"."""
    every = list(walk(steps))
    libraries = {step.library for step in every if isinstance(step, Step)}
    live = {adapter_of(type(x.live)).name for x in every if isinstance(x, CustomStep) and x.is_live}
    if libraries == {"A"} and live <= {"A"}:
        return "A"
    return "v1" if "v1" in libraries and "v2" not in libraries else "v2"
