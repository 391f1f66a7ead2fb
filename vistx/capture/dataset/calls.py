"""Record the calls that are given an image.

The watcher treats a call in one of two ways:

- It *opens* the call of a container, such as a Compose, and of the user's own function or step. It
  goes on tracing inside, and the snapshots that are made there have the call in `outer_calls`.
- It does not look into a library's step or function. It notes the arguments here, and `results`
  turns what is returned into snapshots.

In this module, `given` is always the snapshots of the images among a call's arguments.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from types import BuiltinFunctionType, FrameType

from torch import nn

from vistx._compat import tree_leaves
from vistx.capture.dataset.arguments import copy_given_labels, make_replay
from vistx.capture.dataset.code import CallArguments, Code, CodeKind, code_of
from vistx.capture.dataset.history import RecordedCall, Snapshots
from vistx.capture.dataset.recording import Hook, LimitExceeded, OnReturn, Recording
from vistx.capture.dataset.results import note_draws_and_labels, wait_for_result
from vistx.capture.dataset.seeding import seed_generators
from vistx.capture.replay import CustomReplay
from vistx.capture.running import name_of
from vistx.data.outputs.sample import pictures_in
from vistx.data.randomness.generators import OwnStates
from vistx.data.randomness.global_state import RandomState
from vistx.records.layout import is_image, shape_of
from vistx.steps.adapters import adapter_of
from vistx.steps.adapters.functions import FUNCTION_EFFECTS, OPENCV_ARGUMENTS, FunctionStep
from vistx.steps.catalog import effect_of
from vistx.steps.effects import ContainerEffect, Effect, SpatialEffect, Transform

# These functions write an image to a file or to memory, from where it may be read back.
_ENCODERS = ("save", "imencode", "imwrite", "encode_jpeg", "encode_png")

# Pillow's images must be copied before these two functions, but neither changes a pixel itself.
_PIL_ACCESS_ONLY = ("Draw", "close")


def open_call(recording: Recording, code: Code, frame: FrameType, given: Snapshots) -> RecordedCall:
    """Begin a call that the watcher looks into: the user's own, or a container's."""
    if code.kind is CodeKind.USERS:
        where = code.where(code.code_object.co_firstlineno)
    else:
        where = recording.where

    if code.is_object_call:
        step = frame.f_locals[code.code_object.co_varnames[0]]
        call = RecordedCall(name_of(step), step, id(step), where, effect_of(step))
        call.is_container = _is_container(step)
        adapter = adapter_of(type(step))
        # A container that chooses among its steps, as RandomApply does, is a step of its own.
        is_choice = isinstance(call.effect, ContainerEffect) and not adapter.unpack(step)
        call.is_transparent = call.is_container and not is_choice
        seed_generators(recording, step)
    else:
        name = code.name.strip("<>")  # as in "<lambda>"
        call = RecordedCall(name, step=None, key=id(code.code_object), where=where)
        # A function is a step only as a member of a container.
        call.is_transform = bool(recording.open_calls) and recording.open_calls[-1].is_container
        call.is_transparent = not call.is_transform

    if recording.full_trace:
        call.given_labels = copy_given_labels(code, frame)
        if not call.is_transparent and not call.is_container:
            call.replay = make_replay(call, code, frame, given)
            call.probed = given[0]
            call.random_state = call.replay.state

    _make_outer_steps_transparent(recording, call)
    call.first_order = len(recording.history.snapshots)
    recording.open_calls = (*recording.open_calls, call)
    return call


def close_call(
    recording: Recording,
    call: RecordedCall,
    given: Snapshots,
    result: object,
    error: BaseException | None,
) -> None:
    """End the call that `open_call` has begun last."""
    try:
        if result is not None and not call.is_transparent:
            for value in pictures_in(result):
                snapshot = recording.current(value)
                # A step that returns an image untouched must still appear in that image's trace.
                if call not in snapshot.outer_calls:
                    recording.history.add(value, [snapshot], call.where, recording.open_calls)
            note_draws_and_labels(recording, call, result)
    finally:
        recording.open_calls = recording.open_calls[:-1]
    if result is None and call.is_transform:
        recording.note_failure(error, call, given[0])


def enter_object(recording: Recording, code: Code, frame: FrameType) -> Hook | None:
    """Begin the call of a library's object, which is a step if it is given an image."""
    arguments = code.arguments(frame)
    step = next(iter(arguments.positional.values()))  # self
    given = recording.snapshots_in(arguments)
    if recording.guard and not _is_container(step):
        _ask_guard(recording, step, arguments, given)
    if not given:
        return None
    if _is_container(step):
        call = open_call(recording, code, frame, given)
        return recording.hook_return(frame, partial(_leave_container, recording, call, given))

    seed_generators(recording, step)
    adapter = adapter_of(type(step))
    step_as_called = adapter.with_call_keywords(step, arguments.keywords)
    call = RecordedCall(name_of(step), step_as_called, id(step), recording.where, effect_of(step))
    if recording.full_trace and not call.effect:
        call.replay = make_replay(call, code, frame, given)

    # Padding masks are made outside a full trace too, and need the draws of a step that may pad.
    may_pad_at_random = isinstance(call.effect, SpatialEffect) and call.effect.may_be_random
    if adapter.remembers_draws:  # so it is replayed without the generators' state
        call.is_random = call.name.startswith("Random")
    elif call.replay:
        call.random_state = call.replay.state
    elif recording.full_trace or may_pad_at_random:
        # The states of `random` and NumPy are slow to read. If they are unused, any seed will do.
        other_states = 0 if adapter.draws_from_torch_alone else None
        call.random_state = RandomState.capture(other_states)

    if recording.full_trace:
        call.given_labels = copy_given_labels(code, frame)
    _make_outer_steps_transparent(recording, call)
    if not call.effect or getattr(step, "inplace", False):
        recording.history.protect()
    return recording.hook_return(frame, wait_for_result(recording, call, given))


