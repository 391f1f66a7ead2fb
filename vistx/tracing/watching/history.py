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
from vistx.tracing.watching.stores import is_entry_of, is_part_of, is_view_of, may_be_store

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
    may_be_held: bool = False  # whether it may be an array of the dataset's, or a view of one
    is_store: bool = False  # whether it is also too large to copy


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
        self,
        value: Image,
        sources: Sequence[Version],
        where: str,
        call: Observed | None = None,
        *,
        may_be_held: bool = False,
    ) -> Version:
        """Note a new version of an image.

        `may_be_held` says that the value may be the dataset's own array, and not made by this run.
        """
        old = self.latest(value)
        # An image that is as it was shares its copy, by which a step that did nothing is known.
        image = old.image if old and not has_changed(old) else without_batch(value)
        file = next((each.file for each in sources if each.file), None)
        is_from_held = may_be_held or any(each.may_be_held for each in sources)
        sources = [each for each in sources if not _is_taken_from(each, value, call)]
        is_only_a_view = all(x.may_be_held and is_view_of(value, x.value) for x in sources)

        version = Version(value, image, len(self.versions), sources, where, self.inside, call, file)
        version.may_be_held = is_from_held and is_only_a_view
        version.is_store = version.may_be_held and may_be_store(value)
        if not version.is_store:
            self.nbytes += getattr(image, "nbytes", 0) or math.prod(shape_of(image))
            for source in sources:
                self._take_as_image(source)

        self.versions.append(version)
        self._latest[id(value)] = version
        if self._copies:
            self.protect()
        return version

    def _take_as_image(self, version: Version) -> None:
        """Copy a store that the item uses as a whole, since it was only a large image after all."""
        if version.is_store:
            version.is_store = False
            version.image = _copy(version.image)
            self._own.add(id(version.image))

    def protect(self) -> None:
        """All at once, since one array may be a view of another."""
        fresh = [each for each in self.versions[self._protected :] if not each.is_store]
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


def _is_taken_from(source: Version, value: Image, call: Observed | None) -> bool:
    """Return whether `value` is one item's part of a dataset's array, and so its input."""
    is_step = call is not None and (call.is_object or call.effect is not None)
    if source.is_store and is_part_of(value, source.value):
        return not is_step or is_view_of(value, source.value)  # a resize has read all of it
    return source.may_be_held and not is_step and is_entry_of(value, source.value)


def has_changed(version: Version) -> bool:
    if version.is_store:
        return False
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
