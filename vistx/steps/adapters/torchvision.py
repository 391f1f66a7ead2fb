"""The adapters for torchvision's two APIs, and for vistx's own transforms, which build on v2.

`Adapter` documents each method. A step's *draws* are the random parameters of one call. To record
them, an adapter runs a shallow copy of the step in which the method that draws is wrapped:
`get_params` in v1 and `make_params` in v2. A policy, such as RandAugment, has no such method. There
the function that applies one operation is wrapped, and the draws are a list such as
`{"operations": [("Rotate", 9.0), ("Equalize", 0.0)]}`.

To find where a step pads, vistx repeats it on a made-up image, with black as its fill.
`replay_moves` returns the functions for that. They may draw again, since the caller restores the
random state first.
"""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from torchvision import transforms as v1
from torchvision.transforms import v2

from vistx import _compat
from vistx._compat import tree_leaves
from vistx.data.outputs.targets import SPATIAL
from vistx.errors import T, warnings_ignored
from vistx.records.layout import Image
from vistx.steps.adapters.base import Adapter, DefinitionMistake, Moves
from vistx.steps.effects import Draws, Transform

_POLICIES = ("AutoAugment", "RandAugment", "TrivialAugmentWide")
_MOVING_OPERATIONS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_NEEDING_BOXES = (v2.RandomIoUCrop, v2.SanitizeBoundingBoxes)
# What v1's `get_params` returns, by the names under which it is recorded. "_" is a value that
# nothing reads. Values after the last name are dropped.
_V1_DRAW_NAMES = {
    "RandomAffine": ("angle", "translate", "scale", "shear"),
    "RandomRotation": ("angle",),
    "RandomCrop": ("top", "left"),
    "RandomResizedCrop": ("top", "left", "height", "width"),
    "RandomPerspective": ("_", "corners"),
    "RandomErasing": ("i", "j", "h", "w", "v"),
    "GaussianBlur": ("sigma",),
    "ColorJitter": ("_", "brightness", "contrast", "saturation", "hue"),
}


class V1Adapter(Adapter):
    """The adapter for the classes of `torchvision.transforms`, but not for a user's subclass."""

    name = "v1"
    modules = (
        "torchvision.transforms",
        "torchvision.transforms.transforms",
        "torchvision.transforms.autoaugment",
    )
    alias = "transforms"
    import_line = "from torchvision import transforms"

    def owns(self, cls: type) -> bool:
        return cls.__module__ in self.modules

    def unpack(self, transform: Transform) -> Iterable[Transform] | None:
        return transform.transforms if type(transform) is v1.Compose else None

    def with_recording(self, step: Transform, draws: Draws) -> Transform:
        step = copy.copy(step)
        class_name = type(step).__name__
        if class_name in _POLICIES:
            _compat.set_v1_operation(step, _record_operations(_compat.apply_v1_operation, draws))
        elif class_name in _V1_DRAW_NAMES:
            record = partial(_record_v1_draws, draws, _V1_DRAW_NAMES[class_name])
            step.get_params = _report_results(step.get_params, record)
        return step

    def replay_moves(self, step: Transform, draws: Draws) -> Moves:
        if "operations" in draws:
            return _policy_moves(_compat.apply_v1_operation, step, draws, _black_policy_fill(step))
        black_filling_step = copy.copy(step)
        black_filling_step.fill = 0
        black_filling_step.padding_mode = "constant"
        return [black_filling_step.forward]