def _leave_container(
    recording: Recording,
    call: RecordedCall,
    given: Snapshots,
    result: object,
    error: BaseException | None,
) -> None:
    close_call(recording, call, given, result, error)
    recording.note_returned(recording.known_snapshots(pictures_in(result)), given)


def _ask_guard(
    recording: Recording, step: Transform, arguments: CallArguments, given: Snapshots
) -> None:
    """Raise `LimitExceeded` if the recording's guard refuses to let a step run."""
    assert recording.guard
    # `given` would not do here, since it lacks an image so narrow that it is taken for a table.
    values = tree_leaves([arguments.keywords.get("image"), *arguments.positional.values()])
    image = next(filter(is_image, values), None)
    if image is None:
        return
    try:
        recording.guard(step, image, recording.history.nbytes)
    except Exception as error:
        refusal = LimitExceeded(error)
        if given:
            call = RecordedCall(name_of(step), step, id(step), where="", effect=effect_of(step))
            recording.note_failure(refusal, call, given[0])
        raise refusal from error


def _make_outer_steps_transparent(recording: Recording, call: RecordedCall) -> None:
    """Treat the user's steps that run this transform like a Compose, so that its stage shows."""
    if not call.is_transform:
        return
    for outer_call in recording.open_calls:
        if not outer_call.is_container:
            outer_call.is_transparent = True


def _is_container(step: Transform) -> bool:
    """Return whether a step holds other transforms, and calls them."""
    members = getattr(step, "transforms", None)
    if isinstance(step, nn.Sequential) or isinstance(members, list | tuple | nn.ModuleList):
        return True
    # These mark a Lambda, and the wrapper in which torchvision's datasets hold two transforms.
    attributes = getattr(step, "__dict__", ())
    return "lambd" in attributes or "target_transform" in attributes


