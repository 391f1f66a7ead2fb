"""`Pipeline`, an immutable list of steps that can be saved and built."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

from torchvision import transforms as v1
from torchvision.transforms import v2

from vistx.errors import VistxError, check_choice, check_int
from vistx.limits import LOCAL, Limits
from vistx.pipelines.json_text import FORMAT_VERSION, load_json
from vistx.pipelines.python import write_python
from vistx.pipelines.step import (
    ALBUMENTATIONS,
    AnyStep,
    BadStep,
    CustomStep,
    LiveObjects,
    library_of,
    read_step,
    walk_steps,
)
from vistx.steps.adapters import adapter_of
from vistx.steps.adapters.albumentations import AlbumentationsAdapter
from vistx.steps.effects import Transform
from vistx.wording import escape_controls

INPUTS = {
    "pil": "PIL image",
    "array": "NumPy array",
    "rgb tensor": "RGB tensor",
    "tensor": "full-depth tensor",
    "clip": "clip (T, H, W, C)",
}
"""The values of `Pipeline.input`, each with its label in the web app."""

LOADER_CONCERNS = ("orientation", "transparency", "depth")
"""The properties of an image file that `ImageFolder`'s default loader gets wrong."""

# For each `Pipeline.purpose` but "images", this says why such a pipeline is not checked.
_REASONS_TO_SKIP = {
    "labels": "its name or its steps say that it is for labels",
    "display": "its name says that it is for display",
    "part": "it is a part of another pipeline",
    "floats": "it starts on floats, which other code must make (--dataset would see that)",
    "fake data": "it is only for made-up data",
    "unused": "the script as it stands never gets there",
}


