"""Run code under a chosen random state, and leave the caller's as it was."""

import random
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch

# The generators are global, and the workbench serves from several threads.
_LOCK = threading.RLock()


@dataclass(frozen=True)
class RandomState:
    cpu: torch.Tensor
    gpus: dict[str, torch.Tensor]
    others: int | tuple[Any, Any]
    """Of `random` and NumPy: their states, or their seed while nothing has needed more."""

    @classmethod
    def capture(cls, others: int | tuple[Any, Any] | None = None) -> Self:
        gpus = {name: torch.get_device_module(name).get_rng_state(name) for name in _gpus()}
        others = (random.getstate(), np.random.get_state()) if others is None else others
        return cls(torch.get_rng_state(), gpus, others)

    @classmethod
    def seeded(cls, seed: int) -> Self:
        # Not by torch.manual_seed, which also queues a seed for a GPU that is not yet in use.
        states = {x: torch.Generator(x).manual_seed(seed).get_state() for x in ("cpu", *_gpus())}
        return cls(states.pop("cpu"), states, seed)

    def is_at(self, other: "RandomState") -> bool:
        """Whether nothing was drawn between two that were captured in one `random_state`."""
        if self is other or not torch.equal(self.cpu, other.cpu):
            return self is other
        if not all(map(torch.equal, self.gpus.values(), other.gpus.values())):
            return False
        if self.others is other.others or isinstance(self.others, int):
            return True
        assert not isinstance(other.others, int)
        (python, numpy), (other_python, other_numpy) = self.others, other.others
        return python == other_python and all(map(np.array_equal, numpy, other_numpy))

    def restore(self, *, torch_only: bool = False) -> None:
        torch.set_rng_state(self.cpu)
        for name, state in self.gpus.items():
            torch.get_device_module(name).set_rng_state(state, name)
        if torch_only:
            return
        if isinstance(self.others, int):
            random.seed(self.others)
            np.random.seed(self.others % 2**32)
        else:
            random.setstate(self.others[0])
            np.random.set_state(self.others[1])


def _gpus() -> list[str]:
    """CUDA only once it is in use: to start it takes memory, and breaks workers that fork."""
    if torch.cuda.is_initialized():
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["mps"] if torch.backends.mps.is_available() else []


@contextmanager
def random_state(
    start: int | RandomState, *, torch_only: bool = False
) -> Iterator[Callable[[], RandomState]]:
    """Inside, torch, `random` and NumPy draw from `start`: a seed, or a state to resume.

    It gives a function that says where they have got to. `torch_only` is several times quicker.
    """
    state = start if isinstance(start, RandomState) else RandomState.seeded(int(start))
    capture = partial(RandomState.capture, state.others if torch_only else None)
    with _LOCK:
        callers = capture()
        try:
            state.restore(torch_only=torch_only)
            yield capture
        finally:
            callers.restore(torch_only=torch_only)


def step_seed(seed: int, place: int) -> int:
    """Return the seed of a step that has generators of its own, by its place among the steps."""
    return zlib.crc32(f"{seed}/step {place}".encode())


def item_seed(seed: int, index: int) -> int:
    """Return an item's own seed. It goes by the index, since a Dataset names no file ahead."""
    return zlib.crc32(f"{seed}/item {index}".encode())
