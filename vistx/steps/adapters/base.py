"""What vistx asks of a library. Unchanged, these are the answers for plain callables."""

import copy
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import get_args

from torch import nn
from torchvision.transforms import v2

from vistx._compat import DERIVED_ATTRIBUTES
from vistx.data.randomness.generators import Generator
from vistx.records.layout import Image
from vistx.steps.effects import Draws, Effect, Identity, Transform

_TARGET = re.compile("targets?|masks?|labels?|b?boxes|anns?|annotations?")

_GENERATOR_TYPES = frozenset(get_args(Generator))


class NotRun:
    """Keeps the place of a step that is only text."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *items: object) -> object:
        return items if len(items) > 1 else items[0]

    def __repr__(self) -> str:
        return f"NotRun({self.__name__})"


class Adapter:
    name = ""  # before the names of its entries, as in "v2.Pad"
    modules: tuple[str, ...] = ()  # those from which a script may import its classes
    alias = ""  # what exported code calls it, after `import_line`
    import_line = ""
    draws_from_torch_alone = True
    remembers_draws = False  # whether `drawn_by` is enough to replay a step
    has_channels_last = False
    offers_all_arguments = True  # whether its entries have a control for every argument

    @property
    def is_installed(self) -> bool:
        return True

    def find(self, title: str) -> type:
        """The class of an entry that names it, so as not to import the library before."""
        raise NotImplementedError

    def owns(self, cls: type) -> bool:
        return True

    def unpack(self, transform: Transform) -> Iterable[Transform] | None:
        """The steps that it runs one after another. By exact type: a subclass may do more."""
        return transform if type(transform) is nn.Sequential else None

    def effect_of(self, cls: type) -> Effect | None:
        """For a class that is understood, though the editor does not offer it."""
        return Identity(draws=False) if cls in (nn.Identity, NotRun) else None

    def build(self, cls: type, arguments: Mapping[str, object]) -> Transform:
        return cls(**arguments)

    def argument(self, transform: Transform, name: str) -> object:
        """As its constructor would take it."""
        return getattr(transform, name)

    def state(self, transform: Transform) -> Mapping[str, object]:
        """All that decides what it does."""
        idle = "training", *DERIVED_ATTRIBUTES
        return {key: value for key, value in vars(transform).items() if key not in idle}

    def generators(self, step: Transform) -> Sequence[Generator]:
        """Those of its own that a seed should fix."""
        held = getattr(step, "__dict__", {}).values()
        return [each for each in held if type(each) in _GENERATOR_TYPES]

    def alone(self, step: Transform) -> Transform:
        """As a callable that takes an image."""
        return step

    def target_for(self, step: Transform, target: object, named: Mapping[str, object]) -> object:
        """What to give it after the image: the target as it is, or by name, or else None."""
        if target is None:
            return None
        try:
            signature = inspect.signature(step.forward if isinstance(step, nn.Module) else step)
            signature.bind(None, None)
        except (TypeError, ValueError):
            return None
        second = [*signature.parameters.values()][:2][-1]
        return target if second.default is second.empty or _TARGET.fullmatch(second.name) else None

    def box_format(self, step: Transform) -> str:
        """In which it takes and gives plain boxes, by its name in BOX_FORMATS, if it says."""
        return ""

    def as_called(self, step: Transform, keywords: Mapping[str, object]) -> Transform:
        """With the settings that a call has overridden."""
        return step

    def drawn_by(self, step: Transform) -> Draws:
        """What it remembers of its last call."""
        return {}

    def run_among(self, container: Transform, run: Callable[[Transform], object]) -> None:
        """Let a container make its choices, and hand each step that it picks to `run`."""
        chooser = copy.copy(container)
        vars(chooser)["transforms"] = [lambda _, x=x: run(x) for x in container.transforms]
        chooser(None)

    def composed(self, steps: Sequence[Transform], like: Transform = None) -> Transform:
        """A sequence that is called as `like` is."""
        return v2.Compose([*steps] or [v2.Identity()])

    def drawn_ahead(
        self, step: Transform, image: Image, target: object, draws: Draws
    ) -> Transform | None:
        """A copy with its draws made and written into `draws`, if they can be made ahead."""
        return None

    def recording(self, step: Transform, draws: Draws) -> Transform:
        """A copy that writes what it draws into `draws`."""
        return step

    def replays(self, step: Transform, draws: Draws) -> Sequence[Callable[[Image], object]]:
        """The moves of a spatial step, with black as their fill."""
        return [step]

    def obstacle(self, transform: Transform) -> str:
        """Why it cannot run on an image alone, if it cannot."""
        return ""

    def defect(self, step: Transform) -> tuple[str, str] | None:
        """What is wrong with how a failing step is defined, and the fix."""
        return None

    def passes_over_arrays(self, step: Transform) -> bool:
        return False
