"""Infer how a parsed script loads its image files, from the names that it mentions.

`ImageFolder`'s default loader ignores a file's EXIF orientation, drops its transparency and clips
a depth of more than 8 bits. These are the three *concerns* in `LOADER_CONCERNS`. vistx reports
them, except those that the script's own loading *handles*, by not making that mistake. The names
also show what kind of image a pipeline gets.
"""

import ast

from vistx._compat import cached_property
from vistx.pipelines.parsing.names import is_named_for_labels, last_name
from vistx.pipelines.parsing.script import Script
from vistx.pipelines.pipeline import LOADER_CONCERNS

# These functions of torchvision.io return a tensor.
_DECODERS = {"decode_image", "read_image", "decode_jpeg", "decode_png"}
# These functions make a tensor without a transform.
_TENSOR_MAKERS = {"from_numpy", "to_tensor", "as_tensor", "tensor", "Tensor", "FloatTensor"}
# These functions handle all of the LOADER_CONCERNS.
_VISTX_READERS = {
    "vistx.read_image",
    "vistx.read_tensor",
    "vistx.load_images",
    "vistx.load_annotated",
}
# A `loader=` that is imported from any other module is taken to be the user's own.
_KNOWN_LIBRARIES = ("PIL", "cv2", "functools", "imageio", "skimage", "torchvision")


class ImageLoading:
    """How a script loads images, which is the same for all its pipelines."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._nodes = script.nodes(script.tree)

    @cached_property
    def makes_tensors(self) -> bool:
        """Whether the script names a function that makes a tensor, which it may then scale."""
        return self._mentions(_TENSOR_MAKERS | _DECODERS)

    @cached_property
    def decodes_to_rgb(self) -> bool:
        """Whether the script decodes files with torchvision.io, and asks for RGB every time."""
        decoder_calls = []
        for node in self._nodes:
            if isinstance(node, ast.Call) and last_name(node.func) in _DECODERS:
                decoder_calls.append(self._script.code(node))
        return bool(decoder_calls) and all("RGB" in code.upper() for code in decoder_calls)

    def handled_concerns(self, *, has_default_loader: bool) -> tuple[str, ...]:
        """Return which of orientation, transparency and depth the script handles.

        Args:
            has_default_loader: Whether the images come from a dataset that opens them as
                ImageFolder does, so that only an `exif_transpose` afterwards can help.
        """
        if not has_default_loader:
            return self._handled_anywhere_in_script
        if self._turns_upright:
            return ("orientation",)
        return ()

    def _mentions(self, names: set[str]) -> bool:
        return any(last_name(node) in names for node in self._nodes)

    @cached_property
    def _turns_upright(self) -> bool:
        return self._mentions({"exif_transpose"})

    @cached_property
    def _handled_anywhere_in_script(self) -> tuple[str, ...]:
        handled = set()
        if self._turns_upright:
            handled.add("orientation")
        for node in self._nodes:
            if self._full_name(node) in _VISTX_READERS:
                handled.update(LOADER_CONCERNS)
            elif isinstance(node, ast.Call):
                handled.update(self._handled_by_call(node))
        return tuple(concern for concern in LOADER_CONCERNS if concern in handled)

    def _handled_by_call(self, call: ast.Call) -> tuple[str, ...]:
        function_name = self._full_name(call.func)
        keywords = {keyword.arg: self._script.code(keyword.value) for keyword in call.keywords}
        if function_name in ("cv2.imread", "cv2.imdecode"):
            return self._handled_by_opencv(call, flags_keyword=keywords.get("flags", ""))

        # Hugging Face's Image feature turns a file upright as it decodes it.
        if function_name == "datasets.load_dataset":
            return ("orientation",)
        if keywords.get("apply_exif_orientation") == "True":
            return ("orientation",)

        # Nothing is known of a loader from another of the user's files, so assume that it handles
        # everything. One that this script defines is judged by its own calls.
        loader_name = keywords.get("loader", "").partition(".")[0]
        loader_origin = self._imports.get(loader_name, "")
        if loader_origin and not loader_origin.startswith(_KNOWN_LIBRARIES):
            return LOADER_CONCERNS
        return ()

    def _handled_by_opencv(self, call: ast.Call, flags_keyword: str) -> tuple[str, ...]:
        """Return what `cv2.imread(path, flags)` handles, or nothing if it reads a label mask."""
        arguments = [self._script.code(argument) for argument in call.args]
        if arguments and is_named_for_labels(arguments[0]):
            return ()

        # OpenCV never clips a deep file: it keeps the values or scales them. UNCHANGED also keeps
        # the alpha, but ignores the orientation.
        flags = "".join(arguments[1:]) + flags_keyword
        if "UNCHANGED" in flags or flags == "-1":  # -1 is the value of cv2.IMREAD_UNCHANGED
            return ("transparency", "depth")
        if "IGNORE_ORIENTATION" in flags:
            return ("depth",)
        return ("orientation", "depth")

    def _full_name(self, node: ast.AST) -> str:
        """Return a name such as `cv.imread` with its import's alias undone, or ""."""
        match node:
            case ast.Name(name):
                return self._imports.get(name, name)
            case ast.Attribute(ast.Name(module), name):
                return f"{self._imports.get(module, module)}.{name}"
        return ""

    @cached_property
    def _imports(self) -> dict[str, str]:
        """The full name of each import by its alias, as in {"cv": "cv2"}."""
        imports = {}
        for node in self._nodes:
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                imports[alias.asname or alias.name] = prefix + alias.name
        return imports
