"""torchvision's two APIs, and vistx's own transforms, which build on the second."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from torchvision import transforms as v1
from torchvision.transforms import v2

from vistx import _compat
from vistx._compat import tree_leaves
from vistx.data.outputs.targets import SPATIAL
from vistx.errors import warnings_ignored
from vistx.records.layout import Image
from vistx.steps.adapters.base import Adapter
from vistx.steps.effects import Draws, Transform

Moves = Sequence[Callable[[Image], object]]

_POLICIES = ("AutoAugment", "RandAugment", "TrivialAugmentWide")
_MOVING_OPERATIONS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_NEEDING_BOXES = (v2.RandomIoUCrop, v2.SanitizeBoundingBoxes)
# What `get_params` returns in the first API, by the names that the second gives it.
_V1_DRAWS = {
    "RandomAffine": ("angle", "translate", "scale", "shear"),
    "RandomRotation": ("angle",),
    "RandomCrop": ("top", "left"),
    "RandomResizedCrop": ("top", "left", "height", "width"),
    "RandomPerspective": ("_", "corners"),
    "RandomErasing": ("i", "j", "h", "w", "v"),
    "GaussianBlur": ("sigma",),
    "ColorJitter": ("_", "brightness", "contrast", "saturation", "hue"),
}


class V1(Adapter):
    name, alias, import_line = "v1", "transforms", "from torchvision import transforms"
    modules = tuple(f"torchvision.transforms{x}" for x in ("", ".transforms", ".autoaugment"))

    def owns(self, cls: type) -> bool:
        return cls.__module__ in self.modules

    def unpack(self, transform: Transform) -> Iterable[Transform] | None:
        return transform.transforms if type(transform) is v1.Compose else None

    def recording(self, step: Transform, draws: Draws) -> Transform:
        step = copy.copy(step)
        if type(step).__name__ in _POLICIES:
            _compat.set_v1_operation(step, _listing(_compat.apply_v1_operation, draws))
        elif names := _V1_DRAWS.get(type(step).__name__):
            step.get_params = _telling(
                step.get_params,
                lambda got: draws.update(zip(names, got if names[1:] else [got], strict=False)),
            )
        return step

    def replays(self, step: Transform, draws: Draws) -> Moves:
        if "operations" in draws:
            return _operations(_compat.apply_v1_operation, step, draws, _black(step))
        step = copy.copy(step)
        step.fill, step.padding_mode = 0, "constant"
        return [step.forward]


class V2(Adapter):
    name, alias, import_line = "v2", "v2", "from torchvision.transforms import v2"
    modules = ("torchvision.transforms.v2",)

    def owns(self, cls: type) -> bool:
        return issubclass(cls, v2.Transform)

    def unpack(self, transform: Transform) -> Iterable[Transform] | None:
        return transform.transforms if type(transform) is v2.Compose else None

    def build(self, cls: type, arguments: Mapping[str, object]) -> Transform:
        if cls is not v2.ToTensor:
            return cls(**arguments)
        with warnings_ignored():  # that it is deprecated, at every edit
            return cls()

    def argument(self, transform: Transform, name: str) -> object:
        match type(transform), name, getattr(transform, name):
            case v2.RandomCrop, "padding", [left, right, top, bottom]:
                return left if left == right == top == bottom else (left, top, right, bottom)
            case v2.RandomErasing, "value", None:
                return "random"
            case v2.RandomChoice, "p", chances if len(set(chances)) == 1:
                return None
        return getattr(transform, name)

    def drawn_ahead(
        self, step: Transform, image: Image, target: object, draws: Draws
    ) -> Transform | None:
        # These, by the API's contract, draw in make_params and nowhere else.
        if not _inherits(step, "forward") or _inherits(step, "make_params"):
            return None
        draws |= step.make_params(
            [image, *(x for x in tree_leaves(target) if isinstance(x, SPATIAL))]
        )
        step = copy.copy(step)
        step.make_params = lambda _: draws
        return step

    def recording(self, step: Transform, draws: Draws) -> Transform:
        step = copy.copy(step)
        if type(step).__name__ in _POLICIES:
            _compat.set_v2_operation(step, _listing(_compat.v2_operation_of(step), draws))
        else:
            step.make_params = _telling(step.make_params, draws.update)
        return step

    def replays(self, step: Transform, draws: Draws) -> Moves:
        if "operations" in draws:
            return _operations(_compat.v2_operation_of(step), step, draws, {"others": _black(step)})
        black = self._filled_with_black(step)
        return [partial(black.transform, params=draws) if self.obstacle(step) else black.forward]

    def _filled_with_black(self, step: Transform) -> Transform:
        step = copy.copy(step)
        step.padding_mode = "constant"
        _compat.set_v2_fill(step, 0)
        return step

    def obstacle(self, transform: Transform) -> str:
        needs_boxes = type(transform) in _NEEDING_BOXES
        return "it needs boxes, and here vistx has the image alone" * needs_boxes

    def defect(self, step: Transform) -> tuple[str, str] | None:
        if not _inherits(step, "forward"):
            return None
        name, fix = type(step).__name__, "Define transform(self, inpt, params)."
        if _inherits(step, "transform"):
            old = ", only _transform, as it was once called" * hasattr(step, "_transform")
            return f"{name} has no transform method{old}.", fix
        try:
            inspect.signature(step.transform).bind(None, None)
        except TypeError:
            return f"The transform method of {name} does not take params.", fix
        return None

    def passes_over_arrays(self, step: Transform) -> bool:
        is_torchvisions = type(step).__module__.startswith("torchvision.")
        return is_torchvisions or _inherits(step, "forward")


class Vistx(V2):
    name, alias, import_line = "vistx", "vistx.transforms", "import vistx"
    modules = ("vistx.transforms",)

    def owns(self, cls: type) -> bool:
        return cls.__module__.startswith("vistx.transforms.")

    def _filled_with_black(self, step: Transform) -> Transform:
        black = super()._filled_with_black(step)
        if isinstance(step, v2.RandomAffine | v2.RandomRotation) and step.fill == "border":
            black.fill = None  # which blends once, as that does; a constant is blended twice
        return black


def _inherits(step: Transform, method: str) -> bool:
    return getattr(type(step), method, None) is getattr(v2.Transform, method)


def _black(policy: Transform) -> int | None:
    return None if policy.fill is None else 0  # torch blends an edge twice if a fill is given


def _operations(
    apply: Callable[..., object], policy: Transform, draws: Draws, fill: object
) -> Moves:
    def move(name: str, magnitude: float, image: Image) -> object:
        return apply(image, name, magnitude, policy.interpolation, fill)

    return [partial(move, *each) for each in draws["operations"] if each[0] in _MOVING_OPERATIONS]


def _listing(apply: Callable[..., object], draws: Draws) -> Callable[..., object]:
    operations = draws.setdefault("operations", [])

    def call(image: Image, name: str, magnitude: float, **options: object) -> object:
        operations.append((name, magnitude))
        return apply(image, name, magnitude, **options)

    return call


def _telling(function: Callable[..., object], tell: Callable[..., None]) -> Callable[..., object]:
    def call(*args: object, **kwargs: object) -> object:
        tell(result := function(*args, **kwargs))
        return result

    return call
