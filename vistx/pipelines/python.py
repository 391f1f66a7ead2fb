"""Write steps as the Python that builds them."""

import ast
import json
import textwrap
from collections.abc import Iterable, Sequence
from enum import Enum

import torch
from torchvision.tv_tensors import Mask

from vistx.pipelines.step import AnyStep, BadStep, CustomStep, Step, library_of
from vistx.steps.adapters import ADAPTERS
from vistx.steps.params import to_json_value
from vistx.wording import on_one_line

_WIDTH = 84
_IMPORTS = (
    {"np": "import numpy as np", "torch": "import torch"}
    | {"tv_tensors": "from torchvision import tv_tensors"}
    | {each.alias.partition(".")[0]: each.import_line for each in ADAPTERS if each.alias}
)


def write_python(steps: Sequence[AnyStep]) -> str:
    transform = write_transform(steps)
    return "\n".join([*imports_for(transform), "", transform])


def write_transform(steps: Sequence[AnyStep]) -> str:
    api = next(each.alias for each in ADAPTERS if each.name == library_of(steps))
    if not steps:
        return "transform = v2.Identity()\n"
    return f"transform = {api}.Compose({_listed(steps, api)})\n"


def imports_for(code: str) -> list[str]:
    names = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    return [line for name, line in _IMPORTS.items() if name in names]


def _call(step: Step, api: str) -> str:
    if step.library == "A" and api != "A":
        return f'{api}.Lambda(lambda x: {_call(step, "A")}(image=np.array(x))["image"])'
    function = f"{step.entry.adapter.alias}.{step.title}"
    if step.title == "Compose" and dict(step.args).get("p", 1) == 1:
        return f"{function}({_listed(step.inner, api)})"
    arguments = [_listed(step.inner, api)] if step.inner else []
    arguments += _keywords(step, api)
    if len(line := f"{function}({', '.join(arguments)})") < _WIDTH or step.inner:
        return line
    return f"{function}(\n" + _indented(f"{each}," for each in arguments) + ")"


def _keywords(step: Step, api: str) -> list[str]:
    return [
        f"{key}={_literal(value, api)}"
        for key, value in step.arguments().items()
        if key != "transforms"
        and to_json_value(value) != to_json_value(step.entry.signature.parameters[key].default)
    ]


def _listed(steps: Sequence[AnyStep], api: str) -> str:
    kept = (step for step in steps if step.enabled and not isinstance(step, BadStep))
    lines = (f"{_call(x, api)}," if isinstance(x, Step) else _placeholder(x, api) for x in kept)
    return f"[\n{_indented(lines)}]"


def _placeholder(step: CustomStep, api: str) -> str:
    """The code may be a stranger's, so it is written as a comment that it cannot end."""
    code = on_one_line(step.code)
    return f"{'A.NoOp' if api == 'A' else 'torch.nn.Identity'}(),  # put your step here: {code}"


def _indented(lines: Iterable[str]) -> str:
    return textwrap.indent("".join(f"{line}\n" for line in lines), "    ")


def _literal(value: object, api: str) -> str:
    if isinstance(value, Enum):
        return f"{api}.{type(value).__name__}.{value.name}"
    if isinstance(value, dict):  # a fill for each type
        return f'{{tv_tensors.Mask: {value[Mask]}, "others": {_literal(value["others"], api)}}}'
    if isinstance(value, str):
        return json.dumps(value)
    return str(value) if isinstance(value, torch.dtype) else repr(value)
