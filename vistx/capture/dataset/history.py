"""Every image that a run has made, and what each was made from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import PIL.Image
import torch

from vistx.capture.dataset.stores import is_entry_of, is_part_of, is_view_of, may_be_store
from vistx.capture.replay import CustomReplay
from vistx.data.outputs.sample import without_batch
from vistx.data.randomness.global_state import RandomState
from vistx.records.layout import Image, shape_of
from vistx.steps.effects import Draws, Effect, Transform

# An image whose making was not seen is looked for among so many of the latest.
_RECENT = 12


@dataclass(eq=False)
class RecordedCall:
    """A call that was given an image.

    Attributes:
        name: Of its class or function.
        step: The object that was called, or None for a function of the user's.
        key: The id of that object, or of the function's code.
        where: The file and line that made the call.
        effect: What such a step is known to do.
        is_transform: Whether it is an object, or a function in a container.
        is_container: Whether it holds other transforms, as a Compose does.
        is_sequence: Whether the steps inside it stand in its place.
        start: The order of the first snapshot that it could make.
        state: Where the global generators were before it, if that will be needed.
        replay: Runs a custom step again, in a full trace.
        probed: The image in whose place that replay takes a probe.
        is_random: Whether it drew random numbers.
        draws: Its random parameters, as far as they were overheard.
        given: The labels that it was given. Label masks have snapshots instead.
        returned: The labels that it returned.
    """

    name: str
    step: Transform
    key: int
    where: str
    effect: Effect | None = None
    is_transform: bool = True
    is_container: bool = False
    is_sequence: bool = False
    start: int = 0
    state: RandomState | None = None
    replay: CustomReplay | None = None
    probed: "ImageSnapshot | None" = None
    is_random: bool = False
    draws: Draws = field(default_factory=dict)
    given: dict[str, object] = field(default_factory=dict)
    returned: dict[str, object] = field(default_factory=dict)


@dataclass(eq=False)
class ImageSnapshot:
    """An image at one moment.

    Attributes:
        value: The object itself, which may change later.
        image: As it was at that moment.
        order: Its place in the history.
        sources: The images that it may have been made of. It has none if it was read.
        where: The file and line that made it.
        inside: The calls that were running, the outermost first.
        call: The library's call that made it, or None if statements did.
        file: The one that it was read from, or that one of its sources was.
        updated: Its earlier state, if an operator such as `+=` has made this one of that.
        is_from_a_reader: Whether it was read or decoded, even if from no file.
        uses_all_sources: Whether each of its sources is known to have gone into it.
        is_bgr: Whether it was read in OpenCV's order, if that is known.
        is_random: Whether anything had been drawn by then.
        may_be_held: Whether it may be an array of the dataset's, or a view of one.
        is_store: Whether it is also too large to copy.
    """

    value: Image
    image: Image
    order: int
    sources: Sequence["ImageSnapshot"]
    where: str
    inside: tuple[RecordedCall, ...]
    call: RecordedCall | None = None
    file: str | None = None
    updated: "ImageSnapshot | None" = None
    is_from_a_reader: bool = False
    uses_all_sources: bool = False
    is_bgr: bool | None = None
    is_random: bool = False
    may_be_held: bool = False
    is_store: bool = False


class History:
    """The snapshots of one run, in their order.

    Args:
        copies_at_once: Whether each image is copied as it appears. Otherwise that waits for code
            that may write to one.
    """

    def __init__(self, *, copies_at_once: bool) -> None:
        self.snapshots: list[ImageSnapshot] = []
        self.nbytes = 0
        self._copies_at_once = copies_at_once
        self._protected = 0  # how many snapshots are safe from later writes
        self._copies: set[int] = set()  # the ids of the images that were copied here
        self._latest: dict[int, ImageSnapshot] = {}  # by the ids of their values

    def latest(self, value: Image) -> ImageSnapshot | None:
        return self._latest.get(id(value))

    @property
    def recent(self) -> list[ImageSnapshot]:
        """The last few snapshots, the newest first."""
        return self.snapshots[-_RECENT:][::-1]

    def add(
        self,
        value: Image,
        sources: Sequence[ImageSnapshot] = (),
        where: str = "",
        inside: tuple[RecordedCall, ...] = (),
        call: RecordedCall | None = None,
        *,
        may_be_held: bool = False,
    ) -> ImageSnapshot:
        """Note a new snapshot of an image.

        `may_be_held` says that the value may be the dataset's own array, and not made by this run.
        """
        old = self.latest(value)
        # An image that is as it was shares its copy, by which a step that did nothing is known.
        image = old.image if old and not has_changed(old) else without_batch(value)
        file = next((each.file for each in sources if each.file), None)
        is_from_held = may_be_held or any(each.may_be_held for each in sources)
        sources = [each for each in sources if not _is_taken_from(each, value, call)]
        is_only_a_view = all(x.may_be_held and is_view_of(value, x.value) for x in sources)

        snapshot = ImageSnapshot(value, image, len(self.snapshots), sources, where, inside, call)
        snapshot.file = file
        snapshot.may_be_held = is_from_held and is_only_a_view
        snapshot.is_store = snapshot.may_be_held and may_be_store(value)
        if not snapshot.is_store:
            self.nbytes += getattr(image, "nbytes", 0) or math.prod(shape_of(image))
            for source in sources:
                self._take_as_image(source)

        self.snapshots.append(snapshot)
        self._latest[id(value)] = snapshot
        if self._copies_at_once:
            self.protect()
        return snapshot

    def _take_as_image(self, snapshot: ImageSnapshot) -> None:
        """Copy a store that the item uses as a whole, since it was only a large image after all."""
        if snapshot.is_store:
            snapshot.is_store = False
            snapshot.image = _copy(snapshot.image)
            self._copies.add(id(snapshot.image))

    def protect(self) -> None:
        """Copy all images that are not copied yet, since one array may be a view of another."""
        fresh = self.snapshots[self._protected :]
        self._protected += len(fresh)
        copies: dict[int, Image] = {}
        originals = [each.image for each in fresh]  # kept alive, so that their ids stay theirs
        for snapshot, image in zip(fresh, originals, strict=True):
            if snapshot.is_store or id(image) in self._copies:
                continue
            if id(image) not in copies:
                copies[id(image)] = _copy(image)
            snapshot.image = copies[id(image)]
        self._copies.update(map(id, copies.values()))

    def protect_pil(self, value: Image) -> None:
        """Copy a PIL image, before one of the few functions that write to it."""
        sharing = [each for each in self.snapshots if each.image is value]
        if sharing and isinstance(value, PIL.Image.Image):
            # Copying would decode it, after which thumbnail() gives other pixels.
            file = sharing[0].file if getattr(value, "tile", None) else None
            kept = PIL.Image.open(file) if file else value.copy()
            for each in sharing:
                each.image = kept


def _is_taken_from(source: ImageSnapshot, value: Image, call: RecordedCall | None) -> bool:
    """Return whether `value` is one item's part of a dataset's array, and so its input."""
    is_step = call is not None and (call.is_transform or call.effect is not None)
    if source.is_store and is_part_of(value, source.value):
        return not is_step or is_view_of(value, source.value)  # a resize has read all of it
    return source.may_be_held and not is_step and is_entry_of(value, source.value)


def has_changed(snapshot: ImageSnapshot) -> bool:
    """Return whether the image has been written to since the snapshot."""
    now = without_batch(snapshot.value)
    then = snapshot.image
    if snapshot.is_store or now is then:
        return False
    if isinstance(now, PIL.Image.Image):
        return now != then
    if isinstance(now, torch.Tensor) and isinstance(then, torch.Tensor):
        if now.dtype == torch.bfloat16 or now.device.type != "cpu":
            return not torch.equal(now, then)
        now = now.numpy(force=True)
    then = np.asarray(then)
    if now.shape != then.shape:
        return True
    differs = now != then
    if not differs.any():
        return False
    # NaN differs from itself. Allowing for that in all the values is slow, and seldom needed.
    first = np.unravel_index(differs.argmax(), differs.shape)
    return bool(now[first] == now[first]) or not np.array_equal(now, then, equal_nan=True)


def _copy(image: Image) -> Image:
    if isinstance(image, torch.Tensor):
        return image.detach().clone() if image.requires_grad else image.clone()
    return image.copy(order="K") if isinstance(image, np.ndarray) else image
