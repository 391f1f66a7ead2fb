"""Write a pipeline's steps, which are its transforms, as the Python code that builds them.

    transform = v2.Compose([
        v2.Pad(padding=4),
        torch.nn.Identity(),  # put your step here: MyBlur(2)
    ])

`compose_alias` is what the code calls the library of the enclosing Compose: "transforms" for
torchvision's v1, "v2", or "A" for albumentations.
"""

import ast
import json
import textwrap
from collections.abc import Iterable, Sequence
from enum import Enum

import torch
from torchvision.tv_tensors import Mask

from vistx.pipelines.step import ALBUMENTATIONS, AnyStep, CustomStep, Step, library_of
from vistx.steps.adapters import ADAPTERS
from vistx.steps.params import to_json_value
from vistx.wording import on_one_line

# A longer call gets a line for each argument. With its indent and its comma, a call of this length
# fills the 88 columns that formatters allow by default.
_MAX_CALL_LENGTH = 83


def _collect_import_lines() -> dict[str, str]:
    lines = {
        "np": "import numpy as np",
        "torch": "import torch",
        "tv_tensors": "from torchvision import tv_tensors",
    }
    for adapter in ADAPTERS:
        if adapter.alias:
            imported_name = adapter.alias.partition(".")[0]  # "vistx" for "vistx.transforms"
            lines[imported_name] = adapter.import_line
    return lines


# The names that the written code may use, each with the line that imports it.
_IMPORT_LINES = _collect_import_lines()


def write_python(steps: Sequence[AnyStep]) -> str:
    """Return a whole script: the imports, and then the assignment of the steps to `transform`."""
    assignment = write_transform(steps)
    return "\n".join([*imports_for(assignment), "", assignment])


def write_transform(steps: Sequence[AnyStep]) -> str:
    """Return the statement that assigns the steps to `transform`, without any import."""
    if not steps:
        return "transform = v2.Identity()\n"
    library = library_of(steps)
    compose_alias = next(adapter.alias for adapter in ADAPTERS if adapter.name == library)
    return f"transform = {compose_alias}.Compose({_write_list(steps, compose_alias)})\n"


def imports_for(code: str) -> list[str]:
    """Return the import lines for the libraries that some written code uses."""
    used_names = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    return [line for name, line in _IMPORT_LINES.items() if name in used_names]


def _write_list(steps: Sequence[AnyStep], compose_alias: str) -> str:
    """Return a list literal of the enabled steps, each on a line of its own."""
    lines = []
    for step in steps:
        if not step.enabled:  # a BadStep never is
            continue
        if isinstance(step, Step):
            lines.append(f"{_write_call(step, compose_alias)},")
        elif isinstance(step, CustomStep):
            lines.append(_write_placeholder(step, compose_alias))
    return f"[\n{_indent(lines)}]"


def _write_call(step: Step, compose_alias: str) -> str:
    """Return the call of a step's constructor."""
    if step.library == ALBUMENTATIONS and compose_alias != "A":
        # Inside torchvision's Compose, a step of albumentations needs an array, by keyword.
        call = _write_call(step, compose_alias="A")
        return f'{compose_alias}.Lambda(lambda x: {call}(image=np.array(x))["image"])'

    constructor = f"{step.entry.adapter.alias}.{step.title}"
    # The only other argument of a Compose is albumentations' `p`.
    always_runs = dict(step.args).get("p", 1) == 1
    if step.title == "Compose" and always_runs:
        return f"{constructor}({_write_list(step.inner, compose_alias)})"

    arguments = []
    if step.inner:
        arguments.append(_write_list(step.inner, compose_alias))
    arguments += _write_keywords(step, compose_alias)
    call = f"{constructor}({', '.join(arguments)})"
    if len(call) <= _MAX_CALL_LENGTH or step.inner:  # a container has several lines already
        return call
    lines = [f"{argument}," for argument in arguments]
    return f"{constructor}(\n{_indent(lines)})"


def _write_keywords(step: Step, compose_alias: str) -> list[str]:
    """Return "name=value" for each argument that differs from the constructor's default."""
    keywords = []
    for name, value in step.arguments().items():
        if name == "transforms":
            continue
        default = step.entry.signature.parameters[name].default
        if to_json_value(value) != to_json_value(default):
            keywords.append(f"{name}={_write_value(value, compose_alias)}")
    return keywords


def _write_value(value: object, compose_alias: str) -> str:
    if isinstance(value, Enum):
        return f"{compose_alias}.{type(value).__name__}.{value.name}"
    if isinstance(value, dict):  # only a fill is one, and always {Mask: ..., "others": ...}
        color = _write_value(value["others"], compose_alias)
        return f'{{tv_tensors.Mask: {value[Mask]}, "others": {color}}}'
    if isinstance(value, str):
        return json.dumps(value)  # repr would give single quotes
    if isinstance(value, torch.dtype):
        return str(value)
    return repr(value)


def _write_placeholder(step: CustomStep, compose_alias: str) -> str:
    """Return a step that does nothing, with the custom step's code in a comment.

    The code may be untrusted. It is put on one line, so that it cannot end the comment.
    """
    identity = "A.NoOp" if compose_alias == "A" else "torch.nn.Identity"
    return f"{identity}(),  # put your step here: {on_one_line(step.code)}"


def _indent(lines: Iterable[str]) -> str:
    text = "".join(f"{line}\n" for line in lines)
    return textwrap.indent(text, "    ")