def enter_function(recording: Recording, code: Code, frame: FrameType) -> Hook | None:
    """Begin a library's function, which is a step if the dataset or a container calls it."""
    is_in_container = bool(recording.open_calls) and recording.open_calls[-1].is_container
    may_be_step = (
        code.writes_in_place
        or (code.effect and is_in_container)
        or _is_called_by_dataset(recording, frame)
    )
    if not may_be_step or not recording.count_call(code):
        return None
    arguments = code.arguments(frame)
    given = recording.snapshots_in(arguments)
    if not given:
        return None

    image = given[0].value
    function = code.rebuild_function(frame)
    step = FunctionStep(code.name, function, arguments.positional, arguments.keywords, image)
    on_return = _begin_function(recording, step, code.effect, id(code.code_object), given)
    if not code.writes_in_place:
        return recording.hook_return(frame, on_return)

    recording.history.protect_pil(image)
    recording.note_possible_write(recording.where)
    if code.name in _PIL_ACCESS_ONLY:
        return recording.hook_return(frame, on_return)

    def on_return_in_place(result: object, error: BaseException | None) -> None:
        # Such a function returns None. Its real result is the image that it was given.
        on_return(None if error else image, error)

    return recording.hook_return(frame, on_return_in_place)


def _is_called_by_dataset(recording: Recording, frame: FrameType) -> bool:
    """Return whether nothing but decorators stands between a frame and the dataset's own code."""
    caller = frame.f_back
    while caller and code_of(caller).is_decorator and code_of(caller).kind is None:
        caller = caller.f_back
    return bool(recording.frames) and caller is recording.frames[-1].frame


def enter_built_in(
    recording: Recording,
    function: BuiltinFunctionType,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> OnReturn | None:
    """Begin one of OpenCV's functions, which is a step if it is given an image."""
    if not recording.count_call(function):
        return None
    name = function.__name__
    # A C function has no signature to read, so parameters whose names are unknown are numbered.
    parameters = OPENCV_ARGUMENTS.get(name, "").split() or map(str, range(len(args)))
    arguments = CallArguments(dict(zip(parameters, args, strict=False)), dict(kwargs))
    given = recording.snapshots_in(arguments)
    if not given:
        return None
    step = FunctionStep(name, function, arguments.positional, arguments.keywords, given[0].value)
    effect = FUNCTION_EFFECTS.get(("cv2", name))
    return _begin_function(recording, step, effect, id(function), given)


def _begin_function(
    recording: Recording, step: FunctionStep, effect: Effect | None, key: int, given: Snapshots
) -> OnReturn:
    """Record the call of a library's function, and return what to do when the call ends."""
    call = RecordedCall(step.__name__, step, key, recording.where, effect, is_transform=False)
    if call.name in _ENCODERS:
        recording.last_encoded = given[0]
    # OpenCV writes its result into `dst`.
    may_write = not effect or getattr(step, "inplace", False) or hasattr(step, "dst")
    if may_write:
        recording.history.protect()
    # The function itself draws nothing, but the dataset may have drawn its arguments.
    call.is_random = _chooses_a_part(step, given) and recording.has_drawn()
    if recording.full_trace and not effect:
        call.replay = CustomReplay(step, RandomState.capture(), OwnStates(()))
    return wait_for_result(recording, call, given)


def _chooses_a_part(step: FunctionStep, given: Snapshots) -> bool:
    """Return whether a function keeps only a part of an image, and its arguments say which part."""
    name = step.__name__
    corner = getattr(step, "box", None)
    if name == "paste" and len(given) > 1 and isinstance(corner, tuple | list):
        # An image that is pasted over the edge of the canvas is cropped.
        canvas_sides = shape_of(given[0].value)[:0:-1]  # (C, H, W) becomes (W, H), like the corner
        pasted_sides = shape_of(given[1].value)[:0:-1]
        for start, length, room in zip(corner, pasted_sides, canvas_sides, strict=False):
            if start < 0 or start + length > room:
                return True
        return False
    return "crop" in name and "center" not in name
