"""What a script's pipeline takes and what it is for, as far as reading can tell."""

import ast
import re

from vistx._compat import cached_property
from vistx.pipelines.parsing.expressions import Script
from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.step import Step, library_of, walk

_FOR_LABELS = re.compile(
    r"target|label(?!l?ed)|mask_|_mask|^mask|(?<![a-z])(gts?|lbls?|annos?|depth|edge)(?![a-z])",
    re.I,
)
_FOR_DISPLAY = re.compile(
    "(?<![a-z])inv(?![a-z])|^inv(trans|norm)|inverse|(un|de)_?(norm|load)|display|show|to_?pil",
    re.I,
)
_FROM_PIL = {"ToTensor", "PILToTensor", "ToImage"}
_TO_FLOATS = {"ToDtype", "ConvertImageDtype"}
_ON_FLOATS = {"Normalize", "RandomErasing", "GaussianNoise"}
_DECODERS = {"decode_image", "read_image", "decode_jpeg", "decode_png"}
_BY_HAND = {"from_numpy", "to_tensor", "as_tensor", "tensor", "Tensor", "FloatTensor", *_DECODERS}


class Loading:
    """How a script loads its images, which is the same for all of its pipelines."""

    def __init__(self, script: Script) -> None:
        self._script, self._nodes = script, script.nodes(script.tree)

    @cached_property
    def makes_tensors(self) -> bool:
        """Whether it does so by hand, so that a Dataset could give a pipeline floats."""
        return any(_name_of(node) in _BY_HAND for node in self._nodes)

    @cached_property
    def decodes_to_rgb(self) -> bool:
        calls = [
            x for x in self._nodes if isinstance(x, ast.Call) and _name_of(x.func) in _DECODERS
        ]
        return bool(calls) and all("RGB" in self._script.code(call).upper() for call in calls)


def purpose_by_name(name: str) -> str:
    bare = name.partition(" (")[0]
    if _FOR_DISPLAY.search(bare):
        return "display"
    return "labels" if _FOR_LABELS.search(bare) else "images"


def input_of(pipeline: Pipeline, loading: Loading) -> str | None:
    """By the first step that takes only one kind. None if it takes floats, which no file is."""
    if library_of(pipeline.steps) == "A":
        return "pil"
    for step in walk(pipeline.steps):
        if not isinstance(step, Step) or step.title in _FROM_PIL:
            return "pil"
        if step.title == "ToPILImage":
            return "array"
        if step.title in _TO_FLOATS | _ON_FLOATS:
            if any(each.title in _FROM_PIL for each in walk(pipeline.steps)):
                return "pil"  # then the order is its mistake
            if step.title in _ON_FLOATS:
                return None
            return "rgb tensor" if loading.decodes_to_rgb else "tensor"
    return "pil"


def _name_of(node: ast.AST) -> str:
    return getattr(node, "id", getattr(node, "attr", ""))
