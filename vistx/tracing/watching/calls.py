"""Calls that are given an image.

Of a library's step only the arguments and the result are seen. The user's steps, and containers,
stay open, and hold what happens inside them.
"""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from types import BuiltinFunctionType, FrameType

from torch import nn

from vistx._compat import tree_leaves, tree_map
from vistx.data.generators import OwnStates, generators_near
from vistx.data.layout import Image, is_image
from vistx.data.randomness import RandomState
from vistx.data.sample import pictures_in, split_item
from vistx.data.targets import is_coordinates
from vistx.steps.adapters import adapter_of
from vistx.steps.adapters.functions import FUNCTIONS, OPENCV_ARGUMENTS, Called
from vistx.steps.catalog import effect_of
from vistx.steps.effects import Container, Effect, Spatial, Transform
from vistx.tracing.advance import copied, name_of
from vistx.tracing.watching.code import Code, Role, code_of
from vistx.tracing.watching.history import Observed, Version
from vistx.tracing.watching.run import Hook, Leave, Refused, Run
from vistx.tracing.watching.stores import is_bulky

Given = Sequence[Version]

_ENCODING = ("save", "imencode", "imwrite", "encode_jpeg", "encode_png")


def open_call(run: Run, code: Code, frame: FrameType, given: Given) -> Observed:
    outer = run.history.inside
    where = code.place(code.code.co_firstlineno) if code.role is Role.USERS else run.where
    if code.is_call:
        step = frame.f_locals[code.code.co_varnames[0]]
        call = Observed(name_of(step), step, id(step), where, effect_of(step))
        call.is_container = _is_container(step)
        is_choice = isinstance(call.effect, Container) and not adapter_of(type(step)).unpack(step)
        call.is_sequence = call.is_container and not is_choice
        seed_generators(run, step)
    else:  # a function is a step only as a member of a container
        call = Observed(code.name.strip("<>"), None, id(code.code), where)
        call.is_object = bool(outer) and outer[-1].is_container
        call.is_sequence = not call.is_object
    if run.is_thorough and not call.is_sequence and not call.is_container:
        _prepare_rerun(call, code, frame, given[0].value)
    _nest(run, call)
    _note_given(run, call, code, frame)
    call.start = len(run.history.versions)
    run.history.inside = (*outer, call)
    return call


def close_call(
    run: Run, call: Observed, given: Given, result: object, error: BaseException | None
) -> None:
    try:
        for value in () if call.is_sequence else pictures_in(result):
            if call not in (version := run.current(value)).inside:
                run.history.add(value, [version], call.where)  # it was passed over
        if result is not None and not call.is_sequence:
            _note_result(run, call, result)
    finally:
        run.history.inside = run.history.inside[:-1]
    if result is None and call.is_object:
        run.fail(error, call, given[0])


def enter_object(run: Run, code: Code, frame: FrameType) -> Hook | None:
    positional, keywords = code.arguments(frame)
    step, given = next(iter(positional.values())), run.given(positional, keywords)
    if run.guard and not _is_container(step):
        _ask_guard(run, step, [keywords.get("image"), *positional.values()], given)
    if not given:
        return None
    if _is_container(step):
        call = open_call(run, code, frame, given)
        return run.until_return(frame, partial(_leave_container, run, call, given))
    seed_generators(run, step)
    adapter = adapter_of(type(step))
    call = Observed(name_of(step), adapter.as_called(step, keywords), id(step), run.where)
    call.effect = effect_of(step)
    if adapter.remembers_draws:
        call.is_random = call.name.startswith("Random")
    elif run.is_thorough and not call.effect:
        _prepare_rerun(call, code, frame, given[0].value)
    elif run.is_thorough or (isinstance(call.effect, Spatial) and call.effect.draws):
        call.state = RandomState.capture(0 if adapter.draws_from_torch_alone else None)
    _nest(run, call)
    _note_given(run, call, code, frame)
    if not call.effect or getattr(step, "inplace", False):
        run.history.protect()
    run.running, run.is_inside = call, True
    return run.until_return(frame, partial(_leave_step, run, call, given))


def enter_function(run: Run, code: Code, frame: FrameType) -> Hook | None:
    """A library's function is a step if the dataset's code calls it, or a container does."""
    caller, inside = frame.f_back, run.history.inside
    while caller and code_of(caller).is_decorator and code_of(caller).role is None:
        caller = caller.f_back
    is_direct = run.followed and caller is run.followed[-1].frame
    if not (is_direct or code.writes or (code.effect and inside and inside[-1].is_container)):
        return None
    if not run.count_call(code):
        return None
    positional, keywords = code.arguments(frame)
    if not (given := run.given(positional, keywords)):
        return None
    image = given[0].value
    step = Called(code.name, code.function(frame), positional, keywords, image)
    leave = _begin(run, step, code.effect, id(code.code), given)
    if code.writes:
        run.history.protect_pil(image)
        run.may_have_written(run.where)
    if code.writes and code.name not in ("Draw", "close"):
        return run.until_return(frame, lambda _, error: leave(None if error else image, error))
    return run.until_return(frame, leave)


def enter_built_in(
    run: Run, function: BuiltinFunctionType, args: Sequence[object], kwargs: Mapping[str, object]
) -> Leave | None:
    if not run.count_call(function):
        return None
    name = function.__name__
    names = OPENCV_ARGUMENTS.get(name, "").split() or map(str, range(len(args)))
    positional = dict(zip(names, args, strict=False))
    if not (given := run.given(positional, kwargs)):
        return None
    step = Called(name, function, positional, kwargs, given[0].value)
    return _begin(run, step, FUNCTIONS.get(("cv2", name)), id(function), given)


