"""Random generators that a dataset, a step or a module owns, which no global seed reaches."""

import gc
import inspect
import pickle
import random
import sys
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any, Self, TypeGuard

import numpy as np
import torch

from vistx.data.randomness.global_state import random_state
from vistx.data.user_code import is_users

Generator = np.random.Generator | np.random.RandomState | random.Random | torch.Generator

# The search stops at these, since they hold no generator, or hold everything.
_CLOSED = (ModuleType, str, int, float, np.ndarray, torch.Tensor, type(None))
# A longer list or dict holds a dataset's records, and its first entries are like the rest.
_MAX_ENTRIES = 64
# The search goes from near to far, and this keeps it to a few milliseconds.
_MAX_OBJECTS = 3_000


class OwnStates:
    """Where some generators other than the global ones are. As a context, it puts them back."""

    def __init__(self, generators: Iterable[Generator]) -> None:
        self.generators = [*{id(each): each for each in generators}.values()]
        self._states = [(each, _state_of(each)) for each in self.generators]

    def seeded(self, seed: int) -> "OwnStates":
        """Seed the generators, and return where they then are."""
        self.seed(seed)
        return OwnStates(self.generators)

    def seed(self, seed: int) -> None:
        """Seed each differently, but keep twins in step, as those for an image and its mask."""
        numbers: dict[Hashable, int] = {}
        for each, state in self._states:
            key = state if isinstance(each, random.Random) else pickle.dumps(state)
            seed_generator(each, seed, numbers.setdefault(key, len(numbers)))

    def has_moved(self) -> bool:
        return not self.is_at(OwnStates(self.generators))

    def is_at(self, other: "OwnStates") -> bool:
        """Return whether two captures of the same generators are at the same point."""
        pairs = zip(self._states, other._states, strict=True)
        return all(pickle.dumps(own) == pickle.dumps(theirs) for (_, own), (_, theirs) in pairs)

    def restore(self) -> None:
        for each, state in self._states:
            if isinstance(each, np.random.Generator):
                each.bit_generator.state = state
            elif isinstance(each, random.Random):
                each.setstate(state)
            elif isinstance(each, torch.Generator):
                each.set_state(torch.tensor(state))
            else:
                each.set_state(state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.restore()


def seed_generator(generator: Generator, seed: int, number: int) -> None:
    """Seed a generator. Those that get one seed and different numbers draw differently."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)([seed, number]).state
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed + number)
    else:
        generator.seed((seed + number) % 2**32)


def _state_of(generator: Generator) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy()
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


@contextmanager
def all_seeded(seed: int, generators: Sequence[Generator]) -> Iterator[None]:
    """Seed the global generators and these, and put them all back afterwards."""
    with random_state(seed), OwnStates(generators) as own:
        own.seed(seed + 1)  # or a random.Random would repeat the draws of `random`
        yield


def generators_near(owner: object) -> list[Generator]:
    """Return those in its attributes, its closures, and the globals that its code names."""
    return [each for each in _reachable(owner) if is_own_generator(each)]


def module_generators(owner: object) -> list[Generator]:
    """Return those of `generators_near` that are global variables."""
    found = []
    for function in filter(inspect.isfunction, _reachable(owner)):
        for value in _named_globals(function):
            # As after `uniform = rng.uniform`.
            found.append(getattr(value, "__self__", None) if inspect.isroutine(value) else value)
    return [each for each in found if is_own_generator(each)]


def is_own_generator(value: object) -> TypeGuard[Generator]:
    if not isinstance(value, Generator) or isinstance(value, random.SystemRandom):
        return False
    # `from random import random` gives a method of the global generator.
    return not any(value is each for each in global_generators())


def global_generators() -> list[Generator]:
    """Return the generators behind the functions of torch, `random` and NumPy."""
    methods: list[Any] = [random.random, np.random.random]
    return [torch.default_generator, *(method.__self__ for method in methods)]


def _reachable(owner: object) -> list[object]:
    found: dict[int, object] = {}
    waiting = deque([owner])
    while waiting and len(found) < _MAX_OBJECTS:
        value = waiting.popleft()
        if id(value) not in found and not isinstance(value, _CLOSED):
            found[id(value)] = value
            waiting.extend(held_by(value))
    return list(found.values())


def held_by(value: Any) -> Iterable[object]:
    """Return the entries, attributes, closure or named globals that an object leads to."""
    if isinstance(value, dict):
        return islice(value.values(), _MAX_ENTRIES)
    if isinstance(value, list | tuple):
        return islice(value, _MAX_ENTRIES)
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, type):
        return [*value.__bases__, *vars(value).values()] if is_users_definition(value) else ()
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, FunctionType):
        cells = [held for cell in value.__closure__ or () for held in gc.get_referents(cell)]
        return [*cells, value.__defaults__, value.__kwdefaults__, *_named_globals(value)]
    if inspect.isroutine(value):  # a method, or a decorator's wrapper
        return [getattr(value, name, None) for name in ("__self__", "__func__", "__wrapped__")]
    return [*getattr(value, "__dict__", {}).values(), type(value)]


def _named_globals(function: FunctionType) -> list[object]:
    """Return the globals that a function names, also those of another module, as `utils.rng`."""
    names = _names_in(function.__code__)
    values = [function.__globals__.get(name) for name in names]
    if not is_users_definition(function):
        return [each for each in values if isinstance(each, Generator)]
    for module in [each for each in values if isinstance(each, ModuleType)]:
        if is_users_definition(module):
            values += [vars(module).get(name) for name in names]
    return values


def _names_in(code: CodeType) -> list[str]:
    """Return the names in a function's code, and in its comprehensions and inner functions."""
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _names_in(constant)
    return names


def is_users_definition(value: type | FunctionType | ModuleType) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
    if name in sys.builtin_module_names or name.partition(".")[0] == "vistx":
        return False
    # What a notebook defines has no file.
    return is_users(getattr(sys.modules.get(name), "__file__", None) or "")
