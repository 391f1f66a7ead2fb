"""Record the calls that are given an image.

Of a library's step only the arguments and the result are seen. The user's steps, and containers,
stay open, and hold what happens inside them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import BuiltinFunctionType, FrameType

from torch import nn

from vistx._compat import tree_leaves
from vistx.capture.dataset.arguments import labels_given, labels_in, replay_of
from vistx.capture.dataset.code import Arguments, Code, CodeKind, code_of
from vistx.capture.dataset.history import ImageSnapshot, RecordedCall
from vistx.capture.dataset.run import Hook, Leave, LimitExceeded, Recording
from vistx.capture.dataset.seeding import seed_generators
from vistx.capture.replay import CustomReplay
from vistx.capture.running import name_of
from vistx.data.outputs.sample import pictures_in
from vistx.data.randomness.generators import OwnStates
from vistx.data.randomness.global_state import RandomState
from vistx.records.layout import Image, guess_axes, is_image, shape_of
from vistx.records.sample import Sample
from vistx.steps.adapters import adapter_of
from vistx.steps.adapters.functions import FUNCTION_EFFECTS, OPENCV_ARGUMENTS, FunctionStep
from vistx.steps.catalog import effect_of
from vistx.steps.effects import ContainerEffect, Effect, SpatialEffect, Transform

Given = Sequence[ImageSnapshot]

_ENCODERS = ("save", "imencode", "imwrite", "encode_jpeg", "encode_png")
# These of Pillow's functions give access to an image, and do not themselves change it.
_ONLY_OPENING = ("Draw", "close")


def open_call(run: Recording, code: Code, frame: FrameType, given: Given) -> RecordedCall:
    """Begin a call that is looked into: one of the user's, or a container's."""
    where = code.place(code.code.co_firstlineno) if code.kind is CodeKind.USERS else run.where
    if code.is_object_call:
        step = frame.f_locals[code.code.co_varnames[0]]
        call = RecordedCall(name_of(step), step, id(step), where, effect_of(step))
        call.is_container = _is_container(step)
        adapter = adapter_of(type(step))
        is_choice = isinstance(call.effect, ContainerEffect) and not adapter.unpack(step)
        call.is_sequence = call.is_container and not is_choice
        seed_generators(run, step)
    else:  # a function is a step only as a member of a container
        call = RecordedCall(code.name.strip("<>"), None, id(code.code), where)
        call.is_transform = bool(run.inside) and run.inside[-1].is_container
        call.is_sequence = not call.is_transform
    if run.full_trace:
        call.given = labels_given(code, frame)
        if not call.is_sequence and not call.is_container:
            call.replay = replay_of(call, code, frame, given)
            call.probed = given[0]
            call.state = call.replay.state
    _give_way_to(run, call)
    call.start = len(run.history.snapshots)
    run.inside = (*run.inside, call)
    return call


def close_call(
    run: Recording, call: RecordedCall, given: Given, result: object, error: BaseException | None
) -> None:
    try:
        if result is not None and not call.is_sequence:
            for value in pictures_in(result):
                snapshot = run.current(value)
                if call not in snapshot.inside:  # the step has passed it over
                    run.history.add(value, [snapshot], call.where, run.inside)
            _note_result(run, call, result)
    finally:
        run.inside = run.inside[:-1]
    if result is None and call.is_transform:
        run.fail(error, call, given[0])


def enter_object(run: Recording, code: Code, frame: FrameType) -> Hook | None:
    """Begin the call of a library's object, which is a step if it is given an image."""
    arguments = code.arguments(frame)
    step = next(iter(arguments.positional.values()))
    given = run.given(arguments)
    if run.guard and not _is_container(step):
        _ask_guard(run, step, arguments, given)
    if not given:
        return None
    if _is_container(step):
        call = open_call(run, code, frame, given)
        return run.until_return(frame, partial(_leave_container, run, call, given))

    seed_generators(run, step)
    adapter = adapter_of(type(step))
    as_called = adapter.with_call_keywords(step, arguments.keywords)
    call = RecordedCall(name_of(step), as_called, id(step), run.where, effect_of(step))
    may_pad_at_random = isinstance(call.effect, SpatialEffect) and call.effect.may_draw
    if run.full_trace and not call.effect:
        call.replay = replay_of(call, code, frame, given)
    if adapter.remembers_draws:
        call.is_random = call.name.startswith("Random")
    elif call.replay:
        call.state = call.replay.state
    elif run.full_trace or may_pad_at_random:
        call.state = RandomState.capture(0 if adapter.draws_from_torch_alone else None)
    if run.full_trace:
        call.given = labels_given(code, frame)
    _give_way_to(run, call)
    if not call.effect or getattr(step, "inplace", False):
        run.history.protect()
    return run.until_return(frame, _enter_library(run, call, given))


