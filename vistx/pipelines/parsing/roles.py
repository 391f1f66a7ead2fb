"""What a script's pipeline takes and what it is for, as far as reading can tell."""

import ast
import re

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


def purpose_by_name(name: str) -> str:
    bare = name.partition(" (")[0]
    return (
        "display"
        if _FOR_DISPLAY.search(bare)
        else "labels"
        if _FOR_LABELS.search(bare)
        else "images"
    )


def input_of(pipeline: Pipeline, tree: ast.AST) -> str | None:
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
            return "rgb tensor" if _decodes_to_rgb(tree) else "tensor"
    return "pil"


def makes_tensors(tree: ast.AST) -> bool:
    """Whether the script does so by hand, so that a Dataset could give a pipeline floats."""
    return any(
        getattr(node, "id", getattr(node, "attr", "")) in _BY_HAND for node in ast.walk(tree)
    )


def _decodes_to_rgb(tree: ast.AST) -> bool:
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    decoding = [x for x in calls if getattr(x.func, "id", getattr(x.func, "attr", "")) in _DECODERS]
    return bool(decoding) and all("RGB" in ast.unparse(call).upper() for call in decoding)
