"""The pydantic models of the JSON format in which a pipeline is saved.

    {                                                                   a PipelineDocument
      "version": 2,
      "input": "pil",
      "steps": [
        {"transform": "v2.Pad", "args": {"padding": 4}},                a StepDocument
        {"transform": "own", "args": {"code": "MyBlur(2)"}}             its args: CustomStepArgs
      ]
    }

"v2.Pad" is a name in `vistx.steps.catalog`, the table of the transforms that vistx can construct.
Their arguments differ from one transform to the next, so `Step.from_args` checks them. "own" marks
a custom step, which is any other transform.

`import vistx` must not load pydantic, which is slow to import. So import this module inside the
function that reads a document.
"""

import reprlib
from collections.abc import Iterable
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from vistx.errors import VistxError, check_choice
from vistx.pipelines.json_text import FORMAT_VERSION
from vistx.pipelines.pipeline import INPUTS, LOADER_CONCERNS

# An error quotes a bad value through this, which shortens a long or deeply nested value.
_QUOTER = reprlib.Repr()
_QUOTER.maxstring = 80

_Input = Annotated[str, AfterValidator(lambda name: check_choice("input", name, INPUTS))]
_LoaderConcern = Annotated[
    str, AfterValidator(lambda name: check_choice("loader_handles", name, LOADER_CONCERNS))
]


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


class _StrictObject(BaseModel, strict=True, extra="forbid"):
    """A JSON object whose values are never converted, so that "1" is not a number.

    An unknown key is refused, since a misspelt key would lose its value. The `description` of
    each field completes the sentence "<key> must be ..." of its error message.
    """

    subject: ClassVar[str]
    """What an error message calls the object."""

    @classmethod
    def read(cls, data: object) -> Self:
        """Validate parsed JSON, or raise a VistxError that names the bad key and its value."""
        if not isinstance(data, dict):
            raise VistxError(f"{cls.subject} must be a JSON object, got {_QUOTER.repr(data)}")
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise VistxError(cls._describe(error, data)) from error

    @classmethod
    def _describe(cls, error: ValidationError, data: dict[str, object]) -> str:
        # An unknown key comes first, since it is often the misspelling of a missing key.
        for key in data:
            if key not in cls.model_fields:
                known_keys = ", ".join(cls.model_fields)
                return f"{cls.subject} may hold {known_keys}, got {_QUOTER.repr(key)}"

        key = str(error.errors()[0]["loc"][0])
        received = _QUOTER.repr(data[key]) if key in data else "nothing"
        return f"{key} must be {cls.model_fields[key].description}, got {received}"


class PipelineDocument(_StrictObject):
    """The whole of a pipeline file. `Pipeline` says what each value means."""

    subject = "a pipeline"

    version: int = Field(description="a whole number")
    input: _Input = Field(default="pil", description=f"one of {_quoted(INPUTS)}")
    seed: int | None = Field(default=None, ge=0, description="a whole number of at least 0")
    loader_handles: list[_LoaderConcern] = Field(
        default=[], fail_fast=True, description=f"a list of {_quoted(LOADER_CONCERNS)}"
    )
    """What the user's own loader gets right about a file, such as ["orientation"]."""
    steps: list[object] = Field(description="a list")
    """Each is a `StepDocument`. They are read one by one, so one bad step spoils no other."""

    @classmethod
    def read(cls, data: object) -> Self:
        # The version comes first, since a newer format may have keys that are unknown here.
        version = data.get("version") if isinstance(data, dict) else None
        if type(version) is not int or version < 1:
            raise VistxError(f'a vistx pipeline is a JSON object with a "version", got {version!r}')
        if version > FORMAT_VERSION:
            raise VistxError(
                f"this pipeline has format version {version}, newer than the {FORMAT_VERSION} "
                "that this vistx reads; upgrade vistx"
            )
        return super().read(data)

    def count_steps(self) -> int:
        """Return the number of steps, including nested steps, without validating any.

        A limit on this number also bounds how deeply containers are nested.
        """
        steps = list(self.steps)
        for step in steps:  # the list grows as containers are opened
            match step:
                case {"args": {"transforms": list(inner_steps)}}:
                    steps += inner_steps
        return len(steps)


class StepDocument(_StrictObject):
    """One step, in a pipeline's "steps" or inside a container such as RandomApply."""

    subject = "a step"

    transform: str = Field(description="the name of a step of the catalog")
    """A name such as "v2.Pad", or "own" for a custom step."""
    args: dict[str, object] = Field(default={}, description="a JSON object")
    """The constructor's arguments, or the `CustomStepArgs` of a custom step."""
    enabled: bool = Field(default=True, description="true or false")


class CustomStepArgs(_StrictObject):
    """The "args" of a custom step."""

    subject = "args"

    code: str = Field(description="a text")
    """One line that shows the step, such as "MyBlur(args.size)"."""
    needs: list[str] = Field(default=[], fail_fast=True, description="a list of texts")
    """The names in the code whose values are missing, such as ["args.size"]."""
    note: str = Field(default="", description="a text")
    """Why it is a custom step, such as "its library is not installed"."""
    token: str = Field(default="", description="a text")
    """A random id by which the process that saved the step finds the user's object again."""