def _ask_guard(run: Run, step: Transform, arguments: Sequence[object], given: Given) -> None:
    """Also for an image so narrow that it is taken for a table."""
    try:
        for image in [each for each in tree_leaves(arguments) if is_image(each)][:1]:
            assert run.guard
            run.guard(step, image, run.history.nbytes)
    except Exception as error:
        refused = Refused(error)
        for version in given[:1]:
            run.fail(refused, Observed(name_of(step), step, id(step), "", effect_of(step)), version)
        raise refused from error


def _begin(run: Run, step: Called, effect: Effect | None, key: int, given: Given) -> Leave:
    call = run.running = Observed(step.__name__, step, key, run.where, effect, is_object=False)
    run.is_inside = True
    if call.name in _ENCODING:
        run.encoded = given[0]
    if not effect or getattr(step, "inplace", False) or hasattr(step, "dst"):
        run.history.protect()
    call.is_random = "crop" in call.name and "center" not in call.name and run.has_drawn()
    if run.is_thorough and not effect:
        call.rerun, call.state, call.own = step, RandomState.capture(), OwnStates(())
    return partial(_leave_step, run, call, given)


def _leave_step(
    run: Run, call: Observed, given: Given, result: object, error: BaseException | None
) -> None:
    run.running, run.is_inside, values = None, False, pictures_in(result)
    if result is None and (error or call.is_object):
        run.fail(error, call, given[0])
    if call.is_object and values:
        call.draws |= adapter_of(type(call.step)).drawn_by(call.step)
        _note_result(run, call, result)
    made = []
    for place, value in enumerate(values):
        is_paired = call.is_object and place < len(given)
        sources = [given[place]] if is_paired else given[: 1 if call.effect else None]
        made.append(run.history.add(value, sources, call.where, call))
    run.hand_back(made, given)


def _leave_container(
    run: Run, call: Observed, given: Given, result: object, error: BaseException | None
) -> None:
    close_call(run, call, given, result, error)
    run.hand_back([x for x in map(run.history.latest, pictures_in(result)) if x], given)


def _note_result(run: Run, call: Observed, result: object) -> None:
    if call.state:
        others = call.state.others if isinstance(call.state.others, int) else None
        call.is_random = not RandomState.capture(others).is_at(call.state)
    call.targets = _beside_pictures(result) if run.is_thorough else {}


def _note_given(run: Run, call: Observed, code: Code, frame: FrameType) -> None:
    if run.is_thorough:
        positional, keywords = code.arguments(frame)
        values = [*map(_unless_bulky, positional.values())][code.is_call :]
        keywords = {name: _unless_bulky(value) for name, value in keywords.items()}
        call.given = _beside_pictures(values) | _beside_pictures(keywords)


def _unless_bulky(value: object) -> object:
    """Leave out what a call is given of the whole dataset, which would be copied for each item."""
    return None if is_bulky(value) and not pictures_in(value) else value


def _beside_pictures(item: object) -> dict[str, object]:
    targets = split_item(item)[1].items()
    return {name: copied(x) for name, x in targets if is_coordinates(name, x) or not pictures_in(x)}


def _nest(run: Run, call: Observed) -> None:
    """The user's step that runs other steps is only a container of them."""
    for outer in run.history.inside if call.is_object else ():
        outer.is_sequence |= not outer.is_container


def seed_generators(run: Run, step: Transform) -> None:
    """Those of its own. Pipelines with one seed, as for an image and its label mask, stay alike."""
    if id(step) in run.seeded:
        return
    run.seeded.add(id(step))
    adapter = adapter_of(type(step))
    if fresh := [x for x in adapter.generators(step) if id(x) not in run.seeded]:
        own = run.afterwards.enter_context(OwnStates(fresh))
        # Of any but albumentations, it is not known that the user has left the seed open.
        own_seed = getattr(step, "seed", None) if adapter.remembers_draws else len(run.seeded)
        if own_seed is None or not run.keeps_own_seeds:
            own.seed(run.seed * 1009 + (len(run.seeded) if own_seed is None else own_seed))
        run.seeded.update(map(id, fresh))


def _prepare_rerun(call: Observed, code: Code, frame: FrameType, image: Image) -> None:
    """On copies, so that probes neither see nor change what the call does to its arguments."""
    function, unused = code.function(frame), copy.copy(call.step)
    positional, keywords = code.arguments(frame)
    shared = set()  # the ids of arguments that are too large to copy
    for value in (*positional.values(), *keywords.values()):
        if is_bulky(value) and not any(each is image for each in pictures_in(value)):
            shared.add(id(value))

    def copy_of(value: object, but: object = None) -> object:
        if id(value) in shared:
            return value
        return tree_map(lambda leaf: leaf if leaf is but else copied(leaf), value)

    def on_copies(*args: object, **kwargs: object) -> object:
        first = [copy.copy(unused)] if code.is_call else []
        kwargs = {name: copy_of(value) for name, value in kwargs.items()}
        return function(*first, *map(copy_of, args[len(first) :]), **kwargs)

    positional = {name: copy_of(value, image) for name, value in positional.items()}
    keywords = {name: copy_of(value, image) for name, value in keywords.items()}
    call.rerun = Called(call.name, on_copies, positional, keywords, image)
    call.state = RandomState.capture()
    call.own = OwnStates(generators_near(function if call.step is None else call.step))


def _is_container(step: Transform) -> bool:
    held = getattr(step, "transforms", None)
    if isinstance(step, nn.Sequential) or isinstance(held, list | tuple | nn.ModuleList):
        return True
    return not {"lambd", "target_transform"}.isdisjoint(getattr(step, "__dict__", ()))
