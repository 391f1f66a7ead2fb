"""Random generators that a step owns, which no global seed reaches."""

import gc
import inspect
import pickle
import random
from collections.abc import Iterable
from functools import partial
from itertools import islice
from types import ModuleType
from typing import Any, Self

import numpy as np
import torch

_CLOSED = (ModuleType, type, str, int, float, np.ndarray, torch.Tensor, type(None))
Generator = np.random.Generator | np.random.RandomState | random.Random | torch.Generator


class OwnStates:
    """Where some generators other than the global ones are. As a context, it puts them back."""

    def __init__(self, generators: Iterable[Generator]) -> None:
        self.generators = [*{id(each): each for each in generators}.values()]
        self._states = [(each, _state_of(each)) for each in self.generators]

    def seed(self, seed: int) -> "OwnStates":
        for number, each in enumerate(self.generators):
            if isinstance(each, np.random.Generator):
                each.bit_generator.state = type(each.bit_generator)([seed, number]).state
            elif isinstance(each, torch.Generator):
                each.manual_seed(seed + number)
            else:
                each.seed((seed + number) % 2**32)
        return OwnStates(self.generators)

    def has_moved(self) -> bool:
        return any(pickle.dumps(_state_of(x)) != pickle.dumps(state) for x, state in self._states)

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


def _state_of(generator: Generator) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy()
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def generators_near(step: object) -> list[Generator]:
    """In its attributes, its closure and the globals that it names, a few levels down."""
    found: list[Generator] = []
    level, seen = [step], set[int]()
    for _ in range(6):
        fresh = {id(x): x for x in level if id(x) not in seen and not isinstance(x, _CLOSED)}
        seen |= fresh.keys()
        found += [each for each in fresh.values() if isinstance(each, Generator)]
        level = [inner for each in fresh.values() for inner in islice(_held_by(each), 64)]
    return [each for each in found if not isinstance(each, random.SystemRandom)]


def _held_by(value: Any) -> Iterable[object]:
    if isinstance(value, list | tuple | dict):
        return value.values() if isinstance(value, dict) else value
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if inspect.isfunction(value):
        cells = (held for cell in value.__closure__ or () for held in gc.get_referents(cell))
        return [*cells, *map(value.__globals__.get, value.__code__.co_names)]
    return [*getattr(value, "__dict__", {}).values(), getattr(value, "__self__", None)]