class V2Adapter(Adapter):
    """The adapter for every subclass of `v2.Transform`, the user's own included."""

    name = "v2"
    modules = ("torchvision.transforms.v2",)
    alias = "v2"
    import_line = "from torchvision.transforms import v2"

    def owns(self, cls: type) -> bool:
        return issubclass(cls, v2.Transform)

    def build(self, cls: type, arguments: Mapping[str, object]) -> Transform:
        if cls is not v2.ToTensor:
            return cls(**arguments)
        with warnings_ignored():  # it would warn at every edit that it is deprecated
            return cls()

    def argument_of(self, transform: Transform, name: str) -> object:
        stored = getattr(transform, name)
        # These classes store an argument in another form than the one that they take.
        match type(transform), name, stored:
            case v2.RandomCrop, "padding", [left, right, top, bottom]:
                if left == right == top == bottom:
                    return left
                return left, top, right, bottom
            case v2.RandomErasing, "value", None:
                return "random"
            case v2.RandomChoice, "p", chances if len(set(chances)) == 1:
                return None
        return stored

    def unpack(self, transform: Transform) -> Iterable[Transform] | None:
        return transform.transforms if type(transform) is v2.Compose else None

    def draw_ahead(
        self, step: Transform, image: Image, target: object, draws: Draws
    ) -> Transform | None:
        """Draw now, and return a copy that uses those draws, or None to use `with_recording`."""
        # By v2's contract, a step with the standard `forward` draws in its own `make_params` alone.
        if _overrides(step, "forward") or not _overrides(step, "make_params"):
            return None
        spatial_targets = [leaf for leaf in tree_leaves(target) if isinstance(leaf, SPATIAL)]
        draws.update(step.make_params([image, *spatial_targets]))
        step = copy.copy(step)
        step.make_params = lambda flat_inputs: draws
        return step

    def with_recording(self, step: Transform, draws: Draws) -> Transform:
        step = copy.copy(step)
        if type(step).__name__ in _POLICIES:
            _compat.set_v2_operation(step, _record_operations(_compat.v2_operation_of(step), draws))
        else:
            step.make_params = _report_results(step.make_params, draws.update)
        return step

    def replay_moves(self, step: Transform, draws: Draws) -> Moves:
        if "operations" in draws:
            fill = {"others": _black_policy_fill(step)}
            return _policy_moves(_compat.v2_operation_of(step), step, draws, fill)
        black_filling_step = self._with_black_fill(step)
        if type(step) in _NEEDING_BOXES:  # its `forward` refuses an image that comes alone
            return [partial(black_filling_step.transform, params=draws)]
        return [black_filling_step.forward]

    def _with_black_fill(self, step: Transform) -> Transform:
        """Return a copy of the step that pads with black."""
        black_filling_step = copy.copy(step)
        black_filling_step.padding_mode = "constant"
        _compat.set_v2_fill(black_filling_step, 0)
        return black_filling_step

    def explain_missing_targets(self, transform: Transform) -> str:
        if type(transform) in _NEEDING_BOXES:
            return "it needs boxes, and here vistx has the image alone"
        return ""

    def find_mistake(self, step: Transform) -> DefinitionMistake | None:
        if _overrides(step, "forward"):  # its own `forward` needs no `transform` method
            return None
        name = type(step).__name__
        fix = "Define transform(self, inpt, params)."

        if not _overrides(step, "transform"):
            problem = f"{name} has no transform method"
            if hasattr(step, "_transform"):
                problem += ", only _transform, as it was once called"
            return DefinitionMistake(f"{problem}.", fix)
        try:
            inspect.signature(step.transform).bind(None, None)
        except TypeError:
            return DefinitionMistake(f"The transform method of {name} does not take params.", fix)
        return None

    def ignores_arrays(self, step: Transform) -> bool:
        """Return whether the step passes a NumPy array on unchanged, as v2's `forward` does."""
        is_from_torchvision = type(step).__module__.startswith("torchvision.")
        return is_from_torchvision or not _overrides(step, "forward")


class VistxAdapter(V2Adapter):
    """The adapter for the classes of `vistx.transforms`."""

    name = "vistx"
    modules = ("vistx.transforms",)
    alias = "vistx.transforms"
    import_line = "import vistx"

    def owns(self, cls: type) -> bool:
        return cls.__module__.startswith("vistx.transforms.")

    def _with_black_fill(self, step: Transform) -> Transform:
        black_filling_step = super()._with_black_fill(step)
        if isinstance(step, v2.RandomAffine | v2.RandomRotation) and step.fill == "border":
            # vistx's subclasses add "border". Like None, it blends the fill into an edge once.
            # A number would blend it twice, and the replay's edge would differ from the real one.
            black_filling_step.fill = None
        return black_filling_step


def _overrides(step: Transform, method: str) -> bool:
    """Return whether the step's class differs from `v2.Transform` in this method."""
    return getattr(type(step), method, None) is not getattr(v2.Transform, method)


def _report_results(function: Callable[..., T], report: Callable[[T], None]) -> Callable[..., T]:
    """Wrap a function so that each of its results is also passed to `report`."""

    def call(*args: object, **kwargs: object) -> T:
        result = function(*args, **kwargs)
        report(result)
        return result

    return call


def _record_v1_draws(draws: Draws, names: Sequence[str], params: Iterable[object]) -> None:
    """Write what v1's `get_params` has returned into `draws`. One value comes without a tuple."""
    if len(names) == 1:
        draws[names[0]] = params
    else:
        draws.update(zip(names, params, strict=False))


def _record_operations(apply: Callable[..., object], draws: Draws) -> Callable[..., object]:
    """Wrap the function that applies a policy's operation, so that it lists each in `draws`."""
    operations = draws.setdefault("operations", [])

    def call(image: Image, name: str, magnitude: float, **options: object) -> object:
        operations.append((name, magnitude))
        return apply(image, name, magnitude, **options)

    return call


def _black_policy_fill(policy: Transform) -> int | None:
    """Return a black fill that treats edges as the policy's own fill does.

    torchvision blends an edge pixel with the fill once if that is None, and twice if a number.
    """
    return None if policy.fill is None else 0


def _policy_moves(
    apply: Callable[..., object], policy: Transform, draws: Draws, fill: object
) -> Moves:
    """Return a function for each operation that the policy drew, except colour operations."""

    def move(name: str, magnitude: float, image: Image) -> object:
        return apply(image, name, magnitude, policy.interpolation, fill)

    moves = []
    for name, magnitude in draws["operations"]:
        if name in _MOVING_OPERATIONS:
            moves.append(partial(move, name, magnitude))
    return moves
