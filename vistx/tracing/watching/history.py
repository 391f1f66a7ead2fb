"""Every image that a run has made, and what each was made from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import PIL.Image
import torch

from vistx.data.generators import OwnStates
from vistx.data.layout import Image, shape_of
from vistx.data.randomness import RandomState
from vistx.data.sample import without_batch
from vistx.steps.effects import Draws, Effect, Transform

_RECENT = 12


@dataclass(eq=False)
class Observed:
    """A call that was given an image."""

    name: str
    step: Transform
    key: int  # the id of its object, or of a function's code
    where: str
    effect: Effect | None = None
    is_sequence: bool = False  # whether the steps inside it stand in its place
    is_container: bool = False
    start: int = 0  # the order of the first version that it could make
    is_object: bool = True
    rerun: Transform = None  # the same call, on another image
    state: RandomState | None = None  # before it, where that will be needed
    own: OwnStates | None = None
    is_random: bool = False
    draws: Draws = field(default_factory=dict)
    given: dict[str, object] = field(default_factory=dict)
    targets: dict[str, object] = field(default_factory=dict)
    """What it was given and what it returned, but for pictures, which have histories."""


@dataclass(eq=False)
class Version:
    """An image at one moment."""

    value: Image  # the object itself, which may change later
    image: Image  # as it was
    order: int
    sources: Sequence["Version"]  # it was made from one of these, or else was read
    where: str
    inside: tuple[Observed, ...]  # the calls that were running, the outermost first
    call: Observed | None = None  # None if statements made it
    file: str | None = None
    is_bgr: bool | None = None
    is_random: bool = False  # whether anything had been drawn by then


class History:
    def __init__(self, *, copies: bool) -> None:
        """Unless it `copies` each image at once, it does so before code that may write to one."""
        self._copies, self._protected, self._own = copies, 0, set[int]()
        self.versions: list[Version] = []
        self.nbytes = 0
        self.inside: tuple[Observed, ...] = ()
        self._latest: dict[int, Version] = {}

    def latest(self, value: Image) -> Version | None:
        return self._latest.get(id(value))

    @property
    def recent(self) -> list[Version]:
        return self.versions[: -_RECENT - 1 : -1]

    def add(
        self, value: Image, sources: Sequence[Version], where: str, call: Observed | None = None
    ) -> Version:
        """What is as it was shares its copy, by which a step that did nothing is known."""
        old = self.latest(value)
        image = old.image if old and not has_changed(old) else without_batch(value)
        version = Version(value, image, len(self.versions), sources, where, self.inside, call)
        version.file = next((each.file for each in sources if each.file), None)
        self.versions.append(version)
        self.nbytes += getattr(image, "nbytes", 0) or math.prod(shape_of(image))
        self._latest[id(value)] = version
        if self._copies:
            self.protect()
        return version

    def protect(self) -> None:
        """All at once, since one array may be a view of another."""
        fresh = self.versions[self._protected :]
        live = {id(x.image): x.image for x in fresh if id(x.image) not in self._own}
        copies = {key: _copy(image) for key, image in live.items()}
        self._own.update(map(id, copies.values()))
        for each in fresh:
            each.image = copies.get(id(each.image), each.image)
        self._protected = len(self.versions)

    def protect_pil(self, value: Image) -> None:
        """A PIL image is copied only now, before one of the few functions that write to it."""
        sharing = [each for each in self.versions if each.image is value]
        if sharing and isinstance(value, PIL.Image.Image):
            # Copying would decode it, after which thumbnail() gives other pixels.
            file = getattr(value, "tile", None) and sharing[0].file
            kept = PIL.Image.open(file) if file else value.copy()
            for each in sharing:
                each.image = kept


def has_changed(version: Version) -> bool:
    now, then = without_batch(version.value), version.image
    if now is then or isinstance(now, PIL.Image.Image):
        return now is not then and now != then
    if isinstance(now, torch.Tensor) and isinstance(then, torch.Tensor):
        if now.dtype == torch.bfloat16 or now.device.type != "cpu":
            return not torch.equal(now, then)
        now = now.numpy(force=True)
    then = np.asarray(then)
    return not np.array_equal(now, then) and not np.array_equal(now, then, equal_nan=True)


def _copy(image: Image) -> Image:
    if isinstance(image, torch.Tensor):
        return image.detach().clone() if image.requires_grad else image.clone()
    return image.copy(order="K") if isinstance(image, np.ndarray) else image
