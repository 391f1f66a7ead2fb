"""A pipeline, and its JSON form."""

import json
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torchvision import transforms as v1
from torchvision.transforms import v2

from vistx.errors import VistxError, check_choice, check_int, check_keys
from vistx.limits import LOCAL, Limits
from vistx.pipelines.python import write_python
from vistx.pipelines.step import AnyStep, BadStep, CustomStep, Live, library_of, read_step, walk
from vistx.steps.adapters import adapter_of
from vistx.steps.adapters.albumentations import AlbumentationsAdapter
from vistx.wording import escape_controls

FORMAT_VERSION = 2
INPUTS = {
    "pil": "PIL image",
    "array": "NumPy array",
    "rgb tensor": "RGB tensor",
    "tensor": "full-depth tensor",
    "clip": "clip (T, H, W, C)",
}
LOADER_CARES = ("orientation", "transparency", "depth")
"""What a file may have that `ImageFolder`'s default loader gets wrong."""


@dataclass(frozen=True)
class Pipeline:
    """An immutable list of steps, as the workbench saves it. docs/pipelines.md has the format.

    Attributes:
        steps: Made by `from_json` or `parse_python`.
        input: How a file is read for the first step: "pil", "array", "rgb tensor", "tensor" or
            "clip".
        seed: The one that it was saved with, at which the workbench and the commands start.
        loader_handles: Which of "orientation", "transparency" and "depth" its script's way of
            reading files sees to. On a bare folder, only the others can be findings.
        purpose: What a script has it for: "images", "labels", "display", "floats" that other code
            makes, "fake data", as a "part" of others, or "unused". Only those for images are
            checked unasked. It is not saved.
        is_used: False if its script does not give it to a dataset. It is not saved.
    """

    steps: tuple[AnyStep, ...] = ()
    input: str = "pil"
    seed: int | None = field(default=None, repr=False)
    purpose: str = field(default="images", repr=False, compare=False)
    is_used: bool = field(default=True, repr=False, compare=False)
    loader_handles: tuple[str, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        check_choice("input", self.input, INPUTS)
        if self.seed is not None:
            object.__setattr__(self, "seed", check_int("seed", self.seed, minimum=0))
        if not isinstance(self.loader_handles, list | tuple):
            raise VistxError(f"loader_handles must be a list, got {self.loader_handles!r:.40}")
        cares = [check_choice("loader_handles", x, LOADER_CARES) for x in self.loader_handles]
        object.__setattr__(self, "loader_handles", tuple(cares))
        for step in self.steps:
            if not isinstance(step, AnyStep):
                raise VistxError(f"make a Pipeline with from_json, got {step!r} as a step")

    @property
    def enabled_steps(self) -> tuple[AnyStep, ...]:
        return tuple(step for step in self.steps if step.enabled)

    @property
    def not_run(self) -> list[CustomStep]:
        """The steps that are only text, such as a lambda in a parsed script."""
        custom = (step for step in walk(self.steps) if isinstance(step, CustomStep))
        return [step for step in custom if not step.is_live]

    @property
    def fields(self) -> list[str]:
        """The names, such as "args.size", that `parse_python` needs in its `values`."""
        return list(dict.fromkeys(name for step in self.not_run for name in step.needs))

    def check_fields(self) -> None:
        """Raises a VistxError if there are `fields`."""
        if self.fields:
            raise VistxError(
                f"this pipeline needs {', '.join(self.fields)}; give parse_python "
                f"values={{{self.fields[0]!r}: ...}}"
            )

    def build(self) -> Any:
        """The enabled steps as their library's Compose. It warns of those that are not run."""
        self.check_fields()
        for step in self.not_run:
            warnings.warn(
                f"{escape_controls(step.code)} is left out: it is only text", stacklevel=2
            )
        library, steps = library_of(self.steps), [step.build() for step in self.enabled_steps]
        if library == "A":
            return AlbumentationsAdapter().compose(steps)
        steps = [adapter_of(type(step)).as_image_callable(step) for step in steps]
        return (v1 if library == "v1" else v2).Compose(steps or [v2.Identity()])

    def to_python(self) -> str:
        """Code that assigns the same transform to `transform`. Custom steps are comments."""
        return write_python(self.enabled_steps)

    def to_json(self) -> str:
        """Return the pipeline as text, in the current version of the format."""
        head: dict[str, object] = {"version": FORMAT_VERSION, "input": self.input}
        if self.seed is not None:
            head["seed"] = self.seed
        if self.loader_handles:
            head["loader_handles"] = self.loader_handles
        lines = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in head.items())
        # One step to a line reads, and diffs, better than one number to a line.
        steps = ",".join(f"\n    {json.dumps(step.to_dict())}" for step in self.steps)
        return f'{{\n{lines}  "steps": [{steps}\n  ]\n}}\n'

    @classmethod
    def from_json(cls, text: str | bytes) -> "Pipeline":
        """Raises a VistxError that names the first bad step. Nothing in `text` is executed."""
        pipeline = parse_lenient(text, {}, LOCAL)
        for index, problem in problems_of(pipeline).items():
            raise VistxError(f"step {index + 1}: {problem}")
        return pipeline


