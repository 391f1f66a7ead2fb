"""`Adapter`, the interface through which vistx handles the transforms of any library.

A *step* is one transform, and its *draws* are the random parameters of one call, such as
`{"angle": 12.5}`. To *replay* a step is to run it with the same draws on a made-up image, which
shows where it moves pixels and where it pads. An `Effect` says what a class is known to do to sizes
and padding, and an *entry* (`vistx.steps.entry`) lets the web app's editor construct and edit it.
"""

import copy
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, get_args

from torch import nn
from torchvision.transforms import v2

from vistx._compat import DERIVED_ATTRIBUTES
from vistx.data.randomness.global_state import Generator
from vistx.records.layout import Image
from vistx.steps.effects import Draws, Effect, IdentityEffect, Transform

Moves = Sequence[Callable[[Image], object]]
"""Functions that, one after another, move the pixels of any image as a step has moved its own."""

# A step whose second parameter has a default is given the target only if it has one of these names.
_TARGET_NAME = re.compile("targets?|masks?|labels?|b?boxes|anns?|annotations?")
_GENERATOR_TYPES = frozenset(get_args(Generator))


class NotRun:
    """A step that does nothing, in place of a step that vistx cannot run."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *items: object) -> object:
        return items if len(items) > 1 else items[0]

    def __repr__(self) -> str:
        return f"NotRun({self.__name__})"


class DefinitionMistake(NamedTuple):
    """A mistake in how a user's transform class is written, as two sentences."""

    problem: str
    fix: str


