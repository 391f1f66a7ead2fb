"""Keep what a call is given: its labels, and all that is needed to make the call again."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FrameType

from vistx._compat import tree_map
from vistx.capture.dataset.code import Code
from vistx.capture.dataset.history import ImageSnapshot, RecordedCall
from vistx.capture.dataset.stores import is_bulky
from vistx.capture.replay import CustomReplay
from vistx.capture.running import copied
from vistx.data.outputs.sample import pictures_in, split_item
from vistx.data.outputs.targets import is_coordinates
from vistx.data.randomness.generators import OwnStates, generators_near
from vistx.data.randomness.global_state import RandomState
from vistx.records.layout import Image, shape_of
from vistx.steps.adapters.functions import FunctionStep


def labels_given(code: Code, frame: FrameType) -> dict[str, object]:
    """Return copies of the labels among a call's arguments."""
    positional, keywords = code.arguments(frame)
    values = [_unless_bulky(value) for value in positional.values()]
    if code.is_object_call:
        del values[0]
    named = {name: _unless_bulky(value) for name, value in keywords.items()}
    return labels_in(values) | labels_in(named)


def _unless_bulky(value: object) -> object:
    """Leave out what a call is given of the whole dataset, which would be copied for each item."""
    return None if is_bulky(value) and not pictures_in(value) else value


def labels_in(item: object) -> dict[str, object]:
    """Return copies of the targets in an item, but for pictures, which have snapshots."""
    labels = {}
    for name, target in split_item(item)[1].items():
        if is_coordinates(name, target) or not pictures_in(target):
            labels[name] = copied(target)
    return labels


def replay_of(
    call: RecordedCall, code: Code, frame: FrameType, given: Sequence[ImageSnapshot]
) -> CustomReplay:
    """Return the call on copies, so that probes neither see nor change its real arguments.

    A probe takes the place of the first given image, and in its `others`, of each further one.
    """
    function = code.function(frame)
    unused = copy.copy(call.step)
    positional, keywords = code.arguments(frame)
    images = {id(each.value): _as_given(each) for each in given}
    shared = set()  # the ids of arguments that are too large to copy
    for value in (*positional.values(), *keywords.values()):
        if is_bulky(value) and not any(id(each) in images for each in pictures_in(value)):
            shared.add(id(value))

    def kept(leaf: object) -> object:
        return images[id(leaf)] if id(leaf) in images else copied(leaf)

    def copy_of(value: object, copy_leaf: Callable[[object], object] = copied) -> object:
        return value if id(value) in shared else tree_map(copy_leaf, value)

    def on_copies(*args: object, **kwargs: object) -> object:
        first = [copy.copy(unused)] if code.is_object_call else []
        kwargs = {name: copy_of(value) for name, value in kwargs.items()}
        return function(*first, *map(copy_of, args[len(first) :]), **kwargs)

    positional = {name: copy_of(value, kept) for name, value in positional.items()}
    keywords = {name: copy_of(value, kept) for name, value in keywords.items()}
    own = OwnStates(generators_near(function if call.step is None else call.step))
    state = RandomState.capture()
    replays = []
    for each in given:
        step = FunctionStep(call.name, on_copies, positional, keywords, images[id(each.value)])
        replays.append(CustomReplay(step, state, own))
    return replace(replays[0], others=tuple(replays[1:]))


def _as_given(snapshot: ImageSnapshot) -> Image:
    """Return the copy that is safe from later writes, unless that lacks the value's batch axis."""
    has_same_shape = shape_of(snapshot.image) == shape_of(snapshot.value)
    return snapshot.image if has_same_shape else snapshot.value
