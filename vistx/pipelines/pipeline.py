"""A pipeline, and its JSON form."""

import json
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

from torchvision import transforms as v1
from torchvision.transforms import v2

from vistx import limits
from vistx.errors import VistxError, check_choice
from vistx.pipelines.python import write_python
from vistx.pipelines.step import AnyStep, CustomStep, Live, check_keys, is_v1, read_step, walk

FORMAT_VERSION = 1
INPUTS = {"pil": "PIL image", "tensor": "full-depth tensor", "clip": "clip (T, H, W, C)"}


@dataclass(frozen=True)
class Pipeline:
    """An immutable list of steps. docs/pipelines.md gives the JSON format."""

    steps: tuple[AnyStep, ...] = ()
    input: str = "pil"
    """How a file is read for the first step: "pil", "tensor" or "clip"."""

    def __post_init__(self) -> None:
        check_choice("input", self.input, INPUTS)
        for step in self.steps:
            if not isinstance(step, AnyStep):
                raise VistxError(f"make a Pipeline with from_json, got {step!r} as a step")

    @property
    def enabled_steps(self) -> tuple[AnyStep, ...]:
        return tuple(step for step in self.steps if step.enabled)

    @property
    def not_run(self) -> list[CustomStep]:
        """The steps that are only text, such as a lambda in a parsed script."""
        own = (step for step in walk(self.steps) if isinstance(step, CustomStep))
        return [step for step in own if not step.is_live]

    @property
    def fields(self) -> list[str]:
        """The names, such as "args.size", that `parse_python` needs in its `values`."""
        return list(dict.fromkeys(name for step in self.not_run for name in step.needs))

    def check_fields(self) -> None:
        if self.fields:
            raise VistxError(
                f"this pipeline needs {', '.join(self.fields)}; give parse_python "
                f"values={{{self.fields[0]!r}: ...}}"
            )

    def build(self) -> Any:
        """The enabled steps as a Compose. It warns of those that are not run."""
        self.check_fields()
        for step in self.not_run:
            warnings.warn(f"{step.code} is left out: it is only text", stacklevel=2)
        api = v1 if is_v1(self.enabled_steps) else v2
        return api.Compose([step.build() for step in self.enabled_steps] or [v2.Identity()])

    def to_python(self) -> str:
        """Code that assigns the same transform to `transform`. Own steps are comments."""
        return write_python(self.enabled_steps)

    def to_json(self) -> str:
        # One step to a line reads, and diffs, better than one number to a line.
        steps = ",".join(f"\n    {json.dumps(step.to_dict())}" for step in self.steps)
        head = f'"version": {FORMAT_VERSION},\n  "input": {json.dumps(self.input)}'
        return f'{{\n  {head},\n  "steps": [{steps}\n  ]\n}}\n'

    @classmethod
    def from_json(cls, text: str | bytes) -> "Pipeline":
        pipeline, problems = salvage(text)
        for index, problem in problems.items():
            raise VistxError(f"step {index + 1}: {problem}")
        return pipeline


def step_numbers(pipeline: Pipeline) -> list[int]:
    """Of the steps that run, as the editor counts them."""
    return [number for number, step in enumerate(pipeline.steps, 1) if step.enabled]


def salvage(text: str | bytes, live: Live | None = None) -> tuple[Pipeline, dict[int, str]]:
    """The pipeline without its bad steps, and what is wrong with each, by its index."""
    data = _read_document(text)
    steps, problems = [], {}
    for index, step in enumerate(data["steps"]):
        try:
            steps.append(read_step(step, live or {}))
        except VistxError as error:
            problems[index] = str(error)
    return Pipeline(tuple(steps), data.get("input", "pil")), problems


def _read_document(text: str | bytes) -> dict[str, Any]:
    if len(text) > limits.PIPELINE_BYTES:
        raise VistxError(f"a pipeline has at most {limits.PIPELINE_BYTES:,} bytes, got more")
    try:
        # From bytes, json reads past the byte-order marks that Windows editors write.
        data = json.loads(
            text.encode() if isinstance(text, str) else text, object_pairs_hook=_unique
        )
    except ValueError as error:
        raise VistxError(f"this is not valid JSON: {error}") from error
    except RecursionError as error:
        raise VistxError("this JSON is nested too deeply to be a pipeline") from error

    version = data.get("version") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise VistxError(f'a vistx pipeline is a JSON object with "version": 1, got {version!r}')
    if version > FORMAT_VERSION:
        raise VistxError(
            f"this pipeline has format version {version}, newer than the {FORMAT_VERSION} that "
            "this vistx reads; upgrade vistx"
        )
    check_keys("a pipeline", data, ("version", "input", "steps"))
    if not isinstance(steps := data.get("steps"), list):
        raise VistxError(f"steps must be a list, got {type(steps).__name__}")
    check_length(_count(steps))
    return data


def check_length(steps: int) -> None:
    if steps > limits.STEPS:
        raise VistxError(f"a pipeline has at most {limits.STEPS} steps, got {steps}")


def _count(steps: list[Any]) -> int:
    """With those inside containers, which also bounds how deep they go."""
    every = list(steps)
    for step in every:
        match step:
            case {"args": {"transforms": list(inner)}}:
                every += inner
    return len(every)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is given {count} times in one object")
    return dict(pairs)
