"""Copy what a call is given: its labels, and all that is needed to repeat the call on a probe.

Only a full trace does this. The copies are made before the call runs, since the call may overwrite
its arguments.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FrameType

from vistx._compat import tree_map
from vistx.capture.dataset.code import Code
from vistx.capture.dataset.history import ImageSnapshot, RecordedCall
from vistx.capture.dataset.stores import is_bulky
from vistx.capture.replay import CustomReplay
from vistx.capture.running import copy_images
from vistx.data.outputs.sample import pictures_in, split_item
from vistx.data.outputs.targets import is_coordinates
from vistx.data.randomness.generators import OwnStates, generators_near
from vistx.data.randomness.global_state import RandomState
from vistx.records.layout import Image, shape_of
from vistx.steps.adapters.functions import FunctionStep


def copy_given_labels(code: Code, frame: FrameType) -> dict[str, object]:
    """Return copies of the labels among a call's arguments, by name."""
    arguments = code.arguments(frame)
    positional = [_drop_if_bulky(value) for value in arguments.positional.values()]
    if code.is_object_call:
        del positional[0]  # self
    keywords = {name: _drop_if_bulky(value) for name, value in arguments.keywords.items()}
    return copy_labels(positional) | copy_labels(keywords)


def _drop_if_bulky(value: object) -> object:
    """Return None for an argument such as the whole set's annotations, which is too big to copy."""
    if is_bulky(value) and not pictures_in(value):
        return None
    return value


def copy_labels(item: object) -> dict[str, object]:
    """Return copies of an item's targets, except for label masks, which have snapshots."""
    _, targets = split_item(item)
    labels = {}
    for name, target in targets.items():
        if is_coordinates(name, target) or not pictures_in(target):
            labels[name] = copy_images(target)
    return labels


def make_replay(
    call: RecordedCall, code: Code, frame: FrameType, given: Sequence[ImageSnapshot]
) -> CustomReplay:
    """Return a replay of the call that is about to run in a frame.

    The replay puts a probe in the place of the first of the `given` images. Its `others` do the
    same for each further image. All of them run on copies, so that a probe neither sees nor
    changes what becomes of the real arguments.
    """
    function = code.rebuild_function(frame)
    step_before_call = copy.copy(call.step)
    arguments = code.arguments(frame)
    images = {id(snapshot.value): _image_as_given(snapshot) for snapshot in given}

    shared_ids = set()  # of the arguments that are too large to copy, and hold none of the images
    for value in (*arguments.positional.values(), *arguments.keywords.values()):
        if is_bulky(value) and not any(id(picture) in images for picture in pictures_in(value)):
            shared_ids.add(id(value))

    def preserve_leaf(leaf: object) -> object:
        if id(leaf) in images:  # the history has a copy already
            return images[id(leaf)]
        return copy_images(leaf)

    def copy_argument(value: object, copy_leaf: Callable[[object], object] = copy_images) -> object:
        if id(value) in shared_ids:
            return value
        return tree_map(copy_leaf, value)

    def call_on_copies(*args: object, **kwargs: object) -> object:
        kwargs = {name: copy_argument(value) for name, value in kwargs.items()}
        if code.is_object_call:
            return function(copy.copy(step_before_call), *map(copy_argument, args[1:]), **kwargs)
        return function(*map(copy_argument, args), **kwargs)

    positional = {}
    for name, value in arguments.positional.items():
        positional[name] = copy_argument(value, preserve_leaf)
    keywords = {}
    for name, value in arguments.keywords.items():
        keywords[name] = copy_argument(value, preserve_leaf)

    generator_owner = function if call.step is None else call.step
    own_states = OwnStates(generators_near(generator_owner))
    global_state = RandomState.capture()
    replays = []
    for snapshot in given:
        probed_image = images[id(snapshot.value)]
        step = FunctionStep(call.name, call_on_copies, positional, keywords, probed_image)
        replays.append(CustomReplay(step, global_state, own_states))
    return replace(replays[0], others=tuple(replays[1:]))


def _image_as_given(snapshot: ImageSnapshot) -> Image:
    """Return the snapshot's copy, which is safe from later writes, unless it lacks a batch axis."""
    if shape_of(snapshot.image) == shape_of(snapshot.value):
        return snapshot.image
    return snapshot.value
