"""The history lists every image that appeared while an item was made, and where each came from.

The user's code may overwrite an image at any time. So a snapshot holds both the live object
(`value`) and the pixels as they were (`image`). The two are the same object until the history
*protects* the snapshot by copying it. A full trace copies each image at once. Otherwise the copy
waits until code is about to run that may write in place.
"""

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

# If the watcher did not see an image being made, this many of the latest snapshots are its possible
# sources. Analysis has to compare the image with each of them.
_RECENT_SNAPSHOTS = 12


@dataclass(eq=False)
class RecordedCall:
    """A call that was given an image.

    Attributes:
        name: The name of the class or function.
        step: The object that was called, or None for a function of the user's.
        key: The id of that object, or of a function's code.
        where: The file and line of the call.
        effect: What this kind of step is known to do, or None.
        is_transform: Whether an object was called, or a function that is a member of a container.
        is_container: Whether the object holds other transforms, as a Compose does.
        is_transparent: Whether a trace shows the steps inside the call, and not the call itself.
            That goes for a Compose, a helper function, and a user's step that runs other steps.
        first_order: For an opened call, the `order` of the first snapshot that it could make.
        random_state: The global generators' state before the call, if a replay will need it.
        replay: The means to run a custom step again. Only a full trace has it.
        probed: For an opened call, the given image in whose place `replay` puts a probe.
        is_random: Whether the call drew random numbers.
        draws: The call's random parameters, as far as the watcher saw them.
        given_labels: Copies of the labels that it was given. Label masks have snapshots instead.
        returned_labels: Copies of the labels that it returned.
    """

    name: str
    step: Transform
    key: int
    where: str
    effect: Effect | None = None
    is_transform: bool = True
    is_container: bool = False
    is_transparent: bool = False
    first_order: int = 0
    random_state: RandomState | None = None
    replay: CustomReplay | None = None
    probed: "ImageSnapshot | None" = None
    is_random: bool = False
    draws: Draws = field(default_factory=dict)
    given_labels: dict[str, object] = field(default_factory=dict)
    returned_labels: dict[str, object] = field(default_factory=dict)


@dataclass(eq=False)
class ImageSnapshot:
    """An image or a label mask at one moment.

    Attributes:
        value: The user's object itself, which may be overwritten later.
        image: The pixels as they were at that moment, without a batch axis of length 1.
        order: The snapshot's index in the history.
        sources: The snapshots that it may have been made from. An image that was read has none.
        where: The file and line that made the image.
        outer_calls: The opened calls that were running, the outermost first.
        call: The library's call that returned the image, or None if a statement made it.
        file: The file that the image, or one of its sources, was read from.
        before_update: The previous snapshot of the value, if an operator such as `+=` changed it.
        is_from_a_reader: Whether the image was read or decoded, even if not from a file.
        uses_all_sources: Whether each of the sources is known to have gone into the image.
        is_bgr: Whether the image was read in OpenCV's channel order, or None if that is unknown.
        is_random: Whether a statement changed the image's shape after the item had drawn random
            numbers, as a random crop does.
        may_be_held: Whether the value may be an array that the dataset holds, or a view of one.
        is_store: Whether the value may be held, and is too large to copy. See `stores.py`.
    """

    value: Image
    image: Image
    order: int
    sources: "Snapshots"
    where: str
    outer_calls: tuple[RecordedCall, ...]
    call: RecordedCall | None = None
    file: str | None = None
    before_update: "ImageSnapshot | None" = None
    is_from_a_reader: bool = False
    uses_all_sources: bool = False
    is_bgr: bool | None = None
    is_random: bool = False
    may_be_held: bool = False
    is_store: bool = False


Snapshots = Sequence[ImageSnapshot]