_PURPOSES = {
    "labels": "its name or its steps say that it is for labels",
    "display": "its name says that it is for display",
    "part": "it is a part of another pipeline",
    "floats": "it starts on floats, which other code must make (--dataset would see that)",
    "fake data": "it is only for made-up data",
    "unused": "the script as it stands never gets there",
}


def for_images(pipelines: Mapping[str, Pipeline]) -> tuple[dict[str, Pipeline], dict[str, str]]:
    """Those for the model's input, or else all; and for each of the others, why it is left out."""
    kept = {name: each for name, each in pipelines.items() if each.purpose == "images"}
    kept = kept or dict(pipelines)
    return kept, {name: _PURPOSES[x.purpose] for name, x in pipelines.items() if name not in kept}


def problems_of(pipeline: Pipeline) -> dict[int, str]:
    """What is wrong with each bad step, by its index."""
    return {i: step.problem for i, step in enumerate(pipeline.steps) if isinstance(step, BadStep)}


def step_numbers(pipeline: Pipeline) -> list[int]:
    """Of the steps that run, as the editor counts them."""
    return [number for number, step in enumerate(pipeline.steps, 1) if step.enabled]


def parse_lenient(text: str | bytes, live: Live, limits: Limits) -> Pipeline:
    """With a BadStep for each step that cannot be read."""

    def read(step: object) -> AnyStep:
        try:
            return read_step(step, live)
        except VistxError as error:
            return BadStep(json.dumps(step), str(error))

    data = _read_document(text, limits)
    return Pipeline(
        tuple(map(read, data["steps"])),
        input=data.get("input", "pil"),
        seed=data.get("seed"),
        loader_handles=data.get("loader_handles", ()),
    )


def _read_document(text: str | bytes, limits: Limits) -> dict[str, Any]:
    if len(text) > limits.pipeline_bytes:
        raise VistxError(f"a pipeline has at most {limits.pipeline_bytes:,} bytes, got more")
    try:
        # From bytes, json reads past the byte-order marks that Windows editors write.
        encoded = text.encode() if isinstance(text, str) else text
        data = json.loads(encoded, object_pairs_hook=_unique)
    except ValueError as error:
        raise VistxError(f"this is not valid JSON: {error}") from error
    except RecursionError as error:
        raise VistxError("this JSON is nested too deeply to be a pipeline") from error

    version = data.get("version") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise VistxError(f'a vistx pipeline is a JSON object with a "version", got {version!r}')
    if version > FORMAT_VERSION:
        raise VistxError(
            f"this pipeline has format version {version}, newer than the {FORMAT_VERSION} that "
            "this vistx reads; upgrade vistx"
        )
    check_keys("a pipeline", data, ("version", "input", "seed", "loader_handles", "steps"))
    if not isinstance(steps := data.get("steps"), list):
        raise VistxError(f"steps must be a list, got {type(steps).__name__}")
    check_length(_count(steps), limits)
    return data


def check_length(steps: int, limits: Limits) -> None:
    if steps > limits.steps:
        raise VistxError(f"a pipeline has at most {limits.steps} steps, got {steps}")


def _count(steps: list[object]) -> int:
    """With those inside containers, which also bounds how deep they go."""
    every = list(steps)
    for step in every:
        match step:
            case {"args": {"transforms": list(inner)}}:
                every += inner
    return len(every)


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is given {count} times in one object")
    return dict(pairs)