def enter_function(run: Recording, code: Code, frame: FrameType) -> Hook | None:
    """Begin a library's function, which is a step if the dataset or a container calls it."""
    is_in_container = bool(run.inside) and run.inside[-1].is_container
    may_be_step = (
        code.writes or (code.effect and is_in_container) or _is_called_directly(run, frame)
    )
    if not (may_be_step and run.count_call(code)):
        return None
    arguments = code.arguments(frame)
    given = run.given(arguments)
    if not given:
        return None
    image = given[0].value
    step = FunctionStep(code.name, code.function(frame), *arguments, image)
    leave = _begin_function(run, step, code.effect, id(code.code), given)
    if code.writes:
        run.history.protect_pil(image)
        run.may_have_written(run.where)
    if code.writes and code.name not in _ONLY_OPENING:
        return run.until_return(frame, lambda _, error: leave(None if error else image, error))
    return run.until_return(frame, leave)


def _is_called_directly(run: Recording, frame: FrameType) -> bool:
    """Return whether only decorators stand between a frame and the dataset's own code."""
    caller = frame.f_back
    while caller and code_of(caller).is_decorator and code_of(caller).kind is None:
        caller = caller.f_back
    return bool(run.followed) and caller is run.followed[-1].frame


def enter_built_in(
    run: Recording,
    function: BuiltinFunctionType,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> Leave | None:
    """Begin a function of OpenCV's."""
    if not run.count_call(function):
        return None
    name = function.__name__
    names = OPENCV_ARGUMENTS.get(name, "").split() or map(str, range(len(args)))
    arguments = Arguments(dict(zip(names, args, strict=False)), dict(kwargs))
    given = run.given(arguments)
    if not given:
        return None
    step = FunctionStep(name, function, *arguments, given[0].value)
    return _begin_function(run, step, FUNCTION_EFFECTS.get(("cv2", name)), id(function), given)


def _ask_guard(run: Recording, step: Transform, arguments: Arguments, given: Given) -> None:
    assert run.guard
    # Not from `given`, which lacks an image so narrow that it is taken for a table.
    values = tree_leaves([arguments.keywords.get("image"), *arguments.positional.values()])
    image = next(filter(is_image, values), None)
    try:
        if image is not None:
            run.guard(step, image, run.history.nbytes)
    except Exception as error:
        refused = LimitExceeded(error)
        if given:
            call = RecordedCall(name_of(step), step, id(step), "", effect_of(step))
            run.fail(refused, call, given[0])
        raise refused from error


def _begin_function(
    run: Recording, step: FunctionStep, effect: Effect | None, key: int, given: Given
) -> Leave:
    call = RecordedCall(step.__name__, step, key, run.where, effect, is_transform=False)
    if call.name in _ENCODERS:
        run.encoded = given[0]
    if not effect or getattr(step, "inplace", False) or hasattr(step, "dst"):
        run.history.protect()
    # Its arguments were drawn before the call, if at all.
    call.is_random = _chooses_a_part(step, given) and run.has_drawn()
    if run.full_trace and not effect:
        call.replay = CustomReplay(step, RandomState.capture(), OwnStates(()))
    return _enter_library(run, call, given)


def _chooses_a_part(step: FunctionStep, given: Given) -> bool:
    """Return whether a function keeps a part of an image that its arguments choose."""
    name = step.__name__
    corner = getattr(step, "box", None)
    if name == "paste" and len(given) > 1 and isinstance(corner, tuple | list):
        canvas, pasted = (shape_of(each.value)[:0:-1] for each in given[:2])
        sides = zip(corner, pasted, canvas, strict=False)
        return any(start < 0 or start + length > room for start, length, room in sides)
    return "crop" in name and "center" not in name


def _enter_library(run: Recording, call: RecordedCall, given: Given) -> Leave:
    run.running = call
    run.is_in_library = True
    return partial(_leave_library, run, call, given)


def _leave_library(
    run: Recording, call: RecordedCall, given: Given, result: object, error: BaseException | None
) -> None:
    run.running = None
    run.is_in_library = False
    values = pictures_in(result)
    if result is None and (error or call.is_transform):
        run.fail(error, call, given[0])
    if call.is_transform and values:
        call.draws |= adapter_of(type(call.step)).last_draws(call.step)
        _note_result(run, call, result)

    made = []
    for place, value in enumerate(values):
        mixed_in: Given = ()
        if call.is_transform and place < len(given):  # it returns its pictures in their order
            sources = [given[place]]
            mixed_in = _mixed_in(call, value, given[place], given, values)
        else:
            sources = list(given[:1] if call.effect else given)
        snapshot = run.history.add(value, [*sources, *mixed_in], call.where, run.inside, call)
        snapshot.uses_all_sources = bool(mixed_in)
        if mixed_in and call.replay and place == 0:
            further = dict(zip(given[1:], call.replay.others, strict=True))
            others = tuple(further[each] for each in dict.fromkeys(mixed_in))
            call.replay = replace(call.replay, others=others)
        made.append(snapshot)
    run.hand_back(made, given)


def _mixed_in(
    call: RecordedCall, value: Image, source: ImageSnapshot, given: Given, values: Sequence[Image]
) -> Given:
    """Return the other pictures that a transform was given only to use, as a mosaic's tiles.

    Those are of the source's kind, and it hands them back untouched, or not at all.
    """
    if call.effect or value is source.value or len(given) < 2:
        return ()
    others = []
    for place, other in enumerate(given):
        is_transformed = place < len(values) and values[place] is not other.value
        is_alike = _channels(other) == _channels(source)
        if is_alike and not is_transformed and other is not source:
            others.append(other)
    return others


def _channels(snapshot: ImageSnapshot) -> int:
    return Sample(snapshot.image, guess_axes(snapshot.image)).channels


def _leave_container(
    run: Recording, call: RecordedCall, given: Given, result: object, error: BaseException | None
) -> None:
    close_call(run, call, given, result, error)
    run.hand_back(run.snapshots_of(pictures_in(result)), given)


def _note_result(run: Recording, call: RecordedCall, result: object) -> None:
    if call.state:
        others = call.state.others if isinstance(call.state.others, int) else None
        call.is_random = not RandomState.capture(others).is_at(call.state)
    if run.full_trace:
        call.returned = labels_in(result)


def _give_way_to(run: Recording, call: RecordedCall) -> None:
    """Take a step of the user's that runs other transforms for a mere sequence of them."""
    if call.is_transform:
        for outer in run.inside:
            outer.is_sequence |= not outer.is_container


def _is_container(step: Transform) -> bool:
    held = getattr(step, "transforms", None)
    if isinstance(step, nn.Sequential) or isinstance(held, list | tuple | nn.ModuleList):
        return True
    # A Lambda, and the wrapper in which torchvision's datasets hold their two transforms.
    return not {"lambd", "target_transform"}.isdisjoint(getattr(step, "__dict__", ()))
