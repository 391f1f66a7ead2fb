"""What a dotted name stands for: a transform of the catalog, or a constant of its libraries."""

import ast
import math

import PIL.Image
import torch
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode

from vistx.pipelines.parsing.values import Unknown
from vistx.steps.adapters import ADAPTERS
from vistx.steps.catalog import CATALOG
from vistx.steps.entry import Entry

CLASS_NAMES = frozenset(entry.title for entry in CATALOG.values())

# How other libraries with classes of the same names are usually imported.
_FOREIGN = "K kornia monai mt iaa nn torch"
_ALBUMENTATIONS = "A alb albu albumentations"
_OPENCV = {
    "INTER": "NEAREST LINEAR CUBIC AREA LANCZOS4 LINEAR_EXACT NEAREST_EXACT",
    "BORDER": "CONSTANT REPLICATE REFLECT WRAP REFLECT_101",
}

_CONSTANTS: dict[str, object] = {
    "math.pi": math.pi,
    **{f"cv2.{k}_{x}": n for k, names in _OPENCV.items() for n, x in enumerate(names.split())},
    **dict.fromkeys(["cv2.BORDER_REFLECT101", "cv2.BORDER_DEFAULT"], 4),
    **{f"torch.{name}": v for name, v in vars(torch).items() if isinstance(v, torch.dtype)},
    **{f"{type(v).__name__}.{v.name}": v for v in (*InterpolationMode, *AutoAugmentPolicy)},
    **{f"{at}.{v.name}": v.value for at in ("Image", "Resampling") for v in PIL.Image.Resampling},
}


def constant(path: str) -> object:
    """Such as torch.float32 or InterpolationMode.BICUBIC; None if it is none."""
    return _CONSTANTS.get(".".join(path.split(".")[-2:]))


class Resolver:
    """Finds catalog entries, also where the imports were left out."""

    def __init__(self, tree: ast.AST) -> None:
        calls = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
        known = (x for x in calls if getattr(x, "id", getattr(x, "attr", "")) in CLASS_NAMES)
        dotted = [ast.unparse(name).rpartition(".") for name in known]
        self._composing = {prefix for prefix, _, name in dotted if prefix and name == "Compose"}
        v2_only = (x for x in dotted if f"v2.{x[2]}" in CATALOG and f"v1.{x[2]}" not in CATALOG)
        self._v2_prefixes = {prefix for prefix, _, _ in v2_only}
        self.starred: list[str] = []  # the modules of `from module import *`

    def entry(self, name: Unknown) -> Entry | None:
        prefix, _, last = name.path.rpartition(".")
        if name.is_imported:
            return _imported(prefix, last)
        if not prefix and self.starred:
            homes = (_imported(module, last) for module in reversed(self.starred))
            return next(filter(None, homes), None)
        parts = prefix.split(".")
        if parts[0] in ("vistx", "torchvision"):
            return _imported(prefix, last)
        if parts[0] in _ALBUMENTATIONS.split() or last == "ToTensorV2":
            return CATALOG.get(f"A.{last}")
        # Beside transforms.Compose, utils.GaussianBlur is somebody's own.
        is_usual = prefix in self._composing or parts[-1] in ("", "T", "transforms", "v2")
        if parts[0] in _FOREIGN.split() or (self._composing and not is_usual):
            return None
        is_v2 = prefix.lower().endswith("v2") or prefix in self._v2_prefixes
        return CATALOG.get(f"{'v2' if is_v2 else 'v1'}.{last}") or CATALOG.get(f"vistx.{last}")


def _imported(module: str, name: str) -> Entry | None:
    homes = (adapter.name for adapter in ADAPTERS if module in adapter.modules)
    return CATALOG.get(f"{next(homes, '')}.{name}")