class SnapshotHistory:
    """This collects the snapshots of one item.

    Args:
        copies_at_once: Whether to copy each image as it appears, and not wait for `protect`.

    Attributes:
        snapshots: All the snapshots, the oldest first.
        nbytes: About how much memory their images take, apart from stores.
    """

    def __init__(self, *, copies_at_once: bool) -> None:
        self.snapshots: list[ImageSnapshot] = []
        self.nbytes = 0
        self._copies_at_once = copies_at_once
        self._protected_count = 0  # this many of the first snapshots are safe from later writes
        self._copy_ids: set[int] = set()  # the ids of the copies that were made here
        self._latest: dict[int, ImageSnapshot] = {}  # by the id of the value

    def latest(self, value: Image) -> ImageSnapshot | None:
        """Return the latest snapshot of this very object, or None if it has not been seen."""
        return self._latest.get(id(value))

    @property
    def recent(self) -> list[ImageSnapshot]:
        """Return the last few snapshots, the newest first."""
        return self.snapshots[-_RECENT_SNAPSHOTS:][::-1]

    def add(
        self,
        value: Image,
        sources: Snapshots = (),
        where: str = "",
        outer_calls: tuple[RecordedCall, ...] = (),
        call: RecordedCall | None = None,
        *,
        may_be_held: bool = False,
    ) -> ImageSnapshot:
        """Add a snapshot of an image, and return it. `ImageSnapshot` explains the arguments.

        Pass `may_be_held` if the value may be the dataset's own array, and not made for this item.
        """
        previous = self.latest(value)
        # An unchanged image shares its copy, by which analysis recognises a step that did nothing.
        image = previous.image if previous and not has_changed(previous) else without_batch(value)

        file = None
        is_from_held = may_be_held
        is_view_of_held = True
        kept_sources = []
        for source in sources:
            file = file or source.file
            is_from_held = is_from_held or source.may_be_held
            if _is_taken_from(source, value, call):
                continue  # the item's trace starts at this part, and not at the whole array
            kept_sources.append(source)
            if is_view_of_held:
                is_view_of_held = source.may_be_held and is_view_of(value, source.value)

        order = len(self.snapshots)
        snapshot = ImageSnapshot(value, image, order, kept_sources, where, outer_calls, call, file)
        snapshot.may_be_held = is_from_held and is_view_of_held
        snapshot.is_store = snapshot.may_be_held and may_be_store(value)
        if not snapshot.is_store:
            # A PIL image has no `nbytes`, and counts as a byte for each value.
            self.nbytes += getattr(image, "nbytes", 0) or math.prod(shape_of(image))
            for source in kept_sources:
                self._convert_store_to_image(source)

        self.snapshots.append(snapshot)
        self._latest[id(value)] = snapshot
        if self._copies_at_once:
            self.protect()
        return snapshot

    def _convert_store_to_image(self, snapshot: ImageSnapshot) -> None:
        """Copy a store that the item uses as a whole, since it was only a large image after all."""
        if snapshot.is_store:
            snapshot.is_store = False
            snapshot.image = _copy_array(snapshot.image)
            self._copy_ids.add(id(snapshot.image))

    def protect(self) -> None:
        """Copy every image that has not been copied yet, before code that may write in place.

        It would not do to copy only what the code reads, since one array may be a view of another.
        """
        unprotected = self.snapshots[self._protected_count :]
        self._protected_count += len(unprotected)
        # This list keeps the originals alive, so that no copy can get the id of one of them.
        originals = [snapshot.image for snapshot in unprotected]
        copies: dict[int, Image] = {}
        for snapshot, original in zip(unprotected, originals, strict=True):
            if snapshot.is_store or id(original) in self._copy_ids:
                continue
            if id(original) not in copies:
                copies[id(original)] = _copy_array(original)
            snapshot.image = copies[id(original)]
        self._copy_ids.update(map(id, copies.values()))

    def protect_pil(self, value: Image) -> None:
        """Copy a PIL image, before one of the few functions that write to it."""
        sharing = [snapshot for snapshot in self.snapshots if snapshot.image is value]
        if not sharing or not isinstance(value, PIL.Image.Image):
            return
        is_undecoded = getattr(value, "tile", None)
        file = sharing[0].file
        # Copying would decode the image, after which thumbnail() gives other pixels.
        duplicate = PIL.Image.open(file) if is_undecoded and file else value.copy()
        for snapshot in sharing:
            snapshot.image = duplicate


def _is_taken_from(source: ImageSnapshot, value: Image, call: RecordedCall | None) -> bool:
    """Return whether `value` is one item's part of an array that the dataset holds."""
    is_from_step = call is not None and (call.is_transform or call.effect is not None)
    if source.is_store and is_part_of(value, source.value):
        # A step's small result is a part only if it is a view. A resize has read the whole array.
        return not is_from_step or is_view_of(value, source.value)
    return source.may_be_held and not is_from_step and is_entry_of(value, source.value)


def has_changed(snapshot: ImageSnapshot) -> bool:
    """Return whether the image has been written to since the snapshot was taken."""
    now = without_batch(snapshot.value)
    then = snapshot.image
    if snapshot.is_store or now is then:
        return False
    if isinstance(now, PIL.Image.Image):
        return now != then
    if isinstance(now, torch.Tensor) and isinstance(then, torch.Tensor):
        if now.dtype == torch.bfloat16 or now.device.type != "cpu":  # NumPy cannot view these
            return not torch.equal(now, then)
        now = now.numpy(force=True)
    then = np.asarray(then)
    if now.shape != then.shape:
        return True

    differs = now != then
    if not differs.any():
        return False
    # NaN differs from itself. Allowing for that is slow, so it waits until a NaN has been found.
    first_difference = np.unravel_index(differs.argmax(), differs.shape)
    is_nan = now[first_difference] != now[first_difference]
    if not is_nan:
        return True
    return not np.array_equal(now, then, equal_nan=True)


def _copy_array(image: Image) -> Image:
    """Copy a tensor or an array. A PIL image is returned as it is, and left to `protect_pil`."""
    if isinstance(image, torch.Tensor):
        if image.requires_grad:
            image = image.detach()
        return image.clone()
    if isinstance(image, np.ndarray):
        return image.copy(order="K")
    return image