class Adapter:
    """The operations that differ between libraries of transforms.

    This base class implements them for plain callables, so a subclass overrides only what
    differs. `TimmAdapter` is a small example. An adapter must recognise its library's objects
    without importing a library that vistx does not require.

    The first four attributes, and `offers_all_arguments`, matter only if the library has entries.

    Attributes:
        name: The prefix of its entries' names, as "v2" is in "v2.Pad".
        modules: The modules from which a script may import the library's classes.
        alias: What the code from `Pipeline.to_python` calls the library.
        import_line: The line of that code that defines `alias`.
        draws_from_torch_alone: Whether its steps draw from no global generator but torch's.
        remembers_draws: Whether a step keeps its draws, so that `last_draws` can replay it.
        has_channels_last: Whether its steps treat every image as (H, W, C).
        offers_all_arguments: Whether its entries accept all that its constructors do. If not, a
            call that an entry refuses may still be valid, so `parse_python` keeps it as text.
    """

    name = ""
    modules: tuple[str, ...] = ()
    alias = ""
    import_line = ""
    draws_from_torch_alone = True
    remembers_draws = False
    has_channels_last = False
    offers_all_arguments = True

    # Recognising the library's classes

    @property
    def is_installed(self) -> bool:
        """Whether the library can be imported."""
        return True

    def owns(self, cls: type) -> bool:
        """Return whether this adapter handles a transform class."""
        return True

    def find_class(self, title: str) -> type:
        """Import the library and return a class by its name, for an entry with only the name."""
        raise NotImplementedError

    def effect_of(self, cls: type) -> Effect | None:
        """Return the effect of a class that has no entry, or None if it is not known."""
        if cls in (nn.Identity, NotRun):
            return IdentityEffect(may_be_random=False)
        return None

    # Building steps, and reading them back

    def build(self, cls: type, arguments: Mapping[str, object]) -> Transform:
        """Construct a transform."""
        return cls(**arguments)

    def argument_of(self, transform: Transform, name: str) -> object:
        """Return an argument that a transform was made with, as its constructor would take it."""
        return getattr(transform, name)

    def state(self, transform: Transform) -> Mapping[str, object]:
        """Return the attributes by which two transforms of the same class are compared."""
        ignored = ("training", *DERIVED_ATTRIBUTES)
        return {name: value for name, value in vars(transform).items() if name not in ignored}

    # Containers

    def unpack(self, transform: Transform) -> Iterable[Transform] | None:
        """Return the steps of a container that runs them all in order, or else None.

        This goes by exact type, since a subclass may do more.
        """
        return transform if type(transform) is nn.Sequential else None

    def compose(self, steps: Sequence[Transform], like: Transform = None) -> Transform:
        """Return a container that runs the steps in order.

        `like` is a container whose settings, such as a box format, an override may copy.
        """
        return v2.Compose(list(steps) or [v2.Identity()])

    def run_container(self, container: Transform, run: Callable[[Transform], object]) -> None:
        """Let a container such as RandomChoice choose, and call `run` with each step it picks."""

        def run_picked(step: Transform, image: object) -> object:
            return run(step)

        # A copy of the container runs with a callback in place of each step, and needs no image.
        chooser = copy.copy(container)
        callbacks = [partial(run_picked, step) for step in container.transforms]
        vars(chooser)["transforms"] = callbacks  # nn.Module may refuse a list as an attribute
        chooser(None)

    # Calling a step

    def as_image_callable(self, step: Transform) -> Transform:
        """Return the step in a form that is called as `step(image)`."""
        return step

    def target_for(self, step: Transform, target: object, named: Mapping[str, object]) -> object:
        """Return what to pass to a step after the image, or None if it gets the image alone.

        Args:
            step: The step that is about to be called.
            target: The target in the form in which the dataset gave it, or None.
            named: The parts of that target by name.
        """
        if target is None:
            return None
        try:
            signature = inspect.signature(step.forward if isinstance(step, nn.Module) else step)
            signature.bind(None, None)
        except (TypeError, ValueError):
            return None

        first_two = list(signature.parameters.values())[:2]
        receiver = first_two[-1]  # the second parameter, or an `*inputs` that takes both
        if receiver.default is receiver.empty or _TARGET_NAME.fullmatch(receiver.name):
            return target
        return None

    def box_format(self, step: Transform) -> str:
        """Return the key in BOX_FORMATS for the plain boxes that a step takes, or "" if unknown."""
        return ""

    def with_call_keywords(self, step: Transform, keywords: Mapping[str, object]) -> Transform:
        """Return the step with the settings of one call, as in `step(image, do_resize=False)`."""
        return step

    # Random draws and replays. When vistx calls a step itself, it tries `draw_ahead`, and then
    # `with_recording`. When a dataset has called it, `last_draws` is asked. The defaults record
    # nothing.

    def generators(self, step: Transform) -> Sequence[Generator]:
        """Return the step's own random generators, which a seed should fix too."""
        return own_generators(step)

    def draw_ahead(
        self, step: Transform, image: Image, target: object, draws: Draws
    ) -> Transform | None:
        """Make a step's draws before it runs, and write them into `draws`.

        Returns:
            A copy of the step that uses those draws and makes no more, or None if the step cannot
            draw ahead.
        """
        return None

    def with_recording(self, step: Transform, draws: Draws) -> Transform:
        """Return a copy of the step that writes its draws into `draws`, or else the step itself."""
        return step

    def last_draws(self, step: Transform) -> Draws:
        """Return the draws that a step remembers of its last call."""
        return {}

    def replay_moves(self, step: Transform, draws: Draws) -> Moves:
        """Return functions that repeat a spatial step, with black as its fill if that can be set.

        They may draw again, since the caller first restores the global generators' state.
        """
        return [step]

    # Explaining a step that cannot work

    def explain_missing_targets(self, transform: Transform) -> str:
        """Return why a transform cannot run on an image alone, or "" if it can."""
        return ""

    def find_mistake(self, step: Transform) -> DefinitionMistake | None:
        """Return what is wrong with the class of a step that has failed, if it is detectable."""
        return None

    def ignores_arrays(self, step: Transform) -> bool:
        """Return whether the step passes a NumPy array on unchanged, without an error."""
        return False


def own_generators(step: Transform) -> list[Generator]:
    """Return the random generators among a step's own attributes."""
    attributes = getattr(step, "__dict__", {}).values()
    return [attribute for attribute in attributes if type(attribute) in _GENERATOR_TYPES]


def unpack_fully(
    transform: Transform, unpack: Callable[[Transform], Iterable[Transform] | None]
) -> Iterator[Transform]:
    """Yield the steps that are left when `unpack` has opened every container that it can."""
    steps = unpack(transform)
    if steps is None:
        yield transform
        return
    for step in steps:
        yield from unpack_fully(step, unpack)
