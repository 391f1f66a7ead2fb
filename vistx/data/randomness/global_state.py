"""Run code under a chosen state of the global generators, and leave the caller's as it was."""

import random
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch

Generator = np.random.Generator | np.random.RandomState | random.Random | torch.Generator
"""A random generator of any of the libraries that pipelines draw from."""

NUMPY_SEEDS = 2**32
"""NumPy's RandomState takes only seeds below this."""

# The generators are global, and the web app serves requests from several threads.
_LOCK = threading.RLock()


class _OtherStates(NamedTuple):
    """The states of the global generators other than torch's, each in its library's own form."""

    python: Any
    numpy: Any


@dataclass(frozen=True)
class RandomState:
    """The state of all global generators: torch's, `random`'s and NumPy's.

    Attributes:
        cpu: The state of torch's generator on the CPU.
        gpus: The state of each GPU's generator, by the device's name.
        others: The states of `random` and NumPy. These are slow to read, so a seed stands in for
            them in a state that `seeded` makes, and in those captured from it under `torch_only`.
    """

    cpu: torch.Tensor
    gpus: dict[str, torch.Tensor]
    others: int | _OtherStates

    @classmethod
    def capture(cls, others: int | _OtherStates | None = None) -> Self:
        """Return the present state. Pass `others` if it is known, so that it need not be read."""
        gpus = {name: torch.get_device_module(name).get_rng_state(name) for name in _gpus_in_use()}
        if others is None:
            others = _OtherStates(random.getstate(), np.random.get_state())
        return cls(torch.get_rng_state(), gpus, others)

    @classmethod
    def seeded(cls, seed: int) -> Self:
        """Return the state that seeding every generator would give, and change none of them."""
        gpus = {name: _seeded_torch_state(name, seed) for name in _gpus_in_use()}
        return cls(_seeded_torch_state("cpu", seed), gpus, seed)

    def is_at(self, other: "RandomState") -> bool:
        """Return whether nothing was drawn between two captures inside one `random_state`."""
        if self is other:
            return True
        if not torch.equal(self.cpu, other.cpu):
            return False
        if not all(map(torch.equal, self.gpus.values(), other.gpus.values())):
            return False
        # A captured `others` is a seed only under `torch_only`, the promise to use neither.
        if self.others is other.others or isinstance(self.others, int):
            return True
        assert not isinstance(other.others, int)
        if self.others.python != other.others.python:
            return False
        return all(map(np.array_equal, self.others.numpy, other.others.numpy))

    def restore(self, *, torch_only: bool = False) -> None:
        """Put the global generators into this state."""
        torch.set_rng_state(self.cpu)
        for name, state in self.gpus.items():
            torch.get_device_module(name).set_rng_state(state, name)
        if torch_only:
            return
        if isinstance(self.others, int):
            random.seed(self.others)
            np.random.seed(self.others % NUMPY_SEEDS)
        else:
            random.setstate(self.others.python)
            np.random.set_state(self.others.numpy)


def _seeded_torch_state(device: str, seed: int) -> torch.Tensor:
    # torch.manual_seed would also queue a seed for a GPU that is not yet in use.
    return torch.Generator(device).manual_seed(seed).get_state()


def _gpus_in_use() -> list[str]:
    """Return the GPUs' names. CUDA is never started for this: that would break forked workers."""
    if torch.cuda.is_initialized():
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        return ["mps"]
    return []


@contextmanager
def random_state(
    start: int | RandomState, *, torch_only: bool = False
) -> Iterator[Callable[[], RandomState]]:
    """Let torch, `random` and NumPy draw from `start` inside the block. Other threads wait.

    Args:
        start: A seed, or a state to resume.
        torch_only: Leave `random` and NumPy alone, for code that is known not to use them. This is
            several times quicker.

    Yields:
        A function that returns the state that the generators have reached.
    """
    state = start if isinstance(start, RandomState) else RandomState.seeded(int(start))
    # Under `torch_only`, the other states are neither read nor restored, so any value does for the
    # caller's.
    unchanged_others = state.others if torch_only else None
    capture = partial(RandomState.capture, unchanged_others)
    with _LOCK:
        callers_state = capture()
        try:
            state.restore(torch_only=torch_only)
            yield capture
        finally:
            callers_state.restore(torch_only=torch_only)


def step_seed(seed: int, place: int) -> int:
    """Return the seed for generators such as `self.rng` of a pipeline's step at index `place`."""
    return zlib.crc32(f"{seed}/step {place}".encode())


def item_seed(seed: int, index: int) -> int:
    """Return the seed for the item with this index."""
    return zlib.crc32(f"{seed}/item {index}".encode())
