"""Resolve a name in a parsed script to a transform class or a constant.

The known transform classes are in `CATALOG`, which maps a name such as "v1.Resize" to an `Entry`,
the description of the class. Some functions here go by a name's words alone, such as "mask".
"""

import ast
import math
import re

import PIL.Image
import torch
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode

from vistx.pipelines.parsing.values import Unknown
from vistx.steps.adapters import ADAPTERS
from vistx.steps.catalog import CATALOG
from vistx.steps.entry import Entry

_CATALOG_CLASS_NAMES = frozenset(entry.title for entry in CATALOG.values())
# A function with such a name builds a whole pipeline, as timm's create_transform does.
_FACTORY_NAME = re.compile(r"(create|build|make|get)_\w*(transform|augmentation)s?(_\w+)?")
# The names of what a model is to predict, a depth or an edge map included. This matches
# "target_transform", "mask_path" or "gt", but not "labeled_transform".
_LABEL_NAME = re.compile(
    r"target|label(?!l?ed)|mask_|_mask|^mask"
    # These short words count only with no letter next to them, so "gt" is not found in "length".
    r"|(?<![a-z])(gts?|lbls?|msks?|annos?|anns?|depth|edge|segmaps?|trimaps?|y)(?![a-z])",
    re.IGNORECASE,
)

# The names under which libraries are usually imported. The "other" libraries are not in the
# catalog, but have classes of the same names, such as kornia's `K.Resize`.
_OTHER_LIBRARY_ALIASES = ("K", "kornia", "monai", "mt", "iaa", "nn", "torch")
_ALBUMENTATIONS_ALIASES = ("A", "alb", "albu", "albumentations")
_TORCHVISION_ALIASES = ("T", "transforms", "v2")

# OpenCV may not be installed, so its constants are written out.
_OPENCV_CONSTANTS = {
    "cv2.INTER_NEAREST": 0,
    "cv2.INTER_LINEAR": 1,
    "cv2.INTER_CUBIC": 2,
    "cv2.INTER_AREA": 3,
    "cv2.INTER_LANCZOS4": 4,
    "cv2.INTER_LINEAR_EXACT": 5,
    "cv2.INTER_NEAREST_EXACT": 6,
    "cv2.BORDER_CONSTANT": 0,
    "cv2.BORDER_REPLICATE": 1,
    "cv2.BORDER_REFLECT": 2,
    "cv2.BORDER_WRAP": 3,
    "cv2.BORDER_REFLECT_101": 4,
    "cv2.BORDER_REFLECT101": 4,
    "cv2.BORDER_DEFAULT": 4,
}


def _collect_constants() -> dict[str, object]:
    constants: dict[str, object] = {"math.pi": math.pi, **_OPENCV_CONSTANTS}
    for name, value in vars(torch).items():
        if isinstance(value, torch.dtype):
            constants[f"torch.{name}"] = value
    for member in (*InterpolationMode, *AutoAugmentPolicy):
        constants[f"{type(member).__name__}.{member.name}"] = member
    for resampling in PIL.Image.Resampling:
        constants[f"Image.{resampling.name}"] = resampling.value
        constants[f"Resampling.{resampling.name}"] = resampling.value
    return constants


# The constants that a transform may be given, by the last two parts of their names.
_CONSTANTS = _collect_constants()


def find_constant(path: str) -> object:
    """Return the constant for a name such as "torch.float32" or "PIL.Image.BICUBIC", or None."""
    last_two_parts = path.split(".")[-2:]
    return _CONSTANTS.get(".".join(last_two_parts))


def last_name(node: ast.AST) -> str:
    """Return "Resize" for the node of `Resize` or of `T.Resize`, and "" for any other kind."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return node.attr
    return ""


def is_transform_factory(name: str) -> bool:
    """Return whether a function's name, such as "create_transform", says it builds a pipeline."""
    return bool(_FACTORY_NAME.fullmatch(name))


def is_named_for_labels(name: str) -> bool:
    """Return whether a name, such as "mask_path", suggests labels rather than images."""
    return bool(_LABEL_NAME.search(name))


def may_make_steps(name: str) -> bool:
    """Return whether calling a class or a function of this name may give a step or a pipeline."""
    return name in _CATALOG_CLASS_NAMES or "Compose" in name or is_transform_factory(name)


class NameResolver:
    """Find the catalog entry for a name in one script, even if the imports were not pasted.

    Without an import, `transforms.Resize` may be v1's or v2's, and `utils.GaussianBlur` may be
    anybody's. The resolver then goes by the other calls with the same *prefix*, which is the part
    before the last dot. If the script also has `transforms.ToImage()`, which only v2 offers, then
    `transforms.Resize` is v2's.

    Attributes:
        star_imports: The module of each `from module import *` so far. The interpreter adds them.
    """

    def __init__(self, tree: ast.AST) -> None:
        self.star_imports: list[str] = []
        self._compose_prefixes: set[str] = set()
        self._v2_prefixes: set[str] = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and last_name(node.func) in _CATALOG_CLASS_NAMES:
                prefix, _, class_name = ast.unparse(node.func).rpartition(".")
                if prefix and class_name == "Compose":
                    self._compose_prefixes.add(prefix)
                if f"v2.{class_name}" in CATALOG and f"v1.{class_name}" not in CATALOG:
                    self._v2_prefixes.add(prefix)

    def find_entry(self, name: Unknown) -> Entry | None:
        """Return the entry of the class that a name refers to, or None if it has none.

        Nothing is ever imported, so a class is an Unknown. After an import of `transforms as T`,
        `T.Resize` has the `path` "torchvision.transforms.Resize".
        """
        prefix, _, class_name = name.path.rpartition(".")
        if name.is_imported:
            return _entry_in_module(prefix, class_name)

        if not prefix and self.star_imports:
            for module in reversed(self.star_imports):  # a later import hides an earlier one
                entry = _entry_in_module(module, class_name)
                if entry:
                    return entry
            return None
        return self._guess_entry(prefix, class_name)

    def _guess_entry(self, prefix: str, class_name: str) -> Entry | None:
        """Return the entry that a name most likely means, where the text has no import for it."""
        first_part = prefix.partition(".")[0]
        last_part = prefix.rpartition(".")[2]
        if first_part in ("vistx", "torchvision"):
            return _entry_in_module(prefix, class_name)
        if first_part in _ALBUMENTATIONS_ALIASES or class_name == "ToTensorV2":
            return CATALOG.get(f"A.{class_name}")
        if first_part in _OTHER_LIBRARY_ALIASES:
            return None

        # If the script calls `transforms.Compose`, then `utils.GaussianBlur` is the user's own.
        is_usual_prefix = not last_part or last_part in _TORCHVISION_ALIASES
        has_compose_elsewhere = (
            bool(self._compose_prefixes) and prefix not in self._compose_prefixes
        )
        if has_compose_elsewhere and not is_usual_prefix:
            return None

        is_v2 = prefix.lower().endswith("v2") or prefix in self._v2_prefixes
        version = "v2" if is_v2 else "v1"
        return CATALOG.get(f"{version}.{class_name}") or CATALOG.get(f"vistx.{class_name}")


def _entry_in_module(module: str, class_name: str) -> Entry | None:
    for adapter in ADAPTERS:  # one for each library
        if module in adapter.modules:
            return CATALOG.get(f"{adapter.name}.{class_name}")
    return None
