"""What a script's pipeline takes and what it is for, as far as reading can tell."""

import ast
import re

from vistx._compat import cached_property
from vistx.pipelines.parsing.expressions import Script
from vistx.pipelines.pipeline import LOADER_CARES, Pipeline
from vistx.pipelines.step import Step, library_of, walk

_FOR_LABELS = re.compile(
    r"target|label(?!l?ed)|mask_|_mask|^mask"
    r"|(?<![a-z])(gts?|lbls?|msks?|annos?|anns?|depth|edge|segmaps?|trimaps?|y)(?![a-z])",
    re.I,
)
_FOR_DISPLAY = re.compile(
    "(?<![a-z])inv(?![a-z])|^inv(trans|norm)|inverse|(un|de)_?(norm|load)|display|show|to_?pil",
    re.I,
)
_FOR_A_SPLIT = re.compile("train|val|test", re.I)
_FROM_PIL = {"ToTensor", "PILToTensor", "ToImage"}
_TO_FLOATS = {"ToDtype", "ConvertImageDtype"}
_ON_FLOATS = {"Normalize", "RandomErasing", "GaussianNoise"}
_DECODERS = {"decode_image", "read_image", "decode_jpeg", "decode_png"}
_NEAREST = ("nearest", "nearest-exact")
_CHANGES_VALUES = {"Normalize", "ColorJitter", "RandomErasing", "GaussianBlur"}
_VISTX_READERS = {
    "vistx.read_image",
    "vistx.read_tensor",
    "vistx.load_images",
    "vistx.load_annotated",
}
_KNOWN_LIBRARIES = ("PIL", "cv2", "functools", "imageio", "skimage", "torchvision")
_BY_HAND = {"from_numpy", "to_tensor", "as_tensor", "tensor", "Tensor", "FloatTensor", *_DECODERS}


class Loading:
    """How a script loads its images, which is the same for all of its pipelines."""

    def __init__(self, script: Script) -> None:
        self._script, self._nodes = script, script.nodes(script.tree)

    @cached_property
    def makes_tensors(self) -> bool:
        """Whether it does so by hand, so that a Dataset could give a pipeline floats."""
        return any(_name_of(node) in _BY_HAND for node in self._nodes)

    def handled(self, *, has_default_loader: bool) -> tuple[str, ...]:
        """Return which of orientation, transparency and depth the script's reading sees to.

        Args:
            has_default_loader: Whether the images come from a dataset that opens them as
                ImageFolder does, so that only a step can still turn them upright.
        """
        if has_default_loader:
            return ("orientation",) if self._turns_upright else ()
        return tuple(each for each in LOADER_CARES if each in self._handled)

    @cached_property
    def _turns_upright(self) -> bool:
        return any(_name_of(node) == "exif_transpose" for node in self._nodes)

    @cached_property
    def _handled(self) -> set[str]:
        handled = {"orientation"} if self._turns_upright else set()
        for node in self._nodes:
            if self._path_of(node) in _VISTX_READERS:
                handled.update(LOADER_CARES)
            elif isinstance(node, ast.Call):
                handled.update(self._handled_by(node))
        return handled

    def _handled_by(self, call: ast.Call) -> tuple[str, ...]:
        keywords = {each.arg: self._script.code(each.value) for each in call.keywords}
        if self._path_of(call.func) in ("cv2.imread", "cv2.imdecode"):
            if any(_FOR_LABELS.search(self._script.code(path)) for path in call.args[:1]):
                return ()
            flags = "".join(map(self._script.code, call.args[1:])) + keywords.get("flags", "")
            if "UNCHANGED" in flags or flags == "-1":
                return "transparency", "depth"
            return ("depth",) if "IGNORE_ORIENTATION" in flags else ("orientation", "depth")
        # Hugging Face's Image feature turns a file upright as it decodes it.
        is_turned = self._path_of(call.func) == "datasets.load_dataset"
        if is_turned or keywords.get("apply_exif_orientation") == "True":
            return ("orientation",)
        # Of a loader from another file, nothing is known, so nothing is held against it.
        loader = self._imports.get(keywords.get("loader", "").partition(".")[0], "")
        return LOADER_CARES if loader and not loader.startswith(_KNOWN_LIBRARIES) else ()

    def _path_of(self, node: ast.AST) -> str:
        """Return a name such as `cv.imread` with its import's alias undone."""
        match node:
            case ast.Name(name):
                return self._imports.get(name, name)
            case ast.Attribute(ast.Name(module), name):
                return f"{self._imports.get(module, module)}.{name}"
        return ""

    @cached_property
    def _imports(self) -> dict[str, str]:
        imports: dict[str, str] = {}
        for node in self._nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imports |= {each.asname or each.name: start + each.name for each in node.names}
        return imports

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


def keeps_class_ids(pipeline: Pipeline, name: str) -> bool:
    """Return whether the steps are those for a label mask: they resize by the nearest pixel."""
    if _FOR_A_SPLIT.search(name) and "seg" not in name.lower():
        return False
    steps = [step for step in walk(pipeline.steps) if isinstance(step, Step)]
    if any(step.title in _CHANGES_VALUES for step in steps):
        return False
    resizes = [step for step in steps if "Resize" in step.title]
    modes = [dict(step.args).get("interpolation") for step in resizes]
    return bool(modes) and all(mode in _NEAREST for mode in modes)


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