@dataclass(frozen=True)
class Pipeline:
    """An immutable list of steps, as the workbench saves it. A step is one transform.

    Make one with `from_json` or `vistx.parse_python`. docs/pipelines.md has the JSON format.

    Attributes:
        steps: The steps in their order, the disabled ones included.
        input: How a file is read for the first step: as an RGB "pil" image, as that image in an
            (H, W, 3) "array" or a (3, H, W) "rgb tensor", as a "tensor" with the file's own
            channels and bit depth, or as a (T, H, W, 3) "clip".
        seed: The seed that the pipeline was saved with. The workbench and the commands start at it.
        purpose: What a parsed script uses the pipeline for: "images", "labels", "display", "floats"
            (its input is a float tensor that other code makes), "fake data", "part" (it is nested
            in another pipeline) or "unused" (the script never gets there). By default
            `vistx check` looks only at pipelines for images. The purpose is not saved.
        is_used: False if the script makes the pipeline but gives it to no dataset. It is not saved.
        loader_handles: What the script's own loader gets right, of a file's EXIF "orientation",
            its "transparency" and its bit "depth". A check of a bare folder does not warn of those.
    """

    steps: tuple[AnyStep, ...] = ()
    input: str = "pil"
    seed: int | None = field(default=None, repr=False)
    purpose: str = field(default="images", repr=False, compare=False)
    is_used: bool = field(default=True, repr=False, compare=False)
    loader_handles: tuple[str, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        """Check the arguments of a call from Python. JSON is checked as it is read."""
        check_choice("input", self.input, INPUTS)
        if self.seed is not None:
            object.__setattr__(self, "seed", check_int("seed", self.seed, minimum=0))

        if not isinstance(self.loader_handles, list | tuple):
            raise VistxError(f"loader_handles must be a list, got {self.loader_handles!r:.40}")
        for concern in self.loader_handles:
            check_choice("loader_handles", concern, LOADER_CONCERNS)
        object.__setattr__(self, "loader_handles", tuple(self.loader_handles))

        for step in self.steps:
            if not isinstance(step, AnyStep):
                raise VistxError(f"make a Pipeline with from_json, got {step!r} as a step")

    @property
    def enabled_steps(self) -> tuple[AnyStep, ...]:
        """The top-level steps that are switched on."""
        return tuple(step for step in self.steps if step.enabled)

    @property
    def not_run(self) -> list[CustomStep]:
        """The steps that have source code but no object to run, such as a parsed lambda."""
        custom_steps = [step for step in walk_steps(self.steps) if isinstance(step, CustomStep)]
        return [step for step in custom_steps if not step.is_live]

    @property
    def fields(self) -> list[str]:
        """The names, such as "args.size", still to be given in `parse_python(text, values)`."""
        names: list[str] = []
        for step in self.not_run:
            names += step.needs
        return list(dict.fromkeys(names))

    def check_fields(self) -> None:
        """Raise a VistxError if the pipeline has `fields`, whose values are still missing."""
        if self.fields:
            raise VistxError(
                f"this pipeline needs {', '.join(self.fields)}; give parse_python "
                f"values={{{self.fields[0]!r}: ...}}"
            )

    def build(self) -> Transform:
        """Return the enabled steps as their library's Compose. Warn of each in `not_run`."""
        self.check_fields()
        for step in self.not_run:
            message = f"{escape_controls(step.code)} is left out: it is only text"
            warnings.warn(message, stacklevel=2)

        library = library_of(self.steps)
        transforms = [step.build() for step in self.enabled_steps]
        if library == ALBUMENTATIONS:
            return AlbumentationsAdapter().compose(transforms)

        callables = []
        for transform in transforms:
            callables.append(adapter_of(type(transform)).as_image_callable(transform))
        compose = v1.Compose if library == "v1" else v2.Compose
        return compose(callables or [v2.Identity()])  # v2 refuses an empty list

    def to_python(self) -> str:
        """Return code that assigns the same transform to `transform`. Custom steps are comments."""
        return write_python(self.enabled_steps)

    def to_json(self) -> str:
        """Return the pipeline as text, in the current version of the format."""
        document: dict[str, object] = {"version": FORMAT_VERSION, "input": self.input}
        if self.seed is not None:
            document["seed"] = self.seed
        if self.loader_handles:
            document["loader_handles"] = self.loader_handles
        document["steps"] = [step.to_dict() for step in self.steps]
        return json.dumps(document, indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> "Pipeline":
        """Read a saved pipeline. Nothing in `text` is executed.

        Raises:
            VistxError: If the text is not a valid pipeline. The message names the first bad step.
        """
        pipeline = parse_lenient(text, live={}, limits=LOCAL)
        for number, step in enumerate(pipeline.steps, start=1):
            if isinstance(step, BadStep):
                raise VistxError(f"step {number}: {step.problem}")
        return pipeline


def parse_lenient(text: str | bytes, live: LiveObjects, limits: Limits) -> Pipeline:
    """Read a pipeline's JSON, and keep each step that cannot be read as a BadStep.

    The editor needs this, since one bad value must not cost the user the other steps. A mistake
    outside the steps still raises a VistxError.

    Args:
        text: The JSON.
        live: The user's transform objects, by the ids that the JSON holds in their place.
        limits: The limits on the text's length and on the number of steps.
    """
    from vistx.pipelines.document import PipelineDocument  # it loads pydantic

    document = PipelineDocument.read(load_json(text, limits))
    check_length(document.count_steps(), limits)

    steps: list[AnyStep] = []
    for step_data in document.steps:
        try:
            steps.append(read_step(step_data, live))
        except VistxError as error:
            steps.append(BadStep(text=json.dumps(step_data), problem=str(error)))
    return Pipeline(
        tuple(steps),
        input=document.input,
        seed=document.seed,
        loader_handles=tuple(document.loader_handles),
    )


def check_length(step_count: int, limits: Limits) -> None:
    """Raise a VistxError if a pipeline may not have this many steps."""
    if step_count > limits.steps:
        raise VistxError(f"a pipeline has at most {limits.steps} steps, got {step_count}")


def problems_of(pipeline: Pipeline) -> dict[int, str]:
    """Return what is wrong with each bad step, by the step's index."""
    problems = {}
    for index, step in enumerate(pipeline.steps):
        if isinstance(step, BadStep):
            problems[index] = step.problem
    return problems


def step_numbers(pipeline: Pipeline) -> list[int]:
    """Return the number of each enabled step. The editor counts from 1, disabled steps included."""
    return [number for number, step in enumerate(pipeline.steps, start=1) if step.enabled]


def select_image_pipelines(
    pipelines: Mapping[str, Pipeline],
) -> tuple[dict[str, Pipeline], dict[str, str]]:
    """Select the pipelines that make the model's input, or all pipelines if none does.

    Returns:
        The selected pipelines by name, and for each other name the reason why it is left out.
    """
    selected = {}
    for name, pipeline in pipelines.items():
        if pipeline.purpose == "images":
            selected[name] = pipeline
    if not selected:
        return dict(pipelines), {}

    reasons = {}
    for name, pipeline in pipelines.items():
        if name not in selected:
            reasons[name] = _REASONS_TO_SKIP[pipeline.purpose]
    return selected, reasons
